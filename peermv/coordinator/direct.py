"""Supervising a solver on the peers: checkpoints in the background, and a rollback after trouble."""

import asyncio
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from peermv.arrays import Array
from peermv.coordinator.crew import NoPeersError, Worker
from peermv.coordinator.layout import Share
from peermv.coordinator.ledger import Ledger
from peermv.coordinator.placement import TROUBLE, Placement
from peermv.coordinator.rebalancing import Move, Rebalancer
from peermv.coordinator.runner import Outcome
from peermv.coordinator.snapshot import Snapshot, fits
from peermv.coordinator.steps import Steps
from peermv.coordinator.together import together
from peermv.links import Network
from peermv.protocol.messages import Checkpoint, Failure, Finished, Progress, Run, Save, Stop
from peermv.protocol.post import Channel, RefusedError
from peermv.protocol.world import PeerId
from peermv.solvers import ANSWER, Spec, State

GAP_IN_COSTS = 40  # between checkpoints, so that they take about 3% of the time
SHORTEST_GAP_IN_COSTS = 8  # each recovery halves the gap, since faults come in company
SMALLEST_COST_S = 0.003  # a small solve loses little without checkpoints
MESSAGE_COST_S = 0.2e-3
COPY_BYTES_PER_S = {"shared": 3e9, "sent": 0.45e9}
PROMPT_PROGRESS_S, LAZY_PROGRESS_S = 0.02, 0.2


@dataclass
class _Attempt:
    """One run, from a snapshot to the solver's end or the first trouble."""

    number: int
    shares: dict[Worker, Share]
    steps: Steps
    ticket: int = 0
    pieces: dict[PeerId, Checkpoint] = field(default_factory=dict)
    complete: asyncio.Event = field(default_factory=asyncio.Event)


class _MoveDueError(Exception):
    def __init__(self, move: Move) -> None:
        self.move = move


