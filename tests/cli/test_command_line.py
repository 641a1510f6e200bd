import io
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import jmstan as jm
from jmstan.cli import main
from tests.models import QUICK, pbc_model, small_pbc

FILES = "--visits v.csv --subjects s.csv"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, normal_fit):
    monkeypatch.chdir(tmp_path)
    for table, name in zip(jm.datasets.pbc(), ("v.csv", "s.csv"), strict=True):
        table.to_csv(name, index=False)
    normal_fit.model.to_toml("m.toml")
    normal_fit.save("fit.nc")

    def command(line, code=0):
        assert main(line.split()) == code
        shown = capsys.readouterr()
        return pd.read_csv(io.StringIO(shown.out)) if shown.out and "demo" not in line else shown.out, shown.err

    return command


def test_the_commands_give_what_python_does(run, normal_fit, pbc):
    assert run(f"check m.toml {FILES}")[0].set_index("item").value["events"] == 140
    printed, said = run(f"fit m.toml {FILES} --seed 1 -o new.nc")
    assert "Converged" in said
    for table in (printed, run("summary new.nc")[0]):
        np.testing.assert_allclose(table.set_index("parameter"), normal_fit.summary())
    risks = run(f"predict fit.nc {FILES} --landmark 4 --horizon 2 5")[0]
    np.testing.assert_allclose(risks.risk, normal_fit.predict(*pbc, landmark=4, horizon=[2, 5]).risk)
    scores = run(f"evaluate fit.nc {FILES} --landmark 2 --horizon 5")[0]
    np.testing.assert_allclose(scores.estimate, normal_fit.evaluate(*pbc, landmark=2, horizon=5).summary().estimate)


def test_simulate_then_refit(run):
    run("summary fit.nc -o values.csv")
    run("simulate m.toml --parameters values.csv --subjects s.csv --times 0 1 2 4 --follow-up 8 --seed 1 -o sim")
    said = run("fit m.toml --visits sim_visits.csv --subjects sim_subjects.csv --start fit.nc --draws 300 -o again.nc")[
        1
    ]
    assert "Moved since fit.nc" in said
    assert jm.load("again.nc").changes["shift"].abs().max() < 3


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("summary v.csv", "not a saved jmstan fit"),
        ("summary absent.nc", "No such file"),
        (f"fit v.csv {FILES} -o x.nc", "not a TOML model file"),
        ("fit m.toml --visits s.csv --subjects v.csv -o x.nc", "Unknown column"),
        (f"fit m.toml {FILES} -o v.csv", "also an input"),
        (f"fit m.toml {FILES} -o absent/x.nc", "folder that exists"),
        (f"fit m.toml {FILES} -o x.nc --chains 0", "chains must be"),
        (f"predict fit.nc {FILES} --landmark 1,2 --horizon 1", "landmark must be"),
        (f"predict fit.nc {FILES} --landmark 1 --horizon 1 -o risks.doc", "output type"),
        ("simulate m.toml --subjects s.csv --times 0 1 --follow-up 3 -o sim", "no value for"),
        ("batch m.toml -o out", "--cohort"),
    ],
)
def test_mistakes_exit_with_2_and_no_traceback(run, line, message):
    printed, said = run(line, code=2)
    assert message in said and not printed


def test_a_failed_fit_exits_with_3_and_spares_the_old_file(run, tmp_path):
    before = (tmp_path / "fit.nc").read_bytes()
    assert "NOT CONVERGED" in run(f"fit m.toml {FILES} --draws 20 --no-mend -o fit.nc", code=3)[1]
    assert (tmp_path / "fit.nc").read_bytes() == before
    assert not jm.load("fit.unconverged.nc").converged


def test_batch_by_a_column(run, tmp_path):
    for table, name in zip(small_pbc(6), ("few_v.csv", "few_s.csv"), strict=True):
        table.to_csv(name, index=False)
    table = run("batch m.toml --visits few_v.csv --subjects few_s.csv --by id --workers 1 -o one-each", code=2)[0]
    assert set(table.status) == {"failed"}
    pd.read_csv("s.csv").eval("half = id % 2").to_csv("s.csv", index=False)
    table = run(f"batch m.toml {FILES} --by half --workers 1 --draws 300 -o out")[0]
    assert table.groupby("cohort").subjects.first().tolist() == [156, 156]
    assert jm.load(f"out/{table.file[0]}").check_model().check.tolist()[-1] == "survival"
    assert (tmp_path / "out" / "forest.png").stat().st_size > 1000


