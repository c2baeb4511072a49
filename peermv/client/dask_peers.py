"""Peers on the workers of a Dask cluster, which has already solved starting processes on other machines."""

import asyncio
import secrets
from contextlib import ExitStack, suppress
from typing import Any

from peermv.client.connect import LinksLike, join, start_peer
from peermv.client.network import Network
from peermv.client.nodes import SHARE_OF_MEMORY, Offer
from peermv.errors import InputError, NetworkError
from peermv.matrices.dask_rows import DaskPeers
from peermv.matrices.dask_tasks import hosts
from peermv.protocol.addresses import join_address
from peermv.protocol.token import Token
from peermv.solvers.own_code import AllowedCode

_hosted: dict[tuple[str, str], tuple[str, ExitStack]] = {}  # in a Dask worker: by network and worker


def on_dask(client: Any, *, network: LinksLike = None, timeout: float = 60.0) -> Network:
    """Start one peer on each worker of a Dask cluster, and join them. They stop when the network closes.

    peermv must be installed on the workers. The network's token is new, and travels over Dask's connections.

    Args:
        client: A `dask.distributed.Client`.
        network: Emulated links for this program's jobs: a preset, a TOML file, or "latency=20ms".
        timeout: The most seconds to wait for the peers.

    >>> with peermv.on_dask(client) as net:
    ...     x = net.distribute(A).solve(b).x
    """
    if not hasattr(client, "nthreads"):
        raise InputError(f"on_dask needs a dask.distributed.Client, not a {type(client).__name__}.")
    name, token = secrets.token_hex(8), Token.generate().reveal()
    workers = sorted(client.nthreads())
    if not workers:
        raise NetworkError(
            "The Dask cluster has no workers. Scale it up, and call client.wait_for_workers(n)."
        )
    with ExitStack() as cleanup:
        cleanup.callback(_stop_all, client, name)
        first = client.run(_start_here, name, token, None, timeout, workers=workers[:1])[workers[0]]
        addresses = client.run(_start_here, name, token, first, timeout, workers=workers)
        net = join(list(addresses.values()), token, len(addresses), timeout, work=False, network=network)
        net._dask_peers = peers = DaskPeers(client, name, addresses)
        cleanup.callback(peers.release_blocks)
        net.on_close(cleanup.pop_all().close)
        return net


async def _start_here(name: str, token: str, entry: str | None, timeout_s: float, dask_worker: Any) -> str:
    """It listens where its worker does, with its worker's threads and memory."""
    key = name, dask_worker.address
    if key not in _hosted:
        offer = Offer(
            True,
            dask_worker.state.nthreads,
            int(SHARE_OF_MEMORY * (dask_worker.memory_manager.memory_limit or 0)),
            AllowedCode(any_code=True),  # as its Dask worker does
        )
        listen = join_address(dask_worker.ip, 0)
        _hosted[key] = await asyncio.to_thread(
            start_peer, listen, Token.parse(token), offer, entry, timeout_s
        )
        hosts[name] = dask_worker
    return _hosted[key][0]


def _stop_here(name: str, dask_worker: Any) -> None:
    hosts.pop(name, None)
    if hosted := _hosted.pop((name, dask_worker.address), None):
        hosted[1].close()


def _stop_all(client: Any, name: str) -> None:
    if client.status == "running":
        with suppress(OSError):  # the cluster may be going away, and its peers with it
            client.run(_stop_here, name, on_error="ignore")
