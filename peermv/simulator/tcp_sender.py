"""The sending end of a TCP connection: its congestion window, and what it does about lost segments.

The links say when a message could have left. The window, played a round trip at a time, may say later.
"""

import math
import random
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from peermv.links import tcp
from peermv.links.packet_costs import SEGMENT_BYTES, SEGMENT_HEADER_BYTES, WINDOW_BYTES

_WIRE_SEGMENT_BYTES = SEGMENT_BYTES + SEGMENT_HEADER_BYTES
_INITIAL_WINDOW = tcp.INITIAL_WINDOW_BYTES / SEGMENT_BYTES
_LARGEST_WINDOW = WINDOW_BYTES / SEGMENT_BYTES
_LEAST_WINDOW = 2.0
_RENO_GROWTH = 3 * (1 - tcp.CUBIC_BACK_OFF) / (1 + tcp.CUBIC_BACK_OFF)  # segments a round trip, RFC 9438


def unhindered_bytes(loss: float) -> int:
    """Packets up to this size need no `TcpSender`: five of them a round trip fit the smallest window."""
    return 0 if loss else 2 * _WIRE_SEGMENT_BYTES


def acknowledgement_bytes(size_bytes: int) -> int:
    """What a message sends back: a bare segment for every two (RFC 5681). A short one's is left out."""
    segments = size_bytes // _WIRE_SEGMENT_BYTES
    return segments // 2 * SEGMENT_HEADER_BYTES if segments >= _INITIAL_WINDOW else 0


def drawn_set_up_s(round_trip_s: float, loss: float, rng: random.Random) -> float:
    """The time to open a connection, when any of the packets that it takes may be lost."""
    seconds = tcp.set_up_s(round_trip_s)
    if loss:
        for packet in range(2 * tcp.SET_UP_ROUND_TRIPS):
            timeout_s = tcp.FIRST_TIMEOUT_S if packet < 2 else tcp.timeout_s(round_trip_s)
            seconds += _timeouts_s(timeout_s, loss, rng)
    return seconds


def _timeouts_s(timeout_s: float, loss: float, rng: random.Random) -> float:
    """The wait until one try gets through. Each timeout is twice the last, up to a limit."""
    waited_s = 0.0
    while rng.random() < loss:
        waited_s += timeout_s
        timeout_s = min(2 * timeout_s, tcp.LONGEST_TIMEOUT_S)
    return waited_s


class _Gap(NamedTuple):
    """A message whose last segment is lost, and which nothing has followed yet."""

    lost_s: float
    timeout_at_s: float
    lost_again_s: float
    parcel: Any


