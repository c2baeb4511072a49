"""Eigenpairs, PageRank and powers on the peers. The submitter checks the first two against its own matrix."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
from msgspec.structs import replace

from peermv.arrays import Array, Csr
from peermv.coordinator.arguments import checked_count, checked_number, checked_vectors, require_square
from peermv.coordinator.causes import UNCONFIRMED, in_words
from peermv.coordinator.runner import Runner
from peermv.errors import InputError, JobError, require_choice
from peermv.kernels.cost import product_seconds
from peermv.solvers import ANSWER, WHICH, PreconditionerError, State, specs
from peermv.solvers.progress import CONVERGED, MAXITER
from peermv.solvers.ritz import VALUES, VECTORS, ranked, relative_residuals
from peermv.solvers.traits import MatrixTraits

_DEFAULT_PAIRS = 3
_PEERS_SHARE = 0.9  # of rtol, which leaves room for the rounding of the submitter's check


@dataclass(frozen=True)
class EigenResult:
    values: Array  # the most extreme first
    vectors: Array = field(repr=False)  # one in each column, of unit length
    residuals: Array  # ‖A v − λ v‖ ÷ |λ|, where |λ| counts as at least 1e-5 ‖A‖
    converged: bool
    iterations: int
    reason: str  # "converged", or why not
    seconds: float = 0.0
    recoveries: int = 0


@dataclass(frozen=True)
class PageRankResult:
    ranks: Array  # they add up to 1
    converged: bool
    iterations: int
    reason: str
    residual: float  # the 1-norm of what one more iteration would change


@dataclass(frozen=True)
class _Answer:
    vectors: Array
    values: Array
    residuals: Array

    @property
    def residual(self) -> float:
        return float(np.nan_to_num(self.residuals, nan=math.inf, posinf=math.inf).max())


async def eigen(
    runner: Runner,
    *,
    k: int | None = None,
    which: str = "largest",
    rtol: float = 1e-8,
    maxiter: int | None = None,
) -> EigenResult:
    """`k` pairs of a symmetric or Hermitian matrix, by default 3, or the dominant pair of any other."""
    rows = require_square(runner.matrix, "An eigenproblem")
    end = cast(specs.Which, require_choice("which", which, WHICH))
    rtol = checked_number("rtol", rtol)
    traits = runner.traits
    hermitian = await runner.compute(5 * _product_s(runner.matrix), lambda: traits.hermitian)
    k = min(_DEFAULT_PAIRS if hermitian else 1, rows) if k is None else checked_count("k", k, least=1)
    if k > min(rows, specs.MAX_EIGENPAIRS):
        raise InputError(
            f"k can be at most {min(rows, specs.MAX_EIGENPAIRS)} for this matrix, and it is {k}."
        )
    if not hermitian and (k > 1 or end == "smallest"):
        raise InputError(
            "This matrix isn't symmetric or Hermitian, so only its dominant pair can be found: "
            "use k = 1 and which = magnitude."
        )
    norm = float(traits.row_magnitudes.max()) or 1.0
    if not 1e-300 < norm < 1e300:
        raise InputError(f"The matrix's norm, {norm:.3g}, is too near the limits of doubles. Scale it first.")
    fields: dict[str, Any] = {
        "rtol": _PEERS_SHARE * rtol,
        "last_iteration": max(10_000, 10 * rows) if maxiter is None else checked_count("maxiter", maxiter, 1),
        "patience": max(2000, 20 * math.isqrt(rows)),
        "matrix_norm": norm,
        "is_complex": traits.dtype.kind == "c",
        "seed": runner.seed % 2**32,
    }
    attempts: list[_Spec] = [specs.Dominant(**fields)]
    if hermitian:
        plain = specs.Eigen(**fields, count=k, which=end)
        hasty = replace(plain, patience=plain.patience // 5)
        attempts = [*(replace(hasty, preconditioner=name) for name in _preconditioners(traits, end)), plain]
    check = _eigen_check(runner.matrix, norm, k, end)
    answer, iterations, reason = await _run_checked(runner, attempts, {}, check, rtol, products=2 * k)
    return EigenResult(
        answer.values, answer.vectors, answer.residuals, reason == CONVERGED, iterations, reason
    )


async def pagerank(
    runner: Runner, *, damping: float = 0.85, rtol: float = 1e-10, maxiter: int | None = None
) -> PageRankResult:
    """A[i, j] is the weight of a link from i to j. The ranks' error is below rtol ÷ (1 − damping) in all."""
    matrix = runner.matrix
    rows = require_square(matrix, "PageRank")
    damping, rtol = checked_number("damping", damping, below=1.0), checked_number("rtol", rtol)
    share = await runner.compute(2 * _product_s(matrix), _link_shares, matrix)
    # Each iteration shrinks the change by the damping at least.
    halving = math.ceil(math.log(0.5) / math.log(max(damping, 0.5)))
    spec = specs.PageRank(
        damping=damping,
        rtol=_PEERS_SHARE * rtol,
        last_iteration=specs.MAX_ITERATIONS if maxiter is None else checked_count("maxiter", maxiter, 1),
        patience=min(4 * halving + 10, specs.MAX_ITERATIONS),
    )

    def check(state: State) -> _Answer:
        ranks = state.vectors.get(ANSWER, np.ones(rows))
        ranks = ranks / ranks.sum()
        followed = damping * ((ranks * share) @ matrix)
        change = np.abs(followed + (1 - followed.sum()) / rows - ranks).sum()
        return _Answer(ranks, np.ones(1), np.array([change]))

    answer, iterations, reason = await _run_checked(runner, [spec], {"share": share}, check, rtol, products=3)
    return PageRankResult(answer.vectors, reason == CONVERGED, iterations, reason, answer.residual)


