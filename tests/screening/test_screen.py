"""The public call and its result: matching, restriction, tables, summaries and plots."""

import io
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import survquant as sq
from survquant.screening.discovery import inflation_factor, q_values
from survquant.screening.growing_columns import GrowingNumbers, GrowingText
from survquant.screening.screen_table import repeated_names

FORMULA = "Surv(time, event) ~ 1"


@pytest.fixture(scope="module")
def study():
    """The first three of 200 features shorten survival."""
    features = sq.simulate.features(80, 200)
    data = sq.simulate.cohort(80).data.assign(id=features.columns)
    features.iloc[:3] -= 0.3 * np.log(data["true_time"].to_numpy())
    return data, features


@pytest.fixture(scope="module")
def annotation(study):
    return pd.DataFrame(
        {
            "feature": study[1].index,
            "gene": ["TP53", "KRAS;TP53", "EGFR", *["OTHER"] * 197],
            "chr": ["chrX", "chr10", "chr2", None] * 50,
            "position": np.arange(200) * 1000,
        }
    )


@pytest.fixture(scope="module")
def by_tau(study, annotation):
    options = {"method": "quantile-score", "taus": [0.5, 0.25], "annotation": annotation}
    return sq.screen(FORMULA, *study, id="id", **options)


def test_table_and_top(study):
    result = sq.screen(FORMULA, *study, id="id")
    table = result.table()
    assert (
        " ".join(table)
        == "feature estimate std_error statistic p_value q_value n status lr_p_value"
    )
    assert table["feature"].tolist() == study[1].index.tolist()
    best = table.sort_values("p_value", ignore_index=True)
    assert_frame_equal(result.top(5).drop(columns="rank"), best.head(5))
    assert set(result.top(3)["feature"]) == set(study[1].index[:3])
    assert len(result.top(10_000)) == 200
    table.loc[0, "p_value"] = 2
    assert result.table()["p_value"].max() <= 1


def test_growing_columns_hold_what_they_were_given_whatever_room_they_had():
    words = pa.chunked_array([["", "rs1", "é"], ["a much longer name", ""]])
    for room in (0, 3, 100):
        text, numbers = GrowingText(room), GrowingNumbers(float, room)
        for start in range(5):
            text.extend(words[start:])
            numbers.extend(np.arange(start, 5))
        places = numbers.finish().astype(int)
        assert places.tolist() == [at for start in range(5) for at in range(start, 5)]
        assert text.finish().to_pylist() == words.take(places).to_pylist()


def test_repeated_names_are_found_however_far_apart():
    names = pd.Series(["", *(f"rs{at}" for at in range(70_000))])
    assert repeated_names(names) == []
    assert repeated_names(pd.concat([names, pd.Series(["rs12", "sr21", "rs12", ""])])) == [
        "rs12",
        "",
    ]


def test_false_discovery_rates_are_scipys_among_the_tested():
    p_values = np.random.default_rng(0).random(100_000).round(3) ** 3
    p_values[::7] = np.nan
    rates, tested = q_values(p_values), ~np.isnan(p_values)
    assert_allclose(rates[tested], stats.false_discovery_control(p_values[tested]))
    assert np.isnan(rates[~tested]).all()


def test_inflation_factor_recovers_a_scaled_chi_square(study):
    statistics = 1.3 * stats.chi2.ppf(np.linspace(0, 1, 101), 1)
    assert inflation_factor(np.append(stats.chi2.sf(statistics, 1), np.nan)) == pytest.approx(1.3)
    result = sq.screen(FORMULA, *study, id="id")
    assert result.inflation() == pytest.approx(result.table()["statistic"].median() / 0.4549, 1e-3)
    assert f"inflation factor is {result.inflation():.2f}" in repr(result)


