"""The short-lived error that visits close in time have in common. It is no part of the trajectory."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from jmstan.support.arrays import Array, Parameters, first_rows


@dataclass(frozen=True)
class Correlation:
    """V, with a unit diagonal and share * exp(-gap / range) between a subject's visits, sorted by subject and time.

    Let D take from each error the part that the last one's transient carries over. D V D' is tridiagonal, so
    everything costs one pass over the visits.
    """

    subject: Array
    time: Array
    share: float
    range: float

    @cached_property
    def carried(self) -> Array:
        return carried_over(self.subject, self.time, np.array([self.range]))[:, 0]

    @cached_property
    def _root(self) -> Array:
        noise, carried = 1 - self.share, self.carried
        diagonal = noise * (1 + carried**2) + self.share * (1 - carried**2)
        return linalg.cholesky_banded(np.array([diagonal, -noise * np.roll(carried, -1)]), lower=True)

    @property
    def log_scale(self) -> Array:
        """By visit: the log SD of its error given the earlier ones. They sum to half of log det V."""
        return np.log(self._root[0])

    def whiten(self, columns: Array) -> Array:
        """(visits, columns), each as its standardised innovations."""
        return linalg.lapack.dtbtrs(self._root, self._differences(columns), uplo="L", overwrite_b=True)[0]

    def solve(self, columns: Array) -> Array:
        """V^-1 times (visits, columns)."""
        solved = linalg.lapack.dtbtrs(self._root, self.whiten(columns), uplo="L", trans="T", overwrite_b=True)[0]
        solved[:-1] -= self.carried[1:, None] * solved[1:]
        return solved

    def _differences(self, columns: Array) -> Array:
        differences = np.array(columns, float, order="F")
        differences[1:] -= self.carried[1:, None] * differences[:-1]
        return differences


@dataclass(frozen=True)
class Transient:
    """The marker's `sigma` is the SD of its whole error, of whose variance this is a share."""

    marker: str

    @property
    def share_name(self) -> str:
        return f"{self.marker}.transient_share"

    @property
    def range_name(self) -> str:
        return f"{self.marker}.transient_range"

    @property
    def sd_name(self) -> str:
        return f"{self.marker}.transient"

    def sd(self, parameters: Parameters) -> Array:
        return parameters[f"{self.marker}.sigma"] * np.sqrt(parameters[self.share_name])

    def whiten(self, subject: Array, time: Array, values: Array, parameters: Parameters) -> tuple[Array, Array]:
        """Errors of (visits, ..., draws) as independent ones of the same SD, and `log_scale` by visit and draw."""
        settings = list(zip(parameters[self.share_name], parameters[self.range_name], strict=True))
        values = np.broadcast_to(values, np.broadcast_shapes(values.shape, (len(settings),)))
        whitened, log_scale = np.empty(values.shape), np.zeros((len(time), len(settings)))
        for draw, (share, reach) in enumerate(settings if values.size else ()):
            correlation, at = Correlation(subject, time, share, reach), draw if len(settings) > 1 else slice(None)
            whitened[..., at] = correlation.whiten(values[..., at].reshape(len(time), -1)).reshape(
                values[..., at].shape
            )
            log_scale[:, draw] = correlation.log_scale
        return whitened, log_scale

    def draw(
        self, rng: np.random.Generator, subject: Array, time: Array, parameters: Parameters, shape: tuple[int, ...]
    ) -> Array:
        """Whole errors with a unit SD, of the shape (visits, ..., draws)."""
        share, carried = parameters[self.share_name], carried_over(subject, time, parameters[self.range_name])
        carried = carried.reshape(len(time), *[1] * (len(shape) - 2), len(share))
        transient = rng.standard_normal(shape) * np.sqrt(1 - carried**2)
        rows = np.flatnonzero(first_rows(subject))
        continues = np.append(~first_rows(subject), False)
        while len(rows := (rows + 1)[continues[rows + 1]]):
            transient[rows] += carried[rows] * transient[rows - 1]
        return np.sqrt(share) * transient + np.sqrt(1 - share) * rng.standard_normal(shape)


def carried_over(subject: Array, time: Array, reach: Array) -> Array:
    """(visits, draws): the correlation of each visit's transient with that of the subject's visit before."""
    gaps = np.where(first_rows(subject), np.inf, np.diff(time, prepend=0))
    if (gaps < 0).any():
        raise ValueError("Each subject's visits must be in order of time.")
    return np.exp(-gaps[:, None] / reach)
