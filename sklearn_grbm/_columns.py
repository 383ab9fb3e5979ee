"""Spotting columns that are not continuous, on which a density grows without bound."""

import numpy as np

from ._core.rows import Matrix, dense

_LEAST_COUNT = 10


def spaced_positions(n_rows: int, n_columns: int) -> np.ndarray:
    """Choose rows enough to judge by, at a bounded cost."""
    n_chosen = min(n_rows, 2000, max(2**20 // max(n_columns, 1), 50))
    return np.sort(np.random.default_rng(0).choice(n_rows, n_chosen, replace=False))


def survey(X: Matrix) -> np.ndarray:
    return dense(X[spaced_positions(*X.shape)])


def two_valued(rows: np.ndarray) -> np.ndarray:
    """Mark the columns with two values, both common enough that a third is unlikely."""
    n_low, n_high = ((rows == end(rows, axis=0)).sum(axis=0) for end in (np.min, np.max))
    common = np.minimum(n_low, n_high) >= max(_LEAST_COUNT, 0.02 * len(rows))
    return common & (n_low + n_high == len(rows))


def mostly_constant(rows: np.ndarray) -> np.ndarray:
    """Mark the columns that vary, but have one value in four rows of five."""
    n_usual = (rows == np.median(rows, axis=0)).sum(axis=0)
    return (n_usual >= max(_LEAST_COUNT, 0.8 * len(rows))) & (n_usual < len(rows))
