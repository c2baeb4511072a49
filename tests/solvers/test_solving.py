"""The driver of a solve: its choices, its fallbacks, and what it says when there is no answer."""

import numpy as np
import pytest
import scipy.sparse as sp

from peermv.drivers.solve import solve
from peermv.errors import InputError
from peermv.links import LOCAL, parse_network
from peermv.matrices import load
from peermv.matrices.summary import MatrixSummary
from peermv.partitioning import cut
from peermv.planning.solve_times import SolveTimes
from peermv.planning.solver_choice import SolverChoice
from peermv.preconditioners.descriptor import PreconditionerError
from peermv.solvers import SOLVERS
from peermv.solvers.descriptor import Spec
from peermv.solvers.monitor import CONVERGED, MAXITER, Monitor
from peermv.solvers.state import State
from tests.shared import manifest
from tests.solvers.holders import MemoryRunner
from tests.solvers.problems import (
    convection,
    graph_laplacian,
    hermitian,
    laplacian_1d,
    random_b,
    shifted_poisson,
    true_residual,
)

SOLVABLE = [
    entry
    for entry in manifest("real")
    if entry["spd"] or entry["file"].split(".")[0] in ("sherman5", "add32", "young1c", "bayer10", "cavity14")
]


@pytest.mark.parametrize("entry", SOLVABLE, ids=lambda entry: entry["file"])
async def test_public_matrices_with_defaults(entry):
    matrix = load(entry["path"])
    for fragments, b in ((2, random_b(matrix)), (8, matrix @ np.ones(entry["rows"]))):
        result = await solve(MemoryRunner(matrix, fragments), b)
        assert result.converged and true_residual(matrix, b, result.x) <= 1e-8


def first_choice(matrix, fragments, network, exchange="direct"):
    partition = cut(matrix, fragments, "contiguous")
    choice = SolverChoice(SolveTimes(MatrixSummary(partition.source), partition, network, exchange))
    attempt = choice.attempts("auto", "auto")[0]
    return attempt.solver, attempt.preconditioner


def test_auto_follows_the_matrix_and_the_links():
    internet, mesh = parse_network("internet"), load("poisson2d:300")
    assert first_choice(mesh, 2, LOCAL) == ("cg", "none")
    assert first_choice(load("diffusion2d:100"), 2, LOCAL) == ("cg", "jacobi")
    assert first_choice(hermitian(10), 2, LOCAL) == ("cg", "jacobi")
    assert first_choice(mesh, 32, internet) == ("gmres", "lu")
    assert first_choice(load("poisson3d:40"), 8, internet)[1] != "lu"
    assert first_choice(mesh, 32, internet, "star")[0] == "cg"
    assert first_choice(convection(50), 8, internet) == ("gmres", "lu")
    assert first_choice(laplacian_1d(50_000), 2, LOCAL)[1] in ("block", "lu")
    assert first_choice((1 + 1j) * mesh, 2, LOCAL)[0] in ("gmres", "bicgstab")


def test_auto_takes_multigrid_for_a_large_mesh_unless_its_diagonal_is_heavy():
    mesh = load("poisson2d:600")
    assert first_choice(mesh, 2, LOCAL) == ("fcg", "amg")
    assert first_choice(mesh + 0.1 * sp.triu(mesh, 1), 2, LOCAL)[1] == "amg"
    assert first_choice(mesh + sp.eye_array(mesh.shape[0]), 2, LOCAL) == ("cg", "none")
    assert first_choice(mesh, 2, LOCAL, "star")[1] != "amg"


async def test_repeated_solves_come_to_repay_a_preconditioner():
    matrix = load("poisson2d:150")
    runner, b = MemoryRunner(matrix), random_b(matrix)
    used = [(await solve(runner, b)).preconditioner for _ in range(8)]
    assert used[0] == "none" and used[-1] in ("amg", "lu")


@pytest.mark.parametrize("scale", [1e-200, 1e200])
async def test_the_scale_of_the_modes_does_not_matter(scale):
    matrix = load("poisson2d:40")
    ones, options = np.ones(1600), {"preconditioner": "amg", "maxiter": 50}
    plain, scaled = [
        await solve(MemoryRunner(matrix), ones, modes=one * ones, **options) for one in (1, scale)
    ]
    assert scaled.converged and scaled.iterations == plain.iterations


