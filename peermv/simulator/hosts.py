"""Simulated hosts on one network, each with the `World` that a peer lives in, and the faults they suffer."""

import random
from dataclasses import dataclass

from peermv.links import LinkModel
from peermv.protocol.world import World
from peermv.simulator.cores import SharedCores
from peermv.simulator.fabric import Cut, Fabric
from peermv.simulator.faults import FaultEvent
from peermv.simulator.loop import Process, VirtualLoop
from peermv.simulator.processor import CrowdedCompute, SimulatedCompute
from peermv.simulator.transport import SimulatedTransport


@dataclass(frozen=True)
class SimulatedHost:
    """One simulated machine, with the process that runs on it."""

    process: Process
    transport: SimulatedTransport
    world: World


class Hosts:
    """The simulated machines of a network, and the fabric between them."""

    def __init__(self, loop: VirtualLoop, network: LinkModel, seed: int) -> None:
        self._loop, self._network, self._seed = loop, network, seed
        self._fabric = Fabric(loop, network, random.Random(f"jitter {seed}"))
        self._cores = SharedCores(network.shared_cores) if network.shared_cores else None
        self._directory: dict[str, SimulatedTransport] = {}
        self._hosts: list[SimulatedHost] = []
        self._vanished: tuple[int, ...] = ()

    def __getitem__(self, number: int) -> SimulatedHost:
        return self._hosts[number]

    def add(self) -> SimulatedHost:
        self._hosts.append(self._started(len(self._hosts), self._seed))
        return self._hosts[-1]

    def reboot(self, number: int) -> SimulatedHost:
        """A new process on a host whose last one has crashed."""
        self._hosts[number] = self._started(number, self._hosts[number].world.rng.getrandbits(64))
        return self._hosts[number]

    def _started(self, number: int, seed: int) -> SimulatedHost:
        process = Process()
        processor = self._loop, self._network.host(number).speed, self._network.packet_s
        compute = CrowdedCompute(*processor, self._cores) if self._cores else SimulatedCompute(*processor)
        transport = SimulatedTransport(number, self._fabric, self._directory, process, compute)
        world = World(transport, compute, self._loop.time, random.Random(f"host {number} {seed}"))
        return SimulatedHost(process, transport, world)

    def apply(self, event: FaultEvent) -> None:
        """Carry out any event but a join or a restart."""
        if event.kind in ("cut", "heal"):
            self._cut_or_heal(event)
            return
        if event.kind in ("vanish", "reappear"):
            self._vanish_or_reappear(event)
            return
        for host in (self._hosts[number] for number in event.peers):
            if event.kind == "crash":
                self._loop.stall(host.process)
                host.transport.crash()
            elif event.kind == "stall":
                self._loop.stall(host.process)
            elif event.kind == "resume":
                self._loop.resume(host.process)
            elif event.kind == "disconnect":
                host.transport.lose_connections(event.others)

    def _vanish_or_reappear(self, event: FaultEvent) -> None:
        """As a laptop that sleeps: it runs nothing, and its packets are lost. All of them share one cut."""
        before = self._vanished
        self._vanished = tuple(sorted(set(before) ^ set(event.peers)))
        self.apply(FaultEvent(event.at_s, "stall" if event.kind == "vanish" else "resume", event.peers))
        if self._vanished:
            self.apply(FaultEvent(event.at_s, "cut", self._vanished))
        if before:
            self.apply(FaultEvent(event.at_s, "heal", before))

    def _cut_or_heal(self, event: FaultEvent) -> None:
        outward, inward = Cut(event.peers, event.others), Cut(event.others, event.peers)
        for cut in {"both": (outward, inward), "out": (outward,), "in": (inward,)}[event.direction]:
            if event.kind == "cut":
                self._fabric.cut(cut)
                continue
            # TCP never skips bytes: a connection that lost some has ended, and its ends now find that out.
            for source, destination in self._fabric.heal(cut):
                self._hosts[source].transport.lose_connections([destination])
                self._hosts[destination].transport.lose_connections([source])
