"""The command line's grammar. It imports nothing heavy, so that --help is instant."""

from argparse import SUPPRESS, Action, ArgumentParser, Namespace
from typing import Any

from jmstan.cli import serve

_EXITS = "Exit codes: 0 done, 2 bad input, 3 a fit did not converge, 4 Stan or a worker failed, 130 interrupted."
_FILES = "CSV, TSV, xlsx (book.xlsx#sheet), Parquet, SAS, Stata or SPSS"
_MODEL, _FIT = "the model, as a TOML file", "a saved fit"
_SCORES = ["summary", "differences", "frequencies", "predictions", "subgroups", "net_benefit", "classification"]
_SCORES += ["calibration_curve", "risk_distribution", "coverage"]


class _Version(Action):
    def __call__(self, parser: ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"jmstan {version('jmstan')}")
        parser.exit()


class _Once(Action):
    """Or the last of several imputed tables would be taken for all."""

    def __call__(self, parser: ArgumentParser, given: Namespace, value: Any, option: str | None = None) -> None:
        if getattr(given, self.dest) is not None:
            parser.error(f"this command takes one {option}")
        setattr(given, self.dest, value)


def make_parser() -> ArgumentParser:
    parser = ArgumentParser("jmstan", description="Bayesian joint models of markers and event times.", epilog=_EXITS)
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, module: str = "commands", **positional: str) -> ArgumentParser:
        sub = commands.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.", epilog=_EXITS)
        sub.set_defaults(function=f"jmstan.cli.{module}:{name}")  # by name, as the modules are slow to import
        for key, meaning in positional.items():
            sub.add_argument(key, metavar=key.upper(), help=meaning)
        return sub

    demo = command("demo", "fit the robust model to the PBC trial and predict for one held-out patient")
    demo.add_argument("-o", "--output", default="jmstan-demo.png", help="the picture (default: %(default)s)")
    demo.add_argument("--save", default="jmstan-demo.nc", metavar="FIT.nc", help="the fit (default: %(default)s)")
    demo.add_argument("--engine", choices=["stanli", "cmdstan"], default="stanli")

    for name, purpose in [
        ("check", "validate the files and describe the cohort, without fitting"),
        ("fit", "fit a model and save it"),
    ]:
        sub = command(name, purpose, model=_MODEL)
        _tables(sub, imputed=True)
        sub.add_argument("-o", "--output", required=name == "fit", metavar="FIT.nc", help="where `fit` saves")
        sub.add_argument("--patient-data", action="store_true", help="also save the ids, rows and subjects' effects")
        sub.add_argument("--start", metavar="FIT.nc", help="start from this earlier fit, and report what moved")
        group = _fit_options(sub)
        group.add_argument("--cores", type=int, help="chains that run at once, or imputations")
        group.add_argument(
            "--checkpoint", metavar="FILE", help="save progress here, and resume from it; for imputations a folder"
        )
        _workers(sub.add_argument_group("fitting imputed tables"))

    summary = command("summary", "print a fit's estimates", "reporting", fit=_FIT)
    _ratios(summary)
    summary.add_argument(
        "--baseline-hazard", nargs="*", type=float, metavar="T", help="print a typical subject's hazard instead"
    )
    _output(summary)

    compare = command("compare", "print several fits' estimates side by side", "reporting")
    compare.add_argument("fits", nargs="+", metavar="FIT", help="saved fits; each is named by its file")
    _ratios(compare)
    compare.add_argument("--plot", metavar="FILE", help="also save a forest plot of the hazard ratios")
    _output(compare)

    cohort = command("characteristics", "print a table of the cohort's characteristics", "reporting", model=_MODEL)
    _tables(cohort)
    cohort.add_argument("--by", metavar="COLUMN", help="a column of groups, or `outcome`")
    cohort.add_argument("--also", nargs="+", default=(), metavar="COLUMN", help="further columns to describe")
    _drop(cohort)
    _unit_check(cohort, SUPPRESS)
    _output(cohort)

    standardise = command(
        "standardise", "print a population's risks under each arm, and their contrasts", "reporting", fit=_FIT
    )
    standardise.add_argument("--subjects", required=True, metavar="FILE", help=f"the population: {_FILES}")
    _arms(standardise, "--by", required=True)
    standardise.add_argument(
        "--table", choices=["risks", "restricted_means", "markers", "differences", "ratios", "curves"], default="risks"
    )
    standardise.add_argument("--plot", metavar="FILE", help="also save a picture of the curves")
    _effort(standardise, 400)
    _output(standardise)

    predict = command("predict", "predict new subjects' risks", fit=_FIT)
    _tables(predict, required=False)
    _times(predict, "`last`, a date")
    _effort(predict)
    _workers(predict)
    _output(predict)

    evaluate = command("evaluate", "score a fit's predictions on a cohort with outcomes", fit=_FIT)
    evaluate.add_argument("--table", choices=_SCORES, default="summary", metavar="NAME", help=", ".join(_SCORES))
    evaluate.add_argument(
        "--thresholds", nargs="+", type=float, metavar="RISK", help="for net_benefit and classification"
    )
    evaluate.add_argument("--aggregates", metavar="FILE.json", help="also save what `serve --evaluation` shows")
    _validation(evaluate, required=True)
    _workers(evaluate)
    _output(evaluate)

    report = command("report", "write a fit's report as one HTML page", fit=_FIT)
    report.add_argument("-o", "--output", default="report.html", help="default: %(default)s")
    report.add_argument("--title", default="Joint model report")
    _validation(report, required=False)
    _per(report)
    _arms(report.add_argument_group("standardisation, over --subjects"), "--standardise", required=False)

    recalibrate = command("recalibrate", "update a fit's baseline level for a new cohort", fit=_FIT)
    _tables(recalibrate)
    recalibrate.add_argument("-o", "--output", required=True, metavar="NEW.nc", help="where to save the new fit")
    recalibrate.add_argument("--strength", action="store_true", help="also update the overall strength of the terms")
    recalibrate.add_argument("--seed", type=int, default=SUPPRESS, help="default: the fit's")
    _drop(recalibrate)
    _unit_check(recalibrate, SUPPRESS)

    serve.add_arguments(command("serve", "serve a fit as a risk calculator: a web page and a JSON API", fit=_FIT))

    simulate = command("simulate", "simulate a cohort", model=f"{_MODEL}, or {_FIT}")
    simulate.add_argument("--parameters", metavar="FILE", help="a table with the columns parameter and value (or mean)")
    simulate.add_argument("--subjects", required=True, metavar="N|FILE", help="how many, or a table of covariates")
    simulate.add_argument("--times", required=True, nargs="+", type=float, metavar="T", help="the planned visit times")
    simulate.add_argument("--follow-up", metavar="T|COLUMN", help="the censoring time")
    simulate.add_argument("--seed", type=int)
    simulate.add_argument(
        "-o", "--output", required=True, metavar="PREFIX", help="writes PREFIX_visits.csv and PREFIX_subjects.csv"
    )

    stan = command("stan", "write model.stan, data.json and inits.json, which hold patient data", model=_MODEL)
    _tables(stan)
    stan.add_argument("-o", "--output", dest="folder", required=True, metavar="FOLDER", help="made if need be")
    stan.add_argument("--fast", action="store_true", help="the fast program, even if a plain one covers the model")
    stan.add_argument("--overwrite", action="store_true", help="replace a model.stan that has been edited")
    group = stan.add_argument_group("reading", argument_default=SUPPRESS)
    _drop(group)
    _unit_check(group, SUPPRESS)

    batch = command("batch", "fit many models to many cohorts, resumably")
    batch.add_argument("models", nargs="+", metavar="MODEL", help="TOML files; each model is named by its file")
    batch.add_argument(
        "--cohort", action="append", nargs="+", metavar="NAME VISITS [SUBJECTS]", help="repeat for each cohort"
    )
    _tables(batch, required=False)
    batch.add_argument("--by", metavar="COLUMN", help="split --visits and --subjects into a cohort for each value")
    batch.add_argument(
        "-o", "--output", required=True, metavar="FOLDER", help="for the fits, estimates.csv and forest.png"
    )
    _workers(batch)
    _fit_options(batch)
    return parser


