"""One small problem in every format, and writers that don't share code with the readers."""

import gzip
import io
import tarfile

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from peermv import InputError

DENSE = np.array([[1.5, 0, 0], [-250, 0.03, 0], [0, 0, 425]])
RHS = np.array([1.0, 2.0, 3.0])
BANNER = "%%MatrixMarket matrix coordinate real general\n"
MTX = BANNER + "3 3 4\n1 1 1.5\n2 1 -2.5e2\n2 2 3e-2\n3 3 425\n"
RHS_MTX = "%%MatrixMarket matrix array real general\n3 1\n1\n2\n3\n"
RUA = """\
A small matrix                                                          SMALL
             5             1             1             2             1
RUA                        3             3             4             0
(16I5)          (16I5)          (3E16.8)            (3E16.8)
F                          1             0
    1    3    4    5
    1    2    2    3
  0.15000000E+01 -0.25000000E+03  0.30000000E-01
  0.42500000E+03
  0.10000000E+01  0.20000000E+01  0.30000000E+01
"""
EDGES = "from,to,weight\n0,0,1.5\n1,0,-250\n1,1,0.03\n2,2,425\n"


def written(write, *args, **options):
    buffer = io.BytesIO()
    write(buffer, *args, **options)
    return buffer.getvalue()


def gzipped(contents):
    return gzip.compress(contents.encode() if isinstance(contents, str) else contents, mtime=0)


def tar(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, text in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(text)
            archive.addfile(info, io.BytesIO(text.encode()))
    return buffer.getvalue()[: 1024 * (len(members) + 1) + sum(map(len, members.values()))]


def mat(variables, **options):
    contents = written(scipy.io.savemat, variables, **options)
    return b"MATLAB 5.0 MAT-file".ljust(116) + contents[116:]  # without the date


def refusal(read, path, **options):
    with pytest.raises(InputError) as caught:
        read(path, **options)
    assert str(caught.value).startswith(str(path))
    return str(caught.value).removeprefix(str(path))


_SPARSE = scipy.sparse.csc_array(DENSE)
_PROBLEM = {"Problem": {"title": "small", "A": _SPARSE, "b": RHS[:, None]}}
_ARCHIVE = tar({"m/m.mtx": MTX, "m/m_b.mtx": RHS_MTX})
WITH_RHS = {
    "m.rua": RUA.encode(),
    "m.rua.gz": gzipped(RUA),
    "m.tar": _ARCHIVE,
    "m.tar.gz": gzipped(_ARCHIVE),
    "m.mat": mat(_PROBLEM),
    "compressed.mat": mat(_PROBLEM, do_compression=True),
}
MATRIX_FILES = WITH_RHS | {
    "m.mtx": MTX.encode(),
    "m.mtx.gz": gzipped(MTX),
    "array.mtx": written(scipy.io.mmwrite, DENSE),
    "m.csv": EDGES.encode(),
    "m.npy": written(np.save, DENSE),
    "m.npz": written(scipy.sparse.save_npz, _SPARSE),
    "coo.npz": written(scipy.sparse.save_npz, _SPARSE.tocoo(), compressed=False),
}
VECTOR_FILES = {
    "b.npy": written(np.save, RHS),
    "b.mtx": RHS_MTX.encode(),
    "b.csv": b"Loads\r\nrow;value\r\n1;1,0\r\n2;2,0\r\n3;3,0\r\n",
    "b.txt.gz": gzipped("# b\n1.0\n2.0\n3.0\n"),
}
