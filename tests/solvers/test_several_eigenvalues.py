"""Several eigenvalues of matrices that aren't Hermitian: all the wanted ones, or no claim."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp

import peermv
from peermv.drivers.eigen import arnoldi_runs, eigen
from peermv.solvers import WHICH
from peermv.solvers.krylov_schur import MIN_BASIS_SIZE
from tests.solvers.holders import MemoryRunner
from tests.solvers.problems import convection
from tests.solvers.unsymmetric import KINDS, assert_wanted, copies, grid, reducible, scattered


def find(matrix, k, which, **options):
    return eigen(MemoryRunner(matrix, 1), k=k, which=which, **options)


def hidden(matrix, rng):
    """By similarities that round nothing."""
    for _ in matrix:
        i, j = rng.choice(len(matrix), 2, replace=False)
        matrix[i] += matrix[j]
        matrix[:, j] -= matrix[:, i]
    return matrix


def rotations(values):
    return sp.block_diag([[[z.real, z.imag], [-z.imag, z.real]] for z in values])


@pytest.mark.parametrize(("seed", "kind"), list(enumerate([*KINDS, *KINDS])))
async def test_agrees_with_lapack(seed, kind):
    rng, which = np.random.default_rng(seed), WHICH[seed % 3]
    matrix, k = KINDS[kind](rng, 60), int(rng.integers(2, 7))
    assert_wanted(matrix, await find(matrix, k, which), k, which)


@pytest.mark.parametrize("kind", ["scattered", "complex copies", "permutation", "few values"])
@pytest.mark.parametrize("rows", [2, 3, 9])
async def test_all_values_of_a_tiny_matrix_or_all_but_one(kind, rows):
    matrix = KINDS[kind](np.random.default_rng(rows), rows)
    for k in (len(matrix) - 1, len(matrix)):
        assert_wanted(matrix, await find(matrix, k, "smallest"), k, "smallest")


async def test_the_zero_of_an_absorbing_state_behind_all_other_values():
    for rows in range(10, 30, 2):  # rounding makes a conjugate pair of some of these double zeros
        matrix = KINDS["absorbing"](np.random.default_rng(rows), rows)
        assert_wanted(matrix, await find(matrix, rows - 1, "smallest"), rows - 1, "smallest")


async def test_a_pair_that_k_splits_gives_the_value_above_the_axis():
    matrix = scipy.linalg.block_diag([[5]], rotations([3 + 1j, 1 + 2j]).toarray())
    np.testing.assert_allclose((await find(matrix, 2, "largest")).values, [5, 3 + 1j])
    np.testing.assert_allclose((await find(matrix, 3, "smallest")).values, [1 + 2j, 1 - 2j, 3 + 1j])


async def test_each_closed_class_of_a_chain_gives_a_one_and_a_real_vector():
    result = await find(reducible(np.random.default_rng(0), 80).T, 4, "magnitude")
    np.testing.assert_allclose(result.values, 1)
    assert result and result.values.dtype == result.vectors.dtype == float
    np.testing.assert_allclose(result.vectors.T @ result.vectors, np.eye(4), atol=1e-8)


async def test_values_that_stand_out_need_no_value_of_the_crowd_behind_them():
    cycle = sp.eye_array(5000, k=1) + sp.eye_array(5000, k=-4999)  # no Krylov basis resolves its values
    result = await find(sp.block_diag([rotations([2 + 1j]), [[3]], cycle]), 3, "magnitude", maxiter=200)
    assert result
    np.testing.assert_allclose(result.values, [3, 2 + 1j, 2 - 1j])


@pytest.mark.parametrize("which", ["largest", "magnitude"])
async def test_a_small_basis_loses_no_value_among_many_like_it(monkeypatch, which):
    monkeypatch.setattr(arnoldi_runs, "_BASIS_SIZES", (MIN_BASIS_SIZE,))
    rng = np.random.default_rng(0)
    values = np.sqrt(rng.random(70)) * np.exp(1j * np.pi * rng.random(70))  # evenly over a disc
    matrix = rotations([*values, *values]).toarray()
    assert_wanted(matrix, await find(matrix, 6, which), 6, which)


@pytest.mark.parametrize("k", [1, 3])
async def test_guesses_save_iterations_and_wrong_ones_do_no_harm(k):
    matrix = scattered(np.random.default_rng(1), 100)
    values, vectors = np.linalg.eig(matrix)
    vectors = vectors[:, np.argsort(-values.real)]
    for guesses in (vectors[:, k + 1 : 2 * k + 1], vectors[:, -1], np.ones(100)):
        assert_wanted(matrix, await find(matrix, k, "largest", v0=guesses), k, "largest")
    cold, warm = [await find(matrix, k, "largest", v0=v0, maxiter=40) for v0 in (None, vectors[:, :k])]
    assert warm.residuals.max() < 1e-3 * cold.residuals.max()


@pytest.mark.parametrize("wind", [0.02, 0.4])
async def test_convection_is_right_or_not_claimed(wind):
    matrix = sp.diags_array([-1 - wind, 2, -1 + wind], offsets=[-1, 0, 1], shape=(60, 60))
    expected = 2 + 2 * np.sqrt(1 - wind**2) * np.cos(np.arange(1, 4) * np.pi / 61)
    result = await find(matrix, 3, "largest")
    if result or wind < 0.1:
        assert result and result.values == pytest.approx(expected, rel=1e-6)
    else:
        assert "far from normal" in result.reason
    assert (np.abs(result.values - expected) <= 2 * result.errors).all()


@pytest.mark.parametrize(("states", "up"), [(200, 0.45), (50, 0.3)])
@pytest.mark.parametrize("transposed", [False, True])
async def test_the_slowest_modes_of_a_queue_with_drift(states, up, transposed):
    chain = sp.diags_array([1 - up, up], offsets=[-1, 1], shape=(states, states)).tolil()
    chain[0, 0], chain[-1, -1] = 1 - up, up
    expected = [1, *(2 * np.sqrt(up * (1 - up)) * np.cos(np.arange(1, 3) * np.pi / states))]
    result = await find(chain.T if transposed else chain, 3, "largest")
    assert result and (np.abs(result.values - expected) <= result.errors + 1e-15).all()


@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize("digits", [7, 8, 9, 12, 15])
async def test_convection_is_claimed_as_far_as_its_errors_hold(k, digits):
    """The right and the left vectors grow in opposite directions, by so many digits."""
    ratio = 10 ** (2 * digits / 40)
    wind = (ratio - 1) / (ratio + 1)
    matrix = sp.diags_array([-1 - wind, 2, -1 + wind], offsets=[-1, 0, 1], shape=(40, 40))
    expected = 2 + 2 * np.sqrt(1 - wind**2) * np.cos(np.arange(1, k + 1) * np.pi / 41)
    result = await find(matrix, k, "largest")
    assert result or digits > 9
    assert (np.abs(result.values - expected) <= result.errors).all()
    assert not result or result.values == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("rows", [6, 11, 12])
async def test_the_errors_of_a_hidden_jordan_block_hold_at_a_loose_rtol(rows):
    for seed in range(8):
        matrix = hidden(64 * np.eye(rows) + np.eye(rows, k=1), np.random.default_rng(seed))
        result = await find(matrix, 2, "magnitude", rtol=1e-3)
        assert not result or (np.abs(result.values - 64) <= result.errors).all()


@pytest.mark.parametrize(("shift", "rows", "rtol"), [(8, 66, 0.1), (6000, 46, 1e-4), (6000, 78, 1e-4)])
async def test_a_loose_rtol_does_not_take_a_jordan_block_for_normal(shift, rows, rtol):
    result = await find(shift * np.eye(rows) + np.eye(rows, k=1), 1, "largest", rtol=rtol)
    assert not result or result.values[0] == pytest.approx(shift, rel=rtol)


async def test_a_loose_rtol_is_quick_for_a_normal_matrix():
    matrix = np.eye(300, k=1) - np.eye(300, k=-1)
    loose, tight = [await find(matrix, 1, "magnitude", rtol=rtol) for rtol in (1e-2, 1e-8)]
    assert loose and loose.iterations < tight.iterations / 2


@pytest.mark.parametrize(("weight", "rtol"), [(100, 1e-2), (250, 1e-1), (250, 1e-4), (600, 1e-6)])
async def test_a_false_leader_is_not_refined_into_a_value_behind(weight, rtol):
    """The values of this cycle are the sixth roots of 1, and five steps show others beyond them."""
    cycle = np.roll(np.diag(np.repeat([weight, 1 / weight], 3)), 1, axis=1)
    for matrix in (cycle, cycle.T):
        result = await find(matrix, 1, "smallest", rtol=rtol)
        assert not result or result.values[0] == pytest.approx(-1, rel=rtol)


@pytest.mark.parametrize("rtol", [1e-6, 1e-8])
async def test_a_weakly_coupled_jordan_block_is_right_or_not_claimed(rtol):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        matrix = np.diag(np.r_[np.full(7, 2.0), rng.integers(-64, 64, 40) / 64])
        matrix[range(6), range(1, 7)] = 2.0**-12
        result = await find(hidden(matrix, rng), 1, "largest", rtol=rtol)
        assert not result or result.values[0] == pytest.approx(2, rel=1e-6)


def weak_jordan_block(rng, size, coupling):
    """At 2, and ahead of values that aren't normal either."""
    matrix = np.diag(np.r_[np.full(size, 2.0), rng.uniform(-1, 1, 30)])
    matrix[range(size - 1), range(1, size)] = coupling
    matrix[:-2, -2:] += rng.normal(size=(len(matrix) - 2, 2))
    rotation = np.linalg.qr(rng.normal(size=matrix.shape)).Q
    return rotation @ matrix @ rotation.T


