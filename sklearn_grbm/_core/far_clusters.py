"""Finding a few tight clusters that lie far apart, and a model that starts on them.

From random weights, the first hidden units to learn split such clusters into two groups, and the
others copy them. A model with few units then never finds the rest.
"""

from dataclasses import replace
from itertools import combinations, product

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

from .clustering import k_means, membership, nearest_center
from .data.moments import Moments
from .data.whitening import fit_whitening
from .enumeration import all_states
from .rbm import RBM

N_CLUSTERED_ROWS = 1000
"""Enough rows to find and measure a few clusters."""

_MAX_CLUSTERS, _MIN_CLUSTER_ROWS, _GREEDS = 8, 10, (10, 1)
# The distance between two centers, in deviations along the line that joins them. The two halves of
# a Gaussian are 2.6 apart, and those of a uniform distribution 3.5.
_MIN_SEPARATION = 7
_MIN_ROWS_PER_COLUMN = 0.5  # With fewer, any split of the rows looks separated.
_PRIOR_COUNT = 0.1  # Rows at the data's mean in each cluster, to keep a bit's log-odds moderate.
_TINY_STD = 1e-6  # Keeps the log of a deviation finite.
_N_CODINGS = 150  # Random ways to give the clusters hidden states, of which the best is kept.
_SPARE_SCALE = 0.01  # On the other units' weights, which would upset the clusters' masses.


def _are_far_apart(rows: np.ndarray, members: np.ndarray, resolution: float) -> bool:
    clusters = [rows[member > 0] for member in members]
    if len(clusters) < 2 or min(map(len, clusters)) < _MIN_CLUSTER_ROWS:
        return False
    for first, second in combinations(clusters, 2):
        line = first.mean(axis=0) - second.mean(axis=0)
        variance = (np.var(first @ line) + np.var(second @ line)) / (2 * line @ line)
        if line @ line < _MIN_SEPARATION**2 * max(variance, resolution**2):
            return False
    return True


def can_show_clusters(n_rows: int, n_columns: int) -> bool:
    return n_rows >= _MIN_ROWS_PER_COLUMN * n_columns > 0


def far_clusters(rows: np.ndarray, resolution: float) -> np.ndarray | None:
    """Return the ``membership`` of the finest split of rows into far clusters, if there is one.

    No cluster counts as narrower than ``resolution``, so that a single bit does not make two.
    """
    rng = np.random.default_rng(0)
    if can_show_clusters(*rows.shape):
        for n_clusters, greed in product(range(_MAX_CLUSTERS, 1, -1), _GREEDS):
            members = membership(nearest_center(rows, k_means(rows, n_clusters, rng, greed)))
            if _are_far_apart(rows, members, resolution):
                return members.astype(np.float64)
    return None


def within_clusters(rows: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Return each row less the mean of its cluster."""
    return rows - members.T @ (members @ rows / members.sum(axis=1, keepdims=True))


def zca_skews_clusters(rows: np.ndarray) -> bool:
    """Return whether rows have far clusters that one sigma a column fits worse after ZCA.

    ZCA squeezes the directions in which the clusters lie apart, and so tilts clusters that were
    round. Gaussian units cannot model that, as they are independent within a cluster.
    """
    rows = rows[:: max(len(rows) // N_CLUSTERED_ROWS, 1)]
    moments = Moments.of([rows], rows.shape[1], full=True)
    maps = fit_whitening(moments, "standardize"), fit_whitening(moments, "zca")
    members = None if maps[0].n_empty != maps[1].n_empty else far_clusters(maps[0].forward(rows), 0)
    if members is None:
        return False
    entropies = [
        np.log(within_clusters(each.forward(rows), members).std(axis=0) + _TINY_STD).sum()
        + each.log_volume()
        for each in maps
    ]
    return bool(entropies[0] < entropies[1])


def _with_mean(rbm: RBM, hidden_mean: np.ndarray) -> tuple[RBM, float]:
    """Return the model with the hidden bias that gives this mean, and its log Z."""
    states = all_states(rbm.n_hidden)
    log_marginal, offsets = rbm.log_hidden_marginal(states), states - hidden_mean

    def loss(tilt: np.ndarray) -> tuple[float, np.ndarray]:
        tilted = log_marginal + offsets @ tilt
        return logsumexp(tilted), softmax(tilted) @ offsets

    tilt = minimize(loss, np.zeros(rbm.n_hidden), jac=True, method="L-BFGS-B").x
    return rbm.tilted(tilt), float(logsumexp(log_marginal + states @ tilt))


def cluster_init(
    start: RBM, rows: np.ndarray, members: np.ndarray, rng: np.random.Generator
) -> RBM:
    """Give each cluster a state of the first hidden units. The others keep ``start``'s weights."""
    counts = members.sum(axis=1)
    means = (members @ rows + _PRIOR_COUNT * rows.mean(axis=0)) / (counts[:, None] + _PRIOR_COUNT)
    units, activations = start.visible.for_clusters(
        means, within_clusters(rows, members).std(axis=0)
    )
    n_clusters, n_used = len(counts), min(len(counts), start.n_hidden)
    states = all_states(n_used)

    def model_for(codes: np.ndarray) -> tuple[float, RBM]:
        """Return the mean log-likelihood and the model, given each cluster's hidden state."""
        code_mean, activation_mean = codes.mean(axis=0), activations.mean(axis=0)
        weights = np.linalg.lstsq(codes - code_mean, activations - activation_mean, rcond=None)[0]
        visible = replace(units, bias=activation_mean - code_mean @ weights)
        rbm = RBM(visible, weights.T, -(units.encode(rows).mean(axis=0) @ weights.T))
        rbm, log_z = _with_mean(rbm, (counts @ codes + 0.5) / (len(rows) + 1))
        return -rbm.free_energy(rows).mean() - log_z, rbm

    draws = (
        rng.choice(len(states), n_clusters, replace=n_clusters > len(states))
        for _ in range(_N_CODINGS)
    )
    codings = [
        np.eye(n_clusters, n_used),
        *(states[list(draw)] for draw in sorted({tuple(d) for d in draws})),
    ]
    _, best = max(map(model_for, codings), key=lambda candidate: candidate[0])
    spare = start.weights[:, n_used:] * _SPARE_SCALE
    spare_bias = -(units.encode(rows).mean(axis=0) @ spare)
    return RBM(
        best.visible, np.hstack([best.weights, spare]), np.append(best.hidden_bias, spare_bias)
    )
