"""The parts of a report, and the draft to which each section adds its own."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import FixedFormatter, FixedLocator, FuncFormatter

from survquant.inference.result import Result
from survquant.report import cautions, drawing
from survquant.report.comparisons import Comparison
from survquant.report.findings import CAUTIONS, Claim, Findings, Rank, Remark
from survquant.report.model_comparison import ModelComparison
from survquant.report.script import Script, Step
from survquant.report.sentences import turn
from survquant.report.study_kind import Study
from survquant.report.typeset import Cell, Row, show, with_footnotes
from survquant.report.words import Words

MOST_ROWS = 200


@dataclass(frozen=True)
class Text:
    """Words, whose `kind` is "heading", "paragraph", "note", "omission" or "code"."""

    kind: str
    words: str


@dataclass(frozen=True, eq=False)
class Table:
    """`data` is the tidy table that is exported, and `shown` its text on the page."""

    name: str | None
    caption: str
    data: pd.DataFrame
    shown: pd.DataFrame
    notes: tuple[str, ...] = ()

    kind: ClassVar[str] = "table"

    @property
    def words(self) -> str:
        """Its caption, and the notes in and under it."""
        # Among the cells, only the column of notes could already say what a model's note says.
        shown = self.shown["Note"].to_numpy()[:MOST_ROWS].ravel() if "Note" in self.shown else []
        return " ".join([self.caption, *shown, *self.notes])


@dataclass(frozen=True, eq=False)
class Picture:
    name: str
    caption: str
    figure: Figure

    kind: ClassVar[str] = "picture"

    @property
    def words(self) -> str:
        return self.caption

    def __getstate__(self) -> dict[str, object]:
        """Replace tick formatters, which may not pickle, with the labels that they give."""
        for axis in (axis for axes in self.figure.axes for axis in (axes.xaxis, axes.yaxis)):
            if isinstance(formatter := axis.get_major_formatter(), FuncFormatter):
                low, high = sorted(axis.get_view_interval())
                ticks = [tick for tick in axis.get_majorticklocs() if low <= tick <= high]
                axis.set_major_locator(FixedLocator(ticks))
                axis.set_major_formatter(FixedFormatter(formatter.format_ticks(ticks)))
        return vars(self)


@dataclass(frozen=True)
class Section:
    title: str
    blocks: list[Text | Table | Picture] = field(default_factory=list)


@dataclass
class Draft:
    """A report in the making.

    Attributes:
        findings: The sentences of the summary, under their headings.
        glosses: Explanations that a reader of the summary needs.
        methods: The sentences of the methods paragraph.
        turned: For each main comparison, by its label, whether the page swaps its two groups.
        quoted_taus: The percentiles that the findings may quote for the main comparison.
        quoted: The analysis that the findings quote, if it is not regression on the complete rows.
        ratios: The main ratio in each analysis that has just one, by the analysis's name.
        lead: The figure beside the findings.
        models: The fits that later sections examine, by the names of their variables.
    """

    study: Study
    script: Script
    sections: list[Section] = field(default_factory=list)
    findings: Findings = field(default_factory=Findings)
    glosses: list[str] = field(default_factory=list)
    methods: list[str] = field(default_factory=list)
    turned: dict[str, bool] = field(default_factory=dict)
    models: dict[str, Step] = field(default_factory=dict)
    quoted_taus: dict[float, Rank] = field(default_factory=dict)
    quoted: Literal["imputed", "weighted"] | None = None
    ratios: dict[str, Row] = field(default_factory=dict)
    lead: Picture | None = None
    _noted: int = 0
    _before: dict[str, str] = field(default_factory=dict)

    def section(self, title: str, *, before: str = "") -> None:
        """Open a section. On the page it comes last, or `before` the one whose title so begins."""
        if self.sections:
            self._add_notes()
        self._before[title] = before
        self.sections.append(Section(title))
        self.script.comment(title)

    def sections_in_order(self) -> tuple[Section, ...]:
        ordered: list[Section] = []
        sections = (
            replace(one, blocks=[block for block in one.blocks if block is not self.lead])
            for one in self.sections
        )
        for section in filter(lambda one: one.blocks, sections):
            before = self._before[section.title]
            later = (
                at for at, one in enumerate(ordered) if before and one.title.startswith(before)
            )
            ordered.insert(next(later, len(ordered)), section)
        return tuple(ordered)

    def _add_notes(self) -> None:
        """End a section with the warnings of its fits and exported tables that it has not given."""
        blocks, words = self.sections[-1].blocks, self.words
        said = " ".join(block.words for block in blocks)
        notes: list[str] = []
        for result in self.script.results[self._noted :]:
            if not isinstance(result, ModelComparison):  # whose notes are those of its fits
                notes.append(cautions.result_notes(result, " ".join([said, *notes]), words))
        self._noted = len(self.script.results)
        for table in blocks:
            if isinstance(table, Table) and not table.caption:
                rows = cautions.row_notes(self._listed(table.data), said, words)
                notes += [f"In {table.name}.csv: {' '.join(rows)}"] * bool(rows)
        blocks.extend(Text("note", note) for note in dict.fromkeys(notes) if note)

    def _listed(self, table: pd.DataFrame, *, is_abridged: bool = False) -> pd.DataFrame:
        """A table less the rows whose notes stay in the CSV file.

        Those are the rows of a factor with many levels, and of confounders that the page omits.
        """
        study, names = self.study, self.study.design.names
        unreported = (one for one in study.design.terms if one not in study.reported_terms)
        terms = [*study.crowded_terms, *(unreported if is_abridged else ())]
        if not terms or "term" not in table:
            return table
        hidden = [names[at] for term in terms for at in term.columns]
        return table[~table["term"].isin(hidden + [term.name for term in terms])]

    def add(self, block: Text | Table | Picture) -> None:
        self.sections[-1].blocks.append(block)

    def heading(self, words: str) -> None:
        self.add(Text("heading", words))

    def say(self, *sentences: str) -> None:
        if words := " ".join(filter(None, sentences)):
            self.add(Text("paragraph", words))

    def omit(self, what: str, reason: str) -> None:
        self.add(Text("omission", f"Left out: {what}. {self.words.note(reason)}"))

    def find(self, heading: str, sentences: Iterable[str], rank: Rank = Rank.ALWAYS) -> None:
        """Add sentences that claim no effect, or whose tests already allow for their number."""
        self.findings.add(heading, (Remark(sentence, rank) for sentence in sentences))

    def caution(self, *sentences: str) -> None:
        """Add warnings that bear on the findings, and so must stand beside them."""
        self.find(CAUTIONS, sentences)

    def claim(
        self,
        heading: str,
        question: tuple[str, str],
        rows: list[Row],
        word: Callable[[list[Row]], Iterable[str]],
        rank: Rank,
        *,
        is_main: bool = True,
    ) -> None:
        """Add the estimates for a question: a comparison's label and the measure of its effect."""
        rank = rank if is_main else max(rank, Rank.OTHER_TERM)
        self.findings.add(heading, [Claim(question, is_main, rows, word, rank)])

    def notes_of(self, fit: Step) -> list[str]:
        """A fit's notes that are worth a reader's time."""
        assert isinstance(fit.value, Result)
        return cautions.worth_saying(fit.value, self.words)

    def settle_direction(self, comparison: Comparison, estimates: Iterable[float]) -> None:
        """Fix the direction of a main comparison, from its first differences in time.

        Of two groups of which neither is a control, the one with the longer times comes first. An
        exposure or an arm is always compared with its reference.
        """
        if comparison.turned and not self.study.request.has_control:
            total = sum(value for value in estimates if math.isfinite(value))
            self.turned.setdefault(comparison.label, total < 0)

    def facing(self, comparison: Comparison, rows: list[Row]) -> tuple[Comparison, list[Row]]:
        """A comparison and its rows, in the direction that the whole page uses."""
        if comparison.turned is not None and self.turned.get(comparison.label):
            return comparison.turned, [turn(row) for row in rows]
        return comparison, rows

    @property
    def titles(self) -> dict[str, str]:
        """The label of each reported coefficient, in the page's direction."""
        return {one.column: self.facing(one, [])[0].label for one in self.study.comparisons}

    @property
    def words(self) -> Words:
        """The study's words, with its comparisons in the page's direction."""
        words = self.study.words
        return replace(words, titles=self.titles) if any(self.turned.values()) else words

    @property
    def turned_columns(self) -> list[str]:
        return [one.column for one in self.study.comparisons if self.facing(one, [])[0] is not one]

    def faced(self, table: pd.DataFrame) -> pd.DataFrame:
        """A table of coefficients, on an additive scale, in the page's direction."""
        turned = self.turned_columns
        rows = table.to_dict("records")
        return pd.DataFrame([turn(row) if row["term"] in turned else row for row in rows])

    @property
    def drawing(self) -> Step:
        return self.script.imported(drawing, "drawing")

    def stacked(self, tables: list[Step]) -> Step:
        """Several tables as one."""
        return self.script.imported(pd, "pd").call("concat", tables, ignore_index=True)

    def model(self, name: str, step: Step) -> Step:
        self.models[name] = self.script.keep(name, step)
        return self.models[name]

    def keep(self, name: str, step: Step) -> pd.DataFrame:
        """Record a table that is exported, but has no place of its own on the page."""
        data = self.script.keep(f"tables[{name!r}]", step).value
        self.add(Table(name, "", data, pd.DataFrame()))
        return data

    def table(
        self,
        name: str,
        step: Step,
        caption: str,
        columns: Mapping[str, Cell] | pd.DataFrame,
        notes: Iterable[str] = (),
    ) -> pd.DataFrame:
        """Add a table, shown through `columns` or as a frame of text that is ready.

        One in which nothing could be estimated gets a sentence in its place.
        """
        shown = columns if isinstance(columns, pd.DataFrame) else show(step.value, columns)
        figures = step.value.filter(["estimate", "statistic", "p_value"])
        if shown.empty or (figures.shape[1] and figures.isna().all(axis=None)):
            self.add(Text("note", f"{caption.rstrip('.')}: the data give none."))
            return self.keep(name, step)
        self.script.keep(f"tables[{name!r}]", step)
        shown, footnotes = with_footnotes(self._under_exposure(shown))
        caption = self._with_basis(caption, step)
        table = Table(name, caption, step.value, shown, tuple(filter(None, [*notes, *footnotes])))
        listed = self._listed(table.data, is_abridged=len(shown) < len(table.data))
        unsaid = cautions.row_notes(listed, table.words, self.words)
        self.add(replace(table, notes=(*table.notes, *unsaid)))
        return step.value

    def _with_basis(self, caption: str, step: Step) -> str:
        """Beside imputed estimates, a table or figure must not be taken for one of them."""
        is_apart = self.study.imputed is not None and not step.has_incomplete_rows
        return caption + " Complete cases only." * is_apart

    def _under_exposure(self, shown: pd.DataFrame) -> pd.DataFrame:
        """A table whose rows all compare an exposure's groups names it once, as their heading."""
        labels = shown.iloc[:, 0].tolist()
        if (
            shown.columns[0] not in ("Term", "Comparison")
            or (brief := self.brief(labels)) == labels
        ):
            return shown
        shown = shown.set_axis([self.study.exposure_label, *shown.columns[1:]], axis=1)
        shown.isetitem(0, brief)
        return shown

    def brief(self, labels: list[str]) -> list[str]:
        """Labels such as "Arm: B vs A" less the exposure's name, if all of them start with it."""
        start = f"{self.study.exposure_label}: "
        is_shared = self.study.has_named_exposure and all(one.startswith(start) for one in labels)
        return [label.removeprefix(start) for label in labels] if is_shared else labels

    def picture(self, name: str, step: Step, caption: str) -> Figure:
        caption = self._with_basis(caption, step)
        self.add(Picture(name, caption, self.script.keep(f"figures[{name!r}]", step).value))
        return step.value

    def promote(self, *, of_markers: bool = False) -> None:
        """Set the picture that was just added beside the findings. Any earlier one goes back.

        In a report with features, that place is the markers'.
        """
        if self.study.request.features is not None and not of_markers:
            return
        picture = self.sections[-1].blocks[-1]
        assert isinstance(picture, Picture)
        self.lead = picture

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """Say why a part cannot be computed, and go on with the rest."""
        try:
            yield
        except (ValueError, ArithmeticError) as error:
            self.omit(what, str(error))
