"""Early stopping on the log-likelihood of held-out rows."""

import numpy as np

from .problem import Problem
from .rows import Rows
from .trainer import State, Trainer

_LEAST_INTERVAL = 25  # Updates between two checks,
_INTERVAL_SHARE = 0.3  # or this share of all updates so far, if that is more.
_LEAST_UPDATES = 1000  # The score can dip at first, before the hidden units find their work.


class Monitor:
    """Checks at ever longer intervals, and keeps the latest state that is as good as the best.

    A check counts against a state only if it falls short of the best by more than the noise of
    the comparison, so neither a plateau nor a lucky estimate of log Z ends training.
    """

    def __init__(self, problem: Problem, held_out: Rows, patience: int, trainer: Trainer) -> None:
        self.problem, self.held_out, self.patience = problem, held_out, patience
        self.kept_state, self.kept_epochs = trainer.snapshot(), 0
        self._kept_parameters = trainer.result()
        self._first_update = trainer.n_updates
        self._last_check = self._n_worse = 0
        self._best: tuple[np.ndarray, float] | None = None
        self.check(trainer, 0)

    def has_collapsed(self, trainer: Trainer) -> bool:
        """Whether training went wrong early: unlike overfitting, that hurts the training rows."""
        n_kept = self.kept_state["n_updates"] - self._first_update
        if n_kept >= self._last_check / 4:
            return False
        rows = self.problem.rows.sample(500, np.random.default_rng(0))
        (kept, kept_error), (last, last_error) = (
            self.problem.rough_scores(parameters, rows, 32, trainer.seed)
            for parameters in (self._kept_parameters, trainer.result())
        )
        return bool(
            np.mean(kept - last) > 1 + 0.01 * trainer.model.n_visible + kept_error + last_error
        )

    def rewind(self) -> State:
        """Return the kept state, and expect training to go on from it."""
        self._last_check, self._n_worse = self.kept_state["n_updates"] - self._first_update, 0
        return self.kept_state

    @property
    def should_stop(self) -> bool:
        return self._n_worse >= self.patience and self._last_check >= _LEAST_UPDATES

    def is_due(self, trainer: Trainer) -> bool:
        interval = trainer.n_updates - self._first_update - self._last_check
        return interval >= max(_LEAST_INTERVAL, _INTERVAL_SHARE * self._last_check)

    def check(self, trainer: Trainer, n_epochs: int) -> float:
        """Score the trainer's model, and return the score."""
        self._last_check = trainer.n_updates - self._first_update
        n_steps = int(np.clip(self._last_check // 10, 16, 1000))
        scores, error = self.problem.rough_scores(
            trainer.result(), self.held_out, n_steps, trainer.seed
        )
        score = float(scores.mean())
        if self._best is None or score - error > self._best[0].mean() - self._best[1]:
            self._best = scores, error
        shortfall = self._best[0] - scores
        noise = np.sqrt(shortfall.var() / len(scores) + error**2 + self._best[1] ** 2)
        if shortfall.mean() > noise:
            self._n_worse += 1
        else:
            self._n_worse = 0
            self.kept_state, self.kept_epochs = trainer.snapshot(), n_epochs
            self._kept_parameters = trainer.result()
        return score
