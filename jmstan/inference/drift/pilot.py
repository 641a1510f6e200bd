"""A rough fit of one drifting marker alone: the mode of its working model's marginal posterior."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy import optimize, special

from jmstan.components.parameter import Parameter
from jmstan.inference.drift.sums import Sums, WorkingModel
from jmstan.model.drift import Drift
from jmstan.model.likelihood import Likelihood, MarkerTerm
from jmstan.support.arrays import Array, Parameters, spread, stack

MOST_SUBJECTS = 1000  # on whom the parameters are estimated
# For a marker that is not Gaussian: rounds until omega changes by this share, and updates of the stand-in in each.
ROUNDS, SETTLED, UPDATES = 12, 0.02, 4
POINTS = 9
STRIDE = 0.7  # the most that a log parameter moves in a round, as a discrete marker's stand-in holds only nearby
STEPS = 40
LOG_SD = 1.0  # of a lognormal prior around each start, which keeps the mode off the bounds
DIFFERENCE = 3e-3


@dataclass(frozen=True)
class DriftPilot:
    drift: Drift
    model: WorkingModel
    parameters: dict[str, Array]
    prior: Array  # the precision of a subject's effects and path
    means: Array  # (subjects, effects and path)
    roots: Array  # of their covariances
    doubt: Array  # the SDs of the transient's share and log range

    def draws(self, count: int) -> Array:
        """(subjects, effects and path, draws). They only probe sums, so a fixed seed serves."""
        noise = np.random.default_rng(0).standard_normal((*self.means.shape, count))
        return self.means[:, :, None] + self.roots @ noise


def run_drift_pilot(
    likelihood: Likelihood, number: int, drift: Drift, rows: Mapping[str, Parameter], start: Parameters, effects: Array
) -> DriftPilot:
    """From the parameters and ordinary effects of a fit without drift. `number` is the marker's."""
    term, parameters = likelihood.markers[number], dict(start)
    means = np.hstack([effects[:, term.signal.effects], np.zeros((likelihood.size, len(drift)))])
    some, variance = spread(likelihood.size, MOST_SUBJECTS), np.zeros(len(term.time))
    is_exact = term.family.is_gaussian and not term.data.censoring.any()
    model = _linearised(term, parameters, means, variance)
    for done in range(1 if is_exact else ROUNDS):
        kept, before = np.isin(term.data.subject, some), parameters[drift.name].item()
        part = WorkingModel(term.subset(some), len(some), model.alpha, model.residual[kept], model.weight[kept])
        marginal = _Marginal(likelihood, drift, part, rows, lru_cache(4)(part.sums))
        parameters = marginal.mode(parameters, np.inf if term.family.is_additive else STRIDE * bool(done))
        prior, tau = marginal.prior(parameters), marginal.tau(parameters)
        for _ in range(1 if is_exact else UPDATES):
            sums = model.sums(*marginal.correlation(parameters))
            covariance = np.linalg.inv(tau * sums.own + prior)
            response = covariance @ (tau * sums.scores)
            change = _best_change(tau * (sums.pooled - np.tensordot(sums.scores, response, ((0, 1), (0, 1)))))
            parameters |= dict(zip(term.signal.coefficients, (model.alpha + change)[:, None], strict=True))
            means, roots = response @ np.r_[1, -change], np.linalg.cholesky(covariance)
            if not is_exact:
                variance = ((model.by_subject @ roots.reshape(-1, len(prior))) ** 2).sum(axis=1)
            model = _halfway(model, _linearised(term, parameters, means, variance))
        if done and abs(parameters[drift.name].item() / before - 1) < SETTLED:
            break
    return DriftPilot(drift, model, parameters, prior, means, roots, marginal.doubt(parameters))


def _linearised(term: MarkerTerm, parameters: Parameters, effects: Array, variance: Array) -> WorkingModel:
    """With each visit's score and information averaged over its trajectory's `variance`, as in a variational fit.

    Taken at the mean alone, a long run of equal binary values would have neither, and the fit would run off.
    """
    alpha, family = stack(parameters, term.signal.coefficients)[:, 0], term.family
    model = WorkingModel(term, len(effects), alpha, np.zeros(len(term.time)), np.ones(len(term.time)))
    own = model.by_subject @ effects.ravel()
    mean = model.signal.fixed @ alpha + own
    if family.is_additive:
        residual, weight = family.working(term.data, mean, parameters, variance)
        return replace(model, residual=residual + own, weight=weight * family.get("sigma", parameters) ** 2)
    scores, masses = special.roots_hermitenorm(POINTS)
    residuals, weights = np.stack(
        [family.working(term.data, mean + z * np.sqrt(variance), parameters) for z in scores], 1
    )
    weight = masses @ weights
    return replace(model, residual=masses @ (residuals * weights) / weight + own, weight=weight / masses.sum())


def _halfway(old: WorkingModel, new: WorkingModel) -> WorkingModel:
    """Between two stand-ins for the same visits. Whole steps overshoot where the information is small."""
    moved, weight = old.residual + old.signal.fixed @ (old.alpha - new.alpha), old.weight + new.weight
    return replace(new, residual=(old.weight * moved + new.weight * new.residual) / weight, weight=weight / 2)


def _best_change(products: Array) -> Array:
    """Of the coefficients, from the products of [e, X]."""
    # Centres' columns add up to the intercept, and a new centre's is empty.
    scale = np.sqrt(abs(np.diag(products)[1:])) + 1e-150
    return np.linalg.lstsq(products[1:, 1:] / np.outer(scale, scale), products[1:, 0] / scale, 1e-10)[0] / scale


