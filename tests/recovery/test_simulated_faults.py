"""Faults and unequal peers in virtual time, where every figure repeats."""

import numpy as np
import pytest

import peermv
from peermv.links import Host, LinkModel
from tests.recovery.schedules import run_schedule

A = peermv.load("poisson2d:100")
B = np.cos(np.arange(A.shape[0]) ** 2.0)
LINKS = "latency=5ms,bandwidth=1Gbit"


def solve(peers, network=LINKS, faults=None, matrix=A, method="contiguous", **options):
    b = np.cos(np.arange(matrix.shape[0]) ** 2.0)
    with peermv.simulate(peers, network, faults=faults) as net:
        D = net.distribute(matrix, method, products=1 if method != "auto" else 3000)
        result = D.solve(b, "cg", "jacobi", **options)
        assert result.converged, result.reason
        return D.report()


@pytest.mark.parametrize("seed", [*range(50), 67, 997])
def test_a_schedule_of_faults_ends_in_a_right_answer(seed):
    """Replay one with `python benchmarks/soak.py --seed N --only ordinary`."""
    assert run_schedule(seed)["recoveries"] >= 1


@pytest.mark.parametrize(
    ("faults", "most_extra_s"),
    [("crash 1 at 0.5s; crash 1 at 1.5s; crash 1 at 2.5s", 2), ("crash 7 at 1s", 2), ("stall 1 at 1s", 3)],
)
def test_a_recovery_redoes_little(faults, most_extra_s):
    calm, disturbed = solve(8), solve(8, faults=faults)
    assert disturbed["recoveries"] >= 1
    assert calm["iterations"] <= disturbed["iterations"] <= 1.25 * calm["iterations"]
    assert disturbed["seconds"] < calm["seconds"] + most_extra_s


@pytest.mark.parametrize(
    "faults", ["disconnect 4 at 1s", "stall 2 at 1s for 1s", "cut peer 1 from peer 2 at 1s for 5min"]
)
def test_what_passes_or_has_a_way_round_is_no_death(faults):
    assert solve(4, faults=faults)["recoveries"] == 0


@pytest.mark.parametrize("seed", range(3))
def test_a_peer_that_reports_crashes_before_a_distant_submitter_sees_them_is_not_blamed(seed):
    near, far = Host(1e9, 1e9, last_mile_s=0.001), Host(1e9, 1e9, last_mile_s=0.02)
    faults = "crash 1 at 0.2s; crash 1 at 0.5s; crash 1 at 0.8s"
    with peermv.simulate(4, LinkModel("far submitter", far, (near,)), seed, faults=faults) as net:
        result = net.distribute(A, "contiguous").solve(B, "cg", "jacobi")
    assert (result.converged, result.recoveries, result.seconds < 5) == (True, 3, True)


def test_a_long_transfer_on_a_slow_link_is_no_death():
    report = solve(3, "latency=100ms,bandwidth=100kbit", rtol=0.1)
    assert (report["setup_seconds"] > 50, report["recoveries"]) == (True, 0)


def test_a_submitter_whose_link_drops_for_minutes_finds_its_fragments_in_place():
    report = solve(4, faults="cut submitter at 1s for 8min")
    assert report["seconds"] > 480
    assert (report["peers_at_end"], "fragment" in report["bytes_by_kind"]) == (4, False)


def test_a_submitter_with_no_route_finds_its_fragments_in_place():
    """tests/netns/test_routes.py does the same to real hosts."""
    report = solve(4, faults="cut submitter at 1s for 1min; disconnect submitter at 1s")
    assert (report["seconds"] > 60, "fragment" in report["bytes_by_kind"]) == (True, False)


def test_after_the_lease_the_job_ends_with_its_best_x():
    with peermv.simulate(4, LINKS, faults="cut submitter at 1s for 1h") as net:
        result = net.distribute(A, "contiguous").solve(B, "cg", "jacobi")
    assert (result.converged, 600 < result.seconds < 630, result.residual < 0.5) == (False, True, True)


def test_when_the_last_peers_crash_an_earlier_freeze_does_not_prolong_the_wait():
    with peermv.simulate(3, LINKS, faults="stall peer 1 at 0.2s; crash peers 2 3 at 3s") as net:
        D = net.distribute(A, "contiguous")
        result = D.solve(B, "cg", "jacobi")
        assert (result.converged, 63 < result.seconds < 68, D.report()["peers_at_end"]) == (False, True, 0)


def test_unequal_peers_finish_near_the_ideal_for_their_total_speed():
    large = peermv.load("diffusion2d:700")
    equal, unequal = (
        solve(8, f"latency=10us,bandwidth=100Gbit,speeds={speeds}", matrix=large, method="auto", rtol=0.1)
        for speeds in ("0.625", "1:0.25")
    )
    assert unequal["seconds"] < 1.15 * equal["seconds"]


@pytest.mark.parametrize("method", ["auto", "gfsnr"])
def test_newcomers_are_taken_in_when_that_pays(method):
    slow, large = "latency=10us,bandwidth=10Gbit,speeds=0.05", peermv.load("diffusion2d:300")
    faults = "crash 3 at 0.1s; join 3 at 0.5s"
    alone, helped = (
        solve(4, slow, script, large, method, rtol=1e-5) for script in ("crash 3 at 0.1s", faults)
    )
    assert (helped["rebalances"] >= 1, helped["peers_at_end"]) == (True, 4)
    assert helped["seconds"] < 0.7 * alone["seconds"]


def test_work_moves_off_a_peer_that_has_become_slow():
    large = peermv.load("diffusion2d:300")
    with peermv.simulate(3, "latency=10us,bandwidth=10Gbit,speeds=0.05") as net:
        D = net.distribute(large)
        net._bridge.engine().cluster.hosts[2].world.compute._speed /= 5
        assert D.solve(np.cos(np.arange(90_000) ** 2.0), "cg", "jacobi", rtol=1e-3).converged
        assert D.report()["rebalances"] >= 1
        assert 3 * min(D.partition.loads) < max(D.partition.loads)


def test_newcomers_are_left_out_when_latency_is_the_cost():
    assert solve(4, faults="join 4 at 0.1s")["rebalances"] == 0
