"""What holds for both penalised models: features, invariances, saving and refitting."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest

import survquant as sq

MODELS = {
    "cox": partial(sq.penalised, "Surv(time, event) ~ age", id="id"),
    "quantile": partial(
        sq.penalised, "Surv(log(time), event) ~ age", id="id", model="quantile", taus=[0.2, 0.42]
    ),
}
same = partial(pd.testing.assert_frame_equal, check_exact=True)
close = partial(pd.testing.assert_frame_equal, rtol=1e-3, atol=1e-4)


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    return MODELS[request.param]


@pytest.fixture(scope="module")
def fit(model, study):
    return model(*study)


def test_row_order_orientation_and_threads_change_nothing(model, study, fit, monkeypatch):
    data, features = (part.sample(frac=1, random_state=at) for at, part in enumerate(study))
    monkeypatch.setenv("SURVQUANT_THREADS", "1")
    other = model(data, features.T)
    same(other.table(), fit.table())
    same(other.tuning(), fit.tuning())


def test_units_and_origins_change_only_the_effects_per_unit(model, study, fit):
    data, features = study
    other = model(data.assign(time=data["time"] * 7), features * 1e30 + 1e37)
    ours, theirs = (one.table().query("kind != 'term'") for one in (fit, other))
    assert other.penalty == pytest.approx(fit.penalty, rel=1e-4)
    np.testing.assert_allclose(theirs["estimate"] * 1e30, ours["estimate"], 1e-3, 1e-4)


def test_frequency_weights_are_repeated_rows(model, study):
    data, features = study
    copies = data.loc[data.index.repeat(data["count"])]
    ids = [f"copy{at}" for at in range(len(copies))]
    repeated = model(copies.assign(id=ids), features.loc[copies["id"]].set_axis(ids), penalty=0.25)
    close(model(data, features, frequency_weights="count", penalty=0.25).table(), repeated.table())


def test_gaps_take_the_mean_of_the_training_rows_alone(model, study):
    data, features = study
    holed = features.mask(np.random.default_rng(0).random(features.shape) < 0.1)
    training, means = data.head(100), holed.head(100).mean()
    holed.iloc[100:] += 50
    filled = model(training, holed.fillna(means), penalty=0.2)
    fit = model(data, holed, penalty=0.2).refit(training)
    close(fit.table(), filled.table())
    new = data.head(20)
    found, expected = (
        fit.predict(new, features=holed),
        filled.predict(new, features=holed.fillna(means)),
    )
    close(found.drop(columns="note"), expected.drop(columns="note"))


def test_refitting_tunes_again_without_the_file(model, study, tmp_path):
    data, features = study
    features.rename_axis("id").to_csv(path := tmp_path / "features.csv")
    fit = model(data, path)
    path.unlink()
    again = fit.refit(data.tail(110))
    assert again.penalty != fit.penalty
    close(again.table(), model(data.tail(110), features).table())


def test_refitting_to_other_patients_reads_their_features(model, study, fit):
    fewer = model(study[0].head(80), study[1])
    close(fewer.refit(study[0]).table(), fit.table())
    with pytest.raises(sq.InputError, match="Give features="):
        pickle.loads(pickle.dumps(fewer)).refit(study[0])


def test_markers_come_from_columns_or_a_matrix(study, fit):
    new, features = study[0].head(12), study[1]
    expected = fit.predict(new.join(features, on="id"))
    close(fit.predict(new, features=features.T.iloc[::-1, ::-1]), expected)
    close(fit.predict(fit.with_markers().head(12)), expected)
    stranger = fit.predict(new.assign(id=new["id"].replace("p3", "nobody")), features=features)
    assert set(stranger.loc[stranger["note"] == "no marker has a value", "row"]) == {3}


def test_a_marker_that_new_data_lack_is_named(study, fit):
    new, features = study[0].head(12), study[1]
    for fewer in (features.drop(columns="g1"), features.assign(g1=np.nan)):
        with pytest.raises(sq.InputError, match=r"1 of the model's \d+ markers: 'g1'"):
            fit.predict(new, features=fewer)
        with pytest.raises(sq.InputError, match="'g1'"):
            fit.predict_survival(new.join(fewer, on="id"), 30)


def test_filled_gaps_and_another_scale_are_not_passed_in_silence(study, fit):
    data, features = study
    assert (
        not fit.predict_survival(data, 30, features=features)["note"].str.contains("marker").any()
    )
    notes = " ".join(fit.validate(data, features=features).notes())
    assert "scale" not in notes
    assert "Gaps" not in notes

    holed = features.copy()
    holed.loc["p1", fit.markers[:2]] = np.nan
    table = fit.predict_survival(data.head(3), [20, 30], features=holed)
    filled = table["note"] == f"2 of {len(fit.markers)} markers filled by the mean"
    assert table.loc[filled, "row"].tolist() == [1, 1]
    assert f"mean: 2 of {150 * len(fit.markers):,} values" in repr(
        fit.validate(data, features=holed)
    )

    table = fit.predict_survival(data.head(3), 0, features=features + 100)
    assert table["note"].str.contains("check its scale").all()
    for other in (features + 8, features.mean() + (features - features.mean()) / 10):
        assert "may be on another scale" in repr(fit.validate(data, features=other))


def test_pickled_adjusted_curves_open(fit, tmp_path):
    curves = fit.adjusted_curves({"age": [50, 70]})
    (path := tmp_path / "curves.pickle").write_bytes(pickle.dumps(curves))
    same(sq.load(path).at([10, 50]), curves.at([10, 50]))


def test_a_level_with_one_event_stops_no_fold_or_half(make_study):
    """Without that event, the level's hazard ratio is infinite."""
    data, features = make_study(80, 60)
    early = [data.query("event == 1")["time"].idxmax(), *data.query("event == 0").index[:8]]
    data = data.assign(site=data["site"].mask(data.index.isin(early), "0"))
    fit = sq.penalised("Surv(time, event) ~ age + site", data, features, id="id", folds=5)
    assert fit.stability(200).set_index("term").loc["g0", "selected"] > 0.5
    for model in (fit, sq.cox(fit.formula, data)):
        assert "1 of the 3 refits a hazard ratio was infinite" in repr(
            model.validate(folds=3, repeats=1)
        )


