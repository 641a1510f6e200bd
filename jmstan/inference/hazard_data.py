"""The data of stan_models/data/hazards.stan."""

from __future__ import annotations

from dataclasses import fields

import numpy as np

from jmstan.arrays import Array, Parameters
from jmstan.baselines.cox import Cox
from jmstan.cohort.cohort import Cohort
from jmstan.inference.program import curves_of
from jmstan.inference.stan_data import Data, pad
from jmstan.inference.table import ParameterTable
from jmstan.maths.frozen import FrozenModel
from jmstan.maths.hazard import Hazard
from jmstan.maths.predictor import Predictor
from jmstan.maths.quadrature import Nodes, Points

# Each padded array's axes after the cause's: a count whose largest value sizes it, or a fixed length.
_AXES: dict[str, tuple[str | int, ...]] = {
    "point_subject": ("M",),
    "weight": ("M",),
    "basis": ("M", "basis"),
    "stratum": ("stratum_points",),
    "baseline_at": ("basis", "strata"),
    "steady_columns": ("subjects", "steady"),
    "steady_at": (2, "steady"),
    "timed_columns": ("M", "timed"),
    "timed_at": (2, "timed"),
    "steady_loadings": ("steady_loadings", "subjects"),
    "steady_eta_at": ("steady_loadings",),
    "steady_effect": ("steady_loadings",),
    "timed_loadings": ("timed_loadings", "M"),
    "timed_eta_at": ("timed_loadings",),
    "timed_effect": ("timed_loadings",),
    "curve_times": ("curve_terms", "curve_points"),
    "curve_weights": ("curve_terms", "curve_points"),
    "curve_eta_at": ("curve_terms",),
    "curve_which": ("curve_terms",),
    "entry_point": ("span_nodes", "entries"),
    "entry_polynomial": ("span_nodes", "span_nodes", "entries"),
    "risk_upto": ("jumps",),
    "jump_powers": ("span_nodes", "jumps"),
    "jump_shape": ("jumps",),
}
_INDICES = ("_at", "_effect", "_which", "_subject", "_point", "stratum", "risk_upto")


def hazard_data(frozen: FrozenModel, cohort: Cohort, table: ParameterTable, nodes: int, parameters: Parameters) -> Data:
    causes = [_cause(frozen, hazard, cohort, table, nodes, parameters) for hazard in frozen.hazards]
    counts: dict[str, list[int]] = {}
    for name, axes in _AXES.items():
        for position, axis in enumerate(axes):
            if isinstance(axis, str):
                counts.setdefault(axis, [np.shape(c[name])[position] if name in c else 0 for c in causes])
    most = {axis: max(1, *sizes) for axis, sizes in counts.items()}
    most["stratum_points"] = most["M"] if most["strata"] > 1 else 1
    most["curve_points"] = most["M"] if max(counts["curve_terms"]) else 1
    data: Data = {"n_causes": len(causes), "M": counts["M"]}
    data |= {f"n_{axis}": sizes for axis, sizes in counts.items()} | {
        f"max_{axis}": size for axis, size in most.items()
    }
    data |= {name: [cause.get(name, 0.0) for cause in causes] for name in ("n_events", "baseline", "jump_rate")}
    for name, axes in _AXES.items():
        shape = [most[axis] if isinstance(axis, str) else axis for axis in axes]
        data[name] = pad([cause.get(name, []) for cause in causes], *shape, index=name.endswith(_INDICES))
    return data


def _cause(
    frozen: FrozenModel, hazard: Hazard, cohort: Cohort, table: ParameterTable, count: int, parameters: Parameters
) -> Data:
    outcomes = hazard.outcomes(cohort)
    events, nodes = outcomes.events, hazard.nodes(cohort, outcomes.periods, count, parameters)
    points = Points(*(np.concatenate([getattr(events, f.name), getattr(nodes, f.name)]) for f in fields(Points)))
    order = np.argsort(points.subject, kind="stable")
    predictor = hazard.at(cohort, points.take(order), count).predictor.take(np.argsort(order), points.subject)
    data = {
        "n_events": len(events),
        "baseline": hazard.baseline.stan_code,
        "point_subject": points.subject + 1,
        "weight": np.r_[np.zeros(len(events)), nodes.weight],
        "basis": hazard.baseline.basis(points.time),
        "stratum": points.stratum + 1 if len(hazard.strata) > 1 else [],
        "baseline_at": np.transpose([list(map(table.position, names)) for names in hazard.baseline_names]),
    }
    return (
        data
        | _terms(predictor, table, len(cohort))
        | _curves(frozen, predictor, table)
        | _jumps(hazard, events, nodes, table)
    )


def _terms(predictor: Predictor, table: ParameterTable, size: int) -> Data:
    def split(matrix: Array, keys: list[list[int]]) -> tuple[Array, Array, Array, Array]:
        by_subject = np.zeros((size, matrix.shape[1]))
        by_subject[predictor.subject] = matrix
        steady, index = (by_subject[predictor.subject] == matrix).all(axis=0), np.reshape(keys, (-1, 2))
        return by_subject[:, steady], index[steady], matrix[:, ~steady], index[~steady]

    one = len(table.rows) + 1
    columns = split(predictor.columns, [[*map(table.position, names), one][:2] for names in predictor.products])
    loadings = split(predictor.loadings, [[table.position(name), effect + 1] for name, effect in predictor.shares])
    return {
        "steady_columns": columns[0],
        "steady_at": columns[1].T,
        "timed_columns": columns[2],
        "timed_at": columns[3].T,
        "steady_loadings": loadings[0].T,
        "steady_eta_at": loadings[1][:, 0],
        "steady_effect": loadings[1][:, 1],
        "timed_loadings": loadings[2].T,
        "timed_eta_at": loadings[3][:, 0],
        "timed_effect": loadings[3][:, 1],
    }


def _curves(frozen: FrozenModel, predictor: Predictor, table: ParameterTable) -> Data:
    known = [(trajectory.coefficients, trajectory.effects, curve) for trajectory, curve in curves_of(frozen)]
    times, weights, links = [], [], []
    for term in predictor.curves:
        signal = term.signal
        times += list(signal.times.T)
        weights += list(signal.weights.T * term.multiplier)
        which = known.index((signal.coefficients, signal.effects, signal.curve)) + 1
        links += [[table.position(term.coefficient), which]] * signal.times.shape[1]
    eta_at, which_curve = np.reshape(links, (-1, 2)).T
    terms = {"curve_times": times, "curve_weights": weights, "curve_eta_at": eta_at, "curve_which": which_curve}
    return terms if links else {}


def _jumps(hazard: Hazard, events: Points, nodes: Nodes, table: ParameterTable) -> Data:
    if not isinstance(hazard.baseline, Cox):
        return {}
    sets, process = hazard.baseline.risk_sets(nodes), table.processes[hazard.prefix]
    return {
        "entry_point": len(events) + 1 + sets.nodes.T,
        "entry_polynomial": sets.polynomials.T,
        "risk_upto": sets.upto,
        "jump_powers": sets.powers.T,
        "jump_shape": process.shape + np.bincount(hazard.baseline.jump_of(events)),
        "jump_rate": process.rate,
    }
