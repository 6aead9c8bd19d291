"""Fitted state that may be written to a saved file.

A record is a frozen dataclass whose fields hold None, numbers, text, arrays, tuples, dicts with
text keys, other records or a `UserObject`. Its tag and field names are part of the file format.

A user's function often reads variables outside itself, such as a threshold that a loop goes on to
change. `copy.deepcopy` leaves functions as they are, so `UserObject` copies with cloudpickle, which
takes those variables along.
"""

import contextlib
import io
import math
import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, TypeVar, dataclass_transform

import cloudpickle
import numpy as np

RECORDS: dict[str, type] = {}
TAGS: dict[type, str] = {}
_MOST_COPIED_CELLS = 10_000_000
_Record = TypeVar("_Record")


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def record(tag: str, *, eq: bool = False) -> Callable[[type[_Record]], type[_Record]]:
    """Make a frozen dataclass, and register it under the tag that saved files know it by."""

    def register(cls: type[_Record]) -> type[_Record]:
        RECORDS[tag], TAGS[cls] = cls, tag
        prints_itself = "__repr__" in {name for base in cls.__mro__[:-1] for name in vars(base)}
        return dataclass(frozen=True, eq=eq, repr=not prints_itself)(cls)

    return register


class UserObject:
    """A user's function or a third-party object, which a file stores by name only.

    `value` is a copy, with its own copies of the variables that it reads, so that later edits to
    those change no answer. An object that cannot be copied is kept as it is.
    """

    def __init__(self, role: str, value: Any) -> None:
        self.role = role  # names the object where it has no name of its own, as with a lambda
        self.value = self._given = value
        with contextlib.suppress(Exception):  # whatever the object's own pickling may raise
            copier = _Copier(value)
            self.value, self._state = _Copy(copier).load(), hash(copier.data)

    def original(self) -> Any:
        """What the user passed, unless that has changed since."""
        with contextlib.suppress(Exception):
            if self.value is self._given or hash(_Copier(self._given).data) == self._state:
                return self._given
        return self.value

    def __reduce__(self) -> tuple[Any, ...]:
        if (original := self.original()) is self._given:
            return UserObject, (self.role, original)
        # Plain pickle stores a function by its name, which now leads to the edited one.
        return _restored, (self.role, cloudpickle.dumps(original))


def _restored(role: str, data: bytes) -> UserObject:
    return UserObject(role, pickle.loads(data))


class _Copier(cloudpickle.Pickler):
    """Pickles a value into `data`, except for the parts that it lists in `shared`."""

    def __init__(self, value: Any) -> None:
        super().__init__(stream := io.BytesIO())
        self.shared: list[Any] = []
        self.dump(value)
        self.data = stream.getvalue()

    def persistent_id(self, value: Any) -> int | None:
        """A number for each object that the copy shares with the original, and None for the rest.

        Classes, modules and very large arrays are shared. So are empty containers and lists of
        objects, which are usually logs that the function appends to and the user reads.
        """
        shape = getattr(value, "shape", None)
        is_large = isinstance(shape, tuple) and math.prod(shape) > _MOST_COPIED_CELLS
        is_empty = type(value) in (list, dict, set) and not value
        is_log = type(value) is list and not all(map(np.isscalar, value))
        if isinstance(value, type | ModuleType) or is_large or is_empty or is_log:
            self.shared.append(value)
            return len(self.shared) - 1
        return None


class _Copy(pickle.Unpickler):
    """Python 3.13.0 lets only a subclass set `persistent_load`."""

    def __init__(self, copier: _Copier) -> None:
        super().__init__(io.BytesIO(copier.data))
        self._shared = copier.shared

    def persistent_load(self, number: int) -> Any:
        return self._shared[number]
