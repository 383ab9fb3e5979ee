"""The scikit-learn conventions that all four estimators follow: tags, output names and pickling."""

from typing import Any

from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from . import persistence
from .migration import from_format_1

_RECORD_ATTRIBUTES = "_state", "_whitening", "_moments"
"""The private attributes that hold records of ``persistence.SAVED_TYPES``."""


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Takes sparse input, keeps float32, and is saved as ``persistence`` describes."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = {**super().__getstate__(), "_format_version": persistence.FORMAT_VERSION}
        for name in state.keys() & _RECORD_ATTRIBUTES:
            state[name] = persistence.to_plain(state[name])
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if (version := state.pop("_format_version")) > persistence.FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was saved in format {version}, and this release of "
                f"sklearn_grbm reads formats up to {persistence.FORMAT_VERSION}. Upgrade it."
            )
        if version == 1:
            state = from_format_1(state, type(self))
        for name in state.keys() & _RECORD_ATTRIBUTES:
            state[name] = persistence.from_plain(state[name])
        super().__setstate__(state)
