"""Why an iteration ends, and the rules of stopping that all of them share."""

import math

from peermv.solvers.specs import Eigenproblem, Linear, PageRank

CONVERGED = "converged"
MAXITER = "maxiter"
STAGNATION = "stagnation"
DIVERGENCE = "divergence"
BREAKDOWN = "breakdown"
INDEFINITE = "indefinite"
NOT_FINITE = "not finite"


class Progress:
    """The public face of a solver. Residuals come from sums, so every holder ends at the same iteration."""

    def __init__(self, spec: Linear | Eigenproblem | PageRank) -> None:
        self.iteration = 0
        self.residual = 1.0
        self.ending: str | None = None
        self._limits = spec
        self._milestone = math.inf
        self._milestone_iteration = 0

    def _judge(self, residual: float) -> None:
        """Record the residual of this iteration, and end if it is time."""
        if not math.isfinite(residual):
            self.ending = NOT_FINITE
            return
        self.residual = residual
        if residual < self._milestone:
            self._milestone, self._milestone_iteration = residual / 2, self.iteration
        if residual <= self._limits.rtol:
            self.ending = CONVERGED
        elif self.iteration >= self._limits.last_iteration:
            self.ending = MAXITER
        elif self.iteration - self._milestone_iteration > self._limits.patience:
            self.ending = STAGNATION
