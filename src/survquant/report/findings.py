"""The summary's sentences. They are written last, so as to allow for the number of estimates."""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum, auto

from survquant.inference.multiplicity import hommel, simes
from survquant.report.typeset import Row

OVERVIEW, CAUTIONS = "Overview", "Cautions"
USUAL_SENTENCES, MOST_SENTENCES = 6, 7
_MOST_IF_RATIO_CHANGES = 8  # three percentiles and the ratio, for each of two comparisons
_PLACES = {OVERVIEW: -2, "Markers": -1, CAUTIONS: 2}


class Rank(IntEnum):
    """The order in which kinds of sentence earn a place in the summary.

    A kind is given for every comparison or for none, so the choice never depends on which
    effects came out large.
    """

    ALWAYS = auto()
    RATIO = auto()
    INCIDENCE = auto()
    CENTRAL_PERCENTILE = auto()
    EARLY_PERCENTILE = auto()
    MEAN = auto()
    LATE_PERCENTILE = auto()
    OTHER_TERM = auto()  # in a section of its own
    UNSAID = auto()  # only in a table, but still counted among the estimates


# The essential estimates, in order. A ratio that changes with time gives way to the time scale,
# where one percentile alone would hide that change as well.
_ON_BOTH_SCALES = (Rank.RATIO, Rank.INCIDENCE, Rank.CENTRAL_PERCENTILE)
_IF_RATIO_CHANGES = (
    Rank.CENTRAL_PERCENTILE,
    Rank.RATIO,
    Rank.INCIDENCE,
    Rank.LATE_PERCENTILE,
    Rank.EARLY_PERCENTILE,
    Rank.MEAN,
)


def allow_for_number(tests: Sequence[Row]) -> list[Row]:
    """The rows of a family of tests, each with its `adjusted_p_value`."""
    adjusted = hommel([test["p_value"] for test in tests]).tolist()
    return [{**test, "adjusted_p_value": p} for test, p in zip(tests, adjusted, strict=True)]


@dataclass(frozen=True)
class Remark:
    """A sentence that claims no effect, or whose test already allows for the number of tests."""

    sentence: str
    rank: Rank = Rank.ALWAYS


@dataclass(frozen=True)
class Claim:
    """Estimates that could be read as showing an effect.

    Attributes:
        question: Names what they test, such as one comparison's percentiles or its hazard ratio.
        is_main: Whether the question concerns the comparison that the report is about.
        rows: The estimates, each with its `p_value`.
        word: Makes the sentences from `rows`, once each has the question's `adjusted_p_value`.
    """

    question: Hashable
    is_main: bool
    rows: list[Row]
    word: Callable[[list[Row]], Iterable[str]]
    rank: Rank = Rank.ALWAYS


@dataclass
class Findings:
    """`ratio_changes` says that the main hazard ratio failed the test of proportional hazards."""

    entries: dict[str, list[Remark | Claim]] = field(default_factory=dict)
    ratio_changes: bool = False

    def add(self, heading: str, entries: Iterable[Remark | Claim]) -> None:
        self.entries.setdefault(heading, []).extend(entries)

    def withdraw_main(self) -> None:
        """Take back what was said of the main comparison, for another analysis to say it anew."""
        for heading in self.entries.keys() - {OVERVIEW, CAUTIONS}:
            claims = (one for one in self.entries[heading] if isinstance(one, Claim))
            self.entries[heading] = [one for one in claims if not one.is_main]

    def add_clause(self, heading: str, clause: str) -> None:
        """Join a clause to the first sentence under a heading, which must be a `Remark`."""
        first = self.entries[heading][0]
        assert isinstance(first, Remark)
        self.entries[heading][0] = replace(first, sentence=f"{first.sentence[:-1]}; {clause}.")

    def summary(self) -> dict[str, list[str]]:
        """The few sentences that open the report, under their headings.

        Those of the first rank, such as the cautions, are never cut. Nor do they take the room of
        the essential estimates. Any further kind is given only if the whole summary stays short.
        """

        def count(ranks: list[Rank]) -> int:
            return sum(map(len, self.worded(ranks).values()))

        essential = _IF_RATIO_CHANGES if self.ratio_changes else _ON_BOTH_SCALES
        room = _MOST_IF_RATIO_CHANGES if self.ratio_changes else MOST_SENTENCES
        chosen: list[Rank] = []
        for rank in essential:
            if count([*chosen, rank]) <= room:
                chosen.append(rank)
        chosen.append(Rank.ALWAYS)
        for rank in (rank for rank in Rank if rank < Rank.OTHER_TERM and rank not in chosen):
            if count([*chosen, rank]) <= USUAL_SENTENCES:
                chosen.append(rank)
        return dict(sorted(self.worded(chosen).items(), key=lambda entry: _PLACES.get(entry[0], 0)))

    def worded(self, ranks: Collection[Rank]) -> dict[str, list[str]]:
        """The sentences of some ranks, under each heading that has any."""
        adjusted = self._adjusted_p_values()

        def word(entry: Remark | Claim) -> Iterable[str]:
            if entry.rank not in ranks:
                return []
            if isinstance(entry, Remark):
                return [entry.sentence]
            p_value = adjusted[entry.question]
            return entry.word([{**row, "adjusted_p_value": p_value} for row in entry.rows])

        found = {
            heading: list(dict.fromkeys(sentence for entry in entries for sentence in word(entry)))
            for heading, entries in self.entries.items()
        }
        return {heading: sentences for heading, sentences in found.items() if sentences}

    def _adjusted_p_values(self) -> dict[Hashable, float]:
        """Each question's p-value by Simes's test, adjusted for the others by Hommel's method.

        The main questions are adjusted only for one another, so that adding a confounder to the
        model does not by itself weaken the evidence on a treatment. The rest are adjusted for all.
        """
        claims = [one for part in self.entries.values() for one in part if isinstance(one, Claim)]
        tests: dict[Hashable, list[float]] = {}
        for claim in claims:
            tests.setdefault(claim.question, []).extend(row["p_value"] for row in claim.rows)
        main = list(dict.fromkeys(claim.question for claim in claims if claim.is_main))
        adjusted: dict[Hashable, float] = {}
        for family in (list(tests), main):
            p_values = hommel([simes(tests[question]) for question in family])
            adjusted |= zip(family, p_values.tolist(), strict=True)
        return adjusted
