"""The same work simulated, emulated, and on real peers whose links the kernel and wirefilter shape.

The namespaces need what tests/netns/lab.py lists. Without it, their columns stay empty.
"""

import argparse
import statistics
import sys
import time

from side_by_side import undisturbed
from validation_cases import CASES, PACKETS, SILENT_AT_S

# isort: split
from msgspec.structs import replace

import peermv
from peermv.machine import usable_cores
from tests.netns.lab import Lab, missing
from tests.netns.peers import LabNetwork

DELAYS_TARGET = 1.3
MOST_STOLEN = 0.03  # every stolen millisecond delays a message
SEEDS_UNDER_LOSS = 4


def simulated_seconds(case, links, measure=False):
    peers, seconds = len(links.peers), []
    faults = f"cut peer {peers} at {SILENT_AT_S}s" if case.loses_a_peer else None
    for seed in range(SEEDS_UNDER_LOSS if links.loss else 1):
        with peermv.simulate(peers, links, seed, faults=faults, measure=measure) as net:
            seconds.append(case.prepare(net, peers)())
    return statistics.mean(seconds)


def real_seconds(case, run, repeats):
    if case.is_cold:
        return run()
    return statistics.median(undisturbed(run, MOST_STOLEN) for _ in range(repeats))


def emulated_seconds(case, repeats):
    peers = len(case.links.peers)
    faults = f"stall peer {peers} at {SILENT_AT_S}s" if case.loses_a_peer else None
    with peermv.local(peers, case.links, threads=1, faults=faults) as net:
        return real_seconds(case, case.prepare(net, peers), repeats)


def build(lab, links):
    """The submitter's host and the peers'."""
    sites = [lab.add_site(one.uplink_bytes_per_s, one.downlink_bytes_per_s) for one in links.site_links]
    return [
        lab.add_host(
            delay_s=host.last_mile_s,
            bytes_per_s=host.uplink_bytes_per_s,
            downlink_bytes_per_s=host.downlink_bytes_per_s,
            site=sites[host.site] if sites else "lan",
        )
        for host in (links.submitter, *links.peers)
    ]


def as_built(lab, links):
    """wirefilter adds a little to the delay asked of it, which a ping between idle hosts shows."""
    excess_s = (lab.round_trip_s(*lab.hosts[:2]) - links.round_trip_s(0, 1)) / 4
    submitter, *peers = (
        replace(host, last_mile_s=host.last_mile_s + excess_s) for host in (links.submitter, *links.peers)
    )
    return replace(links, submitter=submitter, peers=tuple(peers))


def namespace_seconds(name, options):
    """The time of the work, and the links as they turned out."""
    case = CASES.get(name, PACKETS)
    with Lab() as lab:
        submitter, *hosts = build(lab, case.links)
        lab.act_as_wide_area(options.tcp)
        links, network = as_built(lab, case.links), LabNetwork(lab, hosts)
        arguments = name, "--submit", network.entry, "--repeats", options.repeats
        program = network.start_python(submitter, __file__, *arguments)
        if program.stdout.readline() and links.loss:
            lab.lose(links.loss)
        print(file=program.stdin, flush=True)
        if program.stdout.readline() and case.loses_a_peer:
            time.sleep(SILENT_AT_S)
            lab.partition(hosts[-1:], [submitter, *hosts[:-1]])
        if not (answer := program.stdout.readline()):
            sys.exit(f"The work in the namespaces failed:\n{lab.logs()}")
        return float(answer), links


def submit(case, entry, repeats):
    """Runs in the submitter's namespace. It prints a line when it has joined, and when it starts to time."""
    peers = len(case.links.peers)
    with peermv.join(entry, wait=peers, work=False) as net:
        print(flush=True)
        input()
        run = case.prepare(net, peers)
        print(flush=True)
        print(real_seconds(case, run, repeats), flush=True)


def compare(name, options, packet_s):
    """Print a row of the table, and return whether it meets its target."""
    case, row, errors = CASES[name], f"{name:13}{CASES[name].target:6.0%}", []

    def columns(simulated_s, real_s):
        errors.append(simulated_s / real_s - 1)
        return f"{simulated_s:10.2f} s{real_s:10.2f} s{errors[-1]:+8.1%}"

    if packet_s is not None:
        real_s, links = namespace_seconds(name, options)
        crowded = replace(links, shared_cores=usable_cores(), packet_s=packet_s)
        row += columns(simulated_seconds(case, crowded, measure=True), real_s)
    else:
        row += " " * 32
    delays = []
    if options.against in ("emulator", "both") or (options.against is None and case.is_basic):
        # The emulator hides the waits for a core inside its latency, so each host gets one. But its peers
        # know that they share a machine, and wait longer for a silent one.
        links = replace(case.links, shared_cores=len(case.links.peers) + 1 if case.loses_a_peer else None)
        times_s = simulated_seconds(case, links), emulated_seconds(case, options.repeats)
        row += columns(*times_s)
        if name == "pipelined":
            delays = [seconds / 100 / case.links.latency_s(1, 2) for seconds in times_s]
    met = all(abs(error) <= case.target for error in errors)
    print(row + ("" if met else "  MISSED"), flush=True)
    if delays:
        print(
            f"  one-way delays an iteration: {delays[0]:.2f} simulated, {delays[1]:.2f} emulated "
            f"(target: at most {DELAYS_TARGET})"
        )
    return met and max(delays, default=0) <= DELAYS_TARGET


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"names or their beginnings, from: {', '.join(CASES)}")
    parser.add_argument(
        "--against",
        choices=("namespaces", "emulator", "both"),
        help="by default the namespaces, and the emulator in the first five cases",
    )
    parser.add_argument("--repeats", type=int, default=1, help="real runs to take the median of")
    parser.add_argument("--tcp", default="cubic", help="the namespaces' congestion control")
    parser.add_argument("--submit", help=argparse.SUPPRESS)  # this file, run inside the submitter's namespace
    options = parser.parse_args()
    if options.submit:
        return submit(CASES.get(options.cases[0], PACKETS), options.submit, options.repeats)
    for start in options.cases:
        if not any(name.startswith(start) for name in CASES):
            parser.error(f"no case begins with {start!r}. Choose from: {', '.join(CASES)}")
    if missing():
        print(f"No namespaces: {missing()}.")
    packet_s = None
    if options.against != "emulator" and not missing():
        packet_s = namespace_seconds("packets", options)[0]
        print(f"The namespaces are simulated with cores={usable_cores()},packet={packet_s * 1e6:.0f}us.")
    print("case         target   simulated  namespaces   error   simulated    emulated   error")
    met = [
        compare(name, options, packet_s) for name in CASES if name.startswith(tuple(options.cases or [""]))
    ]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
