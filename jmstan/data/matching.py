"""The visits of the subjects asked about, from a table that holds others too."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from jmstan.data.sources import Tables, each_table, visit_frames
from jmstan.formula.frame import label, name_subjects, spelling
from jmstan.spec.model import Specification
from jmstan.support.errors import InputError, listing

# If this many subjects have no visit in a table of visits, their ids are of another kind.
MANY = 10


def own_visits(model: Specification, tables: Tables, trust: Collection[str]) -> tuple[Tables, int]:
    """The tables without other subjects' visits, and how many rows those were."""
    visits, subjects = tables
    if subjects is None:
        return tables, 0
    frames = visit_frames(visits)
    listed = {label(name) for name in subjects[model.id].dropna().unique()} - {""}
    seen = {label(name) for table in frames for name in table[model.id].dropna().unique()} - {""}
    if not (others := seen - listed) or not listed:
        return tables, 0
    if model.id not in trust:
        _check_ids_match(model.id, listed, seen)

    def own(table: pd.DataFrame) -> pd.DataFrame:
        codes, distinct = pd.factorize(table[model.id])
        return table[np.array([*(label(name) not in others for name in distinct), True])[codes]]

    kept = each_table(own, (visits, None))[0]
    left = sum(map(len, visit_frames(kept)))
    return (kept, subjects), sum(map(len, frames)) - left


def _check_ids_match(column: str, listed: set[str], seen: set[str]) -> None:
    """A subject whose id is written another way in the visits would be predicted as if it had none."""
    remedy = f'Write {column} one way in both tables. If these are other subjects, pass trust="{column}".'
    others, unseen = sorted(seen - listed), sorted(listed - seen)
    plain = {_parts(name): name for name in others}
    pairs = [(name, plain[_parts(name)]) for name in sorted(listed) if _parts(name) in plain]
    # One table may have a prefix, such as the study's, that the other lacks.
    endings = {parts[start:]: name for parts, name in plain.items() for start in range(1, len(parts))}
    for name in unseen:
        parts = _parts(name)
        found = [endings.get(parts), *(plain.get(parts[start:]) for start in range(1, len(parts)))]
        pairs += [(name, other) for other in found if other]
    if pairs:
        raise InputError(
            f"The subject table has {listing(repr(pair[0]) for pair in pairs)} where the visits have "
            f"{listing(repr(pair[1]) for pair in pairs)}, whose rows would not be used. {remedy}"
        )
    if len(unseen) == len(listed) and (len(listed) >= MANY or not set(map(_form, listed)) & set(map(_form, others))):
        raise InputError(
            f"None of the visits, which are of {name_subjects(others)}, belongs to {name_subjects(unseen)} of the "
            f"subject table. {remedy}"
        )


def _parts(name: str) -> tuple[str, ...]:
    """Its words and numbers, without case, punctuation and leading zeros."""
    parts = re.findall(r"\d+|[^\W\d_]+", re.sub(r"\.0+$", "", spelling(name)))
    return tuple(part.lstrip("0") or "0" for part in parts)


def _form(name: str) -> tuple[bool, ...]:
    return tuple(bool(re.search(kind, name)) for kind in (r"\d", r"[^\W\d]", r"\W"))
