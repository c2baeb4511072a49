"""Least squares on ranks in memory, against dense LAPACK and SciPy's LSMR."""

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

from peermv.drivers.least_squares import lstsq
from peermv.errors import InputError
from tests.solvers.holders import MemoryRunner
from tests.solvers.rectangles import gradient, of_rank, phantom, scattered, tomography

TALL = scattered(90, 30, 4).toarray()
MATRICES = {
    "tall": TALL,
    "wide": TALL.T,
    "square": scattered(40, 40, 6).toarray(),
    "complex": scattered(60, 25, 4, is_complex=True).toarray(),
    "complex and wide": scattered(25, 60, 5, is_complex=True).toarray(),
    "rank 7": of_rank(50, 30, np.arange(1, 8)),
    "wide of rank 7": of_rank(30, 50, np.arange(1, 8), is_complex=True),
    "gradient": gradient(7).toarray(),
    "empty rows and columns": np.pad(TALL, 3),
    "one column": TALL[:, :1],
    "one row": TALL[:1],
    "single precision": TALL.astype(np.float32),
    "huge": TALL * 1e200,
    "tiny": TALL * 1e-200,
}


def dense_answer(A, b, damp=0.0):
    left, values, right = np.linalg.svd(A.astype(np.result_type(A, float)), full_matrices=False)
    rank = (values > 1e-13 * values[0]).sum()
    factors = 1 / (values[:rank] + damp * (damp / values[:rank]))
    return (right[:rank].conj().T * factors) @ (left[:, :rank].conj().T @ b)


def assert_near(x, expected, share=1e-6):
    assert x.shape == expected.shape
    assert np.abs(x - expected).max() <= share * np.abs(expected).max()


@pytest.mark.parametrize("damp", [0.0, 0.3])
@pytest.mark.parametrize("name", MATRICES)
async def test_the_shortest_minimizer(name, damp):
    A = MATRICES[name]
    b, damp = np.random.default_rng(1).normal(size=len(A)), damp * float(np.abs(A).max())
    result = await lstsq(MemoryRunner(A, 3), b, damp)
    assert result, result.reason
    assert_near(result.x, dense_answer(A, b, damp))
    assert result.residual == pytest.approx(np.linalg.norm(b - A @ result.x) / np.linalg.norm(b), abs=1e-14)
    assert result.optimality <= 1e-8


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("damp", [0.0, 0.5])
async def test_a_block_moves_together(compiled, damp):
    b = np.random.default_rng(2).normal(size=(90, 5)) * [1, 0, 1e-170, 1e170, 1j]
    b[:, 0] = TALL @ np.linalg.svd(TALL).Vh[0]  # done after one step
    runner = MemoryRunner(TALL, 3, compiled=compiled)
    result = await lstsq(runner, b, damp)
    assert result
    for column, expected in zip(result.x.T, b.T, strict=True):
        assert_near(column, dense_answer(TALL, expected, damp))
    assert result.iterations <= 35
    assert runner.delays <= 2 * result.iterations + 6


@pytest.mark.parametrize("noise", [0, 1e-12, 1e-8, 3e-8, 1e-6])
async def test_b_nearly_in_the_range(noise):
    b = TALL @ np.ones(30) + noise * np.random.default_rng(3).normal(size=90)
    result = await lstsq(MemoryRunner(TALL), b)
    assert result
    assert_near(result.x, dense_answer(TALL, b))


@pytest.mark.parametrize("name", ["gradient", "rank 7", "wide"])
async def test_rtol_zero_ends_at_rounding(name):
    A = MATRICES[name]
    b = np.random.default_rng(4).normal(size=len(A))
    assert_near((await lstsq(MemoryRunner(A), b, rtol=0)).x, dense_answer(A, b), 1e-12)


async def test_zeros():
    for A, b in (np.zeros((5, 3)), np.ones(5)), (TALL, np.zeros(90)), (np.eye(3, 2), np.eye(3)[2]):
        result = await lstsq(MemoryRunner(A), b)
        assert (result.converged, result.iterations, result.x.any()) == (True, 0, False)
    assert (await lstsq(MemoryRunner(TALL), np.zeros((90, 0)))).x.shape == (30, 0)


@pytest.mark.parametrize("damp", [0.0, 1e-3])
async def test_columns_in_any_units(damp):
    A, units = scattered(600, 200, 5).toarray(), np.logspace(-9, 9, 200)
    b = np.random.default_rng(5).normal(size=600)
    result = await lstsq(MemoryRunner(A * units), b, damp)
    assert result
    assert result.iterations < 200
    lengths = np.hypot(units, damp)
    scaled = np.vstack([A * units, damp * np.eye(200)]) / lengths
    assert_near(result.x * lengths, np.linalg.lstsq(scaled, np.pad(b, (0, 200)))[0])