async def power(runner: Runner, x: Any, count: int) -> Array:
    """Aᵏ x in double precision, for a vector or each column of a block."""
    rows = require_square(runner.matrix, "A power")
    count = checked_count("The power", count)
    x = checked_vectors("x", x, rows)
    result = np.array(x.reshape(rows, -1), np.result_type(runner.matrix.dtype, x), order="F")
    for column in result.T if count else ():
        outcome = await runner.iterate(specs.Power(count=count), {}, State({ANSWER: column}))
        if outcome.abandoned:
            raise JobError(outcome.ending)
        column[:] = outcome.state.vectors[ANSWER]
    if not np.isfinite(result).all():
        message = f"A^{count} x overflowed: it holds infinity or NaN. Scale the matrix, or lower the power."
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return result.reshape(x.shape)


_Spec = specs.Eigen | specs.Dominant | specs.PageRank


async def _run_checked(
    runner: Runner,
    attempts: list[_Spec],
    inputs: dict[str, Array],
    check: Callable[[State], _Answer],
    rtol: float,
    *,
    products: int,
) -> tuple[_Answer, int, str]:
    """Try each spec until an answer passes `check`, which costs `products`. Else the best one counts."""
    check = np.errstate(all="ignore")(check)
    answers: list[_Answer] = []
    iterations, cause = 0, MAXITER
    while attempts and iterations < attempts[0].last_iteration:
        spec = attempts[0]
        try:
            outcome = await runner.iterate(spec, inputs, State(iteration=iterations))
        except PreconditionerError:
            attempts = attempts[1:]
            continue
        iterations += outcome.iterations
        answer = await runner.compute(products * _product_s(runner.matrix), check, outcome.state)
        if answer.residual <= rtol and outcome.ending == CONVERGED:
            return answer, iterations, CONVERGED
        answers = [min(*answers, answer, key=lambda each: each.residual)] if answers else [answer]
        if outcome.abandoned:
            return answers[0], iterations, outcome.ending
        cause = UNCONFIRMED if outcome.ending == CONVERGED else outcome.ending
        if await runner.drop_faulty_peers():
            continue
        if cause == UNCONFIRMED and spec.rtol > rtol / 2:  # rounding alone may have made the difference
            attempts = [replace(spec, rtol=rtol / 4), *attempts[1:]]
        else:
            attempts = attempts[1:]
    return answers[0], iterations, f"The iteration stopped: {in_words(cause)}."


def _preconditioners(traits: MatrixTraits, which: str) -> list[str]:
    """One that resembles A⁻¹ speeds up the end of a definite matrix's spectrum that is nearest to zero."""
    if not traits.maybe_definite or which != ("smallest" if traits.diagonal[0].real > 0 else "largest"):
        return []
    return ["block", "jacobi"] if traits.jacobi_helps else ["block"]


def _eigen_check(matrix: Csr, norm: float, k: int, which: specs.Which) -> Callable[[State], _Answer]:
    def check(state: State) -> _Answer:
        rows = matrix.shape[0]
        if VECTORS in state.vectors:
            vectors, values = state.vectors[VECTORS], state.scalars[VALUES]
        else:  # the peers were lost, and their last checkpoint, if any, is the best there is
            saved = next(iter(state.vectors.values()), np.eye(rows, k))
            vectors = saved.reshape(rows, -1)
            values = (vectors.conj() * (matrix @ vectors)).sum(axis=0)
            wanted = ranked(values.real, which)[:k]
            vectors, values = vectors[:, wanted], np.real_if_close(values[wanted])
        vectors = vectors / np.linalg.norm(vectors, axis=0)
        # Signs are arbitrary, so make each vector's largest entry positive.
        vectors /= np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(k)])
        norms = np.linalg.norm((matrix @ vectors - vectors * values) / norm, axis=0)
        return _Answer(vectors, values, relative_residuals(norms, values / norm))

    return check


@np.errstate(all="ignore")
def _link_shares(matrix: Csr) -> Array:
    """1 over each row's sum, and 0 for a row without links."""
    if np.iscomplexobj(matrix.data):
        raise InputError("PageRank needs real weights of links, and this matrix is complex.")
    if matrix.data.min(initial=0) < 0:
        raise InputError("PageRank needs weights of at least 0, and this matrix has negative entries.")
    totals = matrix @ np.ones(matrix.shape[0])
    if totals.max() > 1e290 or (totals[totals > 0] < 1e-300).any():
        raise InputError("The weights of some node's links are too near the limits of doubles. Scale them.")
    return np.where(totals > 0, 1 / totals, 0.0)


def _product_s(matrix: Csr) -> float:
    return product_seconds(matrix.shape[0], matrix.nnz, matrix.dtype.itemsize)