def _tables(
    parser: ArgumentParser, required: bool = True, prefix: str = "", what: str = "the", imputed: bool = False
) -> None:
    parser.add_argument(
        f"--{prefix}visits",
        action="append",
        required=required,
        metavar="FILE",
        help=f"{what} visits: {_FILES}. For a table per marker, repeat as MARKER=FILE",
    )
    meaning = f"{what} subjects, unless the visits repeat their columns"
    if not imputed:
        parser.add_argument(f"--{prefix}subjects", action=_Once, metavar="FILE", help=meaning)
        return
    meaning += ". Several files are imputations of one table"
    parser.add_argument(f"--{prefix}subjects", action="extend", nargs="+", metavar="FILE", help=meaning)
    parser.add_argument(
        f"--{prefix}imputation-column", metavar="COLUMN", help="if one file holds all imputations, what numbers them"
    )


def _times(parser: ArgumentParser, words: str, required: bool = True) -> None:
    meaning = f"one or more times, or {words}, or the column that holds each subject's"
    parser.add_argument("--landmark", nargs="+", required=required, metavar="S", help=meaning)
    parser.add_argument(
        "--horizon", nargs="+", required=required, metavar="U", help="one or more lengths of the window"
    )


def _ratios(parser: ArgumentParser) -> None:
    parser.add_argument("--hazard-ratios", action="store_true", help="print hazard ratios instead")
    _per(parser)


