"""Refuses a design that is too large, with the remedy that suits its terms and its model."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from survquant.data.memory import require_memory
from survquant.errors import InputError

if TYPE_CHECKING:
    from survquant.data.design import Term

MAX_COLUMNS = 2_000
MAX_CELLS = 1_000_000_000
_MANY_COLUMNS = 10


def check_size(
    terms: Sequence["Term"],
    factors: Collection[str],
    rows: int,
    copies: float,
    *,
    takes_strata: bool,
) -> None:
    """Refuse a design before its matrix is filled.

    Args:
        terms: The terms, with their columns.
        factors: The labels of the variables that are factors.
        rows: The number of rows.
        copies: The work's peak of memory, as a multiple of the matrix.
        takes_strata: Whether strata() adjusts the model for a factor.
    """
    if not terms:
        return
    width = terms[-1].columns.stop
    size = f"{width:,} columns for {rows:,} rows"
    remedy = _remedy(max(terms[::-1], key=lambda term: len(term.columns)), factors, takes_strata)
    if width > MAX_COLUMNS or width * rows > MAX_CELLS:
        raise InputError(
            f"The formula makes {size}. The limits are {MAX_COLUMNS:,} columns and "
            f"{MAX_CELLS:,} cells. {remedy}"
        )
    require_memory(copies * width * rows, f"The formula makes {size}, which", remedy)


def _remedy(widest: "Term", factors: Collection[str], takes_strata: bool) -> str:
    if len(widest.columns) < _MANY_COLUMNS:
        return "Use fewer terms or rows. For many markers, use screen."
    cause = f"{widest.name!r} makes {len(widest.columns):,} of the columns."
    if not all(part.label in factors for part in widest.variables):
        return f"{cause} Leave it out, or give it fewer levels."
    strata = " + ".join(f"strata({part.spelling})" for part in widest.variables)
    place = "it" if len(widest.variables) == 1 else "every term that has those factors"
    if takes_strata:
        return f"{cause} To adjust for it with no columns, write {strata} in place of {place}."
    return (
        f"{cause} Leave it out, or combine levels. A Cox model can adjust for it with no columns, "
        f"by {strata} in place of {place}."
    )
