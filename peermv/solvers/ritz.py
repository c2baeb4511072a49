"""The small, dense side of an eigenproblem: which combinations of a basis to keep."""

from typing import Annotated, Literal, TypeAlias

import msgspec
import numpy as np

from peermv.arrays import Array
from peermv.solvers.descriptor import Positive, Seed, Spec

Which: TypeAlias = Literal["largest", "smallest", "magnitude"]
MAX_EIGENPAIRS = 128
VALUES = "values"  # the names of an eigenproblem's results in a state
VECTORS = "vectors"

_DEPENDENT = 1e-9  # an eigenvalue of the normalized Gram matrix
_TIE = 1e-9
_BLURRED = 1e-4  # of the greatest magnitude; values below it are found again without the greater ones


class EigenSpec(Spec, frozen=True, kw_only=True):
    """What both eigensolvers are told. A state without vectors starts from random ones."""

    count: Annotated[int, msgspec.Meta(ge=1, le=MAX_EIGENPAIRS)]
    which: Which
    matrix_norm: Positive
    is_complex: bool = False
    seed: Seed = 0


def merits(values: Array, which: Which) -> Array:
    """The greater, the more wanted."""
    merit: Array = np.abs(values) if which == "magnitude" else values.real * (1 if which == "largest" else -1)
    return merit


def ranked(values: Array, which: Which) -> Array:
    """The positions of `values`, the most wanted first."""
    return np.argsort(-scores(values, which), kind="stable")


def scores(values: Array, which: Which) -> Array:
    """The merits, with their ties broken.

    Of two equal in magnitude the positive one leads, of two equal in real part the greater in magnitude,
    and of a conjugate pair the one above the real axis.
    """
    bonus = (
        values.real + 1e-3 * values.imag if which == "magnitude" else np.abs(values.imag) + 1e-3 * values.imag
    )
    return np.asarray(merits(values, which) + _TIE * bonus)


def rayleigh_ritz(
    gram: Array, projected: Array, width: int, moving: Array, count: int, which: Which
) -> tuple[Array, Array]:
    """The next block of LOBPCG from a basis S, given SᴴS and SᴴAS. The present block is S's first `width`.

    Returns its values, ascending, and orthonormal combinations of S as rows: the block, and then the steps
    that led to it from the present vectors numbered in `moving`.
    """
    orthonormal = _orthonormal_combinations(gram, width)
    values, vectors = _ritz_pairs(projected, orthonormal)
    chosen = _choose(values, width, count, which)
    others = np.delete(vectors, chosen, axis=1)
    steps, _ = np.linalg.qr(others.conj().T @ gram[:, moving])
    return values[chosen], np.hstack([vectors[:, chosen], others @ steps]).T


def _ritz_pairs(projected: Array, orthonormal: Array) -> tuple[Array, Array]:
    """Ascending values and their combinations. LAPACK alone blurs all by ε times the greatest."""
    values, rotation = np.linalg.eigh(orthonormal.conj().T @ projected @ orthonormal)
    vectors = orthonormal @ rotation
    small = np.abs(values) < _BLURRED * np.abs(values).max()
    if small.any():
        great, rest = vectors[:, ~small], vectors[:, small]
        for _ in range(2):
            rest -= great @ (great.conj().T @ (projected @ rest) / values[~small, None])
        values[small], vectors[:, small] = _ritz_pairs(projected, rest)
    order = np.argsort(values, kind="stable")
    return values[order], vectors[:, order]


def _orthonormal_combinations(gram: Array, width: int) -> Array:
    """Columns C with Cᴴ G C = I. They span the block whole, and the rest as far as it is independent."""
    norms = np.sqrt(gram.diagonal().real)
    unit = np.diag(1 / np.where(norms > 0, norms, 1.0))
    weights, directions = np.linalg.eigh(unit[:width] @ gram @ unit[:, :width])
    block = unit[:, :width] @ directions / np.sqrt(np.maximum(weights, 1e-16))
    rest = unit[:, width:] - block @ (block.conj().T @ gram @ unit[:, width:])
    weights, directions = np.linalg.eigh(rest.conj().T @ gram @ rest)
    kept = weights > _DEPENDENT
    return np.hstack([block, rest @ directions[:, kept] / np.sqrt(weights[kept])])


def _choose(values: Array, width: int, count: int, which: Which) -> Array:
    order = ranked(values, which)
    if which == "magnitude" and len(values) > width:
        # The next candidate from each end stays in the block, or a greater value there would never be found.
        rest = order[count:]
        at_an_end = (rest == rest.min()) | (rest == rest.max())
        order = np.concatenate([order[:count], rest[at_an_end], rest[~at_an_end]])
    return np.sort(order[:width])
