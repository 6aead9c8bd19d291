"""Objects passed to `load` are judged by their output, and a save respects permissions."""

import dataclasses
import os
import stat
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import maxent_shift as ms
from maxent_shift._base.records import RECORDS
from maxent_shift._results.probes import OUTPUTS

rng = np.random.default_rng(0)
X, T = rng.normal(50, 10, size=(2, 150, 2))
y = X[:, 0] + 10 * rng.logistic(size=150) > 50


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.zip"


def solve(features=None, *more, weighting=None, X=X, T=T, **options):
    match = ms.Match(features or ms.Linear(), within=ms.Ridge(0.05), **options)
    spec = ms.Spec([match, *more], weighting=weighting or ms.NoShift())
    return spec.compile(X, y, X_target=T).solve()


class Tempered(ms.BasePopulation):
    def __init__(self, power):
        self._power = power

    def log_over_target(self, X, log_source_over_target):
        return self._power * log_source_over_target


class Tilted(ms.BaseWeighting):
    def estimate(self, X, y, sample_weight, X_target):
        self._slope = (X - X_target).mean() / 100

    def raw_log_source_over_target(self, X):
        return self._slope * (X[:, 0] - 50)


def normal(k):
    return stats.multivariate_normal([50, 50], 100 + k)


SOLUTIONS = {
    "function": lambda k: solve(ms.Feature(lambda X: np.log(X - 45 * (X > 45)) ** k)),
    "joint": lambda k: solve(ms.JointFeature(lambda X, label: label * np.sin(k * X))),
    "pipeline": lambda k: solve(ms.Transformed(make_pipeline(StandardScaler(), PCA(1))), X=X + k),
    "where": lambda k: solve(
        None, ms.Expect(ms.Label(True), within=ms.Box(0, 1), where=lambda X: X[:, 0] > 45 + 5 * k)
    ),
    "ratio": lambda k: solve(
        weighting=ms.KnownRatio(source_over_target=lambda X: (X[:, 0] / 50) ** (k / 9))
    ),
    "density": lambda k: solve(weighting=ms.KnownDensities(source=normal(k), target=normal(0))),
    "population": lambda k: solve(over=Tempered(k / 3)),
    "weighting": lambda k: solve(weighting=Tilted(), T=T + k),
    "classifier": lambda k: solve(
        weighting=ms.Discriminator(LogisticRegression()),
        T=T + 4,
        over=ms.Generalization(sample=T[:, 1:] - 2 * k, columns=1),
    ),
}


@pytest.mark.parametrize("make", SOLUTIONS.values(), ids=list(SOLUTIONS))
def test_an_object_is_judged_by_its_output(make, path):
    (solution := make(1)).save(path)
    same, other = make(1).user_objects, make(2).user_objects
    for _ in range(2):  # a loaded solution saves its evidence again
        with pytest.raises(ms.SpecError, match="output on the file's made-up rows differs"):
            ms.load(path, objects=other)
        loaded = ms.load(path, objects=same)
        assert_allclose(loaded.predict_proba(T), solution.predict_proba(T))
        loaded.save(path)


def test_every_record_that_holds_an_object_is_probed():
    holders = {
        tag
        for tag, cls in RECORDS.items()
        if any("UserObject" in str(field.type) for field in dataclasses.fields(cls))
    }
    assert holders == set(OUTPUTS)


def test_attributes_do_not_count_and_any_wrong_object_gets_a_message(path):
    (solution := solve(ms.Transformed(StandardScaler()))).save(path)
    scaler = solution.user_objects["transformer"]
    scaler.n_samples_seen_ = 7
    for same in (scaler, make_pipeline(scaler)):
        assert_allclose(
            ms.load(path, objects={"transformer": same}).predict(T), solution.predict(T)
        )
    for wrong in (StandardScaler(), PCA(1).fit(X), None, np.tanh):
        with pytest.raises(ms.SpecError, match="not the fitted StandardScaler"):
            ms.load(path, objects={"transformer": wrong})


FRAME = pd.DataFrame(
    {
        "day": pd.Timestamp("2021-01-01") + pd.to_timedelta(X[:, 0].round() * 5, "D"),
        "pain": pd.Categorical(np.arange(150) % 3),
        "town": np.resize(["Lyon", "Nice"], 150),
        "name": [f"secret{n}" for n in range(150)],
    }
)
WORDS = {"day": FRAME.day.to_numpy(), "town": FRAME.town.tolist(), "name": FRAME.name.tolist()}


