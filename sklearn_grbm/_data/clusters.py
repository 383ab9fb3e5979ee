"""k-means, for the clusters of rows and of hidden states."""

from itertools import combinations

import numpy as np
from scipy.cluster.vq import kmeans
from sklearn.cluster import kmeans_plusplus

from .discrete import MIN_COUNT
from .draws import next_seed

N_MODES = 8
"""The clusters that stand for the data's modes: so few that a hundred chains tell their shares."""

# The distance between two centers, in deviations along the line that joins them. The two halves of
# a Gaussian are 2.6 apart, and those of a uniform distribution 3.5.
_MIN_SEPARATION = 7
_MIN_PROGRESS = 0.01  # In the mean distance. The clusters only have to cover the modes.


def k_means(points: np.ndarray, n_clusters: int, rng: np.random.Generator) -> np.ndarray:
    """Return at most ``n_clusters`` centers of points (n_points, n_columns) of about unit scale."""
    if points.size <= 1:  # SciPy would take one number for a count of clusters.
        return points[:1]
    points, seed = points.astype(np.float64), next_seed(rng)
    start, _ = kmeans_plusplus(points, min(n_clusters, len(points)), random_state=seed)
    return kmeans(points, start, thresh=_MIN_PROGRESS)[0]


def nearest_center(points: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Return the index (n_points,) of the center that is nearest to each point."""
    return (points @ centers.T - (centers**2).sum(axis=1) / 2).argmax(axis=1)


def membership(points: np.ndarray, n_clusters: int, rng: np.random.Generator) -> np.ndarray:
    """Return a 0/1 matrix (n_clusters_found, n_points) of which points each cluster has."""
    labels = nearest_center(points, k_means(points, n_clusters, rng))
    return 1.0 * (np.unique(labels)[:, None] == labels)


def _are_far_apart(rows: np.ndarray, members: np.ndarray, resolution: float) -> bool:
    clusters = [rows[member > 0] for member in members]
    if len(clusters) < 2 or min(map(len, clusters)) < MIN_COUNT:
        return False
    for first, second in combinations(clusters, 2):
        line = first.mean(axis=0) - second.mean(axis=0)
        variance = (np.var(first @ line) + np.var(second @ line)) / (2 * line @ line)
        if line @ line < _MIN_SEPARATION**2 * max(variance, resolution**2):
            return False
    return True


def far_clusters(rows: np.ndarray, *, are_bits: bool) -> np.ndarray | None:
    """Return the ``membership`` of the finest split of rows into far clusters, if there is one."""
    # No cluster of bits counts as narrower than half a step, so that one bit does not make two.
    resolution, rng = 0.5 * are_bits, np.random.default_rng(0)
    if 2 * len(rows) < rows.shape[1]:  # Any split of so few rows looks separated.
        return None
    splits = (membership(rows, n_clusters, rng) for n_clusters in range(N_MODES, 1, -1))
    return next((members for members in splits if _are_far_apart(rows, members, resolution)), None)