class TcpSender:
    """Calls `release(time_s, parcel)` for each message in order, with the time at which all of it has left.

    That time may lie ahead. Windows are in segments.
    """

    def __init__(
        self,
        round_trip_s: float,
        bytes_per_s: float,
        loss: float,
        rng: random.Random,
        call_at: Callable[[float, Callable[[], None]], object],
        release: Callable[[float, Any], None],
    ) -> None:
        self._round_trip_s, self._bytes_per_s, self._loss = round_trip_s, bytes_per_s, loss
        self._rng, self._call_at, self._release = rng, call_at, release
        self._window, self._threshold = _INITIAL_WINDOW, math.inf
        self._round_s = self._left_s = -math.inf  # when this round began, and the last message left
        self._used, self._has_lost = 0, False  # in this round
        self._needed_s = math.inf  # when over half of the window was last in use
        self._cut_s = self._cut_from = 0.0
        self._before_loss = self._draw_run()
        self._repaired_s = -math.inf
        self._gaps: list[_Gap] = []

    def send(self, queued_s: float, sent_s: float, size_bytes: int, parcel: Any) -> None:
        """A message was queued at `queued_s`, and the links alone would have carried it by `sent_s`."""
        earlier_s, is_alone = self._left_s, size_bytes <= _WIRE_SEGMENT_BYTES
        is_cut_short = self._pass_window(max(queued_s, earlier_s), sent_s, size_bytes)
        left_s = self._left_s
        if self._gaps and not (is_alone and is_cut_short):
            self._repair(left_s)
        if not is_cut_short:
            self._release(max(left_s, self._repaired_s), parcel)
            return
        # The timer starts anew when the segment before is acknowledged.
        timer_s = max(left_s, (earlier_s if is_alone else left_s) + self._round_trip_s)
        gap = _Gap(left_s, timer_s + tcp.timeout_s(self._round_trip_s), self._lost_again_s(), parcel)
        self._gaps.append(gap)
        self._call_at(gap.timeout_at_s, partial(self._on_timeout, gap))

    def _on_timeout(self, gap: _Gap) -> None:
        if self._gaps and self._gaps[0] is gap:
            self._repair(math.inf)

    def _repair(self, followed_s: float) -> None:
        gaps, self._gaps = self._gaps, []
        for gap in gaps:
            noticed_s = gap.lost_s + tcp.fast_retransmit_s(self._round_trip_s, followed_s - gap.lost_s)
            self._repaired_s = max(self._repaired_s, min(noticed_s, gap.timeout_at_s) + gap.lost_again_s)
            self._release(self._repaired_s, gap.parcel)

    def _pass_window(self, start_s: float, sent_s: float, size_bytes: int) -> bool:
        """Set `_left_s`, and say whether the last segment is lost."""
        if start_s >= self._round_s + self._round_trip_s:
            self._begin_round(start_s)
            self._shrink_if_idle(start_s)
        is_cut_short, sent_s = False, max(sent_s, start_s + size_bytes / self._bytes_per_s)
        while True:
            segments = -(-size_bytes // _WIRE_SEGMENT_BYTES)
            batch = min(segments, int(self._window) - self._used)
            self._used += batch
            self._before_loss -= batch
            while self._before_loss < 0:
                self._has_lost = True
                if batch == segments and self._before_loss == -1:
                    is_cut_short = True
                else:
                    noticed_s = max(start_s, self._round_s) + tcp.fast_retransmit_s(self._round_trip_s)
                    self._repaired_s = max(self._repaired_s, noticed_s + self._lost_again_s())
                self._before_loss += 1 + self._draw_run()
            if batch == segments:
                break
            size_bytes -= batch * _WIRE_SEGMENT_BYTES
            sending_s = self._used * _WIRE_SEGMENT_BYTES / self._bytes_per_s
            self._begin_round(self._round_s + max(self._round_trip_s, sending_s))
        self._left_s = max(sent_s, self._round_s + size_bytes / self._bytes_per_s)
        if 2 * self._used > self._window or self._round_s > start_s:
            self._needed_s = self._left_s
        return is_cut_short

    def _begin_round(self, now_s: float) -> None:
        window = self._window
        if self._has_lost:
            self._cut_s, self._cut_from = now_s, window
            self._window = self._threshold = max(_LEAST_WINDOW, tcp.CUBIC_BACK_OFF * window)
        elif window < self._threshold:
            self._window = max(window, min(2 * self._used, self._threshold, _LARGEST_WINDOW))
        elif self._used >= int(window):
            back_s = math.cbrt(self._cut_from * (1 - tcp.CUBIC_BACK_OFF) / tcp.CUBIC_GROWTH)
            cubic = self._cut_from + tcp.CUBIC_GROWTH * (now_s - self._cut_s - back_s) ** 3
            self._window = min(max(window + _RENO_GROWTH, min(cubic, 1.5 * window)), _LARGEST_WINDOW)
        self._round_s, self._used, self._has_lost = now_s, 0, False

    def _shrink_if_idle(self, now_s: float) -> None:
        """By half for each timeout (RFC 2861)."""
        timeouts = (now_s - self._needed_s) / tcp.timeout_s(self._round_trip_s)
        if timeouts >= 1:
            self._window = max(min(self._window, _INITIAL_WINDOW), self._window * 0.5 ** int(timeouts))
            self._needed_s = now_s

    def _draw_run(self) -> float:
        """How many segments get through before the next is lost."""
        return math.log(1 - self._rng.random()) // math.log1p(-self._loss) if self._loss else math.inf

    def _lost_again_s(self) -> float:
        return _timeouts_s(tcp.timeout_s(self._round_trip_s), self._loss, self._rng)
