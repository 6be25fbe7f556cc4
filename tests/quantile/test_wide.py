"""Designs with many coefficients: the method that they get, and their intervals and tests."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import survquant as sq
from survquant.inference.replicates import Resampled
from survquant.inference.wald import NORMAL

FORMULA = "Surv(log(time), event) ~ arm + factor(site)"


def sites(count, levels):
    """The arms have the same median and different spreads, and the sites do not differ."""
    random, arm = np.random.default_rng(0), np.arange(count) // levels % 2
    time, end = np.exp(random.normal(0, 1 - 0.6 * arm)), random.uniform(0, 12, count)
    columns = {"time": np.minimum(time, end), "event": time <= end, "arm": arm}
    return pd.DataFrame(columns | {"site": np.arange(count) % levels, "copies": 10})


@pytest.mark.parametrize(
    ("levels", "options", "method"),
    [
        (29, {"frequency_weights": "copies"}, "exact"),
        (30, {"frequency_weights": "copies"}, "smoothed"),
        (30, {}, "exact"),
        (30, {"frequency_weights": "copies", "method": "exact"}, "exact"),
    ],
)
def test_the_default_is_smoothed_only_if_the_design_is_both_wide_and_long(levels, options, method):
    fit = sq.quantile_regression(FORMULA, sites(600, levels), taus=0.3, replicates=0, **options)
    assert f"({method} process)" in fit.title
    assert ('method="exact" would be' in " ".join(fit.notes())) == (method == "smoothed")


def test_delayed_entry_stays_exact():
    data, formula = sites(600, 30).assign(entry=0), "Surv(entry, time, event) ~ arm + factor(site)"
    fit = sq.quantile_regression(formula, data, taus=0.3, replicates=0, frequency_weights="copies")
    assert "smoothed" not in fit.title


def test_replicates_do_not_double_the_bias_of_many_coefficients():
    """Here they would lie below the estimate by half of their spread."""
    fit = sq.quantile_regression(FORMULA, sites(2_000, 60), taus=0.1, replicates=100)
    estimate, draws = fit.resampled().estimate[0, 1], fit.resampled().draws[:, 0, 1]
    assert draws[::2].mean() < estimate - 0.3 * draws.std() < estimate < draws[1::2].mean()
    assert_allclose(draws.mean(), estimate, atol=1e-9)


def test_a_joint_test_of_many_estimates_keeps_its_level():
    """Taking the replicates' covariance as known would reject two times in five."""
    draws = np.random.default_rng(0).normal(size=(300, 101, 30))
    p_values = np.array([Resampled(one[0], one[1:]).test(NORMAL).p_value for one in draws])
    assert 0.02 < np.mean(p_values < 0.05) < 0.08


def test_the_grid_is_finer_in_a_large_cohort_so_that_its_bias_stays_within_the_error():
    """The times lie evenly over their distributions, and each row stands for 50 subjects."""
    places = (np.arange(4_000) + 0.5) / 4_000
    time, end = 3 * (-np.log(places)) ** (1 / 1.5), 5 * (np.arange(4_000) * 0.6180339887 % 1)
    data = pd.DataFrame({"time": np.minimum(time, end), "event": time <= end, "copies": 50})
    formula, weights = "Surv(time, event) ~ 1", {"frequency_weights": "copies"}
    fit = sq.quantile_regression(
        formula, data, taus=0.7, method="smoothed", replicates=0, **weights
    )
    error = sq.kaplan_meier(formula, data, **weights).percentiles(0.7)["std_error"].item()
    fits = fit, fit.refit(grid=0.01), fit.refit(grid=0.0005)
    own, plain, finest = (one.table()["estimate"].item() for one in fits)
    assert abs(own - finest) < 0.5 * error < plain - finest


def test_the_grid_is_finer_if_most_drop_out_though_a_few_take_the_curve_far():
    places = (np.arange(8_000) + 0.5) / 8_000
    time, end = np.sqrt(-np.log(places)), -0.25 * np.log(places[np.arange(8_000) * 4_943 % 8_000])
    data = pd.DataFrame({"time": np.minimum(time, end), "event": time <= end})
    formula = "Surv(time, event) ~ 1"
    fit = sq.quantile_regression(formula, data, taus=0.1, method="smoothed", replicates=0)
    curve = sq.kaplan_meier(formula, data).percentiles(0.1).iloc[0]
    own, plain = (one.table()["estimate"].item() for one in (fit, fit.refit(grid=0.01)))
    assert abs(own - curve["estimate"]) < 0.5 * curve["std_error"] < plain - curve["estimate"]
