"""Where the training of a Gaussian model starts, in whitened coordinates."""

import warnings

import numpy as np
from sklearn.decomposition import FastICA
from sklearn.exceptions import ConvergenceWarning

from ._core.frame import Moments, whitening_frame
from ._core.model import Parameters
from ._core.rows import Rows
from ._core.trainer import State, initial_state


def _with_scaling(weights: np.ndarray, log_tau: np.ndarray | float, sigma: float) -> Parameters:
    """Set the hidden bias by Eq. 37 of Melchior et al."""
    zeros = np.zeros(len(weights))
    return Parameters(weights, zeros, log_tau - (weights**2).sum(axis=0) / 2, zeros + np.log(sigma))


def small_normal(shape: tuple[int, int], rng: np.random.Generator) -> Parameters:
    zeros = np.zeros(shape[0])
    return Parameters(rng.normal(0, 0.01, shape), zeros, np.zeros(shape[1]), zeros)


def melchior(shape: tuple[int, int], tau: float, rng: np.random.Generator) -> Parameters:
    bound = np.sqrt(6 / sum(shape))
    return _with_scaling(rng.uniform(-bound, bound, shape), np.log(tau), 1.0)


def from_ica(
    start: Parameters, rows: Rows, rng: np.random.Generator, *, only_if_helpful: bool, fixed: bool
) -> Parameters:
    n_visible, n_hidden = start.weights.shape
    if only_if_helpful and (n_hidden < 2 * n_visible or len(rows) < 40 * n_visible):
        return start
    sample = rows.sample(50000, rng).read(slice(None)).astype(np.float64)
    moments = Moments.empty(n_visible, full=True).extended([sample])
    frame = whitening_frame(moments, "zca")
    white = frame.forward(sample).astype(np.float32)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        ica = FastICA(whiten=False, random_state=int(rng.integers(2**31))).fit(white)
    directions = (frame.backward(ica.components_) - frame.mean).T
    weights = start.weights.copy()
    log_tau = np.full(n_hidden, -4.0)
    n = min(n_hidden, 2 * n_visible)
    weights[:, :n] = np.hstack([3 * directions, -3 * directions])[:, :n]
    log_tau[:n] = -2.7
    return _with_scaling(weights, log_tau, 0.7)


def carried_over(state: State, before: np.ndarray, after: np.ndarray) -> State:
    """Follow a stream whose set of varying columns has changed; new ones start unconnected."""
    old = Parameters(*state["parameters"])
    _, sources, targets = np.intersect1d(before, after, return_indices=True)

    def moved(values: np.ndarray) -> np.ndarray:
        result = np.zeros((len(after), *values.shape[1:]))
        result[targets] = values[sources]
        return result

    new = Parameters(
        moved(old.weights), moved(old.visible_bias), old.hidden_bias, moved(old.log_sigma)
    )
    return {
        **initial_state(new, state["seed"]),
        "n_updates": state["n_updates"],
        "random": state["random"],
    }
