"""Annealed importance sampling (Neal 2001), forward and in reverse (Burda et al. 2015).

Forward AIS anneals from the base distribution to the model. It errs low on log Z, which flatters
the model. Reverse AIS starts at the data's hidden states, anneals back, and errs high.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from joblib import Parallel, delayed
from numpy import ndarray
from numpy.random import Generator
from scipy.special import expit, logit

from .._backends import Backend, serial_blas
from .._data.draws import Stream, next_seed
from .._data.rows import N_SAMPLED_ROWS, WORKSPACE_SIZE, Rows
from .._model.device import DeviceRBM
from .._model.rbm import RBM
from .chains import BaseDistribution, Chains
from .collapsed import MAX_COUPLED_IN_ANNEALING, collapsed_chains

N_SUMMARY_STATES = 1024
"""Enough hidden states to show a cluster that holds one row in 200, and a share to 0.015."""


@dataclass(frozen=True)
class DataSummary:
    """What annealing knows of a model's data. A fitted model keeps this in place of its rows.

    The two means define the papers' base distribution, and the states show the clusters.
    """

    visible_mean: ndarray
    """Of shape (n_visible,)."""
    hidden_mean: ndarray
    """The mean (n_hidden,) of P(h = 1 | x)."""
    hidden_states: ndarray
    """Boolean draws (n_states, n_hidden) from P(h | x), for rows x in random order."""
    n_rows: int
    """How many rows those stand for; 0 if they are the model's own chains."""

    @classmethod
    def of(cls, rbm: RBM, rows: Rows, mean: ndarray, seed: int, n_states: int) -> Self:
        rng = np.random.default_rng(seed)
        sample = rows.sample(max(N_SAMPLED_ROWS, n_states), rng)
        chances = np.vstack([expit(rbm.hidden_logits(x)) for x in sample.at_scale_one(rbm, rng)])
        states = rng.random((n_states, rbm.n_hidden)) < chances[np.arange(n_states) % len(sample)]
        # Few rows are used again. In a pattern, the mean of one row's draws would give it away.
        rng.shuffle(states[len(sample) :])
        return cls(mean, chances.mean(axis=0), states, rows.n_effective)

    def updated(self, rbm: RBM, rows: Rows, data_mean: ndarray, seed: int) -> Self:
        """Mix in a stream's newest chunk, forgetting over N_SAMPLED_ROWS rows."""
        n_rows = self.n_rows + len(rows)
        share = min(len(rows) / min(n_rows, N_SAMPLED_ROWS), 1)
        replaced = np.random.default_rng(n_rows).random(len(self.hidden_states)) < share
        newer = self.of(rbm, rows, data_mean, seed, replaced.sum())
        hidden_mean = self.hidden_mean + share * (newer.hidden_mean - self.hidden_mean)
        states = self.hidden_states.copy()
        states[replaced] = newer.hidden_states
        return type(self)(data_mean, hidden_mean, states, n_rows)


CHAINS_PER_BLOCK = 128
"""The unit of parallel work: one block holds the default 100 chains."""
_REFRESH_INTERVAL = 256  # Steps after which the chains' running float32 sums are recomputed.
_EVEN_SHARE = 0.2  # Of a new schedule is spaced evenly, in case the last run missed a hard spot.
_MIN_BASE_RATE = 1e-4  # The base distribution must cover units that the data never turn on.
_BURN_IN_SHARE, _MIN_BURN_IN = 0.25, 32  # Steps at beta = 1 before reverse AIS, by its length.
# What a chain's step costs besides its products: random numbers and exp, and calls from Python.
_COST_PER_UNIT, _COST_PER_CHAIN = 150, 1e4

MAX_N_BETAS = 16384
"""The longest schedule that is chosen automatically."""
RELATIVE_ROUNDING = 1e-6
"""The error that float32 arithmetic leaves in a log weight."""


class AnnealedChains(NamedTuple):
    """Chains at the end of their annealing."""

    log_weights: ndarray
    """Of shape (n_chains,). Going forward, each weight is an unbiased estimate of Z."""
    step_std: ndarray
    """Each step's standard deviation of the chains' log-ratios (n_betas - 1,), by rising beta."""
    hidden: ndarray
    """The chains' boolean states (n_chains, n_hidden) at beta = 1."""


def base_with_means(rbm: RBM, visible_mean: ndarray, hidden_mean: ndarray) -> BaseDistribution:
    """Return independent units with these means: one distribution, or one for each row."""
    hidden_bias = logit(np.clip(hidden_mean, _MIN_BASE_RATE, 1 - _MIN_BASE_RATE))
    return BaseDistribution(rbm.visible.bias_for_mean(visible_mean), hidden_bias)


def refined_schedule(betas: ndarray, step_std: ndarray, n_betas: int) -> ndarray:
    """Place inverse temperatures densely where the last run's log weights spread fastest."""
    lengths = (1 - _EVEN_SHARE) * step_std / (step_std.sum() or 1)
    distance = np.append(0, np.cumsum(lengths + _EVEN_SHARE * np.diff(betas)))
    return np.interp(np.linspace(0, distance[-1], n_betas), distance, betas)


