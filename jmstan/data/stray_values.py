"""Values that are no measurements: codes for "missing", and slips of the hand."""

import numpy as np
import pandas as pd

from jmstan.data.schema import MISSING_CODES, SHORT_MISSING_CODES
from jmstan.formula.frame import Column, as_labels, name_subjects, spelling
from jmstan.support.arrays import Array
from jmstan.support.errors import InputError, listing

_SAYS_UNKNOWN = ("unknown", "unk", "missing", "not known", "not recorded")


def check_missing_codes(name: str, values: Array, ids: Array, is_time: bool, has_limit: bool) -> None:
    """Refuse a usual code for "missing" that lies apart from all other values."""
    codes = [code for code in (*MISSING_CODES, *SHORT_MISSING_CODES) if not is_time or abs(code) >= 99]
    filled = values[np.isfinite(values)]
    if not len(filled) or not (filled.min() in codes or filled.max() in codes):
        return
    distinct, counts = np.unique(filled, return_counts=True)
    # Several codes may lie at one end, as 998 and 999 do.
    is_code = np.isin(distinct, codes)
    if (~is_code).sum() < 2:
        return
    first, last = np.flatnonzero(~is_code)[[0, -1]]
    for place in (*range(first - 1, -1, -1), *range(last + 1, len(distinct))):
        others = distinct[place + 1 : last + 1] if place < first else distinct[first:place]
        code, gap = distinct[place], abs(others - distinct[place]).min()
        # A long tail has wide gaps too, but no value that several subjects share.
        is_apart = gap > np.ptp(others) / (4 if counts[place] > 2 else 1) and gap > 3 * np.diff(others).max()
        is_heap = (
            code >= 999
            and not has_limit
            and len(others) > 20
            and counts[place] > 4 * counts[last - 19 : last + 1].max()
        )
        is_next_step = gap <= 1 and not (others % 1).any()
        if is_apart or is_heap or (code < 0 <= others[0] and len(others) > 10 and not is_next_step and not is_time):
            raise InputError(
                f"{name} is {code:g} for {name_subjects(ids[values == code])}, which looks like a code for missing: "
                f"its other values run from {others[0]:g} to {others[-1]:g}. Leave missing cells empty; if it is "
                f'real, pass trust="{name}".'
            )


def check_status_values(name: str, values: Column, ids: Array) -> None:
    """Whether it is compared with == or !=, a status that stands for "unknown" would count as an outcome."""
    labels = as_labels(values).remove_unused_categories()
    numbers = pd.to_numeric(pd.Series(labels.categories, dtype=object), errors="coerce")
    # -1 beside a single other value is a way to write "no".
    is_code = numbers.isin(MISSING_CODES) & ((numbers != -1) | (len(numbers) > 2))
    if stray := [
        text for text, code in zip(labels.categories, is_code, strict=True) if code or spelling(text) in _SAYS_UNKNOWN
    ]:
        raise InputError(
            f"{name} is {listing(stray)} for {name_subjects(ids[np.asarray(labels.isin(stray))])}, which looks like a "
            "code for missing. Give their outcome, or leave the cells empty; if it is an outcome, pass "
            f'trust="{name}".'
        )


def check_not_wild(name: str, values: Array, ids: Array) -> None:
    """Refuse a few values far beyond a compact rest, as an age of 600 is. One such value would decide a coefficient."""
    ordered = np.sort(values[np.isfinite(values)])
    if (few := len(ordered) // 20) == 0:
        return
    for side in (ordered, -ordered[::-1]):
        cut = len(side) - few + int(np.diff(side[-few - 1 :]).argmax())
        rest, quartiles = side[:cut], np.quantile(side[:cut], [0.25, 0.75])
        # A long tail spans many more quartile ranges than this.
        if (
            side[cut] - rest[-1] > 3 * np.ptp(rest)
            and np.ptp(rest) < 6 * np.ptp(quartiles)
            and len(np.unique(rest)) > 10
        ):
            wild = (values if side is ordered else -values) >= side[cut]
            raise InputError(
                f"{name} is {listing(values[wild])} for {name_subjects(ids[wild])}, but otherwise runs from "
                f"{np.nanmin(values[~wild]):g} to {np.nanmax(values[~wild]):g}. Correct this, and check the unit; if "
                f'it is real, pass trust="{name}".'
            )
