"""Bayesian joint models of repeated measurements and event times.

Names are imported when first used, so that `jmstan --help` does not wait for NumPy.
"""

import lazy_loader

_find, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name == "__version__":
        from importlib.metadata import version

        return version("jmstan")
    if name not in __all__:
        raise AttributeError(f"jmstan has no {name!r}. It has: {', '.join(__all__)}.")
    return _find(name)
