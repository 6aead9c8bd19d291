"""Tables of the UCI Machine Learning Repository.

Most are read from the user's folder or from OpenML, and then checked against a catalogue of their
sizes and labels. Two need neither: one comes with scikit-learn, and tic-tac-toe is generated.
"""

import os
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import datasets

from .._base.checks import require_package
from .._base.errors import DataError, SpecError, listed, warn


@dataclass(frozen=True)
class Entry:
    """What a table should hold, wherever it is read from."""

    n_rows: int
    n_columns: int  # without the label
    classes: tuple[str | int, ...]
    openml_id: int | None = None
    codes: Mapping[str, str] = field(default_factory=dict)  # UCI's own spelling of the classes

    @property
    def spellings(self) -> dict[str, str | int]:
        return {**{str(label): label for label in self.classes}, **self.codes}


_CATALOGUE = {
    "adult": Entry(48_842, 14, ("<=50K", ">50K"), 1590, {"<=50K.": "<=50K", ">50K.": ">50K"}),
    "car": Entry(1728, 6, ("acc", "good", "unacc", "vgood"), 40975),
    "heart_disease_4sites": Entry(
        920, 14, ("absent", "present"), None, {"0": "absent", **dict.fromkeys("1234", "present")}
    ),
    "mushroom": Entry(8124, 22, ("edible", "poisonous"), 24, {"e": "edible", "p": "poisonous"}),
    "nursery": Entry(
        12_960, 8, ("not_recom", "priority", "recommend", "spec_prior", "very_recom"), 26
    ),
    "statlog_heart": Entry(270, 13, ("absent", "present"), 53, {"1": "absent", "2": "present"}),
    "wine_quality": Entry(6497, 12, tuple(range(3, 10))),
}
_NAMES = sorted([*_CATALOGUE, "tic_tac_toe", "wdbc"])
_ROWS, _COLUMNS = ("top", "middle", "bottom"), ("left", "middle", "right")
_SQUARES = tuple(f"{row}-{column}" for row in _ROWS for column in _COLUMNS)
_LINES = np.s_[0:3, 3:6, 6:9, 0::3, 1::3, 2::3, 0::4, 2:7:2]  # rows, columns and diagonals
_MOST_COLUMNS = 60
_LAYOUT = "It needs UTF-8 text with commas, one header row, and the label last."


def load_uci(name: str, folder: str | os.PathLike[str] | None = None) -> tuple[Any, np.ndarray]:
    """A table of the UCI Machine Learning Repository. It needs pandas.

    The manual's API reference credits each table's authors.

    Args:
        name: "mushroom", "car", "nursery", "statlog_heart" or "adult"; "tic_tac_toe" or "wdbc",
            which never need a folder or a network; or "heart_disease_4sites" or "wine_quality",
            which need a folder.
        folder: Holds `<name>.csv` or `<name>.csv.gz`: comma-separated, with one header row, the
            label last and "?" for a missing cell. None downloads the table from OpenML, through
            scikit-learn's cache.

    Returns:
        The rows as a pandas frame, and their labels as an array.

    Raises:
        DataError: The file is missing or is not that table, or the download failed.

    Examples:
        >>> X, y = ms.datasets.load_uci("wdbc")
        >>> X.shape
        (569, 30)
    """
    if name not in _NAMES:
        raise SpecError(f"load_uci has no table {name!r}. Choose from {listed(_NAMES, 20)}.")
    pandas = require_package("pandas", "load_uci")
    if name == "tic_tac_toe":
        boards, labels = tic_tac_toe()
        return pandas.DataFrame(boards, columns=_SQUARES), labels
    if name == "wdbc":
        bunch = datasets.load_breast_cancer()
        columns = [column.replace(" ", "_") for column in bunch.feature_names.tolist()]
        return pandas.DataFrame(bunch.data, columns=columns), bunch.target_names[bunch.target]
    entry = _CATALOGUE[name]
    if folder is None:
        return _checked(*_download(name, entry), entry, f"OpenML's copy of {name}")
    folder = Path(folder).expanduser()
    path = next(filter(Path.is_file, (folder / f"{name}.csv", folder / f"{name}.csv.gz")), None)
    if path is None:
        raise DataError(f"There is no {name}.csv or {name}.csv.gz in {folder}. Add it. {_LAYOUT}")
    return _checked(*_read_csv(pandas, path, entry), entry, str(path))


