"""Each family against SciPy's distribution, and what it refuses."""

import numpy as np
import pytest
from scipy import special, stats

import jmstan as jm
from jmstan.components.families import FAMILIES
from jmstan.components.families.base import Measurements
from tests.models import pbc_model, small_pbc

LEVELS = (0, 0.5, 1, 4)


def ordinal(mean):
    above = special.expit(mean - np.array([0, 0.7, 2.5]))
    return stats.rv_discrete(values=(LEVELS, -np.diff([1, *above, 0])))


# The family's parameters, and its distribution at a trajectory.
CASES = {
    "poisson": ({}, lambda m: stats.poisson(np.exp(m))),
    "bernoulli": ({}, lambda m: stats.bernoulli(special.expit(m))),
    "gamma": ({"y.shape": 3.5}, lambda m: stats.gamma(3.5, scale=np.exp(m) / 3.5)),
    "beta": ({"y.precision": 9.0}, lambda m: stats.beta(9 * special.expit(m), 9 * special.expit(-m))),
    "ordinal": ({"y.cut[0.5|1]": 0.7, "y.cut[1|4]": 2.5}, ordinal),
}


def drawn(name, mean):
    family = FAMILIES[name]("y", None, LEVELS * FAMILIES[name].has_levels)
    parameters, ones = {key: np.array([x]) for key, x in CASES[name][0].items()}, np.ones(len(mean))
    layout = Measurements(np.arange(len(mean)), ones, ones, 0 * ones)
    values = family.draw(np.random.default_rng(1), layout, mean, parameters)
    return family, Measurements(layout.subject, values, ones, 0 * ones), parameters


@pytest.mark.parametrize("name", CASES)
def test_density_moments_and_score(name):
    mean = np.linspace(-2, 4, 25)
    family, data, parameters = drawn(name, mean)

    def reference(mean):
        pairs = zip(map(CASES[name][1], mean), data.response, strict=True)
        return np.array([each.logpmf(y) if family.is_discrete else each.logpdf(y) for each, y in pairs])

    assert family.allows(data).all()
    np.testing.assert_allclose(family.log_density(data, mean, parameters), reference(mean), atol=1e-10)
    moments = [(each.mean(), each.std()) for each in map(CASES[name][1], mean)]
    np.testing.assert_allclose(np.transpose(family.moments(data, mean, parameters)), moments)
    residual, weight = family.working(data, mean, parameters)
    np.testing.assert_allclose(residual * weight, (reference(mean + 1e-5) - reference(mean - 1e-5)) / 2e-5, atol=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_draws_have_the_mean_and_the_information(name):
    mean = np.full(20_000, 0.8)
    family, data, parameters = drawn(name, mean)
    residual, weight = family.working(data, mean, parameters)
    assert stats.ttest_1samp(data.response, CASES[name][1](0.8).mean()).pvalue > 1e-4
    assert stats.ttest_1samp(residual**2 * weight, 1).pvalue > 1e-4


@pytest.mark.parametrize("name", [name for name, (parameters, _) in CASES.items() if parameters])
def test_the_pilot_finds_the_parameters(name):
    mean = np.random.default_rng(2).normal(1, 1, 20_000)
    family, data, truth = drawn(name, mean)
    parameters = {row.name: np.array([row.start]) for row in family.default_parameters(data)}
    for _ in range(10):
        parameters = family.improve(data, mean, parameters, 0 * mean)
    np.testing.assert_allclose(list(parameters.values()), list(truth.values()), rtol=0.08)


@pytest.mark.parametrize(
    ("left", "options", "message"),
    [
        ("I(albumin - 3)", {"family": "gamma"}, "takes positive numbers"),
        ("edema", {"family": "beta"}, "strictly between 0 and 1"),
        ("hepato", {"family": "ordinal"}, 'For two use "bernoulli"'),
        ("albumin", {"family": "ordinal"}, "3 to 30 levels"),
        ("stage", {"family": "ordinal", "levels": [1, 2, 3]}, "stage is 4.0 for .* levels are 1.0, 2.0, 3.0"),
        ("stage", {"family": "ordinal", "levels": [2, 1, 3]}, "increasing order"),
        ("stage", {"family": "poisson", "levels": [1, 2, 3]}, "needs family"),
    ],
)
def test_refusals(left, options, message):
    with pytest.raises(jm.InputError, match=message):
        pbc_model("sex", jm.Marker(f"{left} ~ year + (1 | id)", **options)).fit(*small_pbc())
