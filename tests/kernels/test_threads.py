import threading
import time

import pytest

from peermv.kernels import run_split


def test_shares_cover_the_rows_in_order_and_run_at_once():
    together = threading.Barrier(3, timeout=60)

    def share(start, stop, label):
        together.wait()
        return start, stop, label

    assert run_split(share, 900_001, 3, "x") == [
        (0, 300_000, "x"),
        (300_000, 600_000, "x"),
        (600_000, 900_001, "x"),
    ]


@pytest.mark.parametrize("rows", [0, 5000])
def test_short_vectors_stay_on_the_calling_thread(rows):
    assert run_split(lambda *bounds: (bounds, threading.get_ident()), rows, 8) == [
        ((0, rows), threading.get_ident())
    ]


def test_a_failure_is_raised_only_when_no_share_is_still_writing():
    finished = []

    def share(start, stop):
        if start == 0:
            raise ZeroDivisionError
        time.sleep(0.05)
        finished.append(start)

    with pytest.raises(ZeroDivisionError):
        run_split(share, 10**6, 2)
    assert finished == [500_000]
