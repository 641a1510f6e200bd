"""A fit remembers what each column is, and reads every later table through that."""

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from pyarrow import parquet

import jmstan as jm
from tests.data.test_inputs import cell, stan_data
from tests.models import LINE, QUICK, one, pbc_model, small_pbc

WINDOW = {"landmark": 3, "horizon": 4}
STATUS = {0: "censored", 1: "transplant", 2: "death"}


def event_model(event, markers=LINE):
    return jm.JointModel(markers, event, "year")


def labelled(table, path, **labels):
    write = pyreadstat.write_dta if path.suffix == ".dta" else pyreadstat.write_sav
    write(table, path, variable_value_labels=labels)
    return path


def coded_status(subjects):
    return subjects.assign(status=subjects.status.map({text: code for code, text in STATUS.items()}))


@pytest.fixture(scope="module")
def fluid():
    visits, subjects = small_pbc(100)
    visits["fluid"] = visits.ascites.map({0: "No", 1: "Yes"})
    marker = jm.Marker('I(fluid == "Yes") ~ year + (1 | id)', family="bernoulli")
    return pbc_model("value(fluid)", marker).fit(visits, subjects, **QUICK), visits, subjects


@pytest.mark.parametrize(
    "coding", [(0, 1), (False, True), ("N", "Y"), ("no", "yes"), ("No", "Oui"), (1, 2), ("No", "n/a")], ids=str
)
def test_a_marker_in_another_coding_is_refused(fluid, coding, tmp_path):
    fit, visits, subjects = fluid
    fit.save(tmp_path / "fit.nc")
    recoded = visits.assign(fluid=visits.ascites.map(dict(enumerate(coding))))
    for each in (fit, jm.load(tmp_path / "fit.nc")):
        for verb in (each.predict, each.evaluate):
            with pytest.raises(jm.InputError, match=r'fluid is .* has not seen.*trust="fluid"'):
                verb(recoded, subjects, **WINDOW)


def test_labels_are_read_from_codes_and_a_trusted_new_label_is_not_the_constant(fluid, tmp_path):
    fit, visits, subjects = fluid
    expected = fit.predict(visits, subjects, **WINDOW).risk
    path = labelled(visits.assign(fluid=visits.ascites), tmp_path / "v.sav", fluid={0: "No", 1: "Yes"})
    np.testing.assert_allclose(fit.predict(path, subjects, **WINDOW).risk, expected)
    np.testing.assert_allclose(
        fit.predict(visits.replace("No", "Dry"), subjects, trust="fluid", **WINDOW).risk, expected
    )


@pytest.mark.parametrize("ending", ["dta", "sav"])
@pytest.mark.parametrize(
    ("status", "events"),
    [
        ("status != 0", 169),
        ("status > 0", 169),
        ('status != "censored"', 169),
        ("status %in% c(1, 2)", 169),
        ("status == 2", 140),
        ('status == "death"', 140),
    ],
)
def test_codes_and_labels_both_match(pbc, tmp_path, ending, status, events):
    path = labelled(coded_status(pbc[1]), tmp_path / f"s.{ending}", status=STATUS)
    for subjects in (path, jm.read_table(path).query("id > 0").assign(extra=1)):
        assert event_model(f"Surv(years, {status}) ~ age").check(pbc[0], subjects)["events"] == events


def test_a_labelled_zero_one_status_serves_as_either(pbc, tmp_path):
    path = labelled(pbc[1], tmp_path / "s.sav", death={0: "alive", 1: "dead"})
    for status in ("death", 'death == "dead"', "death == 1"):
        assert event_model(f"Surv(years, {status}) ~ age").check(pbc[0], path)["events"] == 140


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ('Surv(years, status != "censor") ~ age', "looks for 'censor'.*Did you mean 'censored'"),
        ("Surv(years, status != 0) ~ age", "looks for '0', which status never is"),
        ('Surv(years, status %in% c("death", "transplnt")) ~ age', "looks for 'transplnt'"),
        ('Surv(years, death) ~ I(sex != "male")', "looks for 'male'"),
        ("Surv(years, death) ~ I(trt == 2)", "looks for '2'"),
        ('Surv(years, death) ~ relevel(sex, ref="M")', "looks for 'M'.*Did you mean 'm'"),
        ('Surv(years, death) ~ factor(sex, levels=c("male", "f"))', "looks for 'male'"),
        ("Surv(years, death) ~ relevel(factor(trt), ref=2)", "looks for '2'"),
    ],
)
def test_a_constant_that_matches_nothing_is_refused(pbc, event, message):
    with pytest.raises(jm.InputError, match=f"{message}.*trust="):
        event_model(event).check(*pbc)


