"""Filling missing cells as a step of a pipeline."""

from typing import Any, Self

from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ._estimator.callbacks import CallbackSupportMixin, passing_callbacks_to, reports_to_callbacks
from ._estimator.parameters import parameter, with_parameters
from ._mixed import MixedRBM
from ._validation import BOOLEAN, Instance, check_parameters

_MIXED_RBM = Instance(MixedRBM, "a MixedRBM")


@with_parameters
class RBMImputer(CallbackSupportMixin, OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Fill the missing numbers and categories of a table, with a :class:`MixedRBM`.

    Parameters
    ----------
    estimator : MixedRBM or None, default=None
        The model, of which a clone is fitted. None is ``MixedRBM()``.
    sample_posterior : bool, default=False
        Whether to draw the missing cells, for multiple imputation. Otherwise they get their means
        and likeliest categories.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the draws, and the model if that has no ``random_state`` of its own.

    Attributes
    ----------
    estimator_ : MixedRBM
        The fitted model.
    n_features_in_ : int
        The number of columns seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if ``X`` had any.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_grbm import MixedRBM, RBMImputer
    >>> X = np.random.default_rng(0).normal(size=(300, 2)) @ [[1, 2], [0, 0.1]]
    >>> imputer = RBMImputer(MixedRBM(4, max_iter=50), random_state=0).fit(X)
    >>> imputer.transform([[1, np.nan]]).round()
    array([[1., 2.]])
    """

    estimator: MixedRBM | None = parameter(None, None, _MIXED_RBM, kw_only=False)
    sample_posterior: bool = parameter(False, *BOOLEAN)
    random_state: Any = parameter(None)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def n_features_in_(self) -> int:
        """The number of columns seen in ``fit``."""
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> Any:
        """Their names, if ``X`` had any."""
        return self.estimator_.feature_names_in_

    @reports_to_callbacks
    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the model to the observed cells.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The training rows.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted imputer.
        """
        check_parameters(self)
        model = MixedRBM() if self.estimator is None else clone(self.estimator)
        if model.random_state is None:
            model.set_params(random_state=self.random_state)
        with passing_callbacks_to(model, self):
            self.estimator_: MixedRBM = model.fit(X)
        return self

    def transform(self, X: Any) -> Any:
        """Fill the missing cells, as :meth:`MixedRBM.impute` does.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        data frame or ndarray of shape (n_samples, n_features)
            A filled copy of X, with its names, index and types.
        """
        check_is_fitted(self)
        return self.estimator_.impute(X, draw=self.sample_posterior, random_state=self.random_state)
