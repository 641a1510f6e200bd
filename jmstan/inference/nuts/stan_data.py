"""The data of stan_models/fast/data/parameters.stan and markers.stan, and the pilot's part of whitening.stan."""

from collections.abc import Sequence
from math import isfinite

import numpy as np

from jmstan.components.effects import DF
from jmstan.components.families import Family
from jmstan.inference.drift.cells import Cells
from jmstan.inference.drift.stan_data import drift_data
from jmstan.inference.nuts.variability import is_steady, variability_data, with_log_sigmas
from jmstan.inference.pilot import Pilot
from jmstan.inference.posterior import Posterior
from jmstan.model.likelihood import MarkerTerm
from jmstan.model.signals import CurveSignal, LinearSignal
from jmstan.model.table import ParameterTable
from jmstan.spec.markers import Curve
from jmstan.stan.program import curves_of
from jmstan.stan.schema import Data, schema_of
from jmstan.stan.source import FAST, option_number
from jmstan.support.arrays import Array

ABSENT = 0  # the index of a parameter that the model does not have


def parameter_data(table: ParameterTable) -> Data:
    free, distribution = table.free, table.distribution
    priors = [row.prior.canonical() for row in free if row.prior]
    partial_at = np.full((len(distribution), len(distribution)), ABSENT)
    for name, place in distribution.pairs.items():
        partial_at[place] = table.position(name)
    return {
        "q": len(distribution),
        "n_free": len(free),
        "n_values": len(table.rows),
        "constants": [row.start for row in table.rows if row.fixed],
        "uncentre": _inverse(table.centring),
        "has_lower": [int(isfinite(row.lower)) for row in free],
        "has_upper": [int(isfinite(row.upper)) for row in free],
        "bounds": np.nan_to_num([[row.lower, row.upper] for row in free], posinf=0, neginf=0),
        "prior_family": [option_number("prior", f"{prior.family}_prior") for prior in priors],
        "prior_on": [option_number("on", f"on_{prior.on}") for prior in priors],
        "prior_is_centred": [int(row.prior_is_centred) for row in free],
        **schema_of(FAST).padded({"prior_arguments": [prior.arguments for prior in priors]}, {}),
        "shrunk_by": [table.position(row.shrunk_by) if row.shrunk_by else ABSENT for row in free],
        "information": [float(row.information) for row in free],
        "wishart_scale": table.wishart.arguments[1] if table.wishart else 0.0,
        "blocks": list(distribution.blocks),
        "sd_at": [table.position(name) for name in distribution.sd_names],
        "partial_at": partial_at,
        "effects_df_at": ABSENT if distribution.distribution.name == "normal" else table.position(DF),
    }


def _inverse(centring: Array) -> Array:
    """With rows that are not centred kept exact, so that rounding cannot push a value past its bound."""
    identity = np.eye(len(centring))
    return np.where((centring == identity).all(axis=1, keepdims=True), identity, np.linalg.inv(centring))


