"""The input rules of binary units."""

from dataclasses import dataclass

import numpy as np

from .._data.rows import Matrix, Rows, SparseRows, chunks, stored_cells
from .._warnings import warn
from .codec import Columns

_ROUNDING_ERROR = 1e-6  # Scalers overshoot [0, 1] by less than this, which needs no warning.
_MIN_TELLING_ONES = 20  # With fewer expected ones, their count says little.


@dataclass(frozen=True)
class Binarization(Columns):
    """Reads values as bits by a threshold or, without one, as probabilities of bits."""

    threshold: float | None
    max_noise = 0.5  # The probability that a bit is flipped.

    def clean(self, rows: np.ndarray) -> np.ndarray:
        if self.threshold is None:
            return np.clip(rows, 0, 1)
        return (rows > self.threshold).astype(np.float64)

    def clean_for_score(self, rows: np.ndarray) -> np.ndarray:
        return (self.clean(rows) >= 0.5).astype(np.float64)

    def corrupt(self, rows: np.ndarray, noise: float, rng: np.random.Generator) -> np.ndarray:
        """Replace bits by fair coins, which changes half of them."""
        return np.abs(rows - (rng.random(rows.shape) < noise / 2))

    def check(self, X: Matrix) -> None:
        values = stored_cells(X)
        if not values.size:
            return
        # Unlike min and max, these skip NaN.
        low, high = (float(end.reduce(values, axis=None)) for end in (np.fmin, np.fmax))
        if self.threshold is not None:
            if low >= 0 and high == 1 and not 0 <= self.threshold < 1:
                warn(
                    f"X lies in [0, 1], so binarize={self.threshold:g} makes every value the same. "
                    "If X is the model's own output, which is bits, set binarize=None."
                )
        elif low < -_ROUNDING_ERROR or high > 1 + _ROUNDING_ERROR:
            if values.size < X.shape[0] * X.shape[1]:  # A sparse matrix also holds zeros.
                low, high = min(low, 0), max(high, 0)
            warn(
                f"X ranges from {low:g} to {high:g}, and values outside [0, 1] are clipped. Scale "
                "X to [0, 1], set binarize to a threshold, or use GaussianBinaryRBM."
            )

    def check_scored(self, X: Matrix, scores: np.ndarray, names: np.ndarray) -> None:
        rows = next(chunks(X))
        n_counted, n_expected = self.clean_for_score(rows).sum(), self.clean(rows).sum()
        if n_expected > _MIN_TELLING_ONES and n_counted < n_expected / 2:
            warn(
                f"Scores count only values of 0.5 or more as 1, which gives {n_counted:.0f} ones "
                f"in the first rows of X, where fit would draw about {n_expected:.0f}. So the "
                "scored rows differ from the learned ones. Choose a threshold with binarize; 0 "
                "suits weights such as TF-IDF."
            )


def column_sums(rows: Rows) -> tuple[np.ndarray, bool]:
    """Return the weighted sums (n_visible,) of cleaned rows, and whether any cell is a fraction."""
    sums, has_fractions, start = np.zeros(rows.matrix.shape[1]), False, 0
    for chunk in rows.sparse_chunks() if isinstance(rows, SparseRows) else rows.chunks():
        n_rows, cells = chunk.shape[0], stored_cells(chunk)
        sums += (np.ones(n_rows) if rows.weights is None else rows.weights[start:][:n_rows]) @ chunk
        has_fractions, start = has_fractions or bool((cells * (1 - cells)).any()), start + n_rows
    return sums, has_fractions
