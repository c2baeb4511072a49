"""Blocks of right-hand sides, and `atol`."""

from functools import partial
from itertools import product

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

import peermv
from peermv.drivers.solve import solve
from peermv.kernels.panels import pack, panel_width, unpack
from peermv.linalg import Operator
from peermv.preconditioners import PRECONDITIONERS, preconditioner_named
from peermv.preconditioners.descriptor import Demands
from peermv.solvers import SOLVERS
from peermv.solvers.lockstep import MOST_COLUMNS, LockstepSpec
from tests.linalg.ranks import Spread, contiguous
from tests.solvers.holders import MemoryRunner
from tests.solvers.problems import convection, graph_laplacian, hermitian, shifted_poisson

MESH = peermv.load("diffusion2d:14")
LINKS = "latency=50ms"


def random_block(matrix, count):
    return np.random.default_rng(0).standard_normal((matrix.shape[0], count))


def awkward_block(matrix):
    """With a zero column, dependent ones, far scales, and one that is solved at once."""
    first, second = random_block(matrix, 2).T
    lowest = np.linalg.eigh(matrix.toarray())[1][:, 0]
    return np.column_stack(
        [first, 0 * first, first, second, 1e-120 * second, 1e120 * (first - second), lowest]
    )


def assert_solved(matrix, B, result, rtol=1e-8):
    assert result.converged, result.reason
    assert (np.linalg.norm(B - matrix @ result.x, axis=0) <= rtol * np.linalg.norm(B, axis=0)).all()


def widths(runner):
    return [len(spec.columns) if isinstance(spec, LockstepSpec) else 1 for spec in runner.specs]


# Every solver and every preconditioner, and the solvers that treat one that fetches in a way of their own.
PAIRS = {*zip(SOLVERS, PRECONDITIONERS, strict=True), *product(["pipecg", "gmres"], ["schwarz", "amg"])}


@pytest.mark.parametrize(("solver", "preconditioner"), sorted(PAIRS))
async def test_a_block_agrees_with_single_solves_and_waits_no_more_often(solver, preconditioner):
    B, names = awkward_block(MESH)[:, :5], {"solver": solver, "preconditioner": preconditioner}
    together, alone = MemoryRunner(MESH, 3), [MemoryRunner(MESH, 3), MemoryRunner(MESH, 3)]
    block = await solve(together, B, **names)
    singles = [await solve(runner, B[:, at], **names) for runner, at in zip(alone, (0, 3), strict=True)]
    assert_solved(MESH, B, block)
    assert not block.x[:, 1].any()
    for found, single in zip(block.x.T[[0, 3]], singles, strict=True):
        assert np.linalg.norm(found - single.x) <= 1e-6 * np.linalg.norm(single.x)
    assert block.iterations == pytest.approx(2 * sum(one.iterations for one in singles), rel=0.1)
    assert together.delays <= 1.4 * max(runner.delays for runner in alone)


@pytest.mark.parametrize(
    "matrix",
    [MESH, hermitian(12), convection(12), shifted_poisson(12, 1.0), sp.csr_array(convection(12)[::-1])],
)
async def test_auto_solves_awkward_columns(matrix):
    B = awkward_block(matrix)
    assert_solved(matrix, B, await solve(MemoryRunner(matrix), B))
    assert_solved(
        matrix, 1j * B, await solve(MemoryRunner(matrix), np.asfortranarray(1j * B), solver="gmres")
    )


async def test_each_column_stops_by_its_own_residual():
    B = awkward_block(MESH)[:, [0, 6]]
    hard = await solve(MemoryRunner(MESH), B[:, 0], solver="cg", preconditioner="none")
    both = await solve(MemoryRunner(MESH), B, solver="cg", preconditioner="none")
    assert both.iterations == hard.iterations + 1
    short = await solve(MemoryRunner(MESH), B[:, ::-1], solver="cg", preconditioner="none", maxiter=5)
    assert (short.converged, short.iterations, short.reason[:8]) == (False, 6, "Column 2")


async def test_a_column_without_a_solution_spoils_no_other():
    matrix = graph_laplacian(8)
    B = random_block(matrix, 3)
    B[:, [0, 2]] -= B[:, [0, 2]].mean(axis=0)
    result = await solve(MemoryRunner(matrix), B)
    assert result.reason.startswith("Column 2 of b: The matrix is singular")
    assert np.linalg.norm((B - matrix @ result.x)[:, [0, 2]]) < 1e-6


async def test_columns_start_from_their_own_x0():
    B, names = random_block(MESH, 3), {"solver": "cg", "preconditioner": "jacobi"}
    x0 = spsolve(MESH.tocsc(), B) * [1, 1 + 1e-6, 0]
    runner = MemoryRunner(MESH)
    result, last = await solve(runner, B, x0=x0, **names), await solve(MemoryRunner(MESH), B[:, 2], **names)
    assert_solved(MESH, B, result)
    assert (widths(runner), last.iterations < result.iterations < 1.6 * last.iterations) == ([2], True)


@pytest.mark.parametrize("solver", SOLVERS)
async def test_a_saved_block_goes_on_under_another_cut(solver):
    matrix, names = peermv.load("poisson2d:9"), {"solver": solver, "preconditioner": "none"}
    B = awkward_block(matrix)[:, [0, 1, 5, 6]]
    calm, runner = await solve(MemoryRunner(matrix), B, **names), MemoryRunner(matrix)
    runner.interrupt_at, runner.next_owner = calm.iterations // 2, np.arange(matrix.shape[0]) % 3
    result = await solve(runner, B, **names)
    assert_solved(matrix, B, result)
    assert runner.interrupt_at is None
    assert result.iterations <= (1.4 if solver == "gmres" else 1.1) * calm.iterations


