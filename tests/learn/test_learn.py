import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder

import survquant as sq
from survquant.learn import (
    CoxRegressor,
    ForestRegressor,
    QuantileRegressor,
    ScreenSelector,
    concordance,
    explained_loss,
)

MODELS = [QuantileRegressor(), CoxRegressor(), ForestRegressor(trees=40)]


@pytest.fixture
def data():
    return sq.simulate.cohort(300, 3).data


def split(data):
    return data.filter(regex=r"^x"), data[["time", "event"]]


def test_the_quantile_model_is_the_formulas(data):
    X, y = split(data)
    model = QuantileRegressor(tau=0.3, log_time=True).fit(X, y)
    fit = sq.quantile_regression("Surv(log(time), event) ~ x1 + x2 + x3", data, taus=0.3)
    np.testing.assert_allclose([model.intercept_, *model.coef_], fit.table()["estimate"])
    np.testing.assert_allclose(model.predict(X), fit.predict(X, original_scale=True)["estimate"])


def test_the_cox_model_is_the_formulas(data):
    X, y = split(data)
    data["weight"] = np.arange(len(data)) % 3
    model = CoxRegressor().fit(X, y, sample_weight=data["weight"])
    fit = sq.cox("Surv(time, event) ~ x1 + x2 + x3", data, sampling_weights="weight")
    np.testing.assert_allclose(model.predict(X), X @ fit.table()["estimate"].to_numpy())
    assert model.score(X, y, data["weight"]) == pytest.approx(fit.concordance)
    curves = fit.predict_survival(X, [500, 100])["estimate"]
    np.testing.assert_allclose(model.predict_survival(X, [500, 100]).ravel(), curves)


def test_the_forests_percentile_lies_on_its_curve(data):
    X, y = split(data)
    X = X.copy()
    X.iloc[0, 1] = np.nan
    model = ForestRegressor(tau=0.3, trees=40).fit(X, y)
    (time,) = model.predict(X[:1])
    ((before, after),) = model.predict_survival(X[:1], [time - 1e-6, time])
    assert before > 0.7 >= after - 1e-9


def test_scores_by_hand():
    X, y = [[0], [0], [0], [1], [1], [1]], [[1, 1], [2, 1], [6, 1], [4, 1], [8, 1], [9, 1]]
    model = QuantileRegressor().fit(X, y)
    # The medians 2 and 8 leave distances that add up to 10, and the overall 4 leaves 16.
    assert model.score(X, y) == pytest.approx(1 - 10 / 16)
    # Of 15 pairs, 8 are in order and 6 are tied.
    assert concordance(model, X, y) == pytest.approx(11 / 15)


@pytest.mark.parametrize(
    "estimator", [*MODELS, ScreenSelector(2)], ids=lambda one: type(one).__name__
)
def test_every_form_of_y_gives_the_same_fit(data, estimator):
    X, y = split(data)
    record = np.array(
        list(zip(y["event"], y["time"], strict=True)), [("dead", "?"), ("days", "f8")]
    )
    forms = [y.to_numpy(), record, y[["event", "time"]], pl.from_pandas(y), y.to_numpy().tolist()]
    use = "predict" if hasattr(estimator, "predict") else "transform"
    with pytest.raises(NotFittedError):
        getattr(estimator, use)(X.to_numpy())
    expected = getattr(pickle.loads(pickle.dumps(clone(estimator).fit(X, y))), use)(X)
    for form in forms:
        np.testing.assert_array_equal(getattr(clone(estimator).fit(X, form), use)(X), expected)


@pytest.mark.parametrize("scoring", [concordance, explained_loss])
def test_one_search_compares_all_three_models(scoring):
    X, y = split(sq.simulate.cohort(900, 3).data)
    pipeline = Pipeline([("select", ScreenSelector(3)), ("model", CoxRegressor())])
    search = GridSearchCV(pipeline, {"model": MODELS}, scoring=scoring, cv=3, error_score="raise")
    chance = 0.5 * (scoring is concordance)
    assert search.fit(X, y).cv_results_["mean_test_score"].min() > chance + 0.02
    assert search.score(X, y) == scoring(search, X, y)


