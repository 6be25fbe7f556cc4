"""Decides whether a screen takes the quicker tests that are made for large cohorts."""

from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from survquant.errors import InputError
from survquant.screening.inputs import ScreenInputs

# With fewer people than this, genotypes are screened like any other matrix.
LARGE = 10_000
_REFIT_BELOW = 1e-4
# The options that these tests allow. Any other must be left at its default.
_ALLOWED = {"cox": {"per"}, "quantile-score": {"taus"}}


def prepare_screen(inputs: ScreenInputs, refit_below: float | None) -> Any:
    """A `Method`, or for genotypes perhaps one that takes their calls by `on_calls`."""
    obstacles = _obstacles(inputs)
    is_genotypes = inputs.features.genotypes is not None
    if refit_below is not None:
        _check_refit(refit_below, inputs.method, obstacles)
    elif obstacles or not is_genotypes or len(inputs.data) < LARGE:
        return inputs.prepare()
    pa.default_memory_pool().release_unused()  # matching half a million IDs leaves 100 MB there
    people = np.arange(len(inputs.data))
    if is_genotypes:
        people = np.argsort(inputs.features.match.samples)
    if inputs.method == "cox":
        from survquant.screening import large_cox

        below = _REFIT_BELOW if refit_below is None else float(refit_below)
        return large_cox.prepare(
            inputs.cohort, people, per=inputs.options["per"], refit_below=below
        )
    from survquant.screening import large_quantile

    return large_quantile.prepare(inputs.cohort, people, taus=inputs.options["taus"])


def _obstacles(inputs: ScreenInputs) -> list[str]:
    """What was asked for that needs a full fit of every feature."""
    if inputs.method not in _ALLOWED:
        return [f"method={inputs.method!r}"]
    given = [
        name for name, value in inputs.options.items() if value is not None and value is not False
    ]
    per = inputs.options.get("per", "unit")
    return [
        *(name for name in given if name not in _ALLOWED[inputs.method]),
        *([] if per in ("unit", "sd") else [f"per={per!r}"]),
        *inputs.weights,
    ]


def _check_refit(below: Any, method: str, obstacles: list[str]) -> None:
    if isinstance(below, bool) or not isinstance(below, Real) or not 0 <= float(below) <= 1:
        raise InputError(f"refit_below must be a p-value from 0 to 1, not {below!r}.")
    if method != "cox":
        raise InputError(f"refit_below does not apply to {method!r}, only to 'cox'.")
    if obstacles:
        raise InputError(
            f"With {obstacles[0]}, every feature is fitted in full. Leave out that or refit_below."
        )
