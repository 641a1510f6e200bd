"""Tables to files or to standard output."""

from __future__ import annotations

import sys
from pathlib import Path

import pandas as pd

from jmstan.errors import InputError, check_names
from jmstan.formula.frame import label
from jmstan.storage import PathLike, replacing

WRITABLE = (".csv", ".tsv", ".xlsx", ".parquet")


def write_table(table: pd.DataFrame, path: PathLike | None = None) -> None:
    """Write CSV to standard output, or a file by its ending, atomically. Text stays text in a spreadsheet."""
    suffix = ".csv" if path is None else Path(path).suffix.lower()
    check_names("output type", [suffix], WRITABLE)
    if suffix in (".csv", ".tsv"):
        texts = table.select_dtypes(exclude=["number", "bool"]).columns
        table = table.assign(**{name: table[name].astype(object).map(_defused, na_action="ignore") for name in texts})
    if path is None:
        table.to_csv(sys.stdout, index=False, lineterminator="\n")
        return
    with replacing(path) as temporary:
        if suffix == ".parquet":
            table.to_parquet(temporary, index=False)
        elif suffix == ".xlsx":
            if len(table) >= 2**20:
                raise InputError(f"{len(table):,} rows do not fit in a worksheet. Write CSV or Parquet.")
            as_text = {"options": {"strings_to_formulas": False, "strings_to_urls": False, "in_memory": True}}
            table.to_excel(temporary, index=False, engine="xlsxwriter", engine_kwargs=as_text)
        else:
            table.to_csv(temporary, index=False, sep="\t" if suffix == ".tsv" else ",")


def _defused(cell: object) -> object:
    """A spreadsheet would run a cell such as =1+1. A leading apostrophe marks it as text."""
    runs = isinstance(cell, str) and cell.lstrip()[:1] in ("=", "+", "-", "@")
    return f"'{label(cell)}" if runs else cell
