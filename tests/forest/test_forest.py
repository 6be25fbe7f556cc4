import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import survquant as sq
from studies.forest import DESIGNS, errors
from survquant.curves.event_counts import event_table
from survquant.forest.trees import grow_forest
from survquant.kernels.forest.grow import CHILD, COLUMN, START, STOP, THRESHOLD
from tests.losses import check_loss

MODEL = "Surv(time, event) ~ age + sex + ecog"

# R grf 2.6.1, survival_forest with 500 trees, on the cohorts of seeds 0 to 2 in studies/forest.py.
GRF_ERRORS = {
    "proportional hazards": [0.327, 0.259, 0.212],
    "crossing curves": [0.332, 0.234, 0.181],
    "2 of 1,000 features": [0.484, 0.467, 0.460],
}


@pytest.fixture(scope="module")
def lung():
    return sq.datasets.load("lung")


@pytest.fixture(scope="module")
def markers():
    """A cohort whose times depend on the first of 300 features."""
    matrix = sq.simulate.features(200, 300)
    time = np.exp(5 * matrix.iloc[0] + np.random.default_rng(0).normal(0, 0.3, 200))
    return pd.DataFrame({"id": matrix.columns, "time": time.to_numpy(), "age": range(200)}), matrix


def forest(formula, data, **options):
    return sq.quantile_forest(formula, data, **{"trees": 60, **options})


@pytest.mark.parametrize("design", DESIGNS)
def test_error_is_no_worse_than_that_of_grf(design):
    assert (errors(DESIGNS[design], range(3))["survquant"] <= GRF_ERRORS[design]).all()


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([90, 900]))
def test_predictions_are_kaplan_meier_with_the_forests_weights(seed, n):
    random = np.random.default_rng(seed)
    x, time = random.integers(0, 9, (n, 3)), random.integers(0, 12, n)
    weights = random.uniform(0.5, 2, n)
    grown = grow_forest(x, time, random.random(n) < 0.6, weights=weights, trees=7, leaf_size=6)
    (nodes, members, roots, _), data = grown.trees, grown.data
    mass, ranks = np.zeros(n), data.ranks[:, grown.places[0]]
    for node in roots[:-1]:
        while nodes[node, CHILD]:
            node = nodes[node, CHILD] + (ranks[nodes[node, COLUMN]] > nodes[node, THRESHOLD])
        rows = members[nodes[node, START] : nodes[node, STOP]]
        mass[rows] += data.weights[rows] / max(len(rows), 1)
    curve = event_table(data.time, data.event, mass)
    taus, times = [0.5, 0.1, 0.99], [data.time[mass > 0].max(), -1, 0, 2.5]
    assert_array_equal(grown.percentiles(x[:1], taus)[0], curve.percentiles(taus))
    assert_allclose(grown.survival(x[:1], times)[0], curve.survival_at(times), atol=1e-12)


def test_groups_get_their_own_curves_and_nothing_beyond_their_follow_up():
    data = pd.DataFrame({"time": np.tile(np.arange(1, 101), 2), "arm": np.repeat(["a", "b"], 100)})
    data["event"] = (data["arm"] == "a") | (data["time"] % 10 == 1)
    data.loc[data["arm"] == "b", "time"] *= 10
    fit = sq.quantile_forest("Surv(time, event) ~ arm", data)
    table = fit.predict({"arm": ["a", "b", None]}, [0.5])
    assert_allclose(table["estimate"], [50, np.nan, np.nan], atol=1)
    assert table["note"].tolist() == ["", "not reached", "a covariate is missing"]
    curves = fit.predict_survival({"arm": ["a", "b"]}, [25, 2000])
    assert_allclose(curves["estimate"], [0.75, 0, 0.99, np.nan], atol=0.01)
    assert "beyond" in curves["note"][3]
    with pytest.raises(sq.InputError, match="has not seen"):
        fit.predict({"arm": "c"})


def test_importance_follows_the_percentile_that_a_covariate_moves():
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.random((3000, 3)), columns=["early", "late", "noise"])
    rank = random.random(3000)
    data["time"] = rank + np.where(rank < 0.3, -0.5 * data["early"], (rank > 0.7) * data["late"])
    fit = forest("Surv(time + 1) ~ early + late + noise", data, taus=[0.1, 0.9], trees=200)
    assert fit.top(1)["term"].tolist() == ["early", "late"]
    relative = fit.table().pivot(index="term", columns="tau", values="relative")
    assert relative.loc["noise"].abs().max() < 0.1 * relative.max().min()


def test_noise_explains_nothing_out_of_bag_and_has_no_importance():
    explained, importance = [], []
    for seed in range(20):
        random = np.random.default_rng(seed)
        data = pd.DataFrame({"time": random.exponential(size=300), "x": random.random(300)})
        data["flag"], data["event"] = random.random((2, 300)) < 0.7
        fit = forest("Surv(time, event) ~ x + flag", data)
        explained.append(fit.out_of_bag_error()["explained"])
        importance.append(fit.table()["relative"])
    assert -0.04 < np.mean(explained) < 0
    assert np.abs(np.mean(importance, axis=0)).max() < 0.01


