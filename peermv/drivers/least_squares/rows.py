"""Rows that weigh far more than others, as penalties and constraints do."""

import numpy as np

from peermv.arrays import Array
from peermv.drivers.least_squares.columns import ColumnLengths, norms
from peermv.scratch import each_stretch

_SAMPLED_ROWS = 10_000
_LIGHT_SHARE = 0.05  # of the rows
_ORDINARY_SPREAD = 100
_DROWNING = 1e7  # of the limit; rounding then leaves the other rows fewer than four digits


class HeavyRows:
    """They dominate every norm, so a test can be met while x still ignores the other rows.

    `lightness` is the magnitude from which a row is heavy over the heaviest one's, or 1 if none is heavy.
    They `drown_others` if they make more columns huge than they can determine, whatever the columns' units.
    """

    def __init__(self, columns: ColumnLengths, damp: float) -> None:
        summary = columns.summary
        self._scratch, self._magnitudes = summary.scratch, summary.row_magnitudes
        sample = self._magnitudes[:: 1 + summary.rows // _SAMPLED_ROWS]
        heaviest = float(max(each_stretch(np.max, self._magnitudes)))
        light = np.quantile(sample[sample > 0], _LIGHT_SHARE, method="lower") if sample.any() else heaviest
        self._limit = _ORDINARY_SPREAD * max(float(light), damp)
        self.exist = heaviest > self._limit
        self.lightness = self._limit / heaviest if self.exist else 1.0
        huge = _count_over(_DROWNING * self._limit, columns.lengths)
        self.drown_others = self.exist and huge > _count_over(self._limit, self._magnitudes)

    def balanced_norms(self, block: Array) -> Array:
        """Of its columns, with the heavy rows scaled down to the limit."""

        def balanced(part: Array, magnitudes: Array) -> Array:
            return np.asarray(part * (self._limit / np.maximum(magnitudes, self._limit))[:, None])

        return norms(self._scratch.computed(balanced, block, self._magnitudes) if self.exist else block)


def _count_over(limit: float, values: Array) -> int:
    return sum(each_stretch(lambda part: int(np.count_nonzero(part > limit)), values))
