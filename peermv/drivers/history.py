"""What earlier solves have found out about a matrix, for as long as its values stay."""

from dataclasses import dataclass, field

from peermv.coordinator.run_order import Flipping
from peermv.drivers.matched_rows import MatchedRows, matched_rows
from peermv.matrices.flipped_rows import Flip
from peermv.matrices.summary import MatrixSummary
from peermv.planning.attempts import Attempt


@dataclass(frozen=True)
class FlippedMatrix:
    """The transpose or the adjoint, whose solves have a history of their own."""

    summary: MatrixSummary
    flipping: Flipping
    history: "SolveHistory"


@dataclass
class SolveHistory:
    """Of one job."""

    worked: Attempt | None = None  # what `auto` last came to; the peers still hold its preconditioner
    columns: int = 0  # of all its solves
    flipped: dict[Flip, FlippedMatrix | None] = field(default_factory=dict)  # None if it is the matrix itself
    _matched: MatchedRows | None = None
    _is_matched: bool = False

    def matched_rows(self, summary: MatrixSummary) -> MatchedRows | None:
        if not self._is_matched:
            self._matched, self._is_matched = matched_rows(summary), True
        return self._matched
