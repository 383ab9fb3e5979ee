"""Giving a trained model's modes the shares that they have in the data.

Persistent chains stay in their modes, so training learns each mode's shape but not its mass. If
chains are seen to stick or drift, annealed samples measure the masses, and two things mend them:

- *Settling* is a little more training, slowly and with chains that jump between modes.
- A *tilt* of the hidden bias (``tilt.py``) also works where jumps fail.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._backends import serial_blas
from ..partition.annealing import Annealer
from ..partition.exact import enumeration_cost, exact_states
from ..partition.probe import probe_chains
from ..partition.sampling import covering_states
from ..partition.shares import MIN_SHARE_ROWS, ShareGap, share_gap
from ..seeds import Stream
from ..settings import Settings
from ..weighted import WeightedStates, pooled, systematic_sample
from .epochs import Split, TrainingResult, train
from .state import TrainingState
from .tilt import MAX_TILTED_UNITS, TiltProblem
from .training_set import TrainingSet

_N_ROWS = 4000  # They give a cluster's share to 0.008.
_TARGET_ESS = 800  # Effective chains that give it to 0.018.
_N_CLUSTERS = 64  # Of the data, for annealing.
_SETTLING_GAP = 0.05  # A gap in the shares that is worth more training.
_SMALL_TILT = 0.5  # In ``TiltProblem.size``: a step that needs no check by a fresh sample.
_NOISE_TILT = 4  # Noise alone seldom gives a tilt larger than this over the root of the ESS.

# Effort is counted in steps of one chain, of which a row in a training batch costs about two.
# Samples may take a tenth of the training's time, or ten seconds if that is at most twice its time.
_STEPS_PER_ROW, _TIME_SHARE_RANGE, _USUAL_COST = 2, (0.1, 2.0), 3e11
_MIN_BUDGET = 1e5  # One sample with its scouting, however short the training was.
# Samples start small, as a gross error shows at once. None takes so much that no others fit.
_FIRST_EFFORT, _GROWTH, _MAX_BUDGET_SHARE = 3e4, 1.6, 0.3
_SCOUTING_EFFORT, _N_SEARCH_BATCHES = 5e4, 2  # What each sample costs on top, with a short search.
# A tilt that moves this many nats shows heavy modes. They are worth a wider search, and more time.
_LARGE_TILT, _HEAVY_FACTOR = 2.0, 3
_SETTLED_FACTOR = 2  # On the budget, where the shares were wrong and only a tilt can mend them.

# Settling takes a third of the updates again, up to a number that is enough for any data.
_SETTLING_SHARE, _MAX_SETTLING_UPDATES = 1 / 3, 2500
# At the full rate, or with one Gibbs step, the masses swing faster than the chains can follow.
_SETTLING_RATE, _SETTLING_GIBBS_STEPS = 0.3, 4
_RESTARTED_SHARE = 0.1  # Of the chains, which settling moves to where the mass really is.


class _Tilted(NamedTuple):
    tilt: np.ndarray
    gap: ShareGap
    """What the last sample found of the shares."""


class _Balancer:
    """Samples one model under several tilts, within a budget, and pools the samples."""

    def __init__(self, result: TrainingResult, data: TrainingSet, n_updates: int) -> None:
        self._backend, self._rbm, self._data = result.settings.backend, result.rbm, data
        self._rng = np.random.default_rng(
            [result.state.seed, Stream.BALANCING, result.state.n_updates]
        )
        self.no_tilt = np.zeros(self._rbm.n_hidden)
        self.annealer = self._annealer(self.no_tilt)
        n_rows = n_updates * min(result.settings.batch_size, len(data.rows))
        limits = _STEPS_PER_ROW * n_rows * np.array(_TIME_SHARE_RANGE)
        self._budget = max(np.clip(_USUAL_COST / self.annealer.cost(1, 1), *limits), _MIN_BUDGET)
        self._samples: list[WeightedStates] = []
        self._efforts: list[float] = []
        self.budget_factor, self._has_heavy_modes = 1, False

    def _annealer(self, tilt: np.ndarray) -> Annealer:
        rbm, seed = self._rbm.tilted(tilt), int(self._rng.integers(2**31))
        return self._data.annealer(self._backend, rbm, _N_CLUSTERS, seed, _N_ROWS)

    @property
    def pool(self) -> WeightedStates:
        """All samples so far, as one sample of the model without a tilt."""
        return pooled(self._samples, np.array(self._efforts))

    def _next_effort(self) -> float:
        largest = max(_MAX_BUDGET_SHARE * self._budget, _FIRST_EFFORT)
        return min(_FIRST_EFFORT * _GROWTH ** len(self._efforts), largest)

    def _is_done(self, tilt: np.ndarray) -> bool:
        return self._is_spent() or self.pool.tilted(tilt).ess >= _TARGET_ESS

    def _is_spent(self) -> bool:
        spent = sum(self._efforts) + _SCOUTING_EFFORT * len(self._efforts)
        return spent + self._next_effort() > self.budget_factor * self._budget

    def _gap(self, states: WeightedStates, annealer: Annealer) -> ShareGap:
        # Training should match the rows' own shares, however few they are.
        return share_gap(states, annealer.summary.hidden_states, _N_ROWS)

    def _sample(self, tilt: np.ndarray) -> tuple[ShareGap, float]:
        """Add a sample of the tilted model to the pool. Return its gap, and its log Z."""
        annealer, effort = self._annealer(tilt), self._next_effort()
        rbm = annealer.rbm
        if enumeration_cost(rbm.visible, rbm.n_hidden) <= annealer.cost(1, _SCOUTING_EFFORT):
            states = exact_states(rbm, _N_ROWS, self._rng)
        else:
            n_batches = _N_SEARCH_BATCHES * (_HEAVY_FACTOR if self._has_heavy_modes else 1)
            states = covering_states(annealer, effort, n_batches)
        self._samples.append(states.tilted(-tilt))
        self._efforts.append(effort)
        return self._gap(states, annealer), states.log_total

    def measured_gap(self) -> ShareGap:
        """Sample until the shares are plainly wrong, or are known as well as they can be."""
        while True:
            self._sample(self.no_tilt)
            gap = self._gap(self.pool, self.annealer)
            if gap.proven > _SETTLING_GAP or self._is_done(self.no_tilt):
                return gap

    def best_tilt(self) -> _Tilted:
        """Improve the tilt, with a fresh sample after each large step."""
        rows = self._data.rows.sample(_N_ROWS, self._rng)
        problem = TiltProblem(np.vstack([*map(self._rbm.hidden_logits, rows.chunks())]))
        if not self._samples:
            self._sample(self.no_tilt)
        tilt, gap = self.no_tilt, self._gap(self.pool, self.annealer)
        checked = [(_Tilted(tilt, gap), self.pool.log_total)]
        while True:
            improved = problem.improved(tilt, self.pool, cut_heavy_modes=True)
            self._has_heavy_modes |= problem.size(improved) > _LARGE_TILT
            if self._has_heavy_modes:
                self.budget_factor = _HEAVY_FACTOR
            else:
                improved = problem.improved(tilt, self.pool, cut_heavy_modes=False)
            if problem.size(improved - tilt) < _SMALL_TILT and self._is_done(improved):
                noise = _NOISE_TILT / np.sqrt(self.pool.tilted(improved).ess)
                is_noise = problem.size(improved) < noise
                return checked[0][0] if is_noise else _Tilted(improved, gap)
            if self._is_spent():
                break
            tilt = improved
            gap, log_z = self._sample(tilt)
            checked.append((_Tilted(tilt, gap), log_z))

        # The steps did not converge, so take the likeliest tilt that a sample has checked.
        # Estimates of log Z err low, so the larger of the two is the better one.
        def log_likelihood(tilt: np.ndarray, log_z: float) -> float:
            return problem.data_term(tilt) - max(log_z, self.pool.tilted(tilt).log_total)

        return max(checked, key=lambda check: log_likelihood(check[0].tilt, check[1]))[0]


def _settled(
    result: TrainingResult, data: TrainingSet, n_updates: int, states: WeightedStates
) -> TrainingResult:
    """Train on from the fitted model. The history stays that of the main run."""
    settings, chains = result.settings, np.array(result.state.chains)
    n_restarted = math.ceil(_RESTARTED_SHARE * len(chains))
    chains[:n_restarted] = states.hidden[systematic_sample(states.weights, n_restarted, 0.5)]
    start = replace(result.state, rbm=result.rbm, chains=chains, average=None)

    n_updates = math.ceil(min(_SETTLING_SHARE * n_updates, _MAX_SETTLING_UPDATES))
    rows = data.rows.sample(n_updates * settings.batch_size, np.random.default_rng(start.seed))
    slower = replace(
        settings,
        learning_rate=_SETTLING_RATE * settings.learning_rate,
        learning_rate_schedule="linear",
        n_gibbs_steps=max(settings.n_gibbs_steps, _SETTLING_GIBBS_STEPS),
        n_epochs=math.ceil(n_updates / math.ceil(len(rows) / settings.batch_size)),
        jumps=True,
    )
    settled = train(slower, replace(data, rows=rows), start)
    return settled._replace(settings=settings, history=result.history, stopping=result.stopping)


def _balanced(result: TrainingResult, data: TrainingSet, n_updates: int) -> TrainingResult:
    balancer = _Balancer(result, data, n_updates)
    if not any(probe_chains(balancer.annealer)):
        return result
    if balancer.measured_gap().proven > _SETTLING_GAP:
        result = _settled(result, data, n_updates, balancer.pool)
        balancer = _Balancer(result, data, n_updates)
        # Jumps that succeed weigh the modes more precisely than annealing does.
        if result.jumps_succeed and (gap := balancer.measured_gap()).proven <= _SETTLING_GAP:
            return result._replace(gap=gap)
        balancer.budget_factor = _SETTLED_FACTOR
    if result.rbm.n_hidden > MAX_TILTED_UNITS:
        return result._replace(gap=balancer.measured_gap())
    tilt, gap = balancer.best_tilt()
    return result._replace(rbm=result.rbm.tilted(tilt), state=result.state.tilted(tilt), gap=gap)


def train_and_balance(
    settings: Settings, data: TrainingSet, state: TrainingState, split: Split | None
) -> TrainingResult:
    """Train as ``train`` does, and then balance the modes if the settings ask for that."""
    result = train(settings, data, state, split)
    if not settings.balance_modes:
        return result
    seen = replace(data, rows=split.train) if split and not settings.finish_on_all_rows else data
    n_updates = result.state.n_updates - state.n_updates
    if n_updates and len(seen.rows) >= MIN_SHARE_ROWS and not result.failed_early:
        with serial_blas():
            result = _balanced(result, seen, n_updates)
    if result.stopping and result.stopping.was_too_lenient(result.rbm):
        return train_and_balance(replace(settings, excuses_imbalance=False), data, state, split)
    return result
