"""The linear joint model written out again, with SciPy's densities, grids and adaptive integration."""

import numpy as np
from scipy import integrate, stats


def weibull_cumulative(p, level, slope, offset, time):
    """The cumulative hazard under value and slope, from the confluent hypergeometric closed form."""
    from scipy.special import hyp1f1

    shape, value = p["baseline.shape"], p["event.value(bili)"]
    steady = p["baseline.log_rate"] + offset + value * level + p.get("event.slope(bili)", 0) * slope
    growth = np.clip(value * slope * time, -600, 600)
    return np.exp(np.minimum(steady, 50)) * time**shape * hyp1f1(shape, shape + 1, growth)


def grid(p, centre, width, points=301):
    """Trajectories' levels and slopes, dense near `centre` and reaching far into the tails, with cell areas."""
    steps = np.linspace(-1, 1, points)
    reach = np.arcsinh(30 * np.array([p["sd(bili.Intercept)"], p["sd(bili.year)"]]) / width)
    axes = [c + w * np.sinh(r * steps) for c, w, r in zip(centre, width, reach, strict=True)]
    return *np.meshgrid(*axes, indexing="ij"), np.outer(*map(np.gradient, axes))


def log_markers_and_effects(p, time, y, level, slope):
    sd, rho = np.array([p["sd(bili.Intercept)"], p["sd(bili.year)"]]), p["cor(bili.Intercept, bili.year)"]
    mean, scale = [p["bili.Intercept"], p["bili.year"]], np.outer(sd, sd) * [[1, rho], [rho, 1]]
    distribution = (
        stats.multivariate_t(mean, scale, p["effects.df"])
        if "effects.df" in p
        else stats.multivariate_normal(mean, scale)
    )
    errors = stats.t(p["bili.df"], scale=p["bili.sigma"]) if "bili.df" in p else stats.norm(scale=p["bili.sigma"])
    return distribution.logpdf(np.dstack([level, slope])) + sum(
        errors.logpdf(v - level - slope * t) for t, v in zip(time, y, strict=True)
    )


def conditional(p, time, y, offset, landmark, centre=(0.5, 0.2), width=(1, 0.2), points=301):
    """Levels, slopes and their probabilities given the history and survival to the landmark."""
    level, slope, area = grid(p, centre, np.array(width), points)
    log_weight = log_markers_and_effects(p, time, y, level, slope) - weibull_cumulative(
        p, level, slope, offset, landmark
    )
    weight = area * np.exp(log_weight - log_weight.max())
    return level, slope, weight / weight.sum()


def risks(p, level, slope, offset, landmark, horizon):
    ends = [weibull_cumulative(p, level, slope, offset, time) for time in (landmark, landmark + horizon)]
    return -np.expm1(ends[0] - ends[1])


def integral(function, start, stop, breaks=()):
    inside = sorted({point for point in breaks if start < point < stop})
    return integrate.quad(function, start, stop, points=inside or None, limit=200, epsabs=1e-11, epsrel=1e-10)[0]


def draw_of(fit, number=None):
    """One draw of the parameters as numbers, or their means."""
    return {name: x.mean(axis=0) if number is None else x[number] for name, x in fit.draws.flat.items()}


def offset_of(p, subject):
    return p["event.trt"] * subject.trt.item() + p["event.age"] * subject.age.item()
