"""Any result or tidy table as a journal prints it: words for names, and rounded figures."""

import functools
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd
from pandas.api.types import is_float_dtype, is_numeric_dtype

from survquant.data.naming import Naming
from survquant.inference.result import Result
from survquant.report import typeset
from survquant.report.formats.grid import holds_figures
from survquant.report.model_comparison import compare_models, has_effects
from survquant.report.reader_notes import for_readers
from survquant.report.typeset import ABSENT, Footnotes, Printed

_COUNTS = {
    "at_risk": "At risk",
    "censored": "Censored",
    "count": "Number",
    "events": "Events",
    "expected": "Expected",
    "groups": "Groups",
    "missing": "Missing",
    "n": "n",
    "observed": "Observed",
    "person_time": "Person-time",
    "rows": "Rows",
    "subjects": "Subjects",
}
_HEADINGS = _COUNTS | {
    "auc": "AUC",
    "brier": "Brier score",
    "df": "df",
    "fmi": "Missing information",
    "observed_expected": "Observed/expected",
    "first_tau": "From percentile",
    "last_tau": "To percentile",
    "lr_p_value": "Likelihood-ratio p",
    "p_value": "p",
    "q_value": "q",
    "sd": "SD",
    "std_error": "SE",
    "tau": "Percentile",
    "term": "Variable",
}
# The plain names of tidy tables' columns, which only gain a capital. Any other is the user's own.
_PLAIN = re.compile(
    r"after|before|cause|dose|estimate|group|level|mean|median|metric|model|period|reference|row|scale"
    r"|share|statistic|stratum|subgroup|test|time|variable|\w+_(p_value|ratio)"
    rf"|(weighted|reference)_({'|'.join(_COUNTS)})"
)
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_UNSET = re.compile(r"\b(NaN|nan)\b%?|(?<!\w)-(?=\d)")
_NOT_REACHED = re.compile(
    r"((lower|upper) limit |a limit is )?not reached(: the curve stops at tau = \S+)?"
)


def printed(result: Result) -> Printed:
    """A result's main table, with its title and the notes that a reader needs."""
    if hasattr(result, "printed"):
        return result.printed()
    if has_effects(result):
        return compare_models({"": result}).printed()
    naming, table = result.naming, result.summary_table()
    # In a result's own table, no column is the user's, so each name can be put into words.
    names = (name for name in table if re.fullmatch("[a-z_/]+", str(name)))
    headings = {name: _HEADINGS.get(name) or _capital(name) for name in names}
    found = printed_table(
        table, result, getattr(result, "level", 0.95), headings | result.headings()
    )
    cells = typeset.without_repeats(found.cells, 1)
    for at in range(1, cells.shape[1]):  # some summaries have figures that are already text
        texts = [
            _UNSET.sub(lambda found: ABSENT if found[1] else "−", one) for one in cells.iloc[:, at]
        ]
        if holds_figures(at, cells.columns[at], texts):
            cells.iloc[:, at] = texts
    notes = " ".join([typeset.sample_note(result.sample), *for_readers(result.notes(), naming)])
    for name in (name for name in headings if "_" in name):
        notes = notes.replace(name, headings[name])
    return Printed(result.title, cells, (notes, *found.notes))


def printed_table(
    table: pd.DataFrame,
    words: Result | Naming,
    level: float | None,
    headings: Mapping[Any, str] | None = None,
) -> Printed:
    """A tidy table, with each estimate beside its interval and the rows' notes as footnotes.

    Args:
        table: A table in which only the usual names of columns have a meaning.
        words: The result that it came from, or else some labels.
        level: The level of its intervals, if that is known.
        headings: Words for some of its columns.
    """
    interval = "CI" if level is None else f"{100 * level:g}% CI"
    triples = _triples(table) if table.columns.is_unique else {}
    notes = (
        [note if isinstance(note, str) else "" for note in table["note"]]
        if triples and "note" in table
        else [""] * len(table)
    )
    spent = {name for _, *limits in triples.values() for name in limits}
    spent |= {"note", "std_error"} if triples else set()
    spent |= {"df"} if triples and "fmi" in table else set()  # which pooling gives each interval
    headings = dict(headings or {})
    if "median_hazard_ratio" in table:  # only a frailty's variance has one
        headings["estimate"] = "Variance"
    if "estimate" in table and (ratios := [name for name in triples if name.endswith("ratio")]):
        headings["estimate"] = "Coefficient"
        # An intercept has no ratio, and a later period's ratio is not that of its coefficient.
        if "period" not in table and table[ratios[0]].count() == table["estimate"].count():
            spent.add("estimate")
            triples.pop("estimate", None)
            first = [name for name in table if not str(name).endswith("p_value")]
            table = table[[*first, *table.columns.drop(first)]]
    footnotes, header, columns, glosses = Footnotes(), [], [], set()
    for name, column in table.items():
        heading = headings.get(name) or _heading(name)
        if name in triples:
            values = table[list(triples[name])].to_numpy(float).tolist()
            # Rows share their decimals, unless each is about another variable.
            is_shared = "term" not in table or "scale" in table
            texts = _estimates(values, notes, name.endswith("ratio"), is_shared, footnotes)
            heading += f" ({interval})"
            glosses |= {"CI, confidence interval"}
            glosses |= {"NR, not reached" for text in texts if "NR" in text}
        else:
            texts = [""] if name in spent else _texts(name, column, table, words)
        if any(texts) or not texts:
            header.append(heading)
            columns.append(texts)
    cells = pd.DataFrame(zip(*columns, strict=True), columns=header, dtype=object)
    gloss = [f"{'; '.join(sorted(glosses))}."] * bool(glosses)
    return Printed("", cells, (*gloss, *footnotes.lines()))


