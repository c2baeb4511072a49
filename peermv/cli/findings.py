"""What each job command prints beside the report, whether the job ran here or was detached."""

import math

import scipy.linalg

from peermv.arrays import Array
from peermv.errors import JobError
from peermv.matrices.long_vectors import first_row_not_finite
from peermv.scratch import each_stretch


def of_product(y: Array) -> dict[str, object]:
    if first_row_not_finite(y) is not None:
        raise JobError("The result overflows double precision. Scale the matrix or x, or lower --power.")
    return {"norm": math.hypot(*each_stretch(lambda part: scipy.linalg.norm(part.ravel()), y))}


def of_eigenpairs(values: Array, residuals: Array, errors: Array) -> dict[str, object]:
    """For people. JSON has them in the report."""
    return {
        "eigenvalues": ", ".join(f"{value:.8g}" for value in values),
        "residuals": ", ".join(f"{residual:.1e}" for residual in residuals),
        "estimated errors": ", ".join(f"{error:.1e}" for error in errors),
    }


def of_triplets(values: Array, residuals: Array) -> dict[str, object]:
    """For people. JSON has them in the report."""
    return {
        "singular values": ", ".join(f"{value:.8g}" for value in values),
        "residuals": ", ".join(f"{residual:.1e}" for residual in residuals),
    }
