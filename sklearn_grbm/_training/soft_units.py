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
from .._model.rbm import RBM
from .noise import free_units
from .plan import Plan
from .training_set import TrainingSet

# The deviation of a soft unit's logit. Less would leave its feature so faint that the usual penalty
# of a linear model ignores it. More would cost density, above all in the tails.
_MIN_GAIN, _MAX_GAIN = 0.7, 1.5
# Of a direction or a feature, so that one which hardly varies gets no huge weight or tilt.
_MIN_VARIANCE = 0.02


def _filters(values: np.ndarray, n_units: int, rng: np.random.Generator, mix: bool) -> np.ndarray:
    """Return filters (n_columns, n_units): the principal axes, and then random directions.

    Diagonal noise can cancel only filters that do not ``mix`` columns.
    """
    n, gain = values.shape[1], _MAX_GAIN if mix else _MIN_GAIN
    may_mix = np.eye(n, dtype=bool) | mix
    variances, axes = np.linalg.eigh(may_mix * (values.T @ values) / len(values))
    deviations = np.sqrt(np.maximum(variances, _MIN_VARIANCE))
    whitener = axes / deviations
    principal = (whitener * np.clip(deviations, _MIN_GAIN, gain))[:, ::-1]
    rotations, _ = np.linalg.qr(may_mix * rng.normal(size=(n_units // n, n, n)))
    return np.hstack([principal, *(gain * whitener @ rotations)])[:, :n_units]


def _with_cancelled(rbm: RBM, filters: np.ndarray, biases: np.ndarray, values: np.ndarray) -> RBM:
    """Add units, and take away what they add to the log-density of these centred values."""
    # A unit's probability is the slope of its term, so a line through that gives a parabola.
    chances = expit((inputs := values @ filters) + biases)
    slopes, variances = chances.mean(axis=0), np.maximum(inputs.var(axis=0), _MIN_VARIANCE)
    curvatures = np.mean((chances - slopes) * inputs, axis=0) / variances
    rest = softplus_sum(inputs + biases) - inputs @ slopes - inputs**2 @ curvatures / 2
    # The rest would move mass between modes. A tilt keeps the trained units' means.
    features = rbm.hidden_mean(values)
    tilt = fit_tilt(rest, features - features.mean(axis=0), _MIN_VARIANCE)
    # In the old states v, the rest of the energy must become ``v.precision.v / 2 - v.bias``.
    gaussian, identity = rbm.visible.gaussian, np.eye(rbm.visible.n_normal)
    added = np.linalg.solve(to_states := gaussian.encode(identity), filters)
    root = np.linalg.cholesky(identity + added * curvatures @ added.T)  # They become ``v @ root``.
    bias = np.linalg.solve(root, gaussian.bias - added @ slopes)
    log_sigma = gaussian.log_sigma - np.log(root.diagonal())
    matrix = None if gaussian.decorrelation is None else to_states @ root * np.exp(log_sigma)
    visible = rbm.visible.with_gaussian(bias=bias, log_sigma=log_sigma, decorrelation=matrix)
    weights = np.linalg.solve(root, np.hstack([rbm.weights, added]))
    return RBM(visible, weights, np.append(rbm.hidden_bias + tilt, biases))


def with_soft_units(rbm: RBM, plan: Plan, data: TrainingSet, seed: int) -> RBM:
    """Add the plan's soft units to a trained Gaussian model of one scale."""
    rng, n_units = np.random.default_rng(seed), plan.n_soft_units
    values = data.rows.sample(2 * N_SAMPLED_ROWS, rng).to_float64()
    filters, free = np.zeros((values.shape[1], n_units)), free_units(rbm.weights, plan)
    if free.any():
        filters[free] = _filters(values[:, free], n_units, rng, mix=plan.whiten == "learned")
    # One unit passes each direction on. Any others add curves, and bend within two deviations.
    bends = np.linspace(-2, 2, max(n_units - free.sum(), 0))
    biases = np.append(np.zeros(n_units - len(bends)), _MAX_GAIN * bends)
    return _with_cancelled(rbm, filters, biases, values)
