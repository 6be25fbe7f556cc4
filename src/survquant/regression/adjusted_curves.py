"""Survival curves with some covariates set and the rest averaged over, and their differences."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from survquant.arrays import Floats
from survquant.curves.curve_figures import Finishing, draw_curves
from survquant.curves.curve_tables import Columns, round_times, stack
from survquant.curves.percentile_intervals import (
    paired_ranks,
    replicated_gap,
    tabulate_gaps,
    without_interval,
)
from survquant.data.arguments import read_numbers, read_taus
from survquant.data.formula import parse_formula, quote
from survquant.data.naming import Naming
from survquant.errors import InputError, check_choice, listing
from survquant.inference.display import format_number
from survquant.inference.few_events import FEW_AROUND, has_enough_around
from survquant.inference.few_units import describe_units
from survquant.inference.result import Result
from survquant.inference.wald import log_log_limits
from survquant.regression import scenarios
from survquant.regression.curve import Curve
from survquant.regression.population import Population

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from survquant.regression.predictor import Predictor

_NO_INTERVAL = "no interval: too few events or units determine it"


@dataclass(frozen=True, repr=False, eq=False)
class AdjustedCurves(Result):
    """One survival curve for each scenario. Times are in the units of the data."""

    groups: tuple[Hashable, ...]
    curves: tuple[Curve, ...]
    group_label: str
    time_label: str
    remarks: tuple[str, ...]

    @property
    def title(self) -> str:
        return "Adjusted survival curves"

    def _stack(self, part: Callable[[Curve], Columns]) -> pd.DataFrame:
        return stack([{"group": group} for group in self.groups], list(map(part, self.curves)))

    def _compare(self, part: Callable[[Curve, Curve], Columns]) -> pd.DataFrame:
        """`part(curve, base)` for each later curve."""
        if len(self.curves) < 2:
            raise InputError("A difference needs two or more curves. Name a covariate in by.")
        labels = [{"group": group, "reference": self.groups[0]} for group in self.groups[1:]]
        return stack(labels, [part(curve, self.curves[0]) for curve in self.curves[1:]])

    def table(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each curve at its start, at its steps and at its end, with pointwise intervals."""
        table = self._stack(lambda curve: _read(curve, curve.steps(*curve.span), level))
        return table.drop(columns="note")

    def at(self, times: ArrayLike, *, level: float = 0.95) -> pd.DataFrame:
        """The curves at chosen times, which are NaN where the data do not determine them."""
        chosen = read_numbers("times", times)
        return self._stack(lambda curve: _read(curve, chosen, level))

    def differences(self, times: ArrayLike, *, level: float = 0.95) -> pd.DataFrame:
        """Each later curve less the first, at chosen times."""
        chosen = read_numbers("times", times)

        def compare(curve: Curve, base: Curve) -> Columns:
            parts = []
            for (_, *ours), (_, *theirs) in zip(
                curve.in_blocks(chosen), base.in_blocks(chosen), strict=True
            ):
                sides = [(1 - failed, errors, failed) for failed, errors in (ours, theirs)]
                parts.append(_difference(curve, base, sides, (0, 1), level))
            return {"time": chosen, **_joined(parts)}

        return self._compare(compare)

    def restricted_mean_differences(
        self, horizon: ArrayLike | None = None, *, level: float = 0.95
    ) -> pd.DataFrame:
        """Each later curve's mean event-free time less the first's, up to one or more horizons.

        The default horizon is the last time at which every curve is known.
        """
        last = np.array([self._shared_span()[1]])
        horizons = last if horizon is None else read_numbers("horizon", horizon)
        areas = {
            (curve, end): (*curve.area(end), curve.failed_at(np.array([end])))
            for curve in self.curves
            for end in horizons
        }

        def compare(curve: Curve, base: Curve) -> Columns:
            parts = [
                _difference(curve, base, [areas[curve, end], areas[base, end]], (0, end), level)
                for end in horizons
            ]
            return {"time": horizons, **_joined(parts)}

        return self._compare(compare)

    def percentile_differences(
        self, taus: ArrayLike = (0.25, 0.5, 0.75), *, level: float = 0.95
    ) -> pd.DataFrame:
        """Each later curve's percentiles less those of the first."""
        read_taus(taus)
        shares = read_numbers("taus", taus)
        grids = {curve: curve.steps(*curve.span) for curve in self.curves}
        paths = {curve: (times, curve.failed_at(times)) for curve, times in grids.items()}

        def compare(curve: Curve, base: Curve) -> Columns:
            rows = [_percentile_difference(curve, base, paths, tau, level) for tau in shares]
            return {"tau": shares, **{name: [row[name] for row in rows] for name in rows[0]}}

        return self._compare(compare)

    def _shared_span(self) -> tuple[float, float]:
        spans = [curve.span for curve in self.curves if not np.isnan(curve.span[0])] or [(0, 0)]
        return max(span[0] for span in spans), min(span[1] for span in spans)

    def summary_table(self, *, level: float = 0.95) -> pd.DataFrame:
        """The curves at round times, where all of them are known."""
        return self.at(round_times(*self._shared_span()), level=level)

    def notes(self) -> list[str]:
        pairs = zip(self.groups, self.curves, strict=True)
        empty = [group for group, curve in pairs if np.isnan(curve.span[0])]
        return [
            *self.remarks,
            *[f"The data determine no curve for {listing(empty)}."] * bool(empty),
        ]

    def plot(
        self,
        *,
        scale: Literal["survival", "incidence"] = "survival",
        level: float = 0.95,
        until: float | None = None,
        **finishing: Unpack[Finishing],
    ) -> "Figure":
        """Draw the curves, with pointwise bands.

        Args:
            scale: "incidence" draws 1 − S, which suits a rare event or a Fine-Gray model.
            level: The confidence level.
            until: Where the time axis ends.
            **finishing: Titles, ticks, limits and notes: see `Finishing`.
        """
        check_choice("scale", scale, ("survival", "incidence"))
        table = self.table(level=level).dropna(subset="estimate")
        if table.empty:
            raise InputError("The data determine none of these curves, so there is none to draw.")
        return draw_curves(
            self,
            table if scale == "survival" else complement(table),
            finishing,
            time_label=self.time_label,
            grouping=self._grouping(),
            ylabel=f"Adjusted {scale}",
            until=until,
        )

    def group_words(self, label: Hashable) -> str:
        return self._grouping().group(label)

    def headings(self) -> dict[str, str]:
        time = self.naming.quantity(self.time_label)
        return {"group": self.naming.column(self.group_label), "time": time, "estimate": "Survival"}

    def _grouping(self) -> Naming:
        """The words for the scenarios, as if they were the groups of a curve's formula."""
        first, columns = f", {self.groups[0]}", parse_formula(self.formula).columns
        places = {name: first.find(f", {name}=") for name in columns if f", {name}=" in first}
        varied = [self.group_label] if self.group_label else sorted(places, key=places.__getitem__)
        return Naming(self.naming.labels, parse_formula(f"~ {' + '.join(map(quote, varied))}"))


