"""The contiguous cut with the least maximal load, by bisection over prefix sums.

`prefix[i]` is the load of the rows before row i, which is a CSR matrix's `indptr`. A cut is its `bounds`:
fragment f has the rows from `bounds[f]` up to `bounds[f + 1]`. With speeds, what is least is the latest
finish, a fragment's load over its speed.
"""

from bisect import bisect_left, bisect_right

import numpy as np

from peermv.arrays import Array
from peermv.partitioning.rows import full_row_load, loads_of
from peermv.scratch import IN_MEMORY, STRETCH_ENTRIES, Scratch, stretches

# Finishes this close count as equal, so that rounding can't hide one from the search.
TOLERANCE = 1e-13
# A cut whose earliest finish is this near its latest isn't worth levelling.
LEVEL_ENOUGH = 0.99
# Two sweeps settle a trial unless some peers are too slow for single rows. Hundreds of those can push each
# other back for minutes, so a trial that isn't settled within this effort counts as failed.
FEWEST_SWEEPS = 4
SWEPT_FRAGMENTS = 50_000


def contiguous(prefix: Array, speeds: Array, scratch: Scratch = IN_MEMORY) -> Array:
    """The bounds. Every fragment gets a row, however slow its peer."""
    bounds = _proportional_cut(prefix, speeds)
    best = _finishes(prefix, bounds, speeds).max()
    too_soon = prefix[-1] / speeds.sum() * (1 - 2 * TOLERANCE)
    while (_caps(best * (1 - 2 * TOLERANCE), speeds) > _caps(too_soon, speeds)).any():
        trial = (too_soon + best) / 2
        found = _latest_cut(prefix, _caps(trial, speeds))
        if found is None:
            too_soon = trial
        else:
            bounds, best = found, _finishes(prefix, found, speeds).max()
    if _finishes(prefix, bounds, speeds).min() <= LEVEL_ENOUGH * best:
        levelled = _level_cut(prefix, speeds, _caps(best, speeds), scratch)
        bounds = bounds if levelled is None else levelled
    return bounds


def _caps(finish: float, speeds: Array) -> Array:
    """The most load that each fragment gets through by `finish`."""
    return np.floor(speeds * (finish * (1 + TOLERANCE)))


def _finishes(prefix: Array, bounds: Array, speeds: Array) -> Array:
    finishes: Array = np.diff(prefix[bounds]) / speeds
    return finishes


def _proportional_cut(prefix: Array, speeds: Array) -> Array:
    """A cut within one row of the best at each bound, which leaves the bisection little to do."""
    rows, steps = len(prefix) - 1, np.arange(len(speeds) + 1)
    shares = np.concatenate(([0], np.cumsum(speeds))) / speeds.sum()
    bounds = np.searchsorted(prefix, (shares * prefix[-1]).astype(prefix.dtype))
    bounds[-1] = rows
    distinct: Array = np.minimum(np.maximum.accumulate(bounds - steps), rows - len(speeds)) + steps
    return distinct


def _latest_cut(prefix: Array, caps: Array, ceiling: list[int] | None = None) -> Array | None:
    """Of the cuts within `caps` and at or before `ceiling`, the one whose bounds are all latest, if any.

    Bounds start as late as they can be and only ever move back. Each fragment in turn takes all that fits.
    One that can't take its first row gets the last earlier row that it can. If that leaves others with no
    row, they move back too, and the sweep is repeated.
    """
    sums, rows, count = prefix.data, len(prefix) - 1, len(caps)
    limits = np.minimum(caps, sums[rows]).astype(np.int64).tolist()
    bounds = ceiling or [0, *range(rows - count + 1, rows + 1)]
    for _ in range(max(FEWEST_SWEEPS, SWEPT_FRAGMENTS // count)):
        start = 0
        for f, cap in enumerate(limits):
            end = bisect_right(sums, sums[start] + cap, start, bounds[f + 1] + 1) - 1
            if end == start:
                start = bounds[f] = _last_row_within(prefix, cap, start)
                if start < f:
                    return None
                end = start + 1
            start = bounds[f + 1] = end
        if start < rows:
            return None
        cut = np.array(bounds)
        if (np.diff(cut) > 0).all():
            return cut
        for f in reversed(range(count)):
            if bounds[f] >= bounds[f + 1]:
                bounds[f] = _last_row_within(prefix, limits[f], bounds[f + 1])
                if bounds[f] < f:
                    return None
    return None


def _last_row_within(prefix: Array, cap: int, before: int) -> int:
    """The last row before `before` whose load is at most `cap`, or -1."""
    if before > 0 and prefix[before] - prefix[before - 1] <= cap:
        return before - 1
    width = 64
    while before > 0:
        start = max(before - width, 0)
        (fits,) = (prefix[start + 1 : before + 1] - prefix[start:before] <= cap).nonzero()
        if len(fits):
            return start + int(fits[-1])
        before, width = start, min(4 * width, STRETCH_ENTRIES)
    return -1


def _level_cut(prefix: Array, speeds: Array, caps: Array, scratch: Scratch) -> Array | None:
    """A cut within `caps` that doesn't leave the last fragments the scraps.

    Each fragment aims at its share of what is left, but ends no earlier than the later ones can bear.
    """
    rows, count = len(prefix) - 1, len(speeds)
    total = prefix[-1]
    mirrored = _latest_cut(
        scratch.computed(lambda sums: total - sums, prefix[::-1], dtype=prefix.dtype), caps[::-1]
    )
    if mirrored is None:
        return None
    earliest = (rows - mirrored[::-1]).tolist()
    sums, work = prefix.data, _work_prefix(prefix, speeds, caps, scratch).data
    shares = (speeds / np.cumsum(speeds[::-1])[::-1]).tolist()
    aimed = [0]
    for f, cap in enumerate(caps[:-1].tolist()):
        start = aimed[-1]
        goal = work[start] + (work[rows] - work[start]) * shares[f]
        end = bisect_left(work, goal, start + 1, rows - (count - 1 - f))
        if goal - work[end - 1] < work[end] - goal:
            end -= 1
        if sums[end] - sums[start] > cap:
            end = bisect_right(sums, sums[start] + cap, start, end) - 1
        aimed.append(max(end, start + 1, earliest[f + 1]))
    return _latest_cut(prefix, caps, [*aimed, rows])


def _work_prefix(prefix: Array, speeds: Array, caps: Array, scratch: Scratch) -> Array:
    """What to share out: the load, unless long rows or a lack of entries make its shares meaningless."""
    if caps.sum() < 1.5 * prefix[-1]:
        return prefix
    row_loads, work = loads_of(prefix, scratch), scratch.zeros(len(prefix))
    full = full_row_load(row_loads, speeds)
    for part in stretches(len(row_loads)):
        steps = np.minimum(row_loads[part], full) + 1 / len(prefix)
        steps[0] += work[part.start]
        work[part.start + 1 : part.stop + 1] = steps.cumsum()
    return work
