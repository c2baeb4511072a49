"""What a full Arnoldi basis keeps when it restarts, given the small matrix H of A V = V H + f eᵀ.

A restart multiplies the start vector by a polynomial whose roots are called shifts. The unwanted Ritz values
are the quickest shifts, but they also damp a greater value near them that hasn't shown yet, until it is lost.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from peermv.arrays import Array

_ANGLES = 256
_MAX_NEGLECT = 6.0  # the natural logarithm of a ratio of dampings


def schur_subspace(
    projected: Array, rank: Callable[[Array], Array], count: int
) -> tuple[Array, Array, Array]:
    """Schur vectors of the best `count` values, as rows; those values; and the others. Pairs stay whole."""
    import scipy.linalg

    size = len(projected)
    triangle, rotation = scipy.linalg.schur(projected)
    heights = np.append(np.sqrt(np.abs(triangle.diagonal(-1) * triangle.diagonal(1))), 0.0)
    values = triangle.diagonal() + 1j * (heights - np.roll(heights, 1))
    selected = np.zeros(size, bool)
    for place in rank(values):
        if selected.sum() >= count:
            break
        selected[place - bool(heights[place - 1]) : place + 1 + bool(heights[place])] = True
    # LAPACK leaves a valid Schur form even if a swap fails.
    reorder: Any = scipy.linalg.get_lapack_funcs("trsen", (triangle,))
    triangle, rotation, *_ = reorder(selected.astype(np.int32), triangle, rotation, job="N")
    count = int(selected.sum())
    is_split = count < size and bool(triangle[count, count - 1])
    return rotation[:, : count + is_split].T, values[selected], values[~selected]


def nearest_first(values: Array, targets: Array) -> Array:
    """The positions of `values`: for each target the nearest that is left, then the others by distance."""
    distances = np.abs(values - targets[:, None])
    keys = distances.min(axis=0)
    for row in distances[: len(values)]:
        keys[np.where(keys < 0, np.inf, row).argmin()] = -1.0
    return np.argsort(keys, kind="stable")


def powered_subspace(relation: Array) -> tuple[Array, Array]:
    """Half of the basis, as rows, and the vector that follows, after shifts at zero.

    Like the power method, those favour no direction. `relation` is H with the row of f below it.
    """
    import scipy.linalg

    projected = relation[:-1]
    size = len(projected)
    # Reduced from the last row up, so that f stays with the last vector.
    flipped, rotation = scipy.linalg.hessenberg(projected[::-1, ::-1].conj().T, calc_q=True)
    hessenberg, rotation = flipped.conj().T[::-1, ::-1], rotation[::-1, ::-1]
    for _ in range(size - size // 2):
        step, triangle = np.linalg.qr(hessenberg)
        hessenberg, rotation = np.triu(triangle @ step, -1), rotation @ step
    kept = rotation[:, : size // 2].T
    following = relation @ kept[-1]
    for _ in range(2):
        following[:size] -= (kept.conj() @ following[:size]) @ kept
        following /= np.linalg.norm(following)
    return kept, following


class Damping:
    """How much all shifts so far have damped each direction on the circle through the dominant value."""

    def __init__(self) -> None:
        self._directions = np.exp(2j * np.pi * np.arange(_ANGLES) / _ANGLES)
        self._gains = np.zeros(_ANGLES)  # logarithms

    @np.errstate(all="ignore")
    def admit(self, shifts: Array, leader: complex) -> bool:
        """Count these shifts in, unless they would leave some direction too far behind the leader's."""
        circle = abs(leader) * self._directions
        gains = self._gains + np.log(np.abs(circle[:, None] - shifts)).sum(axis=1)
        place = np.abs(circle - leader).argmin()
        if not gains[place] - gains.min() <= max(_MAX_NEGLECT, self._gains[place] - self._gains.min()):
            return False
        self._gains = gains - gains[place]
        return True
