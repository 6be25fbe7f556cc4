"""Validation with no new patients."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import survquant as sq
from survquant.hazards.cox import CoxResult
from survquant.inference.units import Units
from survquant.regression.fitted_regression import Regression
from survquant.regression.validation.observed import Observed, read_outcomes
from survquant.regression.validation.splits import Deck

FORMULA = "Surv(time, event) ~ x + z"
WAYS = [{"repeats": 2}, {"bootstrap": 20}]


def deck_of(fit, data):
    cohort = read_outcomes(fit, data, fit.named)
    return Deck.of(Observed.of(cohort, None), Units.of(cohort), [data])


@pytest.mark.parametrize("way", WAYS)
def test_only_the_seed_changes_the_answer(cohort, way, monkeypatch):
    data = cohort(120, whole=True)
    first = sq.cox(FORMULA, data).validate(**way).table()
    assert not sq.cox(FORMULA, data).validate(seed=1, **way).table().equals(first)
    monkeypatch.setenv("SURVQUANT_THREADS", "1")
    other = (
        data.sample(frac=1, random_state=1).reset_index(drop=True).assign(x=lambda d: d["x"] * 50)
    )
    assert_frame_equal(sq.cox(FORMULA, other).validate(**way).table(), first)


def test_folds_keep_clusters_whole_and_split_counted_rows(cohort):
    data = cohort(100)
    held = np.array(list(deck_of(sq.cox(FORMULA, data, cluster="site"), data).deal(4, 1, 0)))
    assert (held.sum(axis=0) == 1).all()
    assert data.assign(fold=held.argmax(axis=0)).groupby("site")["fold"].nunique().max() == 1
    counted = sq.cox(FORMULA, data, frequency_weights="count")
    subjects = np.array(list(deck_of(counted, data).deal(4, 1, 0))) * data["count"].to_numpy()
    assert subjects.max() == pytest.approx(1)
    assert np.ptp(subjects @ data["event"]) < 1.01


def test_held_out_scores_are_those_of_refits_made_by_hand(cohort):
    data = cohort(150).assign(event=1)
    fit, errors = sq.aft(FORMULA, data), []
    for held in deck_of(fit, data).deal(3, 2, 7):
        out = data[held > 0]
        survival = sq.aft(FORMULA, data[held == 0]).predict_survival(out, 4)["estimate"].to_numpy()
        errors += list(((out["time"] > 4) - survival) ** 2)
    table = fit.validate(times=4, folds=3, repeats=2, seed=7).table().set_index("metric")
    assert table["estimate"]["brier"] == pytest.approx(np.mean(errors))


@pytest.mark.parametrize(
    "options",
    [
        {"id": "id"},
        {"frequency_weights": "count"},
        {"sampling_weights": "count"},
        {"ties": "breslow"},
    ],
)
@pytest.mark.parametrize(
    ("asked", "tolerance"),
    [({"times": [2, 6.5, 99], "bootstrap": 6}, 1e-3), ({"times": [2, 6.5], "repeats": 1}, 1e-6)],
)
def test_compiled_refits_are_the_whole_call(cohort, options, asked, tolerance, monkeypatch):
    fit = sq.cox(FORMULA, cohort(120, whole=True), **options)
    with monkeypatch.context() as patch:
        patch.setattr(CoxResult, "refit", lambda *_, **__: pytest.fail("refitted"))
        fast = fit.validate(**asked).table()
    monkeypatch.setattr(CoxResult, "_recipe", Regression._recipe)
    assert_frame_equal(fast, fit.validate(**asked).table(), atol=tolerance)


@pytest.mark.parametrize("way", [{}, {"bootstrap": 60}])
def test_useless_terms_do_not_flatter_the_model(cohort, way):
    data = cohort(200)
    names = [f"u{at}" for at in range(20)]
    data[names] = np.random.default_rng(5).normal(size=(200, 20))
    fit, small = sq.cox(" + ".join([FORMULA, *names]), data), sq.cox(FORMULA, data)
    result = fit.validate(against=small, **way)
    assert fit.concordance > small.concordance
    assert result.gain()["estimate"][0] < 0
    assert result.table().set_index("metric")["estimate"]["calibration_slope"] < 0.85


def test_a_level_of_one_patient_and_a_condition_do_not_stop_the_folds(cohort):
    data = cohort(120).assign(
        kind=lambda d: np.where(d.index == 3, "rare", d["z"].map({0: "a", 1: "b"}))
    )
    result = sq.cox("Surv(time, event) ~ x + kind", data, where="site >= 0").validate(repeats=1)
    assert result.table()["estimate"].notna().all()
    assert any("1 of the rows went unscored" in note for note in result.notes())
    flagged = sq.cox("Surv(time, event) ~ x + I(kind == 'rare')", data).validate(repeats=1)
    assert any("1 of the 5 refits failed" in note for note in flagged.notes())


def test_models_of_different_rows_are_compared_on_those_they_share(cohort):
    data = cohort(120)
    data.loc[:19, "x"] = np.nan
    large, small = sq.cox(FORMULA, data), sq.cox("Surv(time, event) ~ z", data)
    gains = (
        large.validate(against=one, repeats=1).gain() for one in (small, small.refit(data[20:]))
    )
    assert_frame_equal(*gains)


def test_imputed_values_do_not_leak_the_outcome(cohort):
    data = cohort(200)
    data.loc[::2, "x"] = np.nan
    fit = sq.cox(FORMULA, sq.impute(FORMULA, data, 2))
    assert fit._recipe(None).data["x"].isna().sum() == 100
    result = fit.validate(repeats=1)
    assert not any("unscored" in note for note in result.notes())
    assert result.table()["lower"][0] > 0.55
    with pytest.raises(sq.InputError, match="imputes again"):
        sq.pool(fit.fits).validate()


def test_propensity_weights_are_estimated_again_in_each_fold(cohort):
    data, new = cohort(200), cohort(150, 1)
    fit = sq.cox(FORMULA, data, sampling_weights=sq.propensity_weights("z ~ count", data))
    weights = sq.propensity_weights("z ~ count", new)
    for result in (fit.validate(repeats=1), fit.validate(new, sampling_weights=weights)):
        assert result.table()["lower"][0] > 0.55
    assert "which these data lack" in fit.validate(new).notes()[0]


@pytest.mark.parametrize("effect", [0, 1])
def test_gaps_that_follow_the_outcome_leave_the_concordance_of_complete_data(effect):
    random, formula = np.random.default_rng(0), "Surv(time, event) ~ x"
    x = random.normal(size=1_500)
    data = pd.DataFrame({"time": random.exponential(np.exp(-effect * x)), "event": 1, "x": x})
    gaps = random.random(len(x)) < np.where(data["time"] < 0.5, 0.8, 0)
    imputed = sq.impute(formula, data.assign(x=data["x"].mask(gaps)), 2)
    whole, pooled = (sq.cox(formula, one).validate(repeats=1).table() for one in (data, imputed))
    assert pooled["estimate"][0] == pytest.approx(whole["estimate"][0], abs=0.03)
