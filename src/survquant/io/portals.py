"""Clinical downloads from cBioPortal, GDC, UCSC Xena and GEO.

Each reader lists what it added and left out in `frame.attrs["notes"]`.
"""

import pandas as pd

from survquant.data.labels import noted
from survquant.data.samples import as_text
from survquant.errors import InputError, nearest
from survquant.io.files import downloads
from survquant.io.files.opening import PathLike, local_path
from survquant.io.tables import gdc_follow_up, read_as_saved

__all__ = ["read_cbioportal", "read_gdc", "read_geo", "read_xena"]


def read_cbioportal(path: PathLike) -> pd.DataFrame:
    """Read a study's patients, adding `time` in months and `event` for overall survival.

    Args:
        path: The file data_clinical_patient.txt, or the study's folder. A folder also gives each
            patient the columns of one sample, a primary tumour if there is one.
    """
    found = local_path(path)
    if not found.is_dir():
        return _read(found, "cBioPortal", "PATIENT_ID, OS_MONTHS and OS_STATUS")
    patients = read_cbioportal(found / "data_clinical_patient.txt")
    sample_file = found / "data_clinical_sample.txt"
    return _with_samples(patients, read_as_saved(sample_file)) if sample_file.exists() else patients


def read_gdc(path: PathLike) -> pd.DataFrame:
    """Read one row per case, from its primary diagnosis, adding `time` in days and `event`.

    Args:
        path: The archive as downloaded, its file clinical.tsv, or the folder that holds that.
            The visits in follow_up.tsv are used if it is there too.
    """
    found = local_path(path)
    file = found / "clinical.tsv" if found.is_dir() else found
    return _read(file, "GDC", "cases.submitter_id and demographic.vital_status")


def read_xena(path: PathLike) -> pd.DataFrame:
    """Read one row per patient from Xena's rows of samples, adding `time` in days and `event`.

    Args:
        path: A survival or phenotype file.
    """
    return _read(path, "Xena", "sample and _PATIENT")


def read_geo(path: PathLike, *, patient: str | None = None) -> pd.DataFrame:
    """Read the samples of a series matrix, with a column for each of their characteristics.

    Args:
        path: A series matrix file, which also serves as the features of a screen.
        patient: The characteristic that identifies patients. If given, only each patient's sample
            with the lowest accession is kept.
    """
    samples = read_as_saved(path)
    if "sample" not in samples or not samples.attrs:
        raise InputError("This is not a GEO series matrix, whose first line begins with !Series_.")
    if patient is None:
        return samples
    if patient not in samples:
        raise InputError(f"There is no characteristic {patient!r}. {nearest(patient, samples)}")
    kept = downloads.one_sample_each(samples, patient, "sample")
    kept.attrs = {}
    return noted(kept, f"Further samples of a patient left out: {len(samples) - len(kept):,}.")


def _read(path: PathLike, portal: str, columns: str) -> pd.DataFrame:
    frame = read_as_saved(path)
    if downloads.portal_of(frame) != portal:
        raise InputError(f"This is not a {portal} clinical table, which has the columns {columns}.")
    return downloads.by_patient(frame, lambda: gdc_follow_up(local_path(path)))


def _with_samples(patients: pd.DataFrame, samples: pd.DataFrame) -> pd.DataFrame:
    if not {"PATIENT_ID", "SAMPLE_ID"} <= set(samples.columns):
        raise InputError("data_clinical_sample.txt lacks the column PATIENT_ID or SAMPLE_ID.")
    chosen = downloads.one_sample_each(
        samples.dropna(subset="PATIENT_ID"), "PATIENT_ID", "SAMPLE_ID"
    )
    chosen.index = as_text(chosen["PATIENT_ID"]).to_pylist()
    aligned = chosen.reindex(as_text(patients["PATIENT_ID"]).to_pylist()).set_axis(patients.index)
    joined = pd.concat([patients, aligned.drop(columns=patients.columns, errors="ignore")], axis=1)
    left_out = len(samples) - aligned["SAMPLE_ID"].count()
    note = (
        "Joined one sample to each patient, a primary tumour where there is one. "
        f"Samples left out: {left_out:,}."
    )
    return noted(joined, *patients.attrs.get("notes", []), note)
