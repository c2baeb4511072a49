"""The `publish` profile. Docker drops all traffic between two of its networks, so a container on a second one
stands for another machine: it reaches the published port, and no peer's own address.
"""

import json
import socket
from contextlib import ExitStack

import numpy as np
import pytest

import peermv
from tests.compose.stack import PEERS, USER, Stack, docker, run, wait_until

pytestmark = [pytest.mark.docker, pytest.mark.timeout(900)]


class Outside:
    def __init__(self, stack, network, address):
        self.stack, self._network, self._address = stack, network, address

    def run(self, options, *arguments):
        """A `peermv` command that joins through the published port."""
        command = "docker", "run", "--init", f"--network={self._network}", "--env=PEERMV_TOKEN", *options
        environment = self.stack.environment | {"PEERMV_TOKEN": self.stack.token()}
        joining = "peermv", *arguments, "--join", self._address
        return run(*command, "peermv", *joining, env=environment).stdout.strip()


@pytest.fixture(scope="module")
def outside(image):
    with ExitStack() as cleanup:
        stack = Stack()
        network = f"{stack.name}-outside"
        docker("network", "create", network)
        cleanup.callback(docker, "network", "rm", network)
        host = docker("network", "inspect", "--format={{(index .IPAM.Config 0).Gateway}}", network)
        with socket.create_server((host, 0)) as free:
            address = f"{host}:{free.getsockname()[1]}"
        stack.environment["PEERMV_PUBLISH"] = address
        cleanup.enter_context(stack)
        stack.start()
        peers = stack.containers("peer")
        stack.compose("up", "--detach", "gateway")
        assert stack.containers("peer") == peers
        wait_until(lambda: len(stack.client("status")["peers"]) == PEERS + 1, "the gateway to join")
        yield Outside(stack, network, address)


def test_another_machine_submits(outside, folder):
    options = "--rm", "--user={}:{}".format(*USER), f"--volume={folder}:/work"
    report = json.loads(outside.run(options, "solve", "poisson2d:100", "--out=x.npy", "--json"))
    assert report["peers"] == PEERS + 1
    A = peermv.load("poisson2d:100")
    b = A @ np.ones(A.shape[0])
    assert np.linalg.norm(b - A @ np.load(folder / "x.npy")) <= 1e-8 * np.linalg.norm(b)


def test_another_machine_sees_every_peer(outside):
    peers = json.loads(outside.run(["--rm"], "status", "--json"))["peers"]
    assert [peer["threads"] for peer in peers] == [1] * (PEERS + 1)


def test_another_machine_joins(outside):
    newcomer = outside.run(["--detach"], "peer")
    try:
        report = outside.stack.client("solve", "poisson2d:100", "--wait", PEERS + 2)
    finally:
        docker("rm", "--force", newcomer)
    assert report["converged"]
    assert report["peers"] == report["peers_at_end"] == PEERS + 2
