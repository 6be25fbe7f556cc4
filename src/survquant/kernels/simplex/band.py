"""Nested bands: the rows nearest to the plane, to which a pivot is confined.

A residual cannot change sign while the coefficients stay within |residual| / |x| of where it was
measured. So a band of the rows with the least such distances serves until the coefficients have
moved by its radius. The narrowest band, "the" band, holds a few hundred rows and soon expires. It
is rebuilt from a wider one around it, which lasts longer, and so on up to all the rows. The cost
of a pivot thus grows only with the logarithm of the number of rows.

The coefficients mostly keep moving the way they have come, their "heading". So the region that a
band serves is not a ball but is stretched along the heading, and |x| is measured to match.

The simplex has its own copy of the rows, and reorders them so that each band is the first so many.
A "place" is a position in that order.
"""

from typing import NamedTuple

import numpy as np

from survquant.arrays import Floats, SmallInts
from survquant.kernels.jit import step_kernel
from survquant.kernels.simplex.arithmetic import (
    block_heights,
    block_squares,
    dot,
    lowest_bit,
    variable,
)
from survquant.kernels.vectors import (
    LANES,
    lane_bits,
    read_lanes,
    size,
    square_root,
    workspaces,
    write_lanes,
)

LEAST_RADIUS = 100  # in tolerances: every band holds the rows this near to the plane
_NESTING = 4.0  # how many times as many rows a band holds as the one inside it
_SPENT = 0.15  # a band is rebuilt once this share of its radius is left
_STRETCH = 0.5  # for each coefficient, what the heading adds to the squared length of the region
_MOST_LEVELS = 32
_LEVEL = np.dtype([("radius", "f8"), ("wanted", "f8"), ("size", "i8")], align=True)
_STATE = np.dtype(
    [
        ("tolerance", "f8"),  # the largest residual that counts as zero
        ("depth", "i8"),  # the level of the narrowest band
        ("size", "i8"),  # its number of rows
        ("outermost", "i8"),  # the level that never expires: 0, unless ties are magnified
        ("magnified", "i8"),  # the level at which ties were first magnified, or 0
        ("lasting", "i8"),  # the narrowest level not rebuilt since the caller set this to `depth`
    ],
    align=True,
)


class Rows(NamedTuple):
    """The data of a linear program. `x` has one row for each coefficient."""

    x: Floats
    y: Floats
    censored: Floats
    inverse_norm: Floats


class Band(NamedTuple):
    """Workspace, by place. It is padded to whole blocks of lanes, with rows of sign 0."""

    members: SmallInts  # the row in each place
    table: Floats  # `x`, `y` and `inverse_norm`, which are reordered together
    x: Floats
    y: Floats
    inverse_norm: Floats  # 1 / |x|, allowing for the heading
    residual: Floats
    sign: Floats  # 1 above the plane, -1 below it, 0 in the basis
    speed: Floats  # how fast the plane rises at each row along the current edge
    steps: Floats  # how far along the edge each row is met
    nearest: Floats  # the least step in each block
    met: SmallInts  # the places of the rows that tie in the ratio test
    major: Floats  # the first and second keys that order those rows
    minor: Floats
    levels: np.ndarray  # the bands, from all the rows at level 0 to the narrowest at `depth`
    centres: Floats  # the coefficients around which each was built
    heading: Floats  # of length 1, or 0 before the first move
    offset: Floats  # the coefficients less the band's centre
    state: np.ndarray


