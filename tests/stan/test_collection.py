"""The plain programs against the fast one and against SciPy. `make collection` compares whole posteriors."""

import json
import re

import numpy as np
import pytest
import stanli
from scipy import integrate, stats

import jmstan as jm
from jmstan.data.reading import read_cohort
from jmstan.inference.nuts.integration import Integrals
from jmstan.inference.nuts.posterior import StanPosterior
from jmstan.model.frozen import freeze
from jmstan.stan.engines import make_engine
from jmstan.stan.plain import plain_program
from jmstan.stan.program import stan_source
from jmstan.stan.schema import schema_of
from jmstan.stan.source import read_program
from jmstan.support.resources import STAN_MODELS
from tests.models import LINE, pbc_model, rich_pbc
from tests.stan.test_log_density import transform

NODES = 24
BOTH = "slope(bili) + value(bili)"
PROGRAMS = sorted(path.name for path in STAN_MODELS.glob("*.stan"))
OWN_PRIORS = {"event.age": "cauchy(0, 0.1)", "bili.Intercept": "normal(1, 2)", "sd": "normal(0, 1)", "cor": "lkj(3)"}


def late_entry(terms="value(bili)", markers=LINE, **options):
    return jm.JointModel(markers, f"Surv(entry, years, death) ~ {terms}", time="year", entry="conditional", **options)


def decay(event, covariates="1", **options):
    curve = jm.Curve(
        "rr ~ decay(hour, a, b, c)", dict.fromkeys("abc", f"{covariates} + (1 | id)"), before_followup=True
    )
    return jm.JointModel(curve, event, time="hour", **options)


COVERED = {
    "gaussian": {
        "value": pbc_model(),
        "asar's priors": pbc_model(BOTH, priors="asar"),
        "own priors": pbc_model("slope(bili)", priors=OWN_PRIORS),
        "interactions": late_entry(f"site * age + {BOTH}", "log(bili) ~ year * sex + age + (year | id)"),
        "random intercept": late_entry(BOTH, "log(bili) ~ year * trt + (1 | id)"),
        "no terms": late_entry("1", "log(bili) ~ 0 + (year | id)"),
    },
    "robust": {
        "N-t": pbc_model(errors="t"),
        "t-N": late_entry(BOTH, effects="t", priors={"effects.df": "uniform(3, 30)"}),
        "t-t": pbc_model(BOTH, effects="t", errors="t", priors="asar"),
    },
    "piecewise": {
        "quartiles": pbc_model(BOTH, baseline="piecewise"),
        "own cuts": late_entry("age + value(bili)", baseline=jm.Piecewise([1, 5]), priors="asar"),
        "one piece": late_entry("trt", baseline=jm.Piecewise([])),
    },
    "cox": {
        "default process": pbc_model(BOTH, baseline="cox"),
        "own process": late_entry(
            "age + value(bili)", baseline="cox", priors={"baseline.increments": "gamma_process(2, 0.01)"}
        ),
    },
    "drift": {"late entry": late_entry(f"age + {BOTH}", f"{LINE} + drift(knots = 3)")},
    "nonlinear": {
        "default priors": jm.datasets.perfusion_model(),
        "murawska's priors": jm.datasets.perfusion_model("age", priors="murawska"),
        "covariates": decay("Surv(entry, years, failure) ~ c + age + a", "age", priors="asar", entry="conditional"),
    },
}
CASES = [pytest.param(f"{file}.stan", m, id=f"{file}, {name}") for file in COVERED for name, m in COVERED[file].items()]


def posterior_of(model):
    visits, subjects = rich_pbc(20)
    subjects.loc[[0, 2], ["years", "entry"]] = 1.5, 0.0  # a tie
    visits = visits[visits.year <= visits.id.map(subjects.set_index("id").years)]
    if model.time == "hour":
        visits, subjects = jm.datasets.perfusion(20, 0.04)
        subjects = subjects.assign(age=np.arange(20) % 7 + 40, entry=subjects.years * (np.arange(20) % 3) / 4)
    cohort = read_cohort(model, visits, subjects)
    return StanPosterior.of(freeze(model, cohort), cohort)