async def test_a_stronger_preconditioner_takes_over_early_when_jacobi_crawls():
    edges = sp.triu(load("poisson3d:24"), 1).tocoo()
    cells = 10 ** np.random.default_rng(0).uniform(0, 7, (8, 8, 8))
    stiffness = np.kron(cells, np.ones((3, 3, 3))).ravel()
    weights = np.minimum(stiffness[edges.row], stiffness[edges.col])
    links = sp.coo_array((weights, edges.coords), shape=edges.shape)
    matrix = sp.diags_array((links + links.T).sum(axis=1) + 1e-2) - links - links.T
    runner = MemoryRunner(matrix)
    runner.loading_share = 0.0  # so that loading Numba doesn't outweigh so small a solve
    result = await solve(runner, random_b(matrix), rtol=1e-7)
    assert result.converged and runner.specs[0].preconditioner == "jacobi" != result.preconditioner
    alone = await solve(runner, random_b(matrix), preconditioner="jacobi", rtol=1e-7)
    assert result.iterations < alone.iterations / 3


@pytest.mark.parametrize("needed", [50, 300, 1000, 1500, 10**5])
def test_a_run_ends_early_only_if_its_rate_cannot_meet_its_allowance(needed):
    state = State({})
    monitor = Monitor(state, Spec(rtol=1e-8, allowance=1000))
    while monitor.goes_on():
        monitor.judge(0.99e-8 ** (monitor.iteration / needed))
    assert (state.ending, monitor.iteration) == ((CONVERGED, needed) if needed <= 1000 else (MAXITER, 200))


@pytest.mark.parametrize("network", ["local", "internet"])
async def test_auto_moves_on_from_cg_when_the_matrix_is_indefinite(network):
    matrix = shifted_poisson(15, 0.9)
    result = await solve(MemoryRunner(matrix, 4, network=parse_network(network)), random_b(matrix))
    assert result.converged and result.solver in ("minres", "gmres", "bicgstab")


@pytest.mark.parametrize("solver", ["cg", "pipecg"])
async def test_a_named_cg_is_not_replaced(solver):
    for matrix, cause in ((shifted_poisson(15, 0.9), "indefinite"), (convection(6, wind=30), "symmetric")):
        result = await solve(MemoryRunner(matrix), random_b(matrix), solver=solver, preconditioner="none")
        assert (result.converged, result.solver) == (False, solver) and cause in result.reason
        assert result.residual <= 1


@pytest.mark.parametrize(
    "matrix",
    [
        np.array([[0.0, 1.0], [1.0, 0.0]]),
        np.roll(np.eye(12), 1, axis=1),
        sp.diags_array([-1.0, 1.0], offsets=[-1, 1], shape=(30, 30)),
        sp.block_array([[laplacian_1d(20), sp.eye_array(20, 5)], [sp.eye_array(5, 20), None]]),
    ],
    ids=["swap", "cycle", "skew", "saddle"],
)
async def test_zero_diagonals_and_singular_blocks(matrix):
    b = random_b(matrix)
    result = await solve(MemoryRunner(matrix), b)
    assert result.converged and true_residual(matrix, b, result.x) <= 1e-8
    with pytest.raises(PreconditionerError, match="zero on its diagonal"):
        await solve(MemoryRunner(matrix), b, preconditioner="jacobi")


async def test_a_saddle_point_system_whose_blocks_are_singular():
    """Each half has two constraints that differ only in their entries in the other half."""
    matrix = np.zeros((8, 8))
    for own, other in ((0, 4), (4, 0)):
        matrix[own : own + 2, own : own + 2] = [[3, 1], [1, 3]]
        matrix[own + 2 : own + 4, own] = 1
        matrix[own + 3, other + 1] = 1
    matrix = np.maximum(matrix, matrix.T)
    result = await solve(MemoryRunner(matrix, 2), np.arange(8.0), preconditioner="block")
    np.testing.assert_allclose(result.x, np.linalg.solve(matrix, np.arange(8.0)), atol=1e-5)


async def test_a_named_block_that_is_singular():
    with pytest.raises(PreconditionerError, match="singular"):
        await solve(MemoryRunner(np.eye(12)[::-1], 2, exchange="star"), np.ones(12), preconditioner="block")


