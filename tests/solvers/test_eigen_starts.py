"""A start `v0` saves iterations if it is good, and never changes which pairs are found."""

import numpy as np
import pytest
import scipy.sparse as sp

from peermv.drivers.eigen import eigen
from peermv.errors import InputError
from peermv.matrices import load
from tests.solvers.holders import MemoryRunner
from tests.solvers.problems import hermitian

MATRIX = load("diffusion2d:12")
VALUES, VECTORS = np.linalg.eigh(MATRIX.toarray())


def find(k, which, v0, matrix=MATRIX):
    return eigen(MemoryRunner(matrix), k=k, which=which, v0=v0)


@pytest.mark.parametrize("which", ["smallest", "largest"])
async def test_a_good_start_saves_iterations(which):
    cold = await find(3, which, None)
    warm = await find(3, which, cold.vectors)
    assert warm and warm.iterations < 0.7 * cold.iterations
    np.testing.assert_allclose(warm.values, cold.values, rtol=1e-10)


@pytest.mark.parametrize("which", ["smallest", "largest", "magnitude"])
@pytest.mark.parametrize(("k", "given"), [(1, [1]), (2, [0, 2]), (2, [1, 2, 3, 4, 5]), (3, [70])])
async def test_exact_vectors_of_other_pairs_mislead_nobody(which, k, given):
    order = slice(None, None, 1 if which == "smallest" else -1)
    result = await find(k, which, VECTORS[:, order][:, given])
    assert result
    np.testing.assert_allclose(result.values, VALUES[order][:k], rtol=1e-9)


@pytest.mark.parametrize("which", ["smallest", "largest", "magnitude"])
@pytest.mark.parametrize("copies", [3, 6])
async def test_wrong_guesses_hide_no_copy_of_a_repeated_value(which, copies):
    matrix = sp.block_diag([load("poisson2d:5")] * copies, "csr")
    values, vectors = np.linalg.eigh(matrix.toarray())
    order = np.argsort(values if which == "smallest" else -values)
    result = await find(copies, which, vectors[:, order[copies : 2 * copies]], matrix)
    assert result
    np.testing.assert_allclose(result.values, values[order[:copies]], rtol=1e-9)


@pytest.mark.parametrize(
    "v0",
    [
        np.ones(144, int),
        np.full((144, 4), 1e-200),
        np.column_stack([VECTORS[:, 0], np.zeros(144)]),
        (1 + 2j) * VECTORS[:, :2],
    ],
)
async def test_any_start_will_do(v0):
    result = await find(2, "smallest", v0)
    assert result and result.vectors.dtype == np.float64
    np.testing.assert_allclose(result.values, VALUES[:2], rtol=1e-9)


async def test_a_real_start_as_wide_as_a_complex_matrix():
    matrix = hermitian(2)
    result = await find(2, "largest", np.eye(4), matrix)
    np.testing.assert_allclose(result.values, np.linalg.eigvalsh(matrix.toarray())[:-3:-1])


@pytest.mark.parametrize(
    ("v0", "words"),
    [
        (np.zeros(144), "only zeros"),
        (np.ones(143), "144 rows"),
        (np.full(144, np.nan), "NaN"),
        (np.ones((144, 129)), "at most 128 columns"),
    ],
)
async def test_a_bad_start_is_refused(v0, words):
    with pytest.raises(InputError, match=words):
        await find(1, "smallest", v0)
