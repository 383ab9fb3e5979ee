"""Base distributions that start chains inside each of a model's modes."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ..clustering import k_means, membership, nearest_center
from ..samplers.chains import BaseDistribution
from ..seeds import Stream
from .annealing import Annealer, base_with_means
from .modes import heaviest_optima

_MAX_CLUSTERS = 128  # Each then has 8 of the summary's states, on average.
_MAX_OPTIMA = 32
_MAX_SIZE = 2**23  # Numbers in the means of the clustered states: 64 MB. Wide models use fewer.
_PRIOR_COUNT = 0.25  # Rows at the data's mean that join each cluster, to widen a small one.
_OPTIMUM_COUNT = 8  # An optimum counts as a cluster of this many rows.


class Strata(NamedTuple):
    """The first is *global*, for all the data. The *local* ones are clusters and heavy optima."""

    base: BaseDistribution
    """With a row of biases for each stratum."""
    share: np.ndarray
    """Each local stratum's share (n_strata - 1,) of the data, with a little for each optimum."""
    lower_bound: float
    """The mean-field bound on log Z, which the search for optima gives."""


def find_strata(annealer: Annealer, max_search_batches: int) -> Strata:
    """Find about as many strata as ``annealer`` has chains, up to a limit."""
    rbm, summary = annealer.rbm, annealer.summary
    n_clusters = min(annealer.n_chains, _MAX_CLUSTERS)
    optima = heaviest_optima(annealer, min(_MAX_OPTIMA, n_clusters // 2), max_search_batches)
    at_optima = optima.hidden_mean

    n_states = max(_MAX_SIZE // max(rbm.weights.shape), _MAX_CLUSTERS)
    # A mean-field round trip takes most of the noise out of the drawn states.
    visible = rbm.visible_mean(summary.hidden_states[:n_states].astype(np.float64))
    hidden = expit(rbm.hidden_logits(visible))
    centers = k_means(hidden, n_clusters, np.random.default_rng([annealer.seed, Stream.CLUSTERS]))
    members = membership(nearest_center(hidden, centers))
    counts = np.append(members.sum(axis=1), np.full(len(at_optima), _OPTIMUM_COUNT))

    def means(of_states: np.ndarray, of_optima: np.ndarray, overall: np.ndarray) -> np.ndarray:
        sums = np.vstack([members @ of_states, _OPTIMUM_COUNT * of_optima])
        widened = (sums + _PRIOR_COUNT * overall) / (counts[:, None] + _PRIOR_COUNT)
        return np.vstack([overall, widened])

    visible_means = means(visible, rbm.visible_mean(at_optima), summary.visible_mean)
    hidden_means = means(hidden, at_optima, summary.hidden_mean)
    base = base_with_means(rbm, visible_means, hidden_means)
    return Strata(base, counts / counts.sum(), float(optima.bounds[0]))
