"""What a job measures, against the simulated network that it runs on."""

import itertools
import random

import numpy as np
import pytest

import peermv
from peermv.coordinator.options import JobOptions, Setting
from peermv.coordinator.survey import Survey
from peermv.links import Host, LinkModel
from peermv.matrices.row_source import RowsInMemory
from peermv.protocol.echoes import EchoTimer
from peermv.simulator.cluster import SimulatedCluster
from peermv.simulator.faults import FaultEvent

MBIT = 125_000
HOME = Host(2 * MBIT, 2 * MBIT, last_mile_s=0.04)
RACK = Host(1000 * MBIT, 1000 * MBIT, last_mile_s=1e-4)


def measure(submitter, peers):
    """The true network and the measured one, with their hosts in the same order."""
    truth = LinkModel("truth", submitter, tuple(peers))
    cluster = SimulatedCluster(len(peers), truth, seed=0)
    options = JobOptions(method="contiguous", products=1)
    setting = Setting("simulated", host_of=cluster.host_of)
    try:
        job = cluster.run(
            cluster.submitter.submit(RowsInMemory(peermv.load("poisson2d:200")), options, setting)
        )
        hosts = [0, *(worker.host for worker in job.deployment.portions)]
        return truth, job.network.select(np.argsort(hosts))
    finally:
        cluster.close()


def assert_close(truth, measured):
    hosts = range(len(truth.peers) + 1)
    for host in hosts[truth.submitter is RACK :]:  # its link is faster than all the peers' together
        assert 0.4 < measured.host(host).uplink_bytes_per_s / truth.host(host).uplink_bytes_per_s < 1.5, host
    for pair in itertools.combinations(hosts, 2):
        assert measured.latency_s(*pair) == pytest.approx(truth.latency_s(*pair), rel=0.2, abs=5e-4), pair


@pytest.mark.parametrize("count", [2, 3, 8])
def test_a_slow_submitter_does_not_make_the_peers_look_slow(count):
    assert_close(*measure(HOME, [RACK] * count))


def test_a_peer_beside_the_submitter_does_not_make_the_others_look_far_apart():
    truth, measured = measure(HOME, [HOME, *[RACK] * 4])
    assert_close(truth, measured)


@pytest.mark.parametrize("seed", range(4))
def test_one_slow_peer_is_told_from_its_neighbours(seed):
    rng = random.Random(seed)
    usual = Host(*[rng.choice([50, 200]) * MBIT] * 2, last_mile_s=rng.uniform(1e-4, 0.01))
    peers = [usual] * rng.randint(4, 7)
    peers[rng.randrange(len(peers))] = Host(5 * MBIT, 5 * MBIT, last_mile_s=0.03)
    assert_close(*measure(rng.choice([HOME, RACK]), peers))


@pytest.mark.parametrize(("peers", "lost"), [(4, (2,)), (2, (2,)), (2, (1, 2))])
@pytest.mark.parametrize("after_echoes", [0, 2, 4])
def test_peers_that_fall_silent_are_waited_for_once(monkeypatch, peers, lost, after_echoes):
    host = Host(200 * MBIT, 200 * MBIT, last_mile_s=0.005)
    cluster = SimulatedCluster(peers, LinkModel("truth", host, (host,)), seed=0)
    echo, survey, echoes, found = EchoTimer.seconds, Survey.measure, itertools.count(), []

    async def cutting(*arguments):
        if next(echoes) == after_echoes * peers:
            cluster.apply(FaultEvent(0.0, "vanish", lost))
        return await echo(*arguments)

    async def timed(self, workers, _):
        started_s = cluster.loop.time()
        await survey(self, workers, 10**8)
        found.extend((cluster.loop.time() - started_s, self.network(workers, 100)))
        cluster.apply(FaultEvent(0.0, "reappear", lost))

    monkeypatch.setattr(EchoTimer, "seconds", cutting)
    monkeypatch.setattr(Survey, "measure", timed)
    source, options = RowsInMemory(peermv.load("poisson2d:10")), JobOptions(method="contiguous", products=1)
    try:
        cluster.run(cluster.submitter.submit(source, options, Setting("simulated", host_of=cluster.host_of)))
    finally:
        cluster.close()
    took_s, measured = found
    assert 10 < took_s < 20  # a connection gives up after 13 s
    if len(lost) < peers:
        for one in (measured.submitter, *measured.peers):
            assert 0.4 < one.uplink_bytes_per_s / host.uplink_bytes_per_s < 1.5
