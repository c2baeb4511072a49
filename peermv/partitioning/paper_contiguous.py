"""The paper's three contiguous fragmentations: `fsnr`, `gfsnr` and `fsnz`.

Each returns its bounds. Those and `prefix` mean what they do in `contiguous`.
"""

from bisect import bisect_right

import numpy as np

from peermv.arrays import Array


def fsnr(rows: int, count: int) -> Array:
    """Same number of rows: with rows = q * count + p, the first p fragments get q + 1 and the rest q."""
    q, p = divmod(rows, count)
    return _bounds_of(q + (np.arange(count) < p))


def gfsnr(prefix: Array, count: int, seed: int, nit: int) -> Array:
    """The sizes of `fsnr` with the longer fragments drawn at random, then boundary moves that keep them."""
    q, p = divmod(len(prefix) - 1, count)
    longer = np.random.default_rng(seed).permutation(count) < p
    bounds = _bounds_of(q + longer)
    _move_boundaries(prefix, bounds, nit, fewest_rows=q, most_rows=q + 1)
    return bounds


def fsnz(prefix: Array, count: int, nit: int) -> Array:
    """Same number of nonzeros: fill each fragment to the mean load, then boundary moves.

    A fragment takes the row that passes the mean if that brings it nearer to a fair part of the load
    still unassigned.
    """
    sums, rows, total = prefix.data, len(prefix) - 1, int(prefix[-1])
    target = -(-total // count)
    starts = [0]
    for later in range(count - 1, 0, -1):
        start = starts[-1]
        end = bisect_right(sums, sums[start] + target, start) - 1
        fair_load = (total - sums[start]) / (later + 1)
        if end < rows and sums[end + 1] - sums[start] - fair_load < fair_load - (sums[end] - sums[start]):
            end += 1
        starts.append(min(max(end, start + 1), rows - later))
    bounds = np.array([*starts, rows])
    _move_boundaries(prefix, bounds, nit, fewest_rows=1, most_rows=rows)
    return bounds


def _bounds_of(sizes: Array) -> Array:
    return np.concatenate(([0], np.cumsum(sizes)))


def _move_boundaries(prefix: Array, bounds: Array, nit: int, *, fewest_rows: int, most_rows: int) -> None:
    """Make the boundary move that lowers AIMF most, until none does or `nit` are made.

    The heaviest fragment gives an end row to its neighbour if the maximal load doesn't rise, or the
    lightest takes one if the minimal load doesn't fall.
    """
    loads = np.diff(prefix[bounds]).astype(np.int64)

    def allowed(giver: int, taker: int) -> bool:
        return bool(
            min(giver, taker) >= 0
            and max(giver, taker) < len(loads)
            and bounds[giver + 1] - bounds[giver] > fewest_rows
            and bounds[taker + 1] - bounds[taker] < most_rows
        )

    def move(giver: int, taker: int) -> None:
        bounds[max(giver, taker)] += giver - taker
        for fragment in (giver, taker):
            loads[fragment] = prefix[bounds[fragment + 1]] - prefix[bounds[fragment]]

    for _ in range(nit):
        heaviest, lightest = int(loads.argmax()), int(loads.argmin())
        most, least = loads[heaviest], loads[lightest]
        best, best_aimf = None, most - least
        gives = [(heaviest, heaviest - 1), (heaviest, heaviest + 1)]
        takes = [(lightest - 1, lightest), (lightest + 1, lightest)]
        for giver, taker in gives + takes:
            if allowed(giver, taker):
                move(giver, taker)
                high, low = loads.max(), loads.min()
                move(taker, giver)
                if high <= most and low >= least and high - low < best_aimf:
                    best, best_aimf = (giver, taker), high - low
        if best is None:
            return
        move(*best)
