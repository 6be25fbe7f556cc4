"""The exact process against Kaplan-Meier, HiGHS, R, and its own invariances."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

import survquant as sq
from survquant.data.cohort import Needs, read_cohort
from survquant.kernels.simplex.pivoting import OPTIMAL
from survquant.quantile.linear_program.process import follow, martingale_residuals, prepare

TAUS = np.arange(1, 20) / 20
FORMULA = "Surv(time, event) ~ a + b + z"
seeds = st.integers(0, 2**32)


def tied_cohort(seed, rows=None):
    """Few distinct times, two dummies and a small integer: nearly every pivot is degenerate."""
    random = np.random.default_rng(seed)
    n = rows or random.integers(12, 90)
    data = pd.DataFrame(
        {
            "time": random.integers(0, random.choice([3, 8, 40]), n),
            "event": (random.random(n) < random.uniform(0.3, 1)) * 1,
            "group": random.integers(0, random.integers(2, 5), n),
            "a": random.integers(0, 2, n),
            "b": random.integers(0, 2, n),
            "z": random.integers(0, 5, n),
            "w": random.integers(1, 4, n),
        }
    )
    data.loc[:3, ["a", "b", "z"]] = [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]]
    data.loc[:1, ["group", "event"]] = [[0, 1], [1, 1]]
    return data


def estimates(formula, data, taus=TAUS, **options):
    fit = sq.quantile_regression(formula, data, taus=taus, replicates=0, **options)
    assert fit.notes()[0].startswith("Solved")
    return fit.table()["estimate"].to_numpy().reshape(len(taus), -1)


def product_limit_percentiles(rows, taus):
    survival, answers = 1.0, np.full(len(taus), np.nan)
    for time in np.unique(rows.time[rows.event == 1]):
        survival *= 1 - rows.event[rows.time == time].sum() / (rows.time >= time).sum()
        answers[np.isnan(answers) & (1 - survival >= taus - 1e-9)] = time
    return answers


def check_loss(residuals, tau):
    return np.sum(residuals * (tau - (residuals < 0)))


def test_women_outlive_men_in_lung(lung):
    result = estimates("Surv(time, event) ~ sex", lung, [0.2, 0.5, 0.95])
    np.testing.assert_array_equal(result[:, 1], [-83, -156, np.nan])


def test_agrees_with_cequre(lung):
    """R's cequre, on the 213 complete rows."""
    result = estimates("Surv(log(time), event) ~ ecog + weight_loss + age", lung, [0.2])
    np.testing.assert_allclose(result[0, :3], [6.710263452298, -0.3928931946344, 0.001139001208495])


def test_percentile_is_the_smallest_time_that_reaches_tau():
    deaths = pd.DataFrame({"time": [5, 10, 15, 20, 90], "seen": 1})
    for outcome in ("Surv(time)", "Surv(time, seen, side='left')"):
        assert estimates(outcome, deaths, [0.2, 0.21, 0.8, 0.99]).ravel().tolist() == [
            5,
            10,
            20,
            90,
        ]


@settings(max_examples=150)
@given(seeds)
def test_groups_give_kaplan_meier(seed):
    data = tied_cohort(seed)
    curves = np.array([product_limit_percentiles(rows, TAUS) for _, rows in data.groupby("group")])
    by_group = estimates("Surv(time, event) ~ 0 + factor(group)", data)
    np.testing.assert_array_equal(by_group, curves.T)
    differences = estimates("Surv(time, event) ~ factor(group)", data)
    np.testing.assert_array_equal(differences[:, 1:], (curves[1:] - curves[0]).T)


@settings(max_examples=40)
@given(seeds, st.sampled_from(["exact", "portnoy"]))
@example(58481, "exact")  # the rows at risk leave a direction free, but only between two bounds
def test_no_censoring_gives_the_optimum_of_highs(seed, method):
    data, taus = tied_cohort(seed), [0.1, 0.5, 0.77]
    x, n = np.column_stack([np.ones(len(data)), data[["a", "b", "z"]]]), len(data)
    fitted = estimates("Surv(time) ~ a + b + z", data, taus, method=method)
    for tau, beta in zip(taus, fitted, strict=True):
        best = linprog(
            np.r_[np.zeros(4), np.full(n, tau), np.full(n, 1 - tau)],
            A_eq=np.hstack([x, np.eye(n), -np.eye(n)]),
            b_eq=data.time,
            bounds=[(None, None)] * 4 + [(0, None)] * 2 * n,
        )
        assert check_loss(data.time - x @ beta, tau) == pytest.approx(best.fun, abs=1e-7)


