"""Every public call's docstring has a short example, which runs on the package docstring's data."""

import doctest
import inspect
import re
import warnings
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

import maxent_shift as ms

MAIN_CLASSES = [
    *(ms.Spec, ms.Problem, ms.Solution, ms.Game, ms.Estimate, ms.Audit),
    *(ms.RobustClassifier, ms.RobustRegressor, ms.Reweighted, ms.WeightedSVM),
]
# These work as in scikit-learn, or as on every result, so their class's example is enough.
FAMILIAR = {"predict", "predict_proba", "predict_log_proba", "decision_function", "score"}
FAMILIAR |= {"get_params", "set_params", "to_frame"}
PUBLIC = [
    getattr(module, name)
    for module in (ms, ms.plot, ms.datasets)
    for name in dir(module)
    if callable(getattr(module, name)) and not name.startswith("_")
]


def methods(cls):
    return [
        method
        for name, method in inspect.getmembers(cls, inspect.isfunction)
        if not name.startswith("_") and method.__module__.startswith("maxent_shift")
    ]


def examples(call):
    return doctest.DocTestParser().get_examples(call.__doc__ or "")


def calls():
    """Those that must have an example, and any other method that has one."""
    needed = {*PUBLIC, *MAIN_CLASSES}
    needed |= {m for cls in MAIN_CLASSES for m in methods(cls) if m.__name__ not in FAMILIAR}
    classes = filter(inspect.isclass, (getattr(ms, name) for name in ms.__all__))
    others = {call for cls in classes for call in (cls, *methods(cls)) if examples(call)}
    return sorted(needed | others, key=lambda call: call.__qualname__)


class Checker(doctest.OutputChecker):
    def check_output(self, want, got, optionflags):
        # An example names an error without its private module.
        return super().check_output(want, re.sub(r"^maxent_shift\.[\w.]+\.", "", got), optionflags)


def run(call, names):
    """The names that exist after the call's example, which must give no warning of ours."""
    test = doctest.DocTest(examples(call), names, call.__name__, None, None, None)
    runner, report = doctest.DocTestRunner(Checker(), False, doctest.ELLIPSIS), []
    with warnings.catch_warnings():
        warnings.simplefilter("error", ms.ShiftWarning)
        result = runner.run(test, out=report.append, clear_globs=False)
    assert result.attempted, f"The docstring of {call.__name__} needs an example."
    assert not result.failed, "".join(report)
    return test.globs


def spec_that_uses(value, features):
    """A spec around what an example declared, or None if it is no declaration."""
    if inspect.isclass(value) and value.__module__ == "example":
        value = value()
    if isinstance(value, ms.Match | ms.Expect):
        return ms.Spec([value])
    if isinstance(value, ms.BaseFeature):
        return ms.Spec([ms.Match(value, within=ms.Ridge(0.01))])
    if isinstance(value, ms.BasePopulation):
        return ms.Spec([ms.Match(features, over=value)])
    if isinstance(value, ms.BaseWeighting) and not hasattr(value, "importance_weights_"):
        return ms.Spec([ms.Match(features)], weighting=value)
    if isinstance(value, ms.BaseSet):
        return ms.Spec([ms.Match(features, within=value)])
    return None


@pytest.fixture(scope="module")
def shared():
    return run(ms, {"__name__": "example"})


@pytest.mark.parametrize("call", calls(), ids=lambda call: call.__qualname__)
def test_a_public_call_has_a_short_example_that_works(call, shared, tmp_path, monkeypatch):
    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)
    names = run(call, shared)
    plt.close("all")
    assert sum(example.source.count("\n") for example in examples(call)) <= 3
    # A declaration only holds its arguments, so a mistake in one shows when it is solved.
    for name in names.keys() - shared.keys():
        if (spec := spec_that_uses(names[name], shared["features"])) is not None:
            problem = spec.compile(shared["X"], shared["y"], X_target=shared["X_target"])
            assert problem.solve().certificate.certified


def test_the_reference_introduces_the_same_data_as_the_package():
    page = (Path(__file__).parents[1] / "docs/api.md").read_text("utf-8")
    block = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    assert block.split() == "".join(example.source for example in examples(ms)).split()
