"""Annealed importance sampling (Neal 2001), forward and in reverse (Burda et al. 2015)."""

from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed
from scipy.special import entr, expit, logit, logsumexp, softmax

from .._backends import Backend, serial_blas
from .chains import Chains, best_chains
from .model import RBM, Biases, Parameters

DIRECTIONS = ("ais", "reverse_ais")

_CHAINS_PER_BLOCK = 128
_REFRESH_INTERVAL = 256  # Steps after which running float32 fields are computed anew.
_ROUNDING = 1e-6  # The relative error that float32 sampling leaves in a log weight.


class Anchor(NamedTuple):
    """What annealing needs to know of where a model's data lie."""

    visible_mean: np.ndarray
    hidden_mean: np.ndarray
    hidden_states: np.ndarray

    def blended(self, newer: "Anchor", share: float, seed: int) -> "Anchor":
        """Let the newest rows of a stream take over a share of the summary."""
        replaced = np.random.default_rng(seed).random((len(self.hidden_states), 1)) < share
        return Anchor(
            newer.visible_mean,
            self.hidden_mean + min(share, 1) * (newer.hidden_mean - self.hidden_mean),
            np.where(replaced, newer.hidden_states, self.hidden_states),
        )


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


class Run(NamedTuple):
    """One direction's estimate, with what the run saw on its way."""

    estimate: LogPartition
    spread: np.ndarray
    """The standard deviation over chains of each step's log-ratio, by rising beta."""
    hidden: np.ndarray
    """The chains' states at beta = 1."""
    shares: np.ndarray
    """The weights that make those states a sample of the model."""

    @property
    def n_active(self) -> float:
        return float(self.shares @ self.hidden.sum(axis=1))


class Block(NamedTuple):
    log_weight: np.ndarray
    spread: np.ndarray
    hidden: np.ndarray


