"""The effect of treatment within subgroups, with tests of interaction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from survquant.arrays import Bools, Floats
from survquant.data.adam import in_sponsors_order
from survquant.data.columns import Factor, Frame
from survquant.data.design import short_label
from survquant.data.estimated_weights import SamplingWeights
from survquant.data.naming import Naming, labels_of
from survquant.errors import InputError
from survquant.hazards.cox import CoxResult
from survquant.inference.display import format_p
from survquant.inference.multiplicity import hommel
from survquant.inference.resampling import DEFAULT_SEED
from survquant.inference.wald import ChiSquare, tabulate_tests
from survquant.regression.fitted_regression import Regression
from survquant.trials.arm_comparison import Trial, can_compare, fixed_groups
from survquant.trials.formulas import read_variable
from survquant.trials.treatment_table import ArmEffects

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_VARIABLES = 30
OVERALL = "overall"
LEFT_OUT = "left out of the test"

Cell = tuple[int, int]
"""The codes of a level and of an arm."""


@dataclass(frozen=True, repr=False, eq=False)
class Subgroups(ArmEffects):
    """The overall effect, and then the effect at each level of each subgroup variable."""

    _tests: dict[str, ChiSquare]

    @property
    def title(self) -> str:
        return f"{self._describe()}, by subgroup"

    def summary_table(self) -> pd.DataFrame:
        """Each interaction test is written once, beside its variable's first row."""
        table, tests = super().summary_table(), self.interaction_tests().set_index("subgroup")
        is_first = ~table["subgroup"].duplicated() & (table["level"] != "")
        shown = {"interaction_p_value": "p_value", "adjusted_p_value": "adjusted_p_value"}
        for name, column in shown.items():
            table[name] = table["subgroup"].map(tests[column]).astype(object).where(is_first, "")
        return table[[*table.columns.drop("note"), "note"]]

    def beside_labels(self, table: pd.DataFrame) -> pd.DataFrame:
        """No later call takes the name of a subgroup, so its words replace it."""
        naming, pairs = self.naming, zip(table["subgroup"], table["level"], strict=True)
        words = {
            "subgroup": table["subgroup"].map(naming.quantity),
            "level": [naming.value(*pair) for pair in pairs],
        }
        return super().beside_labels(table.assign(**words))

    def interaction_tests(self) -> pd.DataFrame:
        """For each variable, a test that the effect is the same at all of its levels.

        `adjusted_p_value` allows for the number of variables, by Hommel's method.
        """
        tests = tabulate_tests(self._tests, "subgroup")
        return tests.assign(adjusted_p_value=hommel(tests["p_value"]))

    def plot(self, *, level: float = 0.95) -> "Figure":
        """A forest plot, with the interaction tests beside it."""
        from survquant.plots.labelled_forest import Line, plot_effects

        tests = self.interaction_tests().set_index("subgroup")
        columns = {"Interaction p": "p_value"}
        columns |= {"Adjusted p": "adjusted_p_value"} if len(tests) > 1 else {}
        named = len(self._arms) > 1
        lines, heading, naming = [], None, self.naming
        for row in self.table(level=level).to_dict("records"):
            is_overall = row["subgroup"] == OVERALL and row["level"] == ""
            if not is_overall and row["subgroup"] != heading:
                heading = row["subgroup"]
                p_values = (tests[column][heading] for column in columns.values())
                cells = ["none" if np.isnan(p) else format_p(p) for p in p_values]
                lines.append(Line(naming.quantity(heading), cells=["", "", *cells]))
            label = "All subjects" if is_overall else naming.value(row["subgroup"], row["level"])
            arm = f": {self.group_words(row['group'])}" * named
            lines.append(self._line(label + arm, row, *[""] * len(columns)))
        headings = [*self._headings(level), *columns]
        return plot_effects(lines, self._describe(), ratios=bool(self.base), headings=headings)


