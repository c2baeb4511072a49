"""Every measure against a count made one entry at a time."""

import math
from collections import Counter

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

from peermv.partitioning import Partition, cut
from tests.partitioning.cases import Streamed, in_short_stretches, scattered, with_loads


@pytest.mark.parametrize("form", ["in memory", "in pieces", "in strides", "in strides, cut by rows"])
@settings(max_examples=80)
@given(st.integers(1, 25), st.integers(0, 25), st.integers(1, 12), st.floats(0, 0.6), st.integers(0, 999))
def test_measures_equal_a_direct_count(form, rows, columns, count, density, seed):
    stride = 2 + seed % 5 if "strides" in form else 1
    cut_stride = stride if form == "in strides" else 1
    groups = -(-rows // cut_stride)
    columns, count = columns if seed % 2 and columns else rows, min(count, groups)
    A = scattered(rows, columns, density, seed)
    owners = np.random.default_rng(seed).permutation(groups) % count
    owners = owners if seed % 3 else np.sort(owners)
    with in_short_stretches():
        source = A if form == "in memory" else Streamed(A, 1 + seed % 7, stride)
        assert_measures(Partition(source, owners, count, "test"), A, owners.repeat(cut_stride)[:rows])


def assert_measures(p, A, owner):
    (rows, columns), count = A.shape, p.count
    entries = list(zip(*A.nonzero(), strict=True))
    uses = Counter((owner[i], j) for i, j in entries)
    holder = owner.tolist()
    if rows != columns:
        holder = [max(range(count), key=lambda f, j=j: (uses[f, j], -f)) for j in range(columns)]
    sent = np.zeros((count, count), dtype=int)
    for reader, j in uses:
        sent[holder[j], reader] += holder[j] != reader

    def counted(*phases):
        phases = [{(index, a, b) for index, a, b in phase if a != b} for phase in phases]
        return sum(map(len, phases)), sum(len({(a, b) for _, a, b in phase}) for phase in phases)

    width = {1: 1, 4: 2, 6: 2, 8: 2, 9: 3, 10: 2, 12: 3}.get(count, 1)
    cell = {(i, j): owner[i] // width * width + holder[j] % width for i, j in entries}

    assert p.owner.tolist() == p.owners_of(np.arange(rows)).tolist() == owner.tolist()
    for f in range(count):
        assert np.arange(rows)[p.fragment_rows[f]].tolist() == [i for i in range(rows) if owner[i] == f]
        assert np.arange(columns)[p.fragment_columns[f]].tolist() == [
            j for j in range(columns) if holder[j] == f
        ]
        assert p.ghosts[f].tolist() == sorted(j for reader, j in uses if reader == f != holder[j])
    assert p.column_counts.tolist() == [holder.count(f) for f in range(count)]
    assert p.lower_bound == max(math.ceil(len(entries) / count), np.diff(A.indptr).max())
    assert p.loads.tolist() == [sum(owner[i] == f for i, _ in entries) for f in range(count)]
    assert p.row_counts.tolist() == np.bincount(owner).tolist()
    assert p.column_owner.tolist() == holder
    assert p.needed.tolist() == [sum(reader == f for reader, _ in uses) for f in range(count)]
    assert p.traffic.toarray().tolist() == sent.tolist()
    assert (p.volume, p.messages) == (sent.sum(), np.count_nonzero(sent))
    assert p.busiest_traffic == (sent.sum(0) + sent.sum(1)).max()
    assert p.column_traffic == counted([(i, holder[j], owner[i]) for i, j in entries])
    assert p.grid_traffic == counted(
        [(j, holder[j], cell[i, j]) for i, j in entries], [(i, cell[i, j], owner[i]) for i, j in entries]
    )


def test_balance_measures():
    p = Partition(with_loads([2, 7, 1, 3]), np.array([0, 1, 0, 2]), 3, "test")
    assert (p.max_load, p.aimf, p.lower_bound) == (7, 4, 7)
    assert p.rimf == pytest.approx(7 / 3)
    assert cut(with_loads([2, 2, 3]), 2, "fsnr").lower_bound == 4
    assert cut(with_loads([0, 2]), 2, "fsnr").rimf == math.inf


def test_stored_zeros_count():
    A = scipy.sparse.csr_array(([0.0, 1.0, -1.0], [1, 0, 0], [0, 1, 2, 3]), shape=(3, 3))
    p = Partition(A, np.array([0, 1, 1]), 2, "test")
    assert (p.loads.tolist(), p.volume) == ([1, 2], 2)
