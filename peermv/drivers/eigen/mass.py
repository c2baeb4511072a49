"""The mass matrix of K x = λ M x, which must be Hermitian and positive definite."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import splu

from peermv.arrays import Array, Csr, csr_view
from peermv.errors import InputError
from peermv.matrices import as_csr
from peermv.matrices.row_source import RowsInMemory
from peermv.matrices.summary import MatrixSummary, power_of_two

CHECKING_PRODUCTS = 25  # with M, for a mesh's

_SINGULAR = 1e-14  # an eigenvalue, once the diagonal is scaled to 1
_MISSED = 1e-4  # about the chance of overlooking a negative eigenvalue
_NEEDS = "K x = λ M x needs a symmetric or Hermitian M that is positive definite"


@dataclass(frozen=True)
class Mass:
    """The user's M is `unit` times `matrix`, whose greatest entry is near 1."""

    matrix: Csr
    diagonal: Array
    unit: float


def as_mass_matrix(M: Any, rows: int) -> Csr:
    """It may share the arrays of `M`."""
    try:
        matrix = as_csr(M, copy=False)
    except InputError as error:
        raise InputError(f"M can't be a mass matrix. {str(error).replace('A[', 'M[')}") from None
    if matrix.shape != (rows, rows):
        raise InputError(
            f"M must be {rows:,} × {rows:,}, like K, and it is {matrix.shape[0]:,} × {matrix.shape[1]:,}."
        )
    return matrix


def checked_mass(matrix: Csr) -> Mass:
    """The Hermitian part of a matrix that is fit to be one."""
    diagonal = matrix.diagonal().real
    if (diagonal <= 0).any():
        row = int((diagonal <= 0).argmax())
        advice = " Give that unknown a small mass, or eliminate it." * bool(diagonal[row] == 0)
        raise InputError(f"{_NEEDS}, and M[{row}, {row}] (counting from 0) is {diagonal[row]:g}.{advice}")
    unit, dtype = power_of_two(float(diagonal.max())), np.result_type(matrix.dtype, np.float64)
    scaled = csr_view(np.divide(matrix.data, unit, dtype=dtype), matrix.indices, matrix.indptr, len(diagonal))
    if not scaled.data.all():  # a vector problem's often stores the zeros between the directions
        scaled = scaled.copy()
        scaled.eliminate_zeros()
    summary = MatrixSummary(RowsInMemory(scaled))
    if not summary.hermitian:
        if not summary.nearly_hermitian:
            raise InputError(f"{_NEEDS}, and this one isn't symmetric. Does it hold only one triangle?")
        scaled = as_csr((scaled + scaled.conj().T) / 2, copy=False)
    if scaled.nnz > len(diagonal):
        _require_definite(scaled)
    return Mass(scaled, scaled.diagonal().real, unit)


def _require_definite(matrix: Csr) -> None:
    """By CG from a random vector, which can't converge without meeting each eigenvalue that isn't positive.

    Scaled by its diagonal, a mass matrix needs a few dozen steps however fine its mesh is. One that is still
    undecided at the end is factored.
    """
    rows, scale = matrix.shape[0], matrix.diagonal().real ** -0.5
    residual = np.random.default_rng(0).standard_normal(rows).astype(matrix.dtype)
    direction, square = residual.copy(), np.vdot(residual, residual).real
    for _ in range(2000 + 20 * math.isqrt(rows)):
        image = scale * (matrix @ (scale * direction))
        curvature = np.vdot(direction, image).real
        if not (quotient := curvature / np.vdot(direction, direction).real) > _SINGULAR:
            fault = "is singular" if abs(quotient) <= _SINGULAR else "has a negative eigenvalue"
            raise InputError(f"{_NEEDS}, and this one {fault}.")
        residual -= square / curvature * image
        earlier, square = square, np.vdot(residual, residual).real
        if square < _MISSED**2:
            return
        direction *= square / earlier
        direction += residual
    scaling = scipy.sparse.diags_array(scale)
    if not _has_positive_pivots(scaling @ matrix @ scaling - _SINGULAR * scipy.sparse.eye_array(rows)):
        raise InputError(f"{_NEEDS}, and this one is singular or has a negative eigenvalue.")


def _has_positive_pivots(matrix: Csr) -> bool:
    """By Sylvester's law, pivots from the diagonal have the signs of the eigenvalues."""
    try:
        factors = splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    except RuntimeError:  # a pivot is zero
        return False
    return bool((factors.perm_r == factors.perm_c).all() and (factors.U.diagonal().real > 0).all())
