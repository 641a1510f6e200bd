"""The markers' terms of the marginal likelihood."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from jmstan.inference.laplace.scores import Cloud, Scores, cross, loadings_of
from jmstan.model.likelihood import MarkerTerm
from jmstan.model.signals import LinearSignal, Signal
from jmstan.model.transient import Correlation
from jmstan.support.arrays import Array, Parameters, stack


def enters_by_sums(term: MarkerTerm) -> bool:
    is_plain = not term.log_sigma and not term.data.censoring.any()
    return term.family.is_gaussian and isinstance(term.signal, LinearSignal) and is_plain


def signals_of(terms: Sequence[MarkerTerm]) -> list[Signal]:
    """In the pilot's order: each trajectory, and then each log sigma that has a formula."""
    return [*(term.signal for term in terms), *(term.log_sigma for term in terms if term.log_sigma)]


@dataclass(frozen=True)
class SummedMarker:
    """A Gaussian linear marker, whose errors are [Z X e] v with v = (-b, origin - alpha, 1). Visits cost nothing."""

    term: MarkerTerm  # with its visits only if it has a transient, whose parameters change the sums
    effects: Array  # their places
    origin: Array
    visits: Array
    sums: Array  # (subjects, columns, columns)
    log_scale: Array

    @classmethod
    def of(cls, term: MarkerTerm, size: int, origin: Parameters) -> SummedMarker:
        assert isinstance(term.signal, LinearSignal)
        alpha, visits = stack(origin, term.signal.coefficients)[:, 0], np.bincount(term.data.subject, minlength=size)
        kept = term if term.transient else term.subset(np.empty(0, int))
        return cls(kept, loadings_of(term.signal)[1], alpha, visits, *_sums(term, size, alpha, origin))

    def at(self, parameters: Parameters) -> SummedMarker:
        if not self.term.transient:
            return self
        sums, log_scale = _sums(self.term, len(self.visits), self.origin, parameters)
        return replace(self, sums=sums, log_scale=log_scale)

    def quadratic(self, parameters: Parameters) -> tuple[Array, Array, Array]:
        """The log likelihood is -b'Pb / 2 + h'b + c. Gives P, h and c."""
        width, sigma = len(self.effects), self.term.family.get("sigma", parameters)
        rest = self._rest(parameters)
        products = self.sums[:, :, width:] @ (rest / sigma**2)
        constant = -0.5 * products[:, width:] @ rest - self.visits * np.log(sigma * np.sqrt(2 * np.pi)) - self.log_scale
        return self.sums[:, :width, :width] / sigma**2, products[:, :width], constant

    def add_scores(self, scores: Scores, parameters: Parameters, mean: Array, covariance: Array) -> None:
        """From the first two moments of all effects."""
        width, family = len(self.effects), self.term.family
        sigma, own = family.get("sigma", parameters), covariance[:, self.effects[:, None], self.effects]
        v = np.empty(self.sums.shape[:2])
        v[:, :width], v[:, width:] = -mean[:, self.effects], self._rest(parameters)

        def squares(sums: Array) -> tuple[Array, Array]:
            products = np.einsum("nij,nj->ni", sums, v) / sigma**2
            spread = np.einsum("nij,nij->n", sums[:, :width, :width], own) / sigma**2
            return products, np.einsum("ni,ni->n", products, v) + spread

        def expected(moved: Parameters) -> Array:
            there = self.at(moved)
            return -0.5 * squares(there.sums)[1] - there.log_scale

        products, total = squares(self.sums)
        names = [*self.term.signal.coefficients, family.parameters["sigma"]]
        scores.add(names, np.column_stack([products[:, width:-1], (total - self.visits) / sigma]))
        if transient := self.term.transient:
            names = [transient.share_name, transient.range_name]
            scores.add_differences(names, parameters, expected, -0.5 * total - self.log_scale)

    def _rest(self, parameters: Parameters) -> Array:
        return np.append(self.origin - stack(parameters, self.term.signal.coefficients)[:, 0], 1)


def _sums(term: MarkerTerm, size: int, origin: Array, parameters: Parameters) -> tuple[Array, Array]:
    signal, subject = term.signal, term.data.subject
    log_scale: Array = np.zeros(size)
    assert isinstance(signal, LinearSignal)
    columns = np.column_stack([loadings_of(signal)[0], signal.fixed, term.data.response - signal.fixed @ origin])
    if (transient := term.transient) and len(subject):
        share, reach = (parameters[name][0] for name in (transient.share_name, transient.range_name))
        correlation = Correlation(subject, term.time, share, reach)
        columns, log_scale = correlation.whiten(columns), np.bincount(subject, correlation.log_scale, size)
    return cross(subject, columns, columns, size), log_scale


def log_likelihood(term: MarkerTerm, parameters: Parameters, effects: Array) -> Array:
    """(subjects, nodes) for any other marker. A node at which a curve is undefined gets no weight."""
    return np.fmax(term.log_likelihood(parameters, effects[..., None])[..., 0], -1e300)


def add_scores(term: MarkerTerm, scores: Scores, parameters: Parameters, cloud: Cloud, here: Array) -> None:
    """`here` is its `log_likelihood`."""
    family, data, count = term.family, term.data, cloud.weights.shape[1]
    mean = term.signal.evaluate(parameters, cloud.effects[..., None])
    weights = cloud.weights[data.subject]
    if not weights.all():
        mean[weights == 0] = 0
    # To the family, each node of a subject is a subject of its own.
    each = data.take(np.arange(len(mean)).repeat(count), (data.subject[:, None] * count + np.arange(count)).ravel())
    given = term.given(parameters, cloud.effects[..., None])
    flat = {**parameters, **{name: given[name].ravel() for name in given.keys() - parameters.keys()}}
    residual, information = (x.reshape(weights.shape) for x in family.working(each, mean.ravel(), flat))
    information = information * weights
    scores.add_signal(term.signal, parameters, cloud.effects, information * residual, information)
    if term.log_sigma:
        by_visit = replace(term, data=each).sigma_scores(mean.ravel(), flat)
        slope, information = (x.reshape(weights.shape) * weights for x in by_visit)
        scores.add_signal(term.log_sigma, parameters, cloud.effects, slope, information)

    def expected(moved: Parameters) -> Array:
        return cloud.mean(family.log_likelihood(data, mean, moved, scores.size)[..., 0])

    scores.add_differences(family.parameters.values(), given, expected, cloud.mean(here))
