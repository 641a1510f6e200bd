"""A risk is given only where the training data support one."""

import numpy as np
import pandas as pd
import pytest

import jmstan as jm
from tests.data.test_inputs import cell
from tests.models import LINE, QUICK, one, pbc_model, rich_pbc, shared_table, small_pbc

WINDOW = {"landmark": 4, "horizon": 5}
NUMBERS = ["risk", "median", "lower", "upper", "mcse"]


def assert_withheld(table, reason):
    assert table[NUMBERS].isna().all(axis=None) and table.flag.str.contains(reason).all(), table


@pytest.fixture(scope="module")
def stratified():
    """One site is followed for three years only, and another is entered from the second year."""
    visits, subjects = rich_pbc(150)
    short = (subjects.site == "north") & (subjects.years > 3)
    subjects.loc[short, ["years", "death"]] = 3, 0
    subjects["entry"] = np.where(subjects.site == "south", 2, 0)
    subjects = subjects[subjects.years > subjects.entry]
    visits = visits[visits.year <= visits.id.map(subjects.set_index("id").years)]
    event = "Surv(entry, years, death) ~ age + strata(site) + value(bili)"
    return {
        b: jm.JointModel(LINE, event, "year", baseline=b, entry="conditional").fit(visits, subjects, **QUICK)
        for b in ("cox", "weibull")
    }


@pytest.mark.parametrize(
    ("site", "landmark", "horizon", "reason"),
    [
        ("north", 4, 2, "past the training follow-up of this stratum"),
        ("north", 2, 2, "past the training follow-up of this stratum"),
        ("south", 0.5, 1, "before the training follow-up of this stratum"),
        ("south", 1, 4, "before the training follow-up of this stratum"),
        ("west", 10, 10, "past the training follow-up"),
        ("north", 0.1 + 0.2, 2.7, ""),
        ("south", 2, 4, ""),
    ],
)
def test_a_cox_baseline_gives_no_risk_where_nobody_was_at_risk(stratified, site, landmark, horizon, reason):
    visits = pd.DataFrame({"id": 1, "year": [0, landmark], "bili": 1.5})
    subject = pd.DataFrame({"id": [1], "age": 50, "site": site, "entry": 0})
    cox, weibull = (fit.predict(visits, subject, landmark=landmark, horizon=horizon) for fit in stratified.values())
    assert 0 < weibull.risk.item() < 1 and reason in weibull.flag.item()
    if reason:
        assert_withheld(cox, reason)
    else:
        assert cox.lower.item() > 0 and "training" not in cox.flag.item() + weibull.flag.item()


def test_a_window_without_a_jump_has_no_risk_of_zero(stratified):
    subject = pd.DataFrame({"id": [1], "age": 50, "site": "west", "entry": 0})
    tables = pd.DataFrame({"id": [1], "year": 0, "bili": 1.5}), subject
    table = stratified["cox"].predict(*tables, landmark=1, horizon=[1e-4, 4])
    assert_withheld(table[:1], "no training event lies in this window")
    assert table.risk[1] > 0
    curve = jm.plots.patient(stratified["cox"], *tables, landmark=1, horizon=np.int64(4))[-1, 0].lines[0].get_ydata()
    assert curve[0] == 1 and (np.diff(curve) <= 0).all()


@pytest.mark.parametrize(
    ("column", "value"),
    [("age", x) for x in (-99, 600, 20_000, 0, 5.5, 99)]
    + [("trt", 2), ("trt", 9)]
    + [("bili", x) for x in (999, 99, -99, 1e-4)],
)
@pytest.mark.parametrize("kind", ["normal", "robust"])
def test_an_impossible_value_costs_only_its_subject_the_risk(request, kind, column, value):
    fit, (visits, subjects) = request.getfixturevalue(f"{kind}_fit"), small_pbc(12)
    clean = fit.predict(visits, subjects, **WINDOW)
    if column == "bili":
        visits = cell(visits, np.flatnonzero(visits.id == 7)[2], column, value)
    else:
        subjects = cell(subjects, 6, column, value)
    table = fit.predict(visits, subjects, **WINDOW)
    assert_withheld(one(table, 7), f'{column} is far outside the training range.*trust="{column}"')
    pd.testing.assert_frame_equal(table[table.id != 7], clean[clean.id != 7])
    assert fit.risk_draws(visits, subjects, **WINDOW).loc[7].isna().all(axis=None)
    assert one(fit.forecast(visits, subjects, landmark=4, times=[5]), 7)["mean"].isna().all()
    if value > 0:
        trusted = one(fit.predict(visits, subjects, trust=column, **WINDOW), 7)
        assert trusted.risk.notna().all() and f"{column} is outside the training range" in trusted.flag.item()