def test_out_of_bag_error_is_the_error_on_new_data():
    data, new = (sq.simulate.cohort(4000, 4, seed=seed).data for seed in (1, 2))
    fit = forest("Surv(time, event) ~ x1 + x2 + x3 + x4", data, horizon=1000, trees=100)

    def loss(rows, predicted):
        outcome = rows["time"].to_numpy(), rows["event"].to_numpy(bool)
        return check_loss(*outcome, predicted["estimate"].to_numpy(), fit.taus, horizon=1000)

    assert_allclose(fit.out_of_bag_error()["loss"], loss(data, fit.predict()))
    assert_allclose(fit.out_of_bag_error()["loss"], loss(new, fit.predict(new)), rtol=0.03)


def test_a_cluster_never_predicts_itself():
    random = np.random.default_rng(0)
    families = pd.DataFrame({"time": random.exponential(size=80), "x": random.random(80)})
    data = families.loc[families.index.repeat(20)].reset_index(names="family")
    leaky, sound = (forest("Surv(time) ~ x", data, cluster=name) for name in (None, "family"))
    assert leaky.out_of_bag_error()["explained"].min() > 0.2
    assert sound.out_of_bag_error()["explained"].max() < 0


def test_order_units_and_threads_change_nothing(lung, monkeypatch):
    fit = forest(MODEL, lung)
    monkeypatch.setenv("SURVQUANT_THREADS", "1")
    moved = lung.assign(time=lung["time"] / 7, age=lung["age"] * 1e-200)
    other = forest(MODEL.replace("age", "I(age * 1e200)"), moved.sample(frac=1, random_state=0))
    assert_allclose(other.table()["relative"], fit.table()["relative"], atol=1e-12)
    assert_allclose(7 * other.predict(moved)["estimate"], fit.predict(lung)["estimate"])
    assert not forest(MODEL, lung, seed=1).table().equals(fit.table())


def test_weights(lung):
    data = lung.assign(w=1 + lung["age"] % 3, same=2.001)
    counted = forest(MODEL, data, frequency_weights="w")
    assert_frame_equal(counted.table(), forest(MODEL, data.loc[data.index.repeat(data.w)]).table())
    assert len(counted.predict(taus=0.5)) == counted.sample.rows_used
    assert_frame_equal(
        forest(MODEL, data, sampling_weights="same").table(), forest(MODEL, data).table()
    )


def test_features_as_columns_as_a_matrix_and_as_a_file(markers, tmp_path):
    data, matrix = markers
    joined, formula = data.join(matrix.T, "id"), "Surv(time) ~ age"
    fit = forest(formula, joined, features=matrix.index)
    assert fit.top(1)["term"].tolist() == ["cg00000000"] * 2
    matrix.to_csv(tmp_path / "markers.csv")
    for source in matrix.iloc[:, ::-1], matrix.T, tmp_path / "markers.csv":
        matched = forest(formula, data, features=source, id="id")
        assert_frame_equal(matched.table(), fit.table())
    assert_frame_equal(matched.predict(data, features=matrix[::-1]), fit.predict(joined))
    assert matched.predict(data[:3], 0.5, features=matrix.iloc[:, 1:])["note"].tolist() == [
        "no features for this ID",
        "",
        "",
    ]
    with pytest.raises(sq.InputError, match="lacks 'cg00000000'"):
        matched.predict(data, features=matrix[1:])
    with pytest.raises(sq.InputError, match="Give features="):
        matched.predict(data)


def test_gaps_in_features_are_counted(markers):
    data, matrix = markers
    matrix = matrix.iloc[:20, 5:].copy()
    matrix.iloc[0, :10], matrix.iloc[1], matrix.iloc[2] = np.nan, np.nan, 1.0
    fit = forest("Surv(time) ~ 1", data, features=matrix, id="id", taus=0.5)
    assert "no features: 5." in repr(fit)
    assert "median: 205." in repr(fit)
    assert fit.table()["importance"][1:3].tolist() == [0, 0]
    assert fit.top(1)["term"][0] == "cg00000000"


@pytest.mark.parametrize(
    ("time", "event", "median"),
    [([0, 0, 0, 0], 1, 0), ([5, 5, 5, 5], [1, 1, 1, 0], 5), ([1, 2, 3, 4], [1, 0, 0, 0], np.nan)],
)
def test_degenerate_cohorts(time, event, median):
    fit = forest("Surv(time, event) ~ x", {"time": time, "event": event, "x": [1, 2, 3, 4]})
    assert_array_equal(fit.predict({"x": 2}, 0.5)["estimate"], median)
    assert "No tree could split" in repr(fit)


