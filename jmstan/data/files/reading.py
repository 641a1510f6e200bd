"""Tables in files, as users save them: text, spreadsheets, Parquet, SAS, Stata and SPSS."""

import csv
import gzip
import itertools
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from jmstan.data.files.cells import with_numbers
from jmstan.data.files.frames import VALUE_LABELS, as_frame, with_value_labels
from jmstan.spec.model import Specification
from jmstan.support import limits
from jmstan.support.errors import InputError, check_names, listing, unknown
from jmstan.support.storage import PathLike

TEXT = (".csv", ".tsv", ".txt", ".tab", ".gz")
SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
STATISTICAL = {".sas7bdat": "sas7bdat", ".xpt": "xport", ".dta": "dta", ".sav": "sav", ".zsav": "sav"}
HEADER_WITHIN = 50


def read_table(
    path: PathLike, model: Specification | None = None, also: Collection[str] = (), *, encoding: str | None = None
) -> pd.DataFrame:
    """A file as a DataFrame. Name a workbook's sheet as "book.xlsx#visits".

    With `model`, only its columns (and those in `also`) become numbers, and their names match in any letter case.
    encoding: of a text, SAS, Stata or SPSS file that is not in UTF-8. It may follow the path: "adlb.xpt#latin1".
    """
    file, part = Path(path).expanduser(), None
    if not file.exists() and "#" in file.name:
        name, _, part = file.name.rpartition("#")
        file = file.with_name(name)
    if not file.is_file():
        raise InputError(f"There is no file {path}.")
    if file.stat().st_size > limits.FILE_BYTES:
        raise InputError(f"{path} is larger than the limit of {limits.FILE_BYTES // 2**30} GB.")
    suffix = file.suffix.lower()
    check_names(f"file type of {path}", [suffix], (*TEXT, *SPREADSHEETS, ".parquet", *STATISTICAL))
    wanted, id_column = ([*model.columns, *also], model.id) if model else ([], None)
    try:
        if suffix in TEXT:
            table = _read_text(file, id_column, encoding or part)
        elif suffix in SPREADSHEETS:
            table = _read_sheet(file, part, id_column)
        elif suffix in STATISTICAL:
            table = _read_statistical(file, STATISTICAL[suffix], encoding or part)
        else:
            table = _read_parquet(file)
    except InputError:
        raise
    except UnicodeError:
        raise InputError(
            f"{path} is not {encoding or part or 'UTF-8'} text. Name its encoding after the path, as in "
            f"{file.name}#latin1{', or save it as CSV UTF-8' * (suffix in TEXT)}."
        ) from None
    except Exception as error:  # each library has errors of its own
        raise InputError(f"Cannot read {path}: {str(error).strip()}") from None
    names = _matched([str(name).strip() for name in table.columns], wanted)
    if codebooks := table.attrs.get(VALUE_LABELS):
        table.attrs[VALUE_LABELS] = {
            new: codebooks[old] for old, new in zip(table, names, strict=True) if old in codebooks
        }
    table.columns = names
    if id_column and id_column not in table:
        raise unknown(f"column of {path}", id_column, table.columns)
    return with_numbers(table, path, id_column, wanted) if suffix in TEXT + SPREADSHEETS else table


def _read_text(file: Path, id_column: str | None, encoding: str | None) -> pd.DataFrame:
    opener: Any = gzip.open if file.suffix.lower() == ".gz" else open
    with opener(file, "rt", encoding=encoding or "utf-8-sig") as text:
        lines = [text.readline(1_000_000) for _ in range(HEADER_WITHIN)]
        if "\0" in lines[0]:
            raise UnicodeError
        parsed = {
            sign: [next(csv.reader([line], delimiter=sign, skipinitialspace=True), []) for line in lines]
            for sign in "\t;,|"
        }
        headers = {sign: _header(rows, id_column) for sign, rows in parsed.items()}
        # The separator is the one that cuts the header into the most names.
        sign = max(
            headers,
            key=lambda s: (
                id_column is None or _holds(parsed[s][headers[s]], id_column),
                _filled(parsed[s][headers[s]]),
            ),
        )
        names = parsed[sign][headers[sign]]
        if not _filled(names):
            raise InputError(f"{file} is empty.")
        text.seek(0)
        for _ in itertools.islice(iter(text.readline, ""), headers[sign]):
            pass
        options = {"dtype": str, "keep_default_na": False, "skipinitialspace": True, "nrows": limits.VISITS + 2}
        table = _under_header(pd.read_csv(text, sep=sign, header=None, **options), 0)
        text.seek(0)
        if any('"' in block for block in iter(lambda: text.read(2**20), "")):
            _check_no_rows_in_cells(file, table, sign)
    return table


