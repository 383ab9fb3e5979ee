"""What annealing knows of a model's data. A fitted model keeps this in place of its rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from ..data.rows import Rows
from ..rbm import RBM

N_SUMMARY_ROWS = 2000
"""Enough rows to estimate a mean probability to about 0.01."""

N_SUMMARY_STATES = 128
"""Enough hidden states to give each of the default 100 reverse AIS chains its own."""


@dataclass(frozen=True)
class DataSummary:
    """The two means define the base distribution, and reverse AIS starts from the states."""

    visible_mean: np.ndarray
    """Of shape (n_visible,)."""
    hidden_mean: np.ndarray
    """The mean (n_hidden,) of P(h = 1 | x)."""
    hidden_states: np.ndarray
    """Boolean draws (N_SUMMARY_STATES, n_hidden) from P(h | x), for different rows x."""

    @classmethod
    def of(cls, rbm: RBM, rows: Rows, data_mean: np.ndarray, seed: int) -> Self:
        rng = np.random.default_rng(seed)
        rows = rows.sample(N_SUMMARY_ROWS, rng)
        sums = [expit(rbm.hidden_logits(chunk)).sum(axis=0) for chunk in rows.chunks()]
        mean = sum(sums, np.zeros(rbm.n_hidden)) / len(rows)
        probability = expit(rbm.hidden_logits(rows.read(slice(N_SUMMARY_STATES))))
        probability = probability[np.arange(N_SUMMARY_STATES) % len(probability)]
        return cls(data_mean, mean, rng.random(probability.shape) < probability)

    def updated(self, newer: Self, n_new_rows: int, n_rows_seen: int) -> Self:
        """Mix in the summary of a stream's newest chunk, forgetting over N_SUMMARY_ROWS rows."""
        share = n_new_rows / min(n_rows_seen, N_SUMMARY_ROWS)
        replaced = np.random.default_rng(n_rows_seen).random((len(self.hidden_states), 1)) < share
        return type(self)(
            newer.visible_mean,
            self.hidden_mean + min(share, 1) * (newer.hidden_mean - self.hidden_mean),
            np.where(replaced, newer.hidden_states, self.hidden_states),
        )