@settings(max_examples=60)
@given(seeds, st.sampled_from(["exact", "portnoy", "peng-huang"]))
def test_row_order_units_and_repeats_change_nothing(seed, method):
    data = tied_cohort(seed)
    expected = estimates(FORMULA, data, method=method)
    shuffled = data.sample(frac=1, random_state=1)
    np.testing.assert_array_equal(estimates(FORMULA, shuffled, method=method), expected)
    rescaled = data.assign(time=data.time / 365.25, z=data.z * 1e6)
    in_days = estimates(FORMULA, rescaled, method=method) * 365.25 * [1, 1, 1, 1e6]
    np.testing.assert_allclose(in_days, expected, atol=1e-7)
    np.testing.assert_allclose(
        estimates(FORMULA, data, frequency_weights="w", method=method),
        estimates(FORMULA, data.loc[data.index.repeat(data.w)], method=method),
    )


@settings(max_examples=40)
@given(seeds, st.sampled_from([None, 400, 3000]))
def test_no_replicate_cycles(seed, rows):
    data = tied_cohort(seed, rows)
    data["z"] += np.random.default_rng(seed).random(len(data)) * (seed % 2)
    cohort = read_cohort(FORMULA, data, Needs("", ("right",), "intercept"))
    problem, weights, multipliers = prepare(cohort)
    draws = np.vstack([weights, multipliers.draw(np.random.default_rng(seed), 5)])
    trace = follow(problem, draws, np.array([0.999]))
    assert (trace.status == OPTIMAL).all()
    assert trace.pivots.max() < 20 * len(weights)


@pytest.mark.parametrize("whole_days", [False, True])
def test_solves_its_estimating_equation_beyond_one_band(whole_days):
    simulation = sq.simulate.cohort(4000, 4, whole_days=whole_days, seed=3)
    formula = f"Surv(time, event) ~ {simulation.terms}"
    cohort = read_cohort(formula, simulation.data, Needs("", ("right",), "intercept"))
    residuals, _ = martingale_residuals(cohort, np.array([0.1, 0.333, 0.7]))
    assert np.abs(residuals @ cohort.x).max() < 2  # against sampling noise of 20 to 50


@pytest.mark.parametrize("seed", range(4))
def test_thousands_of_tied_times_act_as_if_censoring_came_just_after_events(seed):
    simulation = sq.simulate.cohort(6000, 3, spread=0.3 * (seed % 2), seed=seed)
    formula, data = f"Surv(time, event) ~ {simulation.terms}", simulation.data
    years = np.ceil(data.time / 365)
    jitter = 1e-3 * (1 - data.event) + 1e-5 * np.random.default_rng(seed).random(len(data))
    tied = estimates(formula, data.assign(time=years), TAUS[:14])
    assert (np.abs(tied[:, 1:]) < 1e-9).all(axis=1).any()  # the plane rests on a whole year
    apart = estimates(formula, data.assign(time=years + jitter), TAUS[:14])
    np.testing.assert_allclose(tied, apart, atol=0.01)


@pytest.mark.parametrize("seed", [272, 731])
def test_rounding_error_misplaces_none_of_thousands_of_tied_rows(seed):
    """The signs of the covariates change only the order in which ties are passed."""
    random = np.random.default_rng(seed)
    data = pd.DataFrame({name: random.random(8_000) < 0.25 for name in "ab"})
    data["z"] = random.normal(size=len(data))
    time = np.ceil(2 * np.exp(0.3 * data.a - 0.2 * data.z + random.normal(size=len(data))))
    end = np.ceil(random.exponential(8, len(data)))
    weight = random.exponential(size=len(data))
    data = data.assign(time=np.minimum(time, end), event=time <= end, weight=weight)
    first, second = (
        sq.quantile_regression(
            FORMULA, rows, taus=TAUS[:15], replicates=0, sampling_weights="weight"
        ).coefficients
        for rows in (data, data.assign(z=-data.z))
    )
    np.testing.assert_allclose(first, second * [1, 1, 1, -1], atol=1e-8)


@pytest.mark.parametrize("shape", ["heavy tails", "rare level", "two clumps"])
def test_nested_bands_miss_no_row(shape):
    """Without censoring, the share below the plane is tau along every covariate."""
    random, n = np.random.default_rng(7), 30_000
    z, rare, noise = random.normal(size=n), random.random(n) < 0.002, random.normal(size=n)
    if shape == "heavy tails":
        z, noise = random.standard_t(1.5, n), random.standard_cauchy(n)
    elif shape == "two clumps":
        noise += 1e3 * (random.random(n) < 0.4 + 0.1 * (z > 0))
    data = pd.DataFrame({"z": z, "rare": rare * 1})
    response = z + noise * (1 + 30 * rare * (shape == "rare level"))
    data["time"] = response - response.min()
    x = np.column_stack([np.ones(n), data.z, data.rare])
    taus = [0.0213, 0.307, 0.551, 0.973]  # off the rare level's own steps, so each is unique
    for method in ("exact", "portnoy"):
        fitted = estimates("Surv(time) ~ z + rare", data, taus, method=method)
        for tau, beta in zip(taus, fitted, strict=True):
            residuals = data.time.to_numpy() - x @ beta
            on = np.argsort(np.abs(residuals))[:3]
            scores = np.delete(x, on, axis=0).T @ (tau - (np.delete(residuals, on) < 0))
            loads = np.linalg.solve(x[on].T, scores)
            assert ((loads >= -tau - 1e-6) & (loads <= 1 - tau + 1e-6)).all()


