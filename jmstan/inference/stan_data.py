"""The data of stan_models/data/parameters.stan and markers.stan, and the pilot's part of whitening.stan."""

from __future__ import annotations

from collections.abc import Sequence
from math import isfinite
from typing import Any

import numpy as np

from jmstan.arrays import Array
from jmstan.cohort.cohort import Cohort
from jmstan.families.continuous import Normal
from jmstan.inference.pilot import Pilot
from jmstan.inference.program import curves_of
from jmstan.inference.table import ParameterTable
from jmstan.maths.effects import DF
from jmstan.maths.frozen import FrozenModel
from jmstan.maths.likelihood import Likelihood, MarkerTerm
from jmstan.maths.signals import CurveSignal, LinearSignal
from jmstan.spec.markers import Curve
from jmstan.spec.priors import SCALES

Data = dict[str, Any]
_PRIOR_FAMILIES = ("normal", "student_t", "gamma", "inv_gamma", "symmetric_beta", "uniform")


def pad(arrays: Sequence[Any], *shape: int, index: bool = False) -> Array:
    """Stan has no ragged arrays. Pads numbers with 0, and indices with 1."""
    result = np.ones((max(len(arrays), 1), *shape), int) if index else np.zeros((max(len(arrays), 1), *shape))
    for target, source in zip(result, map(np.asarray, arrays), strict=False):
        if source.size:
            target[tuple(map(slice, source.shape))] = source
    return result


def longest(arrays: Sequence[Any]) -> int:
    return max([1, *map(len, arrays)])


def parameter_data(table: ParameterTable) -> Data:
    free, law = table.free, table.law
    priors = [row.prior.canonical() for row in free if row.prior]
    partial_at = np.zeros((len(law), len(law)), int)
    for name, place in law.pairs.items():
        partial_at[place] = table.position(name)
    return {
        "q": len(law),
        "n_free": len(free),
        "n_values": len(table.rows),
        "constants": [row.start for row in table.rows if row.fixed],
        "uncentre": _inverse(table.centring),
        "bound_kind": [isfinite(row.lower) + isfinite(row.upper) for row in free],
        "bounds": np.nan_to_num([[row.lower, row.upper] for row in free], posinf=0, neginf=0),
        "prior_family": [_PRIOR_FAMILIES.index(prior.family) + 1 for prior in priors],
        "prior_on": [SCALES.index(prior.on) + 1 for prior in priors],
        "prior_is_centred": [int(row.prior_is_centred) for row in free],
        "prior_arguments": pad([prior.arguments for prior in priors], 3),
        "shrunk_by": [table.position(row.shrunk_by) for row in free],
        "information": [float(row.information) for row in free],
        "wishart_scale": table.wishart.arguments[1] if table.wishart else 0.0,
        "blocks": list(law.blocks),
        "sd_at": [table.position(name) for name in law.sd_names],
        "partial_at": partial_at,
        "effects_df_at": table.position(DF),
    }


def _inverse(centring: Array) -> Array:
    """With rows that are not centred kept exact, so that rounding cannot push a value past its bound."""
    identity = np.eye(len(centring))
    return np.where((centring == identity).all(axis=1, keepdims=True), identity, np.linalg.inv(centring))