@pytest.mark.parametrize("method", ["cox", "weighted-cox", "quantile-score", "quantile-adaptive"])
def test_the_selector_finds_the_signal(method):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.standard_normal((200, 60))).add_prefix("gene")
    time = np.exp(X["gene7"] - X["gene41"] + 0.3 * random.standard_normal(200))
    X["gene3"], X.loc[0, "gene7"] = 1.0, np.nan
    y = np.column_stack([time, random.random(200) < 0.8])
    selector = ScreenSelector(2, method=method).fit(X, y)
    assert selector.get_feature_names_out().tolist() == ["gene7", "gene41"]
    assert set(np.argsort(selector.pvalues_)[:2]) == {7, 41}
    assert selector.set_params(k=100).fit(X, y).transform(X).shape == (200, 59)


def test_the_default_score_tunes_the_number_of_features():
    random = np.random.default_rng(0)
    X = random.standard_normal((200, 100))
    y = np.column_stack(
        [np.exp(X[:, :3].sum(axis=1) / 2 + random.standard_normal(200) / 2), [1] * 200]
    )
    pipeline = make_pipeline(ScreenSelector(), QuantileRegressor(log_time=True))
    search = GridSearchCV(pipeline, {"screenselector__k": [1, 3, 40]}).fit(X, y)
    assert search.best_params_ == {"screenselector__k": 3}


def test_selection_inside_folds_performs_at_chance_on_null_data():
    inside, outside = [], []
    for seed in range(10):
        y = sq.simulate.cohort(100, 0, seed=seed).data[["time", "event"]]
        X = sq.simulate.features(100, 1_000, seed=seed).to_numpy().T
        inside += [*cross_val_score(make_pipeline(ScreenSelector(5), CoxRegressor()), X, y)]
        outside += [*cross_val_score(CoxRegressor(), ScreenSelector(5).fit_transform(X, y), y)]
    assert np.mean(inside) == pytest.approx(0.5, abs=0.04)
    assert np.mean(outside) > 0.65


@pytest.mark.parametrize("model", MODELS[:2], ids=["quantile", "cox"])
def test_redundant_and_constant_columns_are_left_out(lung, model):
    encoder = make_column_transformer((OneHotEncoder(), ["sex"]), remainder="passthrough")
    X, y = lung[["sex", "age"]].assign(site=3.0), lung[["time", "event"]]
    pipeline = make_pipeline(encoder, clone(model)).fit(X, y)
    assert (pipeline[-1].coef_ != 0).tolist() == [True, False, True, False]
    assert concordance(pipeline, X, y) > 0.55
    assert np.ptp(clone(model).fit(X[["site"]], y).predict_percentile(X[["site"]])) == 0


def test_an_infinite_cox_coefficient_still_ranks_rows():
    X, y = [[0, 1], [0, 3], [0, 2], [1, 1], [1, 2]], [[1, 1], [2, 1], [3, 1], [4, 0], [5, 0]]
    risk = CoxRegressor().fit(X, y).predict(X)
    assert np.isfinite(risk).all()
    assert risk[:3].min() > risk[3:].max()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda y: y["time"], "two columns"),
        (lambda y: y.assign(more=1), "and not 3"),
        (lambda y: y.to_numpy()[:, ::-1], "time first"),
        (lambda y: y.assign(event=y["event"] + 1), "not 0 or 1"),
        (lambda y: y.assign(time=y["time"].where(y.index != 4)), "in row 4"),
        (lambda y: y.assign(event=0), "event"),
        (lambda y: y[1:], "but y has 299"),
    ],
)
def test_a_bad_target_is_refused(data, change, message):
    X, y = split(data)
    for estimator in (*MODELS, ScreenSelector()):
        with pytest.raises(sq.InputError, match=message):
            clone(estimator).fit(X, change(y))


