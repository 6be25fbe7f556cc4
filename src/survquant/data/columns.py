"""Columns of a user's frame as plain arrays: numbers, or labels coded as a factor."""

import re
import unicodedata
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from pandas.api import types

from survquant.arrays import Bools, Floats, Ints
from survquant.data.formula import quote
from survquant.errors import InputError, listing, nearest

Frame: TypeAlias = Any
"""A pandas, Polars or Arrow table, or a dict of columns."""

_NUMBER_KINDS = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}
_CALENDAR_KINDS = {"date", "datetime", "datetime64", "timedelta", "timedelta64", "period"}
_EXACT_WHOLE_NUMBERS = 2**53
_MOST_DECIMALS = 6
_MOST_DOSES = 5
_LARGEST_COUNTED = 30
# A number, with any currency before it and any unit after it, such as kg/m2. Only a unit that is
# parted from the number may hold further digits, since 2020Q1 and 8140/3 are labels.
_WITH_UNIT = re.compile(
    r"\s*([$€£¥]?)\s*[-+]?\.?\d[\d,.]*(\s+[^\W\d].*|\s*(?:[^\d\s.,+–-]\D*(?:m[23])?)?)"
)


@dataclass(frozen=True)
class Factor:
    """Labels as positions in `levels`, with -1 for missing.

    `declared` marks levels that the user chose, which need no check for typing slips.
    """

    codes: Ints
    levels: tuple[Hashable, ...]
    declared: bool = True

    def __getitem__(self, rows: Ints | Bools | slice) -> "Factor":
        return Factor(self.codes[rows], self.levels, self.declared)

    @property
    def is_logical(self) -> bool:
        return all(isinstance(level, bool) for level in self.levels)

    def lookup(self, by_level: Sequence[Any] | np.ndarray, missing: Any) -> np.ndarray:
        """Each row's entry in a list that has one for every level."""
        return np.array([*by_level, missing])[self.codes]

    def reordered(self, order: Sequence[int]) -> "Factor":
        """The same labels, with the levels at these places put first to last."""
        levels = tuple(self.levels[at] for at in order)
        return replace(self, codes=self.lookup(np.argsort(order), -1), levels=levels)

    def trimmed(self) -> "Factor":
        """The same labels without the levels that no row has."""
        present = np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:] > 0
        if present.all():
            return self
        levels = tuple(level for level, kept in zip(self.levels, present, strict=True) if kept)
        return replace(self, codes=self.lookup(np.cumsum(present) - 1, -1), levels=levels)


Values: TypeAlias = Floats | Factor


def as_frame(data: Frame) -> pd.DataFrame:
    """Any supported table as a pandas frame. A dict of single values is one row."""
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, Mapping):
        single = all(types.is_scalar(value) for value in data.values())
        try:
            return pd.DataFrame([data] if single else dict(data))
        except ValueError as error:
            raise InputError(f"The dict is not a table: {error}.") from error
    if hasattr(data, "to_pandas"):
        return _sort_categories(as_frame(data.to_pandas()), getattr(data, "schema", None))
    if hasattr(type(data), "pooled"):
        raise InputError(
            "This takes one table, not imputations. Models such as cox, quantile_regression and "
            "kaplan_meier pool over them. Here, give the original data or one completed table, "
            "such as imputed[0]."
        )
    raise InputError(
        f"The data must be a pandas, Polars or Arrow table, not {type(data).__name__}. "
        "Read a file with survquant.read_table."
    )


def _sort_categories(frame: pd.DataFrame, schema: object) -> pd.DataFrame:
    """Only an enum declares an order in Polars. A categorical's levels come as the rows do."""
    for name, kind in schema.items() if isinstance(schema, Mapping) else ():
        if type(kind).__name__ == "Categorical":
            labels = frame[name].cat
            frame[name] = labels.reorder_categories(labels.categories.sort_values())
    return frame


