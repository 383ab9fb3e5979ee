"""
Sampling where Gibbs chains do not mix
======================================

A model with two far modes gives the second one a quarter of its mass. Block Gibbs chains stay in
the mode where they start, while ``sample`` gives each mode its share.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklearn_grbm import GaussianBinaryRBM

rbm = GaussianBinaryRBM.from_parameters([[12.0]], [np.log(1 / 3) - 72], [0.0], random_state=0)
chains = np.zeros((2000, 1))
for _ in range(200):
    chains = rbm.gibbs(chains)

axis = np.linspace(-4, 16, 300)
figure, axes = plt.subplots(1, 2, figsize=(9, 3), sharey=True, layout="constrained")
draws = {"200 Gibbs steps from 0": chains, "sample": rbm.sample(2000, random_state=0)}
for ax, (title, rows) in zip(axes, draws.items(), strict=True):
    ax.hist(rows[:, 0], bins=60, range=(-4, 16), density=True, label="draws")
    ax.plot(axis, np.exp(rbm.score_samples(axis[:, None])), label="density")
    ax.set(title=title, xlabel="x")
axes[1].legend()
plt.show()
