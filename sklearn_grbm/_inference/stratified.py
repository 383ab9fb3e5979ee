"""AIS from many base distributions at once, so that no chain has to cross between modes.

Stratum c anneals n_c chains from its base q_c. A chain that ends at h has its weight multiplied by
``r_c(h) / n_c``, where the *responsibilities* r_c(h) sum to 1 over the strata. The sum of all
weights is then unbiased for Z, and the weighted states give each mode its true share.

Any r is valid, but a good one lets each part of the model be counted by the chains that reach it.
Each local stratum has a soft *region*: the states where q_c(h) is about the largest of all.
Global chains tend to have the most even weights, so they count the regions that they are seen to
reach. Local chains count the rest.

A ``Design`` is always made from an earlier run, as one made from its own chains would be biased.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import log_softmax, logsumexp

from .._data.draws import Stream, next_seed, systematic_sample
from .annealer import RELATIVE_ROUNDING, AnnealedChains, Annealer, refined_schedule
from .chains import BaseDistribution
from .modes import Strata, find_strata
from .particles import LogPartition, Particles

N_SCOUTING_BETAS = 64
"""A schedule that is long enough to tell heavy modes from light ones."""

_SCOUTS_PER_STRATUM = 2
# The next run's chains go by the regions' masses, by the last run's chains, and by the data's
# shares. The last two guard against noise in the masses.
_MASS_PART, _LAST_PART, _SHARE_PART = 0.5, 0.25, 0.25
_GLOBAL_SHARE_RANGE = 0.2, 0.8  # Both kinds of chain are always needed, to check each other.

# Regions that are too sharp only add noise, but ones that are too soft lose the mass of a mode. So
# a design takes twice the sharpness that best tells the chains' origins from their ends.
_SHARPNESSES, _SHARPNESS_SAFETY = 0.0125 * 2.0 ** np.arange(6), 2
_STRAY_SHARE = 0.1  # Of chains may end anywhere, so that a few that do cannot soften all regions.

# Global chains take over a region if they find half of the mass that local chains find there.
# They lose it only on stronger evidence, as few local chains are then left to check them.
_TAKEOVER_SHARE, _HANDBACK_SHARE = 1 / 2, 1 / 8
# Local chains count every region if their error is below this share of the global chains' error.
_CLEARLY_LESS = 0.5
# Of Z, after leaving out a chain: float64 cannot resolve less.
_MIN_REMAINDER = np.finfo(float).resolution


@dataclass(frozen=True)
class Design:
    """How to share out and weigh the chains of a run."""

    strata: Strata
    allocation: np.ndarray
    """Each stratum's share (n_strata,) of the chains."""
    global_part: np.ndarray
    """The part (n_strata - 1,) of each local stratum's region that global chains count."""
    sharpness: float
    """A region fades out where log q_c(h) trails the largest by ``1 / sharpness`` nats."""
    betas: np.ndarray
    """The schedule, from 0 to 1."""

    def covering(self) -> Self:
        """Return this design with local chains that count part of every region, however light."""
        allocation = (self.allocation + np.append(0, self.strata.share)) / 2
        return replace(self, allocation=allocation, global_part=self.global_part / 2)

    def log_regions(self, hidden: np.ndarray, prior: np.ndarray) -> np.ndarray:
        """Return the log of how far each state lies in each region (n_states, n_strata - 1)."""
        bias = self.strata.base.hidden_bias[1:]
        log_q = hidden @ bias.T - np.logaddexp(0, bias).sum(axis=1)
        # The square ends a region quickly. A long tail would reach into other modes, and the mass
        # that it claimed there would be lost, as its chains never get so far.
        fading = (self.sharpness * (log_q.max(axis=1, keepdims=True) - log_q)) ** 2
        with np.errstate(divide="ignore"):  # A prior of 0 leaves the region to its neighbours.
            return log_softmax(np.log(prior) - fading, axis=1)


