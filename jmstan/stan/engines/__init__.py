"""The two Stan runtimes behind one interface. Nothing outside this package imports either."""

import importlib

from jmstan.stan.engines.base import Engine

ENGINES = ("stanli", "cmdstan")


def make_engine(name: str, source: str) -> Engine:
    return importlib.import_module(f"jmstan.stan.engines.{name}_engine").load(source)
