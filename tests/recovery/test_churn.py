"""Peers that leave and return, by a trace or at random."""

import asyncio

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


@pytest.mark.parametrize("patience", [0.5, 4, "40s"])
def test_a_fixed_patience_is_what_a_silence_costs(trace, patience):
    crashed, silent = simulated(4, trace("2,0,1", "crash")), simulated(4, trace("2,0,1"), patience=patience)
    assert 0 < silent["seconds"] - crashed["seconds"] - float(str(patience).rstrip("s")) < 1.2


@pytest.mark.parametrize(("back_s", "recoveries"), [(8, 0), (25, 1)])
def test_a_peer_that_returns_within_the_patience_keeps_its_fragment(trace, back_s, recoveries):
    report = simulated(4, trace(f"2,0,1 2,{back_s},"), patience="1min")
    assert (report["recoveries"], report["peers_at_end"]) == (recoveries, 4)
    assert "fragment" not in report["bytes_by_kind"] and report["seconds"] < back_s + 12


@pytest.mark.parametrize("interval_s", [0.25, 1])
def test_checkpoints_come_at_a_fixed_interval(interval_s):
    report = simulated(4, checkpoint_interval=interval_s)
    assert report["messages_by_kind"]["save"] == pytest.approx(report["seconds"] / interval_s, abs=2)


def test_without_checkpoints_a_loss_undoes_everything():
    report = simulated(4, "crash 1 at 3s", checkpoint_interval=None)
    assert "checkpoint" not in report["bytes_by_kind"]
    assert report["redone_iterations"] == pytest.approx(3 / 0.04, rel=0.2)  # an iteration takes two latencies


def test_a_run_that_cannot_outlast_the_churn_ends(monkeypatch):
    monkeypatch.setattr("peermv.coordinator.supervisor.MOST_ROLLBACKS", 5)
    with peermv.simulate(8, "latency=500ms", faults="lifetime=40s,downtime=1s") as net:
        D = net.distribute(A, "contiguous", fragments=8, checkpoint_interval="none")
        assert "lost 5 times" in D.solve(B, "cg", "jacobi").reason


def test_a_users_function_is_not_blamed_for_a_peer_that_keeps_vanishing(trace):
    async def slow(A, state):
        await asyncio.sleep(30)
        yield await A.sum(1)

    with peermv.simulate(2, LINKS, faults=trace("1,0,1 1,20,30 1,50,")) as net:
        assert net.distribute(A, "contiguous", patience=60).run(slow, {}).recoveries == 2


def test_a_detached_job_keeps_its_patience_and_interval():
    with peermv.simulate(4, LINKS, faults="stall peers 3 at 1s for 7s") as net:
        job = net.submit("solve", A, b=B, preconditioner="jacobi", patience=20, checkpoint_interval=None)
        assert job.result() and not job.report()["recoveries"]
        assert "checkpoint" not in job.report()["bytes_by_kind"]


def test_bad_times_and_a_file_without_checkpoints_are_refused(tmp_path):
    with peermv.simulate(1) as net:
        for name in ("patience", "checkpoint_interval"):
            for bad in (0, -1, float("nan"), True, "5 m", "never", [1]):
                with pytest.raises(peermv.InputError, match=name.replace("_", " ")):
                    net.distribute(A, **{name: bad})
        with pytest.raises(peermv.InputError, match="needs checkpoints"):
            net.distribute(A, checkpoint_interval="none").solve(B, checkpoint=tmp_path / "x.npy")


@pytest.mark.parametrize("leave", ["crash", "silent"])
def test_real_peers_leave_and_return(trace, leave):
    report = solve(peermv.local(1, "latency=1ms", faults=trace("1,0,0 1,0.5,", leave)))
    assert report["seconds"] > 0.5 and holders(report) == {1}
    assert report["peers"] == (2 if leave == "crash" else 1)
