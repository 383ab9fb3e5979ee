"""Hidden units that pass on what the trained units' features lack, and leave the density alone.

Maximum likelihood spends hidden units on what the noise does not explain, so a linear model can do
worse on their features than on the columns. A *linear unit* has so small a weight that its
probability is nearly linear in the row. Its term in the log-density is then nearly quadratic, and
a change of the noise and the visible bias cancels it. So such units can be added after training.
"""

import numpy as np
from scipy.special import expit

from .._data.rows import N_SAMPLED_ROWS
from .._model.gaussian import GaussianBlock
from .._model.layer import Layer
from .._model.rbm import RBM
from .training_set import TrainingSet

# The deviation of a linear unit's logit. More would bend the feature; less would leave it so faint
# that the usual penalty of a linear model ignores it.
_GAIN = 0.7
_MIN_VARIANCE = 0.02  # Of a unit's input, so that one for a weak direction gets no huge weight.
_MAX_REST = 2  # In nats.


def _regression(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the coefficients for centred inputs. A ridge of one row settles what is left open."""
    return np.linalg.solve(inputs.T @ inputs + np.eye(inputs.shape[1]), inputs.T @ targets)


def _filters(values: np.ndarray, features: np.ndarray, n_units: int, *, mix: bool) -> np.ndarray:
    """Return those (n_visible, n_units) that whiten the directions which the features lack most.

    Diagonal noise can cancel only filters that do not ``mix`` columns.
    """

    def spectrum(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        covariance = points.T @ points / len(points)
        return np.linalg.eigh(covariance if mix else np.diag(covariance.diagonal()))

    lacking, directions = spectrum(values - features @ _regression(features, values))
    # Where empty directions leave fewer than there are units, the directions are used again.
    order = np.resize(np.argsort(-lacking), n_units)
    directions = directions[:, order] if len(lacking) else np.empty((0, n_units))
    variances, axes = spectrum(values @ directions)
    return _GAIN * directions @ (axes / np.sqrt(np.maximum(variances, _MIN_VARIANCE))) @ axes.T


def with_linear_units(rbm: RBM, data: TrainingSet, n_units: int, seed: int) -> RBM:
    """Add units to a trained Gaussian model of one scale. Its likelihood hardly changes."""
    values = data.rows.sample(2 * N_SAMPLED_ROWS, np.random.default_rng(seed)).to_float64()
    gaussian, n = rbm.visible.gaussian, rbm.visible.n_normal
    features, mean = expit(rbm.hidden_logits(values)), values.mean(axis=0)
    is_full = gaussian.decorrelation is not None
    filters = _filters(values - mean, features - features.mean(axis=0), n_units, mix=is_full)
    # The units add about ``x.slopes + curvatures.(x @ filters)**2 / 2`` to the log-density.
    chances = expit(logits := (values - mean) @ filters)
    slopes, curvatures = filters @ chances.mean(axis=0), (chances * (1 - chances)).mean(axis=0)
    # A regression corrects the slopes for columns of few values. Outliers must not decide it.
    rest = np.logaddexp(0, logits).sum(axis=1) - (values @ filters) ** 2 @ curvatures / 2
    rest -= values @ slopes
    slopes += _regression(values - mean, np.clip(rest - np.median(rest), -_MAX_REST, _MAX_REST))
    # In the old states v, the rest of the energy must become ``v.precision.v / 2 - v.bias``.
    to_states = gaussian.encode(np.eye(n))
    added = np.linalg.solve(to_states, filters)
    eigenvalues, axes = np.linalg.eigh(np.eye(n) + added * curvatures @ added.T)
    root = axes * np.sqrt(eigenvalues) @ axes.T  # The new states are ``v @ root``.
    bias = np.linalg.solve(root, gaussian.bias - np.linalg.solve(to_states, slopes))
    log_sigma = np.zeros(n) if is_full else gaussian.log_sigma - np.log(root.diagonal())
    block = GaussianBlock(bias, log_sigma, to_states @ root if is_full else None)
    weights = np.linalg.solve(root, np.hstack([rbm.weights, added]))
    return RBM(Layer.of(block), weights, np.append(rbm.hidden_bias, -mean @ filters))