def header_of(name: str, names: Collection[Any]) -> str | None:
    """A name as a table spells it: exactly, or else in another case if only one column fits."""
    if name in names:
        return name
    folded = str(name).casefold()
    alike = {other for other in names if isinstance(other, str) and other.casefold() == folded}
    return alike.pop() if len(alike) == 1 else None


def absent_columns(frame: pd.DataFrame, names: Collection[str]) -> list[str]:
    """The names with no column of their own. If `t` and `T` are both wanted, one is not enough."""
    headers = {name: header_of(name, frame.columns) for name in names}
    return [name for name, at in headers.items() if at != name and (at is None or at in names)]


def as_written(frame: pd.DataFrame, names: Collection[str]) -> pd.DataFrame:
    """The table with these columns' names in the case in which they were written."""
    found = {header_of(name, frame.columns): name for name in names}
    changes = {header: name for header, name in found.items() if header not in (None, *names)}
    return frame.rename(columns=changes) if changes else frame


def series(frame: pd.DataFrame, name: str) -> pd.Series:
    """The column with this name, which must be unique."""
    if not isinstance(name, Hashable):
        raise InputError(f"Give the name of a column, not a {type(name).__name__}.")
    if (header := header_of(name, frame.columns)) is None:
        notes = frame.attrs.get("notes", [])  # a reader says why it did not add a column
        why = next((note for note in notes if str(note).startswith(f"No {name} was added")), None)
        why = why or _suggestion(name, frame.columns)
        raise InputError(f"The data have no column {name!r}. {why}")
    column = frame[header]
    if isinstance(column, pd.DataFrame):
        raise InputError(f"Several columns are named {name!r}. Rename all but one.")
    return column


def _suggestion(name: str, columns: pd.Index) -> str:
    for column in map(str, columns):
        if column.startswith(f"{name}-"):
            return f"In a formula, write {column!r} between backticks."
    hint = nearest(name, columns)
    spelled = [quote(str(column)) for column in columns if hint == f"Did you mean {column!r}?"]
    return hint + "".join(f" A formula writes it {text}." for text in spelled if "`" in text)


def read_column(frame: pd.DataFrame, name: str) -> Values:
    """A column as numbers with NaN for missing, or else as a factor with sorted levels."""
    return values_of(series(frame, name), name)


def values_of(column: pd.Series, name: str) -> Values:
    """`read_column`, for a column that is already in hand."""
    if column.dtype == np.float64:
        return np.ascontiguousarray(column.to_numpy())  # a matrix's column is slow in every pass
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf":
        return _read_numbers(column)
    if isinstance(column.dtype, pd.ArrowDtype) and hasattr(column.dtype.pyarrow_dtype, "ordered"):
        column = column.array.__arrow_array__().to_pandas()
    if isinstance(column.dtype, pd.CategoricalDtype):
        return Factor(column.cat.codes.to_numpy(np.int64), tuple(column.cat.categories.tolist()))
    kind = types.infer_dtype(column, skipna=True)
    if kind in _CALENDAR_KINDS:
        raise InputError(
            f"Column {name!r} holds dates or durations. Turn them into a number of days, "
            "months or years first, for example with survquant.follow_up."
        )
    if kind in _NUMBER_KINDS or column.isna().all():
        return _read_numbers(pd.to_numeric(column))
    if kind == "boolean":
        return logical(column.to_numpy(dtype=bool, na_value=False), column.isna().to_numpy())
    return _text_factor(column if kind == "string" else column.map(str, na_action="ignore"))


def as_floats(column: pd.Series) -> Floats:
    """A column of numbers of any type, with NaN for missing."""
    if isinstance(column.dtype, np.dtype):
        return column.to_numpy(dtype=np.float64)
    return column.to_numpy(dtype=np.float64, na_value=np.nan)


def _read_numbers(column: pd.Series) -> Values:
    numbers = as_floats(column)
    if column.dtype.kind in "iu" and np.fmax.reduce(numbers, initial=0) >= _EXACT_WHOLE_NUMBERS:
        return _sorted_labels(column)  # as floats, neighbouring codes would merge
    is_single = column.dtype.kind == "f" and getattr(column.dtype, "itemsize", 8) == 4
    return _as_typed(numbers) if is_single else numbers


