"""The data of stan_models/fast/data/drifts.stan, but for the hazards' terms and the warm-up's part."""

from dataclasses import dataclass

import numpy as np

from jmstan.inference.drift.anchors import Anchors
from jmstan.inference.drift.cells import Cells
from jmstan.inference.drift.pilot import DriftPilot
from jmstan.inference.drift.preparing import Drifts
from jmstan.model.frozen import FrozenModel
from jmstan.model.likelihood import MarkerTerm
from jmstan.model.signals import LinearSignal
from jmstan.model.table import ParameterTable
from jmstan.stan.schema import Data, schema_of
from jmstan.stan.source import FAST
from jmstan.support.arrays import Array

FOR_EVER = 1e12  # in spans of the knots: a range that stands for infinity
NEGLIGIBLE = 1e-8  # the sum of squares of the ties between far cells that are left out, against a visit's weight
_BY_DRIFT = (
    *("drift_marker", "drift_at", "drift_range_at", "fixed_range", "transient_at", "transient_centre"),
    *("transient_radius", "anchor_polynomials", "HH_diagonal", "HH_before", "H_scores", "pooled_scores", "n_far"),
    *("far_cells", "HH_far", "visit_cells", "visit_loadings"),
)


@dataclass(frozen=True)
class _Sizes:
    anchors: int
    degrees: int
    columns: int  # of e and X


def drift_data(
    frozen: FrozenModel, drifts: Drifts | None, cells: Cells, table: ParameterTable, sent: list[MarkerTerm], given: Data
) -> Data:
    """`sent` is each marker with the visits that Stan gets, and `given` the markers' data."""
    pairs = list(zip(drifts.pilots, drifts.anchors, strict=True)) if drifts else []
    shapes = [(1, 1), *((len(a.places), a.polynomials.shape[1]) for _, a in pairs if a)]
    sizes = _Sizes(max(count for count, _ in shapes), max(degrees for _, degrees in shapes), 1 + given["max_p"])
    q, rows, numbers = len(frozen.effects), len(cells.needed), [k for k, t in enumerate(frozen.trajectories) if t.drift]
    by_effect = {
        "HZ": np.zeros((q, len(cells), sizes.anchors)),
        "ZZ": np.zeros((q, q, rows, sizes.anchors)),
        "Z_scores": np.zeros((q, rows, sizes.anchors * sizes.columns)),
    }
    parts: list[Data] = []
    for number, (pilot, anchors) in zip(numbers, pairs, strict=True):
        part = _settings(pilot, anchors, table, sizes) | _sums(pilot, anchors, cells, sizes)
        at, signal = pilot.model.signal.effects, sent[number].signal
        assert isinstance(signal, LinearSignal) and signal.path
        by_effect["HZ"][at], by_effect["ZZ"][at, at], by_effect["Z_scores"][at] = map(part.get, by_effect)
        visit_cells, loadings, _ = cells.terms(signal.path)
        parts.append(part | {"drift_marker": number + 1, "visit_cells": visit_cells + 1, "visit_loadings": loadings})
    known = {
        "n_drifts": len(parts),
        "n_knots": len(cells.gaps),
        "n_cells": len(cells),
        "drift_rows": rows,
        "n_anchors": sizes.anchors,
        "n_degrees": sizes.degrees,
        "n_score_columns": sizes.anchors * sizes.columns,
        "max_far": max([1, *(part["n_far"] for part in parts)]),
        **{name: given[name] for name in ("max_N", "max_p")},
    }
    is_last = cells.knot + 1 == cells.needed[cells.subject]
    layout = {
        "knot_gaps": cells.gaps,
        "knot_areas": cells.areas,
        "knot_edges": np.r_[0, np.cumsum(cells.counts)] + 1,
        "cell_subject": cells.subject + 1,
        "cell_knot": cells.knot + 1,
        "cell_next_knot": np.where(is_last, len(cells.gaps), cells.knot + 1) + 1,
        "cell_before": cells.index[cells.subject, np.maximum(cells.knot - 1, 0)] + 1,
        "subject_cells": cells.index.T.ravel() + 1,
        "drift_of": [numbers.index(k) + 1 if k in numbers else 0 for k in range(len(sent))],
    }
    return schema_of(FAST).padded({name: [p[name] for p in parts] for name in _BY_DRIFT}, known) | by_effect | layout


