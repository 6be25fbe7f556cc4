"""A screen's best features: as columns beside the patients, and as the tables of their plots."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

import survquant as sq
from survquant.arrays import Floats, Ints
from survquant.data.labels import mark_screened
from survquant.data.missing_codes import checked_columns, mark_checked
from survquant.data.naming import Naming, with_labels
from survquant.errors import InputError, listing
from survquant.quantile.model import observed_range, round_taus
from survquant.regression.scale import Scale
from survquant.screening.added_terms import unused_name, with_terms
from survquant.screening.catalogue import UNITS
from survquant.screening.chosen_markers import MOST_LEVELS, Markers, fit_model, has_few_values
from survquant.screening.treatment import Treatment

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SELECTED = (
    "Selected as the best of {count:,} in these patients, so effects look too large and intervals "
    "too narrow."
)

_MARKER = "term == 'marker'"
_MOST_STRATA = 30
_MOST_NAMED = 5
_PLOTTED_TAUS = 6


@dataclass(frozen=True, eq=False)
class Hits:
    """Some of a screen's features, best first.

    Attributes:
        positions: Their places in the matrix.
        titles: Their names for a reader.
        screened: How many features they were chosen from.
        alleles: The counted allele of each, if they are variants.
    """

    markers: Markers
    positions: Ints
    titles: Sequence[str]
    naming: Naming
    screened: int
    alleles: Sequence[str] | None

    def beside(self, patients: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
        """The screen's patients with the markers as their last columns, labelled by the titles."""
        values = pd.DataFrame(self.markers.values(self.positions).T, patients.index, list(names))
        frame = pd.concat([patients, values], axis=1)
        frame.attrs = dict(patients.attrs)
        mark_checked(frame, [*checked_columns(patients), *names])
        if len(names) < self.screened:
            mark_screened(frame, list(names))
        labels = {name: its for name, its in zip(names, self.titles, strict=True) if name != its}
        return with_labels(frame, labels) if labels else frame

    def plot_curves(self) -> "Figure":
        """Survival, or a cause's incidence, by each marker's level and any treatment."""
        from survquant.plots.curves import CurvePanel, plot_curve_panels

        frame, outcome, weights = self._follow_up()
        cohort, panels = self.markers.inputs.cohort, []
        estimator: Any = sq.kaplan_meier
        ylabel = "Survival probability"
        if (cause := self.markers.inputs.options.get("cause")) is not None:
            frame["event"] = np.where(cohort.outcome.event, 1, 2 * (cohort.outcome.cause != 0))
            estimator, ylabel = sq.cumulative_incidence, f"Cumulative incidence of cause {cause}"
        for at, values in enumerate(self.markers.called(self.positions)):
            level, names, ranges = self._groups(values)
            if self.alleles and self._treatment is None:
                ranges = [
                    f"{n} {'copy' if n == '1' else 'copies'} of {self.alleles[at]}" for n in names
                ]
            curves = estimator(
                f"{outcome} ~ factor(level)", frame.assign(level=level).dropna(), **weights
            )
            paths = curves._paths(0.95, True)
            paths = paths if cause is None else paths[paths["cause"] == 1]
            panels.append(CurvePanel(self.titles[at], paths, curves._at_risk, names, ranges))
        note = "Not adjusted. " * bool(cohort.design.formula.terms) + self._caution
        xlabel = self.naming.quantity(cohort.outcome.time_label)
        return plot_curve_panels(panels, xlabel, note, weighted=cohort.sampled, ylabel=ylabel)

    def _groups(self, values: Floats) -> tuple[Floats, list[str], list[str]]:
        """Each patient's group, and the groups' names and ranges.

        For an interaction, each half of the marker is divided by the treatment.
        """
        weights = self.markers.inputs.cohort.case_weights()
        if (treatment := self._treatment) is None:
            return _levels(values, weights)
        level, names, _ = _levels(values, weights, 2)
        arms = treatment.arms or ("lower dose", "higher dose")
        cells = 2 * level + (treatment.values > 0)
        seen = np.unique(cells[~np.isnan(cells)]).astype(int)
        names = [f"{names[at // 2]}, {arms[at % 2]}" for at in seen]
        return cells, names, names

    @cached_property
    def _treatment(self) -> Treatment | None:
        inputs = self.markers.inputs
        column = inputs.options.get("interaction")
        return None if column is None else Treatment.of(inputs.cohort, column)

    @property
    def _interaction(self) -> str:
        if (treatment := self._treatment) is None:
            return ""
        return f"Interactions: the change in the marker's effect {treatment.contrast}. "

    def plot_effects(self) -> "Figure":
        """Each marker's effect at every percentile that the cohort reaches."""
        from survquant.plots.quantile import with_band
        from survquant.plots.selected_markers import plot_by_percentile

        taus = round_taus(*observed_range(self.markers.inputs.cohort), _PLOTTED_TAUS)
        fits, left_out = self._percentile_fits(taus)
        rows = {title: with_band(fit.table, 0.95).query(_MARKER) for title, fit in fits.items()}
        adjusted = self._adjusted(strata=self._adjusts_for_strata)
        note = f"Each marker {self._step}, on a straight line{adjusted}. {self._caution}{left_out}"
        return plot_by_percentile(rows, self._response, self._interaction + note)

    def plot_forest(self, taus: Sequence[float]) -> "Figure":
        """Each marker's hazard ratio, or its effect at each of the screen's `taus`."""
        from survquant.plots.selected_markers import plot_selected

        table, scale, step = self._at_percentiles(taus) if taus else self._on_hazards()
        note = (
            self._interaction
            + f"One marker at a time{self._adjusted(strata=True)}. {self._caution}"
        )
        if (table["estimate"].notna() & table["lower"].isna()).any():
            note += " There is no interval where the events are too few for so many terms."
        label = scale.label if self._treatment is None else f"{scale.label} of the interaction"
        xlabel = f"{label}, {step}"
        return plot_selected(table, scale.base if scale.ratio else None, xlabel, note)

    def _on_hazards(self) -> tuple[pd.DataFrame, Scale, str]:
        """Each marker's log hazard ratio, their scale, and the words for one step of a marker.

        Features on different scales cannot share an axis per unit, so all but counts go per SD.
        """
        inputs = self.markers.inputs
        per = inputs.options["per"]
        if per == "unit" and not self.markers.are_counts(self.positions):
            per = "sd"
        scaled = replace(
            self.markers, inputs=replace(inputs, options={**inputs.options, "per": per})
        )
        fits, rows = [], []
        for at in self.positions:
            model, term = self.markers.adjusted_for([at]), self.markers.names[at]
            if (treatment := self._treatment) is not None:
                term = unused_name("product", {*model.data, *inputs.cohort.design.names})
                product = self.markers.values(np.array([at]))[0] * treatment.values
                data = mark_checked(model.data.assign(**{term: product}), [*model.data, term])
                model = replace(model, data=data, formula=with_terms(model.formula, [term]))
            fits.append(fit_model(model, None, 0))
            rows.append(
                fits[-1].table().set_index("term").loc[term, ["estimate", "lower", "upper"]]
            )
        units = scaled.units(list(self.positions))
        table = pd.DataFrame(rows).astype(float).mul(np.where(units > 0, units, np.nan), axis=0)
        step = "allele" if per == "unit" and self.alleles else UNITS[per]
        return table.assign(label=self.titles), fits[0].effect_scale, f"per {step}"

    def _at_percentiles(self, taus: Sequence[float]) -> tuple[pd.DataFrame, Scale, str]:
        fits, _ = self._percentile_fits(np.array(taus))
        blank = pd.DataFrame({"tau": taus})
        table = pd.concat(
            (fits[title].table().query(_MARKER) if title in fits else blank).assign(label=title)
            for title in self.titles
        )
        scale = next(iter(fits.values())).effect_scale
        label = scale.label if scale.ratio else f"Difference in {self._response}"
        return table, replace(scale, label=label), self._step

    def _percentile_fits(self, taus: Floats) -> tuple[dict[str, Any], str]:
        """A quantile regression of the covariates and each marker's `_steps`, as `marker`.

        They come by title, with a sentence on any marker that has none. A marginal screen can
        choose one that repeats a covariate, as a probe on the Y chromosome repeats sex.
        """
        cohort = self.markers.inputs.cohort
        logarithm = cohort.outcome.label.partition("(")[0] * bool(cohort.outcome.log_base)
        frame, outcome, weights = self._follow_up(logarithm)
        columns = cohort.x.T[cohort.design.intercept :]
        covariates: dict[str, Any] = {f"x{at}": column for at, column in enumerate(columns)}
        if cohort.strata is not None and self._adjusts_for_strata:
            covariates["stratum"] = cohort.strata.codes.astype(str)
        terms = [*covariates, *["main"] * (self._treatment is not None), "marker"]
        formula, fits = f"{outcome} ~ {' + '.join(terms)}", {}
        for title, values in zip(self.titles, self.markers.called(self.positions), strict=True):
            steps = values if self.alleles else _steps(values, frame["weight"].to_numpy())
            data = frame.assign(**covariates, marker=steps)
            if (treatment := self._treatment) is not None:
                data = data.assign(main=steps, marker=steps * treatment.values * treatment.span)
            mark_checked(data, data.columns)  # a design's columns hold no codes for missing values
            with suppress(InputError):
                fits[title] = sq.quantile_regression(formula, data, taus=taus, **weights)
        if not (absent := [title for title in self.titles if title not in fits]):
            return fits, ""
        reason = f"The percentiles cannot be fitted to the covariates with {listing(absent)}."
        if not fits:
            raise InputError(f"{reason} Draw more hits with k=, or use fewer covariates.")
        return fits, f" {reason}"

    def _follow_up(self, logarithm: str = "") -> tuple[pd.DataFrame, str, dict[str, Any]]:
        """The outcome as plain columns, the left side of its formula, and the option of weights."""
        inputs = self.markers.inputs
        outcome = inputs.cohort.outcome
        times = {"entry": outcome.entry, "time": outcome.time}
        times = {name: column for name, column in times.items() if column is not None}
        frame = pd.DataFrame(times)
        frame = outcome.log_base**frame if outcome.log_base else frame
        frame = frame.assign(event=outcome.event, weight=inputs.cohort.case_weights())
        spelled = [f"{logarithm}({name})" if logarithm else name for name in times]
        mark_checked(frame, frame.columns)
        return frame, f"Surv({', '.join(spelled)}, event)", dict.fromkeys(inputs.weights, "weight")

    @property
    def _step(self) -> str:
        """What one unit of `_steps` is."""
        counted = [has_few_values(values) for values in self.markers.called(self.positions)]
        if all(counted):
            return "per allele" if self.alleles else "per level"
        return "from lower to upper quartile" + " or per level" * any(counted)

    @property
    def _adjusts_for_strata(self) -> bool:
        strata = self.markers.inputs.cohort.strata
        return strata is not None and int(strata.codes.max()) < _MOST_STRATA

    def _adjusted(self, *, strata: bool) -> str:
        formula = self.markers.inputs.cohort.design.formula
        variables = [*formula.variables, *formula.strata * strata]
        names = list(dict.fromkeys(map(self.naming.quantity, variables)))
        if len(names) > _MOST_NAMED:
            return f", adjusted for {len(names)} covariates"
        return f", adjusted for {'; '.join(names)}" * bool(names)

    @property
    def _response(self) -> str:
        return self.naming.quantity(self.markers.inputs.cohort.outcome.label)

    @property
    def _caution(self) -> str:
        return SELECTED.format(count=self.screened)


