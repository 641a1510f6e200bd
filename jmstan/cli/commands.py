"""One function for each command."""

from __future__ import annotations

import sys
from argparse import Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any

import pandas as pd

import jmstan as jm
from jmstan.cli.outputs import save_picture, simulated_paths
from jmstan.data.files.reading import read_table
from jmstan.data.files.writing import write_table
from jmstan.data.sources import open_tables
from jmstan.spec.model import Specification
from jmstan.support.errors import ConvergenceError, EngineError, InputError, check_names, listing

_EFFORT = ("seed", "draws", "check_units", "trust", "workers", "client")
DEMO_PATIENT, DEMO_LANDMARKS, DEMO_HORIZON = 93, [1, 3, 5], 5


def demo(given: Namespace) -> None:
    visits, subjects = jm.datasets.pbc()
    event = "Surv(years, death) ~ trt + age + value(bili) + slope(bili)"
    model = jm.JointModel("log(bili) ~ year + (year | id)", event, time="year", effects="t", errors="t")
    print(f"The Mayo Clinic PBC trial, with patient {DEMO_PATIENT} held out.\n")
    fitted = model.fit(
        visits[visits.id != DEMO_PATIENT], subjects[subjects.id != DEMO_PATIENT], seed=1, engine=given.engine
    )
    patient = visits[visits.id == DEMO_PATIENT], subjects[subjects.id == DEMO_PATIENT]
    risks = fitted.predict(*patient, landmark=DEMO_LANDMARKS, horizon=[2, DEMO_HORIZON])
    print(f"{fitted}\n\nPatient {DEMO_PATIENT}'s risk of death, as visits arrive:")
    print(risks.round(3).to_string(index=False))
    save_picture(jm.plots.patient(fitted, *patient, landmark=DEMO_LANDMARKS, horizon=DEMO_HORIZON), Path(given.output))
    print(f"\nThe picture is in {given.output}.")


def check(given: Namespace) -> None:
    model = jm.JointModel.from_toml(given.model)
    counts = model.check(*_tables(given, model), **_fit_options(given))
    _say(f"{model}\nThe files are valid.")
    write_table(counts.rename_axis("item").reset_index())


def fit(given: Namespace) -> None:
    model, options = jm.JointModel.from_toml(given.model), _fit_options(given) | {"require_convergence": False}
    earlier = given.start and jm.load(given.start)
    if earlier and earlier.model != model:
        raise InputError(f"{given.start} is a fit of another model than {given.model}.")
    fitted = (earlier.refit if earlier else model.fit)(*_tables(given, model), **options)
    output = Path(given.output)
    # A failed fit must not take the place of a good one.
    output = output if fitted.converged else output.with_name(f"{output.stem}.unconverged{output.suffix}")
    fitted.save(output, patient_data=given.patient_data)
    _say(", ".join(f"{name} {count:,}" for name, count in fitted.counts.items()))
    if not fitted.converged:
        raise ConvergenceError(f"{fitted.diagnostics}\nThe fit is in {output}, marked, for inspection.")
    _say(f"{fitted.diagnostics}\nSaved {output}.")
    if fitted.changes is not None:
        _say(f"Moved since {given.start}: {listing(fitted.changes.index[fitted.changes.moved], 50) or 'nothing'}.")
    write_table(fitted.summary().rename_axis("parameter").reset_index())


def summary(given: Namespace) -> None:
    fitted = _load(given.fit)
    table = fitted.hazard_ratios() if given.hazard_ratios else fitted.summary()
    write_table(table.rename_axis("parameter").reset_index(), given.output)


def predict(given: Namespace) -> None:
    fitted = _load(given.fit)
    is_column = len(given.landmark) == 1 and (given.landmark[0][:1].isalpha() or given.landmark[0][:1] == "_")
    times: dict[str, Any] = {"landmark": given.landmark[0] if is_column else given.landmark, "horizon": given.horizon}
    visits, subjects = _tables(given, fitted.model)
    table = fitted.predict(visits, subjects, **times, **_picked(given, *_EFFORT))
    for reason, count in table.attrs["counts"].items():
        _say(f"{reason}: {count:,}.")
    if missing := table.risk.isna().sum():
        _say(f"{missing:,} rows have no risk; their flags say why.")
    for flag, count in table.flag[table.flag != ""].value_counts().items():
        _say(f"{count:,} rows are flagged: {flag}.")
    write_table(table, given.output)


def evaluate(given: Namespace) -> None:
    evaluation = _evaluate(given, _with_training(given))
    for note in evaluation.notes:
        _say(note)
    table = getattr(evaluation, given.table)
    write_table(table() if callable(table) else table, given.output)