@pytest.mark.filterwarnings("ignore:with only 2 imputations")
def test_imputed_tables_as_several_files_or_as_one(run):
    visits, subjects = small_pbc(40)
    tables = [subjects.assign(age=subjects.age.round().mask(subjects.id <= 8, age)) for age in (np.nan, 45, 55)]
    stacked = pd.concat(tables, keys=range(3), names=[".imp"]).reset_index(0)
    for name, table in {"v": visits, "a": tables[1], "b": tables[2], "long": stacked}.items():
        table.to_csv(f"{name}.csv", index=False)
    start, long = "m.toml --visits v.csv --subjects", "long.csv --imputation-column .imp"
    counts = [run(f"check {start} {files}")[0] for files in ("a.csv b.csv", "a.csv --subjects b.csv", long)]
    assert all(table.equals(counts[0]) for table in counts)
    assert counts[0].set_index("item").value["age: subjects whose imputations differ"] == 8
    said = run(f"fit {start} {long} --seed 1 --chains 2 --draws 64 --warmup 45 --no-mend --workers 1 -o p.nc", code=3)[
        1
    ]
    assert "imputations 2" in said
    ours = jm.JointModel.from_toml("m.toml").fit("v.csv", ["a.csv", "b.csv"], **QUICK, cores=1)
    pd.testing.assert_frame_equal(jm.load("p.unconverged.nc").summary(), ours.summary())
    assert "also an input" in run(f"fit {start} a.csv b.csv -o b.csv", code=2)[1]
    assert "goes with one file" in run(f"check {start} a.csv {long}", code=2)[1]
    with pytest.raises(SystemExit):
        run("predict fit.nc --subjects a.csv --subjects b.csv --landmark 1 --horizon 1")


def test_recalibrate_then_evaluate_by_subgroup(run, normal_fit):
    visits, subjects = small_pbc(80)
    visits.to_csv("new_v.csv", index=False)
    subjects.to_csv("new_s.csv", index=False)
    new, window = "--visits new_v.csv --subjects new_s.csv", {"landmark": 2, "horizon": 5, "draws": 16}
    printed, said = run(f"recalibrate fit.nc {new} --seed 3 -o local.nc")
    local = normal_fit.recalibrate(visits, subjects, seed=3)
    np.testing.assert_allclose(printed.set_index("parameter"), local.summary())
    assert "recalibrated in level to 80 new subjects" in said
    training = "--training-visits v.csv --training-subjects s.csv"
    printed = run(f"evaluate local.nc {new} {training} --landmark 2 --horizon 5 --draws 16 --by trt --table subgroups")[
        0
    ]
    scores = local.evaluate(visits, subjects, **window, by="trt", comparator=jm.datasets.pbc()).subgroups()
    np.testing.assert_allclose(printed.estimate, scores.estimate)
    assert printed.model.nunique() == printed.group.nunique() == 2


def test_demo(run, tmp_path):
    printed = run("demo")[0]
    assert all(part in printed for part in ("effects.df", "Converged", "risk"))
    assert (tmp_path / "jmstan-demo.png").read_bytes().startswith(b"\x89PNG")
    assert printed.rstrip().endswith("jmstan serve jmstan-demo.nc")
    assert jm.load("jmstan-demo.nc").cohort is None


def test_help_imports_nothing_heavy():
    shown = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "jmstan", "fit", "--help"], capture_output=True, text=True
    )
    assert "--visits" in shown.stdout and "numpy" not in shown.stderr


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_report_of_a_saved_fit_has_checks_and_validation(run, tmp_path):
    run(f"report fit.nc {FILES} --landmark 2 --horizon 5 --draws 16")
    page = Page(tmp_path / "report.html")
    assert all(part in page.text for part in ("Hazard ratios", "cauchy(0, 20)", "Cox-Snell", "landmark Cox", "stanli"))
    assert "Not shown" not in page.text


def test_the_report_is_self_contained_and_keeps_text_as_text(tmp_path):
    visits, subjects = small_pbc()
    subjects["sex"] = subjects.sex.replace("m", "z<b>$\\frac$</b>")
    fit = pbc_model("sex + value(bili)", errors="t").fit(
        visits, subjects, seed=1, draws=20, mend=False, require_convergence=False
    )
    fit.report(tmp_path / "r.html", title="<script>alert(1)</script>")
    page = Page(tmp_path / "r.html")
    assert not {"b", "script", "link"} & {tag for tag, _ in page.tags}
    assert all(attributes["src"].startswith("data:") for tag, attributes in page.tags if tag == "img")
    assert all(part in page.text for part in ("event.sex[z<b>$\\frac$</b>]", "<script>", "NOT CONVERGED"))