def test_each_tau_has_its_own_rows_rates_and_top(by_tau):
    table, top = by_tau.table(), by_tau.top(4)
    assert by_tau.taus == (0.25, 0.5)
    assert_allclose(table["tau"], np.repeat([0.25, 0.5, np.nan], 200))
    for (_, rows), (_, best) in zip(
        *(t.groupby("tau", dropna=False) for t in (table, top)), strict=True
    ):
        assert_allclose(rows["q_value"], stats.false_discovery_control(rows["p_value"]))
        assert best["feature"].tolist() == rows.nsmallest(4, "p_value")["feature"].tolist()
        assert best["rank"].tolist() == [1, 2, 3, 4]
    assert by_tau.summary_table().iloc[-1][["tau", "estimate"]].tolist() == ["all", ""]
    assert top["position"].dtype == "Int64"
    assert by_tau.inflation(0.5) == inflation_factor(table["p_value"][200:400].to_numpy())


def test_overlap_tells_shared_from_particular(by_tau):
    top, overlap = by_tau.top(12), by_tau.overlap(12).set_index("feature")
    early, late = (top[top["tau"] == tau].set_index("feature")["rank"] for tau in by_tau.taus)
    assert set(overlap.index[overlap["shared"]]) == set(early.index) & set(late.index) != set()
    assert overlap["rank_0.25"].dropna().to_dict() == early.to_dict()
    assert overlap["rank_0.5"].dropna().to_dict() == late.to_dict()


def test_samples_match_by_id_and_the_rest_are_counted_and_listed(study):
    data, features = study
    gappy = data.assign(x2=data["x2"].mask(data.index == 5)).iloc[::-1].drop(index=7)
    result = sq.screen("Surv(time, event) ~ x2", gappy, features.drop(columns="s2"), id="id")
    left = data.drop(index=[2, 5, 7])
    clean = sq.screen("Surv(time, event) ~ x2", left, features[left["id"]], id="id")
    assert_frame_equal(result.table(), clean.table())
    assert (result.sample.rows_used, result.sample.rows_dropped) == (77, 1)
    assert result.unmatched().to_numpy().tolist() == [["s2", "features"], ["s7", "outcome"]]
    assert "no features: 's2'" in repr(result)
    assert "having no features: 1." in " ".join(result.notes())
    assert "s2" not in " ".join(result.notes())


def test_files_and_layouts_give_the_same_table(study, tmp_path):
    data, features = study
    single = features.astype(np.float32)
    double = single.astype(np.float64)
    double.to_csv(tmp_path / "rows.tsv.gz", sep="\t")
    single.T.to_parquet(tmp_path / "columns.parquet")
    expected = sq.screen(FORMULA, data, double, id="id").table()
    for source in (single, double.T.copy(), *tmp_path.iterdir()):
        assert_frame_equal(sq.screen(FORMULA, data, source, id="id").table(), expected)


def test_threads_change_nothing(study, monkeypatch):
    features = sq.simulate.features(80, 20_000)
    tables = []
    for threads in "13":
        monkeypatch.setenv("SURVQUANT_THREADS", threads)
        tables.append(sq.screen(FORMULA, study[0], features, id="id").table())
    assert_frame_equal(*tables, check_exact=True)


def test_restriction_to_features_and_genes(study, annotation):
    whole, names = sq.screen(FORMULA, *study, id="id").table(), study[1].index
    options = {"keep": [names[9], "absent"], "genes": ["tp53", "BRCA9"], "annotation": annotation}
    result = sq.screen(FORMULA, *study, id="id", **options)
    table = result.table()
    assert table["feature"].tolist() == names[[0, 1, 9]].tolist()
    assert table["gene"].tolist() == ["TP53", "KRAS;TP53", "OTHER"]
    assert_allclose(table["p_value"], whole["p_value"][[0, 1, 9]])
    assert_allclose(table["q_value"], stats.false_discovery_control(table["p_value"]))
    assert "annotation lacks: 'BRCA9'" in repr(result)
    assert "matrix lacks: 'absent'" in repr(result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "lasso"}, "method cannot be"),
        ({"taus": [0.5]}, "taus does not apply to 'cox'"),
        ({"method": "quantile-score", "per": "sd"}, "per does not apply"),
        ({"method": "quantile-score", "taus": np.arange(1, 30) / 50}, "at most 20"),
        ({"per": "decade"}, "per cannot be"),
        ({"method": "weighted-cox", "weighting": "none"}, "weighting cannot be"),
        ({"genes": ["TP53"]}, "needs an annotation"),
        ({"keep": ["absent"]}, "no features named 'absent'"),
        ({"annotation": pd.DataFrame({"probe": ["p"], "gene": ["G"]})}, "describes none"),
        ({"executor": "tcp://127.0.0.1"}, "must be a Dask client"),
        ({"id": "patient"}, "no column 'patient'"),
    ],
)
def test_bad_options_are_refused(study, options, message):
    with pytest.raises(sq.InputError, match=message):
        sq.screen(FORMULA, *study, **{"id": "id"} | options)


