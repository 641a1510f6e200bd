"""Every kind of model in tests/kinds.py, crossed with everything that can be asked of a fit.

Each row is one test, so that it is fitted once whichever process runs it, and each verb is a subtest. Tolerances are
multiples of the sampling error. JMSTAN_SEED chooses other cohorts.
"""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lifelines import AalenJohansenFitter, KaplanMeierFitter
from scipy import stats

import jmstan as jm
from tests.kinds import KINDS, Kind

SEED = int(os.environ.get("JMSTAN_SEED", 1))
TRAINING, NEW, DRAWS = 400, 600, 32
# There are some thousands of comparisons, and a sound product should pass them all on most seeds.
LEVEL = 1e-5
Z = stats.norm.isf(LEVEL / 2)
VERBS = []


def verb(function):
    VERBS.append(function)
    return function


@dataclass
class Study:
    """A fit to one simulated cohort, and a second cohort that is followed to the horizon without censoring."""

    kind: Kind
    folder: Path

    def __post_init__(self):
        kind, self.model = self.kind, self.kind.model
        self.plan, self.window = kind.plan(TRAINING, SEED), {"landmark": kind.landmark, "horizon": kind.horizon}
        self.visits, self.subjects = jm.simulate(kind.source, kind.truth, **self.plan, seed=SEED, keep_effects=True)
        if self.model.has_intervals:  # the same seed gives the same events, with their times
            timed = jm.simulate(kind.exact, kind.truth, **self.plan, seed=SEED)[1]
            self.subjects = self.subjects.merge(timed[["id", "years", "died"]])
        self.is_censored = self.model.marker_list[0].censored
        self.is_nuts = kind.fit_options.get("method", "nuts") == "nuts"
        options = {"chains": 2, "draws": 400, "cores": 1} if self.is_nuts else {"draws": 400}
        self.fit = self.model.fit(self.visits, self.subjects, seed=SEED, **options | kind.fit_options)
        self.new = self.simulate_new(kind.truth)

    def simulate_new(self, truth):
        plan = self.kind.plan(NEW, SEED + 1000) | {"follow_up": self.kind.landmark + self.kind.horizon}
        plan["subjects"] = plan["subjects"][plan["subjects"].entry <= self.kind.landmark]
        plan["times"] = plan["times"][plan["times"].id.isin(plan["subjects"].id)]
        visits, subjects = jm.simulate(self.kind.exact, truth, **plan, seed=SEED + 1000)
        if self.model.has_intervals:
            subjects = subjects.assign(lo=subjects.years, hi=subjects.years.where(subjects.died == 1))
        return visits, subjects

    @property
    def causes(self):
        return list(self.kind.event) if isinstance(self.kind.event, dict) else ["event"]

    def outcomes(self, subjects):
        """Each row's entry, exit and cause, which is empty if censored."""
        cause = (
            subjects.status.replace("censored", "") if "status" in subjects else np.where(subjects.died, "event", "")
        )
        years = subjects.years if "years" in subjects else 2 - subjects.died
        return subjects[["id", "entry"]].assign(years=years, cause=cause).set_index("id")

    def values(self, visits, marker):
        return self.kind.modelled.get(marker, np.positive)(visits.set_index("id")[marker].dropna())

    @cached_property
    def at_risk(self):
        last = self.outcomes(self.new[1]).sort_values("years").groupby("id").last()
        return last[last.years > self.kind.landmark]

    @cached_property
    def histories(self):
        return [table[table.id.isin(self.at_risk.index)] for table in self.new]

    @cached_property
    def risks(self):
        return self.by_cause(self.fit.predict(*self.histories, **self.window, draws=DRAWS))

    @cached_property
    def risk_draws(self):
        return self.by_cause(self.fit.risk_draws(*self.histories, **self.window, draws=DRAWS).reset_index())

    @cached_property
    def evaluation(self):
        return self.fit.evaluate(*self.new, **self.window, draws=DRAWS)

    def by_cause(self, table):
        """Each cause's rows by id, without the few subjects who have no risk."""
        tables = dict(list(table.groupby("cause"))) if "cause" in table else {"event": table}
        return {cause: rows.set_index("id").dropna() for cause, rows in tables.items()}

    def cases(self, cause, ids):
        return self.at_risk.cause[ids] == cause


def assert_near(found, expected, error):
    distance = np.abs((found - expected) / error)
    assert np.all(distance < Z), f"standard errors from what is expected:\n{distance}"


def assert_share(at_least, at_most, share):
    """Of new subjects. The fit's own error makes their count beta-binomial. Two masks allow for discrete values."""
    counts = stats.betabinom(len(at_least), share * TRAINING, (1 - share) * TRAINING)
    assert at_least.sum() >= counts.ppf(LEVEL) and at_most.sum() <= counts.isf(LEVEL), (at_least.mean(), at_most.mean())


