"""A node in the real world: ZeroMQ, the system's clock and randomness, and threads to compute in."""

import asyncio
import getpass
import math
import os
import random
import socket
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from peermv.errors import InputError
from peermv.heap import hoard_no_memory, share_one_heap
from peermv.kernels.cost import SMALLEST_COMPILING_BYTES
from peermv.links import LinkModel
from peermv.machine import machine_name, memory_limit_bytes, ulimit_room_bytes, usable_cores
from peermv.peer.compute import RealCompute
from peermv.peer.keeper.service import Storage
from peermv.peer.membership.joining import RETRY_AFTER_S, unreachable
from peermv.peer.node import Node, PeerSettings
from peermv.protocol import addresses
from peermv.protocol.token import Token
from peermv.protocol.world import Shaper, World
from peermv.protocol.zeromq import ZmqTransport
from peermv.solvers.own_code import AllowedCode

SHARE_OF_MEMORY = 0.6  # the rest is for the interpreter, factors, and messages on their way
SHARE_OF_ADDRESSES = 0.85  # of those that are still free once the interpreter has started
COMPILER_ADDRESS_BYTES = 200_000_000  # that its libraries map, beyond the memory that it takes
WANTED_DESCRIPTORS = 10_000


@dataclass(frozen=True)
class Offer:
    """What a peer gives to others' jobs. None is as much as this machine or container has."""

    works: bool = True
    threads: int | None = None
    memory_bytes: int | None = None
    allowed: AllowedCode = field(default_factory=AllowedCode)
    storage: Storage | None = None  # for detached jobs


def start_node(listen: str, token: Token | None, offer: Offer, advertise: str | None = None) -> Node:
    """Call it inside the loop that the node is to live on."""
    _allow_many_connections()
    memory_bytes = _within_ulimit(offer.memory_bytes or int(SHARE_OF_MEMORY * memory_limit_bytes()))
    advertised = None if advertise is None else _advertised_host(advertise)
    transport = ZmqTransport(listen, token)
    if advertised is not None:
        host, port = advertised
        advertise = addresses.join_address(host, port or addresses.split_address(transport.address)[1])
    settings = PeerSettings(
        works=offer.works,
        threads=offer.threads or usable_cores(),
        memory_bytes=memory_bytes,
        hostname=socket.gethostname(),
        pid=os.getpid(),
        advertise=advertise,
        machine=machine_name(),
        allowed=offer.allowed,
        storage=offer.storage,
        user=_user_name(),
    )
    node = Node(World(transport, RealCompute(), time.perf_counter, random.Random(), _emulated_link), settings)
    node.start()
    return node


def _within_ulimit(memory_bytes: int) -> int:
    """What a process may offer when its addresses are capped. From now on it wastes none."""
    room_bytes = ulimit_room_bytes()
    if room_bytes == math.inf:
        return memory_bytes
    share_one_heap()
    hoard_no_memory()
    with_compiler = SHARE_OF_ADDRESSES * room_bytes - COMPILER_ADDRESS_BYTES
    without = min(SHARE_OF_MEMORY * room_bytes, SMALLEST_COMPILING_BYTES - 1)
    return int(min(memory_bytes, max(with_compiler, without)))


async def address_towards(names: Sequence[str], timeout_s: float) -> str:
    """A free port on the interface that reaches the member to be joined."""
    deadline_s = time.monotonic() + timeout_s
    while True:
        found = [address for name in names for address in await asyncio.to_thread(addresses.resolve, name)]
        for address in found:
            if host := addresses.interface_towards(address):
                return addresses.join_address(host, 0)
        if time.monotonic() >= deadline_s:
            raise unreachable(names, resolved=bool(found))
        await asyncio.sleep(RETRY_AFTER_S)


def member_addresses(address: str | Sequence[str]) -> list[str]:
    """One address, or several, as a list or with commas between them."""
    names = address.split(",") if isinstance(address, str) else address
    if not isinstance(names, Sequence) or not names or not all(isinstance(name, str) for name in names):
        raise InputError(f'{address!r} isn\'t an address. Write it as text, such as "node1:7700".')
    checked = []
    for name in names:
        host, port = addresses.split_address(name)
        everywhere = addresses.is_wildcard(addresses.join_address(host, port))
        checked.append(addresses.join_address("127.0.0.1" if everywhere else host, port))
    return checked


def _advertised_host(advertise: str) -> tuple[str, int | None]:
    """Without a port, the one that the peer listens on is meant."""
    host, port = addresses.split_address(advertise)
    if addresses.is_wildcard(addresses.join_address(host, port)):
        raise InputError(
            f"Others can't dial {advertise}. Advertise the host name or address that they reach."
        )
    return host, port if advertise.rstrip().endswith(f":{port}") else None


def _user_name() -> str:
    try:
        name = getpass.getuser()
    except (KeyError, OSError):  # a container's user often has only a number
        return str(os.getuid()) if sys.platform != "win32" else "unknown"
    return "".join(filter(str.isprintable, name))


def _emulated_link(network: LinkModel, host: int, seed: int) -> Shaper:
    from peermv.simulator.emulator import EmulatedLink

    return EmulatedLink(network, host, seed=seed)


def _allow_many_connections() -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = WANTED_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, WANTED_DESCRIPTORS)
        if 0 <= soft < wanted:
            with suppress(OSError, ValueError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
