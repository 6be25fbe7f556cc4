"""A report about one exposure: its findings, its models, its labels and its trial analyses."""

import pickle
import re
import runpy

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import survquant as sq
from studies.report_null import null_cohort
from survquant.report.findings import MOST_SENTENCES, Claim, Findings, Rank

QUICK = {"replicates": 60, "taus": [0.2, 0.4]}
OUTCOME = "Surv(time, event)"
ADJUSTED = f"{OUTCOME} ~ rcs(age, knots=3) + hormone_therapy + size + log1p(nodes)"
LABELS = {
    "hormone_therapy": "Tamoxifen",
    "age": "Years lived",
    "size": "Tumour size",
    "nodes": "Positive nodes",
    "size[<=20]": "Small",
}


def sentences(report):
    return [one for found in report.findings.values() for one in found]


def shown(report, name):
    blocks = (block for section in report.sections for block in section.blocks)
    return next(one.shown for one in blocks if one.kind == "table" and one.name == name)


def page_words(report):
    """All that a reader sees, less the formula and the code."""
    words = [report.title, *report.findings, *sentences(report), report.lead.caption]
    for block in (block for section in report.sections for block in section.blocks):
        if block.kind == "table" and block.name:
            words += [*block.shown.columns, *block.shown.to_numpy().ravel()]
        words += [block.words] * (block.kind != "code")
    for figure in report.figures.values():
        words += [text.get_text() for text in figure.findobj(lambda one: hasattr(one, "get_text"))]
    return " ".join(map(str, words))


@pytest.fixture(scope="module")
def patients():
    return sq.datasets.load("rotterdam").iloc[::3]


@pytest.fixture(scope="module")
def cohort(patients):
    options = {"models": {"Demographic": "age", "Nodal": "+ log1p(nodes)"}, "labels": LABELS}
    options |= {"unit": "days", "event_name": "death", "subgroups": "size"}
    return sq.analyze(ADJUSTED, patients, exposure="hormone_therapy", **options, **QUICK)


def test_findings_are_few_and_about_the_exposure(cohort):
    headings = [name for name in cohort.findings if name != "Cautions"]
    assert headings == ["Overview", "Tamoxifen: yes vs no", "Subgroups"]
    assert sum(len(cohort.findings[name]) for name in headings) <= 6
    assert cohort.title == "Tamoxifen and time to death"
    assert cohort.omissions == []
    assert [axes.get_title() for axes in cohort.lead.figure.axes] == ["Tamoxifen: yes vs no"]
    for name in ("cox", "percentile_regression"):
        assert set(shown(cohort, name)["Tamoxifen"]) == {"yes vs no"}
    assert set(shown(cohort, "effect_tests")["Term"]) == {"Tamoxifen"}
    assert shown(cohort, "models_cox")["Tamoxifen"].tolist() == [
        "no",
        "yes",
        "Participants",
        "Events",
    ]


def test_the_crude_ratio_is_explained_and_confounders_are_only_listed(cohort, patients):
    crude = sq.cox(f"{OUTCOME} ~ hormone_therapy", patients).table()["hazard_ratio"][0]
    (listing,) = (one for one in sentences(cohort) if "Positive nodes" in one)
    assert "adjusted for Years lived, Tumour size and Positive nodes; with no adjustment" in listing
    assert listing.endswith(f"hazard ratio would be {crude:.2f}.")
    assert "without adjustment" not in " ".join(sentences(cohort))


