"""What the solvers of A x = b share: the start, the stopping rule and the best x so far.

They stop when their own estimate of ‖b − A x‖ ÷ ‖b‖ meets `rtol`. The driver then checks the true one.
"""

import math
from abc import ABC, abstractmethod

import numpy as np

from peermv.arrays import Array
from peermv.solvers.progress import CONVERGED, DIVERGENCE, MAXITER, NOT_FINITE, Progress
from peermv.solvers.space import Space, State
from peermv.solvers.specs import ANSWER, Linear
from peermv.solvers.vectors import zero_vectors

# CG's residual grows by at most the root of the condition number, and no method recovers from more.
MAX_GROWTH = 1e8
CHEAP_COPY_ROWS = 50_000


class LinearSolver(Progress, ABC):
    _x: Array

    def __init__(self, spec: Linear, space: Space, b: Array) -> None:
        super().__init__(spec)
        self._space = space
        self._b = b
        self._b_scale = spec.b_scale
        self._b_norm = spec.b_norm
        self._x, self._best_x = self._vectors(2)
        self._best_residual = math.inf
        # A long x is copied only when the residual has halved: some thirty times in a solve.
        self._worth_keeping = 1.0 if space.size <= CHEAP_COPY_ROWS else 0.5

    @abstractmethod
    async def _begin(self, saved: dict[str, Array]) -> None: ...

    @abstractmethod
    async def _advance(self) -> None: ...

    @abstractmethod
    def _unfinished(self) -> dict[str, Array]:
        """The vectors that a resumed solver can't recompute."""

    async def start(self, state: State) -> None:
        self.iteration = state.iteration
        if ANSWER in state.vectors:
            self._x[:] = state.vectors[ANSWER]
        with np.errstate(all="ignore"):
            await self._begin(state.vectors)
        self._fall_back_if_ended()

    async def step(self) -> None:
        self.iteration += 1
        with np.errstate(all="ignore"):
            await self._advance()
        self._fall_back_if_ended()

    def state(self) -> State:
        vectors = {ANSWER: self._x} if self.ending else self._unfinished()
        return State(vectors=vectors, iteration=self.iteration)

    def _vectors(self, count: int) -> Array:
        return zero_vectors(count, len(self._b), self._b.dtype)

    async def _true_residual(self, out: Array, *, x_is_zero: bool = False) -> None:
        if x_is_zero:
            out[:] = self._b
        else:
            await self._space.multiply(self._x, out)
            np.subtract(self._b, out, out=out)
        out *= self._b_scale

    def _observe(self, squared_norm: float, *, x_is_whole: bool = True) -> None:
        """Take in ‖r‖² of this iteration."""
        residual = math.sqrt(abs(squared_norm)) / self._b_norm
        self._judge(residual)
        if residual < self._best_residual * self._worth_keeping and x_is_whole and self.ending != CONVERGED:
            self._best_residual = residual
            self._best_x[:] = self._x
        elif residual > self._best_residual * MAX_GROWTH and self.ending in (None, MAXITER):
            self.ending = DIVERGENCE

    def _fall_back_if_ended(self) -> None:
        if self.ending is None or self.ending == CONVERGED or math.isinf(self._best_residual):
            return
        if self.ending == NOT_FINITE or self._best_residual < self.residual:
            self._x, self.residual = self._best_x, self._best_residual
