"""The check of the model that an analysis is given."""

from typing import Any, cast

from sklearn.utils.validation import check_is_fitted

from .._estimator.array_rbm import ArrayRBM


def check_rbm(rbm: Any, kind: type = ArrayRBM, *, one_scale_for: str | None = None) -> None:
    """``one_scale_for`` names the analysis, if it cannot describe a scale mixture."""
    if not isinstance(rbm, kind):
        expected = "GaussianBinaryRBM" + " or BernoulliRBMInductive" * (kind is ArrayRBM)
        remedy = "From a pipeline or a search, pass the fitted RBM itself."
        raise TypeError(f"rbm must be a {expected}; got {type(rbm).__name__}. {remedy}")
    check_is_fitted(rbm)
    if one_scale_for and cast(ArrayRBM, rbm)._has_scales:
        raise ValueError(
            f"{one_scale_for} describes a model with one scale, and this one is a scale mixture. "
            "Fit it with n_scales=1."
        )
