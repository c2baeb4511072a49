"""Peers that fall silent and come back, and a submitter that is cut off, in virtual time."""

import random
from contextvars import Context

import numpy as np
import pytest

import peermv
from peermv.coordinator.checkpoint_gap import CheckpointGap
from peermv.links import parse_network
from peermv.protocol.messages import Usage
from peermv.simulator.faults import FaultEvent
from tests.solvers.iterations import richardson

FAR = "broadband,latency=100ms"
NEAR = "latency=5ms,bandwidth=1Gbit"
A = peermv.load("poisson2d:50")
B = np.cos(np.arange(A.shape[0]) ** 2.0)


def solve(peers, network, faults=None, matrix=A, seed=0, **options):
    b = np.cos(np.arange(matrix.shape[0]) ** 2.0)
    with peermv.simulate(peers, network, seed, faults=faults) as net:
        D = net.distribute(matrix, "contiguous", products=1)
        result = D.solve(b, "cg", "jacobi", **options)
        assert np.linalg.norm(b - matrix @ result.x) <= 1.001 * options.get("rtol", 1e-8) * np.linalg.norm(b)
        return D.report()


def later(net, delay_s, kind, *hosts):
    cluster = net._bridge.engine().cluster
    cluster.loop.call_later(delay_s, cluster.apply, FaultEvent(0, kind, hosts), context=Context())


@pytest.fixture(scope="module")
def calm():
    return solve(4, FAR)


@pytest.mark.parametrize("seed", range(8))
def test_a_silent_loss_costs_at_most_five_seconds(calm, seed):
    rng = random.Random(seed)
    kind, at_s = rng.choice(["stall", "cut", "cut-in", "cut-out"]), rng.uniform(0, calm["seconds"] - 1)
    report = solve(4, FAR, f"{kind} peer {rng.randint(1, 4)} at {at_s:.2f}s")
    assert (report["recoveries"], report["peers_at_end"]) == (1, 3)
    assert report["seconds"] <= calm["seconds"] + 5


def test_half_of_the_peers_falling_silent_cost_no_more(calm):
    assert solve(4, FAR, "stall peers 1 3 at 7s")["seconds"] <= calm["seconds"] + 5


def test_a_product_does_not_wait_for_a_silent_peer_which_gets_its_fragment_back():
    with peermv.simulate(4, FAR) as net:
        D = net.distribute(A, "contiguous", products=1)
        later(net, 0, "stall", 2)
        later(net, 40, "resume", 2)
        np.testing.assert_allclose(D @ B, A @ B, atol=1e-12)
        assert (D.report()["seconds"] < 5, D.report()["peers_at_end"]) == (True, 3)
        assert D.solve(B, "cg", "jacobi") and D.solve(B, "cg", "jacobi")
        np.testing.assert_allclose(D @ B, A @ B, atol=1e-12)
        assert D.report()["peers_at_end"] == 4


def test_a_false_alarm_is_undone_without_an_upload_and_not_repeated():
    with peermv.simulate(4, FAR) as net:
        D = net.distribute(A, "contiguous", products=1)
        for expected in (1, 0):
            later(net, 5, "stall", 2)
            later(net, 9, "resume", 2)
            assert D.solve(B, "cg", "jacobi", rtol=1e-3).recoveries == expected
            np.testing.assert_allclose(D @ B, A @ B, atol=1e-12)
            assert (D.report()["peers_at_end"], "fragment" in D.report()["bytes_by_kind"]) == (4, False)


def test_a_suspect_whose_fragment_fits_nowhere_else_is_waited_for(monkeypatch):
    large = peermv.load("poisson2d:100")
    monkeypatch.setattr("peermv.simulator.cluster.MEMORY_BYTES", 2_000_000)
    report = solve(2, NEAR, "stall peer 2 at 0.5s for 9s", large)
    assert (report["recoveries"], report["peers_at_end"]) == (1, 2)
    assert (report["seconds"] > 9, "fragment" in report["bytes_by_kind"]) == (True, False)


def test_a_peer_that_falls_silent_while_it_is_sent_its_fragment_is_not_waited_for(calm):
    report = solve(4, FAR, "crash peer 1 at 5s; stall peer 2 at 5.5s")
    assert (report["peers_at_end"], report["seconds"] < calm["seconds"] + 7) == (2, True)


def test_a_coordinator_that_works_on_its_own_job_does_not_suspect_itself():
    with peermv.simulate(3, "latency=400ms") as net:
        job = net.submit("solve", A, b=B, solver="cg", preconditioner="jacobi", rtol=1e-2)
        assert (job.result().recoveries, job.report()["peers_at_end"]) == (0, 3)


def test_a_peer_is_given_as_long_as_its_fragment_would_take_to_move():
    slow, large = "latency=20ms,bandwidth=200kbit", peermv.load("poisson2d:100")
    assert solve(3, slow, "stall peer 2 at 12s for 5s", large, rtol=0.1)["recoveries"] == 0


