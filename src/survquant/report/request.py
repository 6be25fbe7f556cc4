"""What a user asks of a report, once each argument has been checked on its own."""

import os
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path

from survquant.curves.trend import Trend
from survquant.data.columns import Frame
from survquant.data.formula import Formula
from survquant.io.genotypes.paths import genotype_paths


@dataclass(frozen=True, eq=False)
class Request:
    """The arguments of `analyze`.

    Attributes:
        weighting: The `target` and `treated` of the propensity weights, if any are wanted.
        preparation: The transform and the layer of the features, if they were given.
        subjects: The options that every model takes.
    """

    formula: str
    taus: list[float] | None
    exposure: str | None
    models: dict[str, Formula] | None
    labels: dict[str, str]
    group: str | None
    unit: str | None
    event_name: str | None
    horizon: float | None
    ties: str
    imputations: int | None
    auxiliary: Sequence[str]
    weighting: dict[str, Hashable | None] | None
    baseline: Sequence[str]
    cause: Hashable | None
    censored: Hashable
    received: str | None
    subgroups: Sequence[str]
    periods: list[float] | None
    trend: Trend
    features: Frame | None
    screen: str
    interaction: str | None
    preparation: dict[str, str]
    annotation: Frame | None
    markers: int
    splits: int
    row_level: bool
    replicates: int
    seed: int
    where: str | None
    subjects: dict[str, str | None]

    @property
    def is_trial(self) -> bool:
        """Whether it asks for any analysis that only a comparison of arms has."""
        return bool(self.received or self.subgroups or self.periods or self.trend)

    @property
    def has_control(self) -> bool:
        """Whether the first group is the reference, whichever lives longer."""
        is_cohort = self.exposure or self.models or self.imputations or self.weighting
        return bool(is_cohort or self.is_trial)

    def files(self) -> dict[str, list[Path]]:
        """The paths of the features and their annotation, where these are files."""
        files = {"features": genotype_paths(self.features), "annotation": []}
        for name, given in {"features": self.features, "annotation": self.annotation}.items():
            if not files[name] and isinstance(given, str | os.PathLike):
                files[name] = [Path(given).expanduser().absolute()]
        return {name: paths for name, paths in files.items() if paths}
