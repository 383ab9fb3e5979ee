"""``anneal``: stratified AIS, whose particles serve log Z, samples, conditionals and balancing."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from .._backends import serial_blas
from .._data.draws import next_seed
from .annealer import CHAINS_PER_BLOCK, MAX_N_BETAS, Annealer
from .particles import N_STDERRS, LogPartition, Particles
from .stratified import N_SCOUTING_BETAS, Design, Run, run_design, scout

# The automatic tolerance, in nats. A model that loses to independent columns needs no precision.
_GAIN_SHARE, _LOSS_SHARE, _MIN_TOLERANCE = 0.004, 0.1, 0.1
_AIM_SHARE = 0.7  # Runs aim below the tolerance, as the standard error is itself noisy.
_CHEAP_AIM = 0.02  # Well below the differences that a search must resolve.

# Budgets for all runs together, in the units of ``Annealer.cost``.
CHEAP_BUDGET = 4e10  # To go on from the tolerance to _CHEAP_AIM: about a second.
BUDGET = 2.8e11  # About 10 seconds.
_STRICT_BUDGET = 50 * BUDGET  # For a user who asks for less than the automatic tolerance.

_N_PILOT_BETAS = 2 * N_SCOUTING_BETAS
_N_SEARCH_BATCHES, _N_QUICK_SEARCH_BATCHES = 8, 2  # Of starts for modes away from the data.
_MIN_GROWTH, _MAX_GROWTH = 2, 6  # Of the cost, from one run to the next.
_GROWTH_MARGIN = 1.5  # A run that just misses its aim would call for a whole new one.
_PILOT_SHARE = 6  # A long run of a fixed size gets a pilot run, smaller by this factor.
_GOOD_SPREAD = 0.4  # Once log weights spread this little, more chains help as much as more steps.
# With fewer effective chains, the standard error is unreliable, and log Z can be a nat too low.
_MIN_ESS = 40
# An earlier estimate counts against the last one if it is higher by 3 of its standard errors. A
# short run can be lucky, so each run that does not confirm it takes off another half a nat.
_SLACK_PER_RUN = 0.5
# A mode that is due 6 chains gets none about as rarely as an error exceeds 3 standard errors. So
# the share of 2 chains is one standard error.
_UNSEEN_CHAINS = 2


@dataclass(frozen=True)
class Tolerance:
    """The standard error of log Z that is good enough."""

    requested: float | None
    """None makes it small beside the model's gain over independent columns."""
    break_even_log_z: float
    """The log Z at which that gain is zero."""
    knows_data: bool
    """Whether the gain refers to real data, so that a loss proves the model useless."""

    def is_useless(self, log_z: float) -> bool:
        return self.knows_data and log_z > self.break_even_log_z

    def automatic(self, log_z: float) -> float:
        share = -_LOSS_SHARE if self.is_useless(log_z) else _GAIN_SHARE
        return max(share * (self.break_even_log_z - log_z), _MIN_TOLERANCE)

    def at(self, log_z: float) -> float:
        return self.requested or self.automatic(log_z)


class Budget(NamedTuple):
    """How much ``anneal`` does after it has scouted for the modes."""

    n_chains: int
    n_betas: int = _N_PILOT_BETAS
    tolerance: Tolerance | None = None
    """If given, ever larger runs follow that one, until log Z is precise or the time is up."""
    is_even: bool = False
    """Whether the temperatures are evenly spaced, and not densest where annealing is hardest."""
    covers_light_modes: bool = False
    """Whether each cluster gets chains whatever its mass, so that particles can be reweighted."""

    @classmethod
    def covering(cls, n_steps: float) -> Self:
        """Return a budget that covers the light modes, with so many steps of all chains."""
        n_chains = max(int(np.sqrt(n_steps)), CHAINS_PER_BLOCK)
        n_betas = max(int(n_steps / n_chains), N_SCOUTING_BETAS)
        return cls(n_chains, n_betas, covers_light_modes=True)


def _checked(run: Run, earlier: list[LogPartition]) -> LogPartition:
    """Return a run's estimate, with a larger error if something shows that it missed mass."""
    estimate, bound = run.estimate(), run.design.strata.lower_bound
    floors = np.array([other.value - N_STDERRS * other.stderr for other in earlier[::-1]])
    refitted = run.refitted.estimate()
    floors -= _SLACK_PER_RUN * np.arange(len(floors))
    floor = max(bound, refitted.value - N_STDERRS * refitted.stderr, *floors)
    stderr = float(np.hypot(estimate.stderr, max(floor - estimate.value, 0)))
    if bound > estimate.value + N_STDERRS * estimate.stderr:
        return LogPartition(bound, stderr, 1.0, "lower_bound")
    return estimate._replace(stderr=stderr)


