"""Finding columns that are not continuous. On those, a Gaussian density grows without bound."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

MAX_DISCRETE_VALUES = 10
"""Numbers with more distinct values than this are continuous."""
MIN_COUNT = 10
"""Fewer rows say little about a value, a column's spread or a cluster."""

_MIN_SHARE = 1e-4  # A rarer value lies so far out that float32 loses its hidden unit's log-odds.
_MOSTLY = 0.8  # The share of rows from which one value makes a column "mostly constant".


class TwoValued(NamedTuple):
    """The columns that have exactly two values. Each array has the shape (n_two_valued,)."""

    columns: np.ndarray
    """Their positions."""
    first: np.ndarray
    """The value in the first row."""
    second: np.ndarray
    """The other value."""
    second_share: np.ndarray
    """The weighted share of the rows that have ``second``."""

    @property
    def is_rare(self) -> np.ndarray:
        """Whether a value is too rare for a hidden unit to stand for it."""
        return np.minimum(self.second_share, 1 - self.second_share) < _MIN_SHARE

    def where(self, mask: np.ndarray) -> "TwoValued":
        return TwoValued(*(each[mask] for each in self))


def two_valued(chunks: Iterable[np.ndarray], weights: np.ndarray | None) -> TwoValued:
    """Find the columns with two values.

    It reads all rows, as a sample could miss a rare value, but stops once no such column is left.
    """
    n_rows, total_weight = 0, 0.0
    for chunk in chunks:
        if not n_rows:
            first = second = chunk[0]
            second_weight, is_possible = np.zeros(len(first)), np.ones(len(first), bool)
        # In each column, ``second`` equals ``first`` until a row with another value is met.
        differs = chunk != first
        first_differing = chunk[differs.argmax(axis=0), np.arange(len(first))]
        second = np.where(second == first, first_differing, second)
        is_possible &= (~differs | (chunk == second)).all(axis=0)
        weight = np.ones(len(chunk)) if weights is None else weights[n_rows : n_rows + len(chunk)]
        second_weight += weight @ differs
        n_rows, total_weight = n_rows + len(chunk), total_weight + weight.sum()
        if not is_possible.any():
            break
    found = first, second, second_weight / total_weight
    return TwoValued(np.arange(len(first)), *found).where(is_possible & (first != second))


def mostly_constant(rows: np.ndarray) -> np.ndarray:
    """Return a mask (n_columns,) of the columns that vary, but have one value in most rows."""
    n_usual = (rows == np.median(rows, axis=0)).sum(axis=0)
    return (n_usual >= max(MIN_COUNT, _MOSTLY * len(rows))) & (n_usual < len(rows))
