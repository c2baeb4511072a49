"""A personalization reads the same however it was saved."""

import pytest

from peermv import InputError
from peermv.matrices import open_graph
from peermv.matrices.node_weights import read_node_weights

IDS = "3 5\n5 10\n10 12\n12 3\n"
NAMES = "from,to\nann,Zoë Z\nZoë Z,@bo\n@bo,7\n7,ann\n"


@pytest.fixture
def read(tmp_path):
    def read(edges, text, base=None):
        (tmp_path / "links.txt").write_text(edges, encoding="utf-8")
        (tmp_path / "weights.csv").write_text(text, encoding="utf-8")
        source = tmp_path / "links.txt" if "\n" in edges else edges
        graph = open_graph(source, weighted=True, base=base, progress=None)
        return read_node_weights(tmp_path / "weights.csv", graph, base).tolist()

    return read


@pytest.mark.parametrize(
    "text",
    [
        "10 2\n5 0.5\n",
        "node,weight\r\n5,0.5\r\n10,2\r\n",
        "\ufeffSeeds of 2024\n\nKnoten;Gewicht\n5;0,5\n10;2\n;\n",
        "# seeds\n5\t0.5\n10\t2  # the main one\n",
        "5 0,5\n10 2\n",
        "weight,node\n0.5,5\n2,10\n",
        ",0\n5,0.5\n10,2.0\n",
        "node,0\n5,0.5\n10,2.0\n",
        ",node,weight\n0,5,0.5\n1,10,2.0\n",
        '"node" "weight"\n"1" 5 0.5\n"2" 10 2\n',
        "Id,Label,Weight,Note\n5,five,0.5,\n10,ten,2,new\n",
        "5.0e+00 5.0e-01\n1.0e+01 2.0e+00\n",
        "0\n0.5\n2\n0\n",
        "weight\n0\n0,5\n2\n0\n",
        "0 0.5 2 0\n",
        "0\n" * 5 + "0.5\n" + "0\n" * 4 + "2\n0\n0\n",
    ],
)
def test_ids(read, text):
    assert read(IDS, text) == [0, 0.5, 2, 0]


@pytest.mark.parametrize(
    "text",
    [
        "Zoë Z,0.5\n@bo,2\n",
        "node,rank\nZoe\u0308 Z,0.5\n'@bo,2\n7,0\n",
        'who;how much\n"@bo";2\nZoë Z;0,5\n',
        '"Zoë Z" 0.5\n@bo 2\n',
        "id,name,weight\n1,Zoë Z,0.5\n2,@bo,2\n",
        "0\n0.5\n2\n0\n",
    ],
)
def test_names(read, text):
    assert read(NAMES, text) == [0, 0.5, 2, 0]


def test_the_rows_of_a_matrix_count_from_the_base(read, caplog):
    assert read("poisson2d:2", "1 3\n") == [0, 3, 0, 0] and "--base 1" in caplog.text
    assert read("poisson2d:2", "1 3\n", base=1) == [3, 0, 0, 0]


@pytest.mark.parametrize(
    ("edges", "text", "words"),
    [
        (IDS, "4 1\n5 1\n", "line 1: The graph has no node '4'"),
        (NAMES, "anne,1\n@bo,1\n", "line 1: The graph has no node 'anne'"),
        (NAMES, "ann,much\n@bo,1\n", "line 1: 'much' isn't a number"),
        (NAMES, "ann,\n@bo,1\n", "line 1: .* has 1 field"),
        (NAMES, "node,weight\nann,1\nTotal,1\n", "no node 'Total'"),
        (NAMES, "ann\n@bo\n", "no weights"),
        (IDS, "5 1\n10 1\n5 2\n", "line 3: .* twice"),
        (IDS, "5 1\n10 -1\n", "line 2: .* negative"),
        (IDS, "5 nan\n10 1\n", "line 1: .* finite"),
        (IDS, "5 0\n", "All weights are zero"),
        (IDS, "5 1 1\n10 1 1\n", "Name the columns"),
        (IDS, "5\n10\n", "2 weights, and the graph has 4 nodes"),
        (IDS, "1\n" * 13, "The id 0 has a weight"),
        (IDS, "1\n-1\n1\n1\n", "not negative"),
        (IDS, "node,weight\n", "no weights"),
    ],
)
def test_refusals(read, edges, text, words):
    with pytest.raises(InputError, match=words):
        read(edges, text)
