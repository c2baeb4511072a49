"""The cases of validation.py: each one's links, and the work that is timed on them."""

import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import peermv
from peermv.links import Host, LinkModel, SiteLink

MBIT = 125_000
SILENT_AT_S = 1.0
AT_RANDOM = "at random"  # all pairs exchange as much, so it doesn't matter which peer gets which fragment


def host(last_mile_ms, uplink_mbit, downlink_mbit=None, site=0):
    return Host(uplink_mbit * MBIT, (downlink_mbit or uplink_mbit) * MBIT, 1.0, last_mile_ms / 1e3, site)


def equal(peers, latency_ms, mbit, loss=0.0):
    each = host(latency_ms / 2, mbit)
    return LinkModel("equal", each, (each,) * peers, loss=loss)


def right_hand_side(A):
    return np.random.default_rng(0).standard_normal(A.shape[0])


def iterating(matrix, method, solver, iterations, recoveries=0):
    """So many Jacobi-preconditioned iterations. Unless a peer is to be lost, a short solve goes first."""

    def prepare(net, peers):
        A = peermv.load(matrix)
        cut = np.random.default_rng(0).integers(peers, size=A.shape[0]) if method == AT_RANDOM else method
        D, b = net.distribute(A, method=cut, products=iterations), right_hand_side(A)
        if not recoveries:
            D.solve(b, solver, "jacobi", maxiter=3)

        def run():
            result = D.solve(b, solver, "jacobi", maxiter=iterations)
            assert result.iterations >= iterations and result.recoveries == recoveries, result
            assert D.report()["peers"] == peers
            return result.seconds

        return run

    return prepare


def whole_job(net, peers):
    """From the first connection to the answer: measuring the links, the upload and 30 iterations."""
    A = peermv.load("poisson2d:200")

    def run():
        D = net.distribute(A, method="contiguous", products=30)
        result = D.solve(right_hand_side(A), "cg", "jacobi", maxiter=30)
        assert (result.iterations, D.report()["peers"]) == (30, peers)
        return D.report()["setup_seconds"] + result.seconds

    return run


def schwarz(net, peers):
    """The solver's defaults, building the preconditioner too. An earlier job has loaded the kernels."""
    A = peermv.load("diffusion2d:200")
    b = right_hand_side(A)

    def run():
        with net.distribute(A, method="contiguous") as D:
            result = D.solve(b, preconditioner="schwarz")
            assert np.linalg.norm(b - A @ result.x) <= 1e-8 * np.linalg.norm(b)
            assert D.report()["peers"] == peers
        return result.seconds

    run()
    time.sleep(0.5)
    return run


def transfers(products):
    """Single products, for each of which every peer gets 320 kB and returns as much."""

    def prepare(net, peers):
        A = peermv.load("poisson2d:400")
        D, x = net.distribute(A, method="contiguous", products=1), right_hand_side(A)

        def one():
            assert np.allclose(D @ x, A @ x)
            return D.report()["seconds"]

        one()
        return lambda: sum(one() for _ in range(products))

    return prepare


@dataclass(frozen=True)
class Case:
    links: LinkModel  # with every peer listed
    prepare: Callable  # takes a network and its number of peers, and returns what is timed
    target: float
    is_cold: bool = False  # it can't be repeated on the same peers
    loses_a_peer: bool = False

    @property
    def is_basic(self):
        return self.target <= 0.10


_NEAR, _FAR = host(2, 100), host(2, 100, site=1)
TWO_SITES = LinkModel(
    "two sites",
    _NEAR,
    (_NEAR, _FAR) * 3,
    ((0.0, 0.0), (0.0, 0.0)),
    site_links=(SiteLink(), SiteLink(10 * MBIT, 10 * MBIT)),
)
UNEQUAL = LinkModel("unequal", host(2, 100), (host(1, 100), host(5, 20, 100), host(15, 50), host(3, 5, 20)))
_LATENCY = iterating("poisson2d:64", "contiguous", "cg", 50)
_BANDWIDTH = iterating("poisson2d:150", "gfsnz", "cg", 20)
_ALL_PAIRS = iterating("poisson2d:150", AT_RANDOM, "cg", 20)
_LOSSY = iterating("poisson2d:128", "contiguous", "cg", 250)


def processor_time_of_packets(net, peers):
    """No case: it measures what this machine spends on a packet at each end, the shaping included."""
    A = peermv.load("poisson2d:80")
    D, b = net.distribute(A, method="contiguous", products=1), right_hand_side(A)
    D.solve(b, "cg", "none", maxiter=3)

    def run():
        used_s = _busy_s()
        D.solve(b, "cg", "none", maxiter=150)
        return (_busy_s() - used_s) / (2 * sum(D.report()["messages_by_kind"].values()))

    return run


def _busy_s():
    """Of all cores, since the machine started."""
    user, nice, system, _, _, hard, soft = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + hard + soft) / os.sysconf("SC_CLK_TCK")


PACKETS = Case(equal(6, 4, 100), processor_time_of_packets, math.nan)
CASES = {
    "latency-4": Case(equal(4, 20, 100), _LATENCY, 0.10),
    "latency-8": Case(equal(8, 20, 100), _LATENCY, 0.10),
    "bandwidth-4": Case(equal(4, 4, 5), _BANDWIDTH, 0.10),
    "bandwidth-8": Case(equal(8, 4, 5), _BANDWIDTH, 0.10),
    "pipelined": Case(equal(8, 20, 100), iterating("poisson2d:64", "contiguous", "pipecg", 100), 0.10),
    "bottleneck": Case(TWO_SITES, _ALL_PAIRS, 0.15),
    "unequal": Case(UNEQUAL, _ALL_PAIRS, 0.15),
    "whole-job": Case(equal(4, 20, 50), whole_job, 0.15, is_cold=True),
    "schwarz": Case(equal(4, 20, 100), schwarz, 0.15),
    "loss-0.5": Case(equal(4, 10, 100, 0.005), _LOSSY, 0.25),
    "loss-2": Case(equal(4, 10, 100, 0.02), _LOSSY, 0.25),
    "transfer-0.5": Case(equal(4, 10, 100, 0.005), transfers(10), 0.25),
    "transfer-2": Case(equal(4, 10, 100, 0.02), transfers(6), 0.25),
    "silence": Case(
        equal(4, 20, 100),
        iterating("poisson2d:64", "contiguous", "cg", 60, recoveries=1),
        0.25,
        is_cold=True,
        loses_a_peer=True,
    ),
}
