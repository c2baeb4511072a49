"""Files that stream through the disk give what `load` gives, and what plain Python adds up."""

import errno
import io
import os
import random
import signal
import subprocess
import sys
import tracemalloc
from collections import namedtuple

import numpy as np
import pytest
import scipy.sparse

from peermv import InputError
from peermv.matrices import load, load_graph, load_problem, open_graph, open_problem, open_rows
from peermv.matrices.row_source import RowsInMemory
from peermv.matrices.spool import SpooledRows
from tests.matrices.samples import BANNER, MATRIX_FILES, gzipped, petsc, refusal, tar
from tests.matrices.test_damage import mutate
from tests.matrices.test_spool import assert_same

pytestmark = pytest.mark.filterwarnings("error")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc or sets limits")

SIZE = 60
SKEWS = {
    "even": lambda rng, count: rng.integers(SIZE, size=(2, count)),
    "one row": lambda rng, count: np.array([np.full(count, SIZE - 1), rng.integers(SIZE, size=count)]),
    "first rows": lambda rng, count: rng.geometric(0.5, size=(2, count)) - 1,
    "in order": lambda rng, count: np.array(np.divmod(np.sort(rng.permutation(SIZE**2)[:count]), SIZE)),
}


@pytest.fixture
def all_is_large(monkeypatch):
    for name, value in {
        "matrices.row_source.SMALL_SIZE": 2,
        "matrices.sorting.BUCKET_ENTRIES": 100,
        "matrices.sorting._BIN_BITS": 3,
        "matrices.node_ids.SHORT_TABLE_IDS": 10,
        "matrices.lines.PIECE_CHARS": 4096,
        "matrices.petsc.PIECE_VALUES": 50,
        "matrices.long_vectors.HELD_VALUES": 2,
        "scratch.STRETCH_ENTRIES": 128,
    }.items():
        monkeypatch.setattr(f"peermv.{name}", value)


def added_up(entries, shape):
    sums = {}
    for row, column, value in entries:
        sums[row, column] = sums.get((row, column), 0) + value
    return scipy.sparse.csr_array((list(sums.values()), tuple(zip(*sums, strict=True))), shape=shape)


def listing(entries, first=1):
    def spell(value):
        return f"{value.real!r} {value.imag!r}" if isinstance(value, complex) else repr(value)

    return "".join(f"{row + first} {column + first} {spell(value)}\n" for row, column, value in entries)


def matrix_market(entries, kind="real general", size=SIZE):
    return f"%%MatrixMarket matrix coordinate {kind}\n{size} {size} {len(entries)}\n{listing(entries)}"


def random_entries(skew, count=700):
    rng = np.random.default_rng(len(skew))
    return list(zip(*SKEWS[skew](rng, count).tolist(), rng.normal(size=count).tolist(), strict=True))


def assert_streams_as(path, expected):
    shares = []
    source = open_rows(path, progress=shares.append)
    assert isinstance(source, SpooledRows)
    assert_same(source.whole(), expected)
    assert_same(load(path), expected)
    assert shares == sorted(set(shares)) and shares[-1] == 1 and any(0.85 < share < 1 for share in shares)


@pytest.mark.parametrize("skew", SKEWS)
@pytest.mark.parametrize(
    "kind", ["real general", "real symmetric", "real skew-symmetric", "complex hermitian"]
)
def test_matrix_market_in_any_order(save, all_is_large, skew, kind):
    entries, images = random_entries(skew), []
    if kind != "real general":  # each pair in one triangle or the other
        entries = [(*sorted((i, j), reverse=(i + j) % 3 > 0), value) for i, j, value in entries if i != j]
        if "complex" in kind:
            entries = [(i, j, complex(value, value**2)) for i, j, value in entries]
        images = [(j, i, -value if "skew" in kind else value.conjugate()) for i, j, value in entries]
    assert_streams_as(save("a", matrix_market(entries, kind)), added_up(entries + images, (SIZE, SIZE)))


