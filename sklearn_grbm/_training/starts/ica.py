"""``init="ica"``: find independent sources, model each on its own, and join those models."""

import warnings
from typing import Any

import numpy as np
from sklearn.decomposition import FastICA
from sklearn.exceptions import ConvergenceWarning

from ..._columns.whitening import fit_whitening
from ..._data.draws import next_seed
from ..._data.moments import Moments
from ..._data.rows import Rows
from ..._model.gaussian import GaussianBlock
from ..._model.layer import Layer
from ..._model.rbm import RBM
from ..profile import sample_for_ica
from .simple import ACTIVITY, SPARSE_ACTIVITY, hidden_bias_for
from .source_model import MAX_UNITS_PER_SOURCE, fit_source_model

_MAX_SINGULAR_VALUE_ERROR = 0.01  # Those of a rotation are 1; rounding alone moves them far less.
_SPARE_SCALE = 0.1  # Larger random weights could join the pairs in a spurious mode, far out.


def fastica_rotation(white: np.ndarray, **options: Any) -> tuple[np.ndarray, int]:
    """Run FastICA on white rows, and return its rotation (rank, rank) and its iterations.

    On few rows with nearly Gaussian sources its iterate can become singular in float32, which
    gives huge or NaN filters and no warning. It is then run again in float64.
    """
    ica = FastICA(whiten=False, **options)
    try:
        with np.errstate(all="ignore"):
            left, lengths, right = np.linalg.svd(ica.fit(white).components_.astype(np.float64))
        if white.dtype == np.float64 or np.abs(lengths - 1).max() < _MAX_SINGULAR_VALUE_ERROR:
            # The nearest rotation in float64, so that it adds exactly nothing to a Jacobian.
            return left @ right, int(ica.n_iter_)
    except ValueError:  # NaN has reached LAPACK.
        if white.dtype == np.float64:
            raise
    return fastica_rotation(white.astype(np.float64), **options)


def ica_start(start: RBM, rows: Rows, rng: np.random.Generator, *, learns_sigma: bool) -> RBM:
    """Give each source pairs of hidden units. Any spare units keep small random weights."""
    (n_visible, n_hidden), sample = start.weights.shape, sample_for_ica(rows, rng)
    whitening = fit_whitening(Moments.empty(n_visible, full=True).updated(sample.chunks()), "zca")
    if not (n_sources := len(whitening.columns)):
        return start
    white = np.vstack([whitening.encode(chunk).astype(np.float32) for chunk in sample.chunks()])
    # Nearly Gaussian sources never converge, and training continues from here anyway.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        rotation, _ = fastica_rotation(white, random_state=next_seed(rng))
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
