"""Rows whose huge diagonal holds an unknown at zero, which would swamp every Krylov vector."""

import numpy as np

from peermv.arrays import Array
from peermv.drivers.eigen.mass import Mass
from peermv.drivers.eigen.pairs import Product
from peermv.matrices.summary import MatrixSummary
from peermv.solvers.ritz import Which

_PENALTY = 1e5  # times a bound on the wanted values
_RIGID = 1e8
_FIRM = 1e9  # scaling a penalty down moves the residual by 1 ÷ (its ratio to that bound before × after)


class PenaltyRows:
    """Those at the unwanted end of the spectrum. A solver may scale them down or leave them out."""

    def __init__(self, summary: MatrixSummary, which: Which, count: int, mass: Mass | None = None) -> None:
        self._diagonal, self._mass = summary.diagonal, mass
        masses = mass.diagonal if mass else np.float64(1)
        magnitudes, diagonal = summary.row_magnitudes / masses, np.abs(summary.diagonal) / masses
        unwanted = {"smallest": 1, "largest": -1, "magnitude": 0}[which] * summary.diagonal.real / masses
        bound = (magnitudes - diagonal).max() + np.partition(diagonal, count - 1)[count - 1]
        self._held = unwanted / _PENALTY > bound
        self.free = ~self._held
        self.usual_size = float(np.median(summary.row_sizes[~self._held]))
        self.matrix_norm = float(magnitudes[~self._held].max()) or self.usual_size
        self.factors: Array | None = None  # that scale them down
        self.rigid = False  # whether leaving them out altogether is likely to do
        if self._held.any():
            self.factors = np.ones(summary.rows)
            penalties = diagonal[self._held]
            self.rigid = bool(penalties.min() / _RIGID > bound)
            scaled = np.maximum(2 * self.matrix_norm, _FIRM * (bound / penalties) * bound)
            self.factors[self._held] = np.minimum(1.0, scaled / penalties)

    def restored(self, values: Array, vectors: Array, multiply: Product) -> Array:
        """The eigenvectors, with exactly the tiny entries that these rows ask for."""
        if self.factors is None:
            return vectors
        vectors = np.where(self._held[:, None], 0, vectors)
        masses = self._mass.diagonal[self._held] if self._mass else 1.0
        for value, vector in zip(values, vectors.T, strict=True):
            for _ in range(3):
                difference = multiply(vector) - value * (self._mass.matrix @ vector if self._mass else vector)
                vector[self._held] -= difference[self._held] / (self._diagonal[self._held] - value * masses)
        return vectors
