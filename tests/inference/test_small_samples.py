"""The rule for few events and few clusters, against what is known for groups."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import survquant as sq
from survquant.inference.few_events import Headcount
from survquant.inference.few_units import Leverage
from survquant.inference.replicates import Resampled
from survquant.inference.units import Units

FORMULA = "Surv(time, event) ~ age + sex"
DIFFERENCE = np.array([[0.0, 1]])


def two_groups(first, second):
    return np.column_stack([np.ones(first + second), np.repeat([0.0, 1], [first, second])])


@pytest.fixture(scope="module")
def lung():
    return sq.datasets.load("lung").dropna(subset="institution")


@pytest.mark.parametrize("rows_each", [1, 7])
def test_equal_groups_have_the_degrees_of_freedom_of_the_t_test(rows_each):
    x = two_groups(4 * rows_each, 4 * rows_each)
    units = Units(len(x), np.arange(8).repeat(rows_each), clustered=True)
    student = Leverage.of(x, units).student(DIFFERENCE, "sandwich")
    assert_allclose([student.df, student.stretch], [[6], [np.sqrt(4 / 3)]])


def test_a_small_group_in_a_large_cohort_has_its_own_degrees_of_freedom():
    x = two_groups(50_000, 5)
    leverage = Leverage.of(x, Units(len(x)))
    df = leverage.student(np.array([[1.0, 0], [1, 1], [0, 1]]), "unbiased").df
    assert_allclose(df, [np.inf, 4, 4], rtol=1e-3)
    assert leverage.joint_student(DIFFERENCE, "unbiased").df == pytest.approx(df[2])


def test_a_headcount_is_the_size_of_the_group():
    x = two_groups(20_000, 7)
    count = Headcount.of(x.__getitem__, np.arange(len(x)), Units(len(x)))
    assert_allclose(count.behind(np.array([[1.0, 0], [1, 1]])), [20_000, 7])
    assert 7 < count.behind(DIFFERENCE)[0] < 7.5
    absent = Headcount.of(x.__getitem__, np.arange(100), Units(len(x)))
    assert_allclose(absent.behind(np.array([[1.0, 0], [0, 1]])), [100, 0], atol=1e-6)


@pytest.mark.parametrize("model", [sq.cox, sq.aft])
def test_few_clusters_have_the_jackknife_variance(lung, model):
    sites = lung["institution"].unique()
    refits = [model(FORMULA, lung[lung["institution"] != at]).table()["estimate"] for at in sites]
    table = model(FORMULA, lung, cluster="institution").table()
    assert_allclose(table["std_error"], np.std(refits, axis=0) * np.sqrt(len(sites) - 1), rtol=1e-5)
    assert ((table["upper"] - table["estimate"]) / table["std_error"] > 2).all()


def test_a_mean_of_few_clusters_has_the_interval_of_the_t_test():
    time = np.random.default_rng(0).uniform(1, 9, (5, 20))
    data = {"time": time.ravel(), "site": np.arange(5).repeat(20)}
    row = sq.kaplan_meier("Surv(time) ~ 1", data, cluster="site").restricted_mean(10).iloc[0]
    expected = stats.ttest_1samp(time.mean(axis=1), 0).confidence_interval()
    assert_allclose([row.lower, row.upper], expected)


def test_a_predicted_curve_allows_for_clusters(lung):
    """A cluster of identical twins knows no more than one of them."""
    twins = pd.concat([lung, lung]).reset_index()
    errors = [
        sq.cox(FORMULA, data, ties="breslow", cluster="index").predict_survival(
            {"age": 60, "sex": "male"}, [200, 400]
        )["std_error"]
        for data in (lung.reset_index(), twins)
    ]
    assert_allclose(*errors, rtol=0.03)


def test_an_arm_of_one_cluster_has_no_test(lung):
    data = lung.assign(arm=lung["institution"] == 1)
    inputs = "Surv(time, event) ~ arm", data
    assert np.isnan(sq.logrank(*inputs, cluster="institution").p_value)
    for kind in ("wald", "score"):
        assert sq.cox(*inputs, cluster="institution").term_tests(kind)["p_value"].isna().all()


def test_a_joint_test_leaves_out_what_rests_on_few_events():
    data = sq.simulate.cohort(300, 1).data.assign(dose=np.repeat([0, 1, 2], [150, 145, 5]))
    fit = sq.quantile_regression("Surv(time, event) ~ factor(dose)", data, taus=0.2)
    assert fit.dose_response("dose").tests()["df"][0] == 1


def test_normal_replicates_give_the_normal_interval():
    draws = 5 + 2 * stats.norm.ppf((np.arange(500) + 0.5) / 500)[:, None]
    columns = Resampled(np.array([5.0]), draws).columns(0.95)
    reach = 1.959964 * draws.std(ddof=1)
    assert_allclose([columns["lower"], columns["upper"]], [[5 - reach], [5 + reach]], rtol=1e-6)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.integers(0, 10**6), st.floats(-3, 3), st.floats(0, 0.3), st.sampled_from([0.8, 0.95]))
def test_an_interval_excludes_zero_just_when_its_p_value_says_so(seed, estimate, lost, level):
    random = np.random.default_rng(seed)
    draws = estimate + np.round(
        random.standard_t(3, 300) + 4 * (random.random(300) < lost), seed % 3
    )
    draws[random.random(300) < lost / 2] = np.inf
    row = Resampled(np.array([estimate]), draws[:, None]).columns(level)
    assert row["lower"] <= estimate <= row["upper"]
    assert (row["p_value"] < 1 - level) == ((row["lower"] > 0) | (row["upper"] < 0))


@pytest.mark.parametrize("place", [0, 1])
def test_a_far_value_counts_wherever_it_stands_in_a_large_cohort(place):
    x = np.column_stack([np.ones(9_000), np.random.default_rng(0).normal(size=9_000)])
    x[place, 1] = 1e5
    count = Headcount.of(x.__getitem__, np.arange(len(x)), Units(len(x)))
    assert count.behind(DIFFERENCE)[0] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("model", [sq.cox, sq.aft])
def test_weights_that_make_clusters_equal_leave_none_to_refit(model):
    sizes = np.repeat([1, 8], [10, 54])
    data = sq.simulate.cohort(sizes.sum(), 1).data
    data["site"], data["w"] = np.arange(64).repeat(sizes), 1 / sizes.repeat(sizes)
    fit = model("Surv(time, event) ~ x1", data, cluster="site", sampling_weights="w")
    assert (fit.table()["std_error"] > 0).all()


def test_a_large_cohort_counts_all_its_subjects_behind_a_curve():
    data = sq.simulate.cohort(9_000, 1).data.assign(x1=np.arange(9_000) % 3 // 2)
    fit = sq.quantile_regression("Surv(time, event) ~ x1", data, taus=0.1, replicates=0)
    groups = np.array([[1.0, 0], [1, 1]])
    assert_allclose(fit.sides.evidence.everyone.behind(groups), [6_000, 3_000])


def test_a_contrast_has_the_same_degrees_of_freedom_among_many():
    random = np.random.default_rng(0)
    x, contrasts = (np.c_[np.ones(n), random.lognormal(size=(n, 3))] for n in (300, 600))
    leverage = Leverage.of(x, Units(300, np.arange(300) % 20, clustered=True, dependent=True))
    few, many = (leverage.student(contrasts[:count], "sandwich") for count in (10, 600))
    assert_allclose(many.df[:10], few.df)
