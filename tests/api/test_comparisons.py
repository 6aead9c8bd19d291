"""Solvers side by side, and specs."""

from importlib.util import find_spec

import numpy as np
import pytest
from helpers import Shifted, logistic, raw, with_ones
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.tree import DecisionTreeClassifier

import maxent_shift as ms
from maxent_shift._program import forms

DATA = Shifted(n=60)


def problem():
    return DATA.compile(ms.Match(raw(), within=ms.Ridge(0.02)))


def test_every_solver_and_form_reaches_the_optimum_of_logistic_regression():
    ratio = DATA.ratio(DATA.X)
    columns = with_ones(DATA.X) * ratio[:, None]
    model = logistic(columns, DATA.y, 1 / ratio, 0.02)
    loss = log_loss(DATA.y, model.predict_proba(columns), sample_weight=1 / ratio, normalize=False)
    comparison = problem().compare_solvers()
    frame = comparison.to_frame()
    conic = ["CLARABEL", "ECOS", "SCS"] if find_spec("ecos") else ["CLARABEL", "SCS"]
    assert list(frame.solver) == ["NEWTON", "GRADIENT", *np.repeat(conic, 2)]
    assert list(frame.form) == ["dual", "dual", *["primal", "dual"] * len(conic)]
    assert_allclose(frame.optimum, loss / DATA.n + 0.01 * (model.coef_**2).sum(), atol=1e-6)
    assert frame.certified.all()
    assert not any(solution.polished for solution in comparison.solutions.values())
    proba = np.array([each.predict_proba(DATA.X) for each in comparison.solutions.values()])
    apart = np.abs(proba - proba[frame.distance.argmin()]).max(axis=(1, 2))
    assert_allclose(frame.distance, apart, atol=1e-14)


def test_a_solver_that_cannot_take_the_problem_is_left_out_with_its_reason(monkeypatch):
    monkeypatch.setattr(forms, "_MOST_CONES", 10)
    comparison = problem().compare_solvers(["newton", "SCS"])
    assert list(comparison.solutions) == [("NEWTON", "dual")]
    assert "Left out, SCS on the primal, SCS on the dual: A cvxpy form" in str(comparison)
    for solvers, message in (("SCS", "too large"), (["NEWTON", "nope"], "unknown"), ([], "empty")):
        with pytest.raises(ms.SpecError, match=message):
            problem().compare_solvers(solvers)


def test_only_the_last_stages_multipliers_are_set_side_by_side():
    stated = ms.Expect(ms.Label(1), value=0.3, name="rate")
    spec = ms.Spec([ms.Match(raw()), stated], weighting=DATA.weighting, statements="override")
    frame = spec.compile(DATA.X, DATA.y, X_target=DATA.T).compare().to_frame()
    assert frame.constraint.tolist() == ["rate"]


def test_solver_options_reach_the_solver():
    with pytest.raises(ms.NotCertifiedError) as caught:
        problem().solve(solver="CLARABEL", solver_options={"max_iter": 2})
    assert caught.value.solution.iterations == 2


@pytest.mark.parametrize("weighted", [False, True])
def test_specs_side_by_side_agree_with_scikit_learn_and_scipy(weighted):
    data = Shifted(n=60, n_classes=3)
    models = {
        "robust": data.compile(ms.Match(raw(), within=ms.Ball(0.05))).solve(),
        "plain": LogisticRegression().fit(data.X, data.y),
    }
    weights = np.arange(60.0) if weighted else None
    truth = data.truth(data.T).argmax(axis=1)
    found = ms.compare(models, data.T, truth, target_weight=weights)
    first = models["robust"].predict_proba(data.T)
    for row, model in zip(found.to_frame().to_numpy()[:, 1:], models.values(), strict=True):
        proba = model.predict_proba(data.T)
        by_row = [
            stats.entropy(proba, axis=1),
            *proba.T,
            np.abs(proba - first).max(axis=1),
            model.predict(data.T) != first.argmax(axis=1),
        ]
        loss = log_loss(truth, proba, sample_weight=weights, labels=[0, 1, 2])
        assert_allclose(list(row), [*np.average(by_row, axis=1, weights=weights), loss])
    assert f"{loss / np.log(2):.4f}" in str(found)
    assert "loss" not in str(ms.compare(models, data.T))


def test_a_certain_and_wrong_model_has_an_infinite_loss_unless_its_row_has_no_weight():
    tree = {"tree": DecisionTreeClassifier().fit(DATA.X, DATA.y)}
    wrong = np.append(1 - DATA.y[0], DATA.y[1:])
    assert ms.compare(tree, DATA.X, wrong).log_loss == np.inf
    assert ms.compare(tree, DATA.X, wrong, target_weight=np.arange(60) > 0).log_loss == 0


def test_what_cannot_be_compared_is_named():
    solution, other = problem().solve(), LogisticRegression().fit(DATA.X, DATA.y + 1)
    for models, labels, message in (
        ([solution], None, "must be a dict"),
        ({}, None, "nothing to compare"),
        ({"a": problem()}, None, "Problem gives no class probabilities"),
        ({"a": solution, "b": other}, None, "'b' has the classes 1, 2"),
        ({"a": solution}, DATA.y.astype(str), "as in fitting"),
        ({"a": solution}, np.where(DATA.y, np.nan, 0), "holds nan, but"),
        ({"a": solution}, DATA.y[1:], "60 rows but y_target has 59"),
    ):
        with pytest.raises(ms.MaxentShiftError, match=message):
            ms.compare(models, DATA.T, labels)
