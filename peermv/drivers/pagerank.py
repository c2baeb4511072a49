"""PageRank on the peers. The submitter checks the ranks against its own matrix."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from peermv.arrays import Array
from peermv.checks import nonnegative_number
from peermv.coordinator.run_order import RunOrder
from peermv.drivers.arguments import iteration_limit, require_square, solver_vectors
from peermv.drivers.causes import UNCONFIRMED
from peermv.drivers.checked_runs import PEERS_SHARE, CheckedRuns
from peermv.drivers.runner import Runner
from peermv.errors import InputError
from peermv.matrices.summary import MatrixSummary
from peermv.scratch import Scratch, each_stretch, stretches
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
    runner: Runner,
    *,
    damping: float = 0.85,
    personalization: Any = None,
    rtol: float = 1e-10,
    maxiter: int | None = None,
) -> PageRankResult:
    """A[i, j] is the weight of a link from i to j. The ranks' error is below rtol ÷ (1 − damping) in all."""
    summary = runner.summary
    rows = require_square(summary, "PageRank")
    damping, rtol = nonnegative_number("damping", damping, below=1.0), nonnegative_number("rtol", rtol)
    aims = None if personalization is None else jump_chances(personalization, rows, summary.scratch)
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
    inputs = {"share": share} | ({} if aims is None else {"personalization": aims})

    def check(state: State) -> _Ranks:
        scratch = summary.scratch
        reached = state[ANSWER] if ANSWER in state else scratch.full(rows, 1.0)
        total = sum(each_stretch(np.sum, reached))
        ranks = scratch.computed(lambda part: part / total, reached)
        followed = summary.adjoint_product(scratch.computed(np.multiply, ranks, share))
        jumped = 1 - damping * sum(each_stretch(np.sum, followed))

        def change(new: Array, old: Array, chances: Array | float = 1 / rows) -> float:
            return float(np.abs(damping * new + jumped * chances - old).sum())

        changes = each_stretch(change, followed, ranks, *([] if aims is None else [aims]))
        return _Ranks(ranks, float(sum(changes)))

    answer, cause = await runs.run(RunOrder("pagerank", spec, inputs), {}, check, rtol, products=3)
    if cause == UNCONFIRMED and runs.may_go_on:  # rounding alone may have made the difference
        tighter = RunOrder("pagerank", replace(spec, rtol=rtol / 4), inputs)
        answer, cause = await runs.run(tighter, {}, check, rtol, products=3)
    return PageRankResult(
        answer.ranks, cause == CONVERGED, runs.iterations, runs.reason(cause), answer.residual
    )


def jump_chances(personalization: Any, rows: int, scratch: Scratch) -> Array:
    """The weights, checked and scaled to add up to 1."""
    weights = solver_vectors("personalization", as_weights(personalization, rows), rows, scratch)
    if weights.size != rows:
        raise InputError(f"personalization must be one vector, and its shape is {weights.shape}.")
    if weights.dtype.kind == "c":
        raise InputError("personalization must hold real weights, and it is complex.")
    weights = weights.reshape(rows)
    for part in stretches(rows):
        if len(negative := np.flatnonzero(weights[part] < 0)):
            row = part.start + negative[0]
            raise InputError(
                f"personalization has a negative weight, first in row {row:,} (counting from 0)."
            )
    if not (largest := max(each_stretch(np.max, weights))):
        raise InputError("personalization holds only zeros. Give some node a positive weight.")
    total = sum(each_stretch(lambda part: (part / largest).sum(), weights))
    return scratch.computed(lambda part: part / largest / total, weights)


def as_weights(personalization: Any, rows: int) -> Any:
    """A mapping from some rows to their weights becomes a vector."""
    if not isinstance(personalization, Mapping):
        return personalization
    weights = np.zeros(rows)
    for row, weight in personalization.items():
        if not (isinstance(row, int | np.integer) and 0 <= row < rows):
            raise InputError(
                f"The keys of personalization are rows from 0 to {rows - 1:,}, and {row!r} isn't one. "
                "For a graph's own nodes, give [weights.get(node, 0) for node in nodes]."
            )
        weights[int(row)] = nonnegative_number(f"personalization[{row}]", weight)
    return weights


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
