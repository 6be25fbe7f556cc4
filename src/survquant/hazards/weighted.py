"""Weighted Cox regression: average hazard ratios that do not assume proportional hazards."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from survquant.arrays import Bools
from survquant.data.columns import Frame
from survquant.data.estimated_weights import SamplingWeights
from survquant.errors import InputError, check_choice
from survquant.hazards import weights
from survquant.hazards.censoring_choice import Dependence, describe_curves
from survquant.hazards.cox import CoxResult
from survquant.hazards.fitted import Fitted
from survquant.hazards.forecasts import Forecasts
from survquant.hazards.model_checks import Diagnostics
from survquant.hazards.problem import Problem
from survquant.hazards.reweighting import solve_with_reweighting
from survquant.hazards.significance import Estimates
from survquant.hazards.solver import solve
from survquant.hazards.study import Study, read_study
from survquant.hazards.time_effects import TimeEffects
from survquant.inference.recipe import model_call
from survquant.inference.units import Units
from survquant.kernels.blas import single_blas_thread
from survquant.regression.scale import HAZARD_RATIO, Scale

if TYPE_CHECKING:
    from matplotlib.figure import Figure

VARIANCES = ("robust", "lin-sasieni", "jackknife", "normalized")

_NAMES = {"ahr": "AHR", "are": "ARE"}


@dataclass(frozen=True, repr=False, eq=False)
class WeightedCoxResult(Diagnostics, Forecasts):
    """A fitted weighted Cox model. `weightings` are those that some term uses.

    `horizon` is where follow-up was ended, if one was given. `dependence` says how censoring
    depends on the terms, if that was tested and found. A censoring curve for each group makes this
    fit treat its units as dependent, and `cox_units` then keeps the original units for
    `ordinary_cox`.
    """

    weightings: tuple[str, ...]
    horizon: float | None = None
    dependence: Dependence | None = None
    cox_units: Units | None = None

    SAVED = (*Forecasts.SAVED, "weightings", "horizon")
    made_by = "weighted_cox"

    @property
    def effect_scale(self) -> Scale:
        return replace(HAZARD_RATIO, label="Average hazard ratio")

    @property
    def title(self) -> str:
        names = " and ".join(map(_display_name, self.weightings))
        until = "" if self.horizon is None else f", up to time {self.horizon:g}"
        return f"Weighted Cox regression ({names} weights{until})"

    def _describe(self) -> list[str]:
        follows = any(weights.POWERS[name].followed for name in self.weightings)
        return super()._describe() + [describe_curves(self.dependence)] * follows

    def concordance_probabilities(self, *, level: float = 0.95) -> pd.DataFrame:
        """HR / (1 + HR): with AHR weights, the chance that one more unit means the earlier event.

        Args:
            level: The confidence level.
        """
        if self.courses:
            raise InputError("A model with time_effects has no single hazard ratio to convert.")
        table = self.table(level=level)
        chances = {name: special.expit(table[name]) for name in ("estimate", "lower", "upper")}
        error = table["std_error"] * chances["estimate"] * (1 - chances["estimate"])
        return table.loc[:, "term":"p_value"].assign(**chances, std_error=error, note=table["note"])

    def ordinary_cox(self) -> CoxResult:
        """The same model without the weights of the risk sets, as `cox` fits it."""
        effects = tuple(effect._replace(weighting=0) for effect in self._problem.effects)
        problem = replace(
            self._problem, effects=effects, set_weights=(None,), efron=True, reweighting=None
        )
        units = self.estimates.units if self.cox_units is None else self.cox_units
        variance = "robust" if units.dependent else "model"
        estimates = Estimates.of(solve(problem), variance, units)
        shared = {field.name: getattr(self, field.name) for field in fields(CoxResult)}
        fit = replace(CoxResult(**shared), estimates=estimates)
        if self.options is not None and self.horizon is None:  # no option of `cox` ends follow-up
            own = ("weighting", "variance", "truncate", "horizon")
            vars(fit)["options"] = {k: v for k, v in self.options.items() if k not in own}
        return fit

    def compare_with_cox(self, *, level: float = 0.95) -> pd.DataFrame:
        """The tables of both models, with two rows for each coefficient and `model` in front.

        Args:
            level: The confidence level.
        """
        return self._beside_cox(lambda fit: fit.table(level=level), "model")

    def _beside_cox(self, rows: Callable[[Fitted], pd.DataFrame], label: str) -> pd.DataFrame:
        fits = {"Cox": self.ordinary_cox(), "Weighted Cox": self}
        tables = {name: rows(fit) for name, fit in fits.items()}
        both = pd.concat(tables, names=[label]).reset_index(label)
        return both.sort_index(kind="stable").reset_index(drop=True)

    def plot_comparison(self, *, level: float = 0.95) -> "Figure":
        """A forest plot of the average hazard ratios beside Cox's.

        Args:
            level: The confidence level.
        """
        from survquant.plots.forest import plot_forest

        return plot_forest(
            self._beside_cox(lambda fit: fit._ratio_rows(level), "group"), level=level
        )

    def weights(self) -> pd.DataFrame:
        """The normalised `weight` at each event `time`, for each `weighting`."""
        times, sets = np.unique(self._problem.sets.times, return_index=True)
        tables = [
            pd.DataFrame({"weighting": name, "time": times, "weight": np.take(values, sets)})
            for name, values in zip(self.weightings, self._problem.set_weights[1:], strict=True)
            if values is not None
        ]
        return pd.concat(tables, ignore_index=True)

    def plot_weights(self) -> "Figure":
        """The weights against time, beside the equal weights of ordinary Cox regression."""
        from survquant.plots.cox_checks import plot_weights

        table = self.weights()
        named = table.assign(weighting=table["weighting"].map(_display_name))
        return plot_weights(named, xlabel=self.naming.quantity(self.time_label))


def _display_name(weighting: str) -> str:
    return _NAMES.get(weighting, weighting.title())


@single_blas_thread()
@model_call
def weighted_cox(
    formula: str,
    data: Frame,
    *,
    weighting: str | Mapping[str, str] = "ahr",
    variance: str = "robust",
    truncate: float | None = None,
    horizon: float | None = None,
    time_effects: TimeEffects | None = None,
    where: str | None = None,
    frequency_weights: str | None = None,
    sampling_weights: SamplingWeights = None,
    id: str | None = None,
    cluster: str | None = None,
) -> WeightedCoxResult:
    """Fit a Cox model whose risk sets are weighted, with Breslow's ties.

    Args:
        formula: As for `cox`.
        data: A pandas, Polars or Arrow table.
        weighting: "ahr", "are", "prentice", "breslow" or "tarone-ware", or a dict from terms to
            those, which leaves the other terms unweighted.
        variance: "robust", "lin-sasieni", "jackknife" or "normalized".
        truncate: Cap the weights at this quantile of them over the events, such as 0.95.
        horizon: Average the hazard ratio up to this time, by censoring everyone there.
        time_effects: As for `cox`. A time effect is weighted as its term is.
        where: A condition that keeps some rows, such as `'PARAMCD == "OS"'`.
        frequency_weights: The column that says how many subjects a row stands for.
        sampling_weights: A column of inverse probabilities, or `propensity_weights`.
        id: The column of subjects, if they may have several rows.
        cluster: The column of groups of related rows.
    """
    check_choice("variance", variance, VARIANCES)
    if truncate is not None and not (isinstance(truncate, Real) and 0 < truncate <= 1):
        raise InputError(f"truncate is a quantile above 0 and at most 1, not {truncate!r}.")
    study = read_study(
        "weighted_cox",
        formula,
        data,
        efron=False,
        time_effects=time_effects,
        where=where,
        frequency_weights=frequency_weights,
        sampling_weights=sampling_weights,
        id=id,
        cluster=cluster,
        horizon=horizon,
    )
    if study.units.dependent and variance not in ("robust", "jackknife"):
        raise InputError(
            f"The {variance} variance does not allow for clusters, repeated events or sampling "
            'weights. Use "robust" or "jackknife".'
        )
    by_column = _read_weighting(weighting, study)
    used = tuple(dict.fromkeys(by_column.values()))
    problem = _weigh(study, by_column, used, truncate, variance)
    if _can_reweight(problem, used, variance):
        solution, dependence = solve_with_reweighting(
            study, problem, weights.POWERS[used[0]], has_horizon=horizon is not None
        )
    else:
        solution, dependence = solve(problem), None
    estimates, cox_units = Estimates.of(solution, variance, study.units), None
    if dependence and dependence.material:
        # The groups' censoring curves give subjects unequal weights. So the tests and the baseline
        # hazard need robust variances too, as they do with clusters.
        cox_units, codes = study.units, study.units.of_rows(np.arange(len(study.units)))
        estimates = replace(estimates, units=replace(cox_units, dependent=True, codes=codes))
    end = None if horizon is None else float(problem.sets.time.max())
    return WeightedCoxResult(
        **study.fields(),
        estimates=estimates,
        weightings=used,
        horizon=end,
        dependence=dependence,
        cox_units=cox_units,
    )


def _can_reweight(problem: Problem, used: tuple[str, ...], variance: str) -> bool:
    """Whether groups could have their own censoring curves.

    The curves give each subject a weight, which applies to every term, so all terms must share one
    weighting that divides by G. Only a robust variance allows for such weights. Start-stop rows are
    ruled out, since a subject's group could change along with their covariates.
    """
    return (
        problem.has_likelihood
        and bool(weights.POWERS[used[0]].followed)
        and variance in ("robust", "jackknife")
        and problem.sets.entry is None
    )


def _read_weighting(weighting: str | Mapping[str, str], study: Study) -> dict[int, str]:
    design = study.cohort.design
    if isinstance(weighting, Mapping):
        chosen = {at: name for term, name in weighting.items() for at in design.columns_of(term)}
    else:
        chosen = dict.fromkeys(range(len(design.names)), weighting)
    if not chosen:
        raise InputError("No term is weighted. Name one, or use cox.")
    for name in chosen.values():
        if name == "wilcoxon":
            raise InputError('For Wilcoxon weights, write "breslow" (Gehan\'s) or "prentice".')
        check_choice("weighting", name, weights.POWERS)
    return chosen


def _weigh(
    study: Study,
    by_column: dict[int, str],
    used: tuple[str, ...],
    truncate: float | None,
    variance: str,
) -> Problem:
    problem, sets = study.problem, study.problem.sets
    follows = any(weights.POWERS[name].followed for name in used)
    if study.subjects is None and (follows or variance in ("robust", "jackknife")):
        _refuse_unnamed_subjects(study)
    final, event, set_weights = _final_rows(study), sets.is_event(), []
    for name in used:
        values = weights.risk_set_weights(
            name,
            sets.times,
            sets.time,
            event,
            weights=problem.weights,
            entry=sets.entry,
            final=final,
        )
        if not values.all():
            raise InputError(
                f"Everyone at risk has the event before time {sets.times[values == 0].min():g}, so "
                f"the {name} weights of all who enter later are zero. Start follow-up after that "
                'time, or use weighting="are".'
            )
        if truncate is not None:
            values = weights.truncate(values, problem.deaths, truncate)
        set_weights.append(weights.normalise(values, problem.deaths))
    places = {column: used.index(name) + 1 for column, name in by_column.items()}
    effects = tuple(e._replace(weighting=places.get(e.column, 0)) for e in problem.effects)
    return replace(problem, effects=effects, set_weights=(None, *set_weights))


def _refuse_unnamed_subjects(study: Study) -> None:
    sets = study.problem.sets
    if sets.entry is not None and np.isin(sets.entry, sets.time).any():
        raise InputError(
            "Some rows start where others stop, so a subject may have several. The weights and "
            "the variance depend on that: name the column of subjects with id=. If each row is "
            "one subject, number them first: data.assign(id=range(len(data)))."
        )


def _final_rows(study: Study) -> Bools | None:
    """Each subject's last row. A cluster is taken for a subject if its rows never overlap."""
    sets, subjects = study.problem.sets, study.subjects
    if sets.entry is None or subjects is None:
        return None
    order = np.lexsort((sets.time, subjects))
    earlier, later = order[:-1], order[1:]
    same = subjects[earlier] == subjects[later]
    if (same & (sets.entry[later] < sets.time[earlier])).any():
        _refuse_unnamed_subjects(study)
        return None
    final = np.ones(len(order), dtype=bool)
    final[earlier[same]] = False
    return final
