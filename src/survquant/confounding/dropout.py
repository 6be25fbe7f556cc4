"""Weights for dropout that depends on the confounders.

A weighted model leaves the confounders out, and so needs censoring to be unrelated to them. Only
their prognostic score matters: among subjects with the same risk of the event, those who leave are
like those who stay. So in each treatment group, censoring is modelled with and without that score.
A subject's weight is multiplied by the likelihood of their own censoring under the second model,
over that under the first (Røysland, 2011). For one who has the event, that is the usual stabilised
inverse chance of staying. In the weighted cohort, dropout ignores the score. Each subject still has
one weight for all times, so every model and curve can take it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from survquant.arrays import Bools, Floats, Ints
from survquant.confounding.period_hazards import Endings, PeriodHazards
from survquant.curves.event_counts import distinct, timeline
from survquant.data.cohort import Cohort
from survquant.data.estimation import Estimation
from survquant.inference.row_products import column_products
from survquant.inference.units import Units
from survquant.kernels.blas import single_blas_thread

# Dropout that this test cannot see moves an estimate by a small share of its standard error.
_CLEAR = 0.001
_FEWEST_ENDINGS = 10
_MOST_LEVELS = 30
DROPOUT_REMARK = (
    "Dropout depends on the risk that the confounders predict, so the weights allow for that too."
)


@dataclass(frozen=True, eq=False)
class _Arm:
    """One treatment group. Its columns are uncorrelated, with a variance of 1.

    Attributes:
        people: Its subjects, who may have several rows.
        terms: What the outcome's model already allows for.
        confounders: What the confounders add to those.
    """

    rows: Ints
    people: Units
    terms: Floats
    confounders: Floats
    causes: list[Endings]
    dropout: Endings

    def test(self) -> tuple[float, int]:
        """The score test's χ² and df, for dropout against a first estimate of each cause's risk."""
        slopes = np.array([self.confounders @ cause.residuals() for cause in self.causes])
        parts = self.people.totals((slopes @ self.confounders * self.dropout.residuals()).T)
        totals = parts.sum(axis=0)
        solved, _, rank, _ = np.linalg.lstsq(parts.T @ parts, totals)
        return float(totals @ solved), int(rank)

    def models(self) -> tuple[PeriodHazards, PeriodHazards]:
        """Dropout without and with the prognostic scores."""
        ones, both = np.ones((1, len(self.rows))), np.vstack([self.terms, self.confounders])
        fits = (PeriodHazards.fit(cause, ones, both) for cause in self.causes)
        risks = (fit.steady_coefficients[len(self.terms) :] @ self.confounders for fit in fits)
        scores = np.vstack([ones, *(_normal_scores(risk, self.people) for risk in risks)])
        return (
            PeriodHazards.fit(self.dropout, ones, self.terms),
            PeriodHazards.fit(self.dropout, scores, self.terms),
        )


@single_blas_thread()
def allow_for_dropout(groups: Ints, confounders: Floats, subjects: Ints, cohort: Cohort) -> Cohort:
    """The cohort with weights for dropout too, if that clearly depends on the confounders.

    Args:
        groups: The treatment group of each subject of the propensity model.
        confounders: That model's columns, by subjects.
        subjects: The place among those of each row of the data.
        cohort: Some of those rows, with their propensity weights.
    """
    if cohort.outcome.kind not in ("right", "entry"):
        return cohort
    units, own = Units.of(cohort), subjects[cohort.rows]
    people = replace(units, codes=cohort.subjects, estimation=None)
    arms = list(_arms(cohort, people, groups[own], confounders, own))
    statistic, df = np.sum([(0, 0), *(arm.test() for arm in arms)], axis=0)
    if not df or special.chdtrc(df, statistic) > _CLEAR:
        return cohort
    assert cohort.estimation is not None
    log_factors, slopes, parts = np.zeros(len(own)), [], []
    for arm in arms:
        ignoring, allowing = arm.models()
        log_factors[arm.rows] = ignoring.log_likelihoods() - allowing.log_likelihoods()
        scores = np.zeros((len(own), len(allowing.coefficients)))
        scores[arm.rows] = allowing.scores().T
        # No answer depends on the model that ignores the score, so its estimation adds no error.
        slopes.append(-scores)
        parts.append(scores @ np.linalg.inv(allowing.information()))
        parts[-1][arm.rows] *= arm.dropout.weights[:, None]
    moves = np.hstack([units.moves, units.influences(np.hstack(parts))])
    by_subject = people.of_rows(people.totals(np.column_stack([log_factors, *slopes])))
    estimation = Estimation(
        np.hstack([cohort.estimation.slopes, by_subject[:, 1:]]),
        units.of_rows(moves[: len(units)]),
        moves.T @ moves,
        cohort.estimation.key,
    )
    weights = cohort.case_weights() * np.exp(by_subject[:, 0])
    sample = cohort.sample.recount(cohort.outcome.event, cohort.subjects, weights, sampled=True)
    sample = replace(sample, weighting=(*sample.weighting, DROPOUT_REMARK))
    return replace(cohort, weights=weights, estimation=estimation, sample=sample)


def _arms(
    cohort: Cohort, people: Units, groups: Ints, confounders: Floats, subjects: Ints
) -> Iterator[_Arm]:
    """The groups that have enough events and dropout to relate the two."""
    outcome, leaves, terms = cohort.outcome, _dropped_out(cohort), _own_terms(cohort)
    codes = outcome.event if outcome.cause is None else outcome.cause
    for group in np.flatnonzero(np.bincount(groups, leaves) >= _FEWEST_ENDINGS):
        rows = np.flatnonzero(groups == group)
        line = timeline(outcome.time[rows], None if outcome.entry is None else outcome.entry[rows])
        own, ended, nobody = people[rows], codes[rows], np.zeros(len(rows), dtype=bool)
        weights = own.case_weights() * len(own) / own.sizes().sum()
        shares = own.sizes() / own.sizes().sum()
        common = np.flatnonzero(np.bincount(ended)[1:] >= _FEWEST_ENDINGS) + 1
        known = _beyond(np.ones((1, len(rows))), terms.take(rows, axis=1), shares)
        added = confounders.take(subjects[rows], axis=1)
        added = _beyond(np.vstack([np.ones(len(rows)), known]), added, shares)
        if len(common) and len(added):
            causes = [Endings(line, weights, ended == cause, nobody) for cause in common]
            dropout = Endings(line, weights, leaves[rows], ended > 0)
            yield _Arm(rows, own, known, added, causes, dropout)


def _dropped_out(cohort: Cohort) -> Bools:
    """The rows in which a subject is last seen, event-free, before the cohort's last event."""
    time, event = cohort.outcome.time, cohort.outcome.event
    leaves = ~event & (time < time.max(initial=-np.inf, where=event))
    if cohort.subjects is None:
        return leaves
    last = np.full(cohort.subjects.max() + 1, -np.inf)
    np.maximum.at(last, cohort.subjects, time)
    return leaves & (time == last[cohort.subjects])


