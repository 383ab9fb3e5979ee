"""The running mean and covariance of a data set.

The covariance is kept as a square root. Its square would lose any direction whose deviation is
under 1e-8 of the largest, would underflow for tiny numbers, and would be far larger than wide data.
The root is saved with a model, so it depends on the rows only through their covariance.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import linalg

from .rows import Matrix, RowFunction, chunks

MAX_SQUARE_SIDE = 16384
"""That of the largest square matrix that is formed: 2 GB."""
_MAX_ROOT_SIZE = MAX_SQUARE_SIDE**2
_CONSTANT_SPREAD = 1e-14  # A deviation this small, relative to the mean, counts as none.
_STD_RANGE = 1e-290, 1e150  # Beyond it, a filter or a variance would overflow float64.
_SAFE_NORM = 1e-140  # In a smaller norm, some of the squares may have underflowed.
_QR_BLOCK = 32  # Columns that LAPACK reflects at a time: its usual choice.
_N_PRECISION_ROWS = 64  # Of each chunk. So many values tell their type beyond doubt.
_FLOAT64_PRECISION = 1e-13  # Such data have mostly been through some arithmetic: 500 roundings.


def _column_norms(matrix: np.ndarray) -> np.ndarray:
    norms = np.sqrt(np.einsum("nd,nd->d", matrix, matrix))
    doubtful = np.flatnonzero(norms < _SAFE_NORM)
    tiny = doubtful[matrix[:, doubtful].any(axis=0)]
    norms[tiny] = np.hypot.reduce(matrix[:, tiny], axis=0, initial=0)
    return norms


def _with_rows(root: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return a root of ``root.T @ root + rows.T @ rows``, or of its diagonal for a vector."""
    if root.ndim == 1:
        return np.hypot(root, _column_norms(rows))
    n_rows, n_columns = len(root) + len(rows), rows.shape[1]
    if min(n_rows, n_columns) * n_columns > _MAX_ROOT_SIZE:
        raise ValueError(
            f"Whitening {n_columns:,} columns over {n_rows:,} or more rows needs a matrix above "
            f"the limit of {_MAX_ROOT_SIZE:,} numbers. Use 'standardize', or fewer columns."
        )
    if n_rows < n_columns:
        return np.vstack([root, rows])
    if len(root) < n_columns:
        # From here on, the root is the square triangle of a QR. It starts from zeros, as LAPACK
        # leaves the row of a constant column as it finds it.
        root, rows = np.zeros((n_columns, n_columns)), np.vstack([root, rows])
    return linalg.lapack.dtpqrt(0, min(_QR_BLOCK, n_columns), root, rows)[0] if n_columns else root


def _precision_of(rows: np.ndarray) -> np.ndarray:
    """Return each column's relative rounding error, or infinity where these rows do not show it.

    It goes by the values, so float32 data are known as such after a conversion to float64 too.
    """
    precision = np.full(rows.shape[1], _FLOAT64_PRECISION)
    for dtype in (np.float32, np.float16):
        precision[(rows.astype(dtype) == rows).all(axis=0)] = np.finfo(dtype).eps
    return np.where((np.rint(rows) == rows).all(axis=0), np.inf, precision)


