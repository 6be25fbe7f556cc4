import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

from survquant import InputError
from survquant.data import layout

NAN = np.nan
PATIENTS = pd.DataFrame({"id": [1, 2, 3, 4], "time": [10, 7, 12, 3], "event": [1, 0, 1, 1]})
VISITS = pd.DataFrame(
    {
        "id": [1, 1, 1, 1, 2, 2, 2, 3, 3, 3, 4],
        "month": [0, 3, 6, 10, -1, 3, 6, 2, 6, 14, 0],
        "weight": [70, 68, 65, 50, 80, NAN, 82, 60, 61, 62, 90],
    }
)
COURSES = pd.DataFrame({"id": [1, 1, 3], "on": [2, 8, 6], "off": [5, 20, 9], "mg": [10, 20, 5]})

# R survival 3.8-12: tmerge with tdc(month, weight), then cumtdc(on) - cumtdc(off).
TMERGE = [
    [1, 0, 2, 0, 70, 0],
    [1, 2, 3, 0, 70, 1],
    [1, 3, 5, 0, 68, 1],
    [1, 5, 6, 0, 68, 0],
    [1, 6, 8, 0, 65, 0],
    [1, 8, 10, 1, 65, 1],
    [2, 0, 6, 0, 80, 0],
    [2, 6, 7, 0, 82, 0],
    [3, 0, 2, 0, NAN, 0],
    [3, 2, 6, 0, 60, 0],
    [3, 6, 9, 0, 61, 1],
    [3, 9, 12, 1, 61, 0],
    [4, 0, 3, 1, 90, 0],
]


def measure(data=PATIENTS, visits=VISITS, **options):
    return layout.from_long(data, visits, id="id", at="month", **options)


def treat(data=PATIENTS, courses=COURSES, **options):
    return layout.episodes(data, courses, id="id", begin="on", end="off", **options)


def recur(data, subjects, times, **options):
    return layout.repeated_events(data, {"id": subjects, "at": times}, id="id", at="at", **options)


def test_a_chain_agrees_with_tmerge_in_either_order():
    columns = ["id", "start", "stop", "event", "weight", "treated"]
    assert_array_equal(treat(measure())[columns], TMERGE)
    assert_array_equal(measure(treat())[columns], TMERGE)


def test_inputs_are_left_alone_and_their_order_and_kind_do_not_matter():
    before = PATIENTS.copy(), VISITS.copy()
    assert_frame_equal(measure(PATIENTS[::-1], VISITS[::-1]), measure())
    assert_frame_equal(measure(pl.from_pandas(PATIENTS), VISITS.astype({"id": str})), measure())
    assert_frame_equal(PATIENTS, before[0])
    assert_frame_equal(VISITS, before[1])


def test_wide_form_is_long_form_and_leaves_no_future_values_behind():
    wide = PATIENTS.join(VISITS.pivot(index="id", columns="month")["weight"].add_prefix("w"), "id")
    schedule = {"weight": {f"w{month}": month for month in VISITS["month"]}}
    assert_frame_equal(layout.from_wide(wide, schedule, id="id"), measure())
    assert_frame_equal(
        layout.from_wide(treat(wide), schedule, id="id"), measure(treat()), check_like=True
    )


def test_wide_times_may_be_columns():
    data = PATIENTS.head(2).assign(first=["low", "low"], second=["high", None], day=[4, NAN])
    rows = layout.from_wide(data, {"grade": {"first": 0, "second": "day"}}, id="id")
    assert rows.to_numpy().tolist() == [
        [1, 0, 4, 0, "low"],
        [1, 4, 10, 1, "high"],
        [2, 0, 7, 0, "low"],
    ]


def test_each_measurement_is_carried_forward_on_its_own_and_keeps_its_type():
    grade = pd.Categorical(["b", None, "a"], categories=["b", "a"], ordered=True)
    visits = {"id": [1, 1, 1], "month": [0, 2, 4], "grade": grade, "site": ["x", "y", " "]}
    rows = measure(PATIENTS.head(1), visits)
    assert rows["grade"].tolist() == ["b", "b", "a"]
    assert rows["site"].tolist() == ["x", "y", "y"]
    assert rows["grade"].dtype == grade.dtype


def test_events_in_words_causes_and_missing_outcomes():
    words = PATIENTS.assign(event=["Dead", "Alive", "Dead", "Dead"])
    assert_frame_equal(measure(words), measure())
    causes = measure(PATIENTS.assign(event=[2, 0, 1, 1]), censored=0)
    assert causes["event"].tolist() == [0, 0, 2, 0, 0, 0, 0, 1, 1]
    gaps = measure(PATIENTS.assign(event=[NAN, 0, 1, 1], time=[10, NAN, 12, 3]))
    assert_array_equal(gaps["event"][:3], NAN)
    assert_array_equal(gaps["stop"][gaps["id"] == 2], [NAN])


def test_times_that_differ_by_rounding_make_no_sliver():
    data = {"id": [1], "time": [0.1 + 0.2], "event": [1]}
    assert measure(data, {"id": [1, 1], "month": [0, 0.3], "x": [1, 2]})["x"].tolist() == [1]


def test_change_from_baseline():
    rows = layout.change_from_baseline(measure(), "weight", id="id")
    assert_array_equal(rows["weight_change"], [0, -2, -5, 0, 2, NAN, NAN, NAN, 0])
    assert_allclose(rows["weight_percent_change"][:5], [0, -20 / 7, -50 / 7, 0, 2.5])


