"""Follow-up time from dates, or from counts of days."""

import re

import numpy as np
import pandas as pd

from survquant.arrays import Floats, Ints
from survquant.data.columns import (
    Frame,
    as_frame,
    is_missing,
    name_rows,
    read_column,
    read_numeric,
    refuse_rows,
    series,
)
from survquant.data.events import read_events
from survquant.data.formula import quote
from survquant.data.missing_codes import refuse_missing_codes
from survquant.errors import InputError, check_choice, listing

DAYS_IN = {"days": 1.0, "weeks": 7.0, "months": 365.25 / 12, "years": 365.25}
_LONGEST_LIFE = 125
# Databases write 2999-12-31, 4712-12-31 or 9999-12-31 for no date. Dates that were shifted to hide
# who the patients are, as in MIMIC, stay far below.
_LAST_YEAR = 2899
# Numbers that are all in one of these ranges are written as dates, and are no counts of days.
_YEARS, _MONTHS, _DAYS = (1900, 2100), (180001, 289912), (18000101, 99991231)
_WHOLE_ISO_DATE = r"\d{4}(\d{4}|[-/.]\d\d?[-/.]\d\d?)"
_ZONE = r"(:\d\d(?:\.\d+)?) ?(?:Z|[-+]\d\d(?::?\d\d)?)$"
_FIELD = r"(\d\d?(?!\d)|[A-Za-z]{3,})([-/., ]*)"
_YEAR_LAST = re.compile(rf"{_FIELD}{_FIELD}(\d{{4}}|\d\d)(?:([ :])\d\d?:\d\d(:\d\d)?)?")


def follow_up(
    data: Frame,
    *,
    entry: str | None = None,
    exit: str | None = None,
    death: str | None = None,
    last_contact: str | None = None,
    event: str | None = None,
    unit: str = "days",
    date_format: str | None = None,
) -> pd.DataFrame:
    """A copy of the data with follow-up in a column `time`, and with `event` if `death` is given.

    The columns hold dates, or else all hold numbers of days.

    Args:
        data: A pandas, Polars or Arrow frame.
        entry: The column in which follow-up starts. Counts of days start at zero without it.
        exit: The column in which follow-up ends. Give this, or the next two.
        death: The column with the date of the event, empty for those who had none.
        last_contact: The column in which follow-up ends for those without an event.
        event: With `death`, a column of vital status. Those whom it marks as dead but who have no
            date of death then get a missing time, and are not censored at their last contact.
        unit: "days", "weeks", "months" (30.4375 days) or "years" (365.25 days).
        date_format: A `strptime` format such as "%d/%m/%Y", for text that can be read in two ways.
            With "%Y-%m", "%Y%m" or "%Y", a month or a year counts from its first day.
    """
    check_choice("unit", unit, DAYS_IN)
    ends = [name for name in (exit, death, last_contact) if name is not None]
    if len(ends) != (2 if exit is None else 1):
        raise InputError("Give exit=, or both death= and last_contact=.")
    if event is not None and death is None:
        raise InputError("event= goes with death=. With exit=, name the event in the formula.")
    frame = as_frame(data)
    days, are_dates = _as_days(frame, ends, entry, date_format)
    end, added = days[ends[0]], {}
    if death is not None:
        added["event"] = _deaths(frame, end, event)
        days[ends[1]] = np.where(added["event"], np.nan, days[ends[1]])
        end = np.where(added["event"], end, days[ends[1]])
    # Once it is subtracted from or divided, a code such as 9999 can no longer be recognised.
    for name in () if are_dates else days:
        if_real = f"work out the time in the formula, from I({quote(name)})"
        refuse_missing_codes(days[name], name, frame.index, if_real)
    time = end if entry is None else end - days[entry]
    if are_dates and entry is not None:  # an end with no time of day, on the day of entry
        time = np.where(end == np.floor(days[entry]), 0, time)
    refuse_rows(time < 0, frame.index, "Follow-up ends before it starts", "Correct the data.")
    if entry is not None:
        problem = f"Follow-up lasts over {_LONGEST_LIFE} years"
        remedy = "Give dates or days, and name any that stands for no date with missing=."
        refuse_rows(time > _LONGEST_LIFE * DAYS_IN["years"], frame.index, problem, remedy)
    return frame.assign(time=time / DAYS_IN[unit], **added)


