"""The largest singular values' vectors, by Lanczos with thick restarts on G = AᴴA, or AAᴴ if that is smaller.

One Krylov space holds one vector for a repeated value, and G's rounding drowns values far below the largest.
So it works in rounds. Each starts at random, orthogonal to the vectors that earlier rounds have locked, and
the last shows that no copy of a value was missed. Two halos and one awaited sum an iteration, and one more
sum for each look at the small problem. A saved state is the one of the last restart.
"""

import math
from collections.abc import AsyncIterator
from typing import Annotated

import msgspec
import numpy as np

from peermv.arrays import EPSILON, Array
from peermv.linalg import Operator
from peermv.linalg.vectors import random_vector
from peermv.solvers.descriptor import Iterations, Positive, Seed, SolverDescriptor, Spec, Workspace
from peermv.solvers.gram import GramBasis
from peermv.solvers.monitor import CONVERGED, NOT_FINITE, Monitor
from peermv.solvers.state import ANSWER, State

LEAST_SPARE = 8  # vectors of a basis, beyond twice the wanted ones
_RANGE = 1e-4  # of a round's largest eigenvalue; smaller ones are left to a later round
_ZERO = 1e-13**2  # of G's largest
_CHANCE_OF_A_MISS = 1e-4
_LOOKS_A_BASIS = 10


class LanczosSpec(Spec, frozen=True, kw_only=True):
    """The result "x" has the vectors of A's shorter side as columns."""

    count: Annotated[int, msgspec.Meta(ge=1)]
    basis_size: Annotated[int, msgspec.Meta(ge=LEAST_SPARE)]
    tolerance: Positive  # of each residual, relative to its value. `rtol` would end the run with a round
    matrix_size: Positive  # the order of the largest entry
    shape: tuple[Iterations, Iterations]
    seed: Seed = 0


async def lanczos(A: Operator, state: State, *, M: object, spec: LanczosSpec) -> AsyncIterator[float]:
    search = _Rounds(A, state, spec)
    await search.start()
    while search.goes_on():
        await search.step()
        yield state.residual
    state.replace_with({ANSWER: search.basis.vectors[: len(search.locked)].T})


