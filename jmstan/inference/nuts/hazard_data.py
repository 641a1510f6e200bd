"""The data of stan_models/fast/data/hazards.stan."""

from collections.abc import Iterator
from dataclasses import fields
from itertools import groupby

import numpy as np

from jmstan.components.baselines.cox import Cox
from jmstan.data.cohort import Cohort
from jmstan.inference.drift.cells import Cells
from jmstan.inference.nuts.entry_data import Copies
from jmstan.model.frozen import FrozenModel
from jmstan.model.hazard import Hazard
from jmstan.model.predictor import FunctionTerm, Predictor
from jmstan.model.table import ParameterTable
from jmstan.stan.program import curves_of, functions_of
from jmstan.stan.schema import Data, schema_of
from jmstan.stan.source import FAST, option_number
from jmstan.support.arrays import Array, Parameters
from jmstan.support.quadrature import Nodes, Points

_NO_JUMPS: Data = {
    **dict.fromkeys(["n_jumps", "n_entries", "n_span_nodes", "jump_rate"], 0),
    **dict.fromkeys(["entry_point", "entry_polynomial", "risk_upto", "jump_powers", "jump_shape"], ()),
}
_NO_FUNCTION: Data = {
    **dict.fromkeys(["n_runs", "function_curve", "function_has_multiplier"], 0),
    **dict.fromkeys(["function_eta_at", "function_multiplier", "piece_mixing"], ()),
    **dict.fromkeys(["piece_knots", "run_edges", "run_power", "run_is_hinge"], ()),
}
_ONE = ""  # the coefficient of a function's argument


def hazard_data(frozen: FrozenModel, cohort: Cohort, table: ParameterTable, nodes: int, parameters: Parameters) -> Data:
    copies, followed = Copies.of(frozen, cohort, nodes, parameters), frozen.from_origin(cohort)
    parts = [
        part for each in frozen.hazards for part in _cause(frozen, each, followed, copies, table, nodes, parameters)
    ]
    ragged = {name: [part[name] for part in parts] for name in parts[-1]}
    return schema_of(FAST).padded(ragged, {"n": len(cohort), "n_copies": len(copies)}) | copies.data(frozen)


def _cause(
    frozen: FrozenModel,
    hazard: Hazard,
    cohort: Cohort,
    copies: Copies,
    table: ParameterTable,
    count: int,
    parameters: Parameters,
) -> Iterator[Data]:
    """The predictors of its functions' arguments, and then its own."""
    outcomes = hazard.outcomes(cohort)
    events, nodes = outcomes.events, hazard.nodes(cohort, outcomes.periods, count, parameters)
    hidden = nodes.take(np.empty(0, int))
    if len(outcomes.hidden):
        hidden = hazard.nodes(cohort, outcomes.hidden, count, parameters)
    earlier = copies.nodes(hazard)
    parts = events, nodes, hidden, earlier
    points = Points(*(np.concatenate([getattr(x, f.name) for x in parts]) for f in fields(Points)))
    order = np.argsort(points.subject, kind="stable")
    predictor = hazard.at(copies.cohort, points.take(order), count).predictor.take(np.argsort(order), points.subject)
    data = {
        "n_events": len(events),
        "M": len(points),
        "baseline": option_number("baseline", hazard.baseline.stan_function),
        "n_strata": len(hazard.strata),
        "n_basis": len(hazard.baseline.rows()),
        "point_subject": points.subject + 1,
        "weight": np.r_[np.zeros(len(events)), nodes.weight, np.zeros(len(hidden)), earlier.weight],
        "copy_edges": np.searchsorted(earlier.subject, len(cohort) + np.arange(len(copies) + 1)) + 1,
        "basis": hazard.baseline.basis(points.time),
        "stratum": points.stratum + 1 if len(hazard.strata) > 1 else [],
        "baseline_at": np.transpose([list(map(table.position, names)) for names in hazard.baseline_names]),
    } | _intervals(hidden, len(events) + len(nodes))
    cells = Cells.of(frozen, cohort)

    def terms(each: Predictor) -> Data:
        paths = _paths(frozen, each, table, cells, copies.cells)
        return _terms(each, table, len(copies.cohort)) | _curves(frozen, each, table) | paths

    no_baseline = {"baseline": option_number("baseline", "linear_baseline"), "n_strata": 1, "n_basis": 1}
    no_baseline |= dict.fromkeys(["basis", "stratum", "baseline_at"], ())  # type: ignore[arg-type]
    for term in predictor.functions:
        argument = Predictor.build(points.subject, [(_ONE, np.ones(len(points)), term.signal)], np.zeros(len(points)))
        yield data | no_baseline | terms(argument) | _function(frozen, term, table) | _NO_JUMPS | {"n_functions": 0}
    own = terms(predictor) | _jumps(hazard, events, nodes, table) | {"n_functions": len(predictor.functions)}
    yield data | own | _NO_FUNCTION


