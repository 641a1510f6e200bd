"""Cross-validation on folds that the user gives."""

import numpy as np
import pandas as pd
import pytest

import jmstan as jm
from jmstan.api import cross_validation
from jmstan.data.groups import read_groups
from tests.models import QUICK, pbc_model, small_pbc

WINDOW = {"landmark": 1, "horizon": 5}
BRIEF = QUICK | {"chains": 1, "draws": 32}


@pytest.fixture
def tables():
    visits, subjects = small_pbc()
    return visits, subjects.assign(centre=np.resize(["Leuven", "Nantes"], len(subjects)))


def test_a_centre_is_scored_by_a_fit_to_the_others(tables, tmp_path, monkeypatch):
    trained, fit_cohort = [], cross_validation.fit_cohort

    def recorded(model, cohort, options):
        trained.append(set(cohort.ids))
        return fit_cohort(model, cohort, options)

    monkeypatch.setattr("jmstan.api.cross_validation.fit_cohort", recorded)
    files = tmp_path / "visits.csv", tmp_path / "subjects.csv"
    for table, file in zip(tables, files, strict=True):
        table.to_csv(file, index=False)
    result = jm.cross_validate(pbc_model(), *files, folds="centre", workers=1, **WINDOW, **BRIEF)
    subjects = tables[1]
    assert trained == [set(subjects.id[subjects.centre != centre]) for centre in ("Leuven", "Nantes")]
    assert set(result.predictions.id) == set(subjects.id[subjects.years > 1])


@pytest.mark.parametrize("seed", range(5))
def test_every_way_to_give_groups_agrees(seed):
    rng = np.random.default_rng(seed)
    subjects = pd.DataFrame({"id": rng.permutation(30) + seed, "centre": rng.choice(list("abc"), 30)})
    visits, by_id = subjects.sample(200, replace=True, random_state=seed), subjects.set_index("id").centre
    visits = pd.concat([visits, subjects, subjects.assign(centre=None)])
    ids = pd.Index(rng.permutation(subjects.id)[:25])
    ways = ["centre", by_id, by_id.sort_index(), by_id.to_dict(), by_id.rename(str), by_id.astype("category")]
    for given in ways:
        assert list(read_groups("by", given, (visits, subjects), ids, "id")) == list(by_id[ids])
    assert list(read_groups("by", "centre", (visits, None), ids, "id")) == list(by_id[ids])
    with pytest.raises(jm.InputError, match="could be row numbers"):
        read_groups("by", subjects.centre, (visits, subjects), ids, "id")


REFUSALS = {
    "Did you mean 'centre'": lambda table: "center",
    "no value for subject 60": lambda table: table.set_index("id").centre[:-1],
    "no value for subject 3": lambda table: dict(zip(table.id, table.centre.mask(table.id == 3), strict=True)),
    "more than one value for subject 1": lambda table: pd.concat([table.set_index("id").centre, pd.Series({1: "x"})]),
    "could be row numbers": lambda table: table.centre,
    "A list has no ids": lambda table: list(table.centre),
    "at least two folds": lambda table: dict.fromkeys(table.id, 1),
    "no level of trt in common": lambda table: "trt",
    "With fold 1 of 2 held out": lambda table: "death",
}


@pytest.mark.parametrize("message", REFUSALS)
def test_unusable_folds_are_refused_before_sampling(tables, message, monkeypatch):
    monkeypatch.setattr("jmstan.api.cross_validation.fit_cohort", None)
    with pytest.raises(jm.InputError, match=message):
        jm.cross_validate(pbc_model(), *tables, folds=REFUSALS[message](tables[1]), **WINDOW)