def new_band(rows: int, width: int) -> Band:
    # An odd number of blocks keeps the columns from sharing cache sets.
    blocks = (rows // LANES + 1) | 1
    columns, nearest = workspaces([(width + 8, blocks), (blocks // LANES + 1,)])
    columns = columns.reshape(width + 8, -1)
    y, inverse_norm, residual, sign, speed, steps, major, minor = columns[width:]
    members, met = np.empty((2, blocks * LANES), dtype=np.int32)
    return Band(
        members=members,
        table=columns[: width + 2],
        x=columns[:width],
        y=y,
        inverse_norm=inverse_norm,
        residual=residual,
        sign=sign,
        speed=speed,
        steps=steps,
        nearest=nearest.ravel(),
        met=met,
        major=major,
        minor=minor,
        levels=np.empty(_MOST_LEVELS, dtype=_LEVEL),
        centres=np.zeros((_MOST_LEVELS, width)),
        heading=np.zeros(width),
        offset=np.empty(width),
        state=np.zeros(1, dtype=_STATE),
    )


@step_kernel
def padded(count: int) -> int:
    return (count + LANES - 1) & -LANES


@step_kernel
def load_rows(rows: Rows, band: Band, count: int, extra: int) -> None:
    """Copy the rows that `members[:count]` names, and leave `extra` places for the caller."""
    members, table, width = band.members, band.table, len(rows.x)
    band.centres[1, 0] = np.nan  # the new rows have no heading yet
    for k in range(width + 1):
        source, column = rows.x[k] if k < width else rows.y, table[k]
        for place in range(count):
            column[place] = source[np.uint32(members[place])]
        for place in range(count, padded(count + extra)):
            column[place] = 0.0
    everything = band.levels[0]
    everything.radius, everything.wanted, everything.size = np.inf, count + extra, count + extra
    state = band.state[0]
    state.outermost = state.magnified = state.lasting = state.depth = 0
    state.size = count + extra


@step_kernel
def narrow(band: Band, beta: Floats, wanted: float) -> None:
    """Make the band about `wanted` rows nearest to the plane, and every row on it."""
    state, levels = band.state[0], band.levels
    floor = LEAST_RADIUS * state.tolerance
    while state.depth > state.outermost and (
        levels[state.depth].wanted < 2 * wanted
        or _room(band, beta) < _SPENT * levels[state.depth].radius + floor
    ):
        state.depth -= 1
    state.lasting = min(state.lasting, state.depth)
    while levels[state.depth].wanted >= 2 * wanted:
        inner = levels[state.depth].wanted / _NESTING
        _nest(band, beta, inner if inner >= 2 * wanted else wanted, floor)
    state.size = levels[state.depth].size


@step_kernel
def _product(band: Band, first: Floats, second: Floats) -> float:
    """The inner product by which moves are measured. It shortens those along the heading."""
    heading, plain, one, other = band.heading, 0.0, 0.0, 0.0
    for k in range(len(heading)):
        plain += first[k] * second[k]
        one, other = one + first[k] * heading[k], other + second[k] * heading[k]
    return plain - one * other * (1 - 1 / (1 + _STRETCH * len(heading)))


@step_kernel
def _moved(band: Band, beta: Floats) -> float:
    """The squared distance of `beta` from the band's centre. The difference is left in `offset`."""
    offset, centre = band.offset, band.centres[band.state[0].depth]
    for k in range(len(beta)):
        offset[k] = beta[k] - centre[k]
    return _product(band, offset, offset)


@step_kernel
def _room(band: Band, beta: Floats) -> float:
    """How far the coefficients can still move, in any direction, within the band."""
    return band.levels[band.state[0].depth].radius - np.sqrt(_moved(band, beta))


@step_kernel
def _turn(band: Band, beta: Floats) -> None:
    """Take the heading from the move since the widest band was last built."""
    heading = band.heading
    for k in range(len(beta)):
        heading[k] = beta[k] - band.centres[1, k]
    length = np.sqrt(dot(heading, heading))
    for k in range(len(beta)):
        heading[k] = heading[k] / length if length > 0 else 0.0


@step_kernel
def _nest(band: Band, beta: Floats, wanted: float, floor: float) -> None:
    """Build a band around `beta` inside the narrowest one so far."""
    state, distance = band.state[0], band.steps
    count = band.levels[state.depth].size
    if not state.depth:
        _turn(band, beta)
    for first in range(0, count, LANES):
        if not state.depth:
            along = block_heights(band.x, band.heading, first)
            squares = block_squares(band.x, first) + _STRETCH * len(beta) * along * along
            write_lanes(band.inverse_norm, first, 1 / square_root(squares))
        residual = read_lanes(band.y, first) - block_heights(band.x, beta, first)
        write_lanes(distance, first, size(residual) * read_lanes(band.inverse_norm, first))
    radius = min(_radius(distance, count, floor, wanted), _room(band, beta))
    # The rest of the last block costs nothing more to look at.
    near = min(padded(bring_forward(band, count, radius)), count)
    add_level(band, beta, radius, wanted, near)


@step_kernel
def bring_forward(band: Band, count: int, limit: float) -> int:
    """Put first those of `count` places whose value in `steps` is within a limit. Count them."""
    values, places, near = band.steps, band.met, variable(0)
    for place in range(count, padded(count)):
        values[place] = np.nan
    for first in range(0, count, LANES):
        near = list_within(values, first, limit, places, near)
    # The last rows on that list lie beyond the first `near` places. They swap with the far rows.
    far = near
    for place in range(near):
        places[np.uint64(far)] = place
        far += not values[place] <= limit
    _swap(band, places[2 * near - far : near], places[near:far])
    return near


@step_kernel
def add_level(band: Band, beta: Floats, radius: float, wanted: float, count: int) -> None:
    band.state[0].depth += 1
    level = band.levels[band.state[0].depth]
    level.radius, level.wanted, level.size = radius, wanted, count
    for k in range(len(beta)):
        band.centres[band.state[0].depth, k] = beta[k]


@step_kernel
def _radius(distance: Floats, count: int, floor: float, wanted: float) -> float:
    """A distance within which roughly `wanted` rows lie off the plane, found from a sample."""
    stride = max(int(wanted) // 16, 1)
    radius, low, high = 0.0, 0.0, np.inf
    for i in range(0, count, stride):
        radius += distance[i]
    radius *= 2 * stride * wanted / max(count, 1) ** 2
    for _ in range(40):
        found = 0
        for i in range(0, count, stride):
            found += stride * ((floor < distance[i]) & (distance[i] <= radius))
        if 0.6 * wanted <= found <= 1.6 * wanted or high < 1.05 * low:
            break
        low, high = (radius, high) if found < wanted else (low, radius)
        guess = radius * min(wanted / (found + 1), 8.0)
        radius = guess if low < guess < high else (low + high) / 2
    return max(radius, floor)


@step_kernel
def list_within(values: Floats, first: int, limit: float, places: SmallInts, count: int) -> int:
    """Add to `places[:count]` those of one block whose value is within a limit. Give the count."""
    bits = lane_bits(read_lanes(values, first) <= limit)
    while bits:
        places[np.uint64(count)] = first + lowest_bit(bits)
        count += 1
        bits &= bits - 1
    return count


@step_kernel
def _swap(band: Band, these: SmallInts, those: SmallInts) -> None:
    members, table = band.members, band.table
    for i in range(len(these)):
        this, that = np.uint32(these[i]), np.uint32(those[i])
        members[this], members[that] = members[that], members[this]
        for k in range(len(table)):
            table[k, this], table[k, that] = table[k, that], table[k, this]


@step_kernel
def measure_residuals(band: Band, beta: Floats) -> None:
    for first in range(0, band.state[0].size, LANES):
        residual = read_lanes(band.y, first) - block_heights(band.x, beta, first)
        write_lanes(band.residual, first, residual)


@step_kernel
def longest_safe_step(band: Band, beta: Floats, direction: Floats) -> float:
    """How far the coefficients can move before rows outside the band might be crossed."""
    depth = band.state[0].depth
    if depth == band.state[0].outermost:
        return np.inf
    room = max(band.levels[depth].radius ** 2 - _moved(band, beta), 0.0)
    along, length = _product(band, band.offset, direction), _product(band, direction, direction)
    return (np.sqrt(along * along + length * room) - along) / length
