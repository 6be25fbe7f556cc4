"""Tests of each subject's residuals against a quadratic in the ranks of many features."""

from typing import NamedTuple

import numpy as np

from survquant.arrays import Floats
from survquant.kernels.jit import inline_kernel, kernel, step_kernel, vector_kernel
from survquant.kernels.screen.mid_ranks import count_levels
from survquant.kernels.screen.statuses import Status

# A vector with less than this share of its squared length left lies in the span of the others.
_DEPENDENT = 1e-11
_FEWEST_FREE = 3
ANSWERS = 8

Moments = tuple[float, float, float, float]


class Model(NamedTuple):
    """The covariates and then, from row `first`, the residuals at each tau, on some samples.

    Attributes:
        basis: Those rows made orthonormal. A row that adds nothing is zero.
        loadings: Each row's coordinates in `basis`.
        skews: The sum of cubes of each row, once adjusted for the covariates and of unit length.
    """

    first: int
    basis: Floats
    loadings: Floats
    skews: Floats


@inline_kernel
def _dot(left: Floats, row: int, right: Floats, other: int) -> float:
    total = 0.0
    for at in range(left.shape[1]):
        total += left[row, at] * right[other, at]
    return total


@inline_kernel
def _add(vectors: Floats, row: int, size: float, basis: Floats, other: int) -> None:
    for at in range(vectors.shape[1]):
        vectors[row, at] += size * basis[other, at]


@inline_kernel
def _normalise(vectors: Floats, row: int, before: float) -> float:
    """Scale a row to unit length, or to zero if little is left of it, and return its length."""
    squares = _dot(vectors, row, vectors, row)
    length = np.sqrt(squares) if squares > _DEPENDENT * before else 0.0
    factor = 1.0 / length if length else 0.0
    for at in range(vectors.shape[1]):
        vectors[row, at] *= factor
    return length


@inline_kernel
def _cubes(vectors: Floats, row: int, other: int) -> Moments:
    """The sums of a³, a²b, ab² and b³ over two rows."""
    aaa = aab = abb = bbb = 0.0
    for at in range(vectors.shape[1]):
        a, b = vectors[row, at], vectors[other, at]
        aaa, aab, abb, bbb = aaa + a * a * a, aab + a * a * b, abb + a * b * b, bbb + b * b * b
    return aaa, aab, abb, bbb


@vector_kernel
def orthonormalise(columns: Floats, feature: Floats, model: Model) -> None:
    """Fill in a model by Gram-Schmidt, on the samples that have a feature."""
    first, basis, loadings, skews = model
    for row in range(len(columns)):
        for at in range(len(feature)):
            basis[row, at] = 0.0 if np.isnan(feature[at]) else columns[row, at]
        before = _dot(basis, row, basis, row)
        for other in range(row + 1):
            if other == first:
                skews[row] = _cubes(basis, row, row)[0] / _dot(basis, row, basis, row) ** 1.5
            if other < row:
                loadings[row, other] = _dot(basis, row, basis, other)
                _add(basis, row, -loadings[row, other], basis, other)
        loadings[row, row] = _normalise(basis, row, before)


@step_kernel
def _project(
    degree: int, size: int, model: Model, variances: Floats, terms: Floats, sums: Floats
) -> int:
    """Turn the loaded rank into itself and its square, both adjusted, and count those not zero.

    For each, `sums` gets its coordinates among the residuals and then, for each test, the mean
    of `variances` weighted by its square, over their plain mean.
    """
    found, basis = 0, model.basis
    for test in range(len(variances)):
        sums[4, test] = _dot(terms, 2, variances, test) / size
    for term in range(2):
        before = _dot(terms, term, terms, term) if term < degree else np.inf
        for row in range(model.first):
            _add(terms, term, -_dot(terms, term, basis, row), basis, row)
        if term:
            _add(terms, term, -_dot(terms, term, terms, 0), terms, 0)
        found += _normalise(terms, term, before) > 0
        for row in range(model.first, len(basis)):
            sums[term, row - model.first] = _dot(terms, term, basis, row)
        for at in range(terms.shape[1]):
            terms[3, at] = terms[term, at] * terms[term, at]
        for test in range(len(variances)):
            weighted = _dot(terms, 3, variances, test) / sums[4, test]
            sums[2 + term, test] = weighted if weighted else 1.0
        for at in range(0 if term else terms.shape[1]):
            # Without covariates, a squared rank is at most three times its mean. Adjustment can
            # leave a few far larger ones, which would decide the test alone, so they are capped.
            terms[1, at] = min(terms[3, at], 3 / size)
    return found


