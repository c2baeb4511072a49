"""Multigrid on ranks in memory and on peers, against direct solves."""

import asyncio
import os
import signal

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from hypothesis import given
from hypothesis import strategies as st

import peermv
from peermv.drivers.solve import solve
from peermv.matrices import load
from peermv.preconditioners import amg
from peermv.preconditioners.amg import coarsening, hierarchy
from peermv.preconditioners.descriptor import Demands, PreconditionerError
from tests.linalg.ranks import Spread
from tests.solvers.holders import MemoryRunner
from tests.solvers.problems import (
    convection,
    graph_laplacian,
    hermitian,
    random_b,
    true_residual,
    truss,
)


def gauged(matrix):
    """The same spectrum, with a random phase on each unknown."""
    phases = sp.diags_array(np.exp(2j * np.pi * np.random.default_rng(0).random(matrix.shape[0])))
    return sp.csr_array(phases @ matrix @ phases.conj())


def in_units(matrix, units=None):
    """S A S, by default with a random S that spans two decades."""
    random = 10 ** np.random.default_rng(0).uniform(-1, 1, matrix.shape[0])
    scaling = sp.diags_array(random if units is None else units)
    return sp.csr_array(scaling @ matrix @ scaling)


def in_row_units(matrix):
    return sp.csr_array(matrix * 10 ** np.random.default_rng(0).uniform(-1, 1, (matrix.shape[0], 1)))


def penalized(matrix, rows):
    is_fixed = np.random.default_rng(0).permutation(matrix.shape[0]) < rows
    return sp.csr_array(matrix + sp.diags_array(1e10 * is_fixed))


def slanted(side):
    """Linear elements for diffusion along a line that crosses the mesh, so some couplings are positive."""
    step, same = sp.eye_array(side + 1, side, k=-1), sp.eye_array(side + 1, side)
    along = [sp.kron(one, same - step) for one in (same, step)]
    across = [sp.kron(same - step, one) for one in (step, same)]
    slopes = [0.87 * first - 0.5 * second for first, second in zip(along, across, strict=True)]
    return sp.csr_array(sum(one.T @ one for one in slopes) + 2e-3 * load(f"poisson2d:{side}"))


def with_coefficients(side, along, across):
    difference = sp.diags_array([1.0, -1.0], offsets=[0, -1], shape=(side + 1, side))
    first, second = sp.kron(sp.eye_array(side), difference), sp.kron(difference, sp.eye_array(side))
    return sp.csr_array(
        first.T @ (first * along.reshape(-1, 1)) + second.T @ (second * across.reshape(-1, 1))
    )