@dataclass(frozen=True)
class Run:
    """The chains of one design."""

    design: Design
    origins: np.ndarray
    """Each chain's stratum, of shape (n_chains,), in rising order. At least one is not 0."""
    chains: AnnealedChains

    @property
    def n_steps(self) -> int:
        """Of all chains together."""
        return len(self.origins) * len(self.design.betas)

    @property
    def _counts(self) -> np.ndarray:
        return np.bincount(self.origins, minlength=len(self.design.allocation))

    @property
    def _is_global(self) -> np.ndarray:
        return self.origins == 0

    def _log_own_region(self) -> np.ndarray:
        """Return the log of how far each local chain ended in its own region; 0 for the others."""
        log_regions = self.design.log_regions(self.chains.hidden, self._counts[1:])
        own = log_regions[np.arange(len(log_regions)), self.origins - 1]
        return np.where(self._is_global, 0, own)

    def _separate_log_weights(self) -> np.ndarray:
        """Return weights that estimate Z twice: over the global chains, and over the local ones."""
        return self.chains.log_weights + self._log_own_region() - np.log(self._counts[self.origins])

    def _log_regions(self) -> np.ndarray:
        return self.design.log_regions(self.chains.hidden, self.design.strata.share)

    def particles(self) -> Particles:
        """Return the chains' last states, with weights whose sum estimates Z."""
        global_part = self.design.global_part
        counted = np.where(self._is_global[:, None], global_part, 1 - global_part)
        with np.errstate(divide="ignore"):
            log_counted = logsumexp(self._log_regions() + np.log(counted), axis=1)
        return Particles(self.chains.hidden, self._separate_log_weights() + log_counted)

    def estimate(self) -> LogPartition:
        """Return log Z, with the stratified jackknife's error: large if one chain decides it."""
        states, is_alone = self.particles(), self._counts[self.origins] == 1
        # A stratum of one chain has no variance of its own, so all such strata form one group.
        groups = np.where(is_alone, self.origins[is_alone.argmax()], self.origins)
        sizes, weights = np.bincount(groups)[groups], states.weights
        n_others = np.maximum(sizes - 1, 1)
        mean_of_others = (np.bincount(groups, weights)[groups] - weights) / n_others
        shifts = np.log(np.maximum(1 - weights + mean_of_others, _MIN_REMAINDER))
        value = states.log_total
        stderr = np.hypot(np.sqrt(shifts**2 @ (n_others / sizes)), RELATIVE_ROUNDING * value)
        return LogPartition(value, float(stderr), states.ess, "ais")

    def log_weight_spread(self) -> float:
        """Return how far the log weights of one stratum typically differ: 0 if AIS is perfect."""
        differences = np.abs(np.diff(self.chains.log_weights))[np.diff(self.origins) == 0]
        return float(np.median(differences)) if len(differences) else np.inf

    def _with(self, **changes: Any) -> Self:
        return replace(self, design=replace(self.design, **changes))

    def _noise_per_chain(self, global_part: int) -> float:
        """Return the error that one chain would have, if only local or only global ones counted."""
        alone = self._with(global_part=np.full(len(self.design.global_part), global_part))
        return alone.estimate().stderr * np.sqrt(np.sum(self._is_global == global_part))

    def _log_chance_of_origins(self) -> float:
        """Return how well the regions tell each local chain's stratum from its last state."""
        log_strays = np.log(_STRAY_SHARE * self._counts[self.origins] / self._counts[1:].sum())
        return float(np.logaddexp(self._log_own_region(), log_strays)[~self._is_global].sum())

    @cached_property
    def refitted(self) -> Self:
        """With ``sharpness`` and ``global_part`` fitted to these chains, which biases them high."""
        fits = [self._with(sharpness=value)._log_chance_of_origins() for value in _SHARPNESSES]
        run = self._with(sharpness=_SHARPNESS_SAFETY * _SHARPNESSES[np.argmax(fits)])
        log_masses = run._separate_log_weights()[:, None] + run._log_regions()
        by_global = logsumexp(log_masses[self._is_global], axis=0)
        by_local = logsumexp(log_masses[~self._is_global], axis=0)
        local_noise, global_noise = map(run._noise_per_chain, (0, 1))
        if local_noise < _CLEARLY_LESS * global_noise:
            return run._with(global_part=0 * self.design.global_part)
        least_share = np.where(self.design.global_part, _HANDBACK_SHARE, _TAKEOVER_SHARE)
        return run._with(global_part=1.0 * (by_global >= by_local + np.log(least_share)))

    def next_design(self, n_betas: int) -> Design:
        """Return a design with more chains where the mass is, and more steps where it is hard."""
        run = self.refitted
        design, last = run.design, self.design.allocation[1:]
        mass = run.particles().weights @ np.exp(run._log_regions())
        need = _MASS_PART * mass + _LAST_PART * last / last.sum()
        need += _SHARE_PART * design.strata.share
        global_share = np.clip(need @ design.global_part, *_GLOBAL_SHARE_RANGE)
        # The local chains that the other regions do not need go on checking the global ones.
        spare = max(need @ design.global_part - global_share, 0) * design.strata.share
        local = need * (1 - design.global_part) + spare
        allocation = np.append(global_share, (1 - global_share) * local / local.sum())
        betas = refined_schedule(design.betas, self.chains.step_std, n_betas)
        return replace(design, allocation=allocation, betas=betas)


def run_design(annealer: Annealer, design: Design, n_chains: int) -> Run:
    rng = np.random.default_rng([annealer.seed, Stream.STRATA, len(design.betas), n_chains])
    n_global = int(np.clip(round(design.allocation[0] * n_chains), 1, n_chains - 1))
    local = systematic_sample(design.allocation[1:], n_chains - n_global, rng.random())
    origins = np.append(np.zeros(n_global, int), 1 + local)
    base = BaseDistribution(*(bias[origins] for bias in design.strata.base))
    annealer = replace(annealer, n_chains=n_chains, seed=next_seed(rng))
    return Run(design, origins, annealer.forward(design.betas, base))


def scout(annealer: Annealer, n_betas: int, max_search_batches: int) -> Run:
    """Find the model's strata, and anneal a few chains from each."""
    strata = find_strata(annealer, max_search_batches)
    n_local, betas = len(strata.share), np.linspace(0, 1, n_betas)
    counts = np.append(n_local, np.full(n_local, _SCOUTS_PER_STRATUM))
    design = Design(strata, counts / counts.sum(), np.zeros(n_local), 1.0, betas)
    return run_design(annealer, design, int(counts.sum()))
