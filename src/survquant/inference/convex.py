"""A model in the form that the solver in `kernels.penalised` takes.

A Cox model is one convex problem. A quantile process is a series of them, called steps, with one
for each tau.
"""

from dataclasses import dataclass

import numpy as np

from survquant.arrays import Floats, Singles
from survquant.kernels.penalised.descent import Penalty, Progress, Steps, solve_steps
from survquant.kernels.penalised.losses import Loss


def lightest_share(terms: Floats, weights: Floats) -> float:
    """The weight in the lightest direction of some whitened columns, relative to the average.

    A group with tiny weights hardly moves the gradient, so tolerances must shrink by this factor.
    """
    if not len(terms) or not np.ptp(weights):
        return 1.0
    return float(np.linalg.eigvalsh((terms * weights) @ terms.T / weights.sum())[0].clip(0, 1))


@dataclass(frozen=True, eq=False)
class Convex:
    """A loss, its steps, and the columns that are never penalised.

    Attributes:
        steps: The problems to solve. Each one's tolerance is the standard error of a standardised
            column's gradient, and the `precision` of a solve is a small share of that.
        terms: The formula's columns, whitened, as columns by rows.
        start: A guess at their coefficients, as steps by columns.
    """

    loss: Loss
    steps: Steps
    terms: Singles
    start: Floats

    def begin(self) -> Progress:
        """The start of a process, where everyone is at risk."""
        count = len(self.loss.hazard)
        return Progress(np.zeros(count), np.ones(count), np.zeros(count), np.ones(1))

    def solve(
        self,
        columns: Singles,
        penalty: Penalty,
        guess: Floats,
        precision: float,
        progress: Progress,
    ) -> tuple[int, Floats]:
        """Overwrite `guess` by the solution.

        Returns how many steps were solved, and each one's derivative of the loss by each row's
        linear predictor.
        """
        steps = self.steps._replace(tolerances=self.steps.tolerances * precision)
        loss = self.loss._replace(hazard=np.empty(len(self.loss.hazard)))
        slopes = np.zeros((len(guess), len(loss.weights)))
        solved = solve_steps(columns, loss, penalty, steps, progress, guess, slopes)
        return solved, slopes

    def solve_terms(self, precision: float, progress: Progress | None = None) -> Floats:
        """The coefficients with no markers and no penalty. Steps that fail are NaN."""
        size, found = len(self.terms), self.start.copy()
        penalty = Penalty(np.arange(size), np.zeros(size), np.zeros(size))
        solved = self.solve(self.terms, penalty, found, precision, progress or self.begin())[0]
        found[solved:] = np.nan
        return found