@dataclass(frozen=True)
class Moments:
    """The first two moments of the rows seen so far."""

    n_rows: int
    mean: np.ndarray
    """Of shape (n_columns,)."""
    root: np.ndarray
    """``root.T @ root`` is ``n_rows`` times the covariance. If square, it is upper triangular.

    It has at most n_columns rows. Without covariances, only its columns' norms are kept.
    """
    excess_weight: float = 0.0
    """If rows were weighted: the sum of their weights, less ``n_rows``."""
    precision: np.ndarray | float = np.inf
    """Each column's relative rounding error. Infinite while it has held only whole numbers."""
    reach: np.ndarray | float = 0.0
    """Each column's furthest value from its mean, rounded up to a power of 2 to show no cell."""

    @classmethod
    def empty(cls, n_columns: int, *, full: bool) -> Self:
        """Return the moments of no rows; ``full`` asks for covariances as well as variances."""
        return cls(0, np.zeros(n_columns), np.zeros((0, n_columns) if full else n_columns))

    @classmethod
    def of(cls, X: Matrix, *, full: bool = True) -> Self:
        return cls.empty(X.shape[1], full=full).updated(chunks(X))

    def updated(
        self,
        blocks: Iterable[np.ndarray],
        inverse_variance: RowFunction | None = None,
        weights: np.ndarray | None = None,
    ) -> Self:
        """Include more rows, by the pairwise update of Chan, Golub & LeVeque (1979).

        If rows differ in scale, ``inverse_variance`` gives 1 / scale**2 for each. The covariance is
        then that at scale 1. ``weights`` has one for each row of all the blocks, with a mean of 1.
        """
        n_rows, mean, root, precision = self.n_rows, self.mean, self.root, self.precision
        total, reach = n_rows + self.excess_weight, self.reach
        with np.errstate(over="ignore", invalid="ignore"):
            for chunk in (chunk.astype(np.float64, copy=False) for chunk in blocks):
                own = inverse_variance(chunk) if inverse_variance else None
                if weights is not None:
                    given = weights[n_rows - self.n_rows :][: len(chunk)]
                    own = given if own is None else given * own
                weight = len(chunk) if own is None else own.sum()
                offsets = chunk - chunk[0]  # This keeps a constant column exactly constant.
                offset = offsets.mean(axis=0) if own is None else own @ offsets / weight
                chunk_mean = chunk[0] + offset
                share = weight / (total + weight)
                shift = chunk_mean - mean
                terms = np.vstack([chunk - chunk_mean, shift * np.sqrt(total * share)])
                if own is not None:
                    terms[:-1] *= np.sqrt(own)[:, None]
                root = _with_rows(root, terms)
                if self.is_full:
                    examined = chunk[:: len(chunk) // _N_PRECISION_ROWS + 1]
                    precision = np.minimum(precision, _precision_of(examined))
                n_rows, total, mean = n_rows + len(chunk), total + weight, mean + share * shift
                fraction, exponent = np.frexp(np.abs(chunk - mean).max(axis=0))
                reach = np.maximum(reach, np.ldexp(np.ceil(fraction), exponent))
            if 0 < len(root) < len(mean):  # So far, such a root is the centred rows themselves.
                triangle, order = linalg.qr(root, mode="r", pivoting=True, check_finite=False)
                root = triangle[:, np.argsort(order)]
            moments = type(self)(n_rows, mean, root, float(total - n_rows), precision, reach)
            moments._check_range()
        return moments

    def with_constants(self, columns: np.ndarray, values: np.ndarray) -> Self:
        """Return the moments that the rows would have with these values in these columns."""
        mean = self.mean.copy()
        mean[columns] = values
        return replace(self, mean=mean, root=self.root * ~np.isin(np.arange(len(mean)), columns))

    def _check_range(self) -> None:
        std = self.std
        if not (np.isfinite(self.root).all() and (std < _STD_RANGE[1]).all()):
            raise ValueError("The variance of X overflows float64. Divide X by a constant.")
        if (is_tiny := (std > 0) & (std < _STD_RANGE[0])).any():
            raise ValueError(
                f"Column {is_tiny.argmax()} of X varies by only {std[is_tiny][0]:.3g}, which is "
                "too little to divide by in float64. Multiply it by a constant."
            )

    @property
    def is_full(self) -> bool:
        """Whether the covariances are known, and not only the variances."""
        return self.root.ndim == 2

    @property
    def std(self) -> np.ndarray:
        """Each column's standard deviation, exactly 0 for a constant one."""
        std = (_column_norms(self.root) if self.is_full else self.root) / np.sqrt(self.n_rows)
        return np.where(std > _CONSTANT_SPREAD * np.abs(self.mean), std, 0.0)

    @property
    def rounding_error(self) -> np.ndarray:
        """The size of one rounding of a typical value, in each column."""
        precision = np.where(np.isinf(self.precision), _FLOAT64_PRECISION, self.precision)
        return precision * np.hypot(self.mean, self.std)
