"""The model that training starts from. Gaussian values have zero mean and about unit variance."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..._data.discrete import two_valued
from ..._data.rows import Rows
from ..._model.rbm import RBM
from ..._model.scales import rough_scales, starting_scales
from ..noise import initial_decorrelation
from ..plan import Plan
from ..training_set import TrainingSet
from . import simple
from .ica import ica_start
from .kmeans import kmeans_start


def initial_rbm(plan: Plan, data: TrainingSet, all_rows: Rows, seed: int) -> RBM:
    """Return a model with the hidden units that are to be trained.

    ``all_rows`` include the validation rows, which may hold all of a column's rare value.
    """
    found = two_valued(all_rows.chunks(), all_rows.weights) if plan.init == "indicators" else None
    n_hidden, noise, rows = plan.n_components - plan.n_soft_units, dict[str, Any](), data.rows
    # The starts know only plain units at scale 1, so the rows are brought to those.
    if data.covariance is not None:
        # A stream's first rows say too little of the correlations, and those between far clusters
        # are no noise.
        noise["decorrelation"] = matrix = np.eye(len(data.covariance))
        if not plan.is_stream and plan.init != "kmeans":
            mixed = np.delete(np.arange(len(matrix)), found.columns if found else [])
            block = np.ix_(mixed, mixed)
            matrix[block] = initial_decorrelation(data.covariance[block], n_hidden)
        rows = rows.mapped(lambda values: values @ matrix)
    if plan.n_scales > 1 and (data.layer.n_normal or not data.layer.discrete):
        sample = data.normal_sample()
        sample = sample @ noise["decorrelation"] if noise else sample
        noise["scales"], noise["scale_weights"] = starting_scales(sample, plan.n_scales)
        rows = rows.mapped(lambda values: values / rough_scales(values)[:, None])
    rbm = _plain_start(plan, replace(data, rows=rows), n_hidden, np.random.default_rng(seed))
    if found and plan.n_scales == 1:  # Scales leave no visible unit with two values.
        rbm = simple.with_indicator_units(rbm, found.where(~found.is_rare))
    if plan.variance == "fixed":
        noise["log_sigma"] = np.zeros(data.layer.n_normal)
    return replace(rbm, visible=rbm.visible.with_gaussian(**noise))


def _plain_start(plan: Plan, data: TrainingSet, n_hidden: int, rng: np.random.Generator) -> RBM:
    layer, mean = data.layer, data.mean
    if plan.principle == "gsm":
        # Match the smoothed data, or the first flips of rare bits give enormous gradients.
        mean = mean + plan.smoothing * (1 - 2 * mean)
    if plan.init == "melchior":
        return simple.melchior_start(layer, n_hidden, plan.tau, rng)
    if plan.init == "normal":
        return simple.small_start(layer, mean, n_hidden, rng)
    sparse_activity = np.clip(2 / plan.n_components, simple.SPARSE_ACTIVITY, simple.ACTIVITY)
    activity = sparse_activity if plan.init == "sparse" else simple.ACTIVITY
    rbm = simple.random_start(layer, mean, n_hidden, activity, rng)
    if plan.init == "kmeans":
        return kmeans_start(rbm, data.rows.examined().to_float64(), rng)
    if plan.init == "ica":
        return ica_start(rbm, data.rows, rng, learns_sigma=plan.variance != "fixed")
    return rbm
