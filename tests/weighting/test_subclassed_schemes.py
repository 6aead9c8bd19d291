"""Built-in schemes speak the public protocol, and a subclass's override is honoured."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal as normal

import maxent_shift as ms

rng = np.random.default_rng(0)
X, T = rng.normal(size=(80, 2)), rng.normal(0.7, size=(80, 2))
y = X[:, 0] + rng.logistic(size=80) > 0
ESTIMATED = [ms.Discriminator, ms.EntropyBalance, ms.GaussianFit, ms.KernelDensity, ms.KLIEP]
ESTIMATED += [ms.NaiveProduct, ms.ULSIF, ms.KMM, ms.IWPL]
every_scheme = pytest.mark.parametrize("scheme", [*ESTIMATED, ms.NoShift])


def weights(scheme, source=X, target=T):
    return scheme.fit(source, y, X_target=target).importance_weights_


class Halved:
    def raw_log_source_over_target(self, X):
        return super().raw_log_source_over_target(X) / 2


@every_scheme
def test_the_protocol_gives_what_fit_does(scheme):
    by_hand = scheme()
    by_hand.estimate(X, y, np.ones(80), T)
    assert_allclose(np.exp(-by_hand.raw_log_source_over_target(X)), weights(scheme(clip=None)))


@every_scheme
def test_a_mixin_that_halves_the_log_ratio_tempers_it(scheme):
    mixed = type("Mixed", (Halved, scheme), {})()
    expected = weights(scheme(temper=0.5))
    for _ in range(2):
        assert_allclose(weights(mixed), expected)
        assert_allclose(np.exp(-mixed.raw_log_source_over_target(X)), expected)


@pytest.mark.parametrize("scheme", ESTIMATED)
def test_an_estimate_that_goes_through_super_is_used(scheme):
    class Moved(scheme):
        def estimate(self, X, y, sample_weight, X_target):
            super().estimate(X, y, sample_weight, X_target - 0.2)

    assert_allclose(weights(Moved()), weights(scheme(), target=T - 0.2))


def test_a_source_only_scheme_gains_a_ratio_only_from_an_override_that_has_one():
    class Tilted(ms.KMM):
        def raw_log_source_over_target(self, X):
            return -X[:, 0]

    assert_allclose(Tilted().fit(X, X_target=T).source_over_target(T), np.exp(-T[:, 0]))
    with pytest.raises(ms.SpecError, match="source rows only"):
        type("Mixed", (Halved, ms.KMM), {})().fit(X, X_target=T).source_over_target(T)


def test_only_a_subclass_that_overrides_needs_its_object_at_load(tmp_path):
    def solved(*bases):
        scheme = type("Mine", bases, {})()
        spec = ms.Spec([ms.Match(ms.Linear(), within=ms.Ridge(0.1))], weighting=scheme)
        return spec.compile(X, y, X_target=T).solve()

    for solution, objects in ((solved(ms.ULSIF), 0), (solved(Halved, ms.ULSIF), 1)):
        assert len(solution.user_objects) == objects
        solution.save(tmp_path / "model.zip")
        loaded = ms.load(tmp_path / "model.zip", objects=solution.user_objects)
        assert_allclose(loaded.predict_proba(T), solution.predict_proba(T))


def test_an_argument_whose_name_ends_in_an_underscore_is_not_taken_for_fitted_state():
    class Tilt(ms.BaseWeighting):
        def __init__(self, lambda_):
            super().__init__()
            self.lambda_ = lambda_

        def raw_log_source_over_target(self, X):
            return -self.lambda_ * X[:, 0]

    assert_allclose(weights(Tilt(0.5)), np.exp(0.5 * X[:, 0]))


def predicted(scheme, over=None):
    spec = ms.Spec([ms.Match(ms.Linear(), within=ms.Ridge(0.1), over=over)], weighting=scheme)
    return spec.compile(X, y, X_target=T).solve().predict_proba(T)


@pytest.mark.parametrize(
    ("scheme", "given"),
    [
        (ms.GaussianFit, {}),
        (ms.KnownDensities, {"source": normal([0, 0]), "target": normal([1, 1])}),
    ],
)
def test_a_subclass_keeps_the_target_density(scheme, given):
    class Same(scheme):
        def estimate(self, *arguments):
            super().estimate(*arguments)

    over = ms.Generalization(normal([0.3, 0.3]))
    assert_allclose(predicted(Same(**given), over), predicted(scheme(**given), over))


def test_an_override_of_the_final_ratio_is_refused_if_it_would_matter():
    class Raised(ms.Discriminator):
        power = 1

        def source_over_target(self, X):
            return super().source_over_target(X) ** self.power

    assert_allclose(predicted(Raised()), predicted(ms.Discriminator()))
    Raised.power = 0
    assert_allclose(Raised().fit(X, X_target=T).source_over_target(T), 1)
    with pytest.raises(ms.SpecError, match="Override raw_log_source_over_target"):
        predicted(Raised())
