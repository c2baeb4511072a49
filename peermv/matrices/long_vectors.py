"""Blocks of vectors that may be too long to hold: where a reader puts them, and how it walks along them."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from peermv.arrays import Array
from peermv.matrices.limits import require_room_for_block
from peermv.matrices.row_source import RowSource
from peermv.matrices.sources import Source
from peermv.scratch import IN_MEMORY, ON_DISK, Scratch, count_touched, require_disk, stretches

HELD_VALUES = 2**20
_PAGE_VALUES = 512  # however wide a row is, one of its values touches one page


def scratch_for(source: Source, values: int) -> Scratch:
    return ON_DISK if source.may_spool and values > HELD_VALUES else IN_MEMORY


def new_block(source: Source, shape: tuple[int, int], dtype: DTypeLike) -> Array:
    """Zeros, or a refusal if there is no room for them."""
    scratch, size = scratch_for(source, math.prod(shape)), math.prod(shape)
    if scratch.on_disk:
        require_disk(size * np.dtype(dtype).itemsize, f"A block of {shape[0]:,} × {shape[1]:,} values")
    else:
        require_room_for_block(*shape)
    return scratch.zeros(shape, dtype)


def fill(block: Array, start: int, values: Array, *, by_columns: bool = False) -> None:
    """Store a file's values, from its `start`-th on, in a C-contiguous block."""
    if not by_columns:
        block.reshape(-1)[start : start + len(values)] = values
        count_touched(values.nbytes)
        return
    for part in stretches(len(values), min(math.prod(block.shape[1:]), _PAGE_VALUES)):
        block.T.flat[start + part.start : start + part.stop] = values[part]


def down_the_columns(block: Array) -> Iterator[Array]:
    for column in block.T:
        for rows in stretches(len(block), block.shape[1]):
            yield column[rows]


def densify(matrix: RowSource, block: Array) -> Array:
    for rows in stretches(*block.shape):
        block[rows] = matrix.rows(rows).toarray()
    return block


def first_row_not_finite(array: Array) -> int | None:
    for rows in stretches(len(array), math.prod(array.shape[1:])):
        if not (finite := np.isfinite(array[rows])).all():
            return int(rows.start + np.unravel_index(finite.argmin(), finite.shape)[0])
    return None
