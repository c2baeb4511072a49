"""What the timing benchmarks share: interleaved rounds, medians, and hand-started peers."""

import contextlib
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # SciPy's best setting here: a second thread slows its CG
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import psutil

from peermv.protocol.token import Token
from tests.real import Peers

MOST_TRIES, MOST_STOLEN = 6, 0.05


def seconds_of(function):
    started_s = time.perf_counter()
    function()
    return time.perf_counter() - started_s


def _stolen_s():
    return getattr(psutil.cpu_times(), "steal", 0.0)


def undisturbed(contender, most_stolen=MOST_STOLEN):
    """A virtual machine's host may take a core away for seconds. Such a turn is repeated, whosever it is."""
    for _ in range(MOST_TRIES):
        started_s, stolen_s = time.perf_counter(), _stolen_s()
        seconds = contender()
        if _stolen_s() - stolen_s <= 0.01 + most_stolen * (time.perf_counter() - started_s):
            break
    return seconds


def interleaved(contenders, rounds):
    """Each contender returns a time. After a round that warms up, they take turns; the medians count."""
    samples = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, contender in contenders.items():
            samples[name].append(undisturbed(contender))
    return {name: statistics.median(times[1:]) for name, times in samples.items()}


class Verdicts:
    def __init__(self):
        self.missed = 0

    def at_least(self, value, target, unit="x"):
        return self._judge(value, target is None or value >= target, f"at least {target}", target, unit)

    def at_most(self, value, target, unit="x"):
        return self._judge(value, value <= target, f"at most {target}", target, unit)

    def _judge(self, value, is_met, wanted, target, unit):
        self.missed += not is_met
        return f"{value:.2f}{unit}" + ("" if target is None else f" ({wanted}{'' if is_met else ': MISSED'})")


@contextlib.contextmanager
def tcp_peers(count):
    """Yield `peermv peer` processes on loopback, with their token in the environment."""
    os.environ["PEERMV_TOKEN"] = Token.generate().reveal()
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Peers(Path(folder))) as peers:
        yield peers.network(count)
