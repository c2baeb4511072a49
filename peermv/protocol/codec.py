"""Letters to bytes and back: a msgpack header, and each array as a raw frame."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from peermv.arrays import WIRE_TYPES, Array
from peermv.protocol.messages import Message
from peermv.protocol.packets import DECODING_ERRORS, Id, MalformedError, Number
from peermv.protocol.shared_memory import SharedMemory
from peermv.protocol.world import Frame

_CODES = {dtype: code for code, dtype in WIRE_TYPES.items()}
_COPIED_BYTES = 2048  # up to here, a copy costs less than a view


class Letter(msgspec.Struct, array_like=True, omit_defaults=True):
    """A message with its job, its epoch, and the call that it makes or answers."""

    job: Id  # empty for what concerns the network itself
    epoch: Number
    message: Message
    call: Number = 0  # set if an answer is wanted
    answers: Number = 0


class Outside(msgspec.Struct, array_like=True):
    """A letter with its message left unread."""

    job: Id
    epoch: Number
    message: msgspec.Raw
    call: Number = 0
    answers: Number = 0


class Codec:
    """In a header, an array is [dtype, shape, where]: a frame's index, or a name in shared memory."""

    def __init__(self, shared: SharedMemory | None = None) -> None:
        self._shared = shared
        self._encoder = msgspec.msgpack.Encoder(enc_hook=self._describe)
        self._decoder = msgspec.msgpack.Decoder(Letter, dec_hook=self._rebuild)
        self._written: list[Frame] = []
        self._shared_bytes = 0
        self._read: Sequence[Array | bytearray] = ()

    def encode(self, letter: Letter) -> tuple[bytes, list[Frame], int]:
        """The header, the frames, and the size of the arrays that stay in shared memory."""
        self._shared_bytes = 0
        try:
            return self._encoder.encode(letter), self._written, self._shared_bytes
        finally:
            self._written = []

    def decode(self, header: Frame, buffers: Sequence[Array | bytearray]) -> tuple[Letter, int]:
        """The letter, whose arrays are views of `buffers`, and the size of those in shared memory."""
        self._read, self._shared_bytes = buffers, 0
        try:
            return self._decoder.decode(header), self._shared_bytes
        except (*DECODING_ERRORS, LookupError, OSError) as error:
            raise MalformedError(str(error)) from None
        finally:
            self._read = ()

    def decode_outside(self, header: Frame) -> Outside:
        try:
            return msgspec.msgpack.decode(header, type=Outside)
        except DECODING_ERRORS as error:
            raise MalformedError(str(error)) from None

    def _describe(self, value: Any) -> object:
        if isinstance(value, np.generic):
            return value.item()
        code = _CODES[value.dtype]
        if self._shared is not None and (name := self._shared.name_of(value)):
            self._shared_bytes += value.nbytes
            return code, value.shape, name
        is_small = value.nbytes <= _COPIED_BYTES
        self._written.append(value.tobytes() if is_small else value.ravel().view(np.uint8).data)
        return code, value.shape, len(self._written) - 1

    def _rebuild(self, _: type, description: Any) -> Array:
        code, shape, where = description
        if isinstance(where, str) and self._shared is not None:
            array = np.frombuffer(self._shared.attach(where), WIRE_TYPES[code])
            self._shared_bytes += array.nbytes
        else:
            array = np.frombuffer(self._read[where], WIRE_TYPES[code])
        return array if shape == [len(array)] else array.reshape(shape)
