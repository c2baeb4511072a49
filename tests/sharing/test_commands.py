"""Two users of one real peer, who see, wait for and cancel each other's jobs."""

import json
import os
import signal
import socket
import subprocess
from contextlib import ExitStack

import numpy as np
import scipy.sparse.linalg as spla

import peermv
from peermv.cli.job_control import describe_jobs
from peermv.client.connect import observing
from peermv.peer.job_control import job_report
from peermv.protocol.job_control import JobRecord
from tests.real import PEERMV, command, eventually, report

MATRIX = "poisson2d:50"  # 660 kB on a peer


def test_a_job_waits_for_a_frozen_user_until_that_job_is_cancelled(peers, token, tmp_path):
    (peer,) = peers.network(1, "--memory", "1MB")
    A, b, out = peermv.load(MATRIX), np.cos(np.arange(2500)), tmp_path / "x.npy"
    np.save(tmp_path / "b.npy", b)

    def submit(user, *arguments):
        process = subprocess.Popen(
            [*PEERMV, *map(str, arguments), "--join", peer.address, "--json"],
            env=os.environ | {"LOGNAME": user},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        cleanup.enter_context(process)
        cleanup.callback(process.kill)
        return process

    with ExitStack() as cleanup:
        observer = cleanup.enter_context(observing(peer.address, token))
        ada = submit(
            "ada", "multiply", MATRIX, "--power", 999999, "--exchange", "star", "--network", "latency=50ms"
        )
        bob = eventually(lambda: any(job["iterations"] for job in observer.jobs())) and submit(
            "bob", "solve", MATRIX, "--b", tmp_path / "b.npy", "--out", out
        )
        eventually(lambda: [job["state"] for job in observer.jobs()] == ["running", "waiting"])
        ada.send_signal(signal.SIGSTOP)
        held, waiting = report("jobs", "--join", peer.address)
        host = socket.gethostname()
        assert (held["owner"], held["state"], held["rows"]) == (f"ada@{host}", "running", 2500)
        assert held["memory_bytes"] > 500_000
        assert (waiting["owner"], waiting["waiting_for"]) == (f"bob@{host}", [held["job"]])

        assert "is cancelled" in command("cancel", held["job"][:6], "--join", peer.address).stdout
        stdout, stderr = bob.communicate(timeout=60)
        assert json.loads(stdout)["converged"]
        assert f"job {held['job']} of ada@{host} holds" in stderr
        np.testing.assert_allclose(np.load(out), spla.spsolve(A.tocsc(), b), atol=1e-5)

        ada.send_signal(signal.SIGCONT)
        assert f"Job {held['job']} was cancelled by" in ada.communicate(timeout=60)[1]
        assert ada.returncode == 1
        assert [job["state"] for job in observer.status()["jobs"]] == ["done", "cancelled"]


def test_text_from_other_machines_stays_text():
    odd = "a\x1b[2J\n\rb\u202e"
    table = describe_jobs(
        [job_report(JobRecord(odd, odd, "failed", odd, odd, waiting_for=(odd,), reason=odd))]
    )
    header, row = table.split("\n")
    assert (header + row).isprintable()
    assert row.count("a?[2J??b?") == 5
