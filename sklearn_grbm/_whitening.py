"""The public whitening transformer."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from ._core.data.moments import Moments
from ._core.data.rows import chunks, map_rows
from ._core.data.whitening import Whitening, fit_whitening
from ._estimator.transformer import Transformer
from ._estimator.validation import check_parameters, check_rows, check_transformed


class Whitener(Transformer):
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
        moments = Moments.of(chunks(X), X.shape[1], full=self.method != "standardize")
        return self._set_whitening(fit_whitening(moments, self.method))

    def _set_whitening(self, whitening: Whitening) -> Self:
        self._whitening, self.mean_, self.log_det_ = whitening, whitening.mean, whitening.log_det
        self.n_features_in_ = len(whitening.mean)
        self.rank_ = self._n_features_out = len(whitening.columns)
        return self

    @property
    def components_(self) -> np.ndarray:
        """The whitening filters, one in each row."""
        check_is_fitted(self)
        return self._whitening.filters_backward(np.eye(self.rank_))

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Whiten the rows of ``X``, giving an array of shape (n_samples, rank_)."""
        check_is_fitted(self)
        return map_rows(self._whitening.forward, check_rows(self, X, reset=False))

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Map whitened rows, of shape (n_samples, rank_), back to the original columns."""
        check_is_fitted(self)
        return map_rows(self._whitening.backward, check_transformed(X, self.rank_, "directions"))
