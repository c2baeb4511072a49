"""The contiguous cut with the least maximal load, by bisection over prefix sums.

`prefix[i]` is the load of the rows before row i, which is a CSR matrix's `indptr`. A cut is its `bounds`:
fragment f has the rows from `bounds[f]` up to `bounds[f + 1]`. With speeds, what is least is the latest
finish, a fragment's load over its speed.
"""

from bisect import bisect_left, bisect_right

import numpy as np

from peermv.arrays import Array

# Finishes this close count as equal, so that rounding can't hide one from the search.
TOLERANCE = 1e-13


def contiguous(prefix: Array, speeds: Array) -> Array:
    """The owner of each row. Every fragment gets one, however slow its peer."""
    bounds = _even_cut(prefix, speeds)
    best = _finish(prefix, bounds, speeds)
    too_soon = prefix[-1] / speeds.sum() * (1 - 2 * TOLERANCE)
    while (_caps(best * (1 - 2 * TOLERANCE), speeds) > _caps(too_soon, speeds)).any():
        trial = (too_soon + best) / 2
        found = _latest_cut(prefix, _caps(trial, speeds))
        if found is None:
            too_soon = trial
        else:
            bounds, best = found, _finish(prefix, found, speeds)
    return owners_of(bounds)


def owners_of(bounds: Array) -> Array:
    return np.repeat(np.arange(len(bounds) - 1, dtype=np.int32), np.diff(bounds))


def _caps(finish: float, speeds: Array) -> Array:
    return np.floor(speeds * (finish * (1 + TOLERANCE)))


def _finish(prefix: Array, bounds: Array, speeds: Array) -> float:
    return float((np.diff(prefix[bounds]) / speeds).max())


def _even_cut(prefix: Array, speeds: Array) -> Array:
    rows, steps = len(prefix) - 1, np.arange(len(speeds) + 1)
    shares = np.concatenate(([0], np.cumsum(speeds))) / speeds.sum()
    bounds = np.searchsorted(prefix, (shares * prefix[-1]).astype(prefix.dtype))
    bounds[-1] = rows
    return np.minimum(np.maximum.accumulate(bounds - steps), rows - len(speeds)) + steps


def _latest_cut(prefix: Array, caps: Array) -> Array | None:
    sums, limits = memoryview(prefix), caps.astype(np.int64).tolist()
    rows, count = len(prefix) - 1, len(caps)
    bounds = [0, *range(rows - count + 1, rows + 1)]
    f = 0
    while f < count:
        start = bounds[f]
        end = bisect_right(sums, sums[start] + limits[f], start, bounds[f + 1] + 1) - 1
        if end > start:
            bounds[f + 1] = end
            f += 1
        elif start <= f or f == 0:
            return None
        else:
            bounds[f] = min(start, bounds[f + 1]) - 1
            f -= 1
    return np.array(bounds) if bounds[-1] == rows else None