def report(given: Namespace) -> None:
    if bool(given.landmark) != bool(given.horizon) or (given.landmark and not given.visits):
        raise InputError("Validation needs --visits, --landmark and --horizon together.")
    fitted = _with_training(given)
    if given.visits and fitted.cohort is None:
        tables = open_tables(fitted.model, *_tables(given, fitted.model))
        if not given.landmark or fitted.was_fitted_to(*tables):
            fitted = fitted.with_data(*tables)
    fitted.report(given.output, _evaluate(given, fitted) if given.landmark else None, title=given.title)
    _say(f"Wrote {given.output}.")


def simulate(given: Namespace) -> None:
    source = jm.JointModel.from_toml(given.model) if given.model.lower().endswith(".toml") else _load(given.model)
    model, parameters = source.model if isinstance(source, jm.Fit) else source, None
    if given.parameters:
        table = (
            read_table(given.parameters).rename(columns=str.lower).rename(columns={"mean": "value"}).dropna(how="all")
        )
        check_names(f"column of {given.parameters}", ["parameter", "value"], table.columns)
        values = pd.to_numeric(table["value"], errors="coerce").groupby(table["parameter"], sort=False)
        parameters = {name: rows.to_numpy().squeeze() for name, rows in values}
    follow_up = given.follow_up
    column = [follow_up] if follow_up and follow_up[0].isalpha() else []
    subjects = (
        int(given.subjects)
        if given.subjects.isdecimal()
        else read_table(given.subjects, model, column).dropna(how="all")
    )
    follow_up = follow_up if column else pd.to_numeric(follow_up, errors="coerce")
    tables = jm.simulate(source, parameters, subjects=subjects, times=given.times, follow_up=follow_up, seed=given.seed)
    for table, path in zip(tables, simulated_paths(given), strict=True):
        write_table(table, path)
        _say(f"Wrote {len(table):,} simulated rows to {path}.")


def stan(given: Namespace) -> None:
    model, options = jm.JointModel.from_toml(given.model), _picked(given, "fast", "overwrite") | _fit_options(given)
    _say(str(model.to_stan(given.folder, *_tables(given, model), **options)))


def batch(given: Namespace) -> None:
    models = {Path(path).stem: jm.JointModel.from_toml(path) for path in given.models}
    listed = given.cohort or []
    if bool(listed) == bool(given.visits) or (listed and given.by) or any(len(each) not in (2, 3) for each in listed):
        raise InputError("Give either --cohort NAME VISITS [SUBJECTS] for each cohort, or --visits with --by COLUMN.")
    cohorts: Any = {name: (files[0], files[1] if files[1:] else None) for name, *files in listed}
    if len(models) < len(given.models) or len(cohorts) < len(listed):
        raise InputError("Each model file and each cohort needs a name of its own.")
    if given.visits:
        tables = _tables(given, next(iter(models.values())))
        cohorts = tables if given.by else {"all": tables}
    table = jm.batch(
        models, cohorts, given.output, by=given.by, **_fit_options(given), **_picked(given, "workers", "client")
    )
    if table.parameter.notna().any():
        save_picture(jm.plots.forest(table), Path(given.output) / "forest.png")
    write_table(table)
    fits = table.drop_duplicates(["cohort", "model"])
    for row in fits[fits.status != "converged"].itertuples():
        _say(f"{row.cohort}, {row.model}: {row.status}: {row.message}")
    if len(failed := fits[fits.status == "failed"]):
        raise (InputError if (failed.failure == "input").any() else EngineError)(
            f"{len(failed)} of {len(fits)} fits failed."
        )
    if not fits.converged.all():
        raise ConvergenceError(f"{(~fits.converged).sum()} of {len(fits)} fits did not converge.")


def _tables(given: Namespace, model: Specification, prefix: str = "") -> tuple[Any, str | None]:
    files, subjects = getattr(given, f"{prefix}visits"), getattr(given, f"{prefix}subjects")
    if not files:
        return None, subjects
    by_marker = dict(
        file.split("=", 1)
        for file in files
        if file.partition("=")[0] in [m.name for m in model.marker_list] and "=" in file
    )
    if len(by_marker) < len(files) and len(files) > 1:
        raise InputError("Give one --visits FILE, or one --visits MARKER=FILE for each marker.")
    return by_marker or files[0], subjects


def _picked(given: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(given, name) for name in names if hasattr(given, name)}


def _fit_options(given: Namespace) -> dict[str, Any]:
    return _picked(given, *(field.name for field in fields(jm.FitOptions)))


def _load(path: str) -> jm.Fit:
    fitted = jm.load(path)
    if not fitted.converged:
        _say(str(fitted.diagnostics))
    return fitted


def _with_training(given: Namespace) -> jm.Fit:
    fitted = _load(given.fit)
    return fitted.with_data(*_tables(given, fitted.model, "training_")) if given.training_visits else fitted


def _evaluate(given: Namespace, fitted: jm.Fit) -> jm.Evaluation:
    options = _picked(given, *_EFFORT, "drop", "landmark", "horizon")
    return fitted.evaluate(*_tables(given, fitted.model), **options)


def _say(text: str) -> None:
    print(text, file=sys.stderr)
