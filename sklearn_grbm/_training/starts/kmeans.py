"""``init="kmeans"``: a hidden state for each of a few tight clusters that lie far apart.

From random weights, the first hidden units to learn split such clusters into two groups, and the
others copy them. A model with few units then never finds the rest.
"""

import numpy as np
from scipy.special import logsumexp

from ..._data.clusters import N_MODES, far_clusters, membership
from ..._inference.exact import all_states
from ..._inference.particles import fit_tilt
from ..._model.gaussian import SIGMA_FLOOR
from ..._model.rbm import RBM
from .simple import SPARSE_ACTIVITY

_N_CODINGS = 150  # Random ways to give the clusters hidden states, of which the best is kept.


def kmeans_start(start: RBM, rows: np.ndarray, rng: np.random.Generator) -> RBM:
    """Give each cluster a state of the first hidden units. The others keep small random weights."""
    layer, members = start.visible, far_clusters(rows, are_bits=start.visible.is_binary)
    members = membership(rows, N_MODES, rng) if members is None else members
    counts, n_used = members.sum(axis=1), min(len(members), start.n_hidden)
    # Half a row at the data's mean in each cluster keeps a bit's log-odds moderate.
    means = (members @ rows + rows.mean(axis=0) / 2) / (counts[:, None] + 0.5)
    targets, states = means if layer.n_normal else layer.bias_for_mean(means), all_states(n_used)

    def model_for(codes: np.ndarray) -> tuple[float, RBM]:
        """Return the mean log-likelihood and the model, given each cluster's hidden state."""
        design = np.c_[codes - codes.mean(axis=0), np.ones(len(codes))]
        solution, units = np.linalg.lstsq(design, targets, rcond=None)[0], layer
        if layer.n_normal:
            residuals = rows - members.T @ design @ solution
            sigma = np.maximum(residuals.std(axis=0), SIGMA_FLOOR)
            solution, units = solution / sigma, layer.with_gaussian(log_sigma=np.log(sigma))
        weights, mean_state = solution[:-1].T, units.encode(rows).mean(axis=0)
        units = units.with_bias(solution[-1] - weights @ codes.mean(axis=0))
        rbm = RBM(units, weights, -mean_state @ weights)
        log_marginal = rbm.log_hidden_marginal(states)
        tilt = fit_tilt(log_marginal, states - (counts @ codes + 0.5) / (len(rows) + 1), 0.0)
        rbm = rbm.tilted(tilt)
        return -rbm.free_energy(rows).mean() - logsumexp(log_marginal + states @ tilt), rbm

    repeats = len(counts) > len(states)
    draws = {tuple(rng.choice(len(states), len(counts), repeats)) for _ in range(_N_CODINGS)}
    codings = [np.eye(len(counts), n_used), *(states[list(draw)] for draw in sorted(draws))]
    _, best = max(map(model_for, codings), key=lambda scored: scored[0])
    spare = start.weights[:, n_used:] * SPARSE_ACTIVITY  # Larger ones would upset the masses.
    hidden_bias = np.append(best.hidden_bias, -best.visible.encode(rows).mean(axis=0) @ spare)
    return RBM(best.visible, np.hstack([best.weights, spare]), hidden_bias)
