"""A user's own iteration as a sweep's solver: its parameters, where it applies, and the verdict on its x."""

import inspect
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.linalg

from peermv.arrays import Array, Csr
from peermv.drivers.arguments import iteration_limit, require_square
from peermv.errors import InputError
from peermv.links.toml_file import unknown_name

if TYPE_CHECKING:
    from peermv.client.matrix import DistributedMatrix

# The only levels of these axes at which an own solver runs.
APPLIES_AT = {
    "world": ("simulated", "emulated", "real"),
    "exchange": ("direct",),
    "preconditioner": ("none", "auto", ""),
}
WHY_NOT = {
    "world": "The cost model can't predict it",
    "exchange": "It keeps its vectors on the peers",
    "preconditioner": "It takes none of peermv's preconditioners",
}
FROM_RTOL = ("rtol", "tolerance")
DEFAULT_RTOL = 1e-8
SIGNATURE = "async def f(A, state, ...)"


@dataclass(frozen=True)
class OwnSolver:
    """An async generator that improves `state["x"]`, with the folders that its imports may need."""

    function: Callable[..., Any]
    folders: tuple[Path, ...]
    parameters: Mapping[str, Any] = field(default_factory=dict)

    def check_form(self, name: str) -> None:
        try:
            inspect.signature(self.function).bind_partial("A", "state")
        except (TypeError, ValueError):
            raise InputError(f"{name} must take a matrix and a state: {SIGNATURE}.") from None
        if not inspect.isasyncgenfunction(self.function):
            raise InputError(f"{name} must be an async generator: {SIGNATURE}, with a yield.")

    @property
    def keywords(self) -> dict[str, inspect.Parameter]:
        """What it takes by name, after the matrix and the state."""
        signature = inspect.signature(self.function)
        first = signature.bind_partial("A", "state").arguments
        return {
            name: one
            for name, one in signature.parameters.items()
            if name not in first and one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)
        }

    def takes(self, key: str) -> bool:
        parameters = inspect.signature(self.function).parameters.values()
        return key in self.keywords or any(one.kind is one.VAR_KEYWORD for one in parameters)

    def solve(
        self, D: "DistributedMatrix", A: Csr, b: Array, rtol: float = DEFAULT_RTOL, maxiter: int | None = None
    ) -> dict[str, Any]:
        """Run it from x = 0, and return what a built-in solver would add to the job's report."""
        limit, b_norm = iteration_limit(maxiter, require_square(A, "A solve")), _norm(b)
        stops = {"rtol": rtol, "tolerance": rtol * b_norm}
        parameters = {**self.parameters, **{key: stops[key] for key in FROM_RTOL if key in self.keywords}}
        with _importable(self.folders):
            result = D._run_at_most(limit, self.function, {"x": np.zeros_like(b), "b": b.copy()}, parameters)
        x = result.state.get("x")
        if not isinstance(x, np.ndarray) or x.shape != b.shape:
            raise InputError('Your solver must leave its answer in state["x"], as a vector like state["b"].')
        r_norm = _norm(b - A @ x)
        residual = r_norm / b_norm if b_norm else math.inf if r_norm else 0.0
        ending = "was stopped" if result.iterations >= limit else "returned"
        return {
            "converged": residual <= rtol,
            "residual": residual,
            "preconditioner": "none",
            "reason": f"It {ending} after {result.iterations:,} iterations, "
            f"with a true residual of {residual:.1e}.",
        }


def share_parameters(solvers: Mapping[str, OwnSolver], table: Mapping[str, Any]) -> dict[str, OwnSolver]:
    """Each gets the keys that it takes. A table under a solver's name is its alone, and overrides them."""
    if table and not solvers:
        raise InputError("Only a solver of your own takes them. Add module:function to the 'solvers'.")
    private = {name: one for name, one in table.items() if name in solvers and isinstance(one, dict)}
    common = {key: value for key, value in table.items() if key not in private}
    _check_taken(common, solvers)
    shared = {}
    for name, solver in solvers.items():
        _check_taken(private.get(name, {}), {name: solver})
        given = {key: value for key, value in common.items() if solver.takes(key)} | private.get(name, {})
        for key, parameter in solver.keywords.items():
            if parameter.default is parameter.empty and key not in (*given, *FROM_RTOL):
                raise InputError(
                    f"{name} needs {key!r}. End the file with lines like these:\n[parameters]\n{key} = 0.5"
                )
        shared[name] = replace(solver, parameters=given)
    return shared


def _check_taken(table: Mapping[str, Any], solvers: Mapping[str, OwnSolver]) -> None:
    known = [key for solver in solvers.values() for key in solver.keywords if key not in FROM_RTOL]
    for key, value in table.items():
        if key in FROM_RTOL:
            raise InputError(
                f"The sweep passes {key!r} itself, so that all solvers stop alike. "
                "Remove it here, and set 'rtol' above the first table."
            )
        if any(solver.takes(key) for solver in solvers.values()):
            continue
        if isinstance(value, dict):
            raise unknown_name("solver", key, solvers)
        raise InputError(
            f"{key!r} is no parameter of {' or '.join(solvers)}. "
            + (f"Choose from: {', '.join(dict.fromkeys(known))}. " if known else "")
            + "The sweep's own keys must stand above the first table."
        )


def _norm(vector: Array) -> float:
    return float(scipy.linalg.norm(vector)) if np.isfinite(vector).all() else math.inf


@contextmanager
def _importable(folders: tuple[Path, ...]) -> Iterator[None]:
    """Peers look for a function's imports where this process does."""
    names = [str(folder) for folder in folders]
    sys.path[:0] = names
    try:
        yield
    finally:
        for name in names:
            sys.path.remove(name)
