"""Iterations that run on the peers. Each is a module with an async generator and its `DESCRIPTOR`.

This file imports nothing heavy, since the command line's help lists the names.
"""

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from peermv.errors import require_choice

if TYPE_CHECKING:
    from peermv.solvers.descriptor import SolverDescriptor

SOLVERS = ["cg", "pipecg", "fcg", "minres", "gmres", "bicgstab"]  # of A x = b
OTHER_SOLVERS = ["lobpcg", "krylov_schur", "lsqr", "lanczos", "pagerank", "power", "own"]
IN_LOCKSTEP = " in lockstep"  # after the name of a solver of A x = b, for a block of right-hand sides
WHICH = ("largest", "smallest", "magnitude")


@cache
def solver_named(name: str) -> "SolverDescriptor[Any]":
    if name.endswith(IN_LOCKSTEP):
        from peermv.solvers.lockstep import for_blocks

        return for_blocks(solver_named(require_choice("solver", name.removesuffix(IN_LOCKSTEP), SOLVERS)))
    module = import_module(f"{__name__}.{require_choice('solver', name, SOLVERS + OTHER_SOLVERS)}")
    descriptor: SolverDescriptor[Any] = module.DESCRIPTOR
    return descriptor
