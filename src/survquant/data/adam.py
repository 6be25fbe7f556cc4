"""What the columns of a trial's ADaM files say about one another."""

import re

import numpy as np
import pandas as pd

from survquant.data.columns import Factor, header_of

_PLANNED_TREATMENT = re.compile(r"TRT(\d\d)?PN?|ARM(CD)?")


def is_planned_treatment(name: str) -> bool:
    """Whether a column has one of CDISC's names for the arm to which a subject was assigned."""
    return bool(_PLANNED_TREATMENT.fullmatch(name))


def in_sponsors_order(factor: Factor, frame: pd.DataFrame, name: str) -> Factor:
    """A text column's levels in the order of its numeric twin, as AGEGR1N orders AGEGR1.

    The alphabet would put "65-80" before "<65", and a high dose before a low one.
    """
    text, twin = header_of(name, frame.columns), header_of(f"{name}N", frame.columns)
    if text is None or twin is None or (pairs := frame[[text, twin]]).shape[1] > 2:
        return factor
    if pairs[text].dtype == "category" or pairs[twin].dtype.kind not in "iuf":
        return factor
    pairs = pairs.dropna().drop_duplicates()
    ranks = pairs.set_index(text)[twin]
    if not (ranks.is_unique and ranks.index.is_unique and set(factor.levels) <= set(ranks.index)):
        return factor
    return factor.reordered(np.argsort([ranks[level] for level in factor.levels]).tolist())


def stated_units(frame: pd.DataFrame, time: str) -> list[str]:
    """Where the rows of one endpoint may name the unit of AVAL: in AVALU, or else in PARAM."""
    if time.upper() != "AVAL":
        return []
    headers = filter(None, (header_of(name, frame.columns) for name in ("AVALU", "PARAM")))
    return [" ".join(map(str, frame[header].unique())) for header in headers]
