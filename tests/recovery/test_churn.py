"""Peers that leave and return, by a trace or at random."""

import numpy as np
import pytest

import peermv

A = peermv.load("poisson2d:30")
B = np.cos(np.arange(A.shape[0]) ** 2.0)
LINKS = "latency=20ms,bandwidth=100Mbit"  # a calm solve takes 4 s


@pytest.fixture
def trace(tmp_path):
    def write(rows, leave="silent"):
        (tmp_path / "trace.csv").write_text("peer,up,down\n" + rows.replace(" ", "\n"))
        return f"trace={tmp_path / 'trace.csv'},leave={leave}"

    return write


def solve(net, **options):
    with net:
        D = net.distribute(A, "contiguous", products=1, **options)
        result = D.solve(B, "cg", "jacobi")
        assert result, result.reason
        assert np.linalg.norm(B - A @ result.x) <= 1e-8 * np.linalg.norm(B)
        return D.report()


def simulated(peers, faults=None, **options):
    return solve(peermv.simulate(peers, LINKS, faults=faults), **options)


def holders(report):
    return {peer["host"] for peer in report["per_peer"] if peer["fragments"]}


def test_a_silence_costs_more_than_a_crash(trace):
    calm, crashed, silent = (
        simulated(4, leave and trace("2,0,1", leave)) for leave in (None, "crash", "silent")
    )
    assert holders(crashed) == holders(silent) == {1, 3, 4}
    assert calm["seconds"] < crashed["seconds"] < silent["seconds"] - 1


@pytest.mark.parametrize("leave", ["crash", "silent"])
def test_a_peer_that_has_returned_takes_over_from_the_next_to_leave(trace, leave):
    assert holders(simulated(3, trace("1,0,0.2 1,1.9, 2,0,3.5", leave))) == {1, 3}


@pytest.mark.parametrize("leave", ["crash", "silent"])
@pytest.mark.parametrize("rows", ["1,0,1 2,0,1 2,700,", "1,0,1 2,0,1.1 1,700,", "1,700, 2,800,"])
def test_a_job_waits_for_as_long_as_all_peers_are_away(trace, leave, rows):
    assert 700 < simulated(2, trace(rows, leave))["seconds"] < 730


def test_a_job_ends_once_no_peer_is_to_come(trace):
    with peermv.simulate(2, LINKS, faults=trace("1,0,1 2,0,1", "crash")) as net:
        assert "Every peer is gone" in net.distribute(A, "contiguous").solve(B, "cg", "jacobi").reason


def test_a_peer_that_comes_late_is_not_there_for_the_set_up(trace):
    report = simulated(3, trace("2,100,"))
    assert holders(report) == {1, 3} and report["recoveries"] == 0


@pytest.mark.parametrize("leave", ["crash", "silent"])
@pytest.mark.parametrize("seed", range(3))
def test_random_churn_ends_in_a_right_answer(leave, seed):
    faults = f"lifetime=4s,downtime=10s,leave={leave}; stall 1 at 1s for 8s"
    assert solve(peermv.simulate(4, LINKS, seed, faults=faults))["recoveries"]


@pytest.mark.parametrize("leave", ["crash", "silent"])
def test_real_peers_leave_and_return(trace, leave):
    report = solve(peermv.local(1, "latency=1ms", faults=trace("1,0,0 1,0.5,", leave)))
    assert report["seconds"] > 0.5 and holders(report) == {1}
    assert report["peers"] == (2 if leave == "crash" else 1)
