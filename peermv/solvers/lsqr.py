"""Least squares by LSQR (Paige and Saunders), for each column of a block.

It bidiagonalizes Â = [A; damp I] S, where the diagonal S scales the columns, alike or each to length 1:

    β u = Â v − α u        α v = Âᴴ u − β v

u and v are kept at their lengths β and α, so each sum travels during a product: two delays an iteration.
A column of b is done when ‖r‖ ≤ rtol ‖b‖, or when its r is orthogonal to A's columns: ‖D⁻¹ Aᴴ r‖ ≤ rtol ‖r‖,
with their lengths in D.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Annotated

import msgspec
import numpy as np

from peermv.arrays import EPSILON, Array
from peermv.kernels.cost import dense_seconds
from peermv.linalg import Operator
from peermv.linalg.vectors import zero_vectors
from peermv.solvers.descriptor import Iterations, Positive, SolverDescriptor, Spec, Tolerance, Workspace
from peermv.solvers.lsqr_passes import ADVANCE, COMBINE, bind_columns
from peermv.solvers.monitor import Monitor
from peermv.solvers.state import ANSWER, Lazy, State

_SCALARS = "scalars"


class LsqrSpec(Spec, frozen=True, kw_only=True):
    """The inputs are the block "b", and "weights": D⁻¹, or 0 for an empty column. x starts at zero."""

    b_norms: Annotated[tuple[Positive, ...], msgspec.Meta(min_length=1)]
    damp: Tolerance = 0.0
    scale: Positive | None = None  # of all columns. Without it, S is D⁻¹
    basis_size: Iterations = 0  # keep so many v, and make each new one orthogonal to them
    shape: tuple[Iterations, Iterations]


async def lsqr(
    A: Operator, state: State, *, b: Array, weights: Array, M: object, spec: LsqrSpec
) -> AsyncIterator[float]:
    monitor, width, damp = Monitor(state, spec), b.shape[1], spec.damp
    u, Ap = (zero_vectors(width, len(A.row_map), b.dtype) for _ in range(2))
    x, w, v, p, Ahu, u_damp = (zero_vectors(width, len(weights), b.dtype) for _ in range(6))  # p is S v
    S = weights.copy() if spec.scale is None else np.full(len(weights), spec.scale)
    active, ones = np.ones(width, bool), np.ones(width)
    update_u = await bind_columns(A, COMBINE, active, [Ap, u])
    update_u_damp = await bind_columns(A, COMBINE, active, [p, u_damp])
    add_damping = await bind_columns(A, COMBINE, active, [u_damp, Ahu])
    advance = await bind_columns(A, ADVANCE, active, [x, w, v, p, Ahu], S, _over(weights, S))
    basis = _Basis(A, spec.basis_size, v)

    async def times(product: Callable[[Array, Array], Awaitable[Array]], block: Array, out: Array) -> None:
        first, last = np.flatnonzero(active)[[0, -1]]
        columns = first if first == last else slice(first, last + 1)
        await product(block[columns].T, out[columns].T)

    async def next_beta(of_product: Array, of_u: Array) -> Array:
        squares = await update_u(of_product, of_u)
        if damp:
            squares += await update_u_damp(damp * of_product, of_u)
        pending = A.start_sum(squares[0])
        await times(A.multiply_adjoint, u, Ahu)
        if damp:
            await add_damping(damp * ones, ones)
        return np.sqrt(await pending)

    async def next_alpha(*factors: Array) -> Array:
        """Also the length of v with the weights of the test."""
        squares = await advance(*factors)
        if spec.basis_size:
            await basis.orthogonalize()
            squares = await advance(0 * ones, ones, 0 * ones, 0 * ones, ones)
        pending = A.start_sum(squares)
        await times(A.multiply, p, Ap)
        return np.sqrt(await pending)

    def judge() -> None:
        gradient = np.abs(phibar * rhobar)  # ‖Âᴴ r‖
        cosine = gradient * _over(weighted, alpha) / phibar
        errors = np.fmin(phibar / spec.b_norms, cosine)
        # Going on from there would only magnify rounding errors along null vectors.
        is_rounding = np.fmin(gradient / phibar, cosine * phibar / spec.b_norms) <= EPSILON * size
        active[(errors <= spec.rtol) | is_rounding] = False
        monitor.judge(float(errors[active].max() if active.any() else min(errors.max(), spec.rtol)))

    vectors = {ANSWER: x} if spec.basis_size else {ANSWER: x, "u": u, "w": w, "v": v}
    vectors |= {"u_damp": u_damp} if damp and not spec.basis_size else {}
    for name in vectors.keys() & state.keys():
        vectors[name][:] = state[name].T
    if _SCALARS in state:
        alpha, weighted, beta, phibar, rhobar, turn, size, active[:] = np.array(state[_SCALARS])
        np.multiply(v, S, out=p)
        await times(A.multiply, p, Ap)
    else:
        if ANSWER in state:
            p[:] = x
            await times(A.multiply, p, Ap)
        u[:] = b.T
        phibar = beta = await next_beta(-ones, ones)
        alpha, weighted = await next_alpha(0 * ones, ones, 0 * ones, _over(ones, beta), 0 * ones)
        rhobar, turn, size = alpha, 0 * ones, np.maximum(alpha, 1)
    state.replace_with({name: block.T for name, block in vectors.items()})
    if not spec.basis_size:
        state[_SCALARS] = Lazy(
            lambda: np.array([alpha, weighted, beta, phibar, rhobar, turn, size, active]).tolist()
        )

    judge()
    while monitor.goes_on():
        beta = await next_beta(1 / alpha, -alpha / beta)
        rho = np.sqrt(rhobar * rhobar + beta * beta)
        cos, sin = rhobar / rho, beta / rho
        # w = S v − (θ ÷ ρ) w and x += (φ ÷ ρ) w, and then the next v
        alpha, weighted = await next_alpha(
            1 / alpha, -turn, cos * phibar / rho, _over(ones, beta), -beta / alpha
        )
        phibar, rhobar, turn = sin * phibar, -cos * alpha, sin * alpha / rho
        size = np.fmax(size, alpha + beta)  # about ‖Â‖
        judge()
        yield state.residual
    state.replace_with({ANSWER: x.T})


def _over(values: Array, lengths: Array) -> Array:
    """A length of zero ends a column, whose last step must still be finite."""
    return np.where(lengths == 0, 0.0, values / lengths)


class _Basis:
    """The earlier v of each column. With them, the iteration ends after as many steps as A has rank."""

    def __init__(self, A: Operator, capacity: int, v: Array) -> None:
        self._A, self._v, self._count = A, v, 0
        self._vectors = np.zeros((len(v), capacity, v.shape[1]), v.dtype)
        self._squares = np.zeros((len(v), capacity, 1))

    async def orthogonalize(self) -> None:
        A, v, count = self._A, self._v, self._count % self._vectors.shape[1]
        kept, cost_s = self._vectors[:, : count + 1], dense_seconds(v.size, count, 1, v.itemsize)
        kept[:, count] = v
        products = await A.start_sum(await A.processor.run(cost_s, np.matmul, kept, v.conj()[..., None]))
        shares = _over(products[:, :count].conj(), self._squares[:, :count])
        v -= (await A.processor.run(cost_s, np.matmul, shares.mT, kept[:, :count]))[:, 0]
        kept[:, count] = v
        self._squares[:, count] = products[:, count].real - (shares * products[:, :count]).real.sum(axis=1)
        self._count += 1


def _workspace(spec: LsqrSpec) -> Workspace:
    """The solver's vectors, its inputs, and two checkpoints. Some peers hold more of x than their share."""
    width, longest = len(spec.b_norms), max(*spec.shape, 1)
    rows, columns = (min(1.0, 2 * length / longest) for length in spec.shape)
    vectors = 5 * width * rows + ((14 + spec.basis_size) * width + 7) * columns
    return Workspace(int(vectors) + 1, width, summed=width * (spec.basis_size + 2))


DESCRIPTOR = SolverDescriptor("lsqr", lsqr, LsqrSpec, _workspace)