def test_each_model_is_the_direct_fit(cohort, patients):
    table = cohort.tables["models_cox"].set_index("model")
    terms = {"Crude": "", "Demographic": "+ age", "Nodal": "+ age + log1p(nodes)"}
    formulas = {name: f"{OUTCOME} ~ hormone_therapy {more}" for name, more in terms.items()}
    formulas["Fully adjusted"] = ADJUSTED
    assert list(table.index) == list(formulas)
    in_time = cohort.tables["models_percentiles"].set_index("model")
    for name, formula in formulas.items():
        ratio = sq.cox(formula, patients).coefficients["hormone_therapy[yes]"]
        assert table["estimate"][name] == pytest.approx(ratio)
        direct = sq.quantile_regression(formula, patients, taus=[0.2, 0.4], replicates=0).table()
        own = direct.query("term == 'hormone_therapy[yes]'")["estimate"]
        np.testing.assert_allclose(in_time["estimate"][name], own)
    assert set(table["n"]) == {len(patients)}


def test_adjusted_curves_let_each_group_have_its_own_hazard(cohort, patients):
    formula = ADJUSTED.replace("hormone_therapy", "strata(hormone_therapy)")
    curves = sq.cox(formula, patients).adjusted_curves("hormone_therapy")
    table = cohort.tables["adjusted_mean_differences"]
    assert_frame_equal(table, curves.restricted_mean_differences(table["time"][0]))


def test_labels_replace_every_name_and_no_solver_speaks(cohort):
    words = page_words(cohort)
    assert not re.findall(r"hormone_therapy|\bage\b|log1p|rcs\(|\[yes\]|<=|\bNaN\b", words)
    assert not re.findall(r"Solved|iterations|fell short|Tumour Tumour", words)
    assert "Tumour size: Small" in words


def test_a_pickled_report_opens_with_its_figures(cohort, tmp_path):
    (tmp_path / "report.pkl").write_bytes(pickle.dumps(cohort))
    opened = sq.load(tmp_path / "report.pkl")
    assert (opened.title, list(opened.figures)) == (cohort.title, list(cohort.figures))


def test_the_script_saves_the_same_tables_and_figures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = {"exposure": "sex", "labels": {"sex": "Sex"}, "taus": 0.5, "replicates": 60}
    sq.analyze(f"{OUTCOME} ~ sex + age", "lung", **options).write(formats="png")
    runpy.run_path("report/reproduce.py", run_name="__main__")
    first = {one.name: one.read_bytes() for one in tmp_path.glob("report/*.[cp][sn][vg]")}
    again = {one.name: one.read_bytes() for one in tmp_path.glob("reproduced/[a-z]*")}
    assert {"adjusted_curves.png", "coefficients.png", "models_cox.csv"} <= set(first)
    assert set(again) == set(first)
    assert [name for name in first if first[name] != again[name]] == []


def test_a_model_with_a_further_column_makes_all_use_the_same_rows(lung):
    options = {"exposure": "sex", "models": ["weight_loss"], **QUICK}
    report = sq.analyze(f"{OUTCOME} ~ sex + age", lung, **options)
    table = report.tables["models_cox"]
    assert table["model"].tolist() == ["Crude", "Model 1", "Main model"]
    assert set(table["n"]) == {lung["weight_loss"].count()} == {214}
    assert "14 rows, or 6% of 228" in report.findings["Overview"][1]
    assert "weight_loss missing" in report.findings["Overview"][1]


def test_a_number_is_described_in_thirds_and_estimated_as_a_slope():
    report = sq.analyze(
        f"{OUTCOME} ~ treatment + karnofsky", "veteran", exposure="karnofsky", **QUICK
    )
    assert [name for name in report.findings if name != "Cautions"] == ["Overview", "karnofsky"]
    assert report.tables["rates"]["group"].tolist() == ["<=50", ">50 to 70", ">70"]
    assert report.tables["trend"]["z"][0] < -4
    assert report.tables["adjusted_survival"]["group"].nunique() == 3
    assert set(shown(report, "periods")["Term"]) == {"karnofsky"}


