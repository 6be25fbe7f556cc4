"""A report claims no more than its models show, and hides nothing that they warn of."""

import re

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import survquant as sq
from studies.report_null import null_cohort, shares
from survquant.curves.horizon import common_horizon
from survquant.hazards.cox import CoxResult
from survquant.inference.result import Result
from survquant.report.findings import Claim, Findings

QUICK = {"replicates": 60, "taus": 0.5}
SEX = "Surv(time, event) ~ sex"


def said(report):
    return " ".join(block.words for section in report.sections for block in section.blocks)


def test_null_cohorts_seldom_give_a_finding():
    found = shares("six-covariates", 20, replicates=60, taus=[0.2, 0.35, 0.5])
    assert found["any effect"] <= 0.2
    assert found["not proportional"] <= 0.2


def test_the_main_comparison_allows_for_its_measures_and_other_terms_for_everything():
    findings = Findings()
    tests = {"hazard": [0.01], "percentiles": [0.04, 0.5, 0.6, np.nan], "age": [0.03], "x": [0.9]}
    for name, p_values in tests.items():
        rows = [{"p_value": p} for p in p_values]
        is_main = name in ("hazard", "percentiles")
        claim = Claim(name, is_main, rows, lambda rows: [rows[0]["adjusted_p_value"]])
        findings.add(name, [claim])
    found = {name: p for name, (p,) in findings.summary().items()}
    assert found == pytest.approx({"hazard": 0.02, "percentiles": 0.12, "age": 0.09, "x": 0.9})


def test_one_subgroup_among_many_is_no_finding():
    by = ["sex", "over_4_nodes", "cut(age, [60])", "obstruction"]
    colon = sq.datasets.load("colon").query("treatment != 'levamisole'")
    formula, options = "Surv(time, event) ~ treatment", {"taus": 0.2, "replicates": 0}
    (many,) = sq.analyze(formula, colon, subgroups=by, **options).findings["Subgroups"]
    assert many.startswith("There is no clear sign that the hazard ratio differs by sex (p = 0.035")
    (alone,) = sq.analyze(formula, colon, subgroups="sex", **options).findings["Subgroups"]
    assert alone == "The hazard ratio appears to differ by sex (p = 0.035)."


def test_both_averages_end_where_every_group_is_still_followed():
    data = sq.datasets.load("rotterdam")
    formula = "Surv(time, event) ~ hormone_therapy + log1p(progesterone)"
    report = sq.analyze(formula, data, unit="days", taus=0.2, replicates=0)
    (horizon,) = set(report.tables["restricted_means"]["time"])
    followed = (data["time"] >= horizon).groupby(data["hormone_therapy"])
    assert followed.sum().min() >= 10
    assert 0.05 <= followed.mean().min() < 0.08
    direct = sq.weighted_cox(formula, data, horizon=horizon).table()
    assert_frame_equal(report.tables["weighted_cox"], direct)
    assert "appears to change over time for progesterone" in report.findings["Cautions"][0]
    assert re.search(
        f"prefer the average hazard ratio, [.0-9]+ up to {horizon:,.0f} days", said(report)
    )
    assert f"Average ratio up to {horizon:,.0f} days" in report.html()


def test_the_horizon_counts_subjects_in_the_unit_of_the_data():
    data = pd.DataFrame({"time": np.arange(1, 41) * 10.0, "event": 1, "weight": 100})

    def horizon(time="time", rows=40, **weights):
        people = sq.participants(f"Surv({time}, event) ~ 1", data[:rows], **weights)
        return common_horizon(people.cohort, None)

    assert horizon() == horizon("log(time)") == horizon(sampling_weights="weight") == 310
    assert horizon(frequency_weights="weight") == 390
    assert horizon(rows=8) == 50


def test_a_chosen_horizon_serves_both_and_is_doubted_if_few_reach_it():
    report = sq.analyze(SEX, "lung", horizon=900, **QUICK)
    assert "horizon=900" in report.code
    assert set(report.tables["restricted_means"]["time"]) == {900}
    assert "up to 900 days can rest on very few" in report.findings["Cautions"][0]


def test_weighted_counts_are_labelled_beside_the_raw_ones(weighted_report):
    tables, page = weighted_report.tables, weighted_report.html()
    total = tables["participants"].set_index("step")["count"]
    assert tables["rates"]["events"].sum() == total["Events"] == 165
    assert tables["rates"]["weighted_events"].sum() == total["Events, weighted"] > 165
    assert (
        "165 events (event = 1), weighted to 697 subjects"
        in weighted_report.findings["Overview"][0]
    )
    baseline = tables["baseline"]
    np.testing.assert_allclose(
        baseline["percent"], 100 * baseline["weighted_count"] / baseline["weighted_n"]
    )
    for label in ("weighted n (%)", "Weighted events", "Raw events/subjects", "n (weighted n)"):
        assert label in page
    assert (tables["at_risk"]["weighted_at_risk"] > tables["at_risk"]["at_risk"]).all()
    assert not {"at_risk", "observed"} & {*tables["survival"], *tables["logrank"]}
    titles = [axes.get_title("left") for axes in weighted_report.figures["curves"].axes]
    assert "Weighted number at risk" in titles


