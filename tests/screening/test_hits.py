import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import survquant as sq
from survquant.data.formula import parse_formula
from survquant.screening.added_terms import column_names

FORMULA = "Surv(time, event) ~ x1"


@pytest.fixture
def study():
    """A cohort, and features of which the first, `HLA-A`, follows survival."""
    data = sq.simulate.cohort(120, 2).data
    features = sq.simulate.features(120, 60).rename({"cg00000000": "HLA-A"})
    features.iloc[0] += 0.3 * np.log(data["true_time"].to_numpy())
    return data.assign(id=features.columns), features


def screen(data, features, formula=FORMULA, **options):
    return sq.screen(formula, data, features, id="id", **options)


def curves_of(axes):
    return [line for line in axes.lines if not line.get_label().startswith("_")]


def test_data_matches_each_patient_to_their_markers(study):
    data, features = study
    data.loc[3, "x1"] = np.nan
    shuffled = features.drop(columns="s7").sample(frac=1, axis=1, random_state=0)
    found = screen(data, shuffled, where="x2 < 1")
    both = found.data(3)
    expected = data.query("x2 < 1 and id != 's7'").dropna(subset="x1")
    pd.testing.assert_frame_equal(both.iloc[:, :-3].sort_index(), expected)
    assert list(both)[-3:] == found.markers(3) == ["HLA_A", *found.top(3)["feature"][1:]]
    np.testing.assert_array_equal(
        both.iloc[:, -3:].T, features.loc[found.top(3)["feature"], both["id"]]
    )
    fit = sq.cox(f"{FORMULA} + HLA_A", both)
    assert fit.table()["estimate"][1] == pytest.approx(found.top(1)["estimate"][0])
    assert fit.naming.coefficient("HLA_A") == "HLA-A"


def test_data_holds_every_taus_markers_unless_one_is_chosen(study):
    found = screen(*study, method="quantile-adaptive")
    top = found.top(5).replace({"HLA-A": "HLA_A"})
    assert sorted(found.markers(5)) == sorted(set(top["feature"]))
    assert found.markers(5, tau=0.2) == list(top.query("tau == 0.2")["feature"])


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.lists(
        st.text(max_size=4) | st.sampled_from(["in", "Time", "TRUE", "NA", "log"]),
        min_size=1,
        max_size=5,
    )
)
def test_any_names_become_distinct_terms(labels):
    names = column_names(labels, ["time"])
    assert list(parse_formula(f"~ {' + '.join(names)}").columns) == names
    assert "time" not in map(str.lower, names)


def test_a_pickle_holds_no_more_of_the_patients_than_the_screen_used(study, tmp_path):
    data, features = study
    features.to_csv(file := tmp_path / "features.csv")
    found = screen(data.assign(name="Private"), file)
    assert "name" in found.data(1)
    stored = pickle.dumps(found)
    assert b"Private" not in stored
    file.rename(moved := tmp_path / "moved.csv")
    again = pickle.loads(stored).data(1, features=moved)
    pd.testing.assert_frame_equal(again, found.data(1)[list(again)])


def test_curves_are_those_of_the_thirds_in_the_datas_units_and_words(study):
    data, features = study
    annotation = pd.DataFrame({"feature": ["HLA-A"], "gene": ["MHC"]})
    labelled = sq.with_labels(data, {"time": "Days"})
    found = screen(labelled, features, "Surv(log(time), event) ~ 1", annotation=annotation)
    figure = found.plot("curves", k=1)
    axes = figure.axes[0]
    assert (axes.get_title(), axes.get_xlabel()) == ("HLA-A (MHC)", "Days")
    assert "Selected as the best of 60" in figure.get_suptitle()
    third = pd.qcut(features.iloc[0].to_numpy(), 3, labels=False)
    for level, line in zip(range(3), curves_of(axes), strict=True):
        own = sq.kaplan_meier("Surv(time, event) ~ 1", data[third == level]).table()
        np.testing.assert_allclose(line.get_xydata()[-1], own[["time", "estimate"]].iloc[-1])
    renamed = found.with_labels({"HLA-A": "Antigen"})
    assert renamed.plot("effects", k=1).axes[0].get_title() == "Antigen"
    assert "Antigen" in [text.get_text() for text in renamed.plot("volcano").axes[0].texts]