@pytest.mark.parametrize("terms", ["rcs(x0)", "x0 + I(x0^2)"])
def test_a_curved_exposure_is_read_at_both_ends(terms):
    data = null_cohort([250, 250], np.random.default_rng(3))
    data["time"] *= np.exp(-0.4 * data["x0"] ** 2)
    formula = f"{OUTCOME} ~ arm + {terms}"
    report = sq.analyze(formula, data, exposure="x0", **QUICK)
    shape, low, high, *_ = report.findings["x0"]
    assert "was associated with x0 (p < 0.001), with a departure from a line" in shape
    assert all(float(re.search(r"was (\S+) times", one)[1]) > 1.3 for one in (low, high))
    table = report.tables["hazard_doses"]
    (reference,) = table.query("note == 'reference'")["dose"]
    direct = sq.cox(formula, data).dose_response("x0", reference=reference, doses=table["dose"])
    assert_frame_equal(table, direct.table())
    adjusted = report.tables["models_cox"].query("model == 'Adjusted'")
    np.testing.assert_allclose(adjusted["estimate"], table["estimate"])
    assert report.lead.name == "dose_response_1"
    assert report.omissions == []


def test_a_banded_exposure_has_adjusted_curves_of_its_bands(lung):
    report = sq.analyze(f"{OUTCOME} ~ cut(age, [60]) + sex", lung, exposure="age", **QUICK)
    legend = report.figures["adjusted_curves"].axes[0].get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["≤60", ">60"]
    assert shown(report, "adjusted_mean_differences")["age"][0] == ">60 vs ≤60"


def test_an_exposure_in_an_interaction_is_not_set_beside_a_crude_effect(lung):
    report = sq.analyze(f"{OUTCOME} ~ sex * scale(age)", lung, exposure="sex", **QUICK)
    assert "in an interaction" in report.omissions[0]
    assert "with no adjustment" not in " ".join(sentences(report))


def test_competing_risks_compare_both_hazards():
    options = {"exposure": "sex", "cause": 1, "taus": 0.5, "replicates": 0}
    report = sq.analyze("Surv(time, cause) ~ sex + age", "mgus", **options)
    assert {"models_cox", "models_fine_gray"} <= set(report.tables)
    assert report.figures["adjusted_curves"].axes[0].get_ylabel() == "Adjusted incidence"
    assert report.omissions == []


def test_a_trial_with_a_delayed_effect():
    data = null_cohort([150, 150, 150], np.random.default_rng(5))
    gain = data["arm"].map({"arm0": 1, "arm1": 3, "arm2": 2})
    data["time"] = data["time"].clip(upper=400) + gain * (data["time"] - 400).clip(lower=0)
    both = pd.concat([data.assign(endpoint="OS"), data.assign(endpoint="PFS", time=1)])
    formula, order = f"{OUTCOME} ~ arm", ["arm0", "arm2", "arm1"]
    options = {"exposure": "arm", "where": 'endpoint == "OS"', "periods": 400, "trend": order}
    report = sq.analyze(formula, both, **options, **QUICK)
    periods = report.tables["periods"].query("term == 'arm[arm1]'")
    early = sq.cox("Surv(pmin(time, 400), event == 1 and time <= 400) ~ arm", data)
    assert periods["estimate"].iloc[0] == pytest.approx(early.coefficients["arm[arm1]"], abs=1e-6)
    assert periods["hazard_ratio_upper"].iloc[1] < 0.6
    assert shown(report, "periods")["Period"][:2].tolist() == [
        "Up to 400 time units",
        "After 400 time units",
    ]
    direct = sq.logrank(formula, data.query("arm != 'arm2'"), weighting="max-combo")
    assert report.tables["max_combo"]["p_value"][0] == pytest.approx(direct.p_value)
    assert_frame_equal(report.tables["trend"], sq.logrank(formula, data, trend=order).table())
    counts = report.tables["participants"].set_index("step")["count"]
    assert (counts["Rows not selected"], counts["Rows dropped"]) == (450, 0)
    assert "450 rows in which endpoint = OS. The other 450" in page_words(report)
    assert len(report.findings["Overview"]) == 1


