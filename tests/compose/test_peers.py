"""The peers that stay up after the demo."""

import json
import os
import re

import numpy as np
import pytest
import scipy.io

import peermv
from tests.compose.stack import PEERS, USER, docker, run

pytestmark = [pytest.mark.docker, pytest.mark.timeout(900)]


def test_the_demo_used_them_all(stack):
    assert f"peers: {PEERS}" in stack.demo.splitlines()
    assert "agrees with SciPy: yes" in stack.demo


def test_they_are_unprivileged_unpublished_and_single_threaded(stack):
    for peer in json.loads(docker("inspect", *stack.containers("peer"))):
        assert not peer["HostConfig"]["PortBindings"]
        assert peer["HostConfig"]["Init"]
    assert docker("exec", peer["Id"], "id", "-u") != "0"
    assert [peer["threads"] for peer in stack.client("status")["peers"]] == [1] * PEERS
    assert not stack.containers("gateway", "--all")


def test_the_token_is_only_in_the_volume(stack):
    token, peers = stack.token(), stack.containers("peer")
    assert token.startswith("pmv1-")
    assert token not in stack.logs() + docker("inspect", *peers) + stack.compose("config").stdout
    assert docker("exec", peers[0], "stat", "--format=%a", "/config/peermv/token") == "640"
    assert docker("run", "--rm", "peermv", "ls", "-A", "/config/peermv") == ""


def test_the_printed_command_solves_a_private_file(stack, folder):
    A = peermv.load("diffusion2d:60")
    scipy.io.mmwrite(folder / "my.mtx", A)
    os.chown(folder / "my.mtx", *USER)
    (folder / "my.mtx").chmod(0o600)
    peers = stack.containers("peer")

    (printed,) = re.findall(r"docker compose run .*my\.mtx.*", stack.demo)
    command = printed.replace("$(id -u)", str(USER[0])).replace("$(id -g)", str(USER[1]))
    report = run("sh", "-c", command, cwd=folder, env=stack.environment).stdout

    assert f"peers: {PEERS}" in report.splitlines()
    b = A @ np.ones(A.shape[0])
    assert np.linalg.norm(b - A @ np.load(folder / "x.npy")) <= 1e-8 * np.linalg.norm(b)
    assert (folder / "x.npy").stat().st_uid == USER[0]
    assert stack.containers("peer") == peers


def test_the_image_carries_the_kernels(stack):
    def compiled_here():
        changes = "".join(docker("diff", peer) for peer in stack.containers("peer"))
        return re.findall(r"\S+\.nbc", changes)

    for format, solver, preconditioner in [
        ("csr", "cg", "block"),
        ("stencil", "cg", "jacobi"),
        ("dia", "pipecg", "block"),
        ("sell", "bicgstab", "jacobi"),
    ]:
        choices = f"--format={format}", f"--solver={solver}", f"--preconditioner={preconditioner}"
        assert stack.client("solve", "poisson2d:60", *choices)["converged"]
    assert compiled_here() == []
    assert stack.memory_bytes() < max(PEERS, 32) / 32 * 3e9  # 3 GB for 32 peers, with Numba loaded

    stack.client("multiply", "poisson2d:10", "--format", "jad", "--fragments", 1)  # a kernel that it lacks
    assert compiled_here()
