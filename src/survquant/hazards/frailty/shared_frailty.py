"""What a Cox model with a shared frailty adds to its result."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from survquant.arrays import Numbers
from survquant.errors import InputError
from survquant.hazards.concordance import concordance
from survquant.hazards.cumulative_hazards import Baseline
from survquant.hazards.fitted import Fitted
from survquant.hazards.frailty.frailty_estimates import FrailtyEstimates
from survquant.hazards.frailty.integrated_likelihood import MOST_VARIANCE, integrated
from survquant.hazards.frailty.marginal_baseline import MarginalBaseline
from survquant.hazards.sweep import Sweep
from survquant.inference.display import format_number, format_p
from survquant.inference.wald import ChiSquare, wald_columns
from survquant.kernels.blas import single_blas_thread
from survquant.regression.scale import HAZARD_RATIO

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_UNSOLVED = "the fit did not converge"


def median_hazard_ratio(variance: Numbers) -> Numbers:
    """The median ratio of the higher hazard to the lower, for two groups drawn at random."""
    return np.exp(np.sqrt(2 * variance) * special.ndtri(0.75))


@dataclass(frozen=True, repr=False, eq=False)
class SharedFrailty(Fitted):
    """Hazard ratios compare subjects of one group. Predictions are for a subject of a new group."""

    estimates: FrailtyEstimates

    @cached_property
    def log_likelihood(self) -> float:
        """The log partial likelihood, with the groups' effects integrated out."""
        return integrated(self.estimates.solution) if self.converged else np.nan

    @cached_property
    def aic(self) -> float:
        """Akaike's criterion, in which the frailty's variance counts as one parameter."""
        return 2 * (len(self.names) + 1 - self.log_likelihood)

    @cached_property
    def concordance(self) -> float:
        """Harrell's C without the groups' effects, which were fitted to these very events."""
        return concordance(Sweep(self._problem, self._sweep.coefficients))

    @cached_property
    def _baseline(self) -> Baseline:
        if not (self.estimates.point.variance and self.converged):
            return Baseline.of(self.estimates)
        return MarginalBaseline.with_frailty(self.estimates)

    def variance_components(self, *, level: float = 0.95) -> pd.DataFrame:
        """The variance of the groups' log hazards, with its profile-likelihood interval.

        `median_hazard_ratio` is the median ratio of the higher hazard to the lower, for two
        subjects who differ only in their group. `p_value` tests for a variance of zero.

        Args:
            level: The confidence level.
        """
        return self._components.copy() if level == 0.95 else self._profile_variance(level)

    @cached_property
    def _components(self) -> pd.DataFrame:
        return self._profile_variance(0.95)

    @single_blas_thread()
    def _profile_variance(self, level: float) -> pd.DataFrame:
        point, profile = self.estimates.point, self.estimates.profile
        estimate = lower = upper = p_value = np.nan
        note = _UNSOLVED
        if self.converged:
            estimate, (lower, upper) = point.variance, profile.interval(point.variance, level)
            # Under the null hypothesis, half of all estimates are zero.
            test = ChiSquare(2 * (self.log_likelihood - profile.at(0.0)), 1)
            p_value = test.p_value / 2 if estimate else 1.0
            note = {
                0.0: "the groups differ no more than by chance",
                MOST_VARIANCE: "at the limit: the true estimate is larger",
            }.get(estimate, "a limit did not converge" if np.isnan(lower + upper) else "")
        row: dict = {"term": self.design.formula.frailty, "groups": len(point.grouping)}
        row |= {"estimate": estimate, "lower": lower, "upper": upper, "p_value": p_value}
        row["median_hazard_ratio"] = median_hazard_ratio(estimate)
        return pd.DataFrame([row | {"note": note}])

    def random_effects(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each group's log hazard ratio against a typical group, shrunk towards zero.

        `expected` is the events that the group would have had with no effect of its own.

        Args:
            level: The confidence level.
        """
        point, groups = self.estimates.point, self.cohort.groups
        assert groups is not None
        left = (1 - point.variance * self.estimates.precisions).clip(0)
        # The estimate of θ is itself biased and uncertain. Kass and Steffey's term allows for that.
        groups_variance = self.estimates.leverage
        doubt = groups_variance.shortfall + point.surplus**2 / groups_variance.information
        variance = point.variance * left + doubt * left**2
        known = 1.0 if self.converged else np.nan
        columns: dict = wald_columns(point.effects * known, np.sqrt(variance) * known, level)
        del columns["p_value"]
        columns["note"] = np.full(len(variance), "" if self.converged else _UNSOLVED)
        expected = np.round(point.exposure, 12) * known
        counts = {"group": list(groups.levels), "events": point.observed, "expected": expected}
        return pd.DataFrame(counts | HAZARD_RATIO.with_ratios(columns))

    def plot_random_effects(self, *, level: float = 0.95, named: bool = True) -> "Figure":
        """The groups' hazard ratios in order of size, with their intervals.

        Args:
            level: The confidence level.
            named: Name the groups, if they are few. Leave that out if the names are patients' IDs.
        """
        from survquant.plots.group_effects import plot_group_effects

        if not self.converged:
            raise InputError(f"There are no effects to draw: {_UNSOLVED}.")
        names = {"group": "label", **HAZARD_RATIO.ratio_columns}
        table = self.random_effects(level=level)[list(names)].rename(columns=names)
        table["label"] = table["label"].map(self.group_words)
        groups = self.naming.column(str(self.design.formula.frailty))
        return plot_group_effects(table, groups=groups, level=level, named=named)

    def group_words(self, label: Hashable) -> str:
        """The words for one of the groups that share a frailty."""
        return self.naming.value(str(self.design.formula.frailty), label)

    def _variance_note(self) -> str:
        row = self.variance_components().iloc[0]
        estimate, lower, upper = (
            format_number(row[end], 3) for end in ("estimate", "lower", "upper")
        )
        return (
            f"The log hazard varies between the {row['groups']:,} groups of "
            f"{self.naming.column(row['term'])} with a variance of {estimate} "
            f"({lower} to {upper}), p {format_p(row['p_value'])}"
            f"{'; ' + row['note'] if row['note'] else ''}."
        )

    def _describe(self) -> list[str]:
        if not self.converged:
            return super()._describe()
        notes = [
            self._variance_note(),
            "Hazard ratios compare subjects of one group. Predictions are for a new group.",
        ]
        coefficients = np.eye(len(self.names) + 1)[1:]
        if not self.estimates.leverage.student(coefficients, "unbiased").is_normal:
            notes.append("The groups are few, so terms that differ between them use Student's t.")
        return [*notes, *super()._describe()]
