"""Extreme eigenpairs of a Hermitian matrix by LOBPCG (Knyazev).

A block of vectors X moves within the span of itself, its last steps P and its preconditioned residuals W. The
block is wider than the count of wanted pairs, so it finds every copy of a repeated eigenvalue. An iteration
takes a halo for each vector that still moves, and two sums. It works on A ÷ ‖A‖ to keep squares in range.
"""

import numpy as np

from peermv.arrays import Array
from peermv.solvers.progress import NOT_FINITE, Progress
from peermv.solvers.ritz import VALUES, VECTORS, ranked, rayleigh_ritz, relative_residuals
from peermv.solvers.space import Space, State
from peermv.solvers.specs import Eigen
from peermv.solvers.vectors import dense_seconds, is_leader, random_vector, zero_vectors

_REFRESH_ITERATIONS = 40  # between true products, which undo the drift of A X and A P
_CHUNK_BYTES = 2**19


def block_width(count: int) -> int:
    """The spare vectors keep a close neighbour of the last wanted value from slowing it."""
    return count + max(2, count // 5)


class BlockEigensolver(Progress):
    def __init__(self, spec: Eigen, space: Space) -> None:
        super().__init__(spec)
        self._spec = spec
        self._space = space
        self._leader = is_leader(space)
        self._width = min(block_width(spec.count), space.size)
        self._dtype = np.dtype(np.complex128 if spec.is_complex else np.float64)
        self._rows = len(space.row_ids)
        self._basis = zero_vectors(3 * self._width, self._rows, self._dtype)  # X, P, W
        self._images = zero_vectors(3 * self._width, self._rows, self._dtype)  # their products with A
        self._kept = self._width  # the length of X and P together
        self._values = np.zeros(self._width)
        self._moving = np.arange(self._width)

    async def start(self, state: State) -> None:
        self.iteration = state.iteration
        if "block" in state.vectors:
            self._kept = state.vectors["block"].shape[1]
            self._basis[: self._kept] = state.vectors["block"].T
        else:
            for number in range(self._width):
                self._basis[number] = random_vector(self._space.row_ids, self._spec.seed, number)
        await self._multiply(0, self._kept)
        _, gram, projected = await self._sum_products(self._kept, np.zeros(self._width))
        await self._rotate(gram, projected, np.arange(self._width, self._kept))

    async def step(self) -> None:
        space, kept = self._space, self._kept
        self.iteration += 1
        if self.iteration % _REFRESH_ITERATIONS == 0:
            await self._multiply(0, kept)
        squares = await space.compute(self._seconds(4 * self._width, 0), self._form_residuals)
        size = kept + len(self._moving)
        if space.preconditioner != "none":
            for row in range(kept, size):
                np.multiply(self._basis[row], self._spec.matrix_norm, out=self._images[row])
                await space.precondition(self._images[row], self._basis[row])
        await self._multiply(kept, size)
        squares, gram, projected = await self._sum_products(size, squares)
        if self.ending:
            return
        moved = self._moving
        self._assess(np.sqrt(squares))
        if self.ending is None:
            await self._rotate(gram, projected, moved)

    def state(self) -> State:
        if self.ending is None:
            return State(vectors={"block": self._basis[: self._kept].T.copy()}, iteration=self.iteration)
        wanted = ranked(self._values, self._spec.which)[: self._spec.count]
        return State(
            vectors={VECTORS: self._basis[wanted].T.copy()},
            scalars={VALUES: self._values[wanted] * self._spec.matrix_norm},
            iteration=self.iteration,
        )

    async def _multiply(self, start: int, stop: int) -> None:
        for row in range(start, stop):
            await self._space.multiply(self._basis[row], self._images[row])
            self._images[row] *= 1 / self._spec.matrix_norm

    @np.errstate(all="ignore")
    def _form_residuals(self) -> Array:
        """Put the residuals of the moving vectors after P, and return the squared norms of all residuals."""
        squares = np.zeros(self._width)
        slots = {number: self._kept + place for place, number in enumerate(self._moving.tolist())}
        for number, value in enumerate(self._values):
            residual = self._basis[slots[number]] if number in slots else self._images[-1]
            np.multiply(self._basis[number], -value, out=residual)
            residual += self._images[number]
            squares[number] = np.vdot(residual, residual).real
        return squares

    async def _sum_products(self, size: int, squares: Array) -> tuple[Array, Array, Array]:
        """The totals of `squares`, SᴴS and SᴴAS, for the first `size` vectors S of the basis."""
        own = await self._space.compute(self._seconds(size, 2 * size), self._products, size)
        totals = await self._space.start_sum(np.concatenate([squares, own.ravel()]))
        if not np.isfinite(totals).all():
            self.ending = NOT_FINITE
        gram, projected = totals[self._width :].reshape(2, size, size)
        return totals[: self._width].real, gram, (projected + projected.conj().T) / 2

    @np.errstate(all="ignore")
    def _products(self, size: int) -> Array:
        products = np.zeros((2, size, size), self._dtype)
        for rows in self._chunks():
            basis = self._basis[:size, rows]
            conjugate = basis.conj()
            products[0] += conjugate @ basis.T
            products[1] += conjugate @ self._images[:size, rows].T
        return products

    def _assess(self, norms: Array) -> None:
        spec = self._spec
        residuals = relative_residuals(norms, self._values)
        order = ranked(self._values, spec.which)
        deciding = order[: spec.count]
        if spec.which == "magnitude":  # a spare vector counts while it could still turn out greater
            reach = np.abs(self._values) + norms
            deciding = np.flatnonzero(reach >= abs(self._values[deciding[-1]]))
        self._moving = np.flatnonzero(residuals > spec.rtol)
        self._judge(float(residuals[deciding].max()))

    async def _rotate(self, gram: Array, projected: Array, moved: Array) -> None:
        """Replace X and P by the best combinations of the basis."""
        if self.ending:
            return
        spec, width, size = self._spec, self._width, len(gram)
        choice = np.zeros((2 * width, 1 + size), self._dtype)  # each row is a value and a combination
        if self._leader:
            values, combinations = await self._space.compute(
                100e-6 + size**3 * 10e-9, rayleigh_ritz, gram, projected, width, moved, spec.count, spec.which
            )
            choice[:width, 0] = values
            choice[: len(combinations), 1:] = combinations
        choice = await self._space.start_sum(choice)
        self._values = choice[:width, 0].real.copy()
        self._kept = max(width, int(choice[:, 1:].any(axis=1).sum()))
        combinations = choice[: self._kept, 1:].copy()
        await self._space.compute(2 * self._seconds(size, self._kept), self._combine, combinations)

    @np.errstate(all="ignore")
    def _combine(self, combinations: Array) -> None:
        count, size = combinations.shape
        for rows in self._chunks():
            for vectors in (self._basis, self._images):
                vectors[:count, rows] = combinations @ vectors[:size, rows]

    def _chunks(self) -> list[slice]:
        """Runs of rows over which the whole basis fits in cache."""
        length = max(256, _CHUNK_BYTES // (len(self._basis) * self._dtype.itemsize))
        return [slice(start, start + length) for start in range(0, self._rows, length)]

    def _seconds(self, left: int, right: int) -> float:
        return dense_seconds(self._rows, left, right, self._dtype.itemsize)
