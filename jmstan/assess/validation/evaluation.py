"""Evaluation: several models' predictions on one cohort, scored over landmarks."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jmstan.assess.validation.accuracy import Accuracy, score
from jmstan.assess.validation.censoring import CoxWeights
from jmstan.assess.validation.coverage import coverage_table
from jmstan.assess.validation.decisions import THRESHOLDS, Thresholds, read_thresholds
from jmstan.assess.validation.landmarks import Name
from jmstan.assess.validation.leaving import COX, Leaving
from jmstan.assess.validation.product_limit import agree
from jmstan.assess.validation.scored import BY_DRAW, CASE, KEYS, Key, Scored, commonest, keyed, score_draws
from jmstan.assess.validation.window import Window
from jmstan.data.groups import BySubject, read_groups
from jmstan.data.sources import Tables
from jmstan.support.errors import InputError, check_names, listing

JOINT, COMPARATOR = "joint", "landmark Cox"
HEADLINES = ["auc", "brier", "r2", "observed_expected", "calibration_slope", "ici"]
MOST_GROUPS = 100


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """Made by `Fit.evaluate` or `jmstan.cross_validate`.

    predictions: model, id, landmark, horizon, cause, risk and flag, for the subjects at risk.
    outcomes: each subject's time and cause (empty if censored), by id.
    groups: each subject's subgroup, if `by` was given.

    All models are scored on the same subjects: those who have a risk under every model that is estimable.
    """

    predictions: pd.DataFrame
    outcomes: pd.DataFrame
    keys: tuple[Key, ...]
    draws: Mapping[str, Mapping[Key, pd.DataFrame]]  # by model and window: the risks for each posterior draw
    forecasts: pd.DataFrame
    leaving: Leaving
    groups: pd.Series | None = None
    cohort_notes: tuple[str, ...] = ()

    @classmethod
    def combine(cls, evaluations: Mapping[str, Evaluation]) -> Evaluation:
        """Several fits' evaluations of the same cohort, side by side under the given names.

        Comparators that differ are each kept, as "landmark Cox (name)". All are scored with the same weights.
        """
        if not isinstance(evaluations, Mapping) or not evaluations:
            raise InputError('combine takes evaluations by name, as in {"normal": first, "robust": second}.')
        first = next(iter(evaluations.values()))
        models, forecasts, comparators = [], [], {}
        draws: dict[str, Mapping[Key, pd.DataFrame]] = {}
        for name, each in evaluations.items():
            each = first._aligned(each)
            names = {model: name if model == JOINT else f"{name}: {model}" for model in each.models}
            for model, rows in each.predictions.groupby("model", sort=False):
                if model == COMPARATOR:
                    comparators[name] = rows
                else:
                    models.append((names[model], rows))
            draws |= {names[model]: risks for model, risks in each.draws.items()}
            forecasts.append(each.forecasts.assign(model=each.forecasts.model.map(names)))
        models += _distinct(comparators)
        if len(dict(models)) < len(models):
            raise InputError(f"Two models would share a name among {listing(dict(models), 20)}. Choose another.")
        tables = [rows.assign(model=name) for name, rows in models] or [first.predictions]
        notes = (
            note if all(note in other.cohort_notes for other in evaluations.values()) else f"{name}: {note}"
            for name, each in evaluations.items()
            for note in each.cohort_notes
        )
        return replace(
            first,
            predictions=pd.concat(tables, ignore_index=True),
            draws=draws,
            forecasts=pd.concat([rows for rows in forecasts if len(rows)] or forecasts[:1], ignore_index=True),
            leaving=Leaving.combine([each.leaving for each in evaluations.values()]),
            cohort_notes=tuple(dict.fromkeys(notes)),
        )

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader of the scores should know, such as who was left out of them."""
        left_out = (
            f"{_place(*key)}: {len(scored.left_out):,} of {len(scored.left_out) + len(scored.risks):,} subjects at "
            f"risk are left out of every model's scores, for want of a risk: {commonest(scored.left_out)}."
            for key, scored in self._scored.items()
            if len(scored.left_out)
        )
        modelled = [key for key, window in self._windows.items() if isinstance(window.weighting, CoxWeights)]
        weighted = (
            f"In {len(modelled)} of {len(self.keys)} windows the censoring weights come from a Cox model of leaving. "
            "They assume that it depends only on the risk, the covariates and the marker values seen so far."
        )
        stranded = (
            f"{_place(*key)}: at one end of {window.stranded}, hardly anybody is followed to the horizon. Others with "
            "the same risk stand in for them, which the data cannot check. A shorter horizon would not need that."
            for key, window in self._windows.items()
            if window.stranded
        )
        certain = (
            f"{_place(*key)}: about {window.weighting.shortfall:.0%} of those at risk were all but sure to leave. No "
            "weights can stand in for them, so the scores are biased towards those who stayed."
            for key, window in self._windows.items()
            if isinstance(window.weighting, CoxWeights) and window.weighting.shortfall
        )
        return (*self.cohort_notes, *stranded, *certain, *[weighted] * bool(modelled), *left_out)

    @property
    def models(self) -> list[str]:
        return list(self.predictions.model.unique()) or [JOINT]

    def accuracy(
        self,
        landmark: Name | None = None,
        horizon: float | None = None,
        cause: str | None = None,
        model: str | None = None,
    ) -> Accuracy:
        """One model's full scores, with the ROC curve and the calibration table. By default the first model's."""
        check_names("model", [model or self.models[0]], self.models)
        found = self._matching(landmark, horizon, cause)
        if len(found) != 1:
            raise InputError(f"Choose one (landmark, horizon, cause) of {listing(self.keys, 20)}.")
        return self._scores[model or self.models[0], found[0]]

    @cached_property
    def by_draw(self) -> pd.DataFrame:
        """Some of the measures, once for each posterior draw of the risks."""
        rows = []
        for (model, key), scores in self._scores.items():
            if not scores.reason and model in self.draws:
                risks = self.draws[model][key].reindex(self._scored[key].risks.index).to_numpy()
                rows += [(model, *key, draw, *values) for draw, values in enumerate(score_draws(scores.window, risks))]
        return pd.DataFrame(rows, columns=["model", *KEYS, "draw", *BY_DRAW]).astype(dict.fromkeys(BY_DRAW, float))

    def summary(self) -> pd.DataFrame:
        """Each measure of the point predictions with its sampling interval, and its mean and interval over draws."""
        rows = []
        for (model, key), scores in self._scores.items():
            note = scores.reason or "; ".join(filter(None, [scores.remark, self._flags.get((model, *key))]))
            rows.append(self._labelled(scores.summary(), key, model=model).assign(note=note))
        table = pd.concat(rows, ignore_index=True)
        draws = self.by_draw.melt(["model", *KEYS], list(BY_DRAW), "measure").groupby(["model", *KEYS, "measure"]).value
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

        `left_out` counts the others at risk, who lack a risk. If there are any, `reason` says why. `weights` names
        the kind of censoring weights, which have a mean of one.
        """
        rows = []
        for key, scored in self._scored.items():
            window = self._windows[key]
            largest = np.nan if window.obstacle else window.censoring.weights.max()
            counts: dict[str, Any] = window.counts | {"left_out": len(scored.left_out)}
            counts |= {"weights": window.censoring.name, "largest_weight": largest}
            rows.append(dict(zip(KEYS, key, strict=True)) | counts | {"reason": commonest(scored.left_out)})
        table = pd.DataFrame(rows)
        return self._tidy(table if table.left_out.any() else table.drop(columns="reason"))

    def net_benefit(self, thresholds: Thresholds = THRESHOLDS) -> pd.DataFrame:
        """`Accuracy.net_benefit` for each model and window."""
        values = read_thresholds(thresholds)
        return self._stacked(lambda scores: scores.net_benefit(values))

    def classification(self, thresholds: Thresholds = THRESHOLDS) -> pd.DataFrame:
        """Sensitivity, specificity and predictive values at each threshold, for each model and window."""
        values = read_thresholds(thresholds)
        return self._stacked(lambda scores: scores.classification(values))

    def calibration_curve(self) -> pd.DataFrame:
        """The smooth curve of observed against predicted risk with its 95% band, for each model and window."""
        return self._stacked(lambda scores: scores.calibration_curve)

    def risk_distribution(self) -> pd.DataFrame:
        """The risks of those with each outcome, for each model and window."""
        return self._stacked(Accuracy.risk_distribution)

    def coverage(self) -> pd.DataFrame:
        """By landmark and marker: the share of later values within their forecasts' 95% bands, with its interval."""
        return coverage_table(self.forecasts)

    def subset(self, ids: Iterable[Any]) -> Evaluation:
        """The evaluation of these subjects alone, with censoring weights of their own."""
        ids = list(ids)
        if len(absent := pd.Index(ids).difference(self.outcomes.index, sort=False)) or not ids:
            raise InputError(f"subset takes ids of the cohort that was scored, not {listing(absent) or 'none'}.")
        # What the whole cohort shows of leaving, a part may be too small to show.
        is_modelled = any(isinstance(window.weighting, CoxWeights) for window in self._windows.values())
        return replace(
            self,
            predictions=self.predictions[self.predictions.id.isin(ids)],
            outcomes=self.outcomes[self.outcomes.index.isin(ids)],
            forecasts=self.forecasts[self.forecasts.id.isin(ids)],
            leaving=replace(self.leaving, method=COX) if is_modelled else self.leaving,
            groups=None if self.groups is None else self.groups[self.groups.index.isin(ids)],
        )

    def subgroups(self, by: BySubject | None = None) -> pd.DataFrame:
        """The measures within each group: those of `by`, a Series or dict by id, or else the evaluation's own."""
        if isinstance(by, str) or (by is None and self.groups is None):
            raise InputError("Give subgroups a Series or dict by id, or give evaluate a column as by=.")
        if by is None:
            return self._subgroups.copy()
        ids, name = self.outcomes.index, str(getattr(getattr(by, "index", None), "name", None) or "id")
        return self._within(read_subgroups(by, (pd.DataFrame({name: ids}), None), ids, name))

    def __repr__(self) -> str:
        table = self.summary()
        keys = [name for name in (*KEYS, "model") if name in table]
        wide = table.pivot(index=keys, columns="measure", values="estimate")[HEADLINES]
        remarks: dict[tuple[str, str], list[str]] = {}
        for row in table[table.note != ""].drop_duplicates(keys).itertuples():
            place = _place(row.landmark, row.horizon, getattr(row, "cause", "event"))
            remarks.setdefault((place, row.note), []).append(str(row.model))
        notes = list(self.notes)
        for (place, note), models in remarks.items():
            notes.append(f"{', '.join([place, *models] if models != self.models else [place])}: {note}.")
        if len(coverage := self.coverage()):
            shares = coverage.pivot(index="landmark", columns=["model", "marker"], values="coverage").agg(
                ["min", "max"]
            )
            for (model, marker), (low, high) in shares.items():
                span = " to ".join(dict.fromkeys([f"{low:.0%}", f"{high:.0%}"]))
                notes.append(f"The 95% forecast bands of {model} held {span} of the later values of {marker}.")
        return "\n".join([wide.round(3).to_string(), *notes])

    def _matching(self, landmark: Name | None, horizon: float | None, cause: str | None) -> list[Key]:
        def fits(own: Name, asked: Name | None) -> bool:
            return asked is None or (
                own == asked if isinstance(own, str) or isinstance(asked, str) else agree(own, asked)
            )

        return [key for key in self.keys if all(map(fits, key, (landmark, horizon, cause)))]

    def _aligned(self, other: Evaluation) -> Evaluation:
        """The other, under this one's landmarks and horizons."""
        ours, theirs = self.outcomes, other.outcomes.reindex(self.outcomes.index)
        if not (len(ours) == len(other.outcomes) and agree(ours.time, theirs.time) and all(ours.cause == theirs.cause)):
            raise InputError("Evaluations can be combined only for the same cohort: ids, times and causes.")
        matches = {key: self._matching(*key) for key in other.keys}
        if len(self.keys) != len(matches) or not all(matches.values()):
            raise InputError("Evaluations can be combined only for the same landmarks, horizons and causes.")
        times = {name: {key[k]: found[0][k] for key, found in matches.items()} for k, name in enumerate(KEYS[:2])}
        other = replace(
            other,
            predictions=other.predictions.replace(times),
            forecasts=other.forecasts.replace({"landmark": times["landmark"]}),
            draws={model: {matches[key][0]: x for key, x in own.items()} for model, own in other.draws.items()},
        )
        cases = (pd.MultiIndex.from_frame(each._keyed[CASE]).unique() for each in (self, other))
        if isinstance(self.keys[0][0], str) and len(next(cases).symmetric_difference(next(cases), sort=False)):
            raise InputError("Evaluations can be combined only if each subject has the same landmarks in all of them.")
        return other

    @cached_property
    def _subgroups(self) -> pd.DataFrame:
        assert self.groups is not None
        return self._within(self.groups)

    def _within(self, groups: pd.Series) -> pd.DataFrame:
        tables = []
        for group, members in groups.groupby(groups, observed=True):
            part = replace(self.subset(members.index), draws={})
            table = part.summary().drop(columns=["draws_mean", "draws_lower", "draws_upper"])
            counts = part.frequencies().filter([*KEYS, "at_risk", "events"])
            table = table.merge(counts)
            tables.append(table.assign(group=group)[["group", *table.columns.drop("note"), "note"]])
        return pd.concat(tables, ignore_index=True)

    def _stacked(self, table_of: Callable[[Accuracy], pd.DataFrame]) -> pd.DataFrame:
        tables = [
            table.assign(model=model, **dict(zip(KEYS, key, strict=True)))[["model", *KEYS, *table]]
            for (model, key), scores in self._scores.items()
            for table in [table_of(scores)]
        ]
        return self._tidy(pd.concat([table for table in tables if len(table)] or tables, ignore_index=True))

    @cached_property
    def _keyed(self) -> pd.DataFrame:
        return keyed(self.predictions, self.keys)

    @cached_property
    def _scored(self) -> dict[Key, Scored]:
        groups = dict(list(self._keyed.groupby(KEYS)))
        return {key: Scored.among(groups.get(key, self._keyed[:0]), self.models) for key in self.keys}

    @cached_property
    def _windows(self) -> dict[Key, Window]:
        # Not the comparator's risks, so that asking for it changes no other model's scores.
        fitted = [model for model in self.models if COMPARATOR not in str(model)]
        return {key: scored.window(self.outcomes, key, self.leaving, fitted) for key, scored in self._scored.items()}

    @cached_property
    def _scores(self) -> dict[tuple[str, Key], Accuracy]:
        windows, result = self._windows, {}
        for model, (key, scored) in itertools.product(self.models, self._scored.items()):
            if model in scored.obstacles:
                result[model, key] = Accuracy(windows[key], windows[key].obstacle or scored.obstacles[model])
            else:
                result[model, key] = score(windows[key], scored.risks[model].to_numpy(float))
        return result

    @cached_property
    def _flags(self) -> dict[tuple[Any, ...], str]:
        flagged = self._keyed[(self.predictions.flag != "") & self.predictions.risk.notna()]
        return {key: commonest(flags) for key, flags in flagged.groupby(["model", *KEYS]).flag}

    @staticmethod
    def _labelled(table: pd.DataFrame, key: Key, **labels: str) -> pd.DataFrame:
        front = pd.DataFrame({**labels, **dict(zip(KEYS, key, strict=True)), "measure": table.index})
        return front.join(table.reset_index(drop=True))

    def _tidy(self, table: pd.DataFrame) -> pd.DataFrame:
        single = {key[2] for key in self.keys} == {"event"}
        return table.drop(columns=["cause", "competing"], errors="ignore") if single else table


def landmark_text(landmark: Name) -> str:
    return landmark if isinstance(landmark, str) else f"{landmark:g}"


def _place(landmark: Name, horizon: float, cause: str) -> str:
    return f"Landmark {landmark_text(landmark)}, horizon {horizon:g}{f', {cause}' * (cause != 'event')}"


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


def read_subgroups(by: BySubject, tables: Tables, ids: pd.Index, id_column: str) -> pd.Series:
    groups = read_groups("by", by, tables, ids, id_column)
    if groups.nunique() > MOST_GROUPS:
        raise InputError(f"by has {groups.nunique():,} values, and the limit is {MOST_GROUPS}. Cut it into groups.")
    return groups
