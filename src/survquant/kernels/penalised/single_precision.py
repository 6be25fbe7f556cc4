"""Passes over columns that are held in single precision, with sums in double.

These passes are limited by memory, so half the bytes make them twice as fast. Four columns at a
time share each read of the vector that they multiply.
"""

import numpy as np

from survquant.arrays import Floats, Ints, Singles
from survquant.kernels.jit import vector_kernel


@vector_kernel
def correlate(columns: Singles, chosen: Ints, vector: Floats, products: Floats) -> None:
    """Fill `products` with each chosen column's inner product with a vector."""
    end = len(chosen) - 1
    for at in range(0, len(chosen), 4):
        second, third, fourth = min(at + 1, end), min(at + 2, end), min(at + 3, end)
        a, b = columns[chosen[at]], columns[chosen[second]]
        c, d = columns[chosen[third]], columns[chosen[fourth]]
        sum_a = sum_b = sum_c = sum_d = 0.0
        for row in range(len(vector)):
            sum_a += a[row] * vector[row]
            sum_b += b[row] * vector[row]
            sum_c += c[row] * vector[row]
            sum_d += d[row] * vector[row]
        products[fourth], products[third] = sum_d, sum_c
        products[second], products[at] = sum_b, sum_a


@vector_kernel
def add_columns(columns: Singles, chosen: Ints, amounts: Floats, vector: Floats) -> None:
    """Add to a vector each chosen column times its amount, of which many may be zero."""
    used, sizes, count = np.zeros(len(chosen) + 3, np.int64), np.zeros(len(chosen) + 3), 0
    for at in range(len(chosen)):
        if amounts[at] != 0:
            used[count], sizes[count] = chosen[at], amounts[at]
            count += 1
    for at in range(0, count, 4):
        a, b = columns[used[at]], columns[used[at + 1]]
        c, d = columns[used[at + 2]], columns[used[at + 3]]
        of_a, of_b, of_c, of_d = sizes[at], sizes[at + 1], sizes[at + 2], sizes[at + 3]
        for row in range(len(vector)):
            vector[row] += of_a * a[row] + of_b * b[row] + of_c * c[row] + of_d * d[row]


@vector_kernel
def moments(columns: Singles, shares: Floats, means: Floats, variances: Floats) -> None:
    """Each column's weighted mean, and its variance once that mean has filled its gaps."""
    for at in range(len(columns)):
        column = columns[at]
        seen = total = squares = 0.0
        for row in range(len(shares)):
            is_seen = column[row] == column[row]
            value = np.float64(column[row]) if is_seen else 0.0
            seen += shares[row] * is_seen
            total += shares[row] * value
            squares += shares[row] * value * value
        means[at] = total / seen if seen > 0 else 0.0
        variances[at] = squares - total * means[at]