def _per(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--per", nargs="+", metavar="TERM=CHANGE", help="hazard ratios for these changes: age=10 bili=-30%%"
    )


def _arms(parser: Any, option: str, required: bool) -> None:
    parser.add_argument(option, dest="arms", nargs="+", metavar="COLUMN[=A,B]", help="the arms to compare: trt=0,1")
    parser.add_argument("--times", nargs="+", type=float, required=required, metavar="T", help="the times of the risks")
    parser.add_argument("--start", metavar="T", help="under delayed entry, when everyone is event-free; or `entry`")


def _effort(parser: ArgumentParser, draws: int = 128) -> None:
    parser.add_argument("--seed", type=int, default=SUPPRESS, help="default: the fit's")
    parser.add_argument("--draws", type=int, default=SUPPRESS, help=f"posterior draws to use (default: {draws})")
    _unit_check(parser, SUPPRESS)


def _unit_check(parser: Any, default: str) -> None:
    parser.add_argument(
        "--no-check-units",
        dest="check_units",
        action="store_false",
        default=default,
        help="accept times that look to be in different units",
    )
    parser.add_argument(
        "--trust",
        nargs="+",
        default=default,
        metavar="COLUMN",
        help="take these columns as they are, where a check suspects them",
    )


def _drop(parser: Any) -> None:
    parser.add_argument(
        "--drop",
        nargs="+",
        choices=["missing", "after_exit"],
        default=SUPPRESS,
        help="leave these out, and count them, instead of refusing",
    )


def _validation(parser: ArgumentParser, required: bool) -> None:
    _tables(parser, required, what="the validation cohort's")
    _tables(parser, False, "training-", "for the comparator and the checks, the training cohort's", imputed=True)
    _times(parser, "`entry`, `last`", required)
    group = parser.add_argument_group("scoring", argument_default=SUPPRESS)
    group.add_argument("--by", metavar="COLUMN", help="also score each subgroup")
    weights = group.add_mutually_exclusive_group()
    weights.add_argument(
        "--censoring", choices=["auto", "cox", "kaplan-meier"], help="the model of censoring (default: auto)"
    )
    weights.add_argument(
        "--censoring-on", dest="censoring", nargs="+", metavar="COLUMN", help="a Cox model on these columns"
    )
    weights.add_argument("--weights", metavar="COLUMN", help="your own weights")
    _effort(parser)
    _drop(parser)


def _workers(parser: Any) -> None:
    parser.add_argument("--workers", type=int, default=SUPPRESS, help="local processes")
    parser.add_argument(
        "--scheduler", dest="client", default=SUPPRESS, metavar="ADDRESS", help="a Dask scheduler, in their place"
    )


def _output(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", metavar="FILE", help=".csv, .tsv, .xlsx or .parquet (default: CSV to standard output)"
    )


def _fit_options(parser: ArgumentParser) -> Any:
    group = parser.add_argument_group("fitting", argument_default=SUPPRESS)
    group.add_argument("--seed", type=int)
    group.add_argument(
        "--method", help="nuts (the default), laplace (fast and approximate), two-stage, plug-in or two-stage-published"
    )
    group.add_argument("--engine", choices=["stanli", "cmdstan"], help="default: stanli")
    group.add_argument("--chains", type=int, help="default: 4")
    group.add_argument(
        "--draws", type=int, help="for each chain (default: up to 1000; a costly fit stops once it passes)"
    )
    group.add_argument("--warmup", type=int, help="for each chain (default: 150)")
    group.add_argument("--target-accept", type=float, help="default: 0.8")
    group.add_argument("--nodes", type=int, help="quadrature nodes (default: as many as needed)")
    group.add_argument("--no-mend", dest="mend", action="store_false", help="do not try again when a check fails")
    group.add_argument("--prior-only", action="store_true")
    group.add_argument("--progress", action="store_true", help="show progress even when not in a terminal")
    _drop(group)
    _unit_check(group, SUPPRESS)
    return group
