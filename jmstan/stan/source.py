"""The text of the programs in stan_models/, and the numbers by which the fast one knows its options."""

import re
from functools import cache

from jmstan.support.resources import STAN_MODELS

FAST = "fast/joint.stan"


@cache
def read_program(name: str) -> str:
    """With every #include replaced by its file, so that the text stands alone."""

    def included(match: re.Match[str]) -> str:
        return "".join(match[1] + line if line.strip() else line for line in read_program(match[2]).splitlines(True))

    return re.sub(r"^( *)#include (\S+)$", included, (STAN_MODELS / name).read_text("utf-8"), flags=re.MULTILINE)


@cache
def option_number(option: str, function: str) -> int:
    """From the dispatcher's line `if (option == number) return function(`, the only place where it is written."""
    branches = re.findall(rf"if \({option} == (\d+)\) return (\w+)\(", read_program(FAST))
    numbers = {name: int(number) for number, name in branches}
    if len(set(numbers.values())) < len(branches):
        raise LookupError(f"The Stan dispatcher on `{option}` repeats a number or a function.")
    if function not in numbers:
        raise LookupError(f"The Stan dispatcher on `{option}` has no line for {function}; it has {', '.join(numbers)}.")
    return numbers[function]
