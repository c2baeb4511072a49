"""The attempts of a solve, and the order of the equations, which all its right-hand sides share."""

from peermv.arrays import Array
from peermv.checks import AUTO
from peermv.drivers.arguments import iteration_limit
from peermv.drivers.matched_rows import MatchedRows
from peermv.drivers.runner import Runner, solve_times
from peermv.kernels.cost import product_seconds
from peermv.matrices.summary import MatrixSummary
from peermv.partitioning import Partition
from peermv.planning.attempts import DIRECT, Attempt
from peermv.planning.solver_choice import SolverChoice
from peermv.preconditioners import preconditioner_named
from peermv.preconditioners.descriptor import Form


class SolvePlan:
    """What the columns of one solve share."""

    choice: SolverChoice

    def __init__(self, runner: Runner, maxiter: int | None, solver: str, preconditioner: str) -> None:
        summary = runner.summary
        self.runner = runner
        self.solver, self.preconditioner = solver, preconditioner  # as the user named them
        self.matched: MatchedRows | None = None  # what the peers solve, if not the user's order
        self.matching_waits = False  # for exact factors to fail, since they match the rows themselves
        self.maxiter_given = maxiter is not None
        self.maxiter = iteration_limit(maxiter, summary.rows)
        self.product_s = product_seconds(summary.rows, summary.source.nnz, summary.source.dtype.itemsize)
        self.attempts: list[Attempt] = []
        self.columns = 1  # that share what is built
        self.together = 1  # that share their messages
        self.modes: Array | None = None
        self.b_is_row_sums = False
        self.abandoned: str | None = None  # why no peer is left

    async def make(self, *, may_match: bool, may_wait: bool = True) -> None:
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
            solve_times(self.runner, summary, cut, self.columns, self.modes is not None, self.together)
        )
        reading_s = 6 * self.product_s if AUTO in names else 0.0
        self.attempts = await self.runner.compute(reading_s, self.choice.attempts, *names)
