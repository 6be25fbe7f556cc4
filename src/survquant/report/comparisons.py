"""What each coefficient of a model compares, in words."""

import ast
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from survquant.data.columns import Factor
from survquant.data.design import Design, Term
from survquant.data.expressions import Scope
from survquant.data.formula import Expression
from survquant.data.naming import Naming
from survquant.report.words import speak_for_themselves

_STEPS = {
    "scale": "each standard deviation more of {}",
    "log2": "each doubling of {}",
    "log10": "each tenfold rise in {}",
    "log": "each 2.72-fold rise in {}",
    "log1p": "each 2.72-fold rise in 1 + {}",
}


@dataclass(frozen=True)
class Comparison:
    """One coefficient.

    Attributes:
        column: Its name in tables of estimates.
        term: The name of its term.
        label: Its name for readers.
        subject: The group that it describes, or the step in a numeric covariate.
        reference: The group with which `subject` is compared.
        condition: Where it applies, if its variable is also in an interaction.
        caveat: Why a sentence about it would mislead, if it would.
        turned: The comparison with its groups swapped, if there are two and neither is a control.
    """

    column: str
    term: str
    kind: Literal["groups", "slope", "interaction"]
    label: str
    subject: str = ""
    reference: str = ""
    condition: str = ""
    caveat: str = ""
    turned: "Comparison | None" = None


def comparisons(
    terms: Sequence[Term], design: Design, scope: Scope, naming: Naming
) -> list[Comparison]:
    """The coefficients that mean something on their own, which those of a spline do not."""
    found = []
    for term in terms:
        if is_spline(term):
            continue
        if len(term.variables) == 1:
            found += _main_effects(term, design, scope, naming)
        elif _is_contrast(term, design):
            for name in (design.names[at] for at in term.columns):
                label = naming.coefficient(name)
                found.append(Comparison(name, term.name, "interaction", label, f"“{label}”"))
    return found


def _main_effects(term: Term, design: Design, scope: Scope, naming: Naming) -> list[Comparison]:
    (variable,), names = term.variables, [design.names[at] for at in term.columns]
    partners = _partners(variable, design)
    if any(part.function == "rcs" for part in partners):
        return []
    if levels := design.levels.get(variable.label):
        found = [between(variable, levels, levels[piece], naming) for piece in term.pieces[0]]
    elif _marks_two_groups(np.asarray(scope.values(variable))):
        pair = scope.labels(variable).trimmed().levels
        found = [between(variable, pair, pair[1], naming)]
    else:
        found = [Comparison("", term.name, "slope", *_step(variable, naming))]
    values = [
        f"{naming.quantity(v)} is {naming.level(v, design.levels.get(v.label, [0])[0])}"
        for v in partners
    ]
    condition = f" where {' and '.join(values)}" if values else ""
    caveat = _entanglement(variable, design)
    if any(_excludes_zero(partner, scope) for partner in partners):
        caveat = (
            f"The effect of {naming.quantity(variable)}{condition} lies outside the data: centre "
            "the variable, as in I(age - 60), for an effect that can be read."
        )
    found = [replace(one, turned=None) for one in found] if partners else found
    return [
        replace(one, column=name, label=one.label + condition, condition=condition, caveat=caveat)
        for one, name in zip(found, names, strict=True)
    ]


def _marks_two_groups(values: np.ndarray) -> bool:
    """Whether one unit more is the step from one group to the only other, as for 0/1 or 1/2."""
    return bool(np.isin(values - values.min(), (0, 1)).all())


def is_spline(term: Term) -> bool:
    return any(part.function == "rcs" for part in term.variables)


def between(
    variable: Expression, levels: Sequence[Hashable], level: Hashable, naming: Naming
) -> Comparison:
    """One level of a factor against its first."""
    name, words = naming.quantity(variable), {one: naming.level(variable, one) for one in levels}
    is_wordy = speak_for_themselves(list(words.values()))

    def compare(*pair: Hashable) -> Comparison:
        one, other = (words[part] for part in pair)
        if is_wordy:
            groups = f"the {one} group", f"the {other} group"
        elif (one.lower(), other.lower()) == ("yes", "no") and name[-1:].isalnum():
            groups = f"those with {name}", "those without"
        else:
            groups = _those_with(name, one), _those_with(name, other)
        return Comparison("", variable.label, "groups", f"{name}: {one} vs {other}", *groups)

    is_even = is_wordy and len(levels) == 2 and variable.function is None
    return replace(compare(level, levels[0]), turned=compare(levels[0], level) if is_even else None)


def between_doses(name: str, dose: float, reference: float) -> Comparison:
    """Two points of a dose-response curve. `name` is the exposure's label."""
    one, other = f"{dose:,.10g}", f"{reference:,.10g}"
    label = f"{name}: {one} vs {other}"
    return Comparison("", "", "groups", label, _those_with(name, one), _those_with(name, other))


def _those_with(name: str, level: str) -> str:
    return f"those with {name} {level if level.startswith(tuple('<>≤≥')) else f'= {level}'}"


def _step(variable: Expression, naming: Naming) -> tuple[str, str]:
    """A numeric variable's label, and what one more of it means."""
    label = naming.variable(variable)
    if variable.function in _STEPS and len(variable.arguments) == 1:
        return label, _STEPS[variable.function].format(naming.quantity(variable.arguments[0]))
    match variable.arguments[0].tree if variable.function == "I" else variable.tree:
        case ast.BinOp(ast.Name(name), ast.Div(), ast.Constant(int() | float() as size)):
            return label, f"each additional {size:g} units of {naming.column(name)}"
    return label, f"each additional unit of {naming.quantity(variable)}"


def _entanglement(variable: Expression, design: Design) -> str:
    """A caveat if a variable shares a column with another, and so cannot change on its own."""
    others = (other for other in design.formula.variables if other != variable)
    shared = {name for other in others for name in other.columns} & set(variable.columns)
    if not shared:
        return ""
    return (
        f"The formula has {min(shared)} in several forms, whose coefficients cannot be read one "
        "by one: write a product with * and a curve with rcs()."
    )


def _excludes_zero(variable: Expression, scope: Scope) -> bool:
    values = scope.values(variable)
    return not isinstance(values, Factor) and not values.min() <= 0 <= values.max()


def _is_contrast(term: Term, design: Design) -> bool:
    """Whether a product comes with its lower terms, which makes it a difference in differences."""
    present = {frozenset(other.variables) for other in design.terms}
    return all(frozenset(term.variables) - {part} in present for part in term.variables)


def _partners(variable: Expression, design: Design) -> list[Expression]:
    """The variables with which a variable interacts."""
    products = (term.variables for term in design.terms if variable in term.variables)
    return list(dict.fromkeys(part for parts in products for part in parts if part != variable))
