"""The real transport: one listening ROUTER, and a DEALER for each lane of each peer that we dial."""

import asyncio
import errno
import itertools
import logging
import math
import socket as system_sockets
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import zmq
from zmq.utils.monitor import parse_monitor_message

from peermv.errors import AddressError, InputError, NetworkError
from peermv.protocol import addresses, descriptors, knocking
from peermv.protocol.curve import ZAP_ENDPOINT, Curve
from peermv.protocol.shared_memory import SharedMemory
from peermv.protocol.sockets import LoopSocket
from peermv.protocol.token import Token
from peermv.protocol.world import Frame, Lane, PeerId, Receiver

log = logging.getLogger("peermv")

IPC = "ipc://"
LARGEST_FRAME_BYTES = 1024 * 1024
HANDSHAKE_FAILURES = (
    zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
)
FAILURES_THAT_MEAN_REJECTION = 3
GOODBYE_LINGER_MS = 200
CONNECT_WITHIN_S = 4
FEWEST_PEERS = 4  # that a member of any network talks to
WARN_EVERY_S = 60.0
# A listener hears that a connection has ended a little before it stops taking packets for it.
ROLL_CALLS_AFTER_S = (0.002, 0.02, 0.2, 1.0)
SOCKET_OPTIONS = {
    zmq.LINGER: 0,
    zmq.MAXMSGSIZE: LARGEST_FRAME_BYTES,
    zmq.BACKLOG: 1024,
    zmq.CONNECT_TIMEOUT: 1000 * CONNECT_WITHIN_S,
    zmq.RECONNECT_IVL: 50,
    zmq.RECONNECT_IVL_MAX: 500,
    # These end a connection that a NAT or a partition has left half open.
    zmq.TCP_MAXRT: 60_000,
    zmq.TCP_KEEPALIVE: 1,
    zmq.TCP_KEEPALIVE_IDLE: 30,
}


@dataclass(eq=False)
class _Dial:
    """The connections that we keep opening to one address."""

    address: str
    endpoint: str = ""  # the same in numbers, once it is known
    lanes: list[LoopSocket] = field(default_factory=list)
    monitor: LoopSocket | None = None
    peers: set[PeerId] = field(default_factory=set)
    connected: bool = False
    failed_handshakes: int = 0
    is_being_checked: bool = False


@dataclass
class _Inbound:
    """A connection that another peer opened."""

    peer: PeerId
    lane: Lane
    descriptor: int | None  # ZeroMQ tells it for TCP only
    host: str | None


