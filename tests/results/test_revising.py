"""`given` and `update`: a solution as the prior of the next."""

import pickle
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from clinic import BANDS, SICK, T, X, problem_with, risk, y
from helpers import Shifted, patients, raw, usual_spec
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from promised import probability_tolerance
from scipy.optimize import brentq, minimize
from scipy.special import expit, log_softmax, logit, rel_entr, softmax
from sklearn.exceptions import NotFittedError

import maxent_shift as ms

FIRST = problem_with().solve()
LATER = [(0.45, (65, None)), (0.3, (None, 45))]
FEW, LABELS = patients(30, 5, older=7)


def shifted(risks, mean, weights=None):
    """The one shift of the logits that gives this mean."""

    def moved(shift):
        return expit(logit(risks) + shift)

    return moved(brentq(lambda s: np.average(moved(s), weights=weights) - mean, -30, 30))


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.floats(0.001, 0.999), st.booleans())
def test_a_prevalence_is_one_shift_of_the_logits(share, weighted):
    weights = 1000 * (T.age.to_numpy() % 4) if weighted else None
    told = FIRST.given(ms.Expect(SICK, value=share), X_target=T, target_weight=weights)
    expected = shifted(risk(FIRST), share, weights)
    assert_allclose(risk(told), expected, atol=probability_tolerance(told))


def test_a_subgroups_rate_moves_that_subgroup_alone():
    women = (T.sex == "F").to_numpy()
    told = FIRST.given([ms.Expect(SICK, value=0.1, where={"sex": "F"})], X_target=T)
    expected = risk(FIRST)
    expected[women] = shifted(expected[women], 0.1)
    assert_allclose(risk(told), expected, atol=probability_tolerance(told))


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.floats(0, 0.1))
def test_what_is_true_of_the_labels_never_raises_their_log_loss(seed, radius):
    rows, labels = patients(60, seed, older=10)
    sick = pd.Series(labels == "sick")
    rates = sick.groupby(rows.region).mean().clip(0.01, 0.99)
    belief = ms.Expect(SICK, value=rates, by="region", within=ms.Ball(radius + 0.02))
    before, after = (s.predict_proba(rows) for s in (FIRST, FIRST.given(belief, X_target=rows)))
    gain = np.log(after / before)[np.arange(60), 1 - sick].mean()
    assert gain >= rel_entr(after, before).sum(axis=1).mean() - 1e-6


def test_a_statement_that_holds_already_changes_nothing():
    told = FIRST.given(ms.Expect(SICK, within=ms.Increasing(), by=BANDS), X_target=T)
    assert_array_equal(told.predict_proba(X), FIRST.predict_proba(X))
    assert_array_equal(told.evidence(X), FIRST.evidence(X))
    assert told.weights is FIRST.weights
    assert told.certificate.rows == "the target rows"


def test_the_shares_of_three_classes_are_iterative_proportional_fitting():
    data, shares = Shifted(n_classes=3), np.array([0.6, 0.3, 0.1])
    first = data.compile(ms.Match(raw(), within=ms.Ridge(0.05))).solve()
    expected = first.predict_proba(data.T)
    for _ in range(500):
        expected = softmax(np.log(expected * shares / expected.mean(axis=0)), axis=1)
    told = first.given(ms.Expect(ms.Intercept(), value=shares), X_target=data.T)
    assert_allclose(told.predict_proba(data.T), expected, atol=probability_tolerance(told))


@pytest.mark.parametrize("labels", [LABELS, np.full(30, "well")])
def test_an_update_is_a_penalised_recalibration(labels):
    before, sick = logit(risk(FIRST, FEW).to_numpy()), labels == "sick"

    def loss(theta):
        logits = before + theta[0] + theta[1] * before
        return np.logaddexp(0, np.where(sick, -logits, logits)).sum() + theta**2 @ [1, 5]

    shift, slope = minimize(loss, [0, 0], jac="3-point", tol=1e-10).x
    updated = FIRST.update(FEW.assign(label=labels).iloc[:, ::-1], labels)
    expected = expit(shift + (1 + slope) * logit(risk(FIRST)))
    assert_allclose(risk(updated), expected, atol=1e-5)
    assert_array_equal(updated.evidence(T), FIRST.evidence(T))
    assert updated.certificate.rows == "the labelled target rows"


