"""Matrices that aren't square, as least squares and singular values meet them."""

import numpy as np
import scipy.sparse


def tomography(pixels, angles):
    """Parallel rays through a square image. An entry is the length of a ray within a pixel."""
    offsets = (np.arange(int(1.42 * pixels)) - 0.71 * pixels + 0.37)[:, None]
    lines, views = np.arange(pixels + 1) - pixels / 2, []
    for angle in (np.arange(angles) + 0.3) * np.pi / angles:
        cos, sin = np.cos(angle), np.sin(angle)
        crossings = np.sort(np.hstack([(offsets * cos - lines) / sin, (lines - offsets * sin) / cos]))
        middles, lengths = (crossings[:, 1:] + crossings[:, :-1]) / 2, np.diff(crossings)
        across = np.floor(offsets * cos - middles * sin + pixels / 2)
        down = np.floor(offsets * sin + middles * cos + pixels / 2)
        inside = (np.minimum(across, down) >= 0) & (np.maximum(across, down) < pixels) & (lengths > 0)
        places = inside.nonzero()[0].astype(np.int32), (down * pixels + across)[inside].astype(np.int32)
        views.append(scipy.sparse.csr_array((lengths[inside], places), shape=(len(offsets), pixels**2)))
    return scipy.sparse.vstack(views, format="csr")


def phantom(pixels):
    """A disc with a denser one in it."""
    across, down = np.meshgrid(*[np.linspace(-1, 1, pixels)] * 2)
    return (1.0 * (np.hypot(across, down) < 0.8) + (np.hypot(across - 0.3, down) < 0.25)).ravel()


def gradient(side):
    """The differences between neighbours in a square grid. Constants are its null vectors."""
    step = scipy.sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(side - 1, side))
    same = scipy.sparse.eye_array(side)
    parts = [scipy.sparse.kron(same, step, format="csr"), scipy.sparse.kron(step, same, format="csr")]
    return scipy.sparse.vstack(parts, format="csr")


def scattered(rows, columns, each_row, seed=0, *, is_complex=False, skew=1):
    """Normal entries in random columns. With `skew` above 1 the first are used most, as words in texts."""
    rng, count = np.random.default_rng(seed), rows * each_row
    values = rng.normal(size=count) + (1j * rng.normal(size=count) if is_complex else 0)
    places = (columns * rng.random(count) ** skew).astype(np.int32)
    starts = np.arange(0, count + 1, each_row, dtype=np.int32)
    A = scipy.sparse.csr_array((values, places, starts), shape=(rows, columns))
    A.sum_duplicates()
    return A


def of_rank(rows, columns, values, seed=0, *, is_complex=False):
    """A dense matrix with these singular values, and zeros for the rest."""
    rng = np.random.default_rng(seed)
    blocks = (rng.normal(size=(2, length, len(values))) for length in (rows, columns))
    left, right = (np.linalg.qr(real + 1j * other if is_complex else real).Q for real, other in blocks)
    return (left * values) @ right.conj().T
