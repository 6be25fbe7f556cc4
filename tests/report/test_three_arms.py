"""A randomised trial of three arms, with strata, switches, subgroups and a delayed effect."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import survquant as sq

FORMULA = 'Surv(AVAL, CNSR == 0) ~ factor(TRTP, ref="Placebo") + strata(REGION)'


@pytest.fixture(scope="module")
def trial():
    rng, arm = np.random.default_rng(1), np.arange(450) % 3
    death = rng.weibull(np.where(arm == 2, 0.7, 1.4)) * np.take([12, 14, 24], arm)
    end = rng.uniform(15, 45, len(arm))
    data = pd.DataFrame({"AVAL": np.ceil(np.minimum(death, end)), "CNSR": 1 * (death > end)})
    data["TRTP"] = np.take(["Placebo", "Low", "High"], arm)
    data["TRTA"] = data["TRTP"].mask(data.index % 20 == 1, "Placebo")
    return data.assign(REGION=data.index % 2, SEX=rng.choice(["F", "M"], len(arm)))


@pytest.fixture(scope="module")
def report(trial):
    options = {"received": "TRTA", "subgroups": "SEX", "ties": "breslow", "replicates": 40}
    return sq.analyze(FORMULA, trial, exposure="TRTP", taus=[0.2, 0.5, 0.6], **options)


def test_a_ratio_that_changes_leaves_every_arm_its_percentiles(report):
    assert "appears to change over time" in report.findings["Cautions"][0]
    assert {"Analysis sets", "Subgroups"} <= set(report.findings)
    for arm in ("Low", "High"):
        starts = [" ".join(one.split()[:3]) for one in report.findings[f"TRTP: {arm} vs Placebo"]]
        assert starts == ["At the 20th", "At the median,", "At the 60th", "The hazard was"]


def test_a_trial_is_not_described_as_a_cohort(report):
    blocks = [block for section in report.sections for block in section.blocks]
    words = " ".join([repr(report), report.glosses, *(block.words for block in blocks)])
    assert not any(word in words.lower() for word in ("crude", "associat"))
    assert list(report.tables["models_cox"]["model"].unique()) == ["Unstratified", "Stratified"]
    assert "not a protocol's own analysis set, such as ADaM's PPROTFL" in words


def test_every_cox_model_takes_the_method_for_ties(report, trial):
    def estimates(data, ties="breslow"):
        return sq.cox(FORMULA, data, ties=ties).coefficients.to_numpy()

    sets, whole = report.tables["analysis_sets"]["estimate"], estimates(trial)
    assert not np.allclose(whole, estimates(trial, "efron"), rtol=1e-3)
    assert_allclose(report.tables["cox"]["estimate"], whole)
    assert_allclose(sets[:4], [*whole, *estimates(trial.query("TRTP == TRTA"))])
    women = report.tables["subgroups"].query("level == 'F'")["estimate"]
    assert_allclose(women, estimates(trial.query("SEX == 'F'")), rtol=1e-6)
    other = sq.trial_effects(
        FORMULA, trial, received="TRTA", ties="breslow", fit=sq.cox(FORMULA, trial)
    )
    assert_allclose(other.table()["estimate"], sets)
