"""The model is within 25% of the simulator. benchmarks/cost_model.py covers more and larger cases."""

import numpy as np
import pytest

import peermv
from peermv.choices import EXCHANGES
from peermv.links import parse_network
from peermv.planning import plan_fragments, predict, predict_solve
from tests.planning.test_sites import campuses


@pytest.mark.parametrize("exchange", EXCHANGES)
@pytest.mark.parametrize(
    ("links", "method", "peers"),
    [
        ("latency=20ms,bandwidth=100Mbit", "contiguous", 8),
        ("latency=1ms,bandwidth=2Mbit", "gfsnz", 4),
        ("internet", "rcm", 4),
    ],
)
def test_set_up_products_and_solves(grid, links, method, peers, exchange):
    network, b = parse_network(links), np.cos(np.arange(grid.shape[0]))
    with peermv.simulate(peers, network=network) as net:
        D = net.distribute(grid, method, exchange=exchange)
        predicted = predict(D.partition, network)
        setup_s = predicted.partition_s + predicted.distribute_s
        assert setup_s == pytest.approx(D.report()["setup_seconds"], rel=0.25)

        for solver, preconditioner in (("cg", "jacobi"), ("pipecg", "block")):
            options = {"solver": solver, "preconditioner": preconditioner}
            result = D.solve(b, maxiter=12, **options)
            options |= {"exchange": exchange, "connected": solver != "cg"}
            solve = predict_solve(D.partition, network, result.iterations, **options)
            assert solve.solve_s == pytest.approx(result.seconds, rel=0.25)

        seconds = []
        for count in (2, 10):
            D.power(b, count)
            seconds.append(D.report()["seconds"])
        assert predicted.product_s[exchange] == pytest.approx((seconds[1] - seconds[0]) / 8, rel=0.25)


def test_a_thin_link_and_shared_cores(grid):
    b = np.cos(np.arange(grid.shape[0]))
    for network in (campuses([0, 1]), parse_network("lan,cores=1")):
        with peermv.simulate(6, network=network) as net:
            D = net.distribute(grid, "gfsnz")
            solve = predict_solve(D.partition, network, 10)
            assert solve.setup_s == pytest.approx(D.report()["setup_seconds"], rel=0.25)
            assert solve.solve_s == pytest.approx(D.solve(b, "cg", "jacobi", maxiter=10).seconds, rel=0.25)


def test_loss_slows_an_iteration_by_as_much_as_predicted(grid):
    network, b = parse_network("latency=20ms,loss=3%"), np.cos(np.arange(grid.shape[0]))
    with peermv.simulate(4, network=network) as net:
        D = net.distribute(grid, "contiguous")
        result = D.solve(b, "cg", "jacobi", maxiter=150)
    predicted = predict_solve(D.partition, network, result.iterations)
    assert predicted.iteration_s > 1.5 * 0.04
    assert predicted.solve_s == pytest.approx(result.seconds, rel=0.25)


def test_slow_peers_finish_sooner_when_their_shares_allow_for_packets():
    A, network = peermv.load("diffusion2d:400"), parse_network("latency=20us,speeds=1:0.25")

    def seconds(finish_together):
        plan = plan_fragments(A, network, 4, products=1, finish_together=finish_together)
        with peermv.simulate(4, network=network) as net:
            D = net.distribute(A, plan.partition.owner, products=1)
            return D.solve(np.ones(A.shape[0]), "cg", "jacobi", maxiter=30).seconds

    assert seconds(finish_together=True) < 0.9 * seconds(finish_together=False)
