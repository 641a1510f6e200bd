"""Priors as data: short texts such as "normal(0, 1)" or "log ~ cauchy(0, 5)"."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf, isfinite
from typing import Any

from jmstan.formula.evaluate import constant
from jmstan.formula.syntax import Call, Name, parse
from jmstan.support.errors import InputError, check_names, unknown

PRESETS = ("default", "asar", "murawska")
# What the distribution describes: the parameter itself, or its log, square or exponential.
SCALES = ("value", "log", "square", "exp")
ARGUMENTS = {
    "normal": ("location", "scale"),
    "student_t": ("df", "location", "scale"),
    "cauchy": ("location", "scale"),
    "lognormal": ("location", "scale"),
    "gamma": ("shape", "rate"),
    "inv_gamma": ("shape", "scale"),
    "exponential": ("rate",),
    "uniform": ("lower", "upper"),
    "ridge": ("scale",),
    "lkj": ("shape",),
    "inv_wishart": ("df", "scale"),
    "gamma_process": ("confidence", "increment"),
}
_ANY_SIGN = ("location", "lower", "upper")


@dataclass(frozen=True)
class Prior:
    family: str
    arguments: tuple[float, ...]
    on: str = "value"

    def __str__(self) -> str:
        prefix = "" if self.on == "value" else f"{self.on} ~ "
        return f"{prefix}{self.family}({', '.join(f'{argument:.4g}' for argument in self.arguments)})"

    def canonical(self) -> Prior:
        """The same distribution, from the fewest families."""
        match self.family:
            case "cauchy":
                return Prior("student_t", (1.0, *self.arguments), self.on)
            case "exponential":
                return Prior("gamma", (1.0, *self.arguments), self.on)
            case "lognormal":
                return Prior("normal", self.arguments, "log")
        return self

    @property
    def support(self) -> tuple[float, float]:
        """The range of the parameter itself."""
        if self.family == "uniform":
            return self.arguments[0], self.arguments[1]
        positive = self.family in ("gamma", "inv_gamma", "exponential", "lognormal") and self.on == "value"
        return (0.0 if positive or self.on in ("log", "square") else -inf), inf


def parse_prior(text: str) -> Prior:
    node, on = parse(text), "value"
    if isinstance(node, Call) and node.function == "~" and isinstance(node.arguments[0], Name):
        on, node = node.arguments[0].text, node.arguments[1]
        check_names("scale of a prior", [on], SCALES)
    if not isinstance(node, Call) or node.function not in ARGUMENTS:
        raise unknown("prior", text, [f"{name}({', '.join(keys)})" for name, keys in ARGUMENTS.items()])
    keys, values = ARGUMENTS[node.function], [constant(argument) for argument in node.arguments]
    if node.keywords or len(values) != len(keys) or not all(isinstance(v, float) and isfinite(v) for v in values):
        raise InputError(f"Write the prior {text!r} as {node.function}({', '.join(keys)}), with numbers.")
    for key, value in zip(keys, values, strict=True):
        if key not in _ANY_SIGN and value <= 0:
            raise InputError(f"In the prior {text!r}, {key} must be positive.")
    if node.function == "uniform" and values[0] >= values[1]:
        raise InputError(f"In the prior {text!r}, lower must be below upper.")
    fitting = ("normal", "student_t", "cauchy") if on == "log" else ("gamma", "inv_gamma", "exponential")
    if on != "value" and node.function not in fitting:
        raise InputError(f"In the prior {text!r}, {on} takes one of {', '.join(fitting)}.")
    return Prior(node.function, tuple(map(float, values)), on)


def parse_priors(priors: str | Mapping[str, str]) -> tuple[str, dict[str, Prior]]:
    """The preset's name, and the overrides by parameter."""
    given = _flat(priors) if isinstance(priors, Mapping) else {"preset": priors}
    preset = given.pop("preset", "default")
    check_names("prior preset", [preset], PRESETS)
    return preset, {name: parse_prior(text) for name, text in given.items()}


def _flat(nested: Mapping[str, Any]) -> dict[str, str]:
    """TOML reads an unquoted event.age as a table within a table."""
    tables = {name: _flat(value) for name, value in nested.items() if isinstance(value, Mapping)}
    flat = {f"{name}.{inner}": text for name, table in tables.items() for inner, text in table.items()}
    return flat | {name: text for name, text in nested.items() if name not in tables}
