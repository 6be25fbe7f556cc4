import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize

import survquant as sq
from studies.laplace import coverage, error_ratios, log_likelihood, optimality
from survquant.errors import InputError

LUNG = "Surv(time, event) ~ age + sex"


def laplace(formula, data, taus=(0.2, 0.5), replicates=0, **options):
    return sq.quantile_regression(
        formula, data, taus=taus, method="laplace", replicates=replicates, **options
    )


@pytest.fixture(scope="module")
def lung():
    return sq.datasets.load("lung")


@pytest.mark.parametrize("scale", [None, "~ x1"])
def test_the_score_balances_on_awkward_cohorts(scale):
    errors = optimality(range(25), scale)
    assert len(errors) > 60
    assert errors.max() < 1e-6


@pytest.mark.parametrize("scale", [None, "~ age + sex"])
def test_a_general_optimiser_finds_nothing_higher(lung, scale):
    fit = laplace(LUNG, lung, 0.5, scale=scale)
    x, outcome = fit.model.cohort.x, fit.model.cohort.outcome
    arrays = x, x if scale else x[:, :1], outcome.time, outcome.event, np.ones(len(x))
    ours = np.append(fit.table()["estimate"], fit.details["scale"]["estimate"])
    rival = minimize(
        lambda p: -log_likelihood(*arrays, 0.5, p[:3], p[3:]),
        1.05 * ours,
        method="Nelder-Mead",
        options={"maxfev": 3000, "adaptive": True},
    )
    assert -1e-9 < fit.log_likelihood[0] + rival.fun < 0.05


@pytest.mark.parametrize("terms", ["age + sex + karnofsky", "sex * factor(ecog > 0)", "1"])
def test_without_censoring_it_is_ordinary_quantile_regression(lung, terms):
    formula, taus = f"Surv(time) ~ {terms}", [0.1, 0.25, 0.5, 0.9]
    ordinary = sq.quantile_regression(formula, lung, taus=taus, replicates=0).table()
    assert_allclose(laplace(formula, lung, taus).table()["estimate"], ordinary["estimate"])


def test_five_deaths_by_hand():
    fit = laplace("Surv(t) ~ 1", pd.DataFrame({"t": [5, 10, 15, 20, 90]}), 0.2)
    scale = 0.2 * (5 + 10 + 15 + 85) / 5
    assert fit.table()["estimate"].item() == 5
    assert_allclose(fit.details["scale"]["estimate"], np.log(scale))
    assert_allclose(fit.log_likelihood, 5 * (np.log(0.16 / scale) - 1))


def test_a_scale_for_each_group_fits_the_groups_apart(lung):
    both = laplace("Surv(time, event) ~ sex", lung, scale="~ sex")
    women, men = (laplace("Surv(time, event) ~ 1", part) for _, part in lung.groupby("sex"))
    assert_allclose(both.log_likelihood, women.log_likelihood + men.log_likelihood)
    ratio = men.details["scale"]["estimate"] - women.details["scale"]["estimate"]
    assert_allclose(both.details["scale"]["estimate"][1::2], ratio, atol=1e-6)


def test_it_reports_only_what_the_exact_process_identifies(lung):
    taus = [0.5, 0.94, 0.95, 0.99]
    fit, exact = laplace(LUNG, lung, taus), sq.quantile_regression(LUNG, lung, taus=taus)
    assert fit.max_tau == exact.max_tau
    assert_array_equal(fit.table()["note"] == "not reached", exact.table()["estimate"].isna())
    assert fit.table()["estimate"].isna().any()


@pytest.mark.parametrize("resampling", ["full", "coarse", "sandwich"])
@pytest.mark.parametrize("scale", [None, "~ spared"])
def test_a_group_with_no_events_costs_only_its_own_coefficient(lung, resampling, scale):
    spared = lung.head(30).assign(event=0, spared=1)
    data = pd.concat([lung.assign(spared=0), spared], ignore_index=True)
    options = {"replicates": 300, "resampling": resampling}
    table = laplace(f"{LUNG} + spared", data, scale=scale, **options).table()
    without, is_lost = laplace(LUNG, lung, **options).table(), table["term"] == "spared"
    assert set(table["note"][is_lost]) == {"not reached"}
    assert_allclose(table["estimate"][~is_lost], without["estimate"], rtol=1e-6)
    assert_allclose(table["std_error"][~is_lost], without["std_error"], rtol=0.2)


@pytest.mark.parametrize("resampling", ["full", "sandwich"])
def test_frequency_weights_are_repeated_rows(lung, resampling):
    counts = np.arange(len(lung)) % 3 + 1
    options = {"replicates": 50, "resampling": resampling, "scale": "~ sex"}
    weighted = laplace(LUNG, lung.assign(w=counts), frequency_weights="w", **options)
    repeated = laplace(LUNG, lung.loc[lung.index.repeat(counts)], **options)
    assert_allclose(weighted.log_likelihood, repeated.log_likelihood)
    pd.testing.assert_frame_equal(weighted.table(), repeated.table(), rtol=1e-6)


@pytest.mark.parametrize("resampling", ["full", "coarse", "sandwich"])
def test_copies_in_a_cluster_and_large_sampling_weights_add_no_information(lung, resampling):
    data = lung.assign(person=lung.index, w=1000)
    options = {"replicates": 400, "resampling": resampling}
    plain = laplace(LUNG, data, **options).table()
    clustered = laplace(LUNG, pd.concat([data] * 4), cluster="person", **options).table()
    sampled = laplace(LUNG, data, sampling_weights="w", **options).table()
    for table in (clustered, sampled):
        assert_allclose(table["estimate"], plain["estimate"], rtol=1e-6)
        assert_allclose(table["std_error"], plain["std_error"], rtol=0.2)


