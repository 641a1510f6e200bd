"""The commands for a paper's tables and figures."""

from argparse import Namespace
from pathlib import Path

import jmstan as jm
from jmstan.assess.verdict.table import describe_verdict
from jmstan.cli.inputs import changes, load_fit, picked, reading_options, say, standardised, tables_of
from jmstan.cli.outputs import save_picture
from jmstan.data.files.writing import write_table
from jmstan.support.errors import InputError


def summary(given: Namespace) -> None:
    fitted, wants_ratios = load_fit(given.fit), given.hazard_ratios or given.per
    if given.baseline_hazard is not None:
        if wants_ratios:
            raise InputError("Ask for hazard ratios or for the baseline hazard, not both.")
        table = fitted.baseline_hazard(given.baseline_hazard or None)
        say(f"For a typical subject: {', '.join(f'{name} {x}' for name, x in table.attrs['subject'].items())}.")
    else:
        table = fitted.hazard_ratios(changes(given)) if wants_ratios else fitted.summary()
        table = table.rename_axis("parameter").reset_index()
    if fitted.verdict is not None:
        say(describe_verdict(fitted))
    write_table(table, given.output)


def compare(given: Namespace) -> None:
    fits = {Path(path).stem: load_fit(path) for path in given.fits}
    if len(fits) < len(given.fits):
        raise InputError("Each fit needs a file name of its own.")
    table = jm.side_by_side(fits, ratios=given.hazard_ratios, per=changes(given))
    if given.plot:
        save_picture(jm.plots.hazard_ratios(fits, changes(given)), Path(given.plot))
    write_table(table.set_axis(table.columns.map(" ".join), axis=1).reset_index(), given.output)


def characteristics(given: Namespace) -> None:
    model = jm.JointModel.from_toml(given.model)
    table = model.characteristics(*tables_of(given, model), by=given.by, also=given.also, **reading_options(given))
    write_table(table.reset_index(), given.output)


def standardise(given: Namespace) -> None:
    result = standardised(given, load_fit(given.fit), given.subjects, **picked(given, "draws"))
    for note in result.notes:
        say(note)
    if given.plot:
        save_picture(jm.plots.standardised(result), Path(given.plot))
    write_table(getattr(result, given.table), given.output)
