"""What lost packets cost on average: the wait for the last of many messages, and a long transfer's pace."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from peermv.arrays import Array
from peermv.links import tcp
from peermv.links.packet_costs import SEGMENT_BYTES

_TRIES = 5  # of one segment. More add next to nothing
_BACK_OFFS = 24  # bring any window down to its steady size


@dataclass(frozen=True)
class Stalls:
    """Independent mishaps, each of which holds a step up for so many `seconds` with its chance."""

    seconds: Array
    chances: Array

    def __add__(self, other: "Stalls") -> "Stalls":
        return Stalls(np.append(self.seconds, other.seconds), np.append(self.chances, other.chances))

    def longest_s(self, share: float = 1.0) -> float:
        """The mean of the longest that happens, if only this `share` of them is waited for."""
        order = np.argsort(-self.seconds)
        spared = np.cumprod((1 - self.chances[order]) ** share)
        return float(self.seconds[order] @ -np.diff(spared, prepend=1.0))


NO_STALLS = Stalls(np.zeros(0), np.zeros(0))


def stalls_of(size: Array, latency_s: Array, loss: float, followed_after_s: float, copies: Array) -> Stalls:
    """Of messages that are all awaited, each of which stands for so many `copies`.

    A lost last segment is missed when the connection's next message comes, or else after a timeout.
    """
    round_trip_s, inner_segments = 2 * latency_s, np.ceil(size / SEGMENT_BYTES) - 1
    timeout_s = round_trip_s + tcp.LEAST_TIMEOUT_S
    inner_s = tcp.fast_retransmit_s(1.0) * round_trip_s
    last_s = np.minimum(np.maximum(inner_s, round_trip_s + followed_after_s), timeout_s)
    slack_s = latency_s.max() - latency_s  # a near one may be late and still not the last
    stalls = NO_STALLS
    for again in range(_TRIES):
        later_s = (2**again - 1) * timeout_s - slack_s
        for first_s, segments in ((inner_s, inner_segments), (last_s, 1)):
            chances = 1 - (1 - loss ** (1 + again)) ** (segments * copies)
            stalls += Stalls(np.maximum(first_s + later_s, 0), chances)
    return stalls


def window_s(size: Array, round_trip_s: Array, loss: float, is_new: bool, among: int) -> Array:
    """The least time in which the congestion windows let these messages out, for the slowest `among` so many.

    A new window doubles until its first loss, which comes soonest for one of many. Then each loss cuts it.
    """
    distinct_s, which = np.unique(np.maximum(round_trip_s, 1e-9), return_inverse=True)
    steady = np.array([tcp.lossy_bytes_per_s(seconds, loss) * seconds for seconds in distinct_s.tolist()])[
        which
    ]
    between_losses = SEGMENT_BYTES / loss
    rounds, left, window = np.zeros(len(size)), size.astype(float), steady
    if is_new:
        doubling = np.minimum(left, between_losses / among)
        rounds, left = np.log2(1 + doubling / tcp.INITIAL_WINDOW_BYTES), left - doubling
        window = doubling + tcp.INITIAL_WINDOW_BYTES
        for _ in range(_BACK_OFFS):
            window, stretch = (
                np.maximum(tcp.CUBIC_BACK_OFF * window, steady),
                np.minimum(left, between_losses),
            )
            rounds, left = rounds + stretch / window, left - stretch
    rounds = (rounds + left / window) * _worst_luck(among, size / between_losses)
    seconds: Array = np.maximum(rounds - 0.5, 0) * round_trip_s  # the last round waits for nothing
    return seconds


def _worst_luck(connections: int, losses: Array) -> Array:
    """How many times as long as the mean the slowest takes. Luck evens out over many `losses`."""
    cut = 1 - tcp.CUBIC_BACK_OFF
    spread = math.sqrt(cut / (2 * (2 - cut)))  # of the logarithm of a window under random losses
    deviations = NormalDist().inv_cdf((connections - 0.375) / (connections + 0.25))  # Blom's mean maximum
    luck: Array = np.exp(deviations * spread / np.sqrt(1 + cut * losses))
    return luck
