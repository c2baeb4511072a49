"""How a worker's parcels travel in one epoch: through pipes on one machine, or else as letters."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable
from typing import cast

from peermv.linalg.communicator import Communicator
from peermv.linalg.delays import CountingCommunicator
from peermv.linalg.parcels import Parcel
from peermv.linalg.validation import require
from peermv.peer.worker.worker_metrics import WorkerMetrics
from peermv.protocol import pipes
from peermv.protocol.messages import Locate, Located, Member, Message, Partner, Wire, kind_of
from peermv.protocol.rpc import Channel, PeerLostError, RefusedError
from peermv.protocol.world import PeerId

MOST_RANKS = 2**20
ASK_AGAIN_S = 1.0


class EpochTransport:
    """Joins a `Communicator`, which knows ranks, to the network, which knows peers.

    It starts with the halo neighbours and the partners in sums, and asks the coordinator for any others.
    """

    def __init__(
        self,
        wire: Wire,
        own_id: PeerId,
        coordinator: PeerId,
        channel: Channel,
        metrics: WorkerMetrics,
        introduce: Callable[[Member], None],
    ) -> None:
        require(wire.rank < wire.peers <= MOST_RANKS and wire.sums.suits(wire.peers), "rank")
        self._coordinator, self._channel, self._metrics = coordinator, channel, metrics
        self._introduce = introduce
        self._partners: dict[int, Member] = {}
        self._ranks: dict[PeerId, int] = {}
        self._pipes: pipes.Pipes | None = None
        self._learn(wire.partners)
        self._wired = set(self._partners)  # these know our rank too
        if channel.shared is not None and pipes.AVAILABLE and wire.partners and wire.plan:
            require(all(name.isalnum() for name in (channel.job, *self._ranks)), "ids")
            lengths = Counter(dict(wire.plan.receives)) | Counter(
                {to: len(sent) for to, sent in wire.plan.sends}
            )
            stem = channel.shared.folder / f"{channel.job}-{channel.epoch}"
            self._pipes = pipes.Pipes(
                stem, own_id, {peer: lengths[rank] for peer, rank in self._ranks.items()}, self.on_parcel
            )
        place = wire.rank, wire.peers, wire.sums, self
        self.communicator = (
            CountingCommunicator(*place, metrics.chain) if metrics.chain else Communicator(*place)
        )

    def talks_to(self, peer: PeerId) -> bool:
        return peer in self._ranks

    def introduce_partners(self) -> None:
        for member in self._partners.values():
            self._introduce(member)

    def on_parcel(self, source: PeerId, parcel: Parcel) -> None:
        rank = self._ranks.get(source, parcel.rank)
        if rank is not None and rank < self.communicator.size:
            self.communicator.on_parcel(rank, parcel)

    def send(self, rank: int, parcel: Parcel) -> None:
        peer = self._partners[rank].id
        if self._pipes is not None and self._pipes.reaches(peer):
            self._metrics.count_sent(peer, kind_of(parcel), self._pipes.send(peer, parcel))
            return
        if rank not in self._wired:
            parcel.rank = self.communicator.rank
        self._channel.send(peer, cast(Message, parcel))

    async def reach(self, ranks: Iterable[int]) -> None:
        if unknown := [rank for rank in ranks if rank not in self._partners]:
            self._learn(await self._locate(unknown))
            self.introduce_partners()
            if self._metrics.chain:
                self._metrics.chain.delays += 2  # to the coordinator and back

    async def _locate(self, ranks: list[int]) -> list[Partner]:
        while True:
            try:
                return (await self._channel.call(self._coordinator, Locate(ranks), Located)).partners
            except PeerLostError:  # the run outlasts the coordinator's silence
                await asyncio.sleep(ASK_AGAIN_S)
            except RefusedError:  # the epoch is over, and the next will cancel this run
                await asyncio.Event().wait()

    async def poll(self) -> bool:
        if self._pipes is None or not self._pipes.wait_briefly():
            return False
        if self._pipes.loop_is_starved():
            await asyncio.sleep(0)
        return True

    def close(self) -> None:
        if self._pipes is not None:
            self._pipes.close()

    def _learn(self, partners: list[Partner]) -> None:
        for partner in partners:
            self._partners[partner.rank], self._ranks[partner.member.id] = partner.member, partner.rank
            self._channel.hosts[partner.member.id] = partner.host
