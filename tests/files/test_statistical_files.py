"""The labels, dates and encodings of Stata, SAS and SPSS files."""

import pickle

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import survquant as sq
from survquant.data.labels import value_codes, variable_labels
from survquant.data.selection import select


@pytest.mark.parametrize("suffix", ["dta", "sav"])
def test_labels_stay_with_the_table(tmp_path, suffix):
    path = str(tmp_path / f"cohort.{suffix}")
    getattr(pyreadstat, f"write_{suffix}")(
        pd.DataFrame({"days": [5.0, 8.0, 9.0], "status": [0, 1, 2], "site": [1, 2, 3]}),
        path,
        column_labels={"days": "Days in the study"},
        variable_value_labels={
            "status": {0: "Alive", 1: "Cancer", 2: "Other"},
            "site": {1: "North", 2: "South", 3: "South"},
        },
    )
    cohort = sq.read_table(path)
    cohort.to_parquet(tmp_path / "cohort.parquet")
    for frame in (
        cohort,
        select(cohort, "days > 5").frame,
        sq.follow_up(cohort, exit="days"),
        pickle.loads(pickle.dumps(cohort)),
        sq.read_table(tmp_path / "cohort.parquet"),
    ):
        assert variable_labels(frame) == {"days": "Days in the study"}
        assert value_codes(frame, "status") == {"Alive": 0, "Cancer": 1, "Other": 2}
        assert value_codes(frame, "site") == {"North": 1}
        assert value_codes(frame, "days") == {}
    assert variable_labels(cohort[["status"]]) == {}


@pytest.fixture
def save(tmp_path):
    def save(suffix, columns, **about):
        path = tmp_path / f"cohort.{suffix}"
        write = getattr(pyreadstat, "write_xport" if suffix == "xpt" else f"write_{suffix}")
        write(pd.DataFrame(columns), str(path), **about)
        return path

    return save


@pytest.mark.parametrize("suffix", ["dta", "sav"])
@pytest.mark.parametrize("label", ["unknown", "999 = Not recorded", "Don't know", "Refused", "NA"])
def test_a_number_labelled_unknown_is_missing(save, suffix, label):
    labels = {"age": {90: "90 or older", 999: label}}
    table = sq.read_table(save(suffix, {"age": [50, 90, 999]}, variable_value_labels=labels))
    np.testing.assert_array_equal(table["age"], [50, 90, np.nan])
    assert table.attrs["notes"] == ["Values of age labelled as unknown, and so missing: 1."]


@pytest.mark.parametrize("marker", [9, "Unknown"])
def test_a_factors_level_is_missing_only_if_named(save, marker):
    labels = {"stage": {1: "I", 2: "II", 9: "Unknown"}}
    path = save("dta", {"stage": [1, 2, 9]}, variable_value_labels=labels)
    assert list(sq.read_table(path)["stage"]) == ["I", "II", "Unknown"]
    assert list(sq.read_table(path, missing={"stage": [marker]})["stage"].cat.categories) == [
        "I",
        "II",
    ]


@pytest.mark.parametrize(
    ("suffix", "display", "origin", "per_day"),
    [
        ("dta", "%td", "1960-01-01", 1),
        ("dta", "%tdDD/NN/CCYY", "1960-01-01", 1),
        ("dta", "%tcDDmonCCYY_HH:MM", "1960-01-01", 86_400_000),
        ("sav", "MOYR8", "1582-10-14", 86_400),
        ("sav", "EDATE10", "1582-10-14", 86_400),
        ("sav", "DATETIME23.2", "1582-10-14", 86_400),
        ("xpt", "E8601DN10.", "1960-01-01", 86_400),
        ("xpt", "DTDATE9.", "1960-01-01", 86_400),
        ("xpt", "YYMMDDS10.", "1960-01-01", 1),
        ("xpt", "MONYY7.", "1960-01-01", 1),
    ],
)
def test_dates_are_converted_by_their_format(save, suffix, display, origin, per_day):
    day = (np.datetime64("2016-05-01") - np.datetime64(origin)).astype(float)
    columns = {"a": [day * per_day] * 2, "b": [(day + 10) * per_day, np.nan]}
    table = sq.read_table(save(suffix, columns, variable_format=dict.fromkeys(columns, display)))
    assert table["a"].iloc[0] == pd.Timestamp("2016-05-01")
    np.testing.assert_array_equal(sq.follow_up(table, entry="a", exit="b")["time"], [10, np.nan])


