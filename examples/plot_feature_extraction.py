"""
Features for a classifier
=========================

An RBM learns features without labels. Here it learns from
handwritten digits and their shifted copies, and a logistic regression is trained on either the
pixels or the RBM's hidden probabilities.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import shift
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from sklearn_grbm import BernoulliRBMInductive, plotting


def with_shifts(X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Add each image moved by one pixel in each of four directions."""
    moves = (0, 0), (0, 1), (0, -1), (1, 0), (-1, 0)
    copies = [shift(X.reshape(-1, 8, 8), (0, *move), order=0) for move in moves]
    return np.vstack(copies).reshape(-1, 64), np.tile(y, len(moves))


# %%
# Grey levels in [0, 1] count as probabilities. The split comes before the shifts, so that no test
# digit has a copy among the training rows.
X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X / 16, y, random_state=0)
X_train, y_train = with_shifts(X_train, y_train)
X_test, y_test = with_shifts(X_test, y_test)

rbm = BernoulliRBMInductive(100, max_iter=40, random_state=0)
models = {
    "pixels": LogisticRegression(max_iter=1000),
    "RBM features": make_pipeline(rbm, LogisticRegression(max_iter=1000)),
}
for name, model in models.items():
    print(f"Test accuracy on {name}: {model.fit(X_train, y_train).score(X_test, y_test):.1%}")

# %%
# Each row of ``components_`` is the filter of one hidden unit.
_, ax = plt.subplots(figsize=(5, 5), layout="constrained")
plotting.plot_filters(rbm.components_, ax=ax)
ax.set_title("100 filters")
plt.show()