def test_one_patient_in_a_labelled_file_has_the_risk_of_the_cohort(tmp_path):
    visits, subjects = small_pbc(80)
    subjects["group"], labels = np.where(subjects.age > 55, 1, 2), {1: "old", 2: "young"}
    path = labelled(subjects, tmp_path / "all.sav", group=labels)
    fit = event_model("Surv(years, death) ~ group + value(bili)").fit(visits, path, **QUICK)
    assert "event.group[young]" in fit.names
    old = one(subjects, 2)
    forms = [
        labelled(old, tmp_path / "one.sav", group=labels),
        labelled(old.assign(group=0), tmp_path / "recoded.sav", group={0: "old", 1: "young"}),
        old,
        old.assign(group="old"),
    ]
    expected = one(fit.predict(visits, path, **WINDOW), 2).risk.item()
    for form in forms:
        assert fit.predict(one(visits, 2), form, **WINDOW).risk.item() == pytest.approx(expected)


def test_zero_one_codes_follow_their_labels(tmp_path):
    visits, subjects = small_pbc()
    fit = pbc_model().fit(visits, labelled(subjects, tmp_path / "a.sav", trt={0: "placebo", 1: "drug"}), **QUICK)
    flipped = subjects.assign(trt=1 - subjects.trt)
    path = labelled(flipped, tmp_path / "b.sav", trt={0: "Drug", 1: "Placebo"})
    pd.testing.assert_frame_equal(
        fit.predict(visits, path, **WINDOW), fit.predict(visits, subjects, **WINDOW), check_dtype=False
    )
    with pytest.raises(jm.InputError, match="in training it held 0 = placebo, 1 = drug"):
        fit.predict(visits, labelled(flipped, tmp_path / "c.sav", trt={0: "A", 1: "B"}), **WINDOW)


@pytest.mark.parametrize(
    ("term", "labels"), [("score", {0: "none", 10: "worst"}), ("I(score >= 2)", {k: f"grade {k}" for k in range(11)})]
)
def test_labelled_scales_are_usable_as_numbers(tmp_path, term, labels):
    visits, subjects = small_pbc()
    subjects["score"] = subjects.id % 11
    model, path = pbc_model(f"{term} + value(bili)"), labelled(subjects, tmp_path / "s.sav", score=labels)
    np.testing.assert_equal(stan_data(model, visits, path), stan_data(model, visits, subjects))
    fit, worst = model.fit(visits, path, **QUICK), labelled(one(subjects, 10), tmp_path / "one.sav", score=labels)
    assert fit.predict(one(visits, 10), worst, **WINDOW).risk.item() == pytest.approx(
        fit.predict(one(visits, 10), one(subjects, 10), **WINDOW).risk.item()
    )


@pytest.mark.parametrize("form", ["frame", "file", "widened"])
def test_four_byte_floats_compare_as_doubles(pbc, tmp_path, form):
    visits, subjects = pbc[0][["id", "year", "bili"]].copy(), pbc[1]
    last = visits.groupby("id").tail(1).index
    visits.loc[last, "year"] = subjects.years.to_numpy()
    model = pbc_model(markers=jm.Marker("log(bili) ~ year + (year | id)", lower_limit=0.3))
    short = visits.astype({"year": "float32", "bili": "float32"})
    short.to_stata(tmp_path / "v.dta", write_index=False)
    given = {"frame": short, "file": tmp_path / "v.dta", "widened": short.astype({"year": float, "bili": float})}[form]
    assert model.check(given, subjects)["bili: values censored at a limit"] == (visits.bili <= 0.3).sum() == 24
    dosed = subjects.assign(dose=np.resize([0.1, 0.3, 0.7], 312))
    for term in ("I(dose == 0.3)", "I(dose > 0.3)"):
        data = (stan_data(pbc_model(term), pbc[0], dosed.astype({"dose": kind})) for kind in (float, "float32"))
        np.testing.assert_equal(*data)


@pytest.mark.parametrize("term", ["old", "I(age > 55)", "I(!old)"])
@pytest.mark.parametrize("as_text", [False, True])
def test_a_condition_has_two_columns_where_r_gives_two(term, as_text):
    visits, subjects = small_pbc()
    old = subjects.age > 55
    subjects = subjects.assign(old=old.map({True: "TRUE", False: "FALSE"}) if as_text else old)
    subjects["group"] = np.where(old ^ ("!" in term), "b", "a")
    for formula in ("year:{}", "0 + {} + year", "year * {}"):
        models = (pbc_model(markers=f"log(bili) ~ {formula.format(x)} + (1 | id)") for x in (term, "group"))
        np.testing.assert_allclose(*(stan_data(model, visits, subjects)["XX"] for model in models))
    names = (
        pbc_model(markers=f"log(bili) ~ {term} + year:{term} + (1 | id)").fit(visits, subjects, prior_only=True).names
    )
    assert {f"bili.{term}", f"bili.year:{term}[FALSE]", f"bili.year:{term}[TRUE]"} <= set(names)


