"""Predicted seconds of a linear solve that takes a given number of iterations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from peermv.arrays import Array
from peermv.choices import EXCHANGES
from peermv.errors import InputError, require_choice
from peermv.kernels.cost import ROWS_THAT_REPAY_FUSING, product_seconds, vector_seconds
from peermv.linalg.sum_routes import ALL_TO_ALL
from peermv.links import LinkModel
from peermv.partitioning import Partition
from peermv.planning.arithmetic import probe_arithmetic
from peermv.planning.cost_model import CostModel, steady_seconds
from peermv.planning.grouping import default_holders
from peermv.planning.layout import count_layout
from peermv.planning.reductions import SUM_BYTES, Reduction
from peermv.planning.solve_times import longest_cycle
from peermv.planning.workload import cut_seconds
from peermv.preconditioners import preconditioner_named
from peermv.preconditioners.descriptor import Form, FragmentShape
from peermv.solvers import SOLVERS, solver_named

_REPLACEMENTS = 1.03  # a pipelined solver now and then recomputes its recurrences


@dataclass(frozen=True)
class SolvePrediction:
    """Predicted seconds."""

    setup_s: float  # partitioning and distribution
    solve_s: float  # from sending b to holding a checked x
    iteration_s: float


def predict_solve(
    partition: Partition,
    network: LinkModel,
    iterations: int,
    *,
    solver: str = "cg",
    preconditioner: str = "jacobi",
    exchange: str = "direct",
    holders: Sequence[int] | None = None,
    itemsize: int | None = None,
    products: int = 1000,
    connected: bool = False,
) -> SolvePrediction:
    """What a solve costs. How many iterations it takes is the caller's to know: the model can't tell.

    `products` is the number expected when the matrix was distributed, which decides its format.
    `connected` says that the peers have opened their connections to each other in an earlier call.
    """
    cost = solver_named(require_choice("solver", solver, SOLVERS)).cost
    exchange = require_choice("exchange", exchange, EXCHANGES)
    if iterations < 0:
        raise InputError(f"The number of iterations can't be negative, but is {iterations}.")
    holders = default_holders(partition, network) if holders is None else holders
    layout = count_layout(partition, holders, itemsize)
    model = CostModel(layout, network, probe_arithmetic(partition, products))
    rows, nnz = partition.source.shape[0], int(layout.nnz.sum())
    solver_rows = int(layout.rows.max()) if exchange == "direct" else rows
    basis = cost.keeps_basis * (
        1 + min(iterations, longest_cycle(rows, solver_rows, layout.vector_itemsize)) // 2
    )
    step_s = iteration_seconds(model, solver, preconditioner, exchange, basis)

    factoring_s = _preconditioner_seconds(model, preconditioner)[0]
    if exchange == "direct":
        vector_bytes = layout.rows * layout.vector_itemsize
        around_s = model.links.round_trip(
            vector_bytes, factoring_s, vector_bytes, new_out=connected or layout.generated, new_back=True
        )
        around_s += 0.0 if connected else model.connecting_s()
    else:
        around_s = float((factoring_s / model.speed).max())
    checking_s = product_seconds(rows, nnz, layout.itemsize) + vector_seconds(rows, 6, layout.vector_itemsize)
    opening_steps = 2 if cost.overlapped else 1 / cost.products  # the first residual
    solve_s = around_s + (opening_steps + iterations) * step_s + checking_s / network.submitter.speed
    setup_s = cut_seconds(partition) / network.submitter.speed + model.distribute_s()
    return SolvePrediction(setup_s, solve_s, step_s)


def iteration_seconds(
    model: CostModel, solver: str, preconditioner: str, exchange: str, basis: int = 0
) -> float:
    """`basis` is how many vectors GMRES holds, on average."""
    cost, layout, descriptor = solver_named(solver).cost, model.layout, preconditioner_named(preconditioner)
    size, applying_s = layout.vector_itemsize, _preconditioner_seconds(model, preconditioner)[1]

    def vector_work_s(rows: int, fused: bool) -> float:
        return cost.vector_seconds(rows, size, descriptor.form, basis, fused=fused)

    if exchange != "direct":  # the solver runs on the submitter, and its sums cross no link
        product_s, rows = model.product_s(exchange), int(layout.rows.sum())
        if descriptor.form == Form.GENERAL:
            product_s += model.links.round_trip(layout.rows * size, applying_s, layout.rows * size)
        vectors_s = vector_work_s(rows, fused=rows >= ROWS_THAT_REPAY_FUSING)
        return cost.products * product_s + vectors_s / float(model.links.speed[-1])

    vectors_s = (
        model.each(lambda rows, _: vector_work_s(rows, model.arithmetic.fused) / cost.products) / model.speed
    )
    applying_s = applying_s / model.speed
    reduction = Reduction(model.links, model.reduction.route, SUM_BYTES + 2 * basis * size)

    def multiplied(time_s: Array) -> Array:
        for _ in range(1 + descriptor.exchanges):
            time_s = model.multiply(time_s)
        return time_s

    def in_turn(time_s: Array) -> Array:
        return reduction.finish_s(multiplied(time_s + vectors_s) + applying_s)

    def overlapped(time_s: Array) -> Array:
        # The sum's packets go first, on the same core and the same uplink as the halo's.
        multiplied_s = multiplied(time_s + np.maximum(reduction.sending_s, applying_s))
        end: Array = np.maximum(multiplied_s, reduction.finish_s(time_s)) + vectors_s
        return end

    if cost.overlapped:
        crossing_s = float((model.crossing_s + reduction.crossing_s).max())  # both need the sites' links
        step_s = max(steady_seconds(overlapped, layout.count), crossing_s)
        stalls = model.stalls(step_s) + reduction.stalls(step_s)
        return _REPLACEMENTS * (step_s + stalls.longest_s())
    step_s = steady_seconds(in_turn, layout.count)
    # A neighbour's part of the sum shows that its halo is missing, unless it goes up a tree instead.
    stalls = model.stalls(step_s / 2 if reduction.route == ALL_TO_ALL else math.inf) + reduction.stalls(
        step_s
    )
    return cost.products * (step_s + stalls.longest_s())


def _preconditioner_seconds(model: CostModel, name: str) -> tuple[Array, Array]:
    """Each peer's reference seconds to build the preconditioner, and to use it."""
    forecast, words = preconditioner_named(name).forecast, model.layout.vector_itemsize / 8
    return (
        model.each(lambda rows, nnz: forecast(FragmentShape(rows, nnz, words)).build_s),
        model.each(lambda rows, nnz: forecast(FragmentShape(rows, nnz, words)).apply_s),
    )
