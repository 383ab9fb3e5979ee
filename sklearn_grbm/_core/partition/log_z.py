"""Three ways to get log Z: exactly, by AIS with checks, and roughly for use during training."""

from dataclasses import dataclass

import numpy as np

from ..rbm import RBM, Units
from .annealing import AISRun, Annealer, LogPartition
from .modes import mean_field_bound

CHEAP_ENUMERATION = 2**30
"""The ``enumeration_cost`` up to which "auto" enumerates: under a second."""

MAX_ENUMERATION = 2**38
"""The cost past which enumeration is refused: a minute or two."""

# Costs of AIS are in multiplications.
AIS_BUDGET = 1e12  # For the longest run in each direction: about half a minute.
_REFINEMENT_BUDGET = 2e10  # For a run that only lowers the error of an estimate not in doubt.
_STEP_OVERHEAD = 2e6  # What a step costs besides its matrix products.

_FIRST_N_BETAS, _GROWTH, _MAX_N_BETAS = 64, 4, 16384  # The shorter runs cost a third of the last.
_EVEN_SHARE = 0.2  # Of a new schedule is spaced evenly, in case the last run missed a hard spot.
_TARGET_STDERR = 0.025  # In nats: well below the differences that a search must resolve.
_MIN_ESS_SHARE = 0.25  # With fewer effective chains, the standard error itself is unreliable.
_MAX_STDERRS_APART = 3


@dataclass(frozen=True)
class AISResult:
    """The estimates from the last schedule, and the reasons, if any, to doubt them."""

    best: LogPartition
    """``forward`` if nothing is in doubt. Else the largest figure, which flatters least."""
    forward: LogPartition
    reverse: LogPartition
    doubts: tuple[str, ...]
    betas: np.ndarray


def enumeration_cost(units: Units, n_hidden: int) -> int:
    """Return the time to sum over all states. The unit is about a third of a nanosecond."""
    return 2 ** units.n_enumerated(n_hidden) * units.cost_per_state(n_hidden)


def exact_log_z(rbm: RBM) -> LogPartition:
    """Enumerate. Hidden units without weights are a factor of their own, and cost nothing."""
    used = rbm.weights.any(axis=0)
    connected = RBM(rbm.visible, rbm.weights[:, used], rbm.hidden_bias[used])
    unconnected = float(np.logaddexp(0, rbm.hidden_bias[~used]).sum())
    value = rbm.visible.enumeration(connected).log_total() + unconnected
    return LogPartition(value, 0.0, np.inf, "exact")


def _step_cost(annealer: Annealer) -> float:
    return annealer.n_chains * annealer.rbm.weights.size + _STEP_OVERHEAD


def _refined_schedule(betas: np.ndarray, runs: list[AISRun], n_betas: int) -> np.ndarray:
    """Place inverse temperatures densely where the last runs' log weights spread fastest."""
    std = np.max([run.step_std for run in runs], axis=0)
    lengths = (1 - _EVEN_SHARE) * std / max(std.sum(), 1e-30) + _EVEN_SHARE * np.diff(betas)
    distance = np.append(0, np.cumsum(lengths))
    return np.interp(np.linspace(0, distance[-1], n_betas), distance, betas)


def _doubts(forward: LogPartition, reverse: LogPartition, bound: float, n_chains: int) -> list[str]:
    doubts = []
    tolerance = _MAX_STDERRS_APART * np.hypot(forward.stderr, reverse.stderr)
    if abs(forward.value - reverse.value) > tolerance:
        values = f"{forward.value:.3f} and {reverse.value:.3f}"
        doubts.append(f"forward and reverse AIS disagree ({values})")
    if (ess := min(forward.ess, reverse.ess)) < _MIN_ESS_SHARE * n_chains:
        doubts.append(f"the effective sample size is low ({ess:.1f} of {n_chains} chains)")
    if bound > forward.value + tolerance:
        doubts.append(f"AIS missed a mode that alone puts log Z above {bound:.3f}")
    return doubts


def _spurious_mode(n_active: float, n_active_in_data: float) -> list[str]:
    """If the data turn on m units, a mode is spurious with over 1.5 m + 3 sqrt(m) + 2 on."""
    if n_active <= 1.5 * n_active_in_data + 3 * np.sqrt(n_active_in_data) + 2:
        return []
    return [
        f"the model has a spurious mode, with {n_active:.0f} hidden units on where its data turn "
        f"on {n_active_in_data:.0f}"
    ]


def annealed_log_z(annealer: Annealer, n_betas: int | None) -> AISResult:
    """Run AIS both ways on an even schedule or, given None, on ever longer ones till they agree."""
    bound = mean_field_bound(annealer, n_starts=128, n_steps=16)  # Under half of the first run.
    betas = np.linspace(0, 1, n_betas or _FIRST_N_BETAS)
    while True:
        runs = annealer.run(betas, "ais", "reverse_ais")
        forward, reverse = (run.estimate for run in runs)
        doubts = _doubts(forward, reverse, bound.log_z, annealer.n_chains)
        longer, budget = len(betas) * _GROWTH, AIS_BUDGET if doubts else _REFINEMENT_BUDGET
        converged = not doubts and forward.stderr <= _TARGET_STDERR
        if n_betas or converged or longer > _MAX_N_BETAS or longer * _step_cost(annealer) > budget:
            break
        betas = _refined_schedule(betas, runs, longer)

    n_active = [float(run.weights @ run.hidden.sum(axis=1)) for run in runs]
    if bound.log_z > forward.value:
        n_active.append(bound.n_active)
    doubts += _spurious_mode(max(n_active), float(annealer.summary.hidden_mean.sum()))
    bound_error = max(abs(forward.value - reverse.value), bound.log_z - forward.value)
    estimates = forward, reverse, LogPartition(bound.log_z, bound_error, 1.0, "lower_bound")
    best = max(estimates, key=lambda estimate: estimate.value) if doubts else forward
    return AISResult(best, forward, reverse, tuple(doubts), betas)


def rough_log_z(annealer: Annealer, n_betas: int) -> tuple[float, float]:
    """Return log Z and its error, at the cost of one short AIS run each way, to compare models.

    The two directions are biased in opposite ways, so it takes their midpoint, but never less than
    the forward figure or the lower bound. The error combines their noise with their gap.
    """
    rbm = annealer.rbm
    # Enumerate where that is within a few times the cost of AIS, as it has no error.
    if enumeration_cost(rbm.visible, rbm.n_hidden) <= n_betas * _step_cost(annealer) / 2:
        return rbm.visible.enumeration(rbm).log_total(), 0.0
    runs = annealer.run(np.linspace(0, 1, n_betas), "ais", "reverse_ais")
    forward, reverse = (run.estimate for run in runs)
    bound = mean_field_bound(annealer, n_starts=64, n_steps=10)  # A third of a score's effort.
    middle = (forward.value + max(forward.value, reverse.value)) / 2
    stderr = np.hypot(forward.stderr, reverse.stderr)
    return max(middle, bound.log_z), float(np.hypot(stderr, middle - forward.value)) / 2
