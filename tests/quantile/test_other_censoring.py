"""Quantile regression under delayed entry and interval censoring."""

import pickle

import numpy as np
import pandas as pd
import pytest

import survquant as sq
from studies.other_censoring import DESIGNS, accuracy, delayed_entry
from survquant.quantile import working_model


def table(formula, data, taus=(0.3, 0.6), **options):
    return sq.quantile_regression(formula, data, taus=taus, **options).table()


@pytest.mark.parametrize(
    ("design", "distribution"), [("delayed entry", "weibull"), ("mixed rows", "lognormal")]
)
def test_is_unbiased_and_covers(design, distribution):
    bias, covered, missing = accuracy(design, distribution, cohorts=80)
    assert np.abs(bias).max() < 0.2 + 2.5 / np.sqrt(80)  # the aim, plus the simulation's own error
    assert 0.92 < covered.mean() < 0.98
    assert missing == 0


def test_the_second_step_corrects_a_working_model_of_the_wrong_shape():
    """Effects that add days, with two humps in the errors, lie outside every working model."""
    random, n = np.random.default_rng(1), 6000
    x = random.integers(0, 2, n)
    errors = np.where(
        random.random(n) < 0.4, random.uniform(50, 150, n), random.uniform(400, 700, n)
    )
    time = errors + 120 * x
    visit = 40 * (np.ceil(time / 40 - (phase := random.random(n))) + phase)
    data = pd.DataFrame({"x": x, "lower": visit - 40, "upper": visit})
    found = table("Interval(lower, upper) ~ x", data, [0.2, 0.7])
    np.testing.assert_allclose(found.estimate, [100, 120, 550, 120], atol=10)


def test_percentiles_before_anyone_enters_are_not_reached():
    outcome, data, simulation = delayed_entry(3000, "weibull", 0, earliest=250)
    fit = sq.quantile_regression(f"{outcome} ~ x1 + x2", data, taus=[0.05, 0.6])
    found = fit.table()
    assert found.estimate[:3].isna().all()
    assert (
        abs(found.estimate[3:] - simulation.quantile_coefficients(0.6)) < 3 * found.std_error[3:]
    ).all()
    assert 0.1 < fit.min_tau < 0.35
    assert "two-step estimator for delayed entry" in repr(fit)
    assert "before the earliest entry" in repr(fit)


def test_percentiles_past_the_last_visit_are_not_reached_for_that_group_alone():
    _, data, _ = DESIGNS["visits"](1500, "weibull", 0)
    short = data.x1 == 1  # seen once, at day 300
    data.loc[short, "lower"] = np.where(data.true_time[short] > 300, 300, 0)
    data.loc[short, "upper"] = np.where(data.true_time[short] > 300, np.inf, 300)
    assert table("Interval(lower, upper) ~ x1", data, [0.7]).estimate.isna().tolist() == [
        False,
        True,
    ]


def test_plain_censoring_in_disguise_gets_the_exact_process(lung):
    data = lung.assign(zero=0, upper=lung.time.where(lung.event == 1))
    expected = table("Surv(log(time), event) ~ age + sex", data)
    for outcome in ("Surv(log(zero), log(time), event)", "Interval(log(time), log(upper))"):
        pd.testing.assert_frame_equal(table(f"{outcome} ~ age + sex", data), expected)
    left = table("Surv(time, event, side='left') ~ sex", data, [0.6])
    pd.testing.assert_frame_equal(table("Interval(upper, time) ~ sex", data, [0.6]), left)


@pytest.mark.parametrize(
    ("design", "outcome"),
    [
        ("delayed entry", "Surv(entry * {0}, time * {0}, event)"),
        ("mixed rows", "Interval(lower * {0}, upper * {0})"),
    ],
)
def test_row_order_units_and_repeats_change_nothing(design, outcome):
    data = DESIGNS[design](400, "weibull", 2)[1].assign(w=np.arange(400) % 3 + 1)
    formula, columns = f"{outcome.format(1)} ~ x1 + x2", ["estimate", "std_error"]
    expected = table(formula, data)[columns]
    assert expected.notna().all(axis=None)
    np.testing.assert_allclose(table(formula, data.iloc[::-1])[columns], expected, rtol=1e-7)
    in_seconds = table(f"{outcome.format(86400)} ~ x1 + x2", data)[columns]
    np.testing.assert_allclose(in_seconds / 86400, expected, rtol=1e-5)
    repeated = table(formula, data.loc[data.index.repeat(data.w)]).estimate
    np.testing.assert_allclose(table(formula, data, frequency_weights="w").estimate, repeated, 1e-4)


@pytest.mark.parametrize("family", ["Weibull", "log-normal", "log-logistic", "Fréchet"])
def test_working_model_derivatives(family):
    random = np.random.default_rng(0)
    x, lower = np.column_stack([np.ones(40), random.normal(size=40)]), random.normal(size=40) / 2
    upper = np.where(random.random(40) < 0.3, np.inf, lower + random.random(40))
    times, weights = (lower, upper, lower - random.random(40)), random.random(40)

    def at(parameters):
        model = working_model.WorkingModel(x, family, np.array([-0.5, 0, 0.5]), parameters)
        points = [model.at(time) for time in times]
        scores, information = working_model._derivatives(model, times, points, weights)
        value = weights @ np.log(working_model.mass(*points[:2]) / points[2].above)
        return np.append(value, weights @ scores), information

    centre = random.normal(size=5) / 10
    slopes = np.array([at(centre + h)[0] - at(centre - h)[0] for h in 1e-6 * np.eye(5)]) / 2e-6
    np.testing.assert_allclose(slopes[:, 0], at(centre)[0][1:], atol=1e-6)
    np.testing.assert_allclose(-slopes[:, 1:], at(centre)[1], atol=1e-6)


@pytest.mark.parametrize(
    "bounds",
    [
        ([1], [2]),
        ([1, 1, 1], [2, 2, 2]),
        ([0, 0, 1, 2], [0, 1, 2, 3]),
        ([0, 5, 0, 7], [1, None, 2, None]),
    ],
)
def test_degenerate_intervals_answer_or_refuse(bounds):
    data = pd.DataFrame(dict(zip(("lower", "upper"), bounds, strict=True)))
    try:
        fit = pickle.loads(
            pickle.dumps(sq.quantile_regression("Interval(lower, upper)", data, taus=0.5))
        )
    except sq.InputError as error:
        message = str(error)
    else:
        row = fit.table().iloc[0]
        assert 0 <= row.estimate <= 7 or row.note == "not reached"
        return
    assert "distinct times" in message
