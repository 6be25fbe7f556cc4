"""Chooses the penalties by cross-validation."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd

from survquant.arrays import Floats
from survquant.errors import InputError
from survquant.inference.parallel import parallel_map, with_progress
from survquant.penalised_models.families import Family
from survquant.penalised_models.path import Path, Stage
from survquant.penalised_models.training import Training

FEWEST_EVENTS = 5
# The smallest penalty that is tried, as a share of the largest.
_LEAST_SHARE = 1e-3
# The folds' losses are compared each time that the penalty has fallen by this factor.
_FALL_IN_A_ROUND = 0.45
_MOST_SHARE_WITHOUT_TERMS = 0.75


@dataclass(frozen=True, eq=False)
class Tuned:
    """The penalties down to the chosen one, each kind's factor, and the curve that chose it."""

    penalties: Floats
    factors: Floats
    curve: pd.DataFrame

    @property
    def is_clear(self) -> bool:
        """Whether the markers lower the loss by more than a standard error."""
        loss, error = self.curve["loss"], self.curve["std_error"]
        return bool(loss[0] - loss[len(self.penalties) - 1] > error[0])


def tune(training: Training, whole: Path, folds: int, seed: int) -> Tuned:
    """With several kinds, each is first tuned alone. Their ratios then stay as all are tuned."""
    if (events := int(training.deck.has_case.sum())) < FEWEST_EVENTS:
        raise InputError(
            f"Tuning needs {FEWEST_EVENTS} patients or clusters with an event, and there "
            f"{'is' if events == 1 else 'are'} {events}. Give penalty=, or use more patients."
        )
    held = training.deck.deal(folds, 1, seed)
    paths = list(parallel_map(lambda shares: training.path(shares == 0), held))
    kinds = list(training.store.names)
    factors = np.ones(len(kinds))
    if len(kinds) > 1:
        for at, kind in enumerate(kinds):
            alone = np.where(np.arange(len(kinds)) == at, 1.0, np.inf)
            tuned = _cross_validate(training.family, whole, paths, alone, 1.0, f"Tuning {kind}")
            factors[at] = tuned.penalties[-1]
        factors /= factors[0]
    # With no clinical terms, a model with no markers gives everyone the same risk. When events are
    # few it often has the least loss by a hair. A few weak markers lose almost nothing beside it,
    # and do rank the patients, so the largest penalties are then ruled out.
    most = 1.0 if training.family.cohort.design.formula.terms else _MOST_SHARE_WITHOUT_TERMS
    return _cross_validate(training.family, whole, paths, factors, most, "Tuning")


def _cross_validate(
    family: Family, whole: Path, paths: list[Path], factors: Floats, most: float, label: str
) -> Tuned:
    """Follow the folds' paths side by side, until the held-out loss is clearly past its least.

    The chosen penalty may not exceed the share `most` of the largest.
    """
    count = int(np.log(_LEAST_SHARE) / np.log(family.fall)) + 1
    penalties = whole.largest(factors) * family.fall ** np.arange(count)
    size = round(np.log(_FALL_IN_A_ROUND) / np.log(family.fall))
    # The largest penalty stands for the model with no marker, in every fold.
    losses = np.array([[family.held_out_loss(path.problem, path.null())] for path in paths])
    walks = [(path, path.follow(penalties[1:], factors)) for path in paths]

    def advance(walk: tuple[Path, Iterator[Stage]]) -> list[float]:
        return [family.held_out_loss(walk[0].problem, stage) for stage in islice(walk[1], size)]

    def rounds() -> Iterator[int]:
        nonlocal losses
        while True:
            found = []
            for fold in parallel_map(advance, walks):
                found.append(fold)
                yield len(fold)
            reached = min(map(len, found))
            losses = np.hstack([losses, [fold[:reached] for fold in found]])
            if reached < size or _is_past_best(losses, penalties):
                return

    for _ in with_progress(rounds(), label, None):
        pass
    total, error, _ = _compare(losses)
    first = min(int(np.sum(penalties > most * penalties[0])), len(total) - 1)
    best = first + int(np.nanargmin(total[first:]))
    curve = {"penalty": penalties[: len(total)], "loss": total, "std_error": error}
    table = pd.DataFrame(curve | {"chosen": np.arange(len(total)) == best})
    return Tuned(penalties[: best + 1], factors, table)


def _compare(losses: Floats) -> tuple[Floats, Floats, int]:
    """Each penalty's loss, the standard error of its excess over the least, and where that is."""
    total = losses.sum(axis=0)
    best = int(np.nanargmin(total))
    return total, (losses - losses[:, [best]]).std(axis=0, ddof=1) * np.sqrt(len(losses)), best


def _is_past_best(losses: Floats, penalties: Floats) -> bool:
    total, error, best = _compare(losses)
    share = penalties[len(total) - 1] / penalties[best]
    return bool(share < 0.1 or (share < 0.6 and total[-1] > total[best] + error[-1]))
