"""Matching rows to columns in passes over a source, for a matrix that the submitter can't hold.

In Bertsekas's auction each row without a column bids for the one whose entry is largest less its price, and
outbids the holder. The product of the matched entries ends near the largest, the nearer the smaller the step.
"""

from functools import partial

import numpy as np

from peermv.arrays import Array, Csr, Selection, ids_of
from peermv.matrices.row_source import RowSource
from peermv.scratch import put, stretches

_NOBODY = -1
# In bits, by which a bid exceeds what is needed. It grows, to end wars over prices.
_FIRST_STEP, _STEP_GROWTH, _LAST_STEP = 0.05, 1.03, 2.0
_MOST_ROUNDS, _MOST_FRUITLESS_ROUNDS = 2000, 300
_LARGEST_LEAD = 64.0  # of a row that has no second choice
_BIDS = np.dtype([("column", np.int64), ("price", np.float64)])


def auctioned_order(source: RowSource) -> Array:
    """Each column's row. Rows that are still without one in the end take the columns that are left."""
    size, scratch = source.shape[0], source.scratch
    prices, row_of, is_free = scratch.zeros(size), scratch.empty(size, np.int64), scratch.empty(size, bool)
    put(row_of, slice(None), np.broadcast_to(_NOBODY, size))
    put(is_free, slice(None), np.broadcast_to(True, size))
    free_counts: list[int] = []
    for step in np.minimum(_FIRST_STEP * _STEP_GROWTH ** np.arange(_MOST_ROUNDS), _LAST_STEP):
        bidders = (
            piece
            for part in stretches(size)
            for piece in source.pieces(part.start + np.flatnonzero(is_free[part]))
        )
        for rows, bids in source.each_block(partial(_bids, step), by_columns=[prices], pieces=bidders):
            highest_first = np.argsort(-bids["price"], kind="stable")
            columns, firsts = np.unique(bids["column"][highest_first], return_index=True)
            winners = highest_first[firsts]
            stands = bids["price"][winners] > prices[columns]  # Dask's tasks bid on earlier prices
            columns, winners = columns[stands], winners[stands]
            outbid = row_of[columns]
            is_free[outbid[outbid != _NOBODY]] = True
            row_of[columns], prices[columns] = ids_of(rows)[winners], bids["price"][winners]
            is_free[row_of[columns]] = False
        free_counts.append(int(np.count_nonzero(is_free)))
        if not free_counts[-1] or free_counts[-1] in free_counts[:-_MOST_FRUITLESS_ROUNDS]:
            break
    row_of[_places_of(row_of, _NOBODY)] = _places_of(is_free, True)
    return row_of


def _places_of(vector: Array, value: int) -> Array:
    return np.concatenate(
        [part.start + np.flatnonzero(vector[part] == value) for part in stretches(len(vector))]
    )


@np.errstate(divide="ignore")
def _bids(step: float, _: Selection, block: Csr, prices: Array) -> Array:
    """Every row must have an entry that isn't zero."""
    starts, their_prices = block.indptr[:-1], prices.take(block.indices)
    gains = np.log2(np.abs(block.data), dtype=np.float64) - their_prices
    chosen = largest_places(gains, block.indptr)
    best = gains[chosen]
    gains[chosen] = -np.inf
    lead = np.minimum(best - np.maximum.reduceat(gains, starts), _LARGEST_LEAD)
    bids = np.empty(len(starts), _BIDS)
    bids["column"], bids["price"] = block.indices[chosen], their_prices[chosen] + lead + step
    return bids


def largest_places(values: Array, indptr: Array) -> Array:
    """Where each row has its first largest value. No row is empty."""
    starts = indptr[:-1]
    places = np.flatnonzero(values == np.repeat(np.maximum.reduceat(values, starts), np.diff(indptr)))
    return places[np.searchsorted(places, starts)]
