"""Stan's log density against the NumPy model and SciPy's priors, and the two engines against each other."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import jmstan as jm
from jmstan.components.priors import parse_priors
from jmstan.data.reading import read_cohort
from jmstan.inference.nuts.integration import Integrals
from jmstan.inference.nuts.posterior import StanPosterior
from jmstan.model.entry import Entrants
from jmstan.model.frozen import freeze
from jmstan.model.likelihood import Likelihood
from jmstan.stan.engines import make_engine
from jmstan.stan.engines.base import Nuts
from jmstan.stan.program import functions_of, stan_source
from jmstan.support.arrays import stack
from tests import options
from tests.options import tables_for

MODELS = options.MODELS | options.BRANCHES
NODES = 7
LAWS = {
    "normal": stats.norm,
    "student_t": stats.t,
    "cauchy": stats.cauchy,
    "lognormal": lambda m, s: stats.lognorm(s, scale=np.exp(m)),
    "gamma": lambda a, b: stats.gamma(a, scale=1 / b),
    "inv_gamma": lambda a, b: stats.invgamma(a, scale=b),
    "exponential": lambda rate: stats.expon(scale=1 / rate),
    "uniform": lambda a, b: stats.uniform(a, b - a),
}
SCALES = {
    "value": lambda x: (x, 0),
    "log": lambda x: (np.log(x), -np.log(x)),
    "square": lambda x: (x**2, np.log(2 * x)),
    "exp": lambda x: (np.exp(x), x),
}


def set_up(name):
    """A posterior with an arbitrary whitening, which must not matter, and three points."""
    model = MODELS[name]
    cohort = read_cohort(model, *tables_for(model, 24))
    posterior = StanPosterior.of(freeze(model, cohort), cohort)
    rng, plain = np.random.default_rng(1), posterior.rough_whitening()

    def noise(like):
        return rng.normal(0, 0.1, like.shape)

    whitening = replace(
        plain,
        scale=plain.scale @ (np.eye(len(plain.scale)) + noise(plain.scale)) / 4,
        shift=noise(plain.shift),
        effect_scale=1 + noise(plain.effect_scale),
        mean_slopes=noise(plain.mean_slopes),
        sd_slopes=noise(plain.sd_slopes) / 3,
    )
    data = posterior.stan_data(whitening, NODES, posterior.rough_parameters)
    return posterior, data, rng.normal(0, 0.7, (3, whitening.dimension))


def transform(posterior, target, points):
    """The parameters and effects at given positions, from chains that do not move."""
    return posterior.draws_of(target.sample(points, Nuts(draws=1, step_size=1e-30, seed=1, max_depth=1)))


def log_jacobian(posterior, target, point, step=1e-5):
    moves = np.eye(len(point)) * step
    parameters, effects = transform(posterior, target, np.vstack([point + moves, point - moves]))
    values = np.vstack([stack(parameters, posterior.reported), effects.reshape(-1, 2 * len(point))])
    return np.linalg.slogdet((values[:, : len(point)] - values[:, len(point) :]) / (2 * step))[1]


def log_prior(posterior, parameters):
    table, distribution = posterior.table, posterior.table.distribution
    total = 0
    for row in table.free:
        value = parameters[row.name]
        if row.prior_is_centred and row.centring:
            value = sum(weight * parameters[name] for name, weight in row.centring.items())
        if row.shrunk_by:
            total += stats.norm(0, parameters[row.shrunk_by]).logpdf(value)
        elif row.prior.family != "symmetric_beta" and not (table.wishart and row.role == "sd"):
            point, jacobian = SCALES[row.prior.on](value)
            total += LAWS[row.prior.family](*row.prior.arguments).logpdf(point) + jacobian
    covariance, log_sd = (
        distribution.covariance(parameters),
        np.log(stack(parameters, distribution.sd_names)).sum(axis=0),
    )
    if table.wishart:
        df, scale = table.wishart.arguments
        return (
            total
            + stats.invwishart(df, scale * np.eye(len(distribution))).logpdf(covariance.T)
            + len(distribution) * log_sd
        )
    given = parse_priors(posterior.frozen.model.priors)[1].get("cor")
    shape = 2 if given is None else given.arguments[0] if given.family == "lkj" else 1
    return total + (shape - 1) * (np.linalg.slogdet(covariance)[1] - 2 * log_sd)


def log_joint(posterior, parameters, effects):
    guide = posterior.rough_parameters
    jumps = Integrals(posterior, NODES, guide).jumps(parameters, effects, None)
    likelihood = Likelihood.of_outcomes(posterior.frozen, posterior.cohort, NODES, guide)
    total = likelihood.log_joint(parameters | jumps, effects).sum(axis=(0, 1))
    if entrants := Entrants.of(posterior.frozen, posterior.cohort, NODES, guide):
        total -= entrants.log_chance(parameters).sum(axis=0)
    # Stan integrates the Cox jumps out: p(data) = p(data | jumps) p(jumps) / p(jumps | data), at any jumps.
    for events in likelihood.events:
        if process := posterior.table.processes.get(events.hazard.prefix):
            mean = jumps[f"{events.hazard.prefix}.increments"]
            shape = process.shape + np.bincount(events.hazard.baseline.jump_of(events.points))
            total += stats.gamma(process.shape, scale=1 / process.rate).logpdf(mean).sum(axis=1)
            total -= stats.gamma(shape, scale=mean / shape).logpdf(mean).sum(axis=1)
    return total


@pytest.mark.parametrize("name", MODELS)
def test_stan_agrees_with_numpy_up_to_a_constant(name):
    posterior, data, points = set_up(name)
    with make_engine("stanli", stan_source(posterior.frozen))(data) as target:
        stan = target.gradients(points)[0]
        parameters, effects = transform(posterior, target, points)
        jacobians = [log_jacobian(posterior, target, point) for point in points]
    ours = log_joint(posterior, parameters, effects) + log_prior(posterior, parameters) + jacobians
    assert np.ptp(stan) > 0.01
    np.testing.assert_allclose(stan - stan[0], ours - ours[0], atol=1e-5)


def assert_engines_agree(posterior, data, points):
    results = []
    for engine in ("stanli", "cmdstan"):
        with make_engine(engine, stan_source(posterior.frozen))(data) as target:
            heights, gradients = target.gradients(points)
        results.append(np.column_stack([heights - heights[0], gradients]))
    assert np.isfinite(results[0]).all()
    np.testing.assert_allclose(*results, rtol=1e-7, atol=1e-7)


def needs_compiling(model):
    return any(isinstance(marker, jm.Curve) for marker in model.marker_list) or bool(functions_of(model))


def slow_with_a_curve(name):
    return pytest.param(name, marks=[pytest.mark.slow] if needs_compiling(MODELS[name]) else [])


@pytest.mark.cmdstan
@pytest.mark.parametrize("name", [slow_with_a_curve(name) for name in MODELS])
def test_engines_have_the_same_gradients(name):
    assert_engines_agree(*set_up(name))
