"""K x = λ M x, against LAPACK and against ARPACK with shift-invert."""

from contextlib import nullcontext

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from scipy.sparse.linalg import eigsh

from peermv.drivers.eigen import eigen
from peermv.drivers.eigen.mass import checked_mass
from peermv.errors import InputError
from peermv.matrices import load
from peermv.planning.solver_choice import SolverChoice
from tests.solvers.holders import MemoryRunner
from tests.solvers.problems import convection, graph_laplacian, hermitian
from tests.solvers.structures import beam, clamped, lumped, solid


def find(K, M, k=6, which="smallest", **options):
    return eigen(MemoryRunner(K), k=k, which=which, M=M, **options)


def lowest(K, M, k=6, shift=0.0):
    return np.sort(eigsh(sp.csc_array(K), k, sp.csc_array(M), sigma=shift, rng=0)[0])


def assert_modes(result, K, M, expected, atol=0.0, residual=1e-8):
    assert result, result.reason
    np.testing.assert_allclose(result.values, expected, rtol=1e-8, atol=atol)
    vectors, moves = result.vectors, np.abs(expected) > atol
    np.testing.assert_allclose(vectors.conj().T @ (M @ vectors), np.eye(len(expected)), atol=1e-9)
    forces = M @ vectors[:, moves] * result.values[moves]
    misfits = np.linalg.norm(K @ vectors[:, moves] - forces, axis=0)
    assert (misfits <= residual * np.linalg.norm(forces, axis=0)).all()


@pytest.mark.parametrize("weigh", [sp.csr_matrix, lumped])
async def test_a_clamped_block(weigh):
    K, M, _ = clamped(8, 2, 2)
    assert_modes(await find(K, weigh(M)), K, weigh(M), lowest(K, weigh(M)))


@pytest.fixture
def preconditioner(request, monkeypatch):
    monkeypatch.setattr(SolverChoice, "for_eigenvalues", lambda _: [request.param])


@pytest.mark.parametrize(
    ("preconditioner", "fragments"),
    [("block", 1), ("block", 2), ("amg", 2), ("schwarz", 2)],
    indirect=["preconditioner"],
)
@pytest.mark.parametrize(("k", "has_modes"), [(3, False), (6, False), (9, False), (9, True)])
async def test_a_free_block_has_six_zero_values(preconditioner, fragments, k, has_modes):
    K, M, motions = solid(7, 3, 2, jitter=0.2)
    expected = scipy.linalg.eigh(K.toarray(), M.toarray(), eigvals_only=True)
    modes = motions if has_modes else None
    result = await eigen(MemoryRunner(K, fragments), k=k, which="smallest", M=M, modes=modes, maxiter=80)
    assert_modes(result, K, M, expected[:k], atol=1e-9 * expected[6])


@pytest.mark.parametrize("preconditioner", ["block", "amg"], indirect=True)
async def test_a_free_block_in_single_precision(preconditioner):
    K, M, _ = solid(7, 3, 2, jitter=0.2)
    K = sp.csr_array((K + K.T) / 2, dtype=np.float32)
    expected = scipy.linalg.eigh(K.toarray().astype(float), M.toarray(), eigvals_only=True)[:8]
    result = await eigen(MemoryRunner(K, 1), k=8, which="smallest", M=M, maxiter=80)
    assert result, result.reason
    np.testing.assert_allclose(result.values, expected, atol=1e-9 * expected[6])


@pytest.mark.parametrize("preconditioner", ["amg"], indirect=True)
async def test_multigrid_finds_each_component_of_a_graph(preconditioner):
    parts = [graph_laplacian(side) for side in (20, 2, 3, 14, 5)]
    expected = np.sort(np.concatenate([np.linalg.eigvalsh(part.toarray()) for part in parts]))[:6]
    L = sp.block_diag(parts, "csr")
    assert_modes(await find(L, None, maxiter=60), L, sp.eye_array(L.shape[0]), expected, atol=1e-12)


