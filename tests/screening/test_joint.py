import pickle

import numpy as np
import pandas as pd
import pytest

import survquant as sq
from studies.joint_null import METHODS, covariate_coverage, false_findings, joint_table
from survquant.screening.sample_splitting import aggregate, choose, draw_splits

FORMULA = "Surv(time, event) ~ x1"


@pytest.fixture
def study():
    """A cohort, and features of which the first, `HLA-A`, follows survival."""
    data = sq.simulate.cohort(120, 1, whole_days=True).data
    features = sq.simulate.features(120, 60).rename({"cg00000000": "HLA-A"})
    features.iloc[0] += 0.15 * np.log(data["true_time"].to_numpy())
    return data.assign(id=features.columns), features


def screen(data, features, formula=FORMULA, **options):
    return sq.screen(formula, data, features, id="id", **options)


def with_markers(data, features, names):
    formula = " + ".join([FORMULA, *(f"`{name}`" for name in names)])
    return formula, data.join(features.loc[list(names)].T, on="id")


def test_aggregation_by_hand():
    p_values = np.ones((40, 3))
    p_values[:1, 0], p_values[:4, 1], p_values[:, 2] = 1e-9, 0.001, 0.01
    np.testing.assert_allclose(aggregate(p_values), [1, 0.0399573, 0.0399573], rtol=1e-5)


@pytest.mark.parametrize("method", ["cox", "weighted-cox", "quantile-score"])
def test_estimates_are_the_ordinary_models(study, method):
    options = {"taus": [0.3]} if method == "quantile-score" else {}
    found = screen(*study, method=method, **options)
    table = found.joint_model(2, splits=5).table(level=0.9)
    model = {"cox": sq.cox, "weighted-cox": sq.weighted_cox}.get(method, sq.quantile_regression)
    fit = model(*with_markers(*study, found.top(2)["feature"]), **options).table(level=0.9)
    assert list(table["term"]) == list(fit["term"])
    np.testing.assert_allclose(
        table[["estimate", "naive_lower", "naive_upper"]], fit[["estimate", "lower", "upper"]]
    )
    assert table.query("marker and p_value <= 0.05")["term"].tolist() == ["HLA-A"]
    alone = model(*with_markers(*study, ["HLA-A"]), **options).table(level=0.9)[:-1]
    alone = alone.mask(alone["term"] == "Intercept", fit, axis=0)
    for column, outer in {"lower": np.minimum, "upper": np.maximum, "p_value": np.maximum}.items():
        np.testing.assert_allclose(table[column][:-2], outer(fit[column][:-2], alone[column]))
    assert table[["std_error", "lower", "upper"]][-2:].isna().all(axis=None)
    assert list(table["selected"].notna()) == list(table["marker"])


@pytest.mark.parametrize("method", ["cox", "quantile-score"])
def test_predictions_span_the_full_and_the_confirmed_model(study, method):
    options = {"taus": [0.3]} if method == "quantile-score" else {}
    found = screen(*study, method=method, **options)
    joint, model = found.joint_model(2, splits=5), sq.quantile_regression if options else sq.cox
    formula, wide = with_markers(*study, found.top(2)["feature"])
    fits = model(formula, wide, **options), model(*with_markers(*study, ["HLA-A"]), **options)
    for ask in (
        lambda fit: fit.predict(wide[:9], 0.3, level=0.8),
        lambda fit: fit.predict_survival(wide[:9], [300, 100]),
        lambda fit: fit.predict(),
    ):
        table, full, confirmed = map(ask, (joint, *fits))
        np.testing.assert_allclose(
            table[["estimate", "std_error", "naive_lower", "naive_upper"]],
            full[["estimate", "std_error", "lower", "upper"]],
        )
        np.testing.assert_allclose(table["lower"], np.minimum(full["lower"], confirmed["lower"]))
        np.testing.assert_allclose(table["upper"], np.maximum(full["upper"], confirmed["upper"]))
    gap, full, confirmed = (
        fit.adjusted_curves({"HLA-A": [1.2, 1.4]}).differences(300) for fit in (joint, *fits)
    )
    np.testing.assert_allclose(gap["estimate"], full["estimate"])
    moved = full["estimate"] - confirmed["estimate"]
    np.testing.assert_allclose(gap["std_error"], np.hypot(full["std_error"], moved), rtol=0.02)


def test_a_refit_screens_again(study):
    data, features = study
    options = {"per": "sd", "transform": "rank"}
    joint = screen(data[:80], features, **options).joint_model(2, splits=3, seed=4)
    pd.testing.assert_frame_equal(joint.refit().table(), joint.table())
    direct = screen(data[40:], features, "Surv(time, event) ~ 1", method="weighted-cox", **options)
    again = joint.refit(data[40:], "Surv(time, event) ~ 1", k=1, method="weighted-cox")
    pd.testing.assert_frame_equal(again.table(), direct.joint_model(1, splits=3, seed=4).table())


