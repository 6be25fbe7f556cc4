"""The joint model and the forest, which meet the part of the contract without coefficients."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from typer.testing import CliRunner

import survquant as sq
from survquant.cli.main import app
from survquant.forest.byte_ranks import Ranked, decode, encode

CLINICAL = "Surv(time, event) ~ z"


def first(result, metric="concordance"):
    return result.table().set_index("metric").loc[[metric]].iloc[0]


@pytest.fixture(scope="module")
def study(cohort, markers):
    data, new = cohort(150), cohort(120, 1)
    return data, markers(data, 60), new, markers(new, 60, 1)


@pytest.fixture(scope="module")
def joint(study):
    return sq.screen(CLINICAL, *study[:2], id="id").joint_model(2, splits=2)


def test_the_joint_model_predicts_and_validates_as_its_cox_model_does(study, joint):
    data, features, new, new_features = study
    names = list(joint.table().query("marker")["term"])
    wide, new_wide = data.join(features.T, on="id"), new.join(new_features.T, on="id")
    plain = sq.cox(" + ".join([CLINICAL, *(f"`{name}`" for name in names)]), wide)
    shuffled = new_features.iloc[::-1, ::-1]
    for ask in (
        lambda fit, *a, **k: fit.predict(*a, [0.5, 0.2], **k),
        lambda fit, *a, **k: fit.predict_survival(*a, [5, 2], **k),
        lambda fit, *a, **k: fit.validate(*a, **k).table(),
    ):
        expected = ask(plain, new_wide)["estimate"]
        np.testing.assert_allclose(ask(joint, new, features=shuffled)["estimate"], expected)
        np.testing.assert_allclose(ask(joint, new_wide)["estimate"], expected)
    curves = (fit.adjusted_curves("z").differences([2, 5]) for fit in (joint, plain))
    np.testing.assert_allclose(*(one["estimate"] for one in curves))


def test_a_marker_that_new_patients_lack_is_named(study, joint):
    new, features = study[2:]
    for given in (features.drop("g-0"), None):
        with pytest.raises(sq.InputError, match="'g-0'"):
            joint.validate(new, features=given)


def test_patients_without_markers_are_counted_and_left_out(study, joint):
    new, features = study[2:]
    result = joint.validate(new, features=features.iloc[:, 20:])
    assert result.sample.reasons == {"a covariate or marker missing": 20}
    assert_frame_equal(result.table(), joint.validate(new[20:], features=features).table())
    renamed = joint.validate(
        new[20:].rename(columns={"id": "sample"}), features=features, id="sample"
    )
    assert_frame_equal(result.table(), renamed.table())


def test_a_fold_chooses_the_markers_that_a_screen_of_its_patients_would(study, joint):
    data, features = study[:2]
    recipe, none = joint._recipe(None), np.empty(0)
    fold = recipe.refit(recipe.data[:90])
    direct = sq.screen(CLINICAL, data[:90], features, id="id").joint_model(2, splits=1)
    found = fold._prognosis(recipe.data[90:], recipe.features, np.array([4.0]), none)
    expected = direct.predict_survival(data[90:], 4, features=features)["estimate"]
    np.testing.assert_allclose(found.survival[:, 0], expected)


def test_a_signature_of_noise_validates_at_chance(cohort, markers):
    honest, apparent = [], []
    for seed in range(5):
        data = cohort(100, seed)
        noise = markers(data, 1_000, seed + 10)[1:]
        model = sq.screen("Surv(time, event) ~ 1", data, noise, id="id").joint_model(8, splits=1)
        honest.append(first(model.validate(repeats=1))["estimate"])
        apparent.append(first(model.validate(data, features=noise))["estimate"])
    assert min(apparent) > 0.68
    assert np.mean(honest) == pytest.approx(0.5, abs=0.06)


def test_a_real_marker_gains_over_the_clinical_model(study, joint):
    data, _, new, features = study
    clinical = sq.cox(CLINICAL, data)
    for result in (
        joint.validate(against=clinical),
        joint.validate(new, features=features, against=clinical),
    ):
        assert result.gain()["lower"][0] > 0
    with pytest.raises(sq.InputError, match="Leave features out"):
        clinical.validate(new, features=features)


def test_the_bootstrap_is_refused_where_it_would_flatter(study, joint):
    for model in (joint, sq.quantile_forest(CLINICAL, study[0], trees=10)):
        with pytest.raises(sq.InputError, match="to cross-validate"):
            model.validate(bootstrap=20)


@pytest.mark.parametrize("method", ["cox", "quantile-score"])
def test_a_saved_joint_model_gives_the_same_answers_and_holds_no_patient(study, method, tmp_path):
    data, features, new, new_features = study
    formula = "Surv(log(time), event) ~ z"
    model = sq.screen(formula, data, features, id="id", method=method).joint_model(2, splits=2)
    model.save(tmp_path / "model")
    (tmp_path / "pickle").write_bytes(pickle.dumps((model, model.validate(repeats=1))))
    saved, (pickled, resampled) = sq.load(tmp_path / "model"), sq.load(tmp_path / "pickle")
    assert first(resampled)["lower"] > 0.55
    assert "_chosen" not in vars(saved)
    for other in (saved, pickled):
        assert_frame_equal(other.table(), model.table(), check_dtype=False)
        assert_frame_equal(
            *(one.validate(new, features=new_features).table() for one in (other, model))
        )
    times = saved.predict(new, features=new_features, original_scale=True)["estimate"]
    logs = saved.predict(new, features=new_features)["estimate"]
    np.testing.assert_allclose(times, logs if method == "cox" else np.exp(logs))
    with pytest.raises(sq.InputError, match="new patients"):
        saved.validate()


def test_the_command_validates_and_predicts_from_files(study, joint, tmp_path, monkeypatch):
    data, _, new, features = study
    monkeypatch.chdir(tmp_path)
    joint.save("model")
    sq.cox(CLINICAL, data).save("clinical")
    new.to_csv("new.csv", index=False)
    features.to_csv("markers.csv")
    features[1:].to_csv("fewer.csv")

    def run(words):
        return CliRunner().invoke(app, words.split())

    given = "model new.csv --features markers.csv --times 3,6"
    assert run(f"validate {given} --out table.csv --plot plot.png").exit_code == 0
    expected = joint.validate(new, [3, 6], features=features).table()
    np.testing.assert_allclose(pd.read_csv("table.csv")["lower"], expected["lower"])
    assert "this_model" in run(f"validate {given} --against clinical --table gain --csv").output
    assert "high" in run(f"validate {given} --table risk-groups --groups 2").output
    assert run(f"predict {given} --id id --out predictions.csv").exit_code == 0
    assert pd.read_csv("predictions.csv")["estimate"].between(0, 1).sum() == 2 * len(new)
    refused = run("validate model new.csv --features fewer.csv")
    assert refused.exit_code
    assert "g-0" in refused.output


def test_decoded_ranks_keep_their_ranks():
    x = np.random.default_rng(0).normal(size=(500, 3)).round(2)
    x[:, 1], x[:, 2] = x[:, 1] > 0, x[:, 2].round()
    ranked = Ranked.of(x)
    np.testing.assert_array_equal(
        encode(decode(ranked.ranks, ranked.edges).T, ranked.edges), ranked.ranks
    )


def test_a_forest_validates_on_new_patients_and_by_folds(study):
    data, features, new, new_features = study
    forest = sq.quantile_forest(CLINICAL, data, features=features[:10], id="id", trees=100)
    result = forest.validate(new, times=[3, 12], features=new_features)
    assert result.table()["estimate"].notna().all()
    assert first(result)["lower"] > 0.55
    assert first(forest.validate(repeats=1))["lower"] > 0.55
    with pytest.raises(sq.InputError, match="'g-3'"):
        forest.validate(new, features=new_features.drop("g-3"))


def test_a_forests_adjusted_curve_is_the_mean_of_its_predictions(study):
    data = study[0]
    forest = sq.quantile_forest("Surv(log(time), event) ~ z", data, features=["x"], trees=50)
    curves = forest.adjusted_curves("z")
    means = [forest.predict_survival(data.assign(z=z), 2)["estimate"].mean() for z in (0, 1)]
    np.testing.assert_allclose(curves.at(2)["estimate"], means)
    np.testing.assert_allclose(forest.adjusted_curves("z", data=data).at(2)["estimate"], means)
    assert curves.at(1_000)["estimate"].isna().all()
    assert curves.restricted_mean_differences(8)["estimate"][0] < 0
    assert curves.percentile_differences(0.5)["estimate"][0] < 0
    assert curves.plot().axes[0].get_xlabel() == "time"


@pytest.mark.parametrize("model", ["cox", "quantile"])
def test_a_penalised_model_validates_by_folds_and_on_new_patients(study, model):
    data, features, new, new_features = study
    fit = sq.penalised(CLINICAL, data, features, id="id", model=model)
    for result in (fit.validate(folds=3, repeats=1), fit.validate(new, features=new_features)):
        assert first(result)["lower"] > 0.5  # better than chance
        assert not any("unscored" in note or "failed" in note for note in result.notes())
        assert result.sample.rows_dropped == 0


def test_hits_cannot_be_cross_validated_in_the_patients_who_chose_them(study):
    screen = sq.screen(CLINICAL, *study[:2], id="id")
    both, names = screen.data(3), screen.markers(3)
    hits, clinical = sq.cox(" + ".join([CLINICAL, *names]), both), sq.cox(CLINICAL, both)
    forest = sq.quantile_forest(CLINICAL, both, features=names, trees=5)
    for fit, rival in ((hits, None), (forest, None), (clinical, hits)):
        with pytest.raises(sq.InputError, match="A screen of these patients chose"):
            fit.validate(against=rival)
    assert first(clinical.validate(repeats=1))["estimate"] > 0.5
    narrowed = sq.screen(CLINICAL, *study[:2], id="id", keep=screen.top(9)["feature"])
    assert "the same 9 features" in repr(narrowed.joint_model(2, splits=1).validate(repeats=1))


def test_a_saved_joint_model_notices_markers_on_another_scale(study, joint, tmp_path):
    joint.save(tmp_path / "model")
    model, (new, features) = sq.load(tmp_path / "model"), study[2:]
    for shift in (0, 3):
        said = repr(model.validate(new, features=features + shift))
        notes = model.predict_survival(new, 1, features=features + shift)["note"]
        assert {"another scale" in text for text in (said, *notes)} == {shift > 0}


def test_the_command_cross_validates_among_the_features_of_a_file(study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data, features = study[:2]
    data.to_csv("data.csv", index=False)
    features.to_csv("ours.csv")
    features.iloc[:40, :40].to_csv("theirs.csv")
    words = "--id id --keep theirs.csv --penalty 0.1 --table cross-validate --times 1"
    ran = CliRunner().invoke(
        app, ["fit", "penalised", "data.csv", CLINICAL, "ours.csv", *words.split()]
    )
    assert "the same 40 features" in ran.output
    assert "concordance gain" in ran.output
