"""A matrix that the user describes by where its rows come from."""

from collections.abc import Iterable
from typing import Any

from peermv.checks import whole_number
from peermv.errors import InputError
from peermv.matrices.dask_rows import DaskPeers, DaskRows, require_dask_objects
from peermv.matrices.function_rows import RowFunction, function_rows
from peermv.matrices.row_source import RowSource
from peermv.matrices.sources import Progress

_LARGEST_SIZE = 2**62


class Rows:
    """A matrix that this program needn't hold, for `net.distribute`, `D.update` and `peermv.partition`.

    Args:
        shape: The whole matrix's rows and columns.
        f: `f(start, stop)` gives those rows, with all columns, as a SciPy sparse matrix or a 2-D array. It is
            called for one range at a time, and again for the same ranges, when it must give the same rows.
            It runs on the thread that makes the call which needs those rows.
        block_rows: The rows in a range. By default ranges grow to about half a million entries.

    >>> def identity(start, stop):
    ...     return scipy.sparse.eye_array(stop - start, n, k=start)
    >>> D = net.distribute(peermv.Rows((n, n), identity))
    """

    def __init__(self, shape: tuple[int, int], f: RowFunction, *, block_rows: int | None = None) -> None:
        if not isinstance(shape, tuple | list) or len(shape) != 2:
            raise InputError(f"The shape of Rows is a pair, (rows, columns), not {shape!r}.")
        self._shape = (
            whole_number("The number of rows", shape[0], least=1),
            whole_number("The number of columns", shape[1], least=1),
        )
        if max(self._shape) > _LARGEST_SIZE:
            raise InputError(
                f"A matrix has at most 2**62 rows and columns, and this has shape {self._shape}."
            )
        if not callable(f):
            raise InputError(f"Rows needs a function f(start, stop), not a {type(f).__name__}.")
        self._function = f
        self._block_rows = None if block_rows is None else whole_number("block_rows", block_rows, least=1)

    @staticmethod
    def from_dask(blocks: Iterable[Any]) -> "Rows":
        """A matrix whose blocks stay on the workers of a Dask cluster, for a network from `peermv.on_dask`.

        Args:
            blocks: Futures or delayed objects, from the top of the matrix down. Each gives some rows, with
                all columns, as a SciPy sparse matrix or a 2-D array. Computed again, it must give the same.

        >>> D = net.distribute(peermv.Rows.from_dask(client.map(assemble, range(16))))
        """
        return _DaskBlocks(blocks)

    def _open(self, progress: Progress | None, dask_peers: DaskPeers | None, for_peers: bool) -> RowSource:
        return function_rows(self._shape, self._function, self._block_rows, progress)


class _DaskBlocks(Rows):
    """Its shape is known only once the blocks are computed."""

    def __init__(self, blocks: Iterable[Any]) -> None:
        self._blocks = require_dask_objects(blocks)

    def _open(self, progress: Progress | None, dask_peers: DaskPeers | None, for_peers: bool) -> RowSource:
        if for_peers and dask_peers is None:
            raise InputError(
                "Blocks on Dask need net.distribute on a network from peermv.on_dask(client), whose peers "
                "can fetch them. For other networks and for detached jobs, use peermv.Rows(shape, f)."
            )
        return DaskRows(self._blocks, dask_peers, progress)