def test_cumulative_dose_is_what_was_taken_before_the_row():
    rows = treat(dose="mg", cumulative_every=3).query("id == 1")
    assert rows["start"].tolist() == [0, 2, 3, 5, 8, 9]
    assert rows["treated_cumulative"].tolist() == [0, 0, 10, 30, 30, 50]
    assert rows["treated_dose"].tolist() == [0, 10, 10, 0, 20, 20]
    assert rows["treated_ever"].tolist() == [0, 1, 1, 1, 1, 1]


def test_empty_second_tables():
    assert treat(courses=COURSES[:0], cumulative_every=1)["treated_cumulative"].tolist() == [0] * 4
    assert measure(visits=VISITS[:0])["weight"].isna().all()
    assert recur(PATIENTS[["id", "time"]], [], [])["event"].tolist() == [0] * 4


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_every_day_has_what_was_known_the_day_before(seed):
    random, days = np.random.default_rng(seed), np.arange(-3, 12)
    entry = random.integers(0, 4, 3)
    data = {"id": [0, 1, 2], "entry": entry, "exit": entry + random.integers(1, 8, 3)}
    seen, on, fell = random.random((3, 3, len(days))) < 0.35
    fell &= (days > entry[:, None]) & (days <= data["exit"][:, None])
    values = random.random(seen.shape)
    who, when = np.nonzero(seen)
    visits = {"id": who, "month": days[when], "x": values[seen]}
    edges = np.diff(1 * on, prepend=0, append=0)
    (who, begins), (_, ends) = np.nonzero(edges > 0), np.nonzero(edges < 0)
    courses = {"id": who, "on": begins - 3, "off": ends - 3}
    who, when = np.nonzero(fell)
    rows = recur(data, who, days[when], time=("entry", "exit"))
    rows = treat(measure(rows, visits), courses, cumulative_every=1)
    assert (rows["stop"] - rows["start"]).sum() == (data["exit"] - entry).sum()
    for row in rows.itertuples():
        assert row.event == fell[row.id, int(row.stop) + 3]
        for day in range(int(row.start), int(row.stop)):
            known = values[row.id, seen[row.id] & (days <= day)]
            falls = days[fell[row.id] & (days <= day)]
            assert_array_equal(row.x, known[-1] if len(known) else NAN)
            assert row.treated == on[row.id, day + 3]
            assert row.treated_cumulative == on[row.id, : day + 3].sum()
            assert row.event_number == len(falls) + 1
            assert row.gap_stop == row.stop - max(falls, default=entry[row.id])


def test_repeated_events_from_long_wide_and_start_stop_forms():
    data = PATIENTS.head(2).rename(columns={"event": "died"})
    rows = recur(data, [1, 1, 2], [3, 5, 7], terminal="died")
    columns = ["start", "stop", "event", "died", "event_number", "gap_start", "gap_stop"]
    expected = [[0, 3, 1, 0, 1, 0, 3], [3, 5, 1, 0, 2, 0, 2], [5, 10, 0, 1, 3, 0, 5]]
    assert_array_equal(rows[columns], [*expected, [0, 7, 1, 0, 1, 0, 7]])
    wide = data.assign(first=[3, 7], second=[5, NAN])
    options = {"id": "id", "at": ["first", "second"], "terminal": "died"}
    assert_frame_equal(layout.repeated_events(wide, **options), rows)
    chained = layout.repeated_events(treat(wide, COURSES[:2], event="died"), **options)
    assert chained.query("event == 1")["stop"].tolist() == [3, 5, 7]
    numbered = layout.repeated_events(rows.iloc[:, :5], id="id")
    assert_frame_equal(numbered, rows, check_like=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: measure(pd.concat([PATIENTS, PATIENTS[:1]])), "overlaps within 'id' '1'"),
        (lambda: measure(PATIENTS.assign(time=[10, 0, 12, 3])), "not after zero in row 1"),
        (lambda: measure(PATIENTS.assign(event=[2, 1, 2, 2])), "censored="),
        (lambda: measure(PATIENTS.assign(weight=1)), "already has 'weight'"),
        (lambda: measure(PATIENTS.assign(id=[1, 2, 3, NAN])), "'id' is missing in row 3"),
        (lambda: measure(PATIENTS[:3]), "'4' in row 10"),
        (lambda: measure(PATIENTS[:0]), "no rows"),
        (lambda: measure(visits=VISITS.assign(id="001")), "007 is not 7"),
        (lambda: measure(visits=VISITS.assign(month=NAN)), "'month' is missing"),
        (lambda: measure(visits=VISITS.assign(month=0)), "different values .* rows 0, 1"),
        (lambda: measure(visits=VISITS.assign(month=pd.Timestamp(0))), "dates"),
        (lambda: measure(values="wieght"), "Did you mean 'weight'"),
        (lambda: layout.from_wide(PATIENTS, {"weight": ["a"]}, id="id"), "Give measurements"),
        (lambda: treat(courses=COURSES.assign(off=9)), "overlap in rows 0, 1"),
        (lambda: treat(courses=COURSES.assign(off=[2, 9, 9])), "not after 'on' in row 0"),
        (lambda: treat(cumulative_every=1e-9), "longer step"),
        (lambda: treat(cumulative_every=0), "above zero"),
        (lambda: recur(PATIENTS[["id", "time"]], [1, 1], [2, 2]), "two events"),
        (lambda: recur(PATIENTS[["id", "time"]], [1, 2], [2, 8]), "outside .* row 1"),
        (lambda: recur(PATIENTS[["id", "time"]], [1], [0]), "outside"),
        (lambda: recur(PATIENTS, [1], [2]), "already has 'event'"),
    ],
)
def test_faults_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
