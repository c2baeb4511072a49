"""Invariant subspaces on the submitter: locking Schur vectors, and taking eigenvectors from them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from peermv.arrays import EPSILON, Array
from peermv.drivers.eigen.arnoldi_runs import ArnoldiRuns, schur_vectors
from peermv.matrices.summary import MatrixSummary
from peermv.solvers.ritz import VALUES, Which, merits
from peermv.solvers.state import State


@dataclass(frozen=True)
class Locked:
    """Orthonormal columns that span an invariant subspace, and its values."""

    basis: Array
    values: Array
    residual: float = 0.0  # of the latest run's vectors, relative to the matrix's norm

    @classmethod
    def nothing(cls, summary: MatrixSummary) -> "Locked":
        return cls(np.zeros((summary.rows, 0), np.result_type(summary.dtype, float)), np.zeros(0, complex))

    def extended(
        self,
        arnoldi: ArnoldiRuns,
        state: State,
        *,
        which: Which = "largest",
        floor: float | None = None,
        transposed: bool = False,
    ) -> "Locked":
        """With the vectors of a run, unless their values are behind the `floor`."""
        unit, new = arnoldi.penalties.matrix_norm, schur_vectors(state, len(self.basis))
        basis = np.linalg.qr(np.hstack([self.basis, new])).Q
        new = basis[:, -new.shape[1] :]
        images = arnoldi.images(new, transposed=transposed) / unit
        projected, claimed = new.conj().T @ images, np.array(state.get(VALUES, [np.inf]))
        if floor is not None and (merits(claimed, which) < floor).all():
            # These vectors needn't have converged, but a faulty peer would still show in their values.
            return replace(self, residual=_beyond_rounding(abs(claimed.sum() / unit - projected.trace())))
        residual = float(np.linalg.norm(images - basis @ (basis.conj().T @ images))) / len(projected)
        values = np.concatenate([self.values, unit * np.linalg.eigvals(projected)])
        return Locked(basis, values, _beyond_rounding(residual))


def _beyond_rounding(residual: float) -> float:
    return max(residual - 1000 * EPSILON, 0.0)


def mixture(columns: Array, dtype: np.dtype[Any]) -> Array:
    """A unit vector that leads to all of them. Random weights keep any from cancelling."""
    if dtype.kind != "c" and np.iscomplexobj(columns):
        columns = np.hstack([columns.real, columns.imag])
    mixed = columns @ np.random.default_rng(0).uniform(1, 2, columns.shape[1])
    return np.asarray(mixed / (np.linalg.norm(mixed) or 1.0), np.result_type(dtype, float))


def eigenpairs(projected: Array, blur: Callable[[complex], float]) -> tuple[Array, Array]:
    """Values, and vectors as columns. Values within `blur` of each other count as copies, if they can.

    LAPACK's own vectors for copies follow the rounding errors, and may be all but parallel.
    """
    # The shift keeps LAPACK from balancing a row of rounding errors, which would spoil the vector of a zero.
    identity, shift = np.eye(len(projected)), 2 * np.abs(projected).max()
    values, vectors = (one.astype(complex) for one in np.linalg.eig(projected + shift * identity))
    values -= shift
    waiting = np.ones(len(values), bool)
    while waiting.any():
        value = values[waiting.argmax()]
        copies = waiting & (np.abs(values - value) <= blur(value))
        waiting &= ~copies
        if (count := int(copies.sum())) > 1:
            mean = values[copies].mean()
            mean = mean.real if np.isrealobj(projected) and abs(mean.imag) <= blur(value) / count else mean
            _, sizes, directions = np.linalg.svd(projected - mean * identity)
            if sizes[-count] <= blur(value):
                values[copies], vectors[:, copies] = mean, directions[-count:].conj().T
    return values, vectors
