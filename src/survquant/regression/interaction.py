"""Two exposures together: the four cells, and how far they depart from a sum or a product."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survquant.arrays import Floats
from survquant.errors import InputError, listing
from survquant.inference.result import Result
from survquant.regression import scenarios
from survquant.regression.contract import Model, Uncertain, by_tau
from survquant.regression.population import Population
from survquant.regression.scale import Scale

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The cells run: neither exposure, the first alone, the second alone, both.
_AGAINST_NEITHER = np.array([[-1.0, 1, 0, 0], [-1, 0, 1, 0], [-1, 0, 0, 1]])
_DEPARTURE = np.array([[1.0, -1, -1, 1]])
_CONTRASTS = np.vstack([_AGAINST_NEITHER, _DEPARTURE])
_NO_RATIO = "a cell is not reached, or not positive"


@dataclass(frozen=True, repr=False, eq=False)
class Interaction(Result):
    """Each combination of two exposures: its percentiles, or else its ratio to the first.

    Attributes:
        levels: For each exposure, its unexposed and its exposed value.
        values: Taus by cells, on the model's scale.
        contrasts: On that scale, each later cell less the first, and then the product term.
    """

    levels: dict[str, tuple[Hashable, Hashable]]
    taus: Floats | None
    values: Uncertain
    contrasts: Uncertain
    time_label: str
    scale: Scale
    remark: str

    @property
    def title(self) -> str:
        return f"Interaction of {' and '.join(map(self.naming.column, self.levels))}"

    def _labels(self) -> list[str]:
        return list(map(scenarios.describe, _cells(self.levels)))

    def cells(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each cell's percentile, as a time even if the formula takes its log, or its ratio."""
        if self.scale.ratio:
            table = self._ratios(self._labels(), self._natural_logs(self.values), level)
        else:
            table = self._table(self._labels(), self.values.columns(level))
        if self.taus is None:
            table.loc[0, ["lower", "upper", "note"]] = [1.0, 1.0, "reference"]
        return table.drop(columns="p_value").rename(columns={"term": "group"})

    def table(self, *, level: float = 0.95) -> pd.DataFrame:
        """The cells against the first, and the interaction, on both scales.

        The `multiplicative` rows are ratios. The `additive` rows are differences in time at each
        tau, or else excess ratios, whose interaction is the relative excess risk.
        """
        student = self.contrasts.student
        if self.scale.ratio:
            with np.errstate(over="ignore", invalid="ignore"):
                sums = self.values.map(lambda logs: _contrast(self.scale.base**logs), student)
            logs = self._natural_logs(self.contrasts)
        else:
            sums = self.contrasts
            logs = self.values.map(lambda t: _contrast(np.log(np.where(t > 0, t, np.nan))), student)
        terms = [*self._labels()[1:], "interaction"]
        scales = {
            "additive": self._table(terms, sums.columns(level)),
            "multiplicative": self._ratios(terms, logs, level),
        }
        table = pd.concat(scales, names=["scale"]).reset_index(level="scale")
        if self.taus is None:
            return table.reset_index(drop=True)
        table.insert(0, "tau", table.pop("tau"))
        return table.sort_values("tau", kind="stable", ignore_index=True)

    def _natural_logs(self, values: Uncertain) -> Uncertain:
        return values.map(lambda logs: logs * np.log(self.scale.base))

    def _table(self, terms: Sequence[str], columns: dict[str, np.ndarray]) -> pd.DataFrame:
        return pd.DataFrame(by_tau(self.taus, "term", terms) | columns)

    def _ratios(self, terms: Sequence[str], logs: Uncertain, level: float) -> pd.DataFrame:
        columns = logs.columns(level, undetermined="not reached" if self.scale.ratio else _NO_RATIO)
        with np.errstate(over="ignore"):
            columns |= {name: np.exp(columns[name]) for name in ("estimate", "lower", "upper")}
        columns["std_error"] = columns["std_error"] * columns["estimate"]
        return self._table(terms, columns)

    def headings(self) -> dict[str, str]:
        return {"term": "Exposures"}

    def notes(self) -> list[str]:
        first = f"Each cell is compared with {self.naming.setting(_cells(self.levels)[0])}."
        none = "No interaction is 0 on the additive scale and 1 on the multiplicative."
        return [" ".join(filter(None, [first, self.remark])), none]

    def plot(self, *, level: float = 0.95) -> "Figure":
        """The four cells and the additive interaction, at each tau."""
        from survquant.plots.questions import plot_interaction

        table = self.table(level=level)
        departure = table[(table["term"] == "interaction") & (table["scale"] == "additive")]
        time, cells = self.naming.quantity(self.time_label), self.cells(level=level)
        labels = time, f"Difference in {time}"
        if self.taus is None:
            labels = self.scale.label, "Relative excess"
        cells = cells.assign(group=cells["group"].map(self.naming.coefficient))
        return plot_interaction(cells, departure, *labels)


def _contrast(cells: Floats) -> Floats:
    """The contrasts, each from only the cells that it uses, so that a NaN does not spread."""
    return np.stack([cells[..., row != 0] @ row[row != 0] for row in _CONTRASTS], axis=-1)


def _cells(levels: Mapping[str, tuple[Hashable, Hashable]]) -> list[dict[str, Hashable]]:
    (first, firsts), (second, seconds) = levels.items()
    return [{first: one, second: other} for other in seconds for one in firsts]


def interaction(
    fit: Model,
    population: Population,
    names: tuple[str, str],
    levels: Mapping[str, Sequence[Hashable]] | None,
    at: Mapping[str, Any] | None,
) -> Interaction:
    scenarios.check_covariates(fit.design, names)
    if names[0] == names[1]:
        raise InputError("Name two different exposures.")
    fit._check_comparable(names)
    if not any(scenarios.columns_read(term).issuperset(names) for term in fit.design.terms):
        raise InputError(
            f"The model has no product of {names[0]!r} and {names[1]!r}, so it assumes the "
            f"answer. Fit it with {names[0]} * {names[1]}."
        )
    chosen = {} if levels is None else levels
    if not isinstance(chosen, Mapping) or not set(chosen) <= set(names):
        raise InputError(f"levels must be a dict whose keys are among {listing(names)}.")
    pairs = {name: _two_levels(population, name, chosen.get(name)) for name in names}
    fixed = scenarios.held_fixed(at, names)
    settings = pd.DataFrame([cell | fixed for cell in _cells(pairs)])
    rows = population.mean_rows(scenarios.read_settings(fit.design, settings))
    changes = scenarios.differences(rows[1:], rows[0])
    product = scenarios.differences(changes[2], changes[0] + changes[1])
    cells = fit._cells(rows)
    remarks = [scenarios.describe_others(fit.design, names, fixed), fit._describe_cells(cells)]
    return Interaction(
        fit.formula,
        fit.sample,
        pairs,
        fit.fitted_taus,
        cells,
        fit.combine(fit.widen(np.vstack([changes, product]))),
        fit.time_label,
        fit.effect_scale,
        " ".join(filter(None, remarks)),
    )


def _two_levels(
    population: Population, name: str, chosen: Sequence[Hashable] | None
) -> tuple[Hashable, Hashable]:
    values = population.values_of(name) if chosen is None else chosen
    if np.ndim(np.array(values, dtype=object)) != 1 or len(values) != 2 or values[0] == values[1]:
        raise InputError(
            f"Choose the two values of {name!r} to compare, as in "
            f"levels={{{name!r}: (unexposed, exposed)}}."
        )
    return values[0], values[1]
