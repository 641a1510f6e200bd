"""Refuse, before any sampling, a marker's model that its visits cannot identify.

A prior that the user gives by name can stand in for what the visits lack, and so overrules each refusal.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from jmstan.components.parameter import DF_RANGE
from jmstan.data.cohort import Cohort
from jmstan.formula.syntax import names_in
from jmstan.inference.pilot import Pilot
from jmstan.model.frozen import FrozenModel
from jmstan.model.likelihood import Likelihood, MarkerTerm
from jmstan.model.modes import find_modes
from jmstan.model.trajectory import Trajectory
from jmstan.spec.markers import Curve
from jmstan.support.arrays import Array, Parameters, cross_by, sum_by
from jmstan.support.errors import InputError, listing

SINGULAR = 1e-11  # an eigenvalue of a matrix of cosines that is zero but for round-off
EXACT = 1e-6  # residuals this small, in SDs of the marker, are round-off
CHANCE = 1e-6  # the probability below which counts that never change are no accident


def check_identified(
    frozen: FrozenModel, cohort: Cohort, markers: Likelihood, start: Parameters, pilot: Pilot, given: Collection[str]
) -> None:
    """`start` is the fit to all subjects together, and `given` the parameters that have the user's own prior."""
    for trajectory, term, visits in zip(frozen.trajectories, markers.markers, cohort.markers, strict=True):
        _, fixed, random = term.signal.linearise(start, 0 * pilot.effects)
        marker = _Marker(frozen, trajectory, term, visits.time, random, len(cohort), given)
        marker.check_curve(fixed)
        if trajectory.effect_names:
            marker.check_changes()
            marker.check_visits()
            marker.check_covariance()
        marker.check_noise(markers, pilot)


