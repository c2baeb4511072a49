"""The solve of one right-hand side."""

import math
from dataclasses import replace

from peermv.arrays import EPSILON, Array
from peermv.checks import AUTO
from peermv.coordinator.run_order import CrowdedOutError, NoRoomError, Outcome, RunOrder
from peermv.drivers.causes import ROUNDING, UNCONFIRMED, in_words
from peermv.drivers.residuals import Candidate, ResidualCheck
from peermv.drivers.solve.grouping import GroupedRuns
from peermv.drivers.solve.plan import SolvePlan
from peermv.drivers.unsolvable import IF_SINGULAR, NO_SOLUTION, least_residual
from peermv.kernels.cost import vector_seconds
from peermv.matrices.summary import power_of_two
from peermv.planning.attempts import DIRECT, UNBUILDABLE, Attempt, after_failure
from peermv.preconditioners.descriptor import PreconditionerError
from peermv.solvers.descriptor import MAX_ITERATIONS
from peermv.solvers.linear import MAX_GROWTH, LinearSpec
from peermv.solvers.monitor import CONVERGED, INDEFINITE, MAXITER
from peermv.solvers.state import ANSWER, State

_CLAIM_MARGIN = 1.1  # a true residual this much above the peers' own is a mismatch
_FRUITLESS_REFINEMENTS = 3
_MAX_CAUSES_SHOWN = 3
_MOST_ALLOWANCES = 2  # that an attempt may use up, however near the end it seems
_CONSOLATION = 100  # the allowance for lowering a residual that can't meet rtol