@dataclass
class Annealer:
    """Runs chains between one model and the independent units that match its data."""

    backend: Backend
    kind: type[RBM]
    parameters: Parameters
    anchor: Anchor
    n_chains: int
    seed: int
    n_jobs: int | None = 1

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """Workers get the plain fields, and make their own buffers."""
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    def __post_init__(self) -> None:
        backend, kind = self.backend, self.kind
        self.model = kind(backend, self.parameters)
        hidden_bias = logit(np.clip(self.anchor.hidden_mean, 1e-4, 1 - 1e-4))
        visible_bias = kind.bias_for_mean(self.anchor.visible_mean)
        self.base = Biases(backend.from_numpy(visible_bias), backend.from_numpy(hidden_bias))
        self._base_rates = expit(hidden_bias)
        self.base_log_partition = (
            float(np.logaddexp(0, hidden_bias).sum())
            + float(self.model.log_visible_sum(self.base.visible[None])[0])
            + kind.log_constant(self.parameters)
        )

    def _rng(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *purpose])

    def settle(self, hidden: np.ndarray, n_steps: int, rng: np.random.Generator) -> Chains:
        """Run chains on the model itself, from these states."""
        chains = best_chains(self.model, self.base, hidden)
        random = self.backend.random_stream(int(rng.integers(2**63)))
        beta = self.backend.from_numpy(np.ones(len(hidden)))
        replay = self.backend.replayer()
        for _ in range(n_steps):
            replay(lambda: chains.move(beta, random))
        return chains

    def _anneal(
        self, chains: Chains, betas: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each chain's log weight, and the spread of each step's log-ratio."""
        backend, n_chains = self.backend, len(chains.hidden)
        random = backend.random_stream(int(rng.integers(2**63)))
        start, end, ratio = (backend.zeros(n_chains) for _ in range(3))
        start[...], replay = float(betas[0]), backend.replayer()

        def advance() -> None:
            ratio[...] = chains.log_ratio(start, end)
            chains.move(end, random)
            start[...] = end

        log_weight, spread = np.zeros(n_chains), np.empty(len(betas) - 1)
        for first in range(0, len(spread), _REFRESH_INTERVAL):
            steps = range(first, min(first + _REFRESH_INTERVAL, len(spread)))
            ratios = backend.zeros(len(steps), n_chains)
            chains.refresh()
            for step in steps:
                end[...] = float(betas[step + 1])
                replay(advance)
                ratios[step - first] = ratio
            block = backend.to_numpy(ratios).astype(np.float64)
            log_weight += block.sum(axis=0)
            spread[steps] = block.std(axis=1)
        return log_weight, spread

    def _estimate(self, log_weight: np.ndarray, sign: int, method: str) -> LogPartition:
        n_chains = len(log_weight)
        log_mean = float(logsumexp(log_weight) - np.log(n_chains))
        weight = np.exp(log_weight - log_mean)
        value = self.base_log_partition + sign * log_mean
        rounding = _ROUNDING * (abs(log_mean) + abs(self.base_log_partition))
        stderr = np.hypot(weight.std(ddof=1) / np.sqrt(n_chains), rounding)
        return LogPartition(value, float(stderr), float(n_chains / np.mean(weight**2)), method)

    def _block(self, betas: np.ndarray, reverse: bool, first: int, size: int) -> Block:
        rng, to_numpy = self._rng(int(reverse), len(betas), first), self.backend.to_numpy
        with serial_blas():
            if not reverse:
                hidden = rng.random((size, self.model.n_hidden)) < self._base_rates
                chains = best_chains(self.model, self.base, hidden)
                return Block(*self._anneal(chains, betas, rng), to_numpy(chains.hidden) > 0)
            states = self.anchor.hidden_states
            starts = states[np.arange(first, first + size) % len(states)]
            chains = self.settle(starts, max(len(betas) // 4, 32), rng)
            hidden = to_numpy(chains.hidden) > 0
            log_weight, spread = self._anneal(chains, betas[::-1], rng)
            return Block(log_weight, spread[::-1], hidden)

    def run(self, betas: np.ndarray, directions: tuple[str, ...] = DIRECTIONS) -> list[Run]:
        """Estimate log Z in each direction.

        "ais" starts at the base and errs low, which flatters the model. "reverse_ais" starts at
        the data's hidden states, burnt in, and errs high. Chains run in blocks with seeds of
        their own, so that the result does not depend on ``n_jobs``.
        """
        firsts = range(0, self.n_chains, _CHAINS_PER_BLOCK)
        blocks = Parallel(self.n_jobs)(
            delayed(replace(self)._block)(  # A copy, as threads must not share buffers.
                betas, method != "ais", first, min(_CHAINS_PER_BLOCK, self.n_chains - first)
            )
            for method in directions
            for first in firsts
        )
        runs = []
        for i, method in enumerate(directions):
            log_weights, spreads, states = zip(
                *blocks[i * len(firsts) :][: len(firsts)], strict=True
            )
            log_weight = np.concatenate(log_weights)
            estimate = self._estimate(log_weight, 1 if method == "ais" else -1, method)
            shares = softmax(log_weight if method == "ais" else np.zeros_like(log_weight))
            runs.append(Run(estimate, np.mean(spreads, axis=0), np.vstack(states), shares))
        return runs

    def scattered_states(self, n_states: int, rng: np.random.Generator) -> np.ndarray:
        """Hidden states from all off to all on; in every other one, the units pull together."""
        weights, density = self.parameters.weights, np.linspace(0, 1, n_states)[:, None]
        states = rng.random((n_states, self.model.n_hidden)) < density
        pull = rng.standard_normal((n_states // 2, len(weights))) @ weights
        for _ in range(4):
            ranks = (-pull).argsort(axis=1).argsort(axis=1)
            states[1::2] = ranks < 0.6 * density[1::2] * self.model.n_hidden
            pull = states[1::2] @ weights.T @ weights
        return states

    def lower_bound(self, n_starts: int, n_steps: int) -> tuple[float, float]:
        """Return a certain lower bound on log Z, and the number of units on where it was found.

        It climbs the mean-field bound from the data and from scattered states, so it finds heavy
        modes that both directions of annealing can miss.
        """
        model, backend, rng = self.model, self.backend, self._rng(2)
        from_data = self.anchor.hidden_states[: n_starts // 4]
        starts = np.vstack([from_data, self.scattered_states(n_starts - len(from_data), rng)])
        hidden = self.settle(starts, n_steps, rng).hidden
        visible = backend.zeros(n_starts, model.n_visible)
        for _ in range(n_steps):
            model.visible_field(hidden, visible)
            model.visible_mean(visible, model.visible_bias)
            model.hidden_mean_field(visible, hidden)
        model.visible_field(hidden, visible)
        visible += model.visible_bias
        mean = np.clip(backend.to_numpy(hidden).astype(np.float64), 0, 1)
        bounds = (
            backend.to_numpy(model.log_visible_sum(visible))
            + mean @ self.parameters.hidden_bias
            + (entr(mean) + entr(1 - mean)).sum(axis=1)
        )
        best = bounds.argmax()
        bound = bounds[best] + self.kind.log_constant(self.parameters)
        return float(bound), float(mean[best].sum())


def pilot_anchor(
    backend: Backend, kind: type[RBM], parameters: Parameters, n_states: int, seed: int
) -> Anchor:
    """Stand in for the data of a model that has none, with chains from scattered states."""
    n_visible, n_hidden = parameters.weights.shape
    blank = Anchor(np.full(n_visible, 0.5), np.full(n_hidden, 0.5), np.zeros((0, n_hidden), bool))
    annealer = Annealer(backend, kind, parameters, blank, n_states, seed)
    rng = np.random.default_rng([seed, 3])
    chains = annealer.settle(annealer.scattered_states(n_states, rng), 100, rng)
    states = rng.permutation(backend.to_numpy(chains.hidden) > 0)
    mean = kind.expected_rows(parameters, states.astype(np.float64))
    rows = kind.draw_rows(parameters, mean, rng)
    hidden_mean = expit(kind.hidden_logits(parameters, rows)).mean(axis=0)
    return Anchor(mean.mean(axis=0), hidden_mean, states)
