"""A report with imputations, propensity weights and centres."""

import io
import pickle
import zipfile

import numpy as np
import pytest
from pandas.testing import assert_frame_equal
from typer.testing import CliRunner

import survquant as sq
from survquant.cli.main import app
from survquant.inference.display import format_number
from survquant.report.typeset import joined

QUICK = {"replicates": 30, "taus": 0.4}
OUTCOME = "Surv(time, event)"
TERMS = f"{OUTCOME} ~ sex + age + log(meal_calories)"
FORMULA = f"{TERMS} + (1 | institution)"


def findings(report):
    return " ".join(one for found in report.findings.values() for one in found)


def words(report):
    blocks = (block for section in report.sections for block in section.blocks)
    return " ".join(block.words for block in blocks if block.kind != "code")


@pytest.fixture(scope="module")
def report():
    options = {"imputations": 3, "auxiliary": "karnofsky", "adjust": "weights", "target": "att"}
    return sq.analyze(FORMULA, "lung", exposure="sex", seed=4, **options, **QUICK)


def test_each_column_is_the_fit_that_the_library_gives(report, lung):
    imputed = sq.impute(FORMULA, lung, 3, auxiliary="karnofsky", seed=4)
    weights = sq.propensity_weights("sex ~ age + log(meal_calories)", imputed, target="att")
    inputs = [(TERMS, lung, None), (TERMS, imputed, None), (f"{OUTCOME} ~ sex", imputed, weights)]
    weighted = sq.cox(*inputs[2][:2], sampling_weights=weights, cluster="institution")
    quantiles = [
        sq.quantile_regression(
            formula, data, sampling_weights=by, cluster="institution", seed=4, **QUICK
        )
        for formula, data, by in inputs
    ]
    hazards = [sq.cox(FORMULA, lung), sq.cox(FORMULA, imputed), weighted]
    for name, fits in (("cox", hazards), ("percentiles", quantiles)):
        table, figures = report.tables[f"analyses_{name}"], ["estimate", "lower", "upper"]
        expected = [fit.table().set_index("term").loc["sex[male]", figures] for fit in fits]
        assert table["model"].tolist() == ["Complete cases", "Imputed", "Weighted"]
        assert table[["n", "events"]].to_numpy().tolist() == [[180, 133], [227, 164], [227, 164]]
        assert np.allclose(table[figures], np.array(expected, dtype=float))
        assert table["fmi"].notna().tolist() == [False, True, True]
    assert_frame_equal(report.tables["balance"], weights.balance())
    assert_frame_equal(report.tables["missing"], imputed.table())
    assert_frame_equal(report.tables["e_values"], weighted.e_values())
    assert_frame_equal(report.tables["frailty"], hazards[0].variance_components())


def test_the_findings_quote_the_last_column_and_say_so(report):
    complete, imputed, weighted = report.tables["analyses_cox"]["hazard_ratio"]
    said = findings(report)
    assert "227 subjects and 164 deaths, with missing values imputed for 47" in said
    assert said.count("The hazard of death was") == 1
    assert f"was {weighted:.2f} times as high" in said
    assert "weighted to stand for the male group" in said
    assert "pooled over 3 imputations, allowing for variation by institution" in said
    assert f"{imputed:.2f} by regression, and {complete:.2f} by regression on the 180" in said
    assert sum(map(len, report.findings.values())) <= 6
    assert not report.omissions


def test_the_page_describes_each_analysis_and_no_solver_speaks(report):
    page = words(report)
    for phrase in ("Rubin's rules", "within each imputation", "is marginal", "as a cluster"):
        assert phrase in page
    assert not [one for one in ("Solved", "fmi", "Comparison of models") if one in page]
    assert {"imputed_values", "balance", "group_effects", "coefficients"} <= set(report.figures)
    with zipfile.ZipFile(io.BytesIO(report.document(".xlsx"))) as workbook:
        assert b"Missing information" in workbook.read("xl/sharedStrings.xml")


