"""A solve is a list of attempts, each of which goes on from the best x so far."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from peermv.links import LinkModel
from peermv.preconditioners import preconditioner_named
from peermv.solvers import SOLVERS, solver_named
from peermv.solvers.monitor import INDEFINITE, MAXITER

UNBUILDABLE = "unbuildable"  # the cause when a preconditioner doesn't exist


@dataclass(frozen=True)
class Attempt:
    """A solver with a preconditioner."""

    solver: str
    preconditioner: str
    allowance: int | None = None  # its iterations that take as long as the next attempt's whole solve

    @property
    def symmetric(self) -> bool:
        return solver_named(self.solver).symmetric

    def __str__(self) -> str:
        return f"{self.solver} with {self.preconditioner}".replace("with none", "without a preconditioner")


class AttemptMade(NamedTuple):
    """An attempt as a result lists it."""

    name: str  # such as "cg with jacobi"
    iterations: int
    started: bool = True  # or else its preconditioner couldn't be built, or had no room


DIRECT = Attempt("gmres", "lu")


def suited_solvers(preconditioner: str, network: LinkModel, *, symmetric: bool) -> list[str]:
    """Those that `auto` weighs with this preconditioner."""
    names = preconditioner_named(preconditioner).solvers or [
        name for name in SOLVERS if solver_named(name).automatic
    ]
    # Overlapping a sum costs accuracy, and gains nothing on one machine.
    return [
        one.name
        for one in map(solver_named, names)
        if (one.symmetric == symmetric or len(names) == 1)
        and not (one.cost.overlapped and network.one_machine)
    ]


def after_failure(failed: Attempt, cause: str, attempts: list[Attempt]) -> list[Attempt]:
    """The attempts that are still worth making."""
    if cause == UNBUILDABLE:
        factors = failed.preconditioner, failed.symmetric
        return [other for other in attempts if (other.preconditioner, other.symmetric) != factors]
    if cause == INDEFINITE:
        return [other for other in attempts if not other.symmetric]
    if cause == MAXITER:
        return attempts
    return [other for other in attempts if other != replace(failed, allowance=None)]