def test_the_page_has_one_direction(lung_report):
    assert shown(lung_report, "cox").iloc[0, :2].tolist() == [
        "sex: female vs male",
        "0.59 (0.42 to 0.82)",
    ]
    assert "male vs female" not in page_words(lung_report)
    for name in ("percentile_regression", "percentile_differences"):
        assert shown(lung_report, name).query("Percentile == '50th'").iloc[0, 2].startswith("156 (")
    (line,) = (
        one for one in lung_report.lead.figure.axes[0].lines if one.get_label() == "Estimate"
    )
    assert dict(line.get_xydata())[0.5] == 156
    assert lung_report.tables["cox"]["hazard_ratio"][0] == pytest.approx(1.70, abs=0.005)


def test_a_table_with_no_estimate_is_left_off_the_page():
    data = null_cohort([9, 40], np.random.default_rng(1))
    data.loc[data["arm"] == "arm0", "event"] = data.index[:9] == data["time"][:9].idxmin()
    report = sq.analyze(f"{OUTCOME} ~ arm", data, taus=[0.25, 0.5], replicates=60)
    assert report.tables["percentile_differences"]["estimate"].isna().all()
    assert shown(report, "percentile_differences").empty
    assert "Differences in the curves&#39; percentiles: the data give none." in report.html()


@pytest.mark.parametrize("comparisons", [1, 2, 3, 5, 11])
def test_a_kind_of_sentence_is_given_for_every_comparison_or_none(comparisons):
    findings = Findings()
    for at in range(comparisons):
        for rank in (rank for rank in Rank if rank != Rank.ALWAYS):
            claim = Claim(at, True, [{"p_value": 10.0**-at}], lambda _, rank=rank: [rank], rank)
            findings.add(str(at), [claim])
    summary = findings.summary()
    assert len(summary) in (0, comparisons)
    assert len({tuple(ranks) for ranks in summary.values()}) <= 1
    assert sum(map(len, summary.values())) <= MOST_SENTENCES


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exposure": "ecog"}, "not a term of the formula, whose terms are 'sex', 'age'"),
        ({"exposure": ["sex"]}, "names one column or term"),
        ({"exposure": "age", "subgroups": "sex"}, "compare arms"),
        ({"models": {"A": "ecgo"}}, "Did you mean 'ecog'"),
        ({"models": {"A": 3}}, "must be given as its terms"),
        ({"models": {"A": "Surv(age, event) ~ sex"}}, "another outcome"),
        ({"exposure": "age", "models": ["rcs(age)"]}, "another form of the exposure"),
        ({"labels": {"sexx": "Sex"}}, "Did you mean 'sex'"),
        ({"trend": ["male", "femle"]}, "must name each of the groups"),
        ({"periods": [5000]}, "within follow-up"),
    ],
)
def test_bad_requests_stop_the_report(options, message):
    with pytest.raises(sq.InputError, match=message):
        sq.analyze(f"{OUTCOME} ~ sex + age", "lung", **options, taus=0.5, replicates=0)


def test_adjusted_curves_are_the_exposures_when_the_crude_ones_have_other_groups(lung):
    formula = f"{OUTCOME} ~ sex + age"
    found = sq.analyze(formula, lung, exposure="sex", group="cut(age, [60])", **QUICK)
    table = found.tables["adjusted_survival"]
    expected = sq.cox(formula, lung).adjusted_curves("sex").at(table["time"].unique())
    assert_frame_equal(table, expected)


def test_the_notes_of_a_confounders_rows_stay_in_the_csv_file(lung):
    found = sq.analyze(f"{OUTCOME} ~ sex + factor(ecog)", lung, exposure="sex", **QUICK)
    blocks = (block for section in found.sections for block in section.blocks)
    table = next(one for one in blocks if getattr(one, "name", "") == "percentile_regression")
    assert table.data.query("term == 'ecog[3]'")["note"].all()
    assert "For ecog" not in table.words