def test_a_percentile_that_nobody_reaches_has_no_importance():
    fit = forest("Surv(time, event) ~ age + extent", sq.datasets.load("colon"), taus=[0.2, 0.9])
    assert fit.table()["importance"].isna().tolist() == [False, False, True, True]
    assert "not reached" in fit.table()["note"][2]
    assert fit.plot().axes[1].texts[0].get_text() == "not reached"


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("Surv(time, event == 7) ~ age", {}, "no events"),
        ("Surv(time, event) ~ 1", {}, "at least one covariate"),
        ("Surv(time - 1, time, event) ~ age", {}, "takes Surv"),
        (MODEL, {"features": ["time"]}, "already uses"),
        (MODEL, {"features": ["karnovsky"]}, "Did you mean"),
        ("Surv(time) ~ age", {"features": ["sex"]}, "must hold numbers"),
        (MODEL, {"features": ["karnofsky"] * 2}, "Several features"),
        (MODEL, {"features": pd.DataFrame({"a": [1]})}, "id="),
        (MODEL, {"frequency_weights": "w"}, "sampling_weights="),
        (MODEL, {"trees": 0}, "trees must"),
        (MODEL, {"leaf_size": 0.5}, "leaf_size must"),
        (MODEL, {"horizon": 1e6}, "horizon"),
    ],
)
def test_faults_are_named(lung, formula, options, message):
    with pytest.raises(sq.InputError, match=message):
        forest(formula, lung.assign(w=1.5), **options)


def test_arrays_are_checked():
    x, time = np.ones((4, 2)), np.arange(4.0)
    with pytest.raises(sq.InputError, match="rows of 2 values"):
        grow_forest(x, time, time > 0).percentiles(np.ones((1, 3)), 0.5)
    with pytest.raises(sq.InputError, match="one finite time"):
        grow_forest(x, time[:3], time > 0)
    with pytest.raises(sq.InputError, match="two rows"):
        grow_forest(x[:1], time[:1], [True])


def test_pickling_and_plotting(lung):
    fit = forest("Surv(time, event) ~ `$a$` + sex", lung.rename(columns={"age": "$a$"}))
    assert_frame_equal(pickle.loads(pickle.dumps(fit)).predict(), fit.predict())
    axes = fit.plot(k=1).axes[0]
    best = fit.table().sort_values("relative").iloc[-1]["term"]
    assert [label.get_text() for label in axes.get_yticklabels()] == [best.replace("$", r"\$")]


def test_choosing_among_many_noise_features_does_not_flatter_the_error():
    data = sq.simulate.cohort(200, 0).data.join(
        sq.simulate.features(200, 2000).T.set_axis(range(200))
    )
    fit = forest("Surv(time, event) ~ 1", data, features=data.columns[-2000:], trees=200)
    assert fit.out_of_bag_error()["explained"].max() < 0.02


def test_a_large_cohort_stores_few_rows_in_each_tree_and_still_predicts():
    random = np.random.default_rng(0)
    x = random.random((30_000, 1))
    time = np.exp(x[:, 0] + 0.3 * random.standard_normal(len(x)))
    forest = grow_forest(x, time, np.ones(len(x), bool), trees=20)
    assert len(forest.trees.members) < 20 * 4_200
    medians = forest.percentiles(np.array([[0.2], [0.8]]), 0.5)
    np.testing.assert_allclose(np.log(medians), [[0.2], [0.8]], atol=0.08)


def test_trees_that_would_not_fit_in_memory_are_refused():
    x = np.arange(4_000.0)[:, None]
    with pytest.raises(sq.InputError, match="raise leaf_size"):
        grow_forest(x, x[:, 0], np.ones(len(x), bool), trees=20_000, leaf_size=1)


@pytest.mark.parametrize("log", ["log", "log10"])
def test_times_are_in_the_units_of_the_data_on_a_log_formula(log):
    lung = sq.datasets.load("lung")
    plain, logged = (
        sq.quantile_forest(f"Surv({time}, event) ~ age + sex", lung, trees=20)
        for time in ("time", f"{log}(time)")
    )
    times = [0, *lung["time"][:30]]
    assert_frame_equal(*(fit.predict_survival(lung[:5], times) for fit in (logged, plain)))
    assert_frame_equal(logged.predict(lung[:5], original_scale=True), plain.predict(lung[:5]))


def test_the_outcome_is_no_feature_under_another_case_of_its_name(lung):
    upper = lung[["time", "event", "age"]].rename(columns=str.upper)
    with pytest.raises(sq.InputError, match="'TIME', 'EVENT', which the formula already uses"):
        sq.quantile_forest("Surv(time, event) ~ 1", upper, features=list(upper))
    markers = upper.set_axis([f"P{at}" for at in range(len(upper))])
    with pytest.raises(sq.InputError, match="the outcome's 'TIME', 'EVENT'"):
        sq.penalised("Surv(time, event) ~ 1", upper.assign(id=markers.index), markers, id="id")
