"""The overlays of the coefficient plot: what the quantile model would find under another model."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import survquant as sq
from survquant.quantile.implied import implied_effects

TAUS = np.arange(1, 8) / 10
FORMULA = "Surv(time, event) ~ g + z"


def proportional(n, seed=0, slope=0.0):
    """Weibull times with a hazard ratio of 6 for g, which are also an accelerated model."""
    random = np.random.default_rng(seed)
    g, z = (random.random(n) < 0.3) * 1, random.normal(size=n)
    time = 10 * (random.exponential(size=n) / np.exp(np.log(6) * g + slope * z)) ** (1 / 1.2)
    end = random.uniform(0, 80, n)
    return pd.DataFrame({"time": np.minimum(time, end), "event": time <= end, "g": g, "z": z})


def is_inside_the_band(fit, name):
    band = fit.table(simultaneous=True).query("term != 'Intercept'")
    effects = implied_effects(fit.model, name, fit.taus)[1][["g", "z"]].to_numpy().ravel()
    return bool(((band["lower"] < effects) & (effects < band["upper"])).all())


@pytest.mark.parametrize("slope", [0, 0.7])
def test_a_true_model_lies_inside_the_band_where_its_local_slope_does_not(slope):
    fit = sq.quantile_regression(FORMULA, proportional(5000, slope=slope), taus=TAUS)
    assert is_inside_the_band(fit, "cox")
    assert is_inside_the_band(fit, "aft")
    assert not is_inside_the_band(fit, "cox-local")


@pytest.mark.parametrize(("name", "model", "rtol"), [("cox", sq.cox, 0.01), ("aft", sq.aft, 1e-9)])
def test_groups_get_the_difference_of_their_predicted_percentiles(name, model, rtol):
    data, formula = proportional(5000).eval("w = 1 + g * (z > 0)"), "Surv(time, event) ~ g"
    fit = sq.quantile_regression(formula, data, replicates=0, sampling_weights="w")
    other = model(formula, data, sampling_weights="w").predict(pd.DataFrame({"g": [0, 1]}), TAUS)
    expected = np.diff(other["estimate"].to_numpy().reshape(2, -1), axis=0)[0]
    assert_allclose(implied_effects(fit.model, name, TAUS)[1]["g"], expected, rtol=rtol)


def test_on_the_log_scale_the_weibull_model_implies_its_own_coefficients():
    data, formula = proportional(500), "Surv(log(time), event) ~ g + z"
    fit = sq.quantile_regression(formula, data, replicates=0)
    effects = implied_effects(fit.model, "aft", TAUS)[1][["g", "z"]]
    assert_allclose(effects, np.tile(sq.aft(formula, data).coefficients[["g", "z"]], (7, 1)))


def test_under_delayed_entry_both_start_from_the_first_entry():
    data = proportional(20_000).assign(entry=np.linspace(3, 4, 20_000)).query("time > entry")
    formula = "Surv(log(entry), log(time), event) ~ g + z"
    fit = sq.quantile_regression(formula, data, taus=TAUS, replicates=50)
    assert is_inside_the_band(fit, "cox")
    assert is_inside_the_band(fit, "aft")


def test_a_group_whose_percentile_is_past_the_follow_up_has_no_effect_drawn():
    data = proportional(1000).eval("event = event & (time < 4)").eval("time = time.clip(upper=4)")
    fit = sq.quantile_regression("Surv(time, event) ~ g", data, replicates=0)
    effects = implied_effects(fit.model, "cox", np.array([0.1, 0.5]))[1]
    assert effects["g"].isna().tolist() == [False, True]


def test_subjects_whose_percentile_is_past_the_follow_up_still_count():
    """Here that befalls a quarter of them, at a tau of 0.2. Leaving them out cut g's effect."""
    random, n, end = np.random.default_rng(0), 40_000, 6
    g, z = random.integers(2, size=(2, n))
    time = 10 * random.exponential(size=n) / np.exp(-0.5 * g + np.log(3) * (z - 0.5))
    data = pd.DataFrame({"time": time.clip(max=end), "event": time <= end, "g": g, "z": z})
    fit = sq.quantile_regression(FORMULA, data, taus=[0.17, 0.2, 0.23], replicates=0)
    effects = implied_effects(fit.model, "cox", fit.taus)[1]
    assert_allclose(effects[["g", "z"]], fit.coefficients[["g", "z"]], rtol=0.08)


@pytest.mark.parametrize("name", ["cox", "aft"])
def test_a_true_model_stays_on_the_fit_up_to_the_end_of_follow_up(name):
    """Counting the censored in full put the line a quarter too high."""
    data = proportional(30_000, slope=0.7)
    data["end"] = np.random.default_rng(1).uniform(0, 9, len(data))
    data = data.assign(
        event=data.eval("event & (time < end)"), time=data[["time", "end"]].min(axis=1)
    )
    fit = sq.quantile_regression(FORMULA, data, taus=[0.5, 0.65], replicates=0)
    effects = implied_effects(fit.model, name, fit.taus)[1]
    assert_allclose(effects[["g", "z"]], fit.coefficients[["g", "z"]], rtol=0.06)
