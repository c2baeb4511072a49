"""Eigenpairs on the peers: the arguments, the choice of method and the result."""

import math
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from peermv.arrays import Array
from peermv.checks import nonnegative_number, whole_number
from peermv.drivers.arguments import checked_modes, iteration_limit, require_square, solver_vectors
from peermv.drivers.checked_runs import CheckedRuns
from peermv.drivers.eigen.asymmetry import SKEWED
from peermv.drivers.eigen.general import general_pairs
from peermv.drivers.eigen.hermitian import hermitian_pairs
from peermv.drivers.eigen.mass import CHECKING_PRODUCTS, Mass, as_mass_matrix, checked_mass
from peermv.drivers.eigen.pairs import Eigenproblem
from peermv.drivers.runner import Runner
from peermv.errors import InputError, require_choice
from peermv.kernels.cost import product_seconds
from peermv.solvers import WHICH
from peermv.solvers.monitor import CONVERGED
from peermv.solvers.ritz import MAX_EIGENPAIRS, Which

DEFAULT_PAIRS = 3


@dataclass(frozen=True)
class EigenResult:
    """Eigenpairs, and how far to trust them. It is true in an `if` only if it converged."""

    values: Array  # the most extreme first
    vectors: Array = field(repr=False)  # one in each column, of unit length, or with vᴴ M v = 1
    residuals: Array  # ‖A v − λ M v‖ ÷ ‖λ M v‖, where a row within its own rounding counts as meeting rtol
    errors: Array  # an estimate of each value's distance from a true one; infinite if there is none
    converged: bool
    iterations: int
    reason: str  # "converged", or why not
    seconds: float = 0.0
    recoveries: int = 0

    def __bool__(self) -> bool:
        return self.converged


async def eigen(
    runner: Runner,
    *,
    k: int | None = None,
    which: str = "largest",
    M: Any = None,
    v0: Any = None,
    modes: Any = None,
    rtol: float = 1e-8,
    maxiter: int | None = None,
) -> EigenResult:
    """`k` extreme pairs of a square matrix: by default 3 if it is symmetric or Hermitian, and else 1."""
    summary = runner.summary
    rows = require_square(summary, "An eigenproblem")
    end = cast(Which, require_choice("which", which, WHICH))
    rtol = nonnegative_number("rtol", rtol)
    start = None if v0 is None else _checked_start(v0, rows)
    modes = None if modes is None else checked_modes(modes, rows)
    runs = CheckedRuns(runner, iteration_limit(maxiter, rows, least=1))
    norm = await runs.compute(2, lambda: float(summary.row_magnitudes.max()) or 1.0)
    if not 1e-300 < norm < 1e300:
        raise InputError(f"The matrix's norm, {norm:.3g}, is too near the limits of doubles. Scale it first.")
    hermitian = await runs.compute(5, lambda: summary.nearly_hermitian)
    k = min(DEFAULT_PAIRS if hermitian else 1, rows) if k is None else whole_number("k", k, least=1)
    if k > min(rows, MAX_EIGENPAIRS):
        raise InputError(f"k can be at most {min(rows, MAX_EIGENPAIRS)} for this matrix, and it is {k}.")
    mass = None if M is None else await _checked_mass(runner, M, hermitian)
    await runs.compute(2, lambda: summary.row_sizes)
    patience = max(2000, 20 * math.isqrt(rows))
    problem = Eigenproblem(summary, k, end, rtol, runner.seed % 2**32, patience, start, mass, modes)
    pairs, cause = await (hermitian_pairs if hermitian else general_pairs)(runs, problem)
    if cause == SKEWED and mass is None and runs.may_go_on:
        own_pairs, own_cause = await general_pairs(runs, problem)
        if own_cause == CONVERGED:
            pairs, cause = own_pairs, own_cause
    unit = mass.unit if mass else 1.0
    return EigenResult(
        pairs.values / unit,
        pairs.vectors / math.sqrt(unit),
        pairs.residuals,
        pairs.errors / unit,
        cause == CONVERGED,
        runs.iterations,
        runs.reason(cause),
    )


async def _checked_mass(runner: Runner, M: Any, is_hermitian: bool) -> Mass:
    matrix = as_mass_matrix(M, runner.summary.rows)
    if not is_hermitian:
        raise InputError("K x = λ M x needs a symmetric or Hermitian K, and this one isn't.")
    if runner.exchange != "direct":
        raise InputError("A mass matrix needs the exchange direct.")
    cost_s = CHECKING_PRODUCTS * product_seconds(matrix.shape[0], matrix.nnz, matrix.dtype.itemsize)
    return await runner.compute(cost_s, checked_mass, matrix)


def _checked_start(v0: Any, rows: int) -> Array:
    """Its columns that aren't zero, each with a largest entry of magnitude 1."""
    block = solver_vectors("v0", v0, rows).reshape(rows, -1)
    sizes = np.abs(block).max(axis=0)
    if not sizes.any():
        raise InputError("v0 holds only zeros. Give a guess at the eigenvectors, or leave it out.")
    if block.shape[1] > MAX_EIGENPAIRS:
        raise InputError(f"v0 can have at most {MAX_EIGENPAIRS} columns, and it has {block.shape[1]:,}.")
    scaled: Array = block[:, sizes > 0] / sizes[sizes > 0]
    return scaled
