"""Moving entries and rows between their owners and their readers, for matrices that peers derive.

An entry's id is its owner's rank times 2³² plus its place there, so that no directory is needed.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from peermv.arrays import Array, Selection, selection
from peermv.linalg.communicator import Communicator
from peermv.linalg.parcels import Parcel
from peermv.linalg.plain_data import pack, unpack
from peermv.linalg.row_map import groups
from peermv.linalg.sparse_rows import SparseRows
from peermv.linalg.sum_routes import ALL_TO_ALL

RANK_SHIFT = 32
PLACE_MASK = 2**RANK_SHIFT - 1


def ids_on(rank: int, first: int, count: int) -> Array:
    return (rank << RANK_SHIFT) + first + np.arange(count, dtype=np.int64)


class Nobody:
    """The transport of a rank that is alone."""

    def send(self, rank: int, parcel: Parcel) -> None:
        raise AssertionError("there is no other rank")

    async def reach(self, ranks: Iterable[int]) -> None:
        """There is no other rank."""

    async def poll(self) -> bool:
        return False


def alone() -> Communicator:
    return Communicator(0, 1, ALL_TO_ALL, Nobody())


class Scatter:
    """Which of this rank's places each reader `wants`, and where each owner's entries `arrive`."""

    def __init__(
        self, communicator: Communicator, wants: Mapping[int, Array], arrive: Mapping[int, Selection]
    ) -> None:
        self._communicator = communicator
        self._wants = {rank: places for rank, places in wants.items() if rank != communicator.rank}
        self._arrive = {rank: positions for rank, positions in arrive.items() if rank != communicator.rank}
        own = communicator.rank
        self._own = (selection(wants[own]), arrive[own]) if own in wants else None

    @classmethod
    async def planned(cls, communicator: Communicator, ids: Array, first: int = 0) -> "Scatter":
        """For reading the entry `ids[i]` into position `first + i`. All ranks call this together."""
        by_owner = groups(ids >> RANK_SHIFT)
        wants = await communicator.deliver(
            {rank: ids[among] & PLACE_MASK for rank, among in by_owner.items()}
        )
        await communicator.reach(rank for rank in wants if rank != communicator.rank)
        return cls(communicator, wants, {rank: selection(among + first) for rank, among in by_owner.items()})

    async def fetch(self, owned: Array, into: Array) -> None:
        """Both are vectors, or blocks of one width."""
        sends = [(rank, owned.take(places, axis=0)) for rank, places in self._wants.items()]
        pending = self._communicator.start_exchange(sends, self._arrive)
        if self._own:
            into[self._own[1]] = owned[self._own[0]]
        for rank, values in (await pending).items():
            into[self._arrive[rank]] = values if into.ndim == 1 else values.reshape(-1, into.shape[1])

    async def add_back(self, terms: Array, sums: Array) -> None:
        """The reverse of `fetch`: each owner's `sums` become the totals of its readers' `terms`."""
        sends = [(rank, terms[positions].copy()) for rank, positions in self._arrive.items()]
        pending = self._communicator.start_exchange(sends, self._wants)
        sums[:] = 0
        if self._own:
            sums[self._own[0]] = terms[self._own[1]]
        arrived = await pending
        for rank, places in self._wants.items():  # in a fixed order, for the same bits
            sums[places] += arrived[rank].reshape(-1, *sums.shape[1:])

    async def fetch_rows(self, rows: SparseRows, column_ids: Array) -> list[tuple[Array, Array, Array]]:
        """Other ranks' rows, each as starts, column ids and values. The positions must ascend by rank."""
        sends = [(rank, _packed(rows.picked(places), column_ids)) for rank, places in self._wants.items()]
        arrived = await self._communicator.start_exchange(sends, self._arrive)
        return [unpack(arrived[rank]) for rank in self._arrive]


def with_ids(rows: SparseRows, column_ids: Array) -> tuple[Array, Array, Array]:
    return rows.starts, column_ids[rows.columns], rows.values


def renumbered(
    pieces: list[tuple[Array, Array, Array]], column_ids: Array, ordered: int
) -> tuple[list[SparseRows], Array]:
    """Rows with the columns numbered as in `column_ids`, and those ids with the missing ones appended.

    The first `ordered` ids are consecutive.
    """
    first = int(column_ids[0]) if ordered else 0
    ids = np.concatenate([np.empty(0, np.int64), *(piece[1] for piece in pieces)])
    others = np.concatenate(
        [
            column_ids[ordered:],
            np.setdiff1d(ids[(ids < first) | (ids >= first + ordered)], column_ids[ordered:]),
        ]
    )
    order = np.argsort(others)

    def numbers(own_ids: Array) -> Any:
        result, is_other = own_ids - first, (own_ids < first) | (own_ids >= first + ordered)
        result[is_other] = ordered + order[np.searchsorted(others, own_ids[is_other], sorter=order)]
        return result

    rows = [SparseRows.of(starts, numbers(own_ids), values) for starts, own_ids, values in pieces]
    return rows, np.concatenate([column_ids[:ordered], others])


def _packed(rows: SparseRows, column_ids: Array) -> Array:
    return np.frombuffer(pack(with_ids(rows, column_ids)), np.uint8)