def test_samples_of_patients_who_were_not_selected_have_their_own_reason(study):
    data, features = study[0].assign(place=range(120))[3:], study[1]
    given = {"id": "id", "where": "place < 100"}
    found = screen(data, features, where="place < 100")
    for result in (
        found,
        sq.penalised(FORMULA, data, features, penalty=0.2, **given),
        sq.cluster_samples("Surv(time, event) ~ 1", data, features, **given),
        sq.quantile_forest(FORMULA, data, features=features, trees=5, **given),
    ):
        assert "Samples left out for matching no patient: 3." in result.notes()
        assert "their patient does not meet the condition: 20." in " ".join(result.notes())
    assert found.unmatched()["id"].tolist() == features.columns[:3].tolist()
    assert found.joint_model(1, splits=1).sample == found.sample


@pytest.mark.parametrize("per", ["sd", "iqr"])
def test_effects_are_in_the_screens_units(study, per):
    found = screen(*study, per=per)
    model = found.joint_model(1, splits=2)
    assert model.table()["estimate"].iloc[-1] == pytest.approx(found.top(1)["estimate"].item())
    assert f"per {model.per}." in found.notes()[0]
    assert "Concordance" not in repr(model)


def test_keeps_the_screens_entry_strata_and_weights(study):
    data, features = study
    data = data.assign(start=data["time"] // 4, w=1 + data.index % 3, m=features.iloc[0].to_numpy())
    formula, options = "Surv(start, time, event) ~ strata(x1)", {"sampling_weights": "w"}
    row = screen(data, features, formula, **options).joint_model(1, splits=3).table().iloc[0]
    expected = sq.cox(f"{formula} + m", data, **options).table().iloc[0]
    assert (row["estimate"], row["naive_upper"]) == pytest.approx(
        (expected["estimate"], expected["upper"])
    )


def test_p_value_is_that_of_separate_screens_and_fits(study):
    data, features = study
    found, p_values, picks = screen(data, features), [], []
    for split in draw_splits(found.inputs, 4, 7):
        assert sorted([*split.choosing, *split.testing]) == list(range(120))
        names = list(screen(data.iloc[split.choosing], features).top(2)["feature"])
        formula, rows = with_markers(data.iloc[split.testing], features, set(names) - {"HLA-A"})
        p_values.append(2 * screen(rows, features.loc[["HLA-A"]], formula).table()["p_value"])
        picks.append(names)
    table = found.joint_model(2, splits=4, seed=7).table().set_index("term")[1:]
    assert table.loc["HLA-A", "p_value"] == pytest.approx(aggregate(np.array(p_values))[0], 1e-4)
    assert list(table["selected"]) == [np.mean([n in one for one in picks]) for n in table.index]


@pytest.mark.parametrize("method", ["quantile-score", "quantile-adaptive"])
def test_one_pass_chooses_across_chunks(study, method):
    data = study[0]
    features, options = sq.simulate.features(120, 12_000), {"method": method, "taus": [0.2, 0.4]}
    formula = "Surv(time, event) ~ 1"
    inputs = screen(data, features, formula, **options).inputs
    splits = draw_splits(inputs, 2, 0)
    top = screen(data.iloc[splits[0].choosing], features, formula, **options).top(4)["feature"]
    fourth = [features.loc[[top[at]]].to_numpy() for at in (3, 7)]
    chosen = choose(inputs, splits, fourth, 4)
    assert list(features.index[chosen[0].ravel()]) == list(top[:8])
    assert (chosen[1] == -1).all()


def test_each_tau_has_its_own_markers_and_reasons(study):
    data, features = study
    data = data.assign(event=data["event"] * (data["time"] < 900))
    found = screen(data, features, method="quantile-score", taus=[0.2, 0.4, 0.95])
    model = pickle.loads(pickle.dumps(found.joint_model(2, splits=3)))
    table, top = model.table(), found.top(2).dropna(subset="tau")
    assert list(table["term"][table["marker"]]) == list(top["feature"])
    assert table["estimate"][table["tau"] == 0.95].isna().all()
    assert table["note"][table["tau"] == 0.95].str.contains("not reached").all()
    assert "3 random splits" in repr(model)


def test_row_order_and_files_do_not_matter(study, tmp_path):
    data, features = study
    features.iloc[:, ::-1].to_parquet(tmp_path / "features.parquet")
    first = screen(data, features).joint_model(3, splits=6)
    second = screen(data.sample(120, random_state=0), tmp_path / "features.parquet")
    pd.testing.assert_frame_equal(first.table(), second.joint_model(3, splits=6).table())


def test_repeated_gapped_and_awkwardly_named_markers(study):
    data, features = study
    features.iloc[0, :5] = np.nan
    features.iloc[1] = features.iloc[0]
    features = features.rename({"HLA-A": "time", "cg00000001": "a`b"})
    model = screen(data, features).joint_model(3, splits=6)
    table = model.table().set_index("term")
    assert table.loc["time'", "p_value"] < 0.05
    assert np.isnan(table.loc["a'b", "estimate"])
    assert "left out" in table.loc["a'b", "note"]
    assert any("5 rows dropped" in note for note in model.notes())


def test_halves_that_cannot_be_screened_choose_nothing(study):
    data, features = study
    model = screen(data.assign(x1=1 * (data.index == 3)), features).joint_model(1, splits=8)
    assert any("could not be screened" in note for note in model.notes())
    assert model.table()["selected"].iloc[-1] < 1


@pytest.mark.parametrize("method", METHODS)
def test_tiny_cohorts_give_no_finding(study, method):
    data, features = study
    found = screen(data[:6], features, "Surv(time, event) ~ 1", method=method)
    table = found.joint_model(8, splits=3).table()
    assert (table["p_value"][table["marker"]] == 1).all()


def test_limits(study):
    with pytest.raises(sq.InputError, match="k must be"):
        screen(*study).joint_model(51)
    with pytest.raises(sq.InputError, match="splits must be"):
        screen(*study).joint_model(splits=0)


@pytest.mark.parametrize("method", ["cox", "quantile-score"])
def test_holds_its_level_where_naive_intervals_do_not(method):
    split, naive = false_findings(method, 8, splits=10)
    assert split <= 0.05 < naive


@pytest.mark.parametrize("method", METHODS)
def test_finds_a_strong_marker(method):
    planted = joint_table(method, 0, effect=1.0, splits=10).loc["planted"]
    assert planted["p_value"] < 0.01
    assert planted["selected"] > 0.7


def test_covariates_keep_their_coverage_beside_markers_that_are_noise():
    shown, naive = covariate_coverage(100)
    assert naive < 0.92 <= shown


def test_contrasts_tests_and_covariance_agree_with_the_table(study):
    model = screen(*study, per="sd").joint_model(2, splits=5)
    table = model.table().set_index("term")
    shared = ["estimate", "std_error", "lower", "upper", "naive_lower", "naive_upper"]
    for term in table.index:
        contrast = model.contrast({term: 1})
        np.testing.assert_allclose(contrast[shared].iloc[0], table.loc[term, shared].astype(float))
    assert (
        model.contrast({"HLA-A": 1, "x1": 1})[["p_value", "hazard_ratio_lower"]]
        .isna()
        .all(axis=None)
    )
    np.testing.assert_allclose(model.term_tests()["p_value"], table["p_value"])
    spread = study[1].loc["HLA-A"].std()
    naive = model.naive_fit().covariance
    assert model.covariance.loc["HLA-A", "x1"] == pytest.approx(naive.loc["HLA-A", "x1"] * spread)
    assert "ignore" in model.dose_response("HLA-A").notes()[-1]
    labels = [label.get_text() for label in model.plot().axes[0].get_yticklabels()]
    assert labels[:2] == ["x1", "HLA-A *"]


def test_each_percentiles_model_answers_for_its_own_markers(study, tmp_path):
    data, features = study
    data = data.assign(old=np.arange(len(data)) % 3 == 0)
    found = screen(data, features, "Surv(time, event) ~ x1 * old", method="quantile-adaptive")
    found.joint_model(2, splits=2).save(tmp_path / "joint.survquant")
    model = sq.load(tmp_path / "joint.survquant")
    table = model.table()
    tens, ones = model.contrast({"x1": 10}), table.query("term == 'x1'")
    np.testing.assert_allclose(tens[["estimate", "lower"]], 10 * ones[["estimate", "lower"]])
    assert list(model.term_tests().groupby("tau").size()) == [5, 5]
    assert model.covariance.loc[(0.2, "x1"), 0.5].isna().all()
    assert (
        "ignore"
        in model.interaction(
            "x1", "old", tau=0.5, data=found.data(2).rename(columns={"HLA_A": "HLA-A"})
        ).notes()[0]
    )
    pd.testing.assert_frame_equal(
        model.predict(found.data(2)), model.predict(found.data(2), features=features)
    )
    with pytest.raises(sq.InputError, match="Give tau"):
        model.naive_fit()