@pytest.mark.parametrize(
    ("event", "spoil", "message"),
    [
        ('status == "death"', lambda s: cell(s, 0, "status", "Death").astype({"status": "category"}), "letter case"),
        ('status == "death"', lambda s: cell(s, 0, "status", "n/a").astype({"status": "category"}), "missing cells"),
        ('status == "death"', lambda s: cell(s, 0, "status", "#REF!"), "missing cells"),
        ("status == 2", lambda s: cell(coded_status(s), 0, "status", -99), "-99 for subject 1.*code for missing"),
        ("status == 2", lambda s: cell(coded_status(s), 0, "status", 9), "9 for subject 1.*code for missing"),
        ("status == 2", lambda s: cell(coded_status(s), 0, "status", -1), "-1 for subject 1.*code for missing"),
        ("status == 2", lambda s: cell(coded_status(s), 0, "status", 99).astype({"status": "category"}), "missing"),
        ('status != "censored"', lambda s: cell(s, 0, "status", "Unknown"), "code for missing"),
        ("death", lambda s: cell(s, 0, "age", 600), "age is 600.0 for subject 1, but otherwise runs from 26"),
        ("death", lambda s: s.assign(age=s.age.mask(s.id <= 9, s.age * 365)), "check the unit"),
        ("death > 0", lambda s: s.assign(death=s.death + 1), "everyone has the event"),
        ("CNSR", lambda s: s.assign(CNSR=1 - s.death), r"Write Surv\(years, CNSR == 0\)"),
        ("os_censored", lambda s: s.assign(os_censored=s.death == 0), "os_censored == 0"),
        ("death", lambda s: s.assign(age=s.age.mask(s.id <= 5, 999)), "age is 999 for subjects 1, 2.*trust"),
        ("death", lambda s: s.assign(age=s.age.mask(s.id <= 5, 99)), "age is 99 "),
        ("death", lambda s: cell(cell(s, 0, "age", 998), 1, "age", 999), "age is 998 "),
        ("death", lambda s: cell(s, 0, "age", -1), "age is -1 "),
        ("death", lambda s: cell(s, 0, "trt", 9), "trt is 9 "),
        ("death", lambda s: cell(s, 0, "years", 9999), "years is 9999 "),
    ],
)
def test_usual_slips_in_the_subjects_are_refused(pbc, event, spoil, message):
    with pytest.raises(jm.InputError, match=message):
        event_model(f"Surv(years, {event}) ~ trt + age").check(pbc[0], spoil(pbc[1]))


def test_a_censoring_indicator_is_known_by_its_label_and_can_be_written_out(pbc, tmp_path):
    subjects = pbc[1].assign(CNSR=1 - pbc[1].death, flag=1 - pbc[1].death)
    assert event_model("Surv(years, CNSR == 0) ~ age").check(pbc[0], subjects)["events"] == 140
    with pytest.raises(jm.InputError, match="flag == 0"):
        event_model("Surv(years, flag) ~ age").check(
            pbc[0], labelled(subjects, tmp_path / "s.sav", flag={0: "event", 1: "Censored"})
        )


def test_missing_codes_in_a_marker_are_refused_and_real_values_are_not(pbc):
    visits, subjects = pbc
    model = pbc_model("value(albumin)", "albumin ~ year + (1 | id)")
    for code in (-99, -9, -1, 99, 999.9):
        with pytest.raises(jm.InputError, match=f"albumin is {code} for subject 1"):
            model.check(cell(visits, 0, "albumin", code), subjects)
    assert model.check(cell(visits, 0, "albumin", 99), subjects, trust="albumin")["albumin: largest"] == 99
    assert (
        pbc_model(markers="log(alk_phos) ~ year + (1 | id)", terms="sex")
        .check(cell(visits, 0, "alk_phos", 9999), subjects)
        .any()
    )
    with pytest.raises(jm.InputError, match="platelet is 999"):
        pbc_model("sex", "platelet ~ year + (1 | id)").check(visits.fillna({"platelet": 999}), subjects)
    for skewed in ("alk_phos", "bili", "chol", "ast", "protime"):
        first = visits.groupby("id")[skewed].first().fillna(300).to_numpy()
        assert pbc_model("first").check(visits, subjects.assign(first=first))["subjects"] == 312
    for values in ([-1, 0, 1], [0, 3, 6, 9], [1, 3, 9], [0, 9], [0, 33, 66, 99], range(-1, 20)):
        assert pbc_model("dose").check(visits, subjects.assign(dose=np.resize(values, 312)))["subjects"] == 312
    assert pbc_model().check(visits, cell(subjects, 0, "age", 99))["subjects"] == 312


