"""What the owner of a calculator may say about it, in a TOML file. Nothing here changes a number."""

from pathlib import Path
from typing import Annotated

import msgspec

from jmstan.spec.model import Specification
from jmstan.spec.registry import ORDERS, SECONDS_IN
from jmstan.support.arrays import at_most
from jmstan.support.errors import InputError, check_names
from jmstan.support.storage import PathLike


class Column(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    label: str | None = None
    unit: str | None = None
    levels: dict[str, str] = {}  # each value's words


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    title: str | None = None
    cohort: str | None = None
    eligibility: str | list[str] = []
    horizons: list[Annotated[float, msgspec.Meta(gt=0, lt=1e15)]] = []
    landmarks: list[Annotated[float, msgspec.Meta(ge=0, lt=1e15)]] = []
    time_unit: str | None = None
    date_order: str | None = None
    origin: str | None = None
    events: dict[str, str] = {}
    columns: dict[str, Column] = {}

    def is_validated(self, landmark: float) -> bool:
        """Whether it lies between the first and the last landmark of the validation, if those are given."""
        known = self.landmarks or [landmark]
        return bool(at_most(min(known), landmark) and at_most(landmark, max(known)))


def read_settings(path: PathLike | None, model: Specification) -> Settings:
    if path is None:
        return Settings()
    try:
        settings = msgspec.toml.decode(Path(path).expanduser().read_text(encoding="utf-8-sig"), type=Settings)
    except (msgspec.DecodeError, UnicodeError) as error:
        keys = ", ".join(Settings.__struct_fields__)
        raise InputError(f"{path} is not a calculator's TOML file in UTF-8: {error}. Its keys are {keys}.") from None
    check_names(f"column in {path}", settings.columns, dict.fromkeys(model.columns))
    check_names(f"event in {path}", settings.events, [cause.name for cause in model.causes])
    check_names("time_unit", filter(None, [settings.time_unit]), SECONDS_IN)
    check_names("date_order", filter(None, [settings.date_order]), ORDERS)
    if model.calendar and settings.time_unit not in (None, model.calendar.unit):
        raise InputError(f"The model counts time in {model.calendar.unit}. Remove time_unit from {path}.")
    if model.is_binary and (settings.horizons or settings.landmarks):
        raise InputError(f"A binary outcome has no time. Remove horizons and landmarks from {path}.")
    return settings
