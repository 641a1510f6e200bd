"""The folders that ship inside the wheel, and sit beside the package in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
_ROOT = _PACKAGE if (_PACKAGE / "stan_models").is_dir() else _PACKAGE.parent
STAN_MODELS = _ROOT / "stan_models"
DATA = _ROOT / ("example_data" if _ROOT == _PACKAGE else "data")
