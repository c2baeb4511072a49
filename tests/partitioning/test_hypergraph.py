"""The hypergraph method, and the process that it runs in."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import peermv
from peermv.partitioning import cut, mtkahypar_process
from tests.partitioning.cases import ODD, shuffled, with_loads

# On Windows, loading a library waits for any process's pending read of the same standard input.
NO_IMPORT_BESIDE_A_READER = """
import os, sys
pipe, readers = os.fstat(0), []
def check(event, args):
    if event == "subprocess.Popen":
        readers.append(args)
    elif event == "import" and readers and os.path.samestat(os.fstat(0), pipe):
        raise SystemExit("would hang importing " + args[0])
sys.addaudithook(check)
"""


@pytest.fixture(scope="module")
def grid():
    return shuffled(peermv.load("poisson2d:24"))


def test_finds_the_quarters_of_a_shuffled_grid_in_silence(grid, capfd):
    partition = cut(grid, 4, "hypergraph")
    assert partition.volume <= 1.05 * 4 * 24
    assert partition.max_load <= 1.03 * grid.nnz / 4
    assert capfd.readouterr() == ("", "")


def test_the_seed_decides_and_the_cores_do_not(grid, monkeypatch):
    owners = []
    for cores, seed in ((1, 1), (4, 1), (1, 2)):
        monkeypatch.setattr(mtkahypar_process, "usable_cores", lambda cores=cores: cores)
        owners.append(cut(grid, 5, "hypergraph", seed=seed).owner.tolist())
    assert owners[0] == owners[1] != owners[2]


def test_shares_follow_speeds(grid):
    speeds = np.array([1, 4, 2])
    assert (cut(grid, 3, "hypergraph", speeds=speeds).loads <= 1.03 * grid.nnz * speeds / 7).all()


@pytest.mark.parametrize("shape", ODD)
def test_odd_matrices(shape):
    for count in (1, 3, 11, 12):
        assert set(cut(ODD[shape], count, "hypergraph").owner.tolist()) == set(range(count))


def test_a_peer_too_slow_for_any_row_gets_a_shortest_one(grid):
    assert cut(grid, 3, "hypergraph", speeds=[1, 1e-6, 1]).loads[1] == 3


def test_balance_holds_with_few_rows_a_fragment():
    A = with_loads(np.random.default_rng(0).integers(1, 60, 60))
    assert cut(A, 15, "hypergraph").max_load <= 1.03 * A.nnz / 15


def test_other_threads_keep_running():
    with ThreadPoolExecutor() as pool:
        work = pool.submit(cut, peermv.load("poisson2d:40"), 8, "hypergraph")
        turns = 0
        while not work.done():
            turns += bool(psutil.Process().children())
            time.sleep(0.005)
    assert turns > 3 and work.result().count == 8


def test_a_crash_becomes_an_error(grid, tmp_path, monkeypatch):
    script = tmp_path / "crash.py"
    script.write_text("raise SystemExit('no room')")
    monkeypatch.setattr(mtkahypar_process, "CHILD", script)
    with pytest.raises(peermv.JobError, match=r"no room.*rcm"):
        cut(grid, 2, "hypergraph")


def test_the_child_ends_with_its_parent():
    script = (
        "import peermv, peermv.partitioning as p; p.cut(peermv.load('poisson2d:300'), 2000, 'hypergraph')"
    )

    def running(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    with subprocess.Popen([sys.executable, "-c", script]) as parent:
        while len(family := psutil.Process(parent.pid).children(recursive=True)) < 2:
            assert parent.poll() is None
            time.sleep(0.02)
        parent.kill()
    deadline = time.monotonic() + 15
    while any(map(running, family)) and time.monotonic() < deadline:
        time.sleep(0.02)
    survivors = list(filter(running, family))
    for process in survivors:
        process.kill()
    assert not survivors


@pytest.mark.skipif(sys.platform != "linux", reason="imitates Windows on Linux")
def test_the_child_loads_nothing_while_its_standard_input_is_being_read(grid, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(NO_IMPORT_BESIDE_A_READER)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert cut(grid, 4, "hypergraph").volume <= 1.05 * 4 * 24


def test_without_mtkahypar_only_this_method_is_missing():
    def partition(*options, without=True):
        hide = "import sys; sys.modules['mtkahypar'] = None; " if without else ""
        script = hide + "from peermv.cli.app import main; main()"
        command = [sys.executable, "-c", script, "partition", "mesh2d:20000", "--fragments=8", "--json"]
        return subprocess.run([*command, *options], capture_output=True, text=True)

    def methods(*options, **keywords):
        return [report["method"] for report in json.loads(partition(*options, **keywords).stdout)]

    slow_links = "--network=latency=1ms,bandwidth=1Mbit", "--products=1000000"
    assert methods(*slow_links, without=False) == ["hypergraph"]
    assert methods(*slow_links) in (["rcm"], ["contiguous"])
    assert len(methods("--method=all")) == 9
    named = partition("--method=hypergraph")
    assert named.returncode == 2 and "needs the package mtkahypar" in named.stderr


def test_a_sample_of_large_nets_still_finds_a_wide_band():
    A = peermv.load("banded:2000,hbw=100")
    assert cut(shuffled(A), 2, "hypergraph").volume <= 1.1 * 2 * 100
