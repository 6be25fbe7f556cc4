import numpy as np
import pandas as pd
import polars as pl
import pytest

import survquant as sq

DATES = pd.DataFrame(
    {
        "entry": pd.to_datetime(["2020-01-02", "2019-03-04", "2020-05-06"]),
        "exit": pd.to_datetime(["2020-03-31", "2023-03-04", None]),
    }
)
DAYS = [89, 1461, np.nan]


def written(pattern, dates=DATES):
    return dates.apply(lambda column: column.dt.strftime(pattern))


def times(data, **options):
    return sq.follow_up(data, entry="entry", exit="exit", **options)["time"]


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%Y%m%d",
        "%d/%m/%Y",
        "%m/%d/%y",
        "%d.%m.%Y %H:%M",
        "%d-%b-%Y",
        "%d%b%Y",
        "%B %d, %Y",
        "%d %B %Y",
        "%d%b%y:%H:%M:%S",
    ],
)
def test_dates_as_text(pattern):
    np.testing.assert_array_equal(times(written(pattern)), DAYS)


def test_dates_of_other_types():
    plain = DATES.apply(lambda column: column.dt.date)
    for data in (DATES, plain, pl.from_pandas(DATES), written("%Y%m%d").astype(float)):
        np.testing.assert_array_equal(times(data), DAYS)
    assert "time" not in DATES


@pytest.mark.parametrize(("unit", "expected"), [("years", 4), ("months", 48), ("weeks", 1461 / 7)])
def test_units(unit, expected):
    assert times(DATES, unit=unit)[1] == expected


def test_ambiguous_order_needs_a_format():
    data = written("%d/%m/%Y").iloc[1:]
    with pytest.raises(sq.InputError, match=r"'04/03/2019'.*date_format"):
        times(data)
    assert times(data, date_format="%d/%m/%Y")[1] == 1461


def test_death_and_last_contact():
    data = pd.DataFrame({"died": [300, None, None], "seen": [250, 800, None]}, index=[5, 5, 6])
    result = sq.follow_up(data, death="died", last_contact="seen")
    np.testing.assert_array_equal(result["time"], [300, 800, np.nan])
    assert list(result["event"]) == [1, 0, 0]


def test_death_without_a_date_is_not_censoring():
    data = pd.DataFrame({"died": [300, None, None], "seen": [9, 80, 70], "dead": [1, 1, 0]})
    result = sq.follow_up(data, death="died", last_contact="seen", event="dead")
    np.testing.assert_array_equal(result["time"], [300, np.nan, 70])
    with pytest.raises(sq.InputError, match="row 0"):
        sq.follow_up(data.assign(dead="alive"), death="died", last_contact="seen", event="dead")


def test_cohort_without_deaths():
    result = sq.follow_up(DATES.assign(died=None), entry="entry", death="died", last_contact="exit")
    np.testing.assert_array_equal(result["time"], DAYS)
    assert not result["event"].any()


@pytest.mark.parametrize(
    ("entry", "exit_", "message"),
    [
        (["2020-01-01", "2020-02-30"], "2021-01-01", "'2020-02-30' in row 1"),
        (["2020-01-01", "2020-02"], "2021-01-01", "'2020-02' in row 1"),
        (["2020-01-01", "2022-01-01"], "2021-01-01", "before it starts in row 1"),
        (["13/01/2020", "01/14/2020"], "2021-01-01", "not a whole date"),
        (["13/01/2020"], "01/14/2021", "one order"),
        (["13/01/50"], "13/01/60", "four digits"),
        (["2020-01-01"], 44000, "holds numbers"),
        ([201605, 201701], 201803, "calendar months such as 201605.*'%Y%m'"),
        ([2010, 2012], [2015, 9999], "calendar years such as 2010.*'%Y'"),
        ([2010.5, 2012.25], 2015, "calendar years.*in the formula"),
        ([0, 0], [10, 864_000], "over 125 years in row 1"),
        (["1", "2", "soon"], 40, "'soon' in row 2"),
    ],
)
def test_faults_are_named(entry, exit_, message):
    with pytest.raises(sq.InputError, match=message):
        times(pd.DataFrame({"entry": entry, "exit": exit_}))


def test_columns_are_checked():
    with pytest.raises(sq.InputError, match="Did you mean 'exit'"):
        sq.follow_up(DATES, entry="entry", exit="exitt")
    with pytest.raises(sq.InputError, match="entry="):
        sq.follow_up(DATES, exit="exit")
    with pytest.raises(sq.InputError, match="both death"):
        sq.follow_up(DATES, death="exit", last_contact=None)


def test_a_placeholder_for_no_date_is_not_a_death():
    data = pd.DataFrame({"entry": "2020-01-01", "died": ["2021-01-01", "9999-12-31"]})
    with pytest.raises(sq.InputError, match="row 1"):
        sq.follow_up(
            data.assign(seen="2021-01-01"), entry="entry", death="died", last_contact="seen"
        )


@pytest.mark.parametrize(
    ("entry", "exit_", "pattern"),
    [(201501, 201601, "%Y%m"), (2015, 2016, "%Y"), ("2015-01", "2016-01-01", "%Y-%m")],
)
def test_months_and_years_count_from_their_first_day_if_asked(entry, exit_, pattern):
    assert list(times({"entry": entry, "exit": exit_}, date_format=pattern)) == [365]


def test_days_near_2000_are_days():
    assert list(times({"entry": [0, 30], "exit": [1990, 2030]})) == [1990, 2000]


@pytest.mark.parametrize("zone", ["", "-05:00"])
@pytest.mark.parametrize("convert", [list, pd.to_datetime])
def test_a_date_without_a_time_of_day_counts_whole_days(zone, convert):
    entry = convert([f"2020-03-01 09:30{zone}", f"2020-03-01 23:30{zone}"])
    assert list(times({"entry": entry, "exit": ["2020-03-01", "2020-03-11"]})) == [0, 10]


def test_times_of_day_count_where_both_ends_have_them():
    data = {"entry": ["2020-03-01 06:00"] * 2, "exit": ["2020-03-01 18:00", "2020-03-01"]}
    assert list(times(data)) == [0.5, 0]
    with pytest.raises(sq.InputError, match="before it starts"):
        times({"entry": "2020-03-01 06:00", "exit": "2020-03-01 05:00"})


def test_dates_shifted_past_2200():
    assert list(times({"entry": "2205-01-01", "exit": "2205-01-11"})) == [10]


def test_one_format_serves_columns_with_and_without_a_time_of_day():
    data = {"a": ["1/2/2020 9:30 AM", "2/1/2020 1:30 PM"], "b": ["1/12/2020", "2/1/2020"]}
    found = sq.follow_up(data, entry="a", exit="b", date_format="%m/%d/%Y %I:%M %p")
    assert found["time"].tolist() == [10, 0]


@pytest.mark.parametrize("options", [{"unit": "years"}, {"entry": "start"}])
def test_a_code_among_counts_of_days_is_seen_before_any_arithmetic(options):
    days = np.append(np.arange(20, 900, 10.0), [9999, 9999])
    frame = pd.DataFrame({"start": 3, "end": days, "died": np.where(days == 9999, 500, np.nan)})
    with pytest.raises(sq.InputError, match=r"'end' has 9999 in rows 88, 89.*from I\(end\)"):
        sq.follow_up(frame, exit="end", **options)
    # The last contact of those who died is never used.
    assert sq.follow_up(frame, death="died", last_contact="end", **options)["time"].max() < 900
