"""
Drawing new rows of a table
===========================

Samples of a ``MixedRBM`` have the table's categories, whole numbers, signs and spikes, and its
relations between columns. They are not anonymised data: a model can reproduce its training rows.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sklearn_grbm import MixedRBM

# Generated trips: the means of travel decides how far, how fast and how dear they are.
rng, n_rows = np.random.default_rng(0), 2000
means = rng.choice(3, n_rows, p=[0.3, 0.25, 0.45])
distance = rng.lognormal(np.array([0.2, 1.3, 2.3])[means], 0.5)
speed = rng.lognormal(np.log([5, 16, 30])[means], 0.15)
table = pd.DataFrame(
    {
        "means": np.array(["foot", "bicycle", "taxi"])[means],
        "km": distance.round(2),
        "minutes": np.ceil(60 * distance / speed).astype(int),
        "fare": (means == 2) * (3 + distance * rng.normal(2, 0.2, n_rows)).round(1),
    }
)

rbm = MixedRBM(16, max_iter=100, random_state=0).fit(table)
tables = {
    "The table": table,
    "Samples": rbm.sample(n_rows, random_state=0),
    "Samples, given 30 minutes": rbm.sample(300, random_state=0, given={"minutes": 30}),
}
print(tables["Samples"].head())

# %%
# The fare of 0 is a point mass, so it keeps its share, and no fare is negative.

figure, axes = plt.subplots(1, 3, figsize=(10, 3.6), sharex=True, sharey=True, layout="constrained")
for ax, (title, rows) in zip(axes, tables.items(), strict=True):
    for name in rbm.categories_["means"]:
        ax.loglog("km", "minutes", ".", data=rows[rows.means == name], label=name, markersize=3)
    ax.set(title=f"{title}\n{(rows.fare == 0).mean():.0%} free", xlabel="km")
axes[0].set(ylabel="minutes")
axes[0].legend()
plt.show()
