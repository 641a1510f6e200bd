"""The parts that a model is made of. Each declares all that other code needs to know of it."""

from importlib import import_module
from pkgutil import iter_modules
from typing import Any


def declared(package: str, base: type, key: str) -> dict[str, Any]:
    """The subclasses in a folder's files, by the name that each gives itself as `key`."""
    modules = [import_module(f"{package}.{file.name}") for file in iter_modules(import_module(package).__path__)]
    classes = [x for module in modules for x in vars(module).values() if isinstance(x, type) and issubclass(x, base)]
    return dict(sorted({vars(each)[key]: each for each in classes if key in vars(each)}.items()))
