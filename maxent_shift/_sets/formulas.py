"""How a set prints. It writes plain text in a small vocabulary, and the LaTeX follows from that."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from .._base.arrays import Floats

_MOST_SHOWN = 4
_SYMBOL = re.compile(r"\b(?:e|theta|S|g|sigma)\b")
_LATEX = {
    r"\|\|(.+?)\|\|": r"\\lVert \1 \\rVert",
    r"(\d)e\+?(-?)0*(\d+)": r"\1 \\times 10^{\2\3}",
    r"(?<![a-z])inf\b": r"\\infty",
    r"\b(theta|sigma|max|in)\b": r"\\\1",
    r"\b(sum|cumsum|diff)\b": r"\\operatorname{\1}",
    r"\.\.\.": r"\\ldots",
    r" \* ": r" \\cdot ",
    r"\^\*": r"^{*}",
    "<=": r"\\le",
    ">=": r"\\ge",
}


class Formulas(NamedTuple):
    """A set's parts of the two programs, in the residual e and in theta. "" means none."""

    limit: str = ""  # what the primal requires
    payment: str = ""  # what it subtracts
    dual_term: str = ""  # what the dual adds
    domain: str = ""  # what it requires
    note: str = ""  # in words, never typeset

    def written(self, subscript: str, *, latex: bool = False) -> Formulas:
        """With this after each symbol, as it is given."""
        parts = map(as_latex, self[:-1]) if latex else self[:-1]
        marked = [_SYMBOL.sub(lambda found: found[0] + subscript, part) for part in parts]
        return Formulas(*[*marked, self.note])


def as_latex(text: str) -> str:
    for pattern, replacement in _LATEX.items():
        text = re.sub(pattern, replacement, text)
    return text


def number(values: Floats | float) -> str:
    """One number if all are the same, and otherwise the first few."""
    entries = np.ravel(values) + 0.0  # adding zero turns -0 into 0
    shown = [f"{entry:.4g}" for entry in entries[:_MOST_SHOWN]]
    if (entries == entries[0]).all():
        return shown[0]
    return f"[{', '.join(shown)}{', ...' * (len(entries) > _MOST_SHOWN)}]"
