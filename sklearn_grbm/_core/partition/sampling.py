"""Hidden states drawn from a model that is too large to enumerate."""

from dataclasses import replace

import numpy as np

from .annealing import Annealer
from .log_z import AIS_BUDGET

_MIN_CHAINS = 128  # Resampling needs many chains to choose from, even for one state.
_CHAIN_OVERHEAD = 1e4  # What a step costs for each chain besides its products, in multiplications.
_N_MIXING_STEPS = 50  # Gibbs steps that separate the copies which resampling makes.
_STATES_PER_BLOCK = 1024  # Bounds the memory of those steps.


def annealed_states(
    annealer: Annealer, betas: np.ndarray, n_states: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw states (n_states, n_hidden) by resampling forward AIS chains by their weights."""
    n_affordable = int(AIS_BUDGET / (len(betas) * (annealer.rbm.weights.size + _CHAIN_OVERHEAD)))
    n_chains = max(min(n_states, n_affordable), _MIN_CHAINS)
    annealer = replace(annealer, n_chains=n_chains, seed=int(rng.integers(2**31)))
    (run,) = annealer.run(betas, "ais")
    states = run.hidden[rng.choice(n_chains, n_states, p=run.weights)]
    for start in range(0, n_states, _STATES_PER_BLOCK):
        block = states[start : start + _STATES_PER_BLOCK]
        block[...] = annealer.backend.to_numpy(annealer.burn_in(block, _N_MIXING_STEPS, rng).hidden)
    return states
