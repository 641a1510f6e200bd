"""The ways in which a hazard depends on a marker. A new one is a file here."""

from jmstan.components import declared
from jmstan.components.associations.base import Association

ASSOCIATIONS: dict[str, type[Association]] = declared(__name__, Association, "kind")
