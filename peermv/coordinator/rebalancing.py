"""During a long solve: taking in new peers, and moving work off slow ones, when the gain repays the move."""

import asyncio
import logging
import math
import statistics
from collections import Counter
from dataclasses import dataclass
from functools import partial

import numpy as np
from msgspec.structs import replace

from peermv.arrays import Array
from peermv.checks import is_auto
from peermv.coordinator.decomposition import Decomposition
from peermv.coordinator.deployment import Deployment
from peermv.coordinator.options import JobOptions, Setting
from peermv.coordinator.placement import borders_of, capacities_of, shifted
from peermv.coordinator.worker_pool import WorkerPool, WorkerRecord
from peermv.errors import InputError
from peermv.kernels.cost import product_seconds
from peermv.links import LinkModel
from peermv.partitioning import Partition
from peermv.planning import plan_fragments, predict, predict_solve
from peermv.planning.workload import fragment_sizes
from peermv.preconditioners import preconditioner_named
from peermv.protocol.world import PeerId, World
from peermv.solvers.descriptor import MAX_ITERATIONS, Spec
from peermv.solvers.linear import LinearSpec

log = logging.getLogger("peermv")

WINDOW_S = 0.75
WINDOW_ITERATIONS = 5
WINDOWS_TO_CONVINCE = 2  # one slow stretch may be a passing load
SMALLEST_GAIN = 0.12  # of an iteration's time
MARGIN = 1.5  # of the gain over the cost, since both are guesses
FIXED_COST_S = 0.1
ROW_WEIGHT = 5  # a row's share of the vector work, in matrix entries
RESTART_COST = 0.5  # of the iterations made, when a solver loses its history

Cut = tuple[Partition, list[int]]  # and the holder of each fragment


@dataclass(frozen=True)
class Move:
    """New holders for the fragments, or for those of a new cut."""

    holders: list[PeerId]
    cut: Decomposition | None


def restarts_on_a_new_cut(spec: Spec) -> bool:
    """The preconditioner changes with it, so the solver keeps only x."""
    return isinstance(spec, LinearSpec) and preconditioner_named(spec.preconditioner).depends_on_cut