def latent_given_the_rest(file, posterior, parameters, effects, values, data, latent):
    """Set what the fast program integrates out to exp(latent), and give the log conditional density of `latent`."""
    if file == "cox.stan":
        mean = Integrals(posterior, NODES, posterior.rough_parameters).jumps(parameters, effects[..., None, None], None)
        shape = posterior.table.processes["baseline"].shape + (data["T"][data["event"] == 1, None] == data["s"]).sum(0)
        jumps = mean["baseline.increments"][0] * np.exp(latent)
        typical = data["typical"] @ np.r_[values["omega"], values["eta"]]
        values["level"] = np.log(jumps) + parameters["baseline.log_offset"] + typical
        return (stats.gamma.logpdf(np.exp(latent), shape, scale=1 / shape) + latent).sum()
    if file == "drift.stan":
        values["shock"][data["knot"][:-1] >= data["T"][:, None]] = latent
        return stats.norm.logpdf(latent).sum()
    total = 0.0
    if file == "robust.stan":
        log_v, log_w = np.split(latent, [len(values["scaled_log_V"])])
        precision = np.linalg.inv(posterior.table.distribution.covariance(parameters)[0])
        line = values["own"][data["subject"] - 1]
        errors = (data["y"] - line[:, 0] - line[:, 1] * data["t"]) / values["sigma"]
        for name, logs, symbol, size, squares in [
            ("scaled_log_V", log_v, "phi", 2, ((effects @ precision) * effects).sum(axis=1)),
            ("scaled_log_W", log_w, "delta", 1, errors**2),
        ]:
            for df in values[symbol]:
                values[name] = logs * np.sqrt(df / 2)
                total += (stats.invgamma.logpdf(np.exp(logs), (df + size) / 2, scale=(df + squares) / 2) + logs).sum()
    return total


@pytest.mark.parametrize(("file", "model"), CASES)
def test_log_density_differences_agree_with_the_fast_program(file, model):
    """fast(u) + log p(latent | u) = plain(v) + log |dv / d(u, latent)| + a constant, priors included."""
    posterior, rng, step = posterior_of(model), np.random.default_rng(1), 1e-5
    whitening, rough = posterior.rough_whitening(), posterior.rough_parameters
    parts = posterior.frozen, posterior.cohort, posterior.table
    plain = plain_program(*parts, rough, posterior.pilot.effects)
    assert plain.file == file
    program = stanli.Model(stan_code=read_program(file), data=plain.data)

    def to_plain(parameters, effects, latent):
        values = plain_program(*parts, parameters, effects).inits
        conditional = latent_given_the_rest(file, posterior, parameters, effects, values, plain.data, latent)
        return program.unconstrain(values), conditional

    size, fast, gaps = whitening.dimension, [], []
    with make_engine("stanli", stan_source(posterior.frozen))(posterior.stan_data(whitening, NODES, rough)) as target:
        for point in rng.normal(0, 0.3, (3, program.n_unconstrained)):
            # One step along each axis, and then none.
            moved = point + step * np.eye(len(point) + 1, len(point))
            parameters, effects = transform(posterior, target, moved[:, :size])
            mapped = [
                to_plain({name: x[[k]] for name, x in parameters.items()}, effects[:, :, 0, k], moved[k, size:])
                for k in range(len(moved))
            ]
            position, conditional = mapped[-1]
            jacobian = np.linalg.slogdet((np.array([v for v, _ in mapped[:-1]]) - position) / step)[1]
            fast.append(target.gradients(point[None, :size])[0][0])
            gaps.append(fast[-1] + conditional - program.log_prob_grad(position)[0] - jacobian)
    assert np.ptp(fast) > 0.1
    assert np.ptp(gaps) < (0.01 if posterior.drifts else 1e-4)  # a transient's sums are interpolated


def example(file):
    return json.loads((STAN_MODELS / "examples" / file).with_suffix(".json").read_text())