@pytest.mark.parametrize("preconditioner", ["amg", "block", "schwarz"], indirect=True)
async def test_more_null_vectors_than_the_block_holds(preconditioner):
    L = sp.block_diag([graph_laplacian(side) for side in range(2, 18)], "csr")
    assert_modes(await find(L, None, 2, maxiter=80), L, sp.eye_array(L.shape[0]), np.zeros(2), atol=1e-12)


@pytest.mark.parametrize(
    ("preconditioner", "delays"), [("block", 3), ("schwarz", 5)], indirect=["preconditioner"]
)
async def test_the_delays_of_an_iteration(preconditioner, delays):
    K, M, _ = clamped(12, 2, 2)
    short, long = MemoryRunner(K, 4), MemoryRunner(K, 4)
    for runner, iterations in ((short, 3), (long, 13)):
        await eigen(runner, k=6, which="smallest", M=M, maxiter=iterations)
    assert long.delays - short.delays == 10 * delays


@pytest.mark.parametrize("preconditioner", ["schwarz"], indirect=True)
@pytest.mark.parametrize("phase", [1.0, 1j])
async def test_a_free_block_takes_no_further_delay(preconditioner, phase):
    K, M, _ = solid(12, 2, 2, jitter=0.2)
    turn = sp.diags_array(phase ** np.arange(K.shape[0]))
    K, M = (sp.csr_array(turn @ one @ turn.conj()) for one in (K, M))
    short, long = MemoryRunner(K, 4), MemoryRunner(K, 4)
    await eigen(short, k=9, which="smallest", M=M, maxiter=3)
    result = await eigen(long, k=9, which="smallest", M=M, maxiter=120)
    expected = scipy.linalg.eigh(K.toarray(), M.toarray(), eigvals_only=True)[:9]
    assert_modes(result, K, M, expected, atol=1e-8 * expected[6])
    refreshes = 5  # each is one more product
    assert long.delays - short.delays <= 5 * (result.iterations - 3) + refreshes


@pytest.mark.parametrize("length", [1e-3, 2.0, 1e4])
async def test_a_beam_whose_unknowns_have_unlike_units(length):
    K, M = (one[2:, 2:] for one in beam(20, length))
    result = await find(K, M, 3)
    assert_modes(result, K, M, lowest(K, M, 3), residual=1e-6)
    np.testing.assert_allclose(result.values[0], (1.8751040687 / length) ** 4, rtol=1e-6)


@pytest.mark.parametrize("penalty", [1e22, 1e30, 1e50])
async def test_penalties_hold_a_face(penalty):
    K, M, _ = solid(6, 2, 2)
    held = K + sp.diags_array(penalty * (np.arange(K.shape[0]) < 27))
    assert_modes(await find(held, M), held, M, lowest(*clamped(6, 2, 2)[:2]))


async def test_repeated_values_come_as_often_as_they_occur():
    K, M = (sp.block_diag([one] * 3, "csr") for one in clamped(3, 1, 1)[:2])
    assert_modes(await find(K, M, 7), K, M, np.repeat(lowest(*clamped(3, 1, 1)[:2], 3), 3)[:7])