def subgroups(
    formula: str,
    data: Frame,
    by: str | Sequence[str],
    *,
    tau: float | None = None,
    ties: str = "efron",
    where: str | None = None,
    frequency_weights: str | None = None,
    sampling_weights: SamplingWeights = None,
    id: str | None = None,
    cluster: str | None = None,
    seed: int = DEFAULT_SEED,
    fit: Regression | None = None,
) -> Subgroups:
    """Compare the arms within subgroups, and test whether the effect differs between them.

    Args:
        formula: Such as `"Surv(time, event) ~ arm + age"`. Its first term is the treatment.
        data: A pandas, Polars or Arrow table.
        by: Columns, or terms such as `"cut(age, [65])"`. Each is examined on its own.
        tau: Compare this percentile by quantile regression. By default, hazards by Cox regression.
        ties: For Cox regression, "efron" or "breslow".
        where: A condition that keeps some rows, such as `'PARAMCD == "OS"'`.
        frequency_weights: A column that says how many subjects each row stands for.
        sampling_weights: A column of inverse probabilities, or `propensity_weights`.
        id: The column that names the subject, which start-stop rows need.
        cluster: A column that marks related subjects.
        seed: For the bootstrap of a percentile.
        fit: The formula's Cox or quantile fit to these data, if there is one, to save a refit.
    """
    texts = [by] if isinstance(by, str) else list(dict.fromkeys(by))
    if not 0 < len(texts) <= MOST_VARIABLES:
        raise InputError(f"Give from 1 to {MOST_VARIABLES} subgroup variables.")
    weights = {"frequency_weights": frequency_weights, "sampling_weights": sampling_weights}
    trial = Trial.of(
        formula, data, tau, seed, where, weights | {"id": id, "cluster": cluster}, ties
    )
    variables = [read_variable("A subgroup", text, trial.people.data) for text in texts]
    short = [short_label(variable) for variable in variables]
    factors = {
        name if short.count(name) == 1 else variable.label: in_sponsors_order(
            fixed_groups(trial.people, variable), trial.people.data, variable.label
        )
        for name, variable in zip(short, variables, strict=True)
    }
    # The subgroups are no part of the formula, so their words are added to those of its columns.
    naming = Naming(labels_of(trial.people.data))
    words = dict(naming.labels)
    for (name, factor), variable in zip(factors.items(), variables, strict=False):
        words[name] = naming.quantity(variable) if name in short else name
        words |= {f"{name}[{level}]": naming.level(variable, level) for level in factor.levels}
    overall = trial.compare_all(fit)
    effects = [{"subgroup": OVERALL, "level": "", **row} for row in overall]
    tests, remarks = {}, []
    for name, factor in factors.items():
        rows, tests[name] = _within(trial, factor)
        p_value = tests[name].p_value
        effects += [{"subgroup": name, **row, "interaction_p_value": p_value} for row in rows]
        if unknown := trial.count(factor.codes < 0)["subjects"]:
            remarks.append(
                f"The subgroups of {words[name]} leave out {unknown:,.10g} with no value."
            )
    remarks.append(
        "Judge a difference between subgroups by the interaction test, not by their own intervals. "
        "The adjusted p-value allows for the number of variables."
    )
    fields = trial.fields(effects, remarks)
    fields["sample"] = replace(fields["sample"], labels=words)
    return Subgroups(**fields, _tests=tests)


def _within(trial: Trial, factor: Factor) -> tuple[list[dict[str, Any]], ChiSquare]:
    """One model, with an effect for each arm at each level at which it can be compared."""
    arms = trial.arms.codes
    described = {
        (at, arm): {"level": str(level), **row}
        for at, level in enumerate(factor.levels)
        for arm, row in enumerate(trial.describe(factor.codes == at, arms), 1)
    }
    marks = {
        (at, arm): (factor.codes == at) & (arms == arm)
        for (at, arm), row in described.items()
        if can_compare(row)
    }
    references = (arms == 0) & np.isin(factor.codes, [at for at, _ in marks])
    rows = np.logical_or.reduce([references, *marks.values()])
    test, tested, fitted = ChiSquare(np.nan, 0), [], [described[cell] for cell in marks]
    if marks and (fit := trial.estimate(fitted, rows, [*marks.values()], factor.codes)):
        table = fit.table()
        estimate, std_error = table["estimate"].to_numpy(), table["std_error"].to_numpy()
        is_infinite = trial.tau is None and np.isinf(estimate).any()
        known = np.flatnonzero(is_infinite | np.isfinite(estimate + std_error))
        tested = [list(marks)[place] for place in known]
        if is_infinite:
            test = _refitted_test(trial, rows, marks, tested, factor)
        else:
            test = fit.test(known, _departures(tested))
    for cell, row in described.items():
        if cell not in tested:
            row["note"] = ", so ".join(filter(None, [row["note"], LEFT_OUT]))
    return list(described.values()), test


def _departures(cells: list[Cell]) -> Floats:
    """The contrasts of each arm's effect at each level with its effect at the first level."""
    arms, identity = [arm for _, arm in cells], np.eye(len(cells))
    contrasts = identity - identity[[arms.index(arm) for arm in arms]]
    return contrasts[contrasts.any(axis=1)]


def _refitted_test(
    trial: Trial, rows: Bools, marks: dict[Cell, Bools], tested: list[Cell], factor: Factor
) -> ChiSquare:
    """The test of interaction from a Cox model recoded as common effects and departures.

    An arm with no events at some level has an infinite estimate, and may be the strongest
    interaction of all. Wald's test cannot handle that, so a likelihood-ratio or score test is used.
    """
    common, departures = {}, []
    for at, arm in tested:
        if arm in common:
            departures.append(marks[at, arm])
        else:
            common[arm] = trial.arms.codes == arm
    if not departures:
        return ChiSquare(np.nan, 0)
    untested = [mark for cell, mark in marks.items() if cell not in tested]
    model = trial.fit(rows, [*departures, *common.values(), *untested], factor.codes).model
    estimates, places = cast(CoxResult, model).estimates, range(len(departures))
    is_infinite = estimates.solution.infinite[places].any()
    return estimates.test(estimates.refitting_test if is_infinite else "wald", places)
