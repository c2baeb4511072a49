"""From a matrix, a network and the user's choices to fragments and their holders."""

import operator
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from peermv.arrays import Array, Csr
from peermv.checks import AUTO, is_auto, whole_number
from peermv.choices import EXCHANGES
from peermv.errors import InputError, require_choice
from peermv.links import LOCAL, LinkModel, format_seconds, parse_network
from peermv.matrices import source_of
from peermv.matrices.row_source import RowSource, as_source
from peermv.partitioning import Method, Partition, cut, owner_count, relative_speeds
from peermv.planning.placement import Pool
from peermv.planning.search import Search, Workload
from peermv.preconditioners import PRECONDITIONERS, preconditioner_named
from peermv.preconditioners.descriptor import Form

_TWO_LEVEL_PRODUCTS = 60  # that take as long as a solve with a coarse problem


@dataclass(frozen=True)
class Plan:
    """A cut, and where its fragments go."""

    partition: Partition
    holders: list[int]  # the peer of each fragment, from 0; its host is one more
    reason: str  # what was chosen and why, in one line
    partition_cost_s: float  # reference seconds of planning, rejected cuts included


def partition(
    A: Any,
    k: int,
    method: Method = "auto",
    speeds: Sequence[float] | Array | None = None,
    seed: int = 0,
    *,
    nit: int | None = None,
    network: LinkModel | str | None = None,
    products: int = 1000,
) -> Partition:
    """Cut the rows of `A` into `k` fragments.

    `method` is a name, an array or file of owners, or a function `f(A, k, seed)`. `speeds` gives each
    fragment a share of the load in proportion. `"auto"` takes the method with the least predicted time for
    so many `products` on `network`, which by default is one machine.

    >>> partition(load("poisson2d:100"), 4, method="contiguous").volume
    600
    """
    matrix = source_of(A, copy=False, for_peers=False)
    links = LOCAL if network is None else parse_network(network)
    if not is_auto(method):
        return cut(matrix, k, method, speeds=speeds, seed=seed, nit=nit)
    started = time.perf_counter()
    count = whole_number("The number of fragments", k, 1)
    if speeds is not None:
        links = links.at_speeds(relative_speeds(speeds, count).tolist())
    chosen = plan_fragments(
        matrix, links, count, fragments=count, products=products, seed=seed, nit=nit
    ).partition
    chosen.seconds = time.perf_counter() - started
    return chosen


def plan_fragments(
    A: Csr | RowSource,
    network: LinkModel,
    peers: int,
    *,
    method: Method = "auto",
    fragments: int | str | None = None,
    products: int,
    exchange: str = "direct",
    capacities: Sequence[int] | None = None,
    seed: int = 0,
    solving: bool = True,
    preconditioner: str = "auto",
    finish_together: bool = False,
    nit: int | None = None,
) -> Plan:
    """Cut `A` for the network's hosts 1..peers, and place the fragments. The same call gives the same plan.

    `fragments` is a count, "auto", or None for one a peer. `capacities` are the bytes that each peer accepts.
    `solving` says that the products may be a linear solver's, and `preconditioner` which one it will use.
    Shares follow speeds exactly, unless `finish_together` takes from a slow peer what its packets cost it.
    """
    A, rows = as_source(A), A.shape[0]
    products = whole_number("The number of products", products, 1)
    exchange = require_choice("exchange", exchange, EXCHANGES)
    if fragments is None or is_auto(fragments):
        fragments = owner_count(method, rows) or fragments
    else:
        fragments = whole_number("The number of fragments", fragments, 1, ' or "auto"')
        if fragments > rows:
            raise InputError(f"{rows:,} rows can't make {fragments:,} fragments. Ask for 1 to {rows:,}.")
    if rows == 0:
        raise InputError("The matrix has no rows, so there is nothing to cut.")
    if capacities is not None and len(capacities) != peers:
        raise InputError(f"Give a capacity for each of the {peers} peers, not {len(capacities)}.")
    limits = None if capacities is None else np.asarray(capacities, dtype=float)
    pool = Pool(A, network, whole_number("The number of peers", peers, 1), limits, finish_together)
    solving = solving and rows == A.shape[1]
    preconditioner = require_choice("preconditioner", preconditioner, (AUTO, *PRECONDITIONERS))
    at_stake = _products_at_stake(preconditioner, products)
    search = Search(Workload(A, network, products, exchange, solving, at_stake, seed, nit), pool)

    if not is_auto(method) and not is_auto(fragments):
        return _follow(search, pool, method, int(fragments or min(pool.usable, rows)))
    most = min(pool.usable, rows)
    counts = _counts_to_compare(most) if is_auto(fragments) else [int(fragments or most)]
    teams = [team for count in counts for team in pool.teams(count)]
    teams = [team for team in teams if pool.has_room(team.holders)] or teams[-1:]
    bounds_s = [search.bound_s(team) for team in teams] if len(teams) > 1 else [0.0]
    for bound_s, team in sorted(zip(bounds_s, teams, strict=True), key=operator.itemgetter(0)):
        if not search.could_win(bound_s):
            break
        if is_auto(method):
            search.try_methods(team)
        else:
            search.try_named(method, team)
    best = search.best
    if best.missing_bytes:
        raise pool.shortage(best.missing_bytes, f"to hold {best.partition.count} fragments of whole rows")
    reason = _explain(search, network, products, peers if is_auto(fragments) else None, is_auto(method))
    return Plan(best.partition, best.holders.tolist(), reason, search.spent_s)


def _products_at_stake(preconditioner: str, products: int) -> int:
    """With a coarse problem a solve takes tens of iterations, so a costly cut has few to save."""
    if preconditioner != AUTO:
        descriptor = preconditioner_named(preconditioner)
        if descriptor.depends_on_cut:
            return products
        if descriptor.form != Form.GENERAL:
            return 0
    return min(products, _TWO_LEVEL_PRODUCTS)


def _follow(search: Search, pool: Pool, method: Method, count: int) -> Plan:
    chosen = search.cut(method, count, None)
    holders = search.place(chosen, next(pool.teams(chosen.count)).by_number())
    if missing_bytes := pool.overflow_bytes(chosen, holders).sum():
        raise pool.shortage(missing_bytes, f"for {chosen.method}; only auto resizes a cut")
    return Plan(chosen, holders.tolist(), f"{chosen.method} was asked for", search.spent_s)


def _counts_to_compare(most: int) -> list[int]:
    """1, 2, 3, 4, 6, 8, 12, ... and all. The total is flat near its least, so finer steps gain little."""
    steps = {base << shift for base in (1, 3) for shift in range(most.bit_length())}
    return sorted({count for count in steps if count < most} | {most})


def _explain(search: Search, network: LinkModel, products: int, peers: int | None, method_free: bool) -> str:
    best = search.best
    choice = best.partition.method
    if peers is not None:
        choice += f" on {best.layout.count} of {peers} peers"
    job = f"{products:,} product{'s' * (products != 1)} on {network.name} links"
    line = f"{choice}: predicted {format_seconds(best.total_s)} for {job}"
    if best.iteration_ratio < 0.95:
        line += f" (its cut should spare a solve {1 - best.iteration_ratio:.0%} of them)"
    rivals = [trial for trial in search.trials if trial is not best and not trial.missing_bytes]
    if not rivals:
        return f"{line}; no other {'cut' if method_free else 'count'} would repay its partitioning time"
    rival = min(rivals, key=lambda trial: trial.total_s)
    where = f" on {rival.layout.count}" if peers is not None else ""
    return f"{line}, against {format_seconds(rival.total_s)} for {rival.partition.method}{where}"
