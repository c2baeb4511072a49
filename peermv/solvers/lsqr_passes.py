"""LSQR's passes over vectors, each as one loop and with NumPy. All of its factors are real."""

from collections.abc import Awaitable, Callable, Sequence

import numpy as np

from peermv.arrays import Array
from peermv.linalg import Operator
from peermv.solvers.passes import Pass, Sums, as_real, fused


async def bind_columns(
    A: Operator, one: Pass, active: Array, blocks: Sequence[Array], *diagonals: Array
) -> Callable[..., Awaitable[Array]]:
    """A pass on each vector of `blocks` while it is `active`. Factors and sums have an entry for each."""
    if np.iscomplexobj(blocks[0]):
        diagonals = tuple(diagonal.repeat(2) for diagonal in diagonals)
    bound = [await one.bind(A, *map(as_real, vectors), *diagonals) for vectors in zip(*blocks, strict=True)]

    async def run(*factors: Array) -> Array:
        found = {at: await bound[at](*(each[at] for each in factors)) for at in active.nonzero()[0].tolist()}
        nothing = (0.0,) * len(next(iter(found.values())))
        return np.array([found.get(at, nothing) for at in range(len(bound))]).T

    return run


@fused
def _combine_loop(of_other: float, of_own: float, other: Array, own: Array) -> Sums:
    square = 0.0
    for i in range(len(own)):
        own[i] = entry = of_other * other[i] + of_own * own[i]
        square += entry * entry
    return (square,)


def _combine(of_other: float, of_own: float, other: Array, own: Array) -> Sums:
    own *= of_own
    own += of_other * other
    return (own.dot(own),)


@fused
def _advance_loop(
    of_p: float,
    of_w: float,
    step: float,
    of_product: float,
    of_v: float,
    x: Array,
    w: Array,
    v: Array,
    p: Array,
    product: Array,
    scales: Array,
    weights: Array,
) -> Sums:
    square = weighted = 0.0
    for i in range(len(x)):
        w[i] = direction = of_p * p[i] + of_w * w[i]
        x[i] += step * direction
        v[i] = entry = of_product * (scales[i] * product[i]) + of_v * v[i]
        p[i] = scales[i] * entry
        square += entry * entry
        weighted += (weights[i] * entry) ** 2
    return square, weighted


def _advance(of_p: float, of_w: float, step: float, of_product: float, of_v: float, *vectors: Array) -> Sums:
    x, w, v, p, product, scales, weights = vectors
    w *= of_w
    w += of_p * p
    x += step * w
    (square,) = _combine(of_product, of_v, scales * product, v)
    np.multiply(scales, v, out=p)
    weighted = weights * v
    return square, weighted.dot(weighted)


COMBINE = Pass(_combine_loop, _combine, scalars=2, streams=3)
ADVANCE = Pass(_advance_loop, _advance, scalars=5, streams=11)
