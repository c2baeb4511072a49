"""Whether a slight asymmetry is rounding, or real and enough to move a value of the Hermitian part.

Rounding has random signs, so it has left the value uncertain by a random sum anyway. Weak convection, damping
or rotation acts alike in all rows, and on a fine grid that can outweigh the smallest values.
"""

import numpy as np

from peermv.arrays import Array
from peermv.drivers.eigen.pairs import norm
from peermv.matrices.summary import MatrixSummary

SKEWED = (
    "the matrix's slight asymmetry moves these values, which are those of (A + Aᴴ) ÷ 2. "
    "If it is only rounding, give that matrix instead"
)

_DEVIATIONS = 5  # that a random sum stays within
_DRIFT_PER_SQUARE = 4  # as for convection in the plane
_CLUSTER_STEPS = 5
_CLUSTER_WIDTH = 10  # in couplings
_DRIFT_OF_ROUNDING = 0.1  # of the random sum; that of real rounding is far less


def hermitian_product(summary: MatrixSummary, x: Array) -> Array:
    return np.asarray((summary.product(x) + summary.adjoint_product(x)) / 2)


def skew_product(summary: MatrixSummary, x: Array) -> Array:
    return np.asarray((summary.product(x) - summary.adjoint_product(x)) / 2)


def shift_beyond_rounding(summary: MatrixSummary, value: float, vector: Array) -> float:
    """An estimate of how far the skew part moves a pair's value, less what rounding would explain."""
    skew = skew_product(summary, vector)
    random_sum = norm(vector * skew)
    along = np.vdot(vector, skew)
    across = skew - along * vector
    direct = float(abs(along))
    if coupling := norm(across):  # to a second vector, which counts the more the closer its own value is
        across /= coupling
        gap = abs(np.vdot(across, hermitian_product(summary, across)) - value)
        direct += coupling * (coupling / max(gap, coupling))
    # Convection nearly cancels on a smooth vector, so a rough one shows its strength.
    rough = vector * np.random.default_rng(0).choice([-1.0, 1.0], len(vector))
    drift = _DRIFT_PER_SQUARE * norm(skew_product(summary, rough) / np.sqrt(summary.row_sizes)) ** 2
    return float(max(direct - _DEVIATIONS * random_sum, drift - _DRIFT_OF_ROUNDING * random_sum, 0.0))


def shift_within_cluster(summary: MatrixSummary, value: float, vector: Array) -> float:
    """The strongest coupling along the skew part's path from a vector, while that stays among close values.

    There it acts in full, however little it does to the vector itself. Rounding leaves at the first step.
    But a chain hides its coupling only by a factor of its length, so what lies behind a fainter link, such as
    the rounding of a penalty that the vector hardly moves, doesn't count.
    """
    skew, shift = skew_product(summary, vector), 0.0
    weights = np.sqrt(summary.row_sizes)
    reach = len(vector) * norm(vector * weights) * norm(skew / weights)
    for _ in range(_CLUSTER_STEPS):
        if not (length := norm(skew)):
            break
        vector = skew / length
        skew = skew_product(summary, vector)
        if norm(hermitian_product(summary, vector) - value * vector) > _CLUSTER_WIDTH * norm(skew):
            break
        shift = max(shift, norm(skew))
    return min(shift, reach)
