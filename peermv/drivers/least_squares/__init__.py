"""Least squares on the peers, believing only what the submitter computes of the residual itself.

LSQR's steps lie in the row space of A, so it finds the shortest x. Scaling the columns makes it quick where
their lengths differ widely, but leads to another x if A has null vectors. So those are then looked for.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from peermv.arrays import Array
from peermv.checks import nonnegative_number
from peermv.coordinator.run_order import NoRoomError
from peermv.drivers.arguments import iteration_limit, solver_vectors
from peermv.drivers.checked_runs import CheckedRuns
from peermv.drivers.least_squares.columns import ColumnLengths
from peermv.drivers.least_squares.fitting import Fit, Fitter
from peermv.drivers.least_squares.null_space import NullSpace
from peermv.drivers.runner import Runner, require_direct_exchange
from peermv.drivers.solve import SolveResult
from peermv.errors import InputError
from peermv.scratch import put
from peermv.solvers.monitor import CONVERGED, MAXITER

_MOST_TOGETHER = 32  # columns of b


@dataclass(frozen=True)
class LeastSquaresResult(SolveResult):
    """What `D.lstsq` gives: the fields of a solve, whose `residual` needn't be small here, and one more."""

    optimality: float = 0.0  # what met rtol: that residual, or the norm of r's cosines with A's columns


async def lstsq(
    runner: Runner,
    b: Any,
    damp: float = 0.0,
    *,
    rtol: float = 1e-8,
    maxiter: int | None = None,
    x0: Any = None,
) -> LeastSquaresResult:
    """The x that minimizes ‖A x − b‖² + damp² ‖x‖². Of many, it is the nearest to `x0`, or to zero."""
    summary, (rows, length) = runner.summary, runner.summary.shape
    damp, rtol = nonnegative_number("damp", damp), nonnegative_number("rtol", rtol)
    limit, scratch = iteration_limit(maxiter, min(rows, length)), summary.scratch
    b = solver_vectors("b", b, rows, scratch)
    block = b.reshape(rows, -1)
    starts = None if x0 is None else solver_vectors("x0", x0, length, scratch).reshape(length, -1)
    if starts is not None and starts.shape[1] != block.shape[1]:
        raise InputError(f"x0 must have {block.shape[1]} column(s), like b, and it has {starts.shape[1]}.")
    require_direct_exchange(runner, "Least squares")

    runs = CheckedRuns(runner, limit)
    columns = await runs.compute(3, lambda: ColumnLengths(summary))
    fitter = await runs.compute(1, lambda: Fitter(runs, columns, damp, rtol))
    null_space = NullSpace(runs, columns)
    dtype = np.result_type(summary.dtype, b, *([] if starts is None else [starts]))
    x = scratch.zeros((length, block.shape[1]), dtype)
    done, width, residual, optimality, cause, is_scaled = 0, _MOST_TOGETHER, 0.0, 0.0, CONVERGED, False
    while done < block.shape[1]:
        some, runs.last_iteration = slice(done, done + width), runs.iterations + limit
        problem = scratch.contiguous(block[:, some], dtype), None if starts is None else starts[:, some]
        try:
            fit, is_scaled = await _shortest(fitter, null_space, *problem)
        except NoRoomError:
            if not (width := problem[0].shape[1] // 2):
                raise
            continue
        put(x[:, some], slice(None), fit.x)
        residual, optimality = max(residual, *fit.residuals), max(optimality, fit.residual)
        done, cause = done + width, fit.cause if cause == CONVERGED else cause
    reason = runs.reason(cause) + (" Raise maxiter, go on from this x, or damp." if cause == MAXITER else "")
    return LeastSquaresResult(
        *(x.reshape(length, *b.shape[1:]), cause == CONVERGED, runs.iterations, float(residual)),
        *("lsqr", "jacobi" if is_scaled else "none", reason),
        optimality=optimality,
    )


async def _shortest(fitter: Fitter, null_space: NullSpace, b: Array, x0: Array | None) -> tuple[Fit, bool]:
    """Also whether the columns were scaled for it."""
    fit, is_scaled = await _nearest(fitter, null_space, b, x0)
    is_doubtful = x0 is not None and fitter.damp and not fitter.is_well_damped and fit.cause == CONVERGED
    if not (is_doubtful and fitter.may_hide_null_vectors(fit, b)):
        return fit, is_scaled
    afresh = await _nearest(fitter, null_space, b, None)
    return afresh if afresh[0].cause == CONVERGED else (fit.maybe_longer(afresh[0].cause), is_scaled)


async def _nearest(fitter: Fitter, null_space: NullSpace, b: Array, x0: Array | None) -> tuple[Fit, bool]:
    """The fit that keeps no null vectors but those in `x0`."""
    if null_space.is_large or not fitter.gains_by_scaling:
        return await fitter.fit(b, x0, scaled=False), False
    fit = await fitter.fit(b, x0, scaled=True)
    if fit.cause != CONVERGED or fitter.is_well_damped:
        return fit, True
    if shortened := await null_space.shortened(fit, fitter, b, None if fitter.damp else x0):
        return shortened, True
    unscaled = await fitter.fit(b, x0, scaled=False)
    return (unscaled, False) if unscaled.cause == CONVERGED else (fit.maybe_longer(unscaled.cause), True)
