"""Sliced ELLPACK with 16-bit indices and no padding.

The block is cut into windows of rows and panels of columns, so that an index within either fits 16 bits and
a panel of x stays in the cache. The part of a row in one panel is a piece. A window's pieces of one panel
and one length form a group, stored in slices of four pieces with their entries interleaved. Loops over a
group have a fixed length, so the processor predicts them, which it can't do for the rows of CSR.
"""

from typing import Any, NamedTuple

import numpy as np

from peermv.arrays import Array, Csr
from peermv.jit import kernel
from peermv.kernels import lanes
from peermv.kernels.storage import FormatPlan, Stored, predict_product, unsigned

_SLICE = 4
_MAX_PIECE = 128
_GROUP_BYTES = 40
_AHEAD = 512  # entries between the one being prefetched and the one being read


class _Shape(NamedTuple):
    """How many rows are sorted together, and how wide a panel of columns is."""

    window_rows: int  # a power of two
    panel_bits: int
    piece_ns: float = 1.4  # to add a piece's sum to its row


# Entries near each other: sorting only a few rows keeps their part of x in the first-level cache.
_LOCAL = _Shape(512, 16)
# Entries anywhere: a panel of x and a window of out share the second-level cache.
_SCATTERED = _Shape(65536, 14)
# So many entries that both repay being loaded into the first-level cache, for every window and panel.
_CROWDED = _Shape(4096, 12, piece_ns=0.5)
_CROWD = 1500  # entries in a window and a panel, on average


def plan(block: Csr, threads: int = 1, *, adding: bool = False) -> FormatPlan:
    """With `adding`, the kernel adds to `out`."""
    columns = block.shape[1]
    (window_rows, panel_bits, piece_ns), origins = _windows(block, threads)
    keys_per_window = ((columns >> panel_bits) + 2) * _MAX_PIECE
    piece_groups = np.empty(block.nnz, block.indices.dtype)
    keys, counts = np.empty((2, min(block.nnz, len(origins) * keys_per_window)), np.int64)
    group_by_key = np.full(keys_per_window, -1)
    pieces, groups = _find_groups(
        block.indptr,
        block.indices,
        window_rows,
        panel_bits,
        origins,
        group_by_key,
        piece_groups,
        keys,
        counts,
    )
    piece_groups, keys, counts = piece_groups[:pieces], keys[:groups], counts[:groups]
    # A graph without weights needs its one value only once.
    uniform = block.nnz > 0 and all((part == block.data[0]).all() for part in (block.data[:64], block.data))
    value_count = _SLICE if uniform else block.nnz
    nbytes = value_count * block.dtype.itemsize + 2 * (block.nnz + pieces)
    nbytes += _GROUP_BYTES * groups + 8 * (len(origins) + 1)

    def convert() -> Stored:
        order = np.argsort(keys)
        windows, key = np.divmod(keys[order], keys_per_window)
        panels, lengths, sizes = key // _MAX_PIECE, key % _MAX_PIECE + 1, counts[order]
        entries_before = np.append(0, (lengths * sizes).cumsum())
        lefts = origins[windows] + (panels << panel_bits)
        table = np.stack([lefts, lengths, sizes, sizes.cumsum() - sizes, entries_before[:-1]], axis=1)
        piece_rows, piece_columns = np.empty(pieces, np.uint16), np.empty(block.nnz, np.uint16)
        values = np.full(_SLICE, block.data[0]) if uniform else np.empty_like(block.data)
        stored = (table, piece_rows, piece_columns, values, int(not uniform))
        sorted_group, filled = np.argsort(order), np.zeros(groups, np.int64)
        _fill(
            block.indptr, block.indices, block.data, window_rows, piece_groups, sorted_group, filled, *stored
        )
        first_groups = np.searchsorted(windows, np.arange(len(origins) + 1))
        arguments = (adding, window_rows, first_groups, *stored)
        return Stored(_multiply, arguments, entries_before[first_groups], transposed=_spread)

    return FormatPlan(
        nbytes, predict_product(block, nbytes, 0.5 * block.nnz + piece_ns * pieces + 10 * groups), convert
    )