def test_an_update_takes_weights_and_constraints_of_ones_own():
    counts = np.arange(30) % 3
    repeated = np.repeat(np.arange(30), counts)
    weighted = FIRST.update(FEW, LABELS, sample_weight=counts)
    assert_allclose(risk(weighted), risk(FIRST.update(FEW.iloc[repeated], LABELS[repeated])))
    exact = FIRST.update(FEW, LABELS, constraints=[ms.Match(ms.Intercept())])
    expected = shifted(risk(FIRST, FEW), (LABELS == "sick").mean())
    assert_allclose(risk(exact, FEW), expected, atol=probability_tolerance(exact))


def test_a_long_chain_saves_and_loads_unaided(tmp_path):
    chain = FIRST
    for _ in range(12):
        chain = chain.update(FEW, LABELS).given(ms.Expect(SICK, value=0.4), X_target=T)
    chain.save(tmp_path / "model")
    for copy in (ms.load(tmp_path / "model"), pickle.loads(pickle.dumps(chain))):
        assert_array_equal(copy.predict_proba(X), chain.predict_proba(X))
        assert str(copy) == str(chain)
        told = copy.given(ms.Expect(SICK, value=0.2, name="expect0"), X_target=T)
        assert risk(told).mean() == pytest.approx(0.2)


def test_a_classifier_gives_a_new_fitted_classifier():
    model, belief = ms.RobustClassifier(), ms.Expect(SICK, value=0.2)
    with pytest.raises(NotFittedError):
        model.given(belief, X_target=T)
    before = model.fit(X, y, X_target=T).predict_proba(T)
    told = model.given(belief, X_target=T)
    assert_allclose(told.predict_proba(T)[:, 0], shifted(before[:, 0], 0.2), atol=1e-5)
    assert_array_equal(risk(model.update(FEW, LABELS)), risk(model.solution_.update(FEW, LABELS)))
    assert_array_equal(model.predict_proba(T), before)

    model.spec_.constraints.append(belief)
    refitted = ms.RobustClassifier(model.spec_).fit(X, y, X_target=T)
    assert_allclose(refitted.predict_proba(T), told.predict_proba(T), atol=1e-4)
    assert belief not in told.spec_.constraints


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: FIRST.given([], X_target=T), "needs a constraint"),
        (lambda: FIRST.given(ms.Match(ms.Intercept()), X_target=T), "use update"),
        (lambda: FIRST.given(ms.Expect(SICK, value=0.2), X_target=None), "X_target="),
        (lambda: FIRST.given(ms.Expect(SICK, value=0.2), X_target=T[["age"]]), "X_target lacks"),
        (lambda: FIRST.given(ms.Expect(SICK, value=1.2), X_target=T), "cannot hold"),
        (lambda: FIRST.update(FEW, LABELS, constraints=ms.Expect(SICK, value=0.2)), "use given"),
        (lambda: FIRST.update(FEW, np.full(30, "Sick")), "'Sick', which has probability 0"),
        (lambda: FIRST.update(FEW, LABELS[:5]), "30 rows"),
    ],
)
def test_a_bad_revision_names_its_cause(call, message):
    with pytest.raises(ms.MaxentShiftError, match=message):
        call()


def test_the_longest_chain_predicts_copies_and_saves(tmp_path):
    data = Shifted(n=20)
    solution = usual_spec().compile(data.X, data.y, X_target=data.T).solve()
    for _ in range(50):
        solution = solution.update(data.X[:3], data.y[:3])
    solution.save(tmp_path / "chain")
    for same in ms.load(tmp_path / "chain"), deepcopy(solution):
        assert (same.predict_proba(data.T) == solution.predict_proba(data.T)).all()
    with pytest.raises(ms.SpecError, match=r"50 earlier ones.*all the labelled rows"):
        solution.update(data.X, data.y)


def test_doubtful_revisions_warn():
    with pytest.warns(ms.ShiftWarning, match="design"):
        FIRST.update(FEW, LABELS, sample_weight=np.linspace(900.5, 1100.5, len(FEW)))
    with pytest.warns(ms.ShiftWarning, match=r"far from Source\(\)"):
        FIRST.given(ms.Expect(SICK, value=0.4, over=ms.Source()), X_target=T)


