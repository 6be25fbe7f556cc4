"""Tests whether each feature's hazard ratio differs with a treatment."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from survquant.arrays import Floats
from survquant.io.transforms import unit_ranks
from survquant.kernels.screen.chunk import Fits
from survquant.kernels.screen.newton import COLLINEAR, CONVERGED, FLAT, INFINITE
from survquant.kernels.screen.products import fit_products
from survquant.screening.hazard_screen import HazardScreen, corrected_ratio
from survquant.screening.method import Values
from survquant.screening.treatment import Treatment

# Above this chi-square, a p-value of about 0.15, the product is tested again with a curved main
# effect.
_WORTH_BENDING = 2.0
# With risk-set weights, the sandwich variance counts once it exceeds the model's by this factor.
_SANDWICH_MARGIN = 1.5
_ROUNDING = 1e-9
_OF_THE_FEATURE = ("n", "span", "squares", "mass", "mass_squares")


@dataclass(frozen=True, eq=False, kw_only=True)
class HazardInteraction(HazardScreen):
    """A full fit of the covariates, one feature and its product with the treatment.

    If the hazard follows the log of a skewed feature, each arm's slope depends on its own few
    largest values, and the slopes differ though the treatment changes nothing. So a product must
    also pass the test when the main effect may bend towards the feature's normal scores.
    """

    treatment: Treatment

    def notes(self) -> list[str]:
        return [
            f"Each row is an interaction: the change in the feature's effect "
            f"{self.treatment.contrast}. The model holds both main effects.",
            *super().notes(),
        ]

    def fit(
        self, values: Values, *, test: bool = False, influence: bool = False, one_step: bool = False
    ) -> Fits:
        main = super().fit(values)
        start = np.where(main.ending == CONVERGED, main.beta, self.start[:, None])
        fits = self._fit_products(values, start)
        # A main effect that separates the events leaves nothing to explain. A product that is flat
        # does not make the feature constant.
        ending = np.where((main.ending == INFINITE) | (fits.ending == FLAT), COLLINEAR, fits.ending)
        ending = np.where(np.isin(main.ending, (FLAT, COLLINEAR)), main.ending, ending)
        statistic = self._test(fits, main.mass, main.mass_squares)
        if len(rows := np.flatnonzero(statistic > _WORTH_BENDING)):
            bent = self._fit_products(values[rows], start[:, rows], _bends(values[rows]))
            again = self._test(bent, main.mass[rows], main.mass_squares[rows])
            statistic[rows] = np.fmin(statistic[rows], again)
        shared = {name: getattr(main, name) for name in _OF_THE_FEATURE}
        return fits._replace(ending=ending, statistic=statistic, **shared)

    def _fit_products(self, values: Values, start: Floats, bends: Floats | None = None) -> Fits:
        model = self.sets, self._censoring, self.treatment.values[self.sets.order]
        weights = self._risk_set_weights(values)
        return fit_products(*model, values, weights, start, robust=self._robust, bends=bends)

    def _test(self, fits: Fits, mass: Floats, mass_squares: Floats) -> Floats:
        """The likelihood ratio, corrected for skewness, for the terms fitted and for its variance.

        The correction for skewness is r*, as in `HazardScreen._statistic`. That for the terms is
        one less their number over the effective number of events. With sampling weights, the ratio
        is also multiplied by the score's model-based variance over its sandwich variance. The
        sandwich is noisy, so with risk-set weights the usual factor Σw / Σw² is preferred, unless
        the sandwich shows it to be far too large.
        """
        ratio, scale = fits.ratio.clip(0), fits.statistic / fits.score
        if not self.sampled:
            limit = np.inf if self.weighting is None else _SANDWICH_MARGIN * scale
            scale = np.fmin(mass / mass_squares, limit)
        scale *= np.maximum(1 - (len(fits.beta) - 1) * mass_squares / mass**2, 0)
        wald = fits.information * fits.beta[-1] ** 2
        statistic = np.where(ratio > 0, scale * ratio, ratio)
        rows = np.flatnonzero(statistic > 1)
        lesser = (scale * np.fmin(fits.score, wald))[rows]
        statistic[rows] = corrected_ratio(statistic[rows], lesser)
        return statistic

    def _unit(self, values: Values, fits: Fits) -> Floats:
        return super()._unit(values, fits) / self.treatment.span

    def _statistic(self, fits: Fits) -> Floats:
        return fits.statistic


def _bends(values: Values) -> Floats:
    """What each feature's normal scores add to a straight line in it, with 0 for a gap."""
    present = ~np.isnan(values)
    both = np.array([values, special.ndtri(unit_ranks(values))], np.float64)
    line, scores = np.where(present, both - np.nanmean(both, axis=2, keepdims=True), 0)
    line /= np.abs(line).max(axis=1, keepdims=True)
    scores -= line * (np.vecdot(line, scores) / np.vecdot(line, line))[:, None]
    return np.where(np.abs(scores) > _ROUNDING, scores, 0)
