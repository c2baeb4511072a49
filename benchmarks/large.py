"""What the submitter needs for a matrix that it can't hold, on separate `peermv peer` processes.

Name some of: generated, file, memory, capped. `--release FOLDER` names a checkout to time the file against.
"""

import argparse
import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import scipy.io
from side_by_side import Verdicts, tcp_peers

import peermv
from peermv.matrices import open_rows
from peermv.protocol.token import Token
from peermv.scratch import scratch_folder
from tests.real import PEERMV, Peers

MB = 1e6
IN_MEMORY = """
import sys, numpy as np, peermv
A, b = peermv.load("poisson2d:3163"), np.random.default_rng(0).random(3163**2)
open("/proc/self/clear_refs", "w").write("5")  # generating isn't part of the peak
with peermv.join(sys.argv[1], wait=2, work=False) as net:
    x = net.distribute(A).solve(b).x
print(open("/proc/self/status").read())
assert np.linalg.norm(b - A @ x) <= 1e-8 * np.linalg.norm(b)
"""
# A child's peak would include this process's, from before it starts the new program.
WITH_PEAK = """
import atexit, sys
atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
from peermv.__main__ import main
main()
"""


def peak_bytes(status):
    return 1024 * int(re.search(r"VmHWM:\s+(\d+)", status)[1])


def submit(*arguments, **options):
    """The report of a command, with its peak memory and its whole time."""
    started_s = time.perf_counter()
    line = [sys.executable, "-c", WITH_PEAK, *map(str, arguments), "--json"]
    done = subprocess.run(line, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) | {
        "peak": peak_bytes(done.stderr),
        "all_s": time.perf_counter() - started_s,
    }


def generated(verdicts, folder, _):
    text = "poisson3d:200"
    with tcp_peers(2) as (first, _):
        report = submit("solve", text, "--join", first.address, "--wait", 2, "--out", folder / "x.npy")
    assert np.abs(np.load(folder / "x.npy") - 1).max() < 1e-5
    share = 100 * report["setup_bytes"] / open_rows(text).csr_bytes
    print(
        f"{text}: peak {verdicts.at_most(report['peak'] / MB, 400, ' MB')}, "
        f"set-up sends {verdicts.at_most(share, 1, '%')} of the CSR; set-up {report['setup_seconds']:.1f} s, "
        f"{report['iterations']} iterations of {report['solver']}/{report['preconditioner']}, "
        f"{report['all_s']:.1f} s in all"
    )


def write_shuffled(path, A):
    entries, order = A.tocoo(), np.random.default_rng(0).permutation(A.nnz)
    entries.row, entries.col, entries.data = entries.row[order], entries.col[order], entries.data[order]
    scipy.io.mmwrite(path, entries, symmetry="general")


def file(verdicts, folder, release):
    A = peermv.load("diffusion2d:3163")
    write_shuffled(folder / "A.mtx", A)
    x = np.cos(np.arange(A.shape[0]))
    np.save(folder / "x.npy", x)
    seconds = {}
    for name, checkout in {"ours": Path(__file__).parents[1], "release": release}.items():
        if checkout is None:
            continue
        with contextlib.chdir(checkout), tcp_peers(2) as (first, _):
            vectors = "--x", folder / "x.npy", "--out", folder / "y.npy"
            report = submit("multiply", folder / "A.mtx", "--join", first.address, "--wait", 2, *vectors)
        np.testing.assert_allclose(np.load(folder / "y.npy"), A @ x, atol=1e-9)
        seconds[name] = report["all_s"] - report["seconds"]
        peak = (
            verdicts.at_most(report["peak"] / MB, 400, " MB")
            if name == "ours"
            else f"{report['peak'] / MB:.0f} MB"
        )
        print(f"{A.nnz:,} shuffled entries, {name}: peak {peak}, {seconds[name]:.1f} s without the product")
    if release:
        print(f"  time over the release's: {verdicts.at_most(seconds['ours'] / seconds['release'], 1.5)}")


def memory(verdicts, *_):
    with tcp_peers(2) as (first, _):
        status = subprocess.check_output([sys.executable, "-c", IN_MEMORY, first.address], text=True)
    ratio = peak_bytes(status) / open_rows("poisson2d:3163").csr_bytes
    print(
        f"poisson2d:3163 in memory, a default solve: the peak over the CSR is {verdicts.at_most(ratio, 3.5)}"
    )


def capped(_, folder, __):
    text, count = "poisson3d:160", 8
    cap_bytes = int(0.95 * open_rows(text).csr_bytes)
    limited = ["sh", "-c", f'ulimit -v {cap_bytes // 1024} && exec "$@"', "sh"]
    os.environ["PEERMV_TOKEN"] = Token.generate().reveal()
    with contextlib.closing(Peers(folder)) as peers:
        first = peers.start(launcher=[*limited, *PEERMV])
        others = [
            peers.start("--join", first.address, launcher=[*limited, *PEERMV]) for _ in range(count - 1)
        ]
        peers.ready(first, *others)
        options = "--preconditioner", "jacobi", "--out", folder / "x.npy"
        line = [
            *limited,
            *PEERMV,
            "solve",
            text,
            "--join",
            first.address,
            "--wait",
            count,
            *options,
            "--json",
        ]
        with subprocess.Popen(list(map(str, line)), stdout=subprocess.PIPE) as submitter:
            with peermv.join(first.address, work=False) as net:
                while submitter.poll() is None and not any(job["iterations"] > 100 for job in net.jobs()):
                    time.sleep(1)
            others[0].kill()
            report = json.loads(submitter.communicate()[0])
    assert report["recoveries"] and np.abs(np.load(folder / "x.npy") - 1).max() < 1e-5
    print(
        f"{text} on {count} peers, each process capped at {cap_bytes / MB:.0f} MB, one killed: "
        f"{report['iterations']} iterations in {report['seconds']:.1f} s"
    )


def main():
    cases = {case.__name__: case for case in (generated, file, memory, capped)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(cases))
    parser.add_argument("--release", type=Path)
    arguments, verdicts = parser.parse_args(), Verdicts()
    for name in arguments.cases:
        with tempfile.TemporaryDirectory(dir=scratch_folder()) as folder:
            cases[name](verdicts, Path(folder), arguments.release)
    return verdicts.missed > 0


if __name__ == "__main__":
    sys.exit(main())