@pytest.mark.parametrize(("k", "guessed"), [(1, True), (2, False)])
async def test_a_tight_rtol_holds_for_a_weakly_coupled_jordan_block(k, guessed):
    for seed in range(6):
        matrix = weak_jordan_block(np.random.default_rng(seed), 20, 1e-7)
        v0 = np.ones(len(matrix)) if guessed else None
        result = await find(matrix, k, "largest", v0=v0, rtol=1e-10, maxiter=600)
        assert not result or result.values == pytest.approx(2, rel=1e-8)


@pytest.mark.parametrize(("k", "guessed"), [(1, False), (1, True), (2, False), (2, True)])
async def test_the_errors_hold_for_a_very_weakly_coupled_jordan_block(k, guessed):
    for seed in range(6):
        matrix = weak_jordan_block(np.random.default_rng(seed), 12, 1e-8)
        result = await find(matrix, k, "largest", v0=np.ones(len(matrix)) if guessed else None)
        assert result and (np.abs(result.values - 2) <= result.errors).all()


async def test_a_defective_value_is_not_claimed():
    result = await find(np.eye(6) + np.eye(6, k=1), 3, "largest")
    assert not result and "too sensitive" in result.reason


@pytest.mark.parametrize("scale", [1e-200, 1e200])
async def test_extreme_scales(scale):
    matrix = copies(np.random.default_rng(0), 20)
    plain, scaled = [await find(s * matrix, 4, "magnitude") for s in (1, scale)]
    assert scaled and np.abs(scaled.values / scale) == pytest.approx(np.abs(plain.values))