@pytest.mark.parametrize("fragments", [1, 3])
async def test_singular_systems(fragments):
    matrix = graph_laplacian(6)
    b = random_b(matrix)
    runner = MemoryRunner(matrix, fragments, network=parse_network("internet"))
    assert (await solve(runner, b - b.mean())).converged
    result = await solve(runner, b + 1, maxiter=1500)
    assert not result.converged and 0.1 < result.residual < 1
    assert result.residual == pytest.approx(true_residual(matrix, b + 1, result.x))


@pytest.mark.parametrize("kind", ["graph", "flow", "free body"])
async def test_a_b_outside_the_range_is_soon_named(kind):
    matrix, modes, null = graph_laplacian(40), None, np.ones(1600)
    if kind == "flow":
        matrix = sp.csr_array((flow := convection(40, 0.05)) - sp.diags_array(flow.sum(axis=0)))
    if kind == "free body":
        modes = null = np.cos(np.arange(1600)) + 2
        matrix = sp.csr_array(sp.diags_array(1 / null) @ matrix @ sp.diags_array(1 / null))
    b = random_b(matrix) + 1
    least = abs(null @ b) / np.linalg.norm(null) / np.linalg.norm(b)
    result = await solve(MemoryRunner(matrix, 2), b, modes=modes)
    assert not result.converged and f"no x has a residual under {least:.2g}" in result.reason
    assert result.iterations < 400 and least <= true_residual(matrix, b, result.x) < 1


@pytest.mark.parametrize(("solver", "preconditioner"), [("cg", "jacobi"), ("auto", "lu"), ("gmres", "none")])
async def test_a_b_outside_the_range_is_named_after_the_last_attempt_too(solver, preconditioner):
    b = random_b(matrix := graph_laplacian(12)) + 1
    result = await solve(MemoryRunner(matrix, 2), b, solver=solver, preconditioner=preconditioner)
    assert "singular to double precision" in result.reason and "penalties" in result.reason
    assert f"no x has a residual under {abs(b.sum()) / 12 / np.linalg.norm(b):.2g}" in result.reason


async def test_a_matrix_that_is_only_nearly_singular_is_solved_after_a_failure():
    matrix = sp.csr_array(graph_laplacian(40) + 1e-9 * sp.eye_array(1600))
    runner = MemoryRunner(matrix, 2)
    result = await solve(runner, random_b(matrix) + 1, rtol=1e-4)
    assert result.converged and len(runner.specs) > 1


@pytest.mark.parametrize("solver", ["auto", *SOLVERS])
async def test_the_zero_matrix(solver):
    result = await solve(MemoryRunner(sp.csr_array((4, 4))), np.ones(4), solver=solver)
    assert not result.converged and result.residual == 1 and not result.x.any()
    assert "singular" in result.reason


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("rtol", [1e-19, 0])
async def test_a_tolerance_beyond_double_precision(solver, rtol):
    matrix = load("diffusion2d:8")
    result = await solve(MemoryRunner(matrix), random_b(matrix), solver=solver, rtol=rtol)
    assert not result.converged and "double precision" in result.reason
    assert result.residual < 1e-14 and result.iterations < 1000


async def test_an_answer_beyond_the_range_of_doubles():
    matrix = load("poisson2d:3")
    for of_a in (1e200, 1e-200):
        result = await solve(MemoryRunner(of_a * matrix), np.ones(9) / of_a)
        assert not result.converged and np.isfinite(result.x).all()


@pytest.mark.parametrize("solver", ["auto", *SOLVERS])
async def test_maxiter_bounds_the_total_and_the_best_x_is_kept(solver):
    matrix = shifted_poisson(12, 0.9) if solver == "auto" else load("diffusion2d:12")
    b, residuals = random_b(matrix), []
    for maxiter in range(15):
        result = await solve(MemoryRunner(matrix), b, solver=solver, preconditioner="none", maxiter=maxiter)
        assert (result.converged, result.iterations) == (False, maxiter)
        assert result.residual == pytest.approx(true_residual(matrix, b, result.x))
        residuals.append(result.residual)
    assert "maxiter" in result.reason and residuals[-1] < 1
    assert (np.diff(residuals) <= 1e-12).all()


