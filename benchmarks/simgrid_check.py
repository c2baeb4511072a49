"""The simulator's sharing of links against SimGrid's, on random sets of competing flows without TCP.

SimGrid is no dependency. Install Debian's python3-simgrid, and this file runs itself under that Python too.
Each case has one latency: where latencies differ, SimGrid favours the short paths, and peermv does not.
"""

import argparse
import json
import random
import subprocess
import sys

TARGET = 0.01


def random_case(seed):
    rng = random.Random(seed)
    hosts = rng.choice([2, 4, 8, 16, 32, 64])
    flows = {}
    for _ in range(rng.randint(hosts, 6 * hosts)):
        pair = rng.sample(range(hosts), 2)
        if rng.random() < 0.3 and 0 not in pair:  # one busy host, as a submitter is
            pair[rng.randrange(2)] = 0
        flows[(*pair, rng.randrange(2))] = (
            rng.choice([0, rng.uniform(0, 2)]),
            round(10 ** rng.uniform(2, 7)),
        )
    return {
        "latency_s": 10 ** rng.uniform(-4, -1),
        "links": [[1e7 if seed % 4 == 0 else 10 ** rng.uniform(5.5, 8) for _ in "ud"] for _ in range(hosts)],
        "flows": [[*path, *rest] for path, rest in flows.items()],
    }


def peermv_durations(case):
    import asyncio

    from peermv.links import Host, LinkModel
    from peermv.simulator.flows import Flow, Flows
    from peermv.simulator.loop import VirtualLoop
    from peermv.simulator.topology import Topology

    submitter, *peers = (Host(*rates) for rates in case["links"])
    loop, topology = VirtualLoop(), Topology(LinkModel("case", submitter, tuple(peers)))
    flows = Flows(loop.time, loop.call_at, lambda sent_s, done: done.set_result(sent_s))

    async def transfer(source, destination, _lane, start_s, size_bytes):
        await asyncio.sleep(start_s)
        done = loop.create_future()
        flows.add(Flow(*topology.between(source, destination)), size_bytes, done)
        return await done + case["latency_s"] - start_s

    async def transfer_all():
        return await asyncio.gather(*(transfer(*flow) for flow in case["flows"]))

    return loop.run_until_complete(transfer_all())


def simgrid_durations(case):
    import simgrid

    settings = ["network/model:CM02", "network/crosstraffic:0", "network/TCP-gamma:0"]
    # With its default lazy updates, SimGrid 3.32 lets flows that start together exceed a link's capacity.
    settings += ["network/optim:Full"]
    engine = simgrid.Engine(["check", "--log=root.thres:error", *(f"--cfg={one}" for one in settings)])
    zone = simgrid.NetZone.create_full_zone("world")
    hosts, uplinks, downlinks = [], [], []
    for number, (up, down) in enumerate(case["links"]):
        hosts.append(zone.create_host(f"host{number}", 1e9).seal())
        uplinks.append(zone.create_link(f"up{number}", up).set_latency(case["latency_s"]).seal())
        downlinks.append(zone.create_link(f"down{number}", down).set_latency(0).seal())
    for source, destination in {tuple(flow[:2]) for flow in case["flows"]}:
        route = [simgrid.LinkInRoute(uplinks[source]), simgrid.LinkInRoute(downlinks[destination])]
        zone.add_route(hosts[source].netpoint, hosts[destination].netpoint, None, None, route, False)
    zone.seal()
    durations = [None] * len(case["flows"])

    def transfer(index, source, destination, _lane, start_s, size_bytes):
        simgrid.this_actor.sleep_until(start_s)
        simgrid.Comm.sendto(hosts[source], hosts[destination], size_bytes)
        durations[index] = simgrid.Engine.clock - start_s

    for index, flow in enumerate(case["flows"]):
        simgrid.Actor.create(f"flow{index}", hosts[flow[0]], transfer, index, *flow)
    engine.run()
    return durations


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=40)
    parser.add_argument("--python", default="/usr/bin/python3", help="a Python that can import simgrid")
    parser.add_argument("--simgrid-case", type=int, help=argparse.SUPPRESS)  # it runs once a process
    options = parser.parse_args()
    if options.simgrid_case is not None:
        print(json.dumps(simgrid_durations(random_case(options.simgrid_case))))
        return
    errors = []
    for seed in range(options.cases):
        command = [options.python, __file__, "--simgrid-case", str(seed)]
        rival = subprocess.run(command, capture_output=True, text=True, check=False)
        if rival.returncode:
            sys.exit(f"SimGrid didn't run. Is python3-simgrid installed?\n{rival.stderr}")
        pairs = zip(peermv_durations(random_case(seed)), json.loads(rival.stdout), strict=True)
        errors += [abs(ours / theirs - 1) for ours, theirs in pairs]
    print(f"{len(errors):,} flows in {options.cases} cases")
    print(f"largest difference from SimGrid: {100 * max(errors):.2g}% (target: under {TARGET:.0%})")
    sys.exit(max(errors) >= TARGET)


if __name__ == "__main__":
    main()
