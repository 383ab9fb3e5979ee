"""The best Gaussian model in which each hidden unit looks at a single independent source.

Such a model is a product of one-dimensional ones, so its likelihood is exact and cheap. Units
come in opposite pairs, and each further pair switches on further out in the source's tails.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logsumexp

from .enumeration import all_states
from .trainer import SIGMA_FLOOR

MOST_UNITS_PER_SOURCE = 8
_N_BINS = 128


class Staircase(NamedTuple):
    """``weights`` and ``hidden_bias`` have a row for each source; sigma is shared."""

    weights: np.ndarray
    hidden_bias: np.ndarray
    visible_bias: np.ndarray
    log_sigma: float

    @classmethod
    def from_flat(cls, flat: np.ndarray, shape: tuple[int, ...]) -> "Staircase":
        weights, hidden_bias = flat[: 2 * shape[0] * shape[1]].reshape(2, *shape)
        return cls(weights, hidden_bias, flat[-1 - shape[0] : -1], float(flat[-1]))


def _flat(*parts: np.ndarray | float) -> np.ndarray:
    return np.concatenate([np.ravel(part) for part in parts])


def histograms(sources: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Summarise each column by the means and the shares of bins that widen in the tails."""
    means, shares = np.zeros((2, sources.shape[1], _N_BINS))
    for column, mean, share in zip(sources.T, means, shares, strict=True):
        warped = np.arcsinh(column)
        bins = ((warped - warped.min()) / np.ptp(warped) * (_N_BINS - 1)).astype(int)
        counts = np.bincount(bins, minlength=_N_BINS)
        mean[:] = np.bincount(bins, column, _N_BINS) / np.maximum(counts, 1)
        share[:] = counts / len(column)
    return means, shares


def losses_and_gradient(
    model: Staircase, points: np.ndarray, shares: np.ndarray, used: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each histogram's negative log-likelihood less its constant, and the gradient of their sum."""
    weights, hidden_bias, bias, log_sigma = model
    hidden_bias = np.where(used, hidden_bias, -1e3)
    v = points * np.exp(-log_sigma)
    residual = v - bias[:, None]
    logits = v[:, None, :] * weights[:, :, None] + hidden_bias[:, :, None]
    on = expit(logits) * shares[:, None, :]
    by_weights = np.einsum("dkg,dg->dk", on, v)

    states = all_states(used.shape[1])
    shifts = weights @ states.T
    log_weights = hidden_bias @ states.T + shifts * (bias[:, None] + shifts / 2)
    log_z = logsumexp(log_weights, axis=1, keepdims=True)
    chance = np.exp(log_weights - log_z)

    energy = residual**2 / 2 - np.logaddexp(0, logits).sum(axis=1)
    return (shares * energy).sum(axis=1) + log_z[:, 0] + log_sigma, _flat(
        (chance * (bias[:, None] + shifts)) @ states - by_weights,
        chance @ states - on.sum(axis=2),
        (chance * shifts).sum(axis=1) - (shares * residual).sum(axis=1),
        len(v) - (shares * residual * v).sum() + (weights * by_weights).sum(),
    )


def _optimize(start: Staircase, data: tuple[np.ndarray, ...], *, learn_sigma: bool) -> Staircase:
    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        losses, gradient = losses_and_gradient(Staircase.from_flat(flat, shape), *data)
        return float(losses.sum()), gradient

    shape, size = start.weights.shape, start.weights.size
    # Long weights turn the slightest overlap of two sources into a strong coupling.
    longest = max(4.0, 20 / np.sqrt(shape[0]))
    bounds = [(-longest, longest)] * size + [(-np.inf, np.inf)] * (size + shape[0])
    bounds.append((np.log(SIGMA_FLOOR) if learn_sigma else 0.0, 0.0))
    result = minimize(objective, _flat(*start), jac=True, bounds=bounds, options={"maxiter": 200})
    return Staircase.from_flat(result.x, shape)


def fit_staircase(sources: np.ndarray, used: np.ndarray, *, learn_sigma: bool) -> Staircase:
    """Fit the units marked in ``used``, of shape (n_sources, most units), to white sources.

    Each source tries two starts: a peak with steps in its tails, and two equal modes.
    """
    data, slot = (*histograms(sources), used), np.arange(used.shape[1])
    heavier_tail = np.where((sources * np.abs(sources)).sum(axis=0) < 0, -1.0, 1.0)
    weights = 2.5 * np.outer(heavier_tail, (-1.0) ** slot)
    steps = -2.5 * (2.3 + 2.8 * (slot // 2)) + np.zeros(used.shape)
    peaked = Staircase(weights, steps, np.zeros(len(used)), np.log(0.7))
    split = Staircase(weights, np.where(slot == 0, 0, steps), -weights[:, 0] / 2, np.log(0.6))
    fits = [_optimize(start, data, learn_sigma=learn_sigma) for start in (peaked, split)]
    first, second = (losses_and_gradient(fit, *data)[0] for fit in fits)
    choice, source = (second < first - 1e-3).astype(int), np.arange(len(used))
    weights, steps, bias, log_sigma = (np.array(pair) for pair in zip(*fits, strict=True))
    best = Staircase(
        weights[choice, source],
        steps[choice, source],
        bias[choice, source],
        log_sigma[choice].mean(),
    )
    return _optimize(best, data, learn_sigma=learn_sigma)
