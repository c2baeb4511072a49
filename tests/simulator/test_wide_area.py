"""Shared links, loss, NAT and shared cores, as a job meets them."""

import asyncio
import time

import numpy as np
import pytest
from msgspec.structs import replace

import peermv
from peermv.links import Host, LinkModel, SiteLink, parse_network
from peermv.links.tcp import set_up_s
from peermv.peer.compute import RealCompute
from peermv.simulator.cluster import SimulatedCluster
from peermv.simulator.emulator import EmulatedLink
from peermv.simulator.hosts import Hosts
from peermv.simulator.loop import VirtualLoop

A = peermv.load("poisson2d:24")
B = np.random.default_rng(0).standard_normal(A.shape[0])


def solve(network, peers=4, seed=0, faults=None, **options):
    with peermv.simulate(peers, network, seed=seed, faults=faults) as net:
        D = net.distribute(A, "contiguous")
        result = D.solve(B, "cg", "jacobi", **options)
        assert result.residual == pytest.approx(
            np.linalg.norm(B - A @ result.x) / np.linalg.norm(B), rel=1e-3
        )
        return result


def test_a_first_solve_waits_once_for_all_its_connections():
    with peermv.simulate(6, "latency=50ms") as net:
        D = net.distribute(A, "contiguous")
        first_s, second_s = (D.solve(B, "cg", "jacobi", maxiter=5).seconds for _ in range(2))
    assert 0.5 < (first_s - second_s) / set_up_s(0.1) < 1


def test_the_wait_for_a_connection_does_not_count_as_a_slow_answer():
    """It would lengthen the job's patience for a minute."""
    cluster = SimulatedCluster(1, parse_network("latency=100ms"), seed=0)
    delivery, peer = cluster.submitter.rpc.delivery, cluster.nodes[1].id

    async def probe_twice():
        for _ in range(2):
            delivery.probe(peer)
            await asyncio.sleep(2)

    cluster.run(probe_twice())
    assert delivery.contact(peer).slowest_answer_s == pytest.approx(0.2, rel=0.01)
    cluster.close()


def test_a_job_that_measures_its_links_takes_longer_to_start():
    reports = []
    for measure in (False, True):
        with peermv.simulate(3, "latency=50ms", measure=measure) as net:
            reports.append(net.distribute(A, "contiguous").report())
    assert reports[1]["setup_seconds"] > reports[0]["setup_seconds"] + 0.5


def test_loss_slows_a_solve_changes_no_number_and_replays():
    calm, lossy, again, other = (
        solve(f"latency=20ms,loss={loss}", seed=seed, maxiter=40)
        for loss, seed in [("0", 0), ("2%", 0), ("2%", 0), ("2%", 1)]
    )
    assert np.array_equal(calm.x, lossy.x)
    assert 1.2 * calm.seconds < lossy.seconds == again.seconds != other.seconds


@pytest.mark.parametrize(("hidden", "delays"), [("25%", 2), ("100%", 4)])
def test_only_two_peers_behind_nat_need_a_relay_between_them(hidden, delays):
    short, long = (solve(f"latency=50ms,nat={hidden}", maxiter=count) for count in (20, 40))
    assert (long.seconds - short.seconds) / 20 / 0.05 == pytest.approx(delays, rel=0.05)


def test_peers_behind_nat_outlive_their_relay_and_a_hidden_submitter_gets_newcomers():
    network = parse_network("latency=20ms,nat=50%")
    network = replace(network, submitter=replace(network.submitter, behind_nat=True))
    result = solve(network, faults="crash peer 1 at 0.5s; join 1 at 1s")
    assert result.converged and result.recoveries


def test_real_peers_are_not_passed_off_as_hidden():
    with pytest.raises(peermv.InputError, match="Only a simulation"):
        peermv.local(2, network="latency=5ms,nat=50%")


def test_a_network_with_nobody_outside_nat_is_refused():
    hidden = Host(1e6, 1e6, behind_nat=True)
    with pytest.raises(peermv.InputError, match="Every host is behind NAT"):
        peermv.simulate(2, LinkModel("hidden", hidden, (hidden,)))


@pytest.mark.parametrize(("cores", "ends_s"), [(1, [3, 3, 4]), (2, [1.5, 1.5, 2.5]), (3, [1, 1, 2])])
def test_hosts_that_share_cores_take_turns(cores, ends_s):
    loop = VirtualLoop()
    hosts = Hosts(loop, parse_network(f"cores={cores}"), 0)

    async def end_s(cost_s):
        await hosts.add().world.compute.run(cost_s, int)
        return loop.time()

    async def all_three():
        return await asyncio.gather(*map(end_s, (1, 1, 2)))

    assert loop.run_until_complete(all_three()) == pytest.approx(ends_s, rel=0.01)


@pytest.mark.parametrize(("speeds", "slowdown"), [("0.25", 4), ("2:4", 2)])
async def test_an_emulated_host_computes_at_its_speed(speeds, slowdown):
    def spin():
        until_s = time.process_time() + 0.02
        while time.process_time() < until_s:
            pass

    link, started_s = EmulatedLink(parse_network(f"speeds={speeds}"), 1), time.perf_counter()
    await link.slowed(RealCompute()).run(0.001, spin)
    link.close()
    assert time.perf_counter() - started_s >= 0.019 * slowdown


def test_real_peers_share_an_emulated_sites_uplink():
    """Alone on the link, each would send its half of y in half the time."""
    near, far = Host(1e9, 1e9), Host(1e9, 1e9, site=1)
    network = LinkModel("thin", near, (far,), ((0, 0), (0, 0)), site_links=(SiteLink(), SiteLink(1e6)))
    matrix = peermv.load("poisson2d:200")
    with peermv.local(2, network) as net:
        D, started_s = net.distribute(matrix, "contiguous"), time.perf_counter()
        assert np.array_equal(D @ np.ones(40_000), matrix @ np.ones(40_000))
        assert time.perf_counter() - started_s > 8 * 40_000 / 1e6
