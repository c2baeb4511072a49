"""Two-level Schwarz: each peer factors its rows with an overlap, and all solve one small coarse problem."""

import math
from dataclasses import replace

import numpy as np

from peermv.arrays import Array, Csr
from peermv.kernels.blocks import csr_bytes, row_of_each_entry
from peermv.kernels.cost import product_seconds
from peermv.linalg import LocalOperator
from peermv.preconditioners import block
from peermv.preconditioners.amg.tentative import Modes, finest_modes
from peermv.preconditioners.descriptor import (
    Demands,
    Forecast,
    FragmentShape,
    Preconditioner,
    PreconditionerDescriptor,
    PreconditionerError,
    PreconditionerRoomError,
)
from peermv.preconditioners.factors import Factors
from peermv.preconditioners.schwarz.coarse import coarse_problem, smoothed
from peermv.preconditioners.schwarz.drift import has_drifted, imprint_of
from peermv.preconditioners.schwarz.patches import patches_of, pieces_of
from peermv.preconditioners.schwarz.subdomain import DEEPEST_OVERLAP, Borrowing, overlapped, peer_rows
from peermv.preconditioners.schwarz.trial import TRIAL_VECTORS, residuals_left
from peermv.preconditioners.schwarz.two_level import Schwarz

_COARSE_ROWS, _COARSE_ROWS_A_PEER, _MOST_COARSE_ROWS = 2000, 28, 4000
_SMALLEST_PATCH = 16  # rows for each mode
_HIGHEST_DEGREE = 6
_DEGREE_A_WIDTH = 0.7
_MOST_GROWTH = 2.1  # the overlap's entries over the peer's own
_FREE_OVERLAP = 20_000  # entries
_BYTES_AN_ENTRY = 120  # of the peer's rows and of its overlap, before they are factored
_FACTORED_GROWTH = 8  # of those bytes, while they are factored exactly
_SINGULAR_SHIFT = 1e-8
_CLEAR_HARM = 2  # on the squared residual of a trial; a coarse problem that ties with none wins later
_MOST_FETCHES = 100
_PATCHING_PRODUCTS = 450  # that take as long as finding the patches
_FEWEST_ITERATIONS, _ITERATIONS_A_COUPLING = 15, 45
_ITERATIONS_BESIDES = 8  # those that cross a patch
_SHARE_A_COUPLING = 0.5  # of the iterations of Jacobi; measured on meshes, where it comes to 10 to 40


async def build(A: LocalOperator, demands: Demands) -> Preconditioner:
    communicator, processor, height = A.communicator, A.processor, len(A.row_map)
    nnz = sum(part.fragment.matrix.nnz for part in A.parts)
    entry_bytes, product_s = _BYTES_AN_ENTRY * (1 + (A.dtype.kind == "c")), product_seconds(height, nnz)
    if entry_bytes * (nnz + height) > demands.room_bytes:
        raise PreconditionerRoomError("Schwarz's subdomains don't fit in a peer's --memory")
    rows, sizes, diagonal = await processor.run_slow(25 * product_s, _rows_and_sizes, A)
    imprint, kept = await processor.run(10 * product_s, imprint_of, rows, sizes), None
    earlier = demands.earlier if isinstance(demands.earlier, Schwarz) else None
    if earlier and earlier.coarse and not await has_drifted(A, imprint, earlier.imprint):
        imprint, kept = earlier.imprint, earlier.coarse
        P, crossing, kinds = kept.space, 0, 0
    else:
        modes = await finest_modes(A, demands.modes) or Modes(np.ones((height, 1)), np.arange(height))
        coarse_rows = min(max(_COARSE_ROWS, _COARSE_ROWS_A_PEER * communicator.size), _MOST_COARSE_ROWS)
        P, crossing = await processor.run_slow(
            5e-3 + _PATCHING_PRODUCTS * product_s, _coarse_space, rows, sizes, modes, coarse_rows / A.shape[0]
        )
        kinds = modes.vectors.shape[1]

    halo = Borrowing.of_halo(A)
    # With little room, exact factors gain more than an overlap does.
    entries_in_room = demands.room_bytes / entry_bytes
    spare_entries = max(entries_in_room / _FACTORED_GROWTH - nnz, entries_in_room / _FACTORED_GROWTH**2)
    allowance = min(max(_MOST_GROWTH * nnz, _FREE_OVERLAP), spare_entries)
    own = [
        communicator.rank,
        P.shape[1],
        crossing,
        rows.nnz,
        allowance / max(halo.count, 1),
        demands.room_bytes,
    ]
    joining = communicator.start_joining(np.array(own, float))
    halo_ids = await halo.entries(A.row_map.ids)
    table = (await joining).reshape(-1, len(own))
    _, widths, crossings, entries, entries_a_ghost, rooms = table[np.argsort(table[:, 0])].T

    subdomain, overlap = await overlapped(A, rows, halo_ids, entries_a_ghost)
    room_bytes = demands.room_bytes - csr_bytes(rows) - csr_bytes(P) - csr_bytes(subdomain)
    factors = await processor.run_slow(
        0.0, _factored, subdomain, replace(demands, room_bytes=0.8 * room_bytes), processor.may_compile
    )
    await processor.run(factors.build_cost_s, lambda: None)  # only now is its cost known
    room_bytes += csr_bytes(subdomain) - factors.nbytes
    del subdomain

    M = one_level = Schwarz(A, overlap, factors, None, demands.symmetric)
    coarse, size = None, kept.size if kept else int(widths.sum())
    left = replace(demands, room_bytes=room_bytes - TRIAL_VECTORS * height * demands.dtype.itemsize)
    if size and not kept:
        P = Csr((P.data, P.indices + int(widths[: communicator.rank].sum()), P.indptr), shape=(height, size))
        patch_width = entries.sum() / max(crossings.sum(), 1)
        degree = min(round(_DEGREE_A_WIDTH * patch_width), _HIGHEST_DEGREE)
        P = await smoothed(A, rows, diagonal, P, degree, kinds, left.room_bytes)
    if size:
        coarse = await coarse_problem(A, rows, diagonal, P, overlap, left, rooms.min() / 4)
    if coarse is not None:
        M = Schwarz(A, overlap, factors, coarse, demands.symmetric)
        has_passed = kept is not None and not kept.is_definite
        if not coarse.is_definite and not has_passed:
            with_it, without = await residuals_left(A, [M, one_level], demands.dtype)
            M = M if with_it < _CLEAR_HARM * without else one_level

    fetch_bytes = (overlap.count + size + 1) * demands.dtype.itemsize
    affordable = (room_bytes + factors.nbytes - M.nbytes) / 2 / fetch_bytes
    joining = communicator.start_joining(np.array([min(affordable, _MOST_FETCHES), overlap.count], float))
    fetches, borrowed = (await joining).reshape(-1, 2).T
    M.kept_fetches = 0 if demands.symmetric else max(0, int(fetches.min()))
    M.nbytes += M.kept_fetches * fetch_bytes + imprint.nbytes
    M.described, M.imprint = {"overlap_rows": int(borrowed.sum())}, imprint
    return M


