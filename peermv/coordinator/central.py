"""A solver that runs on the coordinator, with every product sent to the peers: the `star` baselines."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

import numpy as np

from peermv.arrays import Array, Csr
from peermv.coordinator.crew import NoPeersError
from peermv.coordinator.runner import Outcome
from peermv.coordinator.star import Star
from peermv.coordinator.steps import Steps
from peermv.kernels.cost import product_seconds
from peermv.protocol.world import Compute
from peermv.solvers import ANSWER, Preconditioner, Spec, State, build_preconditioner, create_solver

ROWS_THAT_REPAY_NUMBA = 200_000


class CentralSpace:
    def __init__(
        self, matrix: Csr, star: Star, compute: Compute, spec: Spec, local: Preconditioner | None
    ) -> None:
        self.size = matrix.shape[0]
        self.row_ids: Array = np.arange(self.size)
        self.threads = 1
        self.compiled = self.size >= ROWS_THAT_REPAY_NUMBA
        self.preconditioner = spec.preconditioner
        self.scaling = local.scaling if local else None
        self.compute = compute.run
        self._star = star
        self._compute = compute
        self._spec = spec
        self._local = local

    async def multiply(self, x: Array, out: Array) -> None:
        await self._star.multiply(x, out)

    async def multiply_transposed(self, x: Array, out: Array) -> None:
        await self._star.multiply(x, out, "transposed")

    async def precondition(self, r: Array, out: Array) -> None:
        if self._local is None:
            await self._star.precondition(r, out, self.preconditioner, self._spec.symmetric)
        else:
            await self.compute(self._local.cost_s, self._local.apply, r, out)

    def start_sum(self, values: Array) -> Awaitable[Array]:
        total: asyncio.Future[Array] = asyncio.get_running_loop().create_future()
        total.set_result(values.copy())
        return total

    async def prepare(self, function: Callable[[], object]) -> None:
        await self._compute.run_slow(0.0, function)


async def iterate_centrally(
    matrix: Csr,
    star: Star,
    compute: Compute,
    steps: Steps,
    spec: Spec,
    inputs: dict[str, Array],
    state: State,
) -> Outcome:
    """The state never leaves the coordinator, so a lost peer costs one product."""
    local = None
    if spec.preconditioner != "block":  # only the blocks live on the peers
        build = partial(build_preconditioner, spec.preconditioner, matrix, symmetric=spec.symmetric)
        local = await compute.run_slow(product_seconds(matrix.shape[0], matrix.nnz), build)
    own_copy = State(
        {name: vector.copy() for name, vector in state.vectors.items()}, state.scalars, state.iteration
    )
    solver = create_solver(spec, CentralSpace(matrix, star, compute, spec, local), inputs)
    steps.begin(state.iteration)
    started = False
    try:
        await solver.start(own_copy)
        started = True
        while solver.ending is None:
            await solver.step()
            steps.record([solver.iteration], [solver.residual])
            if steps.wants_x():
                await steps.keep(solver.state().vectors[ANSWER].copy())
    except NoPeersError as error:
        made = steps.end(solver.iteration if started else state.iteration)
        return Outcome(solver.state() if started else state, str(error), made, steps.residual, abandoned=True)
    return Outcome(solver.state(), solver.ending, steps.end(solver.iteration), solver.residual)
