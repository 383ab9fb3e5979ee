"""log Z and samples by enumeration, and what that costs."""

import numpy as np
from scipy.special import expit

from ..rbm import RBM, Units
from ..weighted import WeightedStates

CHEAP_ENUMERATION = 2**30
"""The ``enumeration_cost`` up to which "auto" enumerates: under a second."""

MAX_ENUMERATION = 2**38
"""The cost past which enumeration is refused: a minute or two."""


def enumeration_cost(units: Units, n_hidden: int) -> int:
    """Return the time to sum over all states. The unit is about a third of a nanosecond."""
    return 2 ** units.n_enumerated(n_hidden) * units.cost_per_state(n_hidden)


def exact_states(rbm: RBM, n_states: int, rng: np.random.Generator) -> WeightedStates:
    """Draw independent hidden states, with equal weights that sum to Z.

    Hidden units without weights are a factor of their own, and cost nothing.
    """
    used = rbm.weights.any(axis=0)
    connected = RBM(rbm.visible, rbm.weights[:, used], rbm.hidden_bias[used])
    enumeration = rbm.visible.enumeration(connected)
    listed, log_z = enumeration.draw(n_states, rng)
    log_z += np.logaddexp(0, rbm.hidden_bias[~used]).sum()
    logits = rbm.hidden_bias if enumeration.is_hidden else rbm.hidden_logits(listed)
    hidden = rng.random((n_states, rbm.n_hidden)) < expit(logits)
    if enumeration.is_hidden:
        hidden[:, used] = listed
    return WeightedStates(hidden, np.full(n_states, log_z - np.log(n_states)))