def test_ranks_need_their_source_only_for_new_patients(study, tmp_path):
    data, features = study
    features.rename_axis("id").to_csv(path := tmp_path / "features.csv")
    fit = MODELS["cox"](data, path, transform="rank", penalty=0.3)
    path.unlink()
    assert fit.validate(folds=2, repeats=1).table()["estimate"][0] > 0.6

    stored = pickle.loads(pickle.dumps(fit.refit(features=features)))
    with pytest.raises(sq.InputError, match="Give features= to refit"):
        stored.refit().predict(data, features=features)
    assert (
        stored.refit(features=features).predict(data, features=features)["estimate"].notna().any()
    )


def test_saved_and_pickled_models_answer_the_same(study, fit, tmp_path):
    new = fit.with_markers().head(30)
    fit.save(tmp_path / "model.survquant")
    (tmp_path / "model.pickle").write_bytes(pickle.dumps(fit))
    for name in ("model.survquant", "model.pickle"):
        loaded = sq.load(tmp_path / name)
        assert repr(loaded) == repr(fit)
        for ask in (
            lambda one: one.table(),
            lambda one: one.path(),
            lambda one: one.tuning(),
            lambda one: one.predict(study[0], features=study[1]),
            lambda one: one.predict_survival(new, [10, 50]),
            lambda one: one.adjusted_curves({"g0": [0, 1]}, data=new).table(),
        ):
            same(ask(loaded), ask(fit))
    same(loaded.refit().table(), fit.table())


def test_a_pickle_leaves_out_a_large_frame_of_features(make_study):
    data, features = make_study(100, 11_000)
    fit = MODELS["cox"](data, features, penalty=0.4)
    stored = pickle.dumps(fit)
    assert len(stored) < 500_000
    assert "of 11,000 features" in repr(pickle.loads(stored))
    with pytest.raises(sq.InputError, match="Give features="):
        pickle.loads(stored).refit()
    same(pickle.loads(stored).refit(features=features).table(), fit.table())


def test_repeated_and_clashing_names_stay_apart(study):
    data, features = study
    features = features.rename(columns={"g0": "age", "g1": "twin", "g7": "twin", "g2": "a `b` + c"})
    fit = MODELS["cox"](data, features, penalty=0.25)
    assert set(fit.markers[:3]) == {"age (marker)", "twin (1 of 2)", "a 'b' + c"}
    close(fit.predict(data, features=features), fit.predict(fit.with_markers()))
    with pytest.raises(sq.InputError, match="'twin' belongs to 1 of the new features and to 2"):
        fit.predict(data, features=features.loc[:, ~features.columns.duplicated()])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"l1_ratio": 0}, "l1_ratio must be above 0"),
        ({"penalty": 0}, "positive number"),
        ({"penalty": {"rna": 1}}, "each kind"),
        ({"taus": 0.5}, "no taus"),
        ({"keep": ["nothing"]}, "No feature is named in keep=, which has 'nothing'"),
        ({"where": "event == 0 or time < 0.5"}, "Tuning needs 5"),
        ({"model": "quantile", "taus": 0.99}, "does not reach 0.99"),
    ],
)
def test_bad_options_are_refused(study, change, message):
    with pytest.raises(sq.InputError, match=message):
        MODELS["cox"](*study, **change)


def test_bad_features_are_refused(study):
    data, features = study
    for bad, message in (
        (features.assign(g5=-np.inf), "infinite values: 'g5'"),
        (features.assign(time=data["time"].to_numpy()), "outcome's 'time'"),
        (features * 0, "No feature varies"),
    ):
        with pytest.raises(sq.InputError, match=message):
            MODELS["cox"](data, bad)
    with pytest.raises(sq.InputError, match="overlaps within 'id'"):
        MODELS["cox"](pd.concat([data, data.head(1)]), features)


def test_a_signature_validates_on_new_patients_as_it_does_by_resampling(fit, make_study, study):
    new, features = make_study(600, seed=1)
    features = (features - features.mean()) / features.std() * study[1].std() + study[1].mean()
    outside = fit.validate(new, features=features).table().iloc[0]
    inside = fit.validate(folds=3, repeats=1).table().iloc[0]
    assert outside["estimate"] > 0.68
    assert inside["lower"] - 0.03 < outside["estimate"] < inside["upper"] + 0.03


def test_a_signature_from_noise_validates_at_chance(model, make_study):
    data, features = make_study(200, 1_000, effects=[])
    fit = model(data, features, penalty=0.15).refit(formula="Surv(log(time), event) ~ 1")
    assert fit.validate(data, features=features).table()["estimate"][0] > 0.8
    assert fit.validate(repeats=1).table()["estimate"][0] == pytest.approx(0.5, abs=0.07)
