"""Another source's rows in another order, which stay where they are."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from peermv.arrays import Array, Csr, Selection, ids_of
from peermv.matrices.row_source import RowSource
from peermv.matrices.terms import Terms
from peermv.scratch import stretches

T = TypeVar("T")


class ReorderedRows(RowSource):
    """Row i is row `order[i]` of `source`, and has `lengths[i]` entries. `places` undoes `order`.

    A pass takes the source's own blocks, each of which holds rows from anywhere in the new order.
    """

    has_ranges = False

    def __init__(self, source: RowSource, order: Array, places: Array, lengths: Array) -> None:
        self.shape, self.dtype, self.nnz, self.stride = source.shape, source.dtype, source.nnz, source.stride
        self._source, self._order, self._places, self._lengths = source, order, places, lengths

    @cached_property
    def prefix(self) -> Array:  # type: ignore[override]
        rows, stride = self.shape[0], self.stride
        prefix = self.scratch.zeros(-(-rows // stride) + 1, np.int64)
        for groups in stretches(len(prefix) - 1, stride):
            lengths = self._lengths[groups.start * stride : groups.stop * stride]
            sums = np.add.reduceat(lengths, np.arange(0, len(lengths), stride), dtype=np.int64)
            prefix[groups.start + 1 : groups.stop + 1] = prefix[groups.start] + sums.cumsum()
        return prefix

    @property
    def fits_whole(self) -> bool:
        return False

    @property
    def is_elsewhere(self) -> bool:
        return self._source.is_elsewhere

    def rows(self, picked: Selection) -> Csr:
        ascending, back = np.unique(self._order[ids_of(picked)], return_inverse=True)
        return self._source.joined(ascending)[back]

    def each_block(
        self,
        function: Callable[..., T],
        *,
        by_rows: Sequence[Array] = (),
        by_columns: Sequence[Array] = (),
        pieces: Iterable[Selection] | None = None,
    ) -> Iterator[tuple[Selection, T]]:
        if pieces is not None:
            return super().each_block(function, by_rows=by_rows, by_columns=by_columns, pieces=pieces)
        blocks = self._source.each_block(
            partial(_in_new_order, function, len(by_rows)),
            by_rows=[self._places, *map(self._in_old_order, by_rows)],
            by_columns=by_columns,
        )
        return ((np.sort(self._places[rows]), result) for rows, result in blocks)

    def terms_of_blocks(self, function: Callable[..., Terms], y: Array) -> Iterator[Terms]:
        return self._source.terms_of_blocks(function, self._in_old_order(y))

    def _in_old_order(self, vector: Array) -> Array:
        return self.scratch.picked(vector, self._places)


def _in_new_order(
    function: Callable[..., T], by_rows: int, _: Selection, block: Csr, places: Array, *vectors: Array
) -> T:
    order = np.argsort(places)
    return function(
        places[order], block[order], *(one[order] for one in vectors[:by_rows]), *vectors[by_rows:]
    )
