"""The search for donors in predictive mean matching."""

import numpy as np

from survquant.arrays import Bools, Floats, Ints
from survquant.kernels.jit import kernel
from survquant.kernels.vectors import LANES, least_lane, read_lanes, where

# However many rows there are, this many on each side hold near neighbours in every direction.
_FARTHEST = LANES


@kernel
def choose_donors(
    points: Floats, keys: Ints, bits: int, weights: Floats, seen: Bools, draws: Floats
) -> Ints:
    """For each row that is not `seen`, a row that is, with about the same predictions.

    Donors with one prediction form a group, which takes up a stretch of the total weight. A row
    goes through the groups from the nearest outwards, until their weights add up to its first draw.
    Its second, from 0 to 1, chooses within that group.

    Args:
        points: The predictions, by rows.
        keys: In rising order, each row's first prediction, with the row in the last `bits`.
        bits: See `keys`.
        weights: Each row's weight as a donor.
        seen: Which rows are donors.
        draws: The two draws, by the other rows in the order of `keys`.
    """
    takers, room = draws.shape[1], len(keys) - draws.shape[1] + 1
    donors, starts, mass = np.empty(room, np.int32), np.empty(room, np.int32), np.zeros(room)
    rows, places = np.empty(takers, np.int32), np.empty(takers, np.int32)
    groups, count, last, total = 0, 0, (keys[0] >> bits) - 1, 0.0
    for at in range(len(keys)):
        row, level = keys[at] & ((1 << bits) - 1), keys[at] >> bits
        if seen[row]:
            starts[groups], donors[count], total = count, row, total + weights[row]
            groups, count, last = groups + (level != last), count + 1, level
            mass[count] = total
        else:
            rows[at - count], places[at - count] = row, groups - (level == last)
    starts[groups] = count
    # Groups at an infinite distance on both sides let every search look at a whole window.
    offered = np.full((len(points), groups + 2 * _FARTHEST), np.inf)
    for axis in range(len(points)):
        for group in range(groups):
            offered[axis, _FARTHEST + group] = points[axis, donors[starts[group]]]

    chosen, counting = np.empty(len(keys), np.int64), np.empty(LANES)
    for lane in range(LANES):
        counting[lane] = lane
    lanes = read_lanes(counting, 0)
    for at in range(takers):
        below = above = lanes * 0.0  # the squared distances from the groups on each side
        for axis in range(len(points)):
            gaps = read_lanes(offered[axis], places[at]) - points[axis, rows[at]]
            below = below + gaps * gaps
            gaps = read_lanes(offered[axis], places[at] + _FARTHEST) - points[axis, rows[at]]
            above = above + gaps * gaps
        left, first, end = draws[0, at], 0, 0
        while left >= 0:
            least = least_lane(where(below < above, below, above))
            if not least < np.inf:
                break
            nearest = least_lane(
                where(below <= least, lanes - _FARTHEST, where(above <= least, lanes, np.inf))
            )
            below = where(lanes - _FARTHEST == nearest, np.inf, below)
            above = where(lanes == nearest, np.inf, above)
            first, end = starts[places[at] + int(nearest)], starts[places[at] + int(nearest) + 1]
            left -= mass[end] - mass[first]
        goal = mass[first] + draws[1, at] * (mass[end] - mass[first])
        while end - first > 1:
            middle = (first + end) // 2
            first, end = (middle, end) if mass[middle] <= goal else (first, middle)
        chosen[rows[at]] = donors[first]
    return chosen
