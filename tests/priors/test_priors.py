"""Maximum entropy relative to a prior is logistic regression with an offset."""

import numpy as np
import pandas as pd
import pytest
from clinic import SICK, T, X, y
from helpers import WAYS, Shifted, raw, usual_spec, with_ones
from numpy.testing import assert_allclose
from promised import probability_tolerance
from scipy.optimize import linprog, minimize
from scipy.special import expit, log_softmax, rel_entr, softmax
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

import maxent_shift as ms

DATA = Shifted(n=80)


def tilted(rows, n_classes=2):
    return softmax(np.sin(rows[:, :1] * np.arange(n_classes)) + np.arange(n_classes) / 3, axis=1)


def fit(*constraints, data=DATA, **options):
    spec = ms.Spec(list(constraints), weighting=data.weighting, **options)
    return spec.compile(data.X, data.y, X_target=data.T)


def offset_regression(data, prior, strength):
    """The ridge-penalised, importance-weighted loss, by a general optimiser."""
    columns, k = with_ones(data.X) * data.ratio(data.X)[:, None], data.n_classes

    def log_proba(theta):
        logits = columns @ theta.reshape(-1, 3).T
        return log_softmax(np.log(prior) + np.pad(logits, ((0, 0), (k == 2, 0))), axis=1)

    def loss(theta):
        own = log_proba(theta)[np.arange(data.n), data.y]
        return -np.mean(own / data.ratio(data.X)) + strength / 2 * theta @ theta

    found = minimize(loss, np.zeros(3 if k == 2 else 3 * k), jac="3-point", tol=1e-11)
    return np.exp(log_proba(found.x)), found.fun


@pytest.mark.parametrize("way", [*WAYS, {"solver": "GRADIENT"}])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_prior_is_an_offset(n_classes, way):
    data = Shifted(n=80, n_classes=n_classes)
    match, prior = ms.Match(raw(), within=ms.Ridge(0.05)), tilted(data.X, n_classes)
    solution = fit(match, data=data, prior=lambda rows: tilted(rows, n_classes)).solve(**way)
    expected, loss = offset_regression(data, prior, 0.05)
    assert_allclose(
        solution.predict_proba(data.X), expected, atol=probability_tolerance(solution) + 1e-7
    )
    own = np.log(prior[np.arange(data.n), data.y])
    optimum = loss + np.mean(own / data.ratio(data.X))
    assert solution.certificate.primal_value == pytest.approx(optimum, abs=1e-5)


class Reversed:
    classes_ = np.array([1, 0])

    def predict_proba(self, rows):
        return tilted(rows)[:, ::-1]


MODEL = LogisticRegression().fit(DATA.T, DATA.y)
EARLIER = fit(ms.Match(ms.Linear([1]), within=ms.Ridge(0.1))).solve()
SHARES = np.bincount(DATA.y) / DATA.n


@pytest.mark.parametrize(
    ("prior", "expected"),
    [
        ("source", np.tile(SHARES, (DATA.n, 1))),
        ({1: 0.2, 0: 0.8}, np.tile([0.8, 0.2], (DATA.n, 1))),
        (pd.Series({1: 0.2, 0: 0.8}), np.tile([0.8, 0.2], (DATA.n, 1))),
        (MODEL, MODEL.predict_proba(DATA.T)),
        (Reversed(), tilted(DATA.T)),
        (EARLIER, EARLIER.predict_proba(DATA.T)),
    ],
)
def test_without_evidence_the_prior_is_predicted_by_a_clone_and_after_loading(
    prior, expected, tmp_path
):
    spec = ms.Spec([ms.Match(raw(), within=ms.Ball(50))], weighting=ms.NoShift(), prior=prior)
    solution = clone(spec).compile(DATA.X, DATA.y).solve()
    assert_allclose(solution.predict_proba(DATA.T), expected, atol=1e-12)
    solution.save(tmp_path / "model")
    loaded = ms.load(tmp_path / "model", objects=solution.user_objects)
    assert_allclose(loaded.predict_proba(DATA.T), expected, atol=1e-12)
    assert "Prior: " in str(loaded)


def test_a_weight_of_two_is_a_repeated_row_in_the_sources_shares():
    spec = ms.Spec([ms.Match(raw(), within=ms.Ball(50))], weighting=ms.NoShift(), prior="source")
    solution = spec.compile(DATA.X[:3], [0, 1, 1], sample_weight=[6, 1, 1]).solve()
    assert_allclose(solution.predict_proba(DATA.T[:1]), [[0.75, 0.25]])


def test_an_earlier_solution_reads_its_own_columns_and_saves_unaided(tmp_path):
    model = ms.RobustClassifier(usual_spec()).fit(X[["sex", "age"]], y, X_target=T)
    solution = usual_spec(prior=model).set_params(source__within=ms.Ball(50))
    solution = solution.compile(X, y, X_target=T).solve()
    solution.save(tmp_path / "model")
    assert_allclose(ms.load(tmp_path / "model").predict_proba(T), model.predict_proba(T))
    with pytest.raises(ms.DataError, match=r"prior.*lacks column 'sex'"):
        usual_spec(prior=model).compile(X[["age"]], y, X_target=T)


