"""Adds columns of our own making to a user's formula and data."""

import keyword
import re
from collections.abc import Container, Iterable, Sequence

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


def formula_name(label: str) -> str:
    """A feature's name with no need of backticks: `HLA_DRA` for HLA-DRA, `X1007_at` for 1007_at."""
    name = re.sub(r"\W", "_", label, flags=re.ASCII)
    name = name if name[:1].isalpha() else f"X{name}"
    return f"{name}_" if keyword.iskeyword(name) or quote(name) != name else name


def column_names(labels: Sequence[str], taken: Sequence[object]) -> list[str]:
    """Distinct names for the features, none of which a clinical column has in any case."""
    used, names = {str(name).lower() for name in taken}, []
    for label in labels:
        name, copy = formula_name(label), 1
        while name.lower() in used:
            name = f"{formula_name(label)}_{(copy := copy + 1)}"
        used.add(name.lower())
        names.append(name)
    return names
