"""PageRank on the peers. The submitter checks the ranks against its own matrix."""

import math
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from peermv.arrays import Array
from peermv.checks import nonnegative_number
from peermv.coordinator.run_order import RunOrder
from peermv.drivers.arguments import iteration_limit, require_square
from peermv.drivers.causes import UNCONFIRMED
from peermv.drivers.checked_runs import PEERS_SHARE, CheckedRuns
from peermv.drivers.runner import Runner
from peermv.errors import InputError
from peermv.matrices.summary import MatrixSummary
from peermv.scratch import each_stretch
from peermv.solvers.descriptor import MAX_ITERATIONS
from peermv.solvers.monitor import CONVERGED
from peermv.solvers.pagerank import PageRankSpec
from peermv.solvers.state import ANSWER, State


@dataclass(frozen=True)
class PageRankResult:
    """The ranks, which add up to 1, and how they were reached."""

    ranks: Array
    converged: bool
    iterations: int
    reason: str
    residual: float  # the 1-norm of what one more iteration would change


@dataclass(frozen=True)
class _Ranks:
    """Ranks with their true residual."""

    ranks: Array
    residual: float


async def pagerank(
    runner: Runner, *, damping: float = 0.85, rtol: float = 1e-10, maxiter: int | None = None
) -> PageRankResult:
    """A[i, j] is the weight of a link from i to j. The ranks' error is below rtol ÷ (1 − damping) in all."""
    summary = runner.summary
    rows = require_square(summary, "PageRank")
    damping, rtol = nonnegative_number("damping", damping, below=1.0), nonnegative_number("rtol", rtol)
    # Each iteration shrinks the change by the damping at least.
    halving = math.ceil(math.log(0.5) / math.log(max(damping, 0.5)))
    spec = PageRankSpec(
        damping=damping,
        rtol=PEERS_SHARE * rtol,
        last_iteration=MAX_ITERATIONS if maxiter is None else iteration_limit(maxiter, rows, least=1),
        patience=min(4 * halving + 10, MAX_ITERATIONS),
    )
    runs = CheckedRuns(runner, spec.last_iteration)
    share = await runs.compute(2, lambda: _link_shares(summary))

    def check(state: State) -> _Ranks:
        scratch = summary.scratch
        reached = state[ANSWER] if ANSWER in state else scratch.full(rows, 1.0)
        total = sum(each_stretch(np.sum, reached))
        ranks = scratch.computed(lambda part: part / total, reached)
        followed = summary.adjoint_product(scratch.computed(np.multiply, ranks, share))
        jumped = (1 - damping * sum(each_stretch(np.sum, followed))) / rows
        changes = each_stretch(lambda new, old: np.abs(damping * new + jumped - old).sum(), followed, ranks)
        return _Ranks(ranks, float(sum(changes)))

    answer, cause = await runs.run(RunOrder("pagerank", spec, {"share": share}), {}, check, rtol, products=3)
    if cause == UNCONFIRMED and runs.may_go_on:  # rounding alone may have made the difference
        tighter = RunOrder("pagerank", replace(spec, rtol=rtol / 4), {"share": share})
        answer, cause = await runs.run(tighter, {}, check, rtol, products=3)
    return PageRankResult(
        answer.ranks, cause == CONVERGED, runs.iterations, runs.reason(cause), answer.residual
    )


def _link_shares(summary: MatrixSummary) -> Array:
    """1 over each row's sum, and 0 for a row without links."""
    if summary.dtype.kind == "c":
        raise InputError("PageRank needs real weights of links, and this matrix is complex.")
    if not summary.nonnegative:
        raise InputError("PageRank needs weights of at least 0, and this matrix has negative entries.")
    totals = summary.product(summary.scratch.full(summary.rows, 1.0))
    if any(each_stretch(lambda part: part.max() > 1e290 or (part[part > 0] < 1e-300).any(), totals)):
        raise InputError("The weights of some node's links are too near the limits of doubles. Scale them.")
    return summary.scratch.computed(lambda part: np.where(part > 0, 1 / part, 0.0), totals)
