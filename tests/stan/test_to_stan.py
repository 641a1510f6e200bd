"""Writing a model and a cohort as Stan files."""

import json
import re

import cmdstanpy
import numpy as np
import pytest
import stanli

import jmstan as jm
from jmstan.cli import main
from jmstan.data.reading import read_cohort
from jmstan.inference.diagnostics import mixing_table
from jmstan.inference.posterior import Posterior
from jmstan.model.frozen import freeze
from jmstan.output.stan_files import to_stan
from jmstan.stan.engines.cmdstan_build import executable
from jmstan.stan.plain import plain_program
from jmstan.stan.plain_priors import NotCovered
from jmstan.stan.source import read_program
from tests.models import pbc_model, small_pbc
from tests.options import MODELS, tables_for

PLAIN = {
    *(f"{baseline}, {link}(bili)" for baseline in ("weibull", "piecewise", "cox") for link in ("value", "slope")),
    *("normal effects, t errors", "t effects, normal errors", "t effects, t errors", "asar priors"),
    *("intercept only", "no fixed effects"),
}
NEARLY = {
    "a square": pbc_model(markers="log(bili) ~ year + I(year^2) + (year | id)"),
    "a bend": pbc_model(markers="log(bili) ~ year + pmax(year - 2, 0) + (year | id)"),
    "a first visit apart": pbc_model(markers="log(bili) ~ year + I(year == 0) + (year | id)"),
    "a scaled slope": pbc_model(markers="log(bili) ~ year + (I(year / 10) | id)"),
    "a changing hazard ratio": pbc_model("value(bili) + trt:year"),
    "a bounded coefficient": pbc_model(priors={"event.trt": "uniform(-1, 1)"}),
    "a normal prior on a correlation": pbc_model(priors={"cor": "normal(0, 0.5)"}),
    "one piece's prior": pbc_model(baseline="piecewise", priors={"baseline.log_rate[2]": "normal(-8, 3)"}),
    "murawska's priors for a line": pbc_model(priors="murawska"),
    "t errors with Cox": pbc_model(baseline="cox", errors="t"),
    "another curve": pbc_model(
        "a", jm.Curve("log(bili) ~ a + exp(b - exp(c) * year)", dict.fromkeys("abc", "1 + (1 | id)"))
    ),
}


def run(files, **options):
    program = stanli.Model(stan_file=files.folder / "model.stan", data=files.folder / "data.json")
    return program.sample(inits=program.unconstrain(files.folder / "inits.json"), seed=1, refresh=0, **options)


@pytest.mark.parametrize("name", MODELS | NEARLY)
def test_a_plain_program_is_chosen_only_if_it_is_the_model(name):
    model = (MODELS | NEARLY)[name]
    cohort = read_cohort(model, *tables_for(model, 24))
    posterior = Posterior.of(freeze(model, cohort), cohort)
    try:
        found = plain_program(
            posterior.frozen, cohort, posterior.table, posterior.rough_parameters, posterior.pilot.effects
        )
    except NotCovered:
        found = None
    assert (found is not None) == (name in PLAIN)
    assert found is None or set(found.names.values()) == set(posterior.reported)


@pytest.mark.parametrize(
    ("model", "program"),
    [
        (pbc_model(), "gaussian.stan"),
        (pbc_model(markers=["log(bili) ~ year + (year | id)", "albumin ~ year + (1 | id)"]), "fast/joint.stan"),
    ],
)
def test_the_files_run_as_they_stand_and_give_the_fits_posterior(model, program, tmp_path):
    visits, subjects = small_pbc(80)
    files = to_stan(model, tmp_path / "a new folder", visits, subjects)
    assert files.program == program
    assert sorted(path.name for path in files.folder.iterdir()) == ["data.json", "inits.json", "model.stan"]
    assert "patient data" in str(files)
    theirs, fit = run(files, chains=2, parallel_chains=1, warmup=300, samples=500), model.fit(visits, subjects, seed=1)
    draws, summary = {name: theirs.draws(element) for element, name in files.names.items()}, fit.summary()
    assert set(draws) == set(summary.index)
    ess = mixing_table(draws).ess_bulk
    for name, values in draws.items():
        error = summary.sd[name] * np.sqrt(1 / ess[name] + 1 / fit.diagnostics.ess_bulk)
        assert abs(values.mean() - summary["mean"][name]) < 4 * error, name
    if program == "gaussian.stan":
        data = json.loads((files.folder / "data.json").read_text())
        who = subjects.iloc[[data["who"] - 1]]
        history = visits[visits.id.isin(who.id)], who[["id", "trt", "age"]]
        risks = fit.predict(*history, landmark=who.years.item(), horizon=data["horizon"], seed=1).risk
        np.testing.assert_allclose(1 - theirs["survival"].mean(axis=0), risks, atol=0.02)


