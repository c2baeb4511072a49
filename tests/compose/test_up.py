"""`docker compose up` in the foreground."""

import re

import pytest

from tests.compose.stack import PEERS, Stack

pytestmark = [pytest.mark.docker, pytest.mark.timeout(900), pytest.mark.usefixtures("image")]


def up(peers, **variables):
    with Stack(**variables) as stack:
        arguments = "--no-color", "--scale", f"peer={peers}", "--exit-code-from", "coordinator"
        return stack.compose("up", *arguments, check=False)


def test_the_demo_runs_on_every_peer_over_slowed_links():
    done = up(PEERS, PEERMV_NETWORK="latency=1ms,bandwidth=1Gbit")
    log = done.stdout + done.stderr
    assert done.returncode == 0, log
    assert re.search(rf"\| peers: {PEERS}$", log, re.MULTILINE), log
    assert "agrees with SciPy: yes" in log
    assert "(emulated)" in log
    assert "Traceback" not in log
    assert len(re.findall(r"peer[-_]\d+ +\|", log)) <= 2 * PEERS, log


def test_a_failed_demo_gives_its_status():
    done = up(1, PEERMV_NETWORK="dial-up")
    assert done.returncode == 2
    assert "dial-up" in done.stdout + done.stderr
