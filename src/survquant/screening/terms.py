"""Adds columns of our own making to a user's formula and data."""

from collections.abc import Container, Iterable

from survquant.data.formula import quote


def unused_name(label: str, taken: Container[str]) -> str:
    """The label, changed only if a formula could not spell it or a column already has it."""
    name = label.replace("`", "'") or "unnamed"
    while name in taken:
        name += "'"
    return name


def with_terms(formula: str, columns: Iterable[str]) -> str:
    """The formula with these columns as its last terms."""
    return " + ".join([formula if "~" in formula else f"{formula} ~ 1", *map(quote, columns)])
