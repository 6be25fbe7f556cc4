"""Cox, weighted Cox and Fine-Gray regression on each feature."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from survquant.arrays import Floats
from survquant.data.cohort import Cohort, Needs
from survquant.errors import InputError, check_choice
from survquant.hazards.weights import POWERS, risk_set_weights
from survquant.kernels.screen import newton
from survquant.kernels.screen.block import RiskSets
from survquant.kernels.screen.chunk import (
    Fits,
    differentiate_features,
    fit_covariates,
    fit_features,
    weigh_features,
)
from survquant.kernels.screen.feature_weights import Timeline
from survquant.kernels.screen.lingering import Censoring
from survquant.kernels.screen.saddlepoint import tail_shift
from survquant.kernels.screen.score_test import NO_TEST, NullModel
from survquant.kernels.screen.statuses import Status
from survquant.screening.arranged_cohort import arrange, lay_out_times
from survquant.screening.catalogue import UNITS
from survquant.screening.discovery import chi_square_tail
from survquant.screening.method import Ranking, Scores, Values
from survquant.screening.null_model import null_model
from survquant.screening.single import SingleModel
from survquant.screening.spread import interquartile_range, singles_out_one
from survquant.screening.treatment import Treatment

if TYPE_CHECKING:
    from survquant.screening.competing import Competing

NEEDS = Needs("A Cox screen", ("right", "entry"), "baseline", ("strata", "offset"))

_ENDINGS = {
    newton.RUNNING: Status.NOT_CONVERGED,
    newton.CONVERGED: Status.OK,
    newton.FLAT: Status.CONSTANT,
    newton.COLLINEAR: Status.COLLINEAR,
    newton.INFINITE: Status.INFINITE,
}
_STATUS_BY_ENDING = np.array([_ENDINGS[ending] for ending in range(len(_ENDINGS))], np.int8)
_RIDGE = 1e-12
# Taking the better of the score and likelihood-ratio tests needs a multiplicity correction. They
# mostly agree, so the second p-value is multiplied by about 1.5, which subtracts this from its
# chi-square.
_SECOND_TEST = 2 * np.log(1.5)
# A feature whose range exceeds this many interquartile ranges can make a hazard overflow.
_OUTLYING = 30
# When the range exceeds this many interquartile ranges, all values but the outlier look equal, and
# the outlier falsely seems to separate the events.
_SWAMPING = 1e6


def prepare(
    cohort: Cohort,
    *,
    per: str = "unit",
    ph_test: bool = False,
    weighting: str | None = None,
    compare: bool = False,
    interaction: str | None = None,
    cause: Hashable | None = None,
    censored: Hashable | None = None,
) -> "HazardScreen":
    """Arrange the cohort and fit its covariates. Without a `weighting`, this is ordinary Cox.

    With a `cause`, the cohort's events must be those of that cause alone.
    """
    check_choice("per", per, UNITS)
    if (ph_test or compare) and (interaction is not None or cause is not None):
        raise InputError(
            f"A screen has no {'ph_test' if ph_test else 'compare'} with "
            f"{'cause' if interaction is None else 'interaction'}. Leave it out, and check the "
            "hits in a model of their own."
        )
    if ph_test and cohort.sampled:
        raise InputError("A screen has no ph_test with sampling weights. Use cox() on the hits.")
    outcome, competing = cohort.outcome, None
    if cause is None:
        sets = arrange(cohort, efron=weighting is None)
    else:
        from survquant.screening.competing import arrange_competing  # loads the Cox models

        sets, competing = arrange_competing(cohort, cause)
    time, weights = outcome.time[sets.order], np.ones(len(sets.dying))
    if weighting is not None:
        weights = risk_set_weights(
            weighting,
            time[sets.dying],
            outcome.time,
            outcome.event,
            weights=cohort.weights,
            entry=outcome.entry,
        )
    if not (weights > 0).all():
        raise InputError(
            f"No one is left at risk before time {time[sets.dying][weights <= 0].min():g}, so "
            f"later events have no {weighting!r} weight. Start follow-up after that time, or use "
            'weighting="are".'
        )
    weights = weights[:, None] / weights.mean()  # the kernels' tolerances suppose a mean of 1
    start, martingale = fit_covariates(sets, weights, competing.censoring if competing else None)
    beta = start[1:-1]
    modelled = competing.with_mean_weights(sets, beta, martingale) if competing else sets
    make: Any = HazardScreen
    if treatment := None if interaction is None else Treatment.of(cohort, interaction):
        from survquant.screening.hazard_interaction import HazardInteraction  # builds on this file

        make = partial(HazardInteraction, treatment=treatment)
    return make(
        sets=sets,
        null=null_model(modelled, weights[:, 0], beta, martingale),
        timeline=lay_out_times(cohort, sets),
        time=time,
        weights=weights,
        sampled=cohort.sampled,
        start=start,
        per=per,
        ph_test=ph_test,
        weighting=weighting,
        single=SingleModel.of(cohort, weighting, treatment.values if treatment else None),
        ordinary=prepare(cohort, per=per) if compare else None,
        competing=competing,
    )


@dataclass(frozen=True, eq=False)
class HazardScreen:
    """A full fit of the covariates and one feature, on the samples that have the feature.

    Attributes:
        null: The covariates' model, against whose residuals each feature is tested.
        time: In the order of `sets`.
        weights: A column of risk-set weights by group, for a feature with no missing values.
        start: The coefficients of the covariates alone, from which each feature's fit starts.
        single: The same model, for a feature that the kernel cannot fit.
        ordinary: The Cox screen to compare with.
        competing: For a Fine-Gray screen, its cause and curves of censoring.
    """

    sets: RiskSets
    null: NullModel
    timeline: Timeline
    time: Floats
    weights: Floats
    sampled: bool
    start: Floats
    per: str
    ph_test: bool
    weighting: str | None
    single: SingleModel
    ordinary: "HazardScreen | None"
    competing: "Competing | None"
    taus: tuple[float, ...] = ()
    ranked_by: Ranking = "p_value"

    def notes(self) -> list[str]:
        kind = "log hazard ratios"
        if self.weighting is not None:
            kind += f" with {self.weighting!r} weights"
        if self.competing:
            kind = f"log subdistribution hazard ratios of cause {self.competing.cause}"
        errors = ", with robust standard errors" if self._robust else ""
        ratio = "lr_p_value is the likelihood ratio's, which is too small for skewed features."
        if self.sampled:
            ratio = "Sampling weights give no likelihood, and so no lr_p_value."
        if self.competing:
            ratio = f"There is no likelihood, and so no lr_p_value. {self.competing.describe()}"
        return [
            f"Estimates are {kind} per {UNITS[self.per]}{errors}. "
            f"The statistic and p-value come from saddlepoint approximations. {ratio}"
        ]

    @property
    def _robust(self) -> bool:
        return self.sampled or self.weighting is not None or self.competing is not None

    @property
    def _censoring(self) -> Censoring | None:
        return self.competing.censoring if self.competing else None

    @property
    def _counts(self) -> Floats:
        """The frequency weights in the cohort's order."""
        counts = np.empty(len(self.time))
        counts[self.sets.order] = self.sets.copies
        return counts

    def fit(
        self, values: Values, *, test: bool = False, influence: bool = False, one_step: bool = False
    ) -> Fits:
        null = self.null if test else NO_TEST
        model = self.sets, null, values, self._risk_set_weights(values), self.start
        asked: Any = {"robust": self._robust, "influence": influence, "one_step": one_step}
        return fit_features(*model, censoring=self._censoring, **asked)

    def __call__(self, values: Values) -> Scores:
        with np.errstate(all="ignore"):  # each such NaN has a status
            fits = self.fit(values, test=True, influence=self.ordinary is not None)
            status, unit = _status(fits), self._unit(values, fits)
            found = self._columns(values, fits, status)
            self._refit_outlying(values, fits, status, found)
            self._refit_tied_to_censoring(values, fits, status, found)
            status[(status == Status.OK) & (unit == 0)] = Status.NO_SPREAD
            # A group of one has a residual of zero, so a sandwich would leave its variance out.
            if self._robust:
                # Scaled to a range of 1, such a feature has a sum of squares below 1.
                rare = np.flatnonzero((status == Status.OK) & (fits.squares < 1))
                lone = rare[singles_out_one(values[rare], self._counts)]
                status[lone], found["std_error"][lone] = Status.ONE_SAMPLE, np.nan
            unit = np.where(unit > 0, unit, np.where(status == Status.INFINITE, 1, np.nan))
            for name in found.keys() - {"statistic", "lr_p_value", "ph_p_value"}:
                found[name] = found[name] * unit
        extra = {name: column[:, None] for name, column in found.items()}
        estimate, std_error, statistic = map(extra.pop, ("estimate", "std_error", "statistic"))
        counts = np.rint(fits.n).astype(np.int64)[:, None], status[:, None]
        return Scores(estimate, std_error, statistic, chi_square_tail(statistic), *counts, extra)

    def _columns(self, values: Values, fits: Fits, status: np.ndarray) -> dict[str, Floats]:
        """The table's columns, with log hazard ratios per range of each feature."""
        # A feature whose fit did not converge is still tested. The score test needs no estimate,
        # and a likelihood ratio short of the maximum is conservative.
        tested = (status == Status.OK) | (status == Status.INFINITE)
        tested |= status == Status.NOT_CONVERGED
        variance = fits.robust_variance if self._robust else 1 / (_scale(fits) * fits.information)
        ratio = np.maximum(_scale(fits) * fits.ratio, 0)
        has_likelihood = not (self.sampled or self.competing)
        found = {
            "estimate": _estimate(fits, status),
            "std_error": np.where(status == Status.OK, np.sqrt(variance), np.nan),
            "statistic": np.where(tested, self._statistic(fits), np.nan),
            "lr_p_value": chi_square_tail(np.where(tested & has_likelihood, ratio, np.nan)),
        }
        if self.ph_test:
            found["ph_p_value"] = chi_square_tail(self._ph_statistic(values, fits))
        if self.ordinary is not None:
            cox = self.ordinary.fit(values, influence=True)
            found["cox_estimate"] = _estimate(cox, _status(cox))
            found["dfbeta_slope"] = self._influence_slope(values, fits)
            found["cox_dfbeta_slope"] = self._influence_slope(values, cox)
        return found

    def _refit_outlying(
        self, values: Values, fits: Fits, status: np.ndarray, found: dict[str, Floats]
    ) -> None:
        """Refit, one at a time, the features whose outliers make the kernel's hazards overflow."""
        stuck = (status == Status.NOT_CONVERGED) | (status == Status.INFINITE)
        if self.ordinary is not None:
            stuck |= (status == Status.OK) & np.isnan(found["cox_estimate"])
        if not len(rows := np.flatnonzero(stuck)):
            return
        reach = fits.span[rows] / interquartile_range(values[rows], self._counts, fits.n[rows])
        swamped = rows[(status[rows] == Status.INFINITE) & (reach > _SWAMPING) & (reach < np.inf)]
        status[swamped], found["estimate"][swamped] = Status.NOT_CONVERGED, np.nan
        for at in rows[(reach > _OUTLYING) & (status[rows] != Status.INFINITE)]:
            row = self.single.fit((values[at] - np.nanmedian(values[at])) / fits.span[at], found)
            for name, value in row.items():
                found[name][at], status[at] = value, Status.OK

    def _refit_tied_to_censoring(
        self, values: Values, fits: Fits, status: np.ndarray, found: dict[str, Floats]
    ) -> None:
        """Refit the notable features for which `fine_gray` may choose other curves of censoring.

        A curve that ignores such a feature biases its score. So if the refit moves the estimate,
        the statistic is the smaller of the score test's and the refit's Wald test's.
        """
        if self.competing is None:
            return
        statistics = np.where(status == Status.OK, found["statistic"], 0)
        for at in self.competing.to_refit(values, statistics):
            row = self.single.fit((values[at] - np.nanmedian(values[at])) / fits.span[at], found)
            if row and abs(row["estimate"] - found["estimate"][at]) > 1e-4 * row["std_error"]:
                row["statistic"] = min(statistics[at], (row["estimate"] / row["std_error"]) ** 2)
                for name, value in row.items():
                    found[name][at] = value

    def _statistic(self, fits: Fits) -> Floats:
        """The score test's chi-square, or that of the likelihood ratio's saddlepoint if larger.

        A residual cannot exceed 1, so the score hardly tells a very early death from an early
        one, and misses strong effects of skewed features. The likelihood ratio does not. Its
        signed root w has the tail of a normal w + log(u / w) / w (Barndorff-Nielsen). For a few
        carriers, u is the standardised score if all have events, and Wald's z if events are
        rare. The lesser of the two is right in both cases.
        """
        statistic = fits.statistic.copy()
        if self.sampled:
            return statistic
        scale = np.fmin(_scale(fits), fits.weight_scale)
        # Fitting the covariates inflates the ratio by the share of the variance that they take.
        ratio = scale * fits.ratio * (1 - self.null.leverage * self.sets.copies.sum() / fits.n)
        rows = np.flatnonzero(ratio > np.maximum(statistic + _SECOND_TEST, 1))
        wald = scale[rows] * fits.information[rows] * fits.beta[-1, rows] ** 2
        corrected = corrected_ratio(ratio[rows], np.fmin(fits.score[rows], wald))
        statistic[rows] = np.fmax(statistic[rows], corrected - _SECOND_TEST)
        return statistic

    def _risk_set_weights(self, values: Values) -> Floats:
        """By group and feature, or in one column if all features have the same."""
        if self.weighting is None or not _has_gaps(values):
            return self.weights
        weights, vanish = weigh_features(self.sets, self.timeline, values, POWERS[self.weighting])
        weights[:, vanish] = 0  # better no estimate than one that ignores late entrants
        return weights

    def units(self, values: Values) -> Floats:
        """The rise in each feature that its estimate is for."""
        with np.errstate(all="ignore"):
            fits = self.fit(values, one_step=True)
            return self._unit(values, fits) * fits.span

    def _unit(self, values: Values, fits: Fits) -> Floats:
        """The unit of the estimates, as a share of each feature's range."""
        if self.per == "sd":
            return np.sqrt(fits.squares / (fits.n - 1))
        if self.per == "iqr":
            return interquartile_range(values, self._counts, fits.n) / fits.span
        return 1 / fits.span

    def _influence_slope(self, values: Values, fits: Fits) -> Floats:
        """The least-squares slope of each patient's |dfbeta| on the time of follow-up."""
        copies = self.sets.copies[:, None]
        counts = ~np.isnan(values.T)[self.sets.order] * copies
        time = self.time[:, None] - np.einsum("r,rf->f", self.time, counts) / fits.n
        moment = np.einsum("rf,rf->f", time, np.abs(fits.influence))
        slope = moment / np.einsum("rf,rf,rf->f", time, time, counts)
        return np.where(_status(fits) == Status.OK, slope, np.nan)

    def _ph_statistic(self, values: Values, fits: Fits) -> Floats:
        """The score test for adding the feature times the Kaplan-Meier transform of time."""
        samples = values if _has_gaps(values) else values[:1]
        # The test is invariant to a linear change in the transform, so Prentice's weights, which
        # are proportional to Kaplan-Meier survival, can supply it.
        transform = 1 - weigh_features(self.sets, self.timeline, samples, POWERS["prentice"])[0]
        plain, once, twice = (
            differentiate_features(self.sets, values, transform**power, fits.beta)
            for power in range(3)
        )
        solved = _status(fits) == Status.OK
        information, cross = plain[1:, 1:, solved].T, once[-1, 1:, solved]
        information = information + np.triu(information, 1).swapaxes(1, 2)
        information += _RIDGE * len(self.time) * np.eye(len(self.start) - 1)
        explained = np.einsum(
            "ft,ft->f", cross, np.linalg.solve(information, cross[..., None])[..., 0]
        )
        variance = twice[-1, -1, solved] - explained
        variance[variance <= 1e-7 * twice[-1, -1, solved]] = np.nan
        statistic = np.full(len(solved), np.nan)
        statistic[solved] = once[-1, 0, solved] ** 2 / variance
        return statistic * _scale(fits)


def corrected_ratio(ratio: Floats, lesser: Floats) -> Floats:
    """Barndorff-Nielsen's r* squared, from the likelihood ratio and the lesser other test."""
    root = np.sqrt(ratio)
    return (root + tail_shift(root, np.sqrt(lesser.clip(0, ratio)))).clip(0) ** 2


def _has_gaps(values: Values) -> bool:
    return bool(np.isnan(np.einsum("fs->", values)))  # quicker than testing each value


def _scale(fits: Fits) -> Floats:
    """The factor for the weights that makes the information equal the score's variance."""
    return fits.mass / fits.mass_squares


def _status(fits: Fits) -> np.ndarray:
    status = _STATUS_BY_ENDING[fits.ending.astype(np.intp)]
    status[fits.mass == 0] = Status.NO_EVENTS
    status[~np.isfinite(fits.span)] = Status.NOT_FINITE
    status[fits.n < 2] = Status.MISSING
    return status


def _estimate(fits: Fits, status: np.ndarray) -> Floats:
    infinite = np.where(status == Status.INFINITE, fits.beta[-1] * np.inf, np.nan)
    return np.where(status == Status.OK, fits.beta[-1], infinite)
