"""A transport for peers in one event loop, with no socket and no delay."""

import asyncio
from collections.abc import Sequence

from peermv.protocol.shared_memory import SharedMemory
from peermv.protocol.world import Frame, Lane, PeerId, Receiver


class InMemoryTransport:
    """Transports that share one `hub` dictionary reach each other."""

    shared: SharedMemory | None = None
    _receiver: Receiver

    def __init__(self, hub: dict[str, "InMemoryTransport"], address: str) -> None:
        self.address = address
        self._hub = hub

    def start(self, peer: PeerId, receiver: Receiver) -> None:
        self._receiver = receiver
        self._hub[self.address] = self._hub[peer] = self

    def send(self, peer: PeerId, address: str | None, lane: Lane, frames: Sequence[Frame]) -> bool:
        loop = asyncio.get_running_loop()
        if target := self._hub.get(peer):
            loop.call_soon(target._deliver, frames)
        elif address:
            loop.call_soon(self._receiver.on_closed, peer, True)
        return bool(target or address)

    def _deliver(self, frames: Sequence[Frame]) -> None:
        if self._hub.get(self.address) is self:
            self._receiver.on_packet(frames)

    async def resolve(self, address: str) -> list[str]:
        return [address]

    async def knock(self, address: str) -> bool:
        return False

    def observed_host(self, peer: PeerId) -> str | None:
        return None

    def is_own(self, host: str) -> bool:
        return True

    def follow(self, address: str) -> None:
        """Its address never changes."""

    def require_room(self, peers: int) -> None:
        """Its connections take no descriptors."""

    def forget(self, peer: PeerId) -> None:
        """There is no connection to drop."""

    def close(self) -> None:
        for key in [key for key, transport in self._hub.items() if transport is self]:
            del self._hub[key]
