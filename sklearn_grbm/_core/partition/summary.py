"""What annealing knows of a model's data. A fitted model keeps this in place of its rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from ..data.rows import Rows
from ..rbm import RBM

N_SUMMARY_ROWS = 2000
"""Enough rows to estimate a mean probability to about 0.01."""

N_SUMMARY_STATES = 1024
"""Enough hidden states to show a cluster that holds one row in 200, and a share to 0.015."""


@dataclass(frozen=True)
class DataSummary:
    """The two means define the papers' base distribution, and the states show the clusters."""

    visible_mean: np.ndarray
    """Of shape (n_visible,)."""
    hidden_mean: np.ndarray
    """The mean (n_hidden,) of P(h = 1 | x)."""
    hidden_states: np.ndarray
    """Boolean draws (n_states, n_hidden) from P(h | x), for rows x in random order."""
    n_rows: int
    """How many rows those stand for; 0 if they are the model's own chains."""

    @classmethod
    def of(
        cls,
        rbm: RBM,
        rows: Rows,
        data_mean: np.ndarray,
        seed: int,
        n_states: int = N_SUMMARY_STATES,
    ) -> Self:
        rng, n_rows = np.random.default_rng(seed), rows.n_effective
        rows = rbm.at_scale_one(rows.sample(max(N_SUMMARY_ROWS, n_states), rng), rng)
        sums = [expit(rbm.hidden_logits(chunk)).sum(axis=0) for chunk in rows.chunks()]
        mean = sum(sums, np.zeros(rbm.n_hidden)) / len(rows)
        chunks = rows.subset(np.arange(n_states) % len(rows)).chunks()
        chances = (expit(rbm.hidden_logits(chunk)) for chunk in chunks)
        states = [rng.random(chance.shape) < chance for chance in chances]
        return cls(data_mean, mean, np.vstack([np.empty((0, rbm.n_hidden), bool), *states]), n_rows)

    def updated(self, rbm: RBM, rows: Rows, data_mean: np.ndarray, seed: int) -> Self:
        """Mix in a stream's newest chunk, forgetting over N_SUMMARY_ROWS rows."""
        n_rows = self.n_rows + len(rows)
        share = min(len(rows) / min(n_rows, N_SUMMARY_ROWS), 1)
        replaced = np.random.default_rng(n_rows).random(len(self.hidden_states)) < share
        newer = self.of(rbm, rows, data_mean, seed, replaced.sum())
        hidden_mean = self.hidden_mean + share * (newer.hidden_mean - self.hidden_mean)
        states = self.hidden_states.copy()
        states[replaced] = newer.hidden_states
        return type(self)(data_mean, hidden_mean, states, n_rows)