def _heading(name: Any) -> str:
    return _HEADINGS.get(name) or (_capital(name) if _PLAIN.fullmatch(str(name)) else str(name))


def _capital(name: str) -> str:
    return name.replace("p_value", "p").replace("_", " ").capitalize()


def _triples(table: pd.DataFrame) -> dict[str, tuple[str, str, str]]:
    """The columns that have limits, each with the names of itself and those limits."""
    numeric = [name for name, column in table.items() if is_numeric_dtype(column)]
    triples = {name: (name, f"{name}_lower", f"{name}_upper") for name in numeric}
    for name in [name for name in ("estimate", "median") if name in numeric][:1]:
        triples[name] = (name, "lower", "upper")
    return {name: three for name, three in triples.items() if set(three) <= set(numeric)}


def _estimates(
    rows: list[list[float]], notes: list[str], is_ratio: bool, is_shared: bool, footnotes: Footnotes
) -> list[str]:
    """Each estimate with its interval, and the mark of its footnote."""
    null, least = (1, 2) if is_ratio else (0, 0)
    places = [typeset.decimals(row, null, least) for row in rows if math.isfinite(sum(row))]
    if is_shared and places:
        least = min(max(places), min(places) + 1, 6)
    cells = []
    for values, note in zip(rows, notes, strict=True):
        if note == "reference":
            cells.append(f"{typeset.number(values[0])} (reference)")
            continue
        gap = "NR" if _NOT_REACHED.match(note) else ABSENT
        middle, *ends = (
            gap if one == ABSENT else one for one in typeset.rounded(values, null, least)
        )
        text = middle if ends == [gap, gap] else f"{middle} ({ends[0]} to {ends[1]})"
        cells.append(text + ("" if _NOT_REACHED.fullmatch(note) else footnotes.mark(note)))
    return cells


def _texts(name: Any, column: pd.Series, table: pd.DataFrame, words: Result | Naming) -> list[str]:
    """A column's cells. A missing value is a dash, whatever the column's type."""
    naming = words if isinstance(words, Naming) else words.naming
    group = words.group if isinstance(words, Naming) else words.group_words
    owners = [owner for owner in ("subgroup", "term") if owner in table]
    if name == "level" and owners and table.columns.is_unique:
        pairs = zip(table[owners[0]], column, strict=True)
        return [ABSENT if pd.isna(level) else naming.level(str(of), level) for of, level in pairs]
    labels = dict.fromkeys(
        ("term", "variable", "subgroup"), lambda text: naming.coefficient(str(text))
    )
    labels |= {"group": group, "reference": group, "stratum": naming.stratum, "cause": naming.cause}
    text: Callable[[Any], str]
    if name in labels:
        text = functools.cache(labels[name])
    else:
        text = _formatter(str(name), column, "q_value" in table)
    pairs = zip(column.tolist(), column.isna(), strict=True)
    return [ABSENT if is_missing else text(value) for value, is_missing in pairs]


def _formatter(name: str, column: pd.Series, is_screen: bool) -> Callable[[Any], str]:
    if name == "metric":
        return lambda metric: _HEADINGS.get(metric) or _capital(str(metric))
    if name.endswith(("p_value", "q_value")):  # a column that may have blanks among its figures
        spell = _small_p if is_screen else typeset.p_value
        return lambda value: spell(value) if isinstance(value, float) else str(value)
    if not is_numeric_dtype(column):
        return _plain
    if name in ("tau", "first_tau", "last_tau"):
        return lambda tau: typeset.percentile(round(tau, 3))
    if name.removeprefix("weighted_").removeprefix("reference_") in _COUNTS:
        return typeset.count
    if name in ("statistic", "before", "after", "standardised_difference") and is_float_dtype(
        column
    ):
        return lambda value: (
            f"{round(value, 2) + 0.0:,.2f}".replace("-", "−") if abs(value) < 1e9 else _plain(value)
        )
    return _plain


def _plain(value: Any) -> str:
    return typeset.number(value, 4) if isinstance(value, float) else str(value)


def _small_p(value: float) -> str:
    """Among many tests, how far a p-value is below 0.001 matters."""
    if value >= 0.001 or not math.isfinite(value):
        return typeset.p_value(value)
    size, power = f"{max(value, 1e-300):.1e}".split("e")
    return f"{'<' * (value < 1e-300)}{size} × 10{str(int(power)).translate(_SUPERSCRIPTS)}"
