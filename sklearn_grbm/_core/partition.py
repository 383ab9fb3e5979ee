"""How long to anneal, which figure to believe, and when to say that it is in doubt."""

from typing import NamedTuple

import numpy as np

from .annealing import Annealer, LogPartition, Run
from .model import RBM, Parameters

CHEAP_ENUMERATION = 2**30
"""The cost, as in ``RBM.enumeration_cost``, up to which "auto" enumerates: under a second."""

LARGEST_ENUMERATION = 2**38
"""The cost past which enumeration is refused: a minute or two."""

_FIRST_STEPS, _GROWTH, _MOST_STEPS = 64, 4, 16384
_STEP_OVERHEAD = 2e6  # What a step costs besides its products, in multiplications.
_BUDGET = 1e12  # Multiplications in the longest run of each direction.
_POLISH_BUDGET = 2e10  # Past this, a trustworthy figure is not refined any further.
_TARGET_STDERR = 0.025
_LEAST_ESS_SHARE = 0.25
_ERRORS_APART = 3


class Verdict(NamedTuple):
    """The figures of one annealing, the one to use, and any reasons to doubt it."""

    chosen: LogPartition
    forward: LogPartition
    reverse: LogPartition
    doubts: tuple[str, ...]
    betas: np.ndarray


def exact_log_partition(kind: type[RBM], parameters: Parameters) -> LogPartition:
    """Enumerate, leaving out hidden units without weights, which are a factor of their own."""
    weights, _, bias, _ = parameters
    used = weights.any(axis=0)
    layer = kind.listed_layer(parameters._replace(weights=weights[:, used], hidden_bias=bias[used]))
    value = layer.log_total()
    return LogPartition(value + float(np.logaddexp(0, bias[~used]).sum()), 0.0, np.inf, "exact")


def connected_shape(parameters: Parameters) -> tuple[int, int]:
    return len(parameters.weights), int(parameters.weights.any(axis=0).sum())


def _respace(betas: np.ndarray, runs: list[Run], n_steps: int) -> np.ndarray:
    """Place new temperatures densely where the last runs' log weights spread fastest."""
    spread = np.maximum(runs[0].spread, runs[1].spread)
    length = 0.8 * spread / max(spread.sum(), 1e-30) + 0.2 * np.diff(betas)
    distance = np.append(0, np.cumsum(length))
    return np.interp(np.linspace(0, distance[-1], n_steps), distance, betas)


def _doubts(forward: LogPartition, reverse: LogPartition, bound: float, n_chains: int) -> list[str]:
    doubts = []
    noise = _ERRORS_APART * np.hypot(forward.stderr, reverse.stderr)
    if abs(forward.value - reverse.value) > noise:
        doubts.append(
            f"forward and reverse AIS disagree ({forward.value:.3f} and {reverse.value:.3f})"
        )
    if (ess := min(forward.ess, reverse.ess)) < _LEAST_ESS_SHARE * n_chains:
        doubts.append(f"the effective sample size is low ({ess:.1f} of {n_chains} chains)")
    if bound > forward.value + noise:
        doubts.append(f"AIS missed a mode that alone puts log Z above {bound:.3f}")
    return doubts


def anneal(annealer: Annealer, n_steps: int | None) -> Verdict:
    """Anneal both ways over ``n_steps`` even temperatures or, given None, until they agree."""
    model, n_chains = annealer.model, annealer.n_chains
    step_cost = n_chains * model.n_visible * model.n_hidden + _STEP_OVERHEAD
    bound, n_active_at_bound = annealer.lower_bound(n_starts=128, n_steps=16)
    betas = np.linspace(0, 1, n_steps or _FIRST_STEPS)
    while True:
        runs = annealer.run(betas)
        forward, reverse = runs[0].estimate, runs[1].estimate
        doubts = _doubts(forward, reverse, bound, n_chains)
        longer = len(betas) * _GROWTH
        budget = _BUDGET if doubts else _POLISH_BUDGET
        settled = not doubts and forward.stderr <= _TARGET_STDERR
        if n_steps or settled or longer > _MOST_STEPS or longer * step_cost > budget:
            break
        betas = _respace(betas, runs, longer)

    n_active = [run.n_active for run in runs]
    if bound > forward.value:
        n_active.append(n_active_at_bound)
    in_data = float(annealer.anchor.hidden_mean.sum())
    if max(n_active) > 1.5 * in_data + 3 * np.sqrt(in_data) + 2:
        doubts.append(
            f"the model has a spurious mode, with {max(n_active):.0f} hidden units on where its "
            f"data turn on {in_data:.0f}"
        )
    chosen = forward
    if doubts:
        gap = abs(forward.value - reverse.value)
        from_bound = LogPartition(bound, max(gap, bound - forward.value), 1.0, "lower_bound")
        chosen = max(forward, reverse, from_bound, key=lambda estimate: estimate.value)
    return Verdict(chosen, forward, reverse, tuple(doubts), betas)


def rough_log_partition(annealer: Annealer, n_steps: int) -> tuple[float, float]:
    """Return log Z and its error at about the cost of ``n_steps``, to compare checkpoints.

    The two directions' biases have opposite signs, so their mean has little.
    """
    kind, parameters = annealer.kind, annealer.parameters
    step_cost = annealer.n_chains * parameters.weights.size + _STEP_OVERHEAD
    if kind.enumeration_cost(*parameters.weights.shape) <= n_steps * step_cost / 2:
        return kind.listed_layer(parameters).log_total(), 0.0
    betas = np.linspace(0, 1, n_steps)
    forward, reverse = (run.estimate for run in annealer.run(betas))
    bound, _ = annealer.lower_bound(n_starts=64, n_steps=10)
    middle = (forward.value + max(forward.value, reverse.value)) / 2
    noise = np.hypot(forward.stderr, reverse.stderr)
    return max(middle, bound), float(np.hypot(noise, middle - forward.value)) / 2
