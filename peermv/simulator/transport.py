"""The transport of a simulated host, with the failures that sockets show: closed, refused, or silent."""

from collections.abc import Sequence

from peermv.links.packet_costs import SEGMENT_HEADER_BYTES
from peermv.protocol.shared_memory import SharedMemory
from peermv.protocol.world import Frame, Lane, PeerId, Receiver
from peermv.simulator.fabric import Fabric
from peermv.simulator.loop import Process
from peermv.simulator.processor import SimulatedCompute
from peermv.simulator.wire import wire_bytes

_SIGNAL_BYTES = SEGMENT_HEADER_BYTES  # a bare TCP segment: SYN, FIN or RST


class SimulatedTransport:
    """`directory` maps the address of every host in the simulation to its transport."""

    shared: SharedMemory | None = None

    def __init__(
        self,
        host: int,
        fabric: Fabric,
        directory: dict[str, "SimulatedTransport"],
        process: Process,
        compute: SimulatedCompute,
    ) -> None:
        self.host = host
        self.address = f"host-{host}:7700"
        self.dialable = not fabric.network.host(host).behind_nat  # otherwise only replies get in
        self._fabric, self._directory, self._process, self._compute = fabric, directory, process, compute
        self._peer: PeerId = ""
        self._receiver: Receiver | None = None
        self._dialed: dict[PeerId, SimulatedTransport] = {}  # kept until forgotten, as ZeroMQ redials
        self._accepted: dict[PeerId, SimulatedTransport] = {}
        self._contacts: dict[SimulatedTransport, None] = {}  # the far ends of open connections
        directory[self.address] = self

    def start(self, peer: PeerId, receiver: Receiver) -> None:
        self._peer, self._receiver = peer, receiver

    def send(self, peer: PeerId, address: str | None, lane: Lane, frames: Sequence[Frame]) -> bool:
        if self._receiver is None:
            return False
        remote = self._accepted.get(peer)
        replying = remote is not None
        if remote is None and (remote := self._dialed.get(peer)) is None:
            if address is None or address not in self._directory:
                return False
            remote = self._dialed[peer] = self._directory[address]
        if replying or remote.dialable:
            if remote not in self._contacts:
                self._contacts[remote] = None
                if not replying and remote._receiver is not None:  # a refusal takes one round trip
                    self._fabric.dial(self.host, remote.host)
            size_bytes = 0
            for frame in frames:
                size_bytes += frame.nbytes if type(frame) is memoryview else len(frame)
            self._fabric.carry_at(
                self._compute.charge_packet(),
                self.host,
                remote.host,
                lane,
                wire_bytes(size_bytes, len(frames)),
                SimulatedTransport._on_packet,
                (remote, self, frames, replying),
            )
        return True

    async def resolve(self, address: str) -> list[str]:
        return [address]

    async def knock(self, address: str) -> bool:
        """No work holds up a simulated peer's answers, so a knock would tell nothing that a probe doesn't."""
        return False

    def observed_host(self, peer: PeerId) -> str | None:
        remote = self._accepted.get(peer)
        return None if remote is None else remote.address.partition(":")[0]

    def is_own(self, host: str) -> bool:
        return True

    def follow(self, address: str) -> None:
        """Its address never changes."""

    def require_room(self, peers: int) -> None:
        """Its connections take no descriptors."""

    def forget(self, peer: PeerId) -> None:
        for remote in (self._accepted.pop(peer, None), self._dialed.pop(peer, None)):
            # The same host may also be in use under its other name, its address or its id.
            if remote is not None and remote._peer not in self._dialed and remote._peer not in self._accepted:
                self._hang_up(remote)

    def close(self) -> None:
        """Stop listening. What was sent before still goes out."""
        self._receiver = None
        for remote in list(self._contacts):
            self._hang_up(remote)

    def crash(self) -> None:
        """The process is killed: its unsent packets are gone, and the system closes its sockets."""
        for remote in self._contacts:
            self._fabric.discard_unsent(self.host, remote.host)
        self.close()

    def lose_connections(self, hosts: Sequence[int] | None = None) -> None:
        """Break the connections with `hosts`, or with all. Both ends notice, and can dial again."""
        for remote in list(self._contacts):
            if hosts is None or remote.host in hosts:
                self._fabric.sever(self.host, remote.host)
                self._fabric.sever(remote.host, self.host)
                self._on_hang_up(remote)
                remote._on_hang_up(self)

    def _on_packet(self, sender: "SimulatedTransport", frames: Sequence[Frame], replying: bool) -> None:
        if self._receiver is None:
            if replying:
                self._signal(sender, refused=False)
            else:
                self._on_dial(sender)
            return
        self._contacts[sender] = None
        if not replying:
            self._accepted[sender._peer] = sender
        due_s, loop, process = self._compute.charge_packet(), self._fabric.loop, self._process
        if not process.stalls and loop.skip_to(due_s):
            process.context.run(self._receiver.on_packet, frames)
        else:
            loop.call_at(due_s, self._deliver, frames, context=process.context)

    def _deliver(self, frames: Sequence[Frame]) -> None:
        if self._receiver is not None:
            self._receiver.on_packet(frames)

    def _hang_up(self, remote: "SimulatedTransport") -> None:
        self._fabric.call_at(self._compute.charge_packet(), self._signal, remote, False)

    def _signal(self, remote: "SimulatedTransport", refused: bool) -> None:
        self._contacts.pop(remote, None)
        notice = remote._on_refusal if refused else remote._on_hang_up
        self._fabric.carry(self.host, remote.host, Lane.CONTROL, _SIGNAL_BYTES, notice, self)

    def _on_hang_up(self, remote: "SimulatedTransport") -> None:
        if self._receiver is None or remote not in self._contacts:
            return
        del self._contacts[remote]
        self._accepted.pop(remote._peer, None)
        self._report(remote._peer, refused=False)
        if self._names_of(remote):
            self._fabric.carry(self.host, remote.host, Lane.CONTROL, _SIGNAL_BYTES, remote._on_dial, self)

    def _on_dial(self, caller: "SimulatedTransport") -> None:
        if self._receiver is None:
            self._signal(caller, refused=True)

    def _on_refusal(self, remote: "SimulatedTransport") -> None:
        for peer in self._names_of(remote):
            self._report(peer, refused=True)

    def _names_of(self, remote: "SimulatedTransport") -> list[PeerId]:
        """The names under which this host dials `remote`."""
        return [name for name in (remote._peer, remote.address) if name in self._dialed]

    def _report(self, peer: PeerId, refused: bool) -> None:
        due_s = self._compute.charge_packet()  # which puts it behind the packets that came before
        self._fabric.loop.call_at(due_s, self._deliver_closed, peer, refused, context=self._process.context)

    def _deliver_closed(self, peer: PeerId, refused: bool) -> None:
        if self._receiver is not None:
            self._receiver.on_closed(peer, refused)