def test_an_unusual_value_gets_its_risk_and_a_flag_and_a_later_one_neither(normal_fit, pbc):
    visits, subject = one(pbc[0], 7), one(pbc[1], 7)
    usual, old = (normal_fit.predict(visits, subject.assign(age=age), **WINDOW) for age in (75, 85))
    assert usual.flag.item() == "" and old.flag.item().startswith("age is outside the training range")
    assert old.risk.item() > usual.risk.item()
    table = normal_fit.predict(cell(visits, 4, "bili", 999), subject, landmark=[2.5, 4], horizon=5)
    assert table.risk.isna().tolist() == [False, True]
    assert "bili is a leap" in normal_fit.predict(cell(visits, 4, "bili", 12), subject, **WINDOW).flag.item()


@pytest.mark.parametrize("kind", ["normal", "robust"])
def test_bilirubin_in_another_unit_gets_no_risk(request, pbc, kind):
    fit, visits = request.getfixturevalue(f"{kind}_fit"), pbc[0].assign(bili=pbc[0].bili * 17.1)
    # Real patients have had the values that this gives patient 2.
    assert "bili: check their unit" in fit.predict(one(visits, 2), one(pbc[1], 2), **WINDOW).flag.item()
    assert fit.predict(*pbc, landmark=[1, 3, 8], horizon=2, draws=16).risk.notna().all()
    for subject in (4, 7):
        assert_withheld(fit.predict(one(visits, subject), one(pbc[1], subject), **WINDOW), 'unit.*trust="bili"')
    for verb in (fit.predict, fit.evaluate):
        with pytest.raises(jm.InputError, match=r'unit or coding probably differs.*trust="bili"'):
            verb(visits, pbc[1], **WINDOW)


def test_a_cohort_in_another_coding_gets_no_risk_even_where_values_look_right(normal_fit, pbc):
    with pytest.raises(jm.InputError, match=r"trt is mostly 1 to 2.*coding"):
        normal_fit.predict(pbc[0], pbc[1].assign(trt=pbc[1].trt + 1), **WINDOW)
    oldest = pbc[1].nlargest(30, "age").eval("age = age + 10")
    assert normal_fit.predict(pbc[0][pbc[0].id.isin(oldest.id)], oldest, landmark=0, horizon=5).risk.notna().all()


def test_visits_since_entry_get_no_risk_from_a_model_on_age():
    visits, subjects = small_pbc()
    subjects = subjects.assign(exit=subjects.age + subjects.years)
    aged = visits.assign(year=visits.year + visits.id.map(subjects.set_index("id").age))
    fit = jm.JointModel(LINE, "Surv(age, exit, death) ~ value(bili)", "year", entry="conditional").fit(
        aged, subjects, **QUICK
    )
    assert_withheld(
        fit.predict(one(visits, 7), one(subjects, 7), landmark=60, horizon=5, check_units=True), "year is far outside"
    )


def test_stale_histories_and_recorded_events_are_flagged(normal_fit, pbc):
    visits, subjects = pbc
    stale = normal_fit.predict(one(visits, 2)[:1], one(subjects, 2), landmark=[2, 8], horizon=2)
    assert stale.flag.tolist() == ["", "the last value of bili is long before the landmark"]
    for tables in (small_pbc(), (small_pbc()[0].merge(subjects),)):
        table = normal_fit.predict(*tables, landmark=3, horizon=1)
        failed = subjects[:60].eval("death == 1 and years <= 3")
        assert table.flag.str.contains("records an event before the landmark").tolist() == failed.tolist()


def test_a_forecast_that_leaves_all_that_was_seen_is_flagged(normal_fit, pbc):
    visits = pd.DataFrame({"id": 7, "year": [0, 0.5, 1, 1.5, 2], "bili": [0.5, 1, 2, 4, 8]})
    reason = "the forecast of bili leaves all that was seen in training"
    assert normal_fit.predict(visits, one(pbc[1], 7), landmark=2, horizon=[1, 10]).flag.tolist() == ["", reason]
    assert normal_fit.forecast(visits, one(pbc[1], 7), landmark=2, times=[3, 12]).flag.tolist() == ["", reason]


def test_a_level_without_events_is_flagged():
    visits, subjects = small_pbc()
    subjects["group"] = np.where((subjects.death == 0) & (subjects.id > 30), "spared", "usual")
    with pytest.warns(UserWarning, match="no events"):
        fit = pbc_model("group + value(bili)").fit(visits, subjects, **QUICK)
    flags = fit.predict(visits, subjects, landmark=0, horizon=2).flag
    assert flags.str.contains("group = spared had no event").tolist() == (subjects.group == "spared").tolist()


def test_landmarks_by_row_are_not_taken_for_landmarks_by_id(normal_fit, pbc):
    visits, subjects = (table.assign(id=table.id - 1) for table in small_pbc(8))
    shuffled = subjects.sample(frac=1, random_state=1).reset_index(drop=True)
    asked = [(shuffled, shuffled.years / 2), (shuffled, pd.Series(np.arange(8.0))), (pbc[1][2:6], pbc[1].years / 2)]
    for table, landmark in asked:
        with pytest.raises(jm.InputError, match="row numbers or ids"):
            normal_fit.predict(visits[visits.id.isin(table.id)], table, landmark=landmark, horizon=1)
    for table, landmark in [(subjects, subjects.years / 2), (shuffled, shuffled.set_index("id").years / 2)]:
        assert normal_fit.predict(visits, table, landmark=landmark, horizon=1).landmark.tolist() == list(
            table.years / 2
        )


