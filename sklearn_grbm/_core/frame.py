"""Running moments of a data set, and the whitening maps that follow from them."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import linalg

VARIANCE_FLOOR = 1e-6
"""A direction with less variance than this, among standardised columns, counts as empty."""

LARGEST_COVARIANCE = 16384
"""The most columns whose covariance matrix is formed."""

_CONSTANT = 1e-14  # A spread this small beside the mean is rounding error.


class Moments(NamedTuple):
    """``scatter`` sums products of deviations: a matrix, or only its diagonal."""

    n_rows: int
    mean: np.ndarray
    scatter: np.ndarray

    @classmethod
    def empty(cls, n_columns: int, *, full: bool) -> "Moments":
        if full and n_columns > LARGEST_COVARIANCE:
            raise ValueError(
                f"Whitening {n_columns} columns needs their covariance matrix, and the limit is "
                f"{LARGEST_COVARIANCE} columns. Use 'standardize', or fewer columns."
            )
        return cls(0, np.zeros(n_columns), np.zeros((n_columns,) * (1 + full)))

    def extended(self, chunks: Iterable[np.ndarray]) -> "Moments":
        """Add float64 rows, by the pairwise update of Chan, Golub & LeVeque (1979)."""
        n_rows, mean, scatter = self
        with np.errstate(over="ignore", invalid="ignore"):
            for chunk in chunks:
                # Measuring from the first row keeps a constant column exactly constant.
                chunk_mean = chunk[0] + (chunk - chunk[0]).mean(axis=0)
                share = len(chunk) / (n_rows + len(chunk))
                shift = chunk_mean - mean
                terms = np.vstack([chunk - chunk_mean, shift * np.sqrt(n_rows * share)])
                scatter = scatter + (terms.T @ terms if scatter.ndim == 2 else (terms**2).sum(0))
                n_rows, mean = n_rows + len(chunk), mean + share * shift
        if not np.isfinite(scatter).all():
            raise ValueError("The variance of X overflows float64. Divide X by a constant.")
        return Moments(n_rows, mean, scatter)

    @property
    def deviation(self) -> np.ndarray:
        """Each column's standard deviation, exactly 0 for a constant one."""
        squares = self.scatter.diagonal() if self.scatter.ndim == 2 else self.scatter
        deviation = np.sqrt(squares / self.n_rows)
        return np.where(deviation > _CONSTANT * np.abs(self.mean), deviation, 0.0)


class Frame(NamedTuple):
    """An affine map onto the directions in which the data vary.

    Rows are standardised by ``mean`` and ``scale``, and then multiplied by ``whitening.T``, whose
    pseudo-inverse is ``mixing``. Without those matrices, ``columns`` are simply picked; with
    them, ``columns`` names the column that each coordinate is closest to.
    """

    mean: np.ndarray
    scale: np.ndarray
    columns: np.ndarray
    whitening: np.ndarray | None = None
    mixing: np.ndarray | None = None
    log_stretch: float = 0.0
    """The log-determinant of ``whitening`` on the data's subspace."""

    @property
    def log_det(self) -> float:
        return self.log_stretch - float(np.log(self.scale).sum())

    @property
    def log_volume(self) -> float:
        """What a density's log Z gains from the map and from the empty directions."""
        n_empty = len(self.mean) - len(self.columns)
        return n_empty * float(np.log(2 * np.pi * VARIANCE_FLOOR)) / 2 - self.log_det

    def _pick(self, values: np.ndarray, matrix: np.ndarray | None) -> np.ndarray:
        if matrix is not None:
            return values @ matrix
        return values if len(self.columns) == len(self.mean) else values.take(self.columns, axis=1)

    def _spread(self, values: np.ndarray, matrix: np.ndarray | None) -> np.ndarray:
        if matrix is not None:
            return values @ matrix
        spread = np.zeros((len(values), len(self.mean)))
        spread[:, self.columns] = values
        return spread

    def forward(self, rows: np.ndarray) -> np.ndarray:
        matrix = None if self.whitening is None else self.whitening.T
        return self._pick((rows - self.mean) / self.scale, matrix)

    def _unwhiten(self, coordinates: np.ndarray) -> np.ndarray:
        return self._spread(coordinates, None if self.mixing is None else self.mixing.T)

    def backward(self, coordinates: np.ndarray) -> np.ndarray:
        return self._unwhiten(coordinates) * self.scale + self.mean

    def filters_backward(self, filters: np.ndarray) -> np.ndarray:
        """Turn filters on the coordinates, one a row, into filters on centred rows."""
        return self._spread(filters, self.whitening) / self.scale

    def filters_forward(self, filters: np.ndarray) -> np.ndarray:
        return self._pick(filters * self.scale, self.mixing)

    def empty_energy(self, rows: np.ndarray, coordinates: np.ndarray) -> np.ndarray | float:
        """The energy of the Gaussian at the variance floor that covers the empty directions."""
        if len(self.columns) == len(self.mean):
            return 0.0
        residual = (rows - self.mean) / self.scale - self._unwhiten(coordinates)
        return np.einsum("nd,nd->n", residual, residual) / (2 * VARIANCE_FLOOR)

    def empty_noise(self, n_rows: int, rng: np.random.Generator) -> np.ndarray | float:
        """Draw from that Gaussian, in the user's units."""
        if len(self.columns) == len(self.mean):
            return 0.0
        noise = rng.normal(0, np.sqrt(VARIANCE_FLOOR), (n_rows, len(self.mean))) * self.scale
        return noise - self._unwhiten(self.forward(noise + self.mean)) * self.scale


def standardizing_frame(moments: Moments) -> Frame:
    """Scale each column to unit variance; a constant one borrows the others' typical scale."""
    deviation = moments.deviation
    columns = np.flatnonzero(deviation)
    typical = np.exp(np.log(deviation[columns]).mean()) if len(columns) else 1.0
    return Frame(moments.mean, np.where(deviation > 0, deviation, typical), columns)


def whitening_frame(moments: Moments, method: str, prefer: np.ndarray | None = None) -> Frame:
    """Whiten by "pca" or "zca".

    The rank comes from the correlation matrix, so that it does not depend on the columns' units;
    a rotation then gives the whitening that was asked for. ZCA stays as close to the columns as
    it can: on deficient data, to an independent set of them, which is ``prefer`` if that fits.
    """
    mean, scale, varying = standardizing_frame(moments)[:3]
    correlation = moments.scatter[np.ix_(varying, varying)] / moments.n_rows
    variances, vectors = np.linalg.eigh(correlation / np.outer(scale[varying], scale[varying]))
    kept = variances > VARIANCE_FLOOR
    if not kept.any():
        return Frame(mean, scale, varying)
    basis, spread = np.zeros((len(mean), kept.sum())), np.sqrt(variances[kept])
    basis[varying] = vectors[:, kept]
    if len(spread) == len(varying):
        columns = varying
    elif prefer is not None and len(prefer) == len(spread):
        columns = prefer
    else:
        columns = np.sort(linalg.qr(basis.T, mode="r", pivoting=True)[1][: len(spread)])
    in_user_units = basis * spread * scale[:, None]
    if method == "zca":
        left, _, right = np.linalg.svd(in_user_units[columns])
        rotation = left @ right
    else:
        left, _, right = np.linalg.svd(in_user_units, full_matrices=False)
        largest = left[np.abs(left).argmax(axis=0), np.arange(len(spread))]
        rotation = right * np.sign(largest)[:, None]
    whitening, mixing = rotation @ (basis / spread).T, basis * spread @ rotation.T
    return Frame(mean, scale, columns, whitening, mixing, -float(np.log(spread).sum()))
