"""A cohort other than the training data must be in their units."""

from jmstan.data.cohort import Cohort
from jmstan.data.reading import Rules
from jmstan.model.frozen import FrozenModel
from jmstan.predict.units import check_column_units
from jmstan.support.errors import InputError


def check_units(frozen: FrozenModel, cohort: Cohort, rules: Rules) -> None:
    end, known = cohort.follow_up.exit.max(), frozen.training.follow_up
    if rules.check_units and not 0.1 < end / known < 10:
        raise InputError(
            f"Follow-up runs to {end:.4g} here but to {known:.4g} in "
            "the training data, so the units probably differ. Convert the times, or pass check_units=False."
        )
    check_column_units(frozen, cohort, rules.trust)
