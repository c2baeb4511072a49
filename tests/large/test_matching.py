"""Rows that are matched and reordered without being held, against the same done in memory."""

import numpy as np
import pytest
import scipy.sparse

import peermv
from peermv.drivers.auction import auctioned_order
from peermv.drivers.matched_rows import matched_rows
from peermv.matrices.row_source import RowsInMemory
from peermv.matrices.summary import MatrixSummary
from peermv.partitioning import Partition
from peermv.preconditioners.matching import match_rows
from tests.large.streamed import Streamed

pytestmark = pytest.mark.usefixtures("all_on_disk")


def scrambled(seed, size=400):
    """Nonsingular, with entries over twelve orders of magnitude and hardly any on the diagonal."""
    rng = np.random.default_rng(seed)
    matrix = scipy.sparse.random_array((size, size), density=3 / size, rng=rng) + scipy.sparse.eye_array(size)
    matrix = matrix.tocsr()[rng.permutation(size)]
    matrix.data = 10 ** rng.uniform(-6, 6, matrix.nnz) * (1j if seed % 2 else 1)
    return matrix


@pytest.mark.parametrize("seed", range(4))
def test_the_auction_comes_near_the_best_product(seed):
    matrix = scrambled(seed)
    order = auctioned_order(Streamed(matrix))
    assert sorted(order) == list(range(400))
    bits, best_bits = (
        np.log2(abs(matrix[one].diagonal())).mean() for one in (order, match_rows(matrix).order)
    )
    assert best_bits - 1 <= bits <= best_bits + 1e-9


def test_a_singular_pattern_still_gets_an_order():
    matrix = scipy.sparse.csr_array([[1.0, 0, 0], [2, 0, 0], [1, 1, 1]])
    assert sorted(auctioned_order(Streamed(matrix))) == [0, 1, 2]


@pytest.mark.parametrize("is_symmetric", [True, False])
@pytest.mark.parametrize("owner", [np.arange(400) // 100, np.arange(400) % 4])
def test_the_facts_and_the_traffic_are_those_of_the_reordered_matrix(owner, is_symmetric):
    shuffled = peermv.load("diffusion2d:20")[np.random.default_rng(0).permutation(400)]
    source = Streamed(shuffled if is_symmetric else scrambled(1))
    matched = matched_rows(MatrixSummary(source))
    matrix = source.joined(slice(0, 400))[matched.order]
    summary, plain = matched.summary, MatrixSummary(RowsInMemory(matrix))
    assert (summary.hermitian, summary.bandwidth) == (is_symmetric, plain.bandwidth)
    np.testing.assert_array_equal(summary.diagonal, matrix.diagonal())
    np.testing.assert_array_equal(summary.source.prefix, matrix.indptr)
    assert (summary.source.rows(np.array([3, 50, 399])) != matrix[[3, 50, 399]]).nnz == 0
    cut = matched.cut_like(Partition(source, owner, 4, "mine"))
    np.testing.assert_array_equal(
        cut.traffic.toarray(), Partition(matrix, owner, 4, "mine").traffic.toarray()
    )