def _settings(pilot: DriftPilot, anchors: Anchors | None, table: ParameterTable, sizes: _Sizes) -> Data:
    drift, polynomials = pilot.drift, np.zeros((1 + sizes.anchors, sizes.degrees, sizes.degrees))
    own = anchors.polynomials if anchors else np.array([[[0.0]], [[1.0]]])
    polynomials[*map(slice, own.shape)] = own
    centre, radius = anchors.frame if anchors else np.zeros((2, 2))
    return {
        "drift_at": table.position(drift.name),
        "drift_range_at": 0 if drift.fixed_range else table.position(drift.range_name),
        "fixed_range": min(drift.fixed_range or 0, FOR_EVER * drift.knots[-1]),
        "transient_at": list(map(table.position, anchors.names)) if anchors else [0, 0],
        "transient_centre": centre,
        "transient_radius": radius,
        "anchor_polynomials": polynomials.mT.reshape(len(polynomials), -1),
    }


def _sums(pilot: DriftPilot, anchors: Anchors | None, cells: Cells, sizes: _Sizes) -> Data:
    model, who = pilot.model, cells.subject
    q = model.signal.random.shape[1]
    knot, far = q + cells.knot, _far(pilot, anchors, cells)
    by_anchor: dict[str, list[Array]] = {}
    for place in anchors.places if anchors else [()]:
        sums = model.sums(*place)
        widen = [(0, 0), (0, sizes.columns - len(sums.pooled))]
        scores = np.pad(sums.scores, [(0, 0), *widen])
        found = {
            "HH_diagonal": sums.own[who, knot, knot],
            "HH_before": sums.own[who, knot, knot - 1] * (cells.knot > 0),
            "HH_far": sums.own[who[far[0]], knot[far[0]], knot[far[1]]],
            "HZ": sums.own[who, knot, :q].T,
            "ZZ": sums.own[:, :q, :q].transpose(1, 2, 0).copy(),
            "H_scores": scores[who, knot],
            "Z_scores": scores[:, :q].swapaxes(0, 1).copy(),
            "pooled_scores": np.pad(sums.pooled, widen[1]),
        }
        for name, values in found.items():
            by_anchor.setdefault(name, []).append(values)
    data = {name: np.stack([*x, *[0 * x[0]] * (sizes.anchors - len(x))], axis=-1) for name, x in by_anchor.items()}
    for name in ("H_scores", "Z_scores", "pooled_scores"):
        data[name] = data[name].reshape(*data[name].shape[:-2], sizes.anchors * sizes.columns)
    return data | {"far_cells": far + 1, "n_far": far.shape[1]}


def _far(pilot: DriftPilot, anchors: Anchors | None, cells: Cells) -> Array:
    """(2, pairs) of cells that are not neighbours, and that the longest-lived errors in the box tie together."""
    if not anchors:
        return np.empty((2, 0), int)
    q, (shares, reaches) = pilot.model.signal.random.shape[1], anchors.box
    ties = np.tril(sum(pilot.model.sums(x, reaches[1]).own[:, q:, q:] ** 2 for x in (shares.mean(), shares[1])), -2)
    subject, later, earlier = np.nonzero(ties)
    order = np.argsort(strengths := ties[subject, later, earlier], kind="stable")
    kept = np.sort(order[np.cumsum(strengths[order]) > NEGLIGIBLE])
    return np.array([cells.index[subject[kept], knot[kept]] for knot in (later, earlier)])