@dataclass(frozen=True)
class _Marginal:
    """The working model with its effects, paths and coefficients integrated out. Correlations keep their values."""

    likelihood: Likelihood
    drift: Drift
    model: WorkingModel
    rows: Mapping[str, Parameter]
    sums: Callable[..., Sums]

    @property
    def names(self) -> list[str]:
        """What it estimates. The transient's come last."""
        drift, term = self.drift, self.model.term
        names = [*self.likelihood.distribution.sd_names[term.signal.effects], drift.name, drift.range_name]
        names += [term.family.parameters["sigma"]] if term.family.is_additive else []
        names += [drift.transient.share_name, drift.transient.range_name] if drift.transient else []
        return [name for name in names if name in self.rows]

    def tau(self, parameters: Parameters) -> float:
        family = self.model.term.family
        return float(family.get("sigma", parameters)[0] ** -2) if family.is_additive else 1.0

    def correlation(self, parameters: Parameters) -> tuple[float, ...]:
        return tuple(float(parameters[name][0]) for name in self.names[-2:]) if self.drift.transient else ()

    def prior(self, parameters: Parameters) -> Array:
        at = self.model.signal.effects
        count = at.stop - at.start
        prior = np.zeros((count + len(self.drift),) * 2)
        prior[:count, :count] = np.linalg.inv(self.likelihood.distribution.covariance(parameters)[0, at, at])
        prior[count:, count:] = self.drift.precision(parameters)[0]
        return prior

    def log_likelihood(self, parameters: Parameters) -> float:
        sums, tau, prior = self.sums(*self.correlation(parameters)), self.tau(parameters), self.prior(parameters)
        # Bordering the precision with the scores makes one Cholesky factor solve for them too.
        width, scale = len(prior), np.sqrt(np.diag(sums.pooled) * tau) + 1e-150
        bordered = np.zeros((self.model.size, width + len(scale), width + len(scale)))
        bordered[:, :width, :width] = tau * sums.own + prior
        bordered[:, width:, :width] = tau * sums.scores.mT / scale[:, None]
        bordered[:, width:, width:] = 2 * len(scale) * np.eye(len(scale))
        root = np.linalg.cholesky(bordered)
        solved = root[:, width:, :width] * scale[:, None]
        products = tau * sums.pooled - np.tensordot(solved, solved, ((0, 2), (0, 2)))
        squares = products[0, 0] - products[0, 1:] @ _best_change(products)
        log_determinant = self.model.size * np.linalg.slogdet(prior)[1] + len(self.model.residual) * np.log(tau)
        log_roots = np.log(np.diagonal(root, axis1=1, axis2=2)[:, :width]).sum()
        return float((log_determinant - squares) / 2 - log_roots - sums.log_scale)

    def mode(self, start: Parameters, stride: float) -> dict[str, Array]:
        """Within `stride` of the start, on the log scale."""
        rows = [self.rows[name] for name in self.names]
        centre = np.log([np.clip(row.start, row.lower, row.upper) for row in rows])

        def at(x: Array) -> dict[str, Array]:
            return dict(start) | dict(zip(self.names, np.exp(x)[:, None], strict=True))

        def loss(x: Array) -> float:
            return float(((x - centre) ** 2).sum() / (2 * LOG_SD**2)) - self.log_likelihood(at(x))

        # Far from the starts the precision can be singular to round-off.
        lower, upper = np.log(
            np.clip(np.exp(np.add.outer([-7, 4], centre)), *np.transpose([[r.lower, r.upper] for r in rows]))
        )
        first = np.clip(np.log(stack(start, self.names)[:, 0]), lower, upper)
        lower, upper = np.maximum(lower, first - stride), np.minimum(upper, first + stride)
        if not stride:
            return at(first)
        # Some are known a hundred times better than others, so each moves in units of its own curvature.
        height, steps = loss(first), np.eye(len(first)) * DIFFERENCE
        unit = np.sqrt(
            1 + abs(np.array([loss(first + s) + loss(first - s) - 2 * height for s in steps])) / DIFFERENCE**2
        )
        found = optimize.minimize(
            lambda x: loss(x / unit),
            first * unit,
            method="L-BFGS-B",
            bounds=optimize.Bounds(lower * unit, upper * unit),
            options={"maxiter": STEPS, "eps": 1e-3, "gtol": 0.1, "ftol": 0},
        )
        return at(np.clip(found.x / unit, lower + 1e-9, upper - 1e-9))

    def doubt(self, mode: Parameters) -> Array:
        """By the likelihood's curvature, with the other parameters free to follow; infinite where it is flat."""
        if not self.drift.transient:
            return np.empty(0)
        values, size = stack(mode, self.names)[:, 0], len(self.names)

        def height(move: Array) -> float:
            moved = values * np.exp(move)
            moved[-2] = values[-2] + move[-2]
            return self.log_likelihood(dict(mode) | dict(zip(self.names, moved[:, None], strict=True)))

        steps, centre = np.eye(size) * DIFFERENCE, height(np.zeros(size))
        hessian = np.zeros((size, size))
        along = [height(step) + height(-step) - 2 * centre for step in steps]
        for i in range(size):
            for sign in (1, -1):
                hessian[i, :i] += [height(sign * (steps[i] + steps[j])) - centre for j in range(i)]
        hessian = np.tril(hessian - np.add.outer(along, along), -1) / 2
        precision = np.eye(size) / LOG_SD**2 - (hessian + hessian.T + np.diag(along)) / DIFFERENCE**2
        is_peak = np.linalg.eigvalsh(precision)[0] > 0
        return np.sqrt(np.diag(np.linalg.inv(precision))[-2:]) if is_peak else np.full(2, np.inf)