class ColumnSolve:
    """Makes the attempts in turn, each from the best x so far."""

    def __init__(self, plan: SolvePlan, runs: GroupedRuns, check: ResidualCheck) -> None:
        self._plan, self._runs, self.check = plan, runs, check
        self._iterations, self._last_iteration = 0, plan.maxiter
        self._stage = 0  # the attempts that it has begun
        self._failures: list[tuple[Attempt, str]] = []
        self._insists = plan.preconditioner != AUTO  # it waits for memory that other jobs hold
        self._least_residual: float | None = None
        self.best = check.zero
        self.attempt: Attempt | None = None  # the last that ran

    async def start_from(self, x0: Array) -> None:
        if self.check.b_norm:
            start = await self._assess(x0)
            if start.residual < MAX_GROWTH:  # from farther away, rounding would drown the answer
                self.best = start

    async def solve(self) -> None:
        plan = self._plan
        await self._try_attempts()
        is_cut_short = plan.abandoned or (plan.maxiter_given and not self._may_go_on())
        if not self.best.converged and not is_cut_short:
            await self._proves_unsolvable()

    async def _try_attempts(self) -> None:
        plan = self._plan
        attempts, matching_waits = plan.attempts, plan.matching_waits  # another column may change the plan
        put_off: list[Attempt] = []
        while (attempts or put_off) and not self.best.converged and self._may_go_on():
            if not attempts:
                attempts, put_off, self._insists = put_off, [], True
            if matching_waits and (self._failures or put_off):
                if plan.matching_waits:
                    await plan.make(may_match=True, may_wait=False)
                matching_waits = False
                attempts = [one for one in plan.attempts if one.preconditioner != DIRECT.preconditioner]
            attempt, *attempts = attempts
            self._stage, was_matched = self._stage + 1, plan.matched is not None
            try:
                cause = await self._pursue(attempt, last=not attempts)
            except CrowdedOutError:
                put_off.append(attempt)
                continue
            except (PreconditionerError, NoRoomError) as error:
                cause, lacks_room = str(error).rstrip("."), isinstance(error, NoRoomError)
                if lacks_room and was_matched:  # the second matrix may be what doesn't fit
                    if plan.matched:
                        await plan.make(may_match=False)
                    attempts = plan.attempts
                    continue
                attempts = after_failure(attempt, cause if lacks_room else UNBUILDABLE, attempts)
                if not attempts and not put_off and self.attempt is None:
                    if lacks_room:
                        raise
                    raise PreconditionerError(
                        f"{cause}, so {attempt} can't run. "
                        "Choose auto, another preconditioner or fewer fragments."
                        + f" {IF_SINGULAR}"
                        * ("singular" in cause)
                    ) from error
                self._failures.append((attempt, cause[0].lower() + cause[1:]))
                continue
            self.attempt = attempt
            if cause == CONVERGED:
                plan.attempts = [attempt, *attempts]  # the next columns start with what worked
            elif cause != MAXITER or not self._may_go_on():
                self._failures.append((attempt, cause))
            if cause == ROUNDING:
                return
            attempts = after_failure(attempt, cause, attempts)
            if cause == INDEFINITE and plan.solver == AUTO:
                attempts = await plan.runner.compute(
                    30 * plan.product_s, plan.choice.indefinite_attempts, plan.preconditioner
                )
                attempts = [one for one in attempts if one not in dict(self._failures)]
            if attempts and cause != CONVERGED and self._may_go_on() and await self._proves_unsolvable():
                matching_waits, put_off = False, []
                attempts = [replace(attempts[-1], allowance=_CONSOLATION)]

    async def _proves_unsolvable(self) -> bool:
        """It looks only once."""
        plan = self._plan
        if self._least_residual is not None:
            return False
        problem = plan.runner.summary, self.check, plan.modes, self.check.rtol
        self._least_residual = await plan.runner.compute(3 * plan.product_s, least_residual, *problem)
        return self._least_residual > 0

    def explain(self) -> str:
        if self._plan.abandoned:
            return self._plan.abandoned
        if self._least_residual:
            return NO_SOLUTION.format(self._least_residual)
        failures = self._failures
        if len(failures) > _MAX_CAUSES_SHOWN:
            failures = [*failures[: _MAX_CAUSES_SHOWN - 1], failures[-1]]
        text = "; ".join(f"{attempt}: {in_words(cause)}" for attempt, cause in failures) or in_words(MAXITER)
        if self.best.residual <= self.check.rtol:
            text = f"With each row scaled to its own size the residual is still {self.best.error:.2g}: {text}"
        symmetric = [attempt.solver for attempt, _ in failures if attempt.symmetric]
        if symmetric and not (self._plan.matched or self._plan.runner).summary.hermitian:
            method = "MINRES" if symmetric[0] == "minres" else "CG"
            return f"{method} needs a symmetric or Hermitian matrix, and this isn't one: try auto. ({text})"
        if not self._may_go_on():
            return f"{text}. Raise maxiter, or go on from this x. {IF_SINGULAR}"
        if failures[-1][1] == ROUNDING:
            return f"{text}."
        if self.attempt is not None and self.attempt.symmetric and self.attempt.solver != "minres":
            return f"{text}. CG needs a definite matrix: try solver auto. {IF_SINGULAR}"
        return f"{text}. It may need a stronger preconditioner or fewer fragments. {IF_SINGULAR}"

    def _may_go_on(self) -> bool:
        return self._iterations < self._last_iteration and not self._plan.abandoned

    async def _pursue(self, attempt: Attempt, *, last: bool) -> str:
        """Run one solver, and again from its answer while that falls short. Returns why it stopped."""
        plan, fruitless = self._plan, 0
        matched = None if attempt.preconditioner == DIRECT.preconditioner else plan.matched
        b = plan.runner.summary.scratch.picked(self.check.b, matched.order if matched else slice(None))
        target = max(self.check.rtol, EPSILON / 2)
        while True:
            start, first_iteration = self.best, self._iterations
            state = State({} if start is self.check.zero else {ANSWER: start.x}, first_iteration)
            order = RunOrder(
                attempt.solver,
                self._spec(attempt, target, last),
                {"b": b},
                modes=plan.modes,
                reordering=matched.reordering if matched else None,
                has_fallback=not self._insists,
                # The peers' sums are rounded otherwise, so a refinement needs the submitter's.
                row_sums="b" if plan.b_is_row_sums and not self._iterations else "",
            )
            outcome, product = await self._runs.iterate(self.check, order, state, self._stage)
            self._iterations += outcome.iterations
            found = await self._assess(outcome.state.get(ANSWER, start.x), product)
            self.best = min(start, found, key=lambda candidate: candidate.rank)
            if found.converged:
                return CONVERGED
            if outcome.abandoned:
                plan.abandoned = outcome.ending
                return outcome.ending
            if self._is_suspect(outcome, start, found) and await self._runs.drop_faulty_peers():
                if not plan.maxiter_given:
                    self._last_iteration += self._iterations - first_iteration
            elif outcome.ending != MAXITER and found.uncovers_small_rows(start):
                pass  # a fresh start no longer sees the huge rows, whose rounding ended this run
            elif outcome.ending != CONVERGED:
                return ROUNDING if await self._is_at_rounding_level() else outcome.ending
            else:
                fruitless += not found.rank < (start.rank[0], 0.8 * start.error)
                if fruitless == _FRUITLESS_REFINEMENTS:
                    return ROUNDING if await self._is_at_rounding_level() else UNCONFIRMED
                # The estimate must leave room for the rounding errors that it doesn't see.
                target = max(target / 2, self.best.error * 1e-8) if self.check.rtol else self.best.error / 10
            if not self._may_go_on():
                return MAXITER

    def _is_suspect(self, outcome: Outcome, start: Candidate, found: Candidate) -> bool:
        """A faulty peer can cause any failure, but not steady progress that merely ran into a short limit."""
        if not found.error <= _CLAIM_MARGIN * outcome.residual:
            return True
        cut_short = outcome.ending == MAXITER and self._plan.maxiter_given and found.rank < start.rank
        return outcome.ending != CONVERGED and not cut_short

    def _spec(self, attempt: Attempt, rtol: float, last: bool) -> LinearSpec:
        plan, check = self._plan, self.check
        matrix_size = plan.runner.summary.size
        # Without a preconditioner, r·r and A r·A r are both in range if ‖r‖ is near 1 ÷ √‖A‖.
        balance = math.sqrt(matrix_size) if attempt.preconditioner == "none" else 1.0
        b_scale = power_of_two(min(max(check.unit * self.best.magnification / balance, 1e-300), 1e300))
        return LinearSpec(
            preconditioner=attempt.preconditioner,
            rtol=rtol,
            last_iteration=min(
                self._last_iteration,
                self._iterations + _MOST_ALLOWANCES * (attempt.allowance or plan.maxiter),
            ),
            allowance=attempt.allowance or MAX_ITERATIONS,
            patience=plan.choice.patience(attempt, last=last, named=plan.solver != AUTO),
            b_norm=check.b_norm * (b_scale / check.unit),
            b_scale=b_scale,
            least_row=check.least_row,
            weighted_b_norm=max(check.weighted_b_norm * (b_scale / check.unit), 1e-308),
            matrix_size=matrix_size,
            restart=plan.choice.restart_for(attempt),
            seed=plan.runner.seed % 2**32,
        )

    async def _assess(self, x: Array, product: Array | None = None) -> Candidate:
        cost_s = self._plan.product_s * (product is None) + vector_seconds(len(x), 6, x.itemsize)
        return await self._plan.runner.compute(cost_s, self.check.assess, x, product)

    async def _is_at_rounding_level(self) -> bool:
        if not self._may_go_on():
            return False
        return await self._plan.runner.compute(2 * self._plan.product_s, self.check.is_rounding, self.best)
