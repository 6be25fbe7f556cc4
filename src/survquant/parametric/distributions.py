"""The error distributions of log time."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from survquant.arrays import Floats
from survquant.kernels.location_scale import EXTREME_VALUE, LOGISTIC, NORMAL


@dataclass(frozen=True)
class Distribution:
    """A standard error distribution, with the kernel's code for its family."""

    title: str
    family: int
    quantile: Callable[[Floats], Floats]
    survival: Callable[[Floats], Floats]
    density: Callable[[Floats], Floats]
    free_scale: bool = True


def _extreme_value_quantile(tau: Floats) -> Floats:
    return np.log(-np.log1p(-tau))


def _extreme_value_survival(z: Floats) -> Floats:
    return np.exp(-np.exp(np.minimum(z, 700)))


def _extreme_value_density(z: Floats) -> Floats:
    return np.exp(np.minimum(z, 700)) * _extreme_value_survival(z)


_WEIBULL = Distribution(
    "Weibull",
    EXTREME_VALUE,
    _extreme_value_quantile,
    _extreme_value_survival,
    _extreme_value_density,
)

DISTRIBUTIONS = {
    "weibull": _WEIBULL,
    "exponential": replace(_WEIBULL, title="Exponential", free_scale=False),
    "lognormal": Distribution(
        "Log-normal",
        NORMAL,
        special.ndtri,
        lambda z: special.ndtr(-z),
        lambda z: np.exp(-z * z / 2) / np.sqrt(2 * np.pi),
    ),
    "loglogistic": Distribution(
        "Log-logistic",
        LOGISTIC,
        special.logit,
        lambda z: special.expit(-z),
        lambda z: special.expit(-z) * special.expit(z),
    ),
}
