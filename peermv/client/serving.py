"""A long-lived peer, as `peermv peer` runs it."""

import asyncio
import logging
import math
import signal
from collections.abc import Callable, Sequence

from peermv.client.nodes import Offer, address_towards, start_node
from peermv.peer.node import Node
from peermv.protocol.token import Token

log = logging.getLogger("peermv")

MENTION_WAIT_AFTER_S = 4.0


async def until_terminated(*signals: int) -> None:
    """Return on SIGTERM, or one of `signals`."""
    loop, terminated = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGTERM, *signals):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(terminated.set))
    await terminated.wait()


async def serve(
    listen: str | None,
    join: Sequence[str],
    token: Token,
    offer: Offer,
    advertise: str | None,
    timeout_s: float | None,
    on_ready: Callable[[Node], None],
) -> None:
    """Run a peer until it is told to stop. By default it waits for as long as its network takes to start."""
    patience_s = math.inf if timeout_s is None else timeout_s
    started: list[Node] = []

    async def enter() -> None:
        started.append(start_node(listen or await address_towards(join, patience_s), token, offer, advertise))
        if join:
            await started[0].join(join, patience_s)

    terminated = asyncio.create_task(until_terminated(signal.SIGINT))
    entering = asyncio.create_task(enter())
    try:
        if not (
            await asyncio.wait(
                [entering, terminated], timeout=MENTION_WAIT_AFTER_S, return_when=asyncio.FIRST_COMPLETED
            )
        )[0]:
            log.warning("Can't reach %s yet: no peer answers there. Still trying.", ", ".join(join))
            await asyncio.wait([entering, terminated], return_when=asyncio.FIRST_COMPLETED)
        if entering.done():
            entering.result()
            started[0].detached.resume()
            on_ready(started[0])
            await terminated
    finally:
        entering.cancel()
        terminated.cancel()
        for node in started:
            await node.close()
