"""Real peers on the hosts of a lab, and programs that submit to them."""

import os
import subprocess
import sys

from peermv.protocol.token import Token

PORT = 7700


class LabNetwork:
    """A peer on each of `hosts`. The first one, which must be reachable, is the way in."""

    def __init__(self, lab, hosts):
        self._lab = lab
        self._environment = os.environ | {"PEERMV_TOKEN": Token.generate().reveal()}
        self.entry = f"{hosts[0].address}:{PORT}"
        peer = [sys.executable, "-m", "peermv", "peer", "--threads", 1]
        lab.start(hosts[0], *peer, "--listen", self.entry, env=self._environment)
        for host in hosts[1:]:
            lab.start(host, *peer, "--join", self.entry, env=self._environment)

    def start_python(self, host, *arguments):
        """A Python process that has the token, and whose standard input and output are pipes."""
        return self._lab.start(
            host, sys.executable, *arguments, env=self._environment, stdout=subprocess.PIPE
        )
