"""METIS graphs: a line "nodes edges [format [weights]]", and then a line of neighbours for each node.

The format's three digits say whether a line starts with the node's size, whether its weights come next,
and whether each neighbour is followed by the edge's weight. An empty line is a node with no neighbours.
"""

import re
from dataclasses import dataclass

import numpy as np

from peermv.arrays import Array
from peermv.errors import InputError
from peermv.matrices.dialects import CONTENT, REAL, without_comments
from peermv.matrices.graphs import Edges
from peermv.matrices.limits import index_type, require_room_for_matrix
from peermv.matrices.lines import Lines, quoted
from peermv.matrices.sources import LineError, Source

SUFFIXES = (".graph", ".metis", ".mgraph")
HEADER = re.compile(r"\s*([0-9]{1,18})\s+([0-9]{1,18})(?:\s+([01]{1,3})(?:\s+([0-9]{1,9}))?)?\s*")


@dataclass(frozen=True)
class MetisHeader:
    """What the first line of the file declares.

    `leading` numbers on each line are about the node itself, and `step` are about each neighbour.
    """

    nodes: int
    edges: int
    leading: int
    step: int


def read_edges(source: Source) -> Edges:
    with Lines(source) as lines:
        header = _read_header(lines)
        count = 2 * header.edges
        source.require_bytes(2 * count, f"{header.edges:,} edges")
        require_room_for_matrix(header.nodes, header.nodes, 2 * count)
        ends, weights = np.empty((2, count), index_type(header.nodes)), np.ones(count)
        node = done = 0
        for first_line, text in lines.pieces():
            degrees, neighbours = _read_piece(first_line, text, header, node)
            part = slice(done, done + len(neighbours))
            if part.stop <= count:
                ends[0, part] = np.repeat(np.arange(node + 1, node + 1 + len(degrees)), degrees)
                ends[1, part] = neighbours[:, 0]
                weights[part] = neighbours[:, 1] if header.step == 2 else 1
            node, done = node + len(degrees), part.stop
    if done != count:
        raise InputError(
            f"The METIS header declares {header.edges:,} edges, which make {count:,} neighbours, and there "
            f"are {done:,}. The file is cut short, or its header is wrong."
        )
    shape = header.nodes, header.nodes
    edges = Edges(
        source.name,
        ends[0],
        ends[1],
        weights,
        first_id=1,
        least_shape=shape,
        declares_nodes=True,
        weight_column="The number after each neighbour",
    )
    _require_symmetry(edges)
    return edges


def _read_header(lines: Lines) -> MetisHeader:
    lines.skip_to(CONTENT)
    line = lines.take() or ""
    found = HEADER.fullmatch(without_comments(line))
    if not found:
        raise LineError(
            max(1, lines.number),
            f"Expected a METIS header, 'nodes edges [format]', but found {quoted(line)}.",
        )
    has_sizes, has_node_weights, has_edge_weights = map(int, (found[3] or "").zfill(3))
    node_weights = has_node_weights * max(1, int(found[4] or 1))
    return MetisHeader(int(found[1]), int(found[2]), has_sizes + node_weights, 1 + has_edge_weights)


def _read_piece(
    first_line: int, text: str, header: MetisHeader, nodes_before: int
) -> tuple[list[int], Array]:
    """Each line's number of neighbours, and a row for each neighbour."""
    degrees: list[int] = []
    lines: list[int] = []
    words: list[str] = []
    for line, content in enumerate(text[:-1].split("\n"), first_line):
        if content.lstrip().startswith(("%", "#")):
            continue
        cells = without_comments(content).split()
        if nodes_before + len(degrees) == header.nodes:
            if cells:
                cause = (
                    f"There are more lines than the METIS header's {header.nodes:,} nodes. Empty ones count."
                )
                raise LineError(line, cause)
            continue
        degree, odd = divmod(len(cells) - header.leading, header.step)
        if degree < 0 or odd:
            raise LineError(
                line, f"{quoted(content)} lacks a weight that the METIS header's format calls for."
            )
        degrees.append(degree)
        lines.append(line)
        words += cells[header.leading :]
    if re.search(r"[^0-9]", "".join(words)):
        words = [word if REAL.fullmatch(word.lower()) else "nan" for word in words]
    neighbours = np.array(words, float).reshape(-1, header.step)
    ids = neighbours[:, 0]
    wrong = ~np.isfinite(neighbours).all(axis=1) | (np.floor(ids.clip(1, header.nodes)) != ids)
    if wrong.any():
        line = int(np.repeat(lines, degrees)[wrong.argmax()])
        shown = quoted(text.split("\n")[line - first_line])
        raise LineError(
            line,
            f"In {shown}, a METIS neighbour isn't a node from 1 to {header.nodes}, or a weight is no number.",
        )
    return degrees, neighbours


def _require_symmetry(edges: Edges) -> None:
    matrix = edges.to_matrix(None).whole()
    rows, columns = (matrix - matrix.T).nonzero()
    if len(rows):
        raise InputError(
            f"A METIS graph lists each edge at both ends, but nodes {rows[0] + 1} and {columns[0] + 1} "
            "disagree about theirs."
        )
