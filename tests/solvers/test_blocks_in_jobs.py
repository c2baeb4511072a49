"""Blocks of right-hand sides where memory is short, in detached jobs, and from files."""

import tracemalloc

import numpy as np
import pytest

import peermv
from peermv.coordinator.job import Job
from peermv.matrices import row_source
from peermv.preconditioners import preconditioner_named
from peermv.preconditioners.descriptor import Demands
from peermv.simulator import cluster
from peermv.solvers import IN_LOCKSTEP, solver_named
from peermv.solvers.linear import LinearSpec
from peermv.solvers.lockstep import LockstepSpec
from peermv.solvers.state import State
from tests.detached.test_simulated import crash, keepers, wait
from tests.linalg.ranks import Spread
from tests.solvers.problems import convection
from tests.solvers.test_blocks import LINKS, MESH, assert_solved, random_block


@pytest.fixture
def finished_widths(monkeypatch):
    """The columns of each run that got as far as iterating, and whether it was abandoned."""
    widths, iterate = [], Job.iterate

    async def noting(job, order, state):
        outcome = await iterate(job, order, state)
        widths.append((order.inputs["b"][:1].size, outcome.abandoned))
        return outcome

    monkeypatch.setattr(Job, "iterate", noting)
    return widths


@pytest.mark.parametrize("faults", [None, "crash 1 at 2s"])
def test_columns_go_in_groups_that_fit(faults, finished_widths, monkeypatch):
    matrix = peermv.load("poisson2d:30")
    B = random_block(matrix, 8)
    monkeypatch.setattr(cluster, "MEMORY_BYTES", 600_000)
    with peermv.simulate(2, LINKS, faults=faults) as net:
        result = net.distribute(matrix, "contiguous").solve(B, "cg", "none")
    assert_solved(matrix, B, result)
    if faults:
        assert (result.recoveries, finished_widths) == (1, [(4, True), *[(2, False)] * 4])
    else:
        assert finished_widths == [(4, False)] * 2


@pytest.mark.parametrize(("name", "preconditioner"), [("cg", "jacobi"), ("minres", "none"), ("gmres", "amg")])
async def test_the_workspace_covers_the_peak(name, preconditioner):
    matrix, solver = peermv.load("diffusion2d:100"), solver_named(name + IN_LOCKSTEP)
    one = LinearSpec(b_norm=1e9, restart=5, preconditioner=preconditioner)
    spec, rows, peaks = LockstepSpec.of([one] * 5, [2] * 5), matrix.shape[0], []

    async def run(A):
        M = await preconditioner_named(preconditioner).build(A, Demands(solver.symmetric, A.dtype))
        await M.apply_each(*map(list, np.ones((2, 2, rows))))  # loads the code
        tracemalloc.start()
        x, b = np.zeros((rows, 5)), np.ones((rows, 5))
        state, checkpoints = State({"x": x}), []
        async for _ in solver.iterate(A, state, b=b, M=M, spec=spec):
            checkpoints = [*checkpoints[-1:], [one.copy() for one in state.saved().vectors.values()]]
        peaks.append(tracemalloc.get_traced_memory()[1] / (8 * rows))

    try:
        await Spread(matrix, np.zeros(rows, int)).on_operators(run)
    finally:
        tracemalloc.stop()
    assert 0.5 * solver.workspace(spec).vectors < peaks[0] <= solver.workspace(spec).vectors


def test_a_detached_block_with_the_transpose_outlives_its_coordinator():
    matrix = convection(14)
    B, settings = random_block(matrix, 2), {"solver": "bicgstab", "preconditioner": "none", "atol": 1e-12}
    with peermv.simulate(3, "latency=200ms") as net:
        job = net.submit("solve", matrix, b=B, method="contiguous", transpose=True, **settings)
        wait(net, 30)
        assert job.state == "running"
        crash(net, keepers(net, job)[0])
        assert_solved(matrix.T, B, job.result())


def test_a_block_streams_from_a_file_to_a_file(tmp_path, monkeypatch, finished_widths):
    B = random_block(MESH, 3)
    np.save(tmp_path / "b.npy", B)
    monkeypatch.setattr(row_source, "SMALL_SIZE", 10)
    monkeypatch.setattr("peermv.scratch._SMALLEST_BYTES", 100)
    with peermv.simulate(2) as net:
        D = net.distribute(peermv.Rows(MESH.shape, lambda start, stop: MESH[start:stop]))
        result = D.solve(tmp_path / "b.npy", "cg", "jacobi", out=tmp_path / "x.npy")
    assert_solved(MESH, B, result)
    assert (np.load(tmp_path / "x.npy") == result.x).all() and finished_widths == [(3, False)]