def _rows_and_sizes(A: LocalOperator) -> tuple[Csr, Array, Array]:
    rows = peer_rows(A)
    sizes = abs(rows).sum(axis=1)
    return (
        rows,
        sizes,
        sizes * np.exp(1j * np.angle(rows.diagonal()))
        if rows.dtype.kind == "c"
        else sizes * np.sign(rows.diagonal()),
    )


def _coarse_space(rows: Csr, sizes: Array, modes: Modes, coarse_share: float) -> tuple[Csr, int]:
    """The peer's pieces of the modes, and how many of its entries lead out of their patch."""
    height, kinds = modes.vectors.shape
    count = math.ceil(height * min(coarse_share, 1 / _SMALLEST_PATCH) / kinds)
    patch = patches_of(Csr(rows[:, :height]), sizes, modes.nodes, count)
    of_column = np.concatenate([patch, np.full(rows.shape[1] - height, -1)])
    crossing = np.count_nonzero(patch[row_of_each_entry(rows)] != of_column[rows.indices])
    return pieces_of(modes.vectors, patch), int(crossing)


def _factored(subdomain: Csr, demands: Demands, may_compile: bool) -> Factors:
    """A subdomain that holds a whole part of a Neumann problem is singular, and a nearby one serves."""
    try:
        factors = block.factor(subdomain, demands.symmetric, demands.room_bytes, may_compile)
    except PreconditionerError:
        nearby = block.shifted(subdomain, _SINGULAR_SHIFT)
        factors = block.factor(nearby, demands.symmetric, demands.room_bytes, may_compile)
    factors.prepare(demands.dtype)
    return factors


def forecast(shape: FragmentShape) -> Forecast:
    growth = 1 + min(_MOST_GROWTH, DEEPEST_OVERLAP * shape.coupling)
    local = block.forecast(replace(shape, rows=round(growth * shape.rows), nnz=round(growth * shape.nnz)))
    coarse = block.forecast(FragmentShape(_COARSE_ROWS, 25 * _COARSE_ROWS, shape.words))
    # The overlap's rows of A and of A P travel, and each peer gets all terms of the coarse matrix.
    entry_bytes, coarse_terms = 8 * (1 + shape.words), 4 * _COARSE_ROWS * shape.nnz / max(shape.rows, 1)
    # The coarse problem leaves at most what Jacobi would have to do on a mesh as wide as one patch.
    patch_width = shape.diameter ** (1 - math.log(_COARSE_ROWS, max(shape.matrix_rows, _COARSE_ROWS)))
    product_s = product_seconds(shape.rows, shape.nnz, round(8 * shape.words))
    return Forecast(
        build_s=local.build_s + coarse.build_s + 0.02 + (_PATCHING_PRODUCTS + 400) * product_s,
        apply_s=local.apply_s + coarse.apply_s + 5 * product_s,
        start_s=local.start_s,
        build_delays=16,
        build_bytes=entry_bytes * 2 * (growth - 1) * shape.nnz,
        build_joined_bytes=entry_bytes * coarse_terms,
        apply_bytes=8 * shape.words * (growth - 1) * shape.rows,
        apply_joined_bytes=8 * shape.words * growth * _COARSE_ROWS,
        most_iterations=min(
            _FEWEST_ITERATIONS + _ITERATIONS_A_COUPLING * shape.coupling,
            _ITERATIONS_BESIDES + 2 * patch_width,
        ),
        iteration_share=min(0.5, _SHARE_A_COUPLING * shape.coupling),
    )


DESCRIPTOR = PreconditionerDescriptor(
    "schwarz",
    build,
    forecast,
    solvers=("gmres",),
    takes_modes=True,
    fetches=True,
    column_vectors=4,
    automatic=True,
)
