"""Fragments of a grid with 2.5 billion rows and 12.5 billion entries, against its formula."""

import numpy as np
import pytest

from peermv.coordinator.decomposition import Decomposition
from peermv.linalg.fragment import CsrArrays, Ids
from peermv.matrices import open_rows
from peermv.partitioning import Partition
from peermv.peer.worker.building import placed_fragment
from peermv.protocol.codec import Codec, Letter
from peermv.protocol.messages import Place
from tests.linalg.ranks import Inline

SIDE = 50_000
ROWS = SIDE**2


@pytest.fixture
def source(monkeypatch):
    monkeypatch.setattr("peermv.matrices.row_source._LONGEST_PREFIX", SIDE)
    return open_rows(f"poisson2d:{SIDE}")


def test_halo_plans_past_32_bits(source):
    owner = np.zeros(SIDE, np.int32)
    owner[-4:] = 1, 1, 2, 2
    cut = Partition(source, owner, 3, "lines")
    assert cut.loads.sum() == 5 * ROWS - 4 * SIDE
    first, middle, last = Decomposition(cut).portions([[0], [1], [2]])
    assert (last.rows, first.row_count) == (slice(ROWS - 2 * SIDE, ROWS), ROWS - 4 * SIDE)
    np.testing.assert_array_equal(last.remote_columns, np.arange(ROWS - 3 * SIDE, ROWS - 2 * SIDE))
    np.testing.assert_array_equal(dict(first.plan.sends)[1], np.arange(ROWS - 5 * SIDE, ROWS - 4 * SIDE))
    np.testing.assert_array_equal(dict(middle.plan.sends)[2], np.arange(SIDE, 2 * SIDE))


@pytest.mark.parametrize("is_generated", [False, True])
@pytest.mark.parametrize("picked", [slice(ROWS - 2 * SIDE, ROWS), np.arange(ROWS - 2 * SIDE, ROWS, 3)])
def test_a_fragment_past_32_bits_crosses_the_wire_and_multiplies(source, picked, is_generated):
    rows = source.rows(picked)
    place = Place(0, 0, rows.nnz, Ids.of(picked), "auto", 1)
    place.recipe, place.rows = (source.recipe, None) if is_generated else ("", CsrArrays.of(rows))
    header, frames, _ = Codec().encode(Letter("job", 1, place))
    arrived = Codec().decode(header, [*map(bytearray, frames)])[0].message
    fragment = placed_fragment(None, arrived, Inline(), 2**40)

    ids, y = fragment.row_ids, np.empty(rows.shape[0])
    neighbours = [(ids - SIDE, ids >= 0), (ids + SIDE, ids + SIDE < ROWS)]
    neighbours += [(ids - 1, ids % SIDE > 0), (ids + 1, ids % SIDE < SIDE - 1)]
    ghosts = np.setdiff1d(np.concatenate([near[exists] for near, exists in neighbours]), ids)
    fragment.matrix.multiply_own(np.cos(ids), y)
    fragment.matrix.add_ghost(np.cos(ghosts), y)
    assert ids[0] == ROWS - 2 * SIDE
    expected = 4 * np.cos(ids) - sum(np.cos(near) * exists for near, exists in neighbours)
    np.testing.assert_allclose(y, expected, atol=1e-12)
