"""Hidden states of a model that is too large to enumerate."""

from dataclasses import replace

import numpy as np

from .annealing import Annealer

_LEAST_CHAINS = 128
_BUDGET = 1e12  # Multiplications, as for one long run of AIS.
_SETTLING_STEPS = 50
_STATES_PER_BLOCK = 1024


def annealed_states(
    annealer: Annealer, betas: np.ndarray, n_states: int, rng: np.random.Generator
) -> np.ndarray:
    """Anneal a chain for each state, within a budget; resample by weight; then part the copies."""
    affordable = int(_BUDGET / (len(betas) * (annealer.parameters.weights.size + 1e4)))
    n_chains = max(min(n_states, affordable), _LEAST_CHAINS)
    annealer = replace(annealer, n_chains=n_chains, seed=int(rng.integers(2**31)))
    (run,) = annealer.run(betas, ("ais",))
    states = run.hidden[rng.choice(n_chains, n_states, p=run.shares)]
    for start in range(0, n_states, _STATES_PER_BLOCK):
        block = states[start : start + _STATES_PER_BLOCK]
        block[...] = annealer.backend.to_numpy(annealer.settle(block, _SETTLING_STEPS, rng).hidden)
    return states
