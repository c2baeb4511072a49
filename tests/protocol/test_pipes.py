import asyncio
import errno
import os
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import psutil
import pytest

from peermv.errors import InputError
from peermv.protocol import pipes
from peermv.protocol.messages import Halo

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux uses named pipes")


@pytest.mark.parametrize(("platform", "available"), [("linux", True), ("darwin", False), ("win32", False)])
def test_only_linux_uses_named_pipes(monkeypatch, platform, available):
    monkeypatch.setattr(sys, "platform", platform)
    assert runpy.run_path(pipes.__file__)["AVAILABLE"] is available


async def test_a_halo_longer_than_its_pipe_arrives_whole(tmp_path):
    arrived, values = asyncio.Queue(), np.random.default_rng(0).random(300_000)
    one = pipes.Pipes(tmp_path / "job", "a", {"b": 1}, lambda *_: None)
    other = pipes.Pipes(tmp_path / "job", "b", {"a": 1}, lambda _, halo: arrived.put_nowait(halo))
    one.send("b", Halo(1, 2, 3, values))
    np.testing.assert_array_equal((await arrived.get()).values, values)
    one.close()
    other.close()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("free_inodes", range(4))
async def test_a_folder_without_free_inodes_is_named_and_nothing_stays_open(
    tmp_path, monkeypatch, free_inodes
):
    def mkfifo(path, mode, real=os.mkfifo):
        if len(list(tmp_path.iterdir())) >= free_inodes:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        real(path, mode)

    monkeypatch.setattr(os, "mkfifo", mkfifo)
    descriptors = psutil.Process().num_fds()
    with pytest.raises(InputError, match=f"{tmp_path}: No space left on device"):
        pipes.Pipes(tmp_path / "job", "a", {"b": 1, "c": 1}, lambda *_: None)
    assert psutil.Process().num_fds() == descriptors
    assert not list(tmp_path.iterdir())


async def test_long_halos_cross_before_either_side_goes_on(tmp_path, monkeypatch):
    monkeypatch.setattr(pipes, "SLEEP_MS", 5000)
    values, left_unsent = np.arange(200_000.0), []

    def side(own, other):
        def deliver(_, halo):
            np.testing.assert_array_equal(halo.values, values)
            left_unsent.append(len(ends._lines[other].unsent))
            arrived.append(halo)

        ends, arrived = pipes.Pipes(tmp_path / "job", own, {other: len(values)}, deliver), []
        return ends, other, arrived

    def swap(ends, other, arrived):
        for step in range(20):
            ends.send(other, Halo(1, step, 3, values))
            while len(arrived) <= step:
                ends.wait_briefly()

    sides = [side("a", "b"), side("b", "a")]
    for ends, *_ in sides:  # the threads stand for two processes, each with a loop of its own
        ends._loop = Mock(wraps=ends._loop, add_writer=Mock(), remove_writer=Mock())
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda one: swap(*one), sides))
    for ends, *_ in sides:
        ends.close()
    assert left_unsent == [0] * 40
