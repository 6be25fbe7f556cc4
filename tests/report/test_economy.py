"""A report fits each of its models once, and gives a factor of many levels one line."""

import numpy as np
import pandas as pd
import pytest

import survquant as sq
from survquant.quantile.methods.exact import ExactProcess

FORMULA = "Surv(time, event) ~ age + sex"


@pytest.fixture(scope="module")
def lung():
    data = sq.datasets.load("lung")
    return data.assign(taken=data["sex"].where(np.arange(len(data)) % 9 > 0, "male"))


@pytest.mark.parametrize(
    ("formula", "options", "models"),
    [
        (FORMULA, {"taus": 0.5, "exposure": "sex", "received": "taken"}, 4),
        ("Surv(time, event) ~ rcs(age, 3) + sex", {"exposure": "age"}, 2),
    ],
)
def test_each_percentile_model_has_one_bootstrap(monkeypatch, lung, formula, options, models):
    """The models are the main one and the crude one, and then per protocol and as treated."""
    sizes, replicate = [], ExactProcess.replicate

    def counted(self, refit, taus, resampling, *more):
        sizes.append(resampling.replicates)
        return replicate(self, refit, taus, resampling, *more)

    monkeypatch.setattr(ExactProcess, "replicate", counted)
    sq.analyze(formula, lung, replicates=40, **options)
    assert [size for size in sizes if size] == [40] * models


@pytest.mark.parametrize("tau", [None, 0.5])
def test_a_trial_takes_a_fit_of_its_own_model_and_no_other(lung, tau):
    model = sq.cox if tau is None else sq.quantile_regression
    options = {"received": "taken", "tau": tau}
    expected = sq.trial_effects("Surv(time, event) ~ sex + age", lung, **options).table()
    fits = [model(FORMULA, lung), model("Surv(time, event) ~ sex", lung), model(FORMULA, lung[9:])]
    for fit in fits:
        found = sq.trial_effects("Surv(time, event) ~ sex + age", lung, **options, fit=fit)
        pd.testing.assert_frame_equal(found.table(), expected)
        assert (found._fits[0].model.formula == FORMULA) == (fit is fits[0])


def test_a_factor_of_many_levels_is_tested_and_exported_but_not_listed(lung):
    data = lung.assign(site=[f"place{at % 25:02}" for at in range(len(lung))])
    report = sq.analyze("Surv(time, event) ~ sex + site", data, taus=[0.2, 0.4], replicates=40)
    blocks = [block for section in report.sections for block in section.blocks]
    tables = {block.name: block for block in blocks if block.kind == "table"}
    assert tables["cox"].shown.iloc[-1, :2].tolist() == ["site", "(24 ratios)"]
    assert len(tables["cox"].data) == 25
    assert len(tables["percentile_regression"].shown) == 2
    assert "place" not in tables["percentile_regression"].words
    assert "There are 25 levels of site, with 9 to 10 rows each." in [one.words for one in blocks]
