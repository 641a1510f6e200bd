"""One small model for every option, with its tables."""

import itertools

import jmstan as jm
from tests.models import LINE, inspected_yearly, pbc_model, rich_pbc, start_stop

BASELINES = ("weibull", "piecewise", "spline", "cox")
ASSOCIATIONS = (
    "value(bili)",
    "slope(bili)",
    "area(bili)",
    "average(bili)",
    "effects(bili)",
    "value(bili, lag=1) + slope(bili, lag=0.5)",
    "area(bili, lag=1)",
    "value(bili) + value(bili):trt",
    "value(bili) + value(bili):log(year + 1)",
)
SPLINE = "log(bili) ~ ns(year, 2) * sex + (ns(year, 2) | id)"
CURVE = jm.Curve(
    "log(bili) ~ a + b * (1 - exp(-exp(c) * year))", {"a": "age + (1 | id)", "b": "1 + (1 | id)", "c": "1"}
)
LATE = "Surv(entry, years, death)"
CAUSES = {cause: f'Surv(years, status == "{cause}") ~ age + value(bili)' for cause in ("death", "transplant")}
INTERVALS = 'Surv(lo, hi, type = "interval2")'


def _event(formula, markers=LINE, **options):
    return jm.JointModel(markers, formula, time="year", **options)


def _second(formula, **options):
    marker = jm.Marker(formula, **options)
    return pbc_model(f"value(bili) + value({marker.name})", [LINE, marker])