def test_what_each_status_became_is_shown(tmp_path):
    visits, subjects = small_pbc()
    deaths = subjects.index[subjects.status == "death"]
    subjects.loc[deaths[::2], "status"] = "died"
    model = event_model('Surv(years, status == "death") ~ age + value(bili)')
    fit, died = model.fit(visits, subjects, **QUICK), len(deaths[::2])
    for counts in (model.check(visits, subjects), fit.counts):
        assert counts["censored with status 'died'"] == died
        assert counts["events with status 'death'"] == len(deaths) - died
    fit.report(tmp_path / "report.html")
    assert f"censored with status 'died' {died}" in repr(fit)
    assert "censored with status &#x27;died&#x27;" in (tmp_path / "report.html").read_text()
    with pytest.raises(jm.InputError, match=r"'deceased'.*has not seen"):
        fit.evaluate(visits, subjects.replace("died", "deceased"), **WINDOW)


@pytest.mark.parametrize("copied", [lambda v: v, lambda v: v[v.id <= 3], lambda v: v.sample(40, random_state=1)])
def test_copied_rows_are_refused(pbc, copied):
    with pytest.raises(jm.InputError, match=r'exact copies.*trust="bili"'):
        pbc_model().check(pd.concat([pbc[0], copied(pbc[0])]), pbc[1])


@pytest.mark.parametrize("other", ["albumin", "protime", "platelet"])
@pytest.mark.parametrize(("codes", "delay"), [(("BILI", "OTHER"), 0), ((11, 12), 0), (("BILI", "OTHER"), 0.01)])
def test_two_tests_in_one_column_are_refused(pbc, normal_fit, other, codes, delay):
    visits, subjects = pbc[0][["id", "year", "bili"]], pbc[1]
    second = visits.assign(bili=pbc[0][other], year=visits.year - delay, PARAMCD=codes[1]).dropna()
    long = pd.concat([visits.assign(PARAMCD=codes[0]), second])
    with pytest.raises(jm.InputError, match="told apart by PARAMCD"):
        pbc_model().check(long, subjects)
    with pytest.raises(jm.InputError, match="told apart by PARAMCD"):
        normal_fit.predict(one(long, 7), one(subjects, 7), **WINDOW)


def test_true_replicates_stay_and_are_counted(pbc):
    visits, subjects = pbc
    rng = np.random.default_rng(1)
    again = visits.assign(bili=(visits.bili * rng.lognormal(0, 0.05, len(visits))).round(1), run="second")
    again["hepato"] = again.hepato.mask(rng.random(len(again)) < 0.1, 1 - again.hepato)
    model = pbc_model(markers=[LINE, jm.Marker("hepato ~ year + (1 | id)", family="bernoulli")])
    counts = model.check(pd.concat([visits.assign(run="first"), again]), subjects)
    assert counts["bili values"] == 2 * counts["bili: replicates at the same time"] == 2 * len(visits)
    phases = visits.assign(phase=np.where(visits.year < 2, "early", "late"), ward=rng.choice(["a", "b"], len(visits)))
    assert pbc_model().check(phases, subjects)["bili values"] == len(visits)


@pytest.mark.parametrize("error", ["#DIV/0!", "#N/A", "#VALUE!"])
def test_an_error_cell_in_a_workbook_is_refused(tmp_path, error):
    visits, subjects = small_pbc(20)
    visits[["id", "year", "bili"]].to_excel(tmp_path / "v.xlsx", index=False)
    book = openpyxl.load_workbook(tmp_path / "v.xlsx")
    book.active["C2"] = error
    book.save(tmp_path / "v.xlsx")
    with pytest.raises(jm.InputError, match=f"holds '{error}' for subject 1"):
        pbc_model().check(tmp_path / "v.xlsx", subjects)


