"""The rules that turn downloads from cBioPortal, GDC and Xena into one row per patient."""

from collections.abc import Callable

import pandas as pd

from survquant.data.labels import noted
from survquant.data.samples import as_text, is_primary
from survquant.errors import InputError, listing

_GDC_CASES = ("cases.submitter_id", "case_submitter_id")
# Patient, time, status and sample: in a study's files, and in the table that its web page saves.
_CBIOPORTAL_NAMES = (
    ("PATIENT_ID", "OS_MONTHS", "OS_STATUS", "SAMPLE_ID"),
    ("Patient ID", "Overall Survival (Months)", "Overall Survival Status", "Sample ID"),
)
_XENA_OUTCOMES = (("OS.time", "OS"), ("_OS", "_OS_IND"), ("_TIME_TO_EVENT", "_EVENT"))
_VITAL_STATUS = {"dead": 1, "deceased": 1, "1:deceased": 1, "alive": 0, "living": 0, "0:living": 0}


def portal_of(frame: pd.DataFrame) -> str | None:
    """The portal whose column names a table has."""
    names = set(frame.columns)
    if names & set(_GDC_CASES) and names & {"demographic.vital_status", "vital_status"}:
        return "GDC"
    if "_PATIENT" in names and names & {"sample", "sampleID"}:
        return "Xena"
    return "cBioPortal" if any(set(known[:3]) <= names for known in _CBIOPORTAL_NAMES) else None


def by_patient(frame: pd.DataFrame, visits: Callable[[], pd.DataFrame | None]) -> pd.DataFrame:
    """A portal's table by its rules, and any other as it is. `visits` reads GDC's follow_up.tsv."""
    if (portal := portal_of(frame)) == "GDC":
        return _gdc_cases(frame, visits())
    rules = {"Xena": _xena_patients, "cBioPortal": _cbioportal_patients}
    return rules[portal](frame) if portal else frame


def one_sample_each(frame: pd.DataFrame, patient: str, sample: str) -> pd.DataFrame:
    """Each patient's first sample in the order of their IDs, a primary tumour if there is one."""
    labels = as_text(frame[sample]).to_pylist()
    primary = pd.Series([is_primary(label) for label in labels], index=frame.index)
    for name in {"SAMPLE_TYPE", "Sample Type"} & set(frame):
        primary &= frame[name].astype(str).str.contains("primary", case=False)
    ranked = pd.DataFrame({"other": ~primary, "label": labels}).sort_values(["other", "label"])
    patients = frame.loc[ranked.index, patient]
    return frame.loc[patients.index[~patients.duplicated() | patients.isna()].sort_values()]


def _cbioportal_patients(frame: pd.DataFrame) -> pd.DataFrame:
    patient, time, status, sample = next(
        known for known in _CBIOPORTAL_NAMES if set(known[:3]) <= set(frame)
    )
    if sample in frame:
        frame = _collapse_samples(frame, patient, sample, [time, status])
    return _with_outcome(frame, frame[time], _deaths(frame[status]), f"{time} and {status}")


def _xena_patients(frame: pd.DataFrame) -> pd.DataFrame:
    outcome = next((list(pair) for pair in _XENA_OUTCOMES if set(pair) <= set(frame.columns)), [])
    sample = "sample" if "sample" in frame else "sampleID"
    frame = _collapse_samples(frame, "_PATIENT", sample, outcome)
    if not outcome:
        return frame
    return _with_outcome(frame, frame[outcome[0]], frame[outcome[1]], " and ".join(outcome))


def _collapse_samples(
    frame: pd.DataFrame, patient: str, sample: str, outcome: list[str]
) -> pd.DataFrame:
    differing = (frame.groupby(patient)[outcome].nunique() > 1).any(axis=1) if outcome else None
    if differing is not None and differing.any():
        raise InputError(
            f"The samples of {listing(differing.index[differing])} disagree about "
            f"{listing(outcome)}. Keep one row for each of those patients."
        )
    kept = one_sample_each(frame, patient, sample)
    return noted(
        kept,
        f"Kept one row for each of {len(kept):,} patients, a primary tumour where there is one. "
        f"Rows of further samples left out: {len(frame) - len(kept):,}.",
    )


def _gdc_cases(frame: pd.DataFrame, visits: pd.DataFrame | None) -> pd.DataFrame:
    """One row for each case. GDC has a row for each treatment of each of a case's diagnoses."""
    case = next(name for name in _GDC_CASES if name in frame)
    rows = frame.mask(frame.isin(["not reported", "Not Reported"]))
    primary = (
        _gdc_field(rows, "diagnoses", "diagnosis_is_primary_disease").astype(str).str.lower()
        == "true"
    )
    rows = rows[primary | ~primary.groupby(rows[case], dropna=False).transform("any")]
    varies = (rows.groupby(case).nunique(dropna=False) > 1).any()
    dropped = [name for name in varies.index if varies[name] or name.startswith("treatments.")]
    cases = rows.drop(columns=dropped).drop_duplicates(case).dropna(axis=1, how="all")
    event = _deaths(_gdc_field(cases, "demographic", "vital_status"))
    noted(
        cases,
        f"Kept one row for each of {len(cases):,} cases, from its primary diagnosis. Rows of other "
        f"diagnoses and treatments left out: {len(frame) - len(cases):,}.",
    )
    last_contact = _gdc_field(cases, "diagnoses", "days_to_last_follow_up")
    if visits is not None and case in visits:
        seen = _gdc_field(visits, "follow_ups", "days_to_follow_up").groupby(visits[case]).max()
        last_contact = pd.concat([last_contact, cases[case].map(seen)], axis=1).max(axis=1)
        noted(cases, "The last contact is the latest in this table or in follow_up.tsv.")
    # Without most of the living, the rest would be a cohort in which nearly everyone dies.
    if (lacking := last_contact[event == 0].isna()).mean() > 0.5:
        return noted(
            cases,
            f"No time was added: {lacking.sum():,} of {len(lacking):,} living cases have no "
            "days_to_last_follow_up. Keep GDC's follow_up.tsv beside this table, or read the whole "
            "archive.",
        )
    time = _gdc_field(cases, "demographic", "days_to_death").where(event == 1, last_contact)
    return _with_outcome(
        cases, time, event, "vital_status, days_to_death and days_to_last_follow_up"
    )


def _gdc_field(frame: pd.DataFrame, table: str, name: str) -> pd.Series:
    """A column under its newer, dotted name or its older one. An absent column is all missing."""
    absent = pd.Series(float("nan"), index=frame.index)
    return frame.get(f"{table}.{name}", frame.get(name, absent))


def _deaths(status: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(status):
        return status
    words = status.astype(str).str.lower()
    # If any status is unrecognised, the column stays as text, so that a model's error can name it.
    unknown = status.notna() & ~words.isin([*_VITAL_STATUS, "unknown"])
    return status if unknown.any() else words.map(_VITAL_STATUS)


def _with_outcome(
    frame: pd.DataFrame, time: pd.Series, event: pd.Series, origin: str
) -> pd.DataFrame:
    if {"time", "event"} & set(frame.columns):
        return frame
    negative = pd.to_numeric(time, errors="coerce") < 0
    outcome = pd.DataFrame({"time": time.mask(negative), "event": event})
    notes = [f"Added time and event, for overall survival, from {origin}."]
    if negative.any():
        notes.append(f"Negative times set to missing: {negative.sum():,}.")
    return noted(pd.concat([frame, outcome], axis=1), *frame.attrs.get("notes", []), *notes)
