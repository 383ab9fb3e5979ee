"""Annealed importance sampling (Neal 2001), forward and in reverse (Burda et al. 2015).

Forward AIS anneals from the base distribution to the model. It errs low on log Z, which flatters
the model. Reverse AIS starts at the data's hidden states, anneals back, and errs high.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed
from scipy.special import expit, logit, logsumexp, softmax

from ..._backends import Backend, serial_blas
from ..device import DeviceRBM
from ..rbm import RBM
from ..samplers import chains as markov
from ..seeds import Stream
from .summary import DataSummary

_CHAINS_PER_BLOCK = 128  # The unit of parallel work: one block holds the default 100 chains.
_REFRESH_INTERVAL = 256  # Steps after which the chains' running float32 sums are recomputed.
_RELATIVE_ROUNDING = 1e-6  # The error that float32 arithmetic leaves in a log weight.
_MIN_BASE_RATE = 1e-4  # The base distribution must cover units that the data never turn on.
_BURN_IN_SHARE, _MIN_BURN_IN = 0.25, 32  # Steps at beta = 1 before reverse AIS, by its length.


class LogPartition(NamedTuple):
    """The log of a model's normalising constant Z.

    Attributes
    ----------
    value : float
        log Z, in nats.
    stderr : float
        Its standard error; 0 for enumeration.
    ess : float
        The effective number of importance samples; infinite for enumeration.
    method : {"exact", "ais", "reverse_ais", "lower_bound"}
        Where the value came from.
    """

    value: float
    stderr: float
    ess: float
    method: str


class AISRun(NamedTuple):
    """The result of annealing in one direction."""

    estimate: LogPartition
    step_std: np.ndarray
    """Each step's standard deviation of the chains' log-ratios (n_betas - 1,), by rising beta."""
    hidden: np.ndarray
    """The chains' states (n_chains, n_hidden) at beta = 1."""
    weights: np.ndarray
    """The normalised weights (n_chains,) that make those states a sample of the model."""


class _BlockResult(NamedTuple):
    log_weights: np.ndarray
    step_std: np.ndarray
    hidden: np.ndarray


