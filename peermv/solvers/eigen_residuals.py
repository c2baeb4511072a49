"""How an eigenpair's residual is measured, on the peers and by the submitter alike.

With D the sizes of the rows, rounding leaves about ε √Dᵢ ‖√D x‖ in row i of A x. Each row of the residual is
held against |λ|, or against its own rounding if that is more. So a zero eigenvalue converges, and a huge
diagonal entry excuses no other row.

With a mass matrix, xᴴ M x = 1, and |λ| gets a factor in row i: the less of ‖M x‖ and √Mᵢᵢ. The first gives
the usual relative residual. The second bounds the error of λ, whatever the units of the unknowns are.
"""

import numpy as np

from peermv.arrays import EPSILON, Array

RELATIVE_ROUNDING = 100 * EPSILON


def rounding_share(rtol: float) -> float:
    """The share of a row's size below which `rtol` times an eigenvalue is lost in rounding."""
    return RELATIVE_ROUNDING / max(rtol, RELATIVE_ROUNDING)


def length(vector: Array) -> float:
    return float(np.sqrt(np.vdot(vector, vector).real))


def row_scales(
    value: complex, weight: float, roots: Array, rtol: float, inertia: Array | float = 1.0
) -> Array:
    """What divides each row of a unit vector's residual.

    `roots` is √D, `weight` is ‖√D x‖, and `inertia` is the factor of |λ|.
    """
    share = rounding_share(rtol)
    scales: Array = roots * (share * weight)
    # Where huge entries cancel, λ itself is only known to about ε ‖√D x‖², and that shows in every row.
    np.maximum(scales, inertia * max(abs(value), share * weight**2 / 10), out=scales)
    return scales
