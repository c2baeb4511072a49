"""How a worker's halos and sums travel in one epoch: through pipes on one machine, or else as letters."""

from collections.abc import Callable

from peermv.peer.fragment import require
from peermv.peer.stopwatch import Stopwatch
from peermv.protocol import pipes
from peermv.protocol.messages import Halo, Sum, Wire
from peermv.protocol.post import Channel
from peermv.protocol.shared_memory import SharedMemory
from peermv.protocol.world import PeerId


class Mail:
    def __init__(
        self,
        own_id: PeerId,
        wire: Wire,
        channel: Channel,
        stopwatch: Stopwatch,
        shared: SharedMemory | None,
        deliver: Callable[[PeerId, Halo | Sum], None],
    ) -> None:
        self.pipes: pipes.Pipes | None = None
        self._channel = channel
        self._stopwatch = stopwatch
        if shared is not None and pipes.AVAILABLE and wire.neighbours:
            lengths = {one.member.id: max(len(one.send), one.receive_count) for one in wire.neighbours}
            require(all(name.isalnum() for name in (channel.job, *lengths)), "ids")
            self.pipes = pipes.Pipes(
                shared.folder / f"{channel.job}-{channel.epoch}", own_id, lengths, deliver
            )

    def send(self, peer: PeerId, message: Halo | Sum) -> None:
        if self.pipes is None:
            self._channel.send(peer, message)
        else:
            kind = "halo" if isinstance(message, Halo) else "sum"
            self._stopwatch.count_sent(peer, kind, self.pipes.send(peer, message))

    def close(self) -> None:
        if self.pipes is not None:
            self.pipes.close()