@dataclass(frozen=True)
class _Marker:
    frozen: FrozenModel
    trajectory: Trajectory
    term: MarkerTerm
    time: Array
    random: Array  # each visit's derivatives by the effects
    subjects: int
    given: Collection[str]

    @property
    def name(self) -> str:
        return self.trajectory.marker.name

    @property
    def sds(self) -> Sequence[str]:
        return self.frozen.effects.sd_names[self.trajectory.effects]

    @property
    def noise(self) -> list[str]:
        """The parameter for the scatter of the visits, if the family has one."""
        if self.trajectory.log_sigma:
            return list(self.trajectory.log_sigma.coefficients[:1])
        return [name for role, name in self.term.family.parameters.items() if role != "df"]

    @cached_property
    def visits(self) -> Array:
        return np.bincount(self.term.data.subject, minlength=self.subjects)

    @cached_property
    def spare(self) -> Array:
        """By subject: the visits that are left over once its effects are fitted."""
        return self.visits - _within(self.term.data.subject, self.random, self.subjects)[1]

    def refuse(self, cause: str, remedy: str, names: Sequence[str]) -> None:
        """Unless one of the named parameters has its own prior."""
        if not any(name in self.given for name in names):
            raise InputError(
                f"{cause}. {remedy}. To fit it anyway, give {listing(names[:1])} an informative prior of your own, "
                f'with priors={{"{names[0]}": ...}}.'
            )

    def check_curve(self, fixed: Array) -> None:
        if not isinstance(self.trajectory.marker, Curve):
            return
        is_open = np.array([name not in self.given for name in self.trajectory.coefficients], bool)
        columns = fixed[:, is_open] / (np.linalg.norm(fixed[:, is_open], axis=0) + 1e-300)
        # Singular values, as uncentred covariates would make the squares too small to judge.
        _, sizes, axes = np.linalg.svd(np.linalg.qr(columns, mode="r"))
        if names := _involved(axes[(sizes > SINGULAR).sum() :].T, np.array(self.trajectory.coefficients)[is_open]):
            self.refuse(
                f"At the {len(np.unique(self.time))} distinct times of the visits, the curve of {self.name} is the "
                f"same for many values of {listing(names)}",
                "Use a curve with fewer parameters, or replace one by a number",
                names,
            )

    def check_changes(self) -> None:
        data, family = self.term.data, self.term.family
        is_seen = data.censoring == 0
        by_subject = pd.Series(data.response[is_seen]).groupby(data.subject[is_seen])
        repeats, is_flat = by_subject.size().to_numpy() - 1, (by_subject.max() == by_subject.min()).to_numpy()
        same, others = repeats[is_flat].sum(), repeats[~is_flat].sum()
        if family.is_additive:
            # Heavy tails can pass off a few changes as outliers, and then sigma falls to zero just the same.
            df = family.fixed_df or DF_RANGE[0]
            spare = self.spare[by_subject.size().index]
            is_hopeless = spare[is_flat].sum() > df * spare[~is_flat].sum() if family.heavy_tailed else False
            is_hopeless |= bool(same and not others and is_seen.all())
        else:
            commonest = np.unique(data.response, return_counts=True)[1].max() / len(data.response)
            is_hopeless = not others and commonest**same < CHANCE
        if is_hopeless:
            self.refuse(
                f"{self.name} is constant within {f'{is_flat[repeats > 0].mean():.0%} of the ' if others else ''}"
                "subjects who have several visits, so the visits show no error of measurement",
                "Remove values that were carried forward, or use it as a covariate in the event formula",
                self.noise if family.is_additive else self.sds,
            )

    def check_visits(self) -> None:
        data, family = self.term.data, self.term.family
        # A count shows its own noise, which one yes or no does not.
        is_binary = not family.parameters and data.response.max() <= 1 and data.trials.max() <= 1
        if not self.spare.any() and (self.noise or is_binary):
            most = self.visits.max()
            self.refuse(
                f"No subject has more than {'one visit' if most == 1 else f'{most} visits'} with {self.name}, which "
                f"its effects ({listing(self.trajectory.effect_names)}) fit exactly, so differences between subjects "
                "cannot be told from errors of measurement",
                "Use it as a covariate in the event formula" if most == 1 else "Remove an effect",
                self.noise or self.sds,
            )
        if isinstance(self.trajectory.marker, Curve):
            timed = list(self.sds[1:])
        else:
            columns = [column for design in self.trajectory.parts[0].random for column in design.columns]
            uses = [names_in(*(atom.factor for atom in column)) for column in columns]
            timed = [sd for sd, names in zip(self.sds, uses, strict=True) if self.trajectory.time in names]
        has_two_times = np.diff(self.time)[np.diff(data.subject) == 0].any()
        if timed and len(self.sds) > 1 and not has_two_times:
            self.refuse(
                f"No subject has {self.name} measured at two different times, so the visits cannot show how subjects "
                f"differ in their course ({listing(timed)})",
                "Keep one effect, for the level",
                timed,
            )

    def check_covariance(self) -> None:
        """The covariance of a subject's values, Z Sigma Z' + sigma^2 I, must change with every SD and correlation."""
        at, width = self.trajectory.effects, len(self.sds)
        places = {name: (j, j) for j, name in enumerate(self.sds)} | {
            name: (row - at.start, column - at.start)
            for name, (row, column) in self.frozen.effects.pairs.items()
            if at.start <= column and row < at.stop
        }
        places = {name: place for name, place in places.items() if name not in self.given}
        if not places:
            return
        # Orthonormal bases, for Z and for the changes of Sigma, keep units and origins out of the eigenvalues.
        unit, root = np.linalg.qr(self.random / (np.linalg.norm(self.random, axis=0) + 1e-300))
        if len(root) < width:
            return
        halves = np.array([np.outer(root[:, i], root[:, j]) for i, j in places.values()])
        changes, mixing = np.linalg.qr((halves + halves.mT).reshape(len(places), -1).T)
        own = cross_by(self.term.data.subject, unit, unit, self.subjects).reshape(self.subjects, -1)
        products = (own.T @ own).reshape((width,) * 4).transpose(0, 2, 1, 3).reshape(width**2, -1)
        gram, names = changes.T @ products @ changes, list(places)
        if self.term.family.is_additive and self.noise[0] not in self.given:
            shared = changes.T @ own.sum(axis=0)
            gram = gram - np.outer(shared, shared) / len(self.time)
        sizes, axes = np.linalg.eigh(gram / np.trace(products))
        names = _involved(np.linalg.lstsq(mixing, axes[:, sizes < SINGULAR])[0], names)
        if sds := [name for name in names if name in self.sds]:  # a correlation alone just keeps its prior
            self.refuse(
                f"The visits of {self.name} are spread in the same way for many values of {listing(names)}, so they "
                "cannot be estimated",
                "Remove an effect, or make the effects uncorrelated with ||",
                sds[::-1],
            )

    def check_noise(self, markers: Likelihood, pilot: Pilot) -> None:
        data, family = self.term.data, self.term.family
        if not family.is_additive or data.censoring.any():
            return
        parameters, effects, spread = pilot.parameters, pilot.effects, data.response.std()
        if isinstance(self.trajectory.marker, Curve):
            if parameters[self.noise[0]].item() > 0.05 * spread:
                return
            # Each subject's own least squares, where the curve is then as good as linear.
            effects = find_modes(markers, parameters | {self.noise[0]: np.array([EXACT * spread])}, effects)[0]
        mean, fixed, random = self.term.signal.linearise(parameters, effects)
        columns = np.column_stack([fixed, data.response - mean])
        if not np.isfinite(columns).all():
            return
        columns[:, :-1] /= np.linalg.norm(fixed, axis=0) + 1e-300
        inverse, ranks = _within(data.subject, random, self.subjects)
        fitted = inverse @ cross_by(data.subject, random, columns, self.subjects)
        for j, loading in enumerate(random.T):
            columns -= loading[:, None] * fitted[data.subject, j]
        axes, sizes, _ = np.linalg.svd(columns[:, :-1], full_matrices=False)
        axes = axes[:, sizes > SINGULAR**0.5]
        residual = columns[:, -1] - axes @ (axes.T @ columns[:, -1])
        if len(residual) > ranks.sum() + axes.shape[1] and residual.std() < EXACT * spread:
            self.refuse(
                f"The formula of {self.name} fits every value exactly, so there is no error of measurement to model",
                "Give the measured values, not fitted or interpolated ones",
                self.noise,
            )


def _within(subject: Array, loadings: Array, size: int) -> tuple[Array, Array]:
    """A generalised inverse of each subject's Z'Z, and its rank."""
    lengths = np.sqrt(sum_by(subject, loadings**2, size)) + 1e-150
    scale = lengths[:, :, None] * lengths[:, None, :]
    sizes, axes = np.linalg.eigh(cross_by(subject, loadings, loadings, size) / scale)
    is_kept = sizes > SINGULAR
    return axes * (is_kept / np.maximum(sizes, SINGULAR))[:, None, :] @ axes.mT / scale, is_kept.sum(axis=1)


def _involved(directions: Array, names: Sequence[str] | Array) -> list[str]:
    """The names that have a part in any of the columns."""
    parts = abs(directions) > 1e-5 * abs(directions).max(axis=0, initial=0)
    return [str(name) for name, has_part in zip(names, parts.any(axis=1), strict=True) if has_part]