def test_the_script_and_a_pickle_give_the_same_tables(report, tmp_path):
    scope = {"__name__": "script"}
    exec(report.code, scope)
    (tmp_path / "report.pkl").write_bytes(pickle.dumps(report))
    for tables in (scope["tables"], sq.load(tmp_path / "report.pkl").tables):
        assert tables.keys() == report.tables.keys()
        for name, table in report.tables.items():
            assert_frame_equal(tables[name], table)


def test_the_tables_of_a_paper_have_everybody_and_the_others_say_that_they_do_not(report, lung):
    imputed = sq.impute(FORMULA, lung, 3, auxiliary="karnofsky", seed=4)
    crude = sq.cox(f"{OUTCOME} ~ sex + (1 | institution)", imputed).table()["estimate"].item()
    adjusted = report.tables["analyses_cox"]["estimate"][1]
    assert report.tables["models_cox"]["estimate"].tolist() == pytest.approx([crude, adjusted])
    assert report.tables["models_percentiles"]["n"].tolist() == [227, 227]
    calories = report.tables["baseline"].query("term == 'meal_calories'")
    assert calories[["n", "missing"]].sum().tolist() == [180, 47]
    blocks = [one for part in report.sections for one in part.blocks if hasattr(one, "caption")]
    marked = {one.name for one in blocks if one.caption.endswith("Complete cases only.")}
    assert {"rates", "curves", "survival", "percentile_regression"} <= marked
    assert not marked & {"baseline", "models_cox", "adjusted_survival", "analyses_cox", "balance"}


def test_a_further_model_is_imputed_for_and_a_stratum_that_ends_early_leaves_a_mean(lung):
    formula = f"{OUTCOME} ~ sex + meal_calories + strata(site)"
    options = {"exposure": "sex", "models": {"Age": "age"}, "imputations": 2, **QUICK}
    found = sq.analyze(formula, lung.assign(site=np.arange(228) % 8), **options)
    assert found.tables["models_cox"]["n"].tolist() == [228] * 3
    means = found.tables["adjusted_mean_differences"]
    assert means["time"].item() < found.tables["restricted_means"]["time"].min()
    assert np.isfinite(means["estimate"].item())


@pytest.mark.parametrize("others", ["age", "meal_calories"])
def test_a_level_that_means_missing_is_not_silently_left_unimputed(lung, others):
    lung = lung.assign(smoker=np.resize(["No", "Yes", "9 - Don't know", "Not applicable"], 228))
    with pytest.raises(sq.InputError, match=r"""missing=\{'smoker': \["9 - Don't know"\]\}"""):
        sq.analyze(f"{OUTCOME} ~ smoker + {others}", lung, imputations=2)
    kept = sq.impute(f"{OUTCOME} ~ factor(smoker, exact=True) + {others}", lung, 2)
    assert kept[0]["smoker"].equals(lung["smoker"])


def test_a_curve_is_quoted_from_the_imputations(lung):
    formula = f"{OUTCOME} ~ rcs(meal_calories, 3) + weight_loss"
    found = sq.analyze(formula, lung, exposure="meal_calories", imputations=2, **QUICK)
    ratios = found.tables["analyses_cox"].query("model == 'Imputed'")["hazard_ratio"]
    assert f"was {ratios.iloc[-1]:.2f} times as high" in findings(found)
    assert found.lead.name == "hazard_curve_imputed"
    (knots,) = sq.cox(formula, sq.impute(formula, lung, 2)).design.knots().values()
    assert f"knots at {joined(map(format_number, knots))} in the imputed" in words(found)
    blocks = (one for part in found.sections for one in part.blocks if one.kind == "table")
    shown = next(one.shown for one in blocks if one.name == "analyses_cox")
    least = found.tables["analyses_cox"].query("note != 'reference'")["fmi"].min()
    assert shown["Imputed"].iloc[-1].startswith(f"{100 * least:.0f} to")


