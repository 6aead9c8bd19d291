"""Fitted state that may be written to a saved file.

A record is a frozen dataclass whose fields hold None, numbers, text, arrays, tuples, dicts with
text keys, other records or a `UserObject`. Its tag and field names are part of the file format.
"""

from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypeVar

RECORDS: dict[str, type] = {}
TAGS: dict[type, str] = {}
_Class = TypeVar("_Class", bound=type)


def record(tag: str) -> Callable[[_Class], _Class]:
    """Register a dataclass under the tag that saved files know it by."""

    def register(cls: _Class) -> _Class:
        RECORDS[tag], TAGS[cls] = cls, tag
        return cls

    return register


def optional_fields(record: Any) -> list[str]:
    """Those marked `optional`: only for show, and saved where older releases do not look."""
    return [field.name for field in fields(record) if field.metadata.get("optional")]
