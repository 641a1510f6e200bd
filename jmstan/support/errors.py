"""The errors that users meet, and the helpers that word them."""

import difflib
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


class InputError(ValueError):
    """The model, the data or an option is wrong. Raised before any sampling."""


class OptionError(InputError, TypeError):
    """A name is not among those that exist."""


class EngineError(RuntimeError):
    """Stan could not be installed, compiled or run."""


class ConvergenceError(RuntimeError):
    """The fit failed its checks, even after mending. `fit` holds it, for inspection."""

    def __init__(self, message: str, fit: Any = None) -> None:
        super().__init__(message)
        self.fit = fit


def listing(items: Iterable[object], most: int = 5) -> str:
    """The first few distinct items, and how many more there are."""
    distinct = list(dict.fromkeys(map(str, items)))
    rest = f" and {len(distinct) - most} more" if len(distinct) > most else ""
    return ", ".join(item if len(item) <= 80 else f"{item[:77]}..." for item in distinct[:most]) + rest


def unknown(what: str, name: object, valid: Iterable[object]) -> OptionError:
    """An error that lists the valid names, with the nearest one."""
    names = {str(item).casefold(): str(item) for item in valid}
    near = difflib.get_close_matches(str(name).casefold(), names, n=1)
    hint = f" Did you mean {names[near[0]]!r}?" if near else ""
    return OptionError(f"Unknown {what} {name!r}.{hint} Valid: {listing(names.values(), 60) or 'none'}.")


def check_names(what: str, given: Iterable[object], valid: Iterable[object]) -> None:
    known = list(valid)
    for name in given:
        if name not in known:
            raise unknown(what, name, known)


def check_count(name: str, value: object, least: int, most: int) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or not least <= value.__index__() <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")


def lists_arguments(target: Function) -> Function:
    """Make a function or class answer a misspelt keyword with the valid ones."""
    function: Any = vars(target)["__init__"] if inspect.isclass(target) else target
    valid = [name for name in inspect.signature(function).parameters if name != "self"]

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        check_names(f"argument of {target.__name__}", kwargs, valid)
        return function(*args, **kwargs)

    if inspect.isclass(target):
        cast(Any, target).__init__ = checked
        return cast(Function, target)
    return cast(Function, checked)