@pytest.mark.parametrize(
    "earlier",
    [
        ms.Expect(SICK, value=0.4),
        ms.Expect(SICK, within=ms.Box(0.3, 0.45)),
        ms.Expect(SICK, value=[0.3, 0.5], within=ms.Ball(0.02), by="sex"),
        ms.Expect(SICK, within=ms.Increasing(), by=BANDS),
        ms.Expect(ms.Linear("age", scale=False), value=58, among="sick"),
    ],
    ids=str,
)
def test_a_second_given_keeps_the_first(earlier, tmp_path):
    FIRST.given(earlier, X_target=T).save(tmp_path / "model")
    first = ms.load(tmp_path / "model")
    later = [ms.Expect(SICK, value=v, where={"age": ages}) for v, ages in LATER]
    found = first.given(later[0], X_target=T).given(later[1], X_target=T)
    in_one_call = ms.Spec([earlier, later[0]], prior=first).compile(X_target=T).solve()
    expected = ms.Spec([earlier, *later], prior=in_one_call).compile(X_target=T).solve()
    assert_allclose(risk(found), risk(expected), atol=1e-4)


def test_a_statement_is_replaced_only_by_name():
    first = FIRST.given(ms.Expect(SICK, value=0.4, name="overall"), X_target=T)
    with pytest.raises(ms.InfeasibleError, match=r"would undo 'overall'.*its name"):
        first.given(ms.Expect(SICK, value=0.2), X_target=T)
    replaced = first.given(ms.Expect(SICK, value=0.2, name="overall"), X_target=T)
    assert_allclose(risk(replaced), shifted(risk(FIRST), 0.2), atol=1e-5)


def test_on_other_rows_an_earlier_statement_holds_no_worse():
    first = FIRST.given(ms.Expect(SICK, value=[0.3, 0.5], by="sex"), X_target=T)
    rows = X[X.sex == "F"]
    before = risk(first, rows).mean()
    for value, expected in ((0.9, max(before, 0.3)), (0.02, min(before, 0.3))):
        told = first.given(ms.Expect(SICK, value=value, where={"region": "east"}), X_target=rows)
        assert risk(told, rows).mean() == pytest.approx(expected, abs=1e-5)


def test_a_soft_statement_yields_and_one_of_ones_own_set_stays():
    soft = FIRST.given(ms.Expect(SICK, value=0.4, within=ms.Ridge(0.1)), X_target=T)
    assert risk(soft.given(ms.Expect(SICK, value=0.2), X_target=T)).mean() == pytest.approx(0.2)
    own = FIRST.given(ms.Expect(SICK, within=ms.Convex(lambda m: [m <= 0.3])), X_target=T)
    told = own.given(ms.Expect(SICK, value=0.5, where={"sex": "F"}), X_target=T)
    assert risk(told).mean() == pytest.approx(0.3, abs=1e-5)


def test_a_statement_about_rows_that_are_gone_must_be_repeated():
    study = ms.Expect(SICK, value=0.3, over=ms.Generalization(sample=X), name="study")
    with pytest.raises(ms.SpecError, match="could undo 'study'"):
        FIRST.given(study, X_target=T).given(ms.Expect(SICK, value=0.2), X_target=T)


@pytest.mark.parametrize(("classes", "factor"), [(2, 40), (2, 100), (3, 40)])
def test_an_update_tempers_an_overconfident_prior(classes, factor):
    data = Shifted(n=400, n_classes=classes)

    def logits(rows):
        return factor * rows @ data.slopes

    spec = ms.Spec([ms.Expect(ms.Label(0), within=ms.Box())], prior=lambda r: softmax(logits(r), 1))
    start = spec.compile(X_target=data.X, classes=range(classes)).solve()

    def recalibrated(theta, rows):
        return log_softmax(theta[0] / factor * logits(rows) + theta[1:], axis=1)

    def loss(theta):
        penalty = 5 * (theta[0] / factor - 1) ** 2 + 2 * theta[1:] @ theta[1:]
        return penalty - recalibrated(theta, data.X)[np.arange(400), data.y].sum()

    expected = recalibrated(minimize(loss, np.zeros(classes + 1), jac="3-point").x, data.T)
    assert_allclose(start.update(data.X, data.y).predict_log_proba(data.T), expected, atol=1e-3)
