"""
Giving each cluster its share
=============================

Persistent chains stay in the cluster where they start, so plain training learns each cluster's
shape but not its weight. By default, ``fit`` measures those weights and mends them. Without that,
``score`` warns that they are wrong.
"""

import warnings

import matplotlib.pyplot as plt
import numpy as np
from sklearn.decomposition import PCA

from sklearn_grbm import BernoulliRBMInductive

# Five populations, each with its own frequencies of 100 bits.
rng = np.random.default_rng(0)
frequencies = rng.beta(0.4, 0.4, (5, 100)).clip(0.02, 0.98)
population = rng.choice(5, 2000, p=[0.35, 0.25, 0.2, 0.15, 0.05])
X_train, X_test = np.split(rng.random((2000, 100)) < frequencies[population], 2)

rows = {"Test rows": X_test}
for balance_modes in (False, True):
    rbm = BernoulliRBMInductive(16, balance_modes=balance_modes, max_iter=300, random_state=0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        score = rbm.fit(X_train).score(X_test)
    print(f"balance_modes={balance_modes}: {score:.1f} nats.", *(w.message for w in caught))
    rows[f"Samples, balance_modes={balance_modes}"] = rbm.sample(1000, random_state=0)

# %%
# Each number is the share of the rows that lie nearest to that population.

pca = PCA(2, random_state=0).fit(X_train)
figure, axes = plt.subplots(1, 3, figsize=(10, 3.4), sharex=True, sharey=True, layout="constrained")
for ax, (title, X) in zip(axes, rows.items(), strict=True):
    nearest = ((X[:, None] - frequencies) ** 2).sum(axis=2).argmin(axis=1)
    ax.scatter(*pca.transform(X).T, c=nearest, s=4, cmap="tab10", vmin=0, vmax=9, alpha=0.5)
    for index, center in enumerate(pca.transform(frequencies)):
        ax.annotate(f"{np.mean(nearest == index):.0%}", center, ha="center", weight="bold")
    ax.set(title=title, xticks=[], yticks=[])
plt.show()
