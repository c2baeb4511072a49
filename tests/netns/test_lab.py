"""The lab does what the other tests rely on."""

import subprocess
import sys
import time

import pytest

pytestmark = pytest.mark.netns

SINK = """
import socket
listener = socket.create_server(("", 9000))
print(flush=True)
connection, _ = listener.accept()
while connection.recv(1 << 20):
    pass
"""
SOURCE = "import socket, sys; socket.create_connection((sys.argv[1], 9000)).sendall(bytes(500_000))"


def test_links_are_no_faster_than_asked(lab):
    first, second = (lab.add_host(delay_s=0.01, bytes_per_s=1e6) for _ in range(2))
    assert lab.round_trip_s(first, second) > 0.036
    sink = lab.start(second, sys.executable, "-c", SINK, stdout=subprocess.PIPE)
    sink.stdout.readline()
    start_s = time.monotonic()
    first.run(sys.executable, "-c", SOURCE, second.address)
    assert sink.wait(30) == 0 and time.monotonic() - start_s > 0.5


def test_a_partition_separates_its_sides_only_until_it_heals(lab):
    first, second, third = (lab.add_host() for _ in range(3))
    lab.partition([first], [second])
    assert lab.round_trip_s(first, second, 2) is None
    assert lab.round_trip_s(first, third, 2) is not None
    lab.heal()
    assert lab.round_trip_s(first, second, 2) is not None


def test_a_host_behind_nat_only_dials_out(lab):
    public, hidden = lab.add_host(), lab.add_host(behind_nat=True)
    assert lab.round_trip_s(hidden, public, 2) is not None
    assert lab.round_trip_s(public, hidden, 2) is None
