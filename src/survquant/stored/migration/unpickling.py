"""Reads a pickle into today's classes, and then gives each object the fields that it lacks."""

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

from survquant.errors import InputError
from survquant.stored.migration import quantile_fits, regressions, summaries
from survquant.stored.migration.known import is_known, is_known_method, present_name

# By the name of a class or of its base. Parts come before the results that hold them. Each step
# knows an old object by its fields, and leaves one of today's alone.
_STEPS: dict[str, Callable[[Any], None]] = {
    "Cohort": summaries.cohort,
    "Group": summaries.group,
    "Curves": summaries.cautions,
    "LogRank": summaries.cautions,
    "IncidenceRates": summaries.rates,
    "Fitted": regressions.cox_family,
    "AFTResult": regressions.aft,
    "Coefficients": quantile_fits.coefficients,
    "QuantileModel": quantile_fits.model,
    "QuantileFit": quantile_fits.fit,
    "UnconditionalResult": quantile_fits.unconditional,
    "DoseResponse": quantile_fits.dose_response,
    "Interaction": quantile_fits.interaction,
    "QuantileRegressor": quantile_fits.regressor,
    "ScreenResult": summaries.screen,
    "JointModel": summaries.joint_model,
    "ArmEffects": summaries.arm_effects,
    "Section": summaries.section,
}


class _Refused(pickle.UnpicklingError):
    """Its argument is the name that is not admitted."""


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module, name = present_name(module, name)
        if (module, name) == ("builtins", "getattr"):
            return _method
        if not is_known(module, name):
            raise _Refused(f"{module}.{name}")
        return super().find_class(module, name)


def _method(owner: Any, name: str) -> Any:
    """A report's figures hold a few bound methods. `getattr` itself would reach any code."""
    if not is_known_method(owner, name):
        raise _Refused(f"{type(owner).__name__}.{name}")
    return getattr(owner, name)


def read_pickle(path: Path) -> Any:
    """What a pickle holds: a result, or a list or dict with some."""
    try:
        with path.open("rb") as file:
            reader = _Unpickler(file)
            content = reader.load()
        # The memo has every object once, however deep it lies and however many results share it.
        memo: Any = reader.memo
        parts = [part for part in memo.copy().values() if _is_ours(type(part))]
        _bring_up_to_date(parts)
    except _Refused as error:
        raise InputError(
            f"{str(path)!r} names {error}, which is no part of a result that survquant knows, so "
            "it was not opened. If you trust the file, open it with pickle.load under the release "
            "that wrote it."
        ) from None
    except ImportError as error:
        raise InputError(
            f"{str(path)!r} needs {error.name}, which is not installed. Install the packages, and "
            "the versions of them, with which it was written."
        ) from error
    except Exception as error:  # damage can surface as nearly any kind of error
        raise InputError(
            f"{str(path)!r} is damaged, or was written with versions of NumPy, pandas or "
            f"matplotlib that these cannot read ({type(error).__name__}: {error}). Restore it "
            "from a copy, or run the analysis again."
        ) from error
    if not parts:
        raise InputError(f"{str(path)!r} holds no result of survquant. Open it with pickle.load.")
    return content


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("survquant.")


def _bring_up_to_date(parts: list[Any]) -> None:
    names = {
        kind: {base.__name__ for base in kind.__mro__ if _is_ours(base)}
        for kind in set(map(type, parts))
    }
    kinds = [names[type(part)] for part in parts]
    for name, step in _STEPS.items():
        for part, bases in zip(parts, kinds, strict=True):
            if name in bases:
                step(part)
