"""Solving A x = b on the peers, and believing only the residual that the submitter computes itself."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from peermv.arrays import EPSILON, Array
from peermv.checks import AUTO, nonnegative_number
from peermv.coordinator.run_order import CrowdedOutError, NoRoomError, Outcome, RunOrder
from peermv.drivers.arguments import RowSums, iteration_limit, require_square, solver_vectors
from peermv.drivers.causes import ROUNDING, UNCONFIRMED, in_words
from peermv.drivers.checkpoint_file import CheckpointFile
from peermv.drivers.matched_rows import MatchedRows
from peermv.drivers.residuals import Candidate, ResidualCheck
from peermv.drivers.runner import Runner, solve_times
from peermv.drivers.unsolvable import NO_SOLUTION, least_residual
from peermv.errors import InputError, require_choice
from peermv.kernels.cost import product_seconds, vector_seconds
from peermv.matrices.summary import MatrixSummary, power_of_two
from peermv.partitioning import Partition
from peermv.planning.attempts import DIRECT, UNBUILDABLE, Attempt, after_failure
from peermv.planning.solver_choice import SolverChoice
from peermv.preconditioners import PRECONDITIONERS, preconditioner_named
from peermv.preconditioners.descriptor import Form, PreconditionerError
from peermv.scratch import put
from peermv.solvers import SOLVERS
from peermv.solvers.descriptor import MAX_ITERATIONS
from peermv.solvers.linear import MAX_GROWTH, LinearSpec
from peermv.solvers.monitor import CONVERGED, INDEFINITE, MAXITER
from peermv.solvers.state import ANSWER, State

_CLAIM_MARGIN = 1.1  # a true residual this much above the peers' own is a mismatch
_FRUITLESS_REFINEMENTS = 3
_MAX_CAUSES_SHOWN = 3
_MOST_ALLOWANCES = 2  # that an attempt may use up, however near the end it seems
_CONSOLATION = 100  # the allowance for lowering a residual that can't meet rtol
MOST_MODES = 32


@dataclass(frozen=True)
class SolveResult:
    """What `D.solve` gives. It is true in an `if` only when it converged.

    For several columns of b, `converged` is of all, `residual` the worst and `iterations` the sum.
    """

    x: Array = field(repr=False)
    converged: bool
    iterations: int
    residual: float  # the true ‖b − A x‖ ÷ ‖b‖
    solver: str
    preconditioner: str
    reason: str  # "converged", or why not
    seconds: float = 0.0
    recoveries: int = 0

    def __bool__(self) -> bool:
        return self.converged


async def solve(
    runner: Runner,
    b: Any,
    *,
    solver: str = AUTO,
    preconditioner: str = AUTO,
    rtol: float = 1e-8,
    maxiter: int | None = None,
    x0: Any = None,
    modes: Any = None,
    checkpoint: CheckpointFile | None = None,
) -> SolveResult:
    """Stops when the residual meets `rtol`, or after `maxiter` iterations of all attempts on one column."""
    rows = require_square(runner.summary, "A solve")
    solver = require_choice("solver", solver, (AUTO, *SOLVERS))
    preconditioner = require_choice("preconditioner", preconditioner, (AUTO, *PRECONDITIONERS))
    shared = _Shared(runner, nonnegative_number("rtol", rtol), maxiter, solver, preconditioner)
    scratch, shared.b_is_row_sums = runner.summary.scratch, isinstance(b, RowSums)
    if shared.b_is_row_sums:
        b = await runner.compute(shared.product_s, lambda: runner.summary.product(scratch.full(rows, 1.0)))
    b = solver_vectors("b", b, rows, scratch)
    columns = b.reshape(rows, -1)
    runner.history.columns += max(1, columns.shape[1])
    shared.columns = runner.history.columns  # as many are likely to follow as have come
    shared.modes = None if modes is None else _checked_modes(modes, rows)
    starts = None if x0 is None else solver_vectors("x0", x0, rows, scratch).reshape(rows, -1)
    if starts is not None and starts.shape != columns.shape:
        raise InputError(f"x0 must have {columns.shape[1]} column(s), like b, and it has {starts.shape[1]}.")

    await shared.plan(may_match=True)
    dtype = np.result_type(runner.summary.dtype, b, *([] if starts is None else [starts]))
    x = scratch.zeros(columns.shape, dtype) if starts is None else scratch.copy(starts, dtype)

    def keep_x(current: Array) -> None:
        assert checkpoint is not None
        if x.shape[1] > 1:
            put((whole := scratch.copy(x))[:, number], slice(None), current)
            current = whole
        checkpoint.write(current.reshape(b.shape))

    worst, reason, used = 0.0, CONVERGED, shared.attempts[0]
    for number in range(columns.shape[1]):
        own_b = scratch.contiguous(columns[:, number], dtype)
        check = await runner.compute(3 * shared.product_s, ResidualCheck, runner.summary, own_b, shared.rtol)
        column = _Column(shared, check, keep_x if checkpoint else None)
        await column.solve(None if starts is None else scratch.copy(x[:, number]))
        put(x[:, number], slice(None), column.best.x)
        worst = max(worst, column.best.residual)
        if reason == CONVERGED:
            used = column.attempt or used
            if not column.best.converged:
                where = f"Column {number + 1} of b: " if columns.shape[1] > 1 else ""
                reason = where + column.explain()
    converged = reason == CONVERGED
    if converged and solver == preconditioner == AUTO and shared.iterations:
        runner.history.worked = used
    return SolveResult(
        x.reshape(b.shape), converged, shared.iterations, worst, used.solver, used.preconditioner, reason
    )


def _checked_modes(modes: Any, rows: int) -> Array:
    block = solver_vectors("modes", modes, rows).reshape(rows, -1)
    if not 0 < block.shape[1] <= MOST_MODES or not block.any(axis=0).all():
        raise InputError(f"modes must have 1 to {MOST_MODES} columns, none of them zero.")
    scaled: Array = block / np.abs(block).max(axis=0)
    return scaled


class _Shared:
    """What the columns of one solve share."""

    choice: SolverChoice

    def __init__(
        self, runner: Runner, rtol: float, maxiter: int | None, solver: str, preconditioner: str
    ) -> None:
        summary = runner.summary
        self.runner, self.rtol = runner, rtol
        self.solver, self.preconditioner = solver, preconditioner  # as the user named them
        self.matched: MatchedRows | None = None  # what the peers solve, if not the user's order
        self.matching_waits = False  # for exact factors to fail, since they match the rows themselves
        self.maxiter_given = maxiter is not None
        self.maxiter = iteration_limit(maxiter, summary.rows)
        self.product_s = product_seconds(summary.rows, summary.source.nnz, summary.source.dtype.itemsize)
        self.attempts: list[Attempt] = []
        self.iterations, self.columns = 0, 1
        self.modes: Array | None = None
        self.b_is_row_sums = False
        self.abandoned: str | None = None  # why no peer is left

    async def plan(self, *, may_match: bool, may_wait: bool = True) -> None:
        runner, name = self.runner, self.preconditioner
        # `lu` matches the rows itself, and a named point preconditioner is taken at its word.
        gains = name == AUTO or (
            preconditioner_named(name).form == Form.GENERAL and name != DIRECT.preconditioner
        )
        self.matched = None
        if name == AUTO or not runner.summary.source.fits_whole:
            await runner.compute(4 * self.product_s, runner.summary.read_ahead)
        await self._choose(runner.summary, runner.partition)
        may_match = may_match and gains and runner.exchange == "direct"
        may_wait = may_wait and runner.history.worked in (None, DIRECT)
        self.matching_waits = may_match and may_wait and self.choice.factors_at_once
        if may_match and not self.matching_waits:
            self.matched = await runner.compute(
                3 * self.product_s, runner.history.matched_rows, runner.summary
            )
        if self.matched:
            cut = await runner.compute(20 * self.product_s, self.matched.cut_like, runner.partition)
            await self._choose(self.matched.summary, cut)
        worked = runner.history.worked
        if (
            self.solver == name == AUTO
            and worked
            and preconditioner_named(worked.preconditioner).form == Form.GENERAL
        ):
            self.attempts = list(dict.fromkeys([worked, *self.attempts]))

    async def _choose(self, summary: MatrixSummary, cut: Partition) -> None:
        names = self.solver, self.preconditioner
        self.choice = SolverChoice(
            solve_times(self.runner, summary, cut, self.columns, self.modes is not None)
        )
        reading_s = 6 * self.product_s if AUTO in names else 0.0
        self.attempts = await self.runner.compute(reading_s, self.choice.attempts, *names)


class _Column:
    """The solve of one right-hand side: attempts in turn, each from the best x so far."""

    def __init__(self, shared: _Shared, check: ResidualCheck, keep_x: Callable[[Array], None] | None) -> None:
        self._shared, self._check, self._keep_x = shared, check, keep_x
        self._last_iteration = shared.iterations + shared.maxiter
        self._failures: list[tuple[Attempt, str]] = []
        self._insists = shared.preconditioner != AUTO  # it waits for memory that other jobs hold
        self._least_residual: float | None = None
        self.best = check.zero
        self.attempt: Attempt | None = None  # the last that ran

    async def solve(self, x0: Array | None) -> None:
        shared = self._shared
        if x0 is not None and self._check.b_norm:
            start = await self._assess(x0)
            if start.residual < MAX_GROWTH:  # from farther away, rounding would drown the answer
                self.best = start
        await self._try_attempts()
        is_cut_short = shared.abandoned or (shared.maxiter_given and not self._may_go_on())
        if not self.best.converged and not is_cut_short:
            await self._proves_unsolvable()

    async def _try_attempts(self) -> None:
        shared = self._shared
        attempts = shared.attempts
        put_off: list[Attempt] = []
        while (attempts or put_off) and not self.best.converged and self._may_go_on():
            if not attempts:
                attempts, put_off, self._insists = put_off, [], True
            if shared.matching_waits and (self._failures or put_off):
                await shared.plan(may_match=True, may_wait=False)
                attempts = [one for one in shared.attempts if one.preconditioner != DIRECT.preconditioner]
            attempt, *attempts = attempts
            try:
                cause = await self._pursue(attempt, last=not attempts)
            except CrowdedOutError:
                put_off.append(attempt)
                continue
            except (PreconditionerError, NoRoomError) as error:
                cause, lacks_room = str(error).rstrip("."), isinstance(error, NoRoomError)
                if lacks_room and shared.matched:  # the second matrix may be what doesn't fit
                    await shared.plan(may_match=False)
                    attempts = shared.attempts
                    continue
                attempts = after_failure(attempt, cause if lacks_room else UNBUILDABLE, attempts)
                if not attempts and not put_off and self.attempt is None:
                    if lacks_room:
                        raise
                    raise PreconditionerError(
                        f"{cause}, so {attempt} can't run. "
                        "Choose auto, another preconditioner or fewer fragments."
                    ) from error
                self._failures.append((attempt, cause[0].lower() + cause[1:]))
                continue
            self.attempt = attempt
            if cause == CONVERGED:
                shared.attempts = [attempt, *attempts]  # the next column starts with what worked
            elif cause != MAXITER or not self._may_go_on():
                self._failures.append((attempt, cause))
            if cause == ROUNDING:
                return
            attempts = after_failure(attempt, cause, attempts)
            if cause == INDEFINITE and shared.solver == AUTO:
                attempts = await shared.runner.compute(
                    30 * shared.product_s, shared.choice.indefinite_attempts, shared.preconditioner
                )
                attempts = [one for one in attempts if one not in dict(self._failures)]
            if attempts and cause != CONVERGED and self._may_go_on() and await self._proves_unsolvable():
                shared.matching_waits, put_off = False, []
                attempts = [replace(attempts[-1], allowance=_CONSOLATION)]

    async def _proves_unsolvable(self) -> bool:
        """It looks only once."""
        shared = self._shared
        if self._least_residual is not None:
            return False
        problem = shared.runner.summary, self._check, shared.modes, shared.rtol
        self._least_residual = await shared.runner.compute(3 * shared.product_s, least_residual, *problem)
        return self._least_residual > 0

    def explain(self) -> str:
        if self._shared.abandoned:
            return self._shared.abandoned
        if self._least_residual:
            return NO_SOLUTION.format(self._least_residual)
        failures = self._failures
        if len(failures) > _MAX_CAUSES_SHOWN:
            failures = [*failures[: _MAX_CAUSES_SHOWN - 1], failures[-1]]
        text = "; ".join(f"{attempt}: {in_words(cause)}" for attempt, cause in failures) or in_words(MAXITER)
        if self.best.residual <= self._shared.rtol:
            text = f"With each row scaled to its own size the residual is still {self.best.error:.2g}: {text}"
        symmetric = [attempt.solver for attempt, _ in failures if attempt.symmetric]
        if symmetric and not (self._shared.matched or self._shared.runner).summary.hermitian:
            method = "MINRES" if symmetric[0] == "minres" else "CG"
            return f"{method} needs a symmetric or Hermitian matrix, and this isn't one: try auto. ({text})"
        if not self._may_go_on():
            return f"{text}. Raise maxiter, or go on from this x."
        if failures[-1][1] == ROUNDING:
            return f"{text}."
        if self.attempt is not None and self.attempt.symmetric and self.attempt.solver != "minres":
            return f"{text}. CG needs a definite matrix: try solver auto."
        return f"{text}. The matrix may be singular, or need a stronger preconditioner or fewer fragments."

    def _may_go_on(self) -> bool:
        return self._shared.iterations < self._last_iteration and not self._shared.abandoned

    async def _pursue(self, attempt: Attempt, *, last: bool) -> str:
        """Run one solver, and again from its answer while that falls short. Returns why it stopped."""
        shared, fruitless = self._shared, 0
        matched = None if attempt.preconditioner == DIRECT.preconditioner else shared.matched
        b = shared.runner.summary.scratch.picked(self._check.b, matched.order if matched else slice(None))
        target = max(shared.rtol, EPSILON / 2)
        while True:
            start, first_iteration = self.best, shared.iterations
            state = State({} if start is self._check.zero else {ANSWER: start.x}, first_iteration)
            order = RunOrder(
                attempt.solver,
                self._spec(attempt, target, last),
                {"b": b},
                {},
                self._keep_x,
                shared.modes,
                matched.reordering if matched else None,
                has_fallback=not self._insists,
                # The peers' sums are rounded otherwise, so a refinement needs the submitter's.
                row_sums="b" if shared.b_is_row_sums and not shared.iterations else "",
            )
            outcome = await shared.runner.iterate(order, state)
            shared.iterations += outcome.iterations
            found = await self._assess(outcome.state.get(ANSWER, start.x))
            self.best = min(start, found, key=lambda candidate: candidate.rank)
            if found.converged:
                return CONVERGED
            if outcome.abandoned:
                shared.abandoned = outcome.ending
                return outcome.ending
            if self._is_suspect(outcome, start, found) and await shared.runner.drop_faulty_peers():
                if not shared.maxiter_given:
                    self._last_iteration += shared.iterations - first_iteration
            elif outcome.ending != MAXITER and found.uncovers_small_rows(start):
                pass  # a fresh start no longer sees the huge rows, whose rounding ended this run
            elif outcome.ending != CONVERGED:
                return ROUNDING if await self._is_at_rounding_level() else outcome.ending
            else:
                fruitless += not found.rank < (start.rank[0], 0.8 * start.error)
                if fruitless == _FRUITLESS_REFINEMENTS:
                    return ROUNDING if await self._is_at_rounding_level() else UNCONFIRMED
                # The estimate must leave room for the rounding errors that it doesn't see.
                target = max(target / 2, self.best.error * 1e-8) if shared.rtol else self.best.error / 10
            if not self._may_go_on():
                return MAXITER

    def _is_suspect(self, outcome: Outcome, start: Candidate, found: Candidate) -> bool:
        """A faulty peer can cause any failure, but not steady progress that merely ran into a short limit."""
        if not found.error <= _CLAIM_MARGIN * outcome.residual:
            return True
        cut_short = outcome.ending == MAXITER and self._shared.maxiter_given and found.rank < start.rank
        return outcome.ending != CONVERGED and not cut_short

    def _spec(self, attempt: Attempt, rtol: float, last: bool) -> LinearSpec:
        shared, check = self._shared, self._check
        matrix_size = shared.runner.summary.size
        # Without a preconditioner, r·r and A r·A r are both in range if ‖r‖ is near 1 ÷ √‖A‖.
        balance = math.sqrt(matrix_size) if attempt.preconditioner == "none" else 1.0
        b_scale = power_of_two(min(max(check.unit * self.best.magnification / balance, 1e-300), 1e300))
        return LinearSpec(
            preconditioner=attempt.preconditioner,
            rtol=rtol,
            last_iteration=min(
                self._last_iteration,
                shared.iterations + _MOST_ALLOWANCES * (attempt.allowance or shared.maxiter),
            ),
            allowance=attempt.allowance or MAX_ITERATIONS,
            patience=shared.choice.patience(attempt, last=last, named=shared.solver != AUTO),
            b_norm=check.b_norm * (b_scale / check.unit),
            b_scale=b_scale,
            least_row=check.least_row,
            weighted_b_norm=max(check.weighted_b_norm * (b_scale / check.unit), 1e-308),
            matrix_size=matrix_size,
            restart=shared.choice.restart_for(attempt),
            seed=shared.runner.seed % 2**32,
        )

    async def _assess(self, x: Array) -> Candidate:
        cost_s = self._shared.product_s + vector_seconds(len(x), 6, x.itemsize)
        return await self._shared.runner.compute(cost_s, self._check.assess, x)

    async def _is_at_rounding_level(self) -> bool:
        if not self._may_go_on():
            return False
        return await self._shared.runner.compute(
            2 * self._shared.product_s, self._check.is_rounding, self.best
        )
