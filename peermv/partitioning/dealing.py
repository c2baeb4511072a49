"""Deal rows out in order, each to the fragment that is lightest at that moment."""

from heapq import heapreplace

import numpy as np

from peermv.arrays import Array
from peermv.scratch import stretches

ROUNDS_PER_TRIAL = 8
ROWS_PER_HEAP_SPELL = 16384


def deal(row_loads: Array, loads: Array, owner: Array) -> None:
    """Fill in the `owner` of each row, given the fragments' `loads` so far. Ties go to the lowest fragment.

    Many fragments and similar rows let whole rounds be dealt at once. A heap takes over where rounds
    come out short, and gives the same answer.
    """
    # A key holds a fragment's load and its number, and sorts by both.
    keys = loads.astype(np.int64) * len(loads) + np.arange(len(loads))
    for part in stretches(len(row_loads)):
        owner[part] = _deal_stretch(row_loads[part], keys)


def _deal_stretch(row_loads: Array, keys: Array) -> Array:
    count, rows = len(keys), len(row_loads)
    steps = row_loads.astype(np.int64)
    steps *= count
    chosen = np.empty(rows, dtype=np.int64)
    round_cost_rows = 32 + count // 16
    done = 0
    while done < rows:
        trial_start = done
        for _ in range(ROUNDS_PER_TRIAL):
            if done < rows:
                done += _deal_round(keys, steps[done : done + count], chosen[done:])
        if done - trial_start < ROUNDS_PER_TRIAL * round_cost_rows:
            done += _deal_singly(keys, steps[done : done + ROWS_PER_HEAP_SPELL + count], chosen[done:])
    chosen %= count
    return chosen


def _deal_round(keys: Array, steps: Array, chosen: Array) -> int:
    """Row i goes to the i-th lightest fragment, for as long as none that was served is lighter still."""
    keys.sort()
    raised = keys[: len(steps)] + steps
    (overtaken,) = (np.minimum.accumulate(raised)[:-1] < keys[1 : len(steps)]).nonzero()
    served = int(overtaken[0]) + 1 if len(overtaken) else len(steps)
    chosen[:served] = keys[:served]
    keys[:served] = raised[:served]
    return served


def _deal_singly(keys: Array, steps: Array, chosen: Array) -> int:
    heap = np.sort(keys).tolist()
    chosen[: len(steps)] = [heapreplace(heap, heap[0] + step) for step in steps.tolist()]
    keys[:] = heap
    return len(steps)
