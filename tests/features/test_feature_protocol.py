"""Built-in features follow the protocol of a user's own, and a subclass's override counts."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import OneHotEncoder, SplineTransformer, StandardScaler

import maxent_shift as ms

pytestmark = pytest.mark.filterwarnings("error::maxent_shift.ShiftWarning")
rng = np.random.default_rng(0)
X, T = rng.normal(size=(80, 2)), rng.normal(0.3, size=(60, 2))
y, WEIGHTS = X[:, 0] + rng.logistic(size=80) > 0, rng.integers(1, 4, 80)
BUILT_IN = [
    ms.Intercept(),
    ms.Linear(),
    ms.Moments(2, mixed=True),
    ms.Ranks(),
    ms.Kernel(landmarks=4),
    ms.Transformed(SplineTransformer(n_knots=3)),
    ms.Feature(np.tanh),
    ms.Intercept() + ms.Linear(1) + ms.Feature(np.sin, column_names=["a", "b"]),
]


def solve(features):
    spec = ms.Spec([ms.Match(features, within=ms.Ridge(0.05))], weighting=ms.NoShift())
    return spec.compile(X, y, sample_weight=WEIGHTS, X_target=T).solve()


def fitted(features, X=X, weights=WEIGHTS, T=T):
    features = clone(features)
    features.fit(X, weights, T)
    return features


@pytest.mark.parametrize("features", BUILT_IN, ids=repr)
def test_values_and_names_are_the_compiled_columns(features):
    solution, ours = solve(features), fitted(features)
    logits = np.diff(solution.predict_log_proba(T))[:, 0]
    assert_allclose(ours.values(T) @ solution.theta, logits, atol=1e-10)
    names = [f"{name} [y=True]" for name in ours.names()]
    assert names == list(solution.constraints["match0"].moment_names)
    before = dict(vars(features))
    assert_allclose(features.values(T), fitted(features, T, None, None).values(T))
    assert vars(features) == before
    assert features.names() is None


def test_values_of_frames_and_sparse_rows():
    assert_allclose(ms.Linear().values(X), StandardScaler().fit_transform(X))
    assert_allclose(ms.Linear().values(sp.csr_array(X)), StandardScaler().fit_transform(X))
    values = (ms.Intercept() + ms.Linear(scale=False)).values(sp.csr_array(X))
    assert_allclose(values.toarray(), np.column_stack([np.ones(80), X]))
    towns = fitted(ms.Linear(), pd.DataFrame({"town": ["Nice", "Lyon"]}), None, None)
    with pytest.warns(ms.ShiftWarning, match="'town'.*'Metz'"):
        assert towns.values(pd.DataFrame({"town": ["Metz", "Nice"]})).tolist() == [[0, 0], [0, 1]]


class Squares:
    def values(self, X):
        values = super().values(X)
        return np.hstack([values, values**2])


class MixedIn(Squares, ms.Linear):
    pass


class Grandchild(MixedIn):
    pass


@pytest.mark.parametrize("squares", [MixedIn(), Grandchild()], ids=repr)
def test_an_override_of_values_counts_everywhere(squares):
    assert_allclose(solve(squares).theta, solve(ms.Moments(2)).theta)
    ours, theirs = (solve(ms.Intercept() + f) for f in (squares, ms.Moments(2)))
    assert_allclose(ours.predict_proba(T), theirs.predict_proba(T))
    ours, theirs = (ms.EntropyBalance(f).fit(X, X_target=T) for f in (squares, ms.Moments(2)))
    assert_allclose(ours.importance_weights_, theirs.importance_weights_)


def test_an_override_of_fit_or_names_counts():
    class OnSource(ms.Linear):
        def fit(self, X, sample_weight, X_target):
            super().fit(X, None, None)

    class Shouted(ms.Ranks):
        def names(self):
            return [name.upper() for name in super().names()]

    expected = solve(ms.Feature(StandardScaler().fit(X).transform))
    assert_allclose(solve(OnSource()).theta, expected.theta)
    assert solve(Shouted()).constraints["match0"].moment_names[0] == "RANK(X0) [y=True]"


def test_a_subclass_that_overrides_nothing_saves_unaided(tmp_path):
    class Quadratic(ms.Moments):
        def __init__(self):
            super().__init__(2)

    solve(Quadratic()).save(tmp_path / "model.zip")
    assert_allclose(ms.load(tmp_path / "model.zip").theta, solve(ms.Moments(2)).theta)


def test_features_of_the_label_say_why_they_have_no_values():
    class Own(ms.Label):
        def fit(self, X, sample_weight, X_target):
            pass

        def values(self, X):
            return X

    joint = ms.JointFeature(lambda rows, label: rows)
    for features in (ms.Label(True), joint, ms.Linear() + joint, ms.Linear() + ms.Label(True)):
        with pytest.raises(ms.SpecError, match="label"):
            features.values(X)
    with pytest.raises(ms.SpecError, match="Own depends on the label"):
        solve(Own(True))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda step: step,
        make_pipeline,
        lambda step: make_pipeline("passthrough", make_union(step)),
        lambda step: make_column_transformer((make_pipeline(step), [0, 1])),
        lambda step: make_column_transformer(("drop", []), remainder=step),
    ],
)
def test_weights_reach_a_nested_transformer(wrap):
    expected = StandardScaler().fit(np.vstack([X.repeat(WEIGHTS, axis=0), T])).transform(T)
    assert_allclose(fitted(ms.Transformed(wrap(StandardScaler()))).values(T), expected)


def test_a_step_that_weights_cannot_reach_is_named():
    features = ms.Transformed(make_pipeline(StandardScaler(), PCA(1)))
    with pytest.warns(ms.ShiftWarning, match=": 'PCA' takes no sample_weight"):
        fitted(features)
    fitted(features, weights=None)
    fitted(ms.Transformed(OneHotEncoder()), X > 0, T=None)


def test_names_that_are_not_a_list_are_refused():
    with pytest.raises(ms.SpecError, match="names must be a list"):
        ms.Feature(np.tanh, column_names=2).values(np.eye(2))


def test_a_long_sum_keeps_its_order():
    rows = np.random.default_rng(0).normal(size=(4, 700))
    total = sum((ms.Linear([k], scale=False) for k in range(1, 700)), ms.Linear([0], scale=False))
    np.testing.assert_array_equal(clone(total).values(rows), rows)
    assert repr(total).count(" + ") == 699
