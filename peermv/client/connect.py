"""The ways to get a network: start peers here, join others, or wait for others to join."""

import asyncio
import math
import os
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from peermv.checks import nonnegative_number, whole_number
from peermv.client.bridge import Bridge, LoopThread
from peermv.client.local_pool import LocalPool
from peermv.client.network import Network
from peermv.client.nodes import Offer, address_towards, member_addresses, start_node
from peermv.client.observer import Observer
from peermv.coordinator.options import Setting
from peermv.coordinator.worker_pool import PATIENCE_S
from peermv.errors import InputError, NetworkError
from peermv.links import LOCAL, LinkModel, format_bytes, format_seconds, parse_network
from peermv.machine import available_memory_bytes, usable_cores
from peermv.peer.node import Node
from peermv.protocol.token import Token, find_token
from peermv.simulator.fault_text import parse_faults
from peermv.simulator.faults import Faults

LinksLike = LinkModel | str | os.PathLike[str] | None
FaultsLike = Faults | str | os.PathLike[str] | None

CONTACT_WITHIN_S = 4.0
IDLE_PEER_BYTES = 45 * 2**20
START_WITHIN_S = 60.0
LOCAL_PATIENCE_S = 5.0  # nobody else can join a private folder, though a frozen peer may wake


def local(
    peers: int | None = None,
    network: LinksLike = None,
    *,
    threads: int | None = None,
    faults: FaultsLike = None,
    seed: int = 0,
) -> Network:
    """Start peer processes on this machine. They end with this program.

    Args:
        peers: How many. By default one a core.
        network: Emulated links for this program's jobs: a preset, a TOML file, or "latency=20ms".
        threads: For each peer. By default its share of the cores.
        faults: Kills, suspends and starts peers, at times counted from the first computation.
        seed: Draws the random faults, and the emulated losses and jitter.

    >>> with peermv.local(4) as net:
    ...     y = net.distribute(A) @ x
    """
    count = usable_cores() if peers is None else whole_number("The number of peers", peers, least=1)
    if count * IDLE_PEER_BYTES > (room_bytes := available_memory_bytes()):
        raise InputError(
            f"{count:,} local peers need {format_bytes(count * IDLE_PEER_BYTES)} of memory, and "
            f"{format_bytes(room_bytes)} is free. Start fewer, or simulate them."
        )
    links, script = described_links(network), None if faults is None else parse_faults(faults)
    if script is not None and script.needs_simulation:
        raise InputError("Real peers can crash, stall and join. Cuts and lost connections need a simulation.")
    schedule = (script or Faults()).schedule(count, seed)
    pending_faults = [schedule]
    with _opening() as (bridge, cleanup):
        pool = LocalPool(count, None if threads is None else whole_number("threads", threads, least=1))
        cleanup.callback(pool.close)
        node = _start(
            bridge, cleanup, _as_coroutine(start_node, pool.address(0), pool.token, Offer(works=False))
        )
        node.world.transport.require_room(count)
        punctual = [number for number in range(1, count + 1) if number not in schedule.late]
        pool.start(punctual, node.world.transport.address)
        bridge.run(partial(_await_local_peers, node, pool))

        def start_faults() -> None:
            if pending_faults:
                pool.inflict(pending_faults.pop(), asyncio.get_running_loop().time())

        setting = Setting(
            world="emulated" if links else "real",
            network=links or LOCAL,
            patience_s=LOCAL_PATIENCE_S if script is None else PATIENCE_S,
            shares_cores=count > usable_cores(),
            host_of=lambda peer: pool.number_of(
                member.pid if (member := node.membership.lookup(peer)) else 0
            ),
            is_running=pool.is_running,
            on_computing=start_faults,
            is_peer_due=schedule.is_peer_due,
            peers_vanish=schedule.leave_silently,
            seed=seed,
        )
        return Network(bridge, node, setting, cleanup.pop_all())


def join(
    address: str | Sequence[str],
    token: str | Token | None = None,
    wait: int | None = None,
    timeout: float | None = None,
    work: bool = True,
    *,
    network: LinksLike = None,
    listen: str | None = None,
    advertise: str | None = None,
    threads: int | None = None,
) -> Network:
    """Join a running network.

    Args:
        address: That of any member, or several to try.
        token: The network's secret. By default PEERMV_TOKEN, or the one in the user's config folder.
        wait: How many working peers to wait for.
        timeout: The most seconds to wait for them, by default 60. A job that loses every peer waits as long
            for a new one: by default 60 seconds if they ended, and 10 minutes if they only fell silent.
        work: Whether this program works on others' jobs too.
        network: Emulated links for this program's jobs: a preset, a TOML file, or "latency=20ms".
        listen: The address at which this program listens.
        advertise: Where others reach this program, if not where it listens.
        threads: How many threads it works with.

    >>> with peermv.join("node1:7700", wait=4) as net:
    ...     x = net.distribute(A).solve(b).x
    """
    names, secret = member_addresses(address), _token(token, create=False)
    wanted, timeout_s = whole_number("wait", wait or 0), _wait_s(timeout)
    setting = _joined_setting(network, timeout)
    # Who waits for peers may be waiting for the first of them too.
    contact_s = timeout_s if wanted else min(timeout_s, CONTACT_WITHIN_S)

    async def start() -> Node:
        where = listen or await address_towards(names, contact_s)
        return start_node(where, secret, Offer(work, threads), advertise)

    with _opening() as (bridge, cleanup):
        node = _start(bridge, cleanup, start)
        deadline_s = node.world.clock() + timeout_s
        bridge.run(partial(node.join, names, contact_s))
        bridge.run(partial(_await_workers, node, wanted, deadline_s - node.world.clock(), timeout_s))
        return Network(bridge, node, setting, cleanup.pop_all())


