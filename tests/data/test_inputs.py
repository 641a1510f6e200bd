"""Awkward tables: each gives the right result, or an error that names the cause before any sampling."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jmstan as jm
from jmstan.data.reading import read_cohort
from jmstan.inference.fitting import prepare
from jmstan.inference.nuts.posterior import StanPosterior
from tests.models import LINE, QUICK, pbc_model, rich_pbc, small_pbc, start_stop


def stan_data(model, visits, subjects=None):
    """All that the sampler sees."""
    posterior = StanPosterior.over(prepare(model, read_cohort(model, visits, subjects), jm.FitOptions())[0])
    return posterior.stan_data(posterior.rough_whitening(), 4, posterior.rough_parameters)


def cell(table, row, column, value):
    changed = table.astype({column: object})
    changed.loc[changed.index[row], column] = value
    return changed.infer_objects()


RELABELLINGS = [
    lambda ids: ids,
    lambda ids: 1000 - ids,
    lambda ids: ids / 4,
    lambda ids: ids.map("P{:x}".format),
    lambda ids: ids.map(lambda n: "0" * (n % 2) + str(n // 2)),
    lambda ids: ids.astype(str).astype("category"),
]


@given(st.integers(0, 2**31), st.sampled_from(RELABELLINGS))
def test_row_order_and_id_labels_change_nothing(seed, relabel):
    model, tables = pbc_model(errors="t"), small_pbc(30)
    changed = [t.assign(id=relabel(t.id)).sample(frac=1, random_state=seed).set_axis([0] * len(t)) for t in tables]
    np.testing.assert_equal(stan_data(model, *changed), stan_data(model, *tables))


def test_one_table_is_the_two_tables():
    visits, subjects = small_pbc()
    model, merged = pbc_model("sex + value(bili)"), visits.merge(subjects)
    np.testing.assert_equal(stan_data(model, merged), stan_data(model, visits, subjects))
    merged.loc[merged.duplicated("id"), ["years", "death", "age", "sex"]] = np.nan
    np.testing.assert_equal(stan_data(model, merged), stan_data(model, visits, subjects))


@pytest.mark.parametrize(
    ("status", "values"),
    [
        ("death", lambda s: s.death.astype(bool)),
        ("death", lambda s: s.death.map({0: "FALSE", 1: "TRUE"})),
        ("death == 2", lambda s: s.death + 1),
        ('death == "death"', lambda s: s.status),
        ('death %in% c("death", "other")', lambda s: s.status.astype("category")),
    ],
)
def test_codings_of_the_status(status, values):
    visits, subjects = small_pbc()
    model = jm.JointModel(LINE, f"Surv(years, {status}) ~ trt + age + value(bili)", "year")
    np.testing.assert_equal(
        stan_data(model, visits, subjects.assign(death=values(subjects))), stan_data(pbc_model(), visits, subjects)
    )


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda v, s: (v, pd.concat([s, s[4:5]])), "twice in the subject table for subject 5"),
        (lambda v, s: (v, s[2:]), "visits of subjects 1, 2, not in the subject table"),
        (lambda v, s: (cell(v, 3, "id", None), s), "id is empty in rows 4"),
        (lambda v, s: (cell(v.merge(s), 3, "years", 9), None), "years must be the same.*subject 2"),
        (lambda v, s: (cell(v.merge(s), 3, "age", 9), None), "age is in the event formula but varies.*subject 2"),
        (lambda v, s: (v, cell(s, 2, "age", None)), 'age is missing for subject 3.*drop="missing"'),
        (lambda v, s: (v, cell(s, 2, "sex", " ")), "sex is missing for subject 3"),
        (lambda v, s: (v, cell(s, 2, "death", None)), "death is missing for subject 3"),
        (lambda v, s: (cell(v, 0, "year", None), s), "year is missing for subject 1"),
        (lambda v, s: (v, s.assign(death=s.death + 1)), r"holds 1, 2.*Surv\(years, death == 2\)"),
        (lambda v, s: (v, cell(s, 0, "death", 2)), "holds 0, 1, 2"),
        (lambda v, s: (v, s.assign(death=s.status)), "which is the event"),
        (lambda v, s: (v, s.assign(death=0)), "no events"),
        (lambda v, s: (cell(v, 1, "year", 2), s), 'after the end of follow-up.*subject 1.*drop="after_exit"'),
        (lambda v, s: (v, cell(s, 0, "years", 0)), "must be after time zero.*subject 1"),
        (lambda v, s: (v, cell(s, 0, "years", np.inf)), "years is not a finite number for subject 1"),
        (lambda v, s: (v.assign(year=v.year * 365.25), s), "different units"),
        (lambda v, s: (v, s.assign(years=s.years * 12)), "different units"),
        (lambda v, s: (v.assign(year=pd.Timestamp("2020-01-01")), s), "year holds dates"),
        (lambda v, s: (v, s.assign(years="03/02/2020")), "years holds dates"),
        (lambda v, s: (cell(v, 2, "bili", "<5"), s), "bili looks numeric but holds '<5' for subject 2"),
        (lambda v, s: (v, cell(s, 2, "age", "n/a")), "age looks numeric but holds 'n/a' for subject 3"),
        (lambda v, s: (v, s.assign(age=s.age.astype(str).str.replace(".", ","))), "decimal point"),
        (lambda v, s: (cell(v, 2, "bili", 0), s), r"log\(bili\) is not a finite number for subject 2 \(bili is 0"),
        (lambda v, s: (v, cell(s, 0, "sex", "F")), "differ only in letter case"),
        (lambda v, s: (v, cell(s, 0, "sex", "n/a")), "Leave missing cells empty"),
        (lambda v, s: (v, s.assign(trt=s.age * 2)), "age is collinear with trt"),
        (lambda v, s: (v, s.assign(trt=1)), "trt is constant"),
        (lambda v, s: (v, s.assign(sex="f")), "sex is constant"),
        (lambda v, s: (v, s.rename(columns={"age": "Age"})), "Did you mean 'Age'"),
        (lambda v, s: (v, pd.concat([s, s.age], axis=1)), "two columns named age"),
        (lambda v, s: (v.assign(bili=np.nan), s), "no measurements"),
        (lambda v, s: (v.assign(bili=1), s), "constant"),
        (lambda v, s: (v.to_dict("list"), s), "must be a pandas DataFrame"),
    ],
)
def test_faults_are_named(spoil, message):
    with pytest.raises(jm.InputError, match=message):
        pbc_model("sex + value(bili)").fit(*spoil(*small_pbc()))


def test_a_mistyped_event_is_refused_or_shown():
    visits, subjects = small_pbc()
    model = jm.JointModel(LINE, 'Surv(years, status %in% c("death", "transplant")) ~ age', "year")
    for spoiled in (cell(subjects, 0, "status", "Death."), subjects.replace("transplant", "Transplant")):
        with pytest.raises(jm.InputError, match="one spelling"):
            model.check(visits, spoiled)
    assert model.check(visits, cell(subjects, 0, "status", "deth"))["censored with status 'deth'"] == 1


def test_collinear_associations_are_named():
    with pytest.raises(jm.InputError, match=r"effects\(bili\)\[year\] is collinear with Intercept, slope"):
        pbc_model("slope(bili) + effects(bili)").check(*small_pbc())


def test_everything_left_out_is_counted():
    visits, subjects = small_pbc()
    visits.loc[visits.id == 4, "bili"] = np.nan
    visits = cell(visits[visits.id != 5], 1, "year", 2).reindex([*visits.index[visits.id != 5], -1])
    counts = pbc_model().check(visits, cell(subjects, 2, "age", None), drop=["missing", "after_exit"])
    assert counts["subjects"] == 59
    assert counts["subjects dropped for a missing value"] == counts["bili: visits dropped after exit"] == 1
    assert counts["bili: subjects without a value"] == 2
    left_out = counts.filter(regex="visits dropped|visits of dropped|skipped")
    assert counts["bili values"] + left_out.sum() == len(visits)


def test_visits_at_exit_and_before_time_zero_are_used():
    visits, subjects = small_pbc()
    moved = cell(cell(visits, 0, "year", -0.5), 1, "year", subjects.years[0])
    assert pbc_model().check(moved, subjects)["bili values"] == len(visits)


def test_levels_unused_unseen_and_without_events():
    visits, subjects = small_pbc()
    group = np.where((subjects.death == 0) & (subjects.id > 30), "spared", "usual")
    subjects["group"] = pd.Categorical(group, ["unused", "usual", "spared"])
    with pytest.warns(UserWarning, match="group = spared has no events"):
        fit = pbc_model("group + value(bili)").fit(visits, subjects, seed=1)
    assert [name for name in fit.names if "group" in name] == ["event.group[spared]"]
    assert "no events" in repr(fit)
    with pytest.raises(jm.InputError, match="Known levels: usual, spared"):
        fit.predict(visits, subjects.assign(group="new"), landmark=1, horizon=1)


def test_a_misspelt_label_in_a_comparison_is_not_silently_false():
    visits, subjects = small_pbc()
    fit = pbc_model('I(sex == "m") + value(bili)').fit(visits, subjects, **QUICK)
    with pytest.raises(jm.InputError, match=r"'male'.*has not seen"):
        fit.predict(visits, subjects.replace({"sex": {"m": "male"}}), landmark=1, horizon=1)


def test_a_changing_covariate_is_carried_forward_and_never_back():
    visits, subjects = rich_pbc()
    model = pbc_model(markers="log(bili) ~ year + dose + (1 | id)")
    cohort, own = read_cohort(model, visits, subjects), visits[visits.id == 2]
    times = np.r_[own.year, own.year[1:] - 1e-6]
    held = cohort.marker_covariates.at(np.full(len(times), cohort.ids.get_loc(2)), times, ["dose"])
    np.testing.assert_array_equal(held.columns["dose"], np.r_[own.dose, own.dose[:-1]])
    late = visits.drop(own.index[0])
    with pytest.raises(jm.InputError, match=r"no value yet.*subject 2"):
        stan_data(model, late, subjects)
    assert stan_data(model, late, subjects.assign(dose=0.0))["n"] == 60


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda s: s.assign(entry=s.entry * 0), "overlap"),
        (lambda s: s.assign(entry=s.years), "must be after entry"),
        (lambda s: s.assign(death=1), "a row follows the event"),
    ],
)
def test_faults_in_start_stop_rows(spoil, message):
    visits, subjects = rich_pbc()
    with pytest.raises(jm.InputError, match=message):
        jm.JointModel(LINE, "Surv(entry, years, death) ~ exposed", "year").check(visits, spoil(start_stop(subjects)))


def test_a_table_for_each_marker_is_one_table_with_gaps():
    visits, subjects = small_pbc()
    model = pbc_model("value(bili) + value(chol)", [LINE, "log(chol) ~ year + (1 | id)"])
    apart = {"bili": visits[["id", "year", "bili"]], "chol": visits[["id", "year", "chol"]].dropna()}
    np.testing.assert_equal(stan_data(model, apart, subjects), stan_data(model, visits, subjects))


def test_a_discrete_marker_must_hold_counts():
    with pytest.raises(jm.InputError, match=r"0 or 1, but edema is 0.5"):
        pbc_model(markers=[LINE, jm.Marker("edema ~ year + (1 | id)", family="bernoulli")]).check(*small_pbc())
