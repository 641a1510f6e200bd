"""The fast program with drifts against the NumPy model, which tests/predict/test_drift.py holds to dense matrices."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jmstan as jm
from jmstan.data.reading import read_cohort
from jmstan.inference.nuts.posterior import StanPosterior
from jmstan.model.frozen import freeze
from jmstan.stan.engines import make_engine
from jmstan.stan.program import stan_source
from jmstan.support.arrays import stack
from tests.models import LINE, pbc_model
from tests.options import CAUSES, INTERVALS, tables_for
from tests.stan.test_log_density import NODES, assert_engines_agree, log_joint, log_prior, transform

DRIFT = f"{LINE} + drift(knots = 4)"
ALONE = "drift(knots = 4, transient = FALSE)"


def beside(formula, **options):
    marker = jm.Marker(formula, **options)
    return pbc_model(f"value(bili) + value({marker.name})", [marker, DRIFT])


MODELS = {
    "value and slope": pbc_model("value(bili) + slope(bili) + value(bili):trt", DRIFT),
    "integrals and lags": pbc_model(
        "area(bili) + average(bili, lag=1) + value(bili, lag=0.5)", DRIFT, baseline="spline"
    ),
    "functions and windows": pbc_model(
        "ns(value(bili), 2) + poly(average(bili, window = 2), 2) + change(bili, window = 1.5)", DRIFT
    ),
    "intervals": jm.JointModel(DRIFT, f"{INTERVALS} ~ value(bili)", "year"),
    "plain walk": pbc_model(markers=f"{LINE} + drift(knots = 1, range = Inf, transient = FALSE)", baseline="piecewise"),
    "t effects, fixed range": pbc_model(markers=f"{LINE} + drift(knots = 4, range = 2)", effects="t"),
    "t errors": pbc_model(markers=f"{LINE} + {ALONE}", errors="t", effects="t"),
    "entry, Cox": jm.JointModel(
        DRIFT, "Surv(entry, years, death) ~ exposed + value(bili)", "year", baseline="cox", entry="conditional"
    ),
    "late entry": jm.JointModel(DRIFT, "Surv(entry, years, death) ~ value(bili) + area(bili)", "year", effects="t"),
    "competing risks": jm.JointModel(DRIFT, CAUSES, "year", priors={"bili.transient_range": "uniform(0, 1)"}),
    "centres": pbc_model("value(bili) + (1 | site)", f"{DRIFT} + (1 | site)"),
    "two drifts": beside("albumin ~ year + sex + (1 | id) + drift()"),
    "a drift without effects": pbc_model("value(bili)", [DRIFT, "albumin ~ year + drift()"]),
    "beside a line": beside("albumin ~ year + (year | id)"),
    "counts": beside(f"spots ~ year + (1 | id) + {ALONE}", family="poisson"),
    "ordinal": beside(f"stage ~ year + (1 | id) + {ALONE}", family="ordinal"),
    "censored": beside(f"albumin ~ year + (1 | id) + {ALONE}", lower_limit=2.8),
}


def with_close_visits(visits, subjects):
    """Simulated repeats some days before each visit."""
    rng = np.random.default_rng(3)
    again = visits[visits.year > 0.2].copy()
    again["year"] -= rng.uniform(0, 0.1, len(again))
    again[["bili", "albumin"]] *= rng.lognormal(0, 0.1, (len(again), 2))
    return pd.concat([visits, again], ignore_index=True), subjects


def set_up(name):
    """A posterior with an arbitrary whitening, which must not matter, and three points."""
    model = MODELS[name]
    cohort = read_cohort(model, *with_close_visits(*tables_for(model, 16)))
    posterior = StanPosterior.of(freeze(model, cohort), cohort)
    rng, plain = np.random.default_rng(1), posterior.rough_whitening()
    noise = {name: rng.normal(0, 0.03, getattr(plain, name).shape) for name in ("shift", "mean_slopes", "sd_slopes")}
    whitening = replace(plain, effect_scale=rng.uniform(0.8, 1.2, plain.shift.shape), **noise)
    data = posterior.stan_data(whitening, NODES, posterior.rough_parameters)
    return posterior, data, rng.normal(0, 0.5, (3, whitening.dimension))


def log_jacobian(posterior, target, point, step=1e-5):
    moves = np.eye(len(point)) * step
    parameters, effects = transform(posterior, target, np.vstack([point + moves, point - moves]))
    ordinary = effects[:, : len(posterior.frozen.effects)].reshape(-1, 2 * len(point))
    values = np.vstack([stack(parameters, posterior.reported), ordinary, effects[*posterior.path_places, 0]])
    return np.linalg.slogdet((values[:, : len(point)] - values[:, len(point) :]) / (2 * step))[1]


def after_exit(posterior, parameters, effects):
    """The log density of the paths' values that Stan leaves out."""
    total = 0
    for drift in posterior.frozen.drifts:
        path, (decay, sd) = effects[:, drift.effects, 0], drift.steps(parameters)
        is_after = np.array(drift.knots[1:-1]) >= posterior.cohort.follow_up.exit[:, None]
        total += stats.norm(decay[1:] * path[:, :-1], sd[1:]).logpdf(path[:, 1:])[is_after].sum(axis=0)
    return total


@pytest.mark.parametrize("name", MODELS)
def test_stan_agrees_with_numpy_up_to_a_constant(name):
    posterior, data, points = set_up(name)
    with make_engine("stanli", stan_source(posterior.frozen))(data) as target:
        stan, gradients = target.gradients(points)
        parameters, effects = transform(posterior, target, points)
        jacobians = [log_jacobian(posterior, target, point) for point in points]
    ours = log_joint(posterior, parameters, effects) - after_exit(posterior, parameters, effects)
    ours += log_prior(posterior, parameters) + jacobians
    assert np.ptp(stan) > 0.1 and np.isfinite(gradients).all()
    # A transient's sums are interpolated, to a hundredth of a unit of log likelihood.
    np.testing.assert_allclose(stan - stan[0], ours - ours[0], atol=0.01 if any(posterior.drifts.anchors) else 1e-5)


@pytest.mark.cmdstan
@pytest.mark.parametrize("name", ["integrals and lags", "two drifts", "t effects, fixed range", "counts", "late entry"])
def test_engines_have_the_same_gradients(name):
    assert_engines_agree(*set_up(name))
