"""The fast way through text that programs wrote: single separators, no comments, no blank lines.

SciPy's Matrix Market reader converts numbers several times as fast as NumPy's, but it stops silently at the
first character that it doesn't expect. So it gets only text that is proved to be well formed.
"""

import io

import numpy as np

from peermv.arrays import Array

DIGITS_AND_SIGNS = b"0123456789+-"
NEWLINE, EXPONENT, POINT, PLUS, MINUS, ZERO = b"\ne.+-0"


def parse_plain(text: str, width: int, separator: str) -> Array | None:
    """The rows of `text`, if every line is `width` numbers with one `separator` between them."""
    from scipy.io import mmread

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
    banner = b"%%%%MatrixMarket matrix array real general\n%d 1" % (rows * width)
    return np.asarray(mmread(io.BytesIO(banner + column))).reshape(rows, width)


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
