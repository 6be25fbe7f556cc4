"""Quantile regression under delayed entry, against Kaplan-Meier and known truths."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import survquant as sq
from studies.hostile.incomplete import TWO_PHASE, WEIBULL, entered

TAUS = np.arange(1, 20) / 20
GROUPS = "Surv(entry, time, event) ~ g"
LOGS = "Surv(log(entry), log(time), event) ~ x + z"


def staggered(seed):
    """Groups with ties, gaps in their risk sets and, for odd seeds, different first entries."""
    random = np.random.default_rng(seed)
    n, top = random.choice([10, 30, 100, 1000]), random.choice([4, 12, 60, 10_000])
    g = np.arange(n) % random.integers(2, 5)
    entry = random.integers(0, top, n) + g * random.integers(0, top) * (seed % 2)
    time = entry + random.integers(1, top // random.choice([1, 3, 10]) + 3, n)
    event = (random.random(n) < random.uniform(0.1, 1)) | (np.arange(n) == 0)
    weights = {"count": random.integers(1, 4, n), "weight": random.random(n) + 0.1}
    return pd.DataFrame(weights).assign(entry=entry, time=time, event=event, g=g.astype(str))


@pytest.mark.parametrize(
    "options", [{}, {"frequency_weights": "count"}, {"sampling_weights": "weight"}]
)
def test_groups_get_their_kaplan_meier_percentiles(options):
    for seed in range(100):
        data = staggered(seed)
        fit = sq.quantile_regression(GROUPS, data, taus=TAUS, replicates=0, **options)
        rows = fit.design.encode(pd.DataFrame({"g": sorted(set(data["g"]))})).x
        curves = sq.kaplan_meier(GROUPS, data, **options).percentiles(TAUS)
        assert fit.converged
        assert_allclose(fit.combine(rows).estimate.T.ravel(), curves["estimate"], atol=1e-9)


def test_adjusted_curves_of_groups_are_kaplan_meier_curves():
    data = entered(WEIBULL, np.random.default_rng(0), 400)
    formula, times = "Surv(entry, time, event) ~ factor(x)", [2, 5, 9]
    adjusted = sq.quantile_regression(formula, data, replicates=50).adjusted_curves("x").at(times)
    curves = sq.kaplan_meier(formula, data).at(times)
    assert_allclose(adjusted["estimate"], curves["estimate"])
    assert_allclose(adjusted["std_error"], curves["std_error"], rtol=0.4)


def test_the_process_solves_its_estimating_equation_with_a_continuous_covariate():
    """Failures below the plane match the hazard summed over entry < x'b <= y, but for the basis."""
    data = entered(WEIBULL, np.random.default_rng(1), 1500)
    fit = sq.quantile_regression(LOGS, data, taus=np.arange(1, 1401) / 2000, replicates=0)
    x, (entry, time) = fit.model.cohort.x, np.log(data[["entry", "time"]].to_numpy().T)
    heights = fit.coefficients.to_numpy() @ x.T
    hazards = -np.diff(np.log1p(-fit.taus), prepend=0)
    expected = hazards @ ((entry < heights) & (heights <= time))
    residuals = (data["event"] & (time <= heights[-1])) - expected
    assert np.abs(residuals @ x).max() < 6
    assert np.abs((residuals - hazards @ (heights <= entry)) @ x).max() > 100


def test_two_phase_survival_is_unbiased_and_covered():
    truth, tables = TWO_PHASE.coefficients(), []
    for seed in range(40):
        random = np.random.default_rng(seed)
        data = entered(TWO_PHASE, random, 4000, latest=10, late=0.85, follow_up=np.inf)
        fit = sq.quantile_regression(
            "Surv(entry, time, event) ~ x", data, taus=TWO_PHASE.taus, replicates=40, seed=seed
        )
        tables.append(fit.table()[["estimate", "lower", "upper"]])
    estimate, lower, upper = np.moveaxis(tables, 2, 0)
    assert_allclose(np.median(estimate, axis=0)[[1, 3]], [-6.81, -1.11], atol=0.1)
    assert np.mean((lower <= truth) & (truth <= upper)) > 0.9