def test_a_new_caution_of_any_result_reaches_the_page(lung, monkeypatch):
    def kinds(parent):
        return {kind for child in parent.__subclasses__() for kind in {child, *kinds(child)}}

    made = set()
    for kind in kinds(Result):
        if kind.__module__.startswith("survquant") and "notes" in vars(kind):
            notes = kind.notes

            def with_caution(self, notes=notes):
                made.add(type(self).__name__)
                return [*notes(self), f"Beware of {type(self).__name__}."]

            monkeypatch.setattr(kind, "notes", with_caution)
    options = {"received": "sex", "subgroups": "cut(age, [60])"}
    page = said(sq.analyze(f"{SEX} + rcs(age, knots=3)", lung, **options, **QUICK))
    expected = {"CoxResult", "WeightedCoxResult", "LogRank", "IncidenceRates", "Subgroups"}
    assert expected | {"KaplanMeier", "TrialEffects", "Worm", "Check"} <= made
    assert [name for name in made if f"Beware of {name}." not in page] == []


def test_a_new_note_on_a_row_reaches_the_page(monkeypatch):
    table = CoxResult.table
    monkeypatch.setattr(CoxResult, "table", lambda fit: table(fit).assign(note="a new doubt"))
    assert "For sex: female vs male: a new doubt." in sq.analyze(SEX, "lung", **QUICK).html()


def test_few_clusters_are_on_the_page(lung):
    data = lung.assign(site=lung.index % 6)
    (caution,) = (one for one in sq.cox(SEX, data, cluster="site").notes() if " 6 " in one)
    report = sq.analyze(SEX, data, cluster="site", **QUICK)
    assert caution in report.findings["Cautions"]
    assert caution in said(report)
    assert caution in sq.subgroups(SEX, data, "cut(age, [60])", cluster="site").notes()


def test_a_reference_group_with_one_death_neither_makes_nor_hides_a_finding():
    data = null_cohort([9, 44, 19, 18], np.random.default_rng(1))
    data["time"] /= data["arm"].map({"arm0": 0.3, "arm1": 1, "arm2": 3, "arm3": 8})
    first = data["arm"] == "arm0"
    data.loc[first, "event"] = data["time"] == data["time"][first].median()
    found = sq.analyze("Surv(time, event) ~ x0 + arm", data, replicates=100).findings
    assert list(found)[1] == "arm"
    assert found["arm"][0].startswith("The hazard was associated with arm (p ")
    assert not any(one.startswith("At the") for one in found["arm: arm1 vs arm0"])
    assert "(1 in arm0)" in found["Cautions"][0]
    assert "name a larger one" in found["Cautions"][0]


def test_a_group_of_one_does_not_shorten_the_horizon(lung):
    options = {"taus": 0.5, "replicates": 0}
    horizons = [
        sq.analyze("Surv(time, event) ~ factor(ecog)", data, **options).tables["restricted_means"]
        for data in (lung, lung.query("ecog < 3"))
    ]
    assert horizons[0]["time"][0] == horizons[1]["time"][0]


@pytest.mark.parametrize(
    ("term", "group", "heading"),
    [
        ('factor(sex, ref="male")', "sex", "sex: female vs male"),
        ('factor(sex, ref="female")', 'factor(sex, ref="male")', "sex: male vs female"),
        ("code", "sex", "code: 2 vs 1"),
        ("code", None, "code: 2 vs 1"),
    ],
)
def test_a_comparison_is_made_once(lung, term, group, heading):
    data = lung.assign(code=1 + (lung["sex"] == "female"))
    found = sq.analyze(f"Surv(time, event) ~ {term}", data, group=group, **QUICK).findings
    assert list(found) == ["Overview", heading]
    assert len(found[heading]) == 3


def test_a_caution_faces_the_same_way_as_the_findings():
    data = null_cohort([300, 300], np.random.default_rng(0))
    data["time"] = data["time"].where(data["arm"] == "arm0", 12 * data["time"] ** 0.55)
    found = sq.analyze("Surv(time, event) ~ arm", data, **QUICK).findings
    assert "arm: arm0 vs arm1" in found
    assert "“arm: arm0 vs arm1” appears to change" in found["Cautions"][0]


def test_a_model_that_leaves_strata_out_says_so_in_its_sentences(lung):
    data = lung.assign(site=lung.index % 25)
    found = sq.analyze(f"{SEX} + strata(site)", data, **QUICK).findings["sex: female vs male"]
    assert "without adjustment for site" in found[0]
    assert "without adjustment" not in found[-1]


def test_groups_that_are_also_strata_still_get_their_test():
    report = sq.analyze("Surv(time, event) ~ age + strata(sex)", "lung", group="sex", **QUICK)
    assert report.tables["logrank"]["p_value"][0] == pytest.approx(0.0013, abs=1e-4)


def test_a_curve_that_late_entry_cuts_short_gives_no_finding(lung):
    data = lung.assign(id=lung.index, last_age=lung["age"] + lung["time"] / 365.25)
    report = sq.analyze("Surv(age, last_age, event) ~ sex", data, id="id", **QUICK)
    assert "restricted_means" not in report.tables
    assert any("before others entered" in one for one in report.findings["Cautions"])


def test_a_p_value_that_is_not_its_chi_squares_says_so(lung_report):
    lung = sq.datasets.load("lung").assign(ward=lambda d: np.arange(len(d)) % 8)
    report = sq.analyze(SEX, lung, cluster="ward", **QUICK)
    assert "allows for few events or clusters" in said(report)
    assert "allows for few events or clusters" in str(sq.logrank(SEX, lung, cluster="ward"))
    assert "allows for few events or clusters" not in said(lung_report)
