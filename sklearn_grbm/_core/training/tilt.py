"""Correcting the masses of a model's modes by a small change of its hidden bias.

Adding a *tilt* t to the hidden bias multiplies p(h) by exp(t.h). Two modes differ in many hidden
units, so a small tilt moves much mass between them and hardly changes either. A weighted sample of
the model tells what any tilt does to log Z, so the likeliest tilt is a small convex problem.
"""

import numpy as np
from scipy.linalg import eigh
from scipy.optimize import minimize
from scipy.special import expit, logsumexp, softmax

from ..weighted import WeightedStates

MAX_TILTED_UNITS = 4096
"""With more hidden units, their covariance matrix costs too much to decompose."""

# A step's penalty is its variance over the data, times a strength. The leading principal
# directions, in which clusters differ, are nearly free. The others would fit the sample's noise.
_N_FREE_DIRECTIONS, _FREE_STRENGTH, _OTHER_STRENGTH = 8, 0.02, 30.0
# But only those can cut down a single heavy mode. Their strength then follows the units per state.
_MIN_STRENGTH, _STRENGTH_PER_UNIT = 1.0, 3.0
_MIN_VARIANCE = 0.01  # Of a hidden unit, so that one which the data never use is not free.


class TiltProblem:
    """The likelihood of rows with the hidden ``logits`` (n_rows, n_hidden), given a tilt."""

    def __init__(self, logits: np.ndarray) -> None:
        self._logits, probability = logits, expit(logits)
        noise = np.maximum((probability * (1 - probability)).mean(axis=0), _MIN_VARIANCE)
        self._covariance = np.cov(probability.T, bias=True) + np.diag(noise)  # Of the data's h.
        variances, directions = eigh(self._covariance)
        self._whitener = (directions / np.sqrt(variances))[:, ::-1]

    def data_term(self, tilt: np.ndarray) -> float:
        """Return the rows' mean of ``log p(x) + log Z``, up to a constant."""
        return float(np.logaddexp(0, self._logits + tilt).sum(axis=1).mean())

    def size(self, tilt: np.ndarray) -> float:
        """Return the standard deviation of t.h over the data, in nats."""
        return float(np.sqrt(tilt @ self._covariance @ tilt))

    def improved(
        self, tilt: np.ndarray, states: WeightedStates, cut_heavy_modes: bool
    ) -> np.ndarray:
        """Take one step of EM from ``tilt``, given a sample of the model without a tilt."""
        offsets = (states.hidden - expit(self._logits + tilt).mean(axis=0)) @ self._whitener
        log_weights = states.tilted(tilt).log_weights
        log_weights -= logsumexp(log_weights)
        weak = max(_STRENGTH_PER_UNIT * len(tilt) / len(offsets), _MIN_STRENGTH)
        strength = np.full(len(tilt), weak if cut_heavy_modes else _OTHER_STRENGTH)
        strength[:_N_FREE_DIRECTIONS] = _FREE_STRENGTH

        def loss(step: np.ndarray) -> tuple[float, np.ndarray]:
            tilted, pull = log_weights + offsets @ step, strength * step
            return logsumexp(tilted) + pull @ step / 2, softmax(tilted) @ offsets + pull

        return tilt + self._whitener @ minimize(loss, 0 * tilt, jac=True, method="L-BFGS-B").x
