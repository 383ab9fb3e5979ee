"""Ways to look inside a fitted RBM, from Melchior et al. and Marlin et al."""

import itertools
import math
from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from ._core.frame import VARIANCE_FLOOR, Frame
from ._core.rows import chunks, map_rows
from ._fitted import FittedRBM, draw_seed
from ._gabor import fit_gabors
from ._gaussian import GaussianBinaryRBM
from ._validation import Number, check_value

__all__ = [
    "active_unit_histogram",
    "denoising_error",
    "fit_gabors",
    "log_experts",
    "mixture_components",
    "novelty",
    "weight_by_active_units",
]

_MOST_STATES = 2**21
_MOST_CELLS = 2**26


def _check_rbm(rbm: Any, kind: type = FittedRBM) -> None:
    if not isinstance(rbm, kind):
        expected = "GaussianBinaryRBM" + " or BernoulliRBMInductive" * (kind is FittedRBM)
        raise TypeError(
            f"rbm must be a {expected}; got {type(rbm).__name__}. From a pipeline or a search, "
            "pass the fitted RBM itself."
        )
    check_is_fitted(rbm)


def _components_by_order(
    rbm: GaussianBinaryRBM, max_active: int | None, most_states: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For 0, 1, ... active units, yield each state's active units and its weight (Eq. 30)."""
    check_value("max_active", max_active, (None, Number(0, kind=Integral)))
    n_hidden = len(rbm.components_)
    orders = range(1 + (n_hidden if max_active is None else min(max_active, n_hidden)))
    for order, count in enumerate(itertools.accumulate(math.comb(n_hidden, n) for n in orders)):
        if count > most_states:
            raise ValueError(
                f"A model with {n_hidden} hidden units has more than the limit of {most_states:,} "
                f"components to list. Pass max_active={order - 1} or less."
            )
    parameters = rbm._parameters()
    weights, bias, hidden_bias, _ = parameters
    alone = hidden_bias + bias @ weights + (weights**2).sum(axis=0) / 2
    gram = weights.T @ weights if len(orders) > 2 else np.empty((0, 0))
    log_volume = rbm._log_volume() + rbm._kind.log_constant(parameters) + bias @ bias / 2
    log_anchor = log_volume - rbm.log_partition().value
    for order in orders:
        active = np.array(list(itertools.combinations(range(n_hidden), order)), dtype=np.intp)
        log_weights = log_anchor + alone[active].sum(axis=1)
        for first, second in itertools.combinations(active.T, 2):
            log_weights += gram[first, second]
        yield active, np.exp(log_weights)


def mixture_components(rbm: GaussianBinaryRBM, max_active: int | None = None) -> Bunch:
    """Write a Gaussian RBM as a mixture of Gaussians, one for each hidden state.

    The components share one covariance, and only those with at most one active unit are placed
    and weighted freely (Eqs. 23 to 30 of Melchior et al.).

    Parameters
    ----------
    rbm : GaussianBinaryRBM
        A fitted model.
    max_active : int or None, default=None
        Lists only the states with at most this many active units. None lists all, which needs
        a small hidden layer.

    Returns
    -------
    Bunch
        One row for each component, by rising number of active units, in ``states`` (boolean),
        ``means`` and ``weights``; and the ``covariance``. All are in the user's units. The
        weights share the error of ``rbm.log_partition()``.

    Examples
    --------
    >>> from sklearn_grbm import GaussianBinaryRBM, analysis
    >>> rbm = GaussianBinaryRBM.from_parameters([[2.0]], [-2.0], [0.0])
    >>> mixture = analysis.mixture_components(rbm)
    >>> mixture.means.ravel(), mixture.weights
    (array([0., 2.]), array([0.5, 0.5]))
    """
    _check_rbm(rbm, GaussianBinaryRBM)
    n_hidden, n_features = rbm.components_.shape
    most_states = min(_MOST_STATES, max(_MOST_CELLS // (n_hidden + n_features), n_hidden + 1))
    states, weights = [], []
    for active, weight in _components_by_order(rbm, max_active, most_states):
        block = np.zeros((len(active), n_hidden), bool)
        np.put_along_axis(block, active, True, axis=1)
        states.append(block)
        weights.append(weight)
    parameters, hidden = rbm._parameters(), np.vstack(states)
    centred = Frame(*rbm._frame)._replace(mean=np.zeros(n_features))
    spread, columns = (
        centred.backward(np.diag(np.exp(parameters.log_sigma))),
        np.diag(centred.scale),
    )
    empty = columns - centred.backward(centred.forward(columns))
    return Bunch(
        states=hidden,
        means=rbm._expected_rows(parameters, hidden),
        weights=np.concatenate(weights),
        covariance=spread.T @ spread + VARIANCE_FLOOR * empty.T @ empty,
    )


def weight_by_active_units(rbm: GaussianBinaryRBM, max_active: int | None = None) -> np.ndarray:
    """Sum the mixture's weights by number of active units (Tables 2 and 3 of Melchior et al.).

    Parameters
    ----------
    rbm : GaussianBinaryRBM
        A fitted model.
    max_active : int or None, default=None
        The largest number of active units to sum over. None means all, and needs at most 21
        hidden units. What is missing from a total of 1 belongs to the states left out.

    Returns
    -------
    ndarray of shape (min(max_active, n_components) + 1,)
        The model's probability that exactly 0, 1, ... units are on. The values share the error
        of ``rbm.log_partition()``.

    Examples
    --------
    >>> from sklearn_grbm import GaussianBinaryRBM, analysis
    >>> rbm = GaussianBinaryRBM.from_parameters([[2, 0], [0, 2]], [-2, -2], [0, 0])
    >>> analysis.weight_by_active_units(rbm)
    array([0.25, 0.5 , 0.25])
    """
    _check_rbm(rbm, GaussianBinaryRBM)
    orders = _components_by_order(rbm, max_active, _MOST_STATES)
    return np.array([weights.sum() for _, weights in orders])


def log_experts(rbm: FittedRBM, X: ArrayLike) -> np.ndarray:
    """Write an RBM as a product of experts, one for each hidden unit.

    In a Gaussian model with K hidden units, an expert is a sum of two Gaussians with K times the
    model's variance: one at the visible bias, and one K weight vectors away from it.

    Parameters
    ----------
    rbm : GaussianBinaryRBM or BernoulliRBMInductive
        A fitted model.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The rows.

    Returns
    -------
    ndarray of shape (n_samples, n_components)
        The log of each expert, unnormalised. Each row sums to ``-rbm.free_energy(X)``.

    Examples
    --------
    >>> from sklearn_grbm import GaussianBinaryRBM, analysis
    >>> rbm = GaussianBinaryRBM.from_parameters([[2, 0], [0, 2]], [-2, -2], [0, 0])
    >>> analysis.log_experts(rbm, [[3.0, 0.0]]).round(2)
    array([[ 1.77, -2.12]])
    """
    _check_rbm(rbm)
    rows, parameters = rbm._check_input(X), rbm._parameters()

    def on_chunk(chunk: np.ndarray) -> np.ndarray:
        clean = _scored_rows(rbm, chunk)
        own = np.logaddexp(0, _logits(rbm, clean))
        shared = -rbm._free_energy(parameters, clean) - own.sum(axis=1)
        return own + shared[:, None] / own.shape[1]

    return map_rows(on_chunk, rows, np.float64)


def active_unit_histogram(rbm: FittedRBM, X: ArrayLike, *, random_state: Any = None) -> np.ndarray:
    """Draw a hidden state for each row, and count active units (Fig. 5 of Melchior et al.).

    Parameters
    ----------
    rbm : GaussianBinaryRBM or BernoulliRBMInductive
        A fitted model.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The rows.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the draws.

    Returns
    -------
    ndarray of shape (n_components + 1,)
        How many rows turned on exactly 0, 1, ... units.

    Examples
    --------
    >>> from sklearn_grbm import GaussianBinaryRBM, analysis
    >>> rbm = GaussianBinaryRBM.from_parameters([[50, 0], [0, 50]], [-25, -25], [0, 0])
    >>> analysis.active_unit_histogram(rbm, [[0, 0], [1, 0], [0, 1]], random_state=0)
    array([1, 2, 0])
    """
    _check_rbm(rbm)
    rows, rng = rbm._check_input(X), np.random.default_rng(draw_seed(random_state))
    encode = rbm._encoder()

    def count(chunk: np.ndarray) -> np.ndarray:
        probability = encode(chunk)
        return (rng.random(probability.shape) < probability).sum(axis=1)

    return np.bincount(map_rows(count, rows, np.intp), minlength=len(rbm.components_) + 1)


def _scored_rows(rbm: FittedRBM, chunk: np.ndarray) -> np.ndarray:
    """The rows as ``free_energy`` reads them: bits, for a Bernoulli model."""
    clean = rbm._clean(chunk)
    return clean if rbm._kind.has_sigma else (clean >= 0.5).astype(np.float64)


def _logits(rbm: FittedRBM, clean: np.ndarray) -> np.ndarray:
    return clean @ rbm.components_.T + rbm.intercept_hidden_


def _clean_and_noisy(
    rbm: FittedRBM, X: ArrayLike, noise: float, random_state: Any
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    _check_rbm(rbm)
    check_value("noise", noise, (Number(0) if rbm._kind.has_sigma else Number(0, 1, "[]"),))
    rng = np.random.default_rng(draw_seed(random_state))
    for chunk in chunks(rbm._check_input(X)):
        clean = _scored_rows(rbm, chunk)
        if rbm._kind.has_sigma:
            yield clean, clean + noise * rng.standard_normal(clean.shape)
        else:  # A fair coin changes half of the bits that it replaces.
            yield clean, np.abs(clean - (rng.random(clean.shape) < noise / 2))


def denoising_error(
    rbm: FittedRBM, X: ArrayLike, noise: float, *, random_state: Any = None
) -> float:
    """Corrupt the rows, reconstruct them once by mean field, and measure the squared error.

    This is the de-noising measure of Marlin et al. The model is not told the level of noise.

    Parameters
    ----------
    rbm : BernoulliRBMInductive or GaussianBinaryRBM
        A fitted model.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The clean rows. A Bernoulli model reads them as bits, as its ``score`` does.
    noise : float
        For a Bernoulli model, the chance that a bit is replaced by a fair coin. For a Gaussian
        one, the standard deviation of the noise added to each cell, in the user's units.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the noise. One seed gives every model of a kind the same noisy rows.

    Returns
    -------
    float
        The mean squared difference from the clean rows, per cell. Lower is better.

    Examples
    --------
    >>> from sklearn_grbm import BernoulliRBMInductive, analysis
    >>> blank = BernoulliRBMInductive.from_parameters([[0, 0]], [0], [0, 0])
    >>> analysis.denoising_error(blank, [[0, 1], [1, 1]], 0.2, random_state=0)
    0.25
    """
    errors = []
    for clean, noisy in _clean_and_noisy(rbm, X, noise, random_state):
        restored = rbm.inverse_transform(expit(_logits(rbm, noisy)))
        errors.append(((restored - clean) ** 2).mean(axis=1))
    return float(np.concatenate(errors).mean())


def novelty(rbm: FittedRBM, X: ArrayLike, noise: float, *, random_state: Any = None) -> float:
    """Corrupt the rows, and measure how much their free energy rises.

    This is the novelty measure of Marlin et al. It needs no log Z.

    Parameters
    ----------
    rbm : BernoulliRBMInductive or GaussianBinaryRBM
        A fitted model.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The clean rows. A Bernoulli model reads them as bits, as its ``score`` does.
    noise : float
        For a Bernoulli model, the chance that a bit is replaced by a fair coin. For a Gaussian
        one, the standard deviation of the noise added to each cell, in the user's units.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the noise. One seed gives every model of a kind the same noisy rows.

    Returns
    -------
    float
        The mean of F(noisy) - F(clean), in nats. Higher means that noise stands out more.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_grbm import BernoulliRBMInductive, analysis
    >>> likes_ones = BernoulliRBMInductive.from_parameters([[0, 0]], [0], [4, 4])
    >>> round(analysis.novelty(likes_ones, np.ones((1000, 2)), 0.5, random_state=0))
    2
    """
    _check_rbm(rbm)
    parameters = rbm._parameters()
    rises = [
        rbm._free_energy(parameters, noisy) - rbm._free_energy(parameters, clean)
        for clean, noisy in _clean_and_noisy(rbm, X, noise, random_state)
    ]
    return float(np.concatenate(rises).mean())
