"""The files of a store, with no network."""

import hashlib
import json
import math
import shutil
import stat
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import peermv
from peermv.matrices import source_of
from peermv.peer.keeper import bundles
from peermv.peer.keeper.bundles import pack, unpack
from peermv.peer.keeper.homes import home_of
from peermv.peer.keeper.shelves import store_folder
from peermv.peer.keeper.store import DamageError, Store, StoreError
from peermv.protocol.detached import Manifest
from peermv.protocol.token import Token
from peermv.simulator.faults import FaultEvent

JOB = "0123456789ab"
DONE, UNFINISHED, GENERATED, CANCELLED = "4ff60f47a5af", "84a9a02c9dd0", "4177bda0f17d", "6d3e59ac7fb9"
ARRAYS = hnp.arrays(
    st.sampled_from(["?", "<i4", ">f8", "<f4", "<c16"]), hnp.array_shapes(min_dims=0, min_side=0, max_side=4)
)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.complex_numbers()
    | st.text()
    | st.binary()
    | ARRAYS,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.sampled_from(["a", "$array", "", 3]), inner, max_size=3)
    ),
    max_leaves=6,
)


def contents_of(packed):
    return {name: b"".join(pieces()) for name, pieces in packed.pieces.items()}


def round_trip(value):
    packed = pack(value)
    files = contents_of(packed)
    return unpack(packed.files, lambda name: np.frombuffer(files[name], np.uint8))


def stored(store, value, job=JOB):
    packed = pack(value)
    manifest = Manifest(job, "ada@here", "solve", 1, inputs=packed.files)
    store.make_room(manifest)
    for file in packed.files:
        with store.adding(job, file) as draft:
            draft.write(contents_of(packed)[file.name])
    store.commit(manifest)
    return manifest


@given(VALUES)
def test_any_plain_value_comes_back(value):
    np.testing.assert_equal(round_trip(value), value)


@pytest.mark.parametrize("dtype", [float, complex, np.float32])
def test_a_matrix_is_npy_files_that_come_in_bounded_pieces(monkeypatch, tmp_path, dtype):
    monkeypatch.setattr(bundles, "PIECE_BYTES", 1024)
    A = scipy.sparse.random_array((300, 170), density=0.1, dtype=dtype, format="csr", rng=1)
    B = np.asfortranarray(np.arange(1200.0).reshape(300, 4))
    packed = pack([source_of(A, copy=False), B])
    assert max(len(piece) for pieces in packed.pieces.values() for piece in pieces()) <= 1024 + 128
    for name, contents in contents_of(packed).items():
        assert name.startswith(hashlib.sha256(contents).hexdigest())
        (tmp_path / name).write_bytes(contents)
    matrix, block = json.loads((tmp_path / packed.files[0].name).read_text())
    parts = tuple(np.load(tmp_path / matrix["$rows"][name]) for name in ("data", "indices", "indptr"))
    assert (scipy.sparse.csr_array(parts, shape=matrix["$rows"]["shape"]) != A).nnz == 0
    np.testing.assert_array_equal(np.load(tmp_path / block["$array"]), B)


def test_a_generated_matrix_is_only_its_text():
    source = source_of("poisson3d:20", copy=False)
    assert sum(file.size_bytes for file in pack(source).files) < 100
    assert (round_trip(source).whole() != peermv.load("poisson3d:20")).nnz == 0


def test_a_matrix_with_wild_indices_never_reaches_a_kernel():
    source = source_of(scipy.sparse.eye_array(5, format="csr"), copy=True)
    source.whole().indices[2] = 5
    with pytest.raises(ValueError, match="outside its columns"):
        round_trip(source)


def test_only_the_user_can_read_a_store(tmp_path):
    stored(Store(tmp_path / "store"), np.ones(3))
    paths = [tmp_path / "store", *(tmp_path / "store").rglob("*")]
    assert len(paths) == 7 and not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in paths)


def test_each_token_has_its_own_default_store(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    one, other = Token.generate(), Token.generate()
    assert store_folder(None, one) == store_folder(None, one) != store_folder(None, other)
    assert not list(tmp_path.iterdir())


def test_any_changed_byte_is_noticed(tmp_path):
    first = Store(tmp_path)
    manifest = stored(first, {"b": np.arange(3.0), "rtol": 1e-8})
    first.close()
    for path in sorted((tmp_path / "shelf-0" / JOB).iterdir()):
        sound = path.read_bytes()
        flipped = (sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :] for at in range(0, len(sound), 7))
        saved = {one: one.read_bytes() for one in path.parent.iterdir()}
        for damaged in (b"", sound[:-2], *flipped):
            path.write_bytes(damaged)
            store = Store(tmp_path)
            (copy,) = store.open()
            if not copy.damage:
                assert copy.manifest == manifest
                with pytest.raises(DamageError, match=path.name):
                    store.load(JOB, manifest.inputs)
            store.close()
            for one, contents in saved.items():
                one.write_bytes(contents)


