"""What a program's peers and matrices do when it is interrupted, forks, forgets them or dies."""

import asyncio
import gc
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
import scipy.sparse

import peermv
from tests.real import eventually, is_running

A = peermv.load("poisson2d:20")
ONES = np.ones(400)

UNGUARDED_SCRIPT = """
import os, sys, time, numpy, peermv
net = peermv.local(2)
D = net.distribute(peermv.load("poisson2d:200"))
D @ numpy.ones(40000)
if os.fork() == 0:
    time.sleep(5 if sys.argv[1] == "kill" else 0)  # holds the peers' pipes open
    sys.exit()
print(net.peers[0].address, *(peer.pid for peer in net.peers), flush=True)
time.sleep(0.5 if sys.argv[1] == "exit" else 60)
assert (D @ numpy.ones(40000)).sum() == 800
"""


def folder_of(address):
    return Path(address.removeprefix("ipc://")).parent


@pytest.mark.parametrize("ending", ["exit", "kill", "kill the group"])
def test_nothing_stays_behind_however_the_parent_ends(ending, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(UNGUARDED_SCRIPT)
    with subprocess.Popen(
        [sys.executable, script, ending], stdout=subprocess.PIPE, text=True, process_group=0
    ) as parent:
        address, *pids = parent.stdout.readline().split()
        assert folder_of(address).stat().st_mode & 0o077 == 0
        if ending != "exit":
            (os.kill if ending == "kill" else os.killpg)(parent.pid, signal.SIGKILL)
        assert parent.wait() == (0 if ending == "exit" else -signal.SIGKILL)
    eventually(lambda: not any(is_running(int(pid)) for pid in pids) and not folder_of(address).exists())


def test_garbage_collection_frees_threads_descriptors_and_peers():
    gc.collect()
    threads, descriptors = set(threading.enumerate()), psutil.Process().num_fds()
    net = peermv.local(1)
    peer, D = net.peers[0], net.distribute(A)
    del net
    assert (D @ ONES).sum() == 80  # the matrix keeps its network
    del D
    gc.collect()
    eventually(lambda: not is_running(peer.pid) and not folder_of(peer.address).exists())
    eventually(lambda: set(threading.enumerate()) <= threads and psutil.Process().num_fds() <= descriptors)


@pytest.mark.parametrize("start", [peermv.local, peermv.simulate])
def test_an_interrupt_cancels_the_call_only_even_inside_a_running_loop(start):
    async def cell(D):
        interrupt = threading.Timer(0.3, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
        interrupt.start()
        with pytest.raises(KeyboardInterrupt):
            D.power(ONES, 10**9)
        return D.power(ONES, 3)

    with start(2) as net:
        loop = asyncio.new_event_loop()
        y = loop.run_until_complete(cell(net.distribute(scipy.sparse.eye_array(400, k=1))))
        loop.close()
    assert y.sum() == 397


def test_an_interrupted_product_does_not_write_into_the_next():
    large = peermv.load("diffusion2d:150")
    x, y = np.random.default_rng(0).random((2, large.shape[0]))
    with peermv.local(2) as net:
        D, slow = net.distribute(large), net.peers[0].pid
        os.kill(slow, signal.SIGSTOP)
        threading.Timer(0.3, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            D @ x
        threading.Timer(0.3, os.kill, [slow, signal.SIGCONT]).start()
        np.testing.assert_allclose(D.T @ y, large.T @ y, atol=1e-11)


def test_threads_may_share_a_matrix_and_closing_ends_their_calls():
    with peermv.local(2) as net, ThreadPoolExecutor(4) as pool:
        D = net.distribute(A / 8)
        assert list(pool.map(lambda scale: (D @ (scale * ONES)).sum(), range(20))) == list(range(0, 200, 10))
        started = threading.Event()
        endless = pool.submit(D.power, ONES, 10**9, callback=lambda *_: started.set())
        started.wait()
        D.close()
        with pytest.raises(peermv.JobError, match="closed"):
            endless.result()
        with pytest.raises(peermv.JobError, match="closed"):
            D @ ONES
    with pytest.raises(peermv.NetworkError, match="closed"):
        net.distribute(A)


def test_a_small_job_loads_no_compiler_and_opens_no_tcp_socket():
    with peermv.local(1) as net:
        net.distribute(A).solve(ONES)
        process = psutil.Process(net.peers[0].pid)
        assert not process.net_connections("inet")
        assert not any("llvmlite" in region.path for region in process.memory_maps())


def test_peers_on_dask_workers():
    distributed = pytest.importorskip("distributed")
    cluster = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**cluster) as cluster, distributed.Client(cluster) as client:
        with peermv.on_dask(client) as net:
            assert {peer.pid for peer in net.peers} == set(client.run(os.getpid).values())
            np.testing.assert_allclose(net.distribute(A).solve(A @ ONES).x, 1, rtol=1e-6)
        names = client.run(lambda: [thread.name for thread in threading.enumerate()])
        assert not any("peermv" in each for each in names.values())
