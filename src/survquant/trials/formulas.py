"""Writes parsed formulas back as text, for analyses that vary one part of a user's formula."""

import ast
from collections.abc import Container, Iterable, Sequence

from survquant.data.design import Design
from survquant.data.formula import Expression, Formula, parse_formula, quote
from survquant.errors import InputError

MOST_STRATA_AS_TERMS = 20


def spell_term(term: Sequence[Expression]) -> str:
    """A product of variables."""
    plain = ast.Name | ast.Call
    return ":".join(v.spelling if isinstance(v.tree, plain) else f"I({v.spelling})" for v in term)


def special_terms(formula: Formula) -> list[str]:
    parts = {"strata": formula.strata, "offset": formula.offsets}
    terms = [f"{name}({part.spelling})" for name, given in parts.items() for part in given]
    return terms if formula.frailty is None else [*terms, f"(1 | {quote(formula.frailty)})"]


def strata_as_factors(design: Design) -> tuple[dict[Expression, str], list[str]]:
    """For a model with no baseline hazard: terms to stand for the strata, and what has changed."""
    formula, terms, changes = design.formula, {}, []
    for part in formula.strata:
        if len(design.levels[f"strata({part.label})"]) > MOST_STRATA_AS_TERMS:
            changes.append(
                f"This model has no strata, and {part.label} has too many values for a factor, "
                "so it is left out."
            )
        elif part not in formula.variables:
            terms[part] = f"factor({part.spelling})"
    if terms:
        *others, last = (part.label for part in terms)
        entry = f"{', '.join(others)} and {last} enter as factors"
        changes.append(
            f"This model has no strata, so {entry if others else f'{last} enters as a factor'}."
        )
    if formula.offsets:
        changes.append("An offset acts on the hazard, so it is left out of this model.")
    return terms, changes


def read_variable(option: str, text: str, columns: Container[str]) -> Expression:
    """An option that names one column, or writes one variable as a formula would."""
    variables = parse_formula(f"~ {quote(text) if text in columns else text}").variables
    if len(variables) != 1:
        raise InputError(f'{option} takes a column, or a term such as "cut(age, [65])".')
    return variables[0]


def join(outcome: str, terms: Iterable[str]) -> str:
    return f"{outcome} ~ {' + '.join(dict.fromkeys(terms)) or 1}"
