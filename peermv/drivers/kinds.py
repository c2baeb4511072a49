"""The kinds of job that can be detached. Each is a driver whose arguments and result are plain values."""

import dataclasses
import inspect
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn, TypeVar, TypeVarTuple

import numpy as np

from peermv.arrays import Array, checked_vectors, product_type
from peermv.checks import whole_number
from peermv.drivers import power as powers
from peermv.drivers.eigen import EigenResult, eigen
from peermv.drivers.integers import require_exact
from peermv.drivers.journal import JournaledRunner
from peermv.drivers.least_squares import LeastSquaresResult, lstsq
from peermv.drivers.own import RunResult, run_stored
from peermv.drivers.pagerank import PageRankResult, pagerank
from peermv.drivers.solve import SolveResult, solve
from peermv.drivers.solve.flipping import solve_flipped
from peermv.drivers.svd import SvdResult, svd
from peermv.errors import InputError
from peermv.matrices.row_source import RowSource
from peermv.matrices.summary import MatrixSummary

T = TypeVar("T")
Args = TypeVarTuple("Args")

LONGEST_REHEARSED_S = 0.5
_OF_THIS_PROGRAM = ("callback", "checkpoint", "out")


@dataclasses.dataclass(frozen=True)
class ProductResult:
    """Aᵏ x."""

    y: Array


async def multiply(runner: JournaledRunner, x: Any, power: int = 1) -> ProductResult:
    summary, power = runner.summary, whole_number("The power", power)
    x = checked_vectors("x", x, summary.shape[1])
    if summary.source.holds_integers and (power == 1 or summary.shape[0] == summary.shape[1]):
        require_exact(summary, x, power)
    if power != 1:
        return ProductResult(await powers.power(runner, x, power))
    dtype = product_type(summary.source.dtype, x.dtype)
    if not x.size:
        return ProductResult(np.empty((summary.shape[0], 0), dtype))
    return ProductResult(await runner.multiply(x.astype(dtype, copy=False), "plain"))


class DetachedKind(NamedTuple):
    """How to carry out a kind of job, and what comes of it."""

    driver: Callable[..., Coroutine[Any, Any, Any]]  # takes a runner, and the user's arguments by name
    result: type  # a dataclass, whose fields are stored
    answer: str  # the field that `peermv result --out` writes
    is_bare: bool = False  # the Python call gives only the answer, and raises if that didn't converge


KINDS = {
    "multiply": DetachedKind(multiply, ProductResult, "y", is_bare=True),
    "solve": DetachedKind(solve_flipped, SolveResult, "x"),
    "eigen": DetachedKind(eigen, EigenResult, "vectors"),
    "lstsq": DetachedKind(lstsq, LeastSquaresResult, "x"),
    "svd": DetachedKind(svd, SvdResult, "right"),
    "pagerank": DetachedKind(pagerank, PageRankResult, "ranks", is_bare=True),
    "run": DetachedKind(run_stored, RunResult, "state"),
}


def findings(kind: DetachedKind, result: Any) -> dict[str, Any]:
    """The fields of a result that belong in its report."""
    names = [one.name for one in dataclasses.fields(result) if one.repr and one.name != kind.answer]
    return {name: np.asarray(getattr(result, name)).tolist() for name in names}


def check_arguments(name: str, source: RowSource, arguments: Mapping[str, Any]) -> None:
    """Refuse now what the driver would refuse later, as far as that takes no peers and little time."""
    driver = KINDS[name].driver
    if local := [one for one in _OF_THIS_PROGRAM if arguments.get(one) is not None]:
        raise InputError(f"A detached job doesn't run in this program, so it takes no {local[0]}.")
    try:
        bound = inspect.signature(driver).bind("runner", **arguments)
        if driver is solve_flipped:
            inspect.signature(solve).bind("runner", "b", **bound.arguments.get("options", {}))
    except TypeError as error:
        raise InputError(f"Can't submit {name!r}: {error}.") from None
    with suppress(_PeersNeededError, StopIteration):
        driver(_Rehearsal(source), **arguments).send(None)  # a rehearsal never waits, so it needs no loop


class _PeersNeededError(Exception):
    """A driver is through with its checks."""


class _Rehearsal:
    """Stands in for a runner until a driver asks for more than the matrix."""

    exchange, seed = "direct", 0

    def __init__(self, source: RowSource) -> None:
        self.summary = MatrixSummary(source)

    async def compute(self, cost_s: float, function: Callable[[*Args], T], *args: *Args) -> T:
        if cost_s > LONGEST_REHEARSED_S:
            raise _PeersNeededError
        return function(*args)

    def __getattr__(self, name: str) -> NoReturn:
        raise _PeersNeededError
