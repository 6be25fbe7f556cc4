"""The quantile score test: fit the covariates once, then test the residuals against each rank."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from survquant.arrays import Bools, Floats
from survquant.curves.event_counts import event_table
from survquant.data.cohort import Cohort, Needs
from survquant.errors import InputError
from survquant.kernels.screen.rank_scores import ANSWERS, Model, orthonormalise, score_features
from survquant.kernels.screen.statuses import Status
from survquant.quantile.linear_program.process import martingale_residuals
from survquant.screening.method import Method, Ranking, Scores, Values
from survquant.screening.ranked_blocks import ranked_blocks, refuse_weights
from survquant.screening.treatment import Treatment

NEEDS = Needs("The quantile score test", {"right"}, "intercept")

LEAST_VARIANCE = 0.1
_SAMPLES_PER_COLUMN = 4
# Rows padded to a multiple of this leave the vector loops no slow remainder.
_VECTOR = 16
_NO_TREATMENT = np.empty(0)


@dataclass(frozen=True, eq=False)
class ScoreTest:
    """The screen of one cohort.

    Attributes:
        tested: Which of `taus` the follow-up reaches.
        columns: A row for each covariate, and then the residuals at each tau tested.
        model: `columns` orthonormalised, for a feature with no missing value.
        variances: The residuals' variance given the covariates, if there are any, for each test.
    """

    taus: tuple[float, ...]
    tested: Bools
    columns: Floats
    model: Model
    variances: Floats
    ranked_by: Ranking = "p_value"

    def notes(self) -> list[str]:
        across = " The last rows test all the taus together." if len(self.taus) > 1 else ""
        return [
            "Each test is of a quadratic in the feature's rank. The estimate is the partial "
            f"correlation of the rank with surviving past the percentile.{across}"
        ]

    def __call__(self, values: Values) -> Scores:
        answers = np.empty((len(values), np.count_nonzero(self.tested), ANSWERS))
        for rows, ranks in ranked_blocks(values):
            found = answers[rows]
            score_features(ranks, _NO_TREATMENT, self.columns, self.model, self.variances, found)
        return self.scores(values, answers)

    def scores(self, values: Values, answers: Floats) -> Scores:
        """The kernel's answers as the table's columns, with those of the taus not reached."""
        if not self.tested.all():
            found, answers = answers, np.full((len(values), len(self.taus), ANSWERS), np.nan)
            answers[..., 4] = np.count_nonzero(~np.isnan(values), axis=1)[:, None]
            answers[..., 5] = Status.NOT_REACHED
            answers[:, self.tested] = found
        # Each test's column is made contiguous here, on the threads, and not in the table.
        estimate, std_error, statistic, p_value = answers.T[:4].copy().swapaxes(1, 2)
        n, status, *beta = answers.transpose(2, 0, 1)[4:]
        # For a test of one term, the kernel gives Wilks' lambda and the parameters of its beta law.
        if (linear := ~np.isnan(beta[0])).any():
            p_value[linear] = special.betainc(beta[0][linear], beta[1][linear], p_value[linear])
        counts = n.astype(np.int32, order="F"), status.astype(np.int8, order="F")
        return Scores(estimate, std_error, statistic, p_value, *counts)


def prepare(cohort: Cohort, *, taus: Floats, interaction: str | None = None) -> Method:
    """Fit the covariates' quantile process, and keep what each feature is tested against."""
    refuse_weights(cohort, NEEDS.name)
    residuals, tested = quantile_residuals(cohort, taus)
    shares = tuple(map(float, taus))
    if len(taus) > 1:
        shares, tested = (*shares, np.nan), np.append(tested, tested.any())
    covariates = cohort.x.T[cohort.design.intercept :]
    centred = covariates - covariates.mean(axis=1, keepdims=True)
    adjusters = np.vstack([np.ones(len(cohort.x)), centred, *_curves(covariates)])
    rows, samples = len(adjusters) + len(residuals), len(cohort.x)
    columns = np.zeros((rows, samples + -samples % _VECTOR))
    columns[:, :samples] = np.vstack([adjusters, residuals])
    test = ScoreTest(shares, tested, columns, *model_of(columns, len(adjusters), np.ones(samples)))
    if interaction is None:
        return test
    from survquant.screening.quantile_interaction import QuantileInteraction  # builds on this file

    return QuantileInteraction(test, Treatment.of(cohort, interaction), cohort)


def model_of(columns: Floats, adjusters: int, feature: Floats) -> tuple[Model, Floats]:
    """The columns orthonormalised where a feature has values, and the residuals' variances."""
    rows = len(columns)
    model = Model(adjusters, np.zeros_like(columns), np.zeros((rows, rows)), np.zeros(rows))
    orthonormalise(columns, feature, model)
    return model, _variances(model)


def quantile_residuals(cohort: Cohort, taus: Floats) -> tuple[Floats, Bools]:
    """The residuals at the taus that the cohort's curve reaches, and which those are.

    A low-risk group has residuals even at a tau that its own curve does not reach.
    """
    reached = ~np.isnan(event_table(cohort.outcome.time, cohort.outcome.event).percentiles(taus))
    if not reached.any():
        return np.empty((0, len(cohort.x))), reached
    residuals, fit = martingale_residuals(cohort, taus[reached])
    if np.isnan(fit.values).any():
        raise InputError("The covariates are too close to collinear to fit. Use fewer of them.")
    return residuals, reached


def _curves(covariates: Floats) -> list[Floats]:
    """Powers of the continuous covariates' ranks, as many as the samples can spare.

    If a feature is correlated with a covariate, its rank is a nonlinear function of that covariate.
    Without these powers, any chance correlation of that function with the residuals would shift the
    tests of all such features at once.
    """
    continuous = covariates[[len(np.unique(row)) > 2 for row in covariates]]
    if not len(continuous):
        return []
    ranks = np.concatenate([block.copy() for _, block in ranked_blocks(continuous)])
    spare = covariates.shape[1] // _SAMPLES_PER_COLUMN - len(covariates)
    return [ranks**power for power in (2, 1, 3)[: max(spare // len(ranks), 0)]]


def _variances(model: Model) -> Floats:
    """Squared residuals smoothed over the covariates, on which censoring often depends."""
    covariates, whitened = np.split(model.basis, [model.first])
    if model.first == 1:
        return covariates[:0]
    residuals = model.loadings[model.first :, model.first :] @ whitened
    squares = np.vstack([residuals**2, np.sum(whitened**2, axis=0)])
    fitted = squares @ covariates.T @ covariates
    return np.maximum(fitted, LEAST_VARIANCE * squares.mean(axis=1, keepdims=True))