@dataclass(frozen=True)
class Annealer:
    """Runs chains between an RBM and the independent units that have its data's means."""

    backend: Backend
    rbm: RBM
    summary: DataSummary
    n_chains: int
    seed: int
    n_jobs: int | None = 1

    def _base_hidden_bias(self) -> np.ndarray:
        return logit(np.clip(self.summary.hidden_mean, _MIN_BASE_RATE, 1 - _MIN_BASE_RATE))

    def _on_device(self) -> tuple[DeviceRBM, markov.BaseDistribution]:
        biases = self.rbm.visible.bias_for_mean(self.summary.visible_mean), self._base_hidden_bias()
        base = markov.BaseDistribution(*map(self.backend.from_numpy, biases))
        return self.rbm.on_device(self.backend), base

    def _base_log_z(self) -> float:
        model, base = self._on_device()
        hidden = float(np.logaddexp(0, self._base_hidden_bias()).sum())
        visible = float(model.visible.log_sum(base.visible_bias[None])[0])
        return hidden + visible + self.rbm.visible.log_constant()

    def _start_chains(self, hidden: np.ndarray) -> markov.Chains:
        collapsed = markov.prefers_collapsed(self.rbm.visible, self.rbm.n_hidden)
        chain_type = markov.CollapsedChains if collapsed else markov.BlockChains
        chains = chain_type(*self._on_device(), self.backend.from_numpy(hidden))
        chains.refresh()
        return chains

    def burn_in(self, hidden: np.ndarray, n_steps: int, rng: np.random.Generator) -> markov.Chains:
        """Start chains at the states ``hidden`` (n_chains, n_hidden), and run them at beta = 1."""
        chains, replay = self._start_chains(hidden), self.backend.replayer()
        random = self.backend.random_stream(int(rng.integers(2**63)))
        beta = self.backend.zeros(len(hidden)) + 1
        for _ in range(n_steps):
            replay(lambda: chains.move(beta, random))
        return chains

    def _anneal(
        self, chains: markov.Chains, betas: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Move the chains along ``betas``; return their log weights, and ``AISRun.step_std``."""
        backend, n_chains = self.backend, len(chains.hidden)
        random = backend.random_stream(int(rng.integers(2**63)))
        beta, next_beta, log_ratio = (backend.zeros(n_chains) for _ in range(3))
        beta[...], replay = float(betas[0]), backend.replayer()

        def advance() -> None:
            log_ratio[...] = chains.log_ratio(beta, next_beta)
            chains.move(next_beta, random)
            beta[...] = next_beta

        log_weights, step_std = np.zeros(n_chains), np.empty(len(betas) - 1)
        for first in range(0, len(step_std), _REFRESH_INTERVAL):
            steps = range(first, min(first + _REFRESH_INTERVAL, len(step_std)))
            log_ratios = backend.zeros(len(steps), n_chains)
            chains.refresh()
            for step in steps:
                next_beta[...] = float(betas[step + 1])
                replay(advance)
                log_ratios[step - first] = log_ratio
            on_host = backend.to_numpy(log_ratios).astype(np.float64)
            log_weights += on_host.sum(axis=0)
            step_std[steps] = on_host.std(axis=1)
        return log_weights, step_std

    def _run_block(self, betas: np.ndarray, method: str, first: int) -> _BlockResult:
        """Run the block that starts at chain ``first``, on a random stream of its own."""
        n_chains, to_numpy = min(_CHAINS_PER_BLOCK, self.n_chains - first), self.backend.to_numpy
        stream = Stream.FORWARD_AIS if method == "ais" else Stream.REVERSE_AIS
        rng = np.random.default_rng([self.seed, stream, len(betas), first])
        with serial_blas():
            if method == "ais":
                hidden = rng.random((n_chains, self.rbm.n_hidden)) < expit(self._base_hidden_bias())
                chains = self._start_chains(hidden)
                return _BlockResult(*self._anneal(chains, betas, rng), to_numpy(chains.hidden) > 0)
            starts = self.summary.hidden_states.take(range(first, first + n_chains), 0, mode="wrap")
            chains = self.burn_in(starts, max(int(_BURN_IN_SHARE * len(betas)), _MIN_BURN_IN), rng)
            hidden = to_numpy(chains.hidden) > 0
            log_weights, step_std = self._anneal(chains, betas[::-1], rng)
            return _BlockResult(log_weights, step_std[::-1], hidden)

    def _combine(self, blocks: list[_BlockResult], method: str, base_log_z: float) -> AISRun:
        """The mean weight estimates Z / Z_base going forward, and its inverse in reverse."""
        log_weights = np.concatenate([block.log_weights for block in blocks])
        n_chains, is_forward = len(log_weights), method == "ais"
        log_mean = float(logsumexp(log_weights) - np.log(n_chains))
        relative = np.exp(log_weights - log_mean)
        rounding = _RELATIVE_ROUNDING * (abs(log_mean) + abs(base_log_z))
        stderr = float(np.hypot(relative.std(ddof=1) / np.sqrt(n_chains), rounding))
        value = base_log_z + log_mean if is_forward else base_log_z - log_mean
        return AISRun(
            LogPartition(value, stderr, float(n_chains / np.mean(relative**2)), method),
            np.mean([block.step_std for block in blocks], axis=0),
            np.vstack([block.hidden for block in blocks]),
            softmax(log_weights if is_forward else np.zeros(n_chains)),
        )

    def run(self, betas: np.ndarray, *methods: str) -> list[AISRun]:
        """Estimate log Z over the rising schedule ``betas``, by each of "ais" and "reverse_ais"."""
        firsts = range(0, self.n_chains, _CHAINS_PER_BLOCK)
        jobs = [delayed(self._run_block)(betas, name, i) for name in methods for i in firsts]
        blocks, base_log_z = iter(Parallel(self.n_jobs)(jobs)), self._base_log_z()
        return [self._combine([next(blocks) for _ in firsts], name, base_log_z) for name in methods]
