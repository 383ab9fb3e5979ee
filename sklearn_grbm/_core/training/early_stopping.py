"""Early stopping on the log-likelihood of validation rows."""

from typing import NamedTuple, Self

import numpy as np

from ..data.rows import Rows
from ..partition.probe import N_PROBE_CHAINS, probe_chains
from ..rbm import RBM
from .state import TrainingState
from .trainer import Trainer
from .training_set import RoughScores

# Checks are at least 25 updates apart, and then 30% of all updates so far. With one AIS
# temperature for ten updates, within bounds, they take a steady small share of the time.
_MIN_INTERVAL, _INTERVAL_SHARE = 25, 0.3
_UPDATES_PER_BETA, _N_BETAS_RANGE = 10, (16, 1000)
_MIN_UPDATES = 1000  # The score can dip at first, before the hidden units specialise.

# Training failed early if the kept model is from the first quarter of the run, and a later one
# is worse on 500 training rows by over 1 nat plus 0.01 for each column.
_EARLY_SHARE, _N_FAILURE_ROWS, _FAILURE_NATS, _FAILURE_NATS_PER_COLUMN = 0.25, 500, 1, 0.01


class _Check(NamedTuple):
    rbm: RBM
    scores: RoughScores
    """Of the validation rows."""

    def noise_of_difference(self, other: Self) -> float:
        differences = self.scores.values - other.scores.values
        variance = differences.var() / len(differences)
        return float(np.sqrt(variance + self.scores.error**2 + other.scores.error**2))

    def shortfall(self, other: Self) -> float:
        return float(np.mean(other.scores.values - self.scores.values))


class EarlyStopping:
    """Checks at growing intervals, and keeps the latest checkpoint that is as good as the best.

    A check counts as worse only if it trails the best by more than the noise of the comparison,
    so neither a plateau nor a lucky estimate of log Z ends training.

    While chains are stuck, the masses of a model's modes swing by many nats. Balancing mends that
    afterwards, so such a loss can be *excused*. Unlike overfitting, it also hurts training rows.
    """

    def __init__(self, trainer: Trainer, validation: Rows) -> None:
        self._data, self._validation = trainer.data, validation
        self._patience, self._first_update = trainer.settings.n_iter_no_change, trainer.n_updates
        self._backend, self._seed = trainer.backend, trainer.seed
        self._may_excuse, self._has_excused = trainer.settings.excuses_imbalance, False
        self._best: _Check | None = None
        self._last_check = 0  # Updates from the start of this run to the latest check.
        self._n_worse = 0  # Checks in a row that were clearly worse than the best.
        self._worst: _Check  # The worst check from the kept one on.
        self.check(trainer, n_epochs=0)
        self._start = self.kept_rbm

    def is_due(self, trainer: Trainer) -> bool:
        interval = trainer.n_updates - self._first_update - self._last_check
        return interval >= max(_MIN_INTERVAL, _INTERVAL_SHARE * self._last_check)

    def check(self, trainer: Trainer, n_epochs: int) -> float:
        """Score the trainer's model, keep it unless it is clearly worse, and return the score."""
        self._last_check = trainer.n_updates - self._first_update
        new = self._score(trainer.result())
        best = self._best or new
        if -new.shortfall(best) > new.scores.error - best.scores.error:
            best = new
        self._best = best
        if new.shortfall(best) > new.noise_of_difference(best) and not self._excuse(new, best):
            self._n_worse += 1
            self._worst = new if new.shortfall(self._worst) > 0 else self._worst
        else:
            self._n_worse, self._worst, self.kept_rbm = 0, new, new.rbm
            self.kept_state, self.kept_epochs = trainer.checkpoint(), n_epochs
        return float(new.scores.values.mean())

    def _score(self, rbm: RBM) -> _Check:
        n_betas = int(np.clip(self._last_check // _UPDATES_PER_BETA, *_N_BETAS_RANGE))
        rows = self._validation
        return _Check(rbm, self._data.rough_scores(self._backend, rbm, rows, self._seed, n_betas))

    def _training_rows(self) -> Rows:
        return self._data.rows.sample(_N_FAILURE_ROWS, np.random.default_rng(0))

    def _excuse(self, new: _Check, best: _Check) -> bool:
        # If no check has beaten the start, the rate is too high, which balancing cannot mend.
        if not self._may_excuse or best.rbm is self._start:
            return False

        def overfit(rbm: RBM) -> float:
            """Return the score of the training rows less that of the validation rows."""
            parts = self._validation, self._training_rows()
            validation, training = (self._data.free_energy(rbm, rows, self._seed) for rows in parts)
            return float(validation.mean() - training.mean())

        if overfit(new.rbm) - overfit(best.rbm) > new.shortfall(best):  # Training rows gained.
            return False
        annealer = self._data.annealer(self._backend, new.rbm, 1, self._seed, N_PROBE_CHAINS)
        is_excused = probe_chains(annealer).are_stuck
        self._has_excused |= is_excused
        return is_excused

    def was_too_lenient(self, balanced: RBM) -> bool:
        """Return whether a loss was excused, and the balanced model is still far from the best."""
        if not (self._has_excused and self._best):
            return False
        last = self._score(balanced)
        margin = self._failure_margin + last.noise_of_difference(self._best)
        return last.shortfall(self._best) > margin

    @property
    def _failure_margin(self) -> float:
        return _FAILURE_NATS + _FAILURE_NATS_PER_COLUMN * len(self._data.mean)

    @property
    def should_stop(self) -> bool:
        return self._n_worse >= self._patience and self._last_check >= _MIN_UPDATES

    def failed_early(self) -> bool:
        """Return whether training failed early. Unlike overfitting, that hurts training rows."""
        if self.kept_state.n_updates - self._first_update >= _EARLY_SHARE * self._last_check:
            return False
        kept, worst = (
            self._data.rough_scores(self._backend, rbm, self._training_rows(), self._seed)
            for rbm in (self.kept_rbm, self._worst.rbm)
        )
        margin = self._failure_margin + kept.error + worst.error
        return bool(np.mean(kept.values - worst.values) > margin)

    def rewind(self) -> TrainingState:
        """Return the kept checkpoint, and count from there on."""
        self._last_check, self._n_worse = self.kept_state.n_updates - self._first_update, 0
        return self.kept_state
