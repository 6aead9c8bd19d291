"""A default model's file and pickle hold no row, no identifier and no one person's category."""

import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest

import maxent_shift as ms

pytestmark = pytest.mark.filterwarnings("ignore::maxent_shift.ShiftWarning")
rng = np.random.default_rng(0)
X, T = (pd.DataFrame(rng.normal(m, size=(307, 3)), columns=list("abc")) for m in (0, 0.3))
y = X.a + rng.logistic(size=307)
PEOPLE = np.arange(307) // 4


def names(prefix, numbers, sign="@"):
    return [f"{prefix}{number}{sign}secret" for number in numbers]


def contents(model, folder):
    model.solution_.save(folder / "model.zip")
    with zipfile.ZipFile(folder / "model.zip") as file:
        return b"".join(map(file.read, file.namelist())) + pickle.dumps(model)


@pytest.mark.parametrize("model", [ms.RobustClassifier(), ms.RobustRegressor()], ids=repr)
def test_no_cell_is_kept_as_it_is_or_standardised(model, tmp_path):
    labels = y > 0 if isinstance(model, ms.RobustClassifier) else y
    data = contents(model.fit(X, labels, X_target=T), tmp_path)
    rows = pd.concat([X, T]).to_numpy()
    # Every double that starts at any byte.
    stored = [np.frombuffer(data[i : len(data) - (len(data) - i) % 8]) for i in range(8)]
    stored = np.sort(np.concatenate(stored))
    for cells in (rows, (rows - rows.mean(axis=0)) / rows.std(axis=0), np.c_[y]):
        is_stored = stored.searchsorted(cells - 1e-12) < stored.searchsorted(cells + 1e-12)
        assert not is_stored.any()


@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.parametrize(
    ("ours", "theirs", "groups"),
    [
        (names("a", range(307)), names("b", range(307)), None),
        (names("a", PEOPLE), names("b", PEOPLE), None),
        (names("a", PEOPLE), names("a", PEOPLE), None),
        (names("a", PEOPLE // 5), names("b", PEOPLE // 5), None),
        (names("a", PEOPLE, ""), names("a", PEOPLE + 40, ""), None),
        (names("a", PEOPLE // 5, ""), names("a", PEOPLE // 5 + 9, ""), PEOPLE // 5),
        ([*names("a", [0]), *"uv" * 153], [*"uv" * 153, *names("b", [0])], None),
    ],
    ids=[
        "unique",
        "new people",
        "same people",
        "many visits",
        "some return",
        "groups",
        "seen once",
    ],
)
def test_no_name_is_kept(ours, theirs, groups, dtype, tmp_path):
    source = X.assign(who=pd.Series(ours, dtype=dtype))
    target = T.assign(who=pd.Series(theirs, dtype=dtype))
    model = ms.RobustClassifier().fit(source, y > 0, X_target=target, groups=groups)
    assert b"secret" not in contents(model, tmp_path)
    assert model.in_scope(target).all()


def test_many_small_categories_that_the_target_shares_are_still_learned():
    shops = np.arange(300) % 50
    rows, target = (each[:300].assign(shop=[f"shop {n}" for n in shops]) for each in (X, T))
    model = ms.RobustClassifier().fit(rows, shops % 2, X_target=target)
    assert model.score(target, shops % 2) > 0.95


def test_a_typo_is_told_from_a_level_that_was_left_out():
    rows = X.assign(kind=["odd", *"uv" * 153])
    model = ms.RobustClassifier().fit(rows, y > 0, X_target=rows)
    assert model.in_scope(rows[:3].assign(kind=["odd", "u", "typo"])).tolist() == [1, 1, 0]