def test_recovers_effects_that_change_with_tau():
    simulation = sq.simulate.cohort(20_000, 3, spread=0.5, seed=1)
    taus = [0.1, 0.5, 0.7]
    formula = f"Surv(log(time), event) ~ {simulation.terms}"
    table = sq.quantile_regression(formula, simulation.data, taus=taus, replicates=50).table()
    truth = np.concatenate([simulation.quantile_coefficients(tau) for tau in taus])
    assert (abs(table.estimate - truth) < 3 * table.std_error).all()
    assert table.std_error.max() < 0.07


@settings(max_examples=30)
@given(seeds)
def test_left_censoring_mirrors_right(seed):
    data, taus = tied_cohort(seed), TAUS + 0.00123
    left = estimates("Surv(-time, event, side='left') ~ a + b + z", data, 1 - taus[::-1])
    np.testing.assert_allclose(-left[::-1], estimates(FORMULA, data, taus), atol=1e-9)


@pytest.mark.parametrize("method", ["exact", "portnoy", "peng-huang", "smoothed"])
def test_a_low_risk_band_costs_only_its_own_contrast(method):
    data = sq.simulate.cohort(3000, 2, seed=2).data
    data["band"] = np.where(np.arange(3000) % 4, "old", "young")
    data.loc[(data.band == "young") & (data.time > 100), ["time", "event"]] = [100, 0]
    formula = "Surv(log(time), event) ~ x1 + x2 + band"
    fit = sq.quantile_regression(formula, data, taus=[0.5], method=method, replicates=20)
    table = fit.table().set_index("term")
    assert table["estimate"].isna().tolist() == [False, False, False, True]
    assert table.loc["x1", "estimate"] == pytest.approx(0.4, abs=0.12)
    assert table.loc["x1", "std_error"] < 0.1
    assert table.loc["band[young]", "note"] == "not reached"
    assert 0.02 < fit.max_tau < 0.15
    people = pd.DataFrame({"x1": 0, "x2": 0, "band": ["old", "young"]})
    assert fit.predict(people)["estimate"].isna().tolist() == [False, True]


def test_max_tau_does_not_depend_on_the_taus_asked_for(lung):
    women = lung[lung.sex == "female"]
    reach = 1 - sq.kaplan_meier("Surv(time, event)", women).at([765])["estimate"].item()
    for taus in ([0.2], [0.99]):
        fit = sq.quantile_regression("Surv(time, event) ~ sex", lung, taus=taus, replicates=0)
        assert fit.max_tau == pytest.approx(reach)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_extreme_scales(lung, scale):
    formula = "Surv(time, event) ~ age + sex"
    moved = lung.assign(time=lung.time * scale, age=lung.age + 1e9)
    np.testing.assert_allclose(
        estimates(formula, moved, [0.3, 0.6])[:, 1:] / scale,
        estimates(formula, lung, [0.3, 0.6])[:, 1:],
        rtol=1e-6,
    )


def test_times_that_span_many_orders_of_magnitude():
    time = 10.0 ** np.linspace(-3, 9, 101)
    data = pd.DataFrame({"time": time, "event": 1, "group": np.arange(101) % 2})
    curves = [product_limit_percentiles(rows, TAUS) for _, rows in data.groupby("group")]
    np.testing.assert_allclose(estimates("Surv(time) ~ 0 + factor(group)", data).T, curves)


@pytest.mark.parametrize("seed", [283, 483])
def test_tied_rows_that_a_skewed_covariate_crowds_together_keep_their_order(seed):
    random = np.random.default_rng(seed)
    data = pd.DataFrame({"a": random.random(5_000) < 0.4, "z": random.lognormal(size=5_000) ** 2})
    time = np.exp(0.3 * data.a + 0.8 * random.normal(size=len(data)))
    end = random.exponential(2, len(data))
    data = data.assign(time=np.ceil(np.minimum(time, end)), event=time <= end)
    options = {"taus": np.arange(1, 70) / 100 + 1e-4, "replicates": 0}
    first, second = (
        sq.quantile_regression("Surv(time, event) ~ a + z", rows, **options).coefficients
        for rows in (data, data.assign(z=-data.z))
    )
    np.testing.assert_allclose(first, second * [1, 1, -1], atol=1e-8)


def test_rounding_error_around_a_plane_at_zero_is_no_interval():
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.integers(3, size=(4_000, 2)), columns=["a", "z"])
    data = data.assign(time=np.ceil(random.exponential(3, 4_000)), event=random.random(4_000) < 0.9)
    options = {"taus": [0.05, 0.1], "replicates": 20, "resampling": "coarse"}
    table = sq.quantile_regression("Surv(log(time), event) ~ a + z", data, **options).table()
    assert (table["note"] == "every replicate gave this value").all()
