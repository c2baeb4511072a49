"""Rows in files, against SciPy's rows in memory."""

import numpy as np
import pytest
import scipy.sparse

from peermv.matrices import row_source, spool
from peermv.matrices.file_array import FileArray
from peermv.matrices.spool import SpooledRows, SpoolWriter, spooled


def assert_same(found, expected):
    assert found.shape == expected.shape
    assert found.dtype == expected.dtype
    for part in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(getattr(found, part), getattr(expected, part))


@pytest.mark.parametrize("longest_prefix", [1000, 40, 1])
@pytest.mark.parametrize("seed", range(3))
def test_spooled_rows_are_the_matrix(monkeypatch, seed, longest_prefix):
    monkeypatch.setattr(row_source, "_LONGEST_PREFIX", longest_prefix)
    monkeypatch.setattr("peermv.matrices.file_array.WINDOW_ITEMS", 64)
    monkeypatch.setattr("peermv.scratch.STRETCH_ENTRIES", 128)
    for module in (row_source, spool):
        monkeypatch.setattr(module, "BLOCK_ENTRIES", 50)
    monkeypatch.setattr(spool, "WINDOW_ITEMS", 64)
    monkeypatch.setattr(spool, "_REACH_ENTRIES", 8)
    rng = np.random.default_rng(seed)
    dense = np.triu(np.tril(rng.random((301, 290)) * (rng.random((301, 290)) < 0.2), 20), -20)
    dense[rng.random(301) < 0.3] = 0
    dense[rng.integers(301)] = 1
    A = scipy.sparse.csr_array(dense)
    source = spooled((A[start : start + 37] for start in range(0, 301, 37)), A.shape, A.dtype)

    assert_same(source.whole(), A)
    assert source.longest_row == 290
    np.testing.assert_array_equal(source.prefix, np.append(A.indptr[: -1 : source.stride], A.nnz))
    assert all(block.nnz <= 50 or block.shape[0] == 1 for _, block in source.blocks())
    rows, columns = source.sample()
    assert len(rows) == row_source.SAMPLED_ENTRIES
    assert dense[rows, columns].all()
    for _ in range(10):
        ids = np.flatnonzero(rng.random(301) < rng.random() ** 3).astype(np.int32)
        assert_same(source.rows(ids), A[ids])
        span = slice(*sorted(rng.integers(302, size=2).tolist()))
        assert_same(source.rows(span), A[span])
        used = A[span].indices
        assert source.reach(span) == (slice(used.min(), used.max() + 1) if len(used) else slice(0, 0))


def test_a_complex_block_widens_the_earlier_ones():
    blocks = [scipy.sparse.csr_array(np.array([row])) for row in ([1.5, 0], [0, 2j], [3.0, 0])]
    source = spooled(blocks, (3, 2), blocks[0].dtype)
    np.testing.assert_array_equal(source.whole().toarray(), [[1.5, 0], [0, 2j], [3, 0]])


def test_rows_past_two_to_the_31(monkeypatch):
    monkeypatch.setattr(row_source, "_LONGEST_PREFIX", 2**12)
    size, ids = 2**33 + 5, np.array([0, 2**31 - 1, 2**31, 2**33 + 4])
    writer = SpoolWriter((size, size), float)
    writer.add(ids, np.arange(5), ids[::-1], np.arange(1.0, 5))
    source = writer.finish()
    picked = source.rows(ids)
    assert (picked.indices.tolist(), picked.data.tolist()) == (ids[::-1].tolist(), [1, 2, 3, 4])
    assert source.rows(slice(2**31 - 2, 2**31 + 2)).indptr.tolist() == [0, 0, 1, 2, 2]
    assert source.reach(slice(1, 2**32)) == slice(2**31 - 1, 2**31 + 1)
    assert set(source.sample()[0].tolist()) == set(ids.tolist())


def test_entries_past_two_to_the_31():
    """The first row's entries are a hole in the files."""
    skipped = 2**31 + 7
    prefix, indices, values = FileArray(np.int64), FileArray(np.int32), FileArray(float)
    prefix.append(np.array([0, skipped, skipped + 2, skipped + 3]))
    indices.write(skipped, np.array([1, 4, 2]))
    values.write(skipped, np.array([5.0, 6, 7]))
    source = SpooledRows((3, 5), prefix, indices, values)
    for picked in (slice(1, 3), np.array([1, 2], np.int32)):
        np.testing.assert_array_equal(source.rows(picked).toarray(), [[0, 5, 0, 0, 6], [0, 0, 7, 0, 0]])
    assert (source.nnz, source.block_end(0), source.block_end(1)) == (skipped + 3, 1, 3)
