"""Restricted Boltzmann machines for scikit-learn, with a likelihood that can be trusted."""

from . import recipes
from ._bernoulli import BernoulliRBMInductive
from ._gaussian import GaussianBinaryRBM
from ._warnings import LikelihoodWarning
from ._whitening import Whitener

__version__ = "0.1.0"

__all__ = [
    "BernoulliRBMInductive",
    "GaussianBinaryRBM",
    "LikelihoodWarning",
    "Whitener",
    "recipes",
]
