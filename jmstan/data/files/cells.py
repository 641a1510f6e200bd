"""A file's text cells to numbers, with either decimal sign."""

from collections.abc import Sequence

import pandas as pd

from jmstan.support.errors import InputError, listing
from jmstan.support.storage import PathLike

# How R, SAS and Stata write a missing value.
MISSING = ("", "NA", "NaN", ".")
_NUMBER = r"[-+]?(?:\d+{0}?\d*|{0}\d+)(?:[eE][-+]?\d+)?"
_GROUPED = r"[-+]?[1-9]\d{{0,2}}(?:{0}\d{{3}})+"


def with_numbers(table: pd.DataFrame, path: PathLike, id_column: str | None, wanted: Sequence[str]) -> pd.DataFrame:
    """Text cells to numbers, where a whole column is numbers. Each distinct cell is looked at once."""
    places = [place for place, name in enumerate(table.columns) if name in wanted or not wanted]
    cells = {}
    for place in places:
        codes, distinct = pd.factorize(table.iloc[:, place].fillna(""))
        texts = pd.Series(distinct, dtype=object).str.strip()
        cells[place] = codes, texts.mask(texts.isin(MISSING))

    def every(texts: pd.Series, pattern: str) -> bool:
        return all(texts.dropna().astype(str).str.fullmatch(pattern))

    def is_plain(texts: pd.Series, sign: str) -> bool:
        """Whether the sign must be the decimal one, and could not be grouping thousands."""
        return every(texts, _NUMBER.format(sign)) and not every(texts, rf"[-+]?\d+|{_GROUPED.format(sign)}")

    has_commas = any(is_plain(texts, ",") for place, (_, texts) in cells.items() if table.columns[place] != id_column)
    table = table.copy()
    for place, (codes, texts) in cells.items():
        name = table.columns[place]
        if name == id_column and every(texts, r"\d+\.0"):  # whole numbers that passed through floats
            texts = texts.astype(object).map(lambda text: text[:-2], na_action="ignore")
        if every(texts, r"0|-?[1-9]\d{0,14}"):
            texts = texts.astype(
                float if texts.isna().any() and name != id_column else "Int64" if texts.isna().any() else int
            )
        elif name == id_column or texts.str.match(r"0\d").any():
            pass
        elif has_commas and every(texts, _NUMBER.format(",")):
            texts = texts.str.replace(",", ".").astype(float)
        elif every(texts, _NUMBER.format(r"\.")):
            if has_commas and not is_plain(texts, r"\."):
                shown = listing(texts[texts.str.contains(".", regex=False, na=False)], 3)
                raise InputError(
                    f"{path} has decimal commas, so {shown} in {name} could be thousands. Write one style."
                )
            texts = texts.astype(float)
        table.isetitem(place, texts.iloc[codes].reset_index(drop=True))
    return table
