"""The lack-of-fit test: do the residuals show a trend along a covariate?"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from survquant.arrays import Floats, Ints
from survquant.data.arguments import read_number
from survquant.data.columns import Factor, read_column
from survquant.errors import InputError, check_choice, listing
from survquant.quantile.diagnostics.common import (
    Check,
    furthest_tau,
    mirrored_taus,
    right_censored,
    share_beyond,
)
from survquant.quantile.diagnostics.cumulation import Cumulation, Residuals
from survquant.quantile.fit import QuantileFit
from survquant.quantile.model import QuantileModel

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FITTED = "fitted value"
OVERALL = "overall"
_BINS = 24
_DRAWS = 999
_DRAWN_PATHS = 30
_MOST_TAUS = 20
MAX_COLUMNS = 100
_COLUMNS = ["variable", "first_tau", "last_tau", "statistic", "p_value"]


@dataclass(frozen=True, eq=False)
class Paths:
    """One variable's cumulated residuals.

    Attributes:
        cuts: The values of the variable up to which residuals are summed.
        sums: The observed path and then some simulated under the null, each as taus by cuts.
        sizes: The test's statistic, observed and then for every null draw, at each tau and then
            over the range.
    """

    cuts: Floats
    sums: Floats
    sizes: Floats


@dataclass(frozen=True, repr=False, eq=False)
class LackOfFit(Check):
    """Tests along each variable and overall, over the whole range and then at each tau."""

    taus: Floats
    paths: dict[str, Paths]

    def summary_table(self) -> pd.DataFrame:
        """The tests over the whole range."""
        return self.table().head(len(self.paths) + 1)

    def plot(self, tau: float | None = None) -> "Figure":
        """The cumulated residuals along each variable, among paths from a true model.

        Args:
            tau: One of the tested taus. By default, the paths are averaged over them all.
        """
        from survquant.plots.quantile_checks import plot_cumulated

        if not self.paths:
            raise InputError(f"There is nothing to plot. {self.remarks[0]}")
        chosen = np.ones(len(self.taus), dtype=bool)
        if tau is not None:
            chosen = np.isclose(self.taus, read_number("tau", tau), rtol=1e-9, atol=0)
            if not chosen.any():
                check_choice("tau", tau, self.taus.tolist())
        first, last = self.taus[chosen][[0, -1]]
        rows = self.rows[(self.rows["first_tau"] == first) & (self.rows["last_tau"] == last)]
        panels = [
            (self.naming.coefficient(name), path.cuts, path.sums[:, chosen].mean(axis=1), p_value)
            for (name, path), p_value in zip(self.paths.items(), rows["p_value"][1:], strict=True)
        ]
        return plot_cumulated(panels, first, last)


def lack_of_fit(fit: QuantileFit, taus: Floats) -> LackOfFit:
    model = fit.model
    cohort = right_censored(model.cohort, "The lack-of-fit test")
    if cohort.x.shape[1] > MAX_COLUMNS:
        raise InputError(
            f"The lack-of-fit test takes up to {MAX_COLUMNS} coefficients, and this model has "
            f"{cohort.x.shape[1]:,}. Test a smaller one, or use worm."
        )
    taus = taus[np.unique(np.linspace(0, len(taus) - 1, _MOST_TAUS).round().astype(int))]
    tested, paths = np.setdiff1d(taus, model.extrapolated(taus)), {}
    if len(tested):
        residuals = Residuals.of(cohort, mirrored_taus(model, tested), furthest_tau(model))
        tested = tested[residuals.reached]
        paths = _trace(model, residuals) if len(tested) else {}
    remarks = []
    if paths:
        remarks.append(
            "A small p-value says that the formula misses how the percentiles change along that "
            f"variable. The {OVERALL} test allows for having looked at them all. Statistics are "
            f"near 1 for a true model. P-values come from {_DRAWS:,} draws."
        )
    elif len(tested):
        remarks.append("The model fits every group freely, or has too few events to be tested.")
    if len(short := np.setdiff1d(taus, tested)):
        remarks.append(f"The follow-up does not reach tau = {listing(short, quote=False)}.")
    table = _tabulate(paths, tested)
    return LackOfFit(fit.formula, fit.sample, "Lack of fit", table, tuple(remarks), tested, paths)


def _trace(model: QuantileModel, residuals: Residuals) -> dict[str, Paths]:
    """The paths along every variable that the model does not fit exactly."""
    sign = -1 if model.cohort.outcome.kind == "left" else 1
    variables = _ordered_covariates(model)
    if len(model.cohort.design.formula.columns) > 1:
        plane = residuals.planes[residuals.wanted[residuals.reached]].mean(axis=0)
        variables[FITTED] = sign * (model.cohort.x @ plane)
    if not variables:
        return {}
    weights, seed = model.cohort.case_weights(), model.resampling.seed
    binned = [_bin(values, weights) for values in variables.values()]
    cumulation = Cumulation.of(residuals, [places for _, places in binned], seed)
    shape = (_DRAWS, len(cumulation.moves))
    signs = np.random.default_rng([seed, 2]).integers(0, 2, shape, np.int8) * np.float32(2) - 1
    return {
        name: _draw(
            cuts, np.bincount(places, weights), sign * cumulation.observed(at), parts, signs
        )
        for at, (name, (cuts, places)) in enumerate(zip(variables, binned, strict=True))
        if (parts := cumulation.influence(at)) is not None
    }


def _ordered_covariates(model: QuantileModel) -> dict[str, Floats]:
    """The numeric columns with more than two values, unless the formula reads them as groups."""
    design = model.cohort.design
    plain = {v.columns for v in design.formula.variables if v.function == "factor"}
    columns = {
        name: read_column(model.data, name)
        for name in design.formula.columns
        if (name,) not in plain
    }
    return {
        name: values
        for name, values in columns.items()
        if not isinstance(values, Factor)
        and np.isfinite(values).all()
        and ((values > values.min()) & (values < values.max())).any()
    }


def _bin(values: Floats, weights: Floats) -> tuple[Floats, Ints]:
    """Bins of about equal weight, as their largest values and each row's bin."""
    order = np.argsort(values)
    shares = np.cumsum(weights[order]) / weights.sum()
    cuts = values[order][np.searchsorted(shares, np.arange(1, _BINS + 1) / _BINS - 1e-9)]
    rounding = 1e-9 * np.ptp(values)
    cuts[-1] = values.max()
    cuts = cuts[np.diff(cuts, append=np.inf) > rounding]
    return cuts, np.searchsorted(cuts + rounding, values)


