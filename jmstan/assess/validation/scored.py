"""Who is scored in each window, with their outcomes, weights and risks by draw."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from jmstan.assess.validation.calibration import decile_slope
from jmstan.assess.validation.landmarks import Name
from jmstan.assess.validation.leaving import Leaving
from jmstan.assess.validation.window import CAUSE, OTHER_CAUSE, Window
from jmstan.support.arrays import Array

KEYS = ["landmark", "horizon", "cause"]
Key = tuple[Name, float, str]
# What is scored: a subject at a landmark. `start` is its own landmark, or 0 for one that all share.
CASE = ["id", "start"]
BY_DRAW = ("auc", "brier", "r2", "observed_expected", "decile_slope")
# If a model gives no risk to more than this share of those at risk, the rest no longer stand for the cohort.
MOST_LEFT_OUT = 0.1


def keyed(predictions: pd.DataFrame, keys: Sequence[Key]) -> pd.DataFrame:
    """With each landmark's name in place of its time."""
    name = keys[0][0]
    if isinstance(name, str):
        return predictions.assign(start=predictions.landmark, landmark=name)
    return predictions.assign(start=0.0)


def draws_by_window(predictions: pd.DataFrame, risks: Array, keys: Sequence[Key]) -> dict[Key, pd.DataFrame]:
    table = keyed(predictions, keys)
    cases, windows = pd.MultiIndex.from_frame(table[CASE]), table.groupby(KEYS).indices
    return {key: pd.DataFrame(risks[windows[key]], cases[windows[key]]) for key in keys if key in windows}


@dataclass(frozen=True)
class Scored:
    """Who is scored in one window."""

    risks: pd.DataFrame  # by CASE, with a column for each estimable model
    left_out: pd.Series  # the reason for each
    obstacles: dict[str, str]  # why each other model is not estimable

    @classmethod
    def among(cls, predictions: pd.DataFrame, models: list[str]) -> Scored:
        risks, flags = (
            predictions.pivot(index=CASE, columns="model", values=name).reindex(columns=models)
            for name in ("risk", "flag")
        )
        missing = risks.isna()
        reasons = flags.astype(object).where(flags.notna() & (flags != ""), "the training data cannot support it")
        obstacles = {
            model: f"not estimable: {lacks.sum():,} of {len(lacks):,} subjects have no risk: "
            + commonest(reasons[model][lacks])
            for model, lacks in missing.items()
            if lacks.sum() > MOST_LEFT_OUT * len(lacks)
        }
        missing = missing.drop(columns=list(obstacles))
        lacking = missing.any(axis=1)
        left_out = pd.Series([reasons.at[who, row.idxmax()] for who, row in missing[lacking].iterrows()], dtype=object)
        return cls(risks.loc[~lacking, missing.columns], left_out, obstacles)

    def window(self, outcomes: pd.DataFrame, key: Key, leaving: Leaving, models: list[str]) -> Window:
        """The weights may depend on these models' risks."""
        (name, horizon, cause), (ids, start) = key, map(self.risks.index.get_level_values, CASE)
        seen, own = outcomes.loc[ids], start.to_numpy(float)
        status = np.where(seen.cause == cause, CAUSE, np.where(seen.cause == "", 0, OTHER_CAUSE))
        landmark = own if isinstance(name, str) else name
        window = Window.after(landmark, horizon, seen.time.to_numpy(), status)
        risks = self.risks.filter(models).to_numpy(float)
        window = leaving.weighted(window, name, horizon, ids, np.broadcast_to(landmark, len(ids)), risks)
        return replace(window, subject=None if ids.is_unique else pd.factorize(ids)[0])


def commonest(flags: pd.Series, most: int = 3) -> str:
    """The commonest of the reasons that these flags give, each with its number of subjects."""
    counts = flags.astype(object).str.split("; ").explode().value_counts().sort_index()
    counts = counts.sort_values(ascending=False, kind="stable")
    shown = [f"{reason} ({count:,} subject{'s' * (count > 1)})" for reason, count in counts.iloc[:most].items()]
    return "; ".join(shown + ["others, in the flags of predictions"] * (len(counts) > most))


def score_draws(window: Window, risks: Array) -> Array:
    """Asar et al.'s way: the measures of BY_DRAW, once for each posterior draw of the (subjects, draws) risks."""
    observed, rows = window.mean(window.case)[0], []
    for risk in risks.T.astype(float, order="C"):
        values = window.auc(risk)[0], window.brier(risk)[0], window.r2(risk)[0]
        rows.append((*values, observed / (risk.mean() or np.nan), decile_slope(window, risk)))
    return np.array(rows)