def complement(table: pd.DataFrame) -> pd.DataFrame:
    """A table of survival as one of incidence."""
    flipped = {"estimate": "estimate", "lower": "upper", "upper": "lower"}
    return table.assign(**{new: 1 - table[old] for new, old in flipped.items()})


def _joined(parts: list[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _read(curve: Curve, times: Floats, level: float) -> Columns:
    survival, std_error = np.full((2, len(times)), np.nan)
    has_intervals = False
    for some, failed, errors in curve.in_blocks(times):
        survival[some], has_intervals = 1 - failed, bool(len(errors))
        std_error[some] = (
            np.sqrt(np.einsum("st,st->t", errors, errors)) + 0 * failed if has_intervals else np.nan
        )
    is_certain, reach = survival % 1 == 0, curve.student().reach(level)
    lower, upper = np.where(is_certain, np.nan, log_log_limits(survival, std_error, reach))
    reasons = {
        _describe_span(curve): np.isnan(survival),
        "no events yet": survival == 1,
        "nobody is left event-free": survival == 0,
        _NO_INTERVAL: np.isnan(lower) & has_intervals,
    }
    note = np.select(list(reasons.values()), list(reasons), "")
    columns = {"estimate": survival, "std_error": std_error, "lower": lower, "upper": upper}
    return {"time": times, **columns, "note": note}


def _describe_span(curve: Curve) -> str:
    if np.isnan(curve.span[0]):
        return "not determined"
    start, end = map(format_number, curve.span)
    before = curve.failed_at(np.array([np.nextafter(curve.span[0], -np.inf)]))[0]
    return f"the curve spans {start} to {end}" if np.isnan(before) else f"the curve ends at {end}"


def _difference(
    curve: Curve, base: Curve, sides: list[Any], extremes: tuple[float, float], level: float
) -> Columns:
    """A curve less its base. Each of `sides` has an estimate, its errors and the share failed."""
    ours, theirs = (
        one.average(extremes, *side) for one, side in zip((curve, base), sides, strict=True)
    )
    covariance = np.sum(sides[0][1] * sides[1][1], axis=0)
    columns = ours.less(theirs, covariance, level, curve.student(base))
    lacking = np.isnan(columns["lower"]) & bool(len(sides[0][1]))
    faults = [np.isnan(columns["estimate"]), lacking & (columns["std_error"] == 0), lacking]
    notes = ["outside a curve's span", "the curves cannot differ yet", _NO_INTERVAL]
    return {**columns, "note": np.select(faults, notes, "")}


def _percentile_difference(
    curve: Curve, base: Curve, paths: dict[Curve, tuple[Floats, Floats]], tau: float, level: float
) -> dict[str, Any]:
    """A difference in percentiles, with its interval.

    If a curve is too high by e, the true percentile lies where it reaches tau + e. So draws of each
    curve's error at its percentile, read back through the curve, are draws of that percentile.
    """
    sides = (curve, base)
    found = [side.percentile(tau) for side in sides]
    estimate = found[0] - found[1]
    if np.isnan(estimate):
        return without_interval(np.nan, level, "not reached")
    errors = [side.read(np.array([time]))[1][:, 0] for side, time in zip(sides, found, strict=True)]
    spreads = np.linalg.norm(errors, axis=1)
    if not len(errors[0]):
        return without_interval(estimate, level, "")
    expected = min(side.size for side in sides) * min(tau, 1 - tau)
    if not (spreads > 0).all() or not has_enough_around(expected, expected, expected):
        return without_interval(estimate, level, FEW_AROUND)
    ranks = paired_ranks(np.clip(errors[0] @ errors[1] / spreads.prod(), -1, 1))
    draws = []
    for side, spread, rank in zip(sides, spreads, ranks, strict=True):
        # On the scale of log(−log S), the shifted share stays between 0 and 1.
        hazard = -np.log1p(-tau)
        shares = -np.expm1(-hazard * np.exp(special.ndtri(rank) * spread / ((1 - tau) * hazard)))
        times, failed = paths[side]
        draws.append(np.append(times, np.inf)[np.searchsorted(failed, shares)])
    return tabulate_gaps([replicated_gap(estimate, draws, ranks, curve.student(base))], level)[0]


def adjusted_curves(model: "Predictor", population: Population, by: Any) -> AdjustedCurves:
    settings = population.settings(by)
    curves = model._mean_curves(population, settings)
    remarks = describe_units(population.units) if population.is_sample else []
    if averaged := [name for name in model.design.formula.columns if name not in settings]:
        others = listing([*map(model.naming.column, averaged)], quote=False)
        remarks.append(f"Averaged over the cohort's {others}.")
    remarks += model._curve_cautions()
    remarks += dict.fromkeys(remark for curve in curves for remark in curve.remarks())
    if settings.shape[1] < 2:
        groups = tuple(settings.iloc[:, 0].tolist()) if settings.shape[1] else ("all",)
    else:
        groups = tuple(map(scenarios.describe, settings.to_dict("records")))
    label = str(settings.columns[0]) if settings.shape[1] == 1 else ""
    return AdjustedCurves(
        model.formula, model.sample, groups, tuple(curves), label, model.time_label, tuple(remarks)
    )
