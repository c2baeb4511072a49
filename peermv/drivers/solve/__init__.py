"""Solving A x = b on the peers, and believing only the residual that the submitter computes itself.

A `SolvePlan` lists the attempts. Each `ColumnSolve` works through them for one right-hand side, and
`GroupedRuns` makes one run of those that several columns order alike.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from peermv.arrays import Array
from peermv.checks import AUTO, nonnegative_number
from peermv.drivers.arguments import RowSums, checked_modes, require_square, solver_vectors
from peermv.drivers.checkpoint_file import CheckpointFile
from peermv.drivers.residuals import ResidualCheck
from peermv.drivers.runner import Runner
from peermv.drivers.solve.column import ColumnSolve
from peermv.drivers.solve.grouping import GroupedRuns, even_groups
from peermv.drivers.solve.plan import SolvePlan
from peermv.errors import InputError, require_choice
from peermv.kernels.cost import vector_seconds
from peermv.linalg.vectors import as_block, as_columns
from peermv.planning.attempts import AttemptMade
from peermv.preconditioners import PRECONDITIONERS
from peermv.scratch import Scratch
from peermv.solvers import SOLVERS
from peermv.solvers.lockstep import MOST_COLUMNS
from peermv.solvers.monitor import CONVERGED
from peermv.solvers.requests import in_lockstep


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
    attempts: tuple[AttemptMade, ...] = field(default=(), repr=False, kw_only=True)  # in their order

    def __bool__(self) -> bool:
        return self.converged


async def solve(
    runner: Runner,
    b: Any,
    *,
    solver: str = AUTO,
    preconditioner: str = AUTO,
    rtol: float = 1e-8,
    atol: float = 0.0,
    maxiter: int | None = None,
    x0: Any = None,
    modes: Any = None,
    checkpoint: CheckpointFile | None = None,
) -> SolveResult:
    """A column stops once it meets `rtol` or `atol`, or after `maxiter` iterations of all its attempts."""
    rows, scratch = require_square(runner.summary, "A solve"), runner.summary.scratch
    solver = require_choice("solver", solver, (AUTO, *SOLVERS))
    preconditioner = require_choice("preconditioner", preconditioner, (AUTO, *PRECONDITIONERS))
    rtol, atol = nonnegative_number("rtol", rtol), nonnegative_number("atol", atol)
    plan = SolvePlan(runner, maxiter, solver, preconditioner)
    plan.b_is_row_sums = isinstance(b, RowSums)
    if plan.b_is_row_sums:
        b = await runner.compute(plan.product_s, lambda: runner.summary.product(scratch.full(rows, 1.0)))
    b = solver_vectors("b", b, rows, scratch)
    block = b.reshape(rows, -1)
    count = block.shape[1]
    plan.modes = None if modes is None else checked_modes(modes, rows)
    starts = None if x0 is None else solver_vectors("x0", x0, rows, scratch).reshape(rows, -1)
    if starts is not None and starts.shape != block.shape:
        raise InputError(f"x0 must have {count} column(s), like b, and it has {starts.shape[1]}.")

    runner.history.columns += max(1, count)
    plan.columns = runner.history.columns  # as many are likely to follow as have come
    plan.together = max(1, min(count, MOST_COLUMNS))
    await plan.make(may_match=True)
    dtype = np.result_type(runner.summary.dtype, b, *([] if starts is None else [starts]))
    x = scratch.zeros(block.shape, dtype) if starts is None else scratch.copy(starts, dtype)

    def keep_x(group: slice, columns: list[ColumnSolve], current: dict[ResidualCheck, Array]) -> None:
        assert checkpoint is not None
        vectors = [current.get(column.check, column.best.x) for column in columns]
        if count > 1:
            as_block(vectors, (whole := scratch.copy(x))[:, group])
        checkpoint.write((whole if count > 1 else vectors[0]).reshape(b.shape))

    runs, worst, reason, used = GroupedRuns(runner), 0.0, CONVERGED, plan.attempts[0]
    for group in even_groups(count, MOST_COLUMNS):
        copying_s = vector_seconds(x[:, group].size, 4, x.itemsize) * (count > 1)
        columns = []
        for own_b in await runner.compute(copying_s, _columns_of, block[:, group], dtype, scratch):
            check = await runner.compute(3 * plan.product_s, ResidualCheck, runner.summary, own_b, rtol, atol)
            columns.append(ColumnSolve(plan, runs, check))
        if starts is not None:
            own_starts = scratch.empty((len(columns), rows), dtype)
            await runner.compute(copying_s, as_columns, starts[:, group], own_starts)
            for column, start in zip(columns, own_starts, strict=True):
                await column.start_from(start)
        runs.keep_x = partial(keep_x, group, columns) if checkpoint else None
        await in_lockstep([column.solve() for column in columns], runs.serve)
        await runner.compute(copying_s, as_block, [column.best.x for column in columns], x[:, group])
        for number, column in enumerate(columns, group.start + 1):
            worst = max(worst, column.best.residual)
            if reason == CONVERGED:
                used = column.attempt or used
                if not column.best.converged:
                    reason = f"Column {number} of b: " * (count > 1) + column.explain()
    converged = reason == CONVERGED
    if converged and solver == preconditioner == AUTO and runs.iterations:
        runner.history.worked = used
    return SolveResult(
        x.reshape(b.shape),
        converged,
        runs.iterations,
        worst,
        used.solver,
        used.preconditioner,
        reason,
        attempts=tuple(runs.attempts),
    )


def _columns_of(block: Array, dtype: np.dtype[Any], scratch: Scratch) -> list[Array]:
    if block.shape[1] == 1 or block.T.flags.c_contiguous:
        return [scratch.contiguous(column, dtype) for column in block.T]
    return list(as_columns(block, scratch.empty(block.shape[::-1], dtype)))
