"""Visits, follow-up, formulas and landmarks are on one clock, and no term comes from the future."""

import numpy as np
import pandas as pd
import pytest

import jmstan as jm
from tests.models import LINE, QUICK, one, pbc_model, rich_pbc, small_pbc

AGE_SCALE = jm.JointModel(LINE, "Surv(entry, years, death) ~ value(bili)", "year")


@pytest.mark.parametrize("size", [30, 312])
@pytest.mark.parametrize("ratio", [3, 4, 4.35, 7, 12, 365.25, 1 / 3, 1 / 7])
def test_visits_and_exit_in_different_units_are_refused(size, ratio):
    visits, subjects = small_pbc(size)
    with pytest.raises(jm.InputError, match=r"different units.*check_units=False"):
        pbc_model().check(visits, subjects.assign(years=subjects.years * ratio), drop="after_exit")


@pytest.mark.parametrize("survived", [0, 5])
@pytest.mark.parametrize("until", [1.5, 2, 3])
def test_visits_that_are_merely_early_are_accepted(pbc, until, survived):
    subjects = pbc[1][pbc[1].years > survived]
    visits = pbc[0][(pbc[0].year <= until) & pbc[0].id.isin(subjects.id)]
    assert pbc_model().check(visits, subjects)["bili values"] == len(visits)


def test_early_visits_are_accepted_only_if_some_exit_shows_the_unit(pbc):
    visits, subjects = pbc[0][pbc[0].year <= 1.2], pbc[1]
    assert pbc_model().check(visits, subjects)["subjects"] == 312
    with pytest.raises(jm.InputError, match="different units"):
        pbc_model().check(visits, subjects.assign(years=subjects.years * 12))


@pytest.mark.parametrize("entry", [lambda s: s.age, lambda s: s.id % 7 * 0.7, lambda s: s.age + 1920])
def test_visits_since_entry_are_refused_on_another_scale(pbc, entry):
    visits, subjects = pbc
    subjects = subjects.assign(entry=entry(subjects), years=entry(subjects) + subjects.years)
    with pytest.raises(jm.InputError, match="different origins"):
        AGE_SCALE.check(visits, subjects)
    counts = AGE_SCALE.check(visits.assign(year=visits.year + visits.id.map(subjects.set_index("id").entry)), subjects)
    assert counts["median follow-up"] == pytest.approx(pbc[1].years.median())


def test_age_at_exit_without_entry_is_refused(pbc):
    with pytest.raises(jm.InputError, match="different origins"):
        pbc_model("sex").check(pbc[0], pbc[1].assign(years=pbc[1].age + pbc[1].years))


@pytest.mark.parametrize(
    ("column", "term"),
    [
        (lambda v: v.year / 10, r"I\(year / 10\)"),
        (lambda v: (v.year * 365.25).round(), r"I\(365.\d \* year\)"),
        (lambda v: v.age + v.year, r"I\(x_at_0 \+ 1 \* year\)"),
        (lambda v: np.floor(v.age + v.year), "x_at_0"),
        (lambda v: v.year**2, ""),
        (lambda v: np.log1p(v.year), ""),
        (lambda v: v.year > 2, ""),
        (lambda v: v.trt * v.year, ""),
        (lambda v: v.years - v.year, ""),
        (lambda v: np.maximum(v.year - v.id % 4, 0), ""),
    ],
)
def test_time_under_another_name_is_refused(pbc, column, term):
    visits = pbc[0].assign(x=column(pbc[0].merge(pbc[1])))
    model = pbc_model(markers="log(bili) ~ x + (1 | id)")
    with pytest.raises(jm.InputError, match=f'x is a function of year.*{term}.*trust="x"'):
        model.check(visits, pbc[1])
    assert model.check(visits, pbc[1], trust="x")["subjects"] == 312


@pytest.mark.parametrize("covariate", ["albumin", "edema", "stage", "dose", "switched"])
def test_covariates_that_merely_change_are_accepted(covariate):
    visits, subjects = rich_pbc(312)
    visits["switched"] = visits.year > visits.id.map(subjects.set_index("id").switch)
    assert pbc_model(markers=f"log(bili) ~ year + {covariate} + (1 | id)").check(visits, subjects)["subjects"] == 312


@pytest.mark.parametrize(
    "marker",
    [
        "log(bili) ~ year * death + (1 | id)",
        "log(bili) ~ I(years - year) + (1 | id)",
        "log(bili) ~ year + (death | id)",
        jm.Curve("log(bili) ~ a + b * year", {"a": "death + (1 | id)", "b": "1"}),
    ],
)
def test_the_outcome_is_no_covariate_of_a_marker(marker):
    with pytest.raises(jm.InputError, match="is the outcome"):
        pbc_model(markers=marker)


