"""Where each group's rows lie among the risk sets. It is worked out once for a whole fit."""

from dataclasses import dataclass

import numpy as np

from survquant.arrays import Floats, Ints
from survquant.hazards.problem import Problem
from survquant.hazards.risk_sets import RiskSets, Spans

# The work for each group grows with the square of the number of periods, so many groups get fewer.
# That costs little accuracy: the periods describe how groups compete for the same events, which
# hardly matters when each is a small share of the risk sets.
_PERIODS_IN_A_STRATUM = 32
_PERIOD_PRODUCTS = 1 << 19


@dataclass(frozen=True, eq=False)
class GroupLayout:
    """The groups of a problem's rows.

    Groups that meet in a stratum, directly or through others, form a bloc. Without strata there is
    one. A bloc's risk sets are divided into periods with equal numbers of events. A piece is a run
    of one period's risk sets in which one group has the same rows at risk.

    Attributes:
        codes: The group of each sorted row.
        members: The rows, with their groups in the place of risk sets, for sums over groups.
        blocs: The bloc of each group.
        period_events: The events in each period of each bloc.
        row_pieces: The pieces in which each row is at risk.
        piece_sets: The risk sets of each piece.
        piece_groups: The group of each piece.
        piece_periods: The period of each piece.
        most_at_risk: The greatest weight that any group has at risk at once.
    """

    codes: Ints
    members: Spans
    blocs: Ints
    period_events: Floats
    row_pieces: Spans
    piece_sets: Spans
    piece_groups: Ints
    piece_periods: Ints
    most_at_risk: float

    def __len__(self) -> int:
        return len(self.blocs)

    @classmethod
    def of(cls, problem: Problem, codes: Ints) -> "GroupLayout":
        sets, count = problem.sets, int(codes.max()) + 1
        spans, width = sets.spans, len(sets) + 1
        blocs, set_blocs = _find_blocs(sets, codes, count)
        ample = _PERIODS_IN_A_STRATUM * (len(sets.bounds) - 1)
        periods = int(np.clip(np.sqrt(_PERIOD_PRODUCTS / count), 1, ample))
        set_periods = _divide(problem.deaths, set_blocs, periods)
        cells, size = set_blocs * periods + set_periods, (blocs.max() + 1) * periods
        openings = np.zeros(size, dtype=np.int64)
        openings[cells[::-1]] = np.arange(len(sets))[::-1]

        # Each group gets its own copy of the risk sets, and the copies are numbered in one series.
        # That series is cut into pieces wherever a row or a period begins or ends.
        rows = spans.rows
        joins, leaves = (codes[rows] * width + at[rows] for at in (spans.first, spans.last + 1))
        turns = np.arange(count)[:, None] * width + openings.reshape(-1, periods)[blocs]
        cuts, places = np.unique(
            np.concatenate([joins, leaves, turns.ravel()]), return_inverse=True
        )
        first, last = np.zeros((2, len(codes)), dtype=np.int64)
        first[rows], last[rows] = places[: len(rows)], places[len(rows) : 2 * len(rows)] - 1
        row_pieces = Spans.of(rows, first, last, len(cuts))
        at_risk = row_pieces.sum_over_rows(problem.case_weights(), np.empty((len(codes), 0)))[0]
        groups, starts = np.divmod(cuts, width)
        ends = np.roll(starts, -1) - 1
        events = np.bincount(cells, problem.deaths, size).astype(float)
        return cls(
            codes=codes,
            members=Spans(np.arange(len(codes)), codes, codes, np.ones(count, dtype=bool), False),
            blocs=blocs,
            period_events=events.reshape(-1, periods),
            row_pieces=row_pieces,
            piece_sets=Spans(np.flatnonzero(at_risk), starts, ends, spans.restart, subtracts=True),
            piece_groups=groups,
            piece_periods=np.append(set_periods, 0)[starts],
            most_at_risk=float(at_risk.max()),
        )

    def totals(self, values: Floats) -> Floats:
        """The sum of each group's values."""
        return np.bincount(self.codes, values, len(self)).astype(np.float64, copy=False)


def _find_blocs(sets: RiskSets, codes: Ints, count: int) -> tuple[Ints, Ints]:
    """The bloc of each group, and of each risk set."""
    strata = len(sets.bounds) - 1
    if strata == 1:
        return np.zeros(count, dtype=np.int64), np.zeros(len(sets), dtype=np.int64)
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = (np.ones(len(codes)), (codes, count + sets.stratum))
    blocs = connected_components(coo_array(links, (count + strata,) * 2), directed=False)[1]
    blocs = blocs.astype(np.int64)
    return blocs[:count], np.repeat(blocs[count:], np.diff(sets.bounds))


def _divide(events: Floats, blocs: Ints, periods: int) -> Ints:
    """The period of each risk set within its bloc."""
    order, totals = np.argsort(blocs, kind="stable"), np.bincount(blocs, events)
    before = np.empty(len(events))
    before[order] = np.cumsum(events[order]) - events[order]
    shares = (before - (np.cumsum(totals) - totals)[blocs]) / totals[blocs]
    return (shares * periods + 1e-9).astype(np.int64).clip(0, periods - 1)
