"""Evaluation: several models' predictions on one cohort, scored over landmarks."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jmstan.arrays import Array
from jmstan.errors import InputError, check_names, listing
from jmstan.validation.accuracy import MEASURES, Accuracy, score
from jmstan.validation.window import CAUSE, OTHER_CAUSE, Window

JOINT, COMPARATOR = "joint", "landmark Cox"
KEYS = ["landmark", "horizon", "cause"]
Key = tuple[float, float, str]


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """Made by `Fit.evaluate` or `jmstan.cross_validate`.

    predictions: model, id, landmark, horizon, cause, risk and flag, for the subjects at risk.
    outcomes: each subject's time and cause (empty if censored), by id.
    by_draw: each measure, once for each posterior draw of the risks.
    """

    predictions: pd.DataFrame
    outcomes: pd.DataFrame
    by_draw: pd.DataFrame
    keys: tuple[Key, ...]
    notes: tuple[str, ...] = ()

    @classmethod
    def combine(cls, evaluations: Mapping[str, Evaluation]) -> Evaluation:
        """Several fits' evaluations of the same cohort, side by side under the given names."""
        first = next(iter(evaluations.values()))
        for each in evaluations.values():
            if each.keys != first.keys or not each.outcomes.equals(first.outcomes):
                raise InputError("Evaluations can be combined only for the same cohort, landmarks and horizons.")

        def renamed(field: str) -> list[pd.DataFrame]:
            return [
                getattr(each, field).query("model == @JOINT").assign(model=name) for name, each in evaluations.items()
            ]

        predictions = pd.concat([*renamed("predictions"), first.predictions.query("model == @COMPARATOR")])
        notes = tuple(dict.fromkeys(note for each in evaluations.values() for note in each.notes))
        return replace(first, predictions=predictions, by_draw=pd.concat(renamed("by_draw")), notes=notes)

    @property
    def models(self) -> list[str]:
        return list(self.predictions.model.unique()) or [JOINT]

    def accuracy(
        self, landmark: float, horizon: float | None = None, cause: str | None = None, model: str | None = None
    ) -> Accuracy:
        """One model's full scores, with the ROC curve and the calibration table. By default the first model's."""
        check_names("model", [model or self.models[0]], self.models)
        found = [
            key
            for key in self.keys
            if all(w is None or w == k for w, k in zip((landmark, horizon, cause), key, strict=True))
        ]
        if len(found) != 1:
            raise InputError(f"Choose one (landmark, horizon, cause) of {listing(self.keys, 20)}.")
        return self._scores[model or self.models[0], found[0]]

    def summary(self) -> pd.DataFrame:
        """Each measure of the point predictions with its sampling interval, and its mean and interval over draws."""
        rows = []
        for (model, key), scores in self._scores.items():
            note = scores.reason or "; ".join(self._flags.get((model, *key), ()))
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
        """At risk, events, competing events, censored and survivors, by landmark."""
        rows = [
            dict(zip(KEYS, key, strict=True)) | self._scores[self.models[0], key].window.counts for key in self.keys
        ]
        return self._tidy(pd.DataFrame(rows))

    def __repr__(self) -> str:
        table = self.summary()
        keys = [name for name in (*KEYS, "model") if name in table]
        wide = table.pivot(index=keys, columns="measure", values="estimate")[list(MEASURES)]
        remarks = table[table.note != ""].drop_duplicates(["landmark", "horizon", "note"])
        notes = [
            *self.notes,
            *(f"Landmark {r.landmark:g}, horizon {r.horizon:g}: {r.note}." for r in remarks.itertuples()),
        ]
        return "\n".join([wide.round(3).to_string(), *notes])

    @cached_property
    def _scores(self) -> dict[tuple[str, Key], Accuracy]:
        groups, result = dict(list(self.predictions.groupby(["model", *KEYS]))), {}
        for model, key in itertools.product(self.models, self.keys):
            rows = groups.get((model, *key), self.predictions[:0])
            outcomes, risk = window_of(self.outcomes, rows.id, key), rows.risk.to_numpy(float)
            unfitted = Accuracy(
                outcomes, outcomes.obstacle or "not estimable: the training data cannot support this model"
            )
            result[model, key] = unfitted if np.isnan(risk).any() else score(outcomes, risk)
        return result

    @cached_property
    def _flags(self) -> dict[tuple[Any, ...], list[str]]:
        flagged = self.predictions[self.predictions.flag != ""]
        counts = flagged.groupby(["model", *KEYS]).flag
        return {
            key: [f"{flag} ({count} subjects)" for flag, count in flags.value_counts().items()] for key, flags in counts
        }

    @staticmethod
    def _labelled(table: pd.DataFrame, key: Key, **labels: str) -> pd.DataFrame:
        front = pd.DataFrame({**labels, **dict(zip(KEYS, key, strict=True)), "measure": table.index})
        return front.join(table.reset_index(drop=True))

    def _tidy(self, table: pd.DataFrame) -> pd.DataFrame:
        single = {key[2] for key in self.keys} == {"event"}
        return table.drop(columns=["cause", "competing"], errors="ignore") if single else table


def window_of(outcomes: pd.DataFrame, ids: pd.Series, key: Key) -> Window:
    seen = outcomes.loc[ids]
    status = np.where(seen.cause == key[2], CAUSE, np.where(seen.cause == "", 0, OTHER_CAUSE))
    return Window(seen.time.to_numpy(), status, key[0] + key[1])


def score_draws(predictions: pd.DataFrame, risks: Array, outcomes: pd.DataFrame) -> pd.DataFrame:
    """Asar et al.'s way: each measure once for each posterior draw of the risks."""
    rows = []
    for key, places in predictions.groupby(KEYS).indices.items():
        window = window_of(outcomes, predictions.id.iloc[places], key)
        for draw, risk in enumerate(() if window.obstacle else risks[places].T):
            values = window.auc(risk)[0], window.brier(risk)[0], window.r2(risk)[0], window.calibration(risk, 10)[1]
            rows.append((JOINT, *key, draw, *values))
    return pd.DataFrame(rows, columns=["model", *KEYS, "draw", *MEASURES]).astype(dict.fromkeys(MEASURES, float))
