"""A network of real nodes on simulated hosts."""

import asyncio
import contextlib
import contextvars
import dataclasses
import gc
import secrets
import shutil
from collections.abc import Coroutine, Iterator
from typing import Any, TypeVar

import msgspec

from peermv.coordinator.options import Setting
from peermv.errors import InputError, NetworkError
from peermv.links import LinkModel
from peermv.peer.keeper.service import Storage
from peermv.peer.keeper.store import Store
from peermv.peer.membership.roster import Founders
from peermv.peer.node import Node, PeerSettings
from peermv.protocol.world import PeerId
from peermv.scratch import scratch_folder
from peermv.simulator.faults import FaultEvent, Faults
from peermv.simulator.hosts import Hosts, SimulatedHost
from peermv.simulator.loop import VirtualLoop
from peermv.solvers.own_code import AllowedCode

T = TypeVar("T")

MEMORY_BYTES = 16 * 10**9  # that each simulated peer accepts
DISK_BYTES = 4 * 10**9  # for its detached jobs
REJOIN_DELAY_S = 5.0
RETURN_WITHIN_S = 60.0
RELAYS_CHECKED_EVERY_S = 0.05
ALLOCATIONS_A_COLLECTION = 100_000


class SimulatedCluster:
    """A submitter on host 0 and `peers` peers on hosts 1, 2, ..., who already know each other.

    Virtual time passes only inside `run`. Any thread may call it, one at a time.
    """

    def __init__(self, peers: int, network: LinkModel, seed: int, faults: Faults | None = None) -> None:
        self._schedule = (faults or Faults()).schedule(peers, seed)
        present = (number for number in range(peers + 1) if number not in self._schedule.late)
        if all(network.host(number).behind_nat for number in present):
            raise InputError("Every host is behind NAT, so none can reach another. Leave one outside.")
        self._has_begun = False
        self.loop = VirtualLoop()
        self.hosts = Hosts(self.loop, network, seed)
        self.nodes: list[Node] = []  # by host number, the crashed ones too
        self.applied: list[FaultEvent] = []
        self._host_numbers: dict[PeerId, int] = {}
        self._network = network
        self._disks = (
            scratch_folder() / f"peermv-simulation-{secrets.token_hex(8)}"
        )  # made with the first job
        self._stores: dict[int, Store] = {}
        self._returning: asyncio.Task[None] | None = None
        self.loop.run_until_complete(self._form(peers))

    @property
    def submitter(self) -> Node:
        """One that crashes is replaced at once, as by a user who comes back for a detached job."""
        return self.nodes[0]

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run `coroutine` on the submitter's host until it ends."""
        if returning := self._returning:
            self._returning = None
            self.loop.run_until_complete(asyncio.wait([returning], timeout=RETURN_WITHIN_S))
        task = self.loop.create_task(coroutine, context=self.hosts[0].process.context.copy())
        with _rare_collections():
            result: T = self.loop.run_until_complete(task)
        return result

    def host_of(self, peer: PeerId) -> int:
        return self._host_numbers[peer]

    def start_faults(self) -> None:
        """Start the clock of the fault schedule. Later calls do nothing."""
        if not self._has_begun:
            self._has_begun = True
            self._await_next(self._schedule, self.loop.time())

    def apply(self, event: FaultEvent) -> None:
        """Carry out `event` now, whatever its time."""
        self.applied.append(event)
        if event.kind == "join":
            for _ in event.peers:
                self._arrive(self.hosts.add(), self._entries())
        elif event.kind == "restart":
            for number in event.peers:
                self.restart(number, self._entries())
        elif event.kind == "crash" and 0 in event.peers:
            self.hosts.apply(dataclasses.replace(event, peers=tuple(filter(None, event.peers))))
            self._crash_submitter()
        else:
            self.hosts.apply(event)

    def restart(self, number: int, entries: list[int] | None = None) -> asyncio.Task[None]:
        """Start a new peer, with the old one's store, on a host that has crashed. It joins by any host."""
        if store := self._stores.get(number):
            store.close()
        return self._arrive(
            self.hosts.reboot(number), entries or [one for one in range(len(self.nodes)) if one != number]
        )

    def _crash_submitter(self) -> None:
        """Nothing more leaves it, but its code runs on, so that the user's call ends with an error."""
        host = self.hosts[0]
        host.transport.crash()
        for job in list(self.submitter.jobs.values()):
            host.process.context.run(job.cancel, "because its submitter crashed")
        self.loop.create_task(self.submitter.close(), context=host.process.context.copy())
        self._returning = self.restart(0)

    def close(self) -> None:
        self.loop.close()
        for store in self._stores.values():
            store.close()
        shutil.rmtree(self._disks, ignore_errors=True)
        self.nodes.clear()

    async def _form(self, peers: int) -> None:
        for number in range(peers + 1):
            self.hosts.add().process.context.run(self._start_node, number)
        self.hosts.apply(FaultEvent(0.0, "crash", tuple(sorted(self._schedule.late))))
        present = {
            number: node for number, node in enumerate(self.nodes) if number not in self._schedule.late
        }
        hidden = [number for number in present if self._network.host(number).behind_nat]
        relay = self.nodes[min(present.keys() - {0, *hidden}, default=0)]
        for number in hidden:  # as a failed dial-back leaves a peer that has joined through `relay`
            membership = self.nodes[number].membership
            membership.own = msgspec.structs.replace(membership.own, address=None, relay=relay.id)
        founders = Founders(node.member for node in present.values())
        for number, node in present.items():
            self.hosts[number].process.context.run(node.membership.seed, founders)
        if hidden:
            for number in hidden:
                self.hosts[number].process.context.run(self.nodes[number].rpc.delivery.probe, relay.id)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(RETURN_WITHIN_S):
                    while not all(self.nodes[one].rpc.delivery.is_answering(relay.id) for one in hidden):
                        await asyncio.sleep(RELAYS_CHECKED_EVERY_S)

    def _entries(self) -> list[int]:
        """Newcomers join through the submitter, if it can be dialled."""
        if not self._network.submitter.behind_nat:
            return [0]
        return [number for number in range(len(self.nodes)) if not self._network.host(number).behind_nat]

    def setting(self, links: LinkModel | None) -> Setting:
        return Setting(
            "simulated",
            links,
            host_of=self.host_of,
            on_computing=self.start_faults,
            is_peer_due=self._schedule.is_peer_due,
            peers_vanish=self._schedule.leave_silently,
        )

    def _start_node(self, number: int) -> Node:
        settings = PeerSettings(
            allowed=AllowedCode(any_code=True),
            works=number > 0,
            threads=1,
            memory_bytes=MEMORY_BYTES,
            hostname=f"host-{number}",
            pid=0,
            machine="shared" if self._network.shared_cores else "",
            storage=self._storage(number) if number else None,
        )
        node = Node(self.hosts[number].world, settings)
        node.start()
        self.nodes[number : number + 1] = [node]
        self._host_numbers[node.id] = number
        return node

    def _storage(self, number: int) -> Storage:
        links = msgspec.structs.replace(self._network, submitter=self._network.host(number))
        store = self._stores[number] = Store(self._disks / str(number), DISK_BYTES)
        return Storage(store, self.setting(links), self.loop.time)

    def _arrive(self, host: SimulatedHost, entries: list[int]) -> asyncio.Task[None]:
        async def join() -> None:
            node = self._start_node(host.transport.host)
            while True:
                with contextlib.suppress(NetworkError):  # the others may be cut off just now
                    await node.join([self.hosts[entry].transport.address for entry in entries])
                    return node.detached.resume()
                await asyncio.sleep(REJOIN_DELAY_S)

        return self.loop.create_task(join(), context=host.process.context.copy())

    def _await_next(self, events: Iterator[FaultEvent], start_s: float) -> None:
        def strike(event: FaultEvent) -> None:
            self.apply(event)
            self._await_next(events, start_s)

        if (event := next(events, None)) is not None:
            self.loop.call_at(start_s + event.at_s, strike, event, context=contextvars.Context())


@contextlib.contextmanager
def _rare_collections() -> Iterator[None]:
    """Packets in flight outlive Python's young generations, and would keep setting off full collections."""
    thresholds = gc.get_threshold()
    if not 0 < thresholds[0] < ALLOCATIONS_A_COLLECTION:
        yield
        return
    gc.set_threshold(ALLOCATIONS_A_COLLECTION)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
