"""Small operations on row loads and owner arrays that several methods share."""

import numpy as np

from peermv.arrays import Array


def owners_of(bounds: Array) -> Array:
    """The owner array of a contiguous cut."""
    return np.repeat(np.arange(len(bounds) - 1, dtype=np.int32), np.diff(bounds))


def stable_order(keys: Array) -> Array:
    """A stable argsort of non-negative integers, narrowed first because NumPy radix-sorts short types."""
    return np.argsort(keys.astype(np.min_scalar_type(keys.max(initial=0))), kind="stable")


def fragment_loads(row_loads: Array, owner: Array, count: int) -> Array:
    return np.bincount(owner, row_loads, count).astype(np.int64)


def latest_finish(row_loads: Array, owner: Array, speeds: Array) -> float:
    return float((fragment_loads(row_loads, owner, len(speeds)) / speeds).max())


def clip_long_rows(row_loads: Array, speeds: Array) -> Array:
    """Row loads in which a row too long for any fragment counts as exactly one full fragment.

    Shares of these loads are what the other fragments can really get.
    """
    share = speeds.max() / speeds.sum()
    level = row_loads.sum() * share
    while row_loads.max() > max(level, 1):
        long = row_loads >= level
        room = 1 - np.count_nonzero(long) * share
        lower = row_loads[~long].sum() * share / room if room > 0 else level
        if lower >= level:
            break
        level = max(lower, 1)
        if level == 1:
            break
    return np.minimum(row_loads, max(int(np.ceil(level)), 1))


def fill_empty_fragments(row_loads: Array, owner: Array, speeds: Array) -> None:
    """Give each fragment without a row one of the shortest rows that another can spare."""
    empty = np.flatnonzero(np.bincount(owner, minlength=len(speeds)) == 0)
    if len(empty):
        longest_first = stable_order(row_loads)[::-1]
        _, kept = np.unique(owner[longest_first], return_index=True)
        spare = np.delete(longest_first, kept)[::-1]
        owner[spare[: len(empty)]] = empty[np.argsort(speeds[empty], kind="stable")]
