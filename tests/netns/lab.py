"""Hosts in network namespaces, on one bridge that leads nowhere else. Needs Linux and root.

The kernel limits each host's rate (tc), wirefilter delays its link, and nftables drops packets, cuts it off
or hides it behind NAT. Debian's packages: iproute2, iputils-ping, nftables, vde-switch, vde-wirefilter.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

TOOLS = ("ip", "tc", "nft", "ping", "vde_switch", "wirefilter")
LATE_TIMER_S = 0.001


def missing():
    """Why a lab can't be built here, or None."""
    if sys.platform != "linux" or os.geteuid() != 0:
        return "network namespaces need Linux and root"
    absent = [tool for tool in TOOLS if shutil.which(tool) is None]
    return f"not installed: {', '.join(absent)}" if absent else None


def wait_until(condition, what, timeout_s=20.0):
    deadline_s = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > deadline_s:
            raise TimeoutError(f"Waited {timeout_s:g} s for {what}.")
        time.sleep(0.02)


@dataclass(frozen=True)
class Host:
    namespace: str
    address: str  # as the others see it, which behind NAT is its router's

    def command(self, *arguments):
        return ["ip", "netns", "exec", self.namespace, *map(str, arguments)]

    def run(self, *arguments, **options):
        """The command's output. Raises if it fails."""
        done = subprocess.run(
            self.command(*arguments), capture_output=True, text=True, check=False, **options
        )
        if done.returncode:
            raise RuntimeError(f"{arguments} ended with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout

    def configure(self, *lines):
        for line in lines:
            self.run(*line.split())

    def limit(self, device, bytes_per_s):
        if bytes_per_s is not None:
            burst = 1600 + round(bytes_per_s * LATE_TIMER_S)  # a smaller bucket overflows, and loses rate
            rate = f"rate {round(8 * bytes_per_s)}bit burst {burst} limit 8000000"
            self.configure(f"tc qdisc add dev {device} root tbf {rate}")


class Lab(ExitStack):
    """Leaving the `with` block ends every process started here and removes the namespaces."""

    def __enter__(self):
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="peermv-lab-")))
        self.hosts, self._sites = [], 0
        self._switch = self._namespace("switch", "")
        self._switch.configure("ip link add name lan up type bridge")
        return self

    def add_site(self, uplink_bytes_per_s=None, downlink_bytes_per_s=None):
        """A bridge of its own, with one link to the rest. Returns the `site` to give its hosts."""
        self._sites += 1
        site = f"site{self._sites}"
        self._switch.configure(
            f"ip link add name {site} up type bridge",
            f"ip link add name {site}up type veth peer name {site}down",
            f"ip link set dev {site}up up master {site}",
            f"ip link set dev {site}down up master lan",
        )
        self._switch.limit(f"{site}up", uplink_bytes_per_s)
        self._switch.limit(f"{site}down", downlink_bytes_per_s)
        return site

    def add_host(
        self, *, delay_s=0.0, bytes_per_s=None, downlink_bytes_per_s=None, site="lan", behind_nat=False
    ):
        """A host whose link adds `delay_s` each way. The latency between two hosts is the sum of theirs."""
        number = len(self.hosts) + 1
        host = self._namespace(f"host{number}", f"10.77.0.{number}")
        edge = self._namespace(f"router{number}", host.address) if behind_nat else host
        port = f"port{number}"
        self._switch.configure(f"ip link add name {port} up type veth peer name eth0 netns {edge.namespace}")
        edge.configure(f"ip address add {host.address}/24 dev eth0", "ip link set dev eth0 up")
        edge.limit("eth0", bytes_per_s)
        self._switch.limit(port, downlink_bytes_per_s or bytes_per_s)
        self._switch.configure(
            f"ip link set dev {self._delay(port, delay_s) if delay_s else port} master {site}"
        )
        if behind_nat:
            self._hide(host, edge, number)
        self.hosts.append(host)
        return host

    def act_as_wide_area(self, congestion_control="cubic"):
        """Choose the hosts' TCP, and spare them ARP's round trip, which no distant host would need."""
        hardware = {host: host.run("cat", "/sys/class/net/eth0/address").strip() for host in self.hosts}
        for host in self.hosts:
            lines = [f"route change 10.77.0.0/24 dev eth0 congctl {congestion_control}"]
            lines += [
                f"neighbour replace {one.address} lladdr {hardware[one]} dev eth0" for one in self.hosts
            ]
            host.run("ip", "-batch", "-", input="\n".join(lines))

    def lose(self, share):
        """From now on, every host drops that share of the TCP packets that reach it."""
        for host in self.hosts:
            host.run(
                "nft",
                "add table ip lossy; add chain ip lossy input { type filter hook input priority 0; }; "
                "flush chain ip lossy input; add rule ip lossy input iifname eth0 ip protocol tcp "
                f"numgen random mod 1000000 < {round(share * 1e6)} drop",
            )

    def start(self, host, *arguments, **options):
        """A process on `host`. Unless `options` say otherwise, its output goes to `logs()`."""
        log = self.enter_context((self.folder / f"{host.namespace}.log").open("a"))
        options = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log, "text": True} | options
        process = self.enter_context(subprocess.Popen(host.command(*arguments), **options))
        self.callback(process.kill)
        return process

    def logs(self):
        return "\n".join(
            f"== {path.stem}\n{path.read_text()}" for path in sorted(self.folder.glob("*host*.log"))
        )

    def partition(self, sources, destinations, *, both_ways=True):
        """Silently drop what `sources` send to `destinations`, until `heal`."""
        addresses = ", ".join(source.address for source in sources)
        for host in destinations:
            host.run(
                "nft",
                "add table ip cut; add chain ip cut input { type filter hook input priority 0; }; "
                f"add rule ip cut input ip saddr {{ {addresses} }} drop",
            )
        if both_ways:
            self.partition(destinations, sources, both_ways=False)

    def heal(self):
        for host in self.hosts:
            host.run("nft", "add table ip cut; delete table ip cut")

    def round_trip_s(self, source, destination, count=10):
        """The median of a few pings, or None if none is answered."""
        command = source.command("ping", "-n", "-c", count, "-i", 0.02, "-W", 0.5, destination.address)
        output = subprocess.run(command, capture_output=True, text=True, check=False).stdout
        times = sorted(float(ms) / 1e3 for ms in re.findall(r"time=([\d.]+)", output))
        return times[len(times) // 2] if times else None

    def _namespace(self, name, address):
        host = Host(f"{self.folder.name}-{name}", address)
        subprocess.run(["ip", "netns", "add", host.namespace], check=True)
        self.callback(subprocess.run, ["ip", "netns", "delete", host.namespace], check=True)
        host.configure("ip link set dev lo up")
        return host

    def _delay(self, port, delay_s):
        """Lead `port` through wirefilter, which stands in for netem. Returns the device at the far end."""
        near, far, hub = f"{port}a", f"{port}b", self.folder / f"{port}.hub"
        self._switch.configure(
            f"ip tuntap add dev {near} mode tap",
            f"ip tuntap add dev {far} mode tap",
            f"ip link add name {port}bridge up type bridge",
            f"ip link set dev {port} master {port}bridge",
            f"ip link set dev {near} up txqueuelen 10000 master {port}bridge",
            f"ip link set dev {far} up txqueuelen 10000",
        )
        self.start(self._switch, "vde_switch", "--hub", "--tap", near, "--sock", hub)
        wait_until((hub / "ctl").exists, "vde_switch")
        self.start(self._switch, "wirefilter", "-v", f"{hub}:tap://{far}", "-d", f"{delay_s * 1e3:g}")
        for tap in (near, far):
            wait_until(lambda tap=tap: "state UP" in self._switch.run("ip", "link", "show", "dev", tap), tap)
        return far

    def _hide(self, host, router, number):
        router.configure(
            f"ip link add name inside up type veth peer name eth0 netns {host.namespace}",
            f"ip address add 192.168.{number}.1/24 dev inside",
            "sysctl -w net.ipv4.ip_forward=1",
        )
        router.run(
            "nft",
            "add table ip nat; add chain ip nat out { type nat hook postrouting priority 100; }; "
            "add rule ip nat out oifname eth0 masquerade; "
            "add chain ip nat in { type filter hook input priority 0; }; "
            "add rule ip nat in iifname eth0 drop",
        )
        host.configure(
            f"ip address add 192.168.{number}.2/24 dev eth0",
            "ip link set dev eth0 up",
            f"ip route add default via 192.168.{number}.1",
        )
