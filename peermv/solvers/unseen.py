"""How well an Arnoldi run rules out eigenvalues that it hasn't found.

The newest basis vector is p(A) v, where v is the start and p has the Ritz values and all shifts so far as its
roots. A left unit eigenvector z of λ therefore has |zᴴv| |p(λ)| ≤ 1, however far A is from normal. A random v
is hardly ever nearly orthogonal to z, so there is no eigenvalue where |p| is huge.
"""

import math

import numpy as np

from peermv.arrays import Array
from peermv.solvers.ritz import Which

_RISK = 1e-6  # about the chance that a random start hides a value
_SAMPLES = 64


class KrylovPolynomial:
    """p, for a start of which a `random_share` of the length is random."""

    def __init__(self, rows: int, random_share: float) -> None:
        self._shifts: Array = np.zeros(0, np.complex128)
        self._log_factor = math.log(_RISK * random_share / math.sqrt(rows))

    def scale(self, factor: float) -> None:
        self._log_factor += float(np.log(factor))

    def add_shifts(self, shifts: Array) -> None:
        self._shifts = np.concatenate([self._shifts, shifts])

    def doubt(self, values: Array, which: Which, floor: float) -> float:
        """At most 1 if no value's merit reaches `floor`, as none of the Ritz `values` does.

        A polynomial is least on the edge of a region without roots, and there it dips beside each root.
        """
        roots = np.concatenate([values, self._shifts])
        if which == "magnitude":
            angles = np.linspace(-np.pi, np.pi, _SAMPLES + 1)
            edge = floor * np.exp(1j * np.concatenate([np.angle(values), angles]))
        else:
            heights = np.linspace(roots.imag.min(), roots.imag.max(), _SAMPLES)
            edge = (floor if which == "largest" else -floor) + 1j * np.unique([*values.imag, *heights])
        least = min(np.log(np.abs(point - roots)).sum() for point in edge)
        return math.exp(min(-least - self._log_factor, 100.0))
