"""Extreme eigenpairs of any matrix, by Arnoldi with Krylov-Schur restarts (Stewart).

One halo and one sum an iteration, and one more sum for each look at the small problem. A real matrix stays in
real arithmetic even if a pair is complex. The result is Schur vectors, and a saved state holds their sum at
the last look. One start vector leads to one copy of each value, so further copies take further runs, which
stay orthogonal to the vectors that are locked.
"""

import importlib
import math
from collections.abc import AsyncIterator
from typing import Annotated

import msgspec
import numpy as np

from peermv.arrays import Array
from peermv.kernels.cost import dense_seconds
from peermv.linalg import Operator
from peermv.linalg.vectors import random_vector
from peermv.solvers.arnoldi import MAX_BASIS_SIZE, KrylovBasis
from peermv.solvers.descriptor import Iterations, Positive, SolverDescriptor, Workspace
from peermv.solvers.monitor import BREAKDOWN, NOT_FINITE, Monitor
from peermv.solvers.restarts import Damping, nearest_first, powered_subspace, schur_subspace
from peermv.solvers.ritz import VALUES, VECTORS, EigenSpec, merits, ranked
from peermv.solvers.state import Lazy, State
from peermv.solvers.unseen import KrylovPolynomial

START = "start"  # the name of the first vector in a state
MIN_BASIS_SIZE = 24  # a smaller one misses values

_LOOKS_A_BASIS = 8
_RIVAL_MARGIN = 0.1  # of a rival's distance from the last wanted value; its residual must be less
_RESUMED_NOISE = 1e-4  # gives back to a saved vector the directions of the rivals
_CHUNK_ROWS = 2048


class KrylovSchurSpec(EigenSpec, frozen=True, kw_only=True):
    """The optional input "row_factors" scales the matrix's rows, and "locked" has orthonormal columns."""

    basis_size: Annotated[int, msgspec.Meta(ge=MIN_BASIS_SIZE, le=MAX_BASIS_SIZE)] = 40  # over twice `count`
    least_scale: Positive  # a residual is relative to this, if the value is smaller
    rivals: Iterations = 0  # how many of the next values must be seen to stay behind
    targets: tuple[tuple[float, float], ...] = ()  # want the nearest value to each complex number instead
    floor: float | None = None  # want only values of this merit; if there is none, the run shows that
    locked: Annotated[int, msgspec.Meta(ge=0, le=MAX_BASIS_SIZE)] = 0  # columns of that input
    transposed: bool = False  # work on Aᵀ, whose vectors are the left ones


async def krylov_schur(
    A: Operator,
    state: State,
    *,
    M: object,
    spec: KrylovSchurSpec,
    row_factors: Array | None = None,
    locked: Array | None = None,
) -> AsyncIterator[float]:
    relation = _ArnoldiRelation(A, state, spec, row_factors)
    await relation.start(locked)
    while relation.goes_on():
        await relation.step()
        yield state.residual
    relation.finish()


