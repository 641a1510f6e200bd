"""Reasons for caution, and reasons for giving no number at all."""

from dataclasses import dataclass, field

import numpy as np

from jmstan.support.arrays import Array


@dataclass
class Flags:
    """For a table with a row for each case and a column for each thing asked of it."""

    shape: tuple[int, int]
    reasons: dict[str, Array] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.withheld = np.zeros(self.shape, bool)

    def caution(self, reason: str, where: Array | bool) -> None:
        """`where` is by case, or by case and column."""
        if np.any(where):
            self.reasons[reason] = self.reasons.get(reason, False) | self._spread(where)

    def withhold(self, reason: str, where: Array | bool) -> None:
        self.caution(reason, where)
        self.withheld |= self._spread(where)

    @property
    def answered(self) -> Array:
        """The cases that get some number."""
        return np.flatnonzero(~self.withheld.all(axis=1))

    def texts(self) -> Array:
        """One for each cell, row by row; empty where there is no reason."""
        texts, codes = [""], np.zeros(self.shape[0] * self.shape[1], int)
        for reason, mask in self.reasons.items():
            earlier, place = np.unique(codes[mask.ravel()], return_inverse=True)
            codes[mask.ravel()] = len(texts) + place
            texts += [f"{texts[code]}; {reason}".removeprefix("; ") for code in earlier]
        return np.array(texts, object)[codes]

    def _spread(self, where: Array | bool) -> Array:
        return np.broadcast_to(np.asarray(where)[:, None] if np.ndim(where) == 1 else where, self.shape)
