"""Sites that share a link: which fragments each gets, how sums cross, and what the link carries."""

import itertools
from collections import Counter

import numpy as np
import pytest
from msgspec.structs import replace

import peermv
from peermv.coordinator.placement import Placement, borders_of, capacities_of, shifted
from peermv.linalg.sum_routes import ALL_TO_ALL
from peermv.links import Host, LinkModel, SiteLink
from peermv.planning import best_sum_route, plan_fragments, predict
from peermv.planning.workload import fragment_sizes
from peermv.simulator.fabric import Fabric

SIDE = 60  # of the grid
THIN = SiteLink(1e5, 1e5)


def campuses(sites, speeds=(1.0,), link=THIN):
    """Peer i is in `sites[i]`, and the submitter in site 0."""
    count = max(sites) + 1
    peers = tuple(Host(1e8, 1e8, speed, site=site) for site, speed in zip(sites, itertools.cycle(speeds)))
    latencies_s = tuple(tuple(1e-4 if s == t else 1e-2 for t in range(count)) for s in range(count))
    return LinkModel("campuses", Host(1e8, 1e8), peers, latencies_s, site_links=(link,) * count)


def crossing_entries(cut, sites_of_fragments):
    traffic, sites = cut.traffic.tocoo(), np.asarray(sites_of_fragments)
    return int(traffic.data[sites[traffic.row] != sites[traffic.col]].sum())


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("method", ["auto", "contiguous"])
def test_strips_cross_once_between_sites_in_any_order_of_the_peers(grid, method, seed):
    rng, count = np.random.default_rng(seed), 2 + seed % 3
    sites = rng.permutation(np.arange(11) % count)
    network = campuses(sites.tolist(), speeds=(1.0, 0.5, 1.0) if seed % 2 else (1.0,))
    plan = plan_fragments(grid, network, 11, method=method, fragments=11 + seed // 4 * 9, products=1)
    assert set(plan.holders) == set(range(11))
    assert crossing_entries(plan.partition, sites[plan.holders]) == 2 * SIDE * (count - 1)


@pytest.mark.parametrize("seed", range(4))
def test_tiles_in_any_order_are_grouped_as_well_as_by_brute_force(grid, seed):
    rng, (y, x) = np.random.default_rng(seed), np.divmod(np.arange(SIDE**2), SIDE)
    owners, sites = (
        rng.permutation(12)[y // 20 * 4 + x // 15],
        rng.permutation(np.arange(12) < 6 - seed % 2 * 2),
    )
    plan = plan_fragments(grid, campuses(sites.astype(int).tolist()), 12, method=owners, products=1)
    least = min(
        crossing_entries(plan.partition, np.isin(range(12), chosen))
        for chosen in itertools.combinations(range(12), sites.sum())
    )
    assert sorted(plan.holders) == list(range(12))
    assert crossing_entries(plan.partition, sites[plan.holders]) == least


def test_grouping_respects_memory_and_a_cut_that_was_sized_for_the_speeds(grid):
    owners = np.repeat(range(4), np.array([4, 1, 1, 4]) * SIDE**2 // 10)
    network = campuses([0, 1, 0, 1], speeds=(1.0, 0.25, 0.25, 1.0))
    plan = plan_fragments(grid, network, 4, method=owners, products=1)
    assert plan.holders == [0, 2, 1, 3]
    sizes = fragment_sizes(plan.partition)
    rooms = [sizes[0], sizes[0], sizes[1], sizes[1]]
    plan = plan_fragments(grid, campuses([0, 1, 0, 1]), 4, method=owners, products=1, capacities=rooms)
    assert (np.bincount(plan.holders, sizes) <= rooms).all()


def test_a_job_that_fits_one_site_stays_there(grid):
    for sites, site in (([1, 0] * 4, 0), ([1, 1, 0, 1] * 2, 1)):
        plan = plan_fragments(grid, campuses(sites), 8, method="contiguous", fragments=4, products=1)
        assert {sites[holder] for holder in plan.holders} == {site}


def test_the_model_counts_all_that_a_site_sends_on_its_one_link(grid):
    cut, network = peermv.partition(grid, 8, "contiguous"), campuses([0, 1] * 4)
    border_s = (8 * SIDE + 250) / THIN.uplink_bytes_per_s
    assert predict(cut, network).product_s["direct"] == pytest.approx(0.01 + border_s, rel=0.05)
    assert predict(cut, network, range(8)).product_s["direct"] == pytest.approx(0.01 + 7 * border_s, rel=0.05)


def test_sums_go_by_site_unless_the_shared_links_hold_nothing_up():
    assert best_sum_route(campuses([0, 1, 1] * 4), 12).sites == (4, 8)
    assert best_sum_route(campuses([0, 1]), 2) == ALL_TO_ALL
    far_apart = replace(campuses([0, 1] * 4, link=SiteLink(1e9, 1e9)), site_latencies_s=((0.02,) * 2,) * 2)
    assert best_sum_route(far_apart, 8) == ALL_TO_ALL


def test_orphans_fill_their_gap_from_its_edges(grid):
    cut = peermv.partition(grid, 9, "contiguous")
    workers, sites = capacities_of(campuses([1, 0, 1, 0]), [10**9] * 4)
    placement, site_of = Placement("bdxxxxxac"), dict(zip("abcd", sites.of, strict=True))
    by_name = dict(zip("abcd", workers, strict=True))
    assert placement.rehouse(by_name, [1] * 9, cut.loads.tolist(), {}, borders_of(cut, sites)) == 0
    assert crossing_entries(cut, [site_of[peer] for peer in placement.holders]) == 2 * SIDE


def test_a_newcomer_relieves_a_peer_without_adding_a_border(grid):
    cut = peermv.partition(grid, 6, "contiguous")
    workers, sites = capacities_of(campuses([0, 1, 1, 0]), [10**9] * 4)
    holders = shifted([0, 0, 0, 0, 1, 1], workers, np.ones(6), cut.loads * 1.0, borders_of(cut, sites))
    assert max(Counter(holders).values()) == 2
    assert crossing_entries(cut, sites.of[holders]) == 2 * SIDE


@pytest.mark.parametrize("faults", [None, "crash peer 3 at 0.1s; crash peer 6 at 0.3s"])
def test_an_iteration_sends_one_halo_and_one_sum_each_way_over_the_thin_link(grid, faults, monkeypatch):
    network, crossed, carry = campuses([0, 1] * 4), Counter(), Fabric.carry_at

    def counting(self, ready_s, source, destination, lane, size_bytes, *rest):
        if source and destination and network.host(source).site != network.host(destination).site:
            crossed[network.host(source).site] += size_bytes
        return carry(self, ready_s, source, destination, lane, size_bytes, *rest)

    monkeypatch.setattr(Fabric, "carry_at", counting)
    b, totals = np.cos(np.arange(SIDE**2) ** 2.0), []
    with peermv.simulate(8, network, faults=faults) as net:
        D = net.distribute(grid, "contiguous")
        x = D.solve(b, "cg", "jacobi").x
        assert D.report()["peers_at_end"] == (6 if faults else 8)
        for iterations in (10, 50):
            crossed.clear()
            D.solve(b, "cg", "jacobi", maxiter=iterations)
            totals.append(np.array([crossed[0], crossed[1]]))
    assert np.linalg.norm(b - grid @ x) <= 1e-8 * np.linalg.norm(b)
    each_way = (totals[1] - totals[0]) / 40
    assert (each_way > 8 * SIDE).all() and (each_way < 8 * SIDE + 3 * 280).all()
