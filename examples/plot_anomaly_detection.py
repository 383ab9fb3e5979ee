"""
Anomaly detection with a threshold
==================================

An RBM learns the digits 0 to 4, and flags rows to which it gives a high free energy. The free
energy is the negative log-likelihood less a constant, so a threshold on it needs no log Z.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

from sklearn_grbm import BernoulliRBMInductive

X, y = load_digits(return_X_y=True)
X_train, X_rest = train_test_split(X[y < 5], train_size=0.5, random_state=0)
X_calibration, X_normal = train_test_split(X_rest, train_size=0.5, random_state=0)
X_novel = X[y >= 5]

rbm = BernoulliRBMInductive(32, binarize=7, max_iter=400, random_state=0).fit(X_train)

# %%
# Set the threshold on normal rows that the model has not seen. Training rows have a lower free
# energy than new ones, so a threshold set on them would raise too many alarms.
threshold = np.quantile(rbm.free_energy(X_calibration), 0.95)
normal, novel = rbm.free_energy(X_normal), rbm.free_energy(X_novel)
is_novel = np.repeat([False, True], [len(normal), len(novel)])
print(f"False alarms, aiming at 5%: {np.mean(normal > threshold):.1%}")
print(f"Novel digits caught: {np.mean(novel > threshold):.1%}")
print(f"Area under the ROC curve: {roc_auc_score(is_novel, np.append(normal, novel)):.3f}")

_, ax = plt.subplots(figsize=(6, 4), layout="constrained")
bins = np.histogram_bin_edges(np.append(normal, novel), 40)
ax.hist(normal, bins, density=True, alpha=0.6, label="digits 0 to 4, held out")
ax.hist(novel, bins, density=True, alpha=0.6, label="digits 5 to 9")
ax.axvline(threshold, color="black", linestyle="--", label="threshold")
ax.set(xlabel="free energy (nats)", ylabel="density")
ax.legend()
plt.show()