def _as_typed(numbers: Floats) -> Floats:
    """The short decimals, if any, that a float32 column stands for, so that its 0.1 equals 0.1."""

    def fits(some: Floats, decimals: int) -> bool:
        return np.array_equal(some.round(decimals).astype(np.float32), some, equal_nan=True)

    for decimals in range(_MOST_DECIMALS + 1):
        if fits(numbers[:100], decimals) and fits(numbers, decimals):
            return numbers.round(decimals)
    return numbers


def _sorted_labels(column: pd.Series) -> Factor:
    codes, levels = pd.factorize(column, sort=True)
    return Factor(codes.astype(np.int64, copy=False), tuple(levels.tolist()))


def _text_factor(column: pd.Series) -> Factor:
    factor = replace(_sorted_labels(column), declared=False)
    blank = [not str(level).strip() for level in factor.levels]
    if any(blank):
        return replace(
            factor, codes=np.where(factor.lookup(blank, True), -1, factor.codes)
        ).trimmed()
    return factor


def read_labels(frame: pd.DataFrame, name: str) -> Factor:
    """A column of IDs as a factor. Large whole numbers stay exact."""
    column = series(frame, name)
    if types.is_integer_dtype(column.dtype):
        return _sorted_labels(column)
    values = read_column(frame, name)
    if not isinstance(values, Factor):
        problem = f"{name!r} is a float with too many digits to tell one ID from the next"
        refuse_rows(values >= _EXACT_WHOLE_NUMBERS, frame.index, problem, "Read it as text.")
    return as_factor(values)


def logical(truth: Bools, unknown: Bools) -> Factor:
    return Factor(np.where(unknown, -1, truth.astype(np.int64)), (False, True))


def is_missing(values: Values) -> Bools:
    if isinstance(values, Factor):
        return values.codes < 0
    return np.isnan(values) if values.ndim == 1 else np.isnan(values[:, 0])


def as_factor(values: Values) -> Factor:
    """Numbers as labels, with whole numbers written without a decimal point."""
    if isinstance(values, Factor):
        return values
    if len(values) and values.min() >= 0 and values.max() <= _LARGEST_COUNTED:
        codes = values.astype(np.int64)
        if (codes == values).all():  # groups numbered 0, 1, 2 need no hashing or sorting
            return Factor(codes, tuple(range(codes.max() + 1))).trimmed()
    codes, levels = pd.factorize(values, sort=True)
    whole = bool(np.all((np.abs(levels) < _EXACT_WHOLE_NUMBERS) & (levels == np.floor(levels))))
    labels = levels.astype(np.int64) if whole else levels
    return Factor(codes.astype(np.int64, copy=False), tuple(labels.tolist()))


def as_numbers(values: Values, label: str, index: pd.Index) -> Floats:
    """Values that must be numbers, with an error that names any cell that is not."""
    if not isinstance(values, Factor):
        return values
    parsed = _parse_levels(values)
    text = values.lookup(np.isnan(parsed), False)
    if text.any():
        _refuse_units(values, label, 0, "")
        raise InputError(
            f"{label!r} must hold numbers, but has {_cells(values, text, index)}. "
            + _remedy_for_words(values, text, label)
        )
    return values.lookup(parsed, np.nan)


def read_numeric(frame: pd.DataFrame, name: str) -> Floats:
    """A column that must hold numbers."""
    return as_numbers(read_column(frame, name), name, frame.index)


def _parse_levels(factor: Factor) -> Floats:
    levels = pd.Series(factor.levels, dtype=object)
    return pd.to_numeric(levels, errors="coerce").to_numpy(np.float64)


def _cells(factor: Factor, rows: Bools, index: pd.Index) -> str:
    return f"{listing(factor[rows].trimmed().levels)} in {name_rows(index, rows)}"


def _remedy_for_words(factor: Factor, rows: Bools, label: str) -> str:
    words = [str(level) for level in factor[rows].trimmed().levels]
    option = f"missing={ {label: words}!r}" if len(words) <= 5 else "missing="
    return f"Correct those cells or, if they mean unknown, read the file with {option}."


