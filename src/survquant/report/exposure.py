"""The term that a study is about, and the models that adjust it for more and more."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from survquant.arrays import Floats
from survquant.data.columns import Factor, read_column
from survquant.data.formula import Expression, Formula, parse_formula, quote
from survquant.data.splines_and_bands import sample_quantiles
from survquant.errors import InputError, listing
from survquant.trials.formulas import read_variable, special_terms, spell_term
from survquant.trials.participants import Participants

MOST_MODELS = 6
_FEW_VALUES = 5

Models: TypeAlias = Mapping[str, str | Sequence[str]] | Sequence[str] | str
"""The terms that each further model adjusts for, by the model's heading or in a plain list."""


@dataclass(frozen=True)
class Exposure:
    """The variables through which one quantity enters a formula, such as `age` and `I(age^2)`."""

    variables: tuple[Expression, ...]

    @classmethod
    def named(cls, text: str, formula: Formula, columns: Sequence[str]) -> "Exposure":
        """The exposure that a user names, by its column or as the formula writes it."""
        if not isinstance(text, str):
            raise InputError('exposure= names one column or term, such as "arm".')
        wanted = read_variable("exposure=", text, columns)
        is_one = len(wanted.columns) == 1
        found = [
            variable
            for variable in formula.variables
            if variable == wanted or (is_one and variable.columns == wanted.columns)
        ]
        if not found:
            terms = listing([variable.label for variable in formula.variables]) or "none"
            raise InputError(
                f"The exposure {wanted.label!r} is not a term of the formula, whose terms are "
                f"{terms}. Name one of those, or add it to the formula."
            )
        return cls(tuple(found))

    @property
    def column(self) -> str | None:
        """Its column of the data, unless it is computed from several."""
        columns = self.variables[0].columns
        return columns[0] if len(columns) == 1 else None

    def is_in(self, term: Sequence[Expression]) -> bool:
        return any(variable in self.variables for variable in term)

    def is_curve(self, people: Participants) -> bool:
        """Whether its coefficients can be read only together, as a dose-response curve."""
        bends = len(self.variables) > 1 or self.variables[0].function == "rcs"
        has_levels = any(one.label in people.cohort.design.levels for one in self.variables)
        return bends and not has_levels and self.column is not None

    def bands(self, people: Participants) -> Expression | None:
        """Groups in which to describe a measured exposure: its few values, or else its thirds."""
        if self.column is None:
            return None
        column, values = quote(self.column), read_column(people.data, self.column)
        if isinstance(values, Factor) or len(np.unique(values)) <= _FEW_VALUES:
            return parse_formula(f"~ {column}").variables[0]
        edges = round_quantiles(people, self.column, [1 / 3, 2 / 3])
        edges = [edge for edge in edges if edge < values.max()] or [values[values < edges[0]].max()]
        return parse_formula(f"~ cut({column}, {[*map(float, edges)]})").variables[0]


def round_quantiles(people: Participants, column: str, shares: Sequence[float]) -> list[float]:
    """Distinct quantiles of a column, with as few figures as keep each near its true place."""
    values, cohort = read_column(people.data, column), people.cohort
    assert not isinstance(values, Factor)
    counts = cohort.case_weights()
    counts = counts / counts.mean() if cohort.sampled else counts
    low, high, *found = sample_quantiles(values, counts, np.array([0.1, 0.9, *shares]))
    return round_near(np.array(found), (high - low) / 40)


def round_near(values: Floats, tolerance: float) -> list[float]:
    """The distinct values, each rounded to the fewest figures that move it by under `tolerance`."""

    def rounded(value: float) -> float:
        tries = (float(f"{value:.{figures}g}") for figures in range(1, 18))
        return next(near for near in tries if abs(near - value) <= tolerance)

    return sorted({rounded(value) for value in values.tolist()})


def read_models(models: Models | None) -> dict[str, Formula]:
    """The terms of each model that a user asks for. A leading + adds to the model before."""
    if isinstance(models, str):
        models = [models]
    if isinstance(models, Sequence):
        models = {f"Model {at}": terms for at, terms in enumerate(models, 1)}
    example = 'as in {"Age": "age", "Clinical": "+ stage + grade"}'
    if not isinstance(models, Mapping | None) or len(models or {}) > MOST_MODELS:
        raise InputError(f"models= takes up to {MOST_MODELS} sets of terms by name, {example}.")
    read, earlier = {}, "1"
    for name, terms in (models or {}).items():
        if isinstance(terms, list | tuple) and all(isinstance(term, str) for term in terms):
            terms = " + ".join(terms)
        if not isinstance(terms, str):
            raise InputError(f"The model {name!r} must be given as its terms, {example}.")
        written = terms.strip() or "1"
        earlier = f"{earlier} {written}" if written.startswith("+") else written
        read[str(name)] = parse_formula(earlier if _has_tilde(earlier) else f"~ {earlier}")
    return read


def _has_tilde(text: str) -> bool:
    """Whether text is a whole formula. A column's name in backticks may hold a ~ too."""
    return "~" in "".join(text.split("`")[::2])


def check_models(models: Mapping[str, Formula], formula: Formula) -> None:
    for name, model in models.items():
        if model.outcome not in (None, formula.outcome):
            raise InputError(
                f"The model {name!r} has another outcome than the formula. Give only its terms."
            )
        if model.frailty not in (None, formula.frailty):
            raise InputError(
                f"The model {name!r} has a frailty that the formula lacks. Put it in the formula, "
                "and every Cox model has it."
            )


def successive_models(
    exposure: Exposure, asked: Mapping[str, Formula], formula: Formula, names: tuple[str, str]
) -> dict[str, Formula]:
    """The exposure alone, then with each set of terms that was asked for, then the whole formula.

    The first and last have these `names`, unless the user has given them under others.
    """
    own = [spell_term([variable]) for variable in exposure.variables]

    def with_exposure(name: str, model: Formula) -> Formula:
        for variable in model.variables:
            is_bare = variable.label == exposure.column
            if variable.columns == exposure.variables[0].columns and not (
                is_bare or variable in exposure.variables
            ):
                raise InputError(
                    f"The model {name!r} has {variable.label}, which is another form of the "
                    "exposure. Give only the terms to adjust for."
                )
        model = replace(model, frailty=None)
        others = (term for term in model.terms if [v.label for v in term] != [exposure.column])
        terms = dict.fromkeys([*own, *map(spell_term, others), *special_terms(model)])
        return parse_formula(f"~ {' + '.join(terms)}")

    models = {name: with_exposure(name, model) for name, model in asked.items()}
    crude = parse_formula(f"~ {' + '.join(own)}")
    if not any(has_same_terms(model, crude) for model in models.values()):
        models = {_unused([names[0], "Unadjusted"], models): crude} | models
    if not any(has_same_terms(model, formula) for model in models.values()):
        is_fullest = all({*one.columns} <= {*formula.columns} for one in models.values())
        name = names[1] if not asked else "Fully adjusted" if is_fullest else "Main model"
        models[_unused([name], models)] = formula
    return models


def _unused(names: list[str], models: Mapping[str, Formula]) -> str:
    numbered = (f"{names[0]} {at}" for at in range(2, MOST_MODELS + 3))
    return next(name for name in (*names, *numbered) if name not in models)


def has_same_terms(one: Formula, other: Formula) -> bool:
    def parts(formula: Formula) -> tuple[set, ...]:
        return set(map(frozenset, formula.terms)), set(formula.strata), set(formula.offsets)

    return parts(one) == parts(other)
