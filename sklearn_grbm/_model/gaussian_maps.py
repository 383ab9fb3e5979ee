"""Changes of a Gaussian RBM's visible coordinates."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from .rbm import RBM


def with_columns(rbm: RBM, old: np.ndarray, new: np.ndarray, *, has_full_noise: bool) -> RBM:
    """Move a model from one set of data columns to another. New columns start unconnected."""
    _, sources, targets = np.intersect1d(old, new, return_indices=True)
    block, weights = rbm.visible.gaussian, np.zeros((len(new), rbm.n_hidden))
    bias, log_sigma = np.zeros((2, len(new)))
    matrix = np.eye(len(new)) if has_full_noise else None
    weights[targets], bias[targets] = rbm.weights[sources], block.bias[sources]
    log_sigma[targets] = block.log_sigma[sources]
    if matrix is not None and len(sources) == len(old) > 0:  # Part of it might be singular.
        matrix[np.ix_(targets, targets)] = block.decorrelation
    visible = rbm.visible.with_gaussian(bias=bias, log_sigma=log_sigma, decorrelation=matrix)
    return RBM(visible, weights, rbm.hidden_bias)


def with_white_decorrelation(rbm: RBM, covariance: np.ndarray) -> RBM:
    """Return the same model, with a ``decorrelation`` that also whitens rows of this covariance.

    Rotating the states changes nothing, and the SVD finds the rotation that serves both ends.
    """
    variances, axes = np.linalg.eigh(covariance)
    whiten, unwhiten = (axes * variances**power @ axes.T for power in (-0.5, 0.5))
    left, gains, right = np.linalg.svd(rbm.visible.encode(unwhiten))
    # Each new coordinate takes the place and the sign of the column that it is closest to.
    _, order = linear_sum_assignment(np.abs(left), maximize=True)
    signs = np.where(left[:, order].diagonal() < 0, -1, 1)
    rotation, decorrelation = right[order] * signs[:, None], whiten @ left[:, order] * signs
    bias, log_sigma = rotation @ rbm.visible.bias, -np.log(gains[order])
    visible = rbm.visible.with_gaussian(bias=bias, log_sigma=log_sigma, decorrelation=decorrelation)
    return RBM(visible, rotation @ rbm.weights, rbm.hidden_bias)
