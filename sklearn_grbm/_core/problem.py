"""A kind of model, its settings and its data: all that one run of training is given."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from .._backends import Backend
from .annealing import Anchor, Annealer
from .model import RBM, Parameters
from .partition import rough_log_partition
from .rows import Rows
from .settings import Settings
from .trainer import State, Trainer

N_ANCHOR_STATES = 128
N_SUMMARY_ROWS = 2000
"""Rows enough to estimate a mean activation or a mean log-likelihood."""


@dataclass(frozen=True)
class Problem:
    backend: Backend
    kind: type[RBM]
    settings: Settings
    rows: Rows
    data_mean: np.ndarray
    """The mean of all rows seen so far, which in a stream are more than ``rows``."""

    def n_batches(self) -> int:
        return -(-len(self.rows) // self.settings.batch_size)

    def trainer(self, state: State, *, streaming: bool = False) -> Trainer:
        """Make a trainer for batches of one size, so that no last batch is left tiny."""
        size = -(-len(self.rows) // self.n_batches())
        first_rows = self.rows.read(np.linspace(0, len(self.rows) - 1, size).astype(int))
        share = size / self.settings.batch_size if streaming else 1.0
        return Trainer(
            self.backend, self.kind, self.settings, state, self.data_mean, first_rows, share
        )

    def free_energy(self, parameters: Parameters, rows: Rows, seed: int) -> np.ndarray:
        """The free energy of rows as training sees them; one seed draws the same bits."""
        rng, parts = np.random.default_rng(seed), []
        for chunk in rows.chunks():
            bits = rng.random(chunk.shape) < chunk if self.settings.fractional_rows else chunk
            parts.append(self.kind.free_energy(parameters, bits.astype(np.float64)))
        return np.concatenate(parts)

    def anchor(self, parameters: Parameters, seed: int) -> Anchor:
        rng = np.random.default_rng(seed)
        rows = self.rows.sample(N_SUMMARY_ROWS, rng)
        total = np.zeros(len(parameters.hidden_bias))
        for chunk in rows.chunks():
            total += expit(self.kind.hidden_logits(parameters, chunk)).sum(axis=0)
        probability = expit(self.kind.hidden_logits(parameters, rows.read(slice(N_ANCHOR_STATES))))
        probability = probability[np.arange(N_ANCHOR_STATES) % len(probability)]
        return Anchor(
            self.data_mean, total / len(rows), rng.random(probability.shape) < probability
        )

    def rough_scores(
        self, parameters: Parameters, rows: Rows, n_steps: int, seed: int
    ) -> tuple[np.ndarray, float]:
        """Return the rows' log-likelihoods, and the error of the log Z that they share."""
        anchor = self.anchor(parameters, seed)
        annealer = Annealer(self.backend, self.kind, parameters, anchor, 32, seed)
        log_partition, error = rough_log_partition(annealer, n_steps)
        return -self.free_energy(parameters, rows, seed) - log_partition, error
