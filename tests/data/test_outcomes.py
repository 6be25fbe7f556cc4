"""Outcomes, weights, subjects and missing rows, as every model reads them."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from survquant import InputError
from survquant.data.cohort import Needs, read_cohort

ANY = Needs("model", ("right", "left", "entry", "interval"), "intercept", ("strata", "offset"))
EVENT = [1, 1, 0, 1, 1, 0, 1, 1]
D = pd.DataFrame({"time": np.arange(1.0, 9), "event": EVENT, "x": [1, 0, 1, 1, 0, 0, 1, 0]})


def read(data, formula="Surv(time, event) ~ x", **options):
    return read_cohort(formula, data, ANY, **options)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.add(EVENT, 1), r"holds '1', '2'.*event == 2"),
        ([0, 1, 2, 0, 1, 2, 0, 1], r"'0', '1', '2'.*event == 2.*cumulative_incidence"),
        (np.arange(8) * 30.5, r"'30.5'.*event == "),
        (["Dead", "Alive", "Lost", *["Dead"] * 5], r"'Lost'.*row 2"),
        ([2] * 8, r"event == 2"),
    ],
)
def test_unclear_event_codes_are_refused(values, message):
    with pytest.raises(InputError, match=message):
        read(D.assign(event=values))


@pytest.mark.parametrize(
    ("no", "yes"),
    [
        (False, True),
        ("no", "YES"),
        ("Alive", "dead"),
        ("0:LIVING", "1:DECEASED"),
        ("false", "True"),
    ],
)
def test_event_words_are_read_as_meant(no, yes):
    cohort = read(D.assign(event=[yes if event else no for event in EVENT]))
    assert cohort.outcome.event.tolist() == EVENT
    assert str(yes).lower() in cohort.sample.describe()[0].lower()


def test_event_expressions():
    data = D.assign(status=[2, 2, 1, 2, 3, 1, 3, None], vital=["Dead"] * 7 + [None])
    cohort = read(data, "Surv(time, status == 2 | status == 3) ~ x")
    assert cohort.outcome.event.tolist() == EVENT[:7]
    assert read(data, "Surv(time, status in [2, 3]) ~ x").outcome.event.tolist() == EVENT[:7]
    assert read(data, "Surv(time, vital != 'Dead' & !(x == 1)) ~ x").sample.events == 0
    with pytest.raises(InputError, match=r"never has the value 'dead'\. Did you mean 'Dead'"):
        read(data, "Surv(time, vital == 'dead') ~ x")


def test_times_that_differ_by_rounding_are_tied():
    data = pd.DataFrame({"start": [0, 0, 0.3], "time": [0.1 + 0.2, 0.3, 1], "event": [1, 0, 1]})
    outcome = read(data, "Surv(start, time, event)").outcome
    assert outcome.time[0] == outcome.time[1] == outcome.entry[2]
    assert data.time[0] != data.time[1]
    assert len(set(read(data * 1e-20, "Surv(time)").outcome.time)) == 2


@pytest.mark.parametrize(
    ("formula", "value", "message"),
    [
        ("Surv(time, event)", -1, "time is negative in row 3"),
        ("Surv(time, event)", np.inf, "time is infinite in row 3"),
        ("Surv(log(time), event)", 0, r"infinite \(the log of zero\) in row 3"),
        ("Surv(log(time), event)", -2, r"log\(time\) is undefined in row 3"),
        ("Surv(x / 2, time, event)", 0.5, "x / 2 is not before time in row 3"),
        ("Interval(x, time)", 0.5, "No time lies between x and time in row 3"),
        ("Surv(x, event) ~ log(time)", 0, r"log\(time\) is infinite in row 3"),
    ],
)
def test_impossible_values_name_their_rows(formula, value, message):
    with pytest.raises(InputError, match=message):
        read(D.assign(time=D.time.mask(D.index == 3, value)), formula)


def test_negative_log_times_are_fine():
    assert read(D, "Surv(log(time / 100), event) ~ x").outcome.time.max() < 0


def test_missing_rows_are_dropped_and_counted_only_for_model_columns():
    cohort = read(D.assign(x=[np.nan, *D.x[1:]], time=[1, np.nan, *D.time[2:]], other=np.nan))
    assert cohort.rows.tolist() == [2, 3, 4, 5, 6, 7]
    assert cohort.sample.describe()[1] == "2 rows dropped: 1 with time missing, 1 with x missing."
    with pytest.raises(InputError, match="8 have x missing"):
        read(D.assign(x=None))


@pytest.mark.parametrize("formula", ["Interval(low, high)", "Interval(log(low), log(high))"])
def test_interval_bounds(formula):
    data = pd.DataFrame(
        {"low": [2, 2, 2, None, 0, 2, None], "high": [2, None, np.inf, 3, 3, 3, None]}
    )
    cohort = read(data, formula)
    lower, upper = cohort.outcome.bounds()
    assert cohort.sample.rows_dropped == 1
    assert cohort.outcome.event.tolist() == [1, 0, 0, 0, 0, 0]
    assert np.isinf(lower).tolist() == [0, 0, 0, 1, 1, 0]
    assert np.isinf(upper).tolist() == [0, 1, 1, 0, 0, 0]


def test_competing_causes():
    data = D.assign(cause=["relapse", "none", "death", "none"] * 2)
    outcome = read(data, "Surv(time, cause)", censored="none").outcome
    assert (outcome.causes, outcome.cause[:4].tolist()) == (("death", "relapse"), [2, 0, 1, 0])
    with pytest.raises(InputError, match="censored="):
        read(data, "Surv(time, cause)", censored=0)


def test_weights():
    data = D.assign(w=[0, np.nan, 2, 2, 2, 2, 2, 2])
    counted = read(data, frequency_weights="w").sample
    assert (counted.subjects, counted.events, counted.rows_dropped) == (12, 8, 2)
    assert read(data, sampling_weights="w").sample.subjects == 6
    with pytest.raises(InputError, match="negative or infinite in row 0"):
        read(D.assign(w=[-1, *[1] * 7]), sampling_weights="w")
    with pytest.raises(InputError, match="not both"):
        read(data, sampling_weights="w", frequency_weights="w")


def test_subjects_are_counted_once_and_may_not_overlap():
    data = D.assign(start=D.time - 1, who=list("aabbccdd"))
    assert read(data, "Surv(start, time, event) ~ x", id="who").sample.subjects == 4
    with pytest.raises(InputError, match=r"overlaps within 'who' 'b' \(rows 2, 3\)"):
        read(data.assign(start=[0, 1, 2, 2.5, 4, 5, 6, 7]), "Surv(start, time, event)", id="who")
    with pytest.raises(InputError, match="overlaps"):
        read(data, id="who")


@pytest.mark.parametrize(
    "convert",
    [pl.from_pandas, pa.Table.from_pandas, pd.DataFrame.convert_dtypes, lambda d: d.astype(object)],
)
def test_other_frames_give_the_same_cohort(convert):
    data = D.assign(arm=["b", "a", None, "a", "b", "b", "a", "a"], event=D.event == 1)
    formula = "Surv(time, event) ~ x + arm"
    expected, found = read(data, formula), read(convert(data), formula)
    assert (found.design.names, found.sample) == (expected.design.names, expected.sample)
    np.testing.assert_array_equal(found.x, expected.x)


def test_dates_are_not_read_as_numbers():
    with pytest.raises(InputError, match="follow_up"):
        read(D.assign(time=pd.date_range("2020-01-01", periods=8)))