def _guarded(estimate: LogPartition, run: Run, previous: Run) -> LogPartition:
    """Return the estimate with an error that is safe to stop on.

    A run that misses the rare heavy weights is low on log Z, and also on its own error. So the
    error is at least what the ``previous`` run predicts, and allows for modes that no chain met.
    """
    earlier = previous.refitted.estimate()
    # The jackknife has no bound if one chain decides the estimate, but the next run's error has.
    predicted = min(earlier.stderr, 1 / np.sqrt(earlier.ess))
    predicted *= np.sqrt(min(previous.n_steps / run.n_steps, 1))
    unseen = _UNSEEN_CHAINS / len(run.origins)
    return estimate._replace(stderr=float(np.hypot(max(estimate.stderr, predicted), unseen)))


def _growth(estimate: LogPartition, aim: float, affordable: float) -> float:
    """Return the factor on the last run's cost that should reach ``aim``, or 0 to stop."""
    needed = max((estimate.stderr / aim) ** 2, _MIN_ESS / estimate.ess / max(aim, 1) ** 2)
    if needed <= 1 or affordable < _MIN_GROWTH:
        return 0
    growth = float(np.clip(_GROWTH_MARGIN * needed, _MIN_GROWTH, _MAX_GROWTH))
    if affordable < growth * (1 + _MIN_GROWTH):  # No further run would fit after that one.
        return min(affordable, _GROWTH_MARGIN**2 * needed)
    return growth


class _Runs:
    """A scouting run, and then runs that are each designed from the one before."""

    def __init__(self, annealer: Annealer, scouting: Run) -> None:
        self._annealer, self.last = annealer, scouting
        self.estimates, self._spent = [_checked(self.last, [])], 0.0

    def add(self, design: Design, n_chains: int) -> None:
        self.last = run_design(self._annealer, design, n_chains)
        self.estimates.append(_checked(self.last, self.estimates))
        self._spent += self._annealer.cost(n_chains, len(design.betas))

    def grow(self, n_betas: int, n_chains: int) -> None:
        """Add a run whose error decides whether there will be another."""
        previous = self.last
        self.add(previous.next_design(n_betas), n_chains)
        self.estimates[-1] = _guarded(self.estimates[-1], self.last, previous)

    def next_size(self, tolerance: Tolerance) -> tuple[int, int] | None:
        """Return the temperatures and the chains that the next run needs, or None to stop."""
        estimate, run = self.estimates[-1], self.last
        n_betas, n_chains = len(run.design.betas), len(run.origins)
        allowed = tolerance.at(estimate.value)
        is_strict = allowed < tolerance.automatic(estimate.value)
        if tolerance.is_useless(estimate.value) and estimate.stderr <= allowed and not is_strict:
            return None
        goals = [(_AIM_SHARE * allowed, _STRICT_BUDGET if is_strict else BUDGET)]
        goals += [] if tolerance.requested else [(_CHEAP_AIM, CHEAP_BUDGET)]
        cost = self._annealer.cost(n_chains, n_betas)
        growth = max(_growth(estimate, aim, (budget - self._spent) / cost) for aim, budget in goals)
        if not growth:
            return None
        longer = np.clip((run.log_weight_spread() / _GOOD_SPREAD) ** 2, np.sqrt(growth), growth)
        new_n_betas = min(int(n_betas * longer), MAX_N_BETAS)
        return new_n_betas, int(n_chains * growth * n_betas / new_n_betas)


def anneal(annealer: Annealer, budget: Budget, rng: np.random.Generator) -> Particles:
    """Anneal chains from each of the model's modes, and return the last run's.

    Scouting goes by the annealer's own seed, so that every use of a model finds the same modes.
    """
    n_chains, n_betas, tolerance, is_even, covers = budget
    with serial_blas():
        n_batches = _N_QUICK_SEARCH_BATCHES if covers else _N_SEARCH_BATCHES
        scouting = scout(annealer, min(n_betas, N_SCOUTING_BETAS), n_batches)
        runs = _Runs(replace(annealer, seed=next_seed(rng)), scouting)
        if tolerance:
            size: tuple[int, int] | None = n_betas, n_chains
            while size:
                runs.grow(*size)
                size = runs.next_size(tolerance)
        elif covers:
            runs.add(scouting.next_design(n_betas).covering(), n_chains)
        else:
            if n_chains * n_betas >= _PILOT_SHARE * _N_PILOT_BETAS * annealer.n_chains:
                pilot = scouting.next_design(max(n_betas // _PILOT_SHARE, N_SCOUTING_BETAS))
                runs.add(pilot, max(n_chains // _PILOT_SHARE, annealer.n_chains))
            design = runs.last.next_design(n_betas)
            even = replace(design, betas=np.linspace(0, 1, n_betas))
            runs.add(even if is_even else design, n_chains)
        last, estimate = runs.last, runs.estimates[-1]
        return last.particles()._replace(estimate=estimate, n_betas=len(last.design.betas))