def test_row_order_units_and_threads_do_not_matter(lung, monkeypatch):
    options = {"replicates": 60, "scale": "~ karnofsky"}
    fit = laplace("Surv(time, event) ~ sex", lung, **options)
    monkeypatch.setenv("SURVQUANT_THREADS", "1")
    changed = lung.sample(frac=1, random_state=1).eval("karnofsky = 1e6 + karnofsky")
    other = laplace("Surv(time * 1e9, event) ~ sex", changed, **options)
    columns = ["estimate", "std_error"]
    assert_allclose(other.table()[columns] / 1e9, fit.table()[columns], rtol=1e-4)
    assert fit.sample.rows_dropped == 1


def test_left_censoring_is_the_mirror_image(lung):
    left = laplace('Surv(-time, event, side="left") ~ age + sex', lung, [0.5, 0.8])
    right = laplace(LUNG, lung)
    assert_allclose(left.resampled().estimate, -right.resampled().estimate[::-1], rtol=1e-6)
    assert_allclose(left.log_likelihood, right.log_likelihood[::-1])
    assert left.details["scale"]["tau"].tolist() == [0.5, 0.8]


def test_sandwich_errors_need_no_luck_and_are_joint_across_taus():
    data = sq.simulate.cohort(20_000, 1, censoring=0, distribution="lognormal").data
    options = {"replicates": 500, "resampling": "sandwich"}
    fit = laplace("Surv(log(time)) ~ 1", data[data["x1"] == 0], [0.25, 0.5], **options)
    again = laplace("Surv(log(time)) ~ 1", data[data["x1"] == 0], 0.5, seed=1, **options)
    assert_allclose(fit.table()["std_error"][1], again.table()["std_error"])
    median_error = 0.7 * np.sqrt(np.pi / 2 / fit.sample.subjects)
    assert_allclose(again.table()["std_error"], median_error, rtol=0.08)
    correlation = np.corrcoef(fit.resampled().draws[..., 0].T)[0, 1]
    assert correlation == pytest.approx(np.sqrt(1 / 3), abs=0.08)


def test_fast_errors_agree_with_the_full_bootstrap():
    ratios = error_ratios(8_000, 3, 0.1, 0.8, 100)
    assert_allclose(ratios["auto"], 1, atol=0.05)
    assert_allclose(ratios["sandwich"], 1, atol=0.25)


@pytest.mark.parametrize("resampling", ["full", "sandwich"])
def test_intervals_cover_the_truth(resampling):
    options = {"method": "laplace", "resampling": resampling, "replicates": 60}
    assert 0.9 < coverage(200, 3, 0.25, 0.5, 40, **options) < 0.99


@pytest.mark.parametrize("resampling", ["auto", "coarse", "sandwich"])
@pytest.mark.parametrize(
    ("time", "event", "terms", "expected"),
    [
        ([7], [1], "1", [7]),
        ([1, 2, 4, 8, 9], [1, 1, 1, 1, 0], "1", [4]),
        ([3, 3, 3, 3], [1, 1, 1, 1], "x", [3, 0]),
        ([0, 0, 0, 5], [1, 1, 1, 0], "1", [0]),
        ([1, 3, 5, 7], [1, 1, 1, 1], "x", [1, 2]),
        ([1, 2, 3, 4, 5], [1, 0, 0, 0, 0], "1", [np.nan]),
        ([1, 2, 3, 4, 5], [1, 0, 0, 0, 0], "x + I(x^2)", [1, np.nan, np.nan]),
    ],
)
def test_degenerate_cohorts(time, event, terms, expected, resampling):
    data = pd.DataFrame({"time": time, "event": event, "x": np.arange(len(time))})
    fit = laplace(f"Surv(time, event) ~ {terms}", data, 0.5, 20, resampling=resampling)
    table = fit.table()
    assert_allclose(table["estimate"], expected, atol=1e-9)
    assert (table["note"][table["std_error"].isna()] != "").all()


def test_it_says_when_it_leans_on_the_laplace_shape(lung):
    assert "rely on the Laplace shape" in laplace(LUNG, lung, 0.5).notes()[1]
    assert "Laplace shape" not in str(laplace(LUNG, lung, 0.1))


def test_a_scale_that_collapses_is_nan_with_a_reason(lung):
    data = lung.assign(alone=lung.index == 0)
    fit = laplace("Surv(time, event) ~ alone", data, 0.2, 20, scale="~ alone")
    assert fit.table()["estimate"].isna().all()
    assert "no maximum" in fit.notes()[0]


def test_the_result_pickles_and_answers_at_other_taus(lung):
    fit = laplace(LUNG, lung, replicates=50, scale="~ sex")
    median = pickle.loads(pickle.dumps(fit)).at(0.5)
    pd.testing.assert_frame_equal(median.table(), fit.table()[3:].reset_index(drop=True), rtol=1e-3)
    assert median.details["scale"]["term"].tolist() == ["Intercept", "sex[male]"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale": "Surv(time) ~ age"}, "formula of terms"),
        ({"scale": 2}, "formula of terms"),
        ({"scale": "~ 0 + sex"}, "needs an intercept"),
        ({"scale": "~ agee"}, "no column 'agee'"),
        ({"scale": "~ age + I(2 * age)"}, "2 \\* age"),
        ({"grid": 0.1}, "has no grid"),
        ({"censoring_time": 5}, "has no censoring_time"),
        ({"method": "exact", "scale": "~ sex"}, "has no scale"),
        ({"method": "exact", "resampling": "sandwich"}, "sandwich.*laplace"),
    ],
)
def test_bad_options(lung, options, message):
    with pytest.raises(InputError, match=message):
        sq.quantile_regression(LUNG, lung, **{"method": "laplace"} | options)
