"""An evaluation as aggregates alone, which a calculator may show to anybody."""

import hashlib
from pathlib import Path

import msgspec
import numpy as np

from jmstan.assess.validation.accuracy import Accuracy
from jmstan.assess.validation.evaluation import Evaluation
from jmstan.inference.result import Result
from jmstan.serve.wording import rounded
from jmstan.support.errors import InputError, check_names
from jmstan.support.storage import PathLike, check_format, replacing

FORMAT = 1
SMALLEST_GROUP = 10
MOST_GROUPS = 20
MEASURES = ("auc", "observed_expected")
# An evaluated landmark speaks for those within this share of the horizon.
NEAR = 0.25


class Scores(msgspec.Struct, frozen=True):
    """Of one window. Counts are rounded to SMALLEST_GROUP, so that two windows' difference singles nobody out."""

    landmark: float
    horizon: float
    cause: str
    at_risk: int
    cuts: list[float]  # of the risks, between groups of equal size
    events: int | None = None  # None, and no measures, if few had the event or few were spared
    measures: dict[str, tuple[float, float, float]] = {}  # estimate, lower, upper

    def share_below(self, risk: float) -> tuple[float, float]:
        """The least and the greatest share of those at risk whose risk is lower."""
        groups = len(self.cuts) + 1
        return sum(cut < risk for cut in self.cuts) / groups, (sum(cut <= risk for cut in self.cuts) + 1) / groups


class Aggregates(msgspec.Struct, frozen=True):
    format: int
    fit: str  # a digest
    windows: list[Scores]
    notes: list[str]

    def near(self, landmark: float, horizon: float, cause: str) -> Scores | None:
        same = [each for each in self.windows if each.cause == cause and np.isclose(each.horizon, horizon)]
        nearest = min(same, key=lambda each: abs(each.landmark - landmark), default=None)
        return nearest if nearest and abs(nearest.landmark - landmark) <= NEAR * horizon else None


class _Stamp(msgspec.Struct):
    format: int


def save_aggregates(evaluation: Evaluation, fit: Result, path: PathLike, *, model: str | None = None) -> None:
    """Write, as JSON, what the calculator of `fit` shows of an evaluation. It holds no row and no small group.

    evaluation: from `fit.evaluate`, or from `cross_validate` of its model.
    model: which one, if evaluations were combined.
    """
    text = msgspec.json.format(msgspec.json.encode(aggregate(evaluation, fit, model)))
    with replacing(path) as temporary:
        temporary.write_bytes(text)


def aggregate(evaluation: Evaluation, fit: Result, model: str | None = None) -> Aggregates:
    if not isinstance(evaluation, Evaluation) or not isinstance(fit, Result):
        raise InputError("Give the evaluation first, and then the fit that the calculator will serve.")
    if model is None and len(evaluation.draws) > 1:
        raise InputError(f"Several models were evaluated. Choose this fit's with model=: {list(evaluation.draws)}.")
    windows = []
    for landmark, horizon, cause in evaluation.keys:
        check_names("evaluated cause", [cause], [each.name for each in fit.model.causes])
        if isinstance(landmark, str):
            raise InputError(f"A calculator needs an evaluation at times that all share, not at landmark={landmark!r}.")
        scores = evaluation.accuracy(landmark, horizon, cause, model)
        if scores.risk is not None and len(scores.risk) >= 2 * SMALLEST_GROUP:
            windows.append(_scores(scores, float(landmark), float(horizon), cause))
    if not windows:
        raise InputError(f"No window has scores of {2 * SMALLEST_GROUP} subjects or more. Evaluate a larger cohort.")
    # Only the notes on the scores' optimism: the others count handfuls of subjects.
    is_optimistic = any("optimistic" in note for note in evaluation.cohort_notes)
    notes = ["The model had seen some or all of these patients, so it will do less well on others."] * is_optimistic
    return Aggregates(FORMAT, _digest(fit), windows, notes)


def read_aggregates(source: Evaluation | PathLike, fit: Result) -> Aggregates:
    if isinstance(source, Evaluation):
        return aggregate(source, fit)
    text = Path(source).expanduser().read_bytes()
    try:
        check_format(source, msgspec.json.decode(text, type=_Stamp).format, FORMAT)
        aggregates = msgspec.json.decode(text, type=Aggregates)
    except msgspec.DecodeError as error:
        raise InputError(
            f"{source} holds no aggregates ({error}). Write them with `jmstan evaluate --aggregates`, or with "
            "jmstan.save_aggregates."
        ) from None
    if aggregates.fit != _digest(fit):
        raise InputError(f"{source} was saved for another fit. Evaluate this one, and save its aggregates.")
    return aggregates


def _scores(scores: Accuracy, landmark: float, horizon: float, cause: str) -> Scores:
    assert scores.risk is not None
    risks, counts = np.sort(scores.risk), scores.window.counts
    groups = min(len(risks) // SMALLEST_GROUP, MOST_GROUPS)
    edges = np.arange(1, groups) * len(risks) // groups
    cuts = [rounded((risks[edge - 1] + risks[edge]) / 2, 2) for edge in edges]
    window = Scores(landmark, horizon, cause, _coarse(len(risks)), cuts)
    if min(counts["events"], counts["survivors"] + counts["competing"]) < SMALLEST_GROUP:
        return window
    table = scores.summary().loc[list(MEASURES), ["estimate", "lower", "upper"]].dropna().round(2)
    measures = {name: tuple(map(float, row)) for name, row in table.iterrows()}
    return msgspec.structs.replace(window, events=_coarse(counts["events"]), measures=measures)


def _coarse(count: int) -> int:
    return round(count / SMALLEST_GROUP) * SMALLEST_GROUP


def _digest(fit: Result) -> str:
    draws = (np.asarray(fit.draws.parameters[name], "<f4").tobytes() for name in sorted(fit.names))
    return hashlib.sha256(b"".join(draws)).hexdigest()[:16]
