"""Any library's table as a plain pandas one, and the value labels that travel with it."""

import re
from typing import Any

import pandas as pd

from jmstan.support.errors import InputError

# The key in `DataFrame.attrs` of each column's {label: code}.
VALUE_LABELS = "value_labels"
_SAYS_MISSING = re.compile(
    r"missing|unknown|refused|(do not|don.?t) know|no answer|n/?a"
    r"|not (known|done|recorded|assessed|available|applicable)",
    re.IGNORECASE,
)


def as_frame(source: Any) -> pd.DataFrame:
    """From pandas, Arrow or polars. An Arrow dictionary becomes a categorical, with its order of levels."""
    if not isinstance(source, pd.DataFrame):
        if not hasattr(source, "__arrow_c_stream__") or not hasattr(source, "schema"):
            kind = f"{type(source).__module__.partition('.')[0]}.{type(source).__name__}".removeprefix("builtins.")
            raise InputError(
                f"A table must be a pandas DataFrame, a polars or Arrow one, or a file's path, not {kind}."
            )
        import pyarrow as pa

        table = pa.table(source).to_pandas(ignore_metadata=True, integer_object_nulls=True)
        # Unlike its Enum, polars' Categorical has its levels in whatever order the rows had.
        unordered = [name for name in table if str(source.schema[name]) == "Categorical"] if _is_polars(source) else []
        return table.astype(dict.fromkeys(unordered, object))
    places = [place for place, dtype in enumerate(source.dtypes) if isinstance(dtype, pd.ArrowDtype)]
    table = source.copy(deep=False) if places else source
    for place in places:
        cells = source.iloc[:, place].array.__arrow_array__().to_pandas(integer_object_nulls=True)
        table.isetitem(place, cells.array)
    return table


def _is_polars(source: Any) -> bool:
    return type(source).__module__.startswith("polars")


def value_labels(table: pd.DataFrame, name: str) -> dict[str, float]:
    return dict(table.attrs.get(VALUE_LABELS, {}).get(name, {}))


def with_value_labels(table: pd.DataFrame, labels: dict[str, dict[Any, str]]) -> pd.DataFrame:
    """Labelled codes become categories, unless they are 0/1 or only some points of a scale. Codes go to `attrs`."""
    codebooks = {}
    for name, named in labels.items():
        present = set(table[name].dropna())
        # Several codes may share a label, and must stay apart as numbers.
        texts = list(named.values())
        codebooks[name] = {
            text: float(code) for code, text in named.items() if not isinstance(code, str) and texts.count(text) == 1
        }
        meant = {code for code, text in named.items() if not _SAYS_MISSING.fullmatch(text.strip())}
        if present <= {0, 1} and meant <= {0, 1}:
            continue
        if present <= set(named):
            levels = list(dict.fromkeys(named[code] for code in sorted(present)))
            table[name] = pd.Categorical(table[name].map(named), levels)
        elif shown := {
            code: named[code] for code in present & set(named) if isinstance(code, str) or code not in meant
        }:
            # As text, "unknown" is refused among amounts.
            table[name] = table[name].map(lambda code, shown=shown: shown.get(code, code))
    table.attrs[VALUE_LABELS] = codebooks
    return table
