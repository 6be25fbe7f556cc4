"""What is particular to the Cox and the quantile model: the loss, and how held-out rows score."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from survquant.arrays import Floats, Ints
from survquant.curves.event_counts import event_table
from survquant.data.cohort import Cohort, Needs
from survquant.errors import InputError, listing
from survquant.hazards.problem import build_problem
from survquant.hazards.risk_sets import find_risk_sets
from survquant.hazards.solver import solve
from survquant.inference.convex import Convex, lightest_share
from survquant.kernels.penalised.descent import Steps
from survquant.kernels.penalised.losses import Loss, evaluate
from survquant.penalised_models.path import ROUGH, Stage
from survquant.quantile.linear_program.rows import whiten
from survquant.quantile.methods.smoothed_equation import find_drifts, lay_out, smoothed_process
from survquant.quantile.model import observed_range, observed_taus, round_taus
from survquant.regression.validation.check_loss import CheckLoss

_GRID_STEPS = 10, 40
_TAIL = np.array([*range(2, 100, 2), 99]) / 100


class Family(ABC):
    """A cohort's rows in a fixed order, ready to be fitted under any weights.

    Attributes:
        weights: Case weights that add up to the number of subjects.
        scale: What a coefficient of 1 in the solver is in the model's units.
        reported: The steps that the tables show and that tuning scores.
        fall: The ratio of each penalty to the one before, in tuning.
        stages: How many penalties lead down to one that the user chose.
    """

    needs: Needs
    fall: float
    stages: int
    scale: float = 1.0
    reported: Ints = np.zeros(1, np.int64)

    def __init__(self, cohort: Cohort, order: Ints) -> None:
        self.cohort, self.order = cohort, order
        self.time, self.event = cohort.outcome.time[order], cohort.outcome.event[order]
        weights = cohort.case_weights()[order]
        self.weights = weights / weights.mean() if cohort.sampled else weights

    @abstractmethod
    def problem(self, weights: Floats) -> Convex:
        """The model under these weights, which are zero for the rows that are held out."""

    @abstractmethod
    def held_out_loss(self, training: Convex, stage: Stage) -> float:
        """The held-out rows' part in the whole cohort's loss."""

    @abstractmethod
    def terms_in_units(self, stage: Stage) -> Floats:
        """As steps by columns of the design, the coefficients with the markers at their means."""

    @abstractmethod
    def undetermined(self, stage: Stage) -> Floats:
        """In the same shape, zero, or what to report in place of a coefficient: NaN or ±inf."""


class CoxFamily(Family):
    needs = Needs("penalised", ("right", "entry"), "baseline", ("strata", "offset"), undo_logs=True)
    fall, stages = 0.9, 100

    def __init__(self, cohort: Cohort, order: Ints) -> None:
        super().__init__(cohort, order)
        entry = None if cohort.outcome.entry is None else cohort.outcome.entry[order]
        strata = None if cohort.strata is None else cohort.strata.codes[order]
        sets = find_risk_sets(self.time, self.event, entry, strata)
        offset = np.zeros(len(order)) if cohort.offset is None else cohort.offset[order]
        self._loss = Loss(self.weights, self.weights, offset - offset.mean())._replace(
            rows=sets.order[sets.spans.rows],
            first=sets.unsort(sets.spans.first),
            last=sets.unsort(sets.spans.last),
            restart=sets.spans.restart,
        )
        self._alone = np.zeros(0)
        if cohort.x.shape[1]:  # refuses terms that no risk set informs, and finds infinite ones
            problem = build_problem(
                *(cohort.x[order], self.time, self.event),
                entry=entry,
                strata=strata,
                names=cohort.design.names,
            )
            self._alone = solve(problem).estimate
        terms, whitening = whiten(np.vstack([np.ones(len(order)), cohort.x[order].T]))
        self._terms, self._whitening = (
            np.ascontiguousarray(terms[1:], np.float32),
            whitening[1:, 1:],
        )
        self._lightest = lightest_share(terms, self.weights)
        self._whole = self.problem(self.weights).loss

    def problem(self, weights: Floats) -> Convex:
        loss, events = self._loss, weights * self.event
        own, count = loss.last[self.event], len(loss.restart)
        deaths = np.bincount(own, events[self.event], count).astype(np.float64)
        counts = np.bincount(own, events[self.event] > 0, count) if self.cohort.sampled else deaths
        tied = np.flatnonzero(counts > 1)
        loss = loss._replace(
            weights=weights,
            events=events,
            deaths=deaths,
            tied=tied,
            tied_counts=counts[tied].astype(np.float64),
        )
        one, noise = np.ones(1), np.sqrt([events.sum()]) / weights.sum() * self._lightest
        steps = Steps(one, one, np.ones(1, dtype=bool), one, noise)
        return Convex(loss, steps, self._terms, np.zeros((1, len(self._terms))))

    def held_out_loss(self, training: Convex, stage: Stage) -> float:
        """Verweij and van Houwelingen's: the likelihood of all the rows, less the training rows'.

        A fold on its own has risk sets too small to score.
        """
        slopes = np.empty(len(self.weights))
        whole, part = (
            evaluate(loss, 1.0, stage.predictor[0], slopes) * loss.weights.sum()
            for loss in (self._whole, training.loss)
        )
        return 2 * (whole - part) / self._whole.events.sum()

    def terms_in_units(self, stage: Stage) -> Floats:
        return stage.terms @ self._whitening.T

    def undetermined(self, stage: Stage) -> Floats:
        return np.where(np.isinf(self._alone), self._alone, 0.0)[None]


class QuantileFamily(Family):
    """The process is followed on a grid, up to the last tau that is asked for."""

    needs = Needs('penalised with model="quantile"', ["right"], "intercept")
    fall, stages = 0.85, 20

    def __init__(self, cohort: Cohort, order: Ints, taus: Floats | None) -> None:
        super().__init__(cohort, order)
        if not cohort.design.intercept:
            raise InputError("A penalised quantile model needs an intercept. Remove the 0 or -1.")
        reach = observed_taus(cohort)[1]
        self.taus = round_taus(*observed_range(cohort)) if taus is None else taus
        if len(late := self.taus[self.taus > reach + 1e-9]):
            raise InputError(
                f"The cohort's Kaplan-Meier curve ends at tau = {reach:.3g}, so it does not reach "
                f"{listing(late, quote=False)}. Choose earlier taus."
            )
        # The grid and the windows narrow as the cohort grows, so that their biases stay small.
        root = float(np.sqrt(self.weights.sum()))
        steps = round(np.clip(root / 3, *_GRID_STEPS))
        self.grid, on_grid = lay_out(round_taus(0, reach, steps), self.taus)
        self.reported = np.searchsorted(self.grid, self.taus.round(12))
        # The ridge penalty depends on the response's unit, so that is its standard deviation.
        self._origin = float(np.average(self.time, weights=self.weights))
        spread = np.average((self.time - self._origin) ** 2, weights=self.weights)
        self.scale = float(np.sqrt(spread)) or 1.0
        terms, self._whitening = whiten(np.take(cohort.x.T, order, axis=1))
        # The windows are set once, without markers, and wide enough for those that may enter.
        self._process = smoothed_process(
            *(terms, (self.time - self._origin) / self.scale, self.event, self.weights),
            *(self.grid, on_grid),
            size=len(terms) + root,
            precision=ROUGH,
        )
        self._check_loss = CheckLoss.of(self.time, self.event, self.weights)

    def problem(self, weights: Floats) -> Convex:
        loss = self._process.loss._replace(weights=weights, events=weights * self.event)
        return replace(self._process, loss=loss)

    def held_out_loss(self, training: Convex, stage: Stage) -> float:
        rows = np.flatnonzero(training.loss.weights == 0)
        if not (share := self._check_loss.shares[rows].sum()):
            return 0.0
        predicted = self._origin + self.scale * stage.predictor[self.reported][:, rows].T
        return float(share * self._check_loss.mean(predicted, self.taus, rows).mean())

    def terms_in_units(self, stage: Stage) -> Floats:
        terms = self.scale * stage.terms @ self._whitening.T
        terms[:, 0] += self._origin
        return terms

    def undetermined(self, stage: Stage) -> Floats:
        """Rows that the markers lift to their ceiling do not count: only the terms' part does."""
        process, lengths = self._process, np.linalg.norm(self._whitening, axis=1)
        drift = find_drifts(process, np.arange(len(stage.terms)), stage.terms)
        return np.where(np.abs(drift @ self._whitening.T) <= 1e-5 * lengths, 0.0, np.nan)

    def tail(self, stage: Stage) -> tuple[Floats, Floats]:
        """Taus past the last, and how far each lies above it if no effect changes any more.

        These shifts are the percentiles of the residuals' Kaplan-Meier curve.
        """
        taus = np.append(self.grid[-1], _TAIL[self.grid[-1] + 1e-9 < _TAIL])
        residuals = self.time - self.scale * stage.predictor[-1]
        found = event_table(residuals, self.event, self.weights).percentiles(taus)
        reached = np.flatnonzero(np.isfinite(found))[1:]
        return taus[reached], found[reached] - found[0]
