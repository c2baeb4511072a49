"""Counting more numbers than memory holds: sorted runs go to disk, and come back a range at a time."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
from numpy.typing import DTypeLike

from peermv.arrays import Array
from peermv.scratch import NoDiskError, Scratch, count_touched, mapped, scratch_file

RUN_KEYS = 2**20
_MARKS_A_RUN = 1024


def laid_end_to_end(parts: Iterable[Array], dtype: DTypeLike, scratch: Scratch) -> Array:
    """All `parts` in one array, which is on disk unless it is short."""
    parts, held, length = iter(parts), [np.empty(0, dtype)], 0
    for part in parts:
        held.append(part)
        length += len(part)
        if scratch.on_disk and length >= RUN_KEYS // 4:
            break
    else:
        return np.concatenate(held, dtype=dtype)
    length = 0
    with scratch_file() as file:
        for part in chain(held, parts):
            length += len(part)
            left = np.ascontiguousarray(part, dtype).view(np.uint8)
            try:
                while len(left):
                    left = left[file.write(left.data) :]
            except OSError as error:
                raise NoDiskError("Counting a cut's traffic", length * np.dtype(dtype).itemsize) from error
        return mapped(file, (length,), dtype)


def tally(parts: Iterable[Array], scratch: Scratch) -> Iterator[tuple[Array, Array]]:
    """The distinct 64-bit keys of all `parts`, ascending, and how often each occurs, in bounded batches."""
    ends, marks, spacing = [0], [np.empty(0, np.int64)], max(1, RUN_KEYS // _MARKS_A_RUN)

    def sorted_runs() -> Iterator[Array]:
        for run in _gathered(parts):
            run.sort()
            ends.append(ends[-1] + len(run))
            marks.append(run[::spacing].copy())
            yield run

    runs = np.split(laid_end_to_end(sorted_runs(), np.int64, scratch), ends[1:-1])
    limits = np.unique(np.sort(np.concatenate(marks))[_MARKS_A_RUN::_MARKS_A_RUN])
    places = []
    for run in runs:
        places.append(np.concatenate(([0], run.searchsorted(limits), [len(run)])))
        count_touched(run.nbytes)
    for batch in range(len(limits) + 1):
        keys = np.concatenate([run[at[batch] : at[batch + 1]] for run, at in zip(runs, places, strict=True)])
        count_touched(keys.nbytes)
        if len(keys):
            yield np.unique(keys, return_counts=True)


def _gathered(parts: Iterable[Array]) -> Iterator[Array]:
    held, length = [np.empty(0, np.int64)], 0
    for part in parts:
        held.append(part)
        length += len(part)
        if length >= RUN_KEYS:
            yield np.concatenate(held)
            held, length = held[:1], 0
    yield np.concatenate(held)
