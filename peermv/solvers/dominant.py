"""The eigenpair of greatest magnitude of any matrix, by Arnoldi with Krylov-Schur restarts (Stewart).

One halo and one sum an iteration, and one more sum for each look at the small problem. A real matrix stays in
real arithmetic even if the pair is complex. A saved state holds the best vector at the last look.
"""

import importlib
from typing import Any

import numpy as np

from peermv.arrays import Array
from peermv.solvers.arnoldi import KrylovBasis
from peermv.solvers.progress import BREAKDOWN, NOT_FINITE, Progress
from peermv.solvers.ritz import VALUES, VECTORS, ranked, relative_residuals
from peermv.solvers.space import Space, State
from peermv.solvers.specs import Dominant
from peermv.solvers.vectors import dense_seconds, is_leader, random_vector

BASIS_SIZE = 40
_KEPT_AT_RESTART = 16
_ITERATIONS_BETWEEN_LOOKS = 10


class DominantEigensolver(Progress):
    def __init__(self, spec: Dominant, space: Space) -> None:
        super().__init__(spec)
        self._spec = spec
        self._space = space
        self._leader = is_leader(space)
        self._dtype = np.dtype(np.complex128 if spec.is_complex else np.float64)
        self._capacity = min(BASIS_SIZE, space.size)
        self._basis = KrylovBasis(space, self._capacity + 1, self._dtype)
        # A V[:size] = V[:size + 1] H[:size + 1, :size], for A ÷ ‖A‖
        self._projected = np.zeros((self._capacity + 1, self._capacity), self._dtype)
        self._size = 0
        self._value = 0j
        self._weights = np.ones(1, np.complex128)  # the best vector, as a combination of the basis

    async def start(self, state: State) -> None:
        self.iteration = state.iteration
        if self._leader:
            await self._space.prepare(lambda: importlib.import_module("scipy.linalg"))
        if "start" in state.vectors:
            self._basis.vectors[0] = state.vectors["start"]
        else:
            self._basis.vectors[0] = random_vector(self._space.row_ids, self._spec.seed, 0)
        await self._basis.orthonormalize(0)

    async def step(self) -> None:
        vectors, index = self._basis.vectors, self._size
        self.iteration += 1
        await self._space.multiply(vectors[index], vectors[index + 1])
        vectors[index + 1] *= 1 / self._spec.matrix_norm
        column = await self._basis.orthonormalize(index + 1)
        if not np.isfinite(column).all():
            self.ending = NOT_FINITE
            return
        self._projected[: index + 2, index] = column
        self._size += 1
        exhausted = column[-1] == 0 or self._size == self._space.size
        must_look = exhausted or self._size == self._capacity or self.iteration >= self._spec.last_iteration
        if must_look or self._size % _ITERATIONS_BETWEEN_LOOKS == 0:
            await self._look()
        if exhausted and self.ending is None:
            self.ending = BREAKDOWN

    def state(self) -> State:
        basis = self._basis.vectors[: len(self._weights)]
        if self.ending is None:
            # The real part of a complex eigenvector still leads to its pair.
            weights = self._weights if self._spec.is_complex else self._weights.real
            return State(vectors={"start": weights @ basis}, iteration=self.iteration)
        vector = self._weights.real @ basis
        value: Array = np.array([self._value * self._spec.matrix_norm])
        if self._spec.is_complex or self._value.imag:
            vector = vector + 1j * (self._weights.imag @ basis)
        else:
            value = value.real.copy()
        return State(vectors={VECTORS: vector[:, None]}, scalars={VALUES: value}, iteration=self.iteration)

    async def _look(self) -> None:
        """Solve the small problem, and restart if the basis is full."""
        size = self._size
        restart = size == self._capacity < self._space.size
        findings = np.zeros((2 + size * restart, size), np.complex128)
        if self._leader:
            cost_s = 50e-6 + size**3 * 20e-9
            await self._space.compute(cost_s, _examine, self._projected[:size, :size], findings)
        findings = await self._space.start_sum(findings)
        self._value, self._weights = complex(findings[0, 0]), findings[1]
        norm = np.abs(self._projected[size : size + 1, :size] @ self._weights)
        self._judge(float(relative_residuals(norm, findings[0, :1])[0]))
        if restart and self.ending is None:
            subspace = findings[2:] if self._spec.is_complex else findings[2:].real
            kept = subspace[subspace.any(axis=1)]
            cost_s = dense_seconds(len(self._space.row_ids), size, len(kept), self._dtype.itemsize)
            await self._space.compute(cost_s, self._restart, kept)

    def _restart(self, kept: Array) -> None:
        vectors, size, count = self._basis.vectors, self._size, len(kept)
        vectors[:count] = kept @ vectors[:size]
        vectors[count] = vectors[size]
        self._basis.forget_errors()
        product = self._projected @ kept.T
        self._projected[:] = 0
        self._projected[:count, :count] = kept.conj() @ product[:size]
        self._projected[count, :count] = product[size]
        self._weights = kept.conj() @ self._weights
        self._size = count


def _examine(projected: Array, findings: Array) -> None:
    """Fill in the dominant value, its vector and, given rows for it, the invariant subspace to keep."""
    import scipy.linalg

    values, vectors = np.linalg.eig(projected)
    order = ranked(values, "magnitude")
    findings[0, 0], findings[1] = values[order[0]], vectors[:, order[0]]
    if len(findings) == 2:
        return
    # LAPACK moves a conjugate pair as one, and leaves a valid Schur form even if a swap fails.
    triangle, rotation = scipy.linalg.schur(projected)
    partners = np.append(np.abs(triangle.diagonal(-1) * triangle.diagonal(1)), 0.0)
    magnitudes = np.abs(triangle.diagonal()) ** 2 + partners + np.roll(partners, 1)
    selected = np.zeros(len(values), np.int32)
    selected[np.argsort(-magnitudes)[:_KEPT_AT_RESTART]] = 1
    reorder: Any = scipy.linalg.get_lapack_funcs("trsen", (triangle,))
    triangle, rotation, *_ = reorder(selected, triangle, rotation, job="N")
    count = _KEPT_AT_RESTART + (triangle[_KEPT_AT_RESTART, _KEPT_AT_RESTART - 1] != 0)
    findings[2 : 2 + count] = rotation[:, :count].T
