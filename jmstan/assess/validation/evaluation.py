"""Evaluation: several models' predictions on one cohort, scored over landmarks."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jmstan.assess.validation.accuracy import MEASURES, Accuracy, score
from jmstan.assess.validation.product_limit import agree
from jmstan.assess.validation.window import CAUSE, OTHER_CAUSE, Window
from jmstan.support.arrays import Array
from jmstan.support.errors import InputError, check_names, listing

JOINT, COMPARATOR = "joint", "landmark Cox"
KEYS = ["landmark", "horizon", "cause"]
Key = tuple[float, float, str]
# If a model gives no risk to more than this share of those at risk, the rest no longer stand for the cohort.
MOST_LEFT_OUT = 0.1


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """Made by `Fit.evaluate` or `jmstan.cross_validate`.

    predictions: model, id, landmark, horizon, cause, risk and flag, for the subjects at risk.
    outcomes: each subject's time and cause (empty if censored), by id.
    by_draw: each measure, once for each posterior draw of the risks.

    All models are scored on the same subjects: those who have a risk under every model that is estimable.
    """

    predictions: pd.DataFrame
    outcomes: pd.DataFrame
    by_draw: pd.DataFrame
    keys: tuple[Key, ...]
    cohort_notes: tuple[str, ...] = ()

    @classmethod
    def combine(cls, evaluations: Mapping[str, Evaluation]) -> Evaluation:
        """Several fits' evaluations of the same cohort, side by side under the given names.

        Comparators that differ are each kept, as "landmark Cox (name)".
        """
        if not isinstance(evaluations, Mapping) or not evaluations:
            raise InputError('combine takes evaluations by name, as in {"normal": first, "robust": second}.')
        first = next(iter(evaluations.values()))
        models, draws, comparators = [], [], {}
        for name, each in evaluations.items():
            predictions, by_draw = first._aligned(each)
            names = {model: name if model == JOINT else f"{name}: {model}" for model in each.models}
            for model, rows in predictions.groupby("model", sort=False):
                if model == COMPARATOR:
                    comparators[name] = rows
                else:
                    models.append((names[model], rows))
            draws.append(by_draw.assign(model=by_draw.model.map(names)))
        models += _distinct(comparators)
        if len(dict(models)) < len(models):
            raise InputError(f"Two models would share a name among {listing(dict(models), 20)}. Choose another.")
        tables = [rows.assign(model=name) for name, rows in models] or [first.predictions]
        notes = (
            note if all(note in other.cohort_notes for other in evaluations.values()) else f"{name}: {note}"
            for name, each in evaluations.items()
            for note in each.cohort_notes
        )
        predictions, by_draw = (pd.concat(parts, ignore_index=True) for parts in (tables, draws))
        return cls(predictions, first.outcomes, by_draw, first.keys, tuple(dict.fromkeys(notes)))

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader of the scores should know, such as who was left out of them."""
        left_out = (
            f"{_place(*key)}: {len(scored.left_out):,} of {len(scored.left_out) + len(scored.risks):,} subjects at "
            f"risk are left out of every model's scores, for want of a risk: {_reasons(scored.left_out)}."
            for key, scored in self._scored.items()
            if len(scored.left_out)
        )
        return (*self.cohort_notes, *left_out)

    @property
    def models(self) -> list[str]:
        return list(self.predictions.model.unique()) or [JOINT]

    def accuracy(
        self, landmark: float, horizon: float | None = None, cause: str | None = None, model: str | None = None
    ) -> Accuracy:
        """One model's full scores, with the ROC curve and the calibration table. By default the first model's."""
        check_names("model", [model or self.models[0]], self.models)
        found = self._matching(landmark, horizon, cause)
        if len(found) != 1:
            raise InputError(f"Choose one (landmark, horizon, cause) of {listing(self.keys, 20)}.")
        return self._scores[model or self.models[0], found[0]]

    def summary(self) -> pd.DataFrame:
        """Each measure of the point predictions with its sampling interval, and its mean and interval over draws."""
        rows = []
        for (model, key), scores in self._scores.items():
            note = scores.reason or self._flags.get((model, *key), "")
            rows.append(self._labelled(scores.summary(), key, model=model).assign(note=note))
        table = pd.concat(rows, ignore_index=True)
        draws = (
            self.by_draw.melt(["model", *KEYS], list(MEASURES), "measure").groupby(["model", *KEYS, "measure"]).value
        )
        bands = pd.DataFrame(
            {"draws_mean": draws.mean(), "draws_lower": draws.quantile(0.025), "draws_upper": draws.quantile(0.975)}
        )
        table = (
            table.merge(bands.reset_index(), how="left") if len(bands) else table.assign(**dict.fromkeys(bands, np.nan))
        )
        return self._tidy(table[[*table.columns.drop("note"), "note"]])

    def differences(self, reference: str | None = None) -> pd.DataFrame:
        """Each model's measures minus the reference's (by default the last model's), with paired intervals."""
        reference = reference or self.models[-1]
        check_names("model", [reference], self.models)
        rows = [
            self._labelled(scores.difference(self._scores[reference, key]), key, model=model, reference=reference)
            for (model, key), scores in self._scores.items()
            if model != reference
        ]
        if not rows:
            raise InputError("Differences need two models: use the comparator, or Evaluation.combine.")
        return self._tidy(pd.concat(rows, ignore_index=True))

    def frequencies(self) -> pd.DataFrame:
        """By landmark: how many of those scored are at risk, events, competing events, censored and survivors.

        `left_out` counts the others at risk, who lack a risk. If there are any, `reason` says why.
        """
        rows = []
        for key, scored in self._scored.items():
            counts = self._scores[self.models[0], key].window.counts | {"left_out": len(scored.left_out)}
            rows.append(dict(zip(KEYS, key, strict=True)) | counts | {"reason": _reasons(scored.left_out)})
        table = pd.DataFrame(rows)
        return self._tidy(table if table.left_out.any() else table.drop(columns="reason"))

    def __repr__(self) -> str:
        table = self.summary()
        keys = [name for name in (*KEYS, "model") if name in table]
        wide = table.pivot(index=keys, columns="measure", values="estimate")[list(MEASURES)]
        remarks: dict[tuple[str, str], list[str]] = {}
        for row in table[table.note != ""].drop_duplicates(keys).itertuples():
            place = _place(row.landmark, row.horizon, getattr(row, "cause", "event"))
            remarks.setdefault((place, row.note), []).append(str(row.model))
        notes = list(self.notes)
        for (place, note), models in remarks.items():
            notes.append(f"{', '.join([place, *models] if models != self.models else [place])}: {note}.")
        return "\n".join([wide.round(3).to_string(), *notes])

    def _matching(self, landmark: float, horizon: float | None, cause: str | None) -> list[Key]:
        return [
            key
            for key in self.keys
            if agree(key[0], landmark) and (horizon is None or agree(key[1], horizon)) and cause in (None, key[2])
        ]

    def _aligned(self, other: Evaluation) -> list[pd.DataFrame]:
        """The other's predictions and scores by draw, under this one's landmarks and horizons."""
        ours, theirs = self.outcomes, other.outcomes.reindex(self.outcomes.index)
        if not (len(ours) == len(other.outcomes) and agree(ours.time, theirs.time) and all(ours.cause == theirs.cause)):
            raise InputError("Evaluations can be combined only for the same cohort: ids, times and causes.")
        matches = {key: self._matching(*key) for key in other.keys}
        if len(self.keys) != len(matches) or not all(matches.values()):
            raise InputError("Evaluations can be combined only for the same landmarks, horizons and causes.")
        times = {name: {key[k]: found[0][k] for key, found in matches.items()} for k, name in enumerate(KEYS[:2])}
        return [table.replace(times) for table in (other.predictions, other.by_draw)]

    @cached_property
    def _scored(self) -> dict[Key, _Scored]:
        groups = dict(list(self.predictions.groupby(KEYS)))
        return {key: _Scored.among(groups.get(key, self.predictions[:0]), self.models) for key in self.keys}

    @cached_property
    def _scores(self) -> dict[tuple[str, Key], Accuracy]:
        windows = {key: window_of(self.outcomes, scored.risks.index, key) for key, scored in self._scored.items()}
        result = {}
        for model, (key, scored) in itertools.product(self.models, self._scored.items()):
            if model in scored.obstacles:
                result[model, key] = Accuracy(windows[key], windows[key].obstacle or scored.obstacles[model])
            else:
                result[model, key] = score(windows[key], scored.risks[model].to_numpy(float))
        return result

    @cached_property
    def _flags(self) -> dict[tuple[Any, ...], str]:
        flagged = self.predictions[(self.predictions.flag != "") & self.predictions.risk.notna()]
        return {key: _reasons(flags) for key, flags in flagged.groupby(["model", *KEYS]).flag}

    @staticmethod
    def _labelled(table: pd.DataFrame, key: Key, **labels: str) -> pd.DataFrame:
        front = pd.DataFrame({**labels, **dict(zip(KEYS, key, strict=True)), "measure": table.index})
        return front.join(table.reset_index(drop=True))

    def _tidy(self, table: pd.DataFrame) -> pd.DataFrame:
        single = {key[2] for key in self.keys} == {"event"}
        return table.drop(columns=["cause", "competing"], errors="ignore") if single else table


