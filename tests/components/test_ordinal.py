"""An ordinal marker's levels, however they are written, and the order of its cut points."""

import numpy as np
import pandas as pd
import pytest

import jmstan as jm
from tests.models import QUICK, pbc_model, small_pbc

WORDS = ["portal", "periportal", "septal", "cirrhosis"]
STAGE = jm.Marker("stage ~ year + (1 | id)", family="ordinal")
MODEL, WINDOW = pbc_model("value(stage)", STAGE), {"landmark": 2, "horizon": 3, "draws": 16}
VISITS, SUBJECTS = small_pbc(40)
LABELLED = VISITS.assign(stage=pd.Categorical.from_codes(VISITS.stage.astype(int) - 1, WORDS, ordered=True))


@pytest.fixture(scope="module")
def fit():
    return MODEL.fit(LABELLED, SUBJECTS, **QUICK, cores=1)


def test_words_are_read_as_in_training(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded, expected = jm.load(tmp_path / "fit.nc"), fit.predict(VISITS, SUBJECTS, **WINDOW).risk
    assert expected.notna().sum() > 20
    by_alphabet = LABELLED.stage.cat.reorder_categories(sorted(WORDS))
    for stage in (LABELLED.stage, LABELLED.stage.astype(str), by_alphabet):
        pd.testing.assert_series_equal(loaded.predict(VISITS.assign(stage=stage), SUBJECTS, **WINDOW).risk, expected)


def test_words_and_labelled_codes_give_the_fit_of_their_numbers(fit, tmp_path):
    labels = {"stage": dict(enumerate(WORDS, start=1))}
    VISITS.astype({"stage": int}).to_stata(tmp_path / "visits.dta", value_labels=labels, write_index=False)
    for visits in (VISITS, jm.read_table(tmp_path / "visits.dta")):
        pd.testing.assert_frame_equal(MODEL.fit(visits, SUBJECTS, **QUICK, cores=1).summary(), fit.summary())


def test_unclear_levels_are_refused(fit):
    backwards = pd.Categorical(VISITS.stage, [4, 3, 2, 1], ordered=True)
    for stage in (LABELLED.stage.astype(str), LABELLED.stage.cat.as_unordered(), backwards):
        with pytest.raises(jm.InputError, match="order of the levels"):
            MODEL.fit(VISITS.assign(stage=stage), SUBJECTS)
    with pytest.raises(jm.InputError, match="mild"):
        fit.predict(VISITS.assign(stage="mild"), SUBJECTS, **WINDOW)


@pytest.mark.parametrize("priors", ["default", {"stage.cut": "uniform(0, 2)"}])
def test_priors_keep_the_cut_points_in_order(priors):
    draws = pbc_model("value(stage)", STAGE, priors=priors).fit(VISITS, SUBJECTS, prior_only=True, seed=1).draws.flat
    gaps = np.diff([draws["stage.cut[2|3]"], draws["stage.cut[3|4]"]], axis=0, prepend=0)
    assert gaps.min() > 0 and (priors == "default" or gaps.max() < 2)


def test_cut_points_out_of_order_cannot_be_simulated(fit):
    with pytest.raises(jm.InputError, match="must increase"):
        jm.simulate(fit, {"stage.cut[2|3]": 3, "stage.cut[3|4]": 2}, subjects=SUBJECTS, times=[0, 1], follow_up=5)
