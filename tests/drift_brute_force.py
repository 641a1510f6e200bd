"""The drift model written out again: dense covariances on a fine grid of times, and plain Monte Carlo."""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

STEP = 0.04


def walk_covariance(p, marker, times, knots=None):
    """Of the walk itself, or with `knots` of the broken line through its values there."""
    if knots is not None:
        lines = np.array([np.interp(times, knots, unit) for unit in np.eye(len(knots))])
        return lines.T @ walk_covariance(p, marker, np.array(knots)) @ lines
    reach, apart, total = p[f"{marker}.drift_range"], abs(times - times[:, None]), times + times[:, None]
    return p[f"{marker}.drift"] ** 2 * reach / 2 * (np.exp(-apart / reach) - np.exp(-total / reach))


def line_covariance(p, times):
    sd, rho = np.array([p["sd(y.Intercept)"], p["sd(y.t)"]]), p["cor(y.Intercept, y.t)"]
    design = np.column_stack([np.ones(len(times)), times]) * sd
    return design @ [[1, rho], [rho, 1]] @ design.T


def error_covariance(p, times):
    share = p.get("y.transient_share", 0)
    shared = share * np.exp(-abs(times - times[:, None]) / p.get("y.transient_range", 1))
    return p["y.sigma"] ** 2 * (shared + (1 - share) * np.eye(len(times)))


def gaussian(rng, covariance, count):
    values, vectors = np.linalg.eigh(covariance)
    kept = values > 1e-12
    return rng.standard_normal((count, kept.sum())) @ (vectors[:, kept] * np.sqrt(values[kept])).T


@dataclass
class Courses:
    """Weighted courses of the marker y, given its values. `grid` has the midpoints of steps up to `end`."""

    p: dict
    time: np.ndarray
    y: np.ndarray
    end: float
    knots: tuple | None = None
    log_likelihood: object = None  # of the courses at the visits. Without it the model is Gaussian
    later: tuple = ()  # further times to follow
    count: int = 40_000

    def __post_init__(self):
        p, rng, seen = self.p, np.random.default_rng(1), slice(len(self.time))
        self.grid = np.arange(STEP / 2, self.end, STEP)
        times = np.r_[self.time, self.later, self.grid]
        mean = p["y.Intercept"] + p["y.t"] * times
        line, walk = line_covariance(p, times), walk_covariance(p, "y", times, self.knots)
        if self.log_likelihood:
            df = p.get("effects.df")
            scale = np.sqrt(df / rng.chisquare(df, (self.count, 1))) if df else 1
            values = mean + scale * gaussian(rng, line, self.count) + gaussian(rng, walk, self.count)
            self.log_weight = self.log_likelihood(values[:, seen])
        else:
            both = line + walk
            observed = both[seen, seen] + error_covariance(p, self.time)
            gain = np.linalg.solve(observed, both[seen]).T
            values = mean + gain @ (self.y - mean[seen]) + gaussian(rng, both - gain @ both[seen], self.count)
            self.log_weight = np.full(self.count, stats.multivariate_normal(mean[seen], observed).logpdf(self.y))
        self.at_visits, self.at_later, self.values = np.split(values, np.cumsum([len(self.time), len(self.later)]), 1)

    def steps(self, cause="event", baseline="baseline", link="value(y)"):
        """The cumulative hazard over each step."""
        p, edges = self.p, np.r_[self.grid - STEP / 2, self.grid[-1] + STEP / 2]
        signal = self.values if link == "value(y)" else STEP * (self.values.cumsum(axis=1) - self.values / 2)
        base = np.exp(p[f"{baseline}.log_rate"]) * np.diff(edges.clip(0) ** p[f"{baseline}.shape"])
        return base * np.exp(np.minimum(p[f"{cause}.{link}"] * signal, 300))

    def weights(self, steps, landmark, entry=0):
        return special.softmax(self.log_weight - steps[:, (self.grid > entry) & (self.grid < landmark)].sum(axis=1))

    def risks(self, steps, landmark, own=None):
        """From the landmark to the end, of any cause or of the one with the steps `own`."""
        window = steps[:, self.grid > landmark]
        failing = np.exp(window - window.cumsum(axis=1)) * -np.expm1(-window)
        return (failing if own is None else failing * own[:, self.grid > landmark] / window).sum(axis=1)


def average(weights, values):
    """With its Monte Carlo error."""
    mean = weights @ values
    return mean, np.sqrt(weights**2 @ (values - mean) ** 2)


def quantiles(weights, values, levels=(0.025, 0.975)):
    return np.quantile(values, levels, weights=weights, method="inverted_cdf")
