"""The coarse problem Pᴴ A P, which every peer solves for itself. P holds smoothed pieces of the modes."""

import math
from dataclasses import dataclass

import numpy as np
import scipy.sparse

from peermv.arrays import Array, Csr
from peermv.kernels.blocks import csr_bytes
from peermv.kernels.cost import product_seconds
from peermv.linalg import LocalOperator
from peermv.preconditioners.block import factor
from peermv.preconditioners.descriptor import Demands, PreconditionerError
from peermv.preconditioners.factors import Factors
from peermv.preconditioners.schwarz.subdomain import Borrowing

_MOST_TERMS = 1_500_000  # of the coarse matrix, which all reach every peer
_BYTES_A_TERM = 100
_BYTES_AN_ENTRY = 80  # of P or A P, while they are made
_WIDEST_ROWS = 16  # of P on average, for each mode
_SHIFT = 1e-11  # of the rows' magnitudes; it makes a Neumann problem's coarse matrix regular
_ASYMMETRY = 1e-9
_MULTIPLICATION_S = 8e-9  # in a product of two sparse matrices


@dataclass(frozen=True)
class CoarseProblem:
    """One peer's rows of P, with only the `columns` that they touch, and the factors."""

    size: int
    prolongator: Csr
    restrictor: Csr
    columns: Array
    everyones_columns: Array  # in the order in which the peers' vectors are joined
    factors: Factors
    is_definite: bool
    image: Csr | None  # A P, on the peer's rows and its overlap; the symmetric form doesn't need it

    @property
    def space(self) -> Csr:
        """The peer's rows of P, with all its columns."""
        own = self.prolongator
        return Csr((own.data, self.columns[own.indices], own.indptr), shape=(own.shape[0], self.size))

    @property
    def _matrices(self) -> list[Csr]:
        return [one for one in (self.prolongator, self.restrictor, self.image) if one is not None]

    @property
    def nbytes(self) -> int:
        return sum(map(csr_bytes, self._matrices)) + self.everyones_columns.nbytes + self.factors.nbytes

    @property
    def cost_s(self) -> float:
        products = (product_seconds(one.shape[0], one.nnz, one.dtype.itemsize) for one in self._matrices)
        return self.factors.cost_s + sum(products)

    def restricted(self, joined: Array) -> Array:
        """Pᴴ r, from what each peer's `restrictor` made of its part of r."""
        total = np.zeros((self.size, *joined.shape[1:]), joined.dtype)
        np.add.at(total, self.everyones_columns, joined)
        return total


async def smoothed(
    A: LocalOperator, rows: Csr, diagonal: Array, P: Csr, degree: int, kinds: int, room_bytes: float
) -> Csr:
    """P times the polynomial in D⁻¹ A that lowers its energy most (Vaněk and Brezina), an exchange a degree.

    `diagonal` is at least each row's magnitude. A peer whose rows would grow too long keeps them.
    """
    widest = min(_WIDEST_ROWS * kinds, _entries_within(room_bytes, rows) / 2 / rows.shape[0])
    halo, inverse = Borrowing.of_halo(A), np.divide(1, diagonal, np.zeros_like(diagonal), where=diagonal != 0)

    def step(P: Csr, extended: Csr, root: float) -> Csr:
        if _multiplications(rows, extended) > 4 * widest * rows.shape[0] * max(
            1, rows.nnz / rows.shape[0] / 8
        ):
            return P
        wider = Csr(P - scipy.sparse.diags_array(inverse / root) @ (rows @ extended))
        return wider if wider.nnz <= widest * rows.shape[0] else P

    for number in range(degree, 0, -1):
        extended = await halo.stacked_rows(P)
        root = math.sin(math.pi * number / (2 * degree + 1)) ** 2
        P = await A.processor.run_slow(_product_s(rows, extended), step, P, extended, root)
    return P


async def coarse_problem(
    A: LocalOperator,
    rows: Csr,
    diagonal: Array,
    P: Csr,
    overlap: Borrowing,
    demands: Demands,
    least_room_bytes: float,
) -> CoarseProblem | None:
    """None, on all peers, if it is too dense, is singular or doesn't fit in `demands.room_bytes`."""
    communicator, processor, size = A.communicator, A.processor, P.shape[1]
    most_entries = _entries_within(demands.room_bytes, rows)
    extended = await Borrowing.of_halo(A).stacked_rows(P)

    def galerkin() -> tuple[Csr, Csr] | None:
        if _multiplications(rows, extended) > most_entries * max(1, rows.nnz / rows.shape[0] / 2):
            return None
        image = Csr(rows @ extended)
        return image, Csr(P.conj().T @ (image + scipy.sparse.diags_array(_SHIFT * diagonal) @ P))

    cost_s = _product_s(rows, extended) + 2 * _MULTIPLICATION_S * P.nnz**2 / rows.shape[0]
    products = await processor.run_slow(cost_s, galerkin)
    count = await A.sum(math.inf if products is None else float(products[1].nnz))
    if products is None or count > min(_MOST_TERMS, least_room_bytes / _BYTES_A_TERM):
        return None
    terms, columns = products[1].tocoo(), np.unique(P.indices).astype(np.int32)
    places = (terms.row.astype(np.int64) * size + terms.col).astype(np.min_scalar_type(size * size))
    joinings = [communicator.start_joining(one) for one in (places, terms.data, columns)]
    image = None if demands.symmetric else await overlap.stacked_rows(products[0])
    places, values, everyones_columns = [await processor.waiting("wait for a sum", one) for one in joinings]

    def factored() -> tuple[Factors | None, bool]:
        matrix = Csr((values, np.divmod(places.astype(np.int64), size)), shape=(size, size))
        is_hermitian = abs(matrix - matrix.conj().T).max() <= _ASYMMETRY * abs(matrix).max()
        for definite in [True] * int(is_hermitian or demands.symmetric) + [False] * (not demands.symmetric):
            try:
                factors = factor(matrix, definite, demands.room_bytes / 2, processor.may_compile)
            except PreconditionerError:
                continue
            factors.prepare(demands.dtype)
            return factors, definite
        return None, False

    factors, is_definite = await processor.run_slow(40 * product_seconds(size, len(values)), factored)
    await processor.run(factors.build_cost_s if factors else 0.0, lambda: None)  # only now is its cost known
    failures, indefinite = await A.sum([factors is None, not is_definite])
    if factors is None or failures:
        return None
    own = Csr(P[:, columns])
    return CoarseProblem(
        size, own, Csr(own.conj().T), columns, everyones_columns, factors, not indefinite, image
    )


def _entries_within(room_bytes: float, rows: Csr) -> float:
    entries: float = room_bytes / (_BYTES_AN_ENTRY * rows.dtype.itemsize / 8)
    return entries


def _multiplications(left: Csr, right: Csr) -> int:
    return int(np.diff(right.indptr)[left.indices].sum())


def _product_s(left: Csr, right: Csr) -> float:
    return 500e-6 + _MULTIPLICATION_S * left.nnz * (1 + right.nnz / right.shape[0])
