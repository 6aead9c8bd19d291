"""Saved files: a zip archive of JSON and NumPy arrays. docs/inputs.md gives the format."""

import hashlib
import inspect
import io
import json
import math
import os
import shutil
import stat
import uuid
import zipfile
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .._base.errors import DataError, MaxentShiftError, SpecError, listed
from .probes import record_outputs, same_outputs
from .serial import Writer, decode, record_fields

FORMAT = "maxent_shift solution"
VERSION = 3
_MANIFEST, _CHECKSUM = "manifest.json", "sha256.txt"
_MOST_BYTES = 2 * 10**9  # unpacked
_BAD_ARCHIVE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)
_BAD_CONTENT = (LookupError, TypeError, ValueError)


def user_objects(value: Any) -> dict[str, Any]:
    writer = Writer()
    writer.encode(value)
    return writer.objects


def _checksum(members: Mapping[str, bytes]) -> bytes:
    lines = (f"{hashlib.sha256(members[name]).hexdigest()}  {name}\n" for name in sorted(members))
    return "".join(lines).encode()


def write(solution: Any, path: str | os.PathLike[str]) -> None:
    writer = Writer()
    content = writer.encode(solution)
    described: dict[str, Any] = {
        name: {"class": _class(v), "digests": {}} for name, v in writer.objects.items()
    }
    manifest = {"format": FORMAT, "version": VERSION, "objects": described, "content": content}
    if described:
        predictor = record_fields(solution)["predictor"]
        manifest["probes"] = writer.encode(record_outputs(predictor, writer.name))
        if manifest["probes"] is None:
            for name, value in writer.objects.items():
                described[name]["digests"] = _digests(value)
    members = {_MANIFEST: json.dumps(manifest, allow_nan=False).encode()}
    for name, array in writer.arrays.values():
        np.save(buffer := io.BytesIO(), array, allow_pickle=False)
        members[name] = buffer.getvalue()
    members[_CHECKSUM] = _checksum(members)
    _check_size(sum(map(len, members.values())), "This solution")
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    write_whole(path, buffer.getvalue())


def write_whole(path: str | os.PathLike[str], data: bytes) -> None:
    """Write beside the old file and then rename over it, so a failure leaves that one whole."""
    final, refusal = Path(path).resolve(), f"Cannot save to {os.fspath(path)!r}"
    if not final.parent.is_dir():
        raise FileNotFoundError(f"{refusal}: create its folder first.")
    if (exists := final.exists()) and not final.is_file():
        kind = IsADirectoryError if final.is_dir() else OSError
        raise kind(f"{refusal}: it is not a regular file. Choose another path.")
    if exists and not (final.stat().st_mode & stat.S_IWUSR and os.access(final, os.W_OK)):
        raise PermissionError(f"{refusal}: it is read-only. Make it writable, or choose another.")
    partial = final.with_name(f".{uuid.uuid4().hex}.partial")
    mode = final.stat().st_mode & 0o600 if exists else 0o666
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
            if exists:
                _copy_permissions(final, partial)
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(partial, final)
    finally:
        partial.unlink(missing_ok=True)


def _copy_permissions(old: Path, new: Path) -> None:
    """Under another group the same bits would admit others, so the file stays private."""
    theirs, ours = old.stat(), new.stat()
    with suppress(PermissionError):
        if (theirs.st_uid, theirs.st_gid) != (ours.st_uid, ours.st_gid):
            os.chown(new, -1, theirs.st_gid)
            with suppress(PermissionError):  # only root may give a file away
                os.chown(new, theirs.st_uid, -1)
        shutil.copystat(old, new)


def _check_size(size: int, what: str) -> None:
    if size > _MOST_BYTES:
        raise DataError(
            f"{what} takes {size:,} bytes unpacked, and the limit for a saved file is "
            f"{_MOST_BYTES:,}. Fit a model that stores less: KernelDensity keeps every row."
        )


def _unpacked(stream: BinaryIO, shown: str) -> dict[str, bytes]:
    """The archive's members, once its table of contents shows that they are worth reading."""
    with zipfile.ZipFile(stream if stream.seekable() else io.BytesIO(stream.read())) as archive:
        sizes = {member.filename: member.file_size for member in archive.infolist()}
        _check_size(sum(sizes.values()), shown)
        if {name for name in sizes if not name.startswith("arrays/")} != {_MANIFEST, _CHECKSUM}:
            raise ValueError(f"its members are {listed(list(sizes))}")
        # Without a size, read would unpack more than the table of contents admits to.
        return {name: archive.open(name).read(size) for name, size in sizes.items()}


def read(path: str | os.PathLike[str], objects: Mapping[str, Any]) -> Any:
    shown, stream = repr(os.fspath(path)), Path(path).open("rb")  # noqa: SIM115
    try:
        with stream:
            members = _unpacked(stream, shown)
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
        _check_given(manifest["objects"], objects)
        solution, probes = decode([manifest["content"], manifest.get("probes")], members, objects)
        same = same_outputs(record_fields(solution)["predictor"], probes) if probes else {}
        for name, saved in manifest["objects"].items():
            _check_object(name, saved, objects[name], same.get(name))
        return solution
    except MaxentShiftError:
        raise
    except _BAD_ARCHIVE + _BAD_CONTENT as error:
        raise DataError(
            f"{shown} is cut short, altered or not a saved solution ({error}). "
            "Restore it from a copy, or save the solution again."
        ) from error


def _check_given(described: Mapping[str, Any], objects: Mapping[str, Any]) -> None:
    if not isinstance(objects, Mapping):
        raise SpecError("objects must map names to objects, as Solution.user_objects does.")
    if missing := [name for name in described if name not in objects]:
        example = ", ".join(f"{name!r}: ..." for name in described)
        raise SpecError(
            f"This file stores {listed(missing, 20)} by name only, since it holds no code. "
            f"Pass the same again: load(path, objects={{{example}}})."
        )


def _class(value: Any) -> str | None:
    return None if inspect.isroutine(value) else type(value).__name__


def _digest(item: Any) -> float:
    """One number that changes with an attribute's numbers but survives rounding, or NaN."""
    item = getattr(item, "tck", item)  # a spline's knots and coefficients
    item = list(item.values()) if isinstance(item, dict) else item
    if isinstance(item, tuple | list):
        item = np.array([_digest(part) for part in item])
    is_numeric = isinstance(item, int | float | np.number | np.ndarray)
    if not is_numeric or np.asarray(item).dtype.kind not in "fi":
        return math.nan
    values = np.ravel(item)
    return float((np.abs(values) + values / 2) @ np.linspace(1, 2, len(values)))


def _digests(value: Any) -> dict[str, float]:
    public = [key for key in getattr(value, "__dict__", ()) if not key.startswith("_")]
    return {key: found for key in public if math.isfinite(found := _digest(getattr(value, key)))}


def _check_object(name: str, saved: Any, value: Any, same_output: bool | None) -> None:
    """Where the file holds no output to compare with, the class and any digests are checked."""
    alike = callable(value)
    if saved["class"] is not None:
        alike = saved["class"] == _class(value) and all(
            math.isclose(_digest(getattr(value, key, None)), digest, rel_tol=1e-6, abs_tol=1e-12)
            for key, digest in saved["digests"].items()
        )
    if not (alike if same_output is None else same_output):
        kind = "function" if saved["class"] is None else f"fitted {saved['class']}"
        reason = "" if same_output is None else ": its output on the file's made-up rows differs"
        raise SpecError(
            f"objects[{name!r}] is not the {kind} that was saved{reason}. Keep "
            f"solution.user_objects[{name!r}] when you save, and pass that."
        )
