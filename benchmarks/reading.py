"""Reading Matrix Market files beside scipy.io.mmread: time, peak memory and growth.

    python benchmarks/reading.py [--entries 5000000] [--growth 10]

Every reading runs in a new process on one thread. The largest file takes 1.8 GB in the temporary folder.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import scipy.io
import scipy.sparse
from threadpoolctl import threadpool_limits

import peermv

MAX_TIME_RATIO = 6
MAX_MEMORY_RATIO = 3
ENTRIES_PER_ROW = 10


def peak_bytes() -> int:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    if sys.platform == "linux":  # getrusage would report the parent's peak, which a child inherits here
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def read_once(reader: str, path: str) -> dict:
    scipy.io.mminfo(path)  # loads SciPy's reader, so that the limit reaches it
    threadpool_limits(1)
    read = peermv.load if reader == "peermv" else scipy.io.mmread
    held = psutil.Process().memory_info().rss
    start = time.perf_counter()
    matrix = read(path)
    seconds, added = time.perf_counter() - start, peak_bytes() - held
    check = float(np.linalg.norm(matrix @ np.cos(np.arange(matrix.shape[1]))))
    parts = (matrix.data, matrix.indices, matrix.indptr) if reader == "peermv" else ()
    return {"seconds": seconds, "added": added, "csr": sum(part.nbytes for part in parts), "check": check}


def measure(reader: str, path: Path) -> dict:
    command = [sys.executable, __file__, "--read", reader, str(path)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def compare(name: str, path: Path, repeats: int) -> tuple[float, float]:
    """Print one row, and return both readers' median seconds."""
    runs = [(measure("peermv", path), measure("scipy", path)) for _ in range(repeats)]
    assert np.isclose(runs[0][0]["check"], runs[0][1]["check"], rtol=1e-12), "the readers disagree"
    ours, theirs = (statistics.median(run[side]["seconds"] for run in runs) for side in (0, 1))
    memory = max(run[0]["added"] / run[0]["csr"] for run in runs)
    verdict = "met" if ours / theirs <= MAX_TIME_RATIO and memory <= MAX_MEMORY_RATIO else "MISSED"
    print(
        f"{name:<34}{ours:>9.2f}{theirs:>9.2f}{ours / theirs:>11.1f}x{memory:>13.1f}x  {verdict}", flush=True
    )
    return ours, theirs


def scattered(entries: int) -> scipy.sparse.coo_array:
    """17-digit values at random columns, listed column by column as in the SuiteSparse collection."""
    rng = np.random.default_rng(0)
    size = entries // ENTRIES_PER_ROW
    rows = rng.integers(size, size=entries, dtype=np.int32)
    columns = (np.arange(entries) * size // entries).astype(np.int32)
    return scipy.sparse.coo_array((rng.standard_normal(entries), (rows, columns)), shape=(size, size))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--entries", type=int, default=5_000_000)
    parser.add_argument("--growth", type=int, default=10, help="size of the large file; 1 leaves it out")
    parser.add_argument("--read", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.read:
        print(json.dumps(read_once(*options.read)))
        return
    entries, growth = options.entries, options.growth
    print(f"{f'{entries:,} entries':<34}{'peermv s':>9}{'mmread s':>9}{'time ratio':>12}{'memory / CSR':>14}")
    print(f"{'target':<52}{f'<= {MAX_TIME_RATIO}x':>12}{f'<= {MAX_MEMORY_RATIO}x':>14}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "matrix.mtx"
        scipy.io.mmwrite(path, peermv.load(f"poisson2d:{round((entries / 5) ** 0.5)}"), symmetry="general")
        compare("poisson2d, short values", path, 3)
        scipy.io.mmwrite(
            path, peermv.load(f"diffusion2d:{round((entries / 3) ** 0.5)}"), symmetry="symmetric"
        )
        compare("diffusion2d, one triangle", path, 3)
        scipy.io.mmwrite(path, scattered(entries), symmetry="general")
        small = compare("scattered, 17 digits", path, 3)
        if growth > 1:
            scipy.io.mmwrite(path, scattered(growth * entries), symmetry="general")
            large = compare(f"scattered, {growth} times the entries", path, 1)
            ours, theirs = (after / before / growth for before, after in zip(small, large, strict=True))
            print(f"Time an entry, large file / small file: {ours:.2f} (linear is 1; mmread {theirs:.2f})")


if __name__ == "__main__":
    main()
