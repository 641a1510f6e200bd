"""Tables in files, as users save them: text, spreadsheets, Parquet, SAS, Stata and SPSS."""

from __future__ import annotations

import csv
import gzip
import itertools
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from jmstan import limits
from jmstan.errors import InputError, check_names, listing, unknown
from jmstan.files.cells import with_numbers
from jmstan.storage import PathLike

if TYPE_CHECKING:
    from jmstan.model import JointModel

TEXT = (".csv", ".tsv", ".txt", ".tab", ".gz")
SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
STATISTICAL = {".sas7bdat": "sas7bdat", ".xpt": "xport", ".dta": "dta", ".sav": "sav", ".zsav": "sav"}
HEADER_WITHIN = 50


def read_table(path: PathLike, model: JointModel | None = None, also: Collection[str] = ()) -> pd.DataFrame:
    """A file as a DataFrame. Name a workbook's sheet as "book.xlsx#visits".

    With `model`, only its columns (and those in `also`) become numbers, and their names match in any letter case.
    """
    file, sheet = Path(path).expanduser(), None
    if not file.exists() and "#" in file.name:
        name, _, sheet = file.name.rpartition("#")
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
            table = _read_text(file, id_column)
        elif suffix in SPREADSHEETS:
            table = _read_sheet(file, sheet, id_column)
        else:
            table = pd.read_parquet(file) if suffix == ".parquet" else _read_statistical(file, STATISTICAL[suffix])
    except InputError:
        raise
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8', or as xlsx.") from None
    except Exception as error:  # each library has errors of its own
        raise InputError(f"Cannot read {path}: {str(error).strip()}") from None
    table = table.reset_index(drop=not any(table.index.names))
    table.columns = _matched([str(name).strip() for name in table.columns], wanted)
    if id_column and id_column not in table:
        raise unknown(f"column of {path}", id_column, table.columns)
    return with_numbers(table, path, id_column, wanted) if suffix in TEXT + SPREADSHEETS else table


def _read_text(file: Path, id_column: str | None) -> pd.DataFrame:
    opener: Any = gzip.open if file.suffix.lower() == ".gz" else open
    with opener(file, "rt", encoding="utf-8-sig") as text:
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
        return _under_header(pd.read_csv(text, sep=sign, header=None, **options), 0)


def _read_sheet(file: Path, sheet: str | None, id_column: str | None) -> pd.DataFrame:
    with pd.ExcelFile(file, engine="calamine") as book:
        check_names(f"sheet of {file}", [sheet] if sheet else [], book.sheet_names)
        sheets = book.parse([sheet] if sheet else None, header=None, dtype=object, keep_default_na=False)
    tables = {
        name: _under_header(cells, _header(cells[:HEADER_WITHIN].to_numpy().tolist(), id_column))
        for name, cells in sheets.items()
        if len(cells)
    }
    tables = {name: table for name, table in tables.items() if id_column and _holds(table.columns, id_column)} or tables
    if len(tables) != 1:
        raise InputError(
            f"{file} has {len(tables)} sheets of data ({listing(tables)}). Name one, as in {file.name}#sheet."
        )
    return next(iter(tables.values())).map(lambda cell: repr(cell) if isinstance(cell, float) else str(cell))


def _read_statistical(file: Path, kind: str) -> pd.DataFrame:
    import pyreadstat

    table, facts = getattr(pyreadstat, f"read_{kind}")(str(file))
    for name, labels in facts.variable_value_labels.items():
        present = set(table[name].dropna())
        # Labelled codes are categories, not amounts. 0/1 means the same either way, and serves as a status.
        if not present <= {0, 1} and present & set(labels):
            named = table[name].map(lambda code, labels=labels: labels.get(code, code))
            levels = list(dict.fromkeys(labels[code] for code in sorted(present))) if present <= set(labels) else None
            table[name] = named if levels is None else pd.Categorical(named, levels)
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
