"""No result changes with row order, id labels, units, storage type, file format or who else is in the call."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jmstan as jm
from tests.data.test_files import WRITERS
from tests.data.test_inputs import RELABELLINGS, cell
from tests.models import QUICK, pbc_model, small_pbc, with_parameters

WINDOW = {"landmark": [1, 4], "horizon": 3, "draws": 16}
MODEL = pbc_model("sex + value(bili)")
STORAGE = {
    "doubles": lambda table: table.astype({name: float for name in table.select_dtypes("number") if name != "id"}),
    "4-byte floats": lambda table: table.astype(dict.fromkeys(table.select_dtypes(float), "float32")),
    "text": lambda table: table.astype(str),
    "objects": lambda table: table.astype(object),
    "nullable": lambda table: table.convert_dtypes(),
    "arrow": lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
    "categories": lambda table: table.astype({name: "category" for name in ("sex", "trt") if name in table}),
}


@pytest.fixture(scope="module")
def fit():
    return MODEL.fit(*small_pbc(), **QUICK)


def new_subjects():
    """Held out, with an unusual value, an impossible one and a subject without visits."""
    visits, subjects = (table[table.id.between(101, 125)] for table in jm.datasets.pbc())
    visits = visits.loc[visits.id != 103, ["id", "year", "bili", "albumin"]]
    return cell(visits, 0, "bili", 5000), cell(subjects, 1, "age", 83)


def answers(fit, visits, subjects, **window):
    return fit.predict(visits, subjects, **WINDOW | window).drop(columns=["id", "landmark", "horizon"])


@given(st.integers(0, 2**31), st.sampled_from(RELABELLINGS), st.sampled_from(list(STORAGE)), st.integers(1, 25))
def test_predictions_ignore_order_ids_storage_and_company(fit, seed, relabel, storage, count):
    visits, subjects = new_subjects()
    rows = np.random.default_rng(seed).permutation(25)[:count]
    some = subjects.iloc[rows]
    tables = visits[visits.id.isin(some.id)].sample(frac=1, random_state=seed), some
    found = answers(fit, *(STORAGE[storage](table).assign(id=relabel(table.id)) for table in tables))
    expected = answers(fit, visits, subjects).iloc[(2 * rows[:, None] + [0, 1]).ravel()].reset_index(drop=True)
    pd.testing.assert_frame_equal(found, expected, atol=1e-4 if storage == "4-byte floats" else 1e-9, rtol=0)


@pytest.mark.parametrize("name", WRITERS)
def test_predictions_ignore_the_file_format(fit, name, tmp_path):
    paths = tmp_path / f"v {name}", tmp_path / f"s {name}"
    for table, path in zip(new_subjects(), paths, strict=True):
        WRITERS[name](table, path)
    pd.testing.assert_frame_equal(answers(fit, *paths), answers(fit, *new_subjects()), atol=1e-9)


@settings(max_examples=6)
@given(*[st.sampled_from([1 / 12, 17.1, 365.25])] * 3)
def test_risks_and_refusals_ignore_the_units(fit, time, age, marker):
    def converted(visits, subjects):
        visits = visits.assign(year=visits.year * time, bili=visits.bili * marker)
        return visits, subjects.assign(years=subjects.years * time, age=subjects.age * age)

    p = {name: x.mean() for name, x in fit.draws.flat.items()}
    changed = {name: p[name] / time for name in ("bili.year", "sd(bili.year)")}
    changed |= {"event.age": p["event.age"] / age, "bili.Intercept": p["bili.Intercept"] + np.log(marker)}
    shift = p["baseline.shape"] * np.log(time) + p["event.value(bili)"] * np.log(marker)
    changed["baseline.log_rate"] = p["baseline.log_rate"] - shift
    other = with_parameters(MODEL.fit(*converted(*small_pbc()), prior_only=True, seed=1, draws=10), p | changed)
    found = answers(other, *converted(*new_subjects()), landmark=np.array([1, 4]) * time, horizon=3 * time)
    expected = answers(with_parameters(fit, {}), *new_subjects())
    np.testing.assert_allclose(found.risk, expected.risk, atol=1e-6)
    assert found.flag.str.count("outside").tolist() == expected.flag.str.count("outside").tolist()


@settings(max_examples=4)
@given(st.integers(0, 2**31), st.sampled_from(RELABELLINGS), st.sampled_from(["doubles", "text", "nullable", "arrow"]))
def test_fits_and_scores_ignore_order_ids_and_storage(fit, seed, relabel, storage):
    visits, subjects = small_pbc()
    tables = visits[["id", "year", "bili"]], subjects
    changed = [STORAGE[storage](t).assign(id=relabel(t.id)).sample(frac=1, random_state=seed) for t in tables]
    again = MODEL.fit(*changed, **QUICK)
    pd.testing.assert_frame_equal(again.summary(), fit.summary(), check_exact=True)
    np.testing.assert_allclose(
        again.evaluate(*changed, **WINDOW).summary().estimate, fit.evaluate(*tables, **WINDOW).summary().estimate
    )
