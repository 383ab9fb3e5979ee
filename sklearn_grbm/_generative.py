"""Rows from a fitted RBM: samples, reconstructions, and posterior means."""

from abc import abstractmethod
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from ._core import sampling
from ._core.model import Parameters
from ._core.rows import RowMap, map_rows
from ._fitted import LIKELIHOOD_RULES, FittedRBM, draw_seed
from ._limits import explains_memory_errors
from ._validation import COUNT, check_parameters, check_value, output_dtype
from ._warnings import LikelihoodWarning, warn


class GenerativeRBM(FittedRBM):
    """The methods that return rows, all in the user's units."""

    @abstractmethod
    def _denoiser(self, noise: Any, rng: np.random.Generator) -> RowMap:
        """Check ``noise``, and return the map from cleaned rows to their posterior means."""

    @abstractmethod
    def _imputer(self, rng: np.random.Generator) -> RowMap:
        """Return a map of cleaned rows that puts the posterior mean where they hold NaN."""

    def _to_user_units(self, rows: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        """Leave the coordinates of training; with ``rng``, the rows are draws, not means."""
        return rows

    def _expected_rows(self, parameters: Parameters, hidden: np.ndarray) -> np.ndarray:
        return self._to_user_units(self._kind.expected_rows(parameters, hidden), None)

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Compute the mean of the visible units, given the hidden ones.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_components)
            Hidden states, or their probabilities.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The means, in the user's units.
        """
        check_is_fitted(self)
        hidden, parameters = check_array(X, accept_sparse="csr"), self._parameters()
        if hidden.shape[1] != len(self.components_):
            raise ValueError(
                f"X has {hidden.shape[1]} columns, but the model has {len(self.components_)} "
                "hidden units. Pass the output of transform."
            )
        return map_rows(partial(self._expected_rows, parameters), hidden, output_dtype(hidden))

    @explains_memory_errors
    def reconstruct(self, X: ArrayLike) -> np.ndarray:
        """Take the mean-field round trip, ``inverse_transform(transform(X))``.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The reconstructions, in the user's units.
        """
        rows, parameters, encode = self._check_input(X), self._parameters(), self._encoder()
        return map_rows(
            lambda chunk: self._expected_rows(parameters, encode(chunk)),
            rows,
            output_dtype(rows),
        )

    @explains_memory_errors
    def gibbs(self, X: ArrayLike) -> np.ndarray:
        """Take one block Gibbs step from each row: draw the hiddens, then the visibles.

        Each call draws new noise. The sequence of calls since ``fit`` follows from
        ``random_state``.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows to start from.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The new rows, in the user's units.
        """
        rows, parameters, encode = self._check_input(X), self._parameters(), self._encoder()
        n_calls = self._memo["n_gibbs_calls"] = self._memo.get("n_gibbs_calls", 0) + 1
        rng = np.random.default_rng([self._seed, 4, n_calls])

        def step(chunk: np.ndarray) -> np.ndarray:
            probability = encode(chunk)
            return self._draw_rows(parameters, rng, rng.random(probability.shape) < probability)

        return map_rows(step, rows, output_dtype(rows))

    @explains_memory_errors
    def sample(self, n_samples: int = 1, random_state: Any = None) -> np.ndarray:
        """Draw rows from the model, giving each mode its share.

        Where enumeration is cheap the draws are exact. Otherwise they come from annealed chains,
        resampled by their importance weights, which first costs an estimate of log Z.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows.
        random_state : int, RandomState, Generator or None, default=None
            Seeds the draws. None gives new ones on each call.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The rows, in the user's units.

        Warns
        -----
        LikelihoodWarning
            If annealing is in doubt, so that the shares of modes may be wrong.
        """
        check_is_fitted(self)
        check_parameters(self, LIKELIHOOD_RULES)
        check_value("n_samples", n_samples, (COUNT,))
        kind, parameters = self._kind, self._parameters()
        rng = np.random.default_rng(draw_seed(random_state))
        if self._enumerates(*parameters.weights.shape):
            layer = kind.listed_layer(parameters)
            states = layer.draw(int(n_samples), rng)
            if not layer.is_hidden:
                return states
        else:
            verdict = self._verdict(parameters)
            if verdict.doubts:
                warn(
                    f"Samples may give modes the wrong shares: {'; '.join(verdict.doubts)}. "
                    "For better ones, raise ais_steps.",
                    LikelihoodWarning,
                )
            annealer = self._annealer(parameters)
            states = sampling.annealed_states(annealer, verdict.betas, int(n_samples), rng)
        return map_rows(partial(self._draw_rows, parameters, rng), states, np.float64)

    def _draw_rows(
        self, parameters: Parameters, rng: np.random.Generator, hidden: np.ndarray
    ) -> np.ndarray:
        mean = self._kind.expected_rows(parameters, hidden)
        return self._to_user_units(self._kind.draw_rows(parameters, mean, rng), rng)

    @explains_memory_errors
    def denoise(self, X: ArrayLike, noise: ArrayLike) -> np.ndarray:
        """Compute the posterior mean of the clean rows, given noisy ones.

        It is exact for a small model, and an average over Markov chains otherwise.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The noisy rows.
        noise : float or array-like of shape (n_features,)
            For Gaussian visibles, the standard deviation of the added noise, in the user's units.
            For binary ones, the chance that a bit was flipped, up to 0.5.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The posterior means.
        """
        rows = self._check_input(X)
        posterior_mean = self._denoiser(noise, np.random.default_rng([self._seed, 5]))
        return map_rows(lambda chunk: posterior_mean(self._clean(chunk)), rows, output_dtype(rows))

    @explains_memory_errors
    def impute(self, X: ArrayLike) -> np.ndarray:
        """Fill each NaN cell with its mean under the model, given the rest of its row.

        It is exact for a small model, and an average over Markov chains otherwise.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows with NaN where a value is missing.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            A copy of ``X`` with the gaps filled; for binary visibles, bits and probabilities.
        """
        rows = self._check_input(X, ensure_all_finite="allow-nan")
        posterior_mean = self._imputer(np.random.default_rng([self._seed, 6]))

        def fill(chunk: np.ndarray) -> np.ndarray:
            gaps = np.isnan(chunk)
            filled = np.where(gaps, np.nan, self._clean(chunk))
            if (incomplete := gaps.any(axis=1)).any():
                filled[gaps] = posterior_mean(filled[incomplete])[gaps[incomplete]]
            return filled

        return map_rows(fill, rows, output_dtype(rows))
