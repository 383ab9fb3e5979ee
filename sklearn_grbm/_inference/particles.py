"""Weighted samples of a model's hidden states, and the estimate of log Z that they give."""

from typing import NamedTuple, Self

import numpy as np
from numpy import ndarray
from scipy.optimize import minimize
from scipy.special import expit, logsumexp, softmax

from .._data.draws import effective_size

N_STDERRS = 3
"""A difference of more standard errors than this is not chance."""
_FEW_CHAINS = 1e-7  # So many reverse chains stand for none, which gives the forward estimate.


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


# Results that users have saved name the class by its public place, which will not move.
LogPartition.__module__ = "sklearn_grbm"


class Particles(NamedTuple):
    """An importance sample of a model's hidden states."""

    hidden: ndarray
    """Boolean, of shape (n_states, n_hidden)."""
    log_weights: ndarray
    """Of shape (n_states,). Some may be -inf. The weights sum to an estimate of Z."""
    estimate: LogPartition = LogPartition(np.nan, np.inf, 0.0, "ais")
    """log Z with its error, if the particles come straight from ``anneal`` or from enumeration."""
    n_betas: int = 0
    """The length of the schedule that gave them."""

    @property
    def weights(self) -> ndarray:
        return softmax(self.log_weights)

    @property
    def log_total(self) -> float:
        return float(logsumexp(self.log_weights))

    @property
    def ess(self) -> float:
        """The effective sample size."""
        return effective_size(self.weights)

    def tilted(self, tilt: ndarray) -> Self:
        """Return these states as a sample of the model whose hidden bias is higher by ``tilt``."""
        return type(self)(self.hidden, self.log_weights + self.hidden @ tilt)


def merged(samples: list[Particles], efforts: ndarray) -> Particles:
    """Average several samples of one model, in proportion to ``efforts``."""
    pairs = zip(samples, np.log(efforts / efforts.sum()), strict=True)
    log_weights = np.hstack([each.log_weights + log_share for each, log_share in pairs])
    return Particles(np.vstack([each.hidden for each in samples]), log_weights)


def bennett(log_weights: ndarray, back: ndarray, groups: ndarray) -> tuple[ndarray, ndarray]:
    """Join forward and reverse chains by the acceptance ratio of Bennett (1976).

    Each group of chains has a Z of its own, and at least one forward chain; ``back`` marks the
    reverse ones. Return log weights (n_chains,) that sum to Z within each group, and the variance
    (n_groups,) of each log Z. No chain can outweigh one reverse chain's share of its group.
    """
    n_forward = np.bincount(groups, ~back)
    n_reverse = np.bincount(groups, back) + _FEW_CHAINS
    logits, signs = log_weights + np.log(n_reverse / n_forward)[groups], np.where(back, -1, 1)
    width = np.ptp(logits) - 2 * np.log(_FEW_CHAINS / len(groups))
    log_z = np.full(len(n_forward), (logits.max() + logits.min()) / 2)
    # expit(logit - log Z) is the chance that a chain with this weight is a reverse one. Bisection
    # finds the log Z at which as many forward chains look like reverse ones as the other way round.
    while (width := width / 2) > _FEW_CHAINS:
        excess = np.bincount(groups, signs * expit(signs * (logits - log_z[groups])))
        log_z += width * np.where(excess > _FEW_CHAINS, 1, -1)
    chances = expit(logits := logits - log_z[groups])
    terms = chances, chances**2, chances * expit(-logits)
    total, squares, overlap = (np.bincount(groups, each) + np.finfo(float).tiny for each in terms)
    variance = np.maximum(squares / total / overlap - 1 / n_forward, 0)
    # That formula grows exponentially with a gap between the directions, but the error is half of it.
    variance = (2 * np.arcsinh(np.sqrt(variance) / 2)) ** 2
    return (log_z - np.log(total))[groups] - np.logaddexp(0, -logits), variance


def fit_tilt(log_weights: ndarray, offsets: ndarray, strength: ndarray | float) -> ndarray:
    """Return the t under which ``offsets`` (n_states, n_dimensions) have a weighted mean near 0.

    A state's log weight rises by ``t.offset``, and t has a penalty of ``strength.t**2 / 2``.
    """

    def loss(tilt: ndarray) -> tuple[float, ndarray]:
        tilted, pull = normalized + offsets @ tilt, strength * tilt
        log_total = np.logaddexp.reduce(tilted)  # SciPy's checks cost more than a small sum.
        return log_total + pull @ tilt / 2, np.exp(tilted - log_total) @ offsets + pull

    normalized = log_weights - logsumexp(log_weights)
    return minimize(loss, np.zeros(offsets.shape[1]), jac=True, method="L-BFGS-B").x
