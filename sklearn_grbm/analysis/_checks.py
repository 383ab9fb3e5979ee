"""The check of the model that an analysis is given."""

from typing import Any

from sklearn.utils.validation import check_is_fitted

from .._estimator.numeric import NumericRBM


def check_rbm(rbm: Any, kind: type = NumericRBM) -> None:
    if not isinstance(rbm, kind):
        expected = "GaussianBinaryRBM" + " or BernoulliRBMInductive" * (kind is NumericRBM)
        raise TypeError(
            f"rbm must be a {expected}; got {type(rbm).__name__}. From a pipeline or a search, "
            "pass the fitted RBM itself."
        )
    check_is_fitted(rbm)


def check_one_scale(rbm: NumericRBM, view: str) -> None:
    if rbm._get_rbm().scales is not None:
        raise ValueError(
            f"{view} describes a model with one scale, and this one is a scale mixture. Fit it "
            "with n_scales=1."
        )
