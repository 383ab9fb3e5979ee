"""
The principles side by side
===========================

Six ways to train one binary RBM on digits. With 16 hidden units the log-likelihood is exact.
:doc:`/choosing` says when to use which.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from sklearn_grbm import BernoulliRBMInductive, plotting

NAMES = {
    "sml": "stochastic maximum likelihood",
    "cd": "contrastive divergence",
    "pl": "pseudo-likelihood",
    "rm": "ratio matching",
    "gsm": "generalized score matching",
    "mpf": "minimum probability flow",
}

X_train, X_test = train_test_split(load_digits().data > 7, random_state=0)
models = {
    name: BernoulliRBMInductive(16, principle=principle, max_iter=200, random_state=0).fit(X_train)
    for principle, name in NAMES.items()
}

# %%
# The bars start at the score of independent bits. Generalized score matching fits the data with
# 5% of its bits flipped, which costs it likelihood on clean rows.
on = (X_train.sum(axis=0) + 0.5) / (len(X_train) + 1)
independent = np.log(np.where(X_test, on, 1 - on)).sum(axis=1).mean()
scores = np.array([rbm.score(X_test) for rbm in models.values()])

_, ax = plt.subplots(figsize=(7, 3), layout="constrained")
bars = ax.barh(list(models), scores - independent, left=independent)
ax.bar_label(bars, [f"{score:.2f}" for score in scores], padding=3)
ax.invert_yaxis()
ax.margins(x=0.15)
ax.set_xlabel("test log-likelihood (nats)")

# %%
# All six start from the same random weights.
spacing = {"wspace": 0.08, "hspace": 0.08}
_, axes = plt.subplots(2, 3, figsize=(8.5, 6), layout="constrained", gridspec_kw=spacing)
for ax, (name, rbm) in zip(axes.flat, models.items(), strict=True):
    plotting.plot_filters(rbm.components_, ax=ax)
    ax.set_title(name, fontsize="medium")
plt.show()
