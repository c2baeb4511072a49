"""Predicted seconds of a linear solve that takes a given number of iterations."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from peermv.arrays import Array
from peermv.errors import InputError, require_choice
from peermv.kernels.cost import product_seconds, vector_seconds
from peermv.links import Network
from peermv.partitioning import Partition
from peermv.planning.cost_model import EXCHANGES, CostModel, cut_seconds, steady_seconds
from peermv.planning.layout import count_layout


@dataclass(frozen=True)
class _Iteration:
    products: int  # each with one use of the preconditioner
    sums: int
    passes: float  # over a vector
    overlapped: bool = False  # the sum travels during the product


_ITERATIONS = {
    "cg": _Iteration(products=1, sums=2, passes=12),
    "pipecg": _Iteration(products=1, sums=1, passes=22, overlapped=True),
    "bicgstab": _Iteration(products=2, sums=3, passes=26),
    "gmres": _Iteration(products=1, sums=2, passes=100),
}
_PRECONDITIONERS = ("none", "jacobi", "block")
_BLOCK_FILL = 7  # entries of a block's factors, for each of its own
_FACTOR_PRODUCTS = 40  # factoring costs as much as so many uses of the factors


@dataclass(frozen=True)
class SolvePrediction:
    setup_s: float  # partitioning and distribution
    solve_s: float  # from sending b to holding x
    iteration_s: float


def predict_solve(
    partition: Partition,
    network: Network,
    iterations: int,
    *,
    solver: str = "cg",
    preconditioner: str = "jacobi",
    exchange: str = "direct",
    holders: Sequence[int] | None = None,
    itemsize: int = 8,
) -> SolvePrediction:
    """What a solve costs. How many iterations it takes is the caller's to know: the model can't tell."""
    solver = require_choice("solver", solver, _ITERATIONS)
    preconditioner = require_choice("preconditioner", preconditioner, _PRECONDITIONERS)
    exchange = require_choice("exchange", exchange, EXCHANGES)
    if iterations < 0:
        raise InputError(f"The number of iterations can't be negative, but is {iterations}.")
    model = CostModel(count_layout(partition, holders, itemsize), network)
    step_s = iteration_seconds(model, solver, preconditioner, exchange)
    layout = model.layout
    factor_s = _FACTOR_PRODUCTS * _precondition_s(model, preconditioner)
    vector_bytes = layout.rows * layout.vector_itemsize if exchange == "direct" else 0
    around_s = model.links.round_trip(vector_bytes, factor_s, vector_bytes)
    # The first residual and the last, true one each take about an iteration.
    solve_s = around_s + (iterations + 2) * step_s
    return SolvePrediction(cut_seconds(partition, network) + model.distribute_s(), solve_s, step_s)


def iteration_seconds(model: CostModel, solver: str, preconditioner: str, exchange: str) -> float:
    shape, layout = _ITERATIONS[solver], model.layout
    size = layout.vector_itemsize
    if exchange != "direct":  # the solver runs on the submitter, and its sums cross no link
        product_s = model.product_s(exchange)
        if preconditioner == "block":
            vector_bytes = layout.rows * size
            product_s += model.links.round_trip(vector_bytes, _precondition_s(model, "block"), vector_bytes)
        vectors_s = vector_seconds(int(layout.rows.sum()), shape.passes, size) / model.links.speed[-1]
        return shape.products * product_s + float(vectors_s)

    vectors_s = model.each(lambda rows, _: vector_seconds(rows, shape.passes, size)) / model.speed
    precondition_s = _precondition_s(model, preconditioner) / model.speed
    reduction = model.reduction
    busy_s = reduction.busy_s

    def in_turn(time_s: Array) -> Array:
        for _ in range(shape.products):
            time_s = model.multiply(time_s + precondition_s)
        for _ in range(shape.sums):
            time_s = reduction.finish_s(time_s + vectors_s / shape.sums)
        return time_s

    def overlapped(time_s: Array) -> Array:
        multiplied_s = model.multiply(time_s + busy_s / 2 + precondition_s) + busy_s / 2
        end: Array = np.maximum(multiplied_s, reduction.finish_s(time_s)) + vectors_s
        return end

    return steady_seconds(overlapped if shape.overlapped else in_turn, layout.count)


def _precondition_s(model: CostModel, preconditioner: str) -> Array:
    """Reference seconds of one use on each peer. Jacobi's is part of the vector passes."""
    if preconditioner != "block":
        return np.zeros(model.layout.count)
    return model.each(lambda rows, nnz: product_seconds(4 * rows, _BLOCK_FILL * nnz, model.layout.itemsize))
