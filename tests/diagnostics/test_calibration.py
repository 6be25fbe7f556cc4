import numpy as np
import pytest

import survquant as sq
from studies.quantile_diagnostics import DESIGNS, rejections
from survquant.quantile.diagnostics.cumulation import Cumulation, Residuals


@pytest.mark.parametrize("design", ["fanning", "clusters"])
def test_true_models_are_seldom_rejected(design):
    rates = rejections(150, 80, **DESIGNS[design])
    assert rates.max() <= 0.125
    assert 0.02 <= rates.mean() <= 0.08


def test_wrong_models_are_rejected():
    assert rejections(400, 10, wrong=True).min() >= 0.8


def test_the_null_variance_allows_for_the_fit():
    """The spread over cohorts of a cumulated sum is what each cohort's own pools estimate."""
    sums, variances, unadjusted = [], [], []
    for seed in range(200):
        random = np.random.default_rng(seed)
        x, end = random.random(300), random.exponential(12, 300)
        time = (1 + 4 * x) * random.exponential(size=300)
        data = {"time": np.minimum(time, end), "event": time <= end, "x": x}
        fit = sq.quantile_regression("Surv(time, event) ~ x", data, taus=0.5, replicates=0)
        residuals = Residuals.of(fit.model.cohort, fit.taus, 0.7)
        cumulation = Cumulation.of(residuals, [(x > 0.5) * 1], seed)
        sums.append(cumulation.observed(0)[0, 0])
        variances.append(np.sum(cumulation.influence(0)[:, 0, 0] ** 2))
        unadjusted.append(np.sum(cumulation.weighted[0, x <= 0.5] ** 2))
    assert np.mean(np.square(sums)) == pytest.approx(np.mean(variances), rel=0.25)
    assert np.mean(unadjusted) > 4 * np.mean(variances)