@pytest.mark.parametrize("network", ["internet", "latency=700ms", "latency=300ms,jitter=290ms"])
def test_slow_answers_are_no_silence(network):
    assert solve(6, network, rtol=1e-2)["recoveries"] == 0


def test_steps_of_over_thirty_seconds_are_no_silence():
    with peermv.simulate(3, NEAR) as net:
        D = net.distribute(A, "contiguous", products=1)
        net._bridge.engine().cluster.hosts[2].world.compute.run = slowly(net, 2, 31)
        np.testing.assert_allclose(D @ B, A @ B, atol=1e-12)
        assert (D.report()["seconds"] > 30, D.report()["recoveries"]) == (True, 0)


def slowly(net, host, seconds):
    run = net._bridge.engine().cluster.hosts[host].world.compute.run
    return lambda _, *work: run(seconds, *work)


@pytest.mark.parametrize(
    ("faults", "ends_s"),
    [
        ("cut submitter at 3s for 5s", 8),
        ("cut submitter at 3s for 13s", 16),
        ("cut submitter at 3s for 20s", 23),
        ("cut submitter at 3s for 5min", 303),
        ("cut-in submitter at 3s for 50s", 53),
        ("cut-out submitter at 3s for 50s", 53),
        ("cut submitter at 3s for 50s; disconnect submitter at 3s", 53),
        ("cut submitter at 3s for 20s; cut submitter at 24s for 20s", 44),
    ],
)
def test_the_peers_work_is_kept_while_the_submitter_is_cut_off(calm, faults, ends_s):
    report = solve(4, FAR, faults)
    assert (report["iterations"], report["recoveries"]) == (calm["iterations"], 0)
    assert report["seconds"] < max(calm["seconds"], ends_s) + 3


def test_checkpoints_go_on_after_the_submitter_is_back(calm):
    report = solve(4, FAR, "cut submitter at 1s for 18s; crash peer 2 at 26s")
    assert (report["recoveries"], report["iterations"] < 1.1 * calm["iterations"]) == (1, True)


@pytest.mark.parametrize("fault", ["crash peer 2 at 10s", "stall peer 2 at 10s", "cut peer 2 at 10s for 20s"])
def test_a_peer_that_fails_while_the_submitter_is_cut_off_is_noticed_afterwards(calm, fault):
    report = solve(4, FAR, f"cut submitter at 3s for 40s; {fault}")
    assert (report["recoveries"], report["seconds"] < 43 + 12 + calm["seconds"]) == (1, True)


def test_an_own_iteration_that_ends_while_the_submitter_is_cut_off_is_not_run_again():
    with peermv.simulate(3, FAR, faults="cut submitter at 1s for 1min") as net:
        start = {"x": np.zeros(len(B)), "b": B, "steps": 0}
        out = net.distribute(A, "contiguous").run(richardson, start, omega=0.2, tolerance=0.0, most=40)
    x = np.zeros(len(B))
    for _ in range(40):
        x += 0.2 * (B - A @ x)
    np.testing.assert_allclose(out.state["x"], x, atol=1e-12)
    assert (out.iterations, out.recoveries, out.seconds < 64) == (40, 0, True)


def test_checkpoints_thin_out_in_a_calm_run_and_come_back_after_a_loss():
    def saves(faults):
        with peermv.simulate(3, FAR, faults=faults) as net:
            D = net.distribute(A, "contiguous", products=1)
            start = {"x": np.zeros(len(B)), "b": B, "steps": 0}
            D.run(richardson, start, omega=0.2, tolerance=0.0, most=1000)
            return D.report()["messages_by_kind"]["save"], D.report()["seconds"]

    count, seconds = saves(None)
    assert count < seconds / 5
    assert saves("stall peer 1 at 50s for 20s")[0] > 2 * count


def test_the_gap_follows_the_measured_cost_and_the_losses():
    def gap_s(transfers_s=(), loss_every_s=np.inf):
        gap = CheckpointGap(parse_network("latency=1ms,bandwidth=80Mbit"), 4, False, loss_every_s, False)
        for transfer_s in transfers_s:
            gap.note_checkpoint(transfer_s, [Usage()])
        return gap.seconds(10**6, run_s=1.0)

    assert gap_s() == gap_s([0.1, 60]) == pytest.approx(40 * 0.1, rel=0.02)
    assert gap_s([0.5, 0.5]) == pytest.approx(40 * 0.5, rel=0.02)
    assert gap_s(loss_every_s=20) == pytest.approx((2 * 0.1 * 20) ** 0.5, rel=0.02)


def test_a_call_takes_as_long_as_the_one_before_it():
    """Freeing the last result must not stand in the next run's way."""
    with peermv.simulate(16, "lan") as net:
        D, seconds = net.distribute("poisson2d:16", "contiguous"), []
        for _ in range(3):  # the first opens the connections
            D.power(np.ones(256), 2)
            seconds.append(D.report()["seconds"])
    assert seconds[2] == pytest.approx(seconds[1], rel=0.05)
