"""Hidden units that make good features, and leave the density nearly alone.

Maximum likelihood makes sharp units, and spends none on what the noise explains. So a linear model
can do worse on their features than on the columns. A *soft unit* has so small a weight that its
term in the log-density is nearly quadratic, and a change of the noise and the visible bias cancels
it. So such units can be added after training.
"""

import numpy as np
from scipy.special import expit

from .._data.rows import N_SAMPLED_ROWS
from .._inference.particles import fit_tilt
from .._model.bits import softplus_sum
from .._model.gaussian import GaussianBlock
from .._model.layer import Layer
from .._model.rbm import RBM
from .noise import free_units
from .plan import Plan
from .training_set import TrainingSet

# The deviation of a soft unit's logit. Less would leave its feature so faint that the usual penalty
# of a linear model ignores it. More would cost density, above all in the tails.
_MIN_GAIN, _MAX_GAIN = 0.7, 1.5
_MIN_VARIANCE = 0.02  # Of a unit's input, so that one for a weak direction gets no huge weight.
_MAX_BIAS = 3  # It puts a unit's bend two deviations from the mean.
_TILT_STRENGTH = 0.01


def _column_filters(values: np.ndarray, log_sigma: np.ndarray, n_units: int) -> np.ndarray:
    """Return filters (n_columns, n_units) that pass on the columns with the most noise."""
    filters = np.diag(_MIN_GAIN / np.sqrt(np.maximum(values.var(axis=0), _MIN_VARIANCE)))
    return filters[:, np.resize(np.argsort(-log_sigma), n_units)]


def _mixing_filters(values: np.ndarray, n_units: int, rng: np.random.Generator) -> np.ndarray:
    """Return filters (n_columns, n_units): the principal axes, and then random directions."""
    variances, axes = np.linalg.eigh(values.T @ values / len(values))
    deviations = np.sqrt(np.maximum(variances, _MIN_VARIANCE))[::-1][:n_units]
    whitener, n_axes = axes[:, ::-1][:, :n_units] / deviations, len(deviations)
    principal = whitener * np.clip(deviations, _MIN_GAIN, _MAX_GAIN)
    rotations = np.linalg.qr(rng.normal(size=(n_units // n_axes, n_axes, n_axes)))[0]
    return np.hstack([principal, *(_MAX_GAIN * whitener @ rotations)])[:, :n_units]


def _with_cancelled(rbm: RBM, filters: np.ndarray, biases: np.ndarray, values: np.ndarray) -> RBM:
    """Add units, and take away what they add to the log-density of these centred values."""
    # A unit's probability is the slope of its term, so a line through that gives a parabola.
    chances = expit((inputs := values @ filters) + biases)
    slopes, variances = chances.mean(axis=0), np.maximum(inputs.var(axis=0), _MIN_VARIANCE)
    curvatures = np.mean((chances - slopes) * inputs, axis=0) / variances
    rest = softplus_sum(inputs + biases) - inputs @ slopes - inputs**2 @ curvatures / 2
    # The rest would move mass between modes. A tilt keeps the trained units' means.
    features = rbm.hidden_mean(values)
    tilt = fit_tilt(rest, features - features.mean(axis=0), _TILT_STRENGTH)
    # In the old states v, the rest of the energy must become ``v.precision.v / 2 - v.bias``.
    gaussian, identity = rbm.visible.gaussian, np.eye(rbm.visible.n_normal)
    added = np.linalg.solve(to_states := gaussian.encode(identity), filters)
    eigenvalues, axes = np.linalg.eigh(identity + added * curvatures @ added.T)
    root = axes * np.sqrt(eigenvalues) @ axes.T  # The new states are ``v @ root``.
    bias = np.linalg.solve(root, gaussian.bias - added @ slopes)
    if gaussian.decorrelation is None:
        block = GaussianBlock(bias, gaussian.log_sigma - np.log(root.diagonal()))
    else:
        block = GaussianBlock(bias, np.zeros(len(bias)), to_states @ root)
    weights = np.linalg.solve(root, np.hstack([rbm.weights, added]))
    return RBM(Layer.of(block), weights, np.append(rbm.hidden_bias + tilt, biases))


def with_soft_units(rbm: RBM, plan: Plan, data: TrainingSet, seed: int) -> RBM:
    """Add the plan's soft units to a trained Gaussian model of one scale."""
    rng, n_units, gaussian = np.random.default_rng(seed), plan.n_soft_units, rbm.visible.gaussian
    values = data.rows.sample(2 * N_SAMPLED_ROWS, rng).to_float64()
    filters, free = np.zeros((values.shape[1], n_units)), free_units(rbm.weights, plan)
    if free.any() and gaussian.decorrelation is None:  # Such noise cannot cancel a mix of columns.
        filters[free] = _column_filters(values[:, free], gaussian.log_sigma[free], n_units)
    elif free.any():
        filters[free] = _mixing_filters(values[:, free], n_units, rng)
    # One unit passes each direction on. Any others bend at many places, which gives curves.
    n_passing = min(free.sum(), n_units)
    biases = np.append(np.zeros(n_passing), np.linspace(-_MAX_BIAS, _MAX_BIAS, n_units - n_passing))
    return _with_cancelled(rbm, filters, biases, values)
