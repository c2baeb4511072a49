"""Two campuses joined by a thin link: the planner that knows of it, against one that doesn't.

Run `python benchmarks/two_sites.py`. Both run on the same simulated links. The blind planner knows the hosts'
own links and all latencies, but not that the sites share a link. Times include set-up.
"""

import dataclasses
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

import numpy as np
from msgspec.structs import replace

import peermv
from peermv.links import Host, LinkModel, SiteLink, format_bytes, format_seconds, parse_bandwidth
from peermv.simulator.fabric import Fabric

PEERS, THIN = 16, "10Mbit"
PLAIN = {"solver": "cg", "preconditioner": "jacobi"}
# The matrix, how it is solved, whether peers take turns between the campuses, and the faults.
CASES = [
    ("poisson3d:40", PLAIN, True, None),
    ("poisson3d:40", PLAIN, False, None),
    ("poisson3d:40", PLAIN, False, "crash peers 3 12 14 at 1s"),
    ("poisson3d:40", {}, True, None),
    ("diffusion2d:300", {}, True, None),
]


def campuses(bandwidth: str, sites: tuple[int, ...] = (0, 1)) -> LinkModel:
    """Gigabit hosts, 0.1 ms apart within a campus and 10 ms between the two. The first has the submitter."""
    gigabit, rate = parse_bandwidth("1Gbit"), parse_bandwidth(bandwidth)
    return LinkModel(
        "two campuses",
        Host(gigabit, gigabit),
        tuple(Host(gigabit, gigabit, site=site) for site in sites),
        site_latencies_s=((1e-4, 1e-2), (1e-2, 1e-4)),
        site_links=(SiteLink(rate, rate),) * 2,
    )


@contextmanager
def crossings(network: LinkModel) -> Iterator[list[int]]:
    """The sizes of the packets that go from one site to another meanwhile."""
    sizes, carry = [], Fabric.carry_at

    def counting(
        fabric: Fabric, ready_s: float, source: int, to: int, lane: int, size: int, *rest: object
    ) -> None:
        is_held = (source, to) in fabric._dials  # it comes again when the connection is open
        if network.host(source).site != network.host(to).site and not is_held:
            sizes.append(size)
        carry(fabric, ready_s, source, to, lane, size, *rest)

    with mock.patch.object(Fabric, "carry_at", counting):
        yield sizes


def solve(matrix: str, options: dict[str, str], network: LinkModel, faults: str | None, aware: bool) -> float:
    A = peermv.load(matrix)
    b = np.random.default_rng(0).random(A.shape[0])
    with crossings(network) as sizes, peermv.simulate(PEERS, network, faults=faults) as net:
        if not aware:
            net._setting = dataclasses.replace(net._setting, network=replace(network, site_links=()))
        D = net.distribute(matrix)
        result, report = D.solve(b, **options), D.report()
    if np.linalg.norm(b - A @ result.x) > 1e-8 * np.linalg.norm(b):
        sys.exit(f"The solve didn't converge: {result.reason}")
    seconds = report["setup_seconds"] + result.seconds
    print(
        f"  {'aware' if aware else 'blind'}: {format_seconds(seconds)}, {format_bytes(sum(sizes))} across; "
        f"{report['method']}, {result.solver}, {result.preconditioner}, {result.iterations} iterations",
        flush=True,
    )
    return seconds


def main() -> int:
    missed = False
    for matrix, options, take_turns, faults in CASES:
        network = campuses(THIN, (0, 1) if take_turns else (0,) * (PEERS // 2) + (1,) * (PEERS // 2))
        order = "in turns" if take_turns else "campus by campus"
        print(f"{matrix}, {PEERS} peers numbered {order}, {THIN}, {faults or 'no faults'}")
        aware_s, blind_s = (solve(matrix, options, network, faults, aware) for aware in (True, False))
        missed |= aware_s > blind_s
        print(f"  {blind_s / aware_s:.2f}x as fast (target: never slower)")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
