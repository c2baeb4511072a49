"""What earlier solves have found out about a matrix, for as long as its values stay."""

from dataclasses import dataclass

from peermv.drivers.matched_rows import MatchedRows, matched_rows
from peermv.matrices.summary import MatrixSummary
from peermv.planning.attempts import Attempt


@dataclass
class SolveHistory:
    """Of one job."""

    worked: Attempt | None = None  # what `auto` last came to; the peers still hold its preconditioner
    columns: int = 0  # of all its solves
    _matched: MatchedRows | None = None
    _is_matched: bool = False

    def matched_rows(self, summary: MatrixSummary) -> MatchedRows | None:
        if not self._is_matched:
            self._matched, self._is_matched = matched_rows(summary), True
        return self._matched
