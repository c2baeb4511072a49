"""An eigenvalue that is called converged is right, on the kinds of matrix that make that hard."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp

import peermv
from peermv.drivers.eigen import arnoldi_runs, eigen
from peermv.matrices import load
from peermv.solvers.krylov_schur import MIN_BASIS_SIZE
from tests.solvers.holders import MemoryRunner
from tests.solvers.problems import convection, graph_laplacian, hermitian, shifted_poisson


def find(matrix, k, which, **options):
    return eigen(MemoryRunner(matrix), k=k, which=which, **options)


def assert_values(result, expected, rtol=1e-6, atol=0.0):
    assert result and result.converged, result.reason
    np.testing.assert_allclose(result.values, expected, rtol=rtol, atol=atol)


def penalized(matrix, rng, penalty):
    """The matrix with a penalty on a fifth of its rows, and the dense part that stays free."""
    held = rng.random(matrix.shape[0]) < 0.2
    penalties = penalty * held * rng.uniform(1, 10, len(held))
    return matrix + sp.diags_array(penalties), matrix.toarray()[~held][:, ~held]


@pytest.mark.parametrize("penalty", [1e10, 1e16, 1e22, 1e30])
@pytest.mark.parametrize("seed", range(4))
async def test_penalties_leave_the_small_values_sharp(seed, penalty):
    base = [load("poisson2d:10"), hermitian(9), shifted_poisson(9, 4.0), graph_laplacian(9)][seed]
    matrix, free = penalized(base, np.random.default_rng(seed), penalty)
    expected = np.linalg.eigvalsh(free)[:3]
    assert_values(await find(matrix, 3, "smallest"), expected)
    assert_values(await find(-matrix, 3, "largest"), -expected)


@pytest.mark.parametrize("seed", range(20))
async def test_unlike_penalties_on_most_rows_of_a_small_matrix(seed):
    rng = np.random.default_rng(seed)
    rows = rng.integers(8, 40)
    half = rng.normal(size=(rows, rows)) * (rng.random((rows, rows)) < 0.15)
    base = half + half.T + 9 * (seed % 2) * np.eye(rows)
    free = rng.permutation(rows) < rng.integers(3, rows)
    matrix = base + np.diag(~free * 10 ** rng.uniform(10, 30, rows))
    assert_values(await find(matrix, 3, "smallest"), np.linalg.eigvalsh(base[free][:, free])[:3], atol=1e-8)


@pytest.mark.parametrize("penalty", [1e10, 1e30])
async def test_penalties_in_an_unsymmetric_matrix(penalty):
    matrix, free = penalized(convection(9, 0.3), np.random.default_rng(0), penalty)
    assert_values(await find(matrix, 1, "smallest"), [np.linalg.eigvals(free).real.min()])
    assert_values(await find(matrix, 1, "largest"), [matrix.diagonal().max()])


@pytest.mark.parametrize("penalty", [1e10, 1e30])
async def test_a_penalty_and_small_values_in_one_answer(penalty):
    grid = load("diffusion2d:9")
    matrix = grid + sp.diags_array(penalty * np.eye(81)[0])
    below = np.linalg.eigvalsh(grid.toarray()[1:, 1:])[::-1]
    assert_values(await find(matrix, 3, "largest"), [penalty, *below[:2]])


async def test_a_penalty_that_ties_two_unknowns_is_right_or_not_claimed():
    grid, tie = load("poisson2d:8"), np.eye(64)[5] - np.eye(64)[40]
    tied = scipy.linalg.null_space(tie[None]).T
    expected = np.linalg.eigvalsh(tied @ grid @ tied.T)[:2]
    assert_values(await find(grid + 1e10 * np.outer(tie, tie), 2, "smallest"), expected, rtol=1e-5)
    drowned = await find(grid + 1e24 * np.outer(tie, tie), 2, "smallest")
    assert not drowned and "huge entries cancel" in drowned.reason


@pytest.mark.parametrize(("held", "factor"), [(10, 1e12), (10, 1e20), (70, 1e16), (70, 1e30)])
async def test_rows_times_a_huge_factor_do_not_pass_any_value_as_a_zero(held, factor):
    grid = load("poisson2d:10").toarray()
    matrix = np.where(np.arange(100) < held, factor, 1)[:, None] * grid
    if result := await eigen(MemoryRunner(matrix, 1), k=1, which="smallest"):
        assert_values(result, [1 / np.linalg.eigvalsh(np.linalg.inv(grid)[held:, held:])[-1]])
    else:
        assert result.errors[0] > 1e-6


async def test_penalties_that_tie_most_unknowns_are_not_claimed():
    ties = sp.block_diag([*[[[1, -1], [-1, 1]]] * 35, np.zeros((30, 30))])
    drowned = await eigen(MemoryRunner(load("poisson2d:10") + 1e20 * ties, 1), k=1, which="smallest")
    assert not drowned and "huge entries cancel" in drowned.reason


async def test_zeros_of_loose_parts_of_unlike_stiffness():
    soft = graph_laplacian(6)
    matrix = sp.block_diag([soft, 1e6 * graph_laplacian(5), np.zeros((1, 1))])
    assert_values(
        await find(matrix, 4, "smallest"), [0, 0, 0, np.linalg.eigvalsh(soft.toarray())[1]], atol=1e-8
    )


async def test_the_zero_of_a_generator_of_a_markov_chain():
    rates = abs(convection(7)).toarray()
    generator = rates - np.diag(rates.sum(axis=1))
    for matrix in (generator, generator.T):
        assert_values(await find(matrix, 1, "largest"), [0], atol=1e-10)


@pytest.mark.parametrize("noise", [1e-13, 1e-11, 3e-8, 2e-6])
@pytest.mark.parametrize("base", [-load("poisson2d:10"), hermitian(8)], ids=["grid", "hermitian"])
async def test_rounded_entries_still_count_as_symmetric(base, noise):
    matrix = base.copy()
    matrix.data *= 1 + noise * np.random.default_rng(0).normal(size=matrix.nnz)
    values = np.linalg.eigvals(matrix.toarray())
    values = values[np.argsort(values.real)]
    for which, expected in (("smallest", values[:3]), ("largest", values[::-1][:3])):
        result = await eigen(MemoryRunner(matrix), which=which)
        assert_values(result, expected.real)
        assert (np.abs(result.values - expected) <= result.errors + 1e-13).all()
        np.testing.assert_allclose(result.vectors.conj().T @ result.vectors, np.eye(3), atol=1e-8)


@pytest.mark.parametrize("seed", range(3))
async def test_printed_digits_of_a_badly_scaled_matrix(seed):
    rng, grid = np.random.default_rng(seed), load("diffusion2d:8").toarray()
    units = np.outer(*[10 ** rng.uniform(-5, 5, 64)] * 2)
    printed = np.char.mod("%.5e", grid * units * (1 + 1e-6 * rng.normal(size=grid.shape))).astype(float)
    expected = 1 / np.linalg.eigvalsh(np.linalg.inv(grid) / units)[::-1][:3]
    assert_values(await find(printed, 3, "smallest"), expected, rtol=1e-3)


def chain(rows, wind=0.0):
    return sp.diags_array([-1 - wind, 2, -1 + wind], offsets=[-1, 0, 1], shape=(rows, rows), format="csr")


@pytest.mark.parametrize("kind", ["convection", "damping", "rotation"])
async def test_a_weak_but_real_asymmetry_is_not_rounding(kind):
    rows, weak = (3000, 1e-5) if kind == "convection" else (60, 4e-6)
    cosine = np.cos(np.pi / (rows + 1))
    matrix, expected = chain(rows, weak), 2 - 2 * np.sqrt(1 - weak**2) * cosine
    if kind != "convection":
        turn = np.array([[1j]] if kind == "damping" else [[0, 1], [-1, 0]])
        matrix = sp.kron(np.eye(len(turn)), chain(rows), "csr") + weak * sp.kron(turn, np.eye(rows), "csr")
        expected = 2 - 2 * cosine + weak * 1j
    result = await find(matrix, 1, "smallest", maxiter=100 if kind == "convection" else None)
    if result or kind != "convection":
        assert_values(result, [expected])
    several = await find(matrix, 2, "smallest", maxiter=100 if kind == "convection" else None)
    assert several or kind == "convection"
    assert abs(several.values[0] - expected) <= 2 * several.errors[0] + 1e-14


@pytest.mark.parametrize("noise", [3e-8, 1e-6])
@pytest.mark.parametrize("base", [chain(1000), graph_laplacian(20)], ids=["fine", "singular"])
@pytest.mark.parametrize("unit", [1, 1j])
async def test_rounding_is_borne_even_where_it_outweighs_a_value(base, noise, unit):
    matrix = sp.csr_array(base * (1 + 0 * unit))
    matrix.data *= 1 + unit * noise * np.random.default_rng(0).normal(size=matrix.nnz)
    expected = np.linalg.eigvalsh((matrix + matrix.conj().T).toarray() / 2)[:2]
    assert_values(await find(matrix, 2, "smallest", maxiter=300), expected, atol=1e-12)


@pytest.mark.parametrize("size", [2, 6, 40])
@pytest.mark.parametrize("coupling", [1e-6, 3e-5, 1e-4])
@pytest.mark.parametrize("k", [1, 2])
async def test_a_jordan_block_hidden_in_a_symmetric_matrix_is_not_rounding(size, coupling, k):
    rng = np.random.default_rng(size)
    jordan = 2 * np.eye(size) + coupling * np.eye(size, k=1)
    turn = np.linalg.qr(rng.normal(size=(size + 30, size + 30))).Q
    matrix = turn @ sp.block_diag([jordan, np.diag(rng.uniform(-1, 1, 30))]).toarray() @ turn.T
    result = await find(matrix, k, "largest", maxiter=1000)
    assert result or size > 2 or coupling > 1e-5
    assert not result or (np.abs(result.values - 2) <= np.minimum(result.errors, 2e-5)).all()


@pytest.mark.parametrize("penalty", [1e7, 1e8])
async def test_the_rounding_of_a_tie_spares_a_vector_that_hardly_moves_it(penalty):
    tie = np.eye(30)[2] - np.eye(30)[-3]
    matrix = chain(30).toarray() + penalty * np.outer(tie, tie)
    matrix[2, -3] *= 1 + 1e-7
    matrix[-3, 2] *= 1 - 1e-7
    result = await eigen(MemoryRunner(matrix, 1), k=3, which="smallest", maxiter=300)
    assert result, result.reason
    assert result.errors[1] < 1e-8  # the odd mode, which is at rest at both ends of the tie


async def test_a_great_shift_does_not_hide_asymmetry():
    assert_values(await find(np.array([[1e5, 1], [-1, 1e5]]), 1, "largest"), [1e5 + 1j], rtol=1e-9)


@pytest.mark.parametrize("seed", range(12))
async def test_each_end_of_a_random_matrix(seed):
    matrix = load(f"random:150,density=0.05,seed={seed}")
    if seed % 3 == 0:
        matrix = matrix + 1j * load(f"random:150,density=0.05,seed={seed + 100}")
    values = np.linalg.eigvals(matrix.toarray())
    for which, merit in (("magnitude", np.abs(values)), ("largest", values.real), ("smallest", -values.real)):
        result, expected = await find(matrix, 1, which), values[np.argmax(merit + 1e-10 * values.imag)]
        assert_values(result, [expected])
        assert abs(result.values[0] - expected) <= result.errors[0] + 1e-13


async def test_restarts_do_not_lose_the_dominant_value_among_many_like_it(monkeypatch):
    monkeypatch.setattr(arnoldi_runs, "_BASIS_SIZES", (MIN_BASIS_SIZE,))
    claims = 0
    for seed in range(8):
        rng = np.random.default_rng(seed)
        values = np.sqrt(rng.random(250)) * np.exp(1j * np.pi * rng.random(250))  # evenly over a disc
        matrix = sp.block_diag([[[z.real, z.imag], [-z.imag, z.real]] for z in values])
        if result := await eigen(MemoryRunner(matrix, 1), which="magnitude"):
            assert_values(result, [max(values, key=abs)])
            claims += 1
    assert claims >= 6


@pytest.mark.parametrize("period", [2, 7, 100, 250])
async def test_a_periodic_chain_leads_with_one(period):
    rng = np.random.default_rng(period)
    phases = np.repeat(np.arange(period), rng.integers(1, 4, period))
    links = (phases == (phases[:, None] + 1) % period) * rng.uniform(0.1, 1, (len(phases),) * 2)
    chain = links / links.sum(axis=1, keepdims=True)
    for matrix in (chain, chain.T):
        result = await find(matrix, 1, "magnitude")
        assert_values(result, [1])
        assert (result.vectors > 0).all()


@pytest.mark.parametrize("seed", range(5))
async def test_an_acyclic_graph_has_no_value_but_zero(seed):
    rng = np.random.default_rng(seed)
    order = rng.permutation(200)
    graph = np.triu(rng.random((200, 200)) < 0.01 * 2**seed, 1)[order][:, order]
    result = await find(graph, 1, "magnitude")
    assert abs(result.values[0]) < 1e-8 if result else "acyclic" in result.reason
    assert abs(result.values[0]) <= result.errors[0]


@pytest.mark.parametrize("shift", [0, 1000])
@pytest.mark.parametrize("wind", [0.01, 0.1, 0.2, 0.4, 0.9])
async def test_convection_is_right_or_not_claimed(wind, shift):
    matrix = sp.diags_array([-1 - wind, 2 + shift, -1 + wind], offsets=[-1, 0, 1], shape=(80, 80))
    expected = shift + 2 + 2 * np.sqrt(1 - wind**2) * np.cos(np.pi / 81)
    result = await find(matrix, 1, "magnitude")
    if result or wind <= 0.1:
        assert_values(result, [expected])
    else:
        assert "far from normal" in result.reason
    assert abs(result.values[0] - expected) <= 2 * result.errors[0]


@pytest.mark.parametrize("exchange", ["direct", "star"])
def test_on_peers(exchange):
    rng = np.random.default_rng(0)
    rounded, free = penalized(load("poisson2d:8"), rng, 1e30)
    rounded.data *= 1 + 1e-7 * rng.normal(size=rounded.nnz)
    scattered = load("random:400,density=0.02,seed=24")
    with peermv.simulate(2) as net:
        result = net.distribute(rounded, exchange=exchange).eigen(3, "smallest")
        assert_values(result, np.linalg.eigvalsh(free)[:3], rtol=1e-5)
        result = net.distribute(scattered, exchange=exchange).eigen(1, "magnitude")
    assert result and abs(result.values[0]) == pytest.approx(
        np.abs(np.linalg.eigvals(scattered.toarray())).max()
    )
