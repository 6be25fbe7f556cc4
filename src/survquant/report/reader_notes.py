"""Which of a result's notes a reader gets, and in what words.

Every note is kept unless it is ruled out here, so a model's new caution needs no change to this.
"""

import re
from collections.abc import Iterable, Mapping
from enum import Enum, auto

from survquant.data.naming import Naming


class Setting(Enum):
    """Where the notes stand. The more that is around them, the less they need to say."""

    ALONE = auto()
    AMONG_MODELS = auto()
    IN_REPORT = auto()


# Sentences for whoever ran the model, which no reader gets.
_FOR_ANALYSTS = re.compile(
    r"^(Solved|Converged) |^The likelihood is at its maximum"
    r"|^Effects are log ratios| has knots at |^fmi is |^Intervals are 95%\.$"
    r"|\b[a-z_]+\((\)|\.\.\.|\w+=|times\))"  # a call, such as table()
)
# Notes that warn of nothing, and would be repeated for each model.
_ROUTINE = (
    r"Standard errors are model-based; intervals are \S+",
    r"Intervals come from \S+ [\w-]+ replicates \(seed \d+\)\.",
    r"Effects are (differences in|log ratios of) percentiles.* means (longer|higher)\.",
    r"A time ratio above 1 .*",
    r"(Concordance \S+ )?\S+ test \S+ on \d+ df, p \S+ Solved in \d+ iterations\.",
)
# Notes whose figures a report gives in its tables or its methods.
_ON_THE_PAGE = (
    r"Rates are per \S+ units of time at risk, with [\w ]+ intervals\.",
    r"Median follow-up is (\S+|not reached) \(reverse Kaplan-Meier\)\.",
    r"(Chi-square \S+ on \d+ df|Largest absolute z \S+), p-value \S+( with a robust variance)?\.",
    r"z is \S+ a positive z means more events .*",
    r"Standard errors are (robust|from the jackknife)(; intervals are 95%)?\.",
    r"The weights use one pooled censoring curve\."
    r"( Censoring depends on .*, but allowing for that moves no estimate by [\w ]+\.)?",
    r"Each hazard ratio holds in its period\. .* tests the ratio itself\.",
    r"A subject is crossed if the fitted percentile falls as tau rises\. A few are chance.*",
    r"Averaged over the cohort's .*",
    r"(Tests|At tau = \S+): ([\w -]+, p [=<] \S+ ?)+",
    r"Each statistic is a mean squared z-score over the taus, near 1 if the hypothesis holds\. "
    r"P-values come from \S+ joint replicates\.",
    r"The summary has each group's largest deviation; table\(\) has all\.",
    r"Values imputed: .*",
    r"\S+ of \S+ rows had gaps, which were filled\.|Rows without .* are left as they are: \S+",
    r"Estimates are pooled by Rubin's rules\. (fmi is|Counts are means) [^.]*\.",
    r"Each group is weighted to resemble .*",
    r"The largest standardised difference is \S+ before and \S+ after\.",
    r"The log hazard varies between .*, p [^;]*(; the groups differ no more than by chance\.)?",
    r"Hazard ratios compare subjects of one group\. Predictions are for a new group\.",
)
_LEFT_OUT = {
    setting: re.compile(f"(In the first imputation: )?({'|'.join(patterns)})")
    for setting, patterns in {
        Setting.ALONE: (),
        Setting.AMONG_MODELS: _ROUTINE,
        Setting.IN_REPORT: _ROUTINE + _ON_THE_PAGE,
    }.items()
}
_JARGON = {r"`(\w+)`": r"\1", r"\btau\b": "τ", r"\bNaN\b": "not given"}
_JARGON |= {r"; intervals are 95%": "", r"Intervals are 95%, from": "Intervals come from"}
_JARGON |= {r"\bp(-value)?( [=<])? <?[\d.]+e-\d+": "p < 0.001", r"\bp(-value)? (?=\d)": "p = "}


def for_readers(
    notes: Iterable[str],
    naming: Naming,
    setting: Setting = Setting.ALONE,
    titles: Mapping[str, str] | None = None,
) -> list[str]:
    """The notes that are worth a reader's time. `titles` are as for `Naming.sentence`."""
    notes = [note for note in notes if not _LEFT_OUT[setting].fullmatch(note)]
    for pattern, words in _JARGON.items():
        notes = [re.sub(pattern, words, note) for note in notes]
    worded = (naming.sentence(note, titles) for note in notes)
    sentences = (re.split(r"(?<=\.) (?=[A-Z]|\w+\(|fmi )", note) for note in worded)
    kept = (" ".join(one for one in note if not _FOR_ANALYSTS.search(one)) for note in sentences)
    return list(filter(None, kept))