def _check_no_rows_in_cells(file: Path, table: pd.DataFrame, sign: str) -> None:
    """Where cells are not quoted, one that starts with a quotation mark takes in all rows up to the next mark."""
    for name, cells in table.items():
        for cell in cells.dropna().unique():
            # No note holds a tab, while one may well hold a few commas.
            if "\n" in cell and cell.count(sign) >= (1 if sign == "\t" else table.shape[1] - 1):
                raise InputError(
                    f"In {file}, a cell of {name} starts with a quotation mark and runs over the next "
                    f"{cell.count(chr(10))} lines, whose rows would be lost: {cell[:30]!r}. Remove the mark or the "
                    "column, or save the table as xlsx."
                )


def _read_sheet(file: Path, sheet: str | None, id_column: str | None) -> pd.DataFrame:
    import python_calamine as calamine  # not through pandas, which reads #DIV/0! as an empty cell

    def text(cell: Any) -> str:
        if isinstance(cell, float):
            return str(int(cell)) if cell.is_integer() else repr(cell)
        return cell.value if isinstance(cell, calamine.CellError) else str(cell)

    with calamine.load_workbook(file) as book:
        names = [each.name for each in book.sheets_metadata if each.typ == calamine.SheetTypeEnum.WorkSheet]
        check_names(f"sheet of {file}", [sheet] if sheet else [], names)
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(preserve_errors=True)
            for name in ([sheet] if sheet else names)
        }
    tables = {
        name: _under_header(pd.DataFrame(rows, dtype=object), _header(rows[:HEADER_WITHIN], id_column))
        for name, rows in sheets.items()
        if rows
    }
    tables = {name: table for name, table in tables.items() if id_column and _holds(table.columns, id_column)} or tables
    if len(tables) != 1:
        raise InputError(
            f"{file} has {len(tables)} sheets of data ({listing(tables)}). Name one, as in {file.name}#sheet."
        )
    return next(iter(tables.values())).map(text).rename(columns=text)


def _read_statistical(file: Path, kind: str, encoding: str | None) -> pd.DataFrame:
    import pyreadstat

    table, facts = getattr(pyreadstat, f"read_{kind}")(str(file), encoding=encoding)
    return with_value_labels(table, facts.variable_value_labels)


def _read_parquet(file: Path) -> pd.DataFrame:
    from pyarrow import parquet

    # pandas cannot read back its own note of an Arrow dictionary's type.
    stored = parquet.read_table(file)
    table = as_frame(stored)
    table.attrs = (stored.schema.pandas_metadata or {}).get("attributes", {})
    return table


def _filled(row: Sequence[Any]) -> int:
    return sum(bool(str(cell).strip()) for cell in row)


def _holds(row: Sequence[Any], name: str) -> bool:
    return name.casefold() in (str(cell).strip().casefold() for cell in row)


def _header(rows: Sequence[Sequence[Any]], id_column: str | None) -> int:
    """The first row that names the id column, or else that is about as full as any: a title is neither."""
    widest = max(map(_filled, rows))
    named = (number for number, row in enumerate(rows) if id_column and _holds(row, id_column))
    return next(itertools.chain(named, (number for number, row in enumerate(rows) if _filled(row) > 0.7 * widest)), 0)


def _under_header(cells: pd.DataFrame, header: int) -> pd.DataFrame:
    return cells[header + 1 :].set_axis(list(cells.iloc[header]), axis=1).reset_index(drop=True)


def _matched(names: list[str], wanted: Sequence[str]) -> list[str]:
    spelling = {name.casefold(): name for name in wanted if name not in names}
    return [name if name in wanted else spelling.get(name.casefold(), name) for name in names]
