"""From a file's edges to a matrix whose indices are the ids, or to a graph of the nodes that occur."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from peermv.arrays import Array, Csr
from peermv.errors import InputError
from peermv.matrices.canonical import as_csr
from peermv.matrices.file_array import Stored, in_stretches
from peermv.matrices.fingerprint import equals_its_transpose
from peermv.matrices.limits import require_room_for_matrix
from peermv.matrices.node_ids import largest_of, occurring, renumbered
from peermv.matrices.row_source import RowsInMemory, RowSource
from peermv.matrices.sorting import is_large, require_room_to_sort, sorted_rows
from peermv.matrices.sources import Progress, between
from peermv.matrices.spool import spooled
from peermv.matrices.triplets import Triplets, joined, summed
from peermv.scratch import stretches

log = logging.getLogger("peermv")

_NUMBERING_SHARE = 0.3


class Graph(NamedTuple):
    """Row i of `matrix` is `nodes[i]`. With `is_matrix`, the nodes are just the rows of a matrix."""

    matrix: RowSource
    nodes: Array
    is_matrix: bool = False


@dataclass(frozen=True)
class Edges:
    """A graph file's edges, with the ids that it gives them, and what it says about them."""

    file_name: str
    sources: Stored
    targets: Stored
    weights: Stored | None
    undirected: bool | Stored = False  # for all edges, or for each
    names: Array | None = None  # if the nodes have names, the ids are places in this
    first_id: int | None = None
    least_shape: tuple[int, int] = (0, 0)
    bipartite: bool = False  # sources and targets are different nodes, even under the same id
    declares_nodes: bool = False  # every id within `least_shape` is a node, with or without edges
    weight_column: str = "The third column"
    sorting: Progress | None = None  # if a large matrix may be spooled, the progress of that

    def __len__(self) -> int:
        return len(self.sources)

    def first(self) -> tuple[int, int]:
        return int(self.sources[:1][0]), int(self.targets[:1][0])

    def count(self, which: Callable[[Array, Array], Array], start: int = 0) -> int:
        """For how many edges, from the `start`-th on, `which(sources, targets)` is true."""
        return sum(
            int(np.count_nonzero(which(*ends)))
            for ends in in_stretches(self.sources, self.targets, start=start)
        )

    def to_matrix(self, base: int | None) -> RowSource:
        first = self._first_id(base)
        if first is None:
            first = self._guess_first_id()
        rows = max(self.least_shape[0], largest_of(self.sources) + 1 - first)
        columns = max(self.least_shape[1], largest_of(self.targets) + 1 - first)
        shape = (rows, columns) if self.bipartite else (max(rows, columns),) * 2
        try:
            self._require_room(shape)
        except InputError as error:
            if max(shape) <= 2 * len(self) or self.declares_nodes:
                raise
            raise InputError(
                f"{error} Node ids are used as indices, so number the nodes from 0, or use load_graph."
            ) from None
        return self._adjacency(shape, first)

    def to_graph(self, base: int | None, *, weighted: bool) -> Graph:
        self._first_id(base)
        nodes, sources, targets = self._number_nodes()
        weights, undirected = self.weights if weighted else None, self.bipartite or self.undirected
        edges = replace(self, sources=sources, targets=targets, weights=weights, undirected=undirected)
        if self.sorting is not None:
            edges = replace(edges, sorting=between(self.sorting, _NUMBERING_SHARE, 1))
        edges._require_room((len(nodes),) * 2)
        matrix = edges._adjacency((len(nodes),) * 2, first=int(self.declares_nodes))
        cure = "To give every edge the weight 1, use --unweighted (weighted=False)."
        if not weighted:
            matrix = with_unit_weights(matrix)
        elif weights is not None and any((piece != 1).any() for (piece,) in in_stretches(weights)):
            log.warning("%s: %s is taken as the edges' weights. %s", self.file_name, self.weight_column, cure)
        elif not _has_unit_weights(matrix):
            log.warning("%s: Some edges are listed more than once, and add up. %s", self.file_name, cure)
        return Graph(matrix, nodes)

    def _first_id(self, base: int | None) -> int | None:
        """Where the ids start, if the file or the user says so."""
        if self.names is not None:
            return 0
        first = self.first_id if base is None or self.declares_nodes else int(base)
        if first and self._has_id_0():
            raise InputError("It has the id 0, so its ids can't count from 1. Use --base 0 (base=0).")
        return first

    def _has_id_0(self) -> bool:
        return not all(i.all() and j.all() for i, j in in_stretches(self.sources, self.targets))

    def _guess_first_id(self) -> int:
        largest = largest_of(self.sources, self.targets)
        if largest > 2 * len(self) or self._has_id_0():
            return 0
        if not occurring(largest, self.sources, self.targets)[1:].all():
            return 0
        log.warning(
            "%s: Its ids are taken to count from 1, because there is no 0 and every id from 1 to %d occurs. "
            "If they count from 0, use --base 0 (base=0).",
            self.file_name,
            largest,
        )
        return 1

    def _number_nodes(self) -> tuple[Array, Stored, Stored]:
        """The nodes, and each edge's ends as places among them. Declared nodes' places count from 1."""
        if self.names is not None:
            return self.names, self.sources, self.targets
        if self.declares_nodes:
            require_room_for_matrix(*self.least_shape, len(self))
            return np.arange(1, self.least_shape[0] + 1), self.sources, self.targets
        progress = between(self.sorting or (lambda _: None), 0, _NUMBERING_SHARE)
        if self.bipartite:
            left, (sources,) = renumbered([self.sources], between(progress, 0, 0.5))
            right, (targets,) = renumbered([self.targets], between(progress, 0.5, 1), first=len(left))
            names = [f"left {node}" for node in left] + [f"right {node}" for node in right]
            return np.array(names), sources, targets
        nodes, (sources, targets) = renumbered([self.sources, self.targets], progress)
        return nodes, sources, targets

    def _undirected_count(self) -> int:
        if isinstance(self.undirected, bool):
            return len(self) * self.undirected
        return sum(int(np.count_nonzero(piece)) for (piece,) in in_stretches(self.undirected))

    def _spooling(self, shape: tuple[int, int]) -> Progress | None:
        """None if the matrix is to be held."""
        return self.sorting if is_large(shape, len(self), mirrored=self._undirected_count() > 0) else None

    def _require_room(self, shape: tuple[int, int]) -> None:
        if self._spooling(shape):
            require_room_to_sort(shape, len(self) + self._undirected_count(), float)
        else:
            require_room_for_matrix(*shape, len(self) * (3 if self._undirected_count() else 1))

    def _adjacency(self, shape: tuple[int, int], first: int) -> RowSource:
        undirected, progress = self._undirected_count(), self._spooling(shape)
        if undirected == len(self) > 0 and self._may_list_both_directions():
            listed = self._summed(shape, first, progress and between(progress, 0, 0.4), mirrored=False)
            if equals_its_transpose(listed):
                return listed
            del listed
            progress = progress and between(progress, 0.4, 1)
        return self._summed(shape, first, progress, mirrored=undirected > 0)

    def _may_list_both_directions(self) -> bool:
        return self.weights is not None or self.count(np.less) == self.count(np.greater)

    def _summed(
        self, shape: tuple[int, int], first: int, spooling: Progress | None, *, mirrored: bool
    ) -> RowSource:
        def listed(part: slice) -> Triplets:
            rows, columns = (
                ids[part] - first if first else ids[part] for ids in (self.sources, self.targets)
            )
            return Triplets(rows, columns, np.ones(len(rows)) if self.weights is None else self.weights[part])

        def batches() -> Iterator[Triplets]:
            parts = list(stretches(len(self))) if spooling else [slice(None)]
            yield from map(listed, parts)
            for part in parts if mirrored else []:
                batch = listed(part)
                is_undirected = (
                    self.undirected if isinstance(self.undirected, bool) else self.undirected[part]
                )
                yield batch.picked((batch.rows != batch.columns) & is_undirected).transposed()

        if spooling:
            return sorted_rows(batches, shape, float, spooling)
        return RowsInMemory(as_csr(summed(joined(list(batches())), shape), copy=False))


def with_unit_weights(matrix: RowSource) -> RowSource:
    """1 for each entry that isn't zero. A matrix in memory is used up."""

    def pattern(block: Csr) -> Csr:
        block.eliminate_zeros()
        return Csr((np.ones(block.nnz), block.indices, block.indptr), shape=block.shape)

    if isinstance(matrix, RowsInMemory):
        return RowsInMemory(pattern(matrix.whole()))
    if matrix.dtype == float and _has_unit_weights(matrix):
        return matrix
    return spooled((pattern(block.copy()) for _, block in matrix.blocks()), matrix.shape, np.dtype(float))


def _has_unit_weights(matrix: RowSource) -> bool:
    return all((block.data == 1).all() for _, block in matrix.blocks())
