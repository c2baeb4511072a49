"""Several vectors interleaved, so that one pass over a sparse matrix serves them all.

A panel is a C-ordered block whose width is a multiple of `STRIP`. Kernels take it flat, with its width.
"""

from collections.abc import Callable, Sequence

from peermv.arrays import Array
from peermv.jit import kernel
from peermv.kernels import lanes
from peermv.kernels.storage import unsigned

STRIP = 8  # columns that share a row's loop: one cache line
LANES = lanes.width(STRIP)
_TILE_ENTRIES = 2**16  # of a panel, which stay in the cache from one strip to the next


def panel_width(columns: int) -> int:
    return -(-columns // STRIP) * STRIP


def pack(vectors: Sequence[Array], panel: Array) -> None:
    """The last vector fills the spare columns too."""
    _by_tiles(_pack, vectors, panel)


def unpack(panel: Array, vectors: Sequence[Array]) -> None:
    """The reverse, for a panel whose spare columns still repeat the last vector's."""
    _by_tiles(_unpack, vectors, panel)


def _by_tiles(copy: Callable[..., None], vectors: Sequence[Array], panel: Array) -> None:
    width, height, flat = panel.shape[1], len(vectors[0]), panel.reshape(-1)
    padded = [*vectors, *[vectors[-1]] * (STRIP - 1)]
    strips = [(tuple(padded[first : first + STRIP]), flat[first:]) for first in range(0, len(vectors), STRIP)]
    step = _TILE_ENTRIES // width
    for start in range(0, max(height, 1), step):  # an empty one still compiles
        for strip in strips:
            copy(*strip, width, start, min(start + step, height))


@kernel()
def _pack(vectors: tuple[Array, ...], panel: Array, width: int, start: int, stop: int) -> None:
    a, b, c, d, e, f, g, h = vectors
    for row in range(unsigned(start), unsigned(stop)):
        own = panel[row * unsigned(width) :]
        own[0], own[1], own[2], own[3] = a[row], b[row], c[row], d[row]
        own[4], own[5], own[6], own[7] = e[row], f[row], g[row], h[row]


@kernel()
def _unpack(vectors: tuple[Array, ...], panel: Array, width: int, start: int, stop: int) -> None:
    a, b, c, d, e, f, g, h = vectors
    for row in range(unsigned(start), unsigned(stop)):
        own = panel[row * unsigned(width) :]
        a[row], b[row], c[row], d[row] = own[0], own[1], own[2], own[3]
        e[row], f[row], g[row], h[row] = own[4], own[5], own[6], own[7]
