"""Exact factors of the whole matrix, row matching, and MINRES."""

import threading

import numpy as np
import psutil
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from scipy.optimize import linear_sum_assignment

import peermv
from peermv.drivers.solve import solve
from peermv.matrices import load
from peermv.planning.attempts import Attempt
from peermv.planning.solve_times import SolveTimes
from peermv.planning.solver_choice import SolverChoice
from peermv.preconditioners import block, fill, lu, matching
from peermv.preconditioners.descriptor import PreconditionerError, PreconditionerRoomError
from peermv.preconditioners.superlu import SuperLu
from tests.solvers.holders import MemoryRunner
from tests.solvers.problems import convection, hermitian, random_b, shifted_poisson, true_residual


def shuffled(matrix):
    return matrix[np.random.default_rng(0).permutation(matrix.shape[0])]


def scattered(rows, seed):
    """Entries of very different sizes in random places, and a hidden permutation."""
    rng = np.random.default_rng(seed)
    pattern = (rng.random((rows, rows)) < 3 / rows) | (rng.permutation(np.eye(rows)) > 0)
    return pattern * rng.choice([-1, 1], pattern.shape) * 10.0 ** rng.uniform(-4, 4, pattern.shape)


@pytest.mark.parametrize("visits", [0, 10**9], ids=["compiled", "interpreted"])
def test_the_matching_has_the_largest_product_and_its_scales_prove_it(monkeypatch, visits):
    monkeypatch.setattr(matching, "_INTERPRETED_VISITS", visits)
    for seed in range(40):
        dense = scattered(1 + seed, seed)
        found = matching.match_rows(sp.csr_array(dense))
        with np.errstate(divide="ignore"):
            logarithms = np.log(np.abs(dense))
        best = logarithms[linear_sum_assignment(-logarithms)].sum()
        assert logarithms[found.order].trace() == pytest.approx(best)
        scaled = abs(found.applied_to(sp.csr_array(dense)))
        assert scaled.max() <= 2 and scaled.diagonal().min() >= 0.5


def test_a_singular_pattern_is_named():
    with pytest.raises(PreconditionerError, match="singular"):
        matching.match_rows(sp.csr_array([[1.0, 1, 1], [1, 0, 0], [1, 0, 0]]))


@pytest.mark.parametrize("seed", range(6))
async def test_lu_solves_any_pattern_on_any_cut(seed):
    dense = scattered(60, seed) * (1 + 1j if seed % 2 else 1)
    b, owner = dense @ np.ones(60), np.random.default_rng(seed).integers(0, 1 + seed, 60)
    result = await solve(MemoryRunner(dense, owner), b, preconditioner="lu")
    assert result.converged and result.iterations <= 3 and true_residual(dense, b, result.x) <= 1e-8


def test_unstable_diagonal_pivots_give_way_to_partial_pivoting():
    """Entries of nearly one size leave the matching no guide, and some pivots nearly cancel."""
    for seed in range(20):
        rng = np.random.default_rng(seed)
        dense = rng.choice([-1.0, 1.0], (12, 12)) * (1 + 1e-9 * rng.random((12, 12)))
        if np.linalg.cond(dense) < 1e4:
            x = np.empty(12)
            lu.factor(sp.csr_array(dense), symmetric=False).solve(dense @ np.ones(12), x)
            np.testing.assert_allclose(x, 1, rtol=2e-8)


def neumann(side):
    line = sp.diags_array([-1.0, -1.0], offsets=[-1, 1], shape=(side, side))
    line = line - sp.diags_array(line.sum(axis=1))
    return sp.csr_array(sp.kronsum(line, line))


@pytest.mark.parametrize("symmetric", [False, True])
def test_a_dense_border_is_kept_from_the_ordering_and_fills_little(monkeypatch, symmetric):
    mesh, longest_rows = neumann(40) + symmetric * sp.eye_array(1600), []
    border = np.full((1600, 1), 1e-3)
    matrix = sp.block_array([[mesh, border], [border.T, [[float(symmetric)]]]], format="csr")

    def splu(matrix, real=sla.splu, **options):
        longest_rows.append(0 if options["permc_spec"] == "NATURAL" else np.diff(matrix.indptr).max())
        return real(matrix, **options)

    monkeypatch.setattr(sla, "splu", splu)
    factors, b = lu.factor(matrix, symmetric), random_b(matrix) * (1 + 2j)
    assert longest_rows == [0] and factors.entries < 1.5 * lu.factor(load("poisson2d:40"), True).entries
    factors.solve(b, x := np.empty_like(b))
    assert true_residual(matrix, b, x) <= 1e-6


