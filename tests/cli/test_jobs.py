"""The job commands as users run them."""

import contextlib
import json
import os
import pty
import subprocess
import sys

import numpy as np
import pytest
import scipy.io
from typer.testing import CliRunner

import peermv
from peermv.cli.app import app
from tests.real import PEERMV, command, free_address, report

JOB_KEYS = (
    "rows cols nnz peers method network world seconds setup_seconds bytes_sent bytes_by_kind recoveries"
)
SIMULATED = ["--peers", 3, "--network", "lan", "--simulate"]


def test_multiply_reads_and_writes_files(tmp_path):
    A, x = peermv.load("random:40,density=0.2"), np.cos(np.arange(40))
    scipy.io.mmwrite(tmp_path / "A.mtx", A)
    np.save(tmp_path / "x.npy", x)
    done = report(
        "multiply", tmp_path / "A.mtx", "--x", tmp_path / "x.npy", "--power", 2, "--out", tmp_path / "y.npy"
    )
    assert set(JOB_KEYS.split()) <= set(done)
    assert done["peers"] == done["peers_at_end"] > 0
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), A @ (A @ x))
    assert done["norm"] == pytest.approx(np.linalg.norm(A @ (A @ x)))


def test_a_solve_that_stops_early_writes_its_best_x_and_exits_with_1(tmp_path):
    files = [
        "--out",
        tmp_path / "x.csv",
        "--plot",
        tmp_path / "steps.png",
        "--trace",
        tmp_path / "trace.json",
    ]
    done = report(
        "solve", "poisson2d:30", "--maxiter=5", "--preconditioner=jacobi", *files, *SIMULATED, status=1
    )
    A, x = peermv.load("poisson2d:30"), np.loadtxt(tmp_path / "x.csv")
    assert (done["converged"], done["iterations"], done["world"]) == (False, 5, "simulated")
    assert done["residual"] == pytest.approx(np.linalg.norm(A @ (1 - x)) / np.linalg.norm(A @ np.ones(900)))
    assert (tmp_path / "steps.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]


def test_eigen_and_pagerank():
    exact = 4 - 4 * np.cos(np.pi / 11)
    assert report("eigen", "poisson2d:10", "-k", 1, "--which", "smallest", *SIMULATED)["values"] == [
        pytest.approx(exact)
    ]
    ranks = [node["rank"] for node in report("pagerank", "powerlaw:50", "--damping", 0, *SIMULATED)["top"]]
    assert ranks == pytest.approx([1 / 50] * 5)


def test_the_demo_shows_progress_on_a_terminal_and_checks_itself():
    screen, terminal = pty.openpty()
    arguments = [*PEERMV, "demo", "poisson2d:30", "--peers", "2", "--network", "latency=10ms", "--per-peer"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, stderr=terminal, text=True, env=environment
    ) as demo:
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):
            while chunk := os.read(screen, 4096):
                shown += chunk
        lines = demo.stdout.read().splitlines()
    os.close(screen)
    assert (demo.returncode, "peers: 2" in lines, "agrees with SciPy: yes" in lines) == (0, True, True)
    assert b"residual" in shown


def test_a_job_may_start_the_network_that_peers_join(peers):
    address = free_address()
    peers.start("--join", address)
    assert report("multiply", "poisson2d:5", "--listen", address, "--wait", 1)["peers"] == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("multiply missing.mtx", "missing.mtx"),
        ("multiply poisson2d:3 --x short.npy", "9"),
        ("multiply poisson2d:3 --out nowhere/y.npy", "nowhere"),
        ("multiply poisson2d:3 --format csx", "csr"),
        ("multiply poisson2d:3 --fragments many", "--fragments"),
        ("multiply poisson2d:3 --network latency=5", "unit"),
        ("multiply poisson2d:3 --simulate", "--network"),
        ("multiply poisson2d:3 --wait 2", "--join"),
        ("multiply poisson2d:3 --join localhost:1 --peers 2", "--wait"),
        ("multiply poisson2d:3 --join a:b", "host:port"),
        ("multiply wide.mtx --out wide.mtx", "overwrite"),
        ("solve wide.mtx", "square"),
        ("solve absent.mtx --network nat=50%", "Only a simulation"),  # before the matrix is read
        ("solve absent.mtx --faults lifetime=5", "unit"),
        ("solve poisson2d:3 --solver lu", "gmres"),
        ("solve poisson2d:3 --b carried", "no right-hand side"),
        ("solve poisson2d:3 --peers 2 --network lan --simulate --method best", "contiguous"),
        ("solve poisson2d:3 --peers 2 --network lan --simulate --fragments 10", "9 rows"),
        ("pagerank poisson2d:3 --damping 1", "below 1"),
    ],
)
def test_bad_input_is_named(arguments, cause, tmp_path, monkeypatch, token):
    monkeypatch.chdir(tmp_path)
    np.save("short.npy", np.ones(4))
    scipy.io.mmwrite("wide.mtx", peermv.load("poisson2d:2")[:2])
    error = CliRunner().invoke(app, arguments.split()).exception
    assert isinstance(error, peermv.InputError)
    assert cause in str(error)


def test_an_error_is_a_message_and_status_2():
    done = command("solve", "missing.mtx", "--json")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)


def test_the_token_is_made_once_and_carried_to_another_machine(token, tmp_path, monkeypatch):
    monkeypatch.delenv("PEERMV_TOKEN")
    printed, elsewhere = command("token").stdout, tmp_path / "elsewhere"
    assert command("token", "--set", "--token-file", elsewhere, input=printed[:-3]).returncode == 2
    assert command("token", "--set", "--token-file", elsewhere, input=printed).returncode == 0
    assert elsewhere.read_text() == printed == command("token").stdout != command("token", "--new").stdout


def test_every_commands_help_has_an_example_and_loads_no_numerics():
    for name in [registered.callback.__name__ for registered in app.registered_commands]:
        assert "Example: peermv " + name in " ".join(CliRunner().invoke(app, [name, "--help"]).output.split())
    assert (
        subprocess.run(
            [sys.executable, "-c", "import sys, peermv.cli.app; sys.exit('numpy' in sys.modules)"]
        ).returncode
        == 0
    )