def listen(
    address: str = "*:7700",
    token: str | Token | None = None,
    wait: int | None = None,
    timeout: float | None = None,
    work: bool = True,
    *,
    network: LinksLike = None,
    advertise: str | None = None,
    threads: int | None = None,
    on_listening: Callable[[str], None] | None = None,
) -> Network:
    """Start a new network, which others join.

    Args:
        address: Where to listen.
        token: The network's secret. By default PEERMV_TOKEN, or the config folder's, made if need be.
        wait: How many working peers to wait for.
        timeout: The most seconds to wait for them, by default 60. A job that loses every peer waits as long
            for a new one: by default 60 seconds if they ended, and 10 minutes if they only fell silent.
        work: Whether this program works on others' jobs too.
        network: Emulated links for this program's jobs: a preset, a TOML file, or "latency=20ms".
        advertise: Where others reach this program, if not where it listens.
        threads: How many threads it works with.
        on_listening: Is called with the address to join, before the wait.

    >>> with peermv.listen("*:7700", wait=2) as net:
    ...     x = net.distribute(A).solve(b).x
    """
    wanted, timeout_s = whole_number("wait", wait or 0), _wait_s(timeout)
    setting, secret = _joined_setting(network, timeout), _token(token, create=True)
    with _opening() as (bridge, cleanup):
        node = _start(
            bridge, cleanup, _as_coroutine(start_node, address, secret, Offer(work, threads), advertise)
        )
        if on_listening is not None:
            on_listening(node.member.address or node.world.transport.address)
        bridge.run(partial(_await_workers, node, wanted, timeout_s, timeout_s))
        return Network(bridge, node, setting, cleanup.pop_all())


def start_peer(
    address: str, token: Token, offer: Offer, entry: str | None, timeout_s: float
) -> tuple[str, ExitStack]:
    """A peer on a thread of this process: where it listens, and what stops it."""
    with _opening() as (bridge, cleanup):
        node = _start(bridge, cleanup, _as_coroutine(start_node, address, token, offer))
        if entry is not None:
            bridge.run(partial(node.join, [entry], timeout_s))
        return node.world.transport.address, cleanup.pop_all()


@contextmanager
def observing(address: str, token: Token) -> Iterator[Observer]:
    """Yield an observer of a network's peers and jobs, which doesn't become a member."""
    names = member_addresses(address)

    async def start() -> Node:
        return start_node(await address_towards(names, CONTACT_WITHIN_S), token, Offer(works=False))

    with _opening() as (bridge, cleanup):
        node = _start(bridge, cleanup, start)
        yield Observer(bridge, node, names, CONTACT_WITHIN_S)


def described_links(network: LinksLike) -> LinkModel | None:
    """For real peers to emulate."""
    links = None if network is None else parse_network(network)
    if links is not None and links.has_nat:
        raise InputError("Only a simulation can put hosts behind NAT. Simulate it, or remove 'nat'.")
    return links


def _wait_s(timeout: float | None) -> float:
    return PATIENCE_S if timeout is None else nonnegative_number("timeout", timeout)


def _joined_setting(network: LinksLike, timeout: float | None) -> Setting:
    links = described_links(network)
    return Setting("emulated" if links else "real", links, patience_s=timeout)


def _token(token: str | Token | None, create: bool) -> Token:
    if token is None:
        return find_token(create=create)
    return token if isinstance(token, Token) else Token.parse(token)


@contextmanager
def _opening() -> Iterator[tuple[Bridge, ExitStack]]:
    """Whatever is started is stopped again, unless a `Network` takes over the stack."""
    with ExitStack() as cleanup:
        bridge = Bridge(LoopThread())
        cleanup.callback(bridge.close)
        yield bridge, cleanup


def _as_coroutine(function: Callable[..., Node], *args: object) -> Callable[[], Coroutine[Any, Any, Node]]:
    async def call() -> Node:
        return function(*args)

    return call


def _start(bridge: Bridge, cleanup: ExitStack, start: Callable[[], Coroutine[Any, Any, Node]]) -> Node:
    node = bridge.run(start)
    if shared := node.world.transport.shared:
        cleanup.callback(shared.close)
    cleanup.callback(bridge.close)  # before the local peers end, so that no fault starts another
    cleanup.callback(bridge.run, node.close)
    return node


async def _await_workers(node: Node, count: int, left_s: float, timeout_s: float) -> None:
    if not await node.wait_for_workers(count, left_s):
        raise NetworkError(
            f"Only {len(node.workers())} of {count} peers were there after {format_seconds(timeout_s)}. "
            "Start the others, or change --wait or --timeout."
        )


async def _await_local_peers(node: Node, pool: LocalPool) -> None:
    count = len(pool.processes)
    for _ in range(math.ceil((START_WITHIN_S + count) / 0.1)):
        if await node.wait_for_workers(count, 0.1):
            for member in node.workers():
                pool.number_of(member.pid)  # it can be found out only while the peer lives
            return
        if statuses := pool.reap():
            raise NetworkError(
                f"A local peer ended with status {statuses[0]} as it started. Its message is above."
            )
    raise NetworkError(
        f"Only {len(node.workers())} of {count} local peers started. The machine may be overloaded."
    )