def test_minres_as_a_fallback_does_not_wait_for_twice_the_rows():
    runner = MemoryRunner(neumann(100), np.zeros(10_000, int))
    choice = SolverChoice(SolveTimes(runner.summary, runner.partition, runner.network, "direct"))
    minres = Attempt("minres", "jacobi")
    assert choice.patience(minres, last=True, named=False) < 10_000
    assert choice.patience(minres, last=True, named=True) == 20_000


def test_lu_refuses_factors_that_would_not_fit():
    matrix = convection(60)
    nbytes = lu.factor(matrix, symmetric=False).nbytes
    with pytest.raises(PreconditionerRoomError, match="--memory"):
        lu.factor(matrix, symmetric=False, room_bytes=2 * nbytes)
    assert lu.factor(matrix, symmetric=False, room_bytes=5 * nbytes).nbytes == nbytes


def test_factors_are_freed_whichever_thread_asked_for_them():
    matrix, held, sizes = load("poisson2d:100"), [], []
    for _ in range(12):
        thread = threading.Thread(target=lambda: held.append(SuperLu(matrix)))
        thread.start()
        thread.join()
        entries = held.pop().entries
        sizes.append(psutil.Process().memory_info().rss)
    assert sizes[-1] - sizes[3] < 4 * 8 * entries


def test_incomplete_factors_do_not_depend_on_the_order_of_the_rows(monkeypatch):
    monkeypatch.setattr(fill, "FILL_FLOOR", 0)
    monkeypatch.setattr(fill, "FILL_RATIO", 0)
    matrix, (plain, mixed) = convection(8, wind=0.1), np.empty((2, 64))
    b = random_b(matrix)
    block.factor(matrix, symmetric=False).solve(b, plain)
    block.factor(shuffled(matrix), symmetric=False).solve(shuffled(b), mixed)
    np.testing.assert_allclose(mixed, plain)


