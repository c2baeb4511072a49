"""Small matrices for the partitioning tests."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import scipy.sparse
from hypothesis import strategies as st

from peermv.matrices.row_source import RowsInMemory


def with_loads(loads):
    """A matrix whose rows have these loads."""
    indptr = np.concatenate(([0], np.cumsum(loads)))
    indices = np.arange(indptr[-1]) - np.repeat(indptr[:-1], loads)
    return scipy.sparse.csr_array((np.ones(indptr[-1]), indices, indptr), shape=(len(loads), max(*loads, 1)))


def scattered(rows, columns, density, seed=0):
    return scipy.sparse.csr_array((np.random.default_rng(seed).random((rows, columns)) < density) * 1.0)


def shuffled(A, seed=0):
    order = np.random.default_rng(seed).permutation(A.shape[0])
    return A[order][:, order].sorted_indices()


def one_full_row(rows):
    dense = np.eye(rows)
    dense[rows // 3] = 1
    return scipy.sparse.csr_array(dense)


ODD = {
    "all zero": scipy.sparse.csr_array((12, 12)),
    "empty rows": with_loads([0, 0, 3, 0, 12, 1, 0, 0, 2, 2, 0, 0]),
    "one full row": one_full_row(12),
    "only a full row": with_loads([0] * 5 + [12] + [0] * 6),
    "one full column": scipy.sparse.csr_array(one_full_row(12).T),
    "tall": scattered(12, 3, 0.5),
    "wide": scattered(12, 40, 0.2),
}


@st.composite
def requests(draw, most_rows=40):
    """Row loads, a fragment count, and a speed for each fragment."""
    load = st.one_of(st.integers(0, 3), st.integers(0, 60))
    rows = draw(st.integers(1, most_rows))
    loads = draw(st.lists(load, min_size=rows, max_size=rows))
    count = draw(st.integers(1, min(rows, 8)))
    speeds = draw(st.lists(st.sampled_from([0.1, 1, 1, 2, 3, 7.7]), min_size=count, max_size=count))
    return loads, count, speeds


class Streamed(RowsInMemory):
    """A source that passes for too large to hold. It counts the entries that are read."""

    fits_whole = False

    def __init__(self, matrix, block_rows, stride=1):
        super().__init__(matrix)
        self.block_rows, self.stride, self.entries_read = block_rows, stride, 0
        self.longest_row = int(np.diff(matrix.indptr).max())
        self.prefix = np.append(matrix.indptr[:-1:stride], matrix.indptr[-1])

    def rows(self, picked):
        block = super().rows(picked)
        self.entries_read += block.nnz
        return block

    def block_end(self, start):
        return min((start // self.block_rows + 1) * self.block_rows, self.shape[0])

    def whole(self):
        raise AssertionError("the whole matrix was read")


@contextmanager
def in_short_stretches(length=7):
    """Small arrays then take the paths of long ones."""
    with (
        patch("peermv.scratch.STRETCH_ENTRIES", length),
        patch("peermv.partitioning.tally.RUN_KEYS", 4 * length),
        patch("peermv.partitioning.tally._MARKS_A_RUN", 4),
    ):
        yield
