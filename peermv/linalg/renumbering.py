"""From the whole matrix's columns to a fragment's: its own first, and then its ghosts."""

import numpy as np

from peermv.arrays import Array, Csr, Selection, count_of, csr_view, distinct, ids_of, places_outside
from peermv.matrices.limits import index_type
from peermv.scratch import stretches

_SAMPLING_STRIDE = 997
_COLUMNS_AN_ENTRY = 16  # a wider matrix gets no table of all its columns


def renumbered(rows: Csr, own: Selection) -> tuple[Csr, Array]:
    """The rows with their new columns, and the ghosts' ids, ascending. It overwrites `rows.indices`."""
    indices, columns, own_count = rows.indices, rows.shape[1], count_of(own)
    sample = indices[::_SAMPLING_STRIDE]
    # With many ghosts, looking all columns up is quicker than picking those out.
    if isinstance(own, slice) and 8 * ((sample < own.start) | (sample >= own.stop)).sum() <= len(sample):
        outside = places_outside(indices, own.start, own.stop)
        ghosts = distinct(read := indices[outside], columns)
        indices -= own.start
        indices[outside] = own_count + _places(read, ghosts, columns)
    else:
        own, ghosts = ids_of(own), distinct(indices, columns)
        ghosts = ghosts[np.isin(ghosts, own, assume_unique=True, invert=True)]
        indices = _places(indices, np.concatenate([own, ghosts]), columns)
    narrow = index_type(own_count + len(ghosts), len(indices), rows.shape[0])
    indices, indptr = indices.astype(narrow, copy=False), rows.indptr.astype(narrow, copy=False)
    return csr_view(rows.data, indices, indptr, own_count + len(ghosts)), ghosts


def _places(wanted: Array, ids: Array, size: int) -> Array:
    """Replaces each of `wanted` by its place among `ids`."""
    if size > _COLUMNS_AN_ENTRY * len(wanted):
        order = np.argsort(ids, kind="stable")
        wanted[:] = order[ids[order].searchsorted(wanted)]
        return wanted
    table = np.empty(size, wanted.dtype)  # only touched pages are resident
    table[ids] = ids_of(slice(0, len(ids)))
    for part in stretches(len(wanted)):
        wanted[part] = table.take(wanted[part])
    return wanted
