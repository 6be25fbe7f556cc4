"""From scores to the rows of a `Validation`, with errors that respect the independent units."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from survquant.arrays import Floats, Ints
from survquant.curves.influence import influence_weights
from survquant.data.cohort import Cohort
from survquant.inference.few_events import FEWEST_EVENTS, allow_for_events
from survquant.inference.few_units import ONE_UNIT, student_of_mean
from survquant.inference.units import SLACK, Units
from survquant.regression.validation.metrics import Forecast, Score
from survquant.regression.validation.observed import Observed
from survquant.regression.validation.ordering import Estimate
from survquant.regression.validation.validated import HeldOut

# The metrics by which two models are compared, and whether more is better.
_DIRECTIONS = {"concordance": 1, "auc": 1, "brier": -1, "quantile_loss": -1}
# A score of pairs differs between splits mostly by who shares a fold, which is not the refits'
# noise and must not be scaled up as that is. In simulations, this factor gave the right level.
_SCALE_FOR_PAIRS = 2


@dataclass(frozen=True, eq=False)
class Tabulator:
    """The scored lines of a cohort.

    Attributes:
        folds: In cross-validation, how many folds each split has.
        splits: In cross-validation, the split that each line comes from, counted from 0.
    """

    cohort: Cohort
    observed: Observed
    folds: int = 1
    splits: Ints | None = None

    @cached_property
    def _units(self) -> Units:
        return Units.of(self.cohort)

    @cached_property
    def _factors(self) -> Floats:
        return influence_weights(self._units) / self._units.case_weights()

    @property
    def _repeats(self) -> int:
        return 1 if self.splits is None else int(self.splits.max()) + 1

    def _variance(self, influence: Floats, metric: str) -> float:
        """The variance of an estimate, from each line's influence on it.

        In cross-validation, each patient also helps to fit the models that predict the others. That
        adds about as much again as the refits' own noise contributes to the patients' scores. Two
        splits show a share 1 / folds of that noise, since they share the rest of their patients.
        The noise cannot exceed one split's whole variance, which is used if there is no second.
        """
        rows, count, repeats = self.observed.rows, len(self.cohort.rows), self._repeats
        places = rows if self.splits is None else rows * repeats + self.splits
        by_row = np.bincount(places, influence, count * repeats).reshape(count, repeats)
        parts = self._units.influences(by_row * self._factors[:, None])
        variance = float(np.sum(parts.sum(axis=1) ** 2))
        if self.splits is None:
            return variance
        of_one_split = repeats * np.sum(parts**2)
        if repeats == 1:
            return variance + of_one_split
        between_splits = (of_one_split - variance) * repeats / (repeats - 1)
        scale = _SCALE_FOR_PAIRS if metric in ("concordance", "auc") else self.folds
        return variance + min(scale * between_splits, of_one_split)

    def rows(self, scores: Sequence[Score], **further: Any) -> pd.DataFrame:
        units, variances = self._units, np.full(len(scores), np.nan)
        for at, score in enumerate(scores):
            if isinstance(score.found, Estimate):
                variances[at] = self._variance(score.found.influence(), score.metric)
        events = np.array([self.observed.counts @ score.events for score in scores]) / self._repeats
        student = allow_for_events(student_of_mean(units), events)
        df, stretch = np.broadcast_arrays(student.df, student.stretch, events)[:2]
        values = np.array([score.value for score in scores])
        faults = {
            f"no interval: under {FEWEST_EVENTS} events": events < FEWEST_EVENTS * SLACK,
            ONE_UNIT: np.isnan(df),
            "no interval: no patient changes it": ~(variances > 1e-24 * values**2),
        }
        notes = np.select(list(faults.values()), list(faults), "")
        columns: dict[str, Any] = {
            name: [getattr(one, name) for one in scores] for name in ("metric", "time", "tau")
        }
        if np.isnan(columns["tau"]).all():
            del columns["tau"]
        pairs = zip(scores, notes.tolist(), strict=True)
        columns |= further | {
            "estimate": values,
            "std_error": np.where(notes == "", np.sqrt(variances), np.nan),
            "df": df,
            "stretch": stretch,
            "note": [one.found if isinstance(one.found, str) else note for one, note in pairs],
        }
        return pd.DataFrame(columns)

    def gains(self, ours: Sequence[Score], theirs: Sequence[Score], alike: bool) -> pd.DataFrame:
        """`alike` says whether the two concordances are over the same pairs."""
        ours, theirs = (
            [one for one in both if one.metric in _DIRECTIONS] for both in (ours, theirs)
        )
        gains = [_gain(*pair) for pair in zip(ours, theirs, strict=True)]
        if not alike:
            gains[0] = gains[0]._replace(found="the two models compare different pairs of patients")
        values = {"this_model": [one.value for one in ours], "other": [one.value for one in theirs]}
        return self.rows(gains, **values)

    def held_out(self, forecast: Forecast, scores: Sequence[Score], gives_risk: bool) -> HeldOut:
        """Each row's first prediction, at the times and taus that could be scored."""
        observed, cohort, points = self.observed, self.cohort, forecast.points
        order = np.argsort(observed.rows, kind="stable")
        lines = order[np.diff(observed.rows[order], prepend=-1) > 0]
        rows, competing = observed.rows[lines], observed.event & ~observed.case & gives_risk
        columns = {
            "time": observed.time[lines],
            "status": (observed.case + 2 * competing)[lines],
            "weight": cohort.case_weights()[rows],
            "fold": observed.folds[lines],
        }
        options = {}
        if cohort.weights is not None:
            options["sampling_weights" if cohort.sampled else "frequency_weights"] = "weight"
        if observed.entry is not None:
            columns["entry"] = observed.entry[lines]
        if cohort.clusters is not None:
            columns["unit"] = cohort.clusters[rows]
            options["cluster" if cohort.clustered else "id"] = "unit"
        scored = [one for one in scores if isinstance(one.found, Estimate)]
        times = [one.time for one in scored if one.metric == "brier"]
        taus = [one.tau for one in scored if one.metric == "share_below" and not competing.any()]
        guesses = forecast.prognosis.percentiles[lines]
        guesses = np.where(guesses <= points.horizon, guesses, np.nan)
        score = forecast.score if forecast.groups is forecast.folds else forecast.mean_risk
        return HeldOut(
            *(pd.DataFrame(columns), options, score[lines]),
            risks={time: forecast.risk(time)[lines] for time in times},
            percentiles={tau: guesses[:, np.searchsorted(points.taus, tau)] for tau in taus},
            time_label=cohort.outcome.time_label,
        )


def _gain(ours: Score, theirs: Score) -> Score:
    this, other, sign = ours.found, theirs.found, _DIRECTIONS[ours.metric]
    if isinstance(this, str) or isinstance(other, str):
        return ours if isinstance(this, str) else theirs
    gain = Estimate(sign * (this.value - other.value), lambda: this.influence() - other.influence())
    return ours._replace(found=gain)


def corrected(scores: Sequence[Score], optimism: Floats) -> list[Score]:
    """Apparent scores less their optimism. Each keeps its error."""

    def correct(score: Score, excess: float) -> Score:
        if isinstance(score.found, str):
            return score
        if np.isnan(excess):
            return score._replace(found="most bootstrap samples cannot give it")
        return score._replace(found=score.found._replace(value=score.value - excess))

    return list(map(correct, scores, optimism))
