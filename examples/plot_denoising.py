"""
De-noising and filling gaps
===========================

``denoise`` and ``impute`` return posterior means under the model. Here they repair held-out
digits, beside scikit-learn's imputers.
"""

import warnings

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer, SimpleImputer
from sklearn.model_selection import train_test_split

from sklearn_grbm import GaussianBinaryRBM

train, test = train_test_split(load_digits().data, test_size=200, random_state=0)
with warnings.catch_warnings():
    # The border pixels are mostly zero. That distorts the score, which is not used here.
    warnings.filterwarnings("ignore", "sigma stopped")
    rbm = GaussianBinaryRBM(128, random_state=0).fit(train)

rng = np.random.default_rng(0)
noisy = test + rng.normal(0, 4, test.shape)
denoised = rbm.denoise(noisy, noise=4)
print(f"Noisy: RMS error {np.sqrt(np.mean((noisy - test) ** 2)):.2f}")
print(f"denoise: {np.sqrt(np.mean((denoised - test) ** 2)):.2f}")

# %%
# Now three pixels in ten are missing.
gaps = rng.random(test.shape) < 0.3
holed = np.where(gaps, np.nan, test)
filled = {"impute": rbm.impute(holed)}
for imputer in SimpleImputer(), KNNImputer(), IterativeImputer():
    filled[type(imputer).__name__] = imputer.fit(train).transform(holed)
for name, rows in filled.items():
    print(f"{name}: RMS error {np.sqrt(np.mean((rows - test)[gaps] ** 2)):.2f}")

strips = {
    "clean": test,
    "noisy": noisy,
    "denoise": denoised,
    "gaps": holed,
    "impute": filled["impute"],
}
figure, axes = plt.subplots(len(strips), figsize=(8, 4), layout="constrained")
for ax, (name, rows) in zip(axes, strips.items(), strict=True):
    colours = plt.get_cmap("gray_r").with_extremes(bad="lightsalmon")
    ax.imshow(np.hstack(rows[:12].reshape(-1, 8, 8)), cmap=colours, vmin=0, vmax=16)
    ax.set(xticks=[], yticks=[], ylabel=name)
plt.show()
