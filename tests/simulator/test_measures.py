"""A report's delays, redone iterations and preconditioner's time, against counts that are known."""

import numpy as np
import pytest

import peermv
from peermv.linalg.sum_routes import SumRoute

A = peermv.load("poisson2d:30")
B = np.cos(np.arange(A.shape[0]) ** 2.0)
LINKS = "latency=50ms,bandwidth=1Gbit"


def delays_an_iteration(D, solver):
    counts = []
    for iterations in (5, 15):
        D.solve(B, solver, "jacobi", maxiter=iterations)
        counts.append(D.report()["delays"])
    return (counts[1] - counts[0]) / 10


@pytest.mark.parametrize("network", [LINKS, "internet", "latency=50ms,jitter=45ms"])
@pytest.mark.parametrize(("solver", "delays"), [("cg", 2), ("pipecg", 1)])
def test_an_iteration_has_its_known_delays_however_uneven_the_links(network, solver, delays):
    with peermv.simulate(4, network) as net:
        assert delays_an_iteration(net.distribute(A, "contiguous", fragments=4), solver) == delays


@pytest.mark.parametrize(("route", "of_a_sum"), [(SumRoute(groups=2), 2), (SumRoute(fanout=2), 4)])
def test_a_sum_that_is_passed_on_counts_each_step(monkeypatch, route, of_a_sum):
    monkeypatch.setattr("peermv.coordinator.deployment.sum_route", lambda *_, **__: route)
    with peermv.simulate(7, "latency=50ms,jitter=45ms") as net:
        D = net.distribute(A, "contiguous", fragments=7)
        assert delays_an_iteration(D, "cg") == pytest.approx(1 + of_a_sum, abs=0.1 * bool(route.fanout))


@pytest.mark.parametrize(("exchange", "of_a_power"), [("direct", 2 + 10), ("star", 2 * 10)])
def test_requests_and_answers_count_too(exchange, of_a_power):
    with peermv.simulate(3, LINKS) as net:
        D = net.distribute(A, "contiguous", exchange=exchange)
        D.power(B, 10)
        assert D.report()["delays"] == of_a_power
        D @ B
        assert D.report()["delays"] == 2


@pytest.mark.parametrize(
    ("preconditioner", "faults"), [("block", None), ("schwarz", None), ("jacobi", "crash peer 4 at 3s")]
)
def test_delays_explain_a_time_that_latency_dominates(preconditioner, faults):
    small = peermv.load("poisson2d:12")  # so that no message waits for TCP's slow start
    with peermv.simulate(4, "latency=50ms,bandwidth=10Gbit", faults=faults) as net:
        D = net.distribute(small, "contiguous")
        D.solve(B[:144], "cg", "jacobi", maxiter=2)  # opens the connections
        assert D.solve(B[:144], "cg", preconditioner).recoveries == bool(faults)
        # Noticing a crash takes messages of the transport's own.
        assert D.report()["delays"] == pytest.approx(D.report()["seconds"] / 0.05, abs=6 if faults else 1)


def test_emulated_peers_count_as_simulated_ones_do_and_real_ones_not_at_all():
    def report(net):
        with net:
            D = net.distribute(A, "contiguous")
            D.solve(B, "cg", "jacobi", maxiter=20)
            return D.report()

    emulated, simulated = report(peermv.local(2, "latency=1ms")), report(peermv.simulate(2, "latency=1ms"))
    assert emulated["delays"] == simulated["delays"] > 40
    assert report(peermv.local(1))["delays"] is None


def solved(faults, preconditioner="jacobi", **options):
    with peermv.simulate(4, LINKS, faults=faults) as net:
        D = net.distribute(A, "contiguous", **options)
        assert D.solve(B, "cg", preconditioner)
        return D.report()


def test_redone_iterations_are_those_beyond_a_calm_runs():
    calm, disturbed = solved(None), solved("crash peer 2 at 2.9s; crash peer 3 at 6s")
    assert calm["redone_iterations"] == 0 < disturbed["redone_iterations"]
    assert disturbed["iterations"] - disturbed["redone_iterations"] == pytest.approx(
        calm["iterations"], abs=2
    )


@pytest.mark.parametrize("exchange", ["direct", "star"])
def test_a_preconditioner_that_is_built_again_after_a_loss_counts_again(exchange):
    calm, disturbed = (
        solved(faults, "block", exchange=exchange)["preconditioner_seconds"]
        for faults in (None, "crash 1 at 1.5s")
    )
    assert 0 < 1.5 * calm < disturbed < 4 * calm
