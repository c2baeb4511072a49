"""Storage formats: tuned products beside SciPy's, the quality of `auto`, and memory.

Run: python benchmarks/formats.py [MATRIX ...]
Matrices named there join the comparison of `auto` with the fastest format.
"""

import statistics
import sys
import time
import timeit
from pathlib import Path

import numpy as np

from peermv.cli.output import format_table
from peermv.kernels import FragmentMatrix, warm_up
from peermv.kernels.blocks import ScipyProduct, csr_bytes
from peermv.kernels.choice import SMALL_NNZ
from peermv.kernels.survey import survey
from peermv.matrices import load

# Each with a matrix a tenth of its size.
LARGE = {
    "poisson2d:1000": "poisson2d:316",
    "poisson3d:64": "poisson3d:30",
    "diffusion2d:1000": "diffusion2d:316",
    "mesh2d:1000000": "mesh2d:100000",
    "powerlaw:500000": "powerlaw:50000",
}
GENERATED = [*LARGE.values(), "random:3000", "random:100000,density=0.0001", "banded:3000,hbw=200"]
PUBLIC = Path(__file__).resolve().parents[2] / "shared" / "matrices" / "real"


def interleaved_seconds(*calls, rounds=7, repeats=3):
    """Each call's median time. It runs a few times in a row, as it would in a solver."""
    times = [[] for _ in calls]
    for _ in range(rounds):
        for call, its_times in zip(calls, times, strict=True):
            call()
            for _ in range(repeats):
                start = time.perf_counter()
                call()
                its_times.append(time.perf_counter() - start)
    return [statistics.median(its_times) for its_times in times]


def measure_half(source):
    """The first of two peers: half of the rows, which read the other half of x as ghosts."""
    matrix = load(source)
    rows = matrix.shape[0] // 2
    half = matrix[:rows]
    x, out = np.cos(np.arange(matrix.shape[1])), np.empty(rows)
    x_own, x_ghost = x[:rows], x[rows:]
    start = time.perf_counter()
    fragment = FragmentMatrix(half, rows, products=1000 if source in LARGE else 10**6, threads=1, timed=True)
    build_s = time.perf_counter() - start

    def tuned():
        fragment.multiply_own(x_own, out)
        fragment.add_ghost(x_ghost, out)

    tuned_s, scipy_s = interleaved_seconds(tuned, lambda: half @ x)
    np.testing.assert_allclose(out, half @ x, atol=1e-9)
    return fragment, csr_bytes(half), build_s, tuned_s, scipy_s


def compare_halves():
    rows = []
    for source, tenth in LARGE.items():
        fragment, half_bytes, build_s, tuned_s, scipy_s = measure_half(source)
        small, _, _, small_tuned_s, small_scipy_s = measure_half(tenth)
        predicted_s = fragment.own_cost_s + fragment.ghost_cost_s
        times_ms = [1e3 * seconds for seconds in (build_s, tuned_s, predicted_s, scipy_s)]
        growth = [fragment.nbytes / small.nbytes, tuned_s / small_tuned_s, scipy_s / small_scipy_s]
        ratios = [scipy_s / tuned_s, fragment.nbytes / half_bytes, *growth]
        rows.append([source, fragment.format, *(f"{value:.2f}" for value in times_ms + ratios)])
    print("Half of each matrix on one thread. Times are in ms, and growth is from a matrix a tenth the size.")
    print("Targets: stencil product <= 0.8 ms; held <= 3x CSR; growth <= 12x, unless the cache explains it.")
    columns = ["matrix", "format", "build", "product", "predicted", "SciPy", "speed", "held/CSR"]
    print(format_table([*columns, "bytes growth", "time growth", "SciPy's growth"], rows))


def compare_choices(sources):
    rows, ratios, fresh_ratios = [], [], []
    for source in sources:
        matrix = load(source)
        # Two surveys, because a burst of other load can spoil all the timings of one format.
        surveys = [survey(matrix, products=10**6) for _ in range(2)]
        times = {
            first.format: min(first.product_seconds, second.product_seconds)
            for first, second in zip(*surveys, strict=True)
            if first.product_seconds
        }
        chosen = next(entry.format for entry in surveys[0] if entry.chosen)
        fastest = min(times, key=times.get)
        ratios.append(times[chosen] / times[fastest])
        fresh_s = times[chosen] if matrix.nnz >= SMALL_NNZ else scipy_seconds(matrix)
        fresh_ratios.append(fresh_s / times[fastest])
        rows.append(
            [Path(source).name, matrix.nnz, chosen, fastest, f"{ratios[-1]:.2f}", f"{fresh_ratios[-1]:.2f}"]
        )
    print("\nThe time of auto's format over the fastest one's, for a long job.")
    print(f"A fresh peer doesn't load Numba for under {SMALL_NNZ:,} entries, and multiplies through SciPy.")
    print(format_table(["matrix", "nnz", "auto", "fastest", "ratio", "on a fresh peer"], rows))
    means = statistics.geometric_mean(ratios), statistics.geometric_mean(fresh_ratios)
    print("Geometric mean: {:.3f}, and {:.3f} on a fresh peer (target: at most 1.10)".format(*means))


def scipy_seconds(matrix):
    product = ScipyProduct(matrix)
    x, out = np.ones(matrix.shape[1], matrix.dtype), np.empty(matrix.shape[0], matrix.dtype)
    return min(timeit.repeat(lambda: product(x, out), number=1, repeat=300))


if __name__ == "__main__":
    warm_up()
    compare_halves()
    public = [str(path) for path in sorted(PUBLIC.glob("*")) if path.suffix != ".json"]
    compare_choices([*GENERATED, *public, *sys.argv[1:]])
