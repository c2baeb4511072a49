"""Vectors that are read into mapped arrays, and written from them a stretch at a time."""

import mmap
import os
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from peermv.drivers.checkpoint_label import Label, read_label, write_labelled
from peermv.matrices import open_vectors, read_vectors, write_vectors
from tests.matrices.samples import gzipped, petsc, refusal, written

BLOCK = np.random.default_rng(0).normal(size=(200, 3))
X, Z, WHOLE = BLOCK[:, 0], BLOCK[:, 0] + 1j * BLOCK[:, 1], (100 * BLOCK).astype(np.int64)
NUMBERED = "row,re,im\n" + "".join(f"{at},{z.real!r},{z.imag!r}\n" for at, z in enumerate(Z.tolist(), 1))
FILES = {
    "plain.npy": (written(np.save, BLOCK), BLOCK),
    "fortran.npy": (written(np.save, np.asfortranarray(BLOCK)), BLOCK),
    "swapped.npy": (written(np.save, X.astype(">f8")), X),
    "flags.npy": (written(np.save, X > 0), (X > 0) * 1.0),
    "row.npy": (written(np.save, X[None, :]), X),
    "b.npy.gz": (gzipped(written(np.save, Z)), Z),
    "block.mtx": (written(scipy.io.mmwrite, BLOCK), BLOCK),
    "whole.mtx": (written(scipy.io.mmwrite, WHOLE), WHOLE),
    "sparse.mtx": (written(scipy.io.mmwrite, scipy.sparse.coo_array(BLOCK.clip(0))), BLOCK.clip(0)),
    "block.txt": (written(np.savetxt, BLOCK), BLOCK),
    "whole.txt": (written(np.savetxt, WHOLE, "%d"), WHOLE),
    "late.txt": (written(np.savetxt, X[:-1]) + b"2j\n", np.append(X[:-1], 2j)),
    "numbered.csv": (NUMBERED, Z),
    "one.petsc": (petsc(Z), Z),
    "three.petsc": (petsc(*BLOCK.T), BLOCK),
    "sparse.petsc": (petsc(scipy.sparse.csr_array(BLOCK)), BLOCK),
}


@pytest.fixture(autouse=True)
def all_is_long(monkeypatch):
    monkeypatch.setattr("peermv.matrices.long_vectors.HELD_VALUES", 10)
    monkeypatch.setattr("peermv.scratch._SMALLEST_BYTES", 1)
    monkeypatch.setattr("peermv.scratch.STRETCH_ENTRIES", 32)
    monkeypatch.setattr("peermv.matrices.lines.PIECE_CHARS", 512)
    monkeypatch.setattr("peermv.matrices.petsc.PIECE_VALUES", 64)
    monkeypatch.setattr("peermv.matrices.numpy_files.PIECE_BYTES", 500)


def is_mapped(array):
    return isinstance(array, mmap.mmap) or (
        getattr(array, "base", None) is not None and is_mapped(array.base)
    )


@pytest.mark.parametrize("name", FILES)
def test_long_vectors_are_mapped_only_when_opened(save, name):
    contents, expected = FILES[name]
    opened, read = (reader(save(name, contents), rows=200) for reader in (open_vectors, read_vectors))
    for found in (opened, read):
        np.testing.assert_array_equal(found, expected, strict=True)
    assert is_mapped(opened) and not is_mapped(read) and read.flags.writeable


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (written(np.save, np.where(np.arange(200) == 150, np.nan, X)), "Row 150 "),
        (written(np.save, X)[:-1], "cut short"),
        (written(np.save, X) + b"\0", "more data"),
        (NUMBERED.replace("\n150,", "\n151,"), "doesn't count up"),
        (written(np.savetxt, X) + b"x\n", "line 201"),
        (written(np.save, X[1:]), "199 rows"),
    ],
    ids=range(6),
)
def test_long_vectors_are_checked(save, contents, cause):
    assert cause in refusal(open_vectors, save("b", contents), rows=200)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_long_pipe_goes_to_disk(tmp_path, monkeypatch):
    monkeypatch.setattr("peermv.matrices.sources.HELD_PIPE_BYTES", 100)
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[FILES["plain.npy"][0]], daemon=True).start()
    found = open_vectors(pipe)
    assert is_mapped(found) and (found == BLOCK).all()


@pytest.mark.parametrize("array", [X, Z, BLOCK, np.asfortranarray(BLOCK), BLOCK[::2, :2], WHOLE, X[:0]])
def test_npy_is_written_as_numpy_writes_it(tmp_path, array):
    write_vectors(tmp_path / "x.npy", array)
    assert (tmp_path / "x.npy").read_bytes() == written(np.save, array)


@pytest.mark.parametrize("x", [Z, np.asfortranarray(BLOCK)], ids=["complex", "block"])
@pytest.mark.parametrize(
    ("name", "read"),
    [("x.npy", np.load), ("x.mtx.gz", scipy.io.mmread), ("x.txt", lambda path: np.loadtxt(path, complex))],
)
def test_stretches_join_up(tmp_path, name, read, x):
    write_vectors(tmp_path / name, x)
    np.testing.assert_array_equal(read(tmp_path / name).squeeze(), x)
    write_labelled(tmp_path / name, 2 * x, Label(1, 2))
    np.testing.assert_array_equal(read(tmp_path / name).squeeze(), 2 * x)
    assert read_label(tmp_path / name) == Label(1, 2)


@pytest.mark.parametrize("name", FILES)
def test_long_vectors_are_held_if_the_disk_lacks_room(save, monkeypatch, name):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=0))
    contents, expected = FILES[name]
    np.testing.assert_array_equal(open_vectors(save(name, contents), rows=200), expected)
