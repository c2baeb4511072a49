"""Singular values on ranks in memory, against dense LAPACK."""

import numpy as np
import pytest
import scipy.linalg

from peermv.drivers.svd import svd
from peermv.errors import InputError
from tests.solvers.holders import MemoryRunner
from tests.solvers.rectangles import gradient, of_rank, scattered, tomography

TALL = scattered(200, 80, 4).toarray()
CASES = {
    "tall": (TALL, 5),
    "wide": (TALL.T, 5),
    "one value": (TALL, 1),
    "square": (scattered(70, 70, 4).toarray(), 4),
    "complex": (scattered(90, 60, 4, is_complex=True).toarray(), 3),
    "complex and wide": (scattered(60, 90, 4, is_complex=True).toarray(), 3),
    "all values": (TALL[:40, :12], 12),
    "all of a wide one": (TALL[:9], 9),
    "rank 3": (of_rank(60, 50, [3, 2, 1]), 7),
    "rank 3, all": (of_rank(12, 20, [3, 2, 2], is_complex=True), 12),
    "zero": (np.zeros((9, 6)), 4),
    "identity": (np.eye(50, 40), 6),
    "pairs": (gradient(12).toarray(), 6),
    "four copies": (scipy.linalg.block_diag(*[TALL[:70, :45]] * 4), 6),
    "nearly repeated": (of_rank(90, 80, [1, 1 - 1e-7, 1 - 1e-11, *np.linspace(0.9, 0.1, 70)]), 4),
    "graded": (of_rank(60, 50, 10.0 ** -np.arange(15)), 12),
    "one huge": (of_rank(90, 80, [1e7, *np.linspace(1, 0.1, 70)]), 4),
    "tomography": (tomography(10, 12).toarray(), 6),
    "one column": (TALL[:, :1], 1),
    "one row": (TALL[:1], 1),
    "single precision": (TALL.astype(np.float32), 2),
    "huge": (TALL * 1e200, 2),
    "tiny": (TALL * 1e-200, 2),
}


def assert_triplets(A, result, k):
    assert result, result.reason
    expected = scipy.linalg.svdvals(A.astype(complex))[:k]
    np.testing.assert_allclose(result.values, expected, rtol=2e-8, atol=1e-13 * expected[0])
    for vectors in result.left, result.right:
        np.testing.assert_allclose(vectors.conj().T @ vectors, np.eye(k), atol=1e-13)
    allowed = 1e-8 * expected + 1e-12 * expected[0]
    assert (np.abs(A @ result.right - result.left * result.values) <= allowed).all()
    assert (np.abs(A.conj().T @ result.left - result.right * result.values) <= allowed).all()


@pytest.mark.parametrize("name", CASES)
async def test_the_largest_triplets(name):
    A, k = CASES[name]
    assert_triplets(A, await svd(MemoryRunner(A, 3), k), k)


@pytest.mark.parametrize("seed", range(12))
async def test_any_multiplicities(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 70, 2)
    values = rng.choice(rng.random(20) ** rng.choice([0.1, 1, 12]), rng.integers(1, shape.min() + 1))
    A, k = of_rank(*shape, values, seed, is_complex=seed % 2), rng.integers(1, min(*shape, 14) + 1)
    assert_triplets(A, await svd(MemoryRunner(A, seed=seed), k), k)


@pytest.mark.parametrize("iteration", [2, 45, 70, 100])
async def test_it_goes_on_from_a_checkpoint(iteration):
    A, k = CASES["pairs"]
    runner = MemoryRunner(A)
    runner.interrupt_at, runner.next_owner = iteration, np.arange(len(A)) % 3
    result = await svd(runner, k)
    assert runner.interrupt_at is None
    assert_triplets(A, result, k)
    assert runner.delays < 3.6 * result.iterations


async def test_what_is_cut_short_says_so():
    runner = MemoryRunner(TALL)
    for maxiter in 2, 12:
        result = await svd(runner, 5, maxiter=maxiter)
        assert (result.converged, result.iterations, result.left.shape) == (False, maxiter, (200, 5))
        assert "maxiter" in result.reason
    runner.interrupt_at = 3
    assert (await svd(runner)).reason == "No peer is left."


async def test_a_faulty_peer():
    runner = MemoryRunner(TALL)
    runner.fault = lambda out: np.multiply(out, 1.01, out=out)
    assert_triplets(TALL, await svd(runner), 5)


async def test_bad_input():
    for k, words in (0, "at least 1"), (81, "has 80 singular values"), (1.5, "whole number"):
        with pytest.raises(InputError, match=words):
            await svd(MemoryRunner(TALL), k)
    with pytest.raises(InputError, match="exchange direct"):
        await svd(MemoryRunner(TALL, exchange="star"))
