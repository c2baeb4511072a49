"""The transpose, the conjugate or the adjoint of a matrix, as a source of rows."""

from collections.abc import Iterator

import msgspec
import numpy as np

from peermv.arrays import Csr
from peermv.matrices.dask_rows import DaskRows
from peermv.matrices.row_source import RowsInMemory, RowSource
from peermv.matrices.sorting import require_room_to_sort, sorted_rows
from peermv.matrices.triplets import Triplets


class Flip(msgspec.Struct, frozen=True, omit_defaults=True):
    """What is done to a matrix. It is false if nothing is."""

    transposed: bool = False
    conjugated: bool = False

    def __bool__(self) -> bool:
        return self.transposed or self.conjugated


NO_FLIP = Flip()


def flipped_rows(source: RowSource, flip: Flip) -> RowSource:
    """For a square matrix. A large one is sorted through the disk, or by Dask's workers if they have it."""
    if isinstance(source, DaskRows):
        return source.flipped(flip.transposed, flip.conjugated)
    if source.fits_whole:
        whole = source.whole().conj() if flip.conjugated else source.whole()
        return RowsInMemory(Csr(whole.T) if flip.transposed else whole)

    def batches() -> Iterator[Triplets]:
        for rows, block in source.blocks():
            ids = np.repeat(np.arange(rows.start, rows.stop), np.diff(block.indptr))
            entries = Triplets(ids, block.indices, block.data.conj() if flip.conjugated else block.data)
            yield entries.transposed() if flip.transposed else entries

    require_room_to_sort(source.shape, source.nnz, source.dtype)
    return sorted_rows(batches, source.shape, source.dtype, progress=lambda _: None)
