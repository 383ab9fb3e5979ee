"""Hidden units that pass on what the trained units' features lack, and leave the density alone.

Maximum likelihood spends hidden units on what the noise does not explain, so a linear model can do
worse on their features than on the columns. A *linear unit* has so small a weight that its
probability is nearly linear in the row. Its term in the log-density is then nearly quadratic, and
a change of the noise and the visible bias cancels it. So such units can be added after training.

No parameter can cancel a product of two discrete cells. But all that is linear in the row is
cancelled, so the levels keep their shares.
"""

import numpy as np
from scipy.special import expit

from .._data.rows import N_SAMPLED_ROWS
from .._model.rbm import RBM
from .training_set import TrainingSet

# The deviation of a linear unit's logit. More would bend the feature; less would leave it so faint
# that the usual penalty of a linear model ignores it.
_GAIN = 0.7
_MIN_VARIANCE = 0.02  # Of a unit's input, so that one for a rare level gets no huge weight.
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
    """Add units to a trained model. Its likelihood hardly changes."""
    rng, n, gaussian = np.random.default_rng(seed), rbm.visible.n_normal, rbm.visible.gaussian
    values = np.vstack([*data.rows.sample(2 * N_SAMPLED_ROWS, rng).at_scale_one(rbm, rng)])
    features, mean = expit(rbm.hidden_logits(values)), values.mean(axis=0)
    is_diagonal = gaussian.decorrelation is None
    may_mix = not (n and is_diagonal)
    filters = _filters(values - mean, features - features.mean(axis=0), n_units, mix=may_mix)
    # The units add about ``x.slopes + curvatures.(x @ filters)**2 / 2`` to the log-density.
    chances = expit(logits := (values - mean) @ filters)
    slopes, curvatures = filters @ chances.mean(axis=0), (chances * (1 - chances)).mean(axis=0)
    # A regression corrects the slopes for columns of few values. Outliers must not decide it.
    rest = np.logaddexp(0, logits).sum(axis=1) - (values[:, :n] @ filters[:n]) ** 2 @ curvatures / 2
    rest -= values @ slopes
    slopes += _regression(values - mean, np.clip(rest - np.median(rest), -_MAX_REST, _MAX_REST))
    # In the old states v, the Gaussian part must become ``v.bias - v.precision.v / 2``.
    to_states = gaussian.encode(np.eye(n))
    added = np.linalg.solve(to_states, filters[:n])
    bias = rbm.visible.bias - np.append(np.linalg.solve(to_states, slopes[:n]), slopes[n:])
    eigenvalues, axes = np.linalg.eigh(np.eye(n) + added * curvatures @ added.T)
    root = axes * np.sqrt(eigenvalues) @ axes.T  # The new states are ``v @ root``.
    weights = np.hstack([rbm.weights, np.vstack([added, filters[n:]])])
    weights[:n], bias[:n] = np.linalg.solve(root, weights[:n]), np.linalg.solve(root, bias[:n])
    visible = rbm.visible.with_bias(bias)
    if is_diagonal:
        visible = visible.with_gaussian(log_sigma=gaussian.log_sigma - np.log(root.diagonal()))
    else:
        visible = visible.with_gaussian(log_sigma=np.zeros(n), decorrelation=to_states @ root)
    return RBM(visible, weights, np.append(rbm.hidden_bias, -mean @ filters))
