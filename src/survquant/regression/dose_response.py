"""How survival changes with the dose of an exposure, against a reference dose."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from survquant.arrays import Bools, Floats
from survquant.data.arguments import read_numbers
from survquant.data.columns import Factor, read_column
from survquant.data.splines_and_bands import sample_quantiles
from survquant.errors import InputError
from survquant.inference.display import format_number, format_p
from survquant.inference.result import Result
from survquant.inference.wald import ChiSquare
from survquant.regression import scenarios
from survquant.regression.contract import Model, Uncertain, by_tau, tests_by_tau
from survquant.regression.population import Population
from survquant.regression.scale import Scale

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_DOSES = 2_000
_DOSES = 50


@dataclass(frozen=True, repr=False, eq=False)
class DoseResponse(Result):
    """The effect of each dose against the reference, at each tau if the model has taus.

    Attributes:
        summarised: The doses that the summary shows.
        apart: Which doses have a design row that differs from the reference's.
        differences: Taus by doses, on the model's scale.
        spread: Evenly spaced quantiles of the doses in the cohort.
        hypotheses: The tests by name, each at every tau.
    """

    variable: str
    reference: float
    doses: Floats
    summarised: Floats
    apart: Bools
    taus: Floats | None
    differences: Uncertain
    spread: Floats
    hypotheses: dict[str, list[ChiSquare]]
    scale: Scale
    remarks: tuple[str, ...]

    @property
    def title(self) -> str:
        name = self.naming.column(self.variable)
        return f"Dose-response for {name}, against {format_number(self.reference)}"

    def headings(self) -> dict[str, str]:
        naming = self.naming
        return {"dose": naming.column(self.variable), "estimate": naming.measure(self.scale.label)}

    def table(self, *, level: float = 0.95, simultaneous: bool = False) -> pd.DataFrame:
        """Effects by any tau and then by dose, with their ratios if they are logarithms.

        Args:
            level: The confidence level.
            simultaneous: Give each tau a band that covers all the doses at once.
        """
        columns = self.differences.columns(level, band=1 if simultaneous else None)
        fixed = np.resize(~self.apart, len(columns["note"])) & ~np.isnan(columns["estimate"])
        exact: dict[str, Any] = {
            "std_error": 0.0,
            "lower": 0.0,
            "upper": 0.0,
            "p_value": np.nan,
            "note": "reference",
        }
        columns |= {name: np.where(fixed, value, columns[name]) for name, value in exact.items()}
        return pd.DataFrame(by_tau(self.taus, "dose", self.doses) | self.scale.with_ratios(columns))

    def tests(self) -> pd.DataFrame:
        """Wald tests for any effect and for non-linearity."""
        table = tests_by_tau(self.taus, self.hypotheses, "test")
        reason = "not reached, or too few events or replicates"
        return table.assign(note=np.where(table["p_value"].isna(), reason, ""))

    def summary_table(self) -> pd.DataFrame:
        table = self.table()
        if self.scale.ratio:
            table = table.drop(columns=["lower", "upper"])
        return table[table["dose"].isin(self.summarised)]

    def notes(self) -> list[str]:
        notes = []
        for at, tau in enumerate([None] if self.taus is None else self.taus):
            p_values = {name: tests[at].p_value for name, tests in self.hypotheses.items()}
            if np.isfinite(list(p_values.values())).any():
                said = "; ".join(f"{name}, p = {format_p(p)}" for name, p in p_values.items())
                start = "Tests" if tau is None else f"At tau = {tau:g}"
                notes.append(f"{start}: {said}.".replace("= <", "< "))
        return [*notes, *self.remarks]

    def plot(self, *, level: float = 0.95) -> "Figure":
        """The curve at each tau, with pointwise intervals and a simultaneous band."""
        from survquant.plots.questions import plot_dose_response

        table, band = (self.table(level=level, simultaneous=joint) for joint in (False, True))
        if ratios := self.scale.ratio_columns:
            table, band = (
                part.assign(**part[list(ratios)].rename(columns=ratios)) for part in (table, band)
            )
        drawn = table.assign(band_lower=band["lower"], band_upper=band["upper"])
        dose, effect = (self.headings()[name] for name in ("dose", "estimate"))
        return plot_dose_response(drawn, dose, self.spread, effect, bool(ratios), level)


def dose_response(
    fit: Model,
    population: Population,
    variable: str,
    reference: float | None,
    doses: ArrayLike | None,
    at: Mapping[str, Any] | None,
) -> DoseResponse:
    fixed = scenarios.held_fixed(at, [variable])
    scenarios.check_covariates(fit.design, [variable])
    fit._check_comparable([variable])
    observed = _observed_doses(population, variable)
    spread = _quantiles(population, observed, np.linspace(0, 1, 101))
    levels = np.unique(observed[~np.isnan(observed)])
    if len(levels) <= _DOSES / 4:
        median, usual, few = levels[np.searchsorted(levels, spread[50])], levels, levels
    else:
        median, few = spread[50], _round_doses(spread[1], spread[99])
        usual = np.union1d(np.linspace(spread[1], spread[99], _DOSES), few)
    base = float(median if reference is None else _one_number("reference", reference))
    shown = np.union1d(usual, base) if doses is None else np.unique(read_numbers("doses", doses))
    if len(shown) > MAX_DOSES:
        raise InputError(f"Ask for at most {MAX_DOSES:,} doses.")
    if not scenarios.terms_using(fit.design, [variable]):
        raise InputError(f"{variable!r} has no coefficient. Add it to the formula as a term.")
    probes = levels[np.unique(np.linspace(0, len(levels) - 1, _DOSES).round().astype(int))]
    settings = scenarios.read_settings(fit.design, {variable: [base, *shown, *probes], **fixed})
    rows = population.mean_rows(settings)
    changes, probed = np.split(fit.widen(scenarios.differences(rows[1:], rows[0])), [len(shown)])
    return DoseResponse(
        fit.formula,
        fit.sample,
        variable,
        base,
        shown,
        np.append(few, base) if doses is None else shown,
        np.count_nonzero(changes, axis=1) > 0,
        fit.fitted_taus,
        fit.combine(changes),
        spread,
        _hypotheses(fit, variable, probes, probed),
        fit.effect_scale,
        _remarks(fit, variable, fixed, np.append(shown, base), levels),
    )


def _round_doses(low: float, high: float) -> Floats:
    """A few multiples of a round step, within a range."""
    if low == high:
        return np.array([low])
    digits = -int(np.floor(np.log10((high - low) / 3)))
    step = (
        max(size for size in (1, 2, 5) if size <= 1.01 * 10.0**digits * (high - low) / 3)
        / 10.0**digits
    )
    return (step * np.arange(np.ceil(low / step), np.floor(high / step) + 1)).round(digits)


def _one_number(option: str, value: float) -> float:
    if len(numbers := read_numbers(option, value)) > 1:
        raise InputError(f"{option} must be one number.")
    return numbers[0]


def _observed_doses(population: Population, variable: str) -> Floats:
    observed = read_column(population.frame, variable)
    if isinstance(observed, Factor):
        raise InputError(
            f"{variable!r} holds labels, and a dose is a number. The fit's table already "
            "compares each label with the first."
        )
    return observed


def _quantiles(population: Population, observed: Floats, shares: Floats) -> Floats:
    units, known = population.units, ~np.isnan(observed)
    weights = units.sizes()[known]
    counts = weights / weights.mean() if units.sampled else weights
    return sample_quantiles(observed[known], counts, shares)


def _hypotheses(
    fit: Model, variable: str, doses: Floats, rows: Floats
) -> dict[str, list[ChiSquare]]:
    """Test that the curve through `doses`, whose design rows are given, is flat or straight."""
    rows = rows - rows[0]
    shapes = _shapes(rows)
    spans = {"any effect": shapes}
    terms = scenarios.terms_using(fit.design, [variable])
    line = doses - doses[0]
    if not _lies_in(line, shapes):
        # If the model cannot be linear in the dose, as with a spline in log(dose), the null shape
        # is the term's first column.
        first = terms[0].variables[0]
        line = rows[:, terms[0].columns[0]] * (first.label not in fit.design.levels)
    if shapes.shape[1] > 1 and line.any():
        line = line / np.linalg.norm(line)
        bends = np.linalg.svd(shapes - np.outer(line, line @ shapes), full_matrices=False)[0]
        spans["non-linearity"] = bends[:, : shapes.shape[1] - 1]
    return {name: fit.tests(span.T @ rows) for name, span in spans.items()}


def _shapes(rows: Floats) -> Floats:
    """An orthonormal basis of the dose-response curves that the model can fit."""
    size = np.linalg.norm(rows, axis=0)
    axes, lengths, _ = np.linalg.svd(rows / np.where(size > 0, size, 1), full_matrices=False)
    return axes[:, lengths > 1e-9]


def _lies_in(curve: Floats, shapes: Floats) -> bool:
    return bool(np.linalg.norm(curve - shapes @ (curve @ shapes)) < 1e-7 * np.linalg.norm(curve))


def _remarks(
    fit: Model, variable: str, fixed: dict[str, Any], doses: Floats, levels: Floats
) -> tuple[str, ...]:
    remarks = [f"Held at {scenarios.describe(fixed)}."] if fixed else []
    terms = scenarios.terms_using(fit.design, [variable])
    modifiers = {name for term in terms for name in scenarios.columns_read(term)}
    if averaged := sorted(modifiers - {variable, *fixed}):
        others = ", ".join(map(fit.naming.column, averaged))
        remarks.append(f"The effect is averaged over the cohort's {others}.")
    if doses.min() < levels[0] or doses.max() > levels[-1]:
        span = f"{format_number(levels[0])} to {format_number(levels[-1])}"
        remarks.append(f"Doses outside the data's {span} are extrapolated.")
    return tuple(remarks)
