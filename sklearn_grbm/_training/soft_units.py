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
_MAX_BIAS = 3
_TILT_STRENGTH = 0.01


def _column_units(
    values: np.ndarray, log_sigma: np.ndarray, n_units: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return filters (n_columns, n_units) and biases that pass on the noisiest columns."""
    filters = np.eye(values.shape[1])[:, np.resize(np.argsort(-log_sigma), n_units)]
    return _MIN_GAIN * filters / np.sqrt(np.maximum((values @ filters).var(axis=0), _MIN_VARIANCE)), np.zeros(n_units)


def _mixing_units(
    values: np.ndarray, n_units: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return filters (n_columns, n_units) and biases: for the principal axes, and then at random.

    Each of the random ones bends at a row, so that a linear model can build curves from them.
    """
    variances, axes = np.linalg.eigh(values.T @ values / len(values))
    deviations = np.sqrt(np.maximum(variances[::-1][:n_units], _MIN_VARIANCE))
    whitener, n_axes = axes[:, ::-1][:, :n_units] / deviations, len(deviations)
    turns = [np.linalg.qr(rng.normal(size=(n_axes, n_axes)))[0] for _ in range(n_units // n_axes)]
    random = _MAX_GAIN * whitener @ np.hstack(turns)[:, : n_units - n_axes]
    principal = whitener * np.clip(deviations, _MIN_GAIN, _MAX_GAIN)
    return np.hstack([principal, random]), np.append(np.zeros(n_axes), np.linspace(-_MAX_BIAS, _MAX_BIAS, n_units - n_axes))


def with_soft_units(rbm: RBM, plan: Plan, data: TrainingSet, seed: int) -> RBM:
    """Add the plan's soft units to a trained Gaussian model of one scale."""
    rng, n_units = np.random.default_rng(seed), plan.n_soft_units
    values = data.rows.sample(2 * N_SAMPLED_ROWS, rng).to_float64()
    gaussian, n, is_free = rbm.visible.gaussian, rbm.visible.n_normal, free_units(rbm.weights, plan)
    filters, biases = np.zeros((n, n_units)), np.zeros(n_units)
    is_full = gaussian.decorrelation is not None
    if is_free.any() and is_full:
        filters[is_free], biases = _mixing_units(values[:, is_free], n_units, rng)
    elif is_free.any():  # Diagonal noise can cancel only filters that do not mix columns.
        filters[is_free], biases = _column_units(values[:, is_free], gaussian.log_sigma[is_free], n_units)
    # A unit's probability is the slope of its term in the log-density. Fit a line to that.
    chances = expit((inputs := values @ filters) + biases)
    slopes = chances.mean(axis=0)
    curvatures = np.mean((chances - slopes) * inputs, axis=0) / np.maximum(inputs.var(axis=0), 1e-9)
    # A tilt gives the trained units back their means, and so the modes their shares.
    rest = np.logaddexp(0, inputs + biases).sum(axis=1) - inputs @ slopes - inputs**2 @ curvatures / 2
    features = rbm.hidden_mean(values)
    tilt = fit_tilt(rest, features - features.mean(axis=0), _TILT_STRENGTH)
    # In the old states v, the rest of the energy must become ``v.precision.v / 2 - v.bias``.
    to_states = gaussian.encode(np.eye(n))
    added = np.linalg.solve(to_states, filters)
    eigenvalues, axes = np.linalg.eigh(np.eye(n) + added * curvatures @ added.T)
    root = axes * np.sqrt(eigenvalues) @ axes.T  # The new states are ``v @ root``.
    bias = np.linalg.solve(root, gaussian.bias - added @ slopes)
    log_sigma = np.zeros(n) if is_full else gaussian.log_sigma - np.log(root.diagonal())
    block = GaussianBlock(bias, log_sigma, to_states @ root if is_full else None)
    weights = np.linalg.solve(root, np.hstack([rbm.weights, added]))
    return RBM(Layer.of(block), weights, np.append(rbm.hidden_bias + tilt, biases))
