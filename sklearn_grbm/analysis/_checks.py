"""The check of the model that an analysis is given."""

from typing import Any

from sklearn.utils.validation import check_is_fitted

from .._estimator.array_rbm import ArrayRBM


def check_rbm(rbm: Any, kind: type = ArrayRBM) -> None:
    if not isinstance(rbm, kind):
        expected = "GaussianBinaryRBM" + " or BernoulliRBMInductive" * (kind is ArrayRBM)
        raise TypeError(
            f"rbm must be a {expected}; got {type(rbm).__name__}. From a pipeline or a search, "
            "pass the fitted RBM itself."
        )
    check_is_fitted(rbm)


def check_one_scale(rbm: ArrayRBM, view: str) -> None:
    if rbm._has_scales:
        raise ValueError(
            f"{view} describes a model with one scale, and this one is a scale mixture. Fit it "
            "with n_scales=1."
        )
