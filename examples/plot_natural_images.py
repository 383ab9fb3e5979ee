"""
Filters of natural images
=========================

A Gaussian RBM learns localised filters from patches of scikit-learn's two photographs, as
ICA does. It starts from random weights here: by default, a model with two units a column starts
from ICA's solution, and the likeness would prove nothing.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_sample_images

from sklearn_grbm import GaussianBinaryRBM, ICADensity, analysis, datasets, plotting

# %%
# Halving the photographs hides their JPEG blocks. Each patch is also divided by its contrast;
# without that, the RBM's filters on these two pictures are much noisier.
photographs = load_sample_images().images
halved = [image[:426].reshape(213, 2, 320, 2, 3).mean(axis=(1, 3)) for image in photographs]
patches = datasets.load_patches(50_000, 8, images=halved, random_state=0)
patches /= np.sqrt(patches.var(axis=1, keepdims=True) + 10)
X_train, X_test = np.split(patches, [40_000])

rbm = GaussianBinaryRBM(64, init="random", max_iter=50, random_state=0).fit(X_train)
ica = ICADensity(random_state=0).fit(X_train)
print(f"Test log-likelihood: RBM {rbm.score(X_test):.1f}, FastICA {ica.score(X_test):.1f} nats")

# %%
# Whitening happens inside both, and ``components_`` acts on the patches as given. Removing each
# patch's mean leaves 63 directions, so ICA has 63 filters.
_, axes = plt.subplots(1, 2, figsize=(9, 4.8), layout="constrained")
for ax, (name, model) in zip(axes, {"Gaussian RBM": rbm, "FastICA": ica}.items(), strict=True):
    plotting.plot_filters(model.components_, ax=ax)
    ax.set_title(name)

# %%
# The code is sparse: most patches turn few units on.
counts = analysis.active_unit_histogram(rbm, X_test, random_state=0)
_, ax = plt.subplots(figsize=(6, 3), layout="constrained")
ax.bar(np.arange(len(counts)), counts)
ax.set(xlabel="hidden units on", ylabel="test patches")
plt.show()
