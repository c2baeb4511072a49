"""The facts of a matrix in blocks, against its dense form."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse

from peermv.matrices import summary as summaries
from peermv.matrices.row_source import RowsInMemory
from peermv.matrices.summary import MatrixSummary
from tests.large.streamed import Streamed


@pytest.mark.parametrize("seed", range(24))
def test_facts_and_products(all_on_disk, seed):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(700, 1500))
    matrix = scipy.sparse.random_array(
        (size, size), density=3 / size, rng=rng, dtype=complex if seed % 2 else float
    )
    if seed % 4 < 2:
        matrix = scipy.sparse.diags_array(matrix.data[:3], offsets=[-7, 0, 3], shape=(size, size))
    matrix = [matrix, matrix + matrix.T, matrix + matrix.conj().T][seed % 3]
    dense, summary, x = matrix.toarray(), MatrixSummary(Streamed(matrix)), rng.random((size, 2))
    if seed < 12:
        summary.read_ahead()
    assert summary.hermitian == np.array_equal(dense, dense.conj().T)
    assert summary.complex_symmetric == (seed % 2 and np.array_equal(dense, dense.T))
    assert summary.bandwidth == np.abs(np.subtract(*dense.nonzero())).max()
    assert summary.has_empty_rows == (not dense.any(axis=1).all())
    np.testing.assert_array_equal(summary.diagonal, dense.diagonal())
    np.testing.assert_allclose(summary.row_magnitudes, np.abs(dense).sum(axis=1))
    np.testing.assert_allclose(summary.product(x), dense @ x)
    np.testing.assert_allclose(summary.adjoint_product(x), dense.conj().T @ x)
    np.testing.assert_allclose(summary.absolute_product(x[:, 0], transposed=True), np.abs(dense).T @ x[:, 0])


@pytest.mark.parametrize("seed", range(6))
def test_products_by_halves_agree_with_the_dense_ones(monkeypatch, seed):
    monkeypatch.setattr(summaries, "_ENTRIES_FOR_A_THREAD", 0)
    rng, dtype = np.random.default_rng(seed), [float, complex, np.float32][seed % 3]
    dense = scipy.sparse.random_array((60, 40 + 8 * seed), density=0.7, rng=rng, dtype=dtype).toarray()
    dense[: 5 * seed] = 0
    summary = MatrixSummary(RowsInMemory(scipy.sparse.csr_array(dense)))
    x, y = (rng.random((length, 3)[: 1 + seed % 2]) for length in dense.shape[::-1])
    assert summary._repays_halving
    np.testing.assert_allclose(summary.product(x), dense @ x)
    np.testing.assert_allclose(summary.adjoint_product(y), dense.conj().T @ y)


@pytest.mark.filterwarnings("error")
def test_halves_are_not_copied_and_overflow_quietly(monkeypatch):
    monkeypatch.setattr(summaries, "_ENTRIES_FOR_A_THREAD", 0)
    matrix = scipy.sparse.csr_array(np.ones((501, 400)))
    summary = MatrixSummary(RowsInMemory(matrix))
    tracemalloc.start()
    try:
        product = summary.adjoint_product(np.full(501, 5e305))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert np.isposinf(product).all() and peak < matrix.data.nbytes / 10