def _windows(block: Csr, threads: int) -> tuple[_Shape, Array]:
    """The shape, and for each window the column, at most 0, where its first panel begins."""
    rows = block.shape[0]
    most_rows = rows if threads == 1 else rows // (4 * threads)  # a window goes to one thread

    def fitted(shape: _Shape) -> _Shape:
        return shape._replace(window_rows=min(shape.window_rows, 1 << max(most_rows, 32).bit_length()))

    is_crowded = (
        int(block.nnz) * _CROWDED.window_rows << _CROWDED.panel_bits
    ) >= _CROWD * rows * block.shape[1]
    local, scattered = fitted(_LOCAL), fitted(_CROWDED if is_crowded else _SCATTERED)
    if block.nnz:
        bounds = block.indptr[np.append(np.arange(0, rows, local.window_rows), rows)]
        places = np.linspace(bounds[:-1], bounds[1:], 15, endpoint=False, dtype=np.int64)
        low, median, high = np.sort(block.indices[places.clip(max=block.nnz - 1)], axis=0)[3::4]
        if np.median(high - low) < 8192:
            panel = 1 << local.panel_bits
            centred_left = np.maximum(median.astype(np.int64) - panel // 2, 0)
            return local, centred_left % -panel
    return scattered, np.zeros(len(range(0, rows, scattered.window_rows)), np.int64)


@kernel()
def _find_groups(
    starts: Array,
    columns: Array,
    window_rows: int,
    panel_bits: int,
    origins: Array,
    group_by_key: Array,
    piece_groups: Array,
    keys: Array,
    counts: Array,
) -> tuple[int, int]:
    """Number the groups as they appear. A group's key orders it by window, panel and length."""
    pieces = groups = 0
    for window in range(len(origins)):
        first_group, origin = groups, origins[window]
        for row in range(window * window_rows, min((window + 1) * window_rows, len(starts) - 1)):
            start, row_end = np.int64(starts[row]), np.int64(starts[row + 1])
            while start < row_end:
                panel = (columns[unsigned(start)] - origin) >> panel_bits
                right = origin + ((panel + 1) << panel_bits)
                end = min(row_end, start + _MAX_PIECE)
                if columns[unsigned(end - 1)] >= right:
                    end = start + 1
                    while columns[unsigned(end)] < right:
                        end += 1
                key = panel * _MAX_PIECE + end - start - 1
                group = group_by_key[unsigned(key)]
                if group < first_group:
                    group_by_key[key] = group = groups
                    keys[group] = window * len(group_by_key) + key
                    counts[group] = 0
                    groups += 1
                counts[unsigned(group)] += 1
                piece_groups[unsigned(pieces)] = group
                pieces += 1
                start = end
    return pieces, groups


@kernel()
def _fill(
    starts: Array,
    columns: Array,
    entries: Array,
    window_rows: int,
    piece_groups: Array,
    sorted_group: Array,
    filled: Array,
    table: Array,
    piece_rows: Array,
    piece_columns: Array,
    values: Array,
    value_step: int,
) -> None:
    piece = k = 0
    for row in range(len(starts) - 1):
        while k < starts[row + 1]:
            group = unsigned(sorted_group[unsigned(piece_groups[unsigned(piece)])])
            left, length, size = table[group, 0], table[group, 1], table[group, 2]
            rank = filled[group]
            filled[group] += 1
            piece_rows[unsigned(table[group, 3] + rank)] = row & (window_rows - 1)
            # The pieces that don't fill a last slice lie end to end.
            lane, stride = (rank % _SLICE, _SLICE) if rank < size - size % _SLICE else (0, 1)
            place = table[group, 4] + (rank - lane) * length + lane
            for _ in range(length):
                piece_columns[unsigned(place)] = columns[unsigned(k)] - left
                if value_step:
                    values[unsigned(place)] = entries[unsigned(k)]
                place += stride
                k += 1
            piece += 1


@lanes.lanes_kernel
def _multiply(
    first: int,
    last: int,
    adding: bool,
    window_rows: int,
    first_groups: Array,
    table: Array,
    rows: Array,
    columns: Array,
    values: Array,
    value_step: int,
    x: Array,
    out: Array,
) -> None:
    zero: Any = out.dtype.type(0)
    for window in range(first, last):
        top = window * window_rows
        if not adding:
            for row in range(top, min(top + window_rows, len(out))):
                out[unsigned(row)] = zero
        for group in range(first_groups[window], first_groups[window + 1]):
            left, length, size = table[group, 0], table[group, 1], table[group, 2]
            piece, k = table[group, 3], table[group, 4]
            v = k * value_step
            for _ in range(size // _SLICE):
                sum0 = sum1 = sum2 = sum3 = zero
                for _ in range(length):
                    lanes.prefetch(values, v + _AHEAD)
                    lanes.prefetch(columns, k + _AHEAD)
                    sum0 += values[unsigned(v)] * x[unsigned(left + columns[unsigned(k)])]
                    sum1 += values[unsigned(v + 1)] * x[unsigned(left + columns[unsigned(k + 1)])]
                    sum2 += values[unsigned(v + 2)] * x[unsigned(left + columns[unsigned(k + 2)])]
                    sum3 += values[unsigned(v + 3)] * x[unsigned(left + columns[unsigned(k + 3)])]
                    k += _SLICE
                    v += _SLICE * value_step
                out[unsigned(top + rows[unsigned(piece)])] += sum0
                out[unsigned(top + rows[unsigned(piece + 1)])] += sum1
                out[unsigned(top + rows[unsigned(piece + 2)])] += sum2
                out[unsigned(top + rows[unsigned(piece + 3)])] += sum3
                piece += _SLICE
            for _ in range(size % _SLICE):
                total = zero
                for _ in range(length):
                    total += values[unsigned(v)] * x[unsigned(left + columns[unsigned(k)])]
                    k += 1
                    v += value_step
                out[unsigned(top + rows[unsigned(piece)])] += total
                piece += 1


@lanes.lanes_kernel
def _spread(
    adding: bool,
    window_rows: int,
    first_groups: Array,
    table: Array,
    rows: Array,
    columns: Array,
    values: Array,
    value_step: int,
    y: Array,
    out: Array,
) -> None:
    for window in range(len(first_groups) - 1 if len(y) else 0):
        own = y[window * window_rows :]
        for group in range(first_groups[window], first_groups[window + 1]):
            panel, length, size = table[group, 0], table[group, 1], table[group, 2]
            piece, k = table[group, 3], table[group, 4]
            v = k * value_step
            for _ in range(size // _SLICE):
                y0, y1 = own[rows[unsigned(piece)]], own[rows[unsigned(piece + 1)]]
                y2, y3 = own[rows[unsigned(piece + 2)]], own[rows[unsigned(piece + 3)]]
                for _ in range(length):
                    lanes.prefetch(values, v + _AHEAD)
                    lanes.prefetch(columns, k + _AHEAD)
                    term0, term1 = values[unsigned(v)] * y0, values[unsigned(v + 1)] * y1
                    term2, term3 = values[unsigned(v + 2)] * y2, values[unsigned(v + 3)] * y3
                    at0, at1 = panel + columns[unsigned(k)], panel + columns[unsigned(k + 1)]
                    at2, at3 = panel + columns[unsigned(k + 2)], panel + columns[unsigned(k + 3)]
                    out[unsigned(at0)] += term0
                    out[unsigned(at1)] += term1
                    out[unsigned(at2)] += term2
                    out[unsigned(at3)] += term3
                    k += _SLICE
                    v += _SLICE * value_step
                piece += _SLICE
            for _ in range(size % _SLICE):
                factor = own[rows[unsigned(piece)]]
                for _ in range(length):
                    out[unsigned(panel + columns[unsigned(k)])] += values[unsigned(v)] * factor
                    k += 1
                    v += value_step
                piece += 1
