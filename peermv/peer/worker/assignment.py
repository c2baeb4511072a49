"""A worker's part in one job: the coordinator's requests, served one at a time."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from peermv.errors import InputError
from peermv.heap import RELEASE_AFTER_S, release_freed_memory
from peermv.jit import after_each_compilation, numba_is_loaded
from peermv.linalg import LocalOperator
from peermv.linalg.parcels import Parcel
from peermv.linalg.validation import InvalidRequestError, require, require_indices
from peermv.matrices.dask_tasks import BlockMovedError
from peermv.peer.worker.halo_transport import EpochTransport
from peermv.peer.worker.holdings import Holdings, MissingFragmentError
from peermv.peer.worker.products import answer_product
from peermv.peer.worker.run import SolverRun
from peermv.peer.worker.tenancy import Tenancy
from peermv.peer.worker.worker_metrics import WorkerMetrics
from peermv.preconditioners import preconditioner_named
from peermv.preconditioners.descriptor import (
    Demands,
    Form,
    Preconditioner,
    PreconditionerError,
    PreconditionerRoomError,
)
from peermv.protocol import messages as m
from peermv.protocol.codec import Letter
from peermv.protocol.contact import Loss
from peermv.protocol.rpc import Channel, Rpc
from peermv.protocol.shared_memory import Buffers
from peermv.protocol.world import PeerId, World
from peermv.solvers.own import OwnIterationError, OwnSpec, StalledError
from peermv.solvers.own_code import AllowedCode
from peermv.solvers.state import State

log = logging.getLogger("peermv")

MOST_QUEUED_REQUESTS = 100_000


class SupersededError(Exception):
    """A later epoch or request has made this one pointless."""


_CAUSES: dict[type[Exception], Any] = {
    InputError: "input",
    PreconditionerRoomError: "preconditioner room",  # before its base class
    PreconditionerError: "preconditioner",
    OwnIterationError: "function",
    MemoryError: "memory",
    MissingFragmentError: "no job",
    SupersededError: "superseded",
    StalledError: "superseded",
    BlockMovedError: "superseded",
    InvalidRequestError: "internal",
}


@dataclass(frozen=True)
class WorkerContext:
    """What a worker's assignments have in common."""

    world: World
    rpc: Rpc
    threads: int
    machine: str
    may_compile: bool
    allowed: AllowedCode
    tenancy: Tenancy
    end: Callable[[str], None]


@dataclass
class _RunCall:
    """The coordinator's call for a run. The answer is kept until `Stop`, since it may be lost on its way."""

    run: int
    letter: Letter  # the latest that asked for it
    answer: m.Message | None = None


