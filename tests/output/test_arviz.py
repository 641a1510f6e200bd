"""The documented lines, with whichever ArviZ this Python gets."""

import matplotlib.pyplot as plt
import numpy as np
import pytest

import jmstan as jm
from tests.models import QUICK, pbc_model, small_pbc

az = pytest.importorskip("arviz")
OPTIONS = QUICK | {"draws": 500, "warmup": 150, "cores": 1}


@pytest.fixture(scope="module")
def fits():
    visits, subjects = small_pbc(80)
    plain = pbc_model(markers="log(bili) ~ I(year / 10) + (1 | id)", baseline="weibull")
    return {
        "slopes": pbc_model(baseline="cox").fit(visits, subjects, **OPTIONS),
        "intercepts": plain.fit(visits[::-1], subjects[::-1], **OPTIONS),
    }


@pytest.fixture(scope="module")
def data(fits):
    return {name: fit.to_arviz(log_likelihood=True) for name, fit in fits.items()}


def either(result, old, new):
    return getattr(result, old if az.__version__.startswith("0.") else new)


def test_summary_and_trace_of_a_loaded_fit(fits, tmp_path):
    for fit in fits.values():
        fit.save(tmp_path / "fit.nc")
        loaded = jm.load(tmp_path / "fit.nc").to_arviz()
        table = az.summary(loaded, round_to="none")
        assert list(table.index) == [name.replace("/", "÷") for name in fit.names]
        np.testing.assert_allclose(table[["mean", "sd"]], fit.summary()[["mean", "sd"]], rtol=1e-3)
    az.plot_trace(loaded)
    assert sum(len(axes.lines) >= 2 for axes in plt.gcf().axes) >= len(fit.names)
    plt.close("all")


def test_loo_agrees_with_the_fits_own(fits, data):
    for name, fit in fits.items():
        theirs, ours = az.loo(data[name], pointwise=True), fit.loo()
        assert either(theirs, "elpd_loo", "elpd") == pytest.approx(ours.elpd, abs=1)
        assert either(theirs, "p_loo", "p") == pytest.approx(ours.p_loo, abs=1)
        # Where Pareto k is high, neither estimate is reliable.
        sound = ours.pointwise[ours.pointwise.pareto_k <= ours.k_limit]
        assert len(sound) >= 75
        pointwise = either(theirs, "loo_i", "elpd_i").sel(subject=sound.id.to_numpy())
        np.testing.assert_allclose(pointwise, sound.elpd, atol=0.2)


def test_compare_pairs_the_subjects(fits, data):
    theirs, ours = az.compare(data), jm.compare(fits, by="elpd")
    assert list(theirs.index) == list(ours.index) == ["slopes", "intercepts"]
    np.testing.assert_allclose(theirs.dse.astype(float), ours.diff_se, rtol=0.05)
