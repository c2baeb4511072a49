"""The clustered method, and when `auto` buys it."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings

import peermv
from peermv.links import LOCAL, parse_network
from peermv.matrices import open_rows
from peermv.partitioning import clustered, cut
from peermv.partitioning.clustering import Clustering
from peermv.planning import plan_fragments
from tests.partitioning.cases import ODD, Streamed, in_short_stretches, requests, shuffled, with_loads

SIDE = 120
GRID = peermv.load(f"poisson2d:{SIDE}")


@pytest.fixture(autouse=True, scope="module")
def few_clusters():
    """So that small matrices take several rounds, as large ones do."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(clustered, "MOST_CLUSTERS", 2**10)
        patch.setattr(clustered, "FEWEST_CLUSTERS", 2**7)
        yield


def csr(A):
    return scipy.sparse.csr_array(A).sorted_indices()


def with_hubs(A):
    rng = np.random.default_rng(0)
    spokes = np.repeat([5, 700, 9000], 300), rng.integers(A.shape[0], size=900)
    hubs = scipy.sparse.csr_array((np.ones(900), spokes), shape=A.shape)
    return csr(abs(A) + hubs + hubs.T)


def mixed(A):
    rng = np.random.default_rng(0)
    if A.shape[0] == A.shape[1]:
        return shuffled(A)
    return csr(A[rng.permutation(A.shape[0])][:, rng.permutation(A.shape[1])])


TALL = csr(GRID[np.arange(2 * SIDE**2) // 2])
WELL_NUMBERED = {
    "2-D": GRID,
    "3-D": peermv.load("poisson3d:24"),
    "one triangle": csr(scipy.sparse.triu(GRID)),
    "components": csr(scipy.sparse.block_diag([peermv.load("poisson2d:50")] * 5 + [scipy.sparse.eye(4000)])),
    "hubs": with_hubs(GRID),
    "tall": TALL,
    "wide": csr(TALL.T),
}


@pytest.mark.parametrize("name", WELL_NUMBERED)
def test_a_shuffled_mesh_gets_about_the_traffic_of_its_own_order(name):
    A, speeds = WELL_NUMBERED[name], np.array([1, 1, 2, 4, 1, 1, 3, 1])
    source = Streamed(mixed(A), 1000)
    partition = cut(source, 8, "clustered", speeds=speeds)
    assert source.entries_read < 9 * A.nnz
    assert (partition.loads <= 1.03 * A.nnz * speeds / speeds.sum()).all()
    assert partition.volume <= 1.25 * cut(A, 8, "contiguous", speeds=speeds).volume


def test_without_the_hypergraph_partitioner_and_with_a_stride(monkeypatch):
    monkeypatch.setattr(clustered, "METHODS", ())
    partition = cut(Streamed(shuffled(GRID), 1000, stride=7), 4, "clustered")
    assert partition.max_load <= 1.03 * GRID.nnz / 4 and partition.volume <= 2 * 6 * SIDE


@settings(max_examples=100)
@given(requests())
def test_every_fragment_gets_a_row(request):
    loads, count, speeds = request
    with pytest.MonkeyPatch.context() as patch, in_short_stretches():
        for name in ("MOST_CLUSTERS", "FEWEST_CLUSTERS", "MOST_CLUSTERS_A_SHARE", "FEWEST_CLUSTERS_A_SHARE"):
            patch.setattr(clustered, name, 1)
        patch.setattr(clustered, "METHODS", ())
        for A in (with_loads(loads), list(ODD.values())[sum(loads) % len(ODD)]):
            owner = cut(Streamed(A, 5), count, "clustered", speeds=speeds).owner
            assert len(owner) == A.shape[0] and set(owner.tolist()) == set(range(count))


def test_a_mostly_empty_matrix_ends_with_few_clusters():
    clusters = Clustering(Streamed(with_loads([3] * 20 + [0] * 50_000), 1000), np.random.default_rng(0))
    clusters.coarsen(most=100, cap=1)
    assert len(clusters.loads) <= 100 and clusters.loads.sum() == 60


def test_a_random_pattern_is_given_up_early():
    source = Streamed(peermv.load("random:40000,density=0.0003"), 500)
    assert cut(source, 4, "clustered").is_contiguous
    assert source.entries_read < 2.5 * source.nnz


def test_auto_clusters_a_shuffled_source_only_for_enough_products():
    source, slow = Streamed(shuffled(GRID), 1000), parse_network("bandwidth=10Mbit")
    assert plan_fragments(source, LOCAL, 4, products=1).partition.method == "contiguous"
    assert source.entries_read < source.nnz / 2
    chosen = plan_fragments(source, slow, 4, products=5000).partition
    assert chosen.method == "clustered" and chosen.volume <= 6 * SIDE


def test_auto_gives_up_on_a_random_pattern():
    source = Streamed(peermv.load("random:40000,density=0.0003"), 500)
    plan = plan_fragments(source, parse_network("speeds=0.001"), 8, products=10**6)
    assert plan.partition.method != "clustered" and source.entries_read < 4 * source.nnz


@pytest.mark.parametrize("network", [LOCAL, parse_network("internet")])
def test_auto_reads_nothing_of_a_large_generator(network, monkeypatch):
    source = open_rows("poisson3d:200")
    monkeypatch.setattr(source, "rows", None)
    assert plan_fragments(source, network, 8, products=5000).partition.method == "contiguous"
