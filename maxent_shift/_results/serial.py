"""Records to JSON values and arrays, and back. Only registered records can be built."""

from __future__ import annotations

import dataclasses
import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._base.errors import DataError, SpecError, listed
from .._base.records import RECORDS, UserObject


def _fields(cls: Any) -> dict[str, str]:
    """A record's attribute for each key in the file."""
    return {field.name.lstrip("_"): field.name for field in dataclasses.fields(cls) if field.init}


def _digest(item: Any) -> float:
    """One number that changes with an attribute's numbers but survives rounding, or NaN."""
    item = getattr(item, "tck", item)  # a spline's knots and coefficients
    item = list(item.values()) if isinstance(item, dict) else item
    if isinstance(item, tuple | list):
        item = np.array([_digest(part) for part in item])
    if not isinstance(item, int | float | np.ndarray) or np.asarray(item).dtype.kind not in "fi":
        return math.nan
    values = np.ravel(item)
    return float((np.abs(values) + values / 2) @ np.linspace(1, 2, len(values)))


def _description(value: Any) -> dict[str, Any]:
    """Enough to notice the wrong object at load: its class, and digests of its public numbers."""
    if inspect.isroutine(value):
        return {"class": None, "digests": {}}
    public = [name for name in getattr(value, "__dict__", ()) if not name.startswith("_")]
    digests = {name: _digest(getattr(value, name)) for name in public}
    known = {name: digest for name, digest in digests.items() if math.isfinite(digest)}
    return {"class": type(value).__name__, "digests": known}


class Writer:
    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.objects: dict[str, Any] = {}
        self._array_names: dict[int, str] = {}
        self._tags = {cls: tag for tag, cls in RECORDS.items()}

    def descriptions(self) -> dict[str, Any]:
        return {name: _description(value) for name, value in self.objects.items()}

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
        if isinstance(value, np.ndarray):
            return self._array(value)
        if isinstance(value, UserObject):
            return {"object": self._name(value), "role": value.role}
        if type(value) not in self._tags:
            raise DataError(
                f"A {type(value).__name__} cannot be saved. If it is a label, use text, numbers or "
                "booleans for the labels."
            )
        fields = {key: self.encode(getattr(value, name)) for key, name in _fields(value).items()}
        return {"record": self._tags[type(value)], "fields": fields}

    def _array(self, array: np.ndarray) -> Any:
        if array.dtype.kind == "O":
            return {"cells": self.encode(array.tolist())}
        name = self._array_names.setdefault(id(array), f"arrays/{len(self.arrays)}.npy")
        self.arrays[name] = array
        return {"array": name}

    def _name(self, item: UserObject) -> str:
        for name, value in self.objects.items():
            if value is item.value:
                return name
        own = getattr(item.value, "__name__", "")
        name = stem = own if own.isidentifier() else item.role
        count = 1
        while name in self.objects:
            count += 1
            name = f"{stem}_{count}"
        self.objects[name] = item.value
        return name


class Reader:
    def __init__(
        self,
        array: Callable[[str], np.ndarray],
        described: Mapping[str, Any],
        objects: Mapping[str, Any],
    ) -> None:
        self._array, self._objects = array, objects
        if not isinstance(objects, Mapping):
            raise SpecError("objects must map names to objects, as Solution.user_objects does.")
        if missing := [name for name in described if name not in objects]:
            example = ", ".join(f"{name!r}: ..." for name in described)
            raise SpecError(
                f"This file stores {listed(missing, 20)} by name only, since it holds no code. "
                f"Pass the same again: load(path, objects={{{example}}})."
            )
        for name, saved in described.items():
            _check_object(name, saved, objects[name])

    def decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(self.decode, value))
        if not isinstance(value, dict):
            return value
        if "float" in value:
            return float(value["float"])
        if "mapping" in value:
            return dict(self.decode(value["mapping"]))
        if "cells" in value:
            return np.array(self.decode(value["cells"]), dtype=object)
        if "array" in value:
            return self._array(value["array"])
        if "object" in value:
            return UserObject(value["role"], self._objects[value["object"]])
        if value["record"] not in RECORDS:
            raise DataError(
                f"This file holds a {value['record']!r}, which comes from a newer release. "
                "Upgrade maxent_shift."
            )
        cls = RECORDS[value["record"]]
        names = _fields(cls)
        return cls(**{names[key]: self.decode(item) for key, item in value["fields"].items()})


def _check_object(name: str, saved: Mapping[str, Any], value: Any) -> None:
    if saved["class"] is None:
        if not callable(value):
            raise SpecError(f"objects[{name!r}] must be the function that was saved by that name.")
        return
    same = type(value).__name__ == saved["class"] and all(
        math.isclose(_digest(getattr(value, key, None)), digest, rel_tol=1e-6, abs_tol=1e-12)
        for key, digest in saved["digests"].items()
    )
    if not same:
        raise SpecError(
            f"objects[{name!r}] is not the fitted {saved['class']} that was saved. Keep "
            f"solution.user_objects[{name!r}] when you save, and pass that."
        )