@pytest.mark.parametrize("copy", ["status", "days"])
def test_nor_is_the_outcome_under_another_name(pbc, copy):
    subjects = pbc[1].assign(days=(pbc[1].years * 365.25).round())
    for model in (pbc_model(copy), pbc_model(markers=f"log(bili) ~ year + {copy} + (1 | id)")):
        with pytest.raises(jm.InputError, match=f"{copy} tells every subject's outcome"):
            model.check(pbc[0], subjects)


@pytest.mark.parametrize(("step", "refused"), [(3, True), (1, True), (0.5, True), (1 / 12, False), (1 / 52, False)])
def test_heavy_ties_are_refused_under_a_cox_baseline(pbc, step, refused):
    rounded = pbc[0], pbc[1].assign(years=np.ceil(pbc[1].years / step) * step)
    if refused:
        with pytest.raises(jm.InputError, match=r'heavy ties.*baseline="piecewise".*trust="years"'):
            pbc_model(baseline="cox").check(*rounded)
    assert pbc_model(baseline="cox").check(*rounded, trust=["years"] * refused)["events"] == 140
    assert pbc_model(baseline="piecewise").check(*rounded)["events"] == 140


@pytest.mark.parametrize(
    "options", [{"priors": "murawska"}, {"priors": {"event.phi1": "normal(0, 1)"}}, {"baseline": "spline"}]
)
def test_two_stages_refuse_what_they_would_ignore(options):
    with pytest.raises(jm.InputError, match='method="nuts"'):
        jm.datasets.perfusion_model(**options).fit(*jm.datasets.perfusion(40), method="plug-in")


def test_two_stages_print_no_priors():
    fit = jm.datasets.perfusion_model(baseline="cox").fit(*jm.datasets.perfusion(80, 0.25), method="plug-in", seed=1)
    assert "priors" not in repr(fit) and "priors" in str(fit.model)


@pytest.mark.parametrize("subject", [2, 4, 7, None])
@pytest.mark.parametrize("ratio", [12, 52, 365.25])
def test_new_visits_in_another_unit_are_refused(normal_fit, pbc, subject, ratio):
    visits, subjects = (one(table, subject) if subject else table for table in pbc)
    for known in (visits, visits[visits.year <= 1.2]):
        with pytest.raises(jm.InputError, match=r"different units.*check_units=False"):
            normal_fit.predict(known.assign(year=known.year * ratio), subjects, landmark=4, horizon=5)


def test_one_subject_in_months_among_others_gets_no_risk(normal_fit):
    visits, subjects = small_pbc()
    mixed = visits.assign(year=visits.year.mask(visits.id.isin([2, 7]), visits.year * 12))
    table = normal_fit.predict(mixed, subjects, landmark=4, horizon=5, draws=16)
    assert table.id[table.risk.isna()].tolist() == table.id[table.flag.str.contains("unit of year")].tolist() == [2, 7]


def test_landmarks_in_another_unit_are_refused(normal_fit, pbc):
    visits, subjects = small_pbc()
    in_days = visits.assign(year=visits.year * 365.25), subjects.assign(years=subjects.years * 365.25)
    fit = pbc_model().fit(*in_days, **QUICK)
    asked = [
        lambda: fit.predict(*in_days, landmark=4, horizon=5),
        lambda: fit.predict(visits, subjects, landmark=4, horizon=5),
        lambda: fit.predict(visits, subjects, landmark=1461, horizon=1826),
        lambda: fit.evaluate(*in_days, landmark=4, horizon=5),
        lambda: jm.cross_validate(fit.model, *in_days, landmark=4, horizon=5),
        lambda: normal_fit.predict(*pbc, landmark=48, horizon=60),
        lambda: normal_fit.predict(*pbc, landmark=4, horizon=1826),
    ]
    for ask in asked:
        with pytest.raises(jm.InputError, match=r"different units.*check_units=False"):
            ask()
    assert fit.predict(*in_days, landmark=4, horizon=5, check_units=False).risk.median() < 0.01


def test_visits_after_the_landmark_are_counted(normal_fit):
    visits, subjects = small_pbc()
    last = pd.Series(subjects.id.to_numpy() % 5, subjects.id)
    for landmark, limit in ((3, 3), ([1, 2], 2), (last, visits.id.map(last))):
        counts = normal_fit.predict(visits, subjects, landmark=landmark, horizon=1, draws=16).attrs["counts"]
        assert counts == {"bili: values after the landmark, not used": (visits.year > limit).sum()}


def test_a_visit_at_the_landmark_but_for_round_off_is_used(normal_fit, pbc):
    visits, subject = pd.DataFrame({"id": 7, "year": [0, 0.3], "bili": [1, 9]}), one(pbc[1], 7)
    risks = [
        normal_fit.predict(visits.replace(0.3, at), subject, landmark=0.3, horizon=5).risk.item()
        for at in (0.3, 0.1 + 0.2)
    ]
    assert risks[1] == pytest.approx(risks[0])
