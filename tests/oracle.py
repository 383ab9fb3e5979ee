"""Plain float64 formulas, written from the papers and sharing no code with the package."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logsumexp, softmax
from scipy.stats import norm


def states(n):
    return np.array(list(itertools.product([0.0, 1.0], repeat=n)))


def softplus(x):
    return np.logaddexp(0, x)


@dataclass
class Binary:
    W: np.ndarray
    b: np.ndarray
    c: np.ndarray

    def free_energy(self, X):
        return -X @ self.b - softplus(X @ self.W + self.c).sum(axis=-1)

    def log_hidden_weights(self):
        H = states(len(self.c))
        return H @ self.c + softplus(H @ self.W.T + self.b).sum(axis=1)

    def log_z(self):
        return logsumexp(self.log_hidden_weights())

    def log_density(self, X):
        return -self.free_energy(X) - self.log_z()

    def flip_log_ratios(self, X):
        neighbours = np.abs(X[:, None, :] - np.eye(X.shape[1]))
        return self.free_energy(X)[:, None] - self.free_energy(neighbours)


@dataclass
class Gaussian:
    """In the notation of Melchior et al., with a sigma for each visible unit."""

    W: np.ndarray
    b: np.ndarray
    c: np.ndarray
    sigma: np.ndarray

    def hidden_probability(self, X):
        return expit(X / self.sigma**2 @ self.W + self.c)

    def free_energy(self, X):
        quadratic = (((X - self.b) / self.sigma) ** 2).sum(axis=-1) / 2
        return quadratic - softplus(X / self.sigma**2 @ self.W + self.c).sum(axis=-1)

    def means(self):
        return self.b + states(len(self.c)) @ self.W.T

    def log_hidden_weights(self):
        """Eq. 30, times Z."""
        shift = ((self.means() ** 2 - self.b**2) / self.sigma**2).sum(axis=1) / 2
        return states(len(self.c)) @ self.c + shift + np.log(np.sqrt(2 * np.pi) * self.sigma).sum()

    def log_z(self):
        return logsumexp(self.log_hidden_weights())

    def log_density(self, X):
        """Eq. 23: the mixture of Gaussians."""
        components = norm.logpdf(X[:, None, :], self.means(), self.sigma).sum(axis=2)
        return logsumexp(components + self.log_hidden_weights(), axis=1) - self.log_z()


def hidden_distribution(model):
    return softmax(model.log_hidden_weights())


def finite_differences(function, point, step=1e-5):
    shifts = step * np.eye(len(point))
    return np.array([function(point + d) - function(point - d) for d in shifts]) / (2 * step)