class Direct:
    _snapshot: Snapshot

    def __init__(
        self,
        channel: Channel,
        placement: Placement,
        ledger: Ledger,
        rebalancer: Rebalancer,
        size: int,
        shared: bool,
    ) -> None:
        self._channel = channel
        self._placement = placement
        self._ledger = ledger
        self._rebalancer = rebalancer
        self._size = size
        self._copy_bytes_per_s = COPY_BYTES_PER_S["shared" if shared else "sent"]
        self._run_numbers = itertools.count(1)
        self._attempt: _Attempt | None = None

    def on_message(self, source: PeerId, message: Progress | Checkpoint) -> None:
        attempt = self._attempt
        if attempt is None or message.run != attempt.number:
            return
        if isinstance(message, Progress):
            attempt.steps.record(message.iterations, message.residuals)
        elif message.ticket == attempt.ticket:
            attempt.pieces[source] = message
            if len(attempt.pieces) >= len(attempt.shares) and all(
                one.id in attempt.pieces for one in attempt.shares
            ):
                attempt.complete.set()

    async def iterate(self, steps: Steps, spec: Spec, inputs: dict[str, Array], state: State) -> Outcome:
        placement, made_before, last_run = self._placement, steps.made, 0
        self._snapshot = Snapshot.of(self._size, state)
        self._rebalancer.begin(spec, state.iteration)
        try:
            while True:
                try:
                    await placement.ready()
                    if last_run and placement.reached[0] == last_run:
                        steps.end(placement.reached[1])
                    last_run = next(self._run_numbers)
                    final, leader = await self._run(_Attempt(last_run, placement.shares, steps), spec, inputs)
                    steps.end(final.iteration)
                    return Outcome(final.whole, leader.ending, steps.made - made_before, leader.residual)
                except TROUBLE as trouble:
                    placement.note(trouble)
                except _MoveDueError as due:
                    self._make(due.move)
        except NoPeersError as error:
            return Outcome(self._snapshot.whole, str(error), steps.made - made_before, steps.residual, True)
        finally:
            del self._snapshot
            self._rebalancer.end()

    def _make(self, move: Move) -> None:
        self._placement.assign(move.layout, move.holders)
        self._ledger.rebalances += 1
        if move.restarts:
            x = {ANSWER: self._snapshot.vector(ANSWER)}
            self._snapshot = Snapshot.of(self._size, State(x, iteration=self._snapshot.iteration))

    async def _run(
        self, attempt: _Attempt, spec: Spec, inputs: dict[str, Array]
    ) -> tuple[Snapshot, Finished]:
        start, leader, steps = self._snapshot.whole, next(iter(attempt.shares)), attempt.steps
        buffers = self._placement.buffers
        every_s = PROMPT_PROGRESS_S if steps.watchers.on_step else LAZY_PROGRESS_S

        async def run_on(worker: Worker, share: Share) -> Finished:
            given, vectors = (
                {
                    name: buffers.copy((worker, role, name), whole[share.rows])
                    for name, whole in arrays.items()
                }
                for role, arrays in (("input", inputs), ("state", start.vectors))
            )
            piece = State(vectors, start.scalars, start.iteration)
            request = Run(attempt.number, spec, given, piece, worker is leader, every_s)
            finished = await self._channel.call(worker.id, request, Finished)
            self._ledger.add_usage(worker, finished.usage)
            return finished

        def stop_on_error(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and isinstance(error := task.exception(), Exception):
                interrupt(error)

        def interrupt(error: Exception) -> None:
            if not interruption.done():
                interruption.set_result(error)

        def pass_on(alarm: asyncio.Future[Exception]) -> None:
            interrupt(alarm.result())

        interruption: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()
        alarm, self._attempt = self._placement.alarm, attempt
        steps.begin(start.iteration)
        keeper = asyncio.create_task(self._keep_checkpoints(attempt, leader))
        keeper.add_done_callback(stop_on_error)
        alarm.add_done_callback(pass_on)
        try:
            results = await together((run_on(*one) for one in attempt.shares.items()), interruption)
        except BaseException:
            for worker in attempt.shares:
                self._channel.send(worker.id, Stop(attempt.number))
            raise
        finally:
            self._attempt = None
            keeper.cancel()
            alarm.remove_done_callback(pass_on)
        steps.record(results[0].progress.iterations, results[0].progress.residuals)
        return self._join(attempt, [finished.state for finished in results]), results[0]

    def _join(self, attempt: _Attempt, pieces: Sequence[State]) -> Snapshot:
        for (worker, share), piece in zip(attempt.shares.items(), pieces, strict=True):
            if not fits(piece, share.row_count, pieces[0]):
                raise RefusedError(
                    worker.id, Failure("internal", "its part of the solver's state doesn't fit")
                )
        rows = [share.rows for share in attempt.shares.values()]
        return Snapshot(self._size, list(zip(rows, pieces, strict=True)))

    async def _keep_checkpoints(self, attempt: _Attempt, leader: Worker) -> None:
        network = self._placement.network_of(list(attempt.shares))
        self._rebalancer.restart_window()
        while True:
            await asyncio.sleep(self._gap_s(network, len(attempt.shares)))
            await self._checkpoint(attempt, leader)
            if attempt.steps.wants_x():
                await attempt.steps.keep(self._snapshot.vector(ANSWER))
            computing_s = {peer: piece.usage.computing_s for peer, piece in attempt.pieces.items()}
            if move := await self._rebalancer.consider(
                self._snapshot.iteration, attempt.steps.residual, computing_s
            ):
                await self._checkpoint(attempt, leader)  # planning took time, and the solver went on
                raise _MoveDueError(move)

    async def _checkpoint(self, attempt: _Attempt, leader: Worker) -> None:
        """The leader passes the ticket on inside a sum, so that all workers save the same step."""
        attempt.ticket += 1
        attempt.pieces = {}
        attempt.complete.clear()
        self._channel.send(leader.id, Save(attempt.number, attempt.ticket))
        await attempt.complete.wait()
        for worker in attempt.shares:
            self._ledger.add_usage(worker, attempt.pieces[worker.id].usage)
        self._snapshot = self._join(attempt, [attempt.pieces[worker.id].state for worker in attempt.shares])

    def _gap_s(self, network: Network, peers: int) -> float:
        size_bytes = max(self._snapshot.size_bytes, 2 * 8 * self._size)
        hosts = [network.host(number) for number in range(1, peers + 1)]
        slowdown = 1 / min(1.0, *(host.speed for host in hosts))
        cost_s = size_bytes / self._copy_bytes_per_s * max(1.0, slowdown / peers)
        if not network.one_machine:
            slowest_uplink = min(host.uplink_bytes_per_s for host in hosts)
            cost_s = max(
                cost_s, size_bytes / min(network.host(0).downlink_bytes_per_s, peers * slowest_uplink)
            )
        gap_in_costs = max(SHORTEST_GAP_IN_COSTS, GAP_IN_COSTS * 0.5**self._ledger.recoveries)
        return gap_in_costs * max(SMALLEST_COST_S, cost_s + max(peers, slowdown) * MESSAGE_COST_S)
