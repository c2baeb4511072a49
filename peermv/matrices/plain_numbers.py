"""The fast way through text that programs wrote: single separators, no comments, no blank lines.

SciPy's Matrix Market reader converts numbers several times as fast as NumPy's, but it stops silently at the
first character that it doesn't expect. So it gets only text that is proved to be well formed.
"""

import functools
import io
import threading
from typing import Any

import numpy as np

from peermv.arrays import Array

DIGITS_AND_SIGNS = b"0123456789+-"
NEWLINE, EXPONENT, POINT, PLUS, MINUS, ZERO = b"\ne.+-0"
BANNER = b"%%%%MatrixMarket matrix array real general\n%d 1"
_THREAD_LIMIT_LOCK = threading.Lock()


def parse_plain(text: str, width: int, separator: str) -> Array | None:
    """The rows of `text`, if every line is `width` numbers with one `separator` between them."""
    raw = text.encode()
    gap = separator.encode()
    # What remains of "12 3 -4.5e+6" is "  .e".
    marks = raw.translate(None, DIGITS_AND_SIGNS)
    gaps = marks.translate(None, b".eEdD")
    rows = len(gaps) // width
    if not rows or gaps != (gap * (width - 1) + b"\n") * rows:
        return None
    one_a_line = bytes.maketrans(gap + b"EdD", b"\neee")
    column = b"\n" + raw.translate(one_a_line)
    if not (_marks_in_order(b"\n" + marks.translate(one_a_line)) and _digits_in_place(column)):
        return None
    return _read_on_one_thread(BANNER % (rows * width) + column).reshape(rows, width)


def _read_on_one_thread(contents: bytes) -> Array:
    """SciPy would start a thread a core for every piece, which takes longer than parsing it."""
    from scipy.io import mmread

    with _THREAD_LIMIT_LOCK, _scipy_threads().limit(limits=1):
        return np.asarray(mmread(io.BytesIO(contents)))


@functools.cache
def _scipy_threads() -> Any:
    from scipy.io import mminfo
    from threadpoolctl import ThreadpoolController

    mminfo(io.BytesIO(BANNER % 0 + b"\n"))  # loads the library, so that the controller finds it
    return ThreadpoolController().select(user_api="scipy")


def _marks_in_order(marks: bytes) -> bool:
    """Whether a point is the first mark of its number, and an exponent's letter the last."""
    codes = np.frombuffer(marks, np.uint8)
    before, after = codes[:-1], codes[1:]
    return not (((after == POINT) & (before != NEWLINE)) | ((before == EXPONENT) & (after != NEWLINE))).any()


def _digits_in_place(column: bytes) -> bool:
    """Whether each mantissa and exponent ends in a digit, and has a sign only at its start."""
    codes = np.frombuffer(column, np.uint8)
    before, after = codes[:-1], codes[1:]
    line_ends, exponents = codes == NEWLINE, codes == EXPONENT
    wrong = (line_ends[1:] | exponents[1:]) & (before - ZERO > 9)
    wrong |= (after == MINUS) & ~(line_ends[:-1] | exponents[:-1])
    wrong |= (after == PLUS) & ~exponents[:-1]
    return bool(line_ends[-1]) and not wrong.any()
