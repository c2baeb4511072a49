"""Eigenpairs of a matrix that is Hermitian, or would be but for the rounding of its entries."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from msgspec import structs

from peermv.arrays import EPSILON, Array
from peermv.coordinator.run_order import RunOrder
from peermv.drivers.causes import DROWNED, UNCONFIRMED
from peermv.drivers.checked_runs import PEERS_SHARE, CheckedRuns
from peermv.drivers.eigen.asymmetry import (
    SKEWED,
    hermitian_product,
    shift_beyond_rounding,
    shift_within_cluster,
    skew_product,
)
from peermv.drivers.eigen.pairs import Eigenproblem, Pairs, measured, norm, pairs_in
from peermv.drivers.eigen.penalties import PenaltyRows
from peermv.drivers.runner import Runner, solve_times
from peermv.matrices.summary import MatrixSummary
from peermv.planning.solver_choice import SolverChoice
from peermv.preconditioners.descriptor import PreconditionerError
from peermv.solvers.eigen_residuals import RELATIVE_ROUNDING, rounding_share
from peermv.solvers.lobpcg import LobpcgSpec
from peermv.solvers.monitor import CONVERGED, MAXITER
from peermv.solvers.ritz import MAX_EIGENPAIRS
from peermv.solvers.state import State

# A value is claimed if its rounding is below this share of it.
_ROUNDING_OF_A_VALUE = 1e-5
_RIGID_MOTIONS = 6  # a block that holds only some of them converges slowly
_MOST_OVERLAP = 1e-6  # of two vectors that should be orthogonal
_UNGUESSED = 2  # vectors that start at random, however many guesses there are
_FORESEEN = 0.5  # the share of a vector's square that lies within the guesses
_DEPENDENT = 1e-8  # of the greatest eigenvalue of the guesses' Gram matrix


async def hermitian_pairs(runs: CheckedRuns, problem: Eigenproblem) -> tuple[Pairs, str]:
    """The pairs, and "converged" or why they aren't claimed."""
    pairs, cause = await _complete_pairs(runs, problem)
    if cause != CONVERGED or not _is_skewed(problem.summary):
        return pairs, cause

    def shifts_by(estimate: Callable[[MatrixSummary, float, Array], float]) -> Array:
        squares = np.array([norm(vector) ** 2 for vector in pairs.vectors.T])  # 1 without a mass matrix
        unit_pairs = zip(pairs.values / squares, (pairs.vectors / np.sqrt(squares)).T, strict=True)
        return np.asarray(squares * [estimate(problem.summary, *pair) for pair in unit_pairs])

    within = await runs.compute(6 * problem.count, partial(shifts_by, shift_within_cluster))
    shifts = np.maximum(
        within, await runs.compute(6 * problem.count, partial(shifts_by, shift_beyond_rounding))
    )
    pairs = replace(pairs, errors=pairs.errors + 2 * within)
    bearable = (
        max(problem.rtol, _ROUNDING_OF_A_VALUE) * np.abs(pairs.values) + RELATIVE_ROUNDING * pairs.sizes
    )
    return pairs, CONVERGED if (shifts <= bearable).all() else SKEWED


async def _complete_pairs(runs: CheckedRuns, problem: Eigenproblem) -> tuple[Pairs, str]:
    """If the guesses missed much, more may be missing. What was found is the next guess, and then none."""
    pairs, cause = await _pairs_of_hermitian_part(runs, problem)
    for start in (pairs.vectors, None):
        if cause != CONVERGED or problem.start is None:
            break
        if not await runs.compute(2 * problem.count, partial(_outgrew_guesses, problem, pairs.vectors)):
            break
        if not runs.may_go_on:
            return pairs, MAXITER
        problem = replace(problem, start=start, seed=(problem.seed + 1) % 2**32)
        pairs, cause = await _pairs_of_hermitian_part(runs, problem)
    return pairs, cause


def _outgrew_guesses(problem: Eigenproblem, vectors: Array) -> bool:
    """Whether all vectors that began at random may be among the wanted, with none left to look further."""
    guesses = _guesses(problem)
    assert guesses is not None
    searchers = _UNGUESSED + max(0, problem.count - guesses.shape[1])
    if problem.which == "magnitude":  # they divide between the two ends
        searchers //= 2
    if searchers >= problem.count:
        return False
    weighed = problem.mass_product(guesses).conj().T
    overlaps, inverse = weighed @ vectors, np.linalg.pinv(weighed @ guesses, _DEPENDENT, hermitian=True)
    squared_cosines = np.linalg.eigvalsh(overlaps.conj().T @ inverse @ overlaps)
    return int((squared_cosines < _FORESEEN).sum()) >= searchers


async def _pairs_of_hermitian_part(runs: CheckedRuns, problem: Eigenproblem) -> tuple[Pairs, str]:
    penalties = PenaltyRows(problem.summary, problem.which, problem.count, problem.mass)
    if penalties.rigid:
        pairs, cause = await _best_attempt(runs, problem, penalties, free=penalties.free)
        if cause != UNCONFIRMED or not runs.may_go_on:
            return pairs, cause
    return await _best_attempt(runs, problem, penalties, free=None)


