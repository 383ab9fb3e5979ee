"""The running mean and covariance of a data set."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from .rows import RowFunction

_MAX_COVARIANCE_COLUMNS = 16384  # Their covariance matrix takes 2 GB.
_ROUNDING_ERROR = 1e-14  # A deviation this small, relative to the mean, counts as none.


@dataclass(frozen=True)
class Moments:
    """The first two moments of the rows seen so far."""

    n_rows: int
    mean: np.ndarray
    """Of shape (n_columns,)."""
    scatter: np.ndarray
    """``n_rows`` times the covariance (n_columns, n_columns), or only its diagonal."""
    excess_weight: float = 0.0
    """If rows were weighted: the sum of their weights, less ``n_rows``."""

    @classmethod
    def of(
        cls,
        chunks: Iterable[np.ndarray],
        n_columns: int,
        *,
        full: bool,
        precision: RowFunction | None = None,
        weights: np.ndarray | None = None,
    ) -> Self:
        """Measure chunks of rows; ``full`` asks for the covariances as well as the variances."""
        if full and n_columns > _MAX_COVARIANCE_COLUMNS:
            raise ValueError(
                f"Whitening {n_columns} columns needs their covariance matrix, and the limit is "
                f"{_MAX_COVARIANCE_COLUMNS} columns. Use 'standardize', or fewer columns."
            )
        scatter = np.zeros((n_columns, n_columns) if full else n_columns)
        return cls(0, np.zeros(n_columns), scatter).updated(chunks, precision, weights)

    def updated(
        self,
        chunks: Iterable[np.ndarray],
        precision: RowFunction | None = None,
        weights: np.ndarray | None = None,
    ) -> Self:
        """Include more rows, by the pairwise update of Chan, Golub & LeVeque (1979).

        If rows differ in scale, ``precision`` gives 1 / scale**2 for each. The covariance is then
        that at scale 1. ``weights`` has one for each row of all the chunks, with a mean of 1.
        """
        n_rows, mean, scatter = self.n_rows, self.mean, self.scatter
        total = n_rows + self.excess_weight
        with np.errstate(over="ignore", invalid="ignore"):
            for chunk in (chunk.astype(np.float64, copy=False) for chunk in chunks):
                own = precision(chunk) if precision else None
                if weights is not None:
                    own = weights[n_rows - self.n_rows :][: len(chunk)] * (
                        1 if own is None else own
                    )
                weight = len(chunk) if own is None else own.sum()
                offsets = chunk - chunk[0]  # This keeps a constant column exactly constant.
                offset = offsets.mean(axis=0) if own is None else own @ offsets / weight
                chunk_mean = chunk[0] + offset
                share = weight / (total + weight)
                shift = chunk_mean - mean
                terms = np.vstack([chunk - chunk_mean, shift * np.sqrt(total * share)])
                if own is not None:
                    terms[:-1] *= np.sqrt(own)[:, None]
                scatter = scatter + (terms.T @ terms if scatter.ndim == 2 else (terms**2).sum(0))
                n_rows, total, mean = n_rows + len(chunk), total + weight, mean + share * shift
        if not np.isfinite(scatter).all():
            raise ValueError("The variance of X overflows float64. Divide X by a constant.")
        return type(self)(n_rows, mean, scatter, float(total - n_rows))

    @property
    def std(self) -> np.ndarray:
        """Each column's standard deviation, exactly 0 for a constant one."""
        squares = self.scatter.diagonal() if self.scatter.ndim == 2 else self.scatter
        std = np.sqrt(squares / self.n_rows)
        return np.where(std > _ROUNDING_ERROR * np.abs(self.mean), std, 0.0)