def _own_terms(cohort: Cohort) -> Floats:
    """The model's columns, and its groups or strata if they are few, as columns by rows."""
    factors = (one for one in (cohort.groups, cohort.strata) if one is not None)
    few = (one for one in factors if len(one.levels) <= _MOST_LEVELS)
    return np.vstack([cohort.x.T, *(one.codes == np.c_[1 : len(one.levels)] for one in few)])


def _beyond(known: Floats, columns: Floats, shares: Floats) -> Floats:
    """What some columns add to the `known` ones. Both are uncorrelated with a variance of 1."""
    columns = columns - columns[:, :1]  # so that a constant is exactly zero, whatever its size
    sizes = np.sqrt(np.einsum("ji,ji,i->j", columns, columns, shares))
    columns -= columns @ (known * shares).T @ known
    sizes[sizes == 0] = 1
    variances, axes = np.linalg.eigh(column_products(columns, shares) / sizes / sizes[:, None])
    kept = variances > 1e-9
    return (axes[:, kept] / np.sqrt(variances[kept]) / sizes[:, None]).T @ columns


def _normal_scores(values: Floats, people: Units) -> Floats:
    """Ranks on the normal scale, which are tied among the 2√n subjects at each end.

    A log-linear trend that ran on into the tails would give a few subjects extreme weights. In
    simulations that doubled the error, where a confounder such as the year of entry fixed the end
    of follow-up. The tied share vanishes as the cohort grows.
    """
    places = distinct(values.round(9))[1]
    counts, tail = np.bincount(places, people.shares), min(2 / np.sqrt(len(people)), 0.1)
    shares = (np.cumsum(counts) - counts / 2) / counts.sum()
    return special.ndtri(shares.clip(tail, 1 - tail))[places]