def test_bad_settings_are_refused(data):
    X, y = split(data)
    with pytest.raises(sq.InputError, match="one number"):
        QuantileRegressor(tau=[0.2, 0.5]).fit(X, y)
    with pytest.raises(sq.InputError, match="Put a ScreenSelector"):
        CoxRegressor().fit(X[:3], y[:3])
    with pytest.raises(sq.InputError, match="sample_weight"):
        CoxRegressor().fit(X, y, sample_weight=-y["time"])
    with pytest.raises(sq.InputError, match="none of the columns: constant"):
        ScreenSelector().fit(X * 0, y)


def test_scikit_learn_is_optional():
    code = (
        "import sys; sys.modules['sklearn'] = None; import survquant as sq; sq.learn.CoxRegressor"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install '.[sklearn]'" in run.stderr


def test_the_forests_risk_is_finite_and_ordered_where_the_percentile_is_not_reached():
    random = np.random.default_rng(0)
    x = random.uniform(-2, 2, (1_500, 1))
    death = random.standard_exponential(1_500) / np.exp(x[:, 0] - 0.7)
    y = np.column_stack([np.minimum(death, 1), death < 1])
    model, new = sq.learn.ForestRegressor(trees=100).fit(x, y), np.array([[-1.8, -0.4, 1, 1.8]]).T
    risk, median = model.predict_risk(new), model.predict_percentile(new)
    assert np.isnan(median).tolist() == [True, True, False, False]
    assert np.isfinite(risk).all()
    assert (np.diff(risk) > 0).all()
    assert risk[2:].tolist() == (-median[2:]).tolist()


@pytest.mark.parametrize(
    "name", ["CoxRegressor", "QuantileRegressor", "ForestRegressor", "ScreenSelector"]
)
def test_the_same_labels_in_another_order_are_refused(name):
    data = sq.simulate.cohort(80).data
    x, y, weight = data[["x1", "x2"]], data[["time", "event"]], data["x1"] + 1
    model = getattr(sq.learn, name)().fit(x, y.set_axis(y.index + 1_000))
    calls = [model.fit]
    if name != "ScreenSelector":
        scores = sq.learn.concordance, sq.learn.explained_loss
        calls += [model.score, *(lambda *rows, s=score: s(model, *rows) for score in scores)]
    for call in calls:
        with pytest.raises(sq.InputError, match=r"y\.loc\[X\.index\]"):
            call(x, y.sort_values("time"))
        with pytest.raises(sq.InputError, match="X and sample_weight"):
            call(x, y, weight[::-1])


def test_the_quantile_models_risk_is_finite_for_groups_that_never_reach_the_percentile():
    random, group = np.random.default_rng(0), np.arange(900) % 3
    death = random.standard_exponential(900) / np.array([2, 0.4, 0.1])[group]
    x, y = np.eye(3)[group, 1:], np.column_stack([np.minimum(death, 1), death < 1])
    risk = sq.learn.QuantileRegressor().fit(x, y).predict_risk(x[:3])
    assert np.isfinite(risk).all()
    assert (np.diff(risk) < 0).all()


def test_penalised_folds_ignore_the_order_of_rows_that_differ_only_in_later_columns():
    cohort = sq.simulate.cohort(120, 6).data
    x = np.column_stack([np.zeros((120, 3)), cohort.filter(regex="^x")])
    y = np.column_stack([np.ceil(cohort["time"] / 400), cohort["event"]])
    forwards, backwards = (
        sq.learn.PenalisedCoxRegressor(folds=3).fit(x[::step], y[::step]) for step in (1, -1)
    )
    assert forwards.penalty_ == pytest.approx(backwards.penalty_)
    assert forwards.coef_ == pytest.approx(backwards.coef_, abs=1e-6)