def assert_within_bands(table, step):
    """`step` is the least by which the statistic can change."""
    assert_near(table.observed, table.replicated, (table.upper - table.lower) / 3.92 + step)
    assert table.observed.between(table.lower, table.upper).mean() > 0.5


@verb
def estimates(study):
    summary, truth = study.fit.summary(), pd.Series(study.kind.truth)
    if study.model.centre_columns:
        centres = study.fit.centres()
        names = centres.effect.str.removesuffix("Intercept") + centres.group + "[" + centres.centre + "]"
        summary = pd.concat([summary, centres.set_index(names)])
    assert all("baseline" in name for name in summary.index.symmetric_difference(truth.index))
    known = summary.index.intersection(truth.index)
    assert_near(summary["mean"][known], truth[known], summary.sd[known])
    ratios = study.fit.hazard_ratios()
    assert_near(np.log(ratios.ratio), truth[ratios.index], np.log(ratios.upper / ratios.lower) / 3.92)


@verb
def effects(study):
    table = study.fit.effects().set_index(["id", "effect"])
    truth = study.subjects.groupby("id")[list(table.index.unique("effect"))].first().stack()[table.index]
    for _, rows in table.assign(truth=truth).groupby("effect"):
        # All subjects share the error of the population's mean, so it is checked once and taken off.
        shared = (rows["mean"] - rows.truth).mean()
        assert_near(shared, 0, rows.truth.sem())
        covered = (rows.truth + shared).between(rows["q2.5"], rows["q97.5"])
        # The plug-in method takes each subject's mode as known.
        if study.kind.fit_options.get("method") != "plug-in":
            assert_share(covered, covered, 0.95)


@verb
def baseline_hazard(study):
    truth, times = study.kind.truth, study.kind.landmark + study.kind.horizon * np.array([0.3, 1])
    if study.model.is_binary:
        return
    for row in study.fit.baseline_hazard(times, typical=False).itertuples():
        prefix = f"{row.cause}." if hasattr(row, "cause") else ""
        suffix = f"[{row.stratum}]" if hasattr(row, "stratum") else ""
        if shape := truth.get(f"{prefix}baseline.shape{suffix}"):
            # Only a Weibull baseline is integrated from before the first entry.
            start = study.subjects.entry.min() * (study.kind.model_options.get("baseline", "weibull") != "weibull")
            expected = np.exp(truth[f"{prefix}baseline.log_rate{suffix}"]) * (row.time**shape - start**shape)
        else:
            edges = np.minimum([0, *study.kind.model_options["baseline"].cuts, np.inf], row.time)
            expected = np.diff(edges) @ np.exp([x for name, x in truth.items() if "log_rate" in name])
        assert_near(np.log(row.cumulative / expected), 0, np.log(row.cumulative_upper / row.cumulative_lower) / 3.92)


@verb
def predict(study):
    """Among low risks and among high ones, as many have the event as predicted."""
    for cause, table in study.risks.items():
        assert len(table) >= len(study.at_risk) - stats.binom.isf(LEVEL, len(study.at_risk), 0.01)
        assert (table.lower <= table["median"]).all() and (table["median"] <= table.upper).all()
        draws = study.risk_draws[cause][list(range(DRAWS))]
        for _, risk in table.risk.groupby(table.risk > table.risk.median()):
            variance = (risk * (1 - risk)).sum() + draws.loc[risk.index].sum().var()
            assert_near(study.cases(cause, risk.index).sum(), risk.sum(), np.sqrt(variance))


@verb
def risk_draws(study):
    for cause, table in study.risks.items():
        draws = study.risk_draws[cause].loc[table.index, list(range(DRAWS))]
        assert_near(draws.mean().mean(), table.risk.mean(), draws.mean().std() / np.sqrt(DRAWS))
        inside = draws.ge(table.lower, axis=0) & draws.le(table.upper, axis=0)
        assert_near(inside.mean().mean(), 0.95, np.sqrt(0.05 * 0.95 / len(table)))


