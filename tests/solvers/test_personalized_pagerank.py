"""PageRank with a personalization against NetworkX, from the driver to the command and a sweep."""

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp

import peermv
from peermv.drivers.pagerank import pagerank
from tests.cli.test_graphs import SIMULATED, assert_top, links, run
from tests.solvers.holders import MemoryRunner


def problem(seed):
    rng = np.random.default_rng(seed)
    graph = sp.random_array((60, 60), density=0.03, rng=rng, format="csr")
    assert (graph.sum(axis=1) == 0).any()  # dangling nodes
    return graph, rng.random(60) * (rng.random(60) < 0.2)


def expected(graph, weights, damping=0.85):
    ranks = nx.pagerank(nx.DiGraph(graph), damping, dict(enumerate(weights)), tol=1e-15, max_iter=5000)
    return [ranks[node] for node in range(len(weights))]


@pytest.mark.parametrize(("damping", "compiled"), [(0.85, False), (0.85, True), (0.0, False), (0.95, False)])
async def test_agrees_with_networkx(damping, compiled):
    graph, weights = problem(int(100 * damping) + compiled)
    runner = MemoryRunner(graph, 3, compiled=compiled)
    runner.interrupt_at, runner.next_owner = 5, np.arange(60) % 2
    result = await pagerank(runner, damping=damping, personalization=1e308 * weights)
    assert result.converged
    np.testing.assert_allclose(result.ranks, expected(graph, weights, damping), atol=1e-9)


async def test_nodes_out_of_reach_have_no_rank_at_all():
    graph, _ = problem(0)
    start = int(np.diff(graph.indptr).argmax())
    result = await pagerank(MemoryRunner(graph), personalization={start: 2})
    assert set(np.flatnonzero(result.ranks)) == {start} | nx.descendants(nx.DiGraph(graph), start)


async def test_the_submitter_notices_a_faulty_peer():
    graph, weights = problem(1)
    runner = MemoryRunner(graph)
    runner.fault = lambda out: np.multiply(out, 1.01, out=out)
    result = await pagerank(runner, personalization=weights)
    np.testing.assert_allclose(result.ranks, expected(graph, weights), atol=1e-9)


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        ([1, 1], "3 rows"),
        (np.ones((3, 2)), "one vector"),
        ([1, -1, 1], "negative weight, first in row 1"),
        ([0, 0, 0], "only zeros"),
        ({}, "only zeros"),
        ([1, np.nan, 1], "NaN"),
        ([1j, 1, 1], "complex"),
        (["a", "b", "c"], "numbers"),
        ({3: 1}, "rows from 0 to 2"),
        ({"ann": 1}, "'ann' isn't one"),
        ({0: -1}, r"personalization\[0\]"),
    ],
)
async def test_bad_weights(weights, words):
    with pytest.raises(peermv.InputError, match=words):
        await pagerank(MemoryRunner(np.eye(3)), personalization=weights)


@pytest.mark.parametrize("options", [[], ["--detach"], ["--exchange", "star"]])
def test_the_command(tmp_path, options):
    graph, weights = links(lambda n: f"page{n}"), {"page3": 2, "page7": 0.5}
    nx.write_weighted_edgelist(graph, tmp_path / "links.txt")
    (tmp_path / "seeds.csv").write_text("node,weight\npage7,0.5\npage3,2\n")
    done = run(
        "pagerank", tmp_path / "links.txt", "--personalization", tmp_path / "seeds.csv", *SIMULATED, *options
    )
    assert_top(done["top"], nx.pagerank(graph, personalization=weights, tol=1e-14, max_iter=1000))


def test_a_dict_or_a_file_in_a_call_and_in_a_detached_job(tmp_path):
    graph, weights = problem(2)
    np.save(tmp_path / "weights.npy", weights)
    with peermv.simulate(2) as net:
        for given in ({row: weights[row] for row in np.flatnonzero(weights)}, tmp_path / "weights.npy"):
            job = net.submit("pagerank", graph, personalization=given)
            for ranks in (job.result(), net.distribute(graph).pagerank(personalization=given)):
                np.testing.assert_allclose(ranks, expected(graph, weights), atol=1e-9)
        with pytest.raises(peermv.InputError, match="negative"):
            net.submit("pagerank", graph, personalization=-weights)
