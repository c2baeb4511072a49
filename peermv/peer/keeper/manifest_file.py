"""A job's `job.json`: its manifest, the store's format, and a checksum of both."""

import hashlib
from pathlib import Path

import msgspec

from peermv.atomic import replacing
from peermv.errors import InputError
from peermv.protocol.detached import Copy, Manifest

FORMAT = 1
NAME = "job.json"


class _Signed(msgspec.Struct):
    """The outside of the file, which is the same in every format."""

    sha256: str
    contents: msgspec.Raw


class _Contents(msgspec.Struct):
    """What the checksum covers, byte for byte."""

    format: int
    job: msgspec.Raw
    age_s: float = 0.0


def write_manifest(folder: Path, manifest: Manifest, age_s: float = 0.0) -> None:
    contents = msgspec.json.format(msgspec.json.encode({"format": FORMAT, "job": manifest, "age_s": age_s}))
    signed = _Signed(hashlib.sha256(contents).hexdigest(), msgspec.Raw(contents))
    with replacing(folder / NAME, 0o600) as file:
        file.write(msgspec.json.encode(signed) + b"\n")


def read_manifest(folder: Path) -> Manifest | None:
    """None if it is damaged."""
    copy = read_copy(folder)
    return copy.manifest if copy else None


def read_copy(folder: Path) -> Copy | None:
    """The manifest with its age, or None if they are damaged."""
    try:
        signed = msgspec.json.decode((folder / NAME).read_bytes(), type=_Signed)
        if hashlib.sha256(signed.contents).hexdigest() != signed.sha256:
            return None
        contents = msgspec.json.decode(signed.contents, type=_Contents)
        manifest = msgspec.json.decode(contents.job, type=Manifest) if contents.format <= FORMAT else None
    except (OSError, msgspec.DecodeError, UnicodeDecodeError):
        return None
    if manifest is None:
        raise InputError(f"{folder} was stored by a newer peermv. Upgrade, or give --store another folder.")
    return Copy(manifest, age_s=contents.age_s) if manifest.id == folder.name else None
