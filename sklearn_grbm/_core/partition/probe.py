"""A quick test of whether a model's chains mix, by short chains that start at the data."""

from typing import NamedTuple

import numpy as np

from .annealing import Annealer

N_PROBE_CHAINS = 128
"""The summary's states that a probe uses."""

_N_STEPS = 64  # With those chains, as much work as 40 updates of training.
_STUCK_CORRELATION = 0.5  # Between a unit's first and last state: over five times its noise.
_MIN_VARIANCE = 0.1  # In a unit that is nearly always off or on, a few chains could give that.
_DRIFT = 0.3  # In a unit's mean over the chains: five times its noise.


class Probe(NamedTuple):
    are_stuck: bool
    """Whether the chains remember where they started, so that the model has separate modes."""
    have_drifted: bool
    """Whether they have moved away together, so that its mass is not where the data are."""


def probe_chains(annealer: Annealer) -> Probe:
    first = 1.0 * annealer.summary.hidden_states[:N_PROBE_CHAINS]
    chains = annealer.burn_in(first, _N_STEPS, np.random.default_rng(annealer.seed))
    last = annealer.backend.to_numpy(chains.hidden)
    covariance = (first * last).mean(axis=0) - first.mean(axis=0) * last.mean(axis=0)
    variance = np.maximum((first.var(axis=0) + last.var(axis=0)) / 2, _MIN_VARIANCE)
    are_stuck = (covariance > _STUCK_CORRELATION * variance).any()
    return Probe(bool(are_stuck), bool(np.abs((last - first).mean(axis=0)).max() > _DRIFT))
