"""A fit as one NetCDF file. docs/formats.md describes it."""

import hashlib
import io
import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import h5netcdf
import msgspec
import numpy as np
import pandas as pd
import xarray as xr

from jmstan.components.effects import DF
from jmstan.data.files.frames import VALUE_LABELS, value_labels
from jmstan.data.reading import read_again
from jmstan.data.sources import each_table
from jmstan.data.training import Training
from jmstan.formula.evaluate import Memory
from jmstan.inference.diagnostics import Diagnostics
from jmstan.inference.draws import Draws
from jmstan.inference.options import FitOptions
from jmstan.inference.pooled import Imputation, Pooled
from jmstan.inference.result import Result
from jmstan.model.frozen import FrozenModel, completed
from jmstan.output.migration import from_format_1, without_notes
from jmstan.spec.model import Specification
from jmstan.support.arrays import Array
from jmstan.support.errors import InputError
from jmstan.support.storage import PathLike, check_format, replacing

FORMAT = 2
_PLAIN = ("names", "counts", "notes", "prior_texts", "versions")
_TABLES = ("changes", "verdict")
_IMPUTATION = "imputation"


def draws_tree(fit: Result) -> xr.DataTree:
    """A pooled fit's imputations are a dimension and not further chains, or R-hat would compare them."""
    axes = ("chain", "draw", *[_IMPUTATION] * isinstance(fit, Pooled))

    def group(arrays: Mapping[str, Array]) -> xr.Dataset:
        if isinstance(fit, Pooled):
            arrays = {name: np.moveaxis(fit.by_imputation(x), 0, 2) for name, x in arrays.items()}
        variables = {
            variable_name(name): ((*axes, f"{variable_name(name)}_dim_0")[: x.ndim], x) for name, x in arrays.items()
        }
        sizes = zip(axes, next(iter(arrays.values())).shape, strict=False)
        return xr.Dataset(variables, {axis: np.arange(size) + (axis == _IMPUTATION) for axis, size in sizes})

    # Fixed degrees of freedom are not parameters.
    fixed = {DF, *(name for family in fit.model.families for name in family.stan_parameters)} - set(fit.names)
    shown = {name: x for name, x in fit.draws.parameters.items() if name not in fixed}
    groups = {"prior" if fit.options.prior_only else "posterior": group(shown)}
    if statistics := dict(fit.draws.statistics):
        groups["sample_stats"] = group(statistics | {"diverging": statistics["diverging"].astype(bool)})
    return xr.DataTree.from_dict(groups)


def variable_name(name: str) -> str:
    return name.replace("/", "÷")  # a slash would open a group


def save(fit: Result, path: PathLike, patient_data: bool) -> None:
    content = as_netcdf(fit, patient_data)
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def as_netcdf(fit: Result, patient_data: bool) -> bytes:
    """Made in memory, as HDF5 crashes the process after a write that fails."""
    content = io.BytesIO()
    # Not `to_netcdf`: beside a Dask client it locks by file name, and fails without one.
    with h5netcdf.File(content, "w") as file:
        for node in _whole_tree(fit, patient_data).subtree:
            group = file if node.is_root else file.create_group(node.path)
            node.to_dataset(inherit=False).dump_to_store(xr.backends.H5NetCDFStore(group, mode="w"))
    return content.getvalue()


def _whole_tree(fit: Result, patient_data: bool) -> xr.DataTree:
    tree = draws_tree(fit)
    record = {name: getattr(fit, name) for name in _PLAIN}
    record |= {"model": fit.model.to_dict(), "settings": fit.options.recorded(), "diagnostics": asdict(fit.diagnostics)}
    record["model"] |= {"entry": fit.model.entry} if fit.model.causes[0].entry else {}
    record["state"] = {
        name: list(map(asdict, getattr(fit.frozen, name))) for name in ("marker_designs", "event_designs", "baselines")
    }
    record["state"]["training"] = asdict(fit.frozen.training)
    record["state"] |= {"knots": fit.frozen.knots, "spacing": fit.frozen.spacing}
    for name in _TABLES:
        record[name] = None if (table := getattr(fit, name)) is None else table.to_dict("tight")
    record["variables"] = {variable_name(name): name for name in fit.draws.parameters}
    if isinstance(fit, Pooled):
        record |= {"imputations": list(map(asdict, fit.imputations)), "within": fit.within.to_dict("tight")}
    tree["model"] = xr.Dataset({"json": _as_bytes("json", record)})
    if patient_data:
        tree["patients"] = _patients(fit)
    tree.attrs = {"jmstan_format": FORMAT, "sha256": _checksum(tree)}
    return tree


def _patients(fit: Result) -> xr.Dataset:
    if isinstance(fit, Pooled) and fit.cohort is not None:
        data: dict[str, Any] = {"imputed": list(map(_table, fit.subject_tables[1:]))}
        effects = {}
    else:
        data = {"ids": fit.training().ids.tolist(), "thinning": fit.draws.thinning}
        effects = {"effects": (("chain", "kept_draw", "subject", "effect"), fit.draws.effects)}
    if fit.tables is None:
        raise InputError("This fit was made from part of a cohort, and has no tables to save.")
    data["visits"], data["subjects"] = each_table(_table, fit.tables)
    return xr.Dataset({"json": _as_bytes("json", data), **effects})


def read_fit(path: PathLike, make_model: Callable[[Mapping[str, Any]], Specification]) -> Result:
    tree = _read(Path(path).expanduser())
    try:
        return _fit(tree, make_model)
    except (KeyError, TypeError, json.JSONDecodeError, msgspec.ValidationError) as error:
        raise InputError(f"{path} is not a valid saved fit: {error!r}.") from None


