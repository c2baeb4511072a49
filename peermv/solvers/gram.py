"""An orthonormal Krylov basis of G = AᴴA, or of AAᴴ if that is smaller. G itself is never formed."""

import math
from collections.abc import Awaitable, Callable

import numpy as np

from peermv.arrays import EPSILON, Array
from peermv.kernels.cost import dense_seconds, vector_seconds
from peermv.linalg import Operator, RowMap
from peermv.linalg.vectors import zero_vectors
from peermv.solvers.passes import as_real

_CHUNK_ROWS = 2048
_MOST_PROJECTIONS = 4


class GramBasis:
    """One peer's entries of `capacity` vectors. A counts as divided by `matrix_size`.

    Reading the whole basis can cost as much as a product. So a new vector is made orthogonal to it only when
    rounding errors might otherwise move the eigenpairs by the share `accuracy`.
    """

    def __init__(self, A: Operator, capacity: int, matrix_size: float, accuracy: float) -> None:
        self._accuracy, self._norm = accuracy, 0.0  # the latter is about ‖G‖
        self._drifts, self._is_drifting = (EPSILON, EPSILON), False  # of the last two vectors
        self._A, self._unit = A, 1 / matrix_size
        sides: list[tuple[RowMap, Callable[[Array, Array], Awaitable[Array]]]]
        sides = [(A.column_map, A.multiply), (A.row_map, A.multiply_adjoint)]
        (short, self._there), (long, self._back) = reversed(sides) if A.shape[0] < A.shape[1] else sides
        dtype = np.result_type(A.dtype, np.float64)
        self.ids = short.ids
        self.vectors = zero_vectors(capacity, len(short), dtype)
        self._scratch, self._image = np.zeros(len(short), dtype), np.zeros(len(long), dtype)

    async def extend(self, first: int, couplings: Array) -> tuple[float, float]:
        """Lanczos's step, β w = G v − α v − couplings · V, which gives α and β. V starts at `first`."""
        A, index = self._A, first + len(couplings)
        v, w = self.vectors[index : index + 2]
        await self._there(np.multiply(v, self._unit, out=self._scratch), self._image)
        image = as_real(self._image)
        pending = A.start_sum(
            np.array(await A.processor.run(vector_seconds(len(image), 1), image.dot, image))
        )
        await self._back(self._image, w)
        alpha = float(await pending)
        known = np.append(np.trim_zeros(couplings, "f"), alpha)
        await self._subtract(
            w, self.vectors[index + 1 - len(known) : index + 1], known / self._unit, self._unit
        )
        if len(known) == 2 and not self._is_drifting:
            beta = await self.orthonormalize(index + 1, first)
            if self._may_drift(alpha, beta, known[0]):
                return alpha, beta
            self._is_drifting = True  # v passes its errors on to the next vector, which so needs the same
            return alpha, beta * await self.orthonormalize(index + 1, index + 1)
        self._is_drifting, self._drifts = len(known) > 2, (EPSILON, EPSILON)
        beta = await self.orthonormalize(index + 1, index + 1)
        self._norm = max(self._norm, alpha + 2 * beta)
        return alpha, beta

    def _may_drift(self, alpha: float, beta: float, last_beta: float) -> bool:
        """Bound the new vector's cosines with V, which the recurrence magnifies. Are they still small?"""
        self._norm = norm = max(self._norm, alpha + beta + last_beta)
        before, last = self._drifts
        error = max(alpha, norm - alpha) * last + last_beta * before + 2 * EPSILON * norm
        if not error * norm < self._accuracy * beta * beta:
            return False
        self._drifts = last, error / beta
        return True

    async def orthonormalize(self, index: int, count: int) -> float:
        """Against the first `count` vectors. Returns the length that was left: 0 if it lay in their span."""
        A, vector, others = self._A, self.vectors[index], self.vectors[:count]

        @np.errstate(all="ignore")
        def own_products() -> Array:
            return np.append(others @ vector.conj(), np.vdot(vector, vector))

        for _ in range(_MOST_PROJECTIONS):
            products = (await A.start_sum(await A.processor.run(self._cost_s(count), own_products))).conj()
            square, lost = products[-1].real, math.fsum(as_real(products[:-1]) ** 2)
            if not 0 < square < math.inf:
                return float(square)
            if lost < square / 2:  # otherwise what is left is too rounded
                length = math.sqrt(square - lost)
                await self._subtract(vector, others, products[:-1], 1 / length)
                return length
            await self._subtract(vector, others, products[:-1], 1.0)
        return 0.0

    async def recombine(self, first: int, weights: Array, then: int | None = None) -> None:
        """Replace the vectors from `first` on by combinations of them, and `then` one more that stays."""
        vectors, (count, size) = self.vectors[first:].view(np.float64), weights.shape

        def run() -> None:
            for start in range(0, vectors.shape[1], _CHUNK_ROWS):
                rows = slice(start, start + _CHUNK_ROWS)
                vectors[:count, rows] = weights @ vectors[:size, rows]
            if then is not None:
                vectors[count] = vectors[then]

        await self._A.processor.run(dense_seconds(vectors.shape[1], size, count, 8), run)

    async def _subtract(self, vector: Array, others: Array, shares: Array, factor: float) -> None:
        @np.errstate(all="ignore")
        def run() -> None:
            if len(others):
                np.subtract(vector, np.matmul(shares.astype(vector.dtype), others, self._scratch), out=vector)
            np.multiply(vector, factor, out=vector)

        await self._A.processor.run(self._cost_s(len(shares) + 3), run)

    def _cost_s(self, count: int) -> float:
        return dense_seconds(len(self.ids), count, 1, self.vectors.itemsize)
