"""
Source separation, beside FastICA
=================================

Two independent Laplace sources are mixed. A Gaussian RBM with four hidden units can put an
opposite pair of them on each source. From a random start it does not always do so, and ``n_init``
keeps the best of several starts.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklearn_grbm import GaussianBinaryRBM, ICADensity, analysis, compare_with_fastica, datasets

mixture = datasets.make_laplace_mixture(20_000, random_state=0)
X_train, X_test = np.split(mixture.data, 2)
rbm = GaussianBinaryRBM(4, init="random", n_init=8, max_iter=50, random_state=0)

# %%
# One call fits the RBM and its rivals. An Amari error of 0 is perfect recovery. FastICA with a
# Laplace density is the true model of these data, so it should win.
table = compare_with_fastica(
    X_train, X_test, mixing=mixture.mixing, rbm=rbm, n_trials=1, random_state=0
)
print(table)
print(f"The true density scores {mixture.log_density(X_test).mean():.4f}.")

# %%
# The RBM's density is a mixture of Gaussians, so it rounds the corners that the true one has. Each
# arrow is the shift that one hidden unit gives the mean.
rbm.fit(X_train)
densities = {
    "true density": mixture.log_density,
    "FastICA, Laplace density": ICADensity("laplace", random_state=0).fit(X_train).score_samples,
    "Gaussian RBM": rbm.score_samples,
}
grid = np.stack(np.meshgrid(*[np.linspace(-5, 5, 150)] * 2))
_, axes = plt.subplots(1, 3, figsize=(10, 3.7), sharey=True, layout="constrained")
for ax, (name, log_density) in zip(axes, densities.items(), strict=True):
    heights = log_density(grid.reshape(2, -1).T).reshape(grid.shape[1:])
    ax.scatter(*X_test[:2000].T, s=2, color="silver")
    ax.contour(*grid, heights, levels=np.arange(-7, -1), linewidths=1)
    ax.set(title=name, xlim=(-5, 5), ylim=(-5, 5), aspect="equal")
origin = rbm.intercept_visible_
for mean in rbm.inverse_transform(np.eye(4)):
    axes[-1].annotate("", mean, origin, arrowprops={"color": "tab:red", "arrowstyle": "->"})

# %%
# ``separate_sources`` merges the filters that lie on one axis, and gives signals as FastICA does.
# Here three sensors each pick up three waves. The order and signs of the results are arbitrary,
# and FastICA's are the cleaner.
rng, time = np.random.default_rng(0), np.linspace(0, 80, 10_000)
waves = np.column_stack([np.sin(2 * time), np.sign(np.sin(3 * time)), 2 * (time % 1) - 1])
waves += rng.normal(scale=0.15, size=waves.shape)
sensors = waves @ rng.uniform(0.5, 1.5, size=(3, 3))
rbm = GaussianBinaryRBM(8, whiten="zca", init="random", max_iter=30, random_state=0).fit(sensors)
signals = {
    "sensors": sensors,
    "true sources": waves,
    "Gaussian RBM": analysis.separate_sources(rbm, sensors, n_sources=3).sources,
    "FastICA": ICADensity(random_state=0).fit_transform(sensors),
}
_, axes = plt.subplots(3, 4, figsize=(10, 3.7), sharex=True, layout="constrained")
for column, (name, values) in zip(axes.T, signals.items(), strict=True):
    column[0].set_title(name)
    for ax, signal in zip(column, values.T, strict=True):
        ax.plot(time[:800], signal[:800], linewidth=0.6)
plt.show()