async def test_a_faulty_peer_is_looked_for_once():
    B, runner = random_block(MESH, 4), MemoryRunner(MESH)
    runner.fault = lambda out: out.__imul__(1.01)
    for A in runner.spread.operators:
        A.multiply_each = partial(Operator.multiply_each, A)  # which goes through the spoiled product
    assert_solved(MESH, B, await solve(runner, B, solver="gmres", preconditioner="jacobi"))
    assert (runner.probes, widths(runner)) == (1, [4, 4])


async def test_many_columns_go_in_even_groups_and_none_is_fine():
    matrix = peermv.load("poisson2d:5")
    B, runner = random_block(matrix, MOST_COLUMNS + 2), MemoryRunner(matrix)
    assert_solved(matrix, B, await solve(runner, B, solver="cg", preconditioner="none"))
    assert widths(runner) == [MOST_COLUMNS // 2 + 1] * 2
    assert (await solve(runner, B[:, :0])).x.shape == (25, 0)


@pytest.mark.parametrize("count", [2, 11])
async def test_multigrid_treats_a_panel_as_it_does_each_column(count):
    matrix = convection(40)
    R = random_block(matrix, count)

    async def apply(A):
        M = await preconditioner_named("amg").build(A, Demands(False, R.dtype))
        rs = R[A.row_map.ids].T.copy()
        together, alone, back = np.empty((3, *rs.shape))
        await M.apply_each(list(rs), list(together))
        for r, out in zip(rs, alone, strict=True):
            await M.apply(r, out)
        np.testing.assert_allclose(together, alone, atol=1e-11 * np.abs(alone).max())
        pack(list(rs), panel := np.empty((rs.shape[1], panel_width(count))))
        unpack(panel, list(back))
        assert (panel[:, :count] == rs.T).all() and (back == rs).all()

    await Spread(matrix, contiguous(len(R), 3)).on_operators(apply)


async def test_atol_bounds_each_residual_itself():
    B, names = random_block(MESH, 3) * [1e3, 1, 1e-9], {"solver": "cg", "preconditioner": "jacobi"}
    result = await solve(MemoryRunner(MESH), B, rtol=0, atol=1e-4, **names)
    norms = np.linalg.norm(B - MESH @ result.x, axis=0)
    assert result.converged and (norms <= 1e-4).all() and (norms[:2] > 1e-6).all()
    assert not result.x[:, 2].any()
    either = await solve(MemoryRunner(MESH), B[:, 0], rtol=1e-3, atol=1e-9, **names)
    assert either.converged and 1e-5 < either.residual <= 1e-3
    with pytest.raises(peermv.InputError, match="atol"):
        await solve(MemoryRunner(MESH), B, atol=-1)


async def test_atol_is_not_met_by_a_residual_whose_squares_underflow():
    matrix, b = sp.csr_array(np.diag([2.0**700, 1, 2])), np.array([2.0**700, 1, 1])
    result = await solve(MemoryRunner(matrix, 1), b, atol=1e-6, x0=np.eye(3)[0], maxiter=0)
    assert not result.converged


@pytest.mark.parametrize(("side", "names"), [(24, {}), (6, {"preconditioner": "jacobi"})])
def test_sixteen_columns_on_slow_links_take_little_more_than_one(side, names):
    matrix = peermv.load(f"diffusion2d:{side}")
    B, steps = random_block(matrix, 16), []
    with peermv.simulate(4, LINKS) as net:
        one = net.distribute(matrix, "contiguous").solve(B[:, 0], **names)
        block = net.distribute(matrix, "contiguous").solve(
            B, callback=lambda at, _: steps.append(at), **names
        )
    assert_solved(matrix, B, block)
    assert block.seconds <= 1.3 * one.seconds
    assert steps == list(range(1, block.iterations + 1))


@pytest.mark.parametrize("exchange", ["direct", "star"])
def test_a_block_survives_a_crash_and_keeps_its_checkpoint(exchange, tmp_path):
    B = awkward_block(MESH)[:, [0, 1, 5, 6]]
    with peermv.simulate(3, LINKS, faults="crash 1 at 3s") as net:
        D = net.distribute(MESH, "contiguous", exchange=exchange)
        result = D.solve(B, "cg", "jacobi", checkpoint=tmp_path / "x.npy")
        assert D.solve(B, "cg", "jacobi", checkpoint=tmp_path / "x.npy").iterations == 0
    assert_solved(MESH, B, result)
    assert result.recoveries == 1


def test_an_interrupted_block_goes_on_from_its_file(tmp_path):
    B, file = random_block(MESH, 2), tmp_path / "x.npy"

    def interrupt(_, residual):
        if residual < 1e-6:
            raise KeyboardInterrupt

    with peermv.simulate(2, LINKS) as net:
        D = net.distribute(MESH, "contiguous")
        with pytest.raises(KeyboardInterrupt):
            D.solve(B, "cg", "jacobi", callback=interrupt, checkpoint=file)
        assert (np.linalg.norm(B - MESH @ np.load(file), axis=0) < 0.1 * np.linalg.norm(B, axis=0)).all()
        assert_solved(MESH, B, D.solve(B, "cg", "jacobi", checkpoint=file))
