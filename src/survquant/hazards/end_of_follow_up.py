"""Ends a cohort's follow-up at a chosen time."""

from dataclasses import replace
from numbers import Real

import numpy as np

from survquant.arrays import Bools, Ints
from survquant.data.cohort import Cohort
from survquant.errors import InputError


def end_at(cohort: Cohort, horizon: float) -> Cohort:
    """The cohort with everyone censored at the horizon. An event at that very time still counts."""
    if not (isinstance(horizon, Real) and np.isfinite(horizon)):
        raise InputError(f"horizon must be a finite time, not {horizon!r}.")
    outcome = cohort.outcome
    event = outcome.event & (outcome.time <= horizon)
    if outcome.event.any() and not event.any():
        raise InputError(
            f"No event comes by the horizon, {horizon:g}. The first is at "
            f"{outcome.time[outcome.event].min():g}."
        )
    kept = np.ones(len(event), dtype=bool) if outcome.entry is None else outcome.entry < horizon
    reasons, late = dict(cohort.sample.reasons), int(np.count_nonzero(~kept))
    if late:
        reasons["a start at or after the horizon"] = late
    strata = None if cohort.strata is None else cohort.strata[kept].trimmed()
    ended = replace(
        cohort,
        design=replace(cohort.design, strata=() if strata is None else strata.levels),
        outcome=replace(
            outcome,
            time=np.minimum(outcome.time[kept], horizon),
            event=event[kept],
            entry=None if outcome.entry is None else outcome.entry[kept],
        ),
        x=cohort.x[kept],
        offset=None if cohort.offset is None else cohort.offset[kept],
        strata=strata,
        weights=None if cohort.weights is None else cohort.weights[kept],
        subjects=_recode(cohort.subjects, kept),
        clusters=_recode(cohort.clusters, kept),
        rows=cohort.rows[kept],
        index=cohort.index[kept],
        estimation=cohort.estimation and cohort.estimation[kept],
    )
    sample = replace(
        cohort.sample.recount(ended.outcome.event, ended.subjects, ended.weights, ended.sampled),
        rows_dropped=cohort.sample.rows_dropped + late,
        reasons=reasons,
    )
    return replace(ended, sample=sample)


def _recode(codes: Ints | None, kept: Bools) -> Ints | None:
    """Codes for the rows kept, which again run from 0 without a gap."""
    return None if codes is None else np.unique(codes[kept], return_inverse=True)[1]
