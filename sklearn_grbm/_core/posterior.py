"""The mean of the visible units given noisy or partial evidence about them.

Given such evidence an RBM is again an RBM, with biases of its own for each row. Small ones are
enumerated. Larger ones average over chains that start from the evidence.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import expit, logit, softmax

from .._backends import Array, Backend
from .bernoulli import BinaryRBM
from .chains import CollapsedChains
from .enumeration import all_states
from .frame import VARIANCE_FLOOR, Frame
from .gaussian import GaussianRBM
from .model import Biases, Parameters

_MOST_LISTED_BITS = 12
_BURN_IN, _N_KEPT = 30, 70
_CERTAIN = 1e4  # The log-odds of a bit that is known.


def _chains_per_row(parameters: Parameters) -> int:
    return int(np.clip(2**17 // max(parameters.weights.size, 1), 4, 64))


def _average(
    backend: Backend, step: Callable[[], Array], shape: tuple[int, ...], n_chains: int
) -> np.ndarray:
    """Average what ``step`` returns over its calls after burn-in, and over each row's chains."""
    total = backend.zeros(shape[0] * n_chains, shape[1])
    for _ in range(_BURN_IN):
        step()
    for _ in range(_N_KEPT):
        total += step()
    sums = backend.to_numpy(total).reshape(shape[0], n_chains, shape[1])
    return sums.mean(axis=1, dtype=float) / _N_KEPT


def binary_posterior_mean(
    backend: Backend, parameters: Parameters, belief: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """``belief`` is each bit's chance of being 1, going by the evidence alone."""
    weights, _, hidden_bias, _ = parameters
    biases = parameters.visible_bias + np.clip(logit(belief), -_CERTAIN, _CERTAIN)
    if len(weights) <= min(_MOST_LISTED_BITS, len(hidden_bias)):
        states = all_states(len(weights))
        summed = np.logaddexp(0, states @ weights + hidden_bias).sum(axis=1)
        return np.array([softmax(summed + states @ bias) @ states for bias in biases])
    if len(hidden_bias) <= _MOST_LISTED_BITS:
        states = all_states(len(hidden_bias))
        field, own, means = states @ weights.T, states @ hidden_bias, []
        for bias in biases:
            logits = field + bias
            means.append(softmax(own + np.logaddexp(0, logits).sum(axis=1)) @ expit(logits))
        return np.array(means)

    model, n_chains = BinaryRBM(backend, parameters), _chains_per_row(parameters)
    row_bias = backend.from_numpy(np.repeat(biases, n_chains, axis=0))
    visible = backend.from_numpy(np.repeat(belief, n_chains, axis=0))
    hidden = backend.zeros(len(visible), model.n_hidden)
    random, no_bias = backend.random_stream(int(rng.integers(2**63))), backend.zeros(len(weights))

    def step() -> Array:
        model.draw_visible(visible, random)
        model.hidden_probability(visible, hidden)
        backend.draw_bits(hidden, hidden, random)
        model.visible_field_of_bits(hidden, visible)
        visible[...] += row_bias
        model.visible_mean(visible, no_bias)
        return visible

    # float32 would blur the bits that the evidence settles.
    return np.where(belief % 1 == 0, belief, _average(backend, step, belief.shape, n_chains))


def _hidden_mean(
    backend: Backend, weights: np.ndarray, linear: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """E[h] where ``log p(h) = linear[n].h + |weights.h|**2 / 2``, for each row n."""
    n_visible, n_hidden = weights.shape
    if n_hidden <= _MOST_LISTED_BITS:
        states = all_states(n_hidden)
        quadratic = ((states @ (weights.T @ weights)) * states).sum(axis=1) / 2
        return softmax(linear @ states.T + quadratic, axis=1) @ states
    nothing = np.zeros(n_visible)
    parameters = Parameters(weights, nothing, np.zeros(n_hidden), nothing)
    n_chains, random = _chains_per_row(parameters), backend.random_stream(int(rng.integers(2**63)))
    offset = backend.from_numpy(np.repeat(linear, n_chains, axis=0))
    base = Biases(backend.zeros(n_visible), backend.zeros(n_hidden))
    chains = CollapsedChains(GaussianRBM(backend, parameters), base, backend.zeros(*offset.shape))
    chains.refresh()
    chains.field += offset
    beta = backend.zeros(len(offset)) + 1

    def step() -> Array:
        chains.move(beta, random)
        return chains.probability()

    return _average(backend, step, linear.shape, n_chains)


class GaussianPosterior:
    """Works on standardised columns s, where the energy is ``s.P.s / 2 - s.(eta + C.h) - c.h``.

    P is kept as a vector if it is diagonal, so that wide data needs no square matrix.
    """

    def __init__(
        self, backend: Backend, parameters: Parameters, frame: Frame, rng: np.random.Generator
    ) -> None:
        self.backend, self.frame, self.rng = backend, frame, rng
        inverse = np.exp(-parameters.log_sigma)
        filters = np.vstack([parameters.visible_bias, parameters.weights.T]) * inverse
        filters = frame.filters_backward(filters) * frame.scale
        self.eta, self.C, self.c = filters[0], filters[1:].T, parameters.hidden_bias
        if frame.whitening is None:
            self.P = np.full(len(frame.mean), 1 / VARIANCE_FLOOR)
            self.P[frame.columns] = inverse**2
        else:
            self.P = frame.whitening.T * inverse**2 @ frame.whitening
            if len(frame.columns) < len(frame.mean):
                self.P += (np.eye(len(self.P)) - frame.mixing @ frame.whitening) / VARIANCE_FLOOR

    def mean(self, rows: np.ndarray, deviation: np.ndarray) -> np.ndarray:
        """E[x | rows], for noise of this deviation in each column: 0 if exact, inf if missing."""
        frame, free = self.frame, deviation > 1e-100 * self.frame.scale
        seen = np.where(np.isinf(deviation), 0, (rows - frame.mean) / frame.scale)
        precision = (frame.scale[free] / deviation[free]) ** 2
        pull = self.eta[free] + seen[:, free] * precision
        if self.P.ndim == 1:
            root = np.sqrt(self.P[free] + precision)
            weights, bias = self.C[free] / root[:, None], pull / root
        else:
            root = np.linalg.cholesky(self.P[np.ix_(free, free)] + np.diag(precision))
            pull -= seen[:, ~free] @ self.P[np.ix_(~free, free)]
            weights = np.linalg.solve(root, self.C[free])
            bias = np.linalg.solve(root, pull.T).T
        linear = self.c + seen[:, ~free] @ self.C[~free] + bias @ weights
        white = bias + _hidden_mean(self.backend, weights, linear, self.rng) @ weights.T
        standard = white / root if self.P.ndim == 1 else np.linalg.solve(root.T, white.T).T
        result = rows.copy()
        result[:, free] = standard * frame.scale[free] + frame.mean[free]
        return result

    def fill(self, rows: np.ndarray) -> np.ndarray:
        """Replace NaN by the posterior mean; rows with the same gaps share their work."""
        filled = rows.copy()
        patterns, group = np.unique(np.isnan(rows), axis=0, return_inverse=True)
        for number, gaps in enumerate(patterns):
            members = group.ravel() == number
            filled[members] = self.mean(rows[members], np.where(gaps, np.inf, 0))
        return filled
