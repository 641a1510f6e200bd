"""Each notebook runs at a reduced size, and its committed outputs are whole."""

import importlib.util
from pathlib import Path

import nbformat
import pytest

from tests.models import SHARED

FOLDER = Path(__file__).parents[1] / "notebooks"
UNSHIPPED = ("RENAL_FOLDER", "TUMOUR_FOLDER")  # a notebook skips the plots of data that it does not find
runner = importlib.util.module_from_spec(spec := importlib.util.spec_from_file_location("run", FOLDER / "run.py"))
spec.loader.exec_module(runner)


def pictures(notebook):
    return sum("image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", []))


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebook_runs(path, tmp_path, monkeypatch):
    monkeypatch.setenv("JMSTAN_SMALL", "1")
    monkeypatch.setenv("JMSTAN_RESULTS", str(tmp_path))
    for folder in UNSHIPPED:
        monkeypatch.setenv(folder, str(SHARED / "data"))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    stored = nbformat.read(path, as_version=4)
    assert all(cell.execution_count for cell in stored.cells if cell.cell_type == "code")
    plotting = sum("jm.plots." in cell.source or "plt.subplots" in cell.source for cell in stored.cells)
    assert pictures(stored) >= plotting
    assert pictures(runner.execute(path)) >= plotting - any(folder in str(stored) for folder in UNSHIPPED)
