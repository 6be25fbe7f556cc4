"""The path of solutions from a large penalty to a small one, for either model.

Few features are ever chosen, so the solver sees only a working set of likely ones. It solves
several penalties in turn, each from a guess that continues the last two solutions. One pass over
all the features then checks them together, and picks the next working set. A penalty at which an
outsider should have entered is solved again.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from survquant.arrays import Floats, Ints, Singles
from survquant.data.design_size import MAX_COLUMNS
from survquant.errors import InputError
from survquant.inference.convex import Convex
from survquant.kernels.penalised.descent import Penalty
from survquant.kernels.penalised.single_precision import add_columns
from survquant.penalised_models.store import Standardised

# The optimality conditions are met to these shares of a gradient's standard error, or of the
# penalty if that is less.
ROUGH, FINE = 3e-3, 1e-5
MOST_MARKERS = MAX_COLUMNS
_SOLVES_IN_A_PASS = 8
_LEAST_CANDIDATES = 150


@dataclass(frozen=True, eq=False)
class Stage:
    """The solution at one penalty. Arrays have a row for each step.

    Attributes:
        terms: The coefficients of the whitened terms.
        features: The numbers of the features that any step keeps, rising.
        effects: Their coefficients, per standard deviation.
        predictor: Every row's linear predictor, including rows that were held out.
    """

    penalty: float
    terms: Floats
    features: Ints
    effects: Floats
    predictor: Floats


@dataclass(frozen=True, eq=False)
class _Solved:
    """A stage before its check. `coefficients` has a column for each slot then in use."""

    penalty: float
    coefficients: Floats
    slopes: Floats


class Path:
    """One model's solutions on one set of training rows.

    Args:
        problem: The loss and the formula's terms.
        view: The features.
        l1_ratio: The lasso's share of the penalty.
        may_diverge: Whether a term's coefficient can run off to infinity, as a hazard ratio does
            in a fold that holds out a level's only event. The terms then get a ridge too slight
            to move a finite solution by the solver's precision, which stops it short of overflow.
    """

    def __init__(
        self, problem: Convex, view: Standardised, l1_ratio: float, *, may_diverge: bool = False
    ) -> None:
        self.problem, self.view, self.l1_ratio = problem, view, l1_ratio
        self._fixed = len(problem.terms)
        # A feature gets a slot in `_columns` when it is first a candidate, and keeps it.
        self._columns, self._features = problem.terms, np.empty(0, np.int64)
        none, start = np.zeros(self._fixed), np.nan_to_num(problem.start)
        self._terms_ridge = none + may_diverge * FINE / 10 * problem.steps.tolerances.min()
        penalty = Penalty(np.arange(self._fixed), none, self._terms_ridge)
        steps, slopes = problem.solve(problem.terms, penalty, start, FINE, problem.begin())
        if steps < len(start):
            raise InputError(
                "The model of the formula's terms alone did not converge. Use fewer terms or, "
                "for a quantile model, earlier taus."
            )
        self._null = _Solved(np.inf, start, slopes)
        self._entries = self._entry_penalties([self._null], np.ones(len(view.store.names)))[0]

    def largest(self, factors: Floats) -> float:
        """The least penalty that keeps no feature, given each kind's factor."""
        return float((self._entries / factors[self.view.store.kinds]).max(initial=0) * (1 + 1e-5))

    def down_to(self, penalty: float, factors: Floats, count: int) -> Floats:
        """Penalties that fall by equal ratios, from the largest to this one."""
        largest = self.largest(factors)
        return np.geomspace(largest, penalty, count) if penalty < largest else np.array([penalty])

    def null(self) -> Stage:
        """The model of the formula's terms alone."""
        return self._stage(self._null)

    def follow(
        self, penalties: Floats, factors: Floats, *, finish: bool = False
    ) -> Iterator[Stage]:
        """The stages at falling penalties. It ends early if one cannot be solved or keeps too many.

        Args:
            penalties: Each kind's penalty is one of these times its factor.
            factors: For each kind. Infinity leaves the kind out.
            finish: Solve the last stage to full precision.
        """
        kinds, done, history = self.view.store.kinds, 0, [self._null]
        entries, previous = self._entries / factors[kinds].astype(np.float32), self.largest(factors)
        at_once = max(_SOLVES_IN_A_PASS // len(self.problem.start), 1)
        failed, retained = list[_Solved](), np.empty(0, np.int64)
        while done < len(penalties):
            batch = penalties[done : done + at_once]
            slots = self._working_set(entries, previous, batch[-1], history[-1], retained)
            features = self._features[slots[self._fixed :] - self._fixed]
            weights = np.append(np.zeros(self._fixed), factors[kinds[features]])
            solved: list[_Solved] = []
            for at, penalty in enumerate(batch):
                near = failed[at : at + 1] or [*history, *solved][-2:]
                precision = FINE if finish and done + at == len(penalties) - 1 else ROUGH
                if (one := self._solve(penalty, slots, weights, near, precision)) is None:
                    break
                solved.append(one)
            if not solved:
                return
            good, missed, entries = self._check(solved, features, factors)
            for stage in map(self._stage, solved[:good]):
                if len(stage.features) > MOST_MARKERS:
                    return
                yield stage
            done, history, failed = done + good, [*history, *solved[:good]][-2:], solved[good:]
            # After a failed check the working set only grows, so the retries must end.
            retained = np.append(features, missed) if failed else missed
            previous = solved[-1].penalty

    def _check(
        self, solved: list[_Solved], features: Ints, factors: Floats
    ) -> tuple[int, Ints, Singles]:
        """Check some solutions against the features outside the working set.

        Returns how many pass before the first failure, the features that should most clearly have
        entered there, and each feature's entry penalty at the last solution.
        """
        outside = self._entry_penalties(solved, factors)
        entries, outside[:, features] = outside[-1].copy(), 0
        for at, one in enumerate(solved):
            if len(missed := np.flatnonzero(outside[at] > one.penalty)):
                worst = np.argsort(-outside[at, missed], kind="stable")
                return at, missed[worst[: len(features) + _LEAST_CANDIDATES]], entries
        return len(solved), features[:0], entries

    def _working_set(
        self, entries: Singles, previous: float, penalty: float, last: _Solved, retained: Ints
    ) -> Ints:
        """The slots of the terms, of the features in the model, and of those likely to enter.

        By Tibshirani's strong rule, a gradient seldom changes faster than the penalty does.
        """
        kept = self._features[np.flatnonzero(last.coefficients[:, self._fixed :].any(axis=0))]
        likely = np.flatnonzero(entries > max(min(2 * penalty - previous, 0.9 * penalty), 0))
        if len(likely) > (most := _LEAST_CANDIDATES + 4 * len(kept)):
            likely = likely[np.argpartition(-entries[likely], most)[:most]]
        wanted = np.unique(np.concatenate([kept, likely, retained]))
        if len(new := np.setdiff1d(wanted, self._features, assume_unique=True)):
            used = self._fixed + len(self._features)
            if used + len(new) > len(self._columns):
                room = min(3 * (used + len(new)), self._fixed + len(entries))
                grown = np.empty((room, self._columns.shape[1]), np.float32)
                grown[:used] = self._columns[:used]
                self._columns = grown
            self._columns[used : used + len(new)] = self.view.columns(new)
            self._features = np.append(self._features, new)
        slots = np.flatnonzero(np.isin(self._features, wanted, assume_unique=True))
        return np.append(np.arange(self._fixed), self._fixed + slots)

    def _solve(
        self, penalty: float, slots: Ints, weights: Floats, near: list[_Solved], precision: float
    ) -> _Solved | None:
        """`near` has one or two solutions from which to guess this one. None if it fails."""
        problem, width = self.problem, self._fixed + len(self._features)
        *before, guess = (_widened(one.coefficients, width).take(slots, axis=1) for one in near)
        if before and np.isfinite(near[0].penalty):
            fall, last_fall = near[1].penalty - penalty, near[0].penalty - near[1].penalty
            ahead = guess + (guess - before[0]) * min(fall / last_fall, 1)
            guess = np.where((ahead * guess > 0) | (weights == 0), ahead, 0)
        lasso, ridge = penalty * self.l1_ratio * weights, penalty * (1 - self.l1_ratio) * weights
        ridge[: self._fixed] = self._terms_ridge
        noise = (problem.steps.tolerances / problem.steps.strengths).max()
        precision *= np.clip(lasso.min(where=weights > 0, initial=np.inf) / noise, 1e-3, 1)
        steps, slopes = problem.solve(
            self._columns, Penalty(slots, lasso, ridge), guess, precision, problem.begin()
        )
        coefficients = np.zeros((len(guess), width))
        coefficients[:, slots] = guess
        return _Solved(penalty, coefficients, slopes) if steps == len(guess) else None

    def _entry_penalties(self, solved: list[_Solved], factors: Floats) -> Singles:
        """For each solution, the penalty below which each feature would leave zero."""
        scale = self.problem.steps.strengths[:, None] * self.l1_ratio
        return self.view.largest_gradients(
            np.array([one.slopes for one in solved]) / scale, factors
        )

    def _stage(self, solved: _Solved) -> Stage:
        coefficients, fixed = solved.coefficients, self._fixed
        kept = np.flatnonzero(coefficients[:, fixed:].any(axis=0))
        kept = kept[np.argsort(self._features[kept])]
        slots = np.append(np.arange(fixed), fixed + kept)
        used = coefficients.take(slots, axis=1)
        predictor = np.tile(self.problem.loss.offset, (len(used), 1))
        for amounts, row in zip(used, predictor, strict=True):
            add_columns(self._columns, slots, amounts, row)
        return Stage(
            solved.penalty, used[:, :fixed], self._features[kept], used[:, fixed:], predictor
        )


def _widened(coefficients: Floats, width: int) -> Floats:
    """The coefficients, with zeros for the slots that have been filled since."""
    if coefficients.shape[1] == width:
        return coefficients
    return np.hstack([coefficients, np.zeros((len(coefficients), width - coefficients.shape[1]))])