def _read_csv(pandas: Any, path: Path, entry: Entry) -> tuple[Any, Any]:
    """The file's rows and labels, indexed by their row numbers in it."""
    # It is read as text with spare columns, so that a title or a blank row can change no type.
    options = {"dtype": str, "na_values": "?", "skipinitialspace": True, "skip_blank_lines": False}
    try:
        cells = pandas.read_csv(path, names=range(_MOST_COLUMNS), **options)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise DataError(f"{path} cannot be read as CSV ({error}). {_LAYOUT}") from error
    if len(cells) and not isinstance(cells.index, pandas.RangeIndex):  # made of the surplus
        raise DataError(f"{path} has over {_MOST_COLUMNS} columns. {_LAYOUT}")
    last = max(np.flatnonzero(cells.count()), default=0)
    cells = cells.loc[:, :last].apply(lambda column: column.str.strip())
    cells = cells.mask(cells == "").rename(index=lambda row: row + 1).dropna(how="all")
    if cells.empty:
        raise DataError(f"{path} is empty. {_LAYOUT}")
    header, rows = cells.iloc[0], cells.iloc[1:].copy()
    if header.iloc[-1] in entry.spellings:
        raise DataError(f"{path} has no header row. Add one.")
    if header.isna().sum() > 1:  # a header may leave one column unnamed
        raise DataError(
            f"{path} starts with {_quoted(header)}, which does not name its {len(header)} columns. "
            f"Remove any title. {_LAYOUT}"
        )
    for column in rows.columns[:-1]:
        with suppress(ValueError):
            rows[column] = pandas.to_numeric(rows[column])
    rows.columns = header.fillna("unnamed").tolist()
    return rows.iloc[:, :-1], rows.iloc[:, -1]


def _quoted(row: Any) -> str:
    return repr(",".join(map(str, row.dropna()))[:40])


def _download(name: str, entry: Entry) -> tuple[Any, Any]:
    remedy = f"Pass a folder that holds {name}.csv."
    if entry.openml_id is None:
        raise DataError(f"load_uci cannot download {name}. {remedy}")
    try:
        return datasets.fetch_openml(data_id=entry.openml_id, as_frame=True, return_X_y=True)
    except (OSError, ValueError) as error:
        raise DataError(f"Downloading {name} from OpenML failed ({error}). {remedy}") from error


def _checked(X: Any, y: Any, entry: Entry, origin: str) -> tuple[Any, np.ndarray]:
    if X.shape[1] != entry.n_columns:
        raise DataError(
            f"{origin} has {X.shape[1]} columns beside its label, where this table has "
            f"{entry.n_columns}. {_LAYOUT}"
        )
    labels = y.astype(str).map(entry.spellings)
    if len(bad := y[labels.isna()]):
        unknown = sorted(set(bad.dropna()))
        raise DataError(
            f"{origin} has {f'the labels {listed(unknown)}' if unknown else 'no label'} in "
            f"{len(bad):,} of its rows, where this table has {listed(entry.classes)}. The first is "
            f"row {bad.index[0]} ({_quoted(X.loc[bad.index[0]])}). Correct the label, or remove "
            "the row if it holds units, a total or a note."
        )
    if len(X) != entry.n_rows:
        warn(
            f"{origin} has {len(X):,} rows, where the whole table has {entry.n_rows:,}. "
            "Check that it has a header row and is not cut short."
        )
    return X.reset_index(drop=True), np.array(labels.tolist())


def tic_tac_toe() -> tuple[np.ndarray, np.ndarray]:
    """All 958 boards on which a game can end, when x moves first.

    These are the rows of David W. Aha's Tic-Tac-Toe Endgame table at UCI, in another order.

    Returns:
        The boards, one square a column from top left to bottom right, each "x", "o" or "b" for
            blank; and the labels, "positive" where x has won and otherwise "negative".

    Examples:
        >>> boards, labels = ms.datasets.tic_tac_toe()
    """
    playing, ended = {"b" * 9}, set()
    for player in "xoxoxoxox":
        moved = {
            board[:square] + player + board[square + 1 :]
            for board in playing
            for square in range(9)
            if board[square] == "b"
        }
        ended |= {board for board in moved if _has_won(player, board) or "b" not in board}
        playing = moved - ended
    boards = sorted(ended, reverse=True)
    labels = ["positive" if _has_won("x", board) else "negative" for board in boards]
    return np.array([list(board) for board in boards]), np.array(labels)


def _has_won(player: str, board: str) -> bool:
    return any(board[line] == player * 3 for line in _LINES)
