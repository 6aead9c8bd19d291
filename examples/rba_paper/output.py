"""Tables for the terminal, and small picture files."""

from __future__ import annotations

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from PIL import Image
from scipy import stats


def half_width(values: ArrayLike) -> float:
    """Of Student's 95% interval for the mean."""
    return float(stats.sem(values) * stats.t.ppf(0.975, np.size(values) - 1))


def interval(values: ArrayLike) -> str:
    return f"{np.asarray(values).mean():.2f} +- {half_width(values):.2f}"


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """In Markdown, with the columns lined up."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    print()
    for row in (header, ["-" * width for width in widths], *rows):
        print("|", " | ".join(map(str.ljust, row, widths)), "|", flush=True)


def save(figure: Figure, path: Path, dpi: int = 90) -> None:
    """With a palette of 256 colours, which keeps the file small."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=dpi, pil_kwargs={"compress_level": 0})
    Image.open(buffer).convert("RGB").quantize(dither=Image.Dither.NONE).save(path)
