"""Input that can be used, and is probably not what its user meant."""

import re
from collections.abc import Sequence

import numpy as np

from .._base.arrays import Floats, Name
from .._base.errors import listed, warn
from .column import Categories, non_numbers
from .identifiers import unseen_levels
from .schema import kind_mismatch
from .spelling import Levels, respelled, spellings
from .table import Table

_MISSING_MARKS = {"?", "-", "--", ".", "na", "n/a", "#n/a", "null", "none", "missing"}
# Text is judged by where its digits stand, and never parsed. The more a form could be a code, the
# more levels it takes. Digits on the end of a word ("B12") and bands ("18-25") are names.
_MONTH = r"(?i:\b(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)(|t|e|y|ch|il|ust|r?uary|\w*ber))"
_QUANTITIES = {
    re.compile(rf"(?<!\w)\d+\D+\d|^{_MONTH}\W*\d|\d\W{_MONTH}$"): 3,  # "4 500", "Mar-21"
    re.compile(r"^\W*\d+(?!st|nd|rd|th)( \S{1,6}|[^\dA-Z]{1,3})$|[$€£¥₹] ?\d"): 8,  # "3 kg"
    re.compile(r"^\W*\d|(?<!\w)\d+\D+\d|\s\d{4}$"): 15,
    re.compile(r"^([A-Z]{3} ?|[A-Za-z]{2}\.? )-?\d"): 25,  # "EUR12", "kr 12"
}
_BAND = re.compile(
    r"(?!\d{4}-\d\d$)(\W*|\w+ )[\d.,]+\w? ?([-\u2013]|to|and)\W*[\d.,]+\D*|[(\[].*, .*"
)
_MUCH_EMPTIER = 0.15  # of the rows


def check_text(name: Name, columns: Sequence[Categories]) -> None:
    """Look at a column of the source, and at the target's if there is one."""
    present = [column.present() for column in columns]
    levels = sorted(set().union(*present))
    if not any(column.storage for column in columns):
        # One stray mark makes a reader take a whole column of numbers for text.
        stray = non_numbers([level.replace(",", ".") for level in levels])
        marks = {text.strip().lower() for text in stray}
        marked = 0 < len(stray) < len(levels) and marks <= _MISSING_MARKS
        if marked and len(present) == 2 and present[0] and not non_numbers(present[0]):
            raise kind_mismatch(name, columns[1], "X_target")
        _warn_of_quantities(name, levels, marked)
    _warn_of_spellings(name, levels)


def _warn_of_quantities(name: Name, levels: list[str], marked: bool) -> None:
    tried = levels[:: len(levels) // 500 + 1]
    for pattern, least in _QUANTITIES.items():
        found = [text for text in tried if pattern.search(text) and not _BAND.fullmatch(text)]
        if marked or (len(levels) >= least and len(found) >= 0.8 * len(tried)):
            stray = [text for text in levels if not re.search(r"\d", text)]
            warn(
                f"Column {name!r} looks like numbers stored as text, or like dates "
                f"({listed((found or levels)[:2] + stray[:2])}), and is read as {len(levels)} "
                "categories. Remove any units and separators, and convert it with pd.to_numeric or "
                "pd.to_datetime (in polars, .cast(pl.Float64) or .str.to_datetime()). If they are "
                "categories, give it a categorical type."
            )
            return


def _warn_of_spellings(name: Name, levels: Sequence[str]) -> None:
    found = spellings(levels).values()
    if alike := [" and ".join(map(repr, each)) for each in found if len(each) > 1]:
        warn(
            f"Column {name!r} has categories that differ only by case, spaces or Unicode form: "
            f"{'; '.join(alike[:5])}. They count as different. Spell them alike."
        )


def check_gaps(parts: Sequence[tuple[Table, Floats]]) -> None:
    """A shift in who is blank is a shift, but may as well be a fault in reading one sample."""
    tables = [table for table, _ in parts]
    if len(tables) < 2 or all(table.complete for table in tables):
        return
    ours, theirs = (table.missing_shares(weights).round(9) for table, weights in parts)
    both = (ours + theirs) / 2
    chance = 3 * np.sqrt(both * (1 - both) * sum(1 / table.total_rows for table in tables))
    far_apart = np.abs(ours - theirs) > np.maximum(chance, _MUCH_EMPTIER)
    found = [
        f"{tables[0].names[i]!r} ({ours[i]:.0%} of X, {theirs[i]:.0%} of X_target)"
        for i in np.flatnonzero(far_apart | ((ours == 1) != (theirs == 1))).tolist()
    ]
    if found:
        warn(
            f"Far more cells are missing in one sample than in the other, in column "
            f"{', '.join(found[:8])}{', ...' * (len(found) > 8)}. That counts as a shift, unless "
            "one sample has no cell there at all. Check how the column was read, or drop it."
        )


def check_new_rows(table: Table, fitted: Levels) -> Table:
    """The rows, spelt as the fitted levels are. It warns of the categories that are still new."""
    table = respelled(table, fitted)
    for name, known in fitted:
        if unseen := unseen_levels(table.tally(name).column.present(), known):
            warn(
                f"Column {name!r} has categories that were not seen in fitting: "
                f"{listed(unseen)}. They add nothing to a prediction. Check their spelling, "
                "or include such rows in X_target."
            )
    return table
