"""An iteration's state as the submitter keeps it: in the workers' pieces, until it is needed whole."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from peermv.arrays import Array, Selection
from peermv.coordinator.decomposition import Portion
from peermv.matrices.row_source import RowSource
from peermv.scratch import IN_MEMORY, Scratch, put
from peermv.solvers.state import SavedState, State


class MisfitError(Exception):
    """The piece of the worker with this `rank` doesn't fit the others."""

    def __init__(self, rank: int, cause: str) -> None:
        super().__init__(cause)
        self.rank = rank


class Snapshot:
    """Each vector is a length, and pieces with their places in it."""

    def __init__(
        self,
        vectors: dict[str, tuple[int, list[tuple[Selection, Array]]]],
        like: SavedState,
        scratch: Scratch,
    ) -> None:
        self._vectors, self._scalars, self.iteration = vectors, like.scalars, like.iteration
        self._scratch = scratch
        self.size_bytes = sum(piece.nbytes for _, pieces in vectors.values() for _, piece in pieces)

    @classmethod
    def of(cls, whole: SavedState) -> "Snapshot":
        snapshot = cls(
            {name: (len(one), [(slice(None), one)]) for name, one in whole.vectors.items()}, whole, IN_MEMORY
        )
        snapshot.whole = whole
        return snapshot

    @classmethod
    def joined(
        cls, source: RowSource, portions: Sequence[Portion], pieces: Sequence[SavedState]
    ) -> "Snapshot":
        """An array's length on all workers tells whether it goes with the rows or with the columns."""
        first, vectors = pieces[0], {}
        for rank, piece in enumerate(pieces):
            _require_alike(rank, piece, first)
        for name in first.vectors:
            arrays = [piece.vectors[name] for piece in pieces]
            pairs = list(zip(portions, arrays, strict=True))
            odd = [rank for rank, (one, array) in enumerate(pairs) if array.shape[:1] != (one.row_count,)]
            if odd and any(array.shape[:1] != (one.own_count,) for one, array in pairs):
                raise MisfitError(
                    odd[0],
                    f"the array {name!r} has shape {arrays[odd[0]].shape} on a peer with "
                    f"{portions[odd[0]].row_count:,} rows. Keep what all peers share in a list",
                )
            vectors[name] = (
                source.shape[bool(odd)],
                [(one.own if odd else one.rows, array) for one, array in pairs],
            )
        return cls(vectors, first, source.scratch)

    @cached_property
    def whole(self) -> SavedState:
        return SavedState({name: self.vector(name) for name in self._vectors}, self._scalars, self.iteration)

    def vector(self, name: str) -> Array:
        if "whole" in vars(self):
            return self.whole.vectors[name]
        length, pieces = self._vectors[name]
        dtype = np.result_type(*{piece.dtype for _, piece in pieces})
        vector = self._scratch.empty((length, *pieces[0][1].shape[1:]), dtype)
        for ids, piece in pieces:
            put(vector, ids, piece)
        return vector


def _require_alike(rank: int, piece: SavedState, first: SavedState) -> None:
    shapes, first_shapes = (
        {name: one.shape[1:] for name, one in each.vectors.items()} for each in (piece, first)
    )
    if shapes != first_shapes:
        name, _ = min(shapes.items() ^ first_shapes.items())
        raise MisfitError(rank, f"the array {name!r} is missing on some peers, or has other columns there")
    if piece.scalars != first.scalars:
        own, other = State.of(piece), State.of(first)
        names = [
            name
            for name in own | other
            if name not in shapes and repr(own.get(name)) != repr(other.get(name))
        ] or list(own)
        raise MisfitError(
            rank,
            f"{names[0]!r} differs between peers, and only arrays may. "
            "Add it up with A.sum, or keep vectors as the columns of one array",
        )