def _intervals(nodes: Nodes, before: int) -> Data:
    """Each interval's nodes as a row of a matrix, filled up with weights of zero. They follow `before` other points."""
    first, counts = np.unique(nodes.subject, return_index=True, return_counts=True)[1:]
    steps = np.arange(counts.max(initial=0))[:, None]
    rows = (first + np.minimum(steps, counts - 1)).ravel()
    return {
        "n_intervals": len(first),
        "interval_width": len(steps),
        "interval_point": before + 1 + rows,
        "interval_weight": nodes.weight[rows] * (steps < counts).ravel(),
    }


def _position(table: ParameterTable, name: str) -> int:
    """In Stan's `factors`, which are theta and then a 1."""
    return len(table.rows) + 1 if name == _ONE else table.position(name)


def _function(frozen: FrozenModel, term: FunctionTerm, table: ParameterTable) -> Data:
    function, has_multiplier = term.function, (term.multiplier != 1).any()
    curves = [*(curve for _, curve in curves_of(frozen)), *functions_of(frozen.model)]
    runs = [list(run) for _, run in groupby(function.pieces, lambda piece: (piece.power, piece.is_hinge))]
    return {
        "n_runs": len(runs),
        "function_curve": 0 if function.inner.is_identity else curves.index(function.inner) + 1,
        "function_has_multiplier": int(has_multiplier),
        "function_multiplier": term.multiplier if has_multiplier else (),
        "function_eta_at": list(map(table.position, term.coefficients)),
        "piece_mixing": function.mixing,
        "piece_knots": [piece.knot for piece in function.pieces],
        "run_edges": np.cumsum([0, *map(len, runs)]),
        "run_power": [run[0].power for run in runs],
        "run_is_hinge": [run[0].is_hinge for run in runs],
    }


def _terms(predictor: Predictor, table: ParameterTable, size: int) -> Data:
    def split(matrix: Array, keys: list[list[int]]) -> tuple[Array, Array, Array, Array]:
        by_subject = np.zeros((size, matrix.shape[1]))
        by_subject[predictor.subject] = matrix
        constant, index = (by_subject[predictor.subject] == matrix).all(axis=0), np.reshape(keys, (-1, 2))
        return by_subject[:, constant], index[constant], matrix[:, ~constant], index[~constant]

    pairs = [[_position(table, name) for name in (*names, _ONE, _ONE)[:2]] for names in predictor.products]
    columns = split(predictor.columns, pairs)
    loadings = split(predictor.loadings, [[_position(table, name), effect + 1] for name, effect in predictor.shares])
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
        links += [[_position(table, term.coefficient), which]] * signal.times.shape[1]
    eta_at, which_curve = np.reshape(links, (-1, 2)).T
    terms = {"curve_times": times, "curve_weights": weights, "curve_eta_at": eta_at, "curve_which": which_curve}
    return terms | {"n_curve_terms": len(links)}


def _paths(frozen: FrozenModel, predictor: Predictor, table: ParameterTable, cells: Cells, more: Cells) -> Data:
    terms, drifts = [cells.terms(path, more) for _, path in predictor.paths], [drift.effects for drift in frozen.drifts]
    return {
        "n_path_terms": len(terms),
        "path_eta_at": [_position(table, name) for name, _ in predictor.paths],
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
