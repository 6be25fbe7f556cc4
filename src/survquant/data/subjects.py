"""Subjects whose follow-up is split over several rows. `subjects` has each row's code, from 0."""

import numpy as np

from survquant.arrays import Bools, Floats, Ints


def successive_rows(subjects: Ints, time: Floats) -> tuple[Ints, Ints]:
    """The rows whose subject has a later row, and the next row of each. Code -1 is nobody's."""
    order = np.lexsort((time, subjects))
    earlier, later = order[:-1], order[1:]
    is_pair = (subjects[earlier] == subjects[later]) & (subjects[later] >= 0)
    return earlier[is_pair], later[is_pair]


def first_time(subjects: Ints, time: Floats, marked: Bools | slice = slice(None)) -> Floats:
    """For each row, the earliest time among its subject's `marked` rows, or infinity if none."""
    earliest = np.full(subjects.max() + 1, np.inf)
    np.minimum.at(earliest, subjects[marked], time[marked])
    return earliest[subjects]


def number_of_subjects(rows: int, subjects: Ints | None, weights: Floats | None) -> float:
    """How many subjects some rows hold. Each counts once, with the largest weight of its rows."""
    if subjects is None:
        return rows if weights is None else float(weights.sum())
    if weights is None:
        return int(np.count_nonzero(np.bincount(subjects)))
    largest = np.zeros(subjects.max(initial=0) + 1)
    np.maximum.at(largest, subjects, weights)
    return float(largest.sum())