@pytest.mark.parametrize(
    ("matrix", "b"),
    [
        (shuffled(load("poisson2d:40")), np.ones(1600)),
        (sp.csr_array(np.roll(np.eye(1200), 1, axis=1)), np.eye(1200)[0]),
    ],
    ids=["shuffled", "permutation"],
)
def test_the_order_of_the_equations_does_not_matter(matrix, b):
    with peermv.simulate(2) as net:
        result = net.distribute(matrix).solve(b)
    assert result.converged
    np.testing.assert_allclose(result.x, sla.spsolve(matrix.tocsc(), b), rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("matrix", [load("poisson3d:12"), convection(30)], ids=["definite", "unsymmetric"])
def test_shuffled_equations_take_the_same_iterations_and_travel_once(matrix):
    b = random_b(matrix)
    with peermv.simulate(3) as net:
        plain = net.distribute(matrix, "contiguous", fragments=3).solve(b, preconditioner="block")
        D, sent = net.distribute(shuffled(matrix), "contiguous", fragments=3), []
        for _ in range(2):
            result = D.solve(shuffled(b), preconditioner="block")
            sent.append(D.report()["bytes_sent"])
            assert result.solver == plain.solver and abs(result.iterations - plain.iterations) <= 2
            assert true_residual(matrix, b, result.x) <= 1e-8
        assert sent[1] < sent[0] - 8 * matrix.nnz
        D.update(2 * shuffled(matrix))
        assert true_residual(2 * matrix, b, D.solve(shuffled(b), preconditioner="block").x) <= 1e-8


def test_new_values_may_be_matched_in_another_order():
    mesh = load("poisson2d:30")
    first, straight = (sp.kron(mesh, pair, "csr") for pair in ([[0.1, 1], [1, 0.2]], [[1, 0.1], [0.2, 1]]))
    second = sp.vstack([straight[:900], first[900:]], "csr")
    b = random_b(first)
    with peermv.simulate(2) as net:
        D = net.distribute(first, "contiguous")
        for matrix in (first, second):
            D.update(matrix)
            assert true_residual(matrix, b, D.solve(b, preconditioner="amg").x) <= 1e-8


def test_lu_is_kept_between_solves():
    matrix = shifted_poisson(40, 0.9)
    b = random_b(matrix)
    with peermv.local(2) as net:
        D, sent = net.distribute(matrix, "contiguous", fragments=3), []
        for _ in range(2):
            result = D.solve(b, preconditioner="lu")
            sent.append(D.report()["bytes_sent"])
            assert result.converged and true_residual(matrix, b, result.x) <= 1e-8
    assert sent[1] < sent[0] - 2 * matrix.nnz


@pytest.mark.parametrize("preconditioner", ["lu", "block"])
@pytest.mark.parametrize("share", [0.2, 0.5, 0.8])
def test_shuffled_equations_survive_losses(preconditioner, share):
    matrix = shuffled(load("poisson2d:20"))
    b = random_b(matrix)

    def run(faults):
        with peermv.simulate(8, "broadband", faults=faults) as net:
            return net.distribute(matrix, "contiguous", fragments=8).solve(b, preconditioner=preconditioner)

    result = run(f"crash 3 at {share * run(None).seconds:.3f}s")
    assert result.converged and result.recoveries and true_residual(matrix, b, result.x) <= 1e-8


async def test_auto_factors_waves_at_once_and_reads_no_definite_matrix_whole():
    waves = sp.csr_array(shifted_poisson(120, 0.1) + 1e-4j * sp.eye_array(14_400))
    runner = MemoryRunner(waves)
    assert (await solve(runner, random_b(waves))).converged
    assert [spec.preconditioner for spec in runner.specs] == ["lu"]
    runner = MemoryRunner(load("diffusion2d:20"))
    assert (await solve(runner, np.ones(400))).converged and not runner.summary.source.was_read_whole


async def test_auto_takes_minres_where_cg_fails_and_factors_are_dear():
    matrix = load("poisson3d:24")
    lowest = sla.eigsh(matrix, 1, which="SA", tol=1e-3, v0=np.ones(24**3))[0][0]
    matrix = sp.csr_array(matrix - 1.5 * lowest * sp.eye_array(24**3))
    result = await solve(MemoryRunner(matrix), random_b(matrix))
    assert result.converged and result.solver == "minres"


@pytest.mark.parametrize("preconditioner", ["none", "jacobi"])
async def test_minres_minimizes_the_residual_and_resumes_without_loss(preconditioner):
    matrix = hermitian(10)
    matrix = sp.csr_array(matrix - 0.4 * sp.diags_array(matrix.diagonal()))
    b, dense, options = (
        random_b(matrix),
        matrix.toarray(),
        {"solver": "minres", "preconditioner": preconditioner},
    )
    assert np.linalg.eigvalsh(dense)[0] < 0
    weights = dense.diagonal().real ** (-0.5 if preconditioner == "jacobi" else 0)
    scaled = weights[:, None] * dense * weights
    basis = np.linalg.qr(
        np.column_stack([np.linalg.matrix_power(scaled, k) @ (weights * b) for k in range(6)])
    )[0]
    best = weights * (basis @ np.linalg.lstsq(scaled @ basis, weights * b)[0])
    runner = MemoryRunner(matrix, 3)
    runner.interrupt_at = 6
    np.testing.assert_allclose((await solve(runner, b, **options)).x, best, atol=1e-8)
    calm = await solve(runner, b, **options)
    runner.interrupt_at, runner.next_owner = 40, np.arange(100) % 2
    result = await solve(runner, b, **options)
    assert result.converged and abs(result.iterations - calm.iterations) <= 3
    np.testing.assert_allclose(result.x, np.linalg.solve(dense, b), atol=1e-5)


@pytest.mark.parametrize(
    ("error", "waits"),
    [(PreconditionerRoomError("Too large"), True), (PreconditionerError("Not for want of memory"), False)],
)
def test_the_type_of_a_failure_tells_the_coordinator_that_room_is_lacking(monkeypatch, error, waits):
    refusals = []

    def refuse(*_):
        raise error

    async def note(_room, _order, cause):
        refusals.append(cause)

    monkeypatch.setattr(lu, "factor", refuse)
    monkeypatch.setattr("peermv.coordinator.run_room.RunRoom.on_preconditioner_refused", note)
    with peermv.simulate(2) as net, pytest.raises(PreconditionerError):
        net.distribute("poisson2d:6", method="contiguous").solve(np.ones(36), preconditioner="lu")
    assert bool(refusals) == waits
