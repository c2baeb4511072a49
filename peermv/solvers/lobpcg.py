"""Extreme eigenpairs of a Hermitian matrix by LOBPCG (Knyazev).

A block of vectors X moves within the span of itself, its last steps P and its preconditioned residuals W. The
block is wider than the count of wanted pairs, so it finds every copy of a repeated eigenvalue. An iteration
takes one product of the vectors that still move, and two sums. Once W has proved to lie almost within X and P
there is a third, which may travel with the preconditioner's messages. It works on A ÷ ‖A‖ to keep squares in
range.

With a mass matrix it solves A x = λ M x, and all lengths and angles are those that M gives.

For a matrix that is Hermitian only up to rounding, it finds the pairs of (A + Aᴴ) ÷ 2. The steps are still
multiplied by A alone, which errs by the asymmetry times their length. Now and then an iteration takes no step
and multiplies the block by both A and Aᴴ, and only such an iteration can end in convergence. Where that
error would rival a value, the steps are multiplied by both too.
"""

from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated

import msgspec
import numpy as np

from peermv.arrays import EPSILON, Array
from peermv.kernels.cost import dense_seconds
from peermv.kernels.panels import panel_width
from peermv.linalg import Operator
from peermv.linalg.vectors import random_vector, zero_vectors
from peermv.preconditioners import preconditioner_named
from peermv.preconditioners.descriptor import Form, Preconditioner
from peermv.solvers.descriptor import SolverDescriptor, Tolerance, Workspace
from peermv.solvers.eigen_residuals import RELATIVE_ROUNDING, length, row_scales
from peermv.solvers.monitor import CONVERGED, MAXITER, NOT_FINITE, STAGNATION, Monitor
from peermv.solvers.ritz import MAX_EIGENPAIRS, VALUES, VECTORS, EigenSpec, merits, ranked, rayleigh_ritz
from peermv.solvers.state import Lazy, State

_REFRESH_ITERATIONS = 40  # between true products, which undo the drift of A X and A P
_SYMMETRIZE_ITERATIONS = 15
_REFRESH_FALL = 30  # a vector whose weight fell by this factor still has the rounding errors of before
_BEARABLE_SKEW = 1e-3  # of a value
_SETTLED = 0.03  # of a spare value's distance from the wanted ones: what it may still be expected to move
_SHIFT = 1e-10  # of the diagonal; a pseudo-inverse would leave the null vectors unfound
_LEAST_NOVELTY = 1e-3  # of a step's square, outside X and P; with less, SᴴAS is too inexact
_NULL_PATIENCE = 40  # iterations without progress, for a block that holds only null vectors
_CHUNK_BYTES = 2**19


class LobpcgSpec(EigenSpec, frozen=True, kw_only=True):
    """The inputs are "row_sizes" and the magnitudes of the "diagonal".

    There may be "free", which is 0 for rows to leave out, and "guesses" at the vectors, as columns.
    With `has_mass` there is the operator "mass", and its diagonal "masses".
    """

    spares: Annotated[int, msgspec.Meta(ge=0, le=MAX_EIGENPAIRS + 1)]  # vectors of the block beyond `count`
    rounding_rtol: Tolerance  # the relative residual that a row's rounding counts as
    asymmetry: Tolerance = 0.0  # as a share of a row
    has_mass: bool = False
    has_guesses: bool = False

    @property
    def symmetrize(self) -> bool:
        """Whether to work on (A + Aᴴ) ÷ 2."""
        return self.asymmetry > 0


async def lobpcg(
    A: Operator,
    state: State,
    *,
    M: Preconditioner,
    spec: LobpcgSpec,
    mass: Operator | None = None,
    **inputs: Array,
) -> AsyncIterator[float]:
    block = _Block(A, mass, state, M, spec, inputs)
    await block.start()
    try:
        while block.goes_on():
            await block.step()
            yield state.residual
    finally:
        M.forget_columns()
    block.finish()