def check_not_numbers(factor: Factor, label: str, index: pd.Index) -> None:
    """Refuse text that is mostly numbers, which would otherwise become a level per value."""
    if factor.declared or not any(map(_WITH_UNIT.fullmatch, map(str, factor.levels))):
        return
    as_groups = f"If the values are groups, write factor({quote(label)})."
    _refuse_units(factor, label, _MOST_DOSES, f" {as_groups}")
    is_number = ~np.isnan(_parse_levels(factor))
    text = factor.lookup(~is_number, False)
    # A registry's word for no value may fill most of a column of measurements.
    is_measured = is_number.sum() > max(12, (~is_number).sum())
    if text.any() and (is_measured or text.sum() < factor.lookup(is_number, False).sum()):
        raise InputError(
            f"Column {label!r} holds numbers, apart from {_cells(factor, text, index)}. "
            f"{_remedy_for_words(factor, text, label)} {as_groups}"
        )
    if is_number.sum() > 12 and not text.any():
        raise InputError(
            f"Column {label!r} holds numbers stored as text. Convert it to numbers. {as_groups}"
        )


def _refuse_units(factor: Factor, label: str, most_levels: int, remedy: str) -> None:
    """Refuse text in which most cells are a number with a unit, such as 74% or 74 y.

    A unit follows over `most_levels` different numbers, which the letters of 1A and 2B do not.
    """
    found = [_WITH_UNIT.fullmatch(str(level)) for level in factor.levels]
    units = ["".join(match.groups()).strip() if match else "" for match in found]
    counts = np.bincount(factor.codes + 1, minlength=len(units) + 1)[1:]
    cells = pd.Series(counts).groupby(units).agg(["sum", np.count_nonzero])
    cells = cells[(cells["count_nonzero"] > most_levels) & (cells.index != "")]
    if cells["sum"].sum() > counts.sum() / 2:
        example = factor.levels[units.index(str(cells["sum"].idxmax()))]
        raise InputError(
            f"Column {label!r} holds numbers with a unit, such as {example!r}, so it was read as "
            f"text. Remove {listing(cells.index)} from its cells.{remedy}"
        )


def check_spelling(factor: Factor, label: str, index: pd.Index) -> None:
    """Refuse labels that differ only in case or spaces."""
    if factor.declared:
        return
    seen: dict[str, int] = {}
    for code, level in enumerate(factor.levels):
        plain = unicodedata.normalize("NFKC", str(level)).casefold()
        other = seen.setdefault("".join(plain.split()), code)
        if other != code:
            rarer = min(factor.codes == code, factor.codes == other, key=np.count_nonzero)
            raise InputError(
                f"Column {label!r} has both {factor.levels[other]!r} and {level!r}, which differ "
                f"only in case or spaces (see {name_rows(index, rarer)}). Spell them alike or, "
                f"if they are different groups, write factor({quote(label)}, exact=True)."
            )


def refuse_unseen(factor: Factor, levels: Sequence[Hashable], label: str, index: pd.Index) -> None:
    """Refuse new rows with a label that the fitted rows never had."""
    known = set(levels)
    unseen = factor.lookup([level not in known for level in factor.levels], False)
    if unseen.any():
        raise InputError(
            f"{label!r} has {_cells(factor, unseen, index)}, which the model has not seen. "
            f"Use one of {listing(levels)}."
        )


def name_rows(index: pd.Index, rows: Bools) -> str:
    """Rows in words, by their index labels; files are read with line numbers as the index."""
    labels = index[rows]
    noun = "line" if index.name == "line" else "row"
    return f"{noun}{'s' if len(labels) > 1 else ''} {listing(labels, quote=False)}"


def refuse_rows(rows: Bools, index: pd.Index, problem: str, remedy: str) -> None:
    """Raise an error that names the marked rows, if there are any."""
    if rows.any():
        raise InputError(f"{problem} in {name_rows(index, rows)}. {remedy}")
