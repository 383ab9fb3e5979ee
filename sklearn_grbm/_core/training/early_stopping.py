"""Early stopping on the log-likelihood of validation rows."""

import numpy as np

from ..data.rows import Rows
from .state import TrainingState
from .trainer import Trainer
from .training_set import RoughScores

# Checks are at least 25 updates apart, and then 30% of all updates so far. With one AIS
# temperature for ten updates, within bounds, they take a steady small share of the time.
_MIN_INTERVAL, _INTERVAL_SHARE = 25, 0.3
_UPDATES_PER_BETA, _N_BETAS_RANGE = 10, (16, 1000)
_MIN_UPDATES = 1000  # The score can dip at first, before the hidden units specialise.

# Training failed early if the kept model is from the first quarter of the run, and the last one
# is worse on 500 training rows by over 1 nat plus 0.01 for each column.
_EARLY_SHARE, _N_FAILURE_ROWS, _FAILURE_NATS, _FAILURE_NATS_PER_COLUMN = 0.25, 500, 1, 0.01


class EarlyStopping:
    """Checks at growing intervals, and keeps the latest checkpoint that is as good as the best.

    A check counts as worse only if it trails the best by more than the noise of the comparison,
    so neither a plateau nor a lucky estimate of log Z ends training.
    """

    def __init__(self, trainer: Trainer, validation: Rows) -> None:
        self._data, self._validation = trainer.data, validation
        self._patience, self._first_update = trainer.settings.n_iter_no_change, trainer.n_updates
        self._best: RoughScores | None = None
        self._last_check = 0  # Updates from the start of this run to the latest check.
        self._n_worse = 0  # Checks in a row that were clearly worse than the best.
        self.check(trainer, n_epochs=0)

    def is_due(self, trainer: Trainer) -> bool:
        interval = trainer.n_updates - self._first_update - self._last_check
        return interval >= max(_MIN_INTERVAL, _INTERVAL_SHARE * self._last_check)

    def check(self, trainer: Trainer, n_epochs: int) -> float:
        """Score the trainer's model, keep it unless it is clearly worse, and return the score."""
        self._last_check = trainer.n_updates - self._first_update
        n_betas = int(np.clip(self._last_check // _UPDATES_PER_BETA, *_N_BETAS_RANGE))
        rbm = trainer.result()
        new = self._data.rough_scores(trainer.backend, rbm, self._validation, trainer.seed, n_betas)
        best = self._best or new
        if new.values.mean() - new.error > best.values.mean() - best.error:
            best = new
        self._best, shortfall = best, best.values - new.values
        noise = np.sqrt(shortfall.var() / len(shortfall) + new.error**2 + best.error**2)
        if shortfall.mean() > noise:
            self._n_worse += 1
        else:
            self._n_worse = 0
            self.kept_state, self.kept_epochs, self.kept_rbm = trainer.checkpoint(), n_epochs, rbm
        return float(new.values.mean())

    @property
    def should_stop(self) -> bool:
        return self._n_worse >= self._patience and self._last_check >= _MIN_UPDATES

    def failed_early(self, trainer: Trainer) -> bool:
        """Return whether training failed early. Unlike overfitting, that hurts training rows."""
        if self.kept_state.n_updates - self._first_update >= _EARLY_SHARE * self._last_check:
            return False
        rows = self._data.rows.sample(_N_FAILURE_ROWS, np.random.default_rng(0))
        kept, last = (
            self._data.rough_scores(trainer.backend, rbm, rows, trainer.seed)
            for rbm in (self.kept_rbm, trainer.result())
        )
        margin = _FAILURE_NATS + _FAILURE_NATS_PER_COLUMN * trainer.model.n_visible
        return bool(np.mean(kept.values - last.values) > margin + kept.error + last.error)

    def rewind(self) -> TrainingState:
        """Return the kept checkpoint, and count from there on."""
        self._last_check, self._n_worse = self.kept_state.n_updates - self._first_update, 0
        return self.kept_state
