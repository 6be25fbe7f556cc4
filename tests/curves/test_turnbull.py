import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import isotonic_regression

import survquant as sq
from survquant.curves import npmle

ONE = "Interval(lower, upper) ~ 1"


def visits(seed, n=60):
    """Exact, left-, right- and interval-censored rows, with ties."""
    random = np.random.default_rng(seed)
    lower = random.integers(0, 15, n)
    upper = lower + random.choice([0, 1, 3, 7, np.inf], n)
    return pd.DataFrame({"lower": lower, "upper": upper, "count": random.integers(1, 4, n)})


def test_a_small_case_by_hand():
    # The likelihood is p² (1 − p), since the third row covers both intervals.
    fit = sq.turnbull(ONE, {"lower": [0, 1, 1, 4], "upper": [3, 2, 5, 6]})
    assert_allclose(fit.table().iloc[:, 1:], [[1, 2, 2 / 3, 1 / 3], [4, 5, 1 / 3, 0]], atol=1e-6)
    assert fit.log_likelihood == pytest.approx(np.log(4 / 27))
    found = fit.at([1, 1.5, 2, 5])
    assert_allclose(found["estimate"], [1, np.nan, 1 / 3, 0], atol=1e-6)
    assert_allclose(found.loc[1, ["least", "most"]].tolist(), [1 / 3, 1], atol=1e-6)
    assert_array_equal(fit.percentiles([2 / 3, 0.7])[["earliest", "estimate"]], [[1, 2], [4, 5]])


def test_right_censoring_gives_kaplan_meier(lung):
    fit, known = (call("Surv(time, event) ~ sex", lung) for call in (sq.turnbull, sq.kaplan_meier))
    times, taus = np.arange(0, 960, 7), [0.2, 0.5, 0.95]
    assert_allclose(fit.at(times)["estimate"], known.at(times)["estimate"], atol=1e-6)
    assert_array_equal(fit.percentiles(taus)["estimate"], known.percentiles(taus)["estimate"])


def test_current_status_gives_isotonic_regression():
    random = np.random.default_rng(0)
    seen = np.sort(random.uniform(0, 3, 500))
    failed = random.exponential(1, 500) < seen
    data = {"lower": np.where(failed, np.nan, seen), "upper": np.where(failed, seen, np.nan)}
    found = sq.turnbull(ONE, data).at(seen)["estimate"]
    assert_allclose(1 - found, isotonic_regression(failed * 1.0).x, atol=1e-6)


@pytest.mark.parametrize("seed", range(25))
def test_no_single_time_would_raise_the_likelihood(seed):
    data = visits(seed, n=5 + 8 * seed)
    weights = np.exp(np.random.default_rng(seed).normal(0, seed % 3, len(data)))
    fit = sq.turnbull(ONE, data.assign(weight=weights), sampling_weights="weight")
    lower, upper = data["lower"].to_numpy()[:, None], data["upper"].to_numpy()[:, None]

    def covers(times):
        return (times <= upper) & ((times > lower) | (times == upper) | (lower == 0))

    table = fit.table()
    chances = covers(table["stop"].to_numpy()) @ table["probability"]
    slopes = (weights / chances) @ covers(np.arange(0, 30, 0.5)) / weights.sum()
    assert fit.converged
    assert slopes.max() < 1 + 2e-7
    assert table["probability"].sum() == pytest.approx(1)


def test_weights_equal_repeated_rows_in_any_order_and_unit():
    data = visits(1)
    repeated = data.loc[data.index.repeat(data["count"])].iloc[::-1] * 1e6
    weighted = sq.turnbull(ONE, data, frequency_weights="count").table()
    assert_allclose(weighted["estimate"], sq.turnbull(ONE, repeated).table()["estimate"])


def test_stopping_early_is_reported(monkeypatch):
    monkeypatch.setattr(npmle, "MAX_ITERATIONS", 1)
    fit = sq.turnbull(ONE, visits(0))
    assert not fit.converged
    assert "did not converge" in repr(fit)
