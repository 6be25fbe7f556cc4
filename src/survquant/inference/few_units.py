"""The rule for few clusters or subjects, which every model and the report follow.

With few independent units, a robust variance is estimated too low and with much noise. The remedies
are the jackknife and Student's t. A large cohort can be short of units for one estimate, as for a
rare level of a factor. So they are counted for each estimate, through their leverages in a linear
model with the same design.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Protocol

import numpy as np

from survquant.arrays import Bools, Floats, Ints, Numbers
from survquant.inference.row_products import (
    cross_products,
    inverse_root,
    orthogonal_within,
    orthonormaliser,
    squared_lengths,
)
from survquant.inference.units import SLACK, Units
from survquant.inference.wald import NORMAL, Student
from survquant.io.saved_models import saveable

MANY_UNITS = 50

ONE_UNIT = "no interval: it rests on one subject or cluster"

# A unit with less than this share of every variance is "light". It hardly affects the degrees of
# freedom, so its rows are not kept.
_LIGHT = 0.0047
# If the residuals show less than this share of an estimate's variance, the estimate rests on one
# unit and gets no interval.
_UNSEEN = 0.2


# How a variance was estimated. The sandwich is too low, because residuals are smaller than the true
# errors. The jackknife is too high by about as much, except for a plain mean.
Method = Literal["sandwich", "jackknife", "unbiased"]


def robust_method(units: Units) -> Method:
    return "jackknife" if are_few(units) else "sandwich"


def are_few(units: Units) -> bool:
    """Whether the sandwich variance of the whole cohort should give way to the jackknife."""
    return units.effective_count() < MANY_UNITS * SLACK


def heaviest(units: Units) -> Ints:
    """The units that the jackknife refits: all if they are few, and otherwise the largest."""
    if len(units) <= MANY_UNITS:
        return np.arange(len(units))
    sizes = units.totals(units.sizes()) / units.copies
    return np.flatnonzero(sizes > np.sort(sizes)[-MANY_UNITS] / SLACK)


def jackknife_factors(units: Units) -> Floats | float:
    """For each row of a mean or a curve, what turns its influence into the jackknife's deviation.

    Leaving out a unit with a share h of the weight moves a mean by its influence over 1 − h.
    """
    count = units.copies.sum()
    if not are_few(units) or count <= 1:
        return 1.0
    sizes = units.totals(units.sizes())
    rest = np.maximum(1 - sizes / units.copies / sizes.sum(), 1e-12)
    return units.of_rows(np.sqrt((count - 1) / count) / rest)


def describe_units(units: Units) -> list[str]:
    """A caution for a summary, if the independent units are few."""
    if not (units.dependent and are_few(units)):
        return []
    kind = "clusters" if units.clustered else "subjects"
    count = f"{units.effective_count():.0f} {kind}"
    cause = f"The weights leave the precision of {count}" if units.sampled else f"There are {count}"
    return [f"{cause}, so intervals and tests use Student's t."]


class Allowance(Protocol):
    """What gives any sum of the coefficients its t distribution, as `Leverage` does."""

    def through(self, rests_on: Floats) -> "Allowance": ...

    def student(self, contrasts: Floats, method: Method) -> Student: ...

    def joint_student(self, contrasts: Floats, method: Method) -> Student: ...


@saveable
@dataclass(frozen=True, eq=False)
class Leverage:
    """How each estimate's variance is spread over the independent units.

    Attributes:
        root: The matrix that makes the weighted design orthonormal.
        meat: The variance of the score in those coordinates.
        rows: The design rows of the units that are not light, in those coordinates and sorted by
            unit. Their squared products with a contrast sum to the units' part of its variance.
        signs: The multiplier of each squared product: 1 / sqrt(copies) under frequency weights, so
            that each copy's squared share counts once. `without_rows` can make it negative.
        starts: Where each unit's rows begin.
        absorbed: The part of `meat` that is missing from the residuals, because the fit has moved
            towards each unit.
        count: The number of units, light ones too.
    """

    root: Floats
    meat: Floats
    rows: Floats
    signs: Floats
    starts: Ints
    absorbed: Floats
    count: float

    @classmethod
    def of(cls, x: Floats, units: Units) -> "Leverage":
        """The leverages in a design `x`, which has an intercept or columns that add up to one."""
        weights, noise = units.sizes(), units.unit_weights()
        root, meat = orthonormaliser(x, weights), np.eye(x.shape[1])
        if units.sampled:  # the variance of a weighted score has the square of the weight
            meat = cross_products(x, weights * units.of_rows(noise), root)
        to_unit = inverse_root(meat) if units.sampled else meat
        leverages = squared_lengths(x, root @ to_unit) * weights
        largest_share = units.totals(leverages) * noise / units.copies
        is_heavy = largest_share > _LIGHT
        kept = np.flatnonzero(units.of_rows(is_heavy))
        rows, owners = (x[kept] @ root) * np.sqrt(weights[kept, None]), kept
        if units.codes is not None and len(kept):
            rows, owners = orthogonal_within(rows, units.codes[kept])
        # The share of an error's variance that weighted least squares removes from its residual.
        absorbed = 2 * np.sum(rows**2, axis=1) - np.sum(rows @ meat * rows, axis=1) / noise[owners]
        starts = np.flatnonzero(np.diff(owners, prepend=-1))
        rows *= np.sqrt(noise[owners, None])
        copies = units.copies[owners]
        missing, count = (rows.T * (absorbed / copies)) @ rows, float(units.copies.sum())
        # These bounds hold for every contrast. If they show many degrees of freedom, as in most
        # large cohorts, no rows are needed.
        seen = 1 - np.linalg.norm(to_unit.T @ missing @ to_unit)
        concentration = np.sum(units.copies[is_heavy] * largest_share[is_heavy] ** 2)
        if seen > max(_UNSEEN, MANY_UNITS * concentration):
            rows, copies, starts = rows[:0], copies[:0], starts[:0]
        return cls(root, meat, rows, copies**-0.5, starts, missing, count)

    def through(self, rests_on: Floats) -> "Leverage":
        """The leverage for new coefficients. Row j of `rests_on` is coefficient j's contrast."""
        return replace(self, root=rests_on @ self.root)

    def without_rows(self) -> "Leverage":
        """An equivalent leverage for a saved model, which holds no unit's own rows.

        The degrees of freedom depend only on the sum over units of a squared quadratic form. Mixing
        the units' forms by an orthogonal matrix leaves that sum unchanged.
        """
        if not len(self.rows):
            return self
        width, mixed = self.rows.shape[1], self._mixed_forms()
        upper = np.triu_indices(width)
        rotation = np.linalg.qr(
            np.random.default_rng(0).standard_normal((len(mixed), len(mixed)))
        ).Q
        matrices = np.zeros((len(mixed), width, width))
        matrices[:, *upper] = rotation @ mixed
        signs, axes = np.linalg.eigh(matrices, "U")
        rows, starts = axes.swapaxes(1, 2).reshape(-1, width), np.arange(len(mixed)) * width
        return replace(self, rows=rows, signs=signs.ravel(), starts=starts)

    def _mixed_forms(self) -> Floats:
        """The upper triangles of as few quadratic forms as have the units' sum of squares."""
        units = np.split(np.arange(len(self.rows)), self.starts[1:])
        upper = np.triu_indices(self.rows.shape[1])
        forms = [((self.rows[at].T * self.signs[at]) @ self.rows[at])[upper] for at in units]
        return np.asarray(np.linalg.qr(np.array(forms), "r"))

    def student(self, contrasts: Floats, method: Method) -> Student:
        """Satterthwaite's t for each row of `contrasts`. It is NaN if one unit decides the row."""
        if not len(self.rows) or not len(contrasts):
            return NORMAL
        seen, concentration = np.empty((2, len(contrasts)))
        # For many contrasts, as in predictions, the forms can be far less work than the rows.
        left, right = np.triu_indices(self.rows.shape[1])
        work = len(left) * min(len(left), len(self.starts))
        by_forms = len(contrasts) > max(len(self.starts), 500) and work < 100 * len(self.rows)
        forms = self._mixed_forms() * (1 + (left < right)) if by_forms else None
        step = max(2**20 // len(left if by_forms else self.rows), 1)
        for start in range(0, len(contrasts), step):
            some = slice(start, start + step)
            whitened = contrasts[some] @ self.root
            variances = np.sum(whitened @ self.meat * whitened, axis=1)
            whitened /= np.sqrt(np.where(variances > 0, variances, 1))[:, None]
            seen[some] = 1 - np.sum(whitened @ self.absorbed * whitened, axis=1)
            if forms is not None:
                shares = forms @ (whitened.T[left] * whitened.T[right])
            else:
                shares = (self.rows @ whitened.T) ** 2 * self.signs[:, None]
                if len(self.starts) < len(shares):
                    shares = np.add.reduceat(shares, self.starts)
            concentration[some] = np.einsum("ik,ik->k", shares, shares)
        return _student(seen, concentration, 1, method, self.count)

    def joint_student(self, contrasts: Floats, method: Method) -> Student:
        """`student` for a joint test of all the rows, with a Wishart's degrees of freedom."""
        if not len(self.rows) or not len(contrasts):
            return NORMAL
        whitened = contrasts @ self.root
        whitened /= np.linalg.norm(whitened, axis=1, keepdims=True).clip(1e-300)
        variances, axes = np.linalg.eigh(whitened @ self.meat @ whitened.T)
        kept = variances > 1e-12 * variances[-1]
        directions, df = whitened.T @ (axes[:, kept] / np.sqrt(variances[kept])), kept.sum()
        parts = self.rows @ directions
        traces = np.add.reduceat(np.sum(parts**2, axis=1) * self.signs, self.starts)
        squares = traces**2
        if len(self.starts) < len(parts):
            units = np.split(np.arange(len(parts)), self.starts[1:])
            forms = ((parts[at].T * self.signs[at]) @ parts[at] for at in units)
            squares = np.array([np.sum(form**2) for form in forms])
        concentration = np.sum(traces**2 + squares) / (df * (df + 1))
        seen = 1 - np.linalg.eigvalsh(directions.T @ self.absorbed @ directions)
        if seen.min() < _UNSEEN:
            return Student(np.nan)
        return _student(seen.mean(), concentration, df, method, self.count)


def _student(
    seen: Numbers, concentration: Numbers, tested: int, method: Method, count: float
) -> Student:
    """Satterthwaite's t, with `seen / concentration` degrees of freedom.

    `seen` is the share of the variance left in the residuals, and `concentration` sums the units'
    squared shares of it. For m equal units they are 1 − 1/m and 1/m, which gives m − 1.
    """
    seen = np.maximum(seen, 1e-300)
    df = seen / np.maximum(concentration, 1e-300)
    many = df >= MANY_UNITS * tested * SLACK
    if many.all():
        return NORMAL
    bias = {"sandwich": seen, "jackknife": (count - 1) / count / seen, "unbiased": 1.0}[method]
    df = np.select([many, seen > _UNSEEN], [np.inf, np.maximum(df, tested)], np.nan)
    return Student(df, np.where(np.isfinite(df), 1 / np.sqrt(np.maximum(bias, 1e-300)), 1))


def student_of_mean(units: Units) -> Student:
    """The t for one group's mean or curve, whose influences have had `jackknife_factors`."""
    method: Method = "unbiased" if units.dependent and are_few(units) else "sandwich"
    if units.codes is None and not units.sampled:  # equal units need no pass over the rows
        count = units.effective_count()
        return _student(1 - 1 / count, 1 / count, 1, method, count)
    leverage = Leverage.of(np.ones((units.rows, 1)), units)
    return leverage.student(np.ones((1, 1)), method).map(np.squeeze)


def student_of_sum(parts: Sequence[tuple[Student, Numbers]], *, shared: Bools | bool) -> Student:
    """Welch's t for a sum of estimates, each with its t and its variance.

    Estimates that have `shared` clusters do not add to each other's degrees of freedom.
    """
    if all(student.is_normal for student, _ in parts):
        return NORMAL
    total = sum(np.asarray(variance) for _, variance in parts)
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = [np.where(total > 0, variance / total, 1 / len(parts)) for _, variance in parts]
        pairs = list(zip([student for student, _ in parts], shares, strict=True))
        df = 1 / sum(share ** np.where(shared, 1, 2) / student.df for student, share in pairs)
    stretch = np.sqrt(sum(share * student.stretch**2 for student, share in pairs))
    many = df >= MANY_UNITS * SLACK
    return Student(np.where(many, np.inf, df), np.where(many, 1, stretch))
