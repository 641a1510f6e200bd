import matplotlib.pyplot as plt
import numpy as np
import pytest

import jmstan as jm
from tests.inference.test_references import CAUSES, THREE_MARKERS
from tests.models import QUICK, small_pbc


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_the_patient_plot_shows_the_history_and_the_predicted_survival(normal_fit, robust_fit, pbc):
    panels = jm.plots.patient({"N-N": normal_fit, "t-t": robust_fit}, *pbc, id=7, landmark=[1, 4], horizon=5)
    known = pbc[0].query("id == 7 and year <= 4")
    assert panels.shape == (2, 2)
    np.testing.assert_allclose(panels[0, 1].lines[1].get_xydata(), np.c_[known.year, known.bili])
    risk = robust_fit.predict(known, pbc[1].query("id == 7"), landmark=4, horizon=5).risk.item()
    assert panels[1, 1].lines[1].get_xydata()[-1] == pytest.approx([9, 1 - risk], abs=0.01)


def test_every_plot_draws_for_several_markers_and_causes():
    tables = small_pbc(150)
    fit = jm.JointModel(THREE_MARKERS, CAUSES, "year", errors="t").fit(*tables, **QUICK | {"draws": 20})
    fits, scores = {"a": fit, "b": fit}, fit.evaluate(*tables, landmark=[1, 30], horizon=6, draws=16)
    drawn = [jm.plots.patient(fit, *tables, id=2, landmark=3, horizon=2), jm.plots.trajectories(fit, *tables)]
    drawn += [
        plot(fit)
        for plot in (
            jm.plots.qq,
            jm.plots.cox_snell,
            jm.plots.marker_check,
            jm.plots.survival_check,
            jm.plots.outliers,
            jm.plots.trace,
        )
    ]
    drawn += [plot(fits) for plot in (jm.plots.baseline, jm.plots.densities, jm.plots.effects)]
    drawn += [plot(scores) for plot in (jm.plots.accuracy, jm.plots.calibration, jm.plots.roc)]
    for axes in drawn:
        first = np.ravel(axes)[0]
        first.figure.canvas.draw()
        assert first.lines