@kernel
def score_features(
    ranks: Floats,
    treatment: Floats,
    columns: Floats,
    complete: Model,
    variances: Floats,
    answers: Floats,
) -> None:
    """Test each feature against each residual, and against all if `answers` has room for that.

    Rows over the samples may end in extra zeros. `variances` is empty, or has each subject's
    residual variance for each test. For each feature and test, `answers` gets the correlation,
    its standard error, the statistic, p-value, count and status. With one term, the p-value's
    place holds a beta variate, and two more give its law.

    Unless `treatment` is empty, the term tested is its product with the rank. The rank and its
    square then overwrite the last two covariates in `columns`.
    """
    first, rows = complete.first, len(columns)
    terms, sums = np.zeros((4, columns.shape[1])), np.ones((5, max(rows - first + 1, 3)))
    own = Model(first, np.zeros(columns.shape), np.empty((rows, rows)), np.empty(rows))
    _score_each(ranks, treatment, columns, (complete, own), variances, terms, sums, answers)


@step_kernel
def _score_each(
    ranks: Floats,
    treatment: Floats,
    columns: Floats,
    models: tuple[Model, Model],
    variances: Floats,
    terms: Floats,
    sums: Floats,
    answers: Floats,
) -> None:
    complete, own = models
    for feature in range(len(ranks)):
        size, model = _load(ranks[feature], terms), complete
        for at in range(len(treatment)):
            rank = terms[0, at]
            columns[model.first - 2, at], columns[model.first - 1, at] = rank, rank * rank
            terms[0, at] = rank * treatment[at]
        if size < ranks.shape[1] or len(treatment):
            orthonormalise(columns, ranks[feature], own)
            model = own
        levels = count_levels(ranks[feature], sums[4, : 2 if len(treatment) else 3])
        degree = _project(levels - 1, size, model, variances, terms, sums)
        free, status = size, Status.OK.value
        for row in range(model.first):
            free -= model.loadings[row, row] > 0
        if free < _FEWEST_FREE:
            status = Status.MISSING.value
        elif not degree:
            status = Status.CONSTANT.value if levels < 2 else Status.COLLINEAR.value
        for test in range(answers.shape[1]):
            for place in range(ANSWERS):
                answers[feature, test, place] = np.nan
            answers[feature, test, 4], answers[feature, test, 5] = size, status
        if status == Status.OK.value:
            _test(model, terms, sums, degree, free, answers[feature])


@inline_kernel
def _load(feature: Floats, terms: Floats) -> int:
    """Put the ranks in row 0 and which are present in row 2, and count those."""
    for at in range(len(feature)):
        terms[3, at] = feature[at]
    for at in range(len(feature), terms.shape[1]):
        terms[3, at] = np.nan
    size = 0.0
    for at in range(terms.shape[1]):
        present = 0.0 if np.isnan(terms[3, at]) else 1.0
        terms[0, at], terms[2, at] = terms[3, at] if present else 0.0, present
        size += present
    return int(size)


