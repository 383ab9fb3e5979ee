"""Where the training of a Gaussian model starts, in whitened coordinates."""

import warnings

import numpy as np
from scipy.special import logit
from sklearn.exceptions import ConvergenceWarning

from ._columns import spaced_positions, two_valued
from ._core.frame import Moments, whitening_frame
from ._core.model import Parameters
from ._core.problem import Problem
from ._core.rows import Rows
from ._core.staircase import MOST_UNITS_PER_SOURCE, fit_staircase
from ._core.trainer import SIGMA_FLOOR, State, initial_state
from ._ica import independent_rotation

_MOST_ICA_CELLS = 2**24


def small_normal(shape: tuple[int, int], rng: np.random.Generator) -> Parameters:
    zeros = np.zeros(shape[0])
    return Parameters(rng.normal(0, 0.01, shape), zeros, np.zeros(shape[1]), zeros)


def _glorot(shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    return np.sqrt(6 / sum(shape)) * rng.uniform(-1, 1, shape)


def melchior(shape: tuple[int, int], tau: float, rng: np.random.Generator) -> Parameters:
    """Glorot weights, and the hidden bias of Eq. 37."""
    weights, zeros = _glorot(shape, rng), np.zeros(shape[0])
    return Parameters(weights, zeros, np.log(tau) - (weights**2).sum(axis=0) / 2, zeros)


def _bias_for(weights: np.ndarray, chance: float) -> np.ndarray:
    """The hidden bias that turns each unit on by this chance, in a model with zero mean."""
    return logit(chance) - (0.5 - chance) * (weights**2).sum(axis=0)


def active(shape: tuple[int, int], rng: np.random.Generator) -> Parameters:
    """Glorot weights, with a fifth of the units on and the data's mean and variance.

    Units that are rarely on leave the plateau around a single Gaussian very slowly, and give
    features too faint for a linear model.
    """
    weights, chance = _glorot(shape, rng), 0.2
    explained = chance * (1 - chance) * (weights**2).sum() / max(shape[0], 1)
    return Parameters(
        weights,
        -chance * weights.sum(axis=1),
        _bias_for(weights, chance),
        np.full(shape[0], np.log1p(-min(explained, 0.5)) / 2),
    )


def with_switches(start: Parameters, rows: Rows) -> Parameters:
    """Give each two-valued column one unit that is its value, using up to half of the units.

    Left alone, training would share such a column among several units, which no sampler can
    then switch together.
    """
    weights, bias, hidden_bias, log_sigma = (part.copy() for part in start)
    sample = rows.read(spaced_positions(len(rows), len(bias))).astype(np.float64)
    columns = np.flatnonzero(two_valued(sample))[: (len(hidden_bias) + 1) // 2]
    units, values = np.arange(len(columns)), sample[:, columns] / SIGMA_FLOOR
    low, gap = values.min(axis=0), np.ptp(values, axis=0)
    weights[columns], weights[:, units] = 0, 0
    weights[columns, units], bias[columns], log_sigma[columns] = gap, low, np.log(SIGMA_FLOOR)
    hidden_bias[units] = logit((values > low).mean(axis=0)) - gap * (low + gap / 2)
    return Parameters(weights, bias, hidden_bias, log_sigma)


def _ica_rows(rows: Rows, n_visible: int) -> int:
    return min(
        len(rows), max(250 * n_visible, 10_000), max(_MOST_ICA_CELLS // max(n_visible, 1), 2)
    )


def ica_helps(rows: Rows, shape: tuple[int, int]) -> bool:
    """Whether each source can have a pair of units, and the rows are many and about white."""
    n_visible, n_hidden = shape
    if not 0 < 2 * n_visible <= n_hidden or _ica_rows(rows, n_visible) < 40 * n_visible:
        return False
    sample = rows.sample(_ica_rows(rows, n_visible), np.random.default_rng(0))
    moments = _moments(sample, n_visible)
    variances = np.linalg.eigvalsh(moments.scatter / moments.n_rows)
    return bool(variances[0] > 0.25 and variances[-1] < 4)


def _moments(rows: Rows, n_visible: int) -> Moments:
    chunks = (chunk.astype(np.float64) for chunk in rows.chunks())
    return Moments.empty(n_visible, full=True).extended(chunks)


def _independent_sources(
    rows: Rows, n_visible: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return FastICA's sources, and the direction in which each moves a row."""
    sample = rows.sample(_ica_rows(rows, n_visible), rng)
    frame = whitening_frame(_moments(sample, n_visible), "zca")
    white = np.vstack([frame.forward(chunk).astype(np.float32) for chunk in sample.chunks()])
    if not white.size:
        return white, np.empty((n_visible, 0))
    with warnings.catch_warnings():
        # Sources that are nearly Gaussian never settle, and training goes on from here anyway.
        warnings.simplefilter("ignore", ConvergenceWarning)
        rotation, _ = independent_rotation(white, random_state=int(rng.integers(2**31)))
    return white @ rotation.T.astype(np.float32), (frame.backward(rotation) - frame.mean).T


def from_ica(shape: tuple[int, int], problem: Problem, rng: np.random.Generator) -> Parameters:
    """Give pairs of units to FastICA's sources, and random weights to the spare ones."""
    n_visible, n_hidden = shape
    sources, directions = _independent_sources(problem.rows, n_visible, rng)
    if not (n_sources := sources.shape[1]):
        return active(shape, rng)
    per_source = int(np.clip(n_hidden // (2 * n_sources) * 2, 2, MOST_UNITS_PER_SOURCE))
    rank_by_tails = np.abs(sources).mean(axis=0).argsort().argsort()
    used = rank_by_tails[:, None] * per_source + np.arange(per_source) < n_hidden
    fitted = fit_staircase(sources, used, learn_sigma=problem.settings.sigma_rate > 0)
    bias = directions @ fitted.visible_bias
    spare = _glorot(shape, rng)[:, used.sum() :]
    chance = float(np.clip(1 / n_visible, 0.01, 0.2))

    def with_spare(weights: np.ndarray) -> Parameters:
        return Parameters(
            np.hstack([directions[:, used.nonzero()[0]] * fitted.weights[used], weights]),
            bias - chance * weights.sum(axis=1),
            np.append(fitted.hidden_bias[used], _bias_for(weights, chance) - bias @ weights),
            np.full(n_visible, fitted.log_sigma),
        )

    if not spare.size:
        return with_spare(spare)
    # Far out in a tail, spare units can join the pairs in a spurious mode: shrink them till not.
    starts = [with_spare(scale * spare) for scale in (1, 0.5, 0.25, 0.1)]
    rows = problem.rows.sample(500, rng)
    scores = np.array([problem.rough_scores(start, rows, 32, 0)[0].mean() for start in starts])
    return starts[np.argmax(scores > scores.max() - 0.5 - 0.02 * n_visible)]


def carried_over(state: State, before: np.ndarray, after: np.ndarray) -> State:
    """Follow a stream whose set of varying columns has changed; new ones start unconnected."""
    old = Parameters(*state["parameters"])
    _, sources, targets = np.intersect1d(before, after, return_indices=True)

    def moved(values: np.ndarray) -> np.ndarray:
        result = np.zeros((len(after), *values.shape[1:]))
        result[targets] = values[sources]
        return result

    new = Parameters(
        moved(old.weights), moved(old.visible_bias), old.hidden_bias, moved(old.log_sigma)
    )
    return {
        **initial_state(new, state["seed"]),
        "n_updates": state["n_updates"],
        "random": state["random"],
    }