@verb
def forecast(study):
    """A forecast does not know who will survive. So the later values come from the same subjects without events."""
    kind = study.kind
    spared = {name: -50 for name in kind.truth if "log_rate" in name}
    later = study.simulate_new(kind.truth | spared)[0].query("t == @kind.later")
    visits, subjects = study.histories
    pd.testing.assert_frame_equal(later.merge(visits), visits.query("t == @kind.later").reset_index(drop=True))
    table = study.fit.forecast(
        visits.query("t < @kind.later"), subjects, landmark=kind.landmark, times=kind.later, draws=DRAWS
    )
    assert set(table.marker) == {marker.name for marker in study.model.marker_list}
    for marker, rows in table.dropna().set_index("id").groupby("marker"):
        assert len(rows) > 0.95 * len(study.at_risk)
        value, (low, high) = study.values(later, marker)[rows.index], (rows.predicted_lower, rows.predicted_upper)
        if study.is_censored:
            limits = later.set_index("id").limit[rows.index], study.model.marker_list[0].upper_limit
            low, high = low.clip(*limits), high.clip(*limits)
        assert_share(value.between(low, high), value.between(low, high, "neither"), 0.95)


@verb
def evaluate(study):
    """Nobody is censored in the window, so the measures are the plain ones."""
    predictions = study.evaluation.predictions
    for cause, table in study.risks.items():
        other = predictions.query("model == 'landmark Cox' and cause == @cause").set_index("id").risk
        case, scores = study.cases(cause, table.index), {}
        for model, risk in (
            {"joint": table.risk} | ({"landmark Cox": other[table.index]} if len(other) else {})
        ).items():
            scores[model] = ours = study.evaluation.accuracy(study.kind.landmark, cause=cause, model=model)
            assert ours.auc == pytest.approx(stats.mannwhitneyu(risk[case], risk[~case])[0] / (case.sum() * sum(~case)))
            assert ours.brier == pytest.approx(np.mean((risk - case) ** 2))
            assert ours.auc > 0.5 + 2 * ours.auc_se
        if study.model.has_intervals:  # a Cox model cannot learn from them
            return
        # The comparator learns from about as many subjects at risk as are scored, or from half as many.
        assert_near(other[table.index].mean(), case.mean(), case.sem() * np.sqrt(1 + 2 * NEW / TRAINING))
        gain = scores["joint"].difference(scores["landmark Cox"]).loc["r2"]
        assert gain.estimate > -Z * gain.se


@verb
def check_survival(study):
    table, rows = study.fit.check_survival(), study.outcomes(study.subjects)
    assert_within_bands(table, 1 / TRAINING)
    start = table.time.min()
    rows = rows[rows.years > start]
    for cause, own in table.groupby("cause") if "cause" in table else [("event", table)]:
        if len(study.causes) == 1:
            curve = KaplanMeierFitter().fit(rows.years, rows.cause != "", entry=rows.entry.clip(lower=start))
            theirs = curve.predict(own.time)
        else:
            codes = np.where(rows.cause == cause, 1, 2 * (rows.cause != ""))
            theirs = 1 - AalenJohansenFitter(calculate_variance=False).fit(rows.years, codes, 1).predict(own.time)
        # Times drawn within intervals differ from the true ones, for a tenth of the subjects or so at any time.
        error = Z * np.sqrt(0.1 / 2 / TRAINING) if study.model.has_intervals else 1e-3
        np.testing.assert_allclose(own.observed, theirs, atol=error)
        # A band wide enough to hold anything would check nothing.
        assert (own.upper - own.lower).median() < 3 * 3.92 * 0.5 / np.sqrt(TRAINING)


@verb
def check_markers(study):
    for marker, table in study.fit.check_markers().groupby("marker"):
        # A quantile of counts, or at a detection limit, can have a band of no width and still move.
        sigma, visits = study.kind.truth.get(f"{marker}.sigma"), len(study.visits) / table.time.nunique()
        step = 0.5 if sigma is None else 2 * sigma / np.sqrt(visits) * study.is_censored
        assert_within_bands(table, step * (table.statistic != "mean") + 1e-9)
        first = table.query("statistic == 'mean'").iloc[0]
        if first.time == 0 and not study.is_censored:
            assert first.observed == pytest.approx(study.values(study.visits.query("t == 0"), marker).mean())


@verb
def marker_residuals(study):
    own, marginal = study.fit.residuals("subject").dropna(), study.fit.residuals("marginal").dropna()
    np.testing.assert_allclose(own.value - own.fitted, own.residual, atol=1e-9)
    if study.is_censored:  # what is left of censored values has no known distribution
        assert len(own) == study.visits.eval("limit < y < 1.8").sum()
        return
    for marker, rows in own.groupby("marker"):
        assert rows.value.sum() == pytest.approx(study.values(study.visits, marker).sum())
        assert_near(rows.residual.mean(), 0, rows.residual.sem())
        # Each subject's effects take up some of its noise, and at most all that of its first visits.
        assert 0.3 < rows.standardised.abs().median() < 0.85
    if "y.sigma" in study.kind.truth and "y.df" not in study.kind.truth:
        assert stats.kstest(marginal.standardised[marginal.marker == "y"], "norm").pvalue > LEVEL


