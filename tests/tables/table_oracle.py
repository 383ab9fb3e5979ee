"""A table's RBM written as the mixture that it is, with one component for each hidden state."""

from itertools import pairwise

import numpy as np
from oracle import states
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

from sklearn_grbm._columns.categories import CategoryCodec
from sklearn_grbm._columns.numbers import NumberCodec
from sklearn_grbm._columns.schema import Schema
from sklearn_grbm._columns.warp import Warp
from sklearn_grbm._model.gaussian import GaussianBlock
from sklearn_grbm._model.layer import Layer
from sklearn_grbm._model.rbm import RBM
from sklearn_grbm._model.softmax import SoftmaxBlock


def random_model(n_normal, sizes, n_hidden, *, scales=True, strength=0.6, seed=0):
    rng, edges = np.random.default_rng(seed), np.cumsum([0, *sizes])
    weights = strength * rng.normal(size=(n_normal + edges[-1], n_hidden))
    bias = rng.normal(size=len(weights)) / 2 - weights.sum(axis=1) / 2
    matrix = np.eye(n_normal) + rng.normal(size=(n_normal, n_normal)) / (1 + 2 * n_normal**0.5)
    mixture = (np.array([0.5, 1, 2.5]), np.array([0.3, 0.6, 0.1])) if scales and n_normal else ()
    gaussian = GaussianBlock(bias[:n_normal], rng.normal(size=n_normal) / 4, matrix, *mixture)
    layer = Layer.of(gaussian, SoftmaxBlock(bias[n_normal:], np.array(sizes, int)))
    return RBM(layer, weights, rng.normal(size=n_hidden) / 2)


def plain_schema(rbm, cells):
    """A schema whose rows are the cells, to within 1e-12, and which has counted these."""
    line = NumberCodec(
        warp=Warp.asinh(0, 1e7, 0, 1e-7), limits=(ends := np.array([-1e3, 1e3])), seen=ends
    )
    categories = (CategoryCodec(np.arange(size)) for size in rbm.visible.levels.sizes)
    schema = Schema(None, (*[line] * rbm.visible.n_normal, *categories))
    return schema.updated(cells, None, keeps_counts=False)


def with_flat(rbm, flat):
    """The model with these weights, biases and log sigmas."""
    ends = np.cumsum([rbm.weights.size, len(rbm.weights), rbm.n_hidden])
    weights, bias, hidden_bias, log_sigma = np.split(flat, ends)
    units = rbm.visible.with_bias(bias).with_gaussian(log_sigma=log_sigma)
    return RBM(units, weights.reshape(rbm.weights.shape), hidden_bias)


class Mixture:
    def __init__(self, rbm):
        units, self.n = rbm.visible, rbm.visible.n_normal
        gaussian, self.hidden = units.gaussian, states(rbm.n_hidden)
        self.scales = gaussian.scales, gaussian.scale_weights
        activation = self.hidden @ rbm.weights.T + units.bias
        decoding = (
            np.linalg.inv(gaussian.decorrelation / np.exp(gaussian.log_sigma))
            if self.n
            else np.eye(0)
        )
        self.means, self.covariance = activation[:, : self.n] @ decoding, decoding.T @ decoding
        groups = [activation[:, a:b] for a, b in pairwise(units.edges)]
        self.levels = [softmax(group, axis=1) for group in groups]
        log_weights = self.hidden @ rbm.hidden_bias + sum(logsumexp(x, axis=1) for x in groups)
        log_weights += ((activation**2 - units.bias**2)[:, : self.n]).sum(axis=1) / 2
        volume = self.n * np.log(2 * np.pi) / 2 + np.linalg.slogdet(decoding)[1]
        self.log_z, self.weights = logsumexp(log_weights) + volume, softmax(log_weights)

    def joint(self, cells):
        """p(scale, h, observed cells), of shape (n_scales, n_states)."""
        seen, result = np.flatnonzero(~np.isnan(cells[: self.n])), []
        for scale, weight in zip(*self.scales, strict=True):
            density = weight * self.weights
            if len(seen):
                noise = multivariate_normal(cov=scale**2 * self.covariance[np.ix_(seen, seen)])
                density = density * noise.pdf(cells[seen] - scale * self.means[:, seen])
            for levels, level in zip(self.levels, cells[self.n :], strict=True):
                density = density * (1 if np.isnan(level) else levels[:, int(level)])
            result.append(density)
        return np.array(result)

    def log_density(self, rows):
        return np.log([self.joint(cells).sum() for cells in rows])

    def number_means(self, cells):
        """The posterior mean of each number, by regression within each component."""
        seen, joint = ~np.isnan(cells[: self.n]), self.joint(cells)
        slopes = np.linalg.solve(self.covariance[np.ix_(seen, seen)], self.covariance[seen])
        prior = np.array(self.scales[0]) @ joint @ self.means / joint.sum()
        return prior + (cells[: self.n] - prior)[seen] @ slopes

    def draw(self, n_rows, rng):
        chosen = rng.choice(len(self.hidden), n_rows, p=self.weights)
        noise = rng.standard_normal((n_rows, self.n)) @ np.linalg.cholesky(self.covariance).T
        numbers = (self.means[chosen] + noise) * rng.choice(
            self.scales[0], (n_rows, 1), p=self.scales[1]
        )
        levels = [
            (x[chosen].cumsum(axis=1) < rng.random((n_rows, 1))).sum(axis=1) for x in self.levels
        ]
        return np.column_stack([numbers, *levels]).astype(float)
