"""Chained equations: each incomplete column in turn is drawn given all the others."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from survquant.arrays import Floats, Ints
from survquant.data.columns import series
from survquant.data.expressions import Scope
from survquant.data.formula import Expression
from survquant.imputation.donors import MeanMatching, Multinomial
from survquant.imputation.outcome_predictors import WorkingCox
from survquant.imputation.terms import as_predictors
from survquant.kernels.imputation_models import add_hazards

# The first round draws each column given only those before it, which is already right if the gaps
# are nested. So the chains settle in fewer rounds than from a start at random.
ROUNDS = 5


@dataclass(frozen=True, eq=False)
class Target:
    """An incomplete column and its model.

    Attributes:
        units: Each row's subject or cluster, if the column has one value for each of those.
        seen: For each unit, or else each row, a row in which the value was observed, or -1.
        values: For a factor, each unit's level, from 0. For a number, the terms to match on, by
            units. They mean nothing where the unit was not seen.
        products: The outcome, and its products with the variables that modify the column's effect.
        fixed: The predictors that are this column's alone, such as its mean in a row's cluster.
    """

    name: str
    gaps: Ints
    units: Ints | None
    seen: Ints
    is_factor: bool
    values: np.ndarray
    products: list[tuple[Expression, ...]]
    fixed: Floats

    def new_model(self) -> MeanMatching | Multinomial:
        """The model for one chain."""
        kind = Multinomial if self.is_factor else MeanMatching
        return kind(self.values, self.seen >= 0, np.flatnonzero(self.seen < 0))


@dataclass(frozen=True, eq=False)
class Equations:
    """The imputation models of some rows, which are in an order that their values alone decide.

    Attributes:
        variables: The variables as predictors, with zeros in their gaps.
        terms: The covariates of the working model, as products of variables.
        derived: For each incomplete column, the variables that are computed from it.
        lengths: Each row's weight in a mean over its subject or cluster.
    """

    frame: pd.DataFrame
    targets: Sequence[Target]
    variables: dict[Expression, Floats]
    terms: list[tuple[Expression, ...]]
    derived: dict[str, list[Expression]]
    working: WorkingCox
    lengths: Floats

    def run(self, random: np.random.Generator) -> dict[str, Ints]:
        """One imputation: for each column, the rows whose values its gaps take."""
        if not self.targets:
            return {}
        chain = _Chain(self, random)
        for _ in range(ROUNDS):
            chain.improve_working_model()
            for target in self.targets:
                chain.draw(target)
        return {target.name: chain.sources[target.name][target.gaps] for target in self.targets}


class _Chain:
    """The current values. `sources` holds, for each column, the row that each row's is from."""

    def __init__(self, equations: Equations, random: np.random.Generator) -> None:
        self.equations, self.random = equations, random
        self.variables = {name: block.copy() for name, block in equations.variables.items()}
        self.sources = {t.name: np.arange(len(equations.frame)) for t in equations.targets}
        self.models = {target.name: target.new_model() for target in equations.targets}
        self.undrawn = {target.name for target in equations.targets}
        self.slopes: dict[tuple[Expression, ...], Floats] = {}
        self.baselines = np.empty(0)
        self._ones, self._room = (np.ones((width, len(equations.frame))) for width in (1, 0))

    def _stack(self, blocks: Sequence[Floats], spare: int = 0) -> Floats:
        """The blocks and some spare columns, in the memory of the last draw, which is cached."""
        width = sum(map(len, blocks))
        if len(self._room) < width + spare:
            self._room = np.empty((width + spare, self._room.shape[1]))
        np.concatenate(blocks, out=self._room[:width])
        return self._room[: width + spare]

    def improve_working_model(self) -> None:
        blocks = {term: self._product(term) for term in self.equations.terms}
        slopes = np.hstack([self._slopes(term, block) for term, block in blocks.items()])
        self.baselines = self.equations.working.step(self._stack(list(blocks.values())), slopes)
        ends = np.cumsum(list(map(len, blocks.values())))
        self.slopes = dict(zip(blocks, np.split(slopes, ends[:-1], axis=1), strict=True))

    def _slopes(self, term: tuple[Expression, ...], block: Floats) -> Floats:
        """A term's slopes in the working model, which start again if a draw changes its levels."""
        if (known := self.slopes.get(term)) is not None and known.shape[1] == len(block):
            return known
        return np.zeros((len(self.equations.working.ends), len(block)))

    def draw(self, target: Target) -> None:
        model, donors = self.models[target.name], np.empty(0, dtype=np.int64)
        if len(model.lacking):
            weights = self.random.standard_exponential(len(target.seen))
            weights[model.lacking] = 0
            weights *= (len(weights) - len(model.lacking)) / weights.sum()
            donors = model.draw(self._predictors(target), weights, self.random)
        if target.units is not None:
            chosen = target.seen.copy()
            chosen[model.lacking] = target.seen[donors]
            donors = chosen[target.units[target.gaps]]
        self._fill(target, donors)

    def _predictors(self, target: Target) -> Floats:
        unknown = self.undrawn | {target.name}
        excluded = {variable for name in unknown for variable in self.equations.derived[name]}

        def given(products: list[tuple[Expression, ...]]) -> dict[tuple[Expression, ...], Floats]:
            return {parts: self._product(parts) for parts in filter(excluded.isdisjoint, products)}

        blocks, ends = given(self.equations.terms), len(self.baselines)
        outcomes = given(target.products).values()
        x = self._stack([self._ones, *blocks.values(), target.fixed, *outcomes], 2 * ends)
        slopes = np.hstack([np.zeros((ends, 1)), *map(self._slopes, blocks, blocks.values())])
        add_hazards(x, slopes, self.baselines, self.equations.working.subjects)
        if target.units is None:
            return x
        lengths = self.equations.lengths
        sums = np.array([np.bincount(target.units, column * lengths) for column in x])
        return sums / sums[0]

    def _product(self, parts: tuple[Expression, ...]) -> Floats:
        return functools.reduce(_multiply, map(self.variables.__getitem__, parts))

    def _fill(self, target: Target, donors: Ints) -> None:
        self.sources[target.name][target.gaps] = donors
        self.undrawn.discard(target.name)
        for variable in self.equations.derived[target.name]:
            if len(variable.columns) == 1:
                for column in self.variables[variable]:
                    column[target.gaps] = column[donors]
            else:
                self.variables[variable] = self._recomputed(variable)

    def _recomputed(self, variable: Expression) -> Floats:
        """A variable of several columns, such as weight over height squared."""
        frame = self.equations.frame
        columns = {
            name: series(frame, name).array.take(self.sources.get(name, np.arange(len(frame))))
            for name in variable.columns
        }
        table = pd.DataFrame(columns)
        table.attrs = frame.attrs  # the value labels, whose codes a term may compare with
        return as_predictors(Scope(table, frame.index).values(variable))


def _multiply(first: Floats, second: Floats) -> Floats:
    return (first[:, None] * second).reshape(-1, first.shape[1])