class Assignment:
    """One job on one worker."""

    def __init__(self, context: WorkerContext, job: str, coordinator: PeerId, opening: m.Open) -> None:
        self.coordinator = coordinator
        self.had_errors = False
        self._context = context
        world, shaper = context.world.emulating(opening.emulated, opening.host, opening.link_seed)
        self._world = world
        self._metrics = WorkerMetrics(world, coordinator, opening, context.threads, context.may_compile)
        self.holdings = Holdings(self._metrics, partial(context.tenancy.free_bytes, job))
        self.channel = Channel(context.rpc, job, self, self._metrics, shaper)
        if shaper is not None:
            shaper.ask_submitter = partial(self.channel.send_aside, coordinator)
        self._buffers = Buffers(self.channel.shared)
        self._wire: m.Wire | None = None
        self._transport: EpochTransport | None = None
        self._kept: tuple[object, Preconditioner] | None = None  # and what it was built for
        self._stand_in: LocalOperator | None = None  # what it was built from, if not the job's matrix
        self._last_run = self._reached = self._stopped_run = 0
        self._running: asyncio.Task[m.Finished] | None = None
        self._state: State | None = None  # of the run under way
        self._run_call: _RunCall | None = None
        self._complaint: m.Failure | None = None  # in this epoch
        self._requests: asyncio.Queue[Letter] = asyncio.Queue(MOST_QUEUED_REQUESTS)
        self._server = asyncio.create_task(self._serve())

    @property
    def iteration(self) -> int:
        return self._reached if self._state is None else self._state.iteration

    def close(self) -> None:
        self._server.cancel()
        self._stop_running()
        self.channel.close()
        self._end_epoch(keep=[])

    def on_letter(self, source: PeerId, letter: Letter) -> None:
        message = letter.message
        if isinstance(message, Parcel):
            if self._transport and letter.epoch == self.channel.epoch:
                self._transport.on_parcel(source, message)
        elif source != self.coordinator:
            self.channel.answer(source, letter, m.Failure("no job"))
        elif on_notice := _NOTICES.get(type(message)):
            on_notice(self, message)
        elif isinstance(message, m.Rejoin):
            self._on_rejoin(message, letter)
        elif letter.call and not self._requests.full():
            self._stop_running()  # the coordinator asks nothing during a run that it still wants
            self._requests.put_nowait(letter)

    def on_lost(self, peer: PeerId, loss: Loss) -> None:
        """Messages to a lost neighbour are dropped, so it could wait for ever, even after our own run."""
        if self._transport and self._transport.talks_to(peer):
            self._complaint = m.Failure("neighbour", "" if loss == "reset" else peer)
            self.channel.send(self.coordinator, self._complaint)

    def _on_rejoin(self, request: m.Rejoin, letter: Letter) -> None:
        call = self._run_call
        if call is None or call.run != request.run or (self._complaint and call.answer is None):
            self.channel.answer(self.coordinator, letter, m.Failure("superseded"))
        elif call.answer is None:
            call.letter = letter
        else:
            if self._complaint:  # a neighbour may still wait for what we sent
                self.channel.send(self.coordinator, self._complaint)
            self.channel.answer(self.coordinator, letter, call.answer)

    def _on_close(self, _: m.Close) -> None:
        self._context.end(self.channel.job)

    def _on_connect(self, notice: m.Connect) -> None:
        for peer, host in notice.hosts.items():
            self.channel.connect(peer, host)

    def _on_stop(self, notice: m.Stop) -> None:
        self._stopped_run = max(self._stopped_run, notice.run)
        if self._run_call and self._run_call.run <= notice.run:
            self._run_call = None
        if self._last_run <= notice.run:
            self._stop_running()

    def _on_save(self, notice: m.Save) -> None:
        if self._transport:
            self._transport.communicator.request_ticket(notice.run, notice.ticket)

    def _stop_running(self) -> None:
        if self._running is not None:
            self.had_errors = True
            self._running.cancel()

    async def _serve(self) -> None:
        while True:
            letter = await self._requests.get()
            self._run_call = None
            if isinstance(letter.message, m.Run):
                await self._serve_run(letter.message.run, letter)
            else:
                self.channel.answer(self.coordinator, letter, await self._answer(letter))
            del letter  # it may hold a whole fragment

    async def _serve_run(self, run: int, letter: Letter) -> None:
        call = self._run_call = _RunCall(run, letter)
        call.answer = await self._answer(letter)
        self.channel.answer(self.coordinator, call.letter, call.answer)

    async def _answer(self, letter: Letter) -> m.Message:
        kind = m.kind_of(letter.message)
        try:
            require(type(letter.message) in _REQUESTS, f"request for a worker: {kind}")
            return await _REQUESTS[type(letter.message)](self, letter.message, letter.epoch)
        except Exception as error:
            self.had_errors = True
            for known, cause in _CAUSES.items():
                if isinstance(error, known):
                    return m.Failure(cause, str(error))
            log.warning("job %r: a %s request failed: %r", letter.job, kind, error)
            return m.Failure("internal", repr(error))

    async def _open(self, request: m.Open, _: int) -> m.Opened:
        context, holdings = self._context, self.holdings
        speed = await self._world.compute.speed() if request.measure else 1.0
        held = [(key, holdings.held(key)) for key in holdings.fragments]
        clock_s, takes_code = self._world.clock(), context.allowed.any_code
        is_warm = self._world.compute.timed and numba_is_loaded()
        room_bytes = 0 if context.tenancy.must_queue(self.channel.job) else holdings.room_bytes
        return m.Opened(
            speed, context.threads, room_bytes, held, clock_s, context.machine, takes_code, is_warm
        )

    async def _echo(self, request: m.Echo, _: int) -> m.Echo:
        return m.Echo(np.zeros(request.answer_bytes, np.uint8))

    async def _receive(self, request: m.RowsAhead, _: int) -> m.Done:
        self._make_way(request.keep)
        self.holdings.receive(request)
        return m.Done()

    async def _place(self, request: m.Place, _: int) -> m.Held:
        self._make_way(request.keep)
        return await self.holdings.place(request)

    def _make_way(self, keep: list[int] | None) -> None:
        if keep is not None:
            self._end_epoch(keep)
        self._forget_operator()

    async def _update(self, request: m.Values, _: int) -> m.Held:
        vars(self).pop("_operator", None)  # the preconditioner stays, since the next may learn from it
        return await self.holdings.update(request)

    async def _begin_epoch(self, request: m.Wire, epoch: int) -> m.Wired:
        if epoch <= self.channel.epoch:
            raise SupersededError
        self._end_epoch(request.fragments)
        self.channel.begin_epoch(epoch)
        count = len(self.holdings.fragments)
        if epoch > 1:
            log.info("job %r recovered or moved work: %d fragments are here", self.channel.job, count)
        if count < len(request.fragments):
            raise MissingFragmentError("a fragment is missing")
        if count:
            delivery, channel = self._context.rpc.delivery, self.channel
            introduce = partial(delivery.introduce, via=self.coordinator)
            self._wire = request
            self._transport = EpochTransport(
                request, delivery.id, self.coordinator, channel, self._metrics, introduce
            )
        if count and self._world.compute.timed:  # trying formats leaves much behind
            asyncio.get_running_loop().call_later(RELEASE_AFTER_S, self._release_if_idle)
        return m.Wired(self._last_run, self._reached, self._metrics.take_usage())

    def _release_if_idle(self) -> None:
        if self._running is None:  # a run reuses that memory
            release_freed_memory(collect=False)

    def _end_epoch(self, keep: list[int]) -> None:
        if self._transport is not None:
            self._transport.close()
        self._buffers.clear()  # the coordinator may go back to a checkpoint in them
        self._wire = self._transport = self._complaint = None
        self._forget_operator()
        self.holdings.keep_only(keep)

    def _forget_operator(self) -> None:
        vars(self).pop("_operator", None)
        self._forget_preconditioner()

    def _forget_preconditioner(self) -> None:
        self._kept, self._stand_in, self.holdings.preconditioner_bytes = None, None, 0

    @cached_property
    def _operator(self) -> LocalOperator:
        wire, held = self._wire, self.holdings.fragments
        assert wire is not None and self._transport is not None
        if wire.plan is None or not held.keys() >= set(wire.fragments):
            raise MissingFragmentError("a fragment is missing")
        fragments = [held[key] for key in wire.fragments]
        A = LocalOperator(wire.shape, fragments, wire.plan, self._transport.communicator, self._metrics)
        if wire.used_own is not None:
            require_indices(wire.used_own, len(A.column_map), "used columns")
        return A

    def _operator_of(self, epoch: int, version: int) -> LocalOperator:
        if self._transport is None or epoch != self.channel.epoch:
            raise SupersededError
        self.holdings.require_version(version)
        return self._operator

    async def _preconditioner(
        self, name: str, demands: Demands, built_for: object, run: SolverRun | None = None
    ) -> Preconditioner:
        A, descriptor = self._operator, preconditioner_named(name)
        require(A.row_map is A.column_map or name == "none", "solve: the matrix isn't square")
        if self._kept is None or self._kept[0] != built_for:
            self._forget_preconditioner()
            started_s = self._world.clock()
            stand_in = await run.stand_in() if run else None
            if stand_in or not descriptor.depends_on_cut:
                self.holdings.forget_derived()
            with self._telling_of_compilation():
                M = await descriptor.build(stand_in or A, demands)
            self._metrics.preconditioner_s = self._world.clock() - started_s
            self._kept, self._stand_in = (built_for, M), stand_in
            parts = stand_in.parts if stand_in else []
            self.holdings.preconditioner_bytes = M.nbytes + sum(part.fragment.nbytes for part in parts)
        return self._kept[1]

    def _telling_of_compilation(self) -> AbstractContextManager[None]:
        if self._operator.communicator.rank or not self._operator.processor.timed:
            return nullcontext()
        soon = asyncio.get_running_loop().call_soon_threadsafe
        return after_each_compilation(lambda: soon(self.channel.send, self.coordinator, m.Compiled()))

    async def _multiply(self, request: m.Multiply, epoch: int) -> m.Product:
        A, x = self._operator_of(epoch, request.version), request.x
        require(x.ndim in (1, 2), "vector")
        await A.prepare(x.dtype)
        assert self._wire is not None
        cost_s = (A.own_cost_s + A.ghost_cost_s) * (x.shape[1] if x.ndim == 2 else 1)
        y = await self._metrics.run(cost_s, answer_product, A, self._wire, request)
        return m.Product(y if request.out is None else None, self._metrics.take_usage())

    async def _precondition(self, request: m.Precondition, epoch: int) -> m.Product:
        A, r, name = self._operator_of(epoch, request.version), request.x, request.preconditioner
        require(r.shape == (len(A.row_map),) and not preconditioner_named(name).communicates, "vector")
        await A.prepare(r.dtype)
        demands = Demands(request.symmetric, r.dtype, self.holdings.spare_bytes - 4 * r.nbytes)
        z = np.empty_like(r)
        await (
            await self._preconditioner(name, demands, (name, request.symmetric, r.dtype, request.version))
        ).apply(r, z)
        return m.Product(z, self._metrics.take_usage())

    async def _run(self, request: m.Run, epoch: int) -> m.Finished:
        A = self._operator_of(epoch, request.version)
        if request.run <= self._stopped_run or not self._requests.empty():
            raise SupersededError
        run = SolverRun(
            request, A, self._metrics, self._buffers, partial(self.channel.send, self.coordinator)
        )
        left_bytes = self.holdings.spare_bytes - run.working_bytes
        is_kept = self._kept is not None and self._kept[0] == request.preconditioner_run
        if left_bytes < is_kept * self.holdings.preconditioner_bytes:
            raise MemoryError("the run doesn't fit")

        async def finish() -> m.Finished:
            has_earlier = self._kept is not None and self._kept[0] == request.earlier_run
            demands = run.demands(left_bytes, self._kept[1] if self._kept and has_earlier else None)
            started_s = self._world.clock()
            M = await self._preconditioner(run.spec.preconditioner, demands, request.preconditioner_run, run)
            del demands
            return await run.finish(self._stand_in, M, self._context.allowed, self._world.clock() - started_s)

        assert self._transport is not None
        self._transport.introduce_partners()
        self._last_run, self._state = request.run, run.state
        self._metrics.latest_run, self._metrics.preconditioner_s = request.run, 0.0
        A.communicator.begin(request.run)
        running = self._running = asyncio.create_task(finish())
        delivery, is_own = self._context.rpc.delivery, isinstance(run.spec, OwnSpec)
        with (
            self.holdings.working(run.working_bytes),
            delivery.expecting_long_steps() if is_own else nullcontext(),
        ):
            await asyncio.wait([running])
        A.communicator.end()
        if A.processor.timed and not is_kept and run.spec.form == Form.GENERAL:  # building leaves much behind
            asyncio.get_running_loop().call_later(RELEASE_AFTER_S, release_freed_memory, False)
        self._running, self._stopped_run = None, max(self._stopped_run, request.run)
        self._reached, self._state = run.state.iteration, None
        if running.cancelled():
            raise SupersededError
        return running.result()


_NOTICES: dict[type, Callable[[Assignment, Any], None]] = {
    m.Close: Assignment._on_close,
    m.Connect: Assignment._on_connect,
    m.Stop: Assignment._on_stop,
    m.Save: Assignment._on_save,
}
_REQUESTS: dict[type, Callable[[Assignment, Any, int], Awaitable[m.Message]]] = {
    m.Open: Assignment._open,
    m.Echo: Assignment._echo,
    m.RowsAhead: Assignment._receive,
    m.Place: Assignment._place,
    m.Values: Assignment._update,
    m.Wire: Assignment._begin_epoch,
    m.Multiply: Assignment._multiply,
    m.Precondition: Assignment._precondition,
    m.Run: Assignment._run,
}
