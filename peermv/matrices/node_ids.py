"""The ids that occur among a graph's edges. Edges on disk take memory only for each node."""

from collections.abc import Iterator, Sequence

import numpy as np

from peermv.arrays import Array, distinct
from peermv.matrices.file_array import FileArray, Stored, in_stretches
from peermv.matrices.growing import Growing
from peermv.matrices.limits import index_type
from peermv.matrices.sources import Progress, between

SHORT_TABLE_IDS = 2**23
_TABLE_SPARSENESS = 4


def largest_of(*ends: Stored) -> int:
    return max((int(piece.max()) for ids in ends for (piece,) in in_stretches(ids)), default=-1)


def occurring(largest: int, *ends: Stored) -> Array:
    occurs = np.zeros(largest + 1, bool)
    for ids in ends:
        for (piece,) in in_stretches(ids):
            occurs[piece] = True
    return occurs


def renumbered(ends: Sequence[Stored], progress: Progress, first: int = 0) -> tuple[Array, list[Stored]]:
    """The ids that occur, ascending, and `ends` as places among them, counted from `first`."""
    largest, on_disk = largest_of(*ends), isinstance(ends[0], FileArray)
    has_table = largest <= _TABLE_SPARSENESS * len(ends[0]) and not (on_disk and largest > SHORT_TABLE_IDS)
    if has_table:
        nodes = np.flatnonzero(occurring(largest, *ends))
    else:
        nodes = _distinct(_pieces(ends, between(progress, 0, 0.4)), largest)
    if first == 0 and len(nodes) == largest + 1:
        return nodes, list(ends)
    narrow, table = index_type(first + len(nodes)), None
    if has_table or largest <= _TABLE_SPARSENESS * len(nodes):
        table = np.zeros(largest + 1, narrow)
        table[nodes] = np.arange(len(nodes), dtype=narrow)
    places = [Growing(0 if on_disk else None) for _ in ends]
    for pieces in _pieces(ends, between(progress, 0.4, 1)):
        for found, piece in zip(places, pieces, strict=True):
            found.append((_searched(nodes, piece) if table is None else table[piece]).astype(narrow) + first)
    return nodes, [found.finish() for found in places]


def _pieces(ends: Sequence[Stored], progress: Progress) -> Iterator[list[Array]]:
    done = 0
    for pieces in in_stretches(*ends):
        yield pieces
        done += len(pieces[0])
        progress(done / len(ends[0]))


def _distinct(pieces: Iterator[list[Array]], largest: int) -> Array:
    """Merges only when as many ids wait as are known, so that all merges together cost a few sorts."""
    parts, waiting = [np.zeros(0, np.int32)], 0
    for ends in pieces:
        parts += ends
        waiting += sum(map(len, ends))
        if waiting > len(parts[0]):
            parts, waiting = [distinct(np.concatenate(parts), largest + 1)], 0
    return distinct(np.concatenate(parts), largest + 1).astype(np.int64)


def _searched(nodes: Array, ids: Array) -> Array:
    """Ascending ids are found several times as fast."""
    order, places = ids.argsort(), np.empty(len(ids), np.intp)
    places[order] = nodes.searchsorted(ids[order])
    return places
