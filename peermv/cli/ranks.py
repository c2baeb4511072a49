"""How `peermv pagerank` names the nodes, in its report and in its file."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from peermv.arrays import Array
from peermv.cli.output import say
from peermv.errors import InputError
from peermv.matrices import Graph, is_csv_path, write_node_values, write_vectors
from peermv.matrices.limits import require_memory
from peermv.scratch import stretches

TOP_RANKS = 5


class Nodes(NamedTuple):
    """The id or name of each row, unless the graph is a matrix, and the id that `--base` gives index 0."""

    nodes: Array | None
    base: int | None

    @classmethod
    def of(cls, graph: Graph, base: int | None) -> "Nodes":
        return cls(None if graph.is_matrix else graph.nodes, base)

    @property
    def ids(self) -> Array | None:
        return self.nodes if self.nodes is not None and self.nodes.dtype.kind == "i" else None


def top_nodes(graph: Nodes, ranks: Array, *, as_json: bool) -> dict[str, object]:
    """A matrix's rows count from 0 here, like the rows of the result."""
    best = np.concatenate([part.start + _highest(ranks[part]) for part in stretches(len(ranks))])
    best = best[_highest(ranks[best])]
    top = list(
        zip((best if graph.nodes is None else graph.nodes[best]).tolist(), ranks[best].tolist(), strict=True)
    )
    if as_json:
        return {"top": [{"node": node, "rank": rank} for node, rank in top]}
    title = "top nodes, counted from 0" if graph.nodes is None else "top nodes"
    return {title: ", ".join(f"{node} ({rank:.3g})" for node, rank in top)}


def _highest(ranks: Array) -> Array:
    return np.argsort(-ranks, kind="stable")[:TOP_RANKS]


def check_room_for_ranks(path: Path, graph: Nodes) -> None:
    """Refuse, before the work is done, ids that are too large to be indices."""
    if not is_csv_path(path) and graph.ids is not None:
        largest = int(graph.ids.max(initial=0))
        try:
            require_memory(16 * largest, f"A rank for every id up to {largest:,}")
        except InputError as error:
            raise InputError(
                f"{error} Give --out a .csv file, which lists only the nodes that occur."
            ) from None


def write_ranks(graph: Nodes, path: Path, ranks: Array) -> None:
    if graph.nodes is None:
        write_vectors(path, ranks)
    elif is_csv_path(path):
        write_node_values(path, graph.nodes, ranks, "rank")
    elif graph.ids is not None:
        indices = graph.ids - (graph.base or 0)
        by_id = np.zeros(indices.max(initial=-1) + 1)
        by_id[indices] = ranks
        write_vectors(path, by_id)
    else:
        write_vectors(path, ranks)
        say(f"{path} has the ranks in the order of peermv.load_graph's nodes. A .csv file would name them.")
