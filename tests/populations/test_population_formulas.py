"""A population scales a constraint's columns as its formula says."""

import numpy as np
import pytest
from helpers import Shifted, logistic, patients, raw, usual_spec, with_ones
from numpy.testing import assert_allclose
from promised import TIGHT, tolerance_on
from scipy.stats import multivariate_normal, norm

import maxent_shift as ms

THIRD = multivariate_normal([0.1, 0.4], 1.2)


@pytest.mark.parametrize(
    ("population", "rho"),
    [
        (ms.Between(0.3), lambda d, X: d.ratio(X) ** 0.7),
        (ms.Overlap(), lambda d, X: d.ratio(X) * np.minimum(1 / d.ratio(X), 1)),
        (ms.Overlap(1.5), lambda d, X: d.ratio(X) * np.minimum(1 / d.ratio(X), 1.5)),
        (ms.Generalization(THIRD), lambda d, X: THIRD.pdf(X) / d.target.pdf(X)),
        (ms.Generalization(Shifted().source), lambda d, X: d.ratio(X)),
        (ms.Generalization(Shifted().target), lambda d, X: np.ones(len(X))),
    ],
)
def test_a_population_scales_the_columns_by_rho(population, rho):
    data = Shifted()
    solution = data.compile(ms.Match(raw(), within=ms.Ridge(0.02), over=population)).solve(
        tol=TIGHT
    )
    model = logistic(
        rho(data, data.X)[:, None] * with_ones(data.X), data.y, 1 / data.ratio(data.X), 0.02
    )
    columns = rho(data, data.T)[:, None] * with_ones(data.T)
    assert_allclose(
        solution.predict_proba(data.T),
        model.predict_proba(columns),
        atol=tolerance_on(columns, 0.02, solution),
    )


def test_a_sample_of_the_source_or_target_gives_that_population():
    (X, y), (T, _) = patients(200, 0), patients(200, 1, older=6)

    def predictions(over):
        match = ms.Match(ms.Intercept() + ms.Linear(), within=ms.Ridge(0.01), over=over)
        spec = ms.Spec([match], weighting=ms.Discriminator(temper=0.5, clip=(0.95, 1.2)))
        return spec.compile(X, y, X_target=T).solve(tol=TIGHT).predict_proba(T)

    with pytest.warns(ms.ShiftWarning, match="clipped"):
        assert_allclose(
            predictions(ms.Generalization(sample=X)), predictions(ms.Source()), atol=1e-8
        )
        assert_allclose(
            predictions(ms.Generalization(sample=T)), predictions(ms.Target()), atol=1e-8
        )


@pytest.mark.parametrize("with_target", [True, False])
def test_a_density_is_sampled_when_the_weighting_knows_none(with_target):
    data, third = Shifted(n=4000), multivariate_normal([0.5, -0.3])
    match = ms.Match(raw(), within=ms.Ridge(0.01), over=ms.Generalization(third))
    spec = ms.Spec([match], weighting=ms.KnownRatio(source_over_target=data.ratio))
    found = spec.compile(data.X, data.y, X_target=data.T if with_target else None).solve()
    exact = data.compile(match).solve()
    assert np.abs(found.predict_proba(data.T) - exact.predict_proba(data.T)).mean() < 0.01


def test_a_density_may_be_about_some_columns_of_a_frame():
    (X, y), (T, _) = patients(300, 0), patients(3000, 1, older=6)
    like_target = ms.Generalization(norm(56, 12), columns="age")
    found, expected = (
        usual_spec()
        .set_params(source__over=over)
        .compile(X, y, X_target=T)
        .solve()
        .predict_proba(T)
        for over in (like_target, ms.Target())
    )
    assert np.abs(found - expected).max() < 0.02


@pytest.mark.parametrize("base", [ms.Source, ms.Target, ms.Overlap])
def test_an_override_of_a_built_in_population_is_honoured(base):
    class Halfway(base):
        def log_over_target(self, X, log_source_over_target):
            inherited = super().log_over_target(X, log_source_over_target)
            return inherited + (log_source_over_target / 2 - formulas[base](log_source_over_target))

    formulas = {
        ms.Source: lambda r: r,
        ms.Target: np.zeros_like,
        ms.Overlap: lambda r: r.clip(max=0),
    }
    data = Shifted()
    found, expected = (data.compile(ms.Match(raw(), over=o)) for o in (Halfway(), ms.Between(0.5)))
    assert_allclose(found.solve().theta, expected.solve().theta, atol=1e-8)


def test_a_generalization_can_be_called_from_its_subclass():
    class Doubled(ms.Generalization):
        def log_over_target(self, X, log_source_over_target):
            return super().log_over_target(X, log_source_over_target) + np.log(2)

    data = Shifted()
    found, plain = (
        data.compile(ms.Match(raw(), over=kind(data.source))).solve().theta
        for kind in (Doubled, ms.Generalization)
    )
    assert_allclose(2 * found, plain, atol=1e-8)
