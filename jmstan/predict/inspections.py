"""What a simulated cohort sees of events that are only found at visits."""

import numpy as np

from jmstan.spec.events import Cause
from jmstan.support.arrays import Array
from jmstan.support.errors import InputError


def inspected(cause: Cause, event: Array, end: Array, subject: Array, time: Array) -> tuple[Array, Array]:
    """The bounds on each subject's event time, which is infinite without one by the end of follow-up.

    It is looked for at the planned visits and at that end. Under left censoring it is timed exactly from the first on.
    """
    planned = (time > 0) & (time < end[subject])
    subject, time = np.r_[subject[planned], np.arange(len(end))], np.r_[time[planned], end]
    low, high, is_before = np.zeros(len(end)), np.full(len(end), np.inf), time < event[subject]
    np.maximum.at(low, subject[is_before], time[is_before])
    np.minimum.at(high, subject[~is_before], time[~is_before])
    if cause.censoring != "left":
        return low, high
    if np.isinf(event).any():
        raise InputError(
            f'{np.isinf(event).sum():,} subjects have no event by the end, which type = "left" cannot record. Lengthen '
            'follow_up, or write type = "interval2".'
        )
    return np.where(low > 0, event, low), np.where(low > 0, event, high)
