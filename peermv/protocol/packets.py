"""The envelope: the first frame of everything that a transport carries."""

from enum import IntEnum
from typing import Annotated, TypeAlias

import msgspec

from peermv.protocol.world import Frame, Lane, Waybill

VERSION = 2

Id: TypeAlias = Annotated[str, msgspec.Meta(max_length=64)]
Number: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class MalformedError(Exception):
    """Bytes that aren't a valid packet or message."""


class Kind(IntEnum):
    """What a packet is for."""

    MESSAGE = 0  # a whole message: `body` and one frame an array
    HEAD = 1  # the first chunk of a long message, with the `sizes` of its parts
    CHUNK = 2
    PROBE = 3  # "did you get everything before `number`?"
    ACK = 4
    GREETING = 5  # "who listens here?"; `body` is the address dialed
    GREETED = 6  # `body` is that address, a space, and the host that the greeting came from
    GOODBYE = 7


# Looking up an enum's member is slow, and each packet would do it many times.
MESSAGE, PROBE, ACK = Kind.MESSAGE, Kind.PROBE, Kind.ACK
CONTROL, BULK = Lane.CONTROL, Lane.BULK


class Envelope(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """The header of every packet."""

    version: int
    source: Id
    destination: Id
    kind: Kind
    lane: Lane = Lane.CONTROL
    session: Number = 0  # grows when the source has given the destination up, and dropped what it had queued
    number: Number = 0
    floor: Number = 0  # the source will never again send a number below this
    attempt: Number = 0  # how often the source has gone back to resend
    control_ack: Number = 0
    bulk_ack: Number = 0
    body: bytes = b""
    via: Id = ""  # the relay that passed it on
    stamp_s: float | None = None  # a probe's time of sending, echoed in its answer
    sizes: tuple[Number, ...] = ()
    waybill: Waybill | None = None  # set behind an emulated link


class Preamble(msgspec.Struct, array_like=True):
    """How an envelope starts in every version of the protocol."""

    version: int
    source: Id
    destination: Id


encode_envelope = msgspec.msgpack.Encoder().encode
_envelopes = msgspec.msgpack.Decoder(Envelope)
_preambles = msgspec.msgpack.Decoder(Preamble)
DECODING_ERRORS = (msgspec.DecodeError, ValueError, TypeError, OverflowError, RecursionError)


def decode_envelope(frame: Frame) -> Envelope | Preamble:
    """An envelope of this version, or the preamble of another."""
    try:
        envelope = _envelopes.decode(frame)
        if envelope.version == VERSION:
            return envelope
    except DECODING_ERRORS:
        pass
    try:
        preamble = _preambles.decode(frame)
    except DECODING_ERRORS as error:
        raise MalformedError(str(error)) from None
    if preamble.version == VERSION:
        raise MalformedError("a damaged envelope")
    return preamble
