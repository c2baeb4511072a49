"""Small operations on row loads and owner arrays that several methods share.

Given a `scratch` on disk, they keep their long results there, and work a stretch at a time.
"""

from functools import partial, reduce

import numpy as np

from peermv.arrays import Array
from peermv.matrices.limits import index_type
from peermv.scratch import IN_MEMORY, Scratch, each_stretch, put, stretches


def loads_of(prefix: Array, scratch: Scratch) -> Array:
    """The load of each row."""
    return scratch.computed(np.subtract, prefix[1:], prefix[:-1], dtype=prefix.dtype)


def owners_of(bounds: Array, scratch: Scratch = IN_MEMORY) -> Array:
    """The owner array of a contiguous cut."""
    owner, numbers = scratch.empty(int(bounds[-1]), np.int32), np.arange(len(bounds) - 1, dtype=np.int32)
    for part in stretches(len(owner)):
        owner[part] = numbers.repeat(np.diff(bounds.clip(part.start, part.stop)))
    return owner


def stable_order(keys: Array, scratch: Scratch = IN_MEMORY) -> Array:
    """A stable argsort of non-negative integers. On disk, few of them may be distinct."""
    if not scratch.on_disk:  # narrowed first, because NumPy radix-sorts short types
        return np.argsort(keys.astype(np.min_scalar_type(keys.max(initial=0))), kind="stable")
    values = reduce(np.union1d, each_stretch(np.unique, keys), keys[:0])
    counts = sum(each_stretch(lambda some: np.bincount(values.searchsorted(some), None, len(values)), keys))
    order, filled = scratch.empty(len(keys), index_type(len(keys))), np.cumsum(counts) - counts
    for part in stretches(len(keys)):
        ranks = values.searchsorted(keys[part])
        here = np.bincount(ranks, minlength=len(values))
        shifts = np.repeat(filled - (here.cumsum() - here), here)
        order[np.arange(len(ranks)) + shifts] = stable_order(ranks) + part.start
        filled += here
    return order


def in_own_order(owner: Array, order: Array, scratch: Scratch) -> Array:
    """The owners of the rows, from those of the rows `order`."""
    restored = scratch.empty(len(order), np.int32)
    put(restored, order, owner)
    return restored


def fragment_counts(owner: Array, count: int) -> Array:
    """How often each fragment occurs."""
    return reduce(np.add, each_stretch(partial(np.bincount, minlength=count), owner), np.zeros(count, int))


def fragment_loads(row_loads: Array, owner: Array, count: int) -> Array:
    parts = each_stretch(partial(np.bincount, minlength=count), owner, row_loads)
    return reduce(np.add, (part.astype(np.int64) for part in parts))


def latest_finish(row_loads: Array, owner: Array, speeds: Array) -> float:
    return float((fragment_loads(row_loads, owner, len(speeds)) / speeds).max())


def full_row_load(row_loads: Array, speeds: Array) -> int:
    """The load at which to clip the rows, so that one too long for any fragment counts as one full fragment.

    Shares of the clipped loads are what the other fragments can really get.
    """
    share = speeds.max() / speeds.sum()
    level = row_loads.sum() * share
    while row_loads.max() > max(level, 1):
        long = row_loads >= level
        room = 1 - np.count_nonzero(long) * share
        lower = row_loads.sum(where=~long) * share / room if room > 0 else level
        if lower >= level:
            break
        level = max(lower, 1)
        if level == 1:
            break
    return max(int(np.ceil(level)), 1)


def fill_empty_fragments(row_loads: Array, owner: Array, speeds: Array, scratch: Scratch = IN_MEMORY) -> None:
    """Give each fragment without a row one of the shortest rows that another can spare."""
    counts = fragment_counts(owner, len(speeds))
    empty = np.flatnonzero(counts == 0)
    if len(empty):
        # Each fragment keeps its longest row, so one of every fragment is the most that is passed over.
        spare = []
        for row in stable_order(row_loads, scratch)[: len(speeds)].tolist():
            counts[owner[row]] -= 1
            if counts[owner[row]]:
                spare.append(row)
        owner[spare[: len(empty)]] = empty[np.argsort(speeds[empty], kind="stable")]
