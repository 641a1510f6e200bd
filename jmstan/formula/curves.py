"""A curve's expression as SymPy, NumPy and Stan. This is the only Stan text that is ever generated."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import sympy
from scipy import special

from jmstan.formula.syntax import Call, Constant, Name, Node, names_in
from jmstan.support.arrays import Array
from jmstan.support.errors import InputError, unknown

_TIME = sympy.Symbol("time", real=True)
_LARGEST_NUMBER = 1e100


class _InverseLogit(sympy.Function):
    """Unlike 1 / (1 + exp(-x)), its derivative cannot overflow."""

    def fdiff(self, argindex: int = 1) -> Any:
        return self * _InverseLogit(-self.args[0])


def _inverse_logit(x: Any) -> Any:
    return 1 / (1 + sympy.exp(-x)) if x.is_number else _InverseLogit(x)


def _power(base: Any, exponent: Any) -> Any:
    # Floats, or SymPy would compute a tower such as 9^9^9 exactly.
    if base.is_number and exponent.is_number:
        return _number(float(np.float64(base) ** np.float64(exponent)))
    return base**exponent


def _number(value: float) -> Any:
    if not abs(value) < _LARGEST_NUMBER:
        raise InputError("A number in the curve is too large or undefined.")
    return sympy.Integer(value) if value.is_integer() and abs(value) <= 100 else sympy.Float(value)


class _Step(sympy.Function):
    """1 from zero on, and 0 before."""

    def fdiff(self, argindex: int = 1) -> Any:
        return sympy.S.Zero


class _Larger(sympy.Function):
    """Unlike SymPy's Max, it has the first argument's slope at a tie, and no delta in its second derivative."""

    def fdiff(self, argindex: int = 1) -> Any:
        first = _Step(self.args[0] - self.args[1])
        return first if argindex == 1 else 1 - first


def _larger(first: Any, second: Any) -> Any:
    if (first - second).is_number:
        return first if (first - second).is_nonnegative else second
    # Time goes first, so that pmax(0, year) has the slope of follow-up at year 0.
    return _Larger(*sorted((first, second), key=lambda x: (not x.has(_TIME), x.is_number)))


_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "^": _power},
    "pmax": _larger,
    "pmin": lambda first, second: -_larger(-first, -second),
}
_UNARY: dict[str, Callable[[Any], Any]] = {
    "(": operator.pos,
    "+": operator.pos,
    "-": operator.neg,
    "plogis": _inverse_logit,
    **{name: getattr(sympy, name) for name in ("exp", "log", "sqrt", "sin", "cos", "tanh")},
}
# Each takes time and then its parameters, which are unconstrained.
NAMED: dict[str, Callable[..., Any]] = {
    "decay": lambda t, floor, excess, rate: sympy.exp(floor) + sympy.exp(excess - sympy.exp(rate) * t),
    "biexponential": lambda t, size, shrink, grow: (
        sympy.exp(size) * (sympy.exp(-sympy.exp(shrink) * t) + sympy.exp(sympy.exp(grow) * t) - 1)
    ),
    "emax": lambda t, base, gain, half: base + gain * t / (sympy.exp(half) + t),
    "logistic": lambda t, top, middle, scale: top * _inverse_logit((t - middle) * sympy.exp(-scale)),
}


@dataclass(frozen=True)
class CurveExpression:
    """f(time, phi1, phi2, ...). Users' names are replaced by these, so none reaches NumPy or Stan as text."""

    names: tuple[str, ...]
    symbols: tuple[Any, ...]
    expression: Any

    @classmethod
    def read(cls, node: Node, parameters: tuple[str, ...]) -> CurveExpression:
        symbols = tuple(sympy.Symbol(f"phi{number + 1}", real=True) for number in range(len(parameters)))
        with np.errstate(all="ignore"):
            expression = _convert(node, dict(zip(parameters, symbols, strict=True)))
        if expression.has(sympy.zoo, sympy.nan, sympy.I) or not expression.has(_TIME):
            raise InputError(f"The curve {node} must be a real function of time.")
        if expression.has(sympy.Abs, sympy.sign):
            raise InputError(f"The curve {node} has a corner. Write it with pmax or pmin.")
        return cls(names_in(node), symbols, expression)

    def derivative(self, parameter: int | None = None) -> CurveExpression:
        """By time, or by the parameter at that position."""
        symbol = _TIME if parameter is None else self.symbols[parameter]
        return CurveExpression(self.names, self.symbols, _derivative(self.expression, symbol))

    @cached_property
    def kinks(self) -> list[float]:
        """The times after zero at which a pmax or pmin of a line in time switches, whatever the parameters."""
        switches = [corner.args[0] - corner.args[1] for corner in self.expression.atoms(_Larger)]
        lines = [(switch.subs(_TIME, 0), switch.diff(_TIME)) for switch in switches]
        times = [-level / slope for level, slope in lines if slope != 0 and not slope.has(_TIME)]
        return sorted({float(time) for time in times if time.is_number and time.is_positive})

    @property
    def is_identity(self) -> bool:
        return self.expression == _TIME

    @property
    def is_line(self) -> bool:
        return bool(self.derivative().expression.is_number)

    def is_undefined(self, times: Array) -> bool:
        """Without parameters: whether it lacks a value, or has a pole, among the times. Overflow is neither."""
        for part in sympy.preorder_traversal(self.expression):
            is_log = isinstance(part, sympy.log)
            if is_log or (part.is_Pow and not (part.exp.is_Integer and part.exp > 0)):
                with np.errstate(all="ignore"):
                    base = _numpy(part.args[0], ())(times) + 0 * times
                is_pole = not is_log and part.exp.is_Integer
                if (base < 0).any() and (not is_pole or (base > 0).any()):
                    return True
                if (is_log or part.exp.is_negative) and (base[abs(times) <= 100] == 0).any():
                    return True
        return False

    def value(self, time: Array, parameters: Sequence[Array]) -> Array:
        return _numpy(self.expression, self.symbols)(time, *parameters) + 0 * time

    def gradient(self, time: Array, parameters: Sequence[Array]) -> list[Array]:
        slopes = (_derivative(self.expression, symbol) for symbol in self.symbols)
        # A term such as t^a * log(t) is 0 * inf at time zero, where its limit is 0.
        return [np.nan_to_num(_numpy(slope, self.symbols)(time, *parameters)) + 0 * time for slope in slopes]

    def stan(self, skip: int) -> str:
        """A vector over `time`, from the index `subject` and `phi`, whose first `skip` belong to other curves."""
        text = _stan(self.expression, (None,) * skip + self.symbols, gather=True)
        return f"rep_vector({text}, rows(time))" if self.expression.is_number else text


