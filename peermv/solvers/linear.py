"""What the solvers of A x = b share: the start, the stopping rule and the best x so far.

They stop when their own estimate of ‖b − A x‖ ÷ ‖b‖ meets `rtol`. A few huge rows can dominate both norms, so
it must then also do so with each row divided by its size. The driver checks both against the true residual.
"""

import math
from collections.abc import Callable
from typing import Annotated

import msgspec
import numpy as np

from peermv.arrays import EPSILON, Array
from peermv.kernels.cost import vector_seconds
from peermv.linalg import Operator
from peermv.linalg.vectors import zero_vectors
from peermv.solvers.arnoldi import MAX_BASIS_SIZE
from peermv.solvers.descriptor import Positive, Seed, Spec, Tolerance
from peermv.solvers.monitor import CONVERGED, DIVERGENCE, MAXITER, NOT_FINITE, Monitor
from peermv.solvers.state import ANSWER, State

# CG's residual grows by at most the root of the condition number, and no method recovers from more.
MAX_GROWTH = 1e8
CHEAP_COPY_ROWS = 50_000
SOLVED_ROW = 4 * EPSILON  # of b's entry; a smaller residual is only rounding
# Vectors that every solver holds: b, x, the best x, Jacobi's diagonal, the rows' weights, and temporaries.
SHARED_VECTORS = 7
_WEIGHED_AT_ONCE = 8192  # rows, which spares a copy of the residual
_ITERATIONS_A_WEIGHING = 16  # a weighing takes one more sum, so they grow rarer as they fail


class LinearSpec(Spec, frozen=True, kw_only=True):
    """For A x = b. The input is "b", and a state without "x" starts from zero."""

    b_norm: Positive  # of the scaled b
    b_scale: Positive = 1.0  # multiplies b and the residuals, but not x, so that their squares stay in range
    least_row: Tolerance = 0.0  # a row's weight is this over its size; 0 if the rows are all alike
    weighted_b_norm: Positive = 1.0  # of the scaled b, with those weights
    matrix_size: Positive = 1.0  # the order of the matrix's largest entry
    restart: Annotated[int, msgspec.Meta(ge=1, le=MAX_BASIS_SIZE)] = 100  # for a solver that keeps a basis
    seed: Seed = 0


def row_weights(magnitudes: Array, least_row: float, out: Array | None = None) -> Array:
    weights: Array = np.maximum(magnitudes, least_row, out=out)
    np.divide(least_row, weights, out=weights)
    return weights


class LinearSystem(Monitor):
    """One peer's rows of x and b. Residuals are scaled by `spec.b_scale`, so a step of x is divided by it."""

    _spec: LinearSpec

    def __init__(self, A: Operator, state: State, b: Array, spec: LinearSpec) -> None:
        super().__init__(state, spec)
        self._A, self._b = A, b
        self.x, self._best_x = self.vectors(2)
        self._is_at_zero = ANSWER not in state
        if not self._is_at_zero:
            self.x[:] = state[ANSWER]
        state[ANSWER] = self.x
        self._best_residual = math.inf
        # A long x is copied only when the residual has halved: some thirty times in a solve.
        self._worth_keeping = 1.0 if A.shape[0] <= CHEAP_COPY_ROWS else 0.5
        self._weights: Array | None = None
        self._weighted = 0.0
        self._first_weighing = self._weighed_at = self._next_weighing = 0

    def vectors(self, count: int) -> Array:
        return zero_vectors(count, len(self._b), self._b.dtype)

    async def residual(self, out: Array) -> None:
        """out = b − A x, scaled."""
        if self._is_at_zero:
            out[:], self._is_at_zero = self._b, False
        else:
            np.subtract(self._b, await self._A.multiply(self.x, out), out=out)
            if self._spec.least_row:  # a huge row's rounding would hide all the others
                out[np.abs(out) <= SOLVED_ROW * np.abs(self._b)] = 0
        out *= self._spec.b_scale

    async def observe(
        self, squared_norm: float, r: Array | Callable[[], Array], *, x_is_whole: bool = True
    ) -> None:
        """Take in this iteration's residual `r` and its ‖r‖², and set the state's ending if it is time."""
        spec, state = self._spec, self.state
        residual = math.sqrt(abs(squared_norm)) / spec.b_norm
        if spec.least_row and residual <= spec.rtol and self.iteration >= self._next_weighing:
            await self._weigh(r)
        if self._weighted > residual:
            residual = self._weighted
            x_is_whole = x_is_whole and self.iteration == self._weighed_at
        self.judge(residual)
        if residual < self._best_residual * self._worth_keeping and x_is_whole and state.ending != CONVERGED:
            self._best_residual = residual
            self._best_x[:] = self.x
        elif residual > self._best_residual * MAX_GROWTH and state.ending in (None, MAXITER):
            state.ending = DIVERGENCE

    def finish(self) -> None:
        """Leave only the answer in the state: without convergence, the best x that was seen."""
        state, x = self.state, self.x
        is_worse = state.ending == NOT_FINITE or self._best_residual < state.residual
        if state.ending != CONVERGED and is_worse and math.isfinite(self._best_residual):
            x, state.residual = self._best_x, self._best_residual
        state.replace_with({ANSWER: x})

    async def _weigh(self, r: Array | Callable[[], Array]) -> None:
        A, spec = self._A, self._spec
        if self._weights is None:
            self._first_weighing, self._best_residual = self.iteration, math.inf
            self.forget_progress()

        @np.errstate(all="ignore")
        def own_square() -> float:
            if self._weights is None:
                self._weights = row_weights(magnitudes := A.row_magnitudes(), spec.least_row, magnitudes)
            residual, square = r() if callable(r) else r, 0.0
            for first in range(0, len(residual), _WEIGHED_AT_ONCE):
                rows = slice(first, first + _WEIGHED_AT_ONCE)
                weighted = residual[rows] * self._weights[rows] / spec.weighted_b_norm
                square += float(np.vdot(weighted, weighted).real)
            return square

        cost_s = vector_seconds(len(self._b), 6 if self._weights is not None else 30, self._b.itemsize)
        self._weighted = math.sqrt(await A.sum(await A.processor.run(cost_s, own_square)))
        if not math.isfinite(self._weighted):
            self._weighted = math.inf
        self._weighed_at = self.iteration
        self._next_weighing = (
            self.iteration + (self.iteration - self._first_weighing) // _ITERATIONS_A_WEIGHING
        )
