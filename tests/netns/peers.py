"""Real peers on the hosts of a lab, and programs that submit to them."""

import os
import subprocess
import sys

from peermv.protocol.token import Token

PORT = 7700


class LabNetwork:
    """A peer on each of `hosts`. The first one, which must be reachable, is the way in."""

    def __init__(self, lab, hosts, *, fixed_ports=False):
        self._lab, self._first, self._peers = lab, hosts[0], {}
        self.environment = os.environ | {"PEERMV_TOKEN": Token.generate().reveal()}
        self._listening = ("--listen", f":{PORT}") if fixed_ports else ()
        self.entry = self.address(hosts[0])
        for host in hosts:
            self.start_peer(host)

    def address(self, host):
        return f"{host.address}:{PORT}"

    def store(self, host):
        return self._lab.folder / f"{host.namespace}.store"

    def start_peer(self, host):
        peer = sys.executable, "-m", "peermv", "peer", "--threads", 1, "--store", self.store(host)
        where = ("--listen", self.entry) if host == self._first else ("--join", self.entry, *self._listening)
        self._peers[host] = self._lab.start(host, *peer, *where, env=self.environment)

    def kill(self, host):
        self._peers[host].kill()
        self._peers[host].wait()

    def start_python(self, host, *arguments):
        """A Python process that has the token, and whose standard input and output are pipes."""
        return self._lab.start(host, sys.executable, *arguments, env=self.environment, stdout=subprocess.PIPE)