@dataclass(frozen=True)
class Annealer:
    """Runs chains between an RBM and base distributions of independent units."""

    backend: Backend
    rbm: RBM
    summary: DataSummary
    n_chains: int
    seed: int
    n_jobs: int | None = 1

    def data_base(self) -> BaseDistribution:
        """Return the one base distribution of the papers, which has the data's means."""
        return base_with_means(self.rbm, self.summary.visible_mean, self.summary.hidden_mean)

    def _base_log_z(self, base: BaseDistribution) -> ndarray:
        """Return the log Z of one base distribution, or of each chain's."""
        visible_bias, hidden_bias = np.atleast_2d(*base)
        hidden, units = np.logaddexp(0, hidden_bias).sum(axis=1), self.rbm.visible
        return hidden + units.log_sum(visible_bias) + units.gaussian.log_constant()

    def _start_chains(self, hidden: ndarray, base: BaseDistribution) -> Chains:
        model, upload = DeviceRBM(self.backend, self.rbm), self.backend.from_numpy
        base = BaseDistribution(*map(upload, base))
        return collapsed_chains(model, base, upload(hidden), MAX_COUPLED_IN_ANNEALING)

    def burn_in(self, hidden: ndarray, n_steps: int, rng: Generator) -> Chains:
        """Start chains at the states ``hidden`` (n_chains, n_hidden), and run them at beta = 1."""
        chains = self._start_chains(hidden, self.data_base())
        chains.run(n_steps, rng)
        return chains

    def _anneal(self, chains: Chains, betas: ndarray, rng: Generator) -> tuple[ndarray, ndarray]:
        """Move the chains along ``betas``; return their log weights, and each step's spread."""
        backend, n_chains = self.backend, len(chains.hidden)
        random = backend.random_stream(next_seed(rng))
        ones = backend.zeros(n_chains) + 1
        beta = ones * float(betas[0])
        log_weights, step_std = np.zeros(n_chains), np.empty(len(betas) - 1)
        for first in range(0, len(step_std), _REFRESH_INTERVAL):
            steps = range(first, min(first + _REFRESH_INTERVAL, len(step_std)))
            log_ratios = backend.zeros(len(steps), n_chains)
            chains.refresh()
            for step in steps:
                previous, beta = beta, ones * float(betas[step + 1])
                log_ratios[step - first] = chains.log_ratio(previous, beta)
                chains.move(beta, random)
            on_host = backend.to_numpy(log_ratios).astype(np.float64)
            log_weights += on_host.sum(axis=0)
            step_std[steps] = on_host.std(axis=1)
        return log_weights, step_std

    @serial_blas()
    def _run_forward(self, betas: ndarray, base: BaseDistribution, block: slice) -> AnnealedChains:
        rng = np.random.default_rng([self.seed, Stream.FORWARD_AIS, len(betas), block.start])
        shape = block.stop - block.start, self.rbm.n_hidden
        chains = self._start_chains(rng.random(shape) < expit(base.hidden_bias), base)
        log_weights, step_std = self._anneal(chains, betas, rng)
        hidden = self.backend.to_numpy(chains.hidden) > 0
        return AnnealedChains(log_weights + self._base_log_z(base), step_std, hidden)

    @serial_blas()
    def _run_reverse(self, betas: ndarray, base: BaseDistribution, block: slice) -> AnnealedChains:
        rng = np.random.default_rng([self.seed, Stream.REVERSE_AIS, len(betas), block.start])
        starts = self.summary.hidden_states.take(range(block.start, block.stop), 0, mode="wrap")
        chains = self.burn_in(starts, max(int(_BURN_IN_SHARE * len(betas)), _MIN_BURN_IN), rng)
        hidden = self.backend.to_numpy(chains.hidden) > 0
        log_weights, step_std = self._anneal(chains, betas[::-1], rng)
        return AnnealedChains(log_weights - self._base_log_z(base), step_std[::-1], hidden)

    def _in_blocks(
        self, run_block: Callable[..., AnnealedChains], betas: ndarray, base: BaseDistribution
    ) -> AnnealedChains:
        """Share the chains among workers. Each block has a random stream of its own."""
        jobs, is_shared = [], base.hidden_bias.ndim == 1
        size = CHAINS_PER_BLOCK
        if not self.backend.is_host:  # A GPU takes all its chains at once, if they fit.
            size = max(WORKSPACE_SIZE // (sum(self.rbm.weights.shape) + _REFRESH_INTERVAL), size)
        for first in range(0, self.n_chains, size):
            block = slice(first, min(first + size, self.n_chains))
            own_base = base if is_shared else BaseDistribution(*(bias[block] for bias in base))
            jobs.append(delayed(run_block)(betas, own_base, block))
        log_weights, step_stds, hidden = zip(*Parallel(self.n_jobs)(jobs), strict=True)
        return AnnealedChains(np.hstack(log_weights), np.mean(step_stds, 0), np.vstack(hidden))

    def forward(self, betas: ndarray, base: BaseDistribution) -> AnnealedChains:
        """Anneal over the rising schedule ``betas``, from one base or from one for each chain."""
        return self._in_blocks(self._run_forward, betas, base)

    def reverse(self, betas: ndarray) -> AnnealedChains:
        """Anneal from the data's states back to ``data_base``. Each weight estimates 1 / Z."""
        return self._in_blocks(self._run_reverse, betas, self.data_base())

    def cost(self, n_chains: int, n_steps: float) -> float:
        """Return the time of so many steps, in multiplications: 3e10 take about a second."""
        weights = self.rbm.weights
        step_cost = weights.size + _COST_PER_UNIT * sum(weights.shape) + _COST_PER_CHAIN
        return n_steps * n_chains * step_cost
