"""The submitter's product with the transpose, the conjugate or the adjoint, without making that matrix."""

import numpy as np

from peermv.arrays import Array
from peermv.matrices.flipped_rows import Flip
from peermv.matrices.summary import MatrixSummary


def flipped_product(summary: MatrixSummary, flip: Flip, x: Array) -> Array:
    multiply = summary.adjoint_product if flip.transposed else summary.product
    if summary.dtype.kind != "c" or flip.transposed == flip.conjugated:
        return multiply(x)
    conjugate = summary.scratch.computed
    return conjugate(np.conj, multiply(conjugate(np.conj, x)))
