"""`D @ x` on 2 local peers, beside SciPy and Dask (2 workers), and the size of an idle peer.

python benchmarks/products.py
"""

import operator
import statistics
import sys
from functools import partial

from side_by_side import Verdicts, interleaved, seconds_of, tcp_peers

# isort: split
import distributed
import numpy as np
import psutil

import peermv


def dask_product(client, A):
    """Each worker keeps half of the rows, and is sent only the part of x that they read."""
    halves = []
    for worker, rows in zip(client.nthreads(), (A[: A.shape[0] // 2], A[A.shape[0] // 2 :]), strict=True):
        columns = slice(rows.indices.min(), rows.indices.max() + 1)
        halves.append((worker, client.scatter(rows[:, columns], workers=worker), columns))

    def product(x):
        futures = []
        for worker, block, columns in halves:
            part = client.scatter(x[columns], workers=worker, direct=True, hash=False)
            futures.append(client.submit(operator.matmul, block, part, workers=worker, pure=False))
        return np.concatenate(client.gather(futures, direct=True))

    return product


def typical_seconds(product, x):
    return statistics.median(seconds_of(partial(product, x)) for _ in range(15))


def main():
    verdicts = Verdicts()
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**settings) as cluster, distributed.Client(cluster) as client:
        for source in ("poisson2d:1000", "poisson3d:64"):
            A = peermv.load(source)
            x = np.cos(np.arange(A.shape[1]))
            with peermv.local(2) as net:
                products = {"ours": net.distribute(A).dot, "SciPy": A.dot, "Dask": dask_product(client, A)}
                for product in products.values():
                    np.testing.assert_allclose(product(x), A @ x, atol=1e-12)
                times = interleaved(
                    {name: partial(typical_seconds, one, x) for name, one in products.items()}, 7
                )
            rivals = (
                f"{name} {times[name] * 1e3:.3g} ms, {verdicts.at_least(times[name] / times['ours'], target)}"
                for name, target in (("SciPy", 1), ("Dask", 5))
            )
            print(f"{source}: {times['ours'] * 1e3:.3g} ms; {'; '.join(rivals)}", flush=True)
    with peermv.local(1) as net, tcp_peers(1) as (peer,):
        for name, pid in (("local peer", net.peers[0].pid), ("`peermv peer`", peer.pid)):
            print(
                f"an idle {name}: {verdicts.at_most(psutil.Process(pid).memory_info().rss / 1e6, 70, ' MB')}"
            )
    return bool(verdicts.missed)


if __name__ == "__main__":
    sys.exit(main())
