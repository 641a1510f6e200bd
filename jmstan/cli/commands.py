"""One function for each command."""

from argparse import Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any

import pandas as pd

import jmstan as jm
from jmstan.assess.validation.recalibration import is_recalibrated
from jmstan.assess.verdict.table import describe_verdict
from jmstan.cli.inputs import changes, landmarks, load_fit, picked, reading_options, say, standardised, tables_of
from jmstan.cli.outputs import save_picture, simulated_paths
from jmstan.cli.serve import opening_advice, run_server
from jmstan.data.files.reading import read_table
from jmstan.data.files.writing import write_table
from jmstan.data.sources import open_tables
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
    fitted.save(given.save)
    print(f"\nThe picture is in {given.output}. {opening_advice(given.save)}")


def serve(given: Namespace) -> None:
    run_server(load_fit(given.fit), given)


def check(given: Namespace) -> None:
    model = jm.JointModel.from_toml(given.model)
    counts = model.check(*tables_of(given, model), **_fit_options(given))
    say(f"{model}\nThe files are valid.")
    write_table(counts.rename_axis("item").reset_index())


def fit(given: Namespace) -> None:
    model, options = jm.JointModel.from_toml(given.model), _fit_options(given) | {"require_convergence": False}
    options |= picked(given, "workers", "client")
    earlier = given.start and jm.load(given.start)
    if earlier and earlier.model != model:
        raise InputError(f"{given.start} is a fit of another model than {given.model}.")
    fitted = (earlier.refit if earlier else model.fit)(*tables_of(given, model), **options)
    output = Path(given.output)
    # A failed fit must not take the place of a good one.
    output = output if fitted.converged else output.with_name(f"{output.stem}.unconverged{output.suffix}")
    fitted.save(output, patient_data=given.patient_data)
    say(", ".join(f"{name} {count:,}" for name, count in fitted.counts.items()))
    if not fitted.converged:
        raise ConvergenceError(f"{fitted.diagnostics}\nThe fit is in {output}, marked, for inspection.")
    say(f"{fitted.diagnostics}\nSaved {output}.")
    say(describe_verdict(fitted))
    if fitted.changes is not None:
        say(f"Moved since {given.start}: {listing(fitted.changes.index[fitted.changes.moved], 50) or 'nothing'}.")
    write_table(fitted.summary().rename_axis("parameter").reset_index())


def predict(given: Namespace) -> None:
    fitted = load_fit(given.fit)
    times: dict[str, Any] = {"landmark": landmarks(given), "horizon": given.horizon}
    visits, subjects = tables_of(given, fitted.model)
    table = fitted.predict(visits, subjects, **times, **picked(given, *_EFFORT))
    for reason, count in table.attrs["counts"].items():
        say(f"{reason}: {count:,}.")
    if missing := table.risk.isna().sum():
        say(f"{missing:,} rows have no risk; their flags say why.")
    for flag, count in table.flag[table.flag != ""].value_counts().items():
        say(f"{count:,} rows are flagged: {flag}.")
    write_table(table, given.output)


def evaluate(given: Namespace) -> None:
    if given.thresholds and given.table not in ("net_benefit", "classification"):
        raise InputError("--thresholds goes with --table net_benefit or classification.")
    fitted = _with_training(given)
    evaluation = _evaluate(given, fitted)
    if given.aggregates:
        jm.save_aggregates(evaluation, fitted, given.aggregates)
    for note in evaluation.notes:
        say(note)
    table = getattr(evaluation, given.table)
    write_table(table(*filter(None, [given.thresholds])) if callable(table) else table, given.output)