@dataclass(frozen=True)
class _Scored:
    """Who is scored in one window."""

    risks: pd.DataFrame  # by id, with a column for each estimable model
    left_out: pd.Series  # the reason for each
    obstacles: dict[str, str]  # why each other model is not estimable

    @classmethod
    def among(cls, predictions: pd.DataFrame, models: list[str]) -> _Scored:
        risks, flags = (
            predictions.pivot(index="id", columns="model", values=name).reindex(columns=models)
            for name in ("risk", "flag")
        )
        missing = risks.isna()
        reasons = flags.astype(object).where(flags.notna() & (flags != ""), "the training data cannot support it")
        obstacles = {
            model: f"not estimable: {lacks.sum():,} of {len(lacks):,} subjects have no risk: "
            + _reasons(reasons[model][lacks])
            for model, lacks in missing.items()
            if _too_many(lacks)
        }
        missing = missing.drop(columns=list(obstacles))
        lacking = missing.any(axis=1)
        left_out = pd.Series([reasons.at[who, row.idxmax()] for who, row in missing[lacking].iterrows()], dtype=object)
        return cls(risks.loc[~lacking, missing.columns], left_out, obstacles)


def _too_many(missing: Array | pd.Series) -> bool:
    return bool(missing.sum() > MOST_LEFT_OUT * len(missing))