@pytest.mark.parametrize(
    ("rows", "function"),
    [
        (FRAME, lambda X: X.day.dt.month * X.pain.cat.codes * X.town.str.startswith("L")),
        (pl.DataFrame(WORDS), lambda X: X["day"].dt.month() * (X["town"] == "Nice")),
        (pa.table(WORDS), lambda X: pc.month(X["day"])),
        (FRAME[["town", "pain"]].to_numpy(), lambda X: (X[:, 0] == "Nice") * X[:, 1]),
        (sp.csr_array(X * (X > 50)), lambda X: X.sqrt()),
        ((X // 30).astype(int), lambda X: np.arange(4.0)[X]),
    ],
    ids=["pandas", "polars", "arrow", "objects", "sparse", "integers"],
)
def test_the_made_up_rows_have_the_users_types(rows, function, path):
    solve(ms.Feature(function), X=rows, T=None).save(path)
    ms.load(path, objects={"feature": lambda X: function(X)})
    with pytest.raises(ms.SpecError, match="output"):
        ms.load(path, objects={"feature": lambda X: np.zeros(X.shape[0])})
    with zipfile.ZipFile(path) as archive:
        assert not any(b"secret" in archive.read(name) for name in archive.namelist())


def test_no_real_row_is_stored_and_a_function_may_refuse_all_others(path):
    known = {tuple(row): np.tanh(row[0] - 50) for row in X}
    refused = []

    def look_up(rows):
        refused.append(tuple(rows[0]) not in known)
        return [known[tuple(row)] for row in rows]

    solution = solve(ms.Feature(look_up), T=None)
    refused.clear()
    solution.save(path)
    assert set(refused) == {True}
    assert_allclose(ms.load(path, objects={"look_up": look_up}).predict(X), solution.predict(X))
    with pytest.raises(ms.SpecError, match="not the function"):
        ms.load(path, objects={"look_up": 3})


posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


@posix
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_permissions_are_kept_and_never_wider(mode, path, monkeypatch):
    (solution := solve()).save(path)
    path.chmod(mode)
    os.utime(path, (0, 0))
    create, created = os.open, []

    def watched(*arguments):
        created.append(os.fstat(descriptor := create(*arguments)).st_mode & 0o777)
        return descriptor

    monkeypatch.setattr(os, "open", watched)
    solution.save(path)
    assert created == [0o600]
    assert path.stat().st_mode & 0o777 == mode
    assert path.stat().st_mtime > 0


@posix
def test_a_read_only_or_special_file_is_not_replaced(path):
    path.write_text("keep")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"):
        solve().save(path)
    assert path.read_text() == "keep"
    os.mkfifo(pipe := path.with_name("pipe"))
    with pytest.raises(OSError, match="not a regular file"):
        solve().save(pipe)
    assert stat.S_ISFIFO(pipe.stat().st_mode)


def test_a_file_without_probes_is_checked_by_its_digests(path):
    with zipfile.ZipFile(old := Path(__file__).parents[1] / "fixtures/first-scaler.zip") as archive:
        assert b"probes" not in archive.read("manifest.json")
    for file in (old, path):  # a loaded solution saves its evidence again
        with pytest.raises(ms.SpecError, match="not the fitted StandardScaler"):
            ms.load(file, objects={"transformer": StandardScaler().fit([[0.0], [4.0]])})
        ms.load(file, objects={"transformer": StandardScaler().fit([[0.0], [2.0]])}).save(path)


def test_a_foreign_or_oversized_archive_is_refused_unread(tmp_path, monkeypatch):
    spec = ms.Spec([ms.Match(ms.Intercept())], weighting=ms.NoShift())
    solution = spec.compile(np.eye(4), [0, 1, 0, 1]).solve()
    solution.save(tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "other", "w") as archive:
        archive.writestr("rows.csv", "1,2")
    monkeypatch.delattr(zipfile.ZipFile, "open")
    with pytest.raises(ms.DataError, match=r"not a saved solution.*rows\.csv"):
        ms.load(tmp_path / "other")
    monkeypatch.setattr("maxent_shift._results.files._MOST_BYTES", 1000)
    for call in (ms.load, solution.save):
        with pytest.raises(ms.DataError, match="limit for a saved file is 1,000"):
            call(tmp_path / "model")