@step_kernel
def _test(
    model: Model, terms: Floats, sums: Floats, degree: int, free: int, answers: Floats
) -> None:
    count, shape = len(model.basis) - model.first, _cubes(terms, 0, 1)
    for test in range(len(answers)):
        if test < count:
            a, b, width = _correlations(model, test, sums)
            skew = model.skews[model.first + test]
            squares = a * a, a * b, b * b
            cubes = skew * a * a * a, skew * a * a * b, skew * a * b * b, skew * b * b * b
        else:
            squares, width = _across(model, terms, sums)
            a, cubes = np.nan, _cubes(terms, 2, 3)
        if not width or free < width + degree:
            answers[test, 5] = Status.MISSING.value if width else Status.NO_EVENTS.value
            continue
        stretch = _skewness_factor(shape, cubes, squares[0] + squares[2], free)
        wilks = _wilks(squares, stretch * sums[2, test], stretch * sums[3, test])
        log_wilks = np.log(wilks)
        answers[test, 0] = -a
        answers[test, 1] = np.sqrt(abs(1 - a * a) * sums[2, test] / (free - 1))
        answers[test, 2] = ((width + degree + 1) / 2 - free) * log_wilks
        if degree == 2:
            answers[test, 3] = _two_term_tail(wilks, log_wilks, free - width - 1, width)
        else:
            answers[test, 3] = wilks
            answers[test, 6], answers[test, 7] = (free - width) / 2, width / 2


@inline_kernel
def _correlations(model: Model, test: int, sums: Floats) -> tuple[float, float, int]:
    """One adjusted residual's correlation with each term, and whether it varies."""
    linear = square = squares = before = 0.0
    for row in range(model.first + test + 1):
        share = model.loadings[model.first + test, row]
        before += share * share
        if row >= model.first:
            squares += share * share
            linear += share * sums[0, row - model.first]
            square += share * sums[1, row - model.first]
    return linear / np.sqrt(squares), square / np.sqrt(squares), int(squares > _DEPENDENT * before)


@inline_kernel
def _across(model: Model, terms: Floats, sums: Floats) -> tuple[tuple[float, float, float], int]:
    """Project the terms on the residuals, into rows 2 and 3: their products, and the dimension."""
    aa = ab = bb = 0.0
    width = 0
    for at in range(terms.shape[1]):
        terms[2, at] = terms[3, at] = 0.0
    for row in range(model.first, len(model.basis)):
        a, b = sums[0, row - model.first], sums[1, row - model.first]
        aa, ab, bb = aa + a * a, ab + a * b, bb + b * b
        width += model.loadings[row, row] > 0
        _add(terms, 2, a, model.basis, row)
        _add(terms, 3, b, model.basis, row)
    return (aa, ab, bb), width


@inline_kernel
def _skewness_factor(terms: Moments, residuals: Moments, squares: float, free: int) -> float:
    """How much longer the score's tail is than a normal one, in the direction observed.

    With skewness g, a standardised score z has about the tail of a normal z / sqrt(1 + g z / 6).
    That is half the first-order term, which overshoots because the residuals are bounded.
    """
    third = terms[0] * residuals[0] + terms[3] * residuals[3]
    third += 3 * (terms[1] * residuals[1] + terms[2] * residuals[2])
    excess = free * third / (6 * squares) if squares else 0.0
    return 1 + excess if excess > 0 else 1 / (1 - excess)


@inline_kernel
def _wilks(squares: tuple[float, float, float], linear: float, square: float) -> float:
    """|E| / |E + H|, with each term's part of H divided by its relative variance."""
    a, b, c = squares
    error = max((1 - a) * (1 - c) - b * b, 1e-16)
    mixed = b / np.sqrt(linear * square) - b
    total = (1 - a + a / linear) * (1 - c + c / square) - mixed * mixed
    return error / max(total, error)


@inline_kernel
def _two_term_tail(wilks: float, log_wilks: float, first: int, second: int) -> float:
    """With two terms the root of Wilks' lambda has a beta law, whose tail is a finite sum."""
    part = total = np.exp(first * log_wilks / 2)
    for step in range(1, second):
        part *= (first + step - 1) / step * (1 - np.sqrt(wilks))
        total += part
    return min(total, 1.0)