MODELS = {
    **{f"{b}, {a}": pbc_model(a, baseline=b) for b, a in itertools.product(BASELINES, ASSOCIATIONS)},
    **{
        f"{effects} effects, {errors} errors": pbc_model("value(bili) + slope(bili)", effects=effects, errors=errors)
        for effects, errors in [
            ("normal", "t"),
            ("t", "normal"),
            ("t", "t"),
            ("t(4)", "t(3)"),
            ("normal", "subject-t"),
            ("t", "subject-t(5)"),
        ]
    },
    **{
        f"{b}, strata and start-stop rows": _event(
            "Surv(entry, years, death) ~ exposed + strata(site) + value(bili)",
            baseline=b,
            errors="t",
            entry="conditional" if b == "cox" else "marginal",
        )
        for b in BASELINES
    },
    "late entry, t effects": _event(f"{LATE} ~ age + value(bili) + slope(bili)", effects="t"),
    "late entry, spline association": _event(f"{LATE} ~ ns(value(bili), 2) + change(bili, window = 1)"),
    "late entry, curve": _event(f"{LATE} ~ a + value(bili)", CURVE),
    "late entry, changing covariate, two causes": _event(
        {cause: formula.replace("Surv(", "Surv(entry, ") for cause, formula in CAUSES.items()},
        "log(bili) ~ year + dose + (1 | id)",
    ),
    **{f"{b}, murawska priors": pbc_model("effects(bili)", baseline=b, priors="murawska") for b in BASELINES},
    "centres": pbc_model("value(bili) + area(bili) + (1 | site)", f"{LINE} + (1 | site)"),
    "centres, Cox, t": pbc_model("value(bili) + (1 | site)", f"{LINE} + (1 | site)", baseline="cox", errors="t"),
    "ridge": pbc_model("value(bili) + slope(bili) + value(bili):trt", priors={"associations": "ridge(1)"}),
    "asar priors": pbc_model(priors="asar", effects="t", errors="t"),
    "own priors": pbc_model(
        errors="t",
        priors={
            "event.trt": "uniform(-1, 2)",
            "event.value(bili)": "gamma(2, 1)",
            "bili.df": "exponential(0.1)",
            "sd": "lognormal(-1, 1)",
            "cor": "normal(0.2, 0.5)",
            "bili.Intercept": "student_t(4, 1, 2)",
            "bili.sigma": "inv_gamma(3, 1)",
        },
    ),
    "spline trajectory": pbc_model(
        "value(bili) + slope(bili) + area(bili)", SPLINE, errors="t", priors={"cor": "lkj(3)"}
    ),
    "three effects, Gaussian": pbc_model("slope(bili)", SPLINE, priors={"covariance": "inv_wishart(5, 0.5)"}),
    "intercept only": _event("Surv(years, death) ~ 1", "log(bili) ~ 1 + (1 | id)"),
    "slope without intercept": pbc_model(markers="log(bili) ~ year + (0 + year | id)", effects="t"),
    "no fixed effects": pbc_model(markers="log(bili) ~ 0 + (year | id)"),
    "uncorrelated effects": pbc_model(markers="log(bili) ~ year + (year || id)", effects="t"),
    "changing covariate": pbc_model(
        "value(bili) + average(bili)", "log(bili) ~ year + dose + pmax(year - switch, 0) + (1 | id)"
    ),
    "curve": pbc_model("value(bili) + slope(bili) + area(bili) + a:trt", CURVE, effects="t", errors="t"),
    "curve, Cox": pbc_model("a + slope(bili)", CURVE, baseline="cox"),
    "second Gaussian marker": _second("albumin ~ year + sex + (1 | id)"),
    "bernoulli": _second("hepato ~ year + (1 | id)", family="bernoulli"),
    "binomial": _second("passed ~ year + (1 | id)", family="binomial", trials="tried"),
    "poisson": _second("spots ~ year + (1 | id)", family="poisson"),
    "negative binomial": _second("spots ~ year + (year | id)", family="negative-binomial"),
    "offsets, Cox": pbc_model(
        "value(spots) + offset(pmax(year - switch, 0) / 5)",
        jm.Marker("spots ~ year + offset(log(tried)) + (1 | id)", family="poisson"),
        baseline="cox",
    ),
    "functions": pbc_model("exp(value(bili) / 2):trt + ns(value(bili), 2) + I(area(bili, window = 2) / 10 - 1)"),
    "intervals": _event(f"{INTERVALS} ~ age + strata(site) + value(bili)", baseline="piecewise"),
    "variability": pbc_model("value(bili) + variability(bili)", jm.Marker(LINE, sigma="sex + (1 | id)")),
    "gamma": _second("albumin ~ year + (year | id)", family="gamma"),
    "beta": _second("I(albumin / 10) ~ year + (1 | id)", family="beta"),
    "ordinal": _second("stage ~ year + (1 | id)", family="ordinal"),
    "censored": _second("albumin ~ year + (1 | id)", lower_limit=2.8, upper_limit=3.9),
    "censored t": _second("log(ast) ~ year + (1 | id)", family="t", lower_limit=80),
    "marker without effects": pbc_model(markers=[LINE, "albumin ~ year"]),
    "curve and line, independent": pbc_model(
        "slope(bili) + value(albumin)", ["albumin ~ year + (year | id)", CURVE], independent_markers=True
    ),
    "competing risks": _event(CAUSES, effects="t"),
    "competing risks, two baselines": _event(CAUSES, baseline={"death": "cox", "transplant": "piecewise"}),
}
# Further branches of the Stan program, for which only the log density is checked.
BRANCHES = {
    "left censoring, an offset": _event(
        'Surv(years, death, type = "left") ~ ns(value(spots), 2)',
        jm.Marker("spots ~ year + offset(log(tried)) + (1 | id)", family="negative-binomial"),
    ),
    "functions, two causes, Cox": _event(
        {cause: f"{formula} + bs(slope(bili), degree = 2):trt" for cause, formula in CAUSES.items()}, baseline="cox"
    ),
    "functions of a curve": pbc_model("poly(a, 2) + ns(tanh(value(bili)), 2) + change(bili, window = 1)", CURVE),
    "variability, t effects": pbc_model(markers=jm.Marker(LINE, sigma="1 + (1 | id)"), effects="t"),
    "two effects of sigma, centres": pbc_model(
        "poly(value(bili), 2) + (1 | site)", jm.Marker(f"{LINE} + (1 | site)", sigma="(trt | id)")
    ),
    "variability of two markers, t errors, limits": pbc_model(
        "scale(variability(albumin)) + value(bili)",
        [
            jm.Marker("log(bili) ~ (1 | id)", family="t", sigma="year"),
            jm.Marker("albumin ~ (1 | id)", lower_limit=2.8, sigma="~ year + (1 | id)"),
        ],
        independent_markers=True,
    ),
}


def tables_for(model, count):
    visits, subjects = rich_pbc(count)
    subjects = inspected_yearly(subjects)
    return visits, start_stop(subjects) if model.causes[0].entry else subjects