def test_another_prior_is_refused_by_load(tmp_path):
    spec = ms.Spec([ms.Match(raw(), within=ms.Ridge(1))], weighting=ms.NoShift(), prior=tilted)
    spec.compile(DATA.X, DATA.y).solve().update(DATA.T, DATA.y).save(tmp_path / "model")
    with pytest.raises(ms.SpecError, match="not the function that was saved"):
        ms.load(tmp_path / "model", objects={"tilted": lambda rows: tilted(rows + 1)})


def never_when_low(rows):
    risk = np.where(rows[:, 0] < -0.3, 0.0, 0.6)
    return np.column_stack([1 - risk, risk])


@pytest.mark.parametrize("way", WAYS)
def test_a_label_that_the_prior_rules_out_stays_out(way):
    def solve(value):
        spec = ms.Spec([ms.Expect(ms.Label(1), value=value)], prior=never_when_low)
        return spec.compile(X_target=DATA.T, classes=[0, 1]).solve(**way)

    open_rows, solution = DATA.T[:, 0] >= -0.3, solve(0.3)
    expected = open_rows * 0.3 / open_rows.mean()
    assert_allclose(
        solution.predict_proba(DATA.T)[:, 1], expected, atol=probability_tolerance(solution)
    )
    with pytest.raises(ms.InfeasibleError, match="probability 0") as raised:
        solve(0.99)
    assert raised.value.moves["expect0"] == pytest.approx(0.99 - open_rows.mean(), abs=1e-5)


def test_the_worst_case_is_a_regret_against_the_prior():
    problem = ms.Spec([ms.Expect(ms.Label(1), within=ms.Box(0.1, 0.2))], prior=tilted).compile(
        X_target=DATA.T, classes=[0, 1]
    )
    ours, prior = problem.solve().predict_proba(DATA.T), tilted(DATA.T)
    regret = problem.worst_case_loss(ours)
    assert regret == pytest.approx(-rel_entr(ours, prior).sum(axis=1).mean(), abs=1e-5)
    assert "Regret against the prior" in repr(regret)
    risk = expit(DATA.T[:, 1])
    gain = np.log(prior / np.column_stack([1 - risk, risk])) / DATA.n
    mean = np.full(DATA.n, 1 / DATA.n)
    best = linprog(gain[:, 0] - gain[:, 1], [mean, -mean], [0.2, -0.1], bounds=(0, 1))
    found = problem.worst_case_loss(np.column_stack([1 - risk, risk]))
    assert found == pytest.approx(gain[:, 0].sum() - best.fun, abs=1e-5)


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ({"sick": 1.0}, "label 'well' probability 0"),
        ({"sick": 1.0, "well": 0.0}, r"probability 0 to the observed label.*'well'"),
        ({"sick": 0.3, "well": 0.3, "dead": 0.4}, r"'dead'.*classes="),
        ({"sick": 30, "well": 70}, "sum of 1"),
        ({"sick": "a", "well": 0.7}, "sum of 1"),
        ("target", "prior must be"),
        ([0.3, 0.7], "prior must be"),
        (LogisticRegression, "prior must be"),
        (LogisticRegression(), "Fit it first"),
        (ms.RobustClassifier(), "Fit it first"),
        (lambda rows: np.full(len(rows), 0.3), "column_stack"),
        (lambda rows: np.ones((len(rows), 2)), "must return probabilities"),
        (lambda rows: rows["nothing"], "prior.*raised KeyError"),
        (lambda rows: softmax(np.outer(rows.age - rows.age.mean(), [0, 1]), axis=1), "other rows"),
    ],
)
def test_a_bad_prior_names_its_cause(prior, message):
    with pytest.raises((ms.SpecError, ms.DataError), match=message):
        usual_spec(prior=prior).compile(X, y, X_target=T)


def test_classes_may_be_absent_from_y():
    spec = usual_spec(prior={"sick": 0.3, "well": 0.6, "dead": 0.1})
    solution = spec.compile(X, y, X_target=T, classes=["well", "sick", "dead"]).solve()
    assert solution.classes.tolist() == ["dead", "sick", "well"]
    assert solution.predict_proba(X)[:, 0].mean() < 0.1


def test_a_constraint_named_like_an_argument_wins_in_set_params():
    spec = usual_spec(ms.Expect(SICK, value=0.3, name="prior"), prior=MODEL)
    spec.set_params(prior__value=0.4)
    assert (spec.constraints[1].value, spec.prior) == (0.4, MODEL)
    assert clone(spec).get_params()["prior__value"] == 0.4
    with pytest.raises(ms.SpecError, match="fitted already"):
        usual_spec(prior=MODEL).set_params(prior__C=2)
