"""One plain sentence for each finding. They describe associations and claim no causes."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from survquant.report.comparisons import Comparison
from survquant.report.typeset import (
    Row,
    has_interval,
    joined,
    limits,
    p_clause,
    percentile,
    rounded,
)

SIGNIFICANCE = 0.05
_ESTIMATES = "the number of estimates"
_SO_UNSTATED = "so no figure is given here"


@dataclass(frozen=True)
class Wording:
    """The words for a larger or smaller response."""

    verb: str
    gerund: str
    event: str
    unit: str
    more: str = "longer"
    less: str = "less"
    as_much: str = "as long"

    @classmethod
    def of_time(cls, unit: str | None, event: str | None) -> "Wording":
        if event == "death":
            return cls("lived", "living", event, unit or "time units")
        state = f"free of {event}" if event else "event-free"
        return cls(
            f"stayed {state}", f"staying {state}", event or "the event", unit or "time units"
        )

    @classmethod
    def of_measurement(cls, label: str, unit: str | None) -> "Wording":
        values = f"values of {label}"
        words = ("higher", "lower", "as high")
        return cls(f"had {values}", values, "the event", unit or "units", *words)

    def amount(self, text: str) -> str:
        return f"{text} {self.unit.removesuffix('s') if text == '1' else self.unit}"

    def up_to(self, time: float) -> str:
        return f"up to {self.amount(f'{time:,.10g}')}"

    def change(self, text: str) -> str:
        """A signed number as, for example, `12 days less`."""
        return f"{self.amount(text.lstrip('−'))} {self.less if text[0] == '−' else self.more}"


def at_percentile(tau: float) -> str:
    return "the median" if tau == 0.5 else f"the {percentile(tau)} percentile"


def turn(row: Row) -> Row:
    """A difference or a log ratio, the other way round."""
    return {**row, "estimate": -row["estimate"], "lower": -row["upper"], "upper": -row["lower"]}


def percentile_sentences(
    comparison: Comparison, rows: list[Row], wording: Wording, base: float | None = None
) -> list[str]:
    """An effect at each percentile. With `base`, the response is the logarithm of time."""
    found, bare, short = [], [], []
    for row in rows:
        where, reason = at_percentile(row["tau"]), str(row.get("note") or "not reached")
        if is_withheld(row):
            bare.append(row["tau"])
        elif not math.isnan(row["estimate"]):
            found.append(f"At {where}, {_effect(comparison, row, wording, base)}.")
        elif reason.startswith("not reached"):
            short.append(row["tau"])
        else:
            found.append(f"There is no estimate at {where}: {reason}.")
    if bare:
        found.append(f"The data give no interval at the {_percentiles(bare)}, {_SO_UNSTATED}.")
    if short:
        found.append(
            f"The data do not reach the {_percentiles(short)} on at least one side of this "
            "comparison, so there is no estimate."
        )
    return found


def _percentiles(taus: list[float]) -> str:
    return f"{joined(map(percentile, taus))} percentile{'s' * (len(taus) > 1)}"


def is_withheld(row: Row) -> bool:
    """Whether an estimate goes unquoted, since without an interval it would seem certain."""
    return math.isfinite(row["estimate"]) and not has_interval(row) and bool(row.get("note"))


def why(row: Row) -> str:
    """The model's reason for giving a row no estimate or no interval."""
    return str(row["note"]).removeprefix("no interval: ")


def mean_sentence(comparison: Comparison, row: Row, wording: Wording) -> str:
    """A difference in restricted means."""
    if math.isnan(row["estimate"]) or is_withheld(row):
        return f"The restricted means cannot be compared: {why(row)}."
    return f"On average {wording.up_to(row['time'])}, {_effect(comparison, row, wording, None)}."


def ratio_sentence(comparison: Comparison, row: Row, measure: str, as_much: str = "as high") -> str:
    """The sentence for a log ratio and its interval. `measure` is such as `the hazard of death`."""
    if math.isinf(row["estimate"]) or "infinite" in str(row.get("note", "")):
        return f"No finite ratio can be estimated for {measure}, as when a group has no events."
    if math.isnan(row["estimate"]):
        reason = f": {row['note']}" if row.get("note") else ""
        return f"No ratio can be estimated for {measure}{reason}."
    if is_withheld(row):
        return f"The ratio for {measure} has no interval ({why(row)}), {_SO_UNSTATED}."
    size, span = _ratio(row, math.e)
    if comparison.kind == "groups":
        groups = f"in {comparison.subject} as in {comparison.reference}{comparison.condition}"
        return f"{capital(measure)} was {size} times {as_much} {groups} ({span})."
    if comparison.kind == "slope":
        step = f"{comparison.subject}{comparison.condition}"
        return f"{capital(measure)} was {size} times {as_much} for {step} ({span})."
    return f"For {measure}, the ratio of ratios for {comparison.subject} was {size} ({span})."


def is_clear(test: Row) -> bool:
    """Whether a test rejects its hypothesis, allowing for the others that were made with it."""
    return bool(test["adjusted_p_value"] < SIGNIFICANCE)


