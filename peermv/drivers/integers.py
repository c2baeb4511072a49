"""Products of integers, which the peers compute in double precision, are exact or refused."""

import numpy as np

from peermv.arrays import Array
from peermv.errors import InputError
from peermv.matrices.summary import MatrixSummary

EXACT_BELOW = 2.0**53


@np.errstate(over="ignore", invalid="ignore")
def require_exact(summary: MatrixSummary, x: Array, count: int = 1, *, transposed: bool = False) -> None:
    """For `count` products of a matrix of integers with `x`, if that holds integers too."""
    if x.dtype.kind not in "biu" or not x.size:
        return
    bound = np.abs(x, dtype=np.float64)
    if bound.max() * np.float64(max(1.0, summary.absolute_norm(transposed))) ** count < EXACT_BELOW:
        return
    for _ in range(count):
        bound = summary.absolute_product(bound, transposed)
        if not bound.max() < EXACT_BELOW:
            break
    if not bound.max() < EXACT_BELOW:
        raise InputError(
            "This product of integers may pass 2**53, beyond which the peers' doubles lose digits. "
            "If a rounded result will do, give the vector as floats."
        )
