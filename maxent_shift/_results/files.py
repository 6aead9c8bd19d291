"""Saved files: a zip archive of JSON and NumPy arrays. docs/saving.md gives the format."""

from __future__ import annotations

import hashlib
import io
import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .._base.errors import DataError, MaxentShiftError
from .serial import Reader, Writer

FORMAT = "maxent_shift solution"
VERSION = 1
_MANIFEST, _CHECKSUM = "manifest.json", "sha256.txt"
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)


def user_objects(value: Any) -> dict[str, Any]:
    writer = Writer()
    writer.encode(value)
    return writer.objects


def _checksum(members: Mapping[str, bytes]) -> bytes:
    lines = (f"{hashlib.sha256(members[name]).hexdigest()}  {name}\n" for name in sorted(members))
    return "".join(lines).encode()


def write(value: Any, path: str | os.PathLike[str]) -> None:
    writer = Writer()
    content = writer.encode(value)
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "objects": writer.descriptions(),
        "content": content,
    }
    members = {_MANIFEST: json.dumps(manifest, allow_nan=False).encode()}
    for name, array in writer.arrays.items():
        buffer = io.BytesIO()
        np.save(buffer, array, allow_pickle=False)
        members[name] = buffer.getvalue()
    members[_CHECKSUM] = _checksum(members)

    final = Path(path).resolve()
    if not final.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {os.fspath(path)!r}: create its folder first.")
    # Written beside the old file and then renamed over it, so a failure leaves that one whole.
    partial = final.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as stream:
            with zipfile.ZipFile(stream, "w") as archive:
                for name, data in members.items():
                    archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
            stream.flush()
            os.fsync(stream.fileno())
        if final.is_file():
            partial.chmod(final.stat().st_mode)
        os.replace(partial, final)
    finally:
        partial.unlink(missing_ok=True)


def read(path: str | os.PathLike[str], objects: Mapping[str, Any]) -> Any:
    shown, data = repr(os.fspath(path)), Path(path).read_bytes()
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        manifest = json.loads(members[_MANIFEST])
        if manifest["format"] != FORMAT:
            raise ValueError("it is of another format")
        if manifest["version"] > VERSION:
            raise DataError(
                f"{shown} has format version {manifest['version']}, which is newer than this "
                f"release reads ({VERSION}). Upgrade maxent_shift."
            )
        if members.pop(_CHECKSUM) != _checksum(members):
            raise ValueError("its checksums do not match")
        reader = Reader(
            lambda name: np.load(io.BytesIO(members[name]), allow_pickle=False),
            manifest["objects"],
            objects,
        )
        return reader.decode(manifest["content"])
    except MaxentShiftError:
        raise
    except _DAMAGE as error:
        raise DataError(
            f"{shown} is cut short, altered or not a saved solution ({error}). "
            "Restore it from a copy, or save the solution again."
        ) from error
