"""Screens of interactions and of one cause's Fine-Gray hazard."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import survquant as sq
from studies.screen_questions import IDS, Causes, Trial, p_values

N = 240


@pytest.fixture(scope="module")
def study():
    random = np.random.default_rng(1)
    x, values = random.normal(size=N), random.lognormal(size=(4, N))
    time, end = random.exponential(size=N) * np.exp(-0.5 * x), random.exponential(1.5, N)
    data = pd.DataFrame({"id": [f"p{at}" for at in range(N)], "x": x}).assign(
        arm=random.choice(["drug", "placebo"], N),
        three=random.choice(["A", "B", "C"], N),
        dose=random.choice([0, 10, 40], N),
        w=random.integers(1, 4, N),
        time=np.ceil(10 * np.minimum(time, end)),
        cause=np.where(time < end, random.integers(1, 3, N), 0),
        event=time < end,
        entry=random.random(N),
    )
    values[1, :30], values[2] = np.nan, values[2] > 2
    return data, pd.DataFrame(values, columns=data["id"]).rename(index=str)


def assert_equals_fits(result, model, formula, data, features, **options):
    for row, values in zip(result.table().itertuples(), features.to_numpy(), strict=True):
        fit = model(formula, data.assign(f=values), **options).table().iloc[-1]
        assert row.status == "ok"
        assert_allclose(
            [row.estimate, row.std_error], fit[["estimate", "std_error"]].to_list(), 1e-4
        )


@pytest.mark.parametrize(
    ("given", "column", "full", "options"),
    [
        ("x", "arm", "x + arm + f + f:arm", {}),
        ("1", "dose", "dose + f + f:dose", {"frequency_weights": "w"}),
        ("x + arm", "arm", "x + arm + f + f:arm", {"sampling_weights": "w"}),
        ("strata(arm)", "arm", "strata(arm) + f + f:arm", {}),
        ("factor(arm, ref='placebo')", "arm", "arm + f + f:factor(arm, ref='placebo')", {}),
    ],
)
def test_an_interaction_equals_cox_with_the_product(study, given, column, full, options):
    outcome = "Surv(entry, time, event)" if given == "x" else "Surv(time, event)"
    result = sq.screen(f"{outcome} ~ {given}", *study, id="id", interaction=column, **options)
    assert_equals_fits(result, sq.cox, f"{outcome} ~ {full}", *study, **options)


def test_a_weighted_interaction_equals_weighted_cox(study):
    formula = "Surv(time, event) ~ x + arm"
    result = sq.screen(formula, *study, id="id", interaction="arm", method="weighted-cox")
    assert_equals_fits(result, sq.weighted_cox, f"{formula} + f + f:arm", *study)
    assert "where arm is placebo, against drug" in str(result).replace("\n", " ")


def test_an_interaction_gives_the_likelihood_ratio_and_scales_by_the_features_spread(study):
    data, features = study
    row = sq.screen("Surv(time, event) ~ x", *study, id="id", interaction="dose", per="sd").table()
    f = features.iloc[0].to_numpy()
    fit = sq.cox("Surv(time, event) ~ x + dose + f + f:dose", data.assign(f=f / f.std(ddof=1)))
    assert_allclose(row["estimate"][0], fit.table()["estimate"].iloc[-1], 1e-6)
    tests = fit.term_tests("likelihood-ratio").set_index("term")
    assert_allclose(row["lr_p_value"][0], tests.loc["f:dose", "p_value"], 1e-5)


@pytest.mark.parametrize("method", ["cox", "quantile-score"])
def test_features_with_no_interaction_to_estimate_say_why(study, method):
    data, features = study
    drug, first = data["arm"] == "drug", features.iloc[0].to_numpy()
    rows = [np.ones(N), drug, np.where(drug, first, np.nan), np.full(N, np.nan)]
    odd = pd.DataFrame(np.array(rows, float), list("abcd"), features.columns)
    options = {"taus": [0.3]} if method != "cox" else {}
    table = sq.screen(
        "Surv(time, event) ~ x", data, odd, id="id", interaction="arm", method=method, **options
    ).table()
    assert list(table["status"]) == ["constant", "collinear", "collinear", "missing"]
    assert table["p_value"].isna().all()


def test_three_arms_are_refused_with_a_remedy_that_works(study):
    with pytest.raises(sq.InputError, match="compares two arms") as refusal:
        sq.screen("Surv(time, event) ~ x", *study, id="id", interaction="three")
    where = re.search(r'where="(.+?)"', str(refusal.value))[1]
    result = sq.screen("Surv(time, event) ~ x", *study, id="id", interaction="three", where=where)
    formula = "Surv(time, event) ~ x + three + f + f:three"
    assert_equals_fits(result, sq.cox, formula, *study, where=where)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"interaction": "arm", "method": "quantile-adaptive"}, "interaction does not apply"),
        ({"interaction": "arm", "ph_test": True}, "no ph_test with interaction"),
        ({"interaction": ["arm"]}, "one column"),
        ({"interaction": "absent"}, "absent"),
        ({"cause": 1, "method": "weighted-cox"}, "cause does not apply"),
        ({"cause": 7}, "No event has the cause 7"),
    ],
)
def test_questions_that_cannot_be_asked_are_refused(study, options, message):
    outcome = "cause" if "cause" in options else "event"
    with pytest.raises(sq.InputError, match=message):
        sq.screen(f"Surv(time, {outcome}) ~ x", *study, id="id", **options)


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("1", {}),
        ("x + strata(three)", {"frequency_weights": "w"}),
        ("x + offset(entry)", {"sampling_weights": "w"}),
    ],
)
def test_a_cause_equals_fine_gray(study, terms, options):
    formula = f"Surv(time, cause) ~ {terms}"
    result = sq.screen(formula, *study, id="id", cause=2, **options)
    assert_equals_fits(result, sq.fine_gray, f"{formula} + f", *study, cause=2, **options)
    counts = study[0]["w"] if "frequency_weights" in options else 1
    assert result.sample.events == ((study[0]["cause"] == 2) * counts).sum()


def test_a_cause_and_an_interaction_together_equal_fine_gray(study):
    data = study[0].assign(cause=study[0]["cause"].map({0: "alive", 1: "relapse", 2: "death"}))
    formula, options = "Surv(time, cause) ~ arm", {"cause": "relapse", "censored": "alive"}
    result = sq.screen(formula, data, study[1], id="id", interaction="arm", **options)
    assert_equals_fits(result, sq.fine_gray, f"{formula} + f + f:arm", data, study[1], **options)


def censored_by_site(n=600):
    random = np.random.default_rng(2)
    site, time = random.integers(0, 2, n), random.exponential(size=n)
    end = random.exponential(np.where(site, 0.3, 8))
    cause = np.where(time < end, 1 + (random.random(n) < 0.6), 0)
    data = pd.DataFrame({"time": np.minimum(time, end), "cause": cause, "site": site})
    return data.assign(id=[f"p{at}" for at in range(n)]), random.normal(size=(3, n))


def test_censoring_that_depends_on_a_covariate_gets_fine_grays_curves():
    data, values = censored_by_site()
    values[1, :50] = np.nan
    features, formula = pd.DataFrame(values, list("abc"), data["id"]), "Surv(time, cause) ~ site"
    result = sq.screen(formula, data, features, id="id", cause=1)
    assert "curve for each of 2 groups" in " ".join(result.notes())
    assert_equals_fits(result, sq.fine_gray, f"{formula} + f", data, features, cause=1)


def test_a_feature_that_only_predicts_censoring_is_no_hit():
    data, _ = censored_by_site(3_000)
    features = pd.DataFrame([1.0 * data["site"].to_numpy()], ["site"], data["id"])
    result = sq.screen("Surv(time, cause) ~ 1", data, features, id="id", cause=1)
    assert result.table()["p_value"][0] > 0.01
    assert_equals_fits(result, sq.fine_gray, "Surv(time, cause) ~ f", data, features, cause=1)


def test_features_that_predict_censoring_hold_the_5_percent_level():
    data, _ = censored_by_site(1_500)
    noise = np.random.default_rng(0).normal(size=(30, len(data)))
    features = pd.DataFrame(data["site"].to_numpy() + noise, columns=data["id"]).rename(index=str)
    result = sq.screen("Surv(time, cause) ~ 1", data, features, id="id", cause=1)
    assert (result.table()["p_value"] < 0.05).sum() <= 3


@pytest.mark.parametrize(
    "options",
    [{"interaction": "arm"}, {"interaction": "arm", "method": "quantile-score"}, {"cause": 1}],
)
def test_answers_ignore_the_order_of_rows_the_units_and_the_other_features(options):
    random = np.random.default_rng(3)
    design = Causes("normal", 1.0, "age") if "cause" in options else Trial("log-normal", 1.0)
    data, values = design.draw(random, 70)
    values[::7, :9] = np.nan
    features = pd.DataFrame(values, columns=IDS).rename(index=str)
    formula = f"Surv(time, {'cause' if 'cause' in options else 'event'}) ~ age"
    columns = ["feature", "p_value", "status"]
    whole = sq.screen(formula, data, features, id="id", **options).table()
    part = sq.screen(formula, data[::-1], 5 + 1e3 * features[20:], id="id", **options).table()
    expected = whole[whole["feature"].isin(part["feature"])].reset_index(drop=True)
    assert_frame_equal(part[columns], expected[columns], rtol=1e-3)


@pytest.mark.parametrize(
    ("method", "design", "features"),
    [
        ("cox", Trial("log-normal"), 500),
        ("cox", Trial("log-normal", 1.0, bent=True), 500),
        ("quantile-score", Trial("normal", 1.0), 40),
        ("cause", Causes("log-normal", 1.0, "age"), 500),
    ],
    ids=str,
)
def test_null_p_values_are_nominal(method, design, features):
    random = np.random.default_rng(4)
    found = np.concatenate([p_values(design, method, random, features) for _ in range(25)])
    assert 0.01 < np.mean(found < 0.05) < 0.08
    assert np.mean(found < 0.001) < 0.003


@pytest.mark.parametrize("method", ["cox", "quantile-score"])
def test_a_real_interaction_is_found_with_its_sign(method):
    data, values = Trial("normal", 0.5, product=1.5).draw(np.random.default_rng(5), 20)
    features = pd.DataFrame(values, columns=IDS).rename(index=str)
    options = {"taus": [0.5]} if method != "cox" else {}
    table = sq.screen(
        "Surv(log(time), event) ~ age",
        *(data, features),
        **{"id": "id", "interaction": "arm", "method": method, **options},
    ).table()
    assert table["p_value"].median() < 1e-3
    assert (np.sign(table["estimate"]) == (1 if method == "cox" else -1)).all()


@pytest.mark.parametrize("options", [{"interaction": "dose"}, {"cause": 1}])
def test_a_forest_of_hits_shows_the_screens_estimates(study, options):
    formula = f"Surv(time, {'cause' if 'cause' in options else 'event'}) ~ x"
    result = sq.screen(formula, *study, id="id", per="sd", **options)
    shown = result._hits(np.arange(4), None)._on_hazards()[0]
    assert_allclose(shown["estimate"], result.table()["estimate"], 1e-5)
    axes = result.plot("curves", k=1).axes[0]
    assert len(axes.get_legend().get_texts()) == (4 if "interaction" in options else 3)
    assert ("incidence" in axes.get_ylabel()) == ("cause" in options)
    assert ("effects" in result.plot_kinds) == ("interaction" in options)


def test_the_joint_model_of_a_cause_is_fine_grays_and_an_interaction_has_none(study):
    formula = "Surv(time, cause) ~ x"
    result = sq.screen(formula, *study, id="id", cause=2)
    model, data = result.joint_model(1, splits=2), result.data(1)
    fit = sq.fine_gray(f"{formula} + {result.markers(1)[0]}", data, cause=2)
    assert_allclose(model.table()["estimate"], fit.table()["estimate"])
    judged, expected = (
        one.validate(data, times=8, **more).table()["estimate"]
        for one, more in ((model, {"features": study[1]}), (fit, {}))
    )
    assert_allclose(judged, expected)
    with pytest.raises(sq.InputError, match=r"arm \* marker"):
        sq.screen("Surv(time, event) ~ x", *study, id="id", interaction="arm").joint_model()


@pytest.mark.parametrize(
    ("formula", "asked", "options"),
    [
        ("Surv(time, event) ~ arm", {"interaction": "arm"}, {"interaction": "arm"}),
        ("Surv(time, cause) ~ arm", {"cause": 1, "screen": "fine-gray"}, {"cause": 1}),
    ],
)
def test_a_report_asks_the_same_questions(study, formula, asked, options):
    data, given = study[0], {"id": "id", "transform": "log1p"}
    report = sq.analyze(
        formula, data, features=study[1], markers=0, replicates=50, **given, **asked
    )
    expected = sq.screen(formula, *study, per="sd", **given, **options).table()
    assert_allclose(report.tables["screen"]["p_value"], expected["p_value"])
    assert ("interaction with" in report.findings["Markers"][0]) == ("interaction" in asked)
    assert {"marker_curves", "marker_forest"} <= set(report.figures)
