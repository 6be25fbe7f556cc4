"""Weighted products of a design's rows, from which leverages are worked out in bounded memory."""

from collections.abc import Callable

import numpy as np

from survquant.arrays import Floats, Ints, Numbers

_COPIED_ROWS = 1_024
_CACHED_ROWS = 4_096


def row_blocks(count: int, size: int = _COPIED_ROWS) -> list[slice]:
    """Runs of rows, by default so short that a copy of one stays in the processor's cache."""
    return [slice(start, start + size) for start in range(0, count, size)]


def transformed(x: Floats, transform: Floats) -> Floats:
    """`x @ transform` laid out as columns by rows, which NumPy weights and sums much faster."""
    return transform.T @ x.T


def cross_products(x: Floats, weights: Floats, transform: Floats) -> Floats:
    """X'WX for the transformed rows."""
    products = np.zeros((x.shape[1], x.shape[1]))
    for some in row_blocks(len(x)):
        columns = transformed(x[some], transform)
        columns *= np.sqrt(weights[some])
        products += columns @ columns.T
    return products


def squared_lengths(x: Floats, transform: Floats) -> Floats:
    """Of the transformed rows. They are leverages if `transform` is an `orthonormaliser`."""
    squares = np.empty(len(x))
    for some in row_blocks(len(x)):
        columns = transformed(x[some], transform)
        np.einsum("ki,ki->i", columns, columns, out=squares[some])
    return squares


def centring(x: Floats) -> Floats:
    """A matrix that subtracts the middle row from the covariates, if `x` starts with an intercept.

    Without it, the cross-products of a covariate that is far from zero lose their digits.
    """
    shift = np.eye(x.shape[1])
    if len(x) and (x[:, 0] == 1).all():
        shift[0, 1:] = -x[len(x) // 2, 1:]
    return shift


def orthonormaliser(x: Floats, weights: Floats) -> Floats:
    """A matrix R for which the weighted columns of `x @ R` are orthonormal."""
    shift = centring(x)
    return shift @ inverse_root(cross_products(x, weights, shift))


def inverse_root(products: Floats) -> Floats:
    """A matrix R for which R' products R is the identity.

    Eigenvalues are floored, so a direction with no data gets a huge variance instead of an error.
    """
    size = np.sqrt(products.diagonal())
    size[size == 0] = 1
    variances, axes = np.linalg.eigh(products / size / size[:, None])
    return axes / size[:, None] / np.sqrt(variances.clip(1e-14))


def orthogonal_within(rows: Floats, owners: Ints) -> tuple[Floats, Ints]:
    """Replace each unit's rows by at most as many orthogonal ones with the same cross-products."""
    order = np.argsort(owners, kind="stable")
    units, starts, sizes = np.unique(owners[order], return_index=True, return_counts=True)
    found, found_owners = [], []
    for size in np.unique(sizes):
        alike = sizes == size
        stacked = rows[order[starts[alike, None] + np.arange(size)]]
        if size > 1:
            _, lengths, axes = np.linalg.svd(stacked, full_matrices=False)
            stacked = lengths[..., None] * axes
        found.append(stacked.reshape(-1, rows.shape[1]))
        found_owners.append(units[alike].repeat(stacked.shape[1]))
    return np.concatenate(found), np.concatenate(found_owners)


def column_products(columns: Floats, weights: Floats) -> Floats:
    """X'WX for X laid out as columns by rows, a few rows at a time so that they stay cached."""
    blocks = row_blocks(len(weights), _CACHED_ROWS)
    parts = ((columns[:, some] * weights[some]) @ columns[:, some].T for some in blocks)
    return sum(parts, np.zeros((len(columns), len(columns))))


def multinomial_information(
    columns: Floats,
    chances: Floats,
    weights: Numbers = 1.0,
    products: Callable[[Floats, Floats], Floats] = column_products,
) -> Floats:
    """The information on the log odds of each level after the first, whose `chances` are given."""
    levels, width = len(chances), len(columns)
    blocks = np.zeros((levels, width, levels, width))
    for one in range(levels):
        for other in range(one, levels):
            spread = weights * chances[one] * ((one == other) - chances[other])
            blocks[one, :, other] = blocks[other, :, one] = products(columns, spread)
    return blocks.reshape(levels * width, -1)