def _reasons(flags: pd.Series, most: int = 3) -> str:
    """The commonest of the reasons that these flags give, each with its number of subjects."""
    counts = flags.astype(object).str.split("; ").explode().value_counts().sort_index()
    counts = counts.sort_values(ascending=False, kind="stable")
    shown = [f"{reason} ({count:,} subject{'s' * (count > 1)})" for reason, count in counts.iloc[:most].items()]
    return "; ".join(shown + ["others, in the flags of predictions"] * (len(counts) > most))


def _place(landmark: float, horizon: float, cause: str) -> str:
    return f"Landmark {landmark:g}, horizon {horizon:g}{f', {cause}' * (cause != 'event')}"


def _distinct(comparators: Mapping[str, pd.DataFrame]) -> list[tuple[str, pd.DataFrame]]:
    """Each different comparator once, named after the models that it came with unless it is the only one."""
    risks = {name: rows.set_index(["id", *KEYS]).risk for name, rows in comparators.items()}

    def same(first: pd.Series, second: pd.Series) -> bool:
        first, second = first.align(second)
        return np.allclose(first, second, rtol=0, atol=1e-6, equal_nan=True)

    owners: dict[str, list[str]] = {}
    for name in risks:
        owners.setdefault(next(other for other in risks if same(risks[name], risks[other])), []).append(str(name))
    return [
        (COMPARATOR if len(owners) == 1 else f"{COMPARATOR} ({', '.join(names)})", comparators[first])
        for first, names in owners.items()
    ]


def window_of(outcomes: pd.DataFrame, ids: pd.Series | pd.Index, key: Key) -> Window:
    seen = outcomes.loc[ids]
    status = np.where(seen.cause == key[2], CAUSE, np.where(seen.cause == "", 0, OTHER_CAUSE))
    return Window(seen.time.to_numpy(), status, key[0] + key[1])


def score_draws(predictions: pd.DataFrame, risks: Array, outcomes: pd.DataFrame) -> pd.DataFrame:
    """Asar et al.'s way: each measure once for each posterior draw of the risks, among the subjects who have one."""
    rows = []
    for key, everyone in predictions.groupby(KEYS).indices.items():
        missing = np.isnan(risks[everyone]).any(axis=1)
        if _too_many(missing):
            continue
        places = everyone[~missing]
        window = window_of(outcomes, predictions.id.iloc[places], key)
        for draw, risk in enumerate(() if window.obstacle else risks[places].T):
            values = window.auc(risk)[0], window.brier(risk)[0], window.r2(risk)[0], window.calibration(risk, 10)[1]
            rows.append((JOINT, *key, draw, *values))
    return pd.DataFrame(rows, columns=["model", *KEYS, "draw", *MEASURES]).astype(dict.fromkeys(MEASURES, float))