def test_imputation_is_offered_only_for_rows_that_it_would_restore(lung):
    no_outcome = lung.assign(time=lung["time"].mask(lung.index < 30))
    assert "imputations= would keep" in findings(sq.analyze(TERMS, lung, **QUICK))
    found = sq.analyze(f"{OUTCOME} ~ sex", no_outcome, imputations=2, **QUICK)
    assert "Another 30 rows, or 13% of 228" in findings(found)
    assert "imputations" not in findings(found)
    assert "nothing was imputed" in words(found)


def test_groups_that_do_not_overlap_keep_the_rest_and_get_a_remedy_that_works():
    patients = sq.datasets.load("rotterdam").iloc[::4].rename(columns={"nodes": "n_nodes"})
    formula = f"{OUTCOME} ~ hormone_therapy + log1p(n_nodes)"
    options = {"adjust": "weights", "labels": {"n_nodes": "positive nodes"}, **QUICK}
    found = sq.analyze(formula, patients, exposure="hormone_therapy", **options)
    (omission,) = found.omissions
    assert "There are no weighted estimates" in findings(found)
    assert "These figures are adjusted for positive nodes" in findings(found)
    where = omission.partition("where='")[2].partition("'")[0]
    assert "analyses_cox" in sq.analyze(formula, patients, where=where, **options).tables


def test_a_frailty_for_each_patient_does_not_name_them():
    bladder = sq.datasets.load("bladder").head(80)
    bladder["id"] = "PATIENT" + bladder["id"].astype(str)
    found = sq.analyze("Surv(start, stop, event) ~ tumours + (1 | id)", bladder, id="id")
    texts = found.figures["group_effects"].findobj(lambda one: hasattr(one, "get_text"))
    assert "PATIENT" not in str([one.get_text() for one in texts])
    assert not [name for name, table in found.tables.items() if "PATIENT" in table.to_csv()]


@pytest.mark.parametrize(
    ("formula", "options", "remedy"),
    [
        (TERMS, {"auxiliary": "ecog"}, "only with imputations="),
        (TERMS, {"imputations": 1}, "imputations"),
        (TERMS, {"imputations": 2, "auxiliary": "ecgo"}, "ecog"),
        (TERMS, {"imputations": 2, "frequency_weights": "age"}, "a row for each subject"),
        (TERMS, {"target": "att"}, 'only with adjust="weights"'),
        (TERMS, {"adjust": "weights", "exposure": "age"}, "cut"),
        (TERMS, {"adjust": "weights", "sampling_weights": "age"}, "Leave one out"),
        (f"{OUTCOME} ~ sex", {"adjust": "weights"}, "Add the confounders"),
        (f"{OUTCOME} ~ sex * ecog", {"adjust": "weights"}, "subgroups="),
        (TERMS, {"models": {"Centres": "age + (1 | institution)"}}, "Put it in the formula"),
        (FORMULA, {"cluster": "ecog"}, "does not go with cluster="),
    ],
)
def test_options_that_do_not_go_together_are_refused(lung, formula, options, remedy):
    with pytest.raises(sq.InputError, match=remedy):
        sq.analyze(formula, lung, **options)


def test_ready_made_imputations_and_weights_are_refused_with_the_option_to_use(lung):
    with pytest.raises(sq.InputError, match="imputations=2"):
        sq.analyze(TERMS, sq.impute(TERMS, lung, 2))
    with pytest.raises(sq.InputError, match='adjust="weights"'):
        sq.analyze(TERMS, lung, sampling_weights=sq.propensity_weights("sex ~ age", lung))


def test_the_command_gives_the_same_findings(report, tmp_path):
    options = "--exposure sex --imputations 3 --auxiliary karnofsky --adjust weights --target att"
    options += " --seed 4 --replicates 30 --taus 0.4 --out"
    result = CliRunner().invoke(app, ["analyze", "lung", FORMULA, *options.split(), str(tmp_path)])
    printed = " ".join(result.output.split())
    assert [one for found in report.findings.values() for one in found if one not in printed] == []
    assert (tmp_path / "analyses_percentiles.csv").exists()
