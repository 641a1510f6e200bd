"""The data of stan_models/fast/data/hazards.stan."""

from dataclasses import fields

import numpy as np

from jmstan.components.baselines.cox import Cox
from jmstan.data.cohort import Cohort
from jmstan.inference.drift.cells import Cells
from jmstan.model.frozen import FrozenModel
from jmstan.model.hazard import Hazard
from jmstan.model.predictor import Predictor
from jmstan.model.table import ParameterTable
from jmstan.stan.program import curves_of
from jmstan.stan.schema import Data, schema_of
from jmstan.stan.source import FAST, option_number
from jmstan.support.arrays import Array, Parameters
from jmstan.support.quadrature import Nodes, Points

_NO_JUMPS: Data = {
    **dict.fromkeys(["n_jumps", "n_entries", "n_span_nodes", "jump_rate"], 0),
    **dict.fromkeys(["entry_point", "entry_polynomial", "risk_upto", "jump_powers", "jump_shape"], ()),
}


def hazard_data(frozen: FrozenModel, cohort: Cohort, table: ParameterTable, nodes: int, parameters: Parameters) -> Data:
    causes = [_cause(frozen, hazard, cohort, table, nodes, parameters) for hazard in frozen.hazards]
    return schema_of(FAST).padded({name: [cause[name] for cause in causes] for name in causes[0]}, {"n": len(cohort)})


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
        "M": len(points),
        "baseline": option_number("baseline", hazard.baseline.stan_function),
        "n_strata": len(hazard.strata),
        "n_basis": len(hazard.baseline.rows()),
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
        | _paths(frozen, predictor, table, Cells.of(frozen, cohort))
        | _jumps(hazard, events, nodes, table)
    )


def _terms(predictor: Predictor, table: ParameterTable, size: int) -> Data:
    def split(matrix: Array, keys: list[list[int]]) -> tuple[Array, Array, Array, Array]:
        by_subject = np.zeros((size, matrix.shape[1]))
        by_subject[predictor.subject] = matrix
        constant, index = (by_subject[predictor.subject] == matrix).all(axis=0), np.reshape(keys, (-1, 2))
        return by_subject[:, constant], index[constant], matrix[:, ~constant], index[~constant]

    one = len(table.rows) + 1
    columns = split(predictor.columns, [[*map(table.position, names), one, one][:2] for names in predictor.products])
    loadings = split(predictor.loadings, [[table.position(name), effect + 1] for name, effect in predictor.shares])
    return {
        "constant_columns": columns[0],
        "constant_at": columns[1].T,
        "varying_columns": columns[2],
        "varying_at": columns[3].T,
        "n_constant_loadings": len(loadings[1]),
        "constant_loadings": loadings[0].T,
        "constant_eta_at": loadings[1][:, 0],
        "constant_effect": loadings[1][:, 1],
        "n_varying_loadings": len(loadings[3]),
        "varying_loadings": loadings[2].T,
        "varying_eta_at": loadings[3][:, 0],
        "varying_effect": loadings[3][:, 1],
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
    return terms | {"n_curve_terms": len(links)}


def _paths(frozen: FrozenModel, predictor: Predictor, table: ParameterTable, cells: Cells) -> Data:
    terms, drifts = [cells.terms(path) for _, path in predictor.paths], [drift.effects for drift in frozen.drifts]
    return {
        "n_path_terms": len(terms),
        "path_eta_at": [table.position(name) for name, _ in predictor.paths],
        "path_drift": [drifts.index(path.effects) + 1 for _, path in predictor.paths],
        "path_is_area": [int(term.is_area) for term in terms],
        "path_edges": np.cumsum([0, *(len(term.cells) for term in terms)]),
        "path_cells": [row + 1 for term in terms for row in term.cells],
        "path_loadings": [row for term in terms for row in term.loadings],
    }


def _jumps(hazard: Hazard, events: Points, nodes: Nodes, table: ParameterTable) -> Data:
    if not isinstance(hazard.baseline, Cox):
        return _NO_JUMPS
    sets, process = hazard.baseline.risk_sets(nodes), table.processes[hazard.prefix]
    return {
        "n_jumps": len(sets.upto),
        "n_entries": len(sets.nodes),
        "n_span_nodes": sets.nodes.shape[1],
        "entry_point": len(events) + 1 + sets.nodes.T,
        "entry_polynomial": sets.polynomials.T,
        "risk_upto": sets.upto,
        "jump_powers": sets.powers.T,
        "jump_shape": process.shape + np.bincount(hazard.baseline.jump_of(events)),
        "jump_rate": process.rate,
    }
