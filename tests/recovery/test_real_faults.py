"""Real processes killed, frozen and made to lie during a solve."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import peermv
from peermv.protocol import knocking
from peermv.protocol.addresses import split_address
from tests.real import PEERMV, eventually, report

A = peermv.load("poisson2d:300")
B = np.cos(np.arange(A.shape[0]) ** 2.0)

LIAR = """
from peermv.linalg import LocalOperator
honest = LocalOperator.multiply_own
def multiply_own(self, x, out):
    honest(self, x, out)
    out[len(out) // 2] *= 1.001
LocalOperator.multiply_own = multiply_own
from peermv.__main__ import main
main()
"""


def solve_with(D, faults):
    """`faults` maps an iteration to what happens once it has been seen."""

    def strike(iteration, _):
        for due in [due for due in faults if due <= iteration]:
            faults.pop(due)()

    return D.solve(B, "cg", "jacobi", callback=strike)


def signalling(number, *peers):
    return lambda: [os.kill(peer.pid, number) for peer in peers]


def assert_right(result):
    assert result.converged
    assert np.linalg.norm(B - A @ result.x) <= 1.001e-8 * np.linalg.norm(B)


def test_a_solve_survives_kills_down_to_one_peer_and_keeps_its_history():
    with peermv.local(5) as net:
        D, victims = net.distribute(A, products=1), net.peers
        undisturbed = solve_with(D, {})
        kills = {100: signalling(signal.SIGKILL, victims[0]), 300: signalling(signal.SIGKILL, *victims[2:])}
        result = solve_with(D, kills)
        assert_right(result)
        assert (result.recoveries >= 1, D.report()["peers_at_end"]) == (True, 1)
        assert undisturbed.iterations - 2 <= result.iterations < 1.6 * undisturbed.iterations


def test_a_frozen_peer_is_left_behind_and_does_no_harm_when_it_wakes():
    with peermv.local(3) as net:
        D, sleeper = net.distribute(A, products=1), net.peers[1]
        result = solve_with(
            D, {50: signalling(signal.SIGSTOP, sleeper), 500: signalling(signal.SIGCONT, sleeper)}
        )
        assert_right(result)
        assert result.recoveries >= 1

        def is_back():
            np.testing.assert_allclose(D @ B, A @ B, atol=1e-12)
            return D.report()["peers_at_end"] == 3

        eventually(is_back)


def test_peers_that_wait_their_turn_for_a_core_are_not_suspected():
    """Each in turn stands still, for longer than one of 32 busy peers on two cores does."""

    def take_turns(peers):
        for peer in peers:
            os.kill(peer.pid, signal.SIGSTOP)
            time.sleep(1.2)
            os.kill(peer.pid, signal.SIGCONT)

    with peermv.local(3) as net, ThreadPoolExecutor(1) as pool:
        D, peers = net.distribute(A, products=1), net.peers
        result = solve_with(D, {20: lambda: pool.submit(take_turns, peers)})
        assert_right(result)
        assert result.recoveries == 0


def test_only_a_running_peer_answers_a_knock(peers, monkeypatch):
    (peer,) = peers.network(1)
    knock = lambda: asyncio.run(knocking.at_port(*split_address(peer.address)))  # noqa: E731
    assert knock()
    monkeypatch.setattr(knocking, "ANSWER_WITHIN_S", 0.3)
    peer.send_signal(signal.SIGSTOP)
    os.waitpid(peer.pid, os.WUNTRACED)
    assert not knock()
    peer.kill()
    peer.wait()
    assert not knock()


def test_a_product_is_redone_and_the_last_loss_is_a_clear_error():
    with peermv.local(2) as net:
        D, (first, second) = net.distribute(A, products=1), net.peers
        os.kill(first.pid, signal.SIGKILL)
        np.testing.assert_allclose(D @ B, A @ B, atol=1e-12)
        result = solve_with(D, {300: signalling(signal.SIGKILL, second)})
        assert (result.converged, "Every peer is gone" in result.reason) == (False, True)
        assert result.residual == pytest.approx(np.linalg.norm(B - A @ result.x) / np.linalg.norm(B))
        assert result.residual < 1


def test_a_job_without_peers_goes_on_when_one_arrives(peers):
    (first,) = peers.network(1)
    with peermv.join(first.address, work=False) as net, ThreadPoolExecutor(1) as pool:
        solving = pool.submit(solve_with, net.distribute(A, products=1), {50: first.kill})
        first.wait()
        peers.start(listen=first.address)  # restarted on the same port
        assert_right(solving.result())
        assert solving.result().recoveries == 1


def test_a_peer_that_returns_wrong_numbers_is_named_and_dropped(peers, caplog):
    first, _ = peers.network(2)
    (liar,) = peers.ready(peers.start("--join", first.address, launcher=[sys.executable, "-c", LIAR]))
    small = peermv.load("poisson2d:30")
    with peermv.join(first.address, wait=3, work=False) as net:
        D = net.distribute(small)
        np.testing.assert_allclose(D.solve(small @ B[:900], rtol=1e-10).x, B[:900], atol=1e-6)
        assert D.report()["peers_at_end"] == 2
    assert f"{liar.address}), because it returned wrong numbers" in caplog.text


@pytest.mark.parametrize("columns", [(), (2,)])
def test_a_checkpoint_file_resumes_after_the_submitter_is_killed(tmp_path, columns):
    path, b = tmp_path / "x.npy", np.ones((3600, *columns))
    np.save(tmp_path / "b.npy", b)
    solve = ["solve", "poisson2d:60", "--peers", "2", "--solver", "cg", "--b", tmp_path / "b.npy"]
    solve += ["--preconditioner", "none", "--method", "contiguous"]
    residual = lambda x: np.linalg.norm(b - peermv.load("poisson2d:60") @ x) / np.linalg.norm(b)  # noqa: E731
    with subprocess.Popen([*PEERMV, *solve, "--checkpoint", path, "--network", "latency=20ms"]) as submitter:
        eventually(lambda: path.exists() and residual(np.load(path)) < 0.8)
        submitter.kill()
    assert np.load(path).shape == b.shape
    assert (
        report(*solve, "--x0", path, "--rtol", 0.8)["iterations"]
        < report(*solve, "--rtol", 0.8)["iterations"]
    )


def test_scripted_faults_strike_real_peers():
    done = report(
        "solve", "poisson2d:60", "--peers", 3, "--network", "latency=5ms", "--faults", "crash 2 at 50ms"
    )
    assert (done["converged"], done["peers_at_end"], done["recoveries"] >= 1) == (True, 1, True)