@pytest.mark.parametrize("which", ["smallest", "largest", "magnitude"])
@pytest.mark.parametrize("seed", range(4))
async def test_a_mass_of_another_pattern_and_type(seed, which):
    rng = np.random.default_rng(seed)
    K = [load("diffusion2d:7"), hermitian(7)][seed % 2] - (seed > 1) * 3 * sp.eye_array(49)
    half = sp.random_array((49, 49), density=0.05, rng=rng, dtype=[float, complex][seed // 2])
    M = (half @ half.conj().T + sp.diags_array(rng.uniform(0.3, 3, 49))) * 10.0 ** (40 * seed - 60)
    values = scipy.linalg.eigh(K.toarray(), M.toarray(), eigvals_only=True)
    order = np.argsort({"smallest": values, "largest": -values, "magnitude": -np.abs(values)}[which])
    assert_modes(await find(K, M, 4, which), K, M, values[order[:4]])


@pytest.mark.parametrize("odd", [1e-12, 1e7])
async def test_some_masses_are_far_from_the_rest(odd):
    K, M = load("poisson2d:8"), sp.diags_array(np.where(np.arange(64) % 3, 1, odd))
    assert_modes(await find(K, M, 4), K, M, lowest(K, M, 4))


async def test_matrices_that_were_printed_with_few_digits():
    rng = np.random.default_rng(0)
    K, M, _ = clamped(3, 2, 2)
    K.data *= 1 + 1e-8 * rng.normal(size=K.nnz)
    M.data *= 1 + 1e-7 * rng.normal(size=M.nnz)
    result, K, M = await find(K, M, 3), (K + K.T) / 2, (M + M.T) / 2
    assert_modes(result, K, M, lowest(K, M, 3))


async def test_every_pair_of_a_tiny_problem():
    K, M = np.array([[2, -1], [-1, 1]]), np.array([[2, 1], [1, 3]])
    assert_modes(await find(K, M, 2), K, M, scipy.linalg.eigh(K, M)[0])


async def test_a_start_saves_iterations():
    K, M, _ = clamped(8, 2, 2)
    cold = await find(K, M)
    warm = await find(K, M, v0=cold.vectors)
    assert_modes(warm, K, M, cold.values)
    assert warm.iterations <= cold.iterations / 2


@pytest.mark.parametrize("next_owner", [np.arange(216) % 3, None])
async def test_it_goes_on_from_a_checkpoint_or_says_why_not(next_owner):
    K, M, _ = clamped(8, 2, 2)
    runner = MemoryRunner(K, 4)
    runner.interrupt_at, runner.next_owner = 9, next_owner
    result = await eigen(runner, k=6, which="smallest", M=M)
    if next_owner is None:
        assert not result and "No peer" in result.reason and (result.values >= lowest(K, M)).all()
    else:
        assert_modes(result, K, M, lowest(K, M))


def _with(entry, value):
    M = np.eye(36, dtype=np.result_type(value, float))
    M[entry] = value
    return M


@pytest.mark.parametrize(
    ("M", "words"),
    [
        (sp.eye_array(35), "must be 36 × 36"),
        (np.ones(36), "two dimensions"),
        (_with((3, 4), np.nan), r"M\[3, 4\].* is nan"),
        (_with((5, 5), 0), r"definite.*M\[5, 5\].* is 0.*small mass"),
        (-np.eye(36), r"definite.*M\[0, 0\].* is -1"),
        (_with((1, 2), 0.3), "isn't symmetric"),
        (_with((1, 1), 1 + 1j), "isn't symmetric"),
        (_with(([1, 2], [2, 1]), 1.001), "definite.*negative eigenvalue"),
        (_with(([1, 2], [2, 1]), 1), "definite.*singular"),
        (graph_laplacian(6), "definite.*singular"),
        (load("poisson2d:6") - 0.4 * sp.eye_array(36), "definite.*negative eigenvalue"),
    ],
)
async def test_a_bad_mass_matrix_is_refused(M, words):
    with pytest.raises(InputError, match=words):
        await find(load("poisson2d:6"), M)


@pytest.mark.parametrize("least", [-1e-8, 0, 1e-8])
def test_a_mass_matrix_too_ill_conditioned_for_cg_to_judge(least):
    slopes = sp.diags_array([1.0, -1.0], offsets=[0, 1], shape=(2999, 3000))
    M = sp.csr_array(slopes.T @ slopes @ slopes.T @ slopes + least * sp.eye_array(3000))
    with nullcontext() if least > 0 else pytest.raises(InputError, match="singular or has a negative"):
        checked_mass(M)


async def test_what_a_mass_matrix_does_not_go_with():
    with pytest.raises(InputError, match="Hermitian K"):
        await find(convection(6), sp.eye_array(36), 1)
    with pytest.raises(InputError, match="exchange direct"):
        await eigen(MemoryRunner(load("poisson2d:6"), exchange="star"), M=sp.eye_array(36))
