"""The V-cycle. A level takes three exchanges: one halo, and one transfer each way."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from peermv.arrays import Array
from peermv.kernels.cost import dense_seconds
from peermv.linalg.rank_matrix import RankMatrix
from peermv.preconditioners.amg import panel_smoother, smoother
from peermv.preconditioners.amg.coarsening import Coarsening
from peermv.preconditioners.amg.smoother import Splitting

NULL_SHARE = 1e-13  # of the finest diagonal's weight: a smaller eigenvalue is the rounding of a zero
PANEL_SHARE = 0.35  # of one vector's time, for each column of a panel


class Level(ABC):
    """One rank's part of a level."""

    nbytes = 0

    @abstractmethod
    async def solve(self, b: Array, out: Array, below: Sequence["Level"]) -> None:
        """out ≈ A⁻¹ b. They are different arrays: vectors, or panels of one width."""

    def forget_columns(self) -> None:  # noqa: B027
        """Free what it keeps for panels."""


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
        lengths = A.width, len(coarsening.column_ids), coarsening.height, coarsening.height
        self._vectors = [np.zeros(length, dtype) for length in lengths]
        self._panels: list[Array] = []  # like those
        self.nbytes = splitting.nbytes + coarsening.nbytes + sum(one.nbytes for one in self._vectors)
        self._sweep_s = A.seconds(0.8)
        self._transfer_s = self._sweep_s * len(coarsening.restrictor.values) / max(1, len(A.rows.values))

    def compile(self, *, for_panels: bool = False) -> None:
        none, (starts, columns, values) = self._vectors[0][:0], self.splitting.lower
        kernels, none = (panel_smoother, none.reshape(0, 1)) if for_panels else (smoother, none)
        rows, inverse = (starts[:1], columns, values), self.splitting.inverse[:0]
        kernels.sweep_down(*rows, inverse, none, none)
        kernels.find_residual(*rows, inverse, none, none)
        kernels.restrict(*rows, none, none)
        kernels.prolong(*rows, *rows, none, none)
        kernels.sweep_up(*rows, *rows, inverse, none, none, none)

    def forget_columns(self) -> None:
        self._panels = []

    async def solve(self, b: Array, out: Array, below: Sequence["Level"]) -> None:
        run, splitting, coarsening = self._processor.run, self.splitting, self.coarsening
        if b.ndim == 2 and not (self._panels and self._panels[0].shape[1] == b.shape[1]):
            self._panels = [np.zeros((len(one), b.shape[1]), one.dtype) for one in self._vectors]
        kernels, share = (smoother, 1.0) if b.ndim == 1 else (panel_smoother, PANEL_SHARE * b.shape[1])
        x, coarse, coarse_b, coarse_x = self._vectors if b.ndim == 1 else self._panels
        sweep_s, transfer_s = share * self._sweep_s, share * self._transfer_s
        lower, upper, inverse = splitting.lower, splitting.upper, splitting.inverse
        await run(sweep_s, kernels.sweep_down, *lower, inverse, b, x)
        await self._halo.fetch(x, x)
        await run(sweep_s, kernels.find_residual, *upper, inverse, x, out)
        await run(transfer_s, kernels.restrict, *coarsening.restrictor, out, coarse)
        await coarsening.transfer.add_back(coarse, coarse_b)
        await below[0].solve(coarse_b, coarse_x, below[1:])
        await coarsening.transfer.fetch(coarse_x, coarse)
        await run(transfer_s, kernels.prolong, *coarsening.prolongator, *coarsening.ghost_rows, coarse, x)
        await run(1.5 * sweep_s, kernels.sweep_up, *lower, *upper, inverse, b, x, out)
