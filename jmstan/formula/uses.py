"""What formulas do with each column, which decides how it is read and checked."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from jmstan.formula.evaluate import FACTORS
from jmstan.formula.syntax import Call, Constant, Name, Node, is_call, names_in

_EQUALITIES = ("==", "!=", "%in%")
_CONDITIONS = (*_EQUALITIES, "<", "<=", ">", ">=", "&", "|", "!")
_LOGS = ("log", "log2", "log10")


@dataclass
class Use:
    """`comparisons` and `levels` map each call to the constants that it expects to find in the column."""

    comparisons: dict[Call, tuple[object, ...]] = field(default_factory=dict)
    levels: dict[Call, tuple[object, ...]] = field(default_factory=dict)
    as_amount: bool = False  # also as a term of its own, which is a factor if it holds labels
    logged: bool = False

    @property
    def constants(self) -> list[object]:
        return [item for items in self.comparisons.values() for item in items]

    @property
    def compared_with_text(self) -> bool:
        return any(isinstance(item, str) for item in self.constants)

    @property
    def only_compared(self) -> bool:
        return not self.as_amount and not self.levels


def column_uses(nodes: Iterable[Node]) -> dict[str, Use]:
    uses: dict[str, Use] = defaultdict(Use)

    def visit(node: Node) -> None:
        if isinstance(node, Name):
            uses[node.text].as_amount = True
        if not isinstance(node, Call):
            return
        variable = [child for child in node.children if names_in(child)]
        inner = _unwrapped(variable[0]) if len(variable) == 1 else None
        if isinstance(inner, Name) and node.function in (*_EQUALITIES, *FACTORS):
            use = uses[inner.text]
            constants = tuple(item for child in node.children for item in _constants(child))
            (use.levels if node.function in FACTORS else use.comparisons)[node] = constants
            variable = [child for child in variable if is_call(child, *FACTORS)]
        elif isinstance(inner, Name) and node.function in _LOGS:
            uses[inner.text].logged = True
        for child in variable:
            visit(child)

    for node in nodes:
        visit(node)
    return uses


def is_condition(node: Node, logical_columns: Collection[str]) -> bool:
    """Whether R would hold it as TRUE and FALSE."""
    while isinstance(node, Call) and node.function in ("I", "("):
        node = node.arguments[0]
    return node.text in logical_columns if isinstance(node, Name) else is_call(node, *_CONDITIONS)


def _unwrapped(node: Node) -> Node:
    while isinstance(node, Call) and node.function in ("I", "(", *FACTORS):
        node = node.arguments[0]
    return node


def _constants(node: Node) -> list[object]:
    match node:
        case Constant(value):
            return [value]
        case Call("-", (Constant(float(value)),)):
            return [-value]
        case Call("c" | "(", items):
            return [item for each in items for item in _constants(each)]
    return []
