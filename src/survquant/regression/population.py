"""The people over whom a question is averaged, as a model would see them under other values."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from survquant.arrays import Floats, Ints
from survquant.data.cohort import Cohort, read_weights
from survquant.data.columns import (
    Frame,
    as_factor,
    as_frame,
    as_written,
    read_column,
    refuse_rows,
    series,
)
from survquant.data.design import Covariates, Design
from survquant.data.expressions import Scope
from survquant.errors import InputError
from survquant.inference.units import Units
from survquant.regression import scenarios

MAX_CURVES = 200
_MOST_VALUES = 50
_ROWS_PER_BLOCK = 1 << 16


@dataclass(frozen=True, eq=False)
class Population:
    """The complete rows of the fitted cohort, or of data that are given in its place.

    Attributes:
        frame: Their covariates.
        means: The mean of each column of the design.
        units: Their weights and independent units.
        people: The row that stands for each subject, which is the first of several.
        is_sample: Whether they are the fitted cohort, whose covariates are themselves a sample.
            Other data are a standard population, and are taken as given.
    """

    design: Design
    frame: pd.DataFrame
    means: Floats
    units: Units
    people: Ints
    is_sample: bool

    @classmethod
    def of_cohort(cls, cohort: Cohort, means: Floats) -> "Population":
        frame = cohort.frame(cohort.design.formula.columns).reset_index(drop=True)
        return cls(cohort.design, frame, means, Units.of(cohort), _first_rows(cohort), True)

    @classmethod
    def of_data(cls, data: Frame, design: Design, named: Mapping[str, str]) -> "Population":
        """A standard population, weighted if it has the fitted cohort's column of weights."""
        frame = as_frame(data)
        subject = named.get("id")
        if subject and subject in frame and series(frame, subject).dropna().duplicated().any():
            raise InputError(
                f"Some values of {subject!r} have several rows, and would count several times. "
                f"Give one row for each subject, such as data.drop_duplicates({subject!r})."
            )
        frame = as_written(frame, [*design.formula.columns, *named.values()])
        name, weights = named.get("frequency_weights") or named.get("sampling_weights"), None
        if name and name in frame:
            weights = read_weights(Scope(frame, frame.index), name, None)
        weights = np.ones(len(frame)) if weights is None else weights
        rows = design.encode(frame)
        kept = rows.complete() & (weights > 0)
        if not kept.any():
            raise InputError("No row has every covariate, so there is nothing to average.")
        count, means = int(kept.sum()), np.average(rows.x[kept], 0, weights[kept])
        units = Units(count, weights=weights[kept], sampled="sampling_weights" in named)
        return cls(design, frame[kept], means, units, np.arange(count), False)

    def values_of(self, name: str) -> tuple[Hashable, ...]:
        """The distinct values of a covariate, with the model's reference first."""
        scenarios.check_covariates(self.design, [name])
        values = as_factor(read_column(self.frame, name)).trimmed().levels
        for variable in self.design.formula.variables:
            is_plain = variable.columns == (name,) and variable.function == "factor"
            if is_plain and set(levels := self.design.levels[variable.label]) == set(values):
                return levels
        return values

    def settings(self, by: Any) -> pd.DataFrame:
        """The distinct settings that `by` stands for, one in each row."""
        if by is None or isinstance(by, str | list | tuple):
            names = [by] if isinstance(by, str) else by or []
            by = {name: self.values_of(name) for name in names}
            for name, values in by.items():
                if len(values) > _MOST_VALUES:
                    raise InputError(
                        f"{name!r} has {len(values):,} values. Choose some, as in "
                        f"{{{name!r}: [{values[0]!r}, {values[-1]!r}]}}."
                    )
        return scenarios.read_settings(self.design, by, MAX_CURVES).drop_duplicates(
            ignore_index=True
        )

    def kinds(self, names: list[str], rows: Ints | slice) -> tuple[pd.DataFrame, Ints]:
        """One row for each distinct pattern of some columns, and the pattern of each of `rows`."""
        frame = self.frame.iloc[rows]
        firsts, codes = np.arange(len(frame))[:1], np.zeros(len(frame), dtype=np.int64)
        for name in names:
            own, values = pd.factorize(frame[name], sort=True, use_na_sentinel=False)
            _, firsts, codes = np.unique(
                codes * len(values) + own, return_index=True, return_inverse=True
            )
            if len(firsts) == len(frame):  # as after one measured covariate: no more can be split
                break
        return frame.iloc[firsts], codes

    def kinds_of_people(self, settings: pd.DataFrame) -> tuple[pd.DataFrame, Ints]:
        """`kinds` for the subjects, by the covariates that `settings` does not fix."""
        free = [name for name in self.design.formula.columns if name not in settings]
        return self.kinds(free, self.people)

    def encode(self, people: pd.DataFrame, settings: pd.DataFrame) -> Covariates:
        """The design rows of `people` under each setting, by setting and then by person."""
        kept = [name for name in self.design.formula.columns if name not in settings]
        person = np.tile(np.arange(len(people)), len(settings))
        setting = np.repeat(np.arange(len(settings)), len(people))
        columns = {name: people[name].array.take(person) for name in kept}
        columns |= {str(name): settings[name].array.take(setting) for name in settings}
        rows = self.design.encode(pd.DataFrame(columns, index=setting, copy=False))
        undefined = np.bincount(setting, ~rows.complete()) > 0
        remedy = "Choose values like those in the data."
        refuse_rows(undefined, settings.index, "A term is undefined at the chosen values", remedy)
        return rows

    def encode_in_blocks(
        self, people: pd.DataFrame, settings: pd.DataFrame
    ) -> Iterator[Covariates]:
        """`encode`, for as many of the settings at a time as take little memory."""
        step = max(_ROWS_PER_BLOCK // len(people), 1)
        for start in range(0, len(settings), step):
            yield self.encode(people, settings.iloc[start : start + step])

    def mean_rows(self, settings: pd.DataFrame) -> Floats:
        """The mean row of the design under each setting."""
        terms = scenarios.terms_using(self.design, settings.columns)
        changed = [at for term in terms for at in term.columns]
        # The changed columns vary only with the covariates that share a term with a setting, so the
        # mean is taken over their distinct patterns.
        modifiers = {name for term in terms for name in scenarios.columns_read(term)}
        people, kinds = self.kinds(sorted(modifiers - set(settings.columns)), slice(None))
        shares = np.bincount(kinds, self.units.sizes() / self.units.sizes().sum())
        means = []
        for block in self.encode_in_blocks(people, settings):
            shape = len(block.x) // len(people), len(people), len(changed)
            means.append(np.einsum("i,sik->sk", shares, block.x[:, changed].reshape(shape)))
        rows = np.tile(self.means, (len(settings), 1))
        rows[:, : int(self.design.intercept)] = 1
        rows[:, changed] = np.concatenate(means)
        return rows


def _first_rows(cohort: Cohort) -> Ints:
    """Each subject's first row.

    With no `id`, a row continues a subject if it starts where another row of its cluster stops.
    """
    entry, time = cohort.outcome.entry, cohort.outcome.time
    owners = cohort.clusters if cohort.subjects is None else cohort.subjects
    if entry is None or owners is None:
        return np.arange(len(time))
    order = np.lexsort((time, owners))
    follows = np.diff(owners[order]) == 0
    if cohort.subjects is None:
        follows &= entry[order[1:]] == time[order[:-1]]
    return np.sort(order[np.append(True, ~follows)])
