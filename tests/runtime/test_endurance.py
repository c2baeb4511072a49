import psutil

from tests.real import eventually, report
from tests.runtime.abuse import run_jobs, send_garbage


def test_a_peer_serves_on_after_many_jobs_and_malformed_messages(peers, token):
    """benchmarks/endurance.py does the same at full size, and follows the peer's memory."""
    (peer,) = peers.network(1)
    process = psutil.Process(peer.pid)
    run_jobs(peer.address, 10)
    descriptors = process.num_fds()
    send_garbage(peer.address, token, 10_000)
    run_jobs(peer.address, 30)
    eventually(lambda: process.num_fds() <= descriptors)
    eventually(lambda: [one["jobs"] for one in report("status", "--join", peer.address)["peers"]] == [[]])
