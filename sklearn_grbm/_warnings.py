"""Warnings, attributed to the user's own line."""

import sys
import warnings
from types import FrameType


class LikelihoodWarning(UserWarning):
    """The estimate of log Z, and so of every score, may be off by more than ``ais_tol``."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn, pointing at the first caller outside this package and scikit-learn."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith(("sklearn_grbm.", "sklearn.")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