def _shares_below(values: Floats, weights: Floats) -> Floats:
    """Mid-ranks, as shares of the weight of the patients who have a value."""
    known, shares = ~np.isnan(values), np.full(len(values), np.nan)
    codes = np.unique(values[known], return_inverse=True)[1]
    totals = np.bincount(codes, weights[known])
    shares[known] = ((totals.cumsum() - totals / 2) / totals.sum())[codes]
    return shares


def _steps(values: Floats, weights: Floats) -> Floats:
    """A marker as a straight-line term that no outlier can sway.

    With two or three values, they count 0, 1 and 2. Otherwise it is the rank, as in the quantile
    screens, in a unit that spans the middle half of the cohort.
    """
    if has_few_values(values):
        return _levels(values, weights)[0]
    return 2 * _shares_below(values, weights)


def _levels(
    values: Floats, weights: Floats, parts: int = MOST_LEVELS
) -> tuple[Floats, list[str], list[str]]:
    """Each patient's group, and the groups' names and ranges.

    A genotype or a mutation has a group for each value. Anything else is cut into parts, at points
    that owe nothing to the outcome, and equal values stay together.
    """
    if has_few_values(values):
        distinct = np.unique(values[~np.isnan(values)])
        names = [f"{value:g}" for value in distinct]
        return np.where(np.isnan(values), np.nan, np.searchsorted(distinct, values)), names, names
    level = np.floor(parts * _shares_below(values, weights))
    ends = pd.Series(values).groupby(level).agg(["min", "max"]).to_numpy()
    names = ["Low", "Middle", "High"] if len(ends) == MOST_LEVELS else ["Low", "High"]
    spans = (" to ".join(dict.fromkeys(map(_short, pair))) for pair in ends)
    return level, names, [f"{name}: {span}" for name, span in zip(names, spans, strict=True)]


def _short(value: float) -> str:
    return (f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}").replace("-", "−")
