"""Running a kernel that releases the GIL on several threads.

This is a plain thread pool. Numba's parallel layer compiles slowly, and its portable back end aborts the
process when two jobs use it at once.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import pairwise
from typing import TypeVar

T = TypeVar("T")

MIN_SHARE_S = 100e-6  # waking a thread and waiting for it takes about half of this
_MIN_SHARE_ROWS = 100_000

# Threads start on demand, so the limit costs nothing.
_pool = ThreadPoolExecutor(max_workers=512, thread_name_prefix="peermv-kernel")


def run_split(kernel: Callable[..., T], rows: int, threads: int, *args: object) -> list[T]:
    """Call `kernel(start, stop, *args)` on equal shares of `rows`, and return the results in order.

    Vectors too short to repay a thread take fewer. The shares depend only on `rows` and `threads`.
    """
    shares = min(threads, rows // _MIN_SHARE_ROWS)
    if shares <= 1:
        return [kernel(0, rows, *args)]
    return run_shares(kernel, [rows * share // shares for share in range(shares + 1)], *args)


def run_shares(kernel: Callable[..., T], bounds: Sequence[int], *args: object) -> list[T]:
    """Call `kernel(start, stop, *args)` between each two bounds at once. The caller takes the first share."""
    others = [_pool.submit(kernel, start, stop, *args) for start, stop in pairwise(bounds[1:])]
    try:
        return [kernel(bounds[0], bounds[1], *args), *(share.result() for share in others)]
    except BaseException:
        wait(others)  # they still write to the caller's arrays
        raise
