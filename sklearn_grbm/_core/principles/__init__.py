"""Inductive principles: each gives the gradient of the objective that training maximises."""

from .base import Principle
from .likelihood import MaximumLikelihood
from .one_flip import GeneralizedScoreMatching, ProbabilityFlow, PseudoLikelihood, RatioMatching
from .score_matching import ScoreMatching

PRINCIPLES: dict[str, type[Principle]] = {
    "ml": MaximumLikelihood,
    "pl": PseudoLikelihood,
    "rm": RatioMatching,
    "gsm": GeneralizedScoreMatching,
    "mpf": ProbabilityFlow,
    "sm": ScoreMatching,
}