@pytest.mark.parametrize("penalty", [1e10, 1e30])
async def test_penalty_rows(penalty):
    matrix, held = convection(7, 0.3).toarray(), np.arange(49) % 5 == 0
    result = await find(matrix + np.diag(penalty * held), 4, "smallest")
    assert result
    np.testing.assert_allclose(
        result.values.real, np.sort(np.linalg.eigvals(matrix[~held][:, ~held]).real)[:4]
    )


async def test_a_cut_or_a_move_in_any_run():
    matrix = grid(np.random.default_rng(0), 30)
    calm = await find(matrix, 3, "smallest")
    for step in range(2, calm.iterations, calm.iterations // 4):
        cut = await find(matrix, 3, "smallest", maxiter=step)
        assert not cut and "maxiter" in cut.reason and cut.vectors.shape == (len(matrix), 3)
        runner = MemoryRunner(matrix, 1)
        runner.interrupt_at, runner.next_owner = step, np.arange(len(matrix)) % 2
        assert_wanted(matrix, await eigen(runner, k=3, which="smallest"), 3, "smallest")
        runner.interrupt_at, runner.next_owner = step, None
        result = await eigen(runner, k=3, which="smallest")
        assert runner.interrupt_at or (not result and result.reason == "No peer is left.")


@pytest.mark.parametrize("factor", [1.01, np.nan])
async def test_goes_on_without_a_faulty_peer(factor):
    matrix = copies(np.random.default_rng(0), 20)
    runner = MemoryRunner(matrix)
    runner.fault = lambda out: np.multiply(out, factor, out=out)
    assert_wanted(matrix, await eigen(runner, k=4), 4, "largest")
    assert runner.fault is None


@pytest.mark.parametrize("exchange", ["direct", "star"])
def test_on_peers(exchange):
    matrix = reducible(np.random.default_rng(0), 30)
    with peermv.simulate(2) as net:
        result = net.distribute(matrix, exchange=exchange).eigen(5, "largest")
    assert_wanted(matrix, result, 5, "largest")
