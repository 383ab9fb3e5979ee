"""What ``plan`` knows of the data. Each fact is measured when it is first asked for."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from .._columns.whitening import fit_whitening
from .._data.clusters import far_clusters
from .._data.discrete import TwoValued, two_valued
from .._data.moments import Moments
from .._data.rows import Matrix, Rows, chunks, dense, sample_positions
from .._model.layer import Layer

# White columns are symmetric if, on average, their medians are this near to their means. Image
# patches have 0.01 to 0.05, skewed tables 0.1 or more, and exponential variables 0.3.
_MAX_ASYMMETRY = 0.07
_MIN_KURTOSIS_SCORE = 5  # Standard errors of Mardia's kurtosis above that of normal rows.
_MIN_ICA_ROWS_PER_COLUMN = 40  # ICA estimates a square matrix, so its rows grow with the columns.
_MAX_VARIANCE_RATIO = 4  # Rows count as white if all variances are within this factor of 1.
# ICA takes up to so many rows per column, or so many in all if that is more, within 64 MB.
_AMPLE_ROWS_PER_COLUMN, _AMPLE_ROWS, _MAX_SAMPLE_SIZE = 250, 10_000, 2**24


def sample_for_ica(rows: Rows, rng: np.random.Generator) -> Rows:
    n_columns = rows.matrix.shape[1]
    n_ample = max(_AMPLE_ROWS_PER_COLUMN * n_columns, _AMPLE_ROWS)
    return rows.sample(min(n_ample, max(_MAX_SAMPLE_SIZE // max(n_columns, 1), 2)), rng)


@dataclass(frozen=True)
class Profile:
    kind: Literal["gaussian", "bits", "table"]
    rows: Matrix
    """Those of this call, in the user's units."""
    weights: np.ndarray | None
    n_effective_rows: int
    """Of equal weight, counting a stream's earlier rows."""
    layer: Layer
    """The visible units that the columns need. A new model may yet drop empty directions."""
    is_stream: bool
    is_new: bool
    """Whether training starts a new model."""

    @cached_property
    def sample(self) -> np.ndarray:
        n_rows, n_columns = self.rows.shape
        return dense(self.rows[sample_positions(n_rows, n_columns, self.weights)])

    @cached_property
    def two_valued(self) -> TwoValued:
        return two_valued(chunks(self.rows), self.weights)

    @property
    def two_valued_columns(self) -> np.ndarray:
        """Those that a hidden unit can stand for."""
        return self.two_valued.columns[~self.two_valued.is_rare]

    @cached_property
    def has_sparse_sources(self) -> bool:
        """Whether the rows are symmetric and heavy-tailed, as patches and mixed signals are."""
        white = fit_whitening(Moments.of(self.sample), "zca").encode(self.sample)
        n_rows, rank = white.shape
        if not rank or np.abs(np.median(white, axis=0)).mean() > _MAX_ASYMMETRY:
            return False
        excess = np.mean((white**2).sum(axis=1) ** 2) / (rank * (rank + 2)) - 1
        return bool(excess > _MIN_KURTOSIS_SCORE * np.sqrt(8 / (rank * (rank + 2) * n_rows)))

    def has_far_clusters(self, threshold: float | None) -> bool:
        """Whether the rows form a few tight clusters. Bits are those above ``threshold``."""
        if are_bits := self.kind == "bits":
            rows = 1.0 * (self.sample > (0.5 if threshold is None else threshold))
        else:
            whitening = fit_whitening(Moments.of(self.sample, full=False), "standardize")
            rows = whitening.encode(self.sample)
        return far_clusters(rows, are_bits=are_bits) is not None

    @cached_property
    def is_white(self) -> bool:
        """Whether the standardised columns are about uncorrelated."""
        moments = Moments.of(self.sample)
        variances = np.linalg.eigvalsh(fit_whitening(moments, "standardize").covariance(moments))
        return all(1 / _MAX_VARIANCE_RATIO < each < _MAX_VARIANCE_RATIO for each in variances)

    def suits_ica(self, n_hidden: int) -> bool:
        """Whether the rows are many, and each source can have a pair of hidden units."""
        n_rows, n_columns = self.rows.shape
        if min(n_rows, _MAX_SAMPLE_SIZE // n_columns) < _MIN_ICA_ROWS_PER_COLUMN * n_columns:
            return False
        return 0 < 2 * len(fit_whitening(Moments.of(self.sample), "zca").columns) <= n_hidden
