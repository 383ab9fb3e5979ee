"""The format version of saved estimators."""

from typing import Any

from sklearn.base import BaseEstimator

FORMAT_VERSION = 1


class VersionedEstimator(BaseEstimator):
    """Stamps pickles with a format version, and refuses those from a later release.

    State is NumPy arrays, built-in types and public estimators only. A change to it raises
    ``FORMAT_VERSION`` and migrates older state in ``__setstate__``.
    """

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if (version := state.pop("_format_version")) > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was saved in format {version}, and this release of "
                f"sklearn_grbm reads formats up to {FORMAT_VERSION}. Upgrade sklearn_grbm."
            )
        super().__setstate__(state)
