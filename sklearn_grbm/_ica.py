"""FastICA as a density model."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.decomposition import FastICA
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from ._core.frame import Frame, Moments, whitening_frame
from ._core.rows import Matrix, chunks, map_rows
from ._fitted import draw_seed
from ._persistence import VersionedEstimator
from ._validation import COUNT, POSITIVE, Rule, check_parameters, check_rows, output_dtype

_FINEST_FLOAT32_TOLERANCE = 1e-5


def whitened(X: Matrix) -> tuple[Frame, np.ndarray]:
    """Fit the ZCA map that every model uses, and return it with the white rows."""
    frame = whitening_frame(Moments.empty(X.shape[1], full=True).extended(chunks(X)), "zca")
    return frame, map_rows(frame.forward, X, np.float64)


def independent_rotation(white: np.ndarray, **options: Any) -> tuple[np.ndarray, int]:
    """Run FastICA on white rows, and return the rotation that it finds and its iterations.

    On few rows with nearly Gaussian sources its iterate can become singular in float32, which
    gives huge or NaN filters and no warning. It is then run again in float64.
    """
    ica = FastICA(whiten=False, **options)
    try:
        with np.errstate(all="ignore"):
            left, lengths, right = np.linalg.svd(ica.fit(white).components_.astype(np.float64))
        if white.dtype == np.float64 or np.abs(lengths - 1).max() < 0.01:
            # The nearest rotation in float64, so that it adds exactly nothing to a Jacobian.
            return left @ right, int(ica.n_iter_)
    except ValueError:  # NaN has reached LAPACK.
        if white.dtype == np.float64:
            raise
    return independent_rotation(white.astype(np.float64), **options)


def scores_in_user_units(
    log_density: Callable[[np.ndarray], np.ndarray], frame: Frame, X: Matrix
) -> np.ndarray:
    """Turn a log-density of white rows into one over all columns, by the empty-direction rule."""

    def on_chunk(rows: np.ndarray) -> np.ndarray:
        white = frame.forward(rows)
        return log_density(white) - frame.empty_energy(rows, white) - frame.log_volume

    with np.errstate(over="ignore", invalid="ignore"):
        scores = map_rows(on_chunk, X, np.float64)
    if not np.isfinite(scores).all():
        raise ValueError(
            f"The log-density of row {np.isfinite(scores).argmin()} overflows float64. Check that "
            "X is in the units of the training data."
        )
    return scores


class ICADensity(ClassNamePrefixFeaturesOutMixin, TransformerMixin, VersionedEstimator):
    """FastICA with a normalised density, in the user's units, to compare with an RBM's.

    There is one source for each direction in which the training rows vary. As in
    ``GaussianBinaryRBM``, the other directions get a Gaussian with a standard deviation of 0.001
    times the columns' own.

    Parameters
    ----------
    density : {"logcosh", "laplace"}, default="logcosh"
        The density of each unit-variance source. ``"logcosh"`` is ``1 / (2 cosh(s) ** 2)``, as in
        Eq. 34 of Melchior et al. ``"laplace"`` fits a scale to each source, and suits sparse
        sources better. The filters are the same for both.
    max_iter : int, default=200
        The most iterations of FastICA, which warns if they do not suffice.
    tol : float, default=1e-4
        The change in the filters at which FastICA stops.
    random_state : int, RandomState, Generator or None, default=None
        Seeds FastICA's start.

    Attributes
    ----------
    components_ : ndarray of shape (n_sources, n_features)
        The filters: ``transform(X) == (X - mean_) @ components_.T``.
    mixing_ : ndarray of shape (n_features, n_sources)
        What each source adds to a row.
    mean_ : ndarray of shape (n_features,)
        The mean of each column.
    laplace_scale_ : ndarray of shape (n_sources,)
        The mean absolute value of each source, which is its scale for ``density="laplace"``.
    n_iter_ : int
        The iterations that FastICA ran.
    n_features_in_ : int
        The number of columns seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if ``X`` had any.

    Examples
    --------
    >>> from sklearn_grbm import ICADensity
    >>> from sklearn_grbm.datasets import make_laplace_mixture
    >>> X = make_laplace_mixture(50_000, random_state=0).data
    >>> ica = ICADensity("laplace", random_state=0).fit(X)
    >>> round(ica.score(X), 1)  # The true density scores -2.69.
    -2.7
    """

    _frame: tuple[Any, ...]
    _rules: ClassVar[dict[str, Rule]] = {
        "density": ("logcosh", "laplace"),
        "max_iter": (COUNT,),
        "tol": (POSITIVE,),
    }

    def __init__(
        self,
        density: str = "logcosh",
        *,
        max_iter: int = 200,
        tol: float = 1e-4,
        random_state: Any = None,
    ) -> None:
        self.density = density
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Find the sources.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The training rows. FastICA holds them whitened, and so dense.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        check_parameters(self, self._rules)
        seed = draw_seed(self.random_state)
        frame, white = whitened(check_rows(self, X, reset=True, ensure_min_samples=2))
        self._rotation, self.n_iter_ = self._unmix(white, seed)
        self._frame, self.mean_ = tuple(frame), frame.mean
        self.components_ = frame.filters_backward(self._rotation)
        self.mixing_ = frame._replace(mean=np.zeros_like(frame.mean)).backward(self._rotation).T
        self.laplace_scale_ = np.abs(white @ self._rotation.T).mean(axis=0)
        self._n_features_out = len(self._rotation)
        return self

    def _unmix(self, white: np.ndarray, seed: int) -> tuple[np.ndarray, int]:
        if not white.size:
            return np.empty((0, 0)), 0
        rows = white.astype(np.float32) if self.tol >= _FINEST_FLOAT32_TOLERANCE else white
        return independent_rotation(rows, max_iter=self.max_iter, tol=self.tol, random_state=seed)

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Compute the sources, which have unit variance on the training rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_sources)
            The sources; float32 for float32 input.
        """
        check_is_fitted(self, "components_")
        rows = check_rows(self, X, reset=False)
        return map_rows(
            lambda chunk: (chunk - self.mean_) @ self.components_.T, rows, output_dtype(rows)
        )

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Mix sources into rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_sources)
            The sources.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The rows, in the user's units.
        """
        check_is_fitted(self, "components_")
        sources = check_array(X, ensure_min_features=0)
        if sources.shape[1] != len(self.components_):
            raise ValueError(
                f"X has {sources.shape[1]} columns, but the model has {len(self.components_)} "
                "sources. Pass the output of transform."
            )
        return map_rows(
            lambda chunk: chunk @ self.mixing_.T + self.mean_, sources, output_dtype(sources)
        )

    def _white_log_density(self, white: np.ndarray) -> np.ndarray:
        size = np.abs(white @ self._rotation.T)
        if self.density == "laplace":
            return -(size / self.laplace_scale_ + np.log(2 * self.laplace_scale_)).sum(axis=1)
        return (np.log(2) - 2 * size - 2 * np.log1p(np.exp(-2 * size))).sum(axis=1)

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """Compute the normalised log-density of each row, in nats and in the user's units.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            The log-densities, in float64.
        """
        check_is_fitted(self, "components_")
        check_parameters(self, self._rules)
        rows = check_rows(self, X, reset=False)
        return scores_in_user_units(self._white_log_density, Frame(*self._frame), rows)

    def score(self, X: ArrayLike, y: Any = None) -> float:
        """Compute the mean log-likelihood of the rows, in nats.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        y : None
            Ignored.

        Returns
        -------
        float
            The mean of ``score_samples(X)``.
        """
        return float(self.score_samples(X).mean())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