def event_model(file, data, draw, i):
    """Subject i's trajectory, log hazard at their exit, and cumulative hazard, from one draw and the formulas."""
    linear = np.dot(data["C"][i], draw("omega")) if data["n_omega"] else 0.0
    if file == "nonlinear.stan":
        a, b, c = np.exp(phi := draw("phi")[i])
        trajectory, relative = (lambda t: a + b * np.exp(-c * t)), (lambda t: np.exp(linear + phi @ draw("gamma")))
    else:
        start, slope = np.array([data["X0"][i], data["X1"][i]]) @ draw("alpha") + draw("b")[i]
        value_eta, slope_eta = [*draw("eta"), 0.0][:2]
        knots, walk = (data["knot"], draw("W")[i]) if file == "drift.stan" else ([0], [0])
        trajectory = lambda t: start + slope * t + np.interp(t, knots, walk)  # noqa: E731
        relative = lambda t: np.exp(linear + value_eta * trajectory(t) + slope_eta * slope)  # noqa: E731
    if file == "cox.stan":
        steps = dict(zip(data["s"], np.exp(draw("log_dLambda")) * relative(np.array(data["s"])), strict=True))
        return trajectory, steps.get, lambda low, high: sum(x for time, x in steps.items() if low < time <= high)

    def hazard(t):
        if file == "piecewise.stan":
            return np.exp(draw("log_lambda")[np.sum(t > np.array(data["cut"]))]) * relative(t)
        return np.exp(draw("log_lambda")) * draw("nu") * t ** (draw("nu") - 1) * relative(t)

    return (
        trajectory,
        hazard,
        lambda low, high: integrate.quad(hazard, low, high, points=data.get("cut", data.get("knot")))[0],
    )


@pytest.mark.parametrize("file", PROGRAMS)
def test_generated_quantities_follow_their_formulas_on_the_example_data(file):
    data = schema_of(file).checked(example(file))
    program = stanli.Model(stan_code=read_program(file), data=data)
    start = np.random.default_rng(2).normal(0, 0.1, program.n_unconstrained)
    run = program.sample(
        chains=1, inits=start, warmup=0, samples=1, adapt_engaged=False, step_size=1e-30, max_depth=1, refresh=0
    )
    draw = {name: run[name][0] for name in run.variables}.get
    for i in {data["who"] - 1, *range(8)}:
        trajectory, hazard, cumulative = event_model(file, data, draw, i)
        own, stop = data["subject"] == i + 1, data["T"][i]
        errors = stats.t(draw("delta")[0]) if file == "robust.stan" else stats.norm()
        residuals = data["y"][own] - trajectory(data["u" if file == "nonlinear.stan" else "t"][own])
        expected = (errors.logpdf(residuals / draw("sigma")) - np.log(draw("sigma"))).sum() - cumulative(0, stop)
        if file == "drift.stan":
            near = draw("share") * np.exp(-abs(data["t"][own, None] - data["t"][own]) / draw("r"))
            covariance = draw("sigma") ** 2 * (near + (1 - draw("share")) * np.eye(own.sum()))
            expected = stats.multivariate_normal(cov=covariance).logpdf(residuals) - cumulative(0, stop)
        expected += np.log(hazard(stop)) if data["event"][i] else 0
        assert draw("log_lik")[i] == pytest.approx(expected, rel=1e-6)
        if i + 1 == data["who"]:
            assert not data["event"][i]
            integrals = [cumulative(stop, stop + horizon) for horizon in data["horizon"]]
            np.testing.assert_allclose(-np.log(draw("survival")), integrals, rtol=1e-6)


def test_cox_gives_no_survival_past_the_follow_up():
    with pytest.raises(RuntimeError, match="end of follow-up"):
        stanli.Model(stan_code=read_program("cox.stan"), data=example("cox.stan") | {"horizon": [1.0, 2.0, 30.0]})


@pytest.mark.parametrize("file", PROGRAMS)
def test_a_plain_program_stands_alone_and_explains_its_data(file):
    text = (STAN_MODELS / file).read_text()
    assert "#include" not in text
    for name in schema_of(file).fields:
        assert re.search(rf" {name}; +// \S", text), name
