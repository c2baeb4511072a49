import asyncio
import math
import random

import numpy as np
import pytest

from peermv.links import tcp
from peermv.simulator.loop import VirtualLoop
from peermv.simulator.tcp_sender import TcpSender, drawn_set_up_s

SEGMENT = 1514  # on the wire


def delays(messages, round_trip_s=0.04, loss=0.0, seed=0):
    """How long each (time, segments) is held on unlimited links."""
    loop, left = VirtualLoop(), []
    sender = TcpSender(
        round_trip_s, math.inf, loss, random.Random(seed), loop.call_at, lambda *one: left.append(one)
    )
    for index, (at_s, segments) in enumerate(messages):
        loop.call_at(at_s, sender.send, at_s, at_s, segments * SEGMENT, index)
    loop.run_until_complete(asyncio.sleep(1e6))
    times, order = zip(*left, strict=True)
    assert list(order) == list(range(len(messages)))
    return np.array(times) - [at_s for at_s, _ in messages]


@pytest.mark.parametrize("segments", [1, 10, 11, 30, 31, 173, 700])
def test_a_first_message_waits_for_slow_start(segments):
    assert delays([(0, segments)])[0] == pytest.approx(tcp.slow_start_s(segments * 1448, 0.04, math.inf))


def test_a_window_stays_open_while_it_is_used_and_shrinks_when_idle():
    assert delays([(0, 150), (0.2, 150), (0.4, 150), (5, 150)]) == pytest.approx([0.12, 0, 0, 0.12])


@pytest.mark.parametrize(("round_trip_s", "loss"), [(0.04, 0.02), (0.04, 0.005), (0.2, 0.0002)])
def test_a_long_transfer_under_loss_has_the_rate_of_the_formula(round_trip_s, loss):
    segments = round(500 / loss)
    rate = segments * 1448 / delays([(0, segments)], round_trip_s, loss)[0]
    assert rate == pytest.approx(tcp.lossy_bytes_per_s(round_trip_s, loss), rel=0.25)


@pytest.mark.parametrize(("gap_s", "wait_s"), [(5, 0.24), (0.1, 0.14)])
def test_a_lost_small_message_waits_for_the_timeout_or_for_news_of_the_next(gap_s, wait_s):
    waits = delays([(gap_s * number, 1) for number in range(4000)], loss=0.02)
    assert np.mean(waits > wait_s - 1e-9) == pytest.approx(0.02, rel=0.3)
    assert np.median(waits[waits > 0.1]) == pytest.approx(wait_s)


def test_loss_lengthens_a_connections_set_up_by_its_timeouts():
    rng = random.Random(0)
    mean_s = np.mean([drawn_set_up_s(0.04, 0.01, rng) for _ in range(20_000)])
    assert mean_s - 0.2 == pytest.approx((2 * 1 + 8 * 0.24) * 0.01 / (1 - 2 * 0.01), rel=0.15)
