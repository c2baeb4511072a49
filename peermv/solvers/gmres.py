"""Restarted GMRES (Saad and Schultz), preconditioned on the right: one halo and one sum an iteration.

A saved state holds the best x of the unfinished cycle, so resuming is one more restart.
"""

import math

import numpy as np

from peermv.arrays import Array
from peermv.solvers.arnoldi import KrylovBasis
from peermv.solvers.linear import LinearSolver
from peermv.solvers.progress import BREAKDOWN, CONVERGED, NOT_FINITE, STAGNATION
from peermv.solvers.space import Space
from peermv.solvers.specs import ANSWER, Gmres
from peermv.solvers.vectors import dense_seconds

_USELESS_CYCLE = 0.999  # the next cycle would start where this one did
_SINGULAR_PIVOT = 1e-15


class GeneralizedMinimalResidual(LinearSolver):
    def __init__(self, spec: Gmres, space: Space, b: Array) -> None:
        super().__init__(spec, space, b)
        self._restart = min(spec.restart, space.size)
        self._basis = KrylovBasis(space, self._restart + 1, b.dtype)
        # A diagonal M is applied again to the combination. Any other is costly, so its results are kept.
        self._scaling = 1 / spec.matrix_size if space.preconditioner == "none" else space.scaling
        self._preconditioned = self._vectors(self._restart if self._scaling is None else 1)

    async def _begin(self, saved: dict[str, Array]) -> None:
        await self._open_cycle(x_is_zero=ANSWER not in saved)

    async def _advance(self) -> None:
        space, vectors, index = self._space, self._basis.vectors, self._problem.columns
        if self._scaling is None:
            direction = self._preconditioned[index]
            await space.precondition(vectors[index], direction)
        else:
            direction = np.multiply(vectors[index], self._scaling, out=self._preconditioned[0])
        await space.multiply(direction, vectors[index + 1])
        column = await self._basis.orthonormalize(index + 1)
        if not np.isfinite(column).all():
            fault = NOT_FINITE
        else:
            fault = "" if self._problem.add_column(column) else BREAKDOWN
        self._judge(self._problem.residual_norm / self._b_norm)
        if fault or self.ending or self._problem.columns == self._restart:
            await self._close_cycle(fault)

    def _unfinished(self) -> dict[str, Array]:
        return {ANSWER: self._x + self._correction()}

    async def _open_cycle(self, *, x_is_zero: bool = False) -> None:
        await self._true_residual(self._basis.vectors[0], x_is_zero=x_is_zero)
        norm = float((await self._basis.orthonormalize(0))[0].real)
        self._problem = LeastSquares(norm, self._restart, self._b.dtype)
        self._observe(norm * norm)
        self._opening_residual = self.residual

    async def _close_cycle(self, fault: str) -> None:
        cost_s = dense_seconds(len(self._x), self._problem.columns, 1, self._x.itemsize)
        self._x += await self._space.compute(cost_s, self._correction)
        if self.ending == CONVERGED:
            return
        before, ending = self._opening_residual, self.ending
        await self._open_cycle()
        self.ending = self.ending or ending
        if self.ending is None and self.residual > _USELESS_CYCLE * before:
            self.ending = fault or STAGNATION

    @np.errstate(all="ignore")
    def _correction(self) -> Array:
        weights = self._problem.solution()
        correction: Array
        if self._scaling is None:
            correction = weights @ self._preconditioned[: len(weights)]
            correction /= self._b_scale
        else:
            correction = weights @ self._basis.vectors[: len(weights)]
            correction *= self._scaling / self._b_scale
        return correction


class LeastSquares:
    """min ‖β e₁ − H y‖ for a Hessenberg H that grows by columns, kept triangular by Givens rotations."""

    def __init__(self, beta: float, capacity: int, dtype: np.dtype[np.inexact]) -> None:
        self._triangle = np.zeros((capacity, capacity), dtype)
        self._target: list[complex] = [beta]
        self._rotations: list[tuple[complex, complex]] = []

    @property
    def columns(self) -> int:
        return len(self._rotations)

    @property
    def residual_norm(self) -> float:
        return abs(self._target[-1])

    def add_column(self, column: Array) -> bool:
        """Returns False, and leaves the column out, if it depends on the others."""
        index, entries = self.columns, column.tolist()
        for row, (cosine, sine) in enumerate(self._rotations):
            upper, lower = entries[row], entries[row + 1]
            entries[row] = cosine.conjugate() * upper + sine * lower
            entries[row + 1] = cosine * lower - sine * upper
        pivot = math.hypot(abs(entries[index]), abs(entries[index + 1]))
        if pivot <= _SINGULAR_PIVOT * np.abs(column).max():
            return False
        cosine, sine = entries[index] / pivot, entries[index + 1] / pivot  # the sine is real
        self._rotations.append((cosine, sine))
        self._triangle[: index + 1, index] = [*entries[:index], pivot]
        last = self._target[index]
        self._target[index:] = cosine.conjugate() * last, -sine * last
        return True

    def solution(self) -> Array:
        size = self.columns
        return np.linalg.solve(self._triangle[:size, :size], np.array(self._target[:size]))
