"""The largest singular values and their vectors. The peers find one side, and the submitter checks both."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial, reduce

import numpy as np
import scipy.linalg
from msgspec.structs import replace

from peermv.arrays import EPSILON, Array
from peermv.checks import nonnegative_number, whole_number
from peermv.coordinator.run_order import RunOrder
from peermv.drivers.arguments import iteration_limit
from peermv.drivers.causes import UNCONFIRMED
from peermv.drivers.checked_runs import PEERS_SHARE, CheckedRuns
from peermv.drivers.least_squares.columns import norms
from peermv.drivers.runner import Runner, require_direct_exchange
from peermv.errors import InputError
from peermv.matrices.summary import MatrixSummary
from peermv.scratch import Scratch, each_stretch
from peermv.solvers.lanczos import LanczosSpec
from peermv.solvers.monitor import CONVERGED
from peermv.solvers.state import ANSWER, State

DEFAULT_TRIPLETS = 5
_SPARE_VECTORS = 25
_ROUNDING = 1e-12  # of the largest value


@dataclass(frozen=True)
class SvdResult:
    """What `D.svd` gives: A @ right = left * values. It is true in an `if` only when it converged."""

    values: Array  # descending
    left: Array = field(repr=False)  # orthonormal columns
    right: Array = field(repr=False)
    residuals: Array  # the true ‖Aᴴ u − σ v‖ ÷ σ, or over more than σ where rounding allows no better
    converged: bool
    iterations: int
    reason: str  # "converged", or why not
    seconds: float = 0.0
    recoveries: int = 0

    def __bool__(self) -> bool:
        return self.converged


@dataclass(frozen=True)
class _Found:
    """Values, with the vectors of the matrix's shorter and longer side."""

    values: Array
    short: Array
    long: Array
    residuals: Array

    @property
    def residual(self) -> float:
        return float(self.residuals.max())


def triplet_count(k: object, shape: tuple[int, int]) -> int:
    count = min(DEFAULT_TRIPLETS, *shape) if k is None else whole_number("k", k, 1)
    if count > min(shape):
        raise InputError(
            f"A {shape[0]:,} × {shape[1]:,} matrix has {min(shape):,} singular values, and k is {count:,}."
        )
    return count


async def svd(
    runner: Runner, k: int | None = None, *, rtol: float = 1e-8, maxiter: int | None = None
) -> SvdResult:
    """Stops when every triplet's residual meets `rtol`, and no copy of a value can be missing."""
    summary, shape = runner.summary, runner.summary.shape
    count, rtol = triplet_count(k, shape), max(nonnegative_number("rtol", rtol), EPSILON)
    runs = CheckedRuns(runner, iteration_limit(maxiter, min(shape), least=1))
    require_direct_exchange(runner, "An SVD")
    spec = LanczosSpec(
        count=count,
        basis_size=2 * count + _SPARE_VECTORS,
        tolerance=PEERS_SHARE * min(rtol, 1e-3),
        matrix_size=await runs.compute(1, lambda: summary.size),
        shape=shape,
        last_iteration=runs.last_iteration,
        patience=max(2000, 2 * min(shape)),
        seed=runner.seed % 2**32,
    )
    check = partial(_checked, summary, count, rtol)
    found, cause = await runs.run(RunOrder("lanczos", spec), {}, check, rtol, products=2 * count)
    if cause == UNCONFIRMED and runs.may_go_on:  # the errors of locked vectors have added up
        tighter = RunOrder("lanczos", replace(spec, tolerance=max(spec.tolerance / 1000, EPSILON)))
        found, cause = await runs.run(tighter, {}, check, rtol, products=2 * count)
    left, right = (found.short, found.long) if shape[0] < shape[1] else (found.long, found.short)
    return SvdResult(
        found.values, left, right, found.residuals, cause == CONVERGED, runs.iterations, runs.reason(cause)
    )


def _checked(summary: MatrixSummary, count: int, rtol: float, state: State) -> _Found:
    """The best triplets in the span of the peers' vectors. Their product one way fits by construction."""
    scratch = summary.scratch
    products: list[Callable[[Array], Array]] = [summary.product, summary.adjoint_product]
    there, back = reversed(products) if summary.shape[0] < summary.shape[1] else products
    short = state.get(ANSWER, np.zeros((min(summary.shape), 0), summary.dtype))[:, :count]
    if not np.isfinite(norms(short)).all():
        short = short[:, :0]
    if short.shape[1] < count:  # the run was cut short
        short = np.hstack([short, np.random.default_rng(0).normal(size=(len(short), count - short.shape[1]))])
    short = _times(scratch, *_factored(short)[:2])
    image, to_orthonormal, triangle = _factored(there(short))
    left, values, right = np.linalg.svd(triangle)
    right = right.conj().T
    signs = _signs(short[:: 1 + len(short) // 1000] @ right)
    short, long = _times(scratch, short, right * signs), _times(scratch, image, to_orthonormal @ left * signs)
    misfits = norms(scratch.computed(lambda product, one: product - one * values, back(long), short))
    scales = np.maximum(values, max(_ROUNDING / rtol * values[0], np.finfo(float).tiny))
    return _Found(values, short, long, misfits / scales)


def _factored(block: Array) -> tuple[Array, Array, Array]:
    """B, C and R, such that Q = B C is orthonormal and Q R is `block`."""
    gram = reduce(np.add, each_stretch(lambda part: part.conj().T @ part, block))
    lengths = np.sqrt(gram.diagonal().real)
    cosines = gram / lengths / lengths[:, None]
    if 1e-140 < lengths.min() <= lengths.max() < 1e140 and np.abs(cosines).sum(axis=0).max() < 1.5:
        triangle = np.linalg.cholesky(cosines).conj().T  # as accurate as Householder here, and much quicker
        return block, np.linalg.inv(triangle) / lengths[:, None], triangle * lengths
    orthonormal, triangle = scipy.linalg.qr(block, mode="economic", check_finite=False)
    return orthonormal, np.eye(len(triangle)), triangle


def _times(scratch: Scratch, block: Array, weights: Array) -> Array:
    return scratch.computed(lambda part: part @ weights, block)


def _signs(some_rows: Array) -> Array:
    """That make a large entry of each vector positive, so that the result doesn't depend on the start."""
    largest = some_rows[np.abs(some_rows).argmax(axis=0), np.arange(some_rows.shape[1])]
    return np.where(largest == 0, 1, np.sign(largest).conj())
