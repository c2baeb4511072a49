"""What workers send each other during a run. They are messages of the protocol too."""

from typing import Annotated, TypeAlias

import msgspec

from peermv.arrays import Array

Count: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class Tagged(msgspec.Struct, tag=str.lower, tag_field="type", omit_defaults=True):
    """The base of every message. Its type on the wire is its name."""


class Parcel(Tagged):
    """One peer's part in the collective call numbered `step`."""

    run: Count
    step: Count
    digest: Count  # of all the sender's calls up to this one
    values: Array
    ticket: Count = 0  # the newest checkpoint that the leader was asked for
    rank: Count | None = None  # the sender's, if the receiver may not know it
    delays: Count = msgspec.field(default=0, name="d")  # in the chain that it ends, where those are counted


class Halo(Parcel):
    """Entries or indices for one neighbour."""


class Sum(Parcel):
    """A part of a sum, a subtotal or the total. Who sends it tells which."""


class Check(Parcel):
    """Holds no values. A peer that has waited for long shows its digest to those that it waits for."""