def test_clause(test: Row, others: str) -> str:
    """A test's p-value, and what that becomes on allowing for `others`, if it matters."""
    alone, adjusted = p_clause(test["p_value"]), p_clause(test["adjusted_p_value"])
    if test["p_value"] >= SIGNIFICANCE or (adjusted == alone and is_clear(test)):
        return alone
    return f"{f'{alone} alone, but ' * (not is_clear(test))}{adjusted} allowing for {others}"


def proportionality_sentence(term: str, test: Row, average: Row | None, up_to: str) -> str:
    """What the test of proportional hazards and the average hazard ratio say together."""
    summary, evidence = "", test_clause(test, "the number of terms")
    if average is not None and math.isfinite(average["estimate"]) and has_interval(average):
        size, span = _ratio(average, math.e)
        summary = f"the average hazard ratio, {size} {up_to} ({span})"
    if is_clear(test):
        advice = f": prefer {summary}" if summary else ""
        return (
            f"The hazard ratio for {term} appears to change over time ({evidence}), so "
            f"Cox's single figure depends on how long subjects were followed{advice}."
        )
    aside = f" Without assuming a constant ratio, weighted Cox gives {summary}." if summary else ""
    return (
        f"There is no clear sign that the hazard ratio for {term} changes over time "
        f"({evidence}), which does not show that it is constant.{aside}"
    )


def curve_sentence(measure: str, column: str, effect: Row, bend: Row | None = None) -> str:
    """The sentence for a term's test of any effect and, for a spline, of non-linearity (`bend`)."""
    holds = is_clear(effect) and effect["p_value"] < SIGNIFICANCE
    shape = ""
    if holds and bend is not None:
        evidence = test_clause(bend, "the number of percentiles")
        shape = f", with {'a' if is_clear(bend) else 'no clear'} departure from a line ({evidence})"
    verdict, evidence = "was" if holds else "was not clearly", test_clause(effect, _ESTIMATES)
    return f"{capital(measure)} {verdict} associated with {column} ({evidence}){shape}."


def arms_sentence(measure: str, test: Row) -> str:
    """The sentence for a test that a trial's arms are all alike."""
    verdict = "differed" if is_clear(test) else "did not clearly differ"
    return f"{capital(measure)} {verdict} between the arms ({test_clause(test, _ESTIMATES)})."


def each(sentence: Callable[[Row], str]) -> Callable[[list[Row]], list[str]]:
    """Word several rows, with one sentence for each."""
    return lambda rows: [sentence(row) for row in rows]


def capital(words: str) -> str:
    return words[:1].upper() + words[1:]


def _effect(comparison: Comparison, row: Row, wording: Wording, base: float | None) -> str:
    subject, condition = comparison.subject, comparison.condition
    if base:
        size, span = _ratio(row, base)
        change, joint = f"{size} times {wording.as_much}", "as"
    else:
        size, span = _difference(row, wording, signed=comparison.kind == "interaction")
        change, joint = wording.change(size), "than"
        if not size.strip("0."):
            # An estimate of zero is no evidence that the two are alike.
            change = f"an estimated {wording.amount(size)} {wording.more}"
    if comparison.kind == "groups":
        others = f"{joint} {comparison.reference}{condition}"
        return f"{subject} {wording.verb} {change} {others} ({span})"
    if comparison.kind == "slope":
        return f"{subject} was associated with {wording.gerund} {change}{condition} ({span})"
    if base:
        return f"the ratio of ratios for {subject} was {size} ({span})"
    return f"the difference in differences for {subject} was {wording.amount(size)} ({span})"


def _ratio(row: Row, base: float) -> tuple[str, str]:
    estimate, lower, upper = rounded(limits(row, base), null=1, least=2)
    return estimate, _span(row, f"{lower} to {upper}", lower, upper)


def _difference(row: Row, wording: Wording, *, signed: bool) -> tuple[str, str]:
    estimate, lower, upper = rounded(limits(row))
    word = wording.amount if signed else wording.change
    if signed or row["lower"] >= 0:
        ends = f"{lower} to {word(upper)}"
    elif row["upper"] <= 0:
        ends = f"{upper.lstrip('−')} to {word(lower)}"
    else:
        ends = f"{word(lower)} to {word(upper)}"
    return estimate, _span(row, ends, word(lower), word(upper))


def _span(row: Row, both: str, lower: str, upper: str) -> str:
    """A confidence interval in words, with a warning if the effect could be chance.

    `both` is the text for two finite limits. `lower` or `upper` is used if only one is finite.
    """
    if not has_interval(row):
        return "no interval: none was computed"
    ends = both
    if not math.isfinite(row["upper"]):
        ends = f"from {lower}, with no upper limit"
    elif not math.isfinite(row["lower"]):
        ends = f"up to {upper}, with no lower limit"
        if row["upper"] < 0 and upper[:1].isdigit() and not upper[-1].isdigit():
            ends = f"from {upper}, with no further limit"  # "up to 9 days less" would mean 0 to 9
    if not (row["lower"] > 0 or row["upper"] < 0):
        return f"95% CI {ends}, which includes no difference"
    if (p_value := row.get("adjusted_p_value", 0)) >= SIGNIFICANCE:
        return (
            f"95% CI {ends}, which could be chance: {p_clause(p_value)} allowing for {_ESTIMATES}"
        )
    return f"95% CI {ends}"
