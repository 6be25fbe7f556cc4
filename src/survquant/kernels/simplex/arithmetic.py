"""Sums and products of vectors, for kernels that allocate nothing."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from survquant.arrays import Floats
from survquant.kernels.jit import inline_kernel, step_kernel
from survquant.kernels.vectors import LANES, Lanes, read_lanes, write_lanes

# numba gives a literal its own type, and would compile a function twice if passed a counter that
# starts as one.
variable: Callable[[int], Any] = np.int64
lowest_bit: Callable[..., int] = trailing_zeros


@step_kernel
def dot(first: Floats, second: Floats) -> float:
    """The inner product, over the length of `first`."""
    total = 0.0
    for k in range(len(first)):
        total += first[k] * second[k]
    return total


@step_kernel
def add_multiple(total: Floats, multiple: float, vector: Floats) -> None:
    for k in range(len(total)):
        total[k] += multiple * vector[k]


@step_kernel
def add_row(total: Floats, multiple: float, x: Floats, row: int) -> None:
    for k in range(len(total)):
        total[k] += multiple * x[k, row]


@inline_kernel
def block_heights(x: Floats, beta: Floats, first: int) -> Lanes:
    """The linear predictor of one block of rows. `x` has one row for each coefficient."""
    total = beta[0] * read_lanes(x[0], first)
    for k in range(1, len(x)):
        total += beta[k] * read_lanes(x[k], first)
    return total


@step_kernel
def block_squares(x: Floats, first: int) -> Lanes:
    """The squared lengths of one block of rows."""
    total = read_lanes(x[0], first) * read_lanes(x[0], first)
    for k in range(1, len(x)):
        total += read_lanes(x[k], first) * read_lanes(x[k], first)
    return total


@step_kernel
def heights(x: Floats, beta: Floats, count: int, out: Floats) -> None:
    """The linear predictor of the first `count` rows. Whole blocks of rows are fastest."""
    whole = count - count % LANES
    for first in range(0, whole, LANES):
        write_lanes(out, first, block_heights(x, beta, first))
    for i in range(whole, count):
        total = 0.0
        for k in range(len(x)):
            total += beta[k] * x[k, i]
        out[i] = total


@step_kernel
def generic_number(seed: int) -> float:
    """A fixed number in (1, 2) that has no arithmetic relation to those of other seeds."""
    bits = np.uint64(seed + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return 1.0 + float((bits ^ (bits >> np.uint64(29))) >> np.uint64(12)) / 2.0**52
