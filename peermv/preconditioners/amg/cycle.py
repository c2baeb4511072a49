"""The V-cycle. A level takes three exchanges: one halo, and one transfer each way."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from peermv.arrays import Array
from peermv.kernels.cost import dense_seconds
from peermv.linalg.rank_matrix import RankMatrix
from peermv.preconditioners.amg.coarsening import Coarsening
from peermv.preconditioners.amg.smoother import (
    Splitting,
    find_residual,
    prolong,
    restrict,
    sweep_down,
    sweep_up,
)

NULL_SHARE = 1e-13  # of the finest diagonal's weight: a smaller eigenvalue is the rounding of a zero


class Level(ABC):
    """One rank's part of a level."""

    nbytes = 0

    @abstractmethod
    async def solve(self, b: Array, out: Array, below: Sequence["Level"]) -> None:
        """out ≈ A⁻¹ b. They are different arrays."""


class ElsewhereLevel(Level):
    """A level that lies on one other rank."""

    async def solve(self, b: Array, out: Array, below: Sequence["Level"]) -> None:
        """There is nothing to do here."""


class DenseLevel(Level):
    """The coarsest level, with a pseudo-inverse, so that singular problems need no special care."""

    def __init__(self, A: RankMatrix, weights: Array | None) -> None:
        if weights is None:
            weights = np.abs(A.diagonal())
        scale = 1 / np.sqrt(np.where(weights > 0, weights, 1.0))
        scaled = scale[:, None] * A.rows.as_scipy(A.width).toarray() * scale
        left, values, right = np.linalg.svd(scaled)
        kept = values > NULL_SHARE
        self._inverse = (
            scale[:, None] * (right[kept].conj().T / values[kept] @ left[:, kept].conj().T) * scale
        )
        self.nbytes = self._inverse.nbytes
        self._processor, self._cost_s = A.processor, dense_seconds(A.height, A.height, 1, scaled.itemsize)

    async def solve(self, b: Array, out: Array, below: Sequence["Level"]) -> None:
        await self._processor.run(self._cost_s, np.matmul, self._inverse, b, out)


class SmoothedLevel(Level):
    """A sweep down, a correction from the next level, and a sweep up. That is symmetric if A is."""

    def __init__(
        self, A: RankMatrix, splitting: Splitting, coarsening: Coarsening, dtype: np.dtype[Any]
    ) -> None:
        self.splitting, self.coarsening = splitting, coarsening
        self._processor, self._halo = A.processor, A.halo
        self._x, self._coarse = np.zeros(A.width, dtype), np.zeros(len(coarsening.column_ids), dtype)
        self._coarse_b, self._coarse_x = np.zeros((2, coarsening.height), dtype)
        vectors_bytes = self._x.nbytes + self._coarse.nbytes + 2 * self._coarse_b.nbytes
        self.nbytes = splitting.nbytes + coarsening.nbytes + vectors_bytes
        self._sweep_s = A.seconds(0.8)
        self._transfer_s = self._sweep_s * len(coarsening.restrictor.values) / max(1, len(A.rows.values))

    def compile(self) -> None:
        none, (starts, columns, values) = self._x[:0], self.splitting.lower
        rows, inverse = (starts[:1], columns, values), self.splitting.inverse[:0]
        sweep_down(*rows, inverse, none, none)
        find_residual(*rows, inverse, none, none)
        restrict(*rows, none, none)
        prolong(*rows, *rows, none, none)
        sweep_up(*rows, *rows, inverse, none, none, none)

    async def solve(self, b: Array, out: Array, below: Sequence["Level"]) -> None:
        run, splitting, coarsening, x = self._processor.run, self.splitting, self.coarsening, self._x
        await run(self._sweep_s, sweep_down, *splitting.lower, splitting.inverse, b, x)
        await self._halo.fetch(x, x)
        await run(self._sweep_s, find_residual, *splitting.upper, splitting.inverse, x, out)
        await run(self._transfer_s, restrict, *coarsening.restrictor, out, self._coarse)
        await coarsening.transfer.add_back(self._coarse, self._coarse_b)
        await below[0].solve(self._coarse_b, self._coarse_x, below[1:])
        await coarsening.transfer.fetch(self._coarse_x, self._coarse)
        await run(self._transfer_s, prolong, *coarsening.prolongator, *coarsening.ghost_rows, self._coarse, x)
        await run(
            1.5 * self._sweep_s, sweep_up, *splitting.lower, *splitting.upper, splitting.inverse, b, x, out
        )
