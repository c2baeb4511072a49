"""Building the levels, one from another, until one is small enough to invert."""

from dataclasses import dataclass

import numpy as np

from peermv.arrays import Array
from peermv.linalg.rank_matrix import RankMatrix
from peermv.linalg.sparse_rows import SparseRows
from peermv.preconditioners.amg.coarsening import Coarsening, coarsen, next_span
from peermv.preconditioners.amg.cycle import NULL_SHARE, DenseLevel, ElsewhereLevel, Level, SmoothedLevel
from peermv.preconditioners.amg.smoother import Splitting
from peermv.preconditioners.amg.tentative import Modes, Tentative, of_constants, of_modes
from peermv.preconditioners.amg.upwinding import upwind
from peermv.preconditioners.descriptor import Demands, PreconditionerError

DENSE_ROWS = 120
STRENGTH = 0.25
_MOST_COMPLEXITY = 6  # the entries of all levels over the finest's
_KEPT_UP_TO = 0.15  # of the rows' change since they were coarsened, as `Splitting.change_from` measures it


@dataclass(frozen=True)
class _Smoothing:
    """What a level's matrix gives before it is coarsened."""

    splitting: Splitting
    weights: Array  # the finest level's diagonal, as it adds up in each of this level's unknowns
    scale: Array  # |D|^-½, for the ghosts too
    couplings: Array  # for each entry: negative if it couples
    mirrored: Array | None


class Hierarchy:
    """The levels, from the finest. All ranks build together while a level has rows on several."""

    def __init__(self, demands: Demands, most_entries: float) -> None:
        self.levels: list[Level] = []
        self.sizes: list[dict[str, int]] = []  # of each level; only rank 0 learns of them all
        self.drift = 0.0  # how much the values have changed since they were coarsened
        self._demands, self._most_entries = demands, most_entries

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
        is_like = not await A.communicator.start_sum(np.array(int(not drift <= _KEPT_UP_TO)))
        self.drift = drift if is_like else 0.0
        return is_like

    async def _smoothing(self, A: RankMatrix, weights: Array | None) -> _Smoothing:
        rows, is_real = A.rows, A.rows.values.dtype.kind == "f"
        mirrored = await A.mirrored_values() if is_real and not self._demands.symmetric else None

        def read() -> tuple[Array, Array, Array]:
            couplings = rows.values if is_real else -np.abs(rows.values)
            if mirrored is not None:
                upwind(*rows, mirrored, couplings := np.empty_like(mirrored))
            diagonal = A.diagonal()
            if not is_real:
                couplings[rows.columns == rows.row_of_each_entry()] = 0
            sizes = np.abs(diagonal)
            own_weights = np.where(sizes > 0, sizes, 1.0) if weights is None else weights
            # An empty row, or a whole component of a singular matrix, has nothing to smooth.
            is_null = sizes <= NULL_SHARE * own_weights
            diagonal[is_null] = own_weights[is_null]
            return diagonal, own_weights, couplings

        diagonal, weights, couplings = await A.processor.run_slow(A.seconds(1), read)
        scale = await A.with_ghosts(1 / np.sqrt(np.abs(diagonal)))
        splitting = await A.processor.run_slow(A.seconds(3), Splitting.of, rows, diagonal, scale)
        return _Smoothing(splitting, weights, scale, couplings, mirrored)

    async def _coarsening(
        self, A: RankMatrix, smoothing: _Smoothing, modes: Modes | None, span: int
    ) -> tuple[Coarsening, SparseRows, Modes | None]:
        def find() -> Tentative:
            if modes is not None:
                return of_modes(A.rows, modes, smoothing.scale)
            return of_constants(
                A.rows, smoothing.couplings, smoothing.scale, STRENGTH * 0.5 ** len(self.levels)
            )

        tentative = await A.processor.run_slow(A.seconds(4), find)
        counts = await A.communicator.gather(np.array(tentative.width))
        lumps = A.rows.values if A.rows.values.dtype.kind == "f" else smoothing.couplings
        span = next_span(counts, span, self.sizes[-1]["rows"])
        coarsening, P = await coarsen(A, tentative, counts, span, smoothing.scale, lumps, smoothing.mirrored)
        return coarsening, P, tentative.coarse_modes and await coarsening.moved_modes(tentative.coarse_modes)
