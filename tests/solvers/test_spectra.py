"""Eigenpairs against dense and analytic answers, PageRank against NetworkX, and powers against SciPy."""

import asyncio

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from peermv.drivers.eigen import eigen
from peermv.drivers.pagerank import pagerank
from peermv.drivers.power import power
from peermv.errors import InputError, JobError
from peermv.matrices import load
from peermv.solvers import WHICH
from tests.solvers.holders import MemoryRunner
from tests.solvers.problems import convection, graph_laplacian, hermitian, random_b, shifted_poisson


def extreme(values, k, which):
    key = {"largest": -values, "smallest": values, "magnitude": -np.abs(values) - 1e-9 * values}[which]
    return values[np.argsort(key)[:k]]


def assert_pairs(matrix, result, expected, atol=1e-7):
    assert result.converged, result.reason
    vectors = result.vectors
    np.testing.assert_allclose(result.values, expected, atol=atol)
    np.testing.assert_allclose(matrix @ vectors, vectors * result.values, atol=10 * atol)
    np.testing.assert_allclose(vectors.conj().T @ vectors, np.eye(len(expected)), atol=1e-8)


@pytest.mark.parametrize("which", WHICH)
async def test_repeated_eigenvalues_of_a_grid(which):
    line = 2 - 2 * np.cos(np.arange(1, 21) * np.pi / 21)
    matrix = load("poisson2d:20")
    result = await eigen(MemoryRunner(matrix, 3), k=6, which=which)
    assert_pairs(matrix, result, extreme(np.add.outer(line, line).ravel(), 6, which))


@pytest.mark.parametrize("which", WHICH)
@pytest.mark.parametrize(
    "matrix",
    [
        hermitian(9),
        -hermitian(9),
        shifted_poisson(9, 4.0),
        graph_laplacian(9),
        sp.eye_array(30),
        np.zeros((9, 9)),
    ],
    ids=["hermitian", "negative", "indefinite", "singular", "identity", "zero"],
)
async def test_agrees_with_dense_eigenvalues(matrix, which):
    runner = MemoryRunner(matrix)
    result = await eigen(runner, k=4, which=which)
    assert_pairs(matrix, result, extreme(np.linalg.eigvalsh(runner.matrix.toarray()), 4, which))


async def test_magnitude_finds_a_greater_value_in_a_cluster_at_the_other_end():
    values = np.concatenate([[10.0, 8.0, 7.0, 6.0], np.linspace(-10.01, 1, 400)])
    matrix = sp.diags_array(values)
    assert_pairs(matrix, await eigen(MemoryRunner(matrix), k=1, which="magnitude"), [-10.01])


async def test_more_copies_of_an_eigenvalue_than_the_block_is_wide():
    matrix = sp.block_diag([sp.eye_array(40), 1e8 * load("diffusion2d:12")])
    result = await eigen(MemoryRunner(matrix, np.arange(184) % 2), which="smallest", maxiter=200)
    assert_pairs(matrix, result, np.ones(3), atol=1e-4)


@given(st.integers(1, 12), st.integers(1, 12), st.sampled_from(WHICH), st.integers(0, 99))
def test_tiny_symmetric_matrices(rows, k, which, seed):
    rng = np.random.default_rng(seed)
    half = rng.integers(-2, 3, (rows, rows)) * (rng.random((rows, rows)) < 0.3)
    matrix, k = half + half.T, min(k, rows)
    result = asyncio.run(eigen(MemoryRunner(matrix, rng.integers(0, 3, rows), seed=seed), k=k, which=which))
    assert_pairs(matrix, result, extreme(np.linalg.eigvalsh(matrix), k, which))


@pytest.mark.parametrize("scale", [1e-200, 1e200])
async def test_extreme_scales(scale):
    for matrix, which in ((load("diffusion2d:6"), "smallest"), (convection(6), "magnitude")):
        plain, scaled = [await eigen(MemoryRunner(s * matrix), k=1, which=which) for s in (1, scale)]
        assert scaled.converged and scaled.values / scale == pytest.approx(plain.values)


def rotating(rows):
    """Real, with a complex dominant pair close to the other values."""
    return sp.block_diag([[[0.6, -0.8], [0.8, 0.6]], sp.diags_array(np.linspace(-0.999, 0.999, rows))])


@pytest.mark.parametrize(
    "matrix",
    [
        load("powerlaw:300"),
        convection(14),
        -convection(14),
        (1 + 2j) * convection(10),
        rotating(300),
        np.random.default_rng(0).standard_normal((150, 150)),
        np.array([[1.0, 5.0], [0.0, -3.0]]),
        np.array([[0.0, 1.0], [-1.0, 0.0]]),
        np.array([[2j]]),
    ],
)
async def test_the_dominant_pair(matrix):
    runner = MemoryRunner(matrix)
    values = np.linalg.eigvals(runner.matrix.toarray())
    expected = values[np.argmax(np.abs(values) + 1e-10 * values.imag)]
    result = await eigen(runner, which="magnitude")
    assert_pairs(runner.matrix, result, [expected], atol=1e-6)
    assert np.iscomplexobj(result.vectors) == bool(expected.imag)


@pytest.mark.parametrize(
    ("matrix", "step"), [(hermitian(14), 20), (load("poisson2d:30") + 0.01 * sp.eye_array(900, k=1), 45)]
)
async def test_eigen_resumes_after_its_fragments_move(matrix, step):
    calm = await eigen(MemoryRunner(matrix, 4))
    runner = MemoryRunner(matrix, 4)
    runner.interrupt_at, runner.next_owner = step, np.arange(matrix.shape[0])[::-1] % 3
    result = await eigen(runner)
    assert runner.interrupt_at is None and result.iterations <= 1.3 * calm.iterations
    assert_pairs(matrix, result, calm.values)


