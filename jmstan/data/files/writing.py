"""Tables to files or to standard output."""

import io
import sys
from decimal import Decimal
from numbers import Integral
from pathlib import Path

import numpy as np
import pandas as pd

from jmstan.formula.frame import label
from jmstan.support.errors import InputError, check_names
from jmstan.support.storage import PathLike, replacing, writing_to

WRITABLE = (".csv", ".tsv", ".xlsx", ".parquet")
SPREADSHEET_DIGITS = 15


def write_table(table: pd.DataFrame, path: PathLike | None = None) -> None:
    """Write CSV to standard output, or a file by its ending, atomically. Text stays text in a spreadsheet."""
    suffix = ".csv" if path is None else Path(path).suffix.lower()
    check_names("output type", [suffix], WRITABLE)
    if suffix in (".csv", ".tsv"):
        texts = table.select_dtypes(exclude=["number", "bool"]).columns
        table = table.assign(**{name: table[name].astype(object).map(_defused, na_action="ignore") for name in texts})
    if path is None:
        with writing_to("standard output"):
            table.to_csv(sys.stdout, index=False, lineterminator="\n")
            sys.stdout.flush()
        return
    with replacing(path) as temporary:
        if suffix == ".parquet":
            table.to_parquet(temporary, index=False)
        elif suffix == ".xlsx":
            temporary.write_bytes(_workbook(table))
        else:
            table.to_csv(temporary, index=False, sep="\t" if suffix == ".tsv" else ",")


def _workbook(table: pd.DataFrame) -> bytes:
    """Made in memory, as xlsxwriter reports a failed write with an error of its own and leaves the file open."""
    if len(table) >= 2**20:
        raise InputError(f"{len(table):,} rows do not fit in a worksheet. Write CSV or Parquet.")
    content = io.BytesIO()
    options = {"strings_to_formulas": False, "strings_to_urls": False, "in_memory": True}
    with pd.ExcelWriter(content, engine="xlsxwriter", engine_kwargs={"options": options}) as writer:
        sheet = writer.book.add_worksheet("Sheet1")
        sheet.add_write_handler(
            float, lambda _, row, column, number, *style: sheet.write_number(row, column, _AllDigits(number), *style)
        )
        table.astype(object).apply(_long_numbers_as_text).to_excel(writer, sheet_name="Sheet1", index=False)
    return content.getvalue()


class _AllDigits(float):
    """xlsxwriter formats a number with 16 digits, and a double may need 17."""

    def __format__(self, _: str) -> str:
        return repr(float(self)).upper()


def _long_numbers_as_text(column: pd.Series) -> pd.Series:
    """A column of ids that a spreadsheet would round becomes text, all of it, so that it sorts and matches as one."""
    cells = [(cell, _exact_digits(cell)) for cell in column]
    if not any(digits and len(digits.lstrip("-0.").replace(".", "")) > SPREADSHEET_DIGITS for _, digits in cells):
        return column
    return pd.Series([digits or cell for cell, digits in cells], column.index, object)


def _exact_digits(cell: object) -> str | None:
    """Of a number that is meant to its last digit. Past 2^53 every float is whole, and none can be an id."""
    if isinstance(cell, Decimal) and cell.is_finite():
        return f"{cell:f}"
    if isinstance(cell, float | np.floating) and cell.is_integer() and abs(float(cell)) <= 2**53:
        return str(int(cell))
    return str(cell) if isinstance(cell, Integral) else None


def _defused(cell: object) -> object:
    """A spreadsheet would run a cell such as =1+1. A leading apostrophe marks it as text."""
    runs = isinstance(cell, str) and cell.lstrip()[:1] in ("=", "+", "-", "@")
    return f"'{label(cell)}" if runs else cell
