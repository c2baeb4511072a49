"""Reference seconds: deterministic predictions for one core of the reference machine."""

CALL_S = 2e-6  # from Python into a compiled loop and back
NUMBA_LOAD_S = 0.5  # importing Numba and reading a few kernels from its disk cache
NUMBA_BYTES = 150_000_000  # once it has compiled a few kernels
SMALLEST_COMPILING_BYTES = 400_000_000  # of a peer's --memory
UNFUSED_PASSES = 1.5  # NumPy makes this many over the vectors for each of a compiled loop's
ROWS_THAT_REPAY_FUSING = 200_000  # for a solver on the submitter, whose products don't load Numba
_STREAM_BYTES_PER_S = 22e9  # a matrix, from memory
_VECTOR_BYTES_PER_S = 30e9  # vectors, which more often are still in a cache


def vector_seconds(rows: int, passes: float, itemsize: int = 8) -> float:
    """Reading or writing a vector `passes` times. Unfused, every two passes or so are one call."""
    return CALL_S + passes * (0.3e-6 + rows * itemsize / _VECTOR_BYTES_PER_S)


def product_seconds(rows: int, nnz: int, itemsize: int = 8) -> float:
    """One product in CSR."""
    return CALL_S + rows * 0.6e-9 + nnz * 0.75e-9 * max(1.0, (itemsize + 4) / 12)


def dense_seconds(rows: int, left: int, right: int, itemsize: int) -> float:
    """A product of `left` vectors with `right` vectors or sets of coefficients."""
    words = itemsize / 8
    return 5e-6 + rows * ((left + right) * words * 0.35e-9 + left * right * words * words * 0.08e-9)


def build_seconds(rows: int, nnz: int) -> float:
    """Constructing a `FragmentMatrix`, apart from loading Numba."""
    return 200e-6 + rows * 10e-9 + nnz * 8e-9


def receiving_seconds(nnz: int, *, generated: bool) -> float:
    """Renumbering a fragment's columns before that, and perhaps generating its rows."""
    return nnz * (10e-9 if generated else 2e-9)


def kernel_seconds(compute_ns: float, moved_bytes: int) -> float:
    """A compiled product waits for its instructions or for memory, whichever takes longer."""
    return CALL_S + max(compute_ns * 1e-9, moved_bytes / _STREAM_BYTES_PER_S)
