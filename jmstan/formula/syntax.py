"""Text to expression trees, with R's grammar and precedence."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from jmstan.support import limits
from jmstan.support.errors import InputError

_WORD = r"(?:[^\W\d]|\.(?=[^\W\d]))[\w.]*"
_TOKEN = re.compile(
    rf"""\s*(?:(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)L?|(?P<word>{_WORD})|`(?P<quoted>[^`]+)`
    |(?P<text>"[^"]*"|'[^']*')|(?P<sign>%in%|\*\*|\|\||[<>=!]=|[-+*/^:~|&!<>=(),]))""",
    re.VERBOSE,
)
_LEVELS = ["~", "| ||", "&", "!", "== != < <= > >=", "+ -", "* /", "%in%", ":", "sign", "^"]
_BINDING = {sign: level for level, signs in enumerate(_LEVELS, start=1) for sign in signs.split()}
_TRUTH = {"TRUE": True, "True": True, "FALSE": False, "False": False}


@dataclass(frozen=True)
class Name:
    text: str

    def __str__(self) -> str:
        return self.text if re.fullmatch(_WORD, self.text) else f"`{self.text}`"


@dataclass(frozen=True)
class Constant:
    value: float | str | bool

    def __str__(self) -> str:
        if isinstance(self.value, bool):
            return str(self.value).upper()
        return f'"{self.value}"' if isinstance(self.value, str) else f"{self.value:.15g}"


@dataclass(frozen=True)
class Call:
    """A function call. Operators are functions too, and so are brackets, as in R."""

    function: str
    arguments: tuple[Node, ...]
    keywords: tuple[tuple[str, Node], ...] = ()

    @property
    def children(self) -> tuple[Node, ...]:
        return (*self.arguments, *(value for _, value in self.keywords))

    @cached_property
    def depth(self) -> int:
        return 1 + max((child.depth for child in self.children if isinstance(child, Call)), default=0)

    def __str__(self) -> str:
        parts = [*map(str, self.arguments), *(f"{key}={value}" for key, value in self.keywords)]
        if self.function not in _BINDING or self.function == "sign":
            return f"{self.function.strip('(')}({', '.join(parts)})"
        if len(parts) == 1:
            return self.function + parts[0]
        return (self.function if self.function in "^:/" else f" {self.function} ").join(parts)


Node = Name | Constant | Call


def is_call(node: Node, *functions: str) -> bool:
    return isinstance(node, Call) and node.function in functions


def walk(node: Node) -> Iterator[Node]:
    yield node
    if isinstance(node, Call):
        for child in node.children:
            yield from walk(child)


def names_in(*nodes: Node) -> tuple[str, ...]:
    return tuple(dict.fromkeys(part.text for node in nodes for part in walk(node) if isinstance(part, Name)))


def parse(text: str) -> Node:
    if not isinstance(text, str):
        raise InputError(f"A formula must be text, not {text!r}.")
    if len(text) > limits.FORMULA_CHARACTERS:
        raise InputError(f"A formula has {len(text):,} characters; the limit is {limits.FORMULA_CHARACTERS:,}.")
    parser = _Parser(text)
    node = parser.expression(0, 0)
    parser.expect("end")
    return node


def parse_sides(text: str, example: str) -> tuple[Node, Node]:
    """The two sides of `left ~ right`."""
    node = parse(text)
    if not isinstance(node, Call) or node.function != "~" or is_call(node.arguments[0], "~"):
        raise InputError(f"The formula {text!r} needs one '~', as in {example!r}.")
    return node.arguments[0], node.arguments[1]


class _Parser:
    """Precedence climbing over (kind, text) tokens; a sign is its own kind."""

    def __init__(self, text: str) -> None:
        self.text = text.strip()
        self.tokens: list[tuple[str, str]] = []
        position = 0
        while position < len(self.text):
            match = _TOKEN.match(self.text, position)
            if not match:
                raise self.error(f"{self.text[position:].strip()[0]!r} is not allowed")
            kind = str(match.lastgroup)
            token = "^" if match.group().strip() == "**" else match[kind]
            if kind == "word" and "__" in (token[:2], *(part[:2] for part in token.split("."))):
                raise self.error(f"{token!r} is not allowed")
            self.tokens.append((token if kind == "sign" else kind, token))
            position = match.end()
        self.tokens = [("end", "the end"), ("end", "the end"), *reversed(self.tokens)]

    def error(self, problem: str) -> InputError:
        return InputError(
            f"Cannot read the formula {self.text[:200]!r}: {problem}. "
            "Formulas follow R; put an unusual column name in `backticks`."
        )

    def accept(self, kind: str) -> bool:
        found = self.tokens[-1][0] == kind
        if found:
            self.tokens.pop()
        return found

    def expect(self, kind: str) -> None:
        if not self.accept(kind):
            raise self.error(f"found {self.tokens[-1][1]!r} where {kind!r} should be")

    def expression(self, binding: int, depth: int) -> Node:
        self.check_depth(depth)
        left = self.operand(depth + 1)
        while (sign := self.tokens[-1][0]) != "!" and _BINDING.get(sign, 0) > binding:
            self.tokens.pop()
            right = self.expression(_BINDING[sign] - (sign == "^"), depth + 1)
            left = Call(sign, (left, right))
            self.check_depth(left.depth)
        return left

    def check_depth(self, depth: int) -> None:
        if depth > limits.FORMULA_DEPTH:
            raise self.error(f"it chains or nests more than {limits.FORMULA_DEPTH} operations")

    def operand(self, depth: int) -> Node:
        kind, token = self.tokens.pop()
        if kind == "number":
            return Constant(float(token))
        if kind == "text":
            return Constant(token[1:-1])
        if kind in ("-", "+", "!"):
            return Call(kind, (self.expression(_BINDING["!" if kind == "!" else "sign"], depth),))
        if kind == "(":
            inner = self.expression(0, depth)
            self.expect(")")
            return Call("(", (inner,))
        if kind == "word" and self.accept("("):
            return self.call(token, depth)
        if kind == "word" and token in _TRUTH:
            return Constant(_TRUTH[token])
        if kind in ("word", "quoted"):
            return Name(token)
        raise self.error(f"found {token!r} where a name or a number should be")

    def call(self, function: str, depth: int) -> Call:
        arguments: list[Node] = []
        keywords: list[tuple[str, Node]] = []
        while not self.accept(")"):
            if arguments or keywords:
                self.expect(",")
            if self.tokens[-1][0] == "word" and self.tokens[-2][0] == "=":
                key = self.tokens.pop()[1]
                self.tokens.pop()
                value = self.expression(0, depth)
                # Elsewhere T and F are columns, as T often is.
                if key in ("raw", "center", "scale") and value in (Name("T"), Name("F")):
                    value = Constant(value == Name("T"))
                keywords.append((key, value))
            else:
                arguments.append(self.expression(0, depth))
        return Call(function, tuple(arguments), tuple(keywords))
