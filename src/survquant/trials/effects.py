"""The effect of treatment as assigned, per protocol and as received."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from survquant.arrays import Bools, Ints
from survquant.data.columns import Factor, Frame, check_spelling, read_labels
from survquant.data.estimated_weights import SamplingWeights
from survquant.data.subjects import first_time
from survquant.errors import InputError, listing
from survquant.inference.resampling import DEFAULT_REPLICATES, DEFAULT_SEED, read_replicates
from survquant.regression.fitted_regression import Regression
from survquant.trials.arm_comparison import MOST_LEVELS, Trial
from survquant.trials.treatment_table import ArmEffects

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NOT_RECORDED = "not recorded"


@dataclass(frozen=True, repr=False, eq=False)
class TrialEffects(ArmEffects):
    """Intention-to-treat, per-protocol and as-treated estimates, in that order."""

    _switches: pd.DataFrame

    @property
    def title(self) -> str:
        return f"{self._describe()}, by analysis set"

    def switches(self) -> pd.DataFrame:
        """The subjects of each `assigned` arm, by the treatment that they `received`.

        A subject with several rows counts under the first treatment that was not the assigned one.
        """
        return self._switches.copy()

    def plot(self, *, level: float = 0.95) -> "Figure":
        """A forest plot of the three analyses."""
        from survquant.plots.labelled_forest import plot_effects

        rows = self.table(level=level).to_dict("records")
        named = len(self._arms) > 1
        lines = [
            self._line(
                row["analysis"].capitalize() + f": {self.group_words(row['group'])}" * named, row
            )
            for row in rows
        ]
        headings = self._headings(level)
        return plot_effects(lines, self._describe(), ratios=bool(self.base), headings=headings)


def trial_effects(
    formula: str,
    data: Frame,
    *,
    received: str,
    tau: float | None = None,
    ties: str = "efron",
    where: str | None = None,
    frequency_weights: str | None = None,
    sampling_weights: SamplingWeights = None,
    id: str | None = None,
    cluster: str | None = None,
    seed: int = DEFAULT_SEED,
    replicates: int = DEFAULT_REPLICATES,
    fit: Regression | None = None,
) -> TrialEffects:
    """Compare the arms of a trial as assigned, then per protocol, then as treated.

    Args:
        formula: Such as `"Surv(time, event) ~ arm + age"`. Its first term is the assigned arm.
        data: A pandas, Polars or Arrow table.
        received: The column of the treatment received, with the arms' own labels. In start-stop
            rows it may change, and per-protocol follow-up then ends at the first switch.
        tau: Compare this percentile by quantile regression. By default, hazards by Cox regression.
        ties: For Cox regression, "efron" or "breslow".
        where: A condition that keeps some rows, such as `'PARAMCD == "OS"'`.
        frequency_weights: A column that says how many subjects each row stands for.
        sampling_weights: A column of inverse probabilities, or `propensity_weights`.
        id: The column that names the subject, which start-stop rows need.
        cluster: A column that marks related subjects.
        seed: For the bootstrap of a percentile.
        replicates: The size of that bootstrap.
        fit: The formula's Cox or quantile fit to these data, if there is one, to save a refit.
    """
    weights = {"frequency_weights": frequency_weights, "sampling_weights": sampling_weights}
    trial = Trial.of(
        formula, data, tau, seed, where, weights | {"id": id, "cluster": cluster}, ties
    )
    trial = replace(trial, replicates=read_replicates(replicates))
    taken, assigned = _read_received(trial, received), trial.arms.codes
    adhering = _before_any(trial, taken.codes != assigned)
    on_an_arm = (taken.codes >= 0) & (taken.codes < len(trial.arms.levels))
    analyses = {
        "intention-to-treat": trial.compare_all(fit),
        "per-protocol": trial.compare(adhering, assigned),
        "as-treated": trial.compare(on_an_arm, taken.codes),
    }
    effects = [{"analysis": name, **row} for name, rows in analyses.items() for row in rows]
    switches = _count_switches(trial, taken, adhering)
    return TrialEffects(**trial.fields(effects, _remarks(trial, switches)), _switches=switches)


def _read_received(trial: Trial, column: str) -> Factor:
    """The treatment received, with the arms as its first levels."""
    data, arms = trial.people.data, trial.arms.levels
    given = read_labels(data, column).trimmed()
    names = [str(arm) for arm in arms]
    spelled = [str(arms[arms.index(level)] if level in arms else level) for level in given.levels]
    others = [label for label in spelled if label not in names]
    if len(others) == len(spelled) or len(others) > MOST_LEVELS:
        raise InputError(
            f"{column!r} holds {listing(given.levels) or 'nothing'}, but the arms are "
            f"{listing(arms)}. Give the treatment received with the same labels."
        )
    codes = given.lookup([(names + others).index(label) for label in spelled], -1)
    taken = Factor(codes, (*arms, *others), declared=False)
    if others:
        check_spelling(taken, column, data.index)
    return taken


def _before_any(trial: Trial, marked: Bools) -> Bools:
    """The rows that come before their subject's first marked row."""
    cohort = trial.people.cohort
    if cohort.subjects is None:
        return ~marked
    return cohort.outcome.time < first_time(cohort.subjects, cohort.outcome.time, marked)


def _count_switches(trial: Trial, taken: Factor, adhering: Bools) -> pd.DataFrame:
    assigned, cohort = trial.arms.codes, trial.people.cohort
    counted: Ints = np.arange(len(assigned))
    if cohort.subjects is not None:  # each subject's first row off protocol, if there is one
        order = np.lexsort((cohort.outcome.time, adhering, cohort.subjects))
        counted = order[np.unique(cohort.subjects[order], return_index=True)[1]]
    stands = np.isin(np.arange(len(assigned)), counted)
    labels = dict(enumerate(taken.levels)) | {-1: NOT_RECORDED}
    rows = [
        (arm, label, subjects, code not in (at, -1))
        for at, arm in enumerate(trial.arms.levels)
        for code, label in labels.items()
        if (subjects := trial.count(stands & (assigned == at) & (taken.codes == code))["subjects"])
    ]
    return pd.DataFrame(rows, columns=["assigned", "received", "subjects", "switched"])


def _remarks(trial: Trial, switches: pd.DataFrame) -> list[str]:
    subjects = switches["subjects"]
    switched = subjects[switches["switched"]].sum()
    remarks = [f"{switched:,.10g} of {subjects.sum():,.10g} subjects switched from their arm."]
    if outside := subjects[~switches["received"].isin(trial.arms.levels)].sum():
        remarks.append(
            f"For {outside:,.10g}, the treatment received is not recorded or is none of the arms; "
            "that follow-up counts only by intention to treat."
        )
    if dropped := trial.people.sample.rows_dropped - trial.people.sample.unselected:
        remarks.append(f"Incomplete rows ({dropped:,}) are in none of the analyses.")
    if switched and not trial.people.has_split_rows:
        remarks.append(
            "Each switch is taken to hold from the start, which biases the other two analyses if "
            "subjects had to survive to make it."
        )
    return [*remarks, "Only intention to treat compares the groups that were randomised."]
