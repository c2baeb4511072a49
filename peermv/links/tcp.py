"""How TCP slows a message, for the simulator, the emulator and the cost model.

The sender is Linux's, with CUBIC and default settings. Each constant is from an RFC or the kernel.
"""

import math

from peermv.links.packet_costs import SEGMENT_BYTES

INITIAL_WINDOW_BYTES = 10 * SEGMENT_BYTES  # RFC 6928
LEAST_TIMEOUT_S = 0.2  # net.ipv4.tcp_rto_min_us
FIRST_TIMEOUT_S = 1.0  # before a round trip has been measured, RFC 6298
LONGEST_TIMEOUT_S = 120.0  # net.ipv4.tcp_rto_max_ms
CUBIC_BACK_OFF = 0.7  # what a loss leaves of the window, RFC 9438
CUBIC_GROWTH = 0.4  # segments a cubed second, RFC 9438
SET_UP_ROUND_TRIPS = 5  # one for TCP, two for ZeroMQ's greeting, two for CURVE


def set_up_s(round_trip_s: float) -> float:
    """From dialling until the first message may leave."""
    return SET_UP_ROUND_TRIPS * round_trip_s


def timeout_s(round_trip_s: float) -> float:
    """How much later a lost segment arrives if nothing follows it. An idle window shrinks after as long."""
    return round_trip_s + LEAST_TIMEOUT_S


def fast_retransmit_s(round_trip_s: float, followed_after_s: float = 0.0) -> float:
    """How much later a lost segment arrives if a later one's acknowledgement shows the gap (RFC 8985)."""
    return round_trip_s + max(followed_after_s, round_trip_s / 4)


def lossy_bytes_per_s(round_trip_s: float, loss: float) -> float:
    """The mean rate of a long transfer on an unlimited link: CUBIC's, or Reno's where that is higher."""
    if not loss or not round_trip_s:
        return math.inf
    reno = math.sqrt(1.5 / loss)
    scale = CUBIC_GROWTH * (3 + CUBIC_BACK_OFF) / (4 * (1 - CUBIC_BACK_OFF))
    cubic = math.pow(scale * (round_trip_s / loss) ** 3, 0.25)
    return max(reno, cubic) * SEGMENT_BYTES / round_trip_s


def slow_start_s(size_bytes: float, round_trip_s: float, bytes_per_s: float) -> float:
    """How much longer than its size over the rate a message takes on a new or idle connection."""
    waited_s, window_bytes = 0.0, float(INITIAL_WINDOW_BYTES)
    while size_bytes > window_bytes and window_bytes < bytes_per_s * round_trip_s:
        waited_s += round_trip_s - window_bytes / bytes_per_s
        size_bytes -= window_bytes
        window_bytes *= 2
    return waited_s
