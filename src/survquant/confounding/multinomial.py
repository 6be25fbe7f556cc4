"""The multinomial logistic model of a subject's group. With two groups it is the logistic model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from survquant.arrays import Floats, Ints
from survquant.inference.damped_newton import newton
from survquant.inference.row_products import multinomial_information

# The fit ends when a step would add less than half of this to the log likelihood.
_NO_GAIN = 1e-10
# Near a finite maximum such a step is tiny. Towards infinity, it still moves some log odds by 1.
_STILL_MOVING = 0.01
_SAFE_EXPONENT = 500


@dataclass(frozen=True, eq=False)
class Multinomial:
    """The model at some coefficients. Subjects lie along the last axis of every array.

    Attributes:
        x: An intercept, and then uncorrelated covariates with a variance of 1.
        members: For each group, 1 for its subjects and 0 for the others.
        coefficients: Those of each later group's log odds against the first.
        log_chances: The log of each subject's chance of being in each group.
    """

    x: Floats
    members: Floats
    coefficients: Floats
    log_chances: Floats
    chances: Floats

    @classmethod
    def at(cls, x: Floats, members: Floats, coefficients: Floats) -> "Multinomial":
        logs = np.zeros(members.shape)
        np.matmul(coefficients, x, out=logs[1:])
        if logs.max() > _SAFE_EXPONENT:
            logs -= logs.max(axis=0)
            chances = np.exp(logs)
        else:
            chances = np.ones(logs.shape)
            np.exp(logs[1:], out=chances[1:])
        total = chances.sum(axis=0)
        chances /= total
        logs -= np.log(total)
        return cls(x, members, coefficients, logs, chances)

    def of_own_group(self, by_group: Floats) -> Floats:
        return np.einsum("gi,gi->i", self.members, by_group)

    @cached_property
    def log_likelihood(self) -> float:
        return float(np.vdot(self.members, self.log_chances))

    def surplus(self, shares: Floats) -> Floats:
        """For each later group, whether a subject is in it, less the subject's share in it."""
        return self.members[1:] - shares[1:]

    def by_coefficient(self, by_group: Floats) -> Floats:
        """Derivatives by each later group's log odds, as subjects by coefficients."""
        return (by_group[:, None] * self.x).reshape(-1, self.x.shape[1]).T

    def information(self) -> Floats:
        return multinomial_information(self.x, self.chances[1:])

    def moves(self) -> Floats:
        """Each subject's influence on the coefficients."""
        inverse, surplus = np.linalg.inv(self.information()), self.surplus(self.chances)
        if len(surplus) > 1:
            return self.by_coefficient(surplus) @ inverse
        moves = inverse @ self.x  # with two groups, no second matrix of this size is needed
        moves *= surplus
        return moves.T


def fit_multinomial(covariates: Floats, groups: Ints) -> tuple[Multinomial, bool]:
    """The maximum of the likelihood, and whether it is finite.

    It is infinite if the covariates rule out some group for some subjects. The model that is
    returned then gives them almost no chance of it.
    """
    x, sizes = _standardised(covariates), np.bincount(groups)
    members = 1.0 * (groups == np.arange(len(sizes))[:, None])
    start = np.zeros((len(sizes) - 1, len(x)))
    start[:, 0] = np.log(sizes[1:] / sizes[0])

    def step_from(model: Multinomial) -> tuple[Floats, float]:
        score = (model.surplus(model.chances) @ x.T).ravel()
        if model.coefficients is start:  # all have the same chances, and x is orthonormal
            spread = np.diag(sizes[1:]) - np.outer(sizes[1:], sizes[1:] / len(groups))
            step = np.linalg.solve(spread, score.reshape(start.shape)).ravel()
        else:
            step = np.linalg.lstsq(model.information(), score, 1e-15)[0]
        return step.reshape(start.shape).astype(np.float64), float(step @ score)

    def line(
        model: Multinomial, step: tuple[Floats, float]
    ) -> Callable[[float], Multinomial | None]:
        origin, floor = model.coefficients, model.log_likelihood * (1 + 1e-12)

        def along(share: float) -> Multinomial | None:
            other = Multinomial.at(x, members, origin + share * step[0])
            return other if other.log_likelihood >= floor else None

        return along

    model = Multinomial.at(x, members, start)
    for _, model, (step, gain) in newton(model, step_from, line):  # noqa: B020
        if gain < _NO_GAIN:
            is_finite = bool(np.abs(step @ x).max() < _STILL_MOVING)
            return Multinomial.at(x, members, model.coefficients + step), is_finite
    return model, False


def _standardised(covariates: Floats) -> Floats:
    """Cholesky's factor is unique, so these columns depend on neither units nor the rows' order."""
    centred = (covariates - covariates.mean(axis=0)).T
    root = np.linalg.cholesky(centred @ centred.T / len(covariates))
    x = np.ones((len(centred) + 1, len(covariates)))
    np.matmul(np.linalg.inv(root), centred, out=x[1:])
    return x