@verb
def event_residuals(study):
    rng, outcomes = np.random.default_rng(SEED), study.outcomes(study.subjects)
    for cause, rows in study.by_cause(study.fit.residuals("martingale")).items():
        assert set(rows.index[rows.event == 1]) == set(outcomes.index[outcomes.cause == cause])
        # In the training data the sum is zero but for the priors, so this allows just one SD of new data.
        assert abs(rows.residual.sum()) < np.sqrt(rows.event.sum())
    for rows in study.by_cause(study.fit.residuals("cox-snell")).values():
        rest = (1 - rows.event) * rng.exponential(size=len(rows))
        assert stats.kstest(rows.residual + rest, "expon").pvalue > LEVEL


@verb
def outliers(study):
    """A score is the mean of an inverse gamma weight, or 1 under a Gaussian distribution."""
    scores = {"effects.df": study.fit.subject_outliers().groupby("id").score.mean()}
    if "y.sigma" in study.kind.truth:
        scores["y.df"] = study.fit.visit_outliers().groupby("id").score.mean()
    for name, score in scores.items():
        if name in study.kind.truth:
            df = study.fit.summary().q50[name]
            assert_near(score.mean(), df / (df - 2), max(score.sem(), df / (df - 2) / np.sqrt(TRAINING)))
        else:
            assert (score.dropna() == 1).all()


@verb
def loo(study):
    """For the true model, the effective number of parameters is their number."""
    if not study.is_nuts:
        with pytest.raises(jm.InputError, match="nuts"):
            study.fit.loo()
        return
    result, count = study.fit.loo(), len(study.fit.summary())
    assert np.isfinite(result.elpd) and result.unreliable <= stats.binom.isf(LEVEL, TRAINING, 0.01)
    # LOO pools a Cox baseline into about sqrt(events) pieces a stratum, and a spline's are penalised.
    baseline = str(study.kind.model_options.get("baseline"))
    events = (study.outcomes(study.subjects).cause != "").sum()
    fewest, most = count - sum("spline" in name for name in study.fit.summary().index), count
    most += len(study.fit.centres()) if study.model.centre_columns else 0
    most += np.sqrt(2 * events) * ("cox" in baseline)
    assert_near(result.p_loo, np.clip(result.p_loo, fewest, most), result.pointwise.p_loo.sem() * TRAINING)


@verb
def simulate(study):
    """A cohort simulated from the fit is like the training cohort, and the fit can read it."""
    visits, subjects = jm.simulate(study.fit, **study.plan, seed=SEED + 2000)

    def describe(visits, subjects):
        if study.model.has_intervals:
            subjects = subjects.assign(years=subjects.lo, died=np.isfinite(subjects.hi))
        last = study.outcomes(subjects).sort_values("years").groupby("id").last()
        columns = {cause: last.cause == cause for cause in study.causes} | {"years": last.years}
        markers = {each.name: study.values(visits, each.name).groupby("id").mean() for each in study.model.marker_list}
        return pd.DataFrame(columns | markers, dtype=float)

    ours, theirs = describe(visits, subjects), describe(study.visits, study.subjects)
    assert_near(ours.mean(), theirs.mean(), np.hypot(ours.sem(), theirs.sem()))
    assert not study.fit.was_fitted_to(visits, subjects)


@verb
def save_and_load(study):
    study.fit.save(study.folder / "bare.nc")
    study.fit.save(study.folder / "whole.nc", patient_data=True)
    bare, whole = (jm.load(study.folder / name) for name in ("bare.nc", "whole.nc"))
    pd.testing.assert_frame_equal(bare.summary(), study.fit.summary())
    ids = study.risks[study.causes[0]].index[:20]
    some = [table[table.id.isin(ids)] for table in study.histories]
    for cause, table in study.by_cause(bare.predict(*some, **study.window, draws=DRAWS)).items():
        pd.testing.assert_frame_equal(table.loc[ids], study.risks[cause].loc[ids])
    pd.testing.assert_frame_equal(whole.residuals("martingale"), study.fit.residuals("martingale"))
    assert bare.was_fitted_to(study.visits, study.subjects)


@verb
def report(study):
    study.fit.report(study.folder / "report.html", study.evaluation)
    page = (study.folder / "report.html").read_text(encoding="utf-8")
    for number in [*study.fit.summary()["mean"], *study.evaluation.summary().estimate]:
        assert f"<td>{number:.4g}</td>" in page


@pytest.mark.parametrize("name", KINDS)
def test_every_verb_gives_the_right_values(name, subtests, tmp_path):
    study = Study(KINDS[name], tmp_path)
    for check in VERBS:
        with subtests.test(check.__name__):
            check(study)