@pytest.mark.parametrize("trials", ["tried", 20, 20.0])
def test_a_binomial_forecast_is_out_of_the_subjects_trials(trials):
    visits, subjects = small_pbc()
    visits = visits.assign(tried=20, passed=np.random.default_rng(1).binomial(20, 0.6, len(visits)))
    marker = jm.Marker("passed ~ 1 + (1 | id)", family="binomial", trials=trials)
    fit = pbc_model("sex", marker).fit(visits, subjects, **QUICK)
    row = fit.forecast(one(visits, 2), one(subjects, 2), landmark=4, times=[5]).iloc[0]
    assert (row.predicted_lower, row.predicted_upper) == pytest.approx((8, 16), abs=1)  # binomial(20, 0.6)


def test_results_keep_the_order_of_the_subject_table(normal_fit, pbc):
    visits, subjects = pbc[0], pbc[1].sample(frac=1, random_state=1)
    scores = [
        jm.accuracy(normal_fit.predict(visits, table, **WINDOW).risk, table.years, table.death.to_numpy(), 4, 5).auc
        for table in (subjects.reset_index(drop=True), pbc[1])
    ]
    assert scores[0] == pytest.approx(scores[1]) and scores[0] > 0.8
    fit = pbc_model().fit(visits, subjects, **QUICK)
    tables = fit.residuals("martingale"), fit.subject_outliers(), fit.effects(), fit.loo().pointwise
    for table in (*tables, fit.forecast(visits, subjects, landmark=1, times=[2], draws=16)):
        assert table.id.unique().tolist() == subjects.id.tolist()


def test_a_comparator_cannot_be_a_formula(normal_fit, pbc):
    with pytest.raises(jm.InputError, match="comparator= takes True or False"):
        normal_fit.evaluate(*pbc, comparator="age + log(bili)", **WINDOW)
    with pytest.raises(jm.InputError, match="comparator= takes True or False"):
        jm.cross_validate(normal_fit.model, *pbc, comparator="age", **WINDOW)


def test_overlap_with_the_training_cohort_is_counted(normal_fit, pbc, tmp_path):
    normal_fit.save(tmp_path / "fit.nc")
    options = {"comparator": False, "draws": 16, **WINDOW}
    less_one = [table[table.id != 5].assign(id=lambda t: t.id + 1000) for table in pbc]
    for fit in (normal_fit, jm.load(tmp_path / "fit.nc")):
        assert "311 of these 311 subjects were in the training cohort" in fit.evaluate(*less_one, **options).notes[0]
    later = pbc[0], pbc[1].assign(years=pbc[1].years + 0.1)
    assert "312 of these 312" in normal_fit.evaluate(*later, **options).notes[0]
    other = jm.simulate(normal_fit, subjects=pbc[1][["id", "trt", "age"]], times=range(9), follow_up=12, seed=1)
    assert "optimistic" not in str(normal_fit.evaluate(*other, **options).notes)


@pytest.mark.parametrize("rare", ["east", 1])
def test_a_subject_with_a_rare_level_is_never_held_out(rare):
    visits, subjects = small_pbc()
    subjects["site"] = [rare, *np.resize(["north", "south"] if rare == "east" else 0, 59)]
    result = jm.cross_validate(
        pbc_model("site + value(bili)"), visits, subjects, folds=2, workers=1, landmark=0, horizon=5, **QUICK
    )
    assert set(result.predictions.id) == set(range(2, 61)) and "Never held out" in result.notes[0]


def test_a_fold_that_cannot_be_fitted_is_refused_first(monkeypatch):
    visits, subjects = small_pbc()
    monkeypatch.setattr("jmstan.api.cross_validation.fit_cohort", None)
    with pytest.raises(jm.InputError, match=r"With fold \d of 5 held out: .*constant"):
        jm.cross_validate(
            pbc_model("I(age > 75) + value(bili)"),
            visits,
            subjects.assign(age=subjects.age.clip(0, 70).mask(subjects.id == 1, 80)),
            **WINDOW,
        )


def test_slips_on_the_renal_cohort():
    visits, subjects = shared_table("renal_gfr.csv.gz"), shared_table("renal_subjects.csv")
    model = jm.JointModel(
        "log(gfr) ~ years + (years | id)", "Surv(fuyears, failure) ~ age + weight + value(gfr)", "years"
    )
    fit, patient = model.fit(visits, subjects, **QUICK), subjects[subjects.fuyears > 10][:1]
    own = visits[(visits.id == patient.id.item()) & (visits.years <= 5)]
    assert fit.predict(own, patient, landmark=5, horizon=5).risk.notna().all()
    assert_withheld(fit.predict(own, patient.assign(weight=154), landmark=5, horizon=5), "weight is far outside")
    assert_withheld(fit.predict(cell(own, -1, "gfr", 350), patient, landmark=5, horizon=5), "gfr is far outside")
