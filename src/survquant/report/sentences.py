"""One plain sentence for each finding. They describe associations and claim no causes."""

import math
from dataclasses import dataclass

from survquant.report.cells import Row, limits, number, p_clause, percentile, rounded
from survquant.report.comparisons import Comparison

SIGNIFICANCE = 0.05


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
    found, short = [], []
    for row in rows:
        where, reason = at_percentile(row["tau"]), str(row.get("note") or "not reached")
        if not math.isnan(row["estimate"]):
            found.append(f"At {where}, {_effect(comparison, row, wording, base)}.")
        elif reason.startswith("not reached"):
            short.append(percentile(row["tau"]))
        else:
            found.append(f"There is no estimate at {where}: {reason}.")
    if short:
        *earlier, last = short
        which = f"{', '.join(earlier)} and {last} percentiles" if earlier else f"{last} percentile"
        found.append(f"The data do not reach the {which}, so there is no estimate.")
    return found


def mean_sentence(comparison: Comparison, row: Row, wording: Wording) -> str:
    """A difference in restricted means."""
    if math.isnan(row["estimate"]):
        return f"The restricted means cannot be compared: {row['note']}."
    span = wording.amount(number(row["time"], 4))
    return f"On average up to {span}, {_effect(comparison, row, wording, None)}."


def ratio_sentence(comparison: Comparison, row: Row, measure: str, as_much: str = "as high") -> str:
    """A row of log ratios, such as those of `the hazard of death`."""
    if math.isinf(row["estimate"]) or "infinite" in str(row.get("note", "")):
        return f"No finite ratio can be estimated for {measure}, as when a group has no events."
    if math.isnan(row["estimate"]):
        reason = f": {row['note']}" if row.get("note") else ""
        return f"No ratio can be estimated for {measure}{reason}."
    size, span = _ratio(row, math.e)
    if comparison.kind == "groups":
        groups = f"in {comparison.subject} as in {comparison.reference}{comparison.condition}"
        return f"{capital(measure)} was {size} times {as_much} {groups} ({span})."
    if comparison.kind == "slope":
        step = f"{comparison.subject}{comparison.condition}"
        return f"{capital(measure)} was {size} times {as_much} for {step} ({span})."
    return f"For {measure}, the ratio of ratios for {comparison.subject} was {size} ({span})."


def proportionality_sentence(term: str, p_value: float, average: Row | None) -> str:
    """What the test of proportional hazards and the average hazard ratio say together."""
    summary = ""
    if average is not None and math.isfinite(average["estimate"]):
        size, span = _ratio(average, math.e)
        summary = f"the average hazard ratio, {size} ({span})"
    if p_value < SIGNIFICANCE:
        advice = f": prefer {summary}" if summary else ""
        return (
            f"The hazard ratio for {term} appears to change over time ({p_clause(p_value)}), so "
            f"Cox's single figure depends on how long subjects were followed{advice}."
        )
    aside = f" Without assuming a constant ratio, weighted Cox gives {summary}." if summary else ""
    return (
        f"There is no clear sign that the hazard ratio for {term} changes over time "
        f"({p_clause(p_value)}).{aside}"
    )


def curve_sentence(measure: str, column: str, p_values: list[float]) -> str:
    """What the tests of a spline say: of any effect, and then perhaps of non-linearity."""
    effect, *bend = p_values
    verdict = "was" if effect < SIGNIFICANCE else "was not clearly"
    shape = "".join(
        f", with {'a' if p < SIGNIFICANCE else 'no clear'} departure from a line ({p_clause(p)})"
        for p in bend
        if effect < SIGNIFICANCE and not math.isnan(p)
    )
    return f"{capital(measure)} {verdict} associated with {column} ({p_clause(effect)}){shape}."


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
            change, joint = f"{'about' if row['estimate'] else 'just'} {wording.as_much}", "as"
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
    return estimate, _span(row, f"{lower} to {upper}")


def _difference(row: Row, wording: Wording, *, signed: bool) -> tuple[str, str]:
    estimate, lower, upper = rounded(limits(row))
    if signed:
        ends = f"{lower} to {wording.amount(upper)}"
    elif row["lower"] >= 0:
        ends = f"{lower} to {wording.change(upper)}"
    elif row["upper"] <= 0:
        ends = f"{upper.lstrip('−')} to {wording.change(lower)}"
    else:
        ends = f"{wording.change(lower)} to {wording.change(upper)}"
    return estimate, _span(row, ends)


def _span(row: Row, ends: str) -> str:
    if not row["lower"] < row["upper"]:
        reason = str(row.get("note") or "none was computed").removeprefix("no interval: ")
        return f"no interval: {reason}"
    doubt = ", which includes no difference" if row["lower"] <= 0 <= row["upper"] else ""
    return f"95% CI {ends}{doubt}"