async def test_zero_b_and_good_starts_need_no_iteration():
    matrix = load("poisson2d:5")
    runner, ones = MemoryRunner(matrix), np.ones(25)
    result = await solve(runner, np.zeros(25), x0=ones)
    assert result.converged and result.residual == 0 and not result.x.any()
    result = await solve(runner, matrix @ ones, x0=ones)
    assert result.converged and result.iterations == 0 and result.x is not ones and not runner.specs


async def test_a_start_helps_and_a_wild_one_does_no_harm():
    matrix = load("diffusion2d:12")
    runner, b = MemoryRunner(matrix), random_b(matrix)
    cold = await solve(runner, b)
    assert (await solve(runner, b, x0=cold.x * (1 + 1e-5))).iterations < cold.iterations
    assert (await solve(runner, b, x0=np.full(144, 1e250))).converged


async def test_many_columns():
    matrix = load("diffusion2d:8")
    block = np.column_stack([random_b(matrix), np.zeros(64), 1e-30 * random_b(matrix, 1)])
    runner = MemoryRunner(matrix)
    result, singles = await solve(runner, block), [await solve(runner, b) for b in block.T]
    assert result.converged and result.iterations == sum(single.iterations for single in singles)
    assert result.residual == max(single.residual for single in singles)
    np.testing.assert_array_equal(result.x, np.column_stack([single.x for single in singles]))
    assert (await solve(runner, block[:, :1])).x.shape == (64, 1)
    assert (await solve(runner, block[:, :0])).x.shape == (64, 0)
    cut_short = await solve(MemoryRunner(matrix), block[:, 1:], maxiter=3)
    assert not cut_short.converged and "Column 2" in cut_short.reason


async def test_single_precision_and_integers_are_solved_in_double():
    matrix = load("diffusion2d:8").astype(np.float32)
    result = await solve(MemoryRunner(matrix), list(range(64)), rtol=1e-12)
    assert result.x.dtype == np.float64
    assert true_residual(matrix.astype(float), np.arange(64), result.x) <= 1e-12


def scale_first(out):
    out[0] *= 1.001


def poison(out):
    out[0] = np.nan


def offset(out):
    out += 1e-3


@pytest.mark.parametrize("fault", [scale_first, poison, offset])
@pytest.mark.parametrize("solver", SOLVERS)
async def test_goes_on_without_a_faulty_peer(solver, fault):
    matrix = load("diffusion2d:6")
    runner, b = MemoryRunner(matrix), random_b(matrix)
    runner.fault = fault
    result = await solve(runner, b, solver=solver, preconditioner="jacobi")
    assert runner.fault is None and result.converged and true_residual(matrix, b, result.x) <= 1e-8


async def test_returns_the_last_checkpoint_when_no_peer_is_left():
    matrix = load("poisson2d:12")
    runner = MemoryRunner(matrix)
    runner.interrupt_at = 10
    result = await solve(runner, np.column_stack([matrix @ np.ones(144)] * 2))
    assert (result.converged, result.iterations) == (False, 10) and "No peer is left" in result.reason
    assert result.x[:, 0].any()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"b": np.ones(3)}, "4 rows"),
        ({"b": [1, 2, np.nan, 4]}, "NaN or infinity, first in row 2"),
        ({"b": ["a"] * 4}, "numbers"),
        ({"b": [[1], [1, 2], 3, 4]}, "numbers"),
        ({"x0": np.full(4, np.inf)}, "x0 holds"),
        ({"x0": np.ones((4, 2))}, "like b"),
        ({"solver": "qmr"}, "bicgstab"),
        ({"preconditioner": "ilu"}, "jacobi"),
        ({"rtol": -1}, "rtol"),
        ({"rtol": float("nan")}, "rtol"),
        ({"maxiter": 2.5}, "maxiter"),
        ({"maxiter": -1}, "maxiter"),
    ],
)
async def test_bad_arguments(arguments, words):
    with pytest.raises(InputError, match=words):
        await solve(MemoryRunner(np.eye(4)), **({"b": np.ones(4)} | arguments))


async def test_a_matrix_that_is_not_square():
    with pytest.raises(InputError, match="square"):
        await solve(MemoryRunner(np.ones((4, 3))), np.ones(4))
