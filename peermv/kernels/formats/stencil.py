"""Runs of rows that repeat one pattern: the same values at the same offsets from the diagonal.

A matrix of constant coefficients on a grid shrinks to a few patterns, and its product moves only x and out.
"""

from typing import Any

import numpy as np

from peermv.arrays import Array, Csr
from peermv.jit import kernel
from peermv.kernels import lanes
from peermv.kernels.storage import FormatPlan, Stored, as_unsigned, predict_product, unsigned

_WIDE, _NARROW = lanes.width(16), lanes.width(4)
_MAX_RUN_ROWS = 4096  # a run goes to one thread
_RECENT_PATTERNS = 1021


def plan(block: Csr) -> FormatPlan:
    rows = block.shape[0]
    starts, models = np.empty(rows + 1, block.indices.dtype), np.empty(rows, block.indices.dtype)
    recent = np.full(_RECENT_PATTERNS, -1)
    runs = _find_runs(block.indptr, block.indices, block.data, recent, starts, models)
    starts, models = starts[: runs + 1].copy(), models[:runs].copy()
    lengths, heights = block.indptr[models + 1] - block.indptr[models], np.diff(starts).astype(np.int64)
    is_model = models == starts[:-1]
    entries = int(lengths[is_model].sum())
    nbytes = entries * (block.dtype.itemsize + starts.itemsize) + 3 * starts.nbytes
    entry_ns = np.select([heights >= len(_WIDE), heights >= len(_NARROW)], [0.1, 0.3], 0.7)
    work_ns = np.append(0, (heights * (0.2 + lengths * entry_ns) + 3).cumsum())

    def convert() -> Stored:
        model_rows = models[is_model]
        patterns = block[model_rows]
        offsets = (patterns.indices - np.repeat(model_rows, lengths[is_model])).astype(starts.dtype)
        pattern_of_run = np.searchsorted(model_rows, models)
        indices = (pattern_of_run, patterns.indptr)
        arguments = (starts, *(as_unsigned(index.astype(starts.dtype)) for index in indices))
        return Stored(_multiply, (*arguments, offsets, patterns.data), work_ns, transposed=_spread)

    return FormatPlan(nbytes, predict_product(block, nbytes, float(work_ns[-1])), convert)


@kernel()
def _find_runs(
    row_starts: Array, columns: Array, values: Array, recent: Array, starts: Array, models: Array
) -> int:
    """Fill in each run's first row and its model: the earliest row remembered to have its pattern."""

    def repeats(row: int, model: int) -> bool:
        start, model_start = row_starts[unsigned(row)], row_starts[unsigned(model)]
        length = row_starts[unsigned(row + 1)] - start
        if length != row_starts[unsigned(model + 1)] - model_start:
            return False
        for k in range(length):
            here, there = unsigned(start + k), unsigned(model_start + k)
            if columns[here] - columns[there] != row - model or values[here] != values[there]:
                return False
        return True

    rows = len(row_starts) - 1
    runs = first = 0
    for row in range(rows):
        if 0 < row - first < _MAX_RUN_ROWS and repeats(row, first):
            continue
        digest = 0
        for k in range(row_starts[row], row_starts[row + 1]):
            digest = (digest * 31 + columns[unsigned(k)] - row + 1) & 0xFFFFFFFF
        slot = digest % _RECENT_PATTERNS
        if recent[slot] < 0 or not repeats(row, recent[slot]):
            recent[slot] = row
        starts[runs] = first = row
        models[runs] = recent[slot]
        runs += 1
    starts[runs] = rows
    return runs


@lanes.lanes_kernel
def _multiply(
    first: int,
    last: int,
    starts: Array,
    pattern_of_run: Array,
    pattern_starts: Array,
    offsets: Array,
    values: Array,
    x: Array,
    out: Array,
) -> None:
    def in_strips(width: lanes.Width, top: int, bottom: int, begin: int, end: int) -> None:
        for strip in range(top, bottom, len(width)):
            row = min(strip, bottom - len(width))  # the last strip overlaps the one before it
            sums = lanes.zeros(out, width)
            for k in range(begin, end):
                sums = lanes.add_scaled(sums, values[k], x, row + offsets[k])
            lanes.store(sums, out, row)

    zero: Any = out.dtype.type(0)
    for run in range(first, last):
        top, bottom = starts[unsigned(run)], starts[unsigned(run + 1)]
        pattern = pattern_of_run[unsigned(run)]
        begin, end = pattern_starts[pattern], pattern_starts[pattern + unsigned(1)]
        if bottom - top >= len(_WIDE):
            in_strips(_WIDE, top, bottom, begin, end)
        elif bottom - top >= len(_NARROW):
            in_strips(_NARROW, top, bottom, begin, end)
        else:
            for row in range(top, bottom):
                total = zero
                for k in range(begin, end):
                    total += values[k] * x[unsigned(row + offsets[k])]
                out[unsigned(row)] = total


@lanes.lanes_kernel
def _spread(
    starts: Array,
    pattern_of_run: Array,
    pattern_starts: Array,
    offsets: Array,
    values: Array,
    y: Array,
    out: Array,
) -> None:
    for run in range(len(pattern_of_run) if len(y) else 0):
        top, bottom = starts[unsigned(run)], starts[unsigned(run + 1)]
        pattern = pattern_of_run[unsigned(run)]
        for k in range(pattern_starts[pattern], pattern_starts[pattern + unsigned(1)]):
            value, offset = values[k], offsets[k]
            for row in range(top, bottom):
                out[unsigned(row + offset)] += value * y[unsigned(row)]
