"""The treatment that an interaction screen multiplies each feature by."""

from dataclasses import dataclass

import numpy as np

from survquant.arrays import Floats
from survquant.data.cohort import Cohort
from survquant.data.design import Design, Levels, build_design
from survquant.data.expressions import Scope
from survquant.data.formula import Expression, Formula, parse_formula, quote
from survquant.errors import InputError, listing
from survquant.screening.added_terms import with_terms


@dataclass(frozen=True, eq=False)
class Treatment:
    """Two arms, or a dose.

    Attributes:
        values: In the cohort's order, centred and divided by their range, which is `span`.
        contrast: The comparison, in words.
        arms: Its two levels, unless it is a dose.
    """

    values: Floats
    span: float
    contrast: str
    arms: Levels | None

    @classmethod
    def of(cls, cohort: Cohort, column: str) -> "Treatment":
        """The column as the formula codes it, in a term or else as strata."""
        design = cohort.design
        variable = _variable(design.formula, column)
        assert variable is not None
        term = next((term for term in design.terms if term.variables == (variable,)), None)
        if term is None:
            design, x = _as_factor(cohort, variable)
            term = design.terms[0]
        else:
            x = cohort.x
        levels = design.levels.get(term.variables[0].label)
        if len(term.columns) != 1:
            raise InputError(_not_one_contrast(column, variable, levels))
        values = x[:, term.columns[0]]
        contrast = f"for each unit of {variable.label}"
        if levels is not None:
            contrast = f"where {column} is {levels[1]}, against {levels[0]}"
        span = float(np.ptp(values))
        return cls((values - values.mean()) / span, span, contrast, levels)


def with_treatment(formula: str, column: str) -> str:
    """The formula with the treatment's main effect, unless a term or the strata have it."""
    if not isinstance(column, str):
        raise InputError('interaction must name one column, as in interaction="arm".')
    return formula if _variable(parse_formula(formula), column) else with_terms(formula, [column])


def _variable(formula: Formula, column: str) -> Expression | None:
    alone = (*(term[0] for term in formula.terms if len(term) == 1), *formula.strata)
    return next((part for part in alone if part.columns == (column,)), None)


def _as_factor(cohort: Cohort, variable: Expression) -> tuple[Design, Floats]:
    frame = cohort.frame(variable.columns)
    formula = parse_formula(f"~ factor({variable.spelling})")
    design, covariates = build_design(formula, Scope(frame, frame.index), intercept=False)
    return design, covariates.x


def _not_one_contrast(column: str, variable: Expression, levels: Levels | None) -> str:
    if levels is None:
        return (
            f"An interaction screen takes one dose, and {variable.label!r} makes several columns. "
            f"Put {quote(column)} in the formula before it, or in its place."
        )
    if variable.function not in (None, "factor"):
        return f"{variable.label!r} makes {len(levels)} groups. An interaction screen compares two."
    return (
        f"An interaction screen compares two arms, and {column!r} has {listing(levels)}. Keep two "
        f'with where="{quote(column)} in {list(levels[:2])!r}", or give a numeric dose.'
    )
