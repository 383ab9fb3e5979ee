"""AIS as the papers run it: from one base distribution, and checked by a reverse run.

It misses modes that lie behind a phase transition, so ``score`` anneals from many bases instead.
"""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray
from scipy.special import logsumexp

from .annealer import (
    CHAINS_PER_BLOCK,
    MAX_N_BETAS,
    RELATIVE_ROUNDING,
    AnnealedChains,
    Annealer,
    refined_schedule,
)
from .exact import enumeration, enumeration_cost
from .modes import mean_field_bound
from .particles import N_STDERRS, LogPartition

# Costs are in multiplications.
_BUDGET = 1e12  # For the longest run in each direction: about half a minute.
_REFINEMENT_BUDGET = 2e10  # For a run that only lowers the error of an estimate not in doubt.
_STEP_OVERHEAD = 2e6  # What a step costs besides its matrix products.

_FIRST_N_BETAS, _GROWTH = 64, 4  # The shorter runs cost a third of the last.
_TARGET_STDERR = 0.025  # In nats: well below the differences that a search must resolve.
_MIN_ESS_SHARE = 0.25  # With fewer effective chains, the standard error itself is unreliable.


@dataclass(frozen=True)
class OneBaseResult:
    """The estimates from the last schedule."""

    forward: LogPartition
    reverse: LogPartition
    lower_bound: float
    """The mean-field bound on log Z."""

    @property
    def doubt(self) -> float:
        """How far either estimate may be off, in nats, going by their errors and the gaps."""
        forward, reverse = self.forward, self.reverse
        lowest, highest = sorted([forward.value, reverse.value])
        gap = max(highest, self.lower_bound) - lowest
        return max(forward.stderr, reverse.stderr, gap - self.noise)

    @property
    def noise(self) -> float:
        """The gap between the two estimates that chance can explain."""
        return N_STDERRS * float(np.hypot(self.forward.stderr, self.reverse.stderr))

    def is_consistent(self, n_chains: int) -> bool:
        forward, reverse = self.forward, self.reverse
        gap = max(abs(forward.value - reverse.value), self.lower_bound - forward.value)
        return gap <= self.noise and min(forward.ess, reverse.ess) >= _MIN_ESS_SHARE * n_chains


def _step_cost(annealer: Annealer) -> float:
    return annealer.n_chains * annealer.rbm.weights.size + _STEP_OVERHEAD


def _estimate(chains: AnnealedChains, method: str) -> LogPartition:
    """The mean weight estimates Z going forward, and its inverse in reverse."""
    n_chains = len(chains.log_weights)
    log_mean = float(logsumexp(chains.log_weights) - np.log(n_chains))
    relative = np.exp(chains.log_weights - log_mean)
    stderr = np.hypot(relative.std(ddof=1) / np.sqrt(n_chains), RELATIVE_ROUNDING * log_mean)
    value = log_mean if method == "ais" else -log_mean
    return LogPartition(value, float(stderr), float(n_chains / np.mean(relative**2)), method)


def _both_ways(annealer: Annealer, betas: ndarray, bound: float) -> tuple[OneBaseResult, ndarray]:
    """Return the two estimates, and the larger of the two runs' ``step_std``."""
    forward, reverse = annealer.forward(betas, annealer.data_base()), annealer.reverse(betas)
    estimates = _estimate(forward, "ais"), _estimate(reverse, "reverse_ais")
    return OneBaseResult(*estimates, bound), np.maximum(forward.step_std, reverse.step_std)


def one_base_log_z(annealer: Annealer, n_betas: int | None) -> OneBaseResult:
    """Run AIS both ways on an even schedule or, given None, on ever longer ones till they agree."""
    # The search for a bound costs under half of the first run.
    bound = mean_field_bound(annealer, n_starts=CHAINS_PER_BLOCK, n_steps=16)
    betas = np.linspace(0, 1, n_betas or _FIRST_N_BETAS)
    while True:
        result, step_std = _both_ways(annealer, betas, bound)
        is_consistent = result.is_consistent(annealer.n_chains)
        longer, budget = len(betas) * _GROWTH, _REFINEMENT_BUDGET if is_consistent else _BUDGET
        converged = is_consistent and result.forward.stderr <= _TARGET_STDERR
        if n_betas or converged or longer > MAX_N_BETAS or longer * _step_cost(annealer) > budget:
            return result
        betas = refined_schedule(betas, step_std, longer)


def rough_log_z(annealer: Annealer, n_betas: int) -> tuple[float, float]:
    """Return log Z and its error, at the cost of one short AIS run each way, to compare models.

    The two directions are biased in opposite ways, so it takes their midpoint, but never less than
    the forward figure or the lower bound. The error combines their noise with their gap.
    """
    rbm = annealer.rbm
    # Enumerate where that is within a few times the cost of AIS, as it has no error.
    if enumeration_cost(rbm.visible, rbm.n_hidden) <= n_betas * _step_cost(annealer) / 2:
        return enumeration(rbm).log_total(), 0.0
    bound = mean_field_bound(annealer, n_starts=64, n_steps=10)
    result, _ = _both_ways(annealer, np.linspace(0, 1, n_betas), bound)
    forward, reverse = result.forward, result.reverse
    middle = (forward.value + max(forward.value, reverse.value)) / 2
    stderr = np.hypot(forward.stderr, reverse.stderr)
    return max(middle, bound), float(np.hypot(stderr, middle - forward.value)) / 2
