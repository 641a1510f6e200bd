from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import jmstan as jm
from jmstan.data.reading import read_cohort
from jmstan.inference.fitting import prepare
from jmstan.inference.nuts.posterior import StanPosterior
from jmstan.stan.engines import make_engine
from jmstan.stan.program import stan_source
from tests.models import pbc_model, small_pbc

POWERS = st.floats(-3, 3).map(lambda power: 10**power)


def converted(visits, subjects, time, marker, age):
    return (
        visits.assign(year=visits.year * time, bili=visits.bili * marker),
        subjects.assign(years=subjects.years * time, age=subjects.age * age + 1900),
    )


@pytest.mark.parametrize("baseline", ["weibull", "piecewise", "spline", "cox"])
@pytest.mark.parametrize("response", ["log(bili)", "bili"])
@settings(max_examples=4)
@given(time=POWERS, marker=POWERS, age=st.floats(0.1, 12))
def test_default_priors_give_one_posterior_in_any_unit(baseline, response, time, marker, age):
    """The sampler's coordinates are free of units, so the gradients there must be equal."""
    markers = f"{response} ~ ns(year, 2) * age + (year | id)"
    model = pbc_model("value(bili) + slope(bili) + value(bili):trt", markers, baseline=baseline, errors="t")
    gradients = []
    for tables in (small_pbc(), converted(*small_pbc(), time, marker, age)):
        posterior = StanPosterior.over(prepare(model, read_cohort(model, *tables), jm.FitOptions())[0])
        whitening = posterior.rough_whitening()
        points = np.random.default_rng(1).normal(0, 0.5, (2, whitening.dimension))
        with make_engine("stanli", stan_source(posterior.frozen))(
            posterior.stan_data(whitening, 4, posterior.rough_parameters)
        ) as target:
            gradients.append(target.gradients(points)[1])
    np.testing.assert_allclose(*gradients, rtol=1e-4, atol=1e-4)


def test_a_fit_in_days_and_micromoles_converts(pbc):
    model, days = pbc_model("value(bili) + slope(bili)"), converted(*pbc, 365.25, 17.1, 1)
    first, second = model.fit(*pbc, seed=1), model.fit(*days, seed=1)
    before, after = first.summary(), second.summary()["mean"]
    for name, factor in {"bili.year": 365.25, "sd(bili.year)": 365.25, "event.slope(bili)": 1 / 365.25}.items():
        after[name] *= factor
    after["bili.Intercept"] -= np.log(17.1)
    assert ((after - before["mean"]) / before.sd).drop("baseline.log_rate").abs().max() < 0.1
    risks = first.predict(*pbc, landmark=4, horizon=2), second.predict(*days, landmark=4 * 365.25, horizon=2 * 365.25)
    assert (abs(risks[0].risk - risks[1].risk) < 5 * risks[0].mcse + 1e-4).all()


def test_prior_only_draws_follow_the_named_priors():
    priors = {"preset": "asar", "event.age": "normal(1, 2)", "sd": "gamma(3, 2)", "event.trt": "uniform(-1, 0)"}
    fit = pbc_model(effects="t", priors=priors).fit(*small_pbc(), seed=1, prior_only=True)
    distributions = {
        "event.age": stats.norm(1, 2),
        "event.trt": stats.uniform(-1, 1),
        "sd(bili.year)": stats.gamma(3, scale=0.5),
        "bili.Intercept": stats.cauchy(0, 20),
        "bili.sigma": stats.halfcauchy(0, 5),
        "baseline.log_rate": stats.cauchy(0, 5),
        "effects.df": stats.uniform(2, 98),
        "cor(bili.Intercept, bili.year)": stats.beta(2, 2, -1, 2),
    }
    for name, distribution in distributions.items():
        assert stats.kstest(fit.draws.flat[name], distribution.cdf).pvalue > 1e-3, name
    assert fit.priors["event.age"] == "normal(1, 2)"
    assert "prior" in fit.idata


def test_every_correlation_has_the_lkj_margin():
    fit = pbc_model(markers="log(bili) ~ ns(year, 3) + (ns(year, 3) | id)").fit(*small_pbc(), seed=1, prior_only=True)
    for name in fit.frozen.effects.pairs:
        assert stats.kstest(fit.draws.flat[name], stats.beta(3, 3, -1, 2).cdf).pvalue > 1e-3, name


def test_the_default_intercept_prior_holds_at_the_mean_time():
    visits, subjects = small_pbc()
    draws = pbc_model().fit(visits, subjects, seed=1, prior_only=True).draws.flat
    typical, y = draws["bili.Intercept"] + draws["bili.year"] * visits.year.mean(), np.log(visits.bili)
    assert stats.kstest(typical, stats.norm(y.mean(), 2.5 * y.std(ddof=0)).cdf).pvalue > 1e-3


def test_a_strong_prior_rules_the_posterior(pbc):
    summary = pbc_model(priors={"event.trt": "normal(1, 0.01)"}).fit(*pbc, seed=1, draws=300).summary()
    assert summary.loc["event.trt", ["mean", "sd"]].tolist() == pytest.approx([0.997, 0.01], abs=0.002)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"event.agee": "normal(0, 1)"}, "Did you mean 'event.age'.*Valid: bili.Intercept"),
        ({"bili.df": "uniform(2, 10)"}, "Unknown prior name"),
        ({"bili.sigma": "uniform(-2, -1)"}, "allows no value"),
        ({"event.age": "lkj(2)"}, "does not apply"),
    ],
)
def test_inapplicable_priors_are_refused(priors, message):
    with pytest.raises(jm.InputError, match=message):
        pbc_model(priors=priors).fit(*small_pbc())


def test_a_ridge_is_per_sd_and_shares_its_scale():
    model = pbc_model("value(bili) + slope(bili)", priors={"associations": "ridge(0.5)"})
    options = {"prior_only": True, "seed": 1}
    ridge, usual = (each.fit(*small_pbc(), **options).draws.flat for each in (model, replace(model, priors="default")))
    assert stats.kstest(ridge["event.shrinkage"], stats.halfnorm(0, 0.5).cdf).pvalue > 1e-3
    for name in ("event.value(bili)", "event.slope(bili)"):
        per_sd = ridge[name] / (usual[name].std() / 2.5)
        assert (per_sd / ridge["event.shrinkage"]).std() == pytest.approx(1, abs=0.06)
    with pytest.raises(jm.InputError, match="two or more associations"):
        pbc_model(priors={"associations": "ridge(1)"}).check(*small_pbc())