def marker_data(
    frozen: FrozenModel, cohort: Cohort, likelihood: Likelihood, table: ParameterTable, pilot: Pilot
) -> Data:
    markers, size = likelihood.markers, len(cohort)
    width = longest([marker.signal.coefficients for marker in markers])
    sent = [_visits_for_stan(marker) for marker in markers]
    most = longest([marker.data.subject for marker in sent])
    counted = [marker.data if not isinstance(marker.family, Normal) else None for marker in sent]
    most_counts = longest([data.subject for data in counted if data])
    visits = np.array([np.bincount(marker.data.subject, minlength=size) for marker in markers])
    curves = [trajectory for trajectory, _ in curves_of(frozen)]
    designs = [m.signal.times if isinstance(m.signal, CurveSignal) else m.signal.fixed for m in sent]
    loadings = [
        m.signal.random.T if isinstance(m.signal, LinearSignal) else np.zeros((len(trajectory.effect_names), 1))
        for m, trajectory in zip(sent, frozen.trajectories, strict=True)
    ]
    spreads = [next((name for role, name in m.family.parameters.items() if role != "df"), None) for m in markers]
    return {
        "n": size,
        "n_markers": len(markers),
        "family": [marker.family.stan_code for marker in markers],
        "spread_at": [table.position(name) for name in spreads],
        "df_at": [table.position(f"{m.family.marker}.df") * m.family.heavy_tailed for m in markers],
        "has_sigma": [int(isinstance(marker.family, Normal)) for marker in markers],
        "first_effect": [marker.signal.effects.start + 1 for marker in markers],
        "last_effect": [marker.signal.effects.stop for marker in markers],
        "marker_of": [k + 1 for k, trajectory in enumerate(frozen.trajectories) for _ in trajectory.effect_names],
        "all_gaussian": int(frozen.effects.law.name == "normal" and not any(len(m.data.subject) for m in sent)),
        "max_p": width,
        "alpha_at": pad([list(map(table.position, m.signal.coefficients)) for m in markers], width, index=True),
        "uses_sums": [int(not len(marker.data.subject)) for marker in sent],
        "N": [len(marker.data.subject) for marker in sent],
        "n_observed": [int((marker.data.censoring == 0).sum()) for marker in sent],
        "n_below": [int((marker.data.censoring < 0).sum()) for marker in sent],
        "max_N": most,
        "visit_subject": pad([marker.data.subject + 1 for marker in sent], most, index=True),
        "y": pad([marker.data.response for marker in sent], most),
        "X": pad(designs, most, width),
        "Z": pad([row for rows in loadings for row in rows], most),
        "visits_of_subject": visits.astype(float),
        "visit_edges": np.pad(visits.cumsum(axis=1), ((0, 0), (1, 0))) + 1,
        "max_counts": most_counts,
        "counts": pad([data.response if data else [] for data in counted], most_counts, index=True),
        "trials": pad([data.trials if data else [] for data in counted], most_counts, index=True),
        "curve_of": [curves.index(t) + 1 if isinstance(t.marker, Curve) else 0 for t in frozen.trajectories],
        **_curve_data(frozen, cohort, table, width),
        **_stand_in_data(markers, pilot, width),
    }


def _visits_for_stan(marker: MarkerTerm) -> MarkerTerm:
    censoring = marker.data.censoring
    if type(marker.family) is Normal and isinstance(marker.signal, LinearSignal) and not censoring.any():
        return marker.of(np.empty(0, int))
    order = np.argsort(censoring == 1, kind="stable")
    order = order[np.argsort(censoring[order] != 0, kind="stable")]
    subject = marker.data.subject[order]
    return MarkerTerm(marker.family, marker.data.take(order, subject), marker.signal.take(order, subject))


def _curve_data(frozen: FrozenModel, cohort: Cohort, table: ParameterTable, width: int) -> Data:
    curves = [trajectory for trajectory in frozen.trajectories if isinstance(trajectory.marker, Curve)]
    parts = [part for trajectory in curves for part in trajectory.curve_parameters(cohort.marker_covariates)]
    rows = len(cohort) if parts else 1
    loadings = np.zeros((len(frozen.effects), rows))
    for part in parts:
        loadings[part.effects] = part.random.T
    return {
        "n_phi": len(parts),
        "max_phi": max(len(parts), 1),
        "phi_first_effect": [part.effects.start + 1 for part in parts] or [1],
        "phi_last_effect": [part.effects.stop for part in parts] or [0],
        "phi_beta_at": pad([list(map(table.position, part.coefficients)) for part in parts], width, index=True),
        "phi_X": pad([part.fixed for part in parts], rows, width),
        "phi_Z": loadings,
    }


def _stand_in_data(markers: Sequence[MarkerTerm], pilot: Pilot, width: int) -> Data:
    size, count = pilot.effects.shape
    precision, pull = np.zeros((count, count, size, 2)), np.zeros((count, size, 1 + width))
    precision[..., 1] = pilot.prior_weight
    # Stan divides by the sampled sigma squared, so the pilot's is taken out.
    variances = [
        m.family.get("sigma", pilot.parameters)[0] ** 2 if isinstance(m.family, Normal) else 1.0 for m in markers
    ]
    scaled = list(zip(pilot.stand_ins, variances, strict=True))
    for marker, (stand_in, variance) in zip(markers, scaled, strict=True):
        at = marker.signal.effects
        precision[at, at, :, 0] = stand_in.ZZ.transpose(1, 2, 0) * variance
        pull[at, :, 0] = stand_in.Ze.T * variance
        pull[at, :, 1 : 1 + len(stand_in.alpha)] = stand_in.ZX.transpose(1, 0, 2) * variance
    return {
        "pilot_alpha": pad([stand_in.alpha for stand_in in pilot.stand_ins], width),
        "precision_sums": precision,
        "pull_sums": pull,
        "XX": pad([stand_in.XX * variance for stand_in, variance in scaled], width, width),
        "Xe": pad([stand_in.Xe * variance for stand_in, variance in scaled], width),
        "ee": [float(stand_in.ee * variance) for stand_in, variance in scaled],
    }
