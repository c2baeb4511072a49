"""The cost model, and the choices that it makes for `auto`."""

from peermv.planning.cost_model import Prediction, predict
from peermv.planning.plan import Plan, partition, plan_fragments
from peermv.planning.reductions import best_sum_route, rank_order
from peermv.planning.solve_model import SolvePrediction, predict_solve
from peermv.planning.workload import expected_products, fragment_bytes

__all__ = [
    "Plan",
    "Prediction",
    "SolvePrediction",
    "best_sum_route",
    "expected_products",
    "fragment_bytes",
    "partition",
    "plan_fragments",
    "predict",
    "predict_solve",
    "rank_order",
]
