"""The variable labels, value labels and notes that a frame carries in `frame.attrs`.

pandas keeps `attrs` when rows or columns are selected or assigned, and in Parquet files.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias

import pandas as pd
from pandas.api.types import is_numeric_dtype

from survquant.data.columns import header_of

Code: TypeAlias = int | float | str

NO_ANSWER = (
    r"\b(unknown|missing|refus(ed|al)|declined|unspecified|undetermined|unavailable|n/a|dk"
    r"|(do ?n.?t|do not) know|no (answer|response|data|information)"
    r"|not (known|applicable|available|recorded|reported|stated|asked|done|measured|assessed))\b"
)
"""A pattern for the words by which a value label, in lower case, says that there is no value."""

_VARIABLES, _VALUES, _FACTORS = "variable_labels", "value_codes", "labelled_factors"
_SCREENED = "screened_columns"


class _Shared(dict[str, Any]):
    """A dict that copies of a frame share, since pandas would copy it for every column taken."""

    def __deepcopy__(self, _memo: object) -> "_Shared":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def noted(frame: pd.DataFrame, *notes: str) -> pd.DataFrame:
    """Add, in place, sentences on what the reader of a file added or left out."""
    frame.attrs["notes"] = [*frame.attrs.get("notes", []), *notes]
    return frame


def mark_screened(frame: pd.DataFrame, columns: list[str]) -> None:
    """Mark, in place, the columns that were chosen for their tie to these patients' outcomes."""
    frame.attrs[_SCREENED] = [*screened_columns(frame), *columns]


def screened_columns(frame: pd.DataFrame) -> list[str]:
    return list(frame.attrs.get(_SCREENED, ()))


def with_attrs_of(joined: pd.DataFrame, first: pd.DataFrame, added: pd.DataFrame) -> pd.DataFrame:
    """Give, in place, a table of two tables' columns their labels and notes, which pandas drops."""
    joined.attrs = dict(first.attrs)
    for key, more in added.attrs.items():
        if isinstance(more, Mapping):
            own = {name: value for name, value in more.items() if name not in first.columns}
            joined.attrs[key] = _Shared(own | first.attrs.get(key, {}))
        elif isinstance(more, list | tuple):
            joined.attrs[key] = [*first.attrs.get(key, ()), *more]
    return joined


def variable_labels(frame: pd.DataFrame) -> dict[str, str]:
    """The label of each column that has one, such as "Planned Treatment" for TRTP."""
    labels = frame.attrs.get(_VARIABLES, {})
    return {name: label for name, label in labels.items() if name in frame.columns}


def value_codes(frame: pd.DataFrame, column: str) -> dict[str, Code]:
    """The code that each value label of a column stands for, such as {"Alive": 0, "Dead": 1}.

    A column whose values all have labels holds the labels, as a factor. Any other holds the codes.
    A label that no row has is listed too. One that several codes share is not, because the factor
    no longer tells those codes apart. Nor are the labels of a factor that has since been recoded
    as numbers, since its 1 need not be the file's 1.
    """
    if not (codes := frame.attrs.get(_VALUES)):
        return {}
    header = header_of(column, codes)
    is_another = header != column and header in frame.columns and column in frame.columns
    if is_another or header is None:
        return {}
    was_factor = header in frame.attrs.get(_FACTORS, ()) and header in frame.columns
    return {} if was_factor and is_numeric_dtype(frame[header]) else dict(codes[header])


def with_file_labels(
    frame: pd.DataFrame,
    variables: Mapping[str, str] | None = None,
    values: Mapping[str, Mapping[str, Code]] | None = None,
) -> pd.DataFrame:
    """The same table with further labels, which replace any that those columns had."""
    labelled = frame.copy(deep=False)
    factors = {name: True for name in values or () if frame.dtypes.get(name) == "category"}
    for key, added in ((_VARIABLES, variables), (_VALUES, values), (_FACTORS, factors)):
        if added:
            labelled.attrs[key] = _Shared({**frame.attrs.get(key, {}), **added})
    return labelled
