"""Numbered packets on one lane between two peers, with no I/O.

The rules:
- A receiver takes only the next number, so messages arrive once and in order.
- A sender keeps a packet until it is acknowledged, and has at most a window of bytes unacknowledged.
- It resends only on proof of loss: the receiver saw a later number, and lacks an earlier one. A timer can't
  tell loss from a slow link.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import msgspec

from peermv.arrays import Array
from peermv.links.packet_costs import WINDOW_BYTES
from peermv.protocol.packets import Envelope, Kind, MalformedError
from peermv.protocol.world import Frame, Waybill
from peermv.scratch import count_touched

RoomFor: TypeAlias = Callable[[Frame, Sequence[int]], list[Array]]  # takes a header and the parts' sizes

LARGEST_CONTROL_BYTES = 64 * 1024
CHUNK_BYTES = 256 * 1024
WINDOW_PACKETS = 512
ACK_EVERY_BYTES = WINDOW_BYTES // 4
ACK_EVERY_PACKETS = 64


class Piece(msgspec.Struct, gc=False):
    """What one numbered packet carries."""

    kind: Kind
    body: bytes
    frames: Sequence[Frame]
    size_bytes: int
    waybill: Waybill | None
    job: str
    sizes: tuple[int, ...] = ()


def cut_into_chunks(
    header: bytes, frames: Sequence[Frame], waybill: Waybill | None, job: str
) -> Iterator[Piece]:
    """The parts of a long message, end to end, in chunks that are views of them."""
    parts = [memoryview(part) for part in (header, *frames)]
    kind, sizes = Kind.HEAD, tuple(len(part) for part in parts)
    slices: list[Frame] = []
    filled = 0
    for part in parts:
        while len(part):
            taken = part[: CHUNK_BYTES - filled]
            part = part[len(taken) :]
            slices.append(taken)
            filled += len(taken)
            if filled == CHUNK_BYTES:
                yield Piece(kind, b"", slices, filled, waybill, job, sizes)
                kind, sizes, slices, filled = Kind.CHUNK, (), [], 0
    if slices:
        yield Piece(kind, b"", slices, filled, waybill, job, sizes)


class Outgoing:
    """The sending end of a lane."""

    __slots__ = (
        "attempt",
        "floor",
        "in_flight",
        "in_flight_bytes",
        "next_number",
        "numbered",
        "resting_ticks",
        "stalled_ticks",
        "waiting",
    )

    def __init__(self, first_number: int) -> None:
        self.floor = self.next_number = first_number  # those between the two are in flight
        self.numbered = first_number  # what has had a number must keep it
        self.attempt = 0
        self.waiting: deque[Piece] = deque()
        self.in_flight: list[Piece] = []
        self.in_flight_bytes = 0
        self.stalled_ticks = 0  # since the last acknowledgement
        self.resting_ticks = 0  # since the last packet

    def has_credit(self) -> bool:
        return self.in_flight_bytes < WINDOW_BYTES and len(self.in_flight) < WINDOW_PACKETS

    def launch(self, piece: Piece) -> int:
        """Keep a packet that is about to be transmitted, and return its number."""
        self.in_flight.append(piece)
        self.in_flight_bytes += piece.size_bytes
        number, self.resting_ticks = self.next_number, 0
        self.next_number = following = number + 1
        if following > self.numbered:
            self.numbered = following
        return number

    def discard(self, job: str) -> None:
        to_resend = self.numbered - self.next_number
        kept = [piece for at, piece in enumerate(self.waiting) if at < to_resend or piece.job != job]
        self.waiting = deque(kept)

    def acknowledge(self, below: int) -> bool:
        """Forget the packets below a number, and say whether that was news."""
        if not self.floor < below <= self.next_number:
            return False
        count, size_bytes = below - self.floor, 0
        for piece in self.in_flight[:count]:
            size_bytes += piece.size_bytes
        del self.in_flight[:count]
        count_touched(size_bytes)
        self.in_flight_bytes -= size_bytes
        self.floor = below
        self.stalled_ticks = 0
        return True

    def rewind_if_lost(self, seen_number: int, attempt: int) -> None:
        """The receiver saw `seen_number`, so anything before it that it hasn't acknowledged is lost."""
        if attempt == self.attempt and self.in_flight and seen_number > self.floor:
            self.attempt += 1
            self.waiting.extendleft(reversed(self.in_flight))
            self.in_flight.clear()
            self.next_number = self.floor
            self.in_flight_bytes = 0


class Incoming:
    """The receiving end of a lane."""

    __slots__ = ("_filled", "_parts", "_unfilled", "expected", "unacked_bytes", "unacked_packets")

    def __init__(self) -> None:
        self.expected = 0
        self.unacked_bytes = 0
        self.unacked_packets = 0
        self._parts: list[Array] = []
        self._unfilled: deque[Array] = deque()
        self._filled = 0

    def skip_to(self, floor: int) -> None:
        if floor > self.expected:
            self.expected = floor
            self._parts, self._unfilled = [], deque()

    def accept(self, size_bytes: int) -> bool:
        """Count the expected packet, and say whether its sender needs credit."""
        self.expected += 1
        self.unacked_bytes += size_bytes
        self.unacked_packets += 1
        return self.unacked_bytes >= ACK_EVERY_BYTES or self.unacked_packets >= ACK_EVERY_PACKETS

    def assemble(
        self, envelope: Envelope, frames: Sequence[Frame], limit_bytes: int, room_for: RoomFor
    ) -> list[Array] | None:
        """Add a chunk, and return the message's parts if it was the last."""
        if envelope.kind is Kind.HEAD:
            self._parts, self._unfilled = [], deque()
            if sum(envelope.sizes) > limit_bytes:
                raise MemoryError
            self._parts = room_for(frames[0] if frames else b"", envelope.sizes)
            self._unfilled = deque(part for part in self._parts if len(part))
            self._filled = 0
        for frame in frames:
            end = self._filled + len(frame)
            if not self._unfilled or end > len(self._unfilled[0]):
                self._parts, self._unfilled = [], deque()
                raise MalformedError("a chunk that belongs to no message")
            self._unfilled[0].data[self._filled : end] = frame
            count_touched(len(frame))
            self._filled = end
            if end == len(self._unfilled[0]):
                self._unfilled.popleft()
                self._filled = 0
        if self._unfilled or not self._parts:
            return None
        parts, self._parts = self._parts, []
        return parts
