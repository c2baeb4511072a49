"""One fragment's share of a preconditioner, built from its diagonal block."""

from typing import Protocol

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike

from peermv.arrays import Array, Csr
from peermv.errors import require_choice
from peermv.kernels.cost import vector_seconds
from peermv.solvers.blocks import (
    ExactFactors,
    IncompleteFactors,
    PreconditionerError,
    require_usable_diagonal,
)
from peermv.solvers.fill import fits_budget
from peermv.solvers.specs import PRECONDITIONERS

_SADDLE_SHIFT = 1e-6  # of each row's magnitude


class Preconditioner(Protocol):
    scaling: Array | None  # the inverse diagonal, if that is all there is to it
    cost_s: float  # of one `apply`
    build_cost_s: float
    nbytes: int

    def prepare(self, dtype: DTypeLike) -> None:
        """Compile what vectors of this type need."""

    def apply(self, r: Array, out: Array) -> None:
        """out = M⁻¹ r"""


class Diagonal:
    """Jacobi, or without a scaling the identity."""

    def __init__(self, rows: int, scaling: Array | None) -> None:
        self.scaling = scaling
        self.cost_s = vector_seconds(rows, 2 if scaling is None else 3)
        self.build_cost_s = 0.0 if scaling is None else 20e-6 + rows * 10e-9
        self.nbytes = 0 if scaling is None else scaling.nbytes

    def prepare(self, dtype: DTypeLike) -> None:
        """NumPy does all the work."""

    def apply(self, r: Array, out: Array) -> None:
        if self.scaling is None:
            out[:] = r
        else:
            np.multiply(r, self.scaling, out=out)


def build_preconditioner(name: str, block: Csr, *, symmetric: bool) -> Preconditioner:
    """With `symmetric`, the block is taken to be Hermitian, and the result is Hermitian and definite."""
    name = require_choice("preconditioner", name, PRECONDITIONERS)
    rows = block.shape[0]
    if name == "none":
        return Diagonal(rows, None)
    dtype = np.result_type(block.dtype, np.float64)
    if name == "jacobi":
        diagonal = block.diagonal().astype(dtype)
        require_usable_diagonal(diagonal, symmetric=symmetric)
        return Diagonal(rows, 1 / (diagonal.real if symmetric else diagonal))
    if rows == 0:
        return Diagonal(rows, None)
    block = block.astype(dtype, copy=True)
    block.sum_duplicates()
    block.eliminate_zeros()
    if symmetric:
        require_usable_diagonal(block.diagonal(), symmetric=True)
    if not fits_budget(block):
        return IncompleteFactors(block, symmetric=symmetric)
    try:
        return ExactFactors(block, symmetric=symmetric)
    except PreconditionerError:
        if block.diagonal().all() or not block.nnz:
            raise
    # A cut through a saddle-point system leaves singular blocks, and nearby ones precondition it well.
    magnitudes = abs(block).sum(axis=1)
    shift = scipy.sparse.diags_array(np.where(magnitudes, _SADDLE_SHIFT * magnitudes, magnitudes.mean()))
    return ExactFactors(Csr(block + shift), symmetric=False)
