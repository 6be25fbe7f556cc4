"""The effect of treatment within subgroups, with tests of interaction."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survquant.arrays import Floats
from survquant.data.columns import Factor, Frame
from survquant.data.design import short_label
from survquant.errors import InputError
from survquant.inference.display import format_p
from survquant.inference.resampling import DEFAULT_SEED
from survquant.inference.wald import ChiSquare, tabulate_tests, wald_test
from survquant.trials.formulas import read_variable
from survquant.trials.result import ArmEffects
from survquant.trials.trial import Trial, estimated, fixed_groups, unestimated

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_VARIABLES = 30
OVERALL = "overall"


@dataclass(frozen=True, repr=False, eq=False)
class Subgroups(ArmEffects):
    """The overall effect, and then the effect at each level of each subgroup variable."""

    _tests: dict[str, ChiSquare]

    @property
    def title(self) -> str:
        return f"{self._describe()}, by subgroup"

    def summary_table(self) -> pd.DataFrame:
        """Each interaction test is written once, beside its variable's first row."""
        table = super().summary_table()
        is_first = ~table["subgroup"].duplicated() & (table["level"] != "")
        tests = table["interaction_p_value"].map(format_p).where(is_first, "")
        return table.assign(interaction_p_value=tests)

    def interaction_tests(self) -> pd.DataFrame:
        """For each variable, a Wald test that the effect is the same at all of its levels."""
        return tabulate_tests(self._tests, "subgroup")

    def plot(self, *, level: float = 0.95) -> "Figure":
        """A forest plot, with the interaction tests beside it."""
        from survquant.plots.effects import Line, plot_effects

        rows = self.table(level=level).to_dict("records")
        named = len(self._arms) > 1
        lines, heading = [], None
        for row in rows:
            is_overall = np.isnan(row["interaction_p_value"]) and row["level"] == ""
            if not is_overall and row["subgroup"] != heading:
                heading, p_value = row["subgroup"], row["interaction_p_value"]
                test = "none" if np.isnan(p_value) else format_p(p_value)
                lines.append(Line(heading, cells=["", "", test]))
            label = "All subjects" if is_overall else row["level"]
            lines.append(self._line(label + f": {row['group']}" * named, row, ""))
        headings = ["Events/subjects", f"Estimate ({100 * level:g}% CI)", "Interaction p"]
        return plot_effects(lines, self._describe(), ratios=bool(self.base), headings=headings)


def subgroups(
    formula: str,
    data: Frame,
    by: str | Sequence[str],
    *,
    tau: float | None = None,
    frequency_weights: str | None = None,
    sampling_weights: str | None = None,
    id: str | None = None,
    cluster: str | None = None,
    seed: int = DEFAULT_SEED,
) -> Subgroups:
    """Compare the arms within subgroups, and test whether the effect differs between them.

    Args:
        formula: Such as `"Surv(time, event) ~ arm + age"`. Its first term is the treatment.
        data: A pandas, Polars or Arrow table.
        by: Columns, or terms such as `"cut(age, [65])"`. Each is examined on its own.
        tau: Compare this percentile by quantile regression. By default, hazards by Cox regression.
        frequency_weights: A column that says how many subjects each row stands for.
        sampling_weights: A column of inverse-probability weights.
        id: The column that names the subject, which start-stop rows need.
        cluster: A column that marks related subjects.
        seed: For the bootstrap of a percentile.
    """
    texts = [by] if isinstance(by, str) else list(dict.fromkeys(by))
    if not 0 < len(texts) <= MOST_VARIABLES:
        raise InputError(f"Give from 1 to {MOST_VARIABLES} subgroup variables.")
    weights = {"frequency_weights": frequency_weights, "sampling_weights": sampling_weights}
    trial = Trial.of(formula, data, tau, seed, weights | {"id": id, "cluster": cluster})
    variables = [read_variable("A subgroup", text, trial.people.data) for text in texts]
    short = [short_label(variable) for variable in variables]
    factors = {
        name if short.count(name) == 1 else variable.label: fixed_groups(trial.people, variable)
        for name, variable in zip(short, variables, strict=True)
    }
    overall = trial.compare(np.ones(len(trial.arms.codes), dtype=bool), trial.arms.codes)
    effects = [{"subgroup": OVERALL, "level": "", **row} for row in overall]
    tests, remarks = {}, []
    for name, factor in factors.items():
        rows, tests[name] = _within(trial, factor)
        p_value = tests[name].p_value
        effects += [{"subgroup": name, **row, "interaction_p_value": p_value} for row in rows]
        if unknown := trial.count(factor.codes < 0)[0]:
            remarks.append(f"The subgroups of {name} leave out {unknown:,.10g} with no value.")
    remarks.append(
        "Judge a difference between subgroups by the interaction test, not by their own intervals. "
        "The tests are not adjusted for their number."
    )
    return Subgroups(**trial.fields(effects, remarks), _tests=tests)


def _within(trial: Trial, factor: Factor) -> tuple[list[dict[str, Any]], ChiSquare]:
    """One model, with an effect for each arm at each level at which the arms can be compared."""
    arms, later = trial.arms.codes, range(1, len(trial.arms.levels))
    members = [factor.codes == at for at in range(len(factor.levels))]
    described = [
        [{"level": str(level), **row} for row in trial.describe(rows, arms)]
        for level, rows in zip(factor.levels, members, strict=True)
    ]
    lacks = [trial.lack(rows, arms) for rows in members]
    usable = [at for at, lack in enumerate(lacks) if not lack]
    found = [
        unestimated(rows, f"{lack}, so left out of the test")
        for rows, lack in zip(described, lacks, strict=True)
    ]
    test = ChiSquare(np.nan, 0)
    if usable:
        marks = [members[at] & (arms == arm) for at in usable for arm in later]
        fitted = [row for at in usable for row in described[at]]
        try:
            fit = trial.fit(np.isin(factor.codes, usable), marks, factor.codes)
            fitted, test = estimated(fitted, *fit), _equal_effects(*fit[:2], len(later))
        except InputError as error:
            fitted = unestimated(fitted, str(error))
        for place, at in enumerate(usable):
            found[at] = fitted[place * len(later) : (place + 1) * len(later)]
    return [row for rows in found for row in rows], test


def _equal_effects(estimates: Floats, covariance: Floats, arms: int) -> ChiSquare:
    """Test each level's effects against those of the level before."""
    if len(estimates) == arms or not np.isfinite([*estimates, *covariance.ravel()]).all():
        return ChiSquare(np.nan, len(estimates) - arms)
    identity = np.eye(len(estimates))
    steps = identity[arms:] - identity[:-arms]
    return wald_test(steps @ estimates, steps @ covariance @ steps.T)
