"""A solver's state as the submitter keeps it: in the workers' pieces, until it is needed whole."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from peermv.arrays import Array
from peermv.coordinator.layout import Selection
from peermv.solvers import State


class Snapshot:
    def __init__(self, size: int, pieces: Sequence[tuple[Selection, State]]) -> None:
        self._size = size
        self._pieces = pieces
        self.iteration = pieces[0][1].iteration
        self.size_bytes = sum(vector.nbytes for _, piece in pieces for vector in piece.vectors.values())

    @classmethod
    def of(cls, size: int, state: State) -> "Snapshot":
        snapshot = cls(size, [(slice(None), state)])
        snapshot.whole = state
        return snapshot

    @cached_property
    def whole(self) -> State:
        first = self._pieces[0][1]
        return State({name: self.vector(name) for name in first.vectors}, first.scalars, first.iteration)

    def vector(self, name: str) -> Array:
        like = self._pieces[0][1].vectors[name]
        vector = np.empty((self._size, *like.shape[1:]), like.dtype)
        for rows, piece in self._pieces:
            vector[rows] = piece.vectors[name]
        return vector


def fits(piece: State, row_count: int, like: State) -> bool:
    """Whether a worker's piece has its rows, and agrees with another worker's."""
    return piece.vectors.keys() == like.vectors.keys() and all(
        (vector.shape, vector.dtype) == ((row_count, *like.vectors[name].shape[1:]), like.vectors[name].dtype)
        for name, vector in piece.vectors.items()
    )
