"""Building the levels, one from another, until one is small enough to invert."""

from dataclasses import dataclass

import numpy as np

from peermv.arrays import Array
from peermv.linalg.rank_matrix import RankMatrix
from peermv.linalg.sparse_rows import SparseRows
from peermv.preconditioners.amg.coarsening import Coarsening, coarsen, next_span
from peermv.preconditioners.amg.cycle import NULL_SHARE, DenseLevel, ElsewhereLevel, Level, SmoothedLevel
from peermv.preconditioners.amg.phases import is_nearly_real
from peermv.preconditioners.amg.smoother import Splitting
from peermv.preconditioners.amg.tentative import Modes, Tentative, of_constants, of_modes
from peermv.preconditioners.amg.upwinding import upwind
from peermv.preconditioners.descriptor import Demands, PreconditionerError

DENSE_ROWS = 120
STRENGTH = 0.25
_MOST_COMPLEXITY = 6  # the entries of all levels over the finest's
# Of the rows' change since they were coarsened, as `Splitting.change_from` measures it.
_KEPT_UP_TO = 0.15  # in the mean
_GROSS_CHANGE, _FEW_ROWS = 0.5, 4  # each such row may cost an iteration or more


@dataclass(frozen=True)
class _Smoothing:
    """What a level's matrix gives before it is coarsened."""

    splitting: Splitting
    weights: Array  # the finest level's diagonal, as it adds up in each of this level's unknowns
    scale: Array  # |D|^-½, for the ghosts too
    couplings: Array  # for each entry: negative if it couples
    lumps: Array  # for each entry: what it adds to the diagonal if it is weak
    mirrored: Array | None  # the entries of Aᴴ


class Hierarchy:
    """The levels, from the finest. All ranks build together while a level has rows on several."""

    def __init__(self, demands: Demands, most_entries: float) -> None:
        self.levels: list[Level] = []
        self.sizes: list[dict[str, int]] = []  # of each level; only rank 0 learns of them all
        self.drift: Array | float = 0.0  # how much each row has changed since it was coarsened
        self._demands, self._most_entries = demands, most_entries
        self._is_upwinded = False

    async def build(self, A: RankMatrix, modes: Modes | None, earlier: "Hierarchy | None") -> None:
        """The coarsenings of an `earlier` one are kept if its values were much like these."""
        weights, span, self.dtype = None, 1, A.rows.values.dtype
        while not (span >= A.communicator.size > 1 and A.communicator.rank):
            A = A.by_itself() if span >= A.communicator.size else A
            await self._count(A)
            if A.communicator.size == 1 and A.height <= DENSE_ROWS:
                self.levels.append(await A.processor.run_slow(A.height**3 * 2e-9, DenseLevel, A, weights))
                return
            smoothing = await self._smoothing(A, weights)
            if earlier and not self.levels and not await self._is_like(earlier, A, smoothing.splitting):
                earlier = None
            if earlier and isinstance(kept := earlier.levels[len(self.levels)], SmoothedLevel):
                coarsening, P = kept.coarsening, None
            else:
                coarsening, P, modes = await self._coarsening(A, smoothing, modes, span)
            self.levels.append(SmoothedLevel(A, smoothing.splitting, coarsening, self._demands.dtype))
            weights, span = await coarsening.coarse_weights(A, smoothing.weights), coarsening.span
            del smoothing
            A = await coarsening.coarse_matrix(A, self._most_entries, P)
            del P
        self.levels.append(ElsewhereLevel())

    async def _count(self, A: RankMatrix) -> None:
        own = np.array([A.height, len(A.rows.values), A.height > 0])
        rows, nnz, peers = (await A.communicator.start_sum(own)).tolist()
        self.sizes.append({"rows": rows, "nnz": nnz, "peers": peers})
        if sum(size["nnz"] for size in self.sizes) > _MOST_COMPLEXITY * self.sizes[0]["nnz"] + DENSE_ROWS**2:
            raise PreconditionerError(
                "The coarse levels of multigrid fill in, since the matrix isn't like a mesh's"
            )

    async def _is_like(self, earlier: "Hierarchy", A: RankMatrix, splitting: Splitting) -> bool:
        finest = earlier.levels[0]
        assert isinstance(finest, SmoothedLevel)
        drift = earlier.drift + await A.processor.run(A.seconds(2), splitting.change_from, finest.splitting)
        own = [not drift.sum() <= _KEPT_UP_TO * A.height, np.count_nonzero(drift > _GROSS_CHANGE)]
        drifted_ranks, gross_rows = await A.communicator.start_sum(np.array(own))
        is_like = bool(not drifted_ranks and gross_rows <= _FEW_ROWS)
        self.drift = drift if is_like else 0.0
        return is_like

    async def _smoothing(self, A: RankMatrix, weights: Array | None) -> _Smoothing:
        # Coarse levels need upwinding most, though an imaginary diagonal has added up in them.
        rows, has_signs = A.rows, self._is_upwinded or await is_nearly_real(A)
        self._is_upwinded = has_signs and not self._demands.symmetric
        mirrored = await A.mirrored_values() if self._is_upwinded else None
        mirrored = None if mirrored is None else mirrored.conj()

        def read() -> tuple[Array, Array, Array, Array]:
            upwinded = None if mirrored is None else upwind(rows, mirrored)
            lumps = np.ascontiguousarray(rows.values.real) if has_signs else -np.abs(rows.values)
            if not has_signs:
                lumps[rows.columns == rows.row_of_each_entry()] = 0
            diagonal = A.diagonal()
            sizes = np.abs(diagonal)
            own_weights = np.where(sizes > 0, sizes, 1.0) if weights is None else weights
            # An empty row, or a whole component of a singular matrix, has nothing to smooth.
            is_null = sizes <= NULL_SHARE * own_weights
            diagonal[is_null] = own_weights[is_null]
            return diagonal, own_weights, lumps if upwinded is None else upwinded, lumps

        diagonal, weights, couplings, lumps = await A.processor.run_slow(A.seconds(1), read)
        scale = await A.with_ghosts(1 / np.sqrt(np.abs(diagonal)))
        splitting = await A.processor.run_slow(A.seconds(3), Splitting.of, rows, diagonal, scale)
        return _Smoothing(splitting, weights, scale, couplings, lumps, mirrored)

    async def _coarsening(
        self, A: RankMatrix, smoothing: _Smoothing, modes: Modes | None, span: int
    ) -> tuple[Coarsening, SparseRows, Modes | None]:
        def find() -> Tentative:
            if modes is not None:
                return of_modes(A.rows, modes, smoothing.scale)
            threshold = STRENGTH * 0.5 ** len(self.levels)
            return of_constants(A.rows, smoothing.couplings, smoothing.mirrored, smoothing.scale, threshold)

        tentative = await A.processor.run_slow(A.seconds(4), find)
        counts = await A.communicator.gather(np.array(tentative.width))
        span = next_span(counts, span, self.sizes[-1]["rows"])
        coarsening, P = await coarsen(
            A, tentative, counts, span, smoothing.scale, smoothing.lumps, smoothing.mirrored
        )
        return coarsening, P, tentative.coarse_modes and await coarsening.moved_modes(tentative.coarse_modes)
