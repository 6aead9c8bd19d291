"""Saved files predict identically, run no code, and notice damage."""

import json
import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from helpers import Shifted, patients, raw, usual_spec
from own_classes import Centred, Halfway, MeanShift
from sklearn.preprocessing import SplineTransformer

import maxent_shift as ms
from maxent_shift._results.files import VERSION

(X, y), (T, _) = patients(150, 0), patients(120, 1, older=5)


@pytest.fixture(scope="module")
def solution():
    spec = usual_spec(
        ms.Match(ms.Moments(2, mixed=True), within=ms.SamplingError(), over=ms.Overlap()),
        ms.Match(ms.Linear("dose"), within=ms.Ball(0.01), over=ms.Generalization(sample=T[:50])),
        ms.Expect(
            ms.Label("sick"),
            within=ms.Box(None, 0.2),
            where={"sex": "F"},
            by=ms.Bins("age", [None, 55, None]),
        ),
        statements="joint",
    )
    return spec.compile(X, y, X_target=T).solve()


@pytest.fixture
def path(solution, tmp_path):
    solution.save(tmp_path / "model.zip")
    return tmp_path / "model.zip"


def test_a_new_process_predicts_identically(solution, path):
    T.to_pickle(path.parent / "rows.pkl")
    script = (
        "import maxent_shift as ms, numpy as np, pandas as pd;"
        "np.save('out.npy', ms.load('model.zip').predict_proba(pd.read_pickle('rows.pkl')))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=path.parent, check=True)
    assert (np.load(path.parent / "out.npy") == solution.predict_proba(T)).all()


def test_everything_comes_back(solution, path):
    loaded = ms.load(path)
    assert str(loaded) == str(solution)
    assert loaded.certificate == solution.certificate
    assert (loaded.predict(T) == solution.predict(T)).all()
    assert (loaded.evidence(T) == solution.evidence(T)).all()


def test_the_file_holds_no_rows_and_no_pickle(path):
    with zipfile.ZipFile(path) as archive:
        arrays = [
            np.load(archive.open(n), allow_pickle=False)
            for n in archive.namelist()
            if n.endswith(".npy")
        ]
    assert max(array.shape[0] for array in arrays) < len(T)


def squash(X):
    return np.tanh(X)


def test_functions_and_third_party_objects_are_passed_in_again(tmp_path):
    data, path = Shifted(), tmp_path / "model.zip"
    features = ms.Feature(squash) + ms.Feature(lambda X: X**2) + ms.Transformed(SplineTransformer())
    solution = data.compile(ms.Match(features, within=ms.Ridge(0.1))).solve()
    solution.save(path)
    objects = solution.user_objects
    assert set(objects) == {"squash", "feature", "transformer", "source_density", "target_density"}
    assert (
        ms.load(path, objects=objects).predict_proba(data.T) == solution.predict_proba(data.T)
    ).all()
    with pytest.raises(ms.SpecError, match="stores 'squash' by name"):
        ms.load(path, objects={name: item for name, item in objects.items() if name != "squash"})
    with pytest.raises(ms.SpecError, match="not the fitted SplineTransformer"):
        ms.load(path, objects={**objects, "transformer": SplineTransformer().fit(data.X[:9])})
    with pytest.raises(ms.SpecError, match="source_density"):
        ms.load(path, objects={**objects, "source_density": data.target})


def test_own_classes_are_passed_in_again(tmp_path):
    data = Shifted()
    spec = ms.Spec([ms.Match(Centred() + raw(), over=Halfway())], weighting=MeanShift())
    solution = spec.compile(data.X, data.y, X_target=data.T).solve()
    solution.save(tmp_path / "model.zip")
    loaded = ms.load(tmp_path / "model.zip", objects=solution.user_objects)
    assert (loaded.predict_proba(data.T) == solution.predict_proba(data.T)).all()
    with pytest.raises(ms.SpecError, match="not the fitted Centred"):
        ms.load(tmp_path / "model.zip", objects={**solution.user_objects, "feature": Centred()})


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members["manifest.json"])
    change(manifest)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in {**members, "manifest.json": json.dumps(manifest)}.items():
            archive.writestr(name, data)


def test_an_altered_or_newer_file_is_refused(path):
    rewrite(path, lambda manifest: manifest["content"]["fields"].update(solver="ECOS"))
    with pytest.raises(ms.DataError, match="altered"):
        ms.load(path)
    rewrite(path, lambda manifest: manifest.update(version=VERSION + 1))
    with pytest.raises(ms.DataError, match=r"newer.*Upgrade"):
        ms.load(path)


def test_no_cut_or_flipped_byte_gives_a_wrong_answer(solution, path):
    whole, expected = path.read_bytes(), solution.predict_proba(T[:5])
    for position in np.linspace(0, len(whole) - 1, 80).astype(int):
        path.write_bytes(whole[:position])
        with pytest.raises(ms.DataError, match="cut short"):
            ms.load(path)
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 0x55]) + whole[position + 1 :])
        try:
            loaded = ms.load(path)
        except ms.DataError:
            continue
        assert (
            loaded.predict_proba(T[:5]) == expected
        ).all()  # the byte was a timestamp or the like


def test_a_failed_save_leaves_the_old_file_whole(solution, path, monkeypatch):
    def full(descriptor):
        raise OSError("No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        solution.save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
