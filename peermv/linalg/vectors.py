"""Making a peer's vectors."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from peermv.arrays import SPLITMIX64_ROUNDS, Array
from peermv.scratch import put, stretches

_LINE_ENTRIES = 8
_STAGGER_ENTRIES = 72
_TILES_A_STRETCH = 32  # a tile of a block stays in the cache while its columns are copied


def zero_vectors(count: int, rows: int, dtype: DTypeLike) -> Array:
    """`count` vectors as the rows of one allocation, offset so that they don't share cache sets."""
    stride = -(-rows // _LINE_ENTRIES) * _LINE_ENTRIES + _STAGGER_ENTRIES
    return np.zeros((count, stride), dtype)[:, :rows]


def as_block(vectors: Sequence[Array], out: Array) -> Array:
    """Copy each vector into a column of `out`."""
    if len(vectors) == 1:
        put(out[:, 0], slice(None), vectors[0])
        return out
    for rows in stretches(len(out), _TILES_A_STRETCH * len(vectors)):
        out[rows] = np.array([vector[rows] for vector in vectors]).T
    return out


def as_columns(block: Array, out: Array) -> Array:
    """Copy each column of `block` into a row of `out`."""
    for rows in stretches(len(block), _TILES_A_STRETCH * len(out)):
        out[:, rows] = block[rows].T
    return out


def random_vector(row_ids: Array, seed: int, number: int) -> Array:
    """Uniform in [-1, 1). An entry is a hash of its row, so the vector is the same under any partition."""
    bits = row_ids.astype(np.uint64) + np.uint64(1)
    for key in (seed, number):
        bits *= np.uint64(0x9E3779B97F4A7C15)
        bits += np.uint64(key)
        for shift, factor in SPLITMIX64_ROUNDS:
            bits ^= bits >> np.uint64(shift)
            bits *= np.uint64(factor)
    return (bits >> np.uint64(11)) * 2.0**-52 - 1.0
