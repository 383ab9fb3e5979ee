"""k-means, for the clusters of rows and of hidden states. The core cannot import scikit-learn's."""

import numpy as np

_N_ITERATIONS = 6  # The clusters only have to cover the modes, not to be the best ones.
_MIN_SQUARED_DISTANCE = 1e-3  # Points closer than this are copies, up to float32 rounding.


def nearest_center(points: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Return the index (n_points,) of the center that is nearest to each point."""
    return (points @ centers.T - (centers**2).sum(axis=1) / 2).argmax(axis=1)


def membership(labels: np.ndarray) -> np.ndarray:
    """Return a 0/1 matrix (n_labels_used, n_points) of which points have each label."""
    return (np.unique(labels)[:, None] == labels).astype(np.float32)


def _spread_centers(
    points: np.ndarray, n_centers: int, rng: np.random.Generator, greed: int
) -> np.ndarray:
    """The k-means++ start (Arthur & Vassilvitskii 2007), which favours small and far clusters."""
    norms = (points**2).sum(axis=1)
    chosen, squared_distance = [int(rng.integers(len(points)))], np.full(len(points), np.inf)
    while len(chosen) < n_centers:
        to_newest = norms + norms[chosen[-1]] - 2 * (points @ points[chosen[-1]])
        squared_distance = np.minimum(squared_distance, to_newest.clip(0))
        if squared_distance.max() < _MIN_SQUARED_DISTANCE:
            break
        odds = (squared_distance / squared_distance.max()) ** greed
        chosen.append(rng.choice(len(points), p=odds / odds.sum()))
    return points[chosen]


def k_means(
    points: np.ndarray, n_clusters: int, rng: np.random.Generator, greed: int = 1
) -> np.ndarray:
    """Return at most ``n_clusters`` centers of points (n_points, n_columns) of about unit scale.

    A higher ``greed`` starts at farther points. That finds far clusters, but also outliers.
    """
    points = points.astype(np.float32)
    centers = _spread_centers(points, n_clusters, rng, greed)
    for _ in range(_N_ITERATIONS):
        members = membership(nearest_center(points, centers))
        centers = members @ points / members.sum(axis=1, keepdims=True)
    return centers