async def _best_attempt(
    runs: CheckedRuns, problem: Eigenproblem, penalties: PenaltyRows, free: Array | None
) -> tuple[Pairs, str]:
    """Try each preconditioner on the `free` rows, or on all. The cause is that of the last attempt."""
    summary, rtol = problem.summary, problem.rtol
    rows = summary.rows if free is None else int(free.sum())
    # Spare vectors keep a close neighbour of the last wanted value from slowing it.
    guesses = _guesses(problem)
    unguessed = _UNGUESSED + (0 if guesses is None else guesses.shape[1]) - problem.count
    beyond_rigid = _RIGID_MOTIONS + 2 - problem.count if problem.mass and problem.which == "smallest" else 0
    spares = min(max(2, problem.count // 5, unguessed, beyond_rigid), rows - problem.count)
    plain = LobpcgSpec(
        rtol=PEERS_SHARE * rtol,
        last_iteration=runs.last_iteration,
        patience=problem.patience,
        matrix_norm=float(summary.row_magnitudes.max()) or 1.0,
        is_complex=problem.dtype.kind == "c",
        seed=problem.seed,
        count=problem.count,
        spares=spares,
        which=problem.which,
        rounding_rtol=rtol,
        has_guesses=guesses is not None,
        has_mass=problem.mass is not None,
        asymmetry=summary.asymmetry if _is_skewed(summary) else 0.0,
    )
    hasty = structs.replace(plain, patience=plain.patience // 5)
    names = await runs.compute(5, lambda: _preconditioners(runs.runner, problem))
    attempts = [*(structs.replace(hasty, preconditioner=name) for name in names), plain]
    inputs = {"row_sizes": summary.row_sizes, "diagonal": np.abs(summary.diagonal).astype(np.float64)}
    if free is not None:
        inputs["free"] = free.astype(np.float64)
    if guesses is not None:
        inputs["guesses"] = guesses[:, : problem.count + spares]
    matrices = {}
    if problem.mass:
        inputs["masses"], matrices["mass"] = problem.mass.diagonal.astype(problem.dtype), problem.mass.matrix
    check, products = partial(_checked, problem, penalties), problem.count * (6 if plain.symmetrize else 2)
    best: Pairs | None = None
    while True:
        spec = attempts.pop(0)
        try:
            pairs, cause = await runs.run(
                RunOrder("lobpcg", spec, inputs, matrices, modes=problem.modes, has_fallback=bool(attempts)),
                {},
                check,
                rtol,
                products=products,
            )
        except PreconditionerError:
            continue
        if cause == CONVERGED:
            return pairs, DROWNED if _is_drowned(pairs, problem) else CONVERGED
        best = pairs if best is None or pairs.residual < best.residual else best
        if cause == UNCONFIRMED and free is not None:
            return best, cause
        if cause == UNCONFIRMED and spec.rtol > rtol / 2:  # rounding alone may have made the difference
            attempts.insert(0, structs.replace(spec, rtol=rtol / 4))
        if not attempts or not runs.may_go_on:
            return best, DROWNED if runs.may_go_on and _is_drowned(best, problem) else cause


def _guesses(problem: Eigenproblem) -> Array | None:
    """In the type of the eigenvectors."""
    start, dtype = problem.start, problem.dtype
    if start is None or start.dtype.kind != "c" or dtype.kind == "c":
        return None if start is None else start.astype(dtype, copy=False)
    parts = np.hstack([start.real, start.imag])
    return parts[:, parts.any(axis=0)][:, :MAX_EIGENPAIRS]


def _is_skewed(summary: MatrixSummary) -> bool:
    return summary.asymmetry > RELATIVE_ROUNDING / 4


def _preconditioners(runner: Runner, problem: Eigenproblem) -> list[str]:
    """One that resembles A⁻¹ speeds up the end of a definite matrix's spectrum that is nearest to zero."""
    summary = problem.summary
    toward_zero = {"smallest": 1, "largest": -1, "magnitude": 0}[problem.which]
    if not (toward_zero * summary.diagonal.real > 0).all():
        return []
    # Each vector of the block takes about twice the iterations of a solve.
    times = solve_times(runner, summary, runner.partition, 2 * (problem.count + 2), problem.modes is not None)
    return SolverChoice(times).for_eigenvalues()


def _checked(problem: Eigenproblem, penalties: PenaltyRows, state: State) -> Pairs:
    """The residuals are those of the Hermitian part, and the errors allow for the rest."""
    summary = problem.summary
    multiply = partial(hermitian_product, summary) if _is_skewed(summary) else summary.product
    values, vectors = pairs_in(state, problem, multiply)
    pairs = measured(values.real, penalties.restored(values.real, vectors, multiply), problem, multiply)
    scales = np.maximum(np.abs(pairs.values), rounding_share(problem.rtol) * pairs.sizes)
    errors = np.minimum(pairs.norms, pairs.residuals * scales) + EPSILON * pairs.sizes
    for number, vector in enumerate(pairs.vectors.T if _is_skewed(summary) else ()):
        skew = skew_product(summary, vector)
        factors = problem.masses**-0.5, np.sqrt(pairs.sizes[number] / summary.row_sizes)
        errors[number] += min(norm(skew * factor) for factor in factors)
    # Small residuals don't show that one pair has been returned twice.
    overlaps = pairs.vectors.conj().T @ problem.mass_product(pairs.vectors) - np.eye(len(values))
    if (overlap := np.abs(overlaps).max()) > _MOST_OVERLAP:
        pairs = replace(pairs, residuals=np.maximum(pairs.residuals, overlap))
    return replace(pairs, errors=errors)


def _is_drowned(pairs: Pairs, problem: Eigenproblem) -> bool:
    """Whether huge entries cancel in a value, as those of a penalty that ties two unknowns do."""
    bearable = np.maximum(
        max(problem.rtol, _ROUNDING_OF_A_VALUE) * np.abs(pairs.values),
        problem.largest_zero,
    )
    return bool((EPSILON * pairs.sizes > bearable).any())
