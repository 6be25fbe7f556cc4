"""Predicted percentiles with intervals, for any number of rows in bounded memory."""

from dataclasses import dataclass
from operator import itemgetter

import numpy as np

from survquant.arrays import Bools, Floats, Ints
from survquant.data.outcome import Outcome
from survquant.inference.few_events import FEW_AROUND
from survquant.inference.few_units import ONE_UNIT
from survquant.inference.parallel import parallel_map
from survquant.inference.replicates import Resampled
from survquant.inference.row_products import squared_lengths
from survquant.inference.wald import critical_value
from survquant.io.saved_models import saveable
from survquant.quantile.coefficients import Coefficients
from survquant.quantile.estimator import Solution
from survquant.quantile.evidence import Sides

RAISED = "raised to zero: log(time) would avoid that"
_COLUMNS = ("estimate", "std_error", "lower", "upper", "note")
_CELLS_PER_BLOCK = 1 << 18
_PROBES = 16
_NEARLY_NORMAL = 0.35  # standard errors by which a limit may differ from the normal one


def predict_percentiles(
    solution: Solution, sides: Sides | None, normal: Bools, x: Floats, level: float
) -> dict[str, np.ndarray]:
    """A table's columns, each as rows of `x` by taus. `sides` is None without replicates."""
    critical_value(level)
    # Reading each row's replicates is slow, so rows that are alike then share the work.
    x, kinds = (x, slice(None)) if sides is None or normal.all() else _distinct_rows(x)
    estimate = solution.estimate.combine(x)
    numbers = np.full((3, *estimate.shape), np.nan)
    notes = np.full(estimate.shape, "", dtype=object)
    if sides is not None:
        _fill_intervals(solution.replicates, sides, normal, x, estimate, level, numbers, notes)
    notes[np.isnan(estimate)] = "not reached"
    columns = zip(_COLUMNS, (estimate, *numbers, notes), strict=True)
    return {name: column.T[kinds] for name, column in columns}


def _fill_intervals(
    replicates: Coefficients,
    sides: Sides,
    normal: Bools,
    x: Floats,
    estimate: Floats,
    level: float,
    numbers: Floats,
    notes: np.ndarray,
) -> None:
    """Write the standard errors and limits to `numbers`, as taus by rows, and their `notes`."""
    student, count = sides.evidence.student(x), len(replicates.values)
    reach, enough = student.reach(level), sides.have_enough(x)
    notes[~enough] = FEW_AROUND
    notes[:, np.broadcast_to(np.isnan(student.df), len(x))] = ONE_UNIT
    pending = enough & ~np.isnan(estimate + reach)
    for at in np.flatnonzero(normal):
        # The replicates' triangular factor gives every row's standard error in one product.
        planes, centre = replicates.values[:, at], estimate[at]
        factor = np.linalg.qr(planes - planes.mean(axis=0)).R
        error = np.sqrt(squared_lengths(x, factor.T) / (count - 1))
        done = pending[at] & (error > 1e-8 * np.abs(centre))
        error[~done] = np.nan
        numbers[:, at] = error, centre - reach * error, centre + reach * error
        pending[at] &= ~done

    def read_replicates(task: tuple[int, Ints]) -> None:
        at, rows = task
        draws = sides.evidence.combine(replicates[:, at], x[rows])
        values = Resampled(estimate[at, rows], draws, student.map(itemgetter(rows)))
        numbers[:, at, rows] = values.std_error(), *values.limits(level)
        notes[at, rows] = values.notes("")

    size = max(_CELLS_PER_BLOCK // count, 1)
    tasks = [
        (at, rows[start : start + size])
        for at, rows in enumerate(map(np.flatnonzero, pending))
        for start in range(0, len(rows), size)
    ]
    is_large = np.count_nonzero(pending) > 2 * size
    list((parallel_map if is_large else map)(read_replicates, tasks))


def are_normal(plane: Coefficients, replicates: Coefficients, design: Floats) -> bool:
    """Whether normal intervals suit the replicates, for subjects from high risk to low."""
    if not (len(replicates.values) and plane.identified() and replicates.identified().all()):
        return False
    risks = np.round(design @ plane.values / np.abs(plane.values).max().clip(1e-300), 9)
    places = np.linspace(0, len(design) - 1, _PROBES).astype(np.int64)
    probes = design[np.argpartition(risks + 1e-12 * design.sum(axis=1), places)[places]]
    values = Resampled(plane.combine(probes), replicates.combine(probes))
    (lower, upper), error = values.limits(0.95), values.std_error()
    reaches = np.array([values.estimate - lower, upper - values.estimate]) / error
    return bool((np.abs(reaches - critical_value(0.95)) < _NEARLY_NORMAL).all())


def _distinct_rows(x: Floats) -> tuple[Floats, Ints | slice]:
    """The distinct rows, and each row's place among them."""
    # Strings of bytes sort much faster than rows of numbers.
    as_bytes = np.ascontiguousarray(x).view(f"V{x.itemsize * x.shape[1]}").ravel()
    _, firsts, kinds = np.unique(as_bytes, return_index=True, return_inverse=True)
    return x[firsts], kinds


@saveable
@dataclass(frozen=True)
class Response:
    """The values of the formula's response that a predicted percentile may take.

    Attributes:
        earliest: The first recorded time if times are censored on that side, or else -inf.
        latest: The last such time, or else inf.
        floor: Zero for a censored time. A logarithm or a measurement has no least value.
    """

    label: str
    earliest: float
    latest: float
    floor: float

    @classmethod
    def of(cls, outcome: Outcome) -> "Response":
        lower, upper = outcome.bounds()
        bounds = np.concatenate([lower, upper])
        seen = bounds[np.isfinite(bounds)]
        rounding = 1e-9 * np.abs(seen).max()
        is_time = outcome.kind != "left" and not outcome.log_base and not outcome.event.all()
        return cls(
            outcome.label,
            seen.min() - rounding if np.isinf(lower).any() else -np.inf,
            seen.max() + rounding if np.isinf(upper).any() else np.inf,
            0.0 if is_time and not (outcome.time < 0).any() else -np.inf,
        )

    def is_beyond(self, percentiles: Floats) -> Bools:
        """Which percentiles lie past every recorded time, on a side where times are censored."""
        return (percentiles < self.earliest) | (percentiles > self.latest)

    def keep_within(self, columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The columns, with percentiles beyond the follow-up as NaN and negative times as zero."""
        beyond, note = self.is_beyond(columns["estimate"]), columns["note"].copy()
        note[columns["estimate"] < self.floor] = RAISED
        note[beyond] = "not reached: beyond the follow-up"
        kept = columns | {
            name: columns[name].clip(self.floor) for name in ("estimate", "lower", "upper")
        }
        numbers = {name: np.where(beyond, np.nan, kept[name]) for name in kept if name != "note"}
        return numbers | {"note": note}