def test_a_users_own_format_is_no_date(save):
    table = sq.read_table(save("xpt", {"a": [3.0]}, variable_format={"a": "YEARGRP."}))
    assert list(table["a"]) == [3]


@pytest.mark.parametrize(("display", "per_year"), [("%tm", 12), ("%tq", 4), ("%tmCCYY-NN", 12)])
def test_stata_months_are_not_days(save, display, per_year):
    columns = {"a": [55 * per_year] * 2, "b": [56 * per_year, np.nan]}
    table = sq.read_table(save("dta", columns, variable_format=dict.fromkeys(columns, display)))
    with pytest.raises(sq.InputError, match=r"'2015-01'.*date_format='%Y-%m'"):
        sq.follow_up(table, entry="a", exit="b")
    days = sq.follow_up(table, entry="a", exit="b", date_format="%Y-%m")["time"]
    np.testing.assert_array_equal(days, [365, np.nan])


def test_a_placeholder_date_concerns_only_its_own_column(save):
    columns = {"a": [0.0, 0], "b": [10.0, 20], "died": [10.0, 2_936_549]}
    path = save("xpt", columns, variable_format=dict.fromkeys(columns, "DATE9."))
    assert list(sq.follow_up(sq.read_table(path), entry="a", exit="b")["time"]) == [10, 20]
    dates = {"entry": "a", "death": "died", "last_contact": "b"}
    with pytest.raises(sq.InputError, match=r"'died' is after.*row 2.*missing="):
        sq.follow_up(sq.read_table(path), **dates)
    table = sq.read_table(path, missing={"died": "9999-12-31"})
    assert list(sq.follow_up(table, **dates)["event"]) == [1, 0]


def test_a_stata_float_is_the_decimal_that_was_typed(tmp_path):
    pd.DataFrame({"dose": np.float32([0.1, 0.2, 0.7])}).to_stata(tmp_path / "doses.dta")
    table = sq.read_table(tmp_path / "doses.dta")
    assert list(select(table, "dose <= 0.2").frame.index) == [1, 2]
    assert list(select(table, "dose >= 0.7").frame.index) == [3]


def test_a_transport_file_in_windows_text(save):
    path = save("xpt", {"site": ["Zxrich"], "time": [1.0]})
    path.write_bytes(path.read_bytes().replace(b"Zxrich", "Zürich".encode("cp1252")))
    with pytest.raises(sq.InputError, match="encoding='cp1252'"):
        sq.read_table(path)
    for name in ("cp1252", "Windows-1252", "latin-1"):
        assert list(sq.read_table(path, encoding=name)["site"]) == ["Zürich"]


def test_whole_numbers_with_gaps_are_numbers(tmp_path):
    pd.DataFrame({"age": pd.array([50, None, -9], "Int16")}).to_stata(tmp_path / "ages.dta")
    table = sq.read_table(tmp_path / "ages.dta", missing=-9.0)
    np.testing.assert_array_equal(table["age"], [50, np.nan, np.nan])


def test_labels_do_not_outlive_a_recoding(tmp_path):
    lung = sq.datasets.load("lung")[["time", "event"]].assign(sex=[1, 2] * 114)
    path = tmp_path / "lung.dta"
    lung.to_stata(path, write_index=False, value_labels={"sex": {1: "Male", 2: "Female"}})
    data = sq.read_table(path)
    data["sex"] = (data["sex"] == "Female").astype(int)
    assert sq.kaplan_meier("Surv(time, event) ~ sex", data).group_words(1) == "1"
    with pytest.raises(sq.InputError, match="never has the value 'Male'"):
        sq.kaplan_meier("Surv(time, event) ~ 1", data, where="sex == 'Male'")
