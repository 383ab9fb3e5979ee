"""How well filters recover independent sources."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array

__all__ = ["amari_error", "recovery_error"]


def _unit_rows(matrix: np.ndarray) -> np.ndarray:
    """Scale each row to unit length, without overflow; a zero row stays zero."""
    peaks = np.abs(matrix).max(axis=1, keepdims=True)
    scaled = matrix / np.where(peaks > 0, peaks, 1)
    return scaled / np.maximum(np.linalg.norm(scaled, axis=1, keepdims=True), 1)


def _has_independent_columns(matrix: np.ndarray) -> bool:
    """The answer does not depend on the units of the rows or columns."""
    return bool(np.linalg.matrix_rank(_unit_rows(_unit_rows(matrix).T)) == matrix.shape[1])


def _distance_from_permutation(product: np.ndarray) -> float:
    """Eq. 36. A row or column of zeros has no peak, and counts as the worst case: a flat one."""
    size, total = np.abs(product), 0.0
    for lines in (size, size.T):
        peaks = lines.max(axis=1, keepdims=True)
        total += np.divide(lines, peaks, out=np.ones_like(lines), where=peaks > 0).sum()
    return float(total / (2 * len(size)) - 1)


def amari_error(A: ArrayLike, B: ArrayLike) -> float:
    """Measure how far ``A @ inv(B)`` is from a scaled permutation (Eq. 36 of Melchior et al.).

    Away from zero the error depends on the lengths of the rows, so normalise them to compare
    methods. :func:`~sklearn_grbm.metrics.recovery_error` does that, and takes any number of
    filters.

    Parameters
    ----------
    A, B : array-like of shape (n, n)
        Invertible unmixing matrices, with one filter a row.

    Returns
    -------
    float
        From 0, if the rows are the same up to order, sign and length, to n - 1.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_grbm import amari_error
    >>> round(amari_error([[1, 0.1], [0.1, 1]], np.eye(2)), 6)
    0.1
    >>> amari_error([[0, -3], [2, 0]], np.eye(2))
    0.0
    """
    first = check_array(A, dtype=np.float64, input_name="A")
    second = check_array(B, dtype=np.float64, input_name="B")
    if first.shape != second.shape or first.shape[0] != first.shape[1]:
        raise ValueError(
            f"A and B must be square and of one shape; got {first.shape} and {second.shape}. For "
            "more filters than sources, use sklearn_grbm.metrics.recovery_error."
        )
    for name, matrix in (("A", first), ("B", second)):
        if not _has_independent_columns(matrix):
            raise ValueError(
                f"{name} is singular, so it unmixes nothing. For filters that repeat or come in "
                "opposite pairs, use sklearn_grbm.metrics.recovery_error."
            )
    return _distance_from_permutation(np.linalg.solve(second.T, first.T).T)


def _merged_axes(vectors: np.ndarray, n_axes: int) -> np.ndarray:
    """Merge vectors into unit axes by Ward's rule, ignoring signs and weighting by length."""
    axes = _unit_rows(vectors)
    if len(axes) == n_axes:
        return axes
    weights = ((vectors / (np.abs(vectors).max() or 1)) ** 2).sum(axis=1) + 1e-100  # No 0 / 0.
    alive = np.ones(len(axes), bool)

    def costs_of(index: int) -> np.ndarray:
        pair_weights = weights * weights[index] / (weights + weights[index])
        row = np.where(alive, pair_weights * (1 - np.abs(axes @ axes[index])), np.inf)
        row[index] = np.inf
        return row

    costs = np.array([costs_of(index) for index in range(len(axes))])
    for _ in range(len(axes) - n_axes):
        kept, gone = divmod(int(costs.argmin()), len(axes))
        signed_weight = np.copysign(weights[gone], axes[kept] @ axes[gone])
        axes[kept] = _unit_rows((weights[kept] * axes[kept] + signed_weight * axes[gone])[None])[0]
        weights[kept] += weights[gone]
        alive[gone] = False
        costs[gone] = costs[:, gone] = np.inf
        costs[kept] = costs[:, kept] = costs_of(kept)
    return axes[alive]


def _check_mixing(mixing: ArrayLike, n_features: int) -> np.ndarray:
    matrix = check_array(mixing, dtype=np.float64, input_name="mixing")
    if len(matrix) != n_features:
        raise ValueError(
            f"mixing must have shape ({n_features}, n_sources), with one source a column; got "
            f"{matrix.shape}."
        )
    if not _has_independent_columns(matrix):
        raise ValueError(
            "The columns of mixing are linearly dependent, so no filters can separate its "
            "sources. It needs full rank, and no more sources than features."
        )
    return matrix


def recovery_error(filters: ArrayLike, mixing: ArrayLike) -> float:
    """Compute the Amari error of any number of filters against the true mixing matrix.

    Filters are first merged into one direction for each source, the closest first and whatever
    their signs, so that an opposite pair counts once. Long filters weigh more. The merging looks
    only at lengths and at the angles between filters: it cannot pick those that happen to be
    right. The directions are then normalised.

    Parameters
    ----------
    filters : array-like of shape (n_filters, n_features)
        One filter a row, and at least one for each source. To discount an RBM's idle units,
        multiply each row of ``components_`` by the standard deviation of that unit's output.
    mixing : array-like of shape (n_features, n_sources)
        The data are ``sources @ mixing.T``, for sources of equal variance.

    Returns
    -------
    float
        From 0, if each source has its own direction, to ``n_sources - 1``.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_grbm.metrics import recovery_error
    >>> recovery_error([[2, 0], [-2, 0], [0, 1], [0, -3]], np.eye(2))
    0.0
    >>> recovery_error([[2, 0], [-2, 0]], np.eye(2))  # The second source is missed.
    0.5
    """
    rows = check_array(filters, dtype=np.float64, input_name="filters")
    matrix = _check_mixing(mixing, rows.shape[1])
    if len(rows) < matrix.shape[1]:
        raise ValueError(
            f"{len(rows)} filter(s) cannot recover {matrix.shape[1]} sources. Fit at least as "
            "many components as there are sources."
        )
    return _distance_from_permutation(_merged_axes(rows @ matrix, matrix.shape[1]))
