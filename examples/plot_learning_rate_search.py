"""
Searching for a learning rate
=============================

``score`` is a normalised log-likelihood, so ``GridSearchCV`` needs no labels and no scorer. With
16 hidden units log Z is exact, and the differences below are those of training alone.
"""

import warnings

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, KFold

from sklearn_grbm import BernoulliRBMInductive

X = load_digits().data > 7
rates, samplers = [0.001, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0], ["cd", "pcd"]
search = GridSearchCV(
    BernoulliRBMInductive(16, max_iter=60, random_state=0),
    {"learning_rate": rates, "sampler": samplers},
    cv=KFold(3, shuffle=True, random_state=0),
)
with warnings.catch_warnings():
    warnings.simplefilter("ignore", ConvergenceWarning)  # The grid is meant to hold bad rates.
    search.fit(X)
print(f"Best: {search.best_params_}, at {search.best_score_:.2f} nats")

# %%
# Too low a rate has not finished in 60 epochs, and too high a rate does not settle. The bars
# show the standard deviation over the folds.
results = search.cv_results_
_, ax = plt.subplots(figsize=(6, 4), layout="constrained")
for sampler in samplers:
    rows = results["param_sampler"] == sampler
    mean, spread = results["mean_test_score"][rows], results["std_test_score"][rows]
    ax.errorbar(rates, mean, spread, marker="o", capsize=3, label=f'sampler="{sampler}"')
automatic = BernoulliRBMInductive(16, max_iter=1).fit(X).learning_rate_
ax.axvline(automatic, color="grey", linestyle=":", label='learning_rate="auto"')
ax.set(xscale="log", xlabel="learning rate", ylabel="held-out log-likelihood (nats)")
ax.legend()
plt.show()
