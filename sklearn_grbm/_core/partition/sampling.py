"""Hidden states drawn from a model that is too large to enumerate."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from ..._backends import Array, serial_blas
from ..clustering import k_means, nearest_center
from ..samplers.jumps import N_PROPOSAL_ROWS, Jumps
from ..seeds import Stream
from ..weighted import WeightedStates, pooled, systematic_sample
from .annealing import Annealer
from .stratified import N_SCOUTING_BETAS, run_plan, scout

SAMPLING_BUDGET = 4e11
"""For the chains of one call, in the units of ``Annealer.cost``: about 15 seconds."""

_MIN_CHAINS = 128  # Resampling needs many chains to choose from, even for one state.
_MIN_CUT_BETAS = 1000  # A shorter schedule would bias a large model's shares.
_CHAINS_PER_STATE = 2  # About half of the chains are effective ones.
_PILOT_SHARE = 4  # The pilot has fewer chains and temperatures than the last run, by this factor.
_N_MIXING_STEPS = 50  # Gibbs steps that separate the copies which resampling makes.
_STATES_PER_BLOCK = 1024  # Bounds the memory of those steps.
# If a fifth of the jumps are accepted, 3% of the chains take none of 16.
_MIXING_SHARE, _N_JUMPS = 0.2, 16
_MAX_JUMPING_CHAINS = 512  # They give a mode that lies far from the data its share to about 0.03.

# The states that conditionals start from: a second or two of annealing, and then several states
# from each chain, so that some state lies near any row's evidence.
_PRIOR_COST, _PRIOR_STEPS_RANGE, _N_PRIOR_SEARCH_BATCHES = 3e10, (5e4, 1e6), 2
_PRIOR_COST_PER_ROW, _N_PRIOR_STATES_RANGE = 2**24, (1024, 8192)
_N_STEPS_BETWEEN_STATES = 4  # Enough to redraw the units that do not define a mode.
_N_ORDERED_MODES = 8  # Half as many as the fewest chains that a row gets.
_MAX_COVERING_CHAINS = 2048  # Effort past this goes into a longer schedule.


def _proposals(annealer: Annealer, rng: np.random.Generator) -> Array:
    """Return the hidden probabilities of rows like the data's, for ``Jumps``."""
    rbm, states = annealer.rbm, rng.choice(annealer.summary.hidden_states, N_PROPOSAL_ROWS)
    rows = rbm.visible.draw(rbm.visible_mean(1.0 * states), rng)
    return annealer.backend.from_numpy(expit(rbm.hidden_logits(rows)))


def _jumps_mix(annealer: Annealer) -> bool:
    """Return whether chains accept so many jumps that they soon forget where they started."""
    rng = np.random.default_rng([annealer.seed, Stream.JUMPS])
    chains = annealer.burn_in(annealer.summary.hidden_states[:_MIN_CHAINS], _N_MIXING_STEPS, rng)
    return Jumps(chains.model, chains.hidden).jump(_proposals(annealer, rng), rng) >= _MIXING_SHARE


def _in_blocks(states: np.ndarray) -> list[np.ndarray]:
    return np.split(states, range(_STATES_PER_BLOCK, len(states), _STATES_PER_BLOCK))


def _separated(annealer: Annealer, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Run a chain from each state, to separate the copies that resampling has made."""
    ends = (annealer.burn_in(block, _N_MIXING_STEPS, rng).hidden for block in _in_blocks(states))
    return np.vstack([annealer.backend.to_numpy(hidden) > 0 for hidden in ends])


def jumped_states(annealer: Annealer, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The same with chains that also jump, and so give the data's modes their weights."""
    blocks = _in_blocks(states)
    for index in range(len(blocks)):
        for _ in range(_N_JUMPS):
            chains = annealer.burn_in(blocks[index], _N_MIXING_STEPS // _N_JUMPS, rng)
            Jumps(chains.model, chains.hidden).jump(_proposals(annealer, rng), rng)
            blocks[index] = annealer.backend.to_numpy(chains.hidden) > 0
    return np.vstack(blocks)


def annealed_states(
    annealer: Annealer, n_betas: int, n_states: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw states (n_states, n_hidden) by resampling annealed chains by their weights.

    Where jumps succeed, they give the data's modes their shares, so that a few chains are enough.
    """
    n_chains, mix = _CHAINS_PER_STATE * n_states, _separated
    if n_chains > _MAX_JUMPING_CHAINS and _jumps_mix(annealer):
        n_chains, mix = _MAX_JUMPING_CHAINS, jumped_states
    # Past the budget, the schedule is cut as well as the chains, down to a point.
    affordable_share = min(SAMPLING_BUDGET / annealer.cost(n_chains, n_betas), 1)
    n_betas = max(int(n_betas * np.sqrt(affordable_share)), min(n_betas, _MIN_CUT_BETAS))
    n_chains = max(min(n_chains, int(SAMPLING_BUDGET / annealer.cost(1, n_betas))), _MIN_CHAINS)
    with serial_blas():
        run = scout(annealer)  # With the model's own seed, it finds the modes that log Z counts.
        annealer = replace(annealer, seed=int(rng.integers(2**31)))
        pilot = run.next_plan(max(n_betas // _PILOT_SHARE, N_SCOUTING_BETAS))
        run = run_plan(annealer, pilot, max(n_chains // _PILOT_SHARE, _MIN_CHAINS))
        chains = run_plan(annealer, run.next_plan(n_betas), n_chains).states()
    chosen = systematic_sample(chains.weights, n_states, rng.random())
    return mix(annealer, chains.hidden[rng.permutation(chosen)], rng)


def covering_states(annealer: Annealer, n_steps: float, max_search_batches: int) -> WeightedStates:
    """Return a weighted sample that also has states in the clusters with almost no mass.

    So it can be reweighted toward another distribution. Its chains take ``n_steps`` in all.
    """
    n_chains = int(np.clip(np.sqrt(n_steps), _MIN_CHAINS, _MAX_COVERING_CHAINS))
    n_betas = max(int(n_steps / n_chains), N_SCOUTING_BETAS)
    with serial_blas():
        plan = scout(annealer, max_search_batches=max_search_batches).next_plan(n_betas)
        return run_plan(annealer, plan.covering(), n_chains).states()


def prior_states(annealer: Annealer) -> WeightedStates:
    """Return a large ``covering_states``, for conditionals to reweight.

    The states of a mode lie together, so that a few systematic draws give each mode its share.
    """
    n_steps = np.clip(_PRIOR_COST / annealer.cost(1, 1), *_PRIOR_STEPS_RANGE)
    samples = [covering_states(annealer, n_steps, _N_PRIOR_SEARCH_BATCHES)]
    rng = np.random.default_rng([annealer.seed, Stream.PRIOR_STATES])
    n_weights = max(annealer.rbm.weights.size, 1)  # Constant data leave no visible units.
    n_states = np.clip(_PRIOR_COST_PER_ROW / n_weights, *_N_PRIOR_STATES_RANGE)
    while len(samples) * len(samples[0].hidden) < n_states:
        chains = annealer.burn_in(samples[-1].hidden, _N_STEPS_BETWEEN_STATES, rng)
        samples.append(samples[0]._replace(hidden=annealer.backend.to_numpy(chains.hidden) > 0))
    prior = pooled(samples, np.ones(len(samples)))
    order = np.argsort(nearest_center(prior.hidden, k_means(prior.hidden, _N_ORDERED_MODES, rng)))
    return WeightedStates(prior.hidden[order], prior.log_weights[order])