def test_what_a_crash_left_half_written_is_removed(tmp_path):
    first = Store(tmp_path)
    manifest = stored(first, np.ones(3))
    extra = pack(np.zeros(9)).files[1]
    for job in (JOB, "ba9876543210"):
        with first.adding(job, extra) as draft:
            draft.write(b"never committed")
    first.close()
    assert [copy.manifest for copy in Store(tmp_path).open()] == [manifest]
    assert {path.name for path in tmp_path.glob("*/*/*")} == {
        "job.json",
        *(one.name for one in manifest.files),
    }


def test_a_late_checkpoint_does_not_undo_a_cancellation(tmp_path):
    store = Store(tmp_path)
    manifest = stored(store, np.ones(3))
    store.commit(cancelled := manifest.ended("cancelled", 0.0))
    with pytest.raises(StoreError):
        store.commit(manifest)
    store.close()
    assert [copy.manifest for copy in Store(tmp_path).open()] == [cancelled]


def test_jobs_stay_within_the_limit(tmp_path):
    store = Store(tmp_path, 100_000)
    stored(store, np.arange(8000.0))
    with pytest.raises(StoreError, match="full"):
        stored(store, np.arange(8000.0), "ba9876543210")
    store.remove(JOB)
    stored(store, np.arange(8000.0), "ba9876543210")
    assert 64_000 < sum(path.stat().st_size for path in tmp_path.glob("*/*/*")) < 100_000


def test_peers_share_a_folder_and_take_over_what_one_has_left(tmp_path):
    first, second = Store(tmp_path), Store(tmp_path)
    stored(first, 1)
    assert second.open() == [] == second.adopt({})
    stored(second, 2, "ba9876543210")
    first.close()
    (copy,) = second.adopt({})
    assert second.load(JOB, copy.manifest.inputs) == 1
    assert len(list(tmp_path.glob("shelf-1/*/"))) == 2 == len(list(tmp_path.glob("*/*/")))


def test_the_default_limit_is_for_all_peers_together(tmp_path, monkeypatch):
    def used():
        return sum(path.stat().st_size for path in tmp_path.glob("*/*/*"))

    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1_000_000 - used()))
    stores = [Store(tmp_path) for _ in range(4)]
    for number, store in enumerate(stores):
        stored(store, np.arange(14_000.0), f"{number:012}")
    with pytest.raises(StoreError, match="full"):
        stored(Store(tmp_path), np.arange(14_000.0))
    assert 448_000 < used() < 500_000
    stores[0].close()
    assert len(stores[1].adopt({})) == 1  # which takes no more room


def test_a_peer_takes_its_own_shelf_and_then_only_those_of_its_network(tmp_path):
    homes = [home_of(":7800", []), home_of(None, ["localhost:7700"]), home_of("*:7700", [])]
    stores = [Store(tmp_path, home=home) for home in homes]
    for number, store in enumerate(stores):
        stored(store, number, f"{number:012}")
    for store in stores:
        store.close()
    back = Store(tmp_path, home=homes[2])
    assert [int(copy.manifest.id) for copy in back.open()] == [2]
    assert [int(copy.manifest.id) for copy in back.adopt({})] == [1]
    assert [int(copy.manifest.id) for copy in Store(tmp_path, home=home_of(":7900", [])).open()] == [0]


def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    contents = '{"format": 2, "job": []}'
    path = tmp_path / "shelf-0" / JOB / "job.json"
    path.parent.mkdir(parents=True)
    path.write_text(
        f'{{"sha256": "{hashlib.sha256(contents.encode()).hexdigest()}", "contents": {contents}}}'
    )
    with pytest.raises(peermv.InputError, match="newer peermv"):
        Store(tmp_path).open()
    assert path.exists()


def test_a_store_of_format_1_opens_and_its_jobs_go_on():
    """The folder must never be made again: it stands for the disks of users."""
    A = np.diag(np.full(6, 2.0)) - np.eye(6, k=1) - np.eye(6, k=-1)
    expected = np.linalg.solve(A, np.arange(6.0))
    with peermv.simulate(1) as net:
        cluster = net._cluster
        shutil.copytree(Path(__file__).with_name("store-1"), cluster.nodes[1].settings.storage.store.path)
        cluster.apply(FaultEvent(0, "crash", (1,)))
        cluster.loop.run_until_complete(cluster.restart(1))
        assert net.job(CANCELLED).state == "cancelled"
        for job in (DONE, UNFINISHED):
            np.testing.assert_allclose(net.job(job).result().x, expected, atol=1e-6)
        assert math.isclose(net.job(GENERATED).result().values[0], 4 + 4 * math.cos(math.pi / 5))


def test_a_user_without_a_home_has_no_default_store(monkeypatch):
    def no_home(_):
        raise RuntimeError("could not determine the home directory")

    monkeypatch.setattr("platformdirs.user_data_path", no_home)
    assert store_folder(None, Token.generate()) is None
