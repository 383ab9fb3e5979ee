"""The papers' own training settings, as dictionaries of estimator parameters.

>>> from sklearn_grbm import GaussianBinaryRBM, recipes
>>> GaussianBinaryRBM(196, **recipes.MELCHIOR_2017).sampler
'cd'
>>> GaussianBinaryRBM(196, **recipes.MELCHIOR_2017 | {"max_iter": 10}).max_iter
10
"""

from typing import Any

__all__ = ["MARLIN_2010", "MELCHIOR_2017"]

MELCHIOR_2017: dict[str, Any] = {
    "sampler": "cd",
    "n_gibbs_steps": 1,
    "whiten": "zca",
    "variance": "diag",
    "n_scales": 1,
    "init": "melchior",
    "tau": 0.01,
    "learn_visible_bias": False,
    "scaled_weights": False,
    "sigma_rate": 0.01,
    "optimizer": "sgd",
    "learning_rate": 0.1,
    "learning_rate_schedule": "constant",
    "momentum": 0.0,
    "weight_decay": 0.0,
    "max_update_norm": 0.01,
    "centering": False,
    "averaging": False,
    "balance_modes": False,
    "batch_size": 100,
    "max_iter": 200,
}
"""For ``GaussianBinaryRBM``: how Melchior et al. train on natural image patches."""

MARLIN_2010: dict[str, Any] = {
    "principle": "sml",
    "init": "normal",
    "n_gibbs_steps": 1,
    "optimizer": "sgd",
    "learning_rate": 0.05,
    "learning_rate_schedule": "constant",
    "momentum": 0.5,
    "weight_decay": 1e-4,
    "centering": False,
    "averaging": True,
    "balance_modes": False,
    "batch_size": 100,
    "max_iter": 100,
}
"""For ``BernoulliRBMInductive``: the protocol of Marlin et al., with the principle they favour.

They chose the rate, momentum and weight decay on validation rows for each data set and
principle, so those three values are only a start. They did not average iterates for CD.
"""
