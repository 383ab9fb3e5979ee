"""``init="ica"``: find independent sources, model each on its own, and join those models."""

import numpy as np
from sklearn.decomposition import FastICA

from ..._columns.whitening import fit_whitening, nearest_rotation
from ..._data.draws import next_seed
from ..._data.moments import Moments
from ..._data.rows import Rows
from ..._model.gaussian import GaussianBlock
from ..._model.layer import Layer
from ..._model.rbm import RBM
from ..profile import sample_for_ica
from .simple import ACTIVITY, SPARSE_ACTIVITY, hidden_bias_for
from .source_model import MAX_UNITS_PER_SOURCE, fit_source_model

_SPARE_SCALE = 0.1  # Larger random weights could join the pairs in a spurious mode, far out.


def independent_axes(white: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Turn axes (n_sources, rank) towards the sources of white rows, by FastICA's iteration.

    Nearly Gaussian sources never converge. scikit-learn's ``FastICA`` would warn of that, and
    silencing a warning changes the filters of all threads.
    """
    defaults, axes = FastICA(), nearest_rotation(axes)
    for _ in range(defaults.max_iter):
        slopes = np.tanh(axes.astype(white.dtype) @ white.T)
        curvatures = 1 - np.einsum("kn,kn->k", slopes, slopes) / len(white)
        old, axes = axes, nearest_rotation(slopes @ white / len(white) - curvatures[:, None] * axes)
        if np.abs((old * axes).sum(axis=1)).min() > 1 - defaults.tol:
            break
    return axes


def ica_start(start: RBM, rows: Rows, rng: np.random.Generator, *, learns_sigma: bool) -> RBM:
    """Give each source pairs of hidden units. Any spare units keep small random weights."""
    (n_visible, n_hidden), sample = start.weights.shape, sample_for_ica(rows, rng)
    whitening = fit_whitening(Moments.empty(n_visible, full=True).updated(sample.chunks()), "zca")
    if not 0 < 2 * (n_sources := len(whitening.columns)) <= len(sample):  # Or it would find rows.
        return start
    white = np.vstack([whitening.encode(chunk).astype(np.float32) for chunk in sample.chunks()])
    axes = np.random.RandomState(next_seed(rng)).normal(size=(n_sources, n_sources))
    rotation = independent_axes(white, axes)
    sources = white @ rotation.T.astype(np.float32)
    mixing = whitening.linear_part().decode(rotation).T  # (n_visible, n_sources)

    # If there are too few units for all sources, those with the heaviest tails come first.
    per_source = int(np.clip(n_hidden // (2 * n_sources) * 2, 2, MAX_UNITS_PER_SOURCE))
    rank_by_tails = np.abs(sources).mean(axis=0).argsort().argsort()
    used = rank_by_tails[:, None] * per_source + np.arange(per_source) < n_hidden
    model = fit_source_model(sources, used, learn_sigma=learns_sigma)

    bias, spare = mixing @ model.visible_bias, _SPARE_SCALE * start.weights[:, used.sum() :]
    activity = float(np.clip(1 / n_visible, SPARSE_ACTIVITY, ACTIVITY))
    block = GaussianBlock(bias - activity * spare.sum(axis=1), np.full(n_visible, model.log_sigma))
    weights = np.hstack([mixing[:, used.nonzero()[0]] * model.weights[used], spare])
    spare_bias = hidden_bias_for(spare, activity) - bias @ spare
    return RBM(Layer.of(block), weights, np.append(model.hidden_bias[used], spare_bias))
