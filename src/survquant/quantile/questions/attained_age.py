"""Percentiles of the age at the event, from the age at entry and the time of follow-up."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from survquant.arrays import Floats
from survquant.data.columns import Frame, as_frame, as_numbers, read_column, refuse_rows
from survquant.data.dates import DAYS_IN
from survquant.data.design import build_design
from survquant.data.estimated_weights import SamplingWeights
from survquant.data.expressions import Scope
from survquant.data.formula import Formula, parse_formula, quote
from survquant.data.missing_codes import checked_columns, refuse_missing_codes
from survquant.data.naming import labels_of, with_labels
from survquant.data.outcome import outcome_terms
from survquant.data.selection import select
from survquant.data.splines_and_bands import knot_shares
from survquant.errors import InputError, check_choice
from survquant.inference.result import Result
from survquant.quantile.percentile_predictions import RAISED
from survquant.quantile.quantile_regression import quantile_regression
from survquant.quantile.quantile_result import QuantileResult
from survquant.regression.population import Population

if TYPE_CHECKING:
    from matplotlib.figure import Figure

OLDEST = 130
_SPLINE_AGES = 20
_PLOTTED_AGES = 40
_MOST_LINES = 8


@dataclass(frozen=True, repr=False, eq=False)
class AttainedAge(Result):
    """Age at the event is the age at entry plus the years that remain.

    Attributes:
        remaining: The fit for those years, which answers every question of a quantile fit.
        age: The column of ages at entry.
        age_coefficients: The combination of the design's columns that gives that age.
    """

    remaining: QuantileResult
    age: str
    age_coefficients: Floats

    @property
    def title(self) -> str:
        return "Percentiles of attained age"

    @property
    def taus(self) -> Floats:
        """The shares who have had the event, at which the model was fitted."""
        return self.remaining.taus

    def table(self, *, level: float = 0.95, simultaneous: bool = False) -> pd.DataFrame:
        """Differences in the age at the event, in years, between people who entered at one age.

        If the formula takes the log of time, they are log ratios of the years that remain.

        Args:
            level: The confidence level.
            simultaneous: Give each term a band that covers all the taus at once.
        """
        fit = self.remaining
        ages = fit.resampled().map(lambda values: values + self.age_coefficients)
        return fit.tabulate(ages, level, simultaneous)

    def predict(
        self, new: Frame, taus: ArrayLike | None = None, *, level: float = 0.95
    ) -> pd.DataFrame:
        """The age by which a share tau of people like each row have had the event.

        Neither it nor its interval is ever below the row's age at entry. It is NaN if it lies
        further ahead than anybody was followed.

        Args:
            new: A table with the covariates and the age at entry, or a dict for one person.
            taus: By default, those of the fit.
            level: The confidence level.
        """
        frame = as_frame(new)
        ages = _read_ages(frame, self.age)
        years = self.remaining.predict(frame, taus, level=level, original_scale=True)
        return _add_age(years, ages.repeat(len(years) // max(len(ages), 1)))

    def notes(self) -> list[str]:
        scale = (
            "Effects are log ratios of the years that remain."
            if self.remaining.model.cohort.outcome.log_base
            else "Effects are years of age at the event, between people who entered at one age."
        )
        return [scale, *self.remaining.fit_notes()]

    def plot(
        self, by: str | Sequence[str] | Frame | None = None, *, level: float = 0.95
    ) -> "Figure":
        """Age at the event against age at entry, with other terms at their means in the cohort.

        Args:
            by: Covariates that get a line for each value, as for `adjusted_curves`.
            level: The confidence level.
        """
        from survquant.plots.questions import plot_attained_age

        fit = self.remaining
        population = Population.of_cohort(fit.cohort, fit.means)
        groups = population.settings(by)
        if self.age in groups or len(groups) > _MOST_LINES:
            raise InputError(f"by must give at most {_MOST_LINES} lines, and not {self.age!r}.")
        youngest, oldest = np.quantile(_read_ages(fit.model.data, self.age), [0.01, 0.99])
        ages = np.linspace(youngest, oldest, _PLOTTED_AGES)
        settings = groups.merge(pd.DataFrame({self.age: ages}), how="cross")
        years = fit.combine(population.mean_rows(settings))
        table = pd.DataFrame(fit.response.keep_within(years.columns(level)))
        if base := fit.model.cohort.outcome.log_base:
            table[["estimate", "lower", "upper"]] = base ** table[["estimate", "lower", "upper"]]
        names = [self.naming.setting(row) or "Estimate" for row in groups.to_dict("index").values()]
        labels = np.repeat(names, len(ages))
        table["tau"], table["group"] = fit.taus.repeat(len(settings)), [*labels] * len(fit.taus)
        table["age"] = np.tile(settings[self.age], len(fit.taus))
        return plot_attained_age(_add_age(table, table["age"].to_numpy()))


def _add_age(years: pd.DataFrame, ages: Floats) -> pd.DataFrame:
    """Ages from the years that remain."""
    is_raised = (years["estimate"] < 0) | (years["note"] == RAISED)
    bounds = {name: ages + years[name].clip(lower=0) for name in ("estimate", "lower", "upper")}
    return years.assign(**bounds, note=years["note"].mask(is_raised, "raised to the age at entry"))


def attained_age(
    formula: str,
    data: Frame,
    *,
    age: str,
    unit: str,
    taus: ArrayLike | None = None,
    method: str = "auto",
    replicates: int = 500,
    seed: int = 0,
    where: str | None = None,
    frequency_weights: str | None = None,
    sampling_weights: SamplingWeights = None,
    cluster: str | None = None,
    **options: Any,
) -> AttainedAge:
    """Model percentiles of the age at the event, adjusted for the age at entry.

    Args:
        formula: Such as "Surv(time, event) ~ smoker + sex", with time counted from entry. If
            the right side does not use the age at entry, it gains a spline in it.
        data: A pandas, Polars or Arrow table.
        age: The column of ages at entry, in years.
        unit: The unit of the time: "days", "weeks", "months" or "years".
        taus: The shares who have had the event, among people who entered at one age.
        method: The estimator, as for `quantile_regression`.
        replicates: Bootstrap replicates for the intervals, or 0 for none.
        seed: The same seed gives the same intervals.
        where: A condition that keeps some rows, such as `'PARAMCD == "OS"'`.
        frequency_weights: A column that counts the subjects that each row stands for.
        sampling_weights: A column of inverse probabilities, or `propensity_weights`.
        cluster: A column that marks related subjects, who are resampled together.
        **options: The rest of those of `quantile_regression`, such as `scale`. A
            `censoring_time` is in years.
    """
    check_choice("unit", unit, DAYS_IN)
    parsed, frame = parse_formula(formula), as_frame(data)
    selection = select(frame, where)
    frame = selection.frame
    (time, is_literal), ages = _time_column(parsed), _read_ages(frame, age)
    given = as_numbers(read_column(frame, time), time, frame.index)
    # Once it is in years, a code such as 9999 days can no longer be recognised.
    if not is_literal and time not in checked_columns(frame):
        refuse_missing_codes(given, time, frame.index)
    years = given * (DAYS_IN[unit] / DAYS_IN["years"])
    problem = f"{age} plus {time}, read as {unit}, is over {OLDEST} years"
    remedy = "Check unit=, and that the time runs from entry rather than from birth."
    refuse_rows(ages + years > OLDEST, frame.index, problem, remedy)
    text = _adjusted_formula(parsed, frame, age, ages)
    if unit != "years" and time in labels_of(frame, [time]):  # its label may name the old unit
        frame = with_labels(frame, {time: "Years since entry"})
    fit = quantile_regression(
        text,
        frame.assign(**{time: years}),
        taus=taus,
        method=method,
        replicates=replicates,
        seed=seed,
        frequency_weights=frequency_weights,
        sampling_weights=sampling_weights,
        cluster=cluster,
        **options,
    )
    shift = np.zeros(len(fit.design.names))
    if not fit.model.cohort.outcome.log_base:
        shift = _combination(fit.model.cohort.x, ages[fit.model.cohort.rows])[0]
    return AttainedAge(text, fit.sample.after(selection), fit, age, shift)


def _read_ages(frame: pd.DataFrame, age: str) -> Floats:
    ages = as_numbers(read_column(frame, age), age, frame.index)
    problem, remedy = f"{age!r} is not from 0 to {OLDEST}", "Give the age at entry in years."
    refuse_rows((ages < 0) | (ages > OLDEST), frame.index, problem, remedy)
    return ages


def _time_column(formula: Formula) -> tuple[str, bool]:
    """The column of follow-up, and whether it is in I(), which says that it holds no codes."""
    terms = outcome_terms(formula.outcome)
    time = terms.times[0]
    if time.function in ("log", "log2", "log10") and time.arguments:
        time = time.arguments[0]
    if is_literal := time.function == "I" and len(time.arguments) == 1:
        time = time.arguments[0]
    if len(terms.times) > 1 or not isinstance(time.tree, ast.Name):
        raise InputError(
            "attained_age takes Surv(time, event) or Surv(log(time), event), where time is a "
            "column of follow-up since entry. Put that in a column first."
        )
    return time.columns[0], is_literal


def _adjusted_formula(formula: Formula, frame: pd.DataFrame, age: str, ages: Floats) -> str:
    """The formula, with a term added if its design does not already span the age at entry."""
    name, known = quote(age), ages[~np.isnan(ages)]
    if age not in formula.columns:
        if not len(known) or np.ptp(known) == 0:
            raise InputError(f"{age!r} does not vary. Use quantile_regression, and add the age.")
        knots = np.quantile(known, knot_shares(3))
        is_smooth = len(np.unique(known)) >= _SPLINE_AGES and np.diff(knots).all()
        return f"{formula.text} + {f'rcs({name}, knots=3)' if is_smooth else name}"
    x = _own_columns(formula, frame.loc[~np.isnan(ages)], age)
    return formula.text if _combination(x, known)[1] else f"{formula.text} + {name}"


def _own_columns(formula: Formula, frame: pd.DataFrame, age: str) -> Floats:
    """An intercept, and the columns of the terms that use the age and nothing else."""
    terms = tuple(term for term in formula.terms if all(v.columns == (age,) for v in term))
    alone = Formula(formula.text, None, terms, (), (), intercept=True)
    return build_design(alone, Scope(frame, frame.index), intercept=True)[1].x


def _combination(x: Floats, ages: Floats) -> tuple[Floats, bool]:
    """The least-squares coefficients of `ages` on `x`, and whether the fit is exact."""
    size = np.linalg.norm(x, axis=0)
    scaled = np.linalg.lstsq(x / size, ages)[0]
    scaled[np.abs(scaled) < 1e-9 * np.linalg.norm(ages)] = 0
    return scaled / size, bool(np.abs(x @ (scaled / size) - ages).max() < 1e-6)
