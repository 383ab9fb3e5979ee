"""
Filling the cells of a table
============================

``MixedRBM`` learns from a table with holes, and then fills them. Its means are the best single
guesses, and its draws show how sure it is of each.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_wine
from sklearn.impute import KNNImputer

from sklearn_grbm import MixedRBM

wine = load_wine(as_frame=True)
truth = wine.data.assign(cultivar=wine.target_names[wine.target])
table = truth.mask(np.random.default_rng(0).random(truth.shape) < 0.2)

rbm = MixedRBM(16, max_iter=300, random_state=0).fit(table)
filled, hidden = rbm.impute(table), table.isna()
print(f"Cultivars that are right: {(filled == truth).cultivar[hidden.cultivar].mean():.0%}")

numbers, std = wine.data.columns, wine.data.std()
by_neighbours = KNNImputer().set_output(transform="pandas").fit_transform(table[numbers] / std)
for name, guesses in {"MixedRBM": filled[numbers], "KNNImputer": by_neighbours * std}.items():
    errors = ((guesses - wine.data) / std)[hidden]
    print(f"{name}: RMS error of {np.sqrt(np.nanmean(errors**2)):.2f} deviations")

# %%
# Each bar spans nine tenths of the draws for one hidden cell.

tables = [rbm.impute(table, draw=True, random_state=seed) for seed in range(60)]
figure, axes = plt.subplots(1, 3, figsize=(10, 3.4), layout="constrained")
for ax, name in zip(axes, ["flavanoids", "color_intensity", "proline"], strict=True):
    true = truth[name][hidden[name]]
    low, high = np.quantile([each[name][hidden[name]] for each in tables], [0.05, 0.95], axis=0)
    ax.vlines(true, low, high, alpha=0.4)
    ax.plot(true, filled[name][hidden[name]], ".")
    ax.axline((true.min(), true.min()), slope=1, color="grey", linewidth=0.8)
    ax.set(title=name, xlabel="True value", ylabel="Filled value")
plt.show()