@pytest.mark.parametrize("damp", [0.0, 1e-4])
@pytest.mark.parametrize(
    "A",
    [
        np.hstack([TALL, TALL[:, :2]]),
        gradient(6).toarray(),
        of_rank(120, 100, np.arange(1, 11)),
        scattered(40, 90, 8).toarray(),
    ],
    ids=["two null vectors", "one", "many", "wide"],
)
async def test_scaled_columns_still_give_the_shortest(A, damp):
    rng = np.random.default_rng(6)
    A, b = A * rng.permutation(np.logspace(-2.5, 2.5, A.shape[1])), rng.normal(size=len(A))
    result = await lstsq(MemoryRunner(A), b, damp)
    assert result, result.reason
    assert_near(result.x, dense_answer(A, b, damp))


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize("penalty", [1e6, 1e12])
async def test_penalty_rows_leave_the_others_their_say(penalty, noise):
    A, rng = MATRICES["gradient"], np.random.default_rng(12)
    x = rng.normal(size=49)
    b = A @ x + noise * rng.normal(size=len(A))
    x[3:] = dense_answer(A[:, 3:], b - A[:, :3] @ x[:3])
    result = await lstsq(MemoryRunner(np.vstack([A, penalty * np.eye(3, 49)])), np.append(b, penalty * x[:3]))
    assert result, result.reason
    assert_near(result.x, x)


@pytest.mark.parametrize("mean", [0, 1])
async def test_a_heavy_constraint_on_all_unknowns(mean):
    A = MATRICES["gradient"]
    b = np.random.default_rng(13).normal(size=len(A))
    heavy, drowning = [
        await lstsq(MemoryRunner(np.vstack([A, np.full(49, weight / 49)])), np.append(b, weight * mean))
        for weight in (1e7, 1e14)
    ]
    assert heavy, heavy.reason
    assert_near(heavy.x, dense_answer(A, b) + mean)
    assert not drowning
    assert "less weight" in drowning.reason


@pytest.mark.parametrize("name", ["gradient", "wide", "empty rows and columns"])
@pytest.mark.parametrize("damp", [1e-4, 1e-10])
async def test_weak_damping_still_takes_null_vectors_out_of_x0(name, damp):
    A = MATRICES[name]
    b = np.random.default_rng(14).normal(size=len(A))
    result = await lstsq(MemoryRunner(A), b, damp, x0=np.ones(A.shape[1]))
    assert result, result.reason
    assert_near(result.x, dense_answer(A, b, damp))


async def test_an_ill_conditioned_matrix_ends_with_a_basis():
    A, b = of_rank(90, 60, np.logspace(0, -6, 60)), np.random.default_rng(7).normal(size=90)
    result = await lstsq(MemoryRunner(A), b)
    assert result
    assert result.iterations < 5 * 60
    assert_near(result.x, dense_answer(A, b), 1e-5)


async def test_tomography():
    A = tomography(16, 24)
    b = A @ phantom(16) + 0.01 * np.random.default_rng(8).normal(size=A.shape[0])
    result = await lstsq(MemoryRunner(A), b, 0.1)
    assert_near(result.x, scipy.sparse.linalg.lsmr(A, b, 0.1, 1e-13, 1e-13, maxiter=5000)[0])


@pytest.mark.parametrize("damp", [0.0, 0.5])
async def test_x0_and_maxiter(damp):
    b = np.random.default_rng(9).normal(size=90)
    early = await lstsq(MemoryRunner(TALL), b, damp, maxiter=6)
    assert (early.converged, early.iterations) == (False, 6)
    assert "maxiter" in early.reason
    assert_near(early.x, scipy.sparse.linalg.lsqr(TALL, b, damp, iter_lim=6)[0], 1e-12)
    result = await lstsq(MemoryRunner(TALL), b, damp, x0=early.x)
    assert_near(result.x, dense_answer(TALL, b, damp))
    assert (await lstsq(MemoryRunner(TALL), b, damp, x0=result.x, rtol=1e-7)).iterations == 0


async def test_of_many_it_is_the_nearest_to_x0():
    A, (x0, b) = TALL.T, np.split(np.random.default_rng(10).normal(size=120), [90])
    assert_near((await lstsq(MemoryRunner(A), b, x0=x0)).x, x0 + dense_answer(A, b - A @ x0))


@pytest.mark.parametrize("damp", [0.0, 0.5])
async def test_it_goes_on_from_a_checkpoint_without_loss(damp):
    b, runner = np.random.default_rng(11).normal(size=(90, 2)), MemoryRunner(TALL)
    whole = await lstsq(runner, b, damp)
    runner.interrupt_at, runner.next_owner = 9, np.arange(90) % 3
    result = await lstsq(runner, b, damp)
    assert runner.interrupt_at is None
    assert abs(result.iterations - whole.iterations) <= 1
    assert_near(result.x, dense_answer(TALL, b, damp))


async def test_a_faulty_peer_and_no_peers():
    b, runner = np.ones(90), MemoryRunner(TALL)
    runner.fault = lambda out: np.multiply(out, 1.01, out=out)
    assert_near((await lstsq(runner, b)).x, dense_answer(TALL, b))
    runner.interrupt_at = 3
    result = await lstsq(runner, b)
    assert (result.converged, result.reason) == (False, "No peer is left.")
    assert result.residual < 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"b": np.ones(30)}, "90 rows"),
        ({"b": np.full(90, np.nan)}, "NaN"),
        ({"damp": -1}, "damp"),
        ({"x0": np.ones(90)}, "30 rows"),
        ({"x0": np.ones((30, 2))}, "like b"),
        ({"maxiter": 0.5}, "maxiter"),
    ],
)
async def test_bad_input(arguments, words):
    with pytest.raises(InputError, match=words):
        await lstsq(MemoryRunner(TALL), **{"b": np.ones(90)} | arguments)
