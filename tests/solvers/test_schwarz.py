"""Two-level Schwarz on ranks in memory and on peers, against dense formulas and true residuals."""

import asyncio
import os
import signal
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import peermv
from peermv.drivers.solve import solve
from peermv.jit import Kernel
from peermv.matrices import load
from peermv.preconditioners import schwarz
from peermv.preconditioners.descriptor import Demands, PreconditionerError
from tests.linalg.ranks import Inline, Spread, contiguous
from tests.solvers.holders import MemoryRunner
from tests.solvers.problems import (
    convection,
    graph_laplacian,
    hermitian,
    random_b,
    shifted_poisson,
    true_residual,
    truss,
)

REAL = np.dtype(float)


def saddle_point(side):
    difference = sp.kron(sp.eye_array(side * side // 2), [[1.0, -1.0]])
    return sp.block_array([[load(f"poisson2d:{side}"), difference.T], [difference, None]], format="csr")


KINDS = {
    "poisson": (lambda: load("poisson2d:60"), "gmres", 12),
    "under cg": (lambda: load("poisson2d:60"), "cg", 26),
    "negative": (lambda: -1e200 * load("poisson2d:60"), "pipecg", 26),
    "single precision": (lambda: load("diffusion2d:60").astype(np.float32), "bicgstab", 12),
    "three dimensions": (lambda: load("poisson3d:14"), "gmres", 14),
    "hermitian": (lambda: hermitian(50), "cg", 26),
    "neumann": (lambda: graph_laplacian(60), "gmres", 14),
    "neumann under cg": (lambda: graph_laplacian(60), "cg", 28),
    "components": (lambda: sp.block_diag([graph_laplacian(side) for side in (40, 2, 3, 9)]), "gmres", 16),
    "convection": (lambda: convection(60, 0.05), "gmres", 14),
    "complex unsymmetric": (lambda: (1 + 2j) * convection(50, 0.02), "gmres", 14),
    "indefinite": (lambda: shifted_poisson(60, 0.03), "gmres", 22),
    "saddle point": (lambda: saddle_point(30), "gmres", 90),
}


@pytest.mark.parametrize("ranks", [1, 8])
@pytest.mark.parametrize("kind", KINDS)
async def test_few_iterations_on_every_kind_of_problem(kind, ranks):
    make, solver, most = KINDS[kind]
    matrix = sp.csr_array(make())
    b = matrix @ random_b(matrix)
    result = await solve(MemoryRunner(matrix, ranks), b, solver=solver, preconditioner="schwarz")
    assert result.converged and result.iterations <= most
    assert true_residual(matrix / abs(matrix).max().item(), b / abs(matrix).max().item(), result.x) <= 2e-7


async def as_dense(spread, demands):
    async def columns(A):
        M, identity = await schwarz.build(A, demands), np.eye(A.shape[0], dtype=demands.dtype)
        result = np.empty((A.shape[0], len(A.row_map)), demands.dtype)
        for unit, out in zip(identity, result, strict=True):
            await M.apply(unit[A.row_map.ids], out)
        return result.T

    rows = np.vstack(await spread.on_operators(columns))
    return rows[np.argsort(np.concatenate([A.row_map.ids for A in spread.operators]))]


@settings(max_examples=8)
@given(st.integers(1, 6), st.integers(0, 99), st.booleans())
def test_the_symmetric_form_is_definite_under_any_cut_and_placement(fragments, seed, is_scattered):
    matrix, rng = hermitian(7), np.random.default_rng(seed)
    owner = rng.permutation(contiguous(49, fragments)) if is_scattered else contiguous(49, fragments)
    ranks = rng.integers(1, fragments + 1)
    holdings = [list(range(rank, fragments, ranks)) for rank in range(ranks)]
    inverse = asyncio.run(as_dense(Spread(matrix, owner, holdings), Demands(True, matrix.dtype)))
    np.testing.assert_allclose(inverse, inverse.conj().T, atol=1e-10)
    # Each rank's subdomain and the coarse space add a projection, and the subdomains cover all rows.
    values = np.linalg.eigvals(inverse @ matrix.toarray()).real
    assert values.min() > 0.1 and values.max() <= ranks + 1 + 1e-8


async def test_a_gmres_iteration_takes_two_delays_and_loses_no_accuracy():
    matrix, delays = load("diffusion2d:60"), []
    b = matrix @ random_b(matrix)
    for maxiter in (2, 6, 30):
        runner = MemoryRunner(matrix, 8)
        result = await solve(runner, b, solver="gmres", preconditioner="schwarz", maxiter=maxiter, rtol=1e-14)
        delays.append(runner.delays)
    assert delays[0] <= 24 and delays[1] - delays[0] == 2 * 4
    assert true_residual(matrix, b, result.x) <= 1e-14


async def test_modes_cut_the_iterations_of_a_truss():
    matrix, modes = truss(120, 6)
    b = random_b(matrix)
    without, given = [
        await solve(MemoryRunner(matrix, 12), b, solver="cg", preconditioner="schwarz", modes=one, rtol=1e-6)
        for one in (None, modes)
    ]
    assert true_residual(matrix, b, given.x) <= 1e-6 and given.iterations < 0.8 * without.iterations


async def coarse_rows(matrix):
    async def build(A):
        return (await schwarz.build(A, Demands(False, REAL))).facts()["coarse_rows"]

    (rows,) = set(await Spread(matrix, contiguous(matrix.shape[0], 8)).on_operators(build))
    return rows


async def test_a_coarse_problem_that_would_hurt_is_left_out(monkeypatch):
    signs = sp.diags_array(np.random.default_rng(0).choice([-1.0, 1.0], 3600))
    matrix = sp.csr_array(signs @ load("poisson2d:60") + 0.5 * signs)
    assert await coarse_rows(convection(60, 0.05)) > 200 and await coarse_rows(matrix) == 0
    iterations = []
    for harm in (schwarz._CLEAR_HARM, np.inf):
        monkeypatch.setattr(schwarz, "_CLEAR_HARM", harm)
        result = await solve(
            MemoryRunner(matrix, 8), random_b(matrix), solver="gmres", preconditioner="schwarz"
        )
        iterations.append(result.iterations)
    assert iterations[0] < iterations[1]


@pytest.mark.parametrize("room_bytes", [1e5, 2e6, 4e6, 2e7])
async def test_it_keeps_to_its_room_and_needs_no_compiler(room_bytes, monkeypatch):
    monkeypatch.setattr(Inline, "may_compile", False)
    monkeypatch.setattr(Kernel, "__call__", lambda *_: pytest.fail("a kernel was compiled"))
    spread = Spread(convection(60, 0.05), contiguous(3600, 3))
    await spread.on_operators(lambda A: schwarz.build(A, Demands(False, REAL)))  # for its imports
    tracemalloc.start()
    try:
        built = await spread.on_operators(lambda A: schwarz.build(A, Demands(False, REAL, room_bytes)))
        assert max(M.nbytes for M in built) <= room_bytes
        assert tracemalloc.get_traced_memory()[1] <= 3 * room_bytes
    except PreconditionerError as error:
        assert "--memory" in str(error) and room_bytes <= 2e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("share", "solver"), [(0.15, "gmres"), (0.7, "gmres"), (0.7, "cg")])
def test_three_of_eight_peers_crash_during_the_build_or_the_solve(share, solver):
    matrix = load("diffusion2d:60")
    b, faults = random_b(matrix), None
    for _ in range(2):
        with peermv.simulate(8, "latency=20ms", faults=faults) as net:
            D = net.distribute(matrix, "contiguous")
            result, report = D.solve(b, solver, "schwarz"), D.report()
        faults = f"crash 3 at {share * result.seconds}s"
    assert result.recoveries >= 1 and true_residual(matrix, b, result.x) <= 1e-8
    assert report["coarse_rows"] > 200 and report["overlap_rows"] > 0


@pytest.mark.parametrize("make", [lambda: load("diffusion2d:60"), lambda: convection(60, 0.05)])
def test_the_coarse_space_outlives_small_updates_until_they_add_up(make):
    first, builds_s = make(), []
    b, other = random_b(first), load("diffusion2d:60,seed=5")
    with peermv.simulate(8, "latency=20ms") as net:
        D = net.distribute(first, "contiguous")
        for share in np.linspace(0, 0.15, 16):
            D.update(matrix := sp.csr_array((1 - share) * first + share * other))
            result = D.solve(b, "gmres", "schwarz")
            assert result.iterations <= 14 and true_residual(matrix, b, result.x) <= 1e-8
            builds_s.append(D.report()["preconditioner_seconds"])
    is_cheap = np.array(builds_s[1:]) < 0.8 * builds_s[0]
    assert is_cheap[0] and 0.5 < is_cheap.mean() < 1


def test_on_real_peers_of_which_one_is_killed():
    matrix = load("diffusion2d:100")
    b = random_b(matrix)
    with peermv.local(3) as net:
        D = net.distribute(matrix)
        assert D.solve(b, "gmres", "schwarz").iterations < 20
        os.kill(net.peers[0].pid, signal.SIGKILL)
        result = D.solve(b * 1j, "gmres", "schwarz")
    assert result.recoveries == 1 and true_residual(matrix, b * 1j, result.x) <= 1e-8