def report(given: Namespace) -> None:
    if bool(given.landmark) != bool(given.horizon) or (given.landmark and not given.visits):
        raise InputError("Validation needs --visits, --landmark and --horizon together.")
    if (given.arms or given.start or given.times) and not (given.times and (given.subjects or given.visits)):
        raise InputError("Standardisation needs --subjects and --times together.")
    fitted = _with_training(given)
    if given.visits and fitted.cohort is None and not is_recalibrated(fitted):
        tables = open_tables(fitted.model, *tables_of(given, fitted.model))
        if not given.landmark or fitted.was_fitted_to(*tables):
            fitted = fitted.with_data(*tables)
    effects = standardised(given, fitted, given.subjects or given.visits[0]) if given.times else None
    evaluation = _evaluate(given, fitted) if given.landmark else None
    fitted.report(given.output, evaluation, title=given.title, per=changes(given), standardised=effects)
    say(f"Wrote {given.output}.")


def recalibrate(given: Namespace) -> None:
    earlier = load_fit(given.fit)
    options = picked(given, "strength", "seed") | reading_options(given)
    fitted = earlier.recalibrate(*tables_of(given, earlier.model), **options)
    fitted.save(given.output)
    say(f"{fitted.notes[-1]}.\nSaved {given.output}.")
    write_table(fitted.summary().rename_axis("parameter").reset_index())


def simulate(given: Namespace) -> None:
    source = jm.JointModel.from_toml(given.model) if given.model.lower().endswith(".toml") else load_fit(given.model)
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
        say(f"Wrote {len(table):,} simulated rows to {path}.")


def stan(given: Namespace) -> None:
    model, options = jm.JointModel.from_toml(given.model), picked(given, "fast", "overwrite") | _fit_options(given)
    say(str(model.to_stan(given.folder, *tables_of(given, model), **options)))


def batch(given: Namespace) -> None:
    models = {Path(path).stem: jm.JointModel.from_toml(path) for path in given.models}
    listed = given.cohort or []
    if bool(listed) == bool(given.visits) or (listed and given.by) or any(len(each) not in (2, 3) for each in listed):
        raise InputError("Give either --cohort NAME VISITS [SUBJECTS] for each cohort, or --visits with --by COLUMN.")
    cohorts: Any = {name: (files[0], files[1] if files[1:] else None) for name, *files in listed}
    if len(models) < len(given.models) or len(cohorts) < len(listed):
        raise InputError("Each model file and each cohort needs a name of its own.")
    if given.visits:
        tables = tables_of(given, next(iter(models.values())))
        cohorts = tables if given.by else {"all": tables}
    table = jm.batch(
        models, cohorts, given.output, by=given.by, **_fit_options(given), **picked(given, "workers", "client")
    )
    if table.parameter.notna().any():
        save_picture(jm.plots.forest(table), Path(given.output) / "forest.png")
    write_table(table)
    fits = table.drop_duplicates(["cohort", "model"])
    for row in fits[fits.status != "converged"].itertuples():
        say(f"{row.cohort}, {row.model}: {row.status}: {row.message}")
    if len(failed := fits[fits.status == "failed"]):
        raise (InputError if (failed.failure == "input").any() else EngineError)(
            f"{len(failed)} of {len(fits)} fits failed."
        )
    if not fits.converged.all():
        raise ConvergenceError(f"{(~fits.converged).sum()} of {len(fits)} fits did not converge.")


def _fit_options(given: Namespace) -> dict[str, Any]:
    return picked(given, *(field.name for field in fields(jm.FitOptions)))


def _with_training(given: Namespace) -> jm.Fit:
    fitted = load_fit(given.fit)
    if given.training_visits and not is_recalibrated(fitted):
        return fitted.with_data(*tables_of(given, fitted.model, "training_"))
    return fitted


def _evaluate(given: Namespace, fitted: jm.Fit) -> jm.Evaluation:
    options = picked(given, *_EFFORT, "drop", "horizon", "censoring", "weights", "by")
    options["landmark"] = landmarks(given)
    if given.training_visits and is_recalibrated(fitted):
        options["comparator"] = tables_of(given, fitted.model, "training_")
    return fitted.evaluate(*tables_of(given, fitted.model), **options)