def marker_data(posterior: Posterior, cells: Cells) -> Data:
    frozen, cohort, table = posterior.frozen, posterior.cohort, posterior.table
    markers, size = posterior.markers.markers, len(cohort)
    sent = [_visits_for_stan(marker) for marker in markers]
    families, counted = [m.family for m in markers], [m.data if m.family.is_discrete else None for m in sent]
    curves = [trajectory for trajectory, _ in curves_of(frozen)]
    loadings = [
        m.signal.random.T if isinstance(m.signal, LinearSignal) else np.zeros((len(trajectory.effect_names), 1))
        for m, trajectory in zip(sent, frozen.trajectories, strict=True)
    ]
    parts = [
        part
        for trajectory in frozen.trajectories
        if isinstance(trajectory.marker, Curve)
        for part in trajectory.curve_parameters(cohort.marker_covariates)
    ]
    phi_loadings = np.zeros((len(frozen.effects), size if parts else 1))
    for part in parts:
        phi_loadings[part.effects] = part.random.T
    ragged: Data = {
        "family": [option_number("family", family.stan_function) for family in families],
        "n_family_parameters": [len(family.stan_parameters) for family in families],
        "family_at": [_family_at(family, table) for family in families],
        "sigma_at": [table.position(f.parameters["sigma"]) if "sigma" in f.parameters else ABSENT for f in families],
        "first_effect": [marker.signal.effects.start + 1 for marker in markers],
        "last_effect": [marker.signal.effects.stop for marker in markers],
        "marker_of": [k + 1 for k, trajectory in enumerate(frozen.trajectories) for _ in trajectory.effect_names],
        "alpha_at": [list(map(table.position, marker.signal.coefficients)) for marker in markers],
        "uses_sums": [not len(marker.data.subject) for marker in sent],
        "n_visits": [len(marker.data.subject) for marker in markers],
        "N": [len(marker.data.subject) for marker in sent],
        "n_censored": [np.count_nonzero(marker.data.censoring) for marker in sent],
        "side": [-marker.data.censoring[marker.data.censoring != 0] for marker in sent],
        "visit_subject": [marker.data.subject + 1 for marker in sent],
        "y": [marker.data.response for marker in sent],
        "X": [m.signal.times if isinstance(m.signal, CurveSignal) else m.signal.fixed for m in sent],
        "Z": [row for rows in loadings for row in rows],
        "visit_edges": [np.searchsorted(marker.data.subject, np.arange(size + 1)) + 1 for marker in markers],
        "n_counts": [len(data.response) if data else 0 for data in counted],
        "counts": [family.counts(data) if data else [] for family, data in zip(families, counted, strict=True)],
        "trials": [data.trials if data else [] for data in counted],
        "curve_of": [curves.index(t) + 1 if isinstance(t.marker, Curve) else ABSENT for t in frozen.trajectories],
        "phi_first_effect": [part.effects.start + 1 for part in parts],
        "phi_last_effect": [part.effects.stop for part in parts],
        "phi_beta_at": [list(map(table.position, part.coefficients)) for part in parts],
        "phi_X": [part.fixed for part in parts],
        "phi_Z": list(phi_loadings),
    }
    ragged = with_log_sigmas(ragged, sent, table)
    all_gaussian = frozen.effects.distribution.name == "normal" and not any(len(marker.data.subject) for marker in sent)
    given = {"n": size, "n_phi": len(parts), "all_gaussian": int(all_gaussian)}
    data = schema_of(FAST).padded(ragged | _approximations(markers, posterior.pilot), given)
    data |= drift_data(frozen, posterior.drifts, cells, table, sent, data)
    data |= variability_data(posterior.markers, posterior.pilot, data)
    return data | {"drift_of": np.pad(data["drift_of"], (0, data["n_markers"] - len(markers)))}


def _family_at(family: Family, table: ParameterTable) -> list[int]:
    """In Stan's `factors`. Their last is 1, which stands for a sigma that has a formula."""
    unit = f"{family.marker}.sigma" if family.sigma_varies else None
    return [len(table.rows) + 1 if name == unit else table.position(name) for name in family.stan_parameters]


def _visits_for_stan(marker: MarkerTerm) -> MarkerTerm:
    censoring = marker.data.censoring
    is_plain = marker.family.is_gaussian and not censoring.any() and is_steady(marker)
    if is_plain and isinstance(marker.signal, LinearSignal):
        return marker.subset(np.empty(0, int))
    order = np.argsort(censoring != 0, kind="stable")
    return marker.take(order, marker.data.subject[order])


def _approximations(markers: Sequence[MarkerTerm], pilot: Pilot) -> Data:
    """The pilot's Gaussian approximation to each marker, as ragged lists."""
    size, count = pilot.effects.shape
    precision, scores = np.zeros((count, count, size, 2)), []
    precision[..., 1] = pilot.prior_weight
    # Stan divides by the sampled sigma squared, so the pilot's is taken out.
    families = [marker.family for marker in markers]
    variances = [f.get("sigma", pilot.parameters)[0] ** 2 if "sigma" in f.parameters else 1.0 for f in families]
    signals = [*(marker.signal for marker in markers), *(marker.log_sigma for marker in markers if marker.log_sigma)]
    variances += [1.0] * (len(signals) - len(markers))
    scaled = list(zip(pilot.approximations, variances, strict=True))
    for signal, (approximation, variance) in zip(signals, scaled, strict=True):
        at = signal.effects
        precision[at, at, :, 0] = approximation.ZZ.transpose(1, 2, 0) * variance
        scores += list(np.dstack([approximation.Ze, approximation.ZX]).swapaxes(0, 1) * variance)
    return {
        "pilot_alpha": [approximation.alpha for approximation in pilot.approximations],
        "precision_sums": list(precision),
        "score_sums": scores,
        "XX": [approximation.XX * variance for approximation, variance in scaled],
        "Xe": [approximation.Xe * variance for approximation, variance in scaled],
        "ee": [approximation.ee * variance for approximation, variance in scaled],
    }
