"""Reports as text for a terminal and as HTML for a notebook, from one description."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

_WIDTH = 96


@dataclass(frozen=True)
class Section:
    """A title, an optional table and the notes below it."""

    title: str
    header: Sequence[str] = ()
    rows: Sequence[Sequence[Any]] = ()
    notes: Sequence[str] = ()


class Printable:
    """Gives a result `print` and notebook forms from its `_sections`, which may be results too."""

    def _sections(self) -> Sequence[Section | Printable]:
        raise NotImplementedError

    def __str__(self) -> str:
        return "\n\n".join(_as_text(section) for section in _flat(self))

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return "<div>" + "".join(_as_html(section) for section in _flat(self)) + "</div>"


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
    for first, *others in table:
        cells = [cell.rjust(width) for cell, width in zip(others, widths[1:], strict=True)]
        lines.append("  ".join(["", first.ljust(widths[0]), *cells]).rstrip())
    for note in section.notes:
        lines += textwrap.wrap(note, _WIDTH, initial_indent="  ", subsequent_indent="  ")
    return "\n".join(lines)


def _as_literal(text: str) -> str:
    """A notebook typesets what lies between two dollar signs, unless a tag parts them."""
    return re.sub(r"[$\\]", r"<span>\g<0></span>", escape(text))


def _as_html(section: Section) -> str:
    def line(tag: str, row: Sequence[Any]) -> str:
        return "<tr>" + "".join(f"<{tag}>{_as_literal(_cell(v))}</{tag}>" for v in row) + "</tr>"

    html = f"<p><strong>{_as_literal(section.title)}</strong></p>"
    if section.rows:
        head = line("th", section.header) if section.header else ""
        html += f"<table>{head}{''.join(line('td', row) for row in section.rows)}</table>"
    return html + "".join(f"<p>{_as_literal(note)}</p>" for note in section.notes)