def test_an_edited_program_is_replaced_only_when_asked(tmp_path):
    tables, program = small_pbc(), tmp_path / "model.stan"
    to_stan(pbc_model(), tmp_path, *tables)
    assert to_stan(pbc_model(errors="t"), tmp_path, *tables).program == "robust.stan"
    for edited in (program.read_text().replace("sigma * sqrt(W)", "sigma"), "model {}", ""):
        program.write_text(edited)
        before = {path: path.read_bytes() for path in tmp_path.iterdir()}
        with pytest.raises(jm.InputError, match="overwrite=True"):
            to_stan(pbc_model(), tmp_path, *tables)
        assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    to_stan(pbc_model(), tmp_path, *tables, overwrite=True)
    assert "N-N" in program.read_text()


@pytest.mark.parametrize("fast", [False, True])
def test_users_text_stays_text(fast, tmp_path):
    visits, subjects = small_pbc()
    levels = ["a", "b\n} model { target += 1; } //", "*/ \r#include x", "é", "ü"]
    subjects["site"] = np.resize(levels, len(subjects))
    files = to_stan(pbc_model("site + value(bili)"), tmp_path, visits, subjects, fast=fast)
    code = re.sub("//.*", "", (tmp_path / "model.stan").read_text("utf-8"))
    assert "target += 1" not in code and "#include" not in code and code.isascii()
    output = run(files, chains=1, warmup=5, samples=2, max_depth=2)
    sites = [element for element, name in files.names.items() if name.startswith("event.site")]
    assert len({output[element][-1] for element in sites}) == len(levels) - 1


def test_a_refusal_writes_nothing(tmp_path):
    visits, subjects = small_pbc()
    with pytest.raises(jm.InputError, match="Did you mean 'overwrite'"):
        to_stan(pbc_model(), tmp_path / "out", visits, subjects, overwite=True)
    with pytest.raises(jm.InputError, match="age"):
        to_stan(pbc_model(), tmp_path / "out", visits, subjects.drop(columns="age"))
    assert not list(tmp_path.iterdir())
    (tmp_path / "out").touch()
    with pytest.raises(jm.InputError, match="needs a folder"):
        to_stan(pbc_model(), tmp_path / "out", visits, subjects)


def test_subjects_are_numbered_in_order_of_id(tmp_path):
    visits, subjects = small_pbc()
    to_stan(pbc_model(), tmp_path, visits.sample(frac=1, random_state=1), subjects[::-1])
    data = json.loads((tmp_path / "data.json").read_text())
    np.testing.assert_allclose(data["T"], subjects.years)
    assert data["subject"] == visits.id.tolist()


def test_the_command_writes_the_same_files_and_keeps_an_edit(tmp_path, capsys):
    visits, subjects = small_pbc()
    visits.to_csv(tmp_path / "v.csv", index=False)
    subjects.to_csv(tmp_path / "s.csv", index=False)
    pbc_model().to_toml(tmp_path / "m.toml")
    command = ["stan", tmp_path / "m.toml", "--visits", tmp_path / "v.csv", "--subjects", tmp_path / "s.csv"]
    command = list(map(str, [*command, "-o", tmp_path / "out"]))
    assert main(command) == 0
    assert "patient data" in capsys.readouterr().err
    expected = pbc_model().to_stan(tmp_path / "python", tmp_path / "v.csv", tmp_path / "s.csv").folder
    assert all((tmp_path / "out" / path.name).read_bytes() == path.read_bytes() for path in expected.iterdir())
    (tmp_path / "out" / "model.stan").write_text("model {}")
    assert main(command) == 2
    assert main([*command, "--overwrite"]) == 0


@pytest.mark.cmdstan
@pytest.mark.parametrize("name", ["weibull, slope(bili)", "intercept only", "no fixed effects"])
def test_cmdstan_reads_the_files_as_stanli_does(name, tmp_path):
    """Two of these have arrays without elements, which JSON writes ambiguously."""
    to_stan(MODELS[name], tmp_path, *small_pbc())
    source, data, inits = read_program("gaussian.stan"), tmp_path / "data.json", tmp_path / "inits.json"
    theirs = cmdstanpy.CmdStanModel(exe_file=executable(source)).log_prob(inits, data, sig_figs=12)
    program = stanli.Model(stan_code=source, data=data)
    np.testing.assert_allclose(theirs.iloc[0, 1:], program.log_prob_grad(program.unconstrain(inits))[1], atol=1e-6)
