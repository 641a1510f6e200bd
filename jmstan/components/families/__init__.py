"""The distributions of a marker's measurements, given its trajectory. A new one is a file here."""

from jmstan.components import declared
from jmstan.components.families.base import Family

FAMILIES: dict[str, type[Family]] = declared(__name__, Family, "name")