def _read(path: Path) -> xr.DataTree:
    with path.open("rb") as file:
        try:
            with xr.open_datatree(file, engine="h5netcdf") as opened:
                tree = opened.load()
        except Exception:  # HDF5 reports damage in many ways
            raise InputError(f"{path} is damaged, or is not a saved jmstan fit.") from None
    version = tree.attrs.get("jmstan_format")
    if not isinstance(version, int | np.integer):
        raise InputError(f"{path} is not a saved jmstan fit.")
    check_format(path, int(version), FORMAT)
    if tree.attrs.get("sha256") != _checksum(tree):
        raise InputError(f"{path} is damaged: its contents do not match its checksum.")
    return tree


def _fit(tree: xr.DataTree, make_model: Callable[[Mapping[str, Any]], Specification]) -> Result:
    record = json.loads(_group(tree, "model")["json"].values.tobytes())
    model, state, options = make_model(record["model"]), record["state"], FitOptions(**record["settings"])
    if model.causes[0].entry and "entry" not in record["model"]:  # stored when there was one likelihood
        model = replace(model, entry="conditional")
    group = _group(tree, "prior" if options.prior_only else "posterior")
    parameters = {
        name: _by_chain(group[variable]) for variable, name in record["variables"].items() if variable in group
    }
    statistics = (
        {str(name): _by_chain(x) for name, x in tree["sample_stats"].data_vars.items()}
        if "sample_stats" in tree
        else {}
    )
    plain: dict[str, Any] = {
        name: tuple(record[name]) if name in ("names", "notes") else record[name] for name in _PLAIN
    }
    plain |= {name: record.get(name) and pd.DataFrame.from_dict(record[name], "tight") for name in _TABLES}
    if tree.attrs["jmstan_format"] == 1:
        posterior = {} if options.prior_only else Draws(parameters).flat
        frozen = from_format_1(model, state, posterior, record["counts"])
        plain["counts"] = without_notes(record["counts"])
    else:
        designs = (msgspec.convert(state[name], tuple[Memory, ...]) for name in ("marker_designs", "event_designs"))
        baselines = tuple(replace(kind, **x) for kind, x in zip(model.baselines, state["baselines"], strict=True))
        training, knots = msgspec.convert(state["training"], Training), tuple(state.get("knots", ()))
        frozen = FrozenModel(model, next(designs), next(designs), baselines, training, knots, state.get("spacing", 0.0))
    if is_pooled := "imputations" in record:
        plain["imputations"] = msgspec.convert(record["imputations"], tuple[Imputation, ...])
        plain["within"] = pd.DataFrame.from_dict(record["within"], "tight")
    fit = (Pooled if is_pooled else Result)(
        options=options,
        frozen=frozen,
        draws=Draws(parameters, statistics),
        diagnostics=msgspec.convert(record["diagnostics"], Diagnostics),
        **plain,
    )
    if "patients" not in tree:
        return fit
    data = json.loads(_group(tree, "patients")["json"].values.tobytes())
    tables = data["visits"]
    visits = {name: _frame(table) for name, table in tables.items()} if isinstance(tables, dict) else _frame(tables)
    subjects = data["subjects"] and _frame(data["subjects"])
    cohort = read_again(model, visits, subjects, options.drop, frozen.training.layout)
    if isinstance(fit, Pooled):
        subject_tables = (subjects, *map(_frame, data["imputed"]))
        return replace(fit, cohort=cohort, tables=(visits, subjects), subject_tables=subject_tables)
    draws = replace(fit.draws, effects=_group(tree, "patients")["effects"].values, thinning=data["thinning"])
    cohort = cohort.take(cohort.ids.get_indexer(data["ids"]))
    return replace(fit, frozen=completed(frozen, cohort), draws=draws, cohort=cohort, tables=(visits, subjects))


def _by_chain(variable: xr.DataArray) -> Array:
    if _IMPUTATION not in variable.dims:
        return variable.values
    return np.concatenate(variable.transpose(_IMPUTATION, ...).values)


def _group(tree: xr.DataTree, name: str) -> xr.Dataset:
    return tree.children[name].to_dataset()


def _as_bytes(dimension: str, record: object) -> tuple[str, Array]:
    text = json.dumps(record, default=lambda x: x.item() if isinstance(x, np.generic) else str(x))
    return f"{dimension}_byte", np.frombuffer(text.encode(), np.uint8)


def _checksum(tree: xr.DataTree) -> str:
    digest = hashlib.sha256()
    for node in sorted(tree.subtree, key=lambda node: node.path):
        for name in sorted(map(str, node.data_vars)):
            values = node.dataset[name].values
            digest.update(f"{node.path}/{name}{values.shape}".encode())
            digest.update(np.ascontiguousarray(values, values.dtype.newbyteorder("<")).data)
    return digest.hexdigest()


def _table(table: pd.DataFrame) -> list[dict[str, Any]]:
    return [
        {"name": name, "values": column.astype(object).where(column.notna(), None).tolist()}
        | ({"levels": column.cat.categories.tolist()} if column.dtype == "category" else {})
        | ({"ordered": True} if column.dtype == "category" and column.cat.ordered else {})
        | ({"codes": codes} if (codes := value_labels(table, name)) else {})
        for name, column in table.items()
    ]


def _frame(columns: list[dict[str, Any]]) -> pd.DataFrame:
    def cells(c: dict[str, Any]) -> Any:
        return pd.Categorical(c["values"], c["levels"], "ordered" in c) if "levels" in c else c["values"]

    table = pd.DataFrame({c["name"]: cells(c) for c in columns})
    table.attrs[VALUE_LABELS] = {c["name"]: c["codes"] for c in columns if "codes" in c}
    return table
