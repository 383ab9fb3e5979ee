"""The public whitening transformer."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from ._core.frame import Frame, Moments, standardizing_frame, whitening_frame
from ._core.rows import chunks, map_rows
from ._persistence import VersionedEstimator
from ._validation import check_parameters, check_rows, output_dtype


class Whitener(ClassNamePrefixFeaturesOutMixin, TransformerMixin, VersionedEstimator):
    """Map data to zero mean and identity covariance, dropping the directions that are empty.

    A direction is empty if its variance is below 1e-6 once each column is standardised. The
    output has one column for each other direction, so rank-deficient data is never amplified.

    Parameters
    ----------
    method : {"zca", "pca", "standardize"}, default="zca"
        ``"zca"`` stays as close to the input columns as whitening can. ``"pca"`` gives principal
        components, largest first. ``"standardize"`` scales each column, leaves the correlations
        alone and forms no square matrix.

    Attributes
    ----------
    mean_ : ndarray of shape (n_features_in_,)
        The mean of each column.
    components_ : ndarray of shape (rank_, n_features_in_)
        ``transform(X) == (X - mean_) @ components_.T``. Computed when asked for.
    rank_ : int
        The number of directions kept.
    log_det_ : float
        The log of the map's Jacobian, to be added to a log-density of the output. Empty
        directions count with their standardisation alone.
    n_features_in_ : int
        The number of columns seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if ``X`` had any.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_grbm import Whitener
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> Whitener().fit(X - X.mean(axis=1, keepdims=True)).rank_
    2
    """

    def __init__(self, method: str = "zca") -> None:
        self.method = method

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Learn the map from the rows of ``X``, and return ``self``. ``y`` is ignored."""
        check_parameters(self, {"method": ("zca", "pca", "standardize")})
        X = check_rows(self, X, reset=True, ensure_min_samples=2)
        full = self.method != "standardize"
        moments = Moments.empty(X.shape[1], full=full).extended(chunks(X))
        return self._adopt(
            whitening_frame(moments, self.method) if full else standardizing_frame(moments)
        )

    def _adopt(self, frame: Frame) -> Self:
        self._frame: tuple[Any, ...] = tuple(frame)
        self.mean_, self.log_det_ = frame.mean, frame.log_det
        self.n_features_in_ = len(frame.mean)
        self.rank_ = self._n_features_out = len(frame.columns)
        return self

    @property
    def components_(self) -> np.ndarray:
        """The whitening filters, one a row."""
        check_is_fitted(self)
        return Frame(*self._frame).filters_backward(np.eye(self.rank_))

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Whiten the rows of ``X``, giving an array of shape (n_samples, rank_)."""
        check_is_fitted(self)
        rows = check_rows(self, X, reset=False)
        return map_rows(Frame(*self._frame).forward, rows, output_dtype(rows))

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Map whitened rows, of shape (n_samples, rank_), back to the original columns."""
        check_is_fitted(self)
        rows = check_array(X, ensure_min_features=0)
        if rows.shape[1] != self.rank_:
            raise ValueError(f"X has {rows.shape[1]} columns, but whitened rows have {self.rank_}.")
        return map_rows(Frame(*self._frame).backward, rows, output_dtype(rows))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