def test_row_order_units_and_repeats_change_nothing():
    data = entered(WEIBULL, np.random.default_rng(2), 300).assign(w=np.arange(300) % 3 + 1)
    data[["entry", "time"]] = np.floor(4 * data[["entry", "time"]]) + np.array([0, 1])

    def table(data, unit=1, **options):
        formula = f"Surv(entry * {unit}, time * {unit}, event) ~ x + z"
        fit = sq.quantile_regression(formula, data, taus=[0.3, 0.6], replicates=40, **options)
        return fit.table()[["estimate", "std_error"]] / unit

    assert_allclose(table(data.iloc[::-1]), table(data), equal_nan=False)
    assert_allclose(table(data, 86_400), table(data), rtol=1e-6)
    assert_allclose(table(data, frequency_weights="w"), table(data.loc[data.index.repeat(data.w)]))


def test_the_summary_states_the_age_that_people_lived_to():
    data = sq.datasets.load("rotterdam").eval("exit = age + time / 365.25")
    formula = "Surv(age, exit, event) ~ chemotherapy"
    fit = sq.quantile_regression(formula, data, taus=[0.7, 0.9], replicates=0)
    curve = sq.kaplan_meier(formula, data).percentiles([0.7, 0.9])
    assert_allclose(fit.coefficients["Intercept"], curve["estimate"][:2])
    assert "event-free until entry begins, at 24" in " ".join(fit.notes())


def test_a_group_that_enters_later_is_named_with_a_remedy():
    data = entered(WEIBULL, np.random.default_rng(3), 800).query("x == 0 or entry > 3")
    notes = " ".join(sq.quantile_regression(LOGS, data, replicates=0).notes())
    assert "entry begins as late as 3.0" in notes
    renamed = LOGS.replace("entry", "age"), data.rename(columns={"entry": "age"})
    assert "pmax(age, " in " ".join(sq.quantile_regression(*renamed, replicates=0).notes())
    start = notes.partition("pmax(entry, ")[2].partition(")")[0]
    formula = LOGS.replace("entry", f"pmax(entry, {start})")
    again = sq.quantile_regression(formula, data.query(f"time > {start}"), replicates=0)
    assert "pmax" not in " ".join(again.notes()[:-1])


def test_the_later_start_suits_calendar_years_too():
    data = entered(WEIBULL, np.random.default_rng(3), 800).query("x == 0 or entry > 3")
    years = data.assign(entry=data["entry"] + 2000, time=data["time"] + 2000)
    fit = sq.quantile_regression("Surv(entry, time, event) ~ x", years, replicates=0)
    start = float(" ".join(fit.notes()).partition("pmax(entry, ")[2].partition(")")[0])
    assert 0 < start - years.query("x == 1")["entry"].min() < 0.1


def test_a_death_with_nobody_else_at_risk_gives_no_interval():
    """The curve of that group falls to zero, and no reweighting can move it."""
    data = entered(WEIBULL, np.random.default_rng(4), 400, earliest=1)
    data.loc[-1] = {"x": 1, "z": 0, "time": 0.5, "entry": 0.2, "event": True}
    fit = sq.quantile_regression("Surv(entry, time, event) ~ x", data, taus=0.5, replicates=50)
    assert_allclose(fit.coefficients.sum(axis=1), 0.5)
    assert fit.table()["lower"].isna().tolist() == [False, True]
    assert "An event at 0.5 comes with only 1 at risk" in " ".join(fit.notes())


@pytest.mark.parametrize("options", [{}, {"latest": 15, "tilt": 0.6}, {"earliest": 3, "latest": 8}])
def test_coarse_replicates_follow_the_full_ones_through_a_growing_risk_set(options):
    data = entered(WEIBULL, np.random.default_rng(0), 5000, **options)
    full, coarse = (
        sq.quantile_regression(LOGS, data, taus=[0.1, 0.5], replicates=60, resampling=way).table()
        for way in ("full", "coarse")
    )
    assert_allclose(coarse["std_error"], full["std_error"], rtol=0.15)


def test_coarse_replicates_survive_gaps_ties_and_tiny_groups():
    for seed in range(40):
        fit = sq.quantile_regression(
            GROUPS, staggered(seed), taus=[0.2, 0.6], replicates=10, resampling="coarse"
        )
        assert np.isfinite(
            fit.solution.replicates.values[:, fit.solution.estimate.identified()]
        ).all()
