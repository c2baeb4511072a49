"""Judging an x by its true residual, on the submitter.

A few huge rows, such as a penalty method makes, dominate both ‖b − A x‖ and ‖b‖. So an x that meets `rtol` in
those norms must also meet it with each row divided by its size, as far as rounding allows.
`atol` bounds ‖b − A x‖ itself, which no row can dominate, so meeting it is always enough.
"""

import math
from dataclasses import dataclass

import numpy as np

from peermv.arrays import EPSILON, Array
from peermv.matrices.summary import MatrixSummary, largest_part, power_of_two
from peermv.scratch import each_stretch, stretches
from peermv.solvers.linear import SOLVED_ROW, row_weights

ALIKE_WITHIN = 2  # rows whose sizes differ by less need no scaling
_ROUNDING = 2 * EPSILON  # of |A| |x|
_LOOSEST = 1e300  # of the tolerances, which must be finite
_LEAST_SAFE_NORM = 1e-140  # below it squares underflow, and a residual would seem to meet any atol
_LARGEST_ROUNDING = 1e-4  # only a huge and useless x has more


@dataclass(frozen=True)
class Candidate:
    """An x, and how good it is."""

    x: Array
    residual: float  # ‖b − A x‖ ÷ ‖b‖
    error: float  # the same, or with scaled rows once that is all that is lacking
    converged: bool
    is_scaled: bool = False  # whether `error` is with scaled rows
    magnification: float = 1.0  # that brings the residual of its unsolved rows to the size of b

    @property
    def rank(self) -> tuple[bool, float]:
        """The better of two has the lower."""
        return not (self.is_scaled or self.converged), self.error

    def uncovers_small_rows(self, earlier: "Candidate") -> bool:
        return self.is_scaled and (not earlier.is_scaled or self.magnification > 1e4 * earlier.magnification)


class ResidualCheck:
    """For one right-hand side. Norms are of vectors times `unit`, which keeps their squares in range."""

    def __init__(self, summary: MatrixSummary, b: Array, rtol: float, atol: float = 0.0) -> None:
        self._summary = summary
        self.b, self.unit = b, 1 / power_of_two(max(each_stretch(largest_part, b)))
        self.b_norm = self.weighted_b_norm = self._norm(b)
        self._enough = min(atol * self.unit / self.b_norm, _LOOSEST) if self.b_norm else 0.0  # atol ÷ ‖b‖
        self.rtol = max(rtol, self._enough)
        needs_scaling = summary.row_spread > ALIKE_WITHIN and self._enough <= rtol
        self.least_row = summary.least_row if needs_scaling else 0.0
        if self.least_row:
            self.weighted_b_norm = self._weighted_norm(b)
        residual = 1.0 if self.b_norm else 0.0
        self.zero = Candidate(
            summary.scratch.zeros(len(b), b.dtype), residual, residual, residual <= self.rtol
        )

    @np.errstate(all="ignore")
    def assess(self, x: Array, product: Array | None = None) -> Candidate:
        """It overwrites `product`, which is A x if that is at hand."""
        r = self._summary.product(x) if product is None else product
        for rows in stretches(len(r)):
            r[rows] -= self.b[rows]
        residual = _finite(self._norm(r) / self.b_norm)
        if residual > self.rtol or residual < self._enough or not self.least_row or not self.weighted_b_norm:
            return Candidate(x, residual, residual, residual <= self.rtol)
        error = _finite(self._weighted_norm(r) / self.weighted_b_norm)
        if error <= self.rtol or (error <= _LARGEST_ROUNDING and error <= self._rounding(x, scaled=True)):
            return Candidate(x, residual, error, converged=True, is_scaled=True)
        unsolved = self.unit * max(each_stretch(_largest_unsolved, r, self.b))
        return Candidate(x, residual, error, False, True, 1 / max(unsolved, 1e-150))

    def is_rounding(self, candidate: Candidate) -> bool:
        """Whether its error is small, and no larger than the rounding errors of computing A x."""
        error = candidate.error
        return error <= _LARGEST_ROUNDING and error <= self._rounding(candidate.x, candidate.is_scaled)

    @np.errstate(all="ignore")
    def _rounding(self, x: Array, scaled: bool) -> float:
        terms = self._summary.absolute_product(self._summary.scratch.computed(np.abs, x))
        if scaled:
            return _ROUNDING * self._weighted_norm(terms) / self.weighted_b_norm
        return _ROUNDING * self._norm(terms) / self.b_norm

    def _norm(self, vector: Array) -> float:
        def of_stretch(part: Array) -> float:
            norm = _norm(spare := part * self.unit)
            return norm if norm > _LEAST_SAFE_NORM else _scaled_norm(spare)

        return math.hypot(*each_stretch(of_stretch, vector))

    def _weighted_norm(self, vector: Array) -> float:
        def of_stretch(part: Array, magnitudes: Array) -> float:
            return _scaled_norm(part * self.unit * row_weights(magnitudes, self.least_row))

        return math.hypot(*each_stretch(of_stretch, vector, self._summary.row_magnitudes))


def _largest_unsolved(r: Array, b: Array) -> float:
    return largest_part(r[np.abs(r) > SOLVED_ROW * np.abs(b)])


def _norm(vector: Array) -> float:
    """Without BLAS, whose threads go on spinning afterwards, on cores that local peers need."""
    parts = vector.view(np.float64)
    return math.sqrt(np.einsum("i,i", parts, parts))


def _scaled_norm(spare: Array) -> float:
    """For entries whose squares may be out of range. It overwrites them."""
    largest = largest_part(spare)
    if not 0 < largest < math.inf:
        return largest
    parts = spare.view(np.float64)  # a complex division would overflow on subnormal numbers
    parts /= largest
    return largest * _norm(parts)


def _finite(norm: float) -> float:
    return norm if math.isfinite(norm) else math.inf
