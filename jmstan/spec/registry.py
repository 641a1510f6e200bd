"""How a registry's tables are laid out: dates in place of times, and one row for each test and value."""

from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, TypeVar

from jmstan.support.errors import InputError, check_names

# A year has 365.25 days, and a month a twelfth of that.
SECONDS_IN = {"minutes": 60, "hours": 3600, "days": 86_400, "weeks": 604_800, "months": 2_629_800, "years": 31_557_600}
ORDERS = ("dmy", "mdy", "ymd")
Code = str | int


@dataclass(frozen=True)
class Dates:
    """Dates count as the time since each subject's `origin`, a column, in `unit`."""

    origin: str
    unit: str
    order: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.origin, str):
            raise InputError("The origin of dates must be the name of the column with each subject's time zero.")
        check_names("unit of dates", [self.unit], SECONDS_IN)
        check_names("order of dates", [] if self.order is None else [self.order], ORDERS)

    @property
    def counts_time_of_day(self) -> bool:
        return SECONDS_IN[self.unit] < SECONDS_IN["days"]


@dataclass(frozen=True)
class Lab:
    """The columns of a table with one row for each test and value.

    unit: the column of units. By default one with a usual name; False for none.
    codes: each marker's test, or tests, where it is not the marker's name.
    where: use only the rows with these values in these columns.
    """

    test: str
    value: str
    unit: str | bool = True
    codes: Mapping[str, Code | Sequence[Code]] = field(default_factory=dict)
    where: Mapping[str, Code | Sequence[Code]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not (isinstance(self.test, str) and isinstance(self.value, str) and isinstance(self.unit, str | bool)):
            raise InputError("In lab, test, value and unit must be the names of columns.")
        if self.test == self.value:
            raise InputError("In lab, test and value must be two columns.")
        for given in (self.codes, self.where):
            if not isinstance(given, Mapping) or not all(
                isinstance(code, Code) for item in given.values() for code in as_codes(item)
            ):
                raise InputError('In lab, codes and where map names to one value or a list, as in {"bili": "BILI"}.')


def as_codes(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def parse_dates(given: Mapping[str, Any] | None) -> Dates | None:
    return _parse(Dates, given, 'dates={"origin": "transplanted", "unit": "years"}')


def parse_lab(given: Mapping[str, Any] | None, markers: Sequence[str]) -> Lab | None:
    lab = _parse(Lab, given, 'lab={"test": "PARAMCD", "value": "AVAL"}')
    check_names("marker among the lab's codes", lab.codes if lab else (), markers)
    return lab


Parsed = TypeVar("Parsed", Dates, Lab)


def _parse(kind: type[Parsed], given: Mapping[str, Any] | None, example: str) -> Parsed | None:
    if given is None:
        return None
    name, needed = kind.__name__.lower(), [f.name for f in fields(kind) if f.default is f.default_factory is MISSING]
    if isinstance(given, Mapping):
        check_names(f"key of {name}", given, (f.name for f in fields(kind)))
    if not isinstance(given, Mapping) or not set(needed) <= set(given) or None in given.values():
        raise InputError(f"{name} needs the keys {' and '.join(needed)}, and a value for each key, as in {example}.")
    return kind(**given)