def _deaths(frame: pd.DataFrame, death: Floats, event: str | None) -> Ints:
    died = ~np.isnan(death)
    if event is not None:
        status = read_column(frame, event)
        known = ~is_missing(status)
        stated = died.copy()
        stated[known] = read_events(status[known], event, frame.index[known])[0]
        problem = f"{event!r} says alive, but there is a death"
        refuse_rows(died & ~stated, frame.index, problem, "Correct one or the other.")
        died = stated
    return died.astype(np.int64)


def _as_days(
    frame: pd.DataFrame, ends: list[str], entry: str | None, date_format: str | None
) -> tuple[dict[str, Floats], bool]:
    """The columns as days from a common origin, and whether they held dates."""
    names = ends if entry is None else [entry, *ends]
    columns = {name: _tidied(frame, name) for name in names}
    columns |= _written_as_dates(columns, entry, date_format)
    text = {name: column for name, column in columns.items() if column.dtype == "string"}
    formats = _formats(text, frame.index, date_format)
    dates = [name for name in names if name in text or columns[name].dtype.kind == "M"]
    counts = [name for name in names if name not in dates and columns[name].notna().any()]
    if dates and counts:
        raise InputError(
            f"{listing(dates)} holds dates but {listing(counts)} holds numbers. Give one kind."
        )
    if dates and entry is None:
        raise InputError("Dates need entry=, the column in which follow-up starts.")
    days = {name: columns[name].to_numpy(float) for name in names if name not in dates}
    local = {name: _days(columns[name], formats.get(name), local=True) for name in dates}
    for name, found in local.items():
        late = found >= np.datetime64(str(_LAST_YEAR + 1), "D").astype(float)
        remedy = "If that stands for no date, name it with missing=, or empty those cells."
        refuse_rows(late, frame.index, f"{name!r} is after the year {_LAST_YEAR}", remedy)
    # A date without a time of day does not mean midnight. If one column has only such dates, the
    # others count in whole days too.
    if any((found % 1 == 0).sum() == np.isfinite(found).sum() > 0 for found in local.values()):
        return days | {name: np.floor(found) for name, found in local.items()}, True
    return days | {name: _days(columns[name], formats.get(name)) for name in dates}, bool(dates)


def _tidied(frame: pd.DataFrame, name: str) -> pd.Series:
    """A column as dates, as doubles, or as text that is still to be read."""
    column = series(frame, name).reset_index(drop=True)
    if column.dtype.kind == "M":
        return column
    if column.dtype.kind == "m":
        return column / pd.Timedelta(days=1)
    if column.dtype.kind not in "fiu":
        text = column.astype("string").str.strip().replace("", pd.NA)
        if (
            not (first := text.dropna().iloc[:1000]).empty
            and first.str.fullmatch(r"-?\d+(\.\d*)?").mean() < 0.5
        ):
            return text
    return pd.Series(read_numeric(frame, name), name=name)


def _written_as_dates(
    columns: dict[str, pd.Series], entry: str | None, date_format: str | None
) -> dict[str, pd.Series]:
    """As text, the columns of numbers such as 20160531, 201605 or 2016."""
    filled = {name: column.dropna() for name, column in columns.items() if column.dtype == float}
    filled = {name: numbers for name, numbers in filled.items() if len(numbers)}

    def within(limits: tuple[int, int]) -> list[str]:
        return [name for name, numbers in filled.items() if numbers.between(*limits).all()]

    # A few counts of days may well lie near 2000, so the start decides whether they are years.
    years = within(_YEARS)
    years = list(filled) if entry in years or (entry is None and years == list(filled)) else []
    for names, kind, pattern in ((years, "years", "%Y"), (within(_MONTHS), "months", "%Y%m")):
        if names and (date_format is None or any((filled[name] % 1).any() for name in names)):
            raise InputError(
                f"Column {names[0]!r} holds calendar {kind} such as {filled[names[0]].iloc[0]:g}, "
                f"and not days. If they are whole, date_format={pattern!r} counts each from its "
                "first day. Otherwise, subtract the start from the end in the formula."
            )
    dates = [*years, *within(_MONTHS), *within(_DAYS)]
    return {name: columns[name].round().astype("Int64").astype("string") for name in dates}


