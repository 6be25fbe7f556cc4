"""The screening methods by name. Each one's module is imported when it is first used."""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

UNITS = {"unit": "unit", "sd": "SD", "iqr": "interquartile range"}
# The limits of a joint model of the best markers.
MOST_MARKERS, MOST_SPLITS = 50, 1_000

_HAZARD_EFFECT = "Log hazard ratio per {per}"


@dataclass(frozen=True)
class Entry:
    """A method. Its module has `NEEDS`, and `prepare(cohort, **options)` gives a `Method`.

    Attributes:
        effect: The label of the estimates on a plot's axis.
        options: The options that the method takes, with their defaults. The cohort decides those of
            `taus`.
    """

    title: str
    module_name: str
    effect: str
    options: Mapping[str, Any]

    @property
    def module(self) -> ModuleType:
        return importlib.import_module(f"survquant.screening.{self.module_name}")


METHODS = {
    "cox": Entry(
        "Cox screen",
        "hazard_screen",
        _HAZARD_EFFECT,
        {"per": "unit", "ph_test": False, "interaction": None, "cause": None, "censored": None},
    ),
    "weighted-cox": Entry(
        "Weighted Cox screen",
        "hazard_screen",
        _HAZARD_EFFECT,
        {"per": "unit", "weighting": "ahr", "compare": False, "interaction": None},
    ),
    "quantile-adaptive": Entry(
        "Quantile-adaptive screen",
        "adaptive",
        "Percentile’s change per IQR",
        {"taus": None, "variant": "ranks"},
    ),
    "quantile-score": Entry(
        "Quantile score screen", "score", "Partial correlation", {"taus": None, "interaction": None}
    ),
}


def title_of(method: str, options: Mapping[str, Any]) -> str:
    title = METHODS[method].title if options.get("cause") is None else "Fine-Gray screen"
    asks_interaction = options.get("interaction") is not None
    return title.replace("screen", "interaction screen") if asks_interaction else title


def effect_of(method: str, options: Mapping[str, Any]) -> str:
    """The label of the estimates on a plot's axis."""
    effect = METHODS[method].effect.format(per=UNITS[options.get("per", "unit")])
    if options.get("cause") is not None:
        effect = effect.replace("hazard", "subdistribution hazard")
    treatment = options.get("interaction")
    return effect if treatment is None else f"{effect}: interaction with {treatment}"
