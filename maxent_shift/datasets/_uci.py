"""Tables of the UCI Machine Learning Repository, from a folder or from OpenML."""

import os
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import datasets

from .._base.errors import DataError, SpecError, listed, warn
from .._base.optional import require_package
from ._tic_tac_toe import SQUARES, tic_tac_toe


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
_MOST_TITLES = 10  # more rows than this without a known label are data with other labels
_LAYOUT = "It needs UTF-8 text with commas, one header row, and the label last."


def load_uci(name: str, folder: str | os.PathLike[str] | None = None) -> tuple[Any, np.ndarray]:
    """A table of the UCI Machine Learning Repository. It needs pandas.

    The manual's page on plots and data credits each table's authors.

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
    """
    if name not in _NAMES:
        raise SpecError(f"load_uci has no table {name!r}. Choose from {listed(_NAMES, 20)}.")
    pandas = require_package("pandas", "load_uci")
    if name == "tic_tac_toe":
        boards, labels = tic_tac_toe()
        return pandas.DataFrame(boards, columns=SQUARES), labels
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
    try:
        frame = _read_csv(pandas, path, entry)
    except DataError:
        raise
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise DataError(f"{path} cannot be read as CSV ({error}). {_LAYOUT}") from error
    return _checked(frame.iloc[:, :-1], frame.iloc[:, -1], entry, str(path))


def _read_csv(pandas: Any, path: Path, entry: Entry) -> Any:
    """The file without its blank rows, once its first row of data is known to be the second."""
    options = {"na_values": "?", "skipinitialspace": True}
    # A title may be narrower than the table, so the lines are first read as text, with room.
    room = range(4 * entry.n_columns)
    lines = pandas.read_csv(path, names=room, dtype=str, skip_blank_lines=False, **options)
    filled = lines.mask(lines.apply(lambda cells: cells.str.strip()) == "").dropna(how="all")
    _check_top(pandas, filled[: _MOST_TITLES + 1], path, entry)
    frame = pandas.read_csv(path, skiprows=set(lines.index) - set(filled.index), **options)
    spare = frame.iloc[:, entry.n_columns + 1 :].isna().all()  # from commas that end each line
    return frame.drop(columns=spare.index[spare])


def _check_top(pandas: Any, top: Any, path: Path, entry: Entry) -> None:
    """The data start at the first known label, or else at the first labelled row with a number."""
    labels = top[entry.n_columns].str.strip()
    if not (is_data := labels.isin(entry.spellings)).any():
        numbers = top.apply(pandas.to_numeric, errors="coerce")
        is_data = labels.notna() & numbers.notna().any(axis=1)
    if not is_data.any():
        return
    above = [row.dropna() for _, row in top[: is_data.argmax()].iterrows()]
    if not above:
        raise DataError(f"{path} has no header row. Add one.")
    # A header may leave one column unnamed.
    is_full = [len(row) >= max(2, max(map(len, above)) - 1) for row in above]
    header = is_full.index(True) if any(is_full) else len(above)
    found = [
        f"{'a title row' if index < header else 'a units row'} ({','.join(row)[:30]!r})"
        for index, row in enumerate(above)
        if index != header
    ]
    if found:
        raise DataError(
            f"{path} seems to have {' and '.join(found)}. Remove any title or units row, and "
            f"give each row of data a known label. {_LAYOUT}"
        )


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
    if unlabelled := int(y.isna().sum()):
        raise DataError(f"{origin} has {unlabelled} rows with no label. Remove any total or note.")
    classes, given = entry.spellings, [str(label).strip() for label in y]
    if unknown := sorted(set(given) - set(classes)):
        raise DataError(
            f"{origin} has the labels {listed(unknown)}, where this table has "
            f"{listed(entry.classes)}. {_LAYOUT}"
        )
    if len(X) != entry.n_rows:
        warn(
            f"{origin} has {len(X):,} rows, where the whole table has {entry.n_rows:,}. "
            "Check that it has a header row and is not cut short."
        )
    return X, np.array([classes[label] for label in given])