class _Rounds(Monitor):
    """The locked vectors, and then V with G V[:size] = V[:size + 1] T[:size + 1, :size]."""

    _spec: LanczosSpec
    _size: int
    _copy: Array  # the coordinates in V that a missed eigenvector would have
    _copy_value: float  # its eigenvalue

    def __init__(self, A: Operator, state: State, spec: LanczosSpec) -> None:
        super().__init__(state, spec)
        self._A, self._length = A, min(A.shape)
        self._capacity = min(spec.basis_size, self._length)
        self.basis = GramBasis(A, self._capacity + 1, spec.matrix_size, spec.tolerance / 50)
        self._T = np.zeros((self._capacity + 1, self._capacity + 1))
        self.locked: Array = np.array(state.get("locked", []))  # G's eigenvalues, descending
        self._round: int = state.get("round", 0)

    async def start(self) -> None:
        state, first = self.state, len(self.locked)
        if ANSWER in state and state[ANSWER].shape[1] < self._capacity:
            self.basis.vectors[: state[ANSWER].shape[1]] = state[ANSWER].T
            self._restart_from(*map(np.array, state["relation"]))
            return
        if first:
            self.basis.vectors[:first] = state[ANSWER].T[:first]
        await self._begin_round()

    async def step(self) -> None:
        T, first, last = self._T, len(self.locked), self._size
        alpha, beta = await self.basis.extend(first, T[last, :last])
        if not math.isfinite(alpha + beta):
            self.state.ending = NOT_FINITE
            return
        self._size = size = last + 1
        beta = 0.0 if first + size == self._length else beta
        T[last, last], T[size, last] = alpha, beta
        was_open, copy = self._may_miss_a_copy(), self._copy
        if was_open and beta:
            copy[size] = (self._copy_value * copy[last] - math.fsum(T[last, :size] * copy[:size])) / beta
        if (
            size % max(3, self._capacity // _LOOKS_A_BASIS) == 0
            or beta <= self._spec.tolerance * alpha
            or first + size == self._capacity
            or was_open != self._may_miss_a_copy()
            or self.iteration >= self._spec.last_iteration
        ):
            await self._look()

    def _may_miss_a_copy(self) -> bool:
        """An eigenvector's coordinates in V follow from its value, up to a factor: its share of the start.

        Their squares add up to at most 1. So once they have grown, that share is unbelievably small.
        """
        return math.fsum(self._copy**2) < self._length / _CHANCE_OF_A_MISS**2

    async def _look(self) -> None:
        spec, locked, size = self._spec, self.locked, self._size
        findings, ritz = np.zeros((2, size)), np.zeros((size, size))
        if self._A.communicator.rank == 0:  # other processors might round differently
            values, ritz = await self._A.processor.run(
                30e-6 + size**3 * 1e-9, np.linalg.eigh, self._T[:size, :size]
            )
            findings[:], ritz = (values[::-1].clip(0), ritz[-1, ::-1]), ritz.T[::-1]
        values, ends = await self._A.start_sum(findings)
        couplings = self._T[size, size - 1] * ends  # each Ritz vector's residual, along the next vector
        top = max(values[0], *locked[:1], 1e-300)
        ahead = np.searchsorted(-self._clearly_above(locked, top), -values, side="right") + np.arange(size)
        is_zero = values[0] <= _ZERO * top
        wanted = int(((ahead < spec.count) & (is_zero | (values >= _RANGE * values[0]))).sum())
        # A vector's error would drown the smaller values that are still to come.
        tolerance = spec.tolerance if len(locked) + wanted >= spec.count else EPSILON
        scales = np.maximum(values, 4 * EPSILON / tolerance * np.sqrt(values * top))
        residual = 0.0 if is_zero else float((np.abs(couplings) / scales)[: max(wanted, 1)].max())
        if not wanted and (residual <= tolerance or not self._may_miss_a_copy()):
            self.state.ending = CONVERGED
            return
        self.judge(max(residual, EPSILON) if wanted else self.state.residual)
        if (wanted and residual <= tolerance) or self.state.ending is not None:
            await self._lock(values[: spec.count if self.state.ending else wanted], ritz)
            if len(self.locked) == spec.count and residual <= tolerance and not self._doubtful_value():
                self.state.ending = CONVERGED
            elif self.state.ending is None:
                await self._begin_round()
        elif len(locked) + size == self._capacity:
            kept = max(wanted, 1) + (size - max(wanted, 1)) // 3
            ritz = await self._A.start_sum(ritz[:kept])
            await self.basis.recombine(len(locked), ritz, then=size)
            copy = [*(math.fsum(row * self._copy[:size]) for row in ritz), self._copy[size]]
            self._restart_from(values[:kept], couplings[:kept], np.array(copy))

    def _clearly_above(self, values: Array, top: float) -> Array:
        """From where on a value differs from these."""
        margins = 2 * max(self._spec.tolerance, 1e-13) * values + np.sqrt(_ZERO * top * values)
        return np.asarray(values + margins + _ZERO * top)

    def _doubtful_value(self) -> float:
        """The least locked value of which one more copy would change the result, or 0."""
        locked = self.locked
        if len(locked) < self._spec.count or len(locked) == self._length:
            return 0.0
        above = locked[locked > self._clearly_above(locked[-1:], locked[0])]
        return float(above[-1]) if len(above) else 0.0

    async def _lock(self, values: Array, ritz: Array) -> None:
        first, ritz = len(self.locked), await self._A.start_sum(ritz[: len(values)])
        choices = np.zeros((first + len(ritz), first + self._size))
        choices[:first, :first], choices[first:, first:] = np.eye(first), ritz
        values = np.concatenate([self.locked, values])
        best = np.argsort(-values, kind="stable")[: self._spec.count]
        await self.basis.recombine(0, choices[best])
        self.locked = values[best]

    async def _begin_round(self) -> None:
        first = len(self.locked)
        self._round += 1
        self.basis.vectors[first] = random_vector(self.basis.ids, self._spec.seed, self._round)
        await self.basis.orthonormalize(first, first)
        self.forget_progress()
        self._restart_from(np.zeros(0), np.zeros(0), np.ones(1))

    def _restart_from(self, values: Array, couplings: Array, copy: Array) -> None:
        """From Ritz vectors and the next vector, which are in the basis."""
        self._size = size = len(values)
        self._T[:] = 0  # of which only the lower half is used
        self._T[:size, :size], self._T[size, :size] = np.diag(values), couplings
        self._copy_value = self._doubtful_value()
        self._copy = np.pad(copy * bool(self._copy_value), (0, self._capacity - size))
        self.state.replace_with(
            {
                ANSWER: self.basis.vectors[: len(self.locked) + size + 1].T,
                "locked": self.locked.tolist(),
                "round": self._round,
                "relation": [values.tolist(), couplings.tolist(), copy.tolist()],
            }
        )


def _workspace(spec: LanczosSpec) -> Workspace:
    """The basis, and two checkpoints. Some peers hold more of the shorter side than their share."""
    size = min(spec.basis_size, *spec.shape)
    short = size + 2 * (spec.count + (size - spec.count) // 3) + 7
    share = min(1.0, 2 * min(spec.shape) / max(*spec.shape, 1))
    return Workspace(int(short * share) + 2, dense=8 * size**2, summed=size**2)


def _smaller(spec: LanczosSpec) -> LanczosSpec | None:
    size = max(2 * spec.count + LEAST_SPARE, spec.basis_size * 4 // 5)
    return msgspec.structs.replace(spec, basis_size=size) if size < spec.basis_size else None


DESCRIPTOR = SolverDescriptor("lanczos", lanczos, LanczosSpec, _workspace, smaller=_smaller)
