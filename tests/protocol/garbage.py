"""Valid messages of every kind that a worker takes, and ways to damage them."""

import msgspec
import numpy as np

from peermv.linalg.fragment import CsrArrays, Ids
from peermv.linalg.halo_plan import HaloPlan
from peermv.links import parse_network
from peermv.protocol import messages as m
from peermv.protocol.codec import Letter
from peermv.solvers.linear import LinearSpec
from peermv.solvers.state import SavedState

SUBMITTER = m.Member("submitter", None, "here", 1, False)


def ints(*values):
    return np.array(values, np.int32)


def sample_letters(job):
    """In this order they make a job on the 2 × 2 matrix [[2, 1], [0, 3]]."""
    ones, values = np.ones(2), np.array([2.0, 1, 3])
    rows = CsrArrays(ints(0, 2, 3), ints(0, 1, 1), values, 2)
    spec = msgspec.msgpack.encode(LinearSpec(rtol=1e-8, last_iteration=9, b_norm=1.0))
    messages = [
        m.Open(SUBMITTER, 1),
        m.Place(1, 0, 12, Ids(0, 4), "auto", 1, recipe="poisson2d:2"),
        m.RowsAhead(0, 0, rows, 2, 3),
        m.Place(0, 0, 3, Ids(listed=ints(0, 1)), "auto", 1, rows=rows),
        m.Wire((2, 2), [0], HaloPlan([], [], ints(), [ints()])),
        m.Multiply(ones, 0),
        m.Multiply(ones, 0, "transposed"),
        m.Precondition(ones, 0, "jacobi", False),
        m.Values(0, 0, values, "auto", 1),
        m.Run(1, 0, "cg", spec, {"b": ones}, SavedState(), 1.0, 1),
        m.Halo(1, 0, 0, ones),
        m.Sum(1, 0, 0, ones),
        m.Save(1, 1),
        m.Rejoin(1),
        m.Stop(1),
        m.Echo(np.zeros(3, np.uint8), 5),
        m.Open(SUBMITTER, 1, parse_network("lan")),
        m.Connect({"a": 2}),
        m.Crossing(2, 0, 0, 100),
        m.Crossed(2, 0, 0, 0.1),
        m.Describe(True),
        m.Digest(5),
    ]
    return [Letter(job, 1, message, call=number + 1) for number, message in enumerate(messages)]


def mutated(data, rng):
    data, at = bytearray(data), rng.randrange(len(data) or 1)
    damage = rng.randrange(5)
    if damage == 0:
        del data[at:]
    elif damage == 1:
        data[at:at] = rng.randbytes(rng.randint(1, 8))
    elif damage == 2:
        data[at : at + 1] = rng.choice(
            [b"\xc0", b"\xff", b"\x00", b"\x90", b"\xcf" + b"\xff" * 8, b"\x91" * 900]
        )
    else:
        data[at : at + 1] = rng.randbytes(1)
    return bytes(data)