@pytest.mark.parametrize("skew", SKEWS)
def test_the_other_formats(save, all_is_large, skew):
    entries = random_entries(skew)
    A = added_up(entries, (SIZE, SIZE))
    konect = f"weighted\n% 1 {SIZE} {SIZE}\n{listing(entries)}"
    assert_streams_as(save("a", gzipped(tar({"m/m.mtx": matrix_market(entries)}))), A)
    assert_streams_as(save("a", f"% asym {konect}"), A)
    images = [(j, i, value) for i, j, value in entries if i != j]
    assert_streams_as(save("a", f"% sym {konect}"), added_up(entries + images, A.shape))
    b = np.arange(SIZE) / 2
    for contents in (petsc(A, b), gzipped(petsc(A, b, integer="q")), petsc(A.toarray(), b)):
        matrix, rhs = open_problem(save("a", contents))
        assert isinstance(matrix, SpooledRows) and (rhs == b).all()
        assert_same(matrix.whole(), A)
    rows, columns, values = map(np.array, zip(*sorted(entries, key=lambda entry: entry[0]), strict=True))
    unsorted = scipy.sparse.csr_array((values, columns, rows.searchsorted(np.arange(SIZE + 1))), A.shape)
    for found in (load(save("a", petsc(unsorted))), open_rows(save("a", petsc(unsorted))).whole()):
        assert_same(found, A)


@pytest.mark.parametrize("spacing", [1, 3, 2**50])
@pytest.mark.parametrize("weighted", [True, False])
@pytest.mark.parametrize("kind", ["directed", "undirected", "both ways", "named"])
def test_graphs(save, all_is_large, kind, weighted, spacing):
    edges = [(i, j, float(round(9 * value) or 1)) for i, j, value in random_entries("even", 300)]
    images = [(j, i, value) for i, j, value in edges if i != j and kind in ("undirected", "both ways")]
    prefix = "n" * (kind == "named")
    listed = edges + images if kind == "both ways" else edges
    text = "".join(f"{prefix}{i * spacing} {prefix}{j * spacing} {value}\n" for i, j, value in listed)
    path = save("a", "# Undirected graph\n" * bool(images) + "from to weight\n" + text)
    ids = list(dict.fromkeys(end for edge in edges for end in edge[:2]))
    ids = ids if prefix else sorted(ids)
    A = added_up([(ids.index(i), ids.index(j), value) for i, j, value in edges + images], (len(ids),) * 2)
    if not weighted:
        A.data[:] = 1
    graph = open_graph(path, weighted=weighted, base=None, progress=None)
    assert isinstance(graph.matrix, SpooledRows)
    for matrix, nodes in ((graph.matrix.whole(), graph.nodes), load_graph(path, weighted=weighted)):
        assert_same(matrix, A)
        assert list(map(str, nodes)) == [f"{prefix}{node * spacing}" for node in ids]


LOWER = [(max(i, j), min(i, j), value) for i, j, value in random_entries("even")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (matrix_market([*LOWER, (SIZE, 0, 1.0)]), "line 703"),
        (matrix_market(LOWER)[:-300], "line"),
        (matrix_market([(40, 7, 1e308), *LOWER, (40, 7, 1e308)]), "A[40, 7] (counting from 0) is inf"),
        (matrix_market([(40, 7, 1e306)] * 700), "A[40, 7] (counting from 0) is inf"),
        (matrix_market([(7, 40, 0.0), *LOWER, (40, 7, 0.0)], "real symmetric"), "both (41, 8) and (8, 41)"),
        (matrix_market(LOWER, "real skew-symmetric"), "zero diagonal"),
        (f"{SIZE} {SIZE} 700\n{listing(LOWER)}", "sizes of what follows"),
        (petsc(added_up([*LOWER, (40, 7, np.nan)], (SIZE, SIZE))), "A[40, 7] (counting from 0) is nan"),
    ],
    ids=range(8),
)
def test_refusals_are_as_exact(save, all_is_large, text, cause):
    assert cause in refusal(open_rows, save("a", text)) == refusal(load, save("a", text))


