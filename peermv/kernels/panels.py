"""Several vectors interleaved, so that one pass over a sparse matrix serves them all.

A panel is a C-ordered block whose width is a multiple of `STRIP`. Kernels take it flat, with its width.
"""

from collections.abc import Sequence

from peermv.arrays import Array
from peermv.jit import kernel
from peermv.kernels import lanes
from peermv.kernels.storage import unsigned

STRIP = 8  # columns that share a row's loop: one cache line
LANES = lanes.width(STRIP)


def panel_width(columns: int) -> int:
    return -(-columns // STRIP) * STRIP


def pack(vectors: Sequence[Array], panel: Array) -> None:
    """Into its first rows. The last vector fills the spare columns too."""
    for first in range(0, len(vectors), STRIP):
        _pack(_strip(vectors, first), panel.reshape(-1)[first:], panel.shape[1])


def unpack(panel: Array, vectors: Sequence[Array]) -> None:
    """The reverse, for a panel whose spare columns still repeat the last vector's."""
    for first in range(0, len(vectors), STRIP):
        _unpack(_strip(vectors, first), panel.reshape(-1)[first:], panel.shape[1])


def _strip(vectors: Sequence[Array], first: int) -> tuple[Array, ...]:
    return tuple(vectors[min(column, len(vectors) - 1)] for column in range(first, first + STRIP))


@kernel()
def _pack(vectors: tuple[Array, ...], panel: Array, width: int) -> None:
    a, b, c, d, e, f, g, h = vectors
    for row in range(unsigned(len(a))):
        start = row * unsigned(width)
        for lane, value in enumerate((a[row], b[row], c[row], d[row], e[row], f[row], g[row], h[row])):
            panel[start + unsigned(lane)] = value


@kernel()
def _unpack(vectors: tuple[Array, ...], panel: Array, width: int) -> None:
    a, b, c, d, e, f, g, h = vectors
    for row in range(unsigned(len(a))):
        own = panel[row * unsigned(width) :]
        a[row], b[row], c[row], d[row] = own[0], own[1], own[2], own[3]
        e[row], f[row], g[row], h[row] = own[4], own[5], own[6], own[7]