def _convert(node: Node, symbols: dict[str, Any]) -> Any:
    match node:
        case Name(text):
            return symbols.get(text, _TIME)
        case Constant(float(value)):
            return _number(value)
        case Call(function, arguments, ()):
            table: Any = _UNARY if len(arguments) == 1 else _BINARY if len(arguments) == 2 else NAMED
            if function in table and (table is not NAMED or len(arguments) == 4):
                result = table[function](*(_convert(argument, symbols) for argument in arguments))
                return _number(float(result)) if result.is_number and result.is_real else result
    valid = [f"{f}(x, y)" if f.isalpha() else f for f in _BINARY]
    valid += [*(f"{f}(x)" for f in _UNARY if f.isalpha()), *(f"{f}(time, a, b, c)" for f in NAMED)]
    raise unknown("operation in a curve", str(node), valid)


@cache
def _derivative(expression: Any, symbol: Any) -> Any:
    return sympy.powsimp(sympy.diff(expression, symbol), combine="exp")


@cache
def _numpy(expression: Any, symbols: tuple[Any, ...]) -> Callable[..., Array]:
    ours = {"_InverseLogit": special.expit, "_Larger": np.maximum, "_Step": lambda x: np.heaviside(x, 1.0)}
    return sympy.lambdify((_TIME, *symbols), expression, [ours, "numpy"], cse=True)


def _stan(expression: Any, symbols: tuple[Any, ...], gather: bool) -> str:
    if expression.is_number:
        return f"({float(expression)!r})"
    if gather and not expression.has(_TIME):
        # Whatever is free of time is computed once per subject, not once per visit.
        return f"({_stan(expression, symbols, gather=False)})[subject]"
    if expression.is_Symbol:
        return "time" if expression == _TIME else f"phi[{symbols.index(expression) + 1}]"
    parts = list(expression.args)
    if expression.is_Add or expression.is_Mul:
        if gather:
            timeless, timed = expression.as_independent(_TIME, as_Add=expression.is_Add)
            parts = [timeless] * (timeless != expression.identity) + list(expression.func.make_args(timed))
        sign = " + " if expression.is_Add else " .* "
        texts = [_stan(part, symbols, gather) for part in parts if not part.is_number]
        numbers = [_stan(part, symbols, gather) + sign.replace(".", "") for part in parts if part.is_number]
        return f"({''.join(numbers)}({sign.join(texts)}))"
    texts = [_stan(part, symbols, gather) for part in parts]
    if isinstance(expression, _InverseLogit):
        return f"inv_logit({texts[0]})"
    if isinstance(expression, _Larger):
        return f"fmax({texts[0]}, {texts[1]})"
    if isinstance(expression, _Step):
        return f"fmin(fmax(1 + 1e100 * {texts[0]}, 0.0), 1.0)"  # Stan's step() takes no vector
    if not expression.is_Pow:
        return f"{expression.func.__name__}({texts[0]})"
    shortcuts = {2: "square({})", sympy.S.Half: "sqrt({})", -1: "(1.0 ./ {})", -2: "(1.0 ./ square({}))"}
    return shortcuts.get(parts[1], "pow({}, {})").format(*texts)