def test_a_pickle_leaves_out_a_large_frame_and_unused_columns(study):
    data, features = study[0].assign(name="confidential"), sq.simulate.features(80, 15_000)
    result = sq.screen(FORMULA, data, features, id="id")
    saved = pickle.dumps(result)
    assert len(saved) < features.to_numpy().nbytes / 5
    assert b"confidential" not in saved
    restored = pickle.loads(saved)
    assert_frame_equal(restored.table(), result.table())
    with pytest.raises(sq.InputError, match="features="):
        restored.joint_model(1, splits=2)
    with pytest.raises(sq.InputError, match="not those that were screened"):
        restored.joint_model(1, splits=2, features=features.iloc[::-1])
    again = restored.joint_model(1, splits=2, features=features.iloc[:, ::-1])
    assert_frame_equal(again.table(), result.joint_model(1, splits=2).table())


def test_later_edits_to_the_features_do_not_reach_the_result(study):
    features = study[1].copy()
    result = sq.screen(FORMULA, study[0], features, id="id")
    features["s0"] = 0.0
    assert_allclose(result.inputs.fetch(np.array([4, 1]))[1], study[1].iloc[[4, 1]])


def test_plots_follow_what_the_screen_has(study, by_tau):
    compared = sq.screen(FORMULA, *study, id="id", method="weighted-cox", compare=True)
    assert compared.plot_kinds == ("volcano", "qq", "comparison", "curves", "effects", "forest")
    assert by_tau.plot_kinds[:-3] == ("volcano", "qq", "manhattan", "overlap")
    with pytest.raises(sq.InputError, match="annotation with positions"):
        compared.plot("manhattan")
    table = compared.table()
    volcano, difference = (compared.plot(kind).axes[0].lines[0] for kind in (None, "comparison"))
    assert_allclose(volcano.get_xydata().T, [table["estimate"], -np.log10(table["p_value"])])
    assert_allclose(difference.get_ydata(), table["estimate"] - table["cox_estimate"])
    assert [len(by_tau.plot(kind).axes) for kind in ("volcano", "qq")] == [2, 3]
    (genome,) = by_tau.plot("manhattan", tau=0.5).axes
    assert [label.get_text() for label in genome.get_xticklabels()] == ["2", "10", "X"]
    bars = by_tau.plot("overlap", k=12).axes[0].patches
    assert sum(bar.get_height() for bar in bars) == len(by_tau.overlap(12))


def test_a_large_plot_is_thinned_but_keeps_its_extremes(study):
    features = sq.simulate.features(80, 40_000).rename(index=lambda name: f"$\\{name}$")
    result = sq.screen(FORMULA, study[0], features, id="id")
    figure, image = result.plot("volcano"), io.BytesIO()
    heights = figure.axes[0].lines[0].get_ydata()
    assert len(heights) < 15_000
    assert heights.max() == pytest.approx(-np.log10(result.table()["p_value"].min()), 0.01)
    figure.savefig(image, format="svg")
    assert image.tell() < 400_000


def test_a_screen_without_p_values_still_has_a_summary(study):
    result = sq.screen(FORMULA, study[0], study[1] * 0, id="id")
    assert "200 with status 'constant'" in repr(result)
    assert (len(result.top()), result.plot_kinds) == (0, ())
    assert np.isnan(result.inflation())
    with pytest.raises(sq.InputError, match="could test no feature"):
        result.joint_model()


def test_features_that_share_a_name_are_pointed_out(study):
    result = sq.screen(FORMULA, study[0], study[1].head(3).set_axis(["A", "B", "A"]), id="id")
    assert result.table()["estimate"].nunique() == 3
    assert "share a name are tested separately: 'A'." in repr(result)
