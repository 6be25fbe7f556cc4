"""A trial as its sponsor delivers it: endpoints in one file, and subjects in another."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from typer.testing import CliRunner

import survquant as sq
from survquant.cli.main import app
from survquant.plots.labelled_forest import Line, plot_effects

ARMS = ["Placebo", "Low", "High"]
BANDS = ["<60", "60-70", ">70"]
FORMULA = 'Surv(AVAL, CNSR == 0) ~ factor(TRTP, ref="Placebo")'
OS = 'PARAMCD == "OS"'

LUNG = sq.datasets.load("lung").reset_index(drop=True)
ADSL = pd.DataFrame({"USUBJID": [f"S-{at}" for at in LUNG.index], "AGE": LUNG["age"]})
ADSL["AGEGR1N"] = np.digitize(ADSL["AGE"], [60, 71])
ADSL["AGEGR1"] = np.take(BANDS, ADSL["AGEGR1N"])
ONE = ADSL[["USUBJID"]].assign(TRTPN=LUNG.index % 3, AVAL=LUNG["time"], CNSR=2 - 2 * LUNG["event"])
ONE["TRTP"] = np.take(ARMS, ONE["TRTPN"])
ADTTE = pd.concat(
    [ONE.assign(PARAMCD="OS", AVALU="DAYS"), ONE.assign(PARAMCD="PFS", AVALU="WEEKS")]
)


@pytest.fixture(autouse=True)
def delivery(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyreadstat.write_xport(ADTTE, "adtte.xpt", column_labels={"TRTP": "Planned Treatment"})
    pyreadstat.write_xport(ADSL[::-1], "adsl.xpt", column_labels={"AGEGR1": "Age Group"})


def joined(subjects, **options):
    subjects.to_csv("subjects.csv", index=False)
    return sq.read_table("adtte.xpt", join="subjects.csv", **options)


def test_a_join_matches_subjects_and_keeps_both_files_labels():
    data = sq.read_table("adtte.xpt", join="adsl.xpt")
    assert data["AGE"].tolist() == 2 * ADSL["AGE"].tolist()
    assert data.index.equals(sq.read_table("adtte.xpt").index)
    text = sq.table_text(sq.cox(f"{FORMULA} + AGEGR1", data, where=OS))
    assert "Planned Treatment" in text
    assert "Age Group" in text


def test_a_join_says_who_is_left_out_and_where_the_files_differ():
    unrandomised = pd.DataFrame({"USUBJID": ["S-900"]})
    data = joined(pd.concat([ADSL.assign(TRTP="Low", TRTPN=ONE["TRTPN"]), unrandomised]))
    assert data["TRTP"].tolist() == ADTTE["TRTP"].tolist()
    assert data.attrs["notes"][1:] == [
        "'adtte.xpt' lacks 1 of the 229 subjects in 'subjects.csv'.",
        "The files differ in 'TRTP', where 'adtte.xpt' is used.",
    ]


def test_markers_of_missing_values_reach_the_file_that_has_their_column():
    data = joined(ADSL, missing={"AGE": [74], "AVAL": [306]})
    assert data["AGE"].isna().sum() == 2 * (LUNG["age"] == 74).sum() > 0
    assert data["AVAL"].isna().sum() == 2 * (LUNG["time"] == 306).sum() > 0


@pytest.mark.parametrize(
    ("subjects", "words"),
    [
        (ADSL[1:], "no row for the 'USUBJID' in rows 1, 229"),
        (pd.concat([ADSL, ADSL[:1]]), "repeats 'USUBJID' 'S-0'"),
        (ADSL.rename(columns={"USUBJID": "who"}), "names the subject in both files"),
    ],
)
def test_a_join_that_would_lose_or_double_rows_is_refused(subjects, words):
    with pytest.raises(sq.InputError, match=words):
        joined(subjects)


def test_levels_follow_their_numeric_twins_and_no_estimate_changes():
    data = joined(ADSL).query(OS)
    plain = data.drop(columns=["TRTPN", "AGEGR1N"])
    fit, alphabetical = sq.cox(FORMULA, data), sq.cox(FORMULA, plain)
    assert list(fit.coefficients.index) == ["TRTP[Low]", "TRTP[High]"]
    assert np.allclose(fit.coefficients, alphabetical.coefficients[::-1])
    new = pd.DataFrame({"TRTP": ["High", "Low"]})
    assert np.allclose(*(one.predict_survival(new, 300)["estimate"] for one in (fit, alphabetical)))
    assert list(sq.baseline_table(FORMULA, data, "AGEGR1").table()["level"].unique()) == BANDS
    ordered, unordered = (sq.subgroups(FORMULA, one, "AGEGR1").table() for one in (data, plain))
    assert list(ordered["level"].unique()) == ["", *BANDS]
    both = ordered.merge(unordered, on=["level", "group"])
    assert np.allclose(both["estimate_x"], both["estimate_y"])


def test_a_twin_that_is_not_one_to_one_is_ignored():
    fit = sq.cox(FORMULA, ONE.assign(TRTPN=ONE.index))
    assert list(fit.coefficients.index) == ["TRTP[High]", "TRTP[Low]"]


def test_a_report_has_the_medians_in_the_endpoints_unit_and_records_both_files():
    options = {"join": "adsl.xpt", "where": OS, "exposure": "TRTP", "taus": 0.2, "replicates": 0}
    report = sq.analyze(FORMULA, "adtte.xpt", **options)
    medians = sq.kaplan_meier(FORMULA, ONE).percentiles(0.5)
    assert report.tables["medians"]["estimate"].tolist() == medians["estimate"].tolist()
    assert "588 days" in report.findings["Overview"][0]
    assert "join='adsl.xpt'" in report.code
    assert [path.name for path in report.inputs] == ["adtte.xpt", "adsl.xpt"]
    with pytest.raises(sq.InputError, match="'AVAL' is in days"):
        sq.analyze(FORMULA, "adtte.xpt", unit="months", **options)


def test_a_second_condition_cannot_silently_undo_the_first():
    command = ["fit", "cox", "adtte.xpt", FORMULA, "--join", "adsl.xpt", "--where"]
    refused = CliRunner().invoke(app, [*command, "AGE < 70", "--where", OS])
    assert refused.exit_code == 2
    assert "once, with 'and'" in refused.output
    done = CliRunner().invoke(app, [*command, f"AGE < 70 and {OS}"])
    assert f"{(LUNG['age'] < 70).sum()} subjects" in done.output


def test_long_labels_in_a_forest_keep_their_arms_and_stay_off_the_plot():
    labels = [f"AMERICAN INDIAN OR ALASKA NATIVE: Xanomeline {arm} Dose" for arm in ARMS[1:]]
    figure = plot_effects([Line(one, (1, 0.5, 2)) for one in labels], "", ratios=True, headings=[])
    figure.draw_without_rendering()
    (axes,) = figure.axes
    for text, arm in zip(axes.texts, ARMS[1:], strict=True):
        assert text.get_text().endswith(f"{arm} Dose")
        assert text.get_window_extent().x1 < axes.get_window_extent().x0
