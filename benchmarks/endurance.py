"""One peer's memory and descriptors through 500 jobs and 100,000 malformed messages.

python benchmarks/endurance.py
"""

import sys
import time

from side_by_side import Verdicts, tcp_peers

# isort: split
import psutil

from peermv.protocol.token import find_token
from tests.runtime.abuse import run_jobs, send_garbage

ROUNDS = 5


def main():
    verdicts, readings = Verdicts(), []
    with tcp_peers(1) as (peer,):
        process = psutil.Process(peer.pid)
        for done in range(
            ROUNDS + 1
        ):  # the first round loads what is imported on first use, and doesn't count
            send_garbage(peer.address, find_token(), 100_000 // ROUNDS, seed=done)
            run_jobs(peer.address, 500 // ROUNDS)
            time.sleep(1)
            readings.append((process.memory_info().rss / 1e6, process.num_fds()))
            print(
                f"{done * 100} jobs, {done * 20_000:,} messages: "
                f"{readings[-1][0]:.1f} MB, {readings[-1][1]} descriptors"
            )
    print(f"memory grew by {verdicts.at_most(readings[-1][0] - readings[0][0], 5, ' MB')}", end=", ")
    print(f"descriptors by {verdicts.at_most(readings[-1][1] - readings[0][1], 0, '')}")
    return bool(verdicts.missed)


if __name__ == "__main__":
    sys.exit(main())
