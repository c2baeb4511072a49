"""Krylov and eigen methods, each a state and a step, and their preconditioners."""

from peermv.solvers.blocks import PreconditionerError
from peermv.solvers.factory import create_solver, warm_up
from peermv.solvers.preconditioners import Preconditioner, build_preconditioner
from peermv.solvers.space import Solver, Space, State
from peermv.solvers.specs import ANSWER, PRECONDITIONERS, SOLVERS, WHICH, Spec

__all__ = [
    "ANSWER",
    "PRECONDITIONERS",
    "SOLVERS",
    "WHICH",
    "Preconditioner",
    "PreconditionerError",
    "Solver",
    "Space",
    "Spec",
    "State",
    "build_preconditioner",
    "create_solver",
    "warm_up",
]
