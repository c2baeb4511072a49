"""What the choice and the scaling of a solver need to know of a square matrix."""

import math
from functools import cached_property

import numpy as np

from peermv.arrays import Array, Csr

_ASYMMETRY = 1e-13  # of a row's magnitude; assembling a symmetric matrix leaves about this much
_MAX_EXPONENT = 1000


def power_of_two(value: float) -> float:
    """A power of two near `value`, whose inverse is in range too. Scaling by it rounds nothing."""
    return math.ldexp(1.0, max(-_MAX_EXPONENT, min(_MAX_EXPONENT, math.frexp(value)[1] - 1)))


def largest_part(values: Array) -> float:
    """The greatest magnitude among the real and imaginary parts."""
    parts = np.ascontiguousarray(values).view(values.real.dtype)
    return float(max(parts.max(initial=0), -parts.min(initial=0)))


class MatrixTraits:
    """Each is worked out on first use, in about the time of a few products."""

    def __init__(self, matrix: Csr) -> None:
        self.matrix = matrix
        self.rows = matrix.shape[0]
        self.dtype = np.result_type(matrix.dtype, np.float64)

    @cached_property
    def size(self) -> float:
        """The order of the largest entry."""
        return power_of_two(largest_part(self.matrix.data))

    @cached_property
    def row_magnitudes(self) -> Array:
        """Each row's sum of absolute values."""
        magnitudes: Array = self.absolute() @ np.ones(self.rows)
        return magnitudes

    @cached_property
    def hermitian(self) -> bool:
        """Compares A v with Aᴴ v for a random v, which costs less than transposing."""
        probe = np.random.default_rng(0).uniform(0.1, 1.0, self.rows)
        with np.errstate(all="ignore"):
            difference = np.abs(self.matrix @ probe - (probe @ self.matrix).conj())
            return bool((difference <= _ASYMMETRY * self.row_magnitudes).all())

    @cached_property
    def diagonal(self) -> Array:
        return self.matrix.diagonal()

    @cached_property
    def maybe_definite(self) -> bool:
        """Hermitian with a diagonal of one sign. Only solving tells whether it is really definite."""
        return bool((self.diagonal.real > 0).all() or (self.diagonal.real < 0).all()) and self.hermitian

    @cached_property
    def jacobi_helps(self) -> bool:
        """It exists, and is more than a constant factor."""
        return bool(self.diagonal.all() and (self.diagonal != self.diagonal[0]).any())

    @cached_property
    def bandwidth(self) -> int:
        indptr, indices = self.matrix.indptr, self.matrix.indices
        rows = np.flatnonzero(np.diff(indptr))
        reach = np.maximum(rows - indices[indptr[rows]], indices[indptr[rows + 1] - 1] - rows)
        return int(reach.max(initial=0))

    def absolute(self) -> Csr:
        matrix = self.matrix
        return Csr((np.abs(matrix.data), matrix.indices, matrix.indptr), shape=matrix.shape)
