"""The model against arithmetic, in cases where one term outweighs the rest."""

import msgspec
import numpy as np
import pytest
import scipy.sparse

import peermv
from peermv.choices import EXCHANGES
from peermv.linalg.sum_routes import ALL_TO_ALL
from peermv.links import LOCAL, Host, LinkModel, parse_network
from peermv.partitioning import cut
from peermv.planning import best_sum_route, predict, predict_solve, rank_order

DISTANT = parse_network("latency=100ms")
NARROW = parse_network("bandwidth=10kB/s")


def test_on_distant_links_everything_is_a_count_of_delays(grid):
    predicted = predict(cut(grid, 8, "contiguous"), DISTANT)
    assert predicted.product_s == pytest.approx({"direct": 0.1, "star": 0.2, "broadcast": 0.2}, rel=0.02)
    assert predicted.reduction_s == pytest.approx(0.1, rel=0.02)
    # Five round trips connect, one reserves, and a fragment of two initial windows takes two.
    assert predicted.distribute_s == pytest.approx(8 * 0.2, rel=0.05)
    assert predicted.connecting_s == pytest.approx((5 - 2) * 0.2, rel=0.05)


@pytest.mark.parametrize(("solver", "delays"), [("cg", 2), ("pipecg", 1)])
def test_an_iteration_takes_its_solvers_delays(grid, solver, delays):
    partition = cut(grid, 8, "contiguous")
    short, long = (predict_solve(partition, DISTANT, count, solver=solver) for count in (100, 300))
    assert long.iteration_s == pytest.approx(0.1 * delays, rel=0.05)
    assert long.solve_s - short.solve_s == pytest.approx(200 * long.iteration_s)


def test_on_narrow_links_everything_is_bytes_over_bandwidth(grid):
    partition, rows = cut(grid, 8, "gfsnz"), grid.shape[0]
    predicted = predict(partition, NARROW)
    busiest = max(partition.traffic.sum(axis=0).max(), partition.traffic.sum(axis=1).max())
    assert predicted.product_s["direct"] == pytest.approx(busiest * 8 / 1e4, rel=0.25)
    assert predicted.product_s["broadcast"] == pytest.approx((8 + 1) * rows * 8 / 1e4, rel=0.1)
    assert 12 * grid.nnz / 1e4 < predicted.distribute_s < 2 * 12 * grid.nnz / 1e4


def test_fragments_on_one_peer_exchange_nothing(grid):
    partition = cut(grid, 8, "gfsnz")
    assert predict(partition, DISTANT, holders=[3] * 8).product_s["direct"] < 1e-3
    assert predict(partition, DISTANT, holders=[3] * 8).reduction_s == 0


def test_the_slowest_peer_sets_the_pace():
    partition = cut(peermv.load("poisson2d:500"), 2, "contiguous")
    equal, unequal = (predict(partition, parse_network(f"speeds=1:{slow}")) for slow in (1, 0.25))
    assert unequal.product_s["direct"] == pytest.approx(4 * equal.product_s["direct"], rel=0.05)


def test_ten_thousand_fragments_are_predicted():
    predicted = predict(cut(peermv.load("poisson2d:200"), 10_000, "fsnr"), parse_network("internet"))
    assert predicted.product_s["direct"] < 0.2
    assert predicted.product_s["broadcast"] == pytest.approx(10_000 * 320e3 / 2.5e6, rel=0.1)


@pytest.mark.parametrize("shape", [(6, 6), (6, 40), (40, 6)])
@pytest.mark.parametrize("density", [0, 0.5])
def test_degenerate_matrices_have_finite_predictions(shape, density):
    partition = peermv.partition(scipy.sparse.random_array(shape, density=density, rng=0), 3, "contiguous")
    predicted = predict(partition, LOCAL)
    assert all(0 < predicted.product_s[exchange] < np.inf for exchange in EXCHANGES)
    assert msgspec.json.decode(msgspec.json.encode(predicted), type=type(predicted)) == predicted


def test_sums_go_all_to_all_where_a_delay_costs_more_than_packets():
    assert best_sum_route(parse_network("internet"), 32) == ALL_TO_ALL
    assert best_sum_route(parse_network("latency=20ms"), 8) == ALL_TO_ALL
    assert best_sum_route(parse_network("latency=1ms,bandwidth=100kbit"), 32).fanout > 1
    assert best_sum_route(LOCAL, 1) == best_sum_route(LOCAL, 2) == ALL_TO_ALL


def test_the_peers_that_collect_sums_are_the_most_central():
    network = parse_network("internet")
    hosts = [peer + 1 for peer in rank_order(network, 100)]
    farthest_s = [max(network.latency_s(host, other) for other in hosts) for host in hosts]
    assert farthest_s == pytest.approx(sorted(farthest_s), abs=1e-3) and farthest_s[0] < 0.8 * farthest_s[-1]


def test_peers_too_few_for_collectors_keep_the_order_of_their_fragments():
    """Multigrid merges the coarse rows of consecutive ranks, which should be neighbours."""
    assert rank_order(parse_network("internet"), 64) == list(range(64))


def test_the_noise_in_measured_delays_does_not_shuffle_the_ranks():
    delays_s = np.random.default_rng(0).uniform(50e-6, 300e-6, 100).tolist()
    hosts = [Host(1e8, 1e8, last_mile_s=delay_s) for delay_s in (0.02, *delays_s)]
    assert rank_order(LinkModel("measured", hosts[1], tuple(hosts)), 101) == [*range(1, 101), 0]


@pytest.mark.parametrize("name", ["local", "lan", "internet", "latency=10s"])
def test_many_peers_sum_with_few_packets_each(name):
    route = best_sum_route(parse_network(name), 1024)
    assert sum(len(route.role(rank, 1024).sources) for rank in range(1024)) <= 4 * 1024


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": "sor"}, "cg, pipecg"),
        ({"exchange": "ring"}, "direct, star"),
        ({"holders": [0]}, "2 fragments"),
    ],
)
def test_bad_arguments_are_named(grid, options, message):
    with pytest.raises(peermv.InputError, match=message):
        predict_solve(cut(grid, 2, "fsnr"), LOCAL, 10, **options)