async def test_the_seed_decides_the_start_and_the_partition_does_not():
    matrix = load("diffusion2d:10")
    first, recut, reseeded = [
        await eigen(MemoryRunner(matrix, fragments, seed=seed), maxiter=3)
        for fragments, seed in ((2, 0), (np.arange(100) % 5, 0), (2, 1))
    ]
    assert not first.converged and "maxiter" in first.reason and first.iterations == 3
    np.testing.assert_allclose(recut.vectors, first.vectors, atol=1e-10)
    assert not np.allclose(reseeded.values, first.values)


def scale_all(out):
    out *= 1.01


def poison(out):
    out[0] = np.nan


@pytest.mark.parametrize("fault", [scale_all, poison])
@pytest.mark.parametrize(
    ("job", "matrix"),
    [(eigen, load("diffusion2d:4")), (eigen, convection(4)), (pagerank, load("powerlaw:50"))],
)
async def test_goes_on_without_a_faulty_peer(job, matrix, fault):
    runner = MemoryRunner(matrix)
    runner.fault = fault
    result, calm = await job(runner), await job(MemoryRunner(matrix))
    field = "values" if job is eigen else "ranks"
    assert result.converged and runner.fault is None
    np.testing.assert_allclose(getattr(result, field), getattr(calm, field), atol=1e-7)


@pytest.mark.parametrize(
    ("job", "matrix"), [(eigen, hermitian(9)), (eigen, convection(9)), (pagerank, load("powerlaw:99"))]
)
async def test_says_when_no_peer_is_left(job, matrix):
    runner = MemoryRunner(matrix)
    runner.interrupt_at = 4
    result = await job(runner)
    assert (result.converged, result.iterations, result.reason) == (False, 4, "No peer is left.")


def weighted_graph():
    graph = sp.random_array((80, 80), density=0.03, rng=np.random.default_rng(3), format="csr")
    assert (graph.sum(axis=1) == 0).any()  # dangling nodes
    return graph


@pytest.mark.parametrize(("damping", "compiled"), [(0.85, False), (0.85, True), (0.0, False), (0.99, False)])
async def test_pagerank_agrees_with_networkx(damping, compiled):
    graph = weighted_graph()
    expected = nx.pagerank(nx.DiGraph(graph), alpha=damping, tol=1e-14, max_iter=5000)
    runner = MemoryRunner(graph, 3, compiled=compiled)
    result = await pagerank(runner, damping=damping)
    assert result.converged and runner.delays == result.iterations + 1
    np.testing.assert_allclose(result.ranks, [expected[node] for node in range(80)], atol=1e-9)


async def test_pagerank_resumes_after_its_fragments_move():
    calm = await pagerank(MemoryRunner(weighted_graph(), 4))
    runner = MemoryRunner(weighted_graph(), 4)
    runner.interrupt_at, runner.next_owner = 7, np.arange(80) % 3
    result = await pagerank(runner)
    assert runner.interrupt_at is None and result.iterations == calm.iterations
    np.testing.assert_allclose(result.ranks, calm.ranks, rtol=1e-12)


async def test_pagerank_without_links():
    np.testing.assert_allclose((await pagerank(MemoryRunner(np.zeros((4, 4))))).ranks, 0.25)


@pytest.mark.parametrize("count", [0, 1, 16, 50])
async def test_power(count):
    matrix = convection(6) / 30
    block = np.column_stack([random_b(matrix), 1j * random_b(matrix, 1)])
    runner = MemoryRunner(matrix, 3)
    np.testing.assert_allclose(
        await power(runner, block, count), np.linalg.matrix_power(matrix.toarray(), count) @ block, rtol=1e-9
    )
    assert runner.delays == 2 * count


async def test_power_resumes_after_its_fragments_move():
    matrix = convection(6) / 30
    runner, x = MemoryRunner(matrix, 3), random_b(matrix)
    runner.interrupt_at, runner.next_owner = 9, np.arange(36) % 2
    np.testing.assert_allclose(await power(runner, x, 45), await power(MemoryRunner(matrix), x, 45), 1e-13)
    runner.interrupt_at, runner.next_owner = 9, None
    with pytest.raises(JobError, match="No peer is left"):
        await power(runner, x, 45)


async def test_power_warns_of_overflow():
    with pytest.warns(RuntimeWarning, match="overflowed"):
        await power(MemoryRunner(1e200 * np.eye(2)), np.ones(2), 2)


@pytest.mark.parametrize(
    ("job", "matrix", "arguments", "words"),
    [
        (eigen, np.ones((2, 3)), {}, "square"),
        (eigen, np.eye(3), {"k": 4}, "at most 3"),
        (eigen, np.eye(3), {"k": 0}, "at least 1"),
        (eigen, np.eye(3), {"which": "middle"}, "smallest"),
        (pagerank, np.ones((2, 3)), {}, "square"),
        (pagerank, -np.eye(3), {}, "negative"),
        (pagerank, 1j * np.eye(3), {}, "complex"),
        (pagerank, np.eye(3), {"damping": 1}, "below 1"),
        (power, np.ones((2, 3)), {"x": np.ones(3), "count": 2}, "square"),
        (power, np.eye(3), {"x": np.ones(3), "count": -1}, "at least 0"),
    ],
)
async def test_bad_arguments(job, matrix, arguments, words):
    with pytest.raises(InputError, match=words):
        await job(MemoryRunner(matrix), **arguments)