@pytest.mark.parametrize(("cut", "groups"), [(np.sign, ["0", "1"]), (np.abs, ["Low", "High"])])
def test_equal_values_stay_in_one_group(study, cut, groups):
    data, features = study
    marker = features.iloc[:1]
    marker = cut((marker - marker.iloc[0].quantile(0.8)).clip(lower=0))
    marker.iloc[0, :5] = np.nan
    axes = screen(data, marker).plot("curves").axes[0]
    assert [line.get_label().partition(":")[0] for line in curves_of(axes)] == groups


def test_the_forest_has_coxs_intervals_per_sd(study):
    data, features = study
    axes = screen(data, features).plot("forest", k=1).axes[0]
    fit = sq.cox(f"{FORMULA} + scale(marker)", data.assign(marker=features.iloc[0].to_numpy()))
    limits = fit.table()[["hazard_ratio_lower", "hazard_ratio_upper"]].iloc[-1]
    np.testing.assert_allclose(axes.collections[0].get_segments()[0][:, 0], limits)
    assert axes.get_xlabel() == "Hazard ratio, per SD"


def test_a_binary_markers_effects_are_between_its_two_groups(study):
    data, features = study
    marker = (features.iloc[:1] > features.iloc[0].quantile(0.7)) * 5.0
    found = screen(data, marker, method="quantile-score", taus=0.3)
    taus, drawn = curves_of(found.plot("effects").axes[0])[0].get_data()
    both = found.data(1).eval("carrier = HLA_A / 5")
    fit = sq.quantile_regression(f"{FORMULA} + carrier", both, taus=taus, replicates=0).table()
    np.testing.assert_allclose(drawn, fit.query("term == 'carrier'")["estimate"])


@pytest.mark.parametrize("kind", ["curves", "effects", "forest"])
def test_frequency_weights_are_repeated_rows(study, kind):
    data, features = study
    data = data.assign(
        w=1 + (features.iloc[0].to_numpy() > 2.2), entry=data["time"] * data["x1"] / 9
    )
    copies = data.loc[data.index.repeat(data["w"])]
    repeated = features[copies["id"]].set_axis([f"r{at}" for at in range(len(copies))], axis=1)
    formula = "Surv(entry, time, event) ~ x2 + strata(x1)"
    screens = (
        screen(data, features, formula, frequency_weights="w"),
        screen(copies.assign(id=repeated.columns), repeated, formula),
    )
    first, second = (found.plot(kind, k=1).axes[0].lines[-1].get_xydata() for found in screens)
    np.testing.assert_allclose(first, second, rtol=1e-6)


def test_a_hit_that_repeats_a_covariate_leaves_the_others_their_plots(study):
    data, features = study
    features.iloc[1] = data["x1"].to_numpy()
    found = screen(data, features[:2], method="quantile-adaptive", taus=0.3)
    figure = found.plot("effects")
    assert [axes.get_title() for axes in figure.axes] == ["HLA-A"]
    assert "cg00000001" in figure.get_suptitle()
    assert "not estimable" in [text.get_text() for text in found.plot("forest").axes[0].texts]


def test_one_extreme_effect_does_not_flatten_the_volcano(study):
    data, features = study
    features = features.div(features.std(axis=1), axis=0)
    features.iloc[0] = features.iloc[1]
    usual = screen(data, features).plot("volcano").axes[0]
    features.iloc[5] *= 1e-6
    axes = screen(data, features).plot("volcano").axes[0]
    assert np.ptp(axes.get_xlim()) < 2 * np.ptp(usual.get_xlim())
    assert "▲ 1 off the scale" in [text.get_text() for text in axes.texts]


def test_a_count_that_looks_like_a_code_for_unknown_stays_in_the_models_of_the_hits():
    random = np.random.default_rng(0)
    counts = random.poisson(20, (5, 120)).astype(float)
    time = random.exponential(np.exp(-0.2 * (counts[0] - 20)))
    counts[0, time.argmin()] = 999
    ids = [f"s{at}" for at in range(120)]
    features = pd.DataFrame(counts, list("abcde"), ids)
    data = pd.DataFrame({"id": ids, "time": time, "event": 1})
    result = sq.screen("Surv(time, event) ~ 1", data, features, id="id")
    assert "a" in result.joint_model(2, splits=2).table()["term"].tolist()
    assert sq.cox("Surv(time, event) ~ a", result.data(1)).coefficients["a"] > 0
