"""Reports as text for a terminal, as HTML for a notebook, and as data frames."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from html import escape
from typing import Any, Literal

import numpy as np

from .checks import require_package
from .errors import SpecError

_WIDTH = 96


@dataclass(frozen=True)
class Section:
    """A title, an optional table and the notes below it."""

    title: str
    header: Sequence[str] = ()
    rows: Sequence[Sequence[Any]] = ()
    notes: Sequence[str] = ()
    names: int = 1  # how many leading columns hold text, which is set flush left


class Printable:
    """Gives a result `print` and notebook forms from its `_sections`, which may be results too."""

    def _sections(self) -> Sequence[Section | Printable]:
        raise NotImplementedError

    def _columns(self) -> Mapping[str, Any]:
        """For a frame: vectors, and single values to repeat. By default, the public fields."""
        return public_fields(self)

    def to_frame(self, backend: Literal["pandas", "polars"] = "pandas") -> Any:
        """The table as a data frame, with every row and every digit. Entropies are in nats."""
        if not isinstance(backend, str) or backend not in ("pandas", "polars"):
            raise SpecError(f'to_frame: backend must be "pandas" or "polars", not {backend!r}.')
        return require_package(backend, "to_frame").DataFrame(stacked([self._columns()]))

    def __str__(self) -> str:
        return "\n\n".join(_as_text(section) for section in _flat(self))

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return "<div>" + "".join(_as_html(section) for section in _flat(self)) + "</div>"


def public_fields(result: Any) -> dict[str, Any]:
    return {f.name: getattr(result, f.name) for f in fields(result) if f.name[0] != "_"}


def stacked(tables: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
    """Tables with the same columns, one below the other. None becomes NaN."""
    filled = [
        np.broadcast_arrays(*(np.atleast_1d(np.nan if v is None else v) for v in table.values()))
        for table in tables
    ]
    columns = map(np.concatenate, zip(*filled, strict=True))
    return dict(zip(tables[0], columns, strict=True)) if tables else {}


def _flat(item: Section | Printable) -> list[Section]:
    if isinstance(item, Section):
        return [item]
    return [section for part in item._sections() for section in _flat(part)]


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value + 0.0:.4g}"  # adding zero turns -0 into 0
    return "" if value is None else str(value)


def _as_text(section: Section) -> str:
    lines = [section.title]
    table = [[_cell(value) for value in row] for row in (section.header, *section.rows) if row]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        cells = [
            cell.ljust(width) if place < section.names else cell.rjust(width)
            for place, (cell, width) in enumerate(zip(row, widths, strict=True))
        ]
        lines.append("  ".join(["", *cells]).rstrip())
    for note in section.notes:
        lines += textwrap.wrap(note, _WIDTH, initial_indent="  ", subsequent_indent="  ")
    return "\n".join(lines)


def as_literal(text: str) -> str:
    """A notebook typesets what lies between two dollar signs, unless a tag parts them."""
    return re.sub(r"[$\\]", r"<span>\g<0></span>", escape(text))


def _as_html(section: Section) -> str:
    def line(tag: str, row: Sequence[Any]) -> str:
        return "<tr>" + "".join(f"<{tag}>{as_literal(_cell(v))}</{tag}>" for v in row) + "</tr>"

    html = f"<p><strong>{as_literal(section.title)}</strong></p>"
    if section.rows:
        head = line("th", section.header) if section.header else ""
        html += f"<table>{head}{''.join(line('td', row) for row in section.rows)}</table>"
    return html + "".join(f"<p>{as_literal(note)}</p>" for note in section.notes)
