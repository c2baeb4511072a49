"""Repeated products, Aᵏ x: one halo each and no sum to wait for."""

from collections.abc import Awaitable

import numpy as np

from peermv.arrays import Array
from peermv.solvers.progress import CONVERGED
from peermv.solvers.space import Space, State
from peermv.solvers.specs import ANSWER, Power

# A holder that reads from no other could run far ahead. It may lead by two of these stretches at most.
_STEPS_BETWEEN_SUMS = 16


class RepeatedProduct:
    def __init__(self, spec: Power, space: Space) -> None:
        self.iteration = 0
        self.residual = 0.0
        self.ending: str | None = None
        self._count = spec.count
        self._space = space
        self._roll_call: Awaitable[Array] | None = None

    async def start(self, state: State) -> None:
        self.iteration = state.iteration
        self._x = np.array(state.vectors[ANSWER])
        self._product = np.empty_like(self._x)
        self._end_if_done()

    async def step(self) -> None:
        await self._space.multiply(self._x, self._product)
        self._x, self._product = self._product, self._x
        self.iteration += 1
        if self.iteration % _STEPS_BETWEEN_SUMS == 0:
            if self._roll_call is not None:
                await self._roll_call
            will_be_awaited = self.iteration + _STEPS_BETWEEN_SUMS <= self._count
            self._roll_call = self._space.start_sum(np.ones(1)) if will_be_awaited else None
        self._end_if_done()

    def state(self) -> State:
        return State(vectors={ANSWER: self._x}, iteration=self.iteration)

    def _end_if_done(self) -> None:
        if self.iteration >= self._count:
            self.ending = CONVERGED