class _ArnoldiRelation(Monitor):
    """One peer's rows of the basis, and the matrix projected on it."""

    _spec: KrylovSchurSpec

    def __init__(self, A: Operator, state: State, spec: KrylovSchurSpec, row_factors: Array | None) -> None:
        super().__init__(state, spec)
        self._A = A
        self._row_factors = row_factors
        self._leader = A.communicator.rank == 0
        self._dtype = np.dtype(np.complex128 if spec.is_complex else np.float64)
        self._room = A.shape[0] - spec.locked
        self._capacity = min(spec.basis_size, self._room)
        self._basis = KrylovBasis(A, spec.locked + self._capacity + 1, self._dtype)
        self._vectors = self._basis.vectors[spec.locked :]
        # A V[:size] = V[:size + 1] H[:size + 1, :size], for A ÷ ‖A‖ and apart from the locked vectors
        self._projected = np.zeros((self._capacity + 1, self._capacity), self._dtype)
        self._size = 0
        self._damping = Damping()
        self._polynomial = KrylovPolynomial(A.shape[0], _RESUMED_NOISE if START in state else 1.0)
        self._values: Array = np.zeros(1, np.complex128)
        self._weights: Array = np.ones((1, 1), self._dtype)  # each wanted vector, in terms of the basis

    async def start(self, locked: Array | None) -> None:
        state, spec, first = self.state, self._spec, self._vectors[0]
        if self._leader:
            await self._A.processor.run_slow(0.0, lambda: importlib.import_module("scipy.linalg"))
        if locked is not None:
            self._basis.vectors[: spec.locked] = locked.T
        if START not in state or spec.rivals or spec.locked:
            first[:] = random_vector(self._A.row_map.ids, spec.seed, spec.locked)
        if START in state:
            first *= _RESUMED_NOISE / self._A.shape[0] ** 0.5
            first += state[START]
        state[START] = Lazy(lambda: self._weights.sum(axis=0) @ self._vectors[: self._weights.shape[1]])
        await self._basis.orthonormalize(spec.locked)

    async def step(self) -> None:
        index, locked = self._size, self._spec.locked
        await self._multiply(index)
        column = (await self._basis.orthonormalize(locked + index + 1))[locked:]
        if not np.isfinite(column).all():
            self.state.ending = NOT_FINITE
            return
        self._projected[: index + 2, index] = column
        self._size += 1
        exhausted = column[-1] == 0 or self._size == self._room
        if exhausted:
            self._projected[self._size] = 0
        self._polynomial.scale(1 / np.abs(self._projected[index + 1, index]))
        must_look = exhausted or self._size == self._capacity or self.iteration >= self._spec.last_iteration
        if must_look or self._size % max(5, self._capacity // _LOOKS_A_BASIS) == 0:
            await self._look()
        if exhausted and self.state.ending is None:
            self.state.ending = BREAKDOWN

    def finish(self) -> None:
        vectors = self._vectors[: self._weights.shape[1]].T @ self._weights.T
        self.state.replace_with({VECTORS: vectors, VALUES: (self._values * self._spec.matrix_norm).tolist()})

    async def _multiply(self, index: int) -> None:
        vector, image = self._vectors[index : index + 2]
        if self._spec.transposed:
            np.conjugate(await self._A.multiply_adjoint(vector.conj(), image), out=image)
        else:
            await self._A.multiply(vector, image)
        if self._row_factors is not None:
            image *= self._row_factors
        image *= 1 / self._spec.matrix_norm

    async def _look(self) -> None:
        """Solve the small problem, and restart if the basis is full."""
        spec, size = self._spec, self._size
        restart = size == self._capacity < self._room
        # The residual and the values, then the wanted vectors, then the basis after a restart.
        end = 1 + min(spec.count + 1, size)
        findings = np.zeros((end + restart * (size // 2 + 2), 1 + size), np.complex128)
        if self._leader:
            await self._A.processor.run(50e-6 + size**3 * 5e-9, self._examine, end, findings)
        findings = await self._A.start_sum(findings)
        rows = findings if spec.is_complex else findings.real
        self._weights, kept = (part[part.any(axis=1)] for part in (rows[1:end, :size], rows[end:]))
        self._values = findings[0, 1 : 1 + len(self._weights)]
        self.judge(float(findings[0, 0].real))
        if restart and self.state.ending is None:
            cost_s = dense_seconds(len(self._A.row_map.ids), size, len(kept), self._dtype.itemsize)
            await self._A.processor.run(cost_s, self._restart, kept)

    @np.errstate(all="ignore")
    def _examine(self, end: int, findings: Array) -> None:
        spec, size = self._spec, self._size
        square, last_row = self._projected[:size, :size], self._projected[size, :size]
        values, vectors = np.linalg.eig(square)
        order = self._ranked(values)
        values, norms = values[order], np.abs(last_row @ vectors)[order]
        merit, floor = merits(values, spec.which), -math.inf if spec.floor is None else spec.floor
        count = min(spec.count, int((merit >= floor / spec.matrix_norm).sum()))
        weights, wanted, _ = schur_subspace(square, self._ranked, max(count, 1))
        if count:
            scales = np.maximum(np.abs(values), spec.least_scale / spec.matrix_norm)
            # The first value to converge need not be the most extreme, so its rivals must settle behind it.
            leads = _RIVAL_MARGIN * (merit[count - 1] - merit) / max(spec.rtol, 1e-300)
            unsettled = (norms / np.maximum(scales, leads))[count : count + spec.rivals].max(initial=0)
            findings[0, 0] = max(np.linalg.norm(weights @ last_row) / scales[:count].min(), unsettled)
        else:
            findings[0, 0] = spec.rtol * self._polynomial.doubt(values, spec.which, floor / spec.matrix_norm)
        findings[0, 1 : 1 + len(wanted)] = wanted
        findings[1 : min(1 + len(weights), end), :size] = weights[: end - 1]
        if len(findings) > end:
            kept = self._next_basis(values[max(count - 1, 0)])
            findings[end : end + len(kept)] = kept

    def _ranked(self, values: Array) -> Array:
        if not self._spec.targets:
            return ranked(values, self._spec.which)
        return nearest_first(values, np.array(self._spec.targets) @ [1, 1j] / self._spec.matrix_norm)

    def _next_basis(self, last_wanted: complex) -> Array:
        """As combinations of the present one, in rows. The last is the vector to multiply next."""
        spec, size = self._spec, self._size
        kept, _, shifts = schur_subspace(self._projected[:size], self._ranked, size // 2)
        kept, following = kept[: size // 2 + 1], np.eye(size + 1)[size]
        if spec.which == "magnitude" and not spec.targets and not self._damping.admit(shifts, last_wanted):
            kept, following = powered_subspace(self._projected)
            shifts = np.zeros(size - len(kept))
            self._polynomial.scale(np.abs(following[size]))
        self._polynomial.add_shifts(shifts)
        return np.vstack([np.pad(kept, ((0, 0), (0, 1))), following])

    def _restart(self, basis: Array) -> None:
        vectors, count = self._vectors, len(basis) - 1
        for start in range(0, vectors.shape[1], _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            vectors[: count + 1, rows] = basis @ vectors[:, rows]
        self._basis.forget_errors()
        kept = basis[:count, :-1]
        projected = basis.conj() @ self._projected @ kept.T
        self._projected[:] = 0
        self._projected[: count + 1, :count] = projected
        self._weights = self._weights @ kept.conj().T
        self._size = count


def _workspace(spec: KrylovSchurSpec) -> Workspace:
    """The basis, the locked vectors as an input and within it, a result, its copies, and temporaries."""
    return Workspace(
        spec.basis_size + 2 * spec.locked + 4 * spec.count + 8,
        dense=20 * spec.basis_size**2 + 2 * (spec.basis_size + spec.locked) * spec.locked,
        summed=2 * spec.basis_size**2,
    )


def _smaller(spec: KrylovSchurSpec) -> KrylovSchurSpec | None:
    least = MIN_BASIS_SIZE + 2 * (spec.count - 1)
    if spec.basis_size <= least:
        return None
    return msgspec.structs.replace(spec, basis_size=max(least, spec.basis_size * 4 // 5))


DESCRIPTOR = SolverDescriptor("krylov_schur", krylov_schur, KrylovSchurSpec, _workspace, smaller=_smaller)
