"""Proof that A x = b has no solution: a z with Aᴴ z = 0 to which b isn't orthogonal.

The usual ones are at hand: the constant of a Neumann problem or a graph, and a free body's motions.
"""

import math

import numpy as np

from peermv.arrays import EPSILON, Array
from peermv.drivers.residuals import ResidualCheck
from peermv.matrices.summary import MatrixSummary
from peermv.scratch import each_stretch

NO_SOLUTION = (
    "The matrix is singular to double precision, and b isn't in its range: "
    "no x has a residual under {:.2g}. Use lstsq for the x with the least residual, "
    "take the null vectors' part out of b, or fix an unknown for each. "
    "If huge penalties tie unknowns together, lower them: they round the other entries away."
)
IF_SINGULAR = "If the matrix is singular, lstsq gives the x with the least residual."
_ZERO = 16 * EPSILON  # of the magnitudes that cancel in an entry of Aᴴ z
_CLEAR_MISS = 100  # times rtol. If z were null only to rounding, x would be so large that A x rounds by more


@np.errstate(all="ignore")
def least_residual(summary: MatrixSummary, check: ResidualCheck, modes: Array | None, rtol: float) -> float:
    """A relative residual, well above `rtol`, that no x gets under. It is 0 if none is known."""
    for z in (summary.scratch.full(summary.rows, 1.0), *([] if modes is None else modes.T)):
        overlap = sum(each_stretch(lambda one, b: (one.conj() * (b * check.unit)).sum(), z, check.b))
        length = math.sqrt(sum(each_stretch(lambda one: np.square(np.abs(one)).sum(), z)))
        share = float(abs(overlap) / length / check.b_norm)
        if share > _CLEAR_MISS * max(rtol, EPSILON) and _is_null(summary, z):
            return share
    return 0.0


def _is_null(summary: MatrixSummary, z: Array) -> bool:
    image = summary.adjoint_product(z)
    sizes = z if all(each_stretch(lambda one: (one == 1).all(), z)) else np.abs(z)
    terms = summary.absolute_product(sizes.real, transposed=True)
    return all(
        each_stretch(lambda one, size: (np.abs(one) / size <= _ZERO).all(where=size > 0), image, terms)
    )