def jumps(side, jump):
    tiles = np.kron(
        np.where(np.random.default_rng(1).random((9, 9)) > 0.6, jump, 1.0), np.ones((side // 8,) * 2)
    )
    return with_coefficients(side, tiles[:side, : side + 1], tiles[: side + 1, :side])


def windy(side, wind):
    return sp.csr_array(
        load(f"poisson2d:{side}")
        + wind * sp.diags_array([-1.0, 1.0], offsets=[-side, side], shape=(side**2,) * 2)
    )


KINDS = {
    "poisson": (lambda: load("poisson2d:80"), 18),
    "negative": (lambda: -1e200 * load("poisson2d:80"), 18),
    "single precision": (lambda: load("diffusion2d:80").astype(np.float32), 28),
    "three dimensions": (lambda: load("poisson3d:18"), 14),
    "mesh": (lambda: load("mesh2d:6000"), 18),
    "jumps": (lambda: jumps(80, 1e5), 35),
    "anisotropy": (lambda: with_coefficients(80, np.ones(6480), np.full(6480, 1e-4)), 22),
    "gauged": (lambda: gauged(load("poisson2d:80")), 22),
    "hermitian": (lambda: hermitian(80), 40),
    "random units": (lambda: in_units(load("diffusion2d:80")), 30),
    "nearly equal units": (lambda: in_units(load("mesh2d:6000"), 1 + np.sin(np.arange(6000) ** 2) / 4), 18),
    "two units": (lambda: -in_units(load("poisson2d:80"), np.repeat([1, 100.0] * 2, 1600)), 20),
    "gauged, in units": (lambda: in_units(gauged(load("poisson2d:80"))), 24),
    "breeze, in units": (lambda: in_units(windy(80, 0.3)), 28),
    "neumann": (lambda: graph_laplacian(80), 30),
    "components": (lambda: sp.block_diag([graph_laplacian(side) for side in (50, 1, 2, 3, 30)]), 30),
    "breeze": (lambda: windy(80, 0.3), 25),
    "gale": (lambda: windy(80, 3.0), 45),
    "gale, with an outflow boundary that outweighs the diagonal": (lambda: windy(60, 3.1), 45),
    "complex unsymmetric": (lambda: (1 + 2j) * convection(60, 0.02), 35),
}


@pytest.mark.parametrize("ranks", [1, 5])
@pytest.mark.parametrize("kind", KINDS)
async def test_few_iterations_on_every_kind_of_problem(kind, ranks, monkeypatch):
    monkeypatch.setattr(coarsening, "LEAST_ROWS", 60)
    matrix, most = KINDS[kind][0](), KINDS[kind][1]
    runner = MemoryRunner(matrix, ranks)
    b = runner.matrix @ random_b(matrix) if kind in ("neumann", "components") else random_b(matrix)
    solver = "fcg" if runner.summary.hermitian else "gmres"
    result = await solve(runner, b, solver=solver, preconditioner="amg")
    assert result.converged and true_residual(runner.matrix, b, result.x) <= 1e-8
    assert result.iterations <= most


DISGUISES = {
    "a corner with positive couplings, in units": (
        lambda: in_units(load("poisson2d:60"), np.r_[-1.0, np.ones(3599)]),
        in_units,
    ),
    "positive couplings, as complex": (lambda: slanted(60), lambda A: A * (1 + 0j)),
    "gale, as complex": (lambda: windy(60, 3.0), lambda A: A * (2 - 1j)),
    "gale, oscillating": (lambda: windy(60, 3.0), lambda A: A + 0.05j * sp.eye_array(3600)),
    "scaled rows": (lambda: load("poisson2d:60"), in_row_units),
    "scaled columns": (lambda: load("poisson2d:60"), lambda A: in_row_units(A).T),
}


@pytest.mark.parametrize("kind", DISGUISES)
async def test_a_problem_in_disguise_takes_about_as_many_iterations(kind):
    make, disguise = DISGUISES[kind]
    b, iterations = random_b(plain := make()), []
    for matrix in (plain, disguise(plain)):
        result = await solve(MemoryRunner(matrix, 3), b, solver="gmres", preconditioner="amg", maxiter=100)
        assert true_residual(matrix, b, result.x) <= 1e-8
        iterations.append(result.iterations)
    assert iterations[1] <= 1.5 * iterations[0]


@pytest.mark.parametrize("preconditioner", ["amg", "schwarz"])
@pytest.mark.parametrize(("rows", "is_rebuilt"), [(2, False), (25, True)])
def test_a_gross_update_of_more_than_a_few_rows_gets_a_fresh_build(preconditioner, rows, is_rebuilt):
    matrix = load("poisson2d:50")
    b, found = random_b(matrix), []
    with peermv.simulate(2, "latency=20ms") as net:
        updated = net.distribute(penalized(matrix, rows), "contiguous", "csr")
        updated.solve(b, "gmres", preconditioner, maxiter=1)
        updated.update(matrix)
        for D in (updated, net.distribute(matrix, "contiguous", "csr")):
            found.append(
                (D.solve(b, "gmres", preconditioner).iterations, D.report()["preconditioner_seconds"])
            )
    (iterations, build_s), (fresh_iterations, fresh_s) = found
    assert (build_s > 0.95 * fresh_s) == is_rebuilt
    assert iterations == fresh_iterations or not is_rebuilt


@pytest.mark.parametrize("ranks", [1, 4])
async def test_rigid_body_motions_and_the_block_size(ranks):
    matrix, modes = truss(120, 10)
    b = random_b(matrix)
    given, found = [
        await solve(MemoryRunner(matrix, ranks), b, solver="fcg", preconditioner="amg", modes=own)
        for own in (modes, None)
    ]
    np.testing.assert_allclose(given.x, sla.spsolve(matrix.tocsc(), b), atol=1e-5 * np.abs(given.x).max())
    assert found.converged and given.iterations < min(40, 0.7 * found.iterations)


@given(st.integers(1, 6), st.integers(0, 99), st.sampled_from(["scalar", "complex", "blocks"]))
def test_the_cycle_is_hermitian_and_definite_on_any_cut(ranks, seed, kind):
    rng = np.random.default_rng(seed)
    matrix, modes = (
        truss(8, 4) if kind == "blocks" else (hermitian(7) if kind == "complex" else load("mesh2d:50"), None)
    )
    rows, owner = matrix.shape[0], rng.integers(0, ranks + 2, matrix.shape[0])
    owner = np.unique(np.sort(owner) if seed % 2 else owner, return_inverse=True)[1]
    holdings = [
        numbers.tolist()
        for numbers in np.array_split(np.arange(owner.max() + 1), min(ranks, owner.max() + 1))
    ]
    inverse = np.zeros((rows, rows), matrix.dtype)

    async def columns(A):
        ids = A.row_map.ids
        M = await amg.build(A, Demands(True, matrix.dtype, modes=None if modes is None else modes[ids]))
        for column, unit in enumerate(np.eye(rows, dtype=matrix.dtype)):
            await M.apply(unit[ids], out := np.empty(len(ids), matrix.dtype))
            inverse[ids, column] = out

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hierarchy, "DENSE_ROWS", 6)
        patch.setattr(hierarchy, "_MOST_COMPLEXITY", 100)
        patch.setattr(coarsening, "LEAST_ROWS", 4)
        asyncio.run(Spread(matrix, owner, holdings).on_operators(columns))
    np.testing.assert_allclose(inverse, inverse.conj().T, atol=1e-5 * np.abs(inverse).max())
    values = np.linalg.eigvals(inverse @ matrix).real
    assert values.min() > 0.01 and values.max() < 1.0001


@pytest.mark.parametrize("matrix", [sp.eye_array(300), np.array([[2.0]]), load("poisson2d:3")])
async def test_matrices_with_nothing_to_coarsen(matrix):
    result = await solve(MemoryRunner(matrix, 2), random_b(matrix), solver="fcg", preconditioner="amg")
    assert result.converged and result.iterations <= 9


async def test_a_zero_on_the_diagonal_is_named():
    with pytest.raises(PreconditionerError, match="zero on its diagonal"):
        await solve(MemoryRunner(np.eye(8, k=1)), np.ones(8), solver="gmres", preconditioner="amg")


def test_it_is_kept_reported_and_rebuilt_after_an_update():
    matrix, b = load("diffusion2d:100"), np.ones(10_000)
    with peermv.simulate(3) as net:
        D, reports = net.distribute(matrix), []
        for values in (
            None,
            None,
            matrix + 0.01 * sp.diags_array(matrix.diagonal()),
            load("diffusion2d:100,seed=5"),
        ):
            if values is not None:
                D.update(matrix := values)
            result = D.solve(b, "fcg", "amg")
            assert result.iterations < 28 and true_residual(matrix, b, result.x) <= 1e-8
            reports.append(D.report())
    first, again, similar, other = (report["preconditioner_seconds"] for report in reports)
    assert again == 0 < similar < 0.9 * min(first, other)
    levels = reports[0]["levels"]
    assert levels[0] == {"rows": 10_000, "nnz": matrix.nnz, "peers": 3} and levels[-1]["peers"] == 1
    assert reports[0]["complexity"] == sum(level["nnz"] for level in levels) / matrix.nnz < 2


def test_iterations_hardly_grow_with_the_peers():
    matrix, iterations = load("poisson2d:150"), []
    for peers in (2, 32):
        with peermv.simulate(peers, "lan") as net:
            iterations.append(
                net.distribute(matrix, "contiguous").solve(random_b(matrix), "fcg", "amg").iterations
            )
    assert iterations[1] <= 1.5 * iterations[0] <= 24


@pytest.mark.parametrize("share", [0.1, 0.4, 0.8])
def test_three_of_eight_peers_crash_during_the_build_or_the_solve(share):
    matrix = load("diffusion2d:120")
    b, faults = random_b(matrix), None
    for _ in range(2):
        with peermv.simulate(8, "latency=1ms", faults=faults) as net:
            result = net.distribute(matrix, "contiguous").solve(b, "fcg", "amg")
        faults = f"crash 3 at {share * result.seconds}s"
    assert result.recoveries >= 1 and true_residual(matrix, b, result.x) <= 1e-8


def test_on_real_peers_of_which_one_is_killed():
    matrix = load("diffusion2d:150")
    b = random_b(matrix)
    with peermv.local(3) as net:
        D = net.distribute(matrix)
        assert D.solve(b, "fcg", "amg").iterations < 28
        os.kill(net.peers[0].pid, signal.SIGKILL)
        result = D.solve(b * 1j, "fcg", "amg")
    assert (result.recoveries, result.iterations < 28) == (1, True) and true_residual(
        matrix, b * 1j, result.x
    ) <= 1e-8