def _draw(
    cuts: Floats, masses: np.ndarray, observed: Floats, parts: Floats, signs: Floats
) -> Paths:
    """The paths and their Cramér-von Mises statistics, each scaled by its null mean."""
    # The last cumulated sum covers everybody. The intercept forces it to zero, so it gets no
    # weight.
    masses, size = np.append(masses[:-1] / masses.sum(), 0), np.abs(parts).max()
    # Single precision halves the time, and its error is far below the Monte Carlo error.
    scaled = (parts / size).astype(np.float32).reshape(len(parts), -1)
    null = (signs @ scaled).reshape(-1, *observed.shape)
    sums = np.concatenate([observed[None], size * null[:_DRAWN_PATHS]])
    squares = np.square(null, out=null).reshape(-1, len(cuts)) @ masses.astype(np.float32)
    sizes = np.vstack([(observed / size) ** 2 @ masses, squares.reshape(len(null), -1)])
    expected = np.sum((parts / size) ** 2, axis=0) @ masses
    sizes /= np.maximum(expected, 1e-12)
    return Paths(cuts, sums, np.column_stack([sizes, sizes.mean(axis=1)]))


def _tabulate(paths: dict[str, Paths], taus: Floats) -> pd.DataFrame:
    if not paths:
        return pd.DataFrame(columns=_COLUMNS)
    sizes = np.stack([path.sizes for path in paths.values()], axis=2)
    sizes = np.concatenate([sizes.max(axis=2, keepdims=True), sizes], axis=2)
    p_values = share_beyond(sizes[0], sizes[1:])
    spans = [(at, tau, tau) for at, tau in enumerate(taus)]
    if len(taus) > 1:
        spans = [(-1, taus[0], taus[-1]), *spans]
    rows = [
        (name, first, last, sizes[0, at, place], p_values[at, place])
        for at, first, last in spans
        for place, name in enumerate([OVERALL, *paths])
    ]
    return pd.DataFrame(rows, columns=_COLUMNS)
