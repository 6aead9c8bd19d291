"""The promises to users: public names and arguments, and files saved by every release."""

import dataclasses
import inspect
import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from saved_objects import OBJECTS

import maxent_shift as ms
from maxent_shift._base.records import RECORDS

FIXTURES = Path(__file__).parent / "fixtures"
SAVED = sorted(FIXTURES.glob("format-*/*.zip"))
RETURNED_ONLY = (ms.Problem, ms.Expressions, ms.Influence, ms.HingeProblem, ms.ShiftScorer)


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(bare))


def interface():
    for module in (ms, ms.datasets, ms.plot):
        for name in module.__all__:
            item, title = getattr(module, name), f"{module.__name__}.{name}"
            if not inspect.isclass(item):
                yield title + signature(item)
                continue
            if dataclasses.is_dataclass(item):
                yield from (
                    f"{title}.{f.name}" for f in dataclasses.fields(item) if f.name[0] != "_"
                )
            elif item not in RETURNED_ONLY and inspect.isfunction(item.__init__):
                yield title + signature(item.__init__)
            else:
                yield title
            ours = [base for base in item.__mro__ if base.__module__.startswith("maxent_shift")]
            for member in {key for base in ours for key in vars(base) if key[0] != "_"}:
                value = inspect.getattr_static(item, member)
                if not member.endswith("_request"):  # scikit-learn generates those
                    yield f"{title}.{member}" + (
                        signature(value) if inspect.isfunction(value) else ""
                    )


def record_fields():
    return {
        tag: [f.name.lstrip("_") for f in dataclasses.fields(cls) if f.init]
        for tag, cls in RECORDS.items()
    }


def test_the_public_interface_is_the_recorded_one():
    assert sorted(set(interface())) == (FIXTURES / "interface.txt").read_text().splitlines()


def test_completion_shows_what_a_user_calls_and_no_result_type():
    results = (Path(__file__).parents[1] / "docs/api.md").read_text().split("## Results")[1]
    hidden = set(re.findall(r"maxent_shift\.([A-Z]\w+)", results)) | {"Certificate", "History"}
    assert set(dir(ms)) == {*ms.__all__, "__version__", "datasets", "plot"} - hidden


def test_the_saved_records_are_the_recorded_ones():
    assert record_fields() == json.loads((FIXTURES / "records.json").read_text())


def test_importing_changes_nothing_and_a_native_fit_loads_neither_matplotlib_nor_cvxpy():
    script = (
        "import sys, numpy, sklearn; before = numpy.geterr(), sklearn.get_config();"
        "import maxent_shift;"
        "assert before == (numpy.geterr(), sklearn.get_config());"
        "X = numpy.random.default_rng(0).normal(size=(40, 2));"
        "model = maxent_shift.RobustClassifier().fit(X, X[:, 0] > X[::-1, 1], X_target=X + 0.3);"
        "model.predict_proba(X), str(model.solution_);"
        "print('matplotlib' in sys.modules or 'cvxpy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_file_of_every_format_version_opens_whole(path):
    expected = json.loads(path.with_name("expected.json").read_text())
    solution = ms.load(path, objects=OBJECTS)
    saved = expected["solutions"][path.stem]
    method = "proba" if "proba" in saved else "interval"
    found = getattr(solution, f"predict_{method}")(pd.DataFrame(expected["rows"]))
    assert_allclose(found, saved[method], atol=1e-9)
    if "sets" in saved:
        assert solution.predict_set(pd.DataFrame(expected["rows"]), 0.8).tolist() == saved["sets"]
    assert solution.theta.tolist() == saved["theta"]
    assert solution.certificate.certified
    assert solution.certificate.gap == saved["gap"]
    assert all(name in str(solution) for name in saved["constraints"])


def test_each_kind_of_record_is_in_some_fixture():
    migrated = ["user_normals"]
    manifests = "".join(zipfile.Path(path, "manifest.json").read_text() for path in SAVED)
    assert set(re.findall(r'"record": "(\w+)"', manifests)) == {*RECORDS, *migrated}


def test_each_format_version_has_fixtures():
    from maxent_shift._results.files import VERSION

    assert {path.parent.name for path in SAVED} == {f"format-{v + 1}" for v in range(VERSION)}


def test_format_2_keeps_the_untempered_size_that_it_stored_beside_the_fields():
    path = FIXTURES / "format-2/default-classifier.zip"
    manifest = json.loads(zipfile.Path(path, "manifest.json").read_text())
    size = manifest["content"]["fields"]["weights"]["_untempered_size"]
    assert re.search(rf"untempered +{size:,.1f} of", str(ms.load(path).weights))