def _formats(text: dict[str, pd.Series], index: pd.Index, given: str | None) -> dict[str, str]:
    """Each column's format. One that settles the order of day and month settles it for all."""
    readings = {name: _readings(column, index, given) for name, column in text.items()}
    only = [next(iter(found)) for found in readings.values() if len(found) == 1]
    settled = {pattern[:2] for pattern in only if "%m" in pattern} - {"%Y"}
    if len(settled) > 1:
        raise InputError(
            f"Among {listing(text)}, some have the day first and some the month. Use one order."
        )
    formats = {}
    for name, found in readings.items():
        formats[name], *others = [key for key in found if key[:2] in settled] or found
        dates = found[formats[name]]
        if others and not dates.equals(found[others[0]]):
            raise InputError(
                f"In column {name!r}, {(dates != found[others[0]]).idxmax()!r} may have the day or "
                f"the month first. Pass date_format={formats[name]!r} or date_format={others[0]!r}."
            )
        if "%y" in formats[name] and dates.max() > pd.Timestamp.now("UTC"):
            raise InputError(
                f"Column {name!r} has years of two digits that would lie in the future. "
                "Write them with four digits."
            )
    return formats


def _readings(text: pd.Series, index: pd.Index, given: str | None) -> dict[str, pd.Series]:
    """The date of each distinct cell, by each format that reads them all."""
    cells = pd.Index(text.dropna().unique())
    tried = {}
    # One format serves for all the columns, of which only some may have a time of day.
    allowed = [given, re.split("[ T:,]*%[HI]", given)[0], "ISO8601"] if given else []
    for pattern in filter(None, allowed or _formats_like(cells[:1000])):
        dates = pd.to_datetime(cells, format=pattern, errors="coerce", utc=True)
        if pattern == "ISO8601":  # which would take a bare year or month as its first day
            dates = dates.where(cells.str.match(_WHOLE_ISO_DATE).astype(bool))
        tried[pattern] = pd.Series(dates, cells)
    whole = {pattern: dates for pattern, dates in tried.items() if dates.notna().all()}
    if not whole:
        cell = max(tried.values(), key=pd.Series.count).isna().idxmax()
        option = "='%Y-%m'" if cells.str.fullmatch(r"\d{4}-\d\d").all() else "="
        rows = name_rows(index, text.isin([cell]).to_numpy())
        raise InputError(
            f"Column {text.name!r} holds {cell!r} in {rows}, which is not a whole date written "
            "like the others. Correct it, name it with missing= if it stands for no date, or pass "
            f"date_format{option}."
        )
    return {given: whole[given]} if given and given in whole else whole


def _formats_like(cells: pd.Index) -> list[str]:
    """The formats that the fullest cell could have: two, if its day and month are both numbers."""
    matches = [found for cell in cells if (found := _YEAR_LAST.fullmatch(cell))]
    if 2 * len(matches) <= len(cells):
        return ["ISO8601"]
    first, gap, second, last_gap, year, clock, seconds = max(matches, key=re.Match.end).groups()
    rest = last_gap + ("%Y" if len(year) == 4 else "%y")
    rest += f"{clock}%H:%M{':%S' if seconds else ''}" if clock else ""
    if first.isdigit() and second.isdigit():
        return [f"%d{gap}%m{rest}", f"%m{gap}%d{rest}"]
    month = "%B" if max(len(first), len(second)) > 3 else "%b"
    return [f"%d{gap}{month}{rest}" if first.isdigit() else f"{month}{gap}%d{rest}"]


def _days(column: pd.Series, pattern: str | None, *, local: bool = False) -> Floats:
    """Dates or text as days since 1970. With `local`, by the clock on the wall and not by UTC."""
    if pattern is not None:
        codes, cells = pd.factorize(column)
        if local and pattern == "ISO8601":
            cells = cells.str.replace(_ZONE, r"\1", regex=True)
        dates = pd.to_datetime(cells, format=pattern, utc=True)
        column = pd.Series(dates.take(codes, fill_value=pd.NaT))
    elif not isinstance(column.dtype, np.dtype | pd.DatetimeTZDtype):
        column = pd.to_datetime(column.astype(object), utc=True)
    if column.dt.tz is not None:
        column = column.dt.tz_localize(None) if local else column.dt.tz_convert(None)
    return (column.to_numpy("M8[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")