class _Block(Monitor):
    """One peer's rows of the block, of its last steps and of its residuals."""

    _spec: LobpcgSpec

    def __init__(
        self,
        A: Operator,
        mass: Operator | None,
        state: State,
        M: Preconditioner,
        spec: LobpcgSpec,
        inputs: dict[str, Array],
    ) -> None:
        super().__init__(state, spec)
        self._A, self._mass, self._preconditioner = A, mass, M
        self._leader = A.communicator.rank == 0
        self._width = min(spec.count + spec.spares, A.shape[0])
        self._dtype = np.dtype(np.complex128 if spec.is_complex else np.float64)
        self._rows = len(A.row_map.ids)
        self._basis = zero_vectors(3 * self._width, self._rows, self._dtype)  # X, P, W
        self._images = zero_vectors(3 * self._width, self._rows, self._dtype)  # their products with A
        self._weighed = zero_vectors(3 * self._width, self._rows, self._dtype) if mass else self._basis
        self._arrays = [self._basis, self._images, self._weighed][: 2 + spec.has_mass]
        self._masses = inputs["masses"].real if mass else 1.0
        self._mass_roots = np.sqrt(self._masses)
        self._inertias = np.ones(self._width)  # ‖M x‖, as of the iteration before
        self._kept = self._width  # the length of X and P together
        self._values = np.zeros(self._width)
        self._moving = np.arange(self._width)
        self._earlier_values = np.full(self._width, np.inf)
        self._free, self._guesses = inputs.get("free"), inputs.get("guesses")
        self._diagonal = inputs["diagonal"]
        self._roots = np.sqrt(inputs["row_sizes"] / spec.matrix_norm)
        self._weights = np.ones(self._width)  # ‖√D x‖ for the row sizes D, as of the iteration before
        self._peak_weights = np.zeros(self._width)  # since the last refresh
        self._refresh_at = 0
        self._orthogonalizes = False
        self._holds_only_null = False

    async def start(self) -> None:
        state = self.state
        if "block" in state:
            self._kept = state["block"].shape[1]
            self._basis[: self._kept] = state["block"].T
        else:
            for number in range(self._width):
                self._basis[number] = random_vector(self._A.row_map.ids, self._spec.seed, number)
            if self._guesses is not None:  # in the place of steps, which may be dependent or useless
                self._kept += self._guesses.shape[1]
                self._basis[self._width : self._kept] = self._guesses.T
        state["block"] = Lazy(lambda: self._basis[: self._kept].T)
        await self._refresh()
        _, gram, projected = await self._sum_products(self._kept, np.zeros(0))
        await self._rotate(gram, projected, np.arange(self._width, self._kept))

    async def step(self) -> None:
        kept = self._kept
        refresh = self.iteration >= self._refresh_at
        if refresh:
            await self._refresh()
        pause = refresh and self._spec.symmetrize
        squares = await self._A.processor.run(self._seconds(8 * self._width, 0), self._form_residuals)
        size = kept if pause else kept + len(self._moving)
        if self._preconditioner.form != Form.IDENTITY and size > kept:
            await self._precondition(self._basis[kept:size], self._images[kept:size])
        skews = self._spec.asymmetry * self._weights**2
        matters = bool((skews > _BEARABLE_SKEW * np.abs(self._values)).any())
        await self._multiply(kept, size, symmetrize=matters)
        squares, gram, projected = await self._sum_products(size, squares)
        if self.state.ending:
            return
        moved = np.arange(self._width, kept) if pause else self._moving
        self._assess(*np.sqrt(squares))
        self._watch_overlaps(gram)
        if self.state.ending == CONVERGED and self._spec.symmetrize and not pause:
            self.state.ending = None if self.iteration < self._spec.last_iteration else MAXITER
            self._refresh_at = 0
        await self._rotate(gram, projected, moved)

    def finish(self) -> None:
        wanted = ranked(self._values, self._spec.which)[: self._spec.count]
        values = self._values[wanted] * self._spec.matrix_norm
        self.state.replace_with({VECTORS: self._basis[wanted].T, VALUES: values.tolist()})

    async def _refresh(self) -> None:
        await self._multiply(0, self._kept, symmetrize=self._spec.symmetrize)
        interval = _SYMMETRIZE_ITERATIONS if self._spec.symmetrize else _REFRESH_ITERATIONS
        self._refresh_at = self.iteration + interval
        self._peak_weights[:] = 0

    async def _multiply(self, start: int, stop: int, *, symmetrize: bool = False) -> None:
        """All of these vectors in one exchange."""
        if start == stop:
            return
        vectors, images = self._basis[start:stop], self._images[start:stop]
        if self._free is not None:
            vectors *= self._free
        if self._mass:
            weighing = partial(self._mass.multiply, vectors.T, self._weighed[start:stop].T)
            await self._A.multiply_beside(vectors.T, images.T, weighing)
        else:
            await self._A.multiply(vectors.T, images.T)
        if symmetrize:
            images += (await self._A.multiply_adjoint(vectors.T)).T
        images *= (0.5 if symmetrize else 1.0) / self._spec.matrix_norm
        if self._free is not None:
            images *= self._free
            self._weighed[start:stop] *= self._free

    async def _precondition(self, steps: Array, residuals: Array) -> None:
        """Turn the residuals in `steps` into W. `residuals` is room to work in."""
        M = self._preconditioner
        np.multiply(steps, self._spec.matrix_norm, out=residuals)
        if self._holds_only_null:
            # Out of rounding, M makes null vectors beyond the block, which drown the steps. A removes them.
            await M.apply_each(list(residuals), list(steps))
            await self._A.multiply(steps.T, residuals.T)
        if self._orthogonalizes:
            overlaps = await M.apply_and_project(residuals, steps, self._weighed[: self._kept])
            await self._orthogonalize(steps, overlaps)
        else:
            await M.apply_each(list(residuals), list(steps))

    async def _orthogonalize(self, steps: Array, known: Array | None) -> None:
        """Take X and P out of W, before its products are formed. Their overlaps may be `known`."""
        kept, run = self._kept, self._A.processor.run
        if self._free is not None:
            steps *= self._free

        def own_overlaps() -> Array:
            terms = (steps[:, rows] @ self._weighed[:kept, rows].conj().T for rows in self._chunks())
            return sum(terms, np.zeros((len(steps), kept), self._dtype))

        def subtract(overlaps: Array) -> None:
            for rows in self._chunks():
                steps[:, rows] -= overlaps @ self._basis[:kept, rows]

        cost_s = self._seconds(kept, len(steps))
        if known is None:
            known = await self._A.start_sum(await run(cost_s, np.errstate(all="ignore")(own_overlaps)))
        await run(cost_s, np.errstate(all="ignore")(subtract), known)

    def _watch_overlaps(self, gram: Array) -> None:
        """The preconditioner of a nearly singular matrix may return little but what X and P span."""
        kept = self._kept
        inside = (np.abs(gram[:kept, kept:]) ** 2).sum(axis=0)
        is_swamped = (inside > (1 - _LEAST_NOVELTY) * gram.diagonal().real[kept:]).any()
        if is_swamped and not self._orthogonalizes and self._preconditioner.form == Form.GENERAL:
            self._orthogonalizes, self._refresh_at = True, 0

    @np.errstate(all="ignore")
    def _form_residuals(self) -> Array:
        """Put the residuals of the moving vectors after P. Returns the squares of what `_assess` takes."""
        spec, measures = self._spec, np.ones((4, self._width))
        slots = {number: self._kept + place for place, number in enumerate(self._moving.tolist())}
        for number, value in enumerate(self._values):
            vector, scratch = self._basis[number], self._images[-1]
            residual = self._basis[slots[number]] if number in slots else self._basis[-1]
            np.multiply(self._weighed[number], -value, out=residual)
            residual += self._images[number]
            inertia = np.minimum(self._mass_roots, self._inertias[number]) if self._mass else 1.0
            scales = row_scales(value, self._weights[number], self._roots, spec.rounding_rtol, inertia)
            measures[:, number] = (
                length(np.divide(residual, self._mass_roots, out=scratch) if self._mass else residual),
                length(np.divide(residual, scales, out=scratch)),
                length(np.multiply(vector, self._roots, out=scratch)),
                length(self._weighed[number]) if self._mass else float(self._leader),
            )
            if number in slots and self._preconditioner.form == Form.IDENTITY:
                # Rows far greater than the value would fill the step with what the vector must not have.
                np.multiply(self._diagonal, 1 / spec.matrix_norm, out=scales)
                least = self._masses * max(abs(value), self._weights[number] ** 2)
                residual /= np.maximum(scales, least, out=scales)
        return measures**2

    async def _sum_products(self, size: int, squares: Array) -> tuple[Array, Array, Array]:
        """The totals of `squares`, SᴴMS and SᴴAS, for the first `size` vectors S of the basis."""
        own = await self._A.processor.run(self._seconds(size, 2 * size), self._products, size)
        totals = await self._A.start_sum(np.concatenate([squares.ravel(), own.ravel()]))
        if not np.isfinite(totals).all():
            self.state.ending = NOT_FINITE
            own[:] = 0
        gram, projected = own if self.state.ending else totals[squares.size :].reshape(2, size, size)
        hermitian = (projected + projected.conj().T) / 2
        if self._spec.symmetrize:  # only the block's images are those of the Hermitian part
            width = self._width
            hermitian[width:, :width] = projected[width:, :width]
            hermitian[:width, width:] = projected[width:, :width].conj().T
        return totals[: squares.size].real.reshape(squares.shape), gram, hermitian

    @np.errstate(all="ignore")
    def _products(self, size: int) -> Array:
        products = np.zeros((2, size, size), self._dtype)
        for rows in self._chunks():
            conjugate = self._basis[:size, rows].conj()
            products[0] += conjugate @ self._weighed[:size, rows].T
            products[1] += conjugate @ self._images[:size, rows].T
        return products

    def _assess(self, norms: Array, residuals: Array, weights: Array, inertias: Array) -> None:
        spec = self._spec
        # The rows' rounding was judged by the weights before, which excuse too much if they have fallen.
        residuals = residuals * np.maximum(1.0, self._weights / weights) ** 2
        residuals *= np.maximum(1.0, self._inertias / inertias)
        self._weights, self._inertias = weights, inertias
        np.maximum(self._peak_weights, weights, out=self._peak_weights)
        if (self._peak_weights > _REFRESH_FALL * weights).any():
            self._refresh_at = 0
        order = ranked(self._values, spec.which)
        deciding = order[: spec.count]
        if spec.which == "magnitude":  # a spare vector counts while it could still turn out greater
            reach = np.abs(self._values) + norms
            deciding = np.flatnonzero(reach >= abs(self._values[deciding[-1]]))
        self._moving = np.flatnonzero(residuals > spec.rtol)
        if self._guesses is not None:
            deciding = np.union1d(deciding, self._unsettled(order[spec.count - 1]))
        self._earlier_values = self._values
        self.judge(float(residuals[deciding].max()))
        is_null = np.abs(self._values) <= RELATIVE_ROUNDING * weights**2
        self._holds_only_null = self._orthogonalizes and bool(is_null.all())
        if self._holds_only_null and self.iteration - self._milestone_iteration > _NULL_PATIENCE:
            self.state.ending = self.state.ending or STAGNATION

    def _unsettled(self, last: int) -> Array:
        """The vectors whose values could yet pass the last wanted one.

        A guess may be exact, and of the wrong pair. Only those that began at random would then find out.
        """
        merit, earlier = (merits(one, self._spec.which) for one in (self._values, self._earlier_values))
        to_come = np.abs(merit - earlier) * self.iteration
        return np.flatnonzero(to_come > np.maximum(_SETTLED * (merit[last] - merit), EPSILON * np.abs(merit)))

    async def _rotate(self, gram: Array, projected: Array, moved: Array) -> None:
        """Replace X and P by the best combinations of the basis."""
        if self.state.ending:
            return
        spec, width, size = self._spec, self._width, len(gram)
        choice = np.zeros((2 * width, 1 + size), self._dtype)  # each row is a value and a combination
        if self._leader:  # close values leave their vectors undetermined, so unlike processors would disagree
            values, combinations = await self._A.processor.run(
                100e-6 + size**3 * 10e-9, rayleigh_ritz, gram, projected, width, moved, spec.count, spec.which
            )
            choice[:width, 0] = values
            choice[: len(combinations), 1:] = combinations
        choice = await self._A.start_sum(choice)
        self._values = choice[:width, 0].real.copy()
        self._kept = max(width, int(choice[:, 1:].any(axis=1).sum()))
        combinations = choice[: self._kept, 1:].copy()
        await self._A.processor.run(
            len(self._arrays) * self._seconds(size, self._kept), self._combine, combinations
        )

    @np.errstate(all="ignore")
    def _combine(self, combinations: Array) -> None:
        count, size = combinations.shape
        for rows in self._chunks():
            for vectors in self._arrays:
                vectors[:count, rows] = combinations @ vectors[:size, rows]

    def _chunks(self) -> list[slice]:
        """Runs of rows over which the whole basis fits in cache."""
        length = max(256, _CHUNK_BYTES // (len(self._basis) * self._dtype.itemsize))
        return [slice(start, start + length) for start in range(0, self._rows, length)]

    def _seconds(self, left: int, right: int) -> float:
        return dense_seconds(self._rows, left, right, self._dtype.itemsize)


def _workspace(spec: LobpcgSpec) -> Workspace:
    """Three blocks and their images, two blocks in each of two checkpoints, and an adjoint's copies."""
    width = spec.count + spec.spares
    vectors = (
        (10 + 6 * spec.symmetrize + 3 * spec.has_mass + spec.has_guesses) * width + 12 + 5 * spec.has_mass
    )
    vectors += panel_width(width) * preconditioner_named(spec.preconditioner).column_vectors
    return Workspace(
        vectors, width=(2 + 2 * spec.has_mass) * width, dense=100 * width**2, summed=18 * width**2
    )


DESCRIPTOR = SolverDescriptor("lobpcg", lobpcg, LobpcgSpec, _workspace, symmetric=True, shift=_SHIFT)
