"""A simulated network behind the same blocking calls as a real one."""

import asyncio
import queue
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Any

from peermv.checks import whole_number
from peermv.client.bridge import Bridge
from peermv.client.connect import FaultsLike, LinksLike
from peermv.client.network import Network
from peermv.coordinator.options import Setting
from peermv.errors import InputError
from peermv.links import parse_network
from peermv.peer.node import Node
from peermv.simulator.cluster import SimulatedCluster
from peermv.simulator.fault_text import parse_faults
from peermv.solvers.interrupts import interrupt_slice

MOST_SIMULATED_PEERS = 4096  # each knows all the others, so memory grows with the square
STUCK_AFTER_S = 0.25
INTERRUPT_EVERY_S = 0.01
SETTLE_S = 1.0  # of virtual time, in which all peers hear that an interrupted run is over


def simulate(
    peers: int, network: LinksLike = "lan", seed: int = 0, *, faults: FaultsLike = None, measure: bool = False
) -> Network:
    """Run the peers in this process, in virtual time, which passes only during a call.

    Args:
        peers: How many.
        network: Their links: a preset, a TOML file, or "latency=20ms,bandwidth=100Mbit".
        seed: The same seed and calls give the same results and reports.
        faults: A script, "lifetime=10min,leave=silent,downtime=2min", "trace=FILE.csv", or a TOML file.
        measure: Jobs aren't told the links, and measure them first, as they do on separate machines.

    >>> with peermv.simulate(32, "internet", faults="crash 3 at 2s") as net:
    ...     seconds = net.distribute(A).solve(b).seconds
    """
    count = whole_number("The number of peers", peers, least=1)
    if count > MOST_SIMULATED_PEERS:
        raise InputError(
            f"A simulation has at most {MOST_SIMULATED_PEERS:,} peers, not {count:,}. Use the cost model."
        )
    links = parse_network("lan" if network is None else network)
    script = None if faults is None else parse_faults(faults)
    engine = _SimulationThread(lambda: SimulatedCluster(count, links, whole_number("seed", seed), script))
    cluster, bridge, cleanup = engine.cluster, Bridge(engine), ExitStack()
    cleanup.callback(bridge.close)
    return _SimulatedNetwork(bridge, cluster, cluster.setting(None if measure else links), cleanup)


class _SimulatedNetwork(Network):
    """Its program outlives a crash of the submitter, and goes on with the next."""

    def __init__(
        self, bridge: Bridge, cluster: SimulatedCluster, setting: Setting, cleanup: ExitStack
    ) -> None:
        super().__init__(bridge, cluster.submitter, setting, cleanup)
        self._cluster = cluster

    @property
    def _node(self) -> Node:
        return self._cluster.submitter if self._cluster.nodes else self._first_node


class _SimulationThread:
    """The virtual loop needs a thread of its own, since the caller's may be running a loop."""

    cluster: SimulatedCluster

    def __init__(self, create: Callable[[], SimulatedCluster]) -> None:
        self._calls: queue.SimpleQueue[Coroutine[Any, Any, None] | None] = queue.SimpleQueue()
        created: Future[SimulatedCluster] = Future()
        self._thread = threading.Thread(
            target=self._serve, args=(create, created), name="peermv", daemon=True
        )
        self._thread.start()
        self.cluster = created.result()

    def _serve(self, create: Callable[[], SimulatedCluster], created: Future[SimulatedCluster]) -> None:
        try:
            cluster = create()
        except Exception as error:
            created.set_exception(error)
            return
        created.set_result(cluster)
        while (coroutine := self._calls.get()) is not None:
            cluster.run(coroutine)
        cluster.close()

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def start(self, coroutine: Coroutine[Any, Any, None]) -> None:
        self._calls.put(coroutine)

    def call_soon(self, function: Callable[[], object]) -> None:
        context = self.cluster.hosts[0].process.context.copy()
        self.cluster.loop.call_soon_threadsafe(function, context=context)

    def unblock(self) -> None:
        thread, answered, settled = self._thread.ident or 0, threading.Event(), threading.Event()
        self.call_soon(answered.set)
        if answered.wait(STUCK_AFTER_S) or not interrupt_slice(thread):
            return

        async def settle() -> None:
            await asyncio.sleep(SETTLE_S)
            settled.set()

        def interrupt_the_other_peers() -> None:
            while not settled.wait(INTERRUPT_EVERY_S) and self._thread.is_alive():
                interrupt_slice(thread)

        self.start(settle())
        threading.Thread(target=interrupt_the_other_peers, name="peermv-watchdog", daemon=True).start()

    def stop(self) -> None:
        self.call_soon(self.cluster.submitter.close_jobs)  # ends a call that another thread is making
        self._calls.put(None)
        self._thread.join()