class ZmqTransport:
    """Listens on TCP, where every link needs the token, or in a private folder, where none does."""

    _receiver: Receiver
    _listener: LoopSocket

    def __init__(self, address: str, token: Token | None) -> None:
        """Bind at once, so that a port in use is reported before anything else starts."""
        local = address.startswith(IPC)
        if token is None and not local:
            raise NetworkError("A TCP link needs a token.")
        needed = descriptors.A_LISTENER + FEWEST_PEERS * descriptors.A_DIAL
        if shortage := descriptors.shortage(needed, "for a peer"):
            raise NetworkError(shortage)
        self.shared = SharedMemory(Path(address.removeprefix(IPC)).parent) if local else None
        self._curve = None if local or token is None else Curve(token)
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._context.set(zmq.MAX_SOCKETS, min(16384, int(self._context.get(zmq.SOCKET_LIMIT))))
        self._id = ""
        self._serial = itertools.count()
        self._dials: dict[str, _Dial] = {}
        self._dial_of: dict[PeerId, _Dial] = {}
        self._inbound: dict[bytes, _Inbound] = {}
        self._identity_of: dict[tuple[PeerId, Lane], bytes] = {}
        self._helpers: list[LoopSocket] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._roll_calls: asyncio.Task[None] | None = None
        self._warned_at_s = -math.inf
        self._closed = False
        self._may_move = not local and addresses.split_address(address)[1] == 0
        self._router = self._new_socket(zmq.ROUTER)
        self._router.router_mandatory = self._router.router_handover = True
        self._authenticator = self._new_socket(zmq.REP)
        self._authenticator.bind(ZAP_ENDPOINT)
        try:
            self.address = self._bind_local(address) if local else self._bind_tcp(address)
        except BaseException:
            self._context.destroy()
            raise

    def _new_socket(self, kind: int) -> zmq.Socket[bytes]:
        socket = self._context.socket(kind)
        for option, value in SOCKET_OPTIONS.items():
            socket.set(option, value)
        return socket

    def _bind_local(self, address: str) -> str:
        self._router.bind(address)
        return address

    def _bind_tcp(self, address: str) -> str:
        assert self._curve is not None
        host, port = addresses.split_address(address)
        if host != addresses.ALL_INTERFACES:
            found = addresses.resolve(address)
            if not found:
                raise InputError(f"Can't listen on {address}: the name {host} is unknown.")
            host = addresses.host_of(found[0])
        everywhere = host == addresses.ALL_INTERFACES
        self._router.ipv6 = ":" in host or (everywhere and system_sockets.has_dualstack_ipv6())
        self._curve.protect_listener(self._router)
        try:
            self._router.bind(f"tcp://{addresses.join_address(host, port)}")
        except zmq.ZMQError as error:
            in_use = error.errno == errno.EADDRINUSE
            cause = f"port {port} is already in use" if in_use else zmq.strerror(error.errno or 0)
            raise AddressError(
                f"Can't listen on {address}: {cause}. Choose another address with --listen"
                + (", or use --join if a peer already runs there." if in_use else ".")
            ) from None
        return addresses.join_address(
            host, int(self._router.get_string(zmq.LAST_ENDPOINT).rpartition(":")[2])
        )

    def start(self, peer: PeerId, receiver: Receiver) -> None:
        self._id, self._receiver = peer, receiver
        self._listener = LoopSocket(self._router, self._on_inbound)
        events = zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED
        self._helpers = [
            LoopSocket(self._authenticator, self._on_admission_request),
            LoopSocket(self._router.get_monitor_socket(events), self._on_listener_event),
        ]

    def close(self) -> None:
        self._closed = True
        for task in self._tasks:
            task.cancel()
        for dial in list(self._dials.values()):
            self._hang_up(dial, GOODBYE_LINGER_MS if dial.connected else 0)
        self._router.disable_monitor()
        for helper in self._helpers:
            helper.close()
        self._listener.close(GOODBYE_LINGER_MS)
        self._context.term()

    async def resolve(self, address: str) -> list[str]:
        if self._curve is None:
            return [address]
        return await asyncio.to_thread(addresses.resolve, address)

    async def knock(self, address: str) -> bool:
        if self._curve is None:
            return self._is_in_own_folder(address) and await knocking.at_path(address.removeprefix(IPC))
        try:
            found = await self.resolve(address)
        except InputError:
            return False
        return bool(found) and await knocking.at_port(*addresses.split_address(found[0]))

    def _is_in_own_folder(self, address: str) -> bool:
        return address.rpartition("/")[0] == self.address.rpartition("/")[0]

    def observed_host(self, peer: PeerId) -> str | None:
        identity = self._identity_of.get((peer, Lane.CONTROL))
        return self._inbound[identity].host if identity else None

    def is_own(self, host: str) -> bool:
        return self._curve is None or addresses.is_own(host)

    def follow(self, address: str) -> None:
        old_host, port = addresses.split_address(self.address)
        host = addresses.interface_towards(address)
        if self._may_move and host and not addresses.is_wildcard(self.address) and not self.is_own(old_host):
            moved = addresses.join_address(host, port)
            with suppress(zmq.ZMQError):  # we may still be listening there; a dial-back will tell
                self._router.bind(f"tcp://{moved}")
            self.address = moved

    def require_room(self, peers: int) -> None:
        each = descriptors.A_DIAL + (0 if self._curve else descriptors.A_LOCAL_CALLER)
        held = descriptors.A_DIAL * len(self._dials) + len(self._inbound)
        if shortage := descriptors.shortage(max(0, peers * each - held), f"for {peers:,} peers"):
            raise NetworkError(shortage)

    def send(self, peer: PeerId, address: str | None, lane: Lane, frames: Sequence[Frame]) -> bool:
        if self._closed:
            return True
        dial = self._dial_of.get(peer)
        if dial is None or not dial.connected:
            if self._send_back(peer, lane, frames):
                return True
            if address is None:
                return False
            if dial is None or dial.address != address:
                self._release_dial(peer)
                if address not in self._dials and not self._has_room(descriptors.A_DIAL):
                    return False
                dial = self._dials.get(address) or self._dial(address)
                dial.peers.add(peer)
                self._dial_of[peer] = dial
        if dial.lanes:
            with suppress(zmq.Again):  # a full queue loses the packet, and its stream sends it again
                dial.lanes[lane].send(frames)
        return True

    def forget(self, peer: PeerId) -> None:
        self._release_dial(peer)
        for lane in Lane:
            self._inbound.pop(self._identity_of.pop((peer, lane), b""), None)

    def _has_room(self, count: int) -> bool:
        """Whether so many more descriptors may be opened. If not, the user hears of it."""
        if self.shared is not None:  # ZeroMQ aborts when it can't accept a local connection
            callers = len(list(Path(self.address.removeprefix(IPC)).parent.glob("*.socket")))
            count += max(0, descriptors.A_LOCAL_CALLER * callers - len(self._inbound))
        shortage = descriptors.shortage(count, "for another connection")
        now_s = asyncio.get_running_loop().time()
        if shortage and now_s - self._warned_at_s >= WARN_EVERY_S:
            self._warned_at_s = now_s
            log.error("%s Until then, some peers are reached through a relay or not at all.", shortage)
        return shortage is None

    def _spawn(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    # Connections that others opened

    def _on_admission_request(self, frames: list[zmq.Frame]) -> None:
        if self._curve is not None:
            self._helpers[0].send(self._curve.judge([frame.bytes for frame in frames]))

    def _on_inbound(self, frames: list[zmq.Frame]) -> None:
        identity = frames[0].bytes
        if identity not in self._inbound:
            self._note_inbound(identity, frames[1])
        if len(frames[1]):
            self._receiver.on_packet([frame.buffer for frame in frames[1:]])

    def _note_inbound(self, identity: bytes, frame: zmq.Frame) -> None:
        """A dialer's identity is its peer id, its lane and a serial number."""
        words = identity.decode(errors="replace").split(" ")
        if len(words) != 3 or words[1] not in Lane.__members__:
            return
        peer, lane = words[0], Lane[words[1]]
        host = addresses.numeric_host(str(frame.get("Peer-Address"))) if self._curve else None
        self._inbound.pop(self._identity_of.get((peer, lane), b""), None)
        descriptor = int(frame.get(zmq.SRCFD)) if self._curve else None
        self._inbound[identity] = _Inbound(peer, lane, descriptor, str(host) if host else None)
        self._identity_of[peer, lane] = identity

    def _send_back(self, peer: PeerId, lane: Lane, frames: Sequence[Frame]) -> bool:
        identity = self._identity_of.get((peer, lane)) or self._identity_of.get((peer, Lane.CONTROL))
        if identity is None:
            return False
        try:
            self._listener.send([identity, *frames])
        except zmq.Again:
            pass
        except zmq.ZMQError:
            self._drop_inbound(identity)
            return self._send_back(peer, lane, frames)
        return True

    def _on_listener_event(self, frames: list[zmq.Frame]) -> None:
        event = parse_monitor_message([frame.bytes for frame in frames])
        if event["event"] == zmq.EVENT_ACCEPTED:
            self._has_room(0)
        elif self._curve is not None:
            for identity in [key for key, one in self._inbound.items() if one.descriptor == event["value"]]:
                self._drop_inbound(identity)
        else:
            if self._roll_calls is not None:
                self._roll_calls.cancel()
            self._roll_calls = self._spawn(self._call_the_roll())

    async def _call_the_roll(self) -> None:
        """Find the local connection that has ended: an empty packet can't be sent on it."""
        for delay_s in ROLL_CALLS_AFTER_S:
            await asyncio.sleep(delay_s)
            for peer, lane in list(self._identity_of):
                self._send_back(peer, lane, [b""])

    def _drop_inbound(self, identity: bytes) -> None:
        inbound = self._inbound.pop(identity)
        del self._identity_of[inbound.peer, inbound.lane]
        if inbound.lane is Lane.CONTROL:
            self._report_closed(inbound.peer, refused=False)

    def _report_closed(self, peer: PeerId, refused: bool) -> None:
        if not self._closed:
            asyncio.get_running_loop().call_soon(self._receiver.on_closed, peer, refused)

    # Connections that we open

    def _dial(self, address: str) -> _Dial:
        """An address that this transport may not use gives a dial without sockets, which drops packets."""
        dial = self._dials[address] = _Dial(address)
        if self._curve is None:
            if self._is_in_own_folder(address):
                self._connect(dial, address)
            return dial
        with suppress(InputError):
            host, port = addresses.split_address(address)
            if addresses.numeric_host(host):
                self._connect(dial, f"tcp://{addresses.join_address(host, port)}")
            else:  # ZeroMQ's own lookup would block all of its connections
                self._spawn(self._connect_by_name(dial))
        return dial

    async def _connect_by_name(self, dial: _Dial) -> None:
        found = await self.resolve(dial.address)
        if found and dial.peers:
            self._connect(dial, f"tcp://{found[0]}")

    def _connect(self, dial: _Dial, endpoint: str) -> None:
        serial, dial.endpoint = next(self._serial), endpoint
        for lane in Lane:
            socket = self._new_socket(zmq.DEALER)
            socket.routing_id = f"{self._id} {lane.name} {serial}".encode()
            socket.ipv6 = "[" in endpoint
            if self._curve is not None:
                self._curve.protect_dialer(socket)
            if lane is Lane.CONTROL:
                events = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED | zmq.EVENT_CLOSED
                monitor = socket.get_monitor_socket(events | HANDSHAKE_FAILURES, f"inproc://dial-{serial}")
                dial.monitor = LoopSocket(monitor, partial(self._on_dial_event, dial))
            with suppress(zmq.ZMQError):  # an address that ZeroMQ can't use is one that never answers
                socket.connect(endpoint)
            dial.lanes.append(LoopSocket(socket, self._on_reply))

    def _on_reply(self, frames: list[zmq.Frame]) -> None:
        if len(frames[0]):
            self._receiver.on_packet([frame.buffer for frame in frames])

    def _on_dial_event(self, dial: _Dial, frames: list[zmq.Frame]) -> None:
        event = parse_monitor_message([frame.bytes for frame in frames])["event"]
        if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            dial.connected, dial.failed_handshakes = True, 0
            with suppress(zmq.Again):
                dial.lanes[Lane.BULK].send([b""])  # shows the other side a way back on this lane
        elif event & HANDSHAKE_FAILURES:
            dial.failed_handshakes += 1
            if dial.failed_handshakes >= FAILURES_THAT_MEAN_REJECTION or event != (
                zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
            ):
                self._receiver.on_rejected(dial.address)
        else:
            was_connected, dial.connected = dial.connected, False
            failed = event == zmq.EVENT_CLOSED
            if not failed:
                self._report_dial(dial, refused=False)
            if self._curve is None and failed:
                self._report_dial(dial, refused=True)
            elif self._curve is not None and (was_connected or failed) and not dial.is_being_checked:
                dial.is_being_checked = True
                self._spawn(self._check_for_refusal(dial))

    async def _check_for_refusal(self, dial: _Dial) -> None:
        """ZeroMQ doesn't say why a dial failed. Only a refusal shows that the peer has ended."""
        refused = await addresses.refuses(dial.endpoint, CONNECT_WITHIN_S)
        dial.is_being_checked = False
        if refused and not dial.connected:
            self._report_dial(dial, refused=True)

    def _report_dial(self, dial: _Dial, refused: bool) -> None:
        for peer in list(dial.peers):
            # Its own connection to us may still work. An empty packet shows if that has ended too.
            if not self._send_back(peer, Lane.CONTROL, [b""]):
                self._report_closed(peer, refused)

    def _release_dial(self, peer: PeerId) -> None:
        if dial := self._dial_of.pop(peer, None):
            dial.peers.discard(peer)
            if dial.peers == {dial.address}:  # a greeting must not keep a dead connection in use
                self._release_dial(dial.address)
            elif not dial.peers and not self._closed:
                self._hang_up(dial, 0)

    def _hang_up(self, dial: _Dial, linger_ms: int) -> None:
        del self._dials[dial.address]
        if dial.monitor is not None:
            dial.lanes[Lane.CONTROL].socket.disable_monitor()
            dial.monitor.close()
        for lane in dial.lanes:
            lane.close(linger_ms)
