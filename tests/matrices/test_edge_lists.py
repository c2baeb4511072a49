import re

import networkx
import numpy as np
import pytest

from peermv import load
from tests.matrices.samples import DENSE, EDGES, refusal

BARE = EDGES.partition("\n")[2]


def reordered(order):
    return "".join(",".join(line.split(",")[at] for at in order) + "\n" for line in EDGES.splitlines())


@pytest.mark.parametrize(
    "text",
    [
        EDGES,
        BARE,
        "\ufeff" + EDGES.replace("\n", "\r\n,,\r\n"),
        "# made by hand\n" + BARE.replace(",", "\t"),
        "A graph of three nodes\n" + BARE.replace(",", "\t"),
        "Roads, north, 2024, draft\n\n" + BARE,
        "Roads\n=====\n" + EDGES.upper().replace(",", " , "),
        "sep=;\n" + EDGES.replace(",", ";").replace(".", ","),
        BARE.replace(",", " ").replace(".", ","),
        re.sub(r"[^,\n]+", r'"\g<0>"', EDGES.replace("from", "Source Node")),
        "a,b,cost\n" + BARE,
        reordered([2, 1, 0]),
        "".join(f",{line}\n" for line in EDGES.splitlines()),
        "".join(f"{at - 1 if at else ''},{line}\n" for at, line in enumerate(EDGES.splitlines())),
        "Source,Target,Weight,Label\n" + BARE.replace("\n", ',"New York, NY"\n'),
        "".join(" ".join(f"{float(cell):.18e}" for cell in line.split(",")) + "\n" for line in BARE.split()),
    ],
)
def test_spellings(save, text):
    assert (load(save("a.csv", text)).toarray() == DENSE).all()


def test_ids_are_indices_and_repeated_edges_add_up(save):
    assert load(save("a", "1 2\n1 2\n2 1\n")).toarray().tolist() == [[0, 0, 0], [0, 0, 2], [0, 1, 0]]


def test_a_time_is_no_weight(save):
    assert load(save("a.csv", "src,dst,timestamp\n0,1,1700000000\n")).data.tolist() == [1]


def test_reads_what_networkx_writes(tmp_path):
    graph = networkx.gnm_random_graph(500, 20_000, seed=0, directed=True)
    weights = np.random.default_rng(0).standard_normal(20_000).tolist()
    networkx.set_edge_attributes(graph, dict(zip(graph.edges, weights, strict=True)), "weight")
    networkx.write_weighted_edgelist(graph, tmp_path / "a.txt.gz")
    assert (load(tmp_path / "a.txt.gz") != networkx.to_scipy_sparse_array(graph)).nnz == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0 1\n1 2 3\n", "line 2: Expected 2 fields"),
        ("0 1\n-1 2\n", "line 2: .*node id"),
        ("0 1\n1.5 2\n", "line 2: .*node id"),
        ("0\t1.000\n", "thousands"),
        ("ann bob\nbob eve\n", "line 1: .*no rows that start with a number"),
        ("O 1\n1 2\n", "line 1: .*mixes words and numbers"),
        ("0,1,2,5\n", "line 1: .*4 columns"),
        ("from,to,weight\n0,1,\n", "line 2: Expected 3 fields"),
        ("0 1\n#N/A 2\n", "line 2: '#N/A' isn't a number"),
        ("0 1\nTotal 2\n", "line 2: 'Total'"),
        ("3 3 2\n1 1 5\n3 2 7\n", "line 1: .*sizes"),
        ("3 2\n0 1\n1 2\n", "line 1: .*sizes"),
        ("Some data here\n0 1 2\n", "may be a title"),
        ("0 900000000000000\n", "number the nodes from 0"),
        ("0 1 1e308\n0 1 1e308\n", "sum of duplicate"),
        ("# nothing\n", "no rows"),
    ],
)
def test_refusals(save, text, cause):
    assert re.search(cause, refusal(load, save("a.txt", text)))
