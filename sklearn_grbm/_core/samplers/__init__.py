"""Samplers: ways to estimate the negative phase, the model's side of the likelihood gradient."""

from .base import Sampler
from .collapsed import Collapsed
from .exact import Exact
from .gibbs import ContrastiveDivergence, PersistentChains
from .tempering import ParallelTempering

SAMPLERS: dict[str, type[Sampler]] = {
    "cd": ContrastiveDivergence,
    "pcd": PersistentChains,
    "pt": ParallelTempering,
    "collapsed": Collapsed,
    "exact": Exact,
}
