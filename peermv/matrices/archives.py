"""SuiteSparse archives: NAME/NAME.mtx or .rb, perhaps with NAME_b beside it. Nothing is extracted."""

import tarfile
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import TypeVar

from peermv.arrays import Array
from peermv.errors import InputError
from peermv.matrices import harwell_boeing, matrix_market
from peermv.matrices.entries import OpenProblem, as_rhs
from peermv.matrices.limits import require_memory
from peermv.matrices.long_vectors import scratch_for
from peermv.matrices.sniffing import identify
from peermv.matrices.sources import Source, between, naming

MAX_MEMBERS = 10_000
# Listing the members decompresses all of them, and takes about this share of the time.
LISTING_SHARE = 0.25

Members = dict[PurePosixPath, tarfile.TarInfo]
T = TypeVar("T")


def read_problem(source: Source, *, with_rhs: bool) -> OpenProblem:
    progress = source.progress
    source.progress = between(progress, 0, LISTING_SHARE)
    try:
        with tarfile.open(fileobj=source.stream, mode="r:") as archive:
            members = _list_matrices(archive, source)
            source.progress = between(progress, LISTING_SHARE, 1)
            main = _main_member(members)
            problem = _read_member(archive, members[main], source, lambda inner: _read_main(inner, with_rhs))
            beside = [info for path, info in members.items() if path.with_suffix("") == _rhs_path(main)]
            if not with_rhs or not beside:
                return problem
            rows = problem.matrix.shape[0]
            rhs = _read_member(archive, beside[0], source, lambda inner: as_rhs(_read_dense(inner), rows))
            return OpenProblem(problem.matrix, rhs)
    except InputError:
        raise
    except (tarfile.TarError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"The archive is cut short or damaged ({error!s:.80}).") from None


def _list_matrices(archive: tarfile.TarFile, source: Source) -> Members:
    members = {}
    for count, info in enumerate(archive):
        if count == MAX_MEMBERS:
            raise InputError(f"The archive has more than the limit of {MAX_MEMBERS:,} members.")
        path = PurePosixPath(info.name)
        is_matrix = path.suffix.lower() == ".mtx" or harwell_boeing.SUFFIX.fullmatch(path.suffix.lower())
        # macOS adds a "._" twin for each file.
        if is_matrix and info.isreg() and not info.issparse() and not path.name.startswith("."):
            members[path] = info
        source.report()
    # tarfile takes a cut or damaged header for the end, which would lose a right-hand side silently.
    source.stream.seek(archive.offset)
    if source.stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise InputError("The archive is cut short or damaged.")
    return members


def _main_member(members: Members) -> PurePosixPath:
    """The one named after its folder, or else the one that all the others are named after."""
    if not members:
        raise InputError("The archive has no Matrix Market (.mtx) or Rutherford-Boeing (.rb) file.")
    named = [path for path in members if path.stem == path.parent.name]
    if named and len({path.parent for path in named}) == 1:
        return named[0]
    shortest = min(members, key=lambda path: len(path.stem))
    if all(path == shortest or path.stem.startswith(f"{shortest.stem}_") for path in members):
        return shortest
    names = [str(path) for path in members][:5]
    raise InputError(f"The archive has several matrices, such as {names}. Unpack it, and name one.")


def _rhs_path(main: PurePosixPath) -> PurePosixPath:
    return main.with_name(f"{main.stem}_b")


def _read_member(
    archive: tarfile.TarFile, info: tarfile.TarInfo, outer: Source, read: Callable[[Source], T]
) -> T:
    stream = archive.extractfile(info)
    assert stream is not None  # only regular members are listed
    with naming(ascii(info.name)[1:-1]):
        return read(
            Source(
                info.name,
                stream,
                info.size,
                lambda: stream.tell() / info.size,
                outer.progress,
                outer.may_spool,
            )
        )


def _read_main(source: Source, with_rhs: bool) -> OpenProblem:
    kind = identify(source)
    if kind == "Matrix Market":
        return OpenProblem(matrix_market.read_matrix(source))
    if kind == "Harwell-Boeing":
        return OpenProblem.of(harwell_boeing.read_problem(source, with_rhs=with_rhs))
    raise InputError("It is neither Matrix Market nor Rutherford-Boeing.")


def _read_dense(source: Source) -> Array:
    if identify(source) == "Matrix Market":
        values = matrix_market.read_dense(source)
        return scratch_for(source, values.size).copy(values, float) if values.dtype.kind == "i" else values
    matrix = _read_main(source, with_rhs=False).matrix.whole()
    require_memory(32 * matrix.shape[0] * matrix.shape[1], "The block of right-hand sides")
    return matrix.toarray()
