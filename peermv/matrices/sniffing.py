"""Which format a file is in. Its contents decide; its name only explains a refusal."""

import re
from typing import Literal

from peermv.errors import InputError
from peermv.matrices import harwell_boeing, matlab, matrix_market, numpy_files
from peermv.matrices.sources import LineError, Source

Kind = Literal["Matrix Market", "Harwell-Boeing", "MATLAB", "npy", "zip", "tar", "table"]

# What people mistake for a matrix, by the first bytes.
NEAR_MISSES = {
    rb"\xff\xfe|\xfe\xff|(?:[ -~]\0){4}|(?:\0[ -~]){4}": "It is UTF-16 (Unicode) text. Save it as UTF-8.",
    rb"(?:\xef\xbb\xbf)?\s*<[!?A-Za-z]": "It is an HTML or XML page, not data. Did its download fail?",
    rb"version https://git-lfs": "It is a Git LFS pointer. Fetch the file itself with git lfs pull.",
    rb"\x1f\x8b": "It is gzipped twice. Gunzip it once.",
    rb"BZh[1-9]|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!": "Only gzip compression is read. Unpack it first.",
    rb"\xd0\xcf\x11\xe0": "It is an Excel workbook or another office document. Save it as CSV.",
    rb"\x89HDF": "HDF5 files aren't read. Save it as Matrix Market or .npz.",
    rb"\x80[\x02-\x05]": "It is a Python pickle, which is never loaded. Save it as .npz or .npy.",
    rb"# Created by Octave": "It is in Octave's text format. Save it with save -v7.",
}
# Files with these names are never tables, so reading them as one would be a silent misreading.
PROMISED = {
    ".mat": "It isn't a MATLAB level 5 file, or it is cut short. Save it with -v7.",
    ".npy": "It isn't a NumPy .npy file, or it is cut short.",
    ".npz": "It isn't a NumPy .npz archive, or it is cut short.",
    ".tar": "It isn't a tar archive, or it is cut short.",
    ".tgz": "It isn't a tar archive, or it is cut short.",
    ".graph": "METIS graphs aren't read. Save it as Matrix Market or as an edge list.",
}


def identify(source: Source) -> Kind:
    head = source.head
    if head.startswith(numpy_files.NPY_MAGIC):
        return "npy"
    if head.startswith(numpy_files.ZIP_MAGIC):
        return "zip"
    if head[257:262] == b"ustar" and b"\0" in head[:257]:
        return "tar"
    if head.startswith(matlab.MAGIC) and (b"\0" in head[:256] or source.suffix == ".mat"):
        return "MATLAB"
    for start, cause in NEAR_MISSES.items():
        if re.match(start, head):
            raise InputError(cause)
    text = head.decode("utf-8-sig", "replace").replace("\r", "\n")
    banner = matrix_market.BANNER.search(text)
    if banner and not re.search(r"^[ \t]*[-+.\d][-+.\deE \t]*$", text[: banner.start()], re.MULTILINE):
        return "Matrix Market"
    if harwell_boeing.TYPE_LINE.search(text, 0, 2000):
        return "Harwell-Boeing"
    if source.suffix in PROMISED:
        raise InputError(PROMISED[source.suffix])
    if source.suffix in (".mtx", ".mm") or re.match(r'[\s"]*%%MatrixMarket', text, re.IGNORECASE):
        raise LineError(1, f"Expected a Matrix Market banner, such as '{matrix_market.EXAMPLE_BANNER}'.")
    if harwell_boeing.SUFFIX.fullmatch(source.suffix):
        raise InputError(
            "Its Harwell-Boeing header is missing or cut short: line 3 must be like 'RUA 10 10 28'."
        )
    return "table"
