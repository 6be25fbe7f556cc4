"""Dropout that depends on the confounders, against the same subjects with no dropout."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import survquant as sq

PROPENSITY, OUTCOME = "arm ~ frailty + noise", "Surv(time, event) ~ arm"


def cohort(size, dropout=1.0, along="frailty"):
    """Only the treated drop out selectively, so that the two arms' biases cannot cancel."""
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.standard_normal((size, 2)), columns=["frailty", "noise"])
    arm = 1 * (random.random(size) < special.expit(0.5 * data["frailty"]))
    whole = random.exponential(np.exp(0.3 * arm - data["frailty"]))
    end = np.minimum(random.exponential(1.5 * np.exp(-dropout * arm * data[along])), 3)
    event, kind = whole <= end, random.choice([1, 2], size)
    outcome = {"time": np.minimum(whole, end), "event": event, "cause": event * kind}
    return data.assign(arm=arm, whole=whole, kind=kind, site=np.arange(size) // 5, **outcome)


def weighted(call, formula, data, id=None, **options):
    weights = sq.propensity_weights(PROPENSITY, data, id=id)
    return call(formula, data, sampling_weights=weights, id=id, **options)


def as_known(call, formula, data, **options):
    """A column of weights is taken as it is."""
    known = data.assign(weight=sq.propensity_weights(PROPENSITY, data).weights)
    return call(formula, known, sampling_weights="weight", **options)


@pytest.mark.parametrize(
    ("call", "formula", "complete", "options", "ask"),
    [
        (sq.kaplan_meier, OUTCOME, "Surv(whole) ~ arm", {}, lambda fit: fit.differences(1)),
        (
            sq.cumulative_incidence,
            "Surv(time, cause) ~ arm",
            "Surv(whole, kind) ~ arm",
            {},
            lambda fit: fit.differences(1),
        ),
        (
            sq.quantile_regression,
            OUTCOME,
            "Surv(whole) ~ arm",
            {"taus": 0.5, "replicates": 0},
            lambda fit: fit.table()[1:],
        ),
    ],
)
def test_estimates_are_those_of_complete_follow_up(call, formula, complete, options, ask):
    data = cohort(20_000)
    truth = ask(as_known(call, complete, data, **options))["estimate"].to_numpy()
    fit = weighted(call, formula, data, **options)
    bias = ask(as_known(call, formula, data, **options))["estimate"] - truth
    assert (np.abs(ask(fit)["estimate"] - truth) < np.abs(bias) / 4).all()
    assert "Dropout depends on the risk" in repr(fit)


def test_half_of_the_cohort_may_leave_on_one_day():
    data = cohort(20_000)
    leaves = np.random.default_rng(1).random(len(data)) < special.expit(0.5 + data["frailty"])
    end = np.where(leaves, 0.3, 3)
    data = data.assign(time=np.minimum(data["whole"], end), event=data["whole"] <= end)
    truth, ignoring, allowing = (
        way(sq.kaplan_meier, formula, data).at(1)["estimate"]
        for way, formula in (
            (as_known, "Surv(whole) ~ arm"),
            (as_known, OUTCOME),
            (weighted, OUTCOME),
        )
    )
    assert (np.abs(allowing - truth) < np.abs(ignoring - truth) / 4).all()


@pytest.mark.parametrize(
    ("data", "formula"),
    [
        (cohort(2_000, dropout=0), OUTCOME),
        (cohort(2_000, along="noise"), OUTCOME),
        (cohort(2_000), f"{OUTCOME} + frailty"),
    ],
    ids=["unrelated", "related to no risk", "allowed for by the model"],
)
def test_harmless_dropout_changes_nothing(data, formula):
    fit = weighted(sq.cox, formula, data)
    assert fit.coefficients.to_numpy() == pytest.approx(
        as_known(sq.cox, formula, data).coefficients
    )
    assert "Dropout" not in repr(fit)


def test_a_baseline_table_ignores_dropout():
    data = cohort(600)
    tables = (
        way(sq.baseline_table, OUTCOME, data, terms="frailty") for way in (weighted, as_known)
    )
    pd.testing.assert_frame_equal(*(one.table() for one in tables))


@pytest.mark.parametrize("cluster", [None, "site"])
def test_order_units_and_split_rows_change_nothing(cluster):
    data = cohort(600).assign(person=range(600), start=0.0)
    fit = weighted(sq.cox, OUTCOME, data, cluster=cluster)
    assert "Dropout" in repr(fit)
    other = data[::-1].assign(time=data["time"] ** 2, frailty=1e3 * data["frailty"] + 1e6)
    late = data[data["time"] > 0.3].assign(start=0.3)
    early = data.assign(
        time=data["time"].clip(upper=0.3), event=data["event"] & (data["time"] < 0.3)
    )
    split = pd.concat([early, late], ignore_index=True)
    for same in (
        weighted(sq.cox, OUTCOME, other, cluster=cluster),
        weighted(sq.cox, "Surv(start, time, event) ~ arm", split, "person", cluster=cluster),
    ):
        pd.testing.assert_frame_equal(same.table(), fit.table(), rtol=1e-6)


def test_the_error_is_near_that_of_leaving_out_each_cluster():
    data = cohort(1_000).assign(site=np.arange(1_000) % 25)

    def survival(rows, **options):
        return weighted(sq.kaplan_meier, OUTCOME, rows, **options).at(1).iloc[1]

    left_out = [survival(data[data["site"] != site])["estimate"] for site in range(25)]
    error = survival(data, cluster="site")["std_error"]
    assert error == pytest.approx(np.std(left_out) * np.sqrt(24), rel=0.1)