class Rebalancer:
    """Watches a run at its checkpoints, and proposes moves."""

    _spec: Spec

    def __init__(
        self,
        world: World,
        pool: WorkerPool,
        deployment: Deployment,
        options: JobOptions,
        setting: Setting,
    ) -> None:
        self._world = world
        self._pool = pool
        self._deployment = deployment
        self._options = options
        self._enabled = not setting.shares_cores
        self._recruiting: asyncio.Task[None] | None = None
        self._weighed: set[WorkerRecord] = set()  # any other is a reason to plan again
        self._first_iteration = self._not_before_iteration = 0
        self._first_residual = math.nan
        self.restart_window()

    def begin(self, spec: Spec, iteration: int) -> None:
        self._spec, self._first_iteration, self._not_before_iteration = spec, iteration, 0
        self._first_residual = math.nan

    def end(self) -> None:
        if self._recruiting is not None:
            self._recruiting.cancel()

    def restart_window(self) -> None:
        self._window: tuple[float, int] | None = None
        self._computing_s: dict[PeerId, float] = {}
        self._convinced = 0

    async def consider(
        self, iteration: int, residual: float, computing_s: dict[PeerId, float]
    ) -> Move | None:
        """Called at each checkpoint, with each worker's computing time since the one before."""
        if self._pool.strangers() and (self._recruiting is None or self._recruiting.done()):
            self._recruiting = asyncio.create_task(self._pool.recruit())
        if not self._weighed.issuperset(self._pool.workers.values()):
            self._weighed, self._not_before_iteration = set(self._pool.workers.values()), 0
        now_s = self._world.clock()
        if not self._first_residual > residual:
            self._first_residual = residual
        if self._window is None or not self._enabled:  # the first stretch includes compiling and factoring
            self._window = now_s, iteration
            return None
        for peer, seconds in computing_s.items():
            self._computing_s[peer] = self._computing_s.get(peer, 0.0) + seconds
        elapsed_s, made = now_s - self._window[0], iteration - self._window[1]
        if elapsed_s < WINDOW_S or made < WINDOW_ITERATIONS:
            return None
        busy_s = {peer: max(seconds, 1e-9) / made for peer, seconds in self._computing_s.items()}
        self._window, self._computing_s = (now_s, iteration), {}

        workers = list(self._pool.workers.values())
        rates = self._rates(workers, busy_s)
        slowest_s, step_s = max(busy_s.values()), elapsed_s / made
        ideal_gain_s = slowest_s - _weights(self._deployment.partition).sum() / rates.sum()
        self._convinced = self._convinced + 1 if ideal_gain_s > SMALLEST_GAIN * step_s else 0
        remaining = self._remaining(iteration, residual)
        if self._convinced < WINDOWS_TO_CONVINCE or iteration < self._not_before_iteration:
            return None
        if ideal_gain_s * remaining < MARGIN * FIXED_COST_S:
            return None
        self._not_before_iteration = 2 * iteration - self._first_iteration
        move = await self._plan(
            workers, rates, slowest_s, step_s, remaining, iteration - self._first_iteration
        )
        if move is not None:
            self._not_before_iteration = 0
            log.info("moving work among %d peers, which should end the job sooner", len(set(move.holders)))
        return move

    def _rates(self, workers: list[WorkerRecord], busy_s: dict[PeerId, float]) -> Array:
        """The weight that each gets through in a second: as seen, or else as its speed suggests."""
        deployment, weights = self._deployment, _weights(self._deployment.partition)
        held: Counter[PeerId] = Counter()
        for peer, weight in zip(deployment.holders, weights.tolist(), strict=True):
            held[peer] += weight
        network = deployment.network_of(workers)
        speeds = {worker.id: network.host(position + 1).speed for position, worker in enumerate(workers)}
        seen = {peer: held[peer] / seconds for peer, seconds in busy_s.items() if peer in speeds}
        per_speed = statistics.median_high([rate / speeds[peer] for peer, rate in seen.items()] or [1.0])
        return np.array([seen.get(peer, speed * per_speed) for peer, speed in speeds.items()])

    def _remaining(self, iteration: int, residual: float) -> int:
        """At the pace so far, within bounds, since convergence is seldom steady."""
        spec, made = self._spec, iteration - self._first_iteration
        if not spec.rtol and spec.last_iteration < MAX_ITERATIONS:
            return spec.last_iteration - iteration
        guess = float(made)
        if spec.rtol > 0 and self._first_residual > 0 and residual > spec.rtol:
            fallen = max(math.log(self._first_residual / residual), 1e-9)
            guess = made * min(math.log(residual / spec.rtol) / fallen, 10)
        return max(1, int(min(guess, spec.last_iteration - iteration)))

    async def _plan(
        self,
        workers: list[WorkerRecord],
        rates: Array,
        slowest_s: float,
        step_s: float,
        remaining: int,
        made: int,
    ) -> Move | None:
        deployment, compute = self._deployment, self._world.compute
        network = _with_speeds(deployment.network_of(workers), rates)
        partition = old = deployment.partition
        recuts = is_auto(self._options.method)
        if recuts:
            replan = partial(
                plan_fragments,
                *(old.source, network, len(workers)),
                fragments=self._options.fragments,
                products=remaining,
                capacities=[self._pool.room_bytes(worker.id) for worker in workers],
                seed=self._options.seed,
                solving=self._options.solving,
                preconditioner=self._spec.preconditioner,
            )
            try:
                plan = await compute.run_slow(0.0, replan)
            except InputError:
                return None
            await compute.run(0.0 if compute.timed else plan.partition_cost_s, lambda: None)
            partition, holders = plan.partition, plan.holders
        else:
            holders = self._shift_whole_fragments(workers, network)
        loads = np.bincount(holders, _weights(partition), len(workers))
        gain_s = slowest_s - float(np.max(loads / rates))
        positions = {worker.id: at for at, worker in enumerate(workers)}
        before = old, [positions.get(peer, 0) for peer in deployment.holders]
        predicted_gain_s, moving_s = await compute.run_slow(
            0.0, _predict, network, before, (partition, holders)
        )
        gain_s, cost_s = min(gain_s, predicted_gain_s), FIXED_COST_S + moving_s
        restarts = recuts and restarts_on_a_new_cut(self._spec)
        cost_s += restarts * RESTART_COST * made * step_s
        if gain_s <= SMALLEST_GAIN * step_s or gain_s * remaining < MARGIN * cost_s:
            return None
        cut = None
        if partition is not old:
            planning_s = 3 * product_seconds(0, old.source.nnz)
            cut = await compute.run_slow(planning_s, Decomposition, partition, "direct")
        return Move([workers[holder].id for holder in holders], cut)

    def _shift_whole_fragments(self, workers: list[WorkerRecord], network: LinkModel) -> list[int]:
        """A cut that the user chose stays."""
        partition, position = self._deployment.partition, {worker.id: at for at, worker in enumerate(workers)}
        holders = [position.get(peer, 0) for peer in self._deployment.holders]
        capacities, sites = capacities_of(network, [self._pool.room_bytes(worker.id) for worker in workers])
        sizes = np.array(fragment_sizes(partition))
        return shifted(holders, capacities, sizes, _weights(partition), borders_of(partition, sites))


def _predict(network: LinkModel, before: Cut, after: Cut) -> tuple[float, float]:
    """The gain in an iteration once messages count, which more peers add to, and the time of the move."""
    old_s, new_s = (
        predict_solve(cut, network, 1, holders=holders).iteration_s for cut, holders in (before, after)
    )
    return old_s - new_s, predict(after[0], network, after[1]).distribute_s


def _weights(partition: Partition) -> Array:
    return np.asarray(partition.loads + ROW_WEIGHT * partition.row_counts, float)


def _with_speeds(network: LinkModel, rates: Array) -> LinkModel:
    """The reference machine gets through a weight in the time of one matrix entry."""
    entry_s = product_seconds(0, 10**9) / 10**9
    hosts = (replace(network.host(at + 1), speed=rate * entry_s) for at, rate in enumerate(rates.tolist()))
    return replace(network, peers=tuple(hosts), shared_cores=None)  # the rates include that