@pytest.mark.parametrize("name", [name for name in MATRIX_FILES if not name.endswith((".mat", ".npz"))])
def test_damaged_files_end_alike(save, all_is_large, monkeypatch, name):
    def outcome(read, path):
        try:
            matrix, rhs = read(path)
        except InputError as error:
            return str(error)
        matrix = matrix if scipy.sparse.issparse(matrix) else matrix.whole()
        return matrix.shape, *(
            np.asarray(part).tolist() for part in (matrix.indptr, matrix.indices, matrix.data, rhs)
        )

    monkeypatch.setattr("peermv.matrices.limits.available_memory_bytes", lambda: 10**6)
    monkeypatch.setattr("peermv.matrices.limits.UNCHECKED_BYTES", 10**6)
    rng, rounds = random.Random(name), int(os.environ.get("PEERMV_FUZZ_ROUNDS", "30"))
    for contents in [MATRIX_FILES[name], *(mutate(MATRIX_FILES[name], rng) for _ in range(rounds))]:
        expected = outcome(load_problem, path := save(name, contents))
        assert "of memory" in str(expected) or outcome(open_problem, path) == expected


def test_a_small_file_needs_no_disk(save, monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryFile", None)
    for name, contents in MATRIX_FILES.items():
        assert isinstance(open_rows(save(name, contents)), RowsInMemory)


@pytest.mark.parametrize("as_edges", [False, True])
def test_a_mostly_empty_matrix_past_two_to_the_31(save, monkeypatch, as_edges):
    monkeypatch.setattr("peermv.matrices.row_source._LONGEST_PREFIX", 2**12)
    last = 2**32 + 9
    entries = [(last, 0, 1.5), (3, last, 2.5), (2**31, 2**31, 3.5), (last, 0, 4.0)]
    source = open_rows(save("a", listing(entries, 0) if as_edges else matrix_market(entries, size=last + 1)))
    picked = source.rows(np.array([3, 2**31, last]))
    assert (source.shape, source.nnz) == ((last + 1, last + 1), 3)
    assert (picked.indices.tolist(), picked.data.tolist()) == ([last, 2**31, 0], [2.5, 3.5, 5.5])


def test_absurd_sizes_are_refused_at_once(save):
    assert "over the limit" in refusal(open_rows, save("a", f"{BANNER}{10**17} 5 1\n1 1 1\n"))
    assert "number the nodes from 0" in refusal(open_rows, save("a", f"5 {10**15}\n7 5\n"))


@pytest.mark.parametrize("skew", ["even", "one row", "one place"])
def test_memory_is_bounded(save, monkeypatch, skew):
    for name in (
        "matrices.row_source.SMALL_SIZE",
        "matrices.sorting.BUCKET_ENTRIES",
        "scratch.STRETCH_ENTRIES",
    ):
        monkeypatch.setattr(f"peermv.{name}", 2**13)
    monkeypatch.setattr("peermv.matrices.sorting._BIN_BITS", 10)
    monkeypatch.setattr("peermv.matrices.petsc.PIECE_VALUES", 2**13)
    count, rows = 2**19, 2**14 if skew == "even" else 1
    columns = np.random.default_rng(0).permutation(count) * (skew != "one place")
    A = scipy.sparse.csr_array(
        (np.ones(count), columns, np.arange(rows + 1) * (count // rows)), (rows, count)
    )
    path = save("a", petsc(A))
    open_rows(save("first", petsc(A[:, :1])))  # imports the readers
    tracemalloc.start()
    try:
        source = open_rows(path)
        assert tracemalloc.get_traced_memory()[1] < 3 * count
    finally:
        tracemalloc.stop()
    A.sum_duplicates()
    assert_same(source.whole(), A)


def test_room_is_checked_before_the_entries_are_read(save, all_is_large, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: namedtuple("Usage", "free")(20_000))
    monkeypatch.setattr("peermv.matrices.limits.UNCHECKED_BYTES", 0)
    monkeypatch.setattr("peermv.matrices.limits.available_memory_bytes", lambda: 1000)
    message = refusal(open_rows, save("a", matrix_market(LOWER) + "no entry\n"))
    assert "with 700 entries needs about" in message and "TMPDIR" in message and "enough memory" in message


class SmallFile(io.BytesIO):
    """On a disk that fills up."""

    def write(self, data):
        if self.tell() >= 500:
            raise OSError(errno.ENOSPC, "No space left on device")
        return super().write(data[: 500 - self.tell()])


@pytest.mark.parametrize("lack", ["known", "found"])
@pytest.mark.parametrize("form", ["Matrix Market", "gzip", "tar", "PETSc", "edges"])
def test_a_file_is_loaded_whole_if_the_disk_lacks_room(save, all_is_large, monkeypatch, form, lack):
    if lack == "known":
        monkeypatch.setattr("shutil.disk_usage", lambda _: namedtuple("Usage", "free")(0))
    else:
        monkeypatch.setattr("peermv.matrices.file_array.scratch_file", SmallFile)
    entries = [*random_entries("even"), (0, 0, 1.0), (SIZE - 1, SIZE - 1, 1.0)]
    expected, text, shares = added_up(entries, (SIZE, SIZE)), matrix_market(entries), []
    contents = {
        "Matrix Market": text,
        "gzip": gzipped(text),
        "tar": tar({"a/a.mtx": text}),
        "PETSc": petsc(expected),
        "edges": listing(entries, first=0),
    }
    source = open_rows(save("a", contents[form]), progress=shares.append)
    np.testing.assert_allclose(source.whole().toarray(), expected.toarray(), atol=1e-14)
    assert isinstance(source, RowsInMemory) and shares == sorted(shares) and shares[-1] == 1


@on_linux
def test_a_pipe_is_held_if_the_disk_fills_up(monkeypatch):
    monkeypatch.setattr("peermv.matrices.sources.scratch_file", SmallFile)
    monkeypatch.setattr("peermv.matrices.sources.HELD_PIPE_BYTES", 70)
    entries, (reading, writing) = random_entries("in order", 60), os.pipe()
    with os.fdopen(reading), os.fdopen(writing, "w") as pipe:
        pipe.write(matrix_market(entries))
        pipe.close()
        source = open_rows(f"/proc/self/fd/{reading}")
    np.testing.assert_array_equal(source.whole().toarray(), added_up(entries, (SIZE, SIZE)).toarray())


def in_a_process(script, path, folder):
    start = "import sys; from peermv.matrices import open_rows, row_source; row_source.SMALL_SIZE = 2\n"
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    environment = os.environ | {"TMPDIR": str(folder)}
    return subprocess.Popen([sys.executable, "-c", start + script, path], env=environment, text=True, **pipes)


@on_linux
def test_a_disk_that_fills_up(save, tmp_path):
    script = (
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))\n"
        "print(open_rows(sys.argv[1]).shape)\n"
        "from peermv.matrices import limits\n"
        "limits.UNCHECKED_BYTES, limits.available_memory_bytes = 0, lambda: 1000\n"
        "try: open_rows(sys.argv[1])\n"
        "except ValueError as error: print(error)"
    )
    with in_a_process(script, save("a", matrix_market(LOWER)), tmp_path) as process:
        assert process.stdout.readline() == f"{SIZE, SIZE}\n"
        assert f"Can't write a scratch file in {tmp_path}: File too large. Make room" in process.stdout.read()


@on_linux
def test_a_kill_leaves_nothing(save, tmp_path):
    (folder := tmp_path / "scratch").mkdir()
    script = (
        "from peermv.matrices import lines; lines.PIECE_CHARS = 100\n"
        "open_rows(sys.argv[1], progress=lambda share: share > 0.8 and input('sorting\\n'))"
    )
    with in_a_process(script, save("a", matrix_market(LOWER)), folder) as process:
        assert process.stdout.readline() == "sorting\n"
        files = [os.path.realpath(entry) for entry in os.scandir(f"/proc/{process.pid}/fd")]
        process.send_signal(signal.SIGKILL)
    assert sum(file.startswith(str(folder)) for file in files) >= 3
    assert not list(folder.iterdir())