@pytest.mark.parametrize("sign", ["\t", ",", ";"])
def test_a_stray_quotation_mark_loses_no_rows(tmp_path, sign):
    visits, subjects = small_pbc(20)
    visits = visits[["id", "year", "bili"]].assign(note="fine")

    def written(notes):
        table = visits.assign(note=pd.Series(notes, visits.index[[3, 33]]).reindex(visits.index).fillna("fine"))
        (tmp_path / "v.txt").write_text("\n".join(sign.join(map(str, row)) for row in [table.columns, *table.values]))
        return tmp_path / "v.txt"

    with pytest.raises(jm.InputError, match="starts with a quotation mark and runs over the next 30 lines"):
        pbc_model().check(written(['"tired', 'height 70"']), subjects)
    assert pbc_model().check(written(['"two\nlines"', '5" tall']), subjects)["bili values"] == len(visits)


def test_other_data_are_not_taken_for_the_training_data(normal_fit, pbc):
    visits, subjects = pbc
    others = [
        (visits, subjects.assign(age=subjects.age * 12)),
        (visits, subjects.assign(trt=1 - subjects.trt)),
        (visits.assign(bili=visits.bili.sample(frac=1, random_state=1).to_numpy()), subjects),
        (visits.assign(year=visits.year * 0.9), subjects),
        (visits, subjects.assign(age=np.roll(subjects.age, 1))),
    ]
    for tables in others:
        assert not normal_fit.was_fitted_to(*tables)
    with pytest.raises(jm.InputError, match="not the data"):
        normal_fit.with_data(*others[0])
    relabelled = (
        table.assign(id=table.id.map("p{}".format))[::-1] for table in (visits.astype({"bili": "float32"}), subjects)
    )
    assert normal_fit.was_fitted_to(*relabelled)


def arrow_backed(table):
    return pa.Table.from_pandas(table, preserve_index=False).to_pandas(types_mapper=pd.ArrowDtype)


def through_parquet(table, path):
    arrow_backed(table).to_parquet(path)
    return path


@pytest.mark.parametrize(
    "convert",
    [
        lambda table, path: arrow_backed(table),
        lambda table, path: arrow_backed(table).set_index("id"),
        lambda table, path: pa.Table.from_pandas(table),
        lambda table, path: table.convert_dtypes(),
        lambda table, path: pl.from_pandas(table.astype({"sex": str} if "sex" in table else {})).cast(
            {"sex": pl.Enum(["m", "f"])} if "sex" in table else {}
        ),
        lambda table, path: parquet.write_table(pa.Table.from_pandas(table), path) or path,
        through_parquet,
    ],
)
def test_tables_of_other_libraries_keep_their_ids_and_order_of_levels(tmp_path, convert):
    visits, subjects = small_pbc()
    subjects["sex"] = pd.Categorical(subjects.sex, ["m", "f"])
    model = pbc_model("sex + value(bili)", [LINE, "log(chol) ~ year + (1 | id)"])
    given = convert(visits, tmp_path / "v.parquet"), convert(subjects, tmp_path / "s.parquet")
    np.testing.assert_equal(stan_data(model, *given), stan_data(model, visits, subjects))
    risks = model.fit(*given, prior_only=True, draws=16).predict(*given, draws=16, **WINDOW)
    assert risks.id.tolist() == subjects.id.tolist()


def test_a_polars_categorical_has_sorted_levels_in_any_row_order():
    visits, subjects = small_pbc()
    given = pl.from_pandas(subjects.sort_values("sex", ascending=False)).cast({"sex": pl.Categorical})
    np.testing.assert_equal(*(stan_data(pbc_model("sex"), visits, table) for table in (given, subjects)))


def test_the_encoding_of_a_transport_file_can_be_given(tmp_path):
    pyreadstat.write_xport(pd.DataFrame({"id": [1.0], "site": ["LiXge"]}), path := tmp_path / "s.xpt")
    path.write_bytes(path.read_bytes().replace(b"LiXge", "Liège".encode("latin-1")))
    with pytest.raises(jm.InputError, match=r"s\.xpt#latin1"):
        jm.read_table(path)
    assert jm.read_table(path, encoding="latin1").site[0] == jm.read_table(f"{path}#latin1").site[0] == "Liège"


def test_r_spellings_and_a_total_row(pbc):
    visits, subjects = small_pbc()
    ours = event_model("Surv(death, time=years) ~ age", "log(bili) ~ poly(year, 2, raw=T) + (1 | id)")
    plain = event_model("Surv(years, death) ~ age", "log(bili) ~ year + I(year^2) + (1 | id)")
    np.testing.assert_equal(stan_data(ours, visits, subjects), stan_data(plain, visits, subjects))
    with pytest.raises(jm.InputError, match=r"Row 61 of the subject table \(Total\) is a total row"):
        plain.check(visits, pd.concat([subjects, pd.DataFrame({"id": ["Total"], "death": [40]})]))
