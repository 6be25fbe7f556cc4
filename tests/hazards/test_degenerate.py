"""Tiny random data sets give an answer or an InputError, never a warning or another exception."""

from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd
import pytest

import survquant as sq

FORMULA = "Surv(time, cause == 1) ~ a + b"
MODELS = [
    partial(sq.cox, FORMULA),
    partial(sq.cox, FORMULA, firth=True),
    partial(sq.cox, FORMULA, time_effects={"b": "linear"}),
    partial(sq.cox, "Surv(start, time, cause == 1) ~ a + b + strata(s)", sampling_weights="w"),
    partial(sq.weighted_cox, FORMULA, variance="jackknife"),
    partial(sq.weighted_cox, FORMULA, weighting={"a": "ahr"}),
    partial(sq.fine_gray, "Surv(time, cause) ~ a + b + strata(s)", cause=1),
]


def tiny(seed):
    random = np.random.default_rng(seed)
    n = random.integers(3, 12)
    columns = {name: random.integers(0, 2, n) for name in "as"}
    columns |= {"time": random.integers(1, 7, n), "cause": random.choice([0, 1, 1, 2], n)}
    columns |= {"b": random.normal(size=n).round(1), "w": random.uniform(1, 3, n)}
    return pd.DataFrame(columns).assign(start=lambda rows: rows["time"] // 3)


@pytest.mark.parametrize("model", MODELS)
def test_tiny_data(model):
    fits = []
    for data in map(tiny, range(8)):
        with suppress(sq.InputError):
            fits.append((model(data), data))
    assert len(fits) >= 3
    for fit, data in fits:
        check_answers(fit, data)


def check_answers(fit, data):
    table = fit.table()
    assert (np.isfinite(table["std_error"]) == (table["note"] == "")).all()
    assert fit.notes()
    assert not fit.concordance > 1 + 1e-9
    for tests in (fit.global_tests(), fit.ph_test()):
        assert not (tests["statistic"] < 0).any()
    for kind in ("deviance", "dfbetas", "scaled-schoenfeld"):
        assert fit.residuals(kind).index.isin(data.index).all()
    for curves in (fit.predict_survival(data, [1, 4]), fit.average_survival(data, 3)):
        assert (curves["estimate"].between(0, 1) | (curves["note"] != "")).all()
    assert len(fit.predict(data)) == len(data)
    assert not (fit.baseline_hazard()["cumulative_hazard"] < 0).any()


def test_adjusted_curves_name_the_level_that_costs_their_intervals(lung):
    stage = np.where((lung.event == 0) & (lung.age < 45), "early", "late")
    data = lung.assign(stage=np.where((stage == "late") & (lung.age > 65), "other", stage))
    formula = "Surv(time, event) ~ sex + factor(stage, ref='late')"
    curves = sq.cox(formula, data).adjusted_curves("sex")
    assert curves.differences(365)["lower"].isna().all()
    assert any("leaves no intervals: 'stage[early]'" in note for note in curves.notes())
    mended = sq.cox(formula, data, where="stage != 'early'").adjusted_curves("sex")
    assert mended.differences(365)["lower"].notna().all()
