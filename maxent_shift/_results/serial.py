"""Records to JSON values and arrays, and back. Only registered records can be built."""

import dataclasses
import io
import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from .._base.errors import DataError
from .._base.records import RECORDS, TAGS, UserObject


def _fields(cls: Any) -> dict[str, str]:
    """A record's attribute for each key in the file."""
    return {field.name.lstrip("_"): field.name for field in dataclasses.fields(cls) if field.init}


def record_tag(value: Any) -> str:
    """The tag that files know a record by, or "" for anything else."""
    return TAGS.get(type(value), "")


def record_fields(value: Any) -> dict[str, Any]:
    return {key: getattr(value, name) for key, name in _fields(value).items()}


class Writer:
    def __init__(self) -> None:
        self.arrays: dict[int, tuple[str, np.ndarray]] = {}  # by identity, each with its name
        self.objects: dict[str, Any] = {}

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": repr(value)}
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, tuple | list):
            return [self.encode(item) for item in value]
        if isinstance(value, Mapping):
            return {"mapping": [[self.encode(k), self.encode(v)] for k, v in value.items()]}
        if isinstance(value, np.ndarray) and value.dtype.kind == "O":
            return {"cells": self.encode(value.tolist())}
        if isinstance(value, np.ndarray):
            name, _ = self.arrays.setdefault(id(value), (f"arrays/{len(self.arrays)}.npy", value))
            return {"array": name}
        if isinstance(value, UserObject):
            return {"object": self.name(value), "role": value.role}
        if not (tag := record_tag(value)):
            raise DataError(
                f"A {type(value).__name__} cannot be saved. If it is a label, use text, numbers or "
                "booleans for the labels."
            )
        fields = {key: self.encode(item) for key, item in record_fields(value).items()}
        return {"record": tag, "fields": fields}

    def name(self, item: UserObject) -> str:
        original = item.original()
        for name, value in self.objects.items():
            if value is original:
                return name
        own = getattr(item.value, "__name__", "")
        name = stem = own if own.isidentifier() else item.role
        count = 1
        while name in self.objects:
            count += 1
            name = f"{stem}_{count}"
        self.objects[name] = original
        return name


def decode(value: Any, members: Mapping[str, bytes], objects: Mapping[str, Any]) -> Any:
    """What `Writer.encode` was given, from the archive's members and the user's objects."""
    inner = partial(decode, members=members, objects=objects)
    match value:
        case list():
            return tuple(map(inner, value))
        case {"float": text}:
            return float(text)
        case {"mapping": pairs}:
            return dict(inner(pairs))
        case {"cells": cells}:
            return np.array(inner(cells), dtype=object)
        case {"array": name}:
            return np.load(io.BytesIO(members[name]), allow_pickle=False)
        case {"object": name}:
            return UserObject(value["role"], objects[name])
    if not isinstance(value, dict):
        return value
    value = _migrated(value)
    if (cls := RECORDS.get(value["record"])) is None:
        raise DataError(
            f"This file holds a {value['record']!r}, which comes from a newer release. "
            "Upgrade maxent_shift."
        )
    names = _fields(cls)
    return cls(**{names[key]: inner(item) for key, item in value["fields"].items()})


def _migrated(value: dict[str, Any]) -> dict[str, Any]:
    """A record of an older format, in today's."""
    match value:
        case {"record": "predictor", "fields": {"classes": classes}}:
            fields = {key: item for key, item in value["fields"].items() if key != "classes"}
            found = {"record": "classes", "fields": {"classes": classes}}
            outcome = fields.pop("normal", None) or found
            return value | {"fields": fields | {"outcome": outcome}}
        case {"record": "user_normals", "fields": given}:
            return {"record": "user_prior", "fields": given | {"positions": [0, 1]}}
        case {"record": "weight_diagnostics", "_untempered_size": size}:
            return value | {"fields": value["fields"] | {"untempered_size": size}}
    return value
