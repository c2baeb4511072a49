"""A worker's part in one job: its fragments, and the coordinator's requests, served one at a time."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from peermv.errors import InputError
from peermv.kernels.cost import build_seconds
from peermv.links import format_bytes
from peermv.peer.exchange import Exchange
from peermv.peer.fragment import Fragment, InvalidRequestError, require, reserved_bytes
from peermv.peer.iteration import Iteration, PeerSpace
from peermv.peer.mail import Mail
from peermv.peer.share import Share
from peermv.peer.stopwatch import Stopwatch
from peermv.protocol import messages as m
from peermv.protocol.codec import Letter
from peermv.protocol.contact import Loss
from peermv.protocol.post import Channel, Post
from peermv.protocol.shared_memory import Buffers
from peermv.protocol.world import PeerId, World
from peermv.solvers import PreconditionerError

log = logging.getLogger("peermv")

MOST_QUEUED_REQUESTS = 100_000


@dataclass(frozen=True)
class Workshop:
    """What a worker's assignments have in common."""

    world: World
    post: Post
    threads: int
    machine: str
    free_bytes: Callable[[], int]
    end: Callable[[str], None]


class Assignment:
    def __init__(self, workshop: Workshop, job: str, coordinator: PeerId, opening: m.Open) -> None:
        self.coordinator = coordinator
        self.fragments: dict[int, Fragment] = {}
        self.building_bytes = 0
        self._workshop = workshop
        self._world = world = workshop.world
        self._stopwatch = Stopwatch(world, coordinator, opening.trace)
        shaper = world.shaper(opening.emulated, opening.host) if opening.emulated and world.shaper else None
        self.channel = Channel(workshop.post, job, self, self._stopwatch, shaper)
        self._own_id = workshop.post.switchboard.id
        self._shared = None if shaper else world.transport.shared
        self._buffers = Buffers(self._shared)
        self._share: Share | None = None
        self._mail: Mail | None = None
        self._exchange: Exchange | None = None
        self._last_run = self._reached = 0
        self._running: asyncio.Task[m.Finished] | None = None
        self._stopped_run = 0
        self._requests: asyncio.Queue[Letter] = asyncio.Queue(MOST_QUEUED_REQUESTS)
        self._server = asyncio.create_task(self._serve())

    @property
    def reserved_bytes(self) -> int:
        return self.building_bytes + sum(fragment.reserved_bytes for fragment in self.fragments.values())

    def close(self) -> None:
        self._server.cancel()
        self._stop_running()
        self.channel.close()
        self._keep_only([])

    def on_letter(self, source: PeerId, letter: Letter) -> None:
        message = letter.message
        if isinstance(message, (m.Halo, m.Sum, m.Save)):
            if letter.epoch == self.channel.epoch:
                self._on_run_message(source, message)
        elif source != self.coordinator:
            self.channel.answer(source, letter, m.Failure("no job"))
        elif isinstance(message, m.Close):
            self._workshop.end(letter.job)
        elif isinstance(message, m.Stop):
            self._stopped_run = max(self._stopped_run, message.run)
            if self._last_run <= message.run:
                self._stop_running()
        elif letter.call and not self._requests.full():
            self._stop_running()  # the coordinator asks nothing during a run that it still wants
            self._requests.put_nowait(letter)

    def _on_run_message(self, source: PeerId, message: m.Halo | m.Sum | m.Save) -> None:
        if exchange := self._exchange_of(message.run):
            if isinstance(message, m.Halo):
                exchange.on_halo(source, message)
            elif isinstance(message, m.Sum):
                exchange.on_sum(source, message)
            else:
                exchange.requested_ticket = message.ticket

    def on_lost(self, peer: PeerId, loss: Loss) -> None:
        """Messages to a lost neighbour are dropped, so it could wait for ever, even after our own run."""
        if self._share and any(one.member.id == peer for one in self._share.wire.neighbours):
            self.channel.send(self.coordinator, m.Failure("neighbour", "" if loss == "reset" else peer))

    def _stop_running(self) -> None:
        if self._running is not None:
            self._running.cancel()

    def _exchange_of(self, run: int) -> Exchange | None:
        if self._share and self._mail and run > self._stopped_run:
            if self._exchange is None or run > self._exchange.run:
                self._exchange = Exchange(run, self._own_id, self._share.wire, self._mail)
            if run == self._exchange.run:
                return self._exchange
        return None

    async def _serve(self) -> None:
        while True:
            letter = await self._requests.get()
            self.channel.answer(self.coordinator, letter, await self._answer_or_failure(letter))
            del letter  # it may hold a whole fragment

    async def _answer_or_failure(self, letter: Letter) -> m.Message:
        try:
            return await self._answer(letter)
        except InputError as error:
            return m.Failure("input", str(error))
        except PreconditionerError as error:
            return m.Failure("preconditioner", str(error))
        except MemoryError as error:
            return m.Failure("memory", str(error) or "it ran out of memory")
        except Exception as error:
            if not isinstance(error, InvalidRequestError):
                log.warning("job %r: a %s request failed: %r", letter.job, m.kind_of(letter.message), error)
            return m.Failure("internal", repr(error))

    async def _answer(self, letter: Letter) -> m.Message:
        request, share = letter.message, self._share
        if isinstance(request, m.Open):
            return await self._open(request)
        if isinstance(request, m.Echo):
            return m.Echo(np.zeros(request.answer_bytes, np.uint8))
        if isinstance(request, m.Place):
            return await self._place(request)
        if isinstance(request, m.Wire) and letter.epoch > self.channel.epoch:
            return self._wire(request, letter.epoch)
        if share is None or letter.epoch != self.channel.epoch:
            return m.Failure("superseded")
        if isinstance(request, m.Multiply):
            return await self._multiply(share, request)
        if isinstance(request, m.Precondition):
            return await self._precondition(share, request)
        if isinstance(request, m.Run):
            return await self._run(share, request)
        raise InvalidRequestError(f"a worker takes no {m.kind_of(request)!r} request")

    async def _open(self, request: m.Open) -> m.Opened:
        speed = await self._world.compute.speed() if request.measure else 1.0
        room_bytes = self._workshop.free_bytes() + self.reserved_bytes
        threads, machine = self._workshop.threads, self._workshop.machine
        return m.Opened(speed, threads, room_bytes, list(self.fragments), self._world.clock(), machine)

    async def _place(self, request: m.Place) -> m.Placed:
        if request.keep is not None:
            self._keep_only(request.keep)
        self.fragments.pop(request.fragment, None)
        needed_bytes, free_bytes = reserved_bytes(request), self._workshop.free_bytes()
        if needed_bytes > free_bytes:
            raise MemoryError(
                f"a fragment needs {format_bytes(needed_bytes)}; {format_bytes(free_bytes)} is free"
            )
        self.building_bytes = needed_bytes
        try:
            cost_s = build_seconds(request.indptr.size, request.data.size)
            build = partial(_build_fragment, request, self._workshop.threads, self._world.compute.timed)
            fragment = self.fragments[request.fragment] = await self._stopwatch.run_slow(cost_s, build)
        finally:
            self.building_bytes = 0
        return m.Placed(fragment.matrix.format)

    def _keep_only(self, wanted: list[int]) -> None:
        if self._mail is not None:
            self._mail.close()
        self._buffers.clear()  # the coordinator may go back to a checkpoint in them
        self._share = self._exchange = self._mail = None
        self.fragments = {key: self.fragments[key] for key in wanted if key in self.fragments}

    def _wire(self, request: m.Wire, epoch: int) -> m.Message:
        self._keep_only(request.fragments)
        if epoch > 1:
            log.info(
                "job %r recovered or moved work: %d fragments are here", self.channel.job, len(self.fragments)
            )
        self.channel.epoch = epoch
        if len(self.fragments) < len(request.fragments):
            return m.Failure("no job", "a fragment is missing")
        if self.fragments:
            self._share = Share(request, list(self.fragments.values()), self._stopwatch)
            self._mail = Mail(
                self._own_id, request, self.channel, self._stopwatch, self._shared, self._on_run_message
            )
            self.channel.hosts = {one.member.id: one.host for one in request.neighbours}
        return m.Wired(self._last_run, self._reached, self._stopwatch.take_usage())

    async def _multiply(self, share: Share, request: m.Multiply) -> m.Product:
        x = request.x
        require(x.ndim in (1, 2), "vector")
        share.require_vectors(x, len(x))
        await share.prepare(x.dtype)
        cost_s = (share.own_cost_s + share.ghost_cost_s) * (x.shape[1] if x.ndim == 2 else 1)
        y = await self._stopwatch.run(cost_s, share.answer, request)
        return m.Product(y if request.out is None else None, self._stopwatch.take_usage())

    async def _precondition(self, share: Share, request: m.Precondition) -> m.Product:
        require(request.x.ndim == 1, "vector")
        share.require_vectors(request.x, share.rows)
        preconditioner = await share.preconditioner(
            request.preconditioner, request.symmetric, request.x.dtype
        )
        z = np.empty_like(request.x)
        await self._stopwatch.run(preconditioner.cost_s, preconditioner.apply, request.x, z)
        return m.Product(z, self._stopwatch.take_usage())

    async def _run(self, share: Share, request: m.Run) -> m.Message:
        exchange = self._exchange_of(request.run)
        if exchange is None or not self._requests.empty():
            return m.Failure("superseded")
        for neighbour in share.wire.neighbours:
            self._workshop.post.switchboard.introduce(neighbour.member, via=self.coordinator)
        space = PeerSpace(share, exchange, self._stopwatch, self._workshop.threads)
        tell = partial(self.channel.send, self.coordinator)
        iteration = Iteration(request, space, exchange, self._stopwatch, tell, self._buffers)
        self._last_run = request.run
        running = self._running = asyncio.create_task(iteration.finish(share.dtype))
        await asyncio.wait([running])
        self._running, self._stopped_run = None, max(self._stopped_run, request.run)
        self._reached = iteration.reached
        return m.Failure("superseded") if running.cancelled() else running.result()


def _build_fragment(request: m.Place, threads: int, timed: bool) -> Fragment:
    """Compiles for the likeliest vectors too, so that the first product isn't timed with it."""
    fragment = Fragment(request, threads, timed)
    fragment.prepare(fragment.dtype)
    return fragment
