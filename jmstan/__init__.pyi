"""The public names. Type checkers and lazy_loader both read this list."""

from . import datasets as datasets
from . import plots as plots
from .api.batches.folder import read_batch as read_batch
from .api.batches.running import batch as batch
from .api.cross_validation import cross_validate as cross_validate
from .api.fit import Fit as Fit
from .api.model import JointModel as JointModel
from .api.model import load as load
from .assess.checks.loo import Loo as Loo
from .assess.checks.loo import compare as compare
from .assess.estimates import side_by_side as side_by_side
from .assess.standardised import Standardised as Standardised
from .assess.validation.accuracy import Accuracy as Accuracy
from .assess.validation.accuracy import accuracy as accuracy
from .assess.validation.evaluation import Evaluation as Evaluation
from .components.baselines import Cox as Cox
from .components.baselines import Piecewise as Piecewise
from .components.baselines import Spline as Spline
from .components.baselines import Weibull as Weibull
from .data.files.reading import read_table as read_table
from .inference.options import FitOptions as FitOptions
from .predict.simulation import simulate as simulate
from .serve.aggregates import save_aggregates as save_aggregates
from .serve.running import calculator as calculator
from .spec.markers import Curve as Curve
from .spec.markers import Marker as Marker
from .support.errors import ConvergenceError as ConvergenceError
from .support.errors import EngineError as EngineError
from .support.errors import InputError as InputError

__version__: str
