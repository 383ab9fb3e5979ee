"""
Stacked RBMs in a Pipeline
==========================

A ``Pipeline`` trains its steps one after another, which is greedy layer-wise training. A Gaussian
RBM takes the real-valued input. Its output is in [0, 1], so a binary RBM can follow it directly,
and draws its training bits from those probabilities.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from sklearn_grbm import BernoulliRBMInductive, GaussianBinaryRBM

# %%
# The grey levels are integers, and some pixels are nearly always 0. Noise of one grey level makes
# them continuous, as Gaussian units assume.
X, y = load_digits(return_X_y=True)
X += np.random.default_rng(0).uniform(size=X.shape)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)

stack = make_pipeline(
    GaussianBinaryRBM(128, whiten=None, variance="spherical", max_iter=100, random_state=0),
    BernoulliRBMInductive(64, max_iter=100, random_state=0),
    LogisticRegression(max_iter=1000),
).fit(X_train, y_train)
print(f"Test accuracy of the stack: {stack.score(X_test, y_test):.1%}")

# %%
# A slice of the pipeline gives any layer. Depth is not free accuracy: nothing here tunes the
# layers on the labels, so check each against the one below it.
layers = {
    "pixels": lambda rows: rows / 16,
    "first layer": stack[:1].transform,
    "second layer": stack[:2].transform,
}
_, axes = plt.subplots(1, 3, figsize=(10, 3.6), layout="constrained")
for ax, (name, features) in zip(axes, layers.items(), strict=True):
    classifier = LogisticRegression(max_iter=1000).fit(features(X_train), y_train)
    points = PCA(2).fit_transform(features(X_test))
    dots = ax.scatter(*points.T, c=y_test, cmap="tab10", s=10)
    ax.set(title=f"{name}: {classifier.score(features(X_test), y_test):.1%}", xticks=[], yticks=[])
    ax.set_xlabel("first two principal components")
axes[-1].legend(*dots.legend_elements(), loc="center left", bbox_to_anchor=(1, 0.5), title="digit")
plt.show()
