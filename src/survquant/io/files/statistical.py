"""Tables saved by Stata, SAS and SPSS, with their labels and dates."""

import codecs
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from survquant.data.labels import NO_ANSWER, Code, with_file_labels
from survquant.errors import InputError, import_extra
from survquant.io.files.missing import NO_NUMBER, Missing, named_markers, without_markers
from survquant.io.files.opening import NAME_ENCODING

READERS = {
    ".dta": ("read_dta", "Stata"),
    ".por": ("read_por", "SPSS"),
    ".sas7bdat": ("read_sas7bdat", "SAS"),
    ".sav": ("read_sav", "SPSS"),
    ".xpt": ("read_xport", "SAS"),
    ".zsav": ("read_sav", "SPSS"),
}

_SECOND, _DAY = 1_000, 86_400_000
_SAS_DATES = (
    "DATE|DAY|DOWNAME|JUL(DAY|IAN)|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|MON(NAME|TH|YY)"
    "|YYMON|YEAR|QTRR?|WEEK(DAT[EX]|DAY|[UVW])|WORDDAT[EX]|(B|E|IS)8601DA|NLDATE[A-Z]*|MINGUO|NENGO"
    "|[A-Z]{3}DF(DD|DE|DN|DWN|MN|MY|WDX|WKX)"
)
_SAS_MOMENTS = (
    "DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|(B|E|IS)8601(D[NTXZ]|LX)"
    "|NLDATM[A-Z]*|[A-Z]{3}DFDT"
)
# A date is stored as a number, and only its display format says of what. For each family of
# formats: the milliseconds in one unit, and the origin, which a duration lacks.
_CLOCKS: dict[str, list[tuple[str, int, str | None]]] = {
    "Stata": [("%-?t[cC].*", 1, "1960-01-01"), ("%-?t?d.*", _DAY, "1960-01-01")],
    "SAS": [
        (_SAS_DATES, _DAY, "1960-01-01"),
        (_SAS_MOMENTS, _SECOND, "1960-01-01"),
        ("TIME|TIMEAMPM|TOD|HHMM|HOUR|MMSS|(B|E|IS)8601(T[MXZ]|LZ)", _SECOND, None),
    ],
    "SPSS": [
        ("[AEJS]?DATE|DATETIME|YMDHMS|(MO|Q|WK)YR", _SECOND, "1582-10-14"),
        ("[DM]?TIME", _SECOND, None),
    ],
}
_STATA_PERIODS = {"w": 52, "m": 12, "q": 4, "h": 2}  # in a year


def read_statistical(path: Path, encoding: str | None, missing: Missing) -> pd.DataFrame:
    """Read a Stata, SAS or SPSS file, with value labels as factors in the order of their codes."""
    library = import_extra("pyreadstat", "files")
    reader, program = READERS[path.suffix.lower()]
    options = {}
    if encoding and reader != "read_por":  # a portable file carries its own table of characters
        options["encoding"] = codecs.lookup(encoding).name.replace("_", "-")
    try:
        frame, about = getattr(library, reader)(path, disable_datetime_conversion=True, **options)
    except library.ReadstatError as error:
        if "encoding" not in str(error):
            raise
        raise InputError(f"{path.name!r} has text in another encoding. {NAME_ENCODING}") from error
    for name, kind in about.readstat_variable_types.items():
        if kind == "string":
            text = frame[name].str.strip()
            frame[name] = text.mask(text == "")
        elif (
            dates := _dates(frame[name], about.original_variable_types[name], program)
        ) is not None:
            frame[name] = dates
        elif kind == "float":  # as a double, its 0.2 would be 0.200000003
            frame[name] = frame[name].astype(np.float32)
        elif frame[name].dtype == object:  # whole numbers with gaps
            frame[name] = frame[name].astype(float)
    frame, notes = without_markers(frame, missing), []
    named = named_markers(missing, list(frame))
    for name, labels in about.variable_value_labels.items():
        column = frame[name].mask(frame[name].map(labels).isin(named.get(name, [])))
        codes = sorted(column.dropna().unique())
        # Only a column with a label for every value is a factor. A measurement with a few labels,
        # such as "90 or older" for 90, stays numeric.
        if codes and all(code in labels for code in codes):
            levels = list(dict.fromkeys(labels[code] for code in codes))
            frame[name] = pd.Categorical(column.map(labels), levels)
            continue
        unknown = column.isin([code for code, label in labels.items() if _is_no_answer(label)])
        frame[name] = column.mask(unknown)
        if unknown.any():
            notes.append(
                f"Values of {name} labelled as unknown, and so missing: {unknown.sum():,}."
            )
    frame.attrs = {"notes": notes} if notes else {}
    titles = {name: label for name, label in about.column_names_to_labels.items() if label}
    values = {name: _codes(labels) for name, labels in about.variable_value_labels.items()}
    return with_file_labels(frame, titles, values)


def _is_no_answer(label: str) -> bool:
    """Whether a label says that there is no value. One with a digit, "0 or unknown", gives one."""
    says_so = label.strip().lower() in NO_NUMBER or re.search(NO_ANSWER, label.lower())
    return bool(says_so and label.strip()) and not re.search(r"\d", re.sub(r"^\W*\d+\W", "", label))


def _codes(labels: dict[Code, str]) -> dict[str, Code]:
    uses = Counter(labels.values())
    return {
        label: int(code) if isinstance(code, float) and code.is_integer() else code
        for code, label in labels.items()
        if uses[label] == 1
    }


def _dates(column: pd.Series, display: str | None, program: str) -> np.ndarray | pd.Series | None:
    """Numbers as the dates or durations that their format shows, or None for any other format."""
    family = (
        (display or "") if program == "Stata" else (display or "").upper().rstrip(".0123456789")
    )
    for pattern, step, origin in _CLOCKS[program]:
        if re.fullmatch(pattern, family):
            elapsed = (column.to_numpy(float, na_value=np.nan) * step).round().astype("m8[ms]")
            return elapsed.astype("m8[us]") + (np.datetime64(origin) if origin else 0)
    if found := re.match("%-?t([wmqh])", family):
        # A month or a quarter is no whole date. As text such as 2016-05, `follow_up` asks about it.
        years, part = np.divmod(column.to_numpy(float, na_value=np.nan), _STATA_PERIODS[found[1]])
        start = np.datetime64("1960-01") + (12 * years).astype("m8[M]")
        if found[1] == "w":
            return (start + (7 * part).astype("m8[D]")).astype("M8[us]")
        months = start + (part * 12 // _STATA_PERIODS[found[1]]).astype("m8[M]")
        return pd.Series(months.astype(str)).mask(column.isna())
    return None
