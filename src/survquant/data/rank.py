"""Finds columns that the other columns already determine."""

from collections.abc import Sequence

import numpy as np

from survquant.arrays import Floats, Ints
from survquant.errors import InputError, listing
from survquant.kernels.blas import single_blas_thread

# A column is redundant if the earlier columns leave less than this share of its variance.
_TOLERANCE = 1e-11
_BLOCK_CELLS = 1 << 16


@single_blas_thread()
def check_rank(x: Floats, names: Sequence[str], *, centre: bool) -> None:
    """Refuse a matrix with a redundant column. With `centre`, a constant one is redundant."""
    if x.shape[1] + centre > len(x) and x.shape[1]:
        raise InputError(
            f"The model has {x.shape[1] + centre} unknowns but only {len(x)} complete "
            f"row{'s' * (len(x) > 1)}. Use fewer terms or more data."
        )
    refuse_redundant(_cross_products(x, centre), names)


def refuse_redundant(products: Floats, names: Sequence[str], context: str = "") -> None:
    """Name the first redundant column of a cross-product or information matrix, if any.

    `context` completes the message, as in " within strata".
    """
    size = np.sqrt(np.maximum(np.diag(products), 0))
    if not size.all():
        raise InputError(
            f"{names[int(np.argmin(size))]!r} is constant{context}, so its effect cannot be "
            "estimated. Remove it from the formula."
        )
    correlation = products / np.outer(size, size)
    if _is_independent(correlation):
        return
    low, high = 1, len(names) - 1
    while low < high:
        middle = (low + high) // 2
        independent = _is_independent(correlation[: middle + 1, : middle + 1])
        low, high = (middle + 1, high) if independent else (low, middle)
    loadings = np.linalg.solve(correlation[:low, :low], correlation[:low, low])
    sources = [name for name, size in zip(names, np.abs(loadings), strict=False) if size > 1e-5]
    raise InputError(
        f"{names[low]!r} is redundant{context}: it follows from {listing(sources)}. "
        "Remove one of them from the formula."
    )


def independent_columns(x: Floats) -> Ints:
    """The columns that earlier ones do not determine."""
    if (x[:, 0] == 1).all():  # with an intercept, shifting the others loses fewer digits
        x = np.column_stack([x[:, 0], x[:, 1:] - x[0, 1:]])
    products, kept = x.T @ x, []
    sizes = np.diag(products).copy()
    for at, size in enumerate(sizes):
        if products[at, at] > _TOLERANCE * size:
            kept.append(at)
            products = products - np.outer(products[at], products[at] / products[at, at])
    return np.array(kept)


def _is_independent(correlation: Floats) -> bool:
    try:
        return bool(np.all(np.diag(np.linalg.cholesky(correlation)) ** 2 > _TOLERANCE))
    except np.linalg.LinAlgError:
        return False


def _cross_products(x: Floats, centre: bool) -> Floats:
    """X'X, in blocks that stay in the cache and need no copy of X."""
    rows, width = x.shape
    products, sums = np.zeros((width, width)), np.zeros(width)
    step = max(_BLOCK_CELLS // max(width, 1), 256)
    # Measuring from the first row keeps a constant column exactly zero, and loses few digits.
    origin = x[0] if centre else 0.0
    with np.errstate(over="ignore", invalid="ignore"):
        for start in range(0, rows, step):
            block = x[start : start + step] - origin
            products += block.T @ block
            sums += block.sum(axis=0)
    if not np.isfinite(products).all():
        raise InputError("A covariate has values too large to square. Give it in larger units.")
    return products - np.outer(sums, sums / rows) if centre else products
