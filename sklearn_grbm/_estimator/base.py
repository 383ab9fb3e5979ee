"""The base class of the RBM estimators: their public methods, and the hooks that they fill in."""

import zlib
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from .._core.data.maps import DataMap
from .._core.data.rows import Matrix, RowFunction, map_rows
from .._core.partition.annealing import LogPartition
from .._core.partition.summary import DataSummary
from .._core.rbm import RBM, MappedRBM
from .._core.seeds import Stream
from .._core.settings import Settings
from .._core.training.epochs import Epoch, TrainingResult, train
from .._core.training.state import TrainingState
from .._core.training.training_set import TrainingSet
from . import diagnostics, limits, validation
from .defaults import attends_to_modes, resolve_settings
from .failures import all_or_nothing, explains_memory_errors
from .fitting import InitialRBM, cluster_starts, fit_rbm, initial_state
from .parameters import Hyperparameters
from .scoring import Distribution, score_rows
from .state import FitState
from .transformer import Transformer


class BaseRBM(Hyperparameters, Transformer, ABC):
    """An estimator around a core ``RBM``.

    A subclass declares its parameters and translates between the user's units and the core's. The
    public attributes are the model: every method reads it from them, so users may edit them.
    """

    _rules: ClassVar[dict[str, validation.Rule]]
    """The valid values of each parameter."""
    _min_rows: ClassVar[int] = 1

    components_: np.ndarray
    intercept_hidden_: np.ndarray
    intercept_visible_: np.ndarray
    history_: dict[str, list[float]]
    sampler_: str | None
    learning_rate_: float | None
    _state: FitState

    # Hooks

    @abstractmethod
    def _training_set(self, X: Matrix, *, reset: bool, streaming: bool) -> TrainingSet:
        """Fit or update the data map and the data's moments; return X in the RBM's coordinates.

        If that changes the visible units, it must also adapt ``_state.training`` to them.
        """

    @abstractmethod
    def _data_map(self) -> DataMap:
        """Return the map from the user's rows to the RBM's."""

    @abstractmethod
    def _get_rbm(self) -> RBM:
        """Return the RBM that the public attributes describe."""

    @abstractmethod
    def _set_rbm(self, rbm: RBM) -> None:
        """Set the public attributes, in the user's units: the inverse of ``_get_rbm``."""

    def _initial_rbm(self, settings: Settings, data: TrainingSet, seed: int) -> RBM:
        """Return the model that training starts from."""
        rng = np.random.default_rng(seed)
        return data.units.initial_rbm(data.mean, int(self.n_components), rng)

    def _finished(self, result: TrainingResult, data: TrainingSet) -> TrainingResult:
        """Return the result of a new ``fit`` with its reserved hidden units added."""
        return result

    def _may_start_on_clusters(self) -> bool:
        """Return whether the parameters leave ``fit`` free to try a start on far clusters too."""
        return attends_to_modes(self)

    def _own_settings(self, *, streaming: bool) -> dict[str, Any]:
        """Return the fields of ``Settings`` that the subclass's own parameters decide."""
        return {}

    def _model_arrays(self) -> list[np.ndarray]:
        """Return the public arrays that hold the model. An edit invalidates the cached log Z."""
        return [self.components_, self.intercept_hidden_, self.intercept_visible_]

    # Fitting

    @explains_memory_errors
    @all_or_nothing
    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Fit the model. If the call fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The training rows.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted estimator.

        Raises
        ------
        ValueError
            If a parameter or the input is not valid, or if training diverges.
        """
        validation.check_parameters(self, self._rules)
        reset = not (self.warm_start and hasattr(self, "components_"))
        settings, data = self._prepare_training(X, reset=reset, streaming=False)
        result = fit_rbm(self, settings, data, self._state, self._starts)
        self._store_result(self._finished(result, data) if reset else result, data)
        self._check_fit(data)
        diagnostics.warn_if_unbalanced(result.gap)
        return self

    @explains_memory_errors
    @all_or_nothing
    def partial_fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Make one pass over more rows, at a constant learning rate. No row is kept.

        A chunk with fewer rows than ``batch_size`` takes a smaller step: in proportion for SGD,
        and by the square root for Adam.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The next rows of the stream.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The updated estimator.
        """
        validation.check_parameters(self, self._rules)
        reset = not hasattr(self, "components_")
        settings, data = self._prepare_training(X, reset=reset, streaming=True)
        seed, start = self._state.seed, self._state.training
        start = start or initial_state(self._initial_rbm, settings, data, seed)
        self._store_result(train(settings, data, start), data)
        return self

    def _starts(self, data: TrainingSet) -> list[InitialRBM]:
        starts: list[InitialRBM] = [self._initial_rbm] * self.n_init
        if self._may_start_on_clusters():
            n_hidden = int(self.n_components) - data.n_reserved_units
            starts += cluster_starts(data, n_hidden, self._state.seed)
        return starts

    def _prepare_training(
        self, X: ArrayLike, *, reset: bool, streaming: bool
    ) -> tuple[Settings, TrainingSet]:
        """Check X and the sizes, bring ``_state`` up to date, and resolve each "auto"."""
        self._backend()  # A missing device fails before any work is done.
        min_rows = self._min_rows if reset and not streaming else 1
        matrix = validation.check_rows(self, X, reset=reset, ensure_min_samples=min_rows)
        (n_rows, n_columns), n_hidden = matrix.shape, int(self.n_components)
        limits.check_weights_size(n_columns, n_hidden)
        if reset:
            self._state = FitState(validation.draw_seed(self.random_state))
        elif n_hidden != len(self.components_):
            raise ValueError(
                f"n_components={n_hidden}, but the fitted model has {len(self.components_)} hidden "
                "units. Call fit with warm_start=False to train a new model."
            )

        self._state = state = replace(self._state)  # A copy, which a failed call discards.
        if not reset and state.checksum != self._checksum():  # The user has edited the model.
            state.training, state.summary = TrainingState(self._get_rbm(), state.seed), None
        if reset or not streaming:  # Only partial_fit adds to the earlier record.
            state.n_rows_seen, self.history_ = 0, {name: [] for name in Epoch._fields}
        state.n_rows_seen += n_rows
        data = self._training_set(matrix, reset=reset, streaming=streaming)
        self._data_map().check(matrix)
        if self.max_update_norm is not None:
            norms = (float(np.linalg.norm(chunk, axis=1).max()) for chunk in data.rows.chunks())
            state.max_row_norm = max(state.max_row_norm, *norms)
        settings = resolve_settings(self, data, state, streaming=streaming)
        settings = replace(settings, **self._own_settings(streaming=streaming))
        limits.check_sampler_size(settings, data.units, n_hidden)
        if self.partition == "exact":
            limits.check_enumerable(data.units, n_hidden)
        return settings, data

    def _store_result(self, result: TrainingResult, data: TrainingSet) -> None:
        """Set the fitted attributes, and add the new epochs to ``history_``."""
        old, rbm, settings = self._state, result.rbm, result.settings
        seed = old.seed + result.state.n_updates
        if old.summary is not None and len(data.rows) < old.n_rows_seen:
            summary = old.summary.updated(rbm, data.rows, data.mean, seed)
        else:
            summary = DataSummary.of(rbm, data.rows, data.mean, seed)
        self._set_rbm(rbm)
        self._state = new = FitState(old.seed, old.n_rows_seen, old.max_row_norm)  # Empty caches.
        new.training, new.summary, new.checksum = result.state, summary, self._checksum()
        new.max_useful_log_z = diagnostics.max_useful_log_z(rbm, data, old.seed, settings.streaming)
        self.history_ = {
            name: self.history_[name] + [getattr(epoch, name) for epoch in result.history]
            for name in Epoch._fields
        }
        self.n_iter_ = len(self.history_["learning_rate"])
        self.sampler_, self.learning_rate_ = settings.sampler, settings.learning_rate

    def _check_fit(self, data: TrainingSet) -> None:
        """Warn of a model that is plainly useless. A subclass adds its own warnings."""
        diagnostics.check_fit(self._distribution().annealer(), data, self._state.max_useful_log_z)

    @classmethod
    def _from_rbm(cls, rbm: RBM, params: dict[str, Any], **attributes: Any) -> Self:
        """Make a fitted estimator. ``attributes`` are those that ``_training_set`` would set."""
        self = cls(**{"n_components": rbm.n_hidden, **params})
        validation.check_parameters(self, self._rules)
        if self.n_components != rbm.n_hidden:
            raise ValueError(
                f"n_components={self.n_components}, but components has {rbm.n_hidden} rows."
            )
        self.__dict__.update(attributes, n_features_in_=len(rbm.weights), n_iter_=0)
        self.history_ = {name: [] for name in Epoch._fields}
        self.sampler_ = self.learning_rate_ = None
        self._set_rbm(rbm)
        seed = validation.draw_seed(self.random_state)
        self._state = FitState(seed, training=TrainingState(rbm, seed), checksum=self._checksum())
        return self

    # Reading the fitted model

    def _check_input(self, X: ArrayLike, **options: Any) -> Matrix:
        check_is_fitted(self)
        rows = validation.check_rows(self, X, reset=False, **options)
        self._data_map().check(rows)
        return rows

    def _checksum(self) -> str:
        """Return a string that changes when anyone assigns to, or edits, the model's attributes."""
        arrays = self._model_arrays()
        return "-".join(str(zlib.crc32(np.ascontiguousarray(x, "<f8").data)) for x in arrays)

    def _mapped_rbm(self) -> MappedRBM:
        check_is_fitted(self)
        return MappedRBM(self._get_rbm(), self._data_map())

    def _distribution(self) -> Distribution:
        mapped = self._mapped_rbm()
        return Distribution(self, self._state, mapped, self._checksum())

    def _encoder(self) -> RowFunction:
        """Return the function from the user's rows to their hidden probabilities."""
        layer = self._backend().sigmoid_layer(self.components_, self.intercept_hidden_)
        return lambda rows: layer(self._data_map().clean(rows))

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    # Features and scores

    @explains_memory_errors
    def transform(self, X: ArrayLike) -> np.ndarray:
        """Compute each hidden unit's probability of being on.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            ``expit(X @ components_.T + intercept_hidden_)``; float32 for float32 input. A scale
            mixture averages that over each row's likely scales.
        """
        rows = self._check_input(X)
        return map_rows(self._encoder(), rows)

    def free_energy(self, X: ArrayLike) -> np.ndarray:
        """Compute the negative unnormalised log-density, which ranks rows without needing log Z.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            The free energies, in float64.
        """
        rows, mapped = self._check_input(X), self._mapped_rbm()
        mapped.data_map.check_scored(rows)
        clean = mapped.data_map.clean_for_score
        return score_rows(lambda chunk: mapped.free_energy(clean(chunk)), rows, pad=True)

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """Compute the normalised log-density of each row, in nats and in the user's units.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            ``-free_energy(X) - log_partition().value``.
        """
        return -self.free_energy(X) - self.log_partition().value

    def score(self, X: ArrayLike, y: Any = None) -> float:
        """Compute the mean log-likelihood of the rows, in nats.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        y : None
            Ignored.

        Returns
        -------
        float
            The mean of ``score_samples(X)``.
        """
        return float(self.score_samples(X).mean())

    @explains_memory_errors
    def log_partition(self, method: str | None = None) -> LogPartition:
        """Compute log Z on first use, and cache it.

        Parameters
        ----------
        method : {"exact", "ais", "reverse_ais"} or None, default=None
            None gives the figure that ``score`` uses. As the ``partition`` parameter says, that
            is exact, or from AIS that starts in every cluster of the data. ``"ais"`` and
            ``"reverse_ais"`` are the papers' estimates from one base distribution, which can miss
            modes.

        Returns
        -------
        LogPartition
            A named tuple of ``value``, its ``stderr``, the effective sample size ``ess``, and
            the ``method`` that gave it: one of the three above or, if AIS fell short of the
            mean-field lower bound, ``"lower_bound"``.

        Warns
        -----
        LikelihoodWarning
            If the estimate is in doubt by more than ``ais_tol``.
        ConvergenceWarning
            If the model is worse than independent columns, or gives clusters the wrong shares.
        """
        distribution = self._distribution()
        validation.check_value("method", method, (None, "exact", "ais", "reverse_ais"))
        return distribution.log_partition(method)

    # Generating rows

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Compute the mean of the visible units, given the hidden ones.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_components)
            Hidden states, or their probabilities.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The means, in the user's units. Those of a scale mixture are at scale 1.
        """
        mapped = self._mapped_rbm()
        n_hidden = mapped.rbm.n_hidden
        hidden = validation.check_transformed(X, n_hidden, "hidden units", accept_sparse="csr")
        return map_rows(mapped.mean_rows, hidden)

    @explains_memory_errors
    def reconstruct(self, X: ArrayLike) -> np.ndarray:
        """Compute the mean-field reconstruction, ``inverse_transform(transform(X))``.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The reconstructions, in the user's units.
        """
        rows, mapped, encode = self._check_input(X), self._mapped_rbm(), self._encoder()
        return map_rows(lambda chunk: mapped.mean_rows(encode(chunk)), rows)

    @explains_memory_errors
    def gibbs(self, X: ArrayLike) -> np.ndarray:
        """Take one block Gibbs step from each row: draw the hidden units, then the visible ones.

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
        rows, mapped = self._check_input(X), self._mapped_rbm()
        self._state.n_gibbs_calls += 1
        rng = np.random.default_rng([self._state.seed, Stream.GIBBS, self._state.n_gibbs_calls])

        def step(chunk: np.ndarray) -> np.ndarray:
            hidden, scales = mapped.draw_hidden(chunk, rng)
            return mapped.draw_rows(hidden, rng, scales)

        return map_rows(step, rows)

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
            If log Z is in doubt by more than ``ais_tol``, so that modes may get wrong shares.
        """
        distribution = self._distribution()
        validation.check_value("n_samples", n_samples, (validation.COUNT,))
        rng = np.random.default_rng(validation.draw_seed(random_state))
        return distribution.sample(int(n_samples), rng)

    @explains_memory_errors
    def denoise(self, X: ArrayLike, noise: ArrayLike) -> np.ndarray:
        """Compute the posterior mean of the clean rows, given noisy ones.

        It is exact for a small model. Otherwise it averages over Markov chains, which start in
        each mode as often as that explains the row. The first call anneals a sample for that.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The noisy rows.
        noise : float or array-like of shape (n_features,)
            For Gaussian units, the standard deviation of the added noise, in the user's units.
            For binary ones, the probability that a bit was flipped, up to 0.5.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The posterior means.
        """
        rows, mapped = self._check_input(X), self._mapped_rbm()
        levels = validation.check_per_column("noise", noise, rows.shape[1])
        if levels.max() > (highest := mapped.rbm.visible.max_noise) or levels.min() < 0:
            raise ValueError(f"noise must lie between 0 and {highest:g}; got {noise!r}.")
        posterior_mean = self._distribution().posterior_mean(levels, Stream.DENOISE)
        return map_rows(lambda chunk: posterior_mean(mapped.data_map.clean(chunk)), rows)

    @explains_memory_errors
    def impute(self, X: ArrayLike) -> np.ndarray:
        """Fill each NaN cell with its mean under the model, given the rest of its row.

        It is exact for a small model. Otherwise it averages over Markov chains, which start in
        each mode as often as that explains the row. The first call anneals a sample for that.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows with NaN where a value is missing.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            A copy of ``X`` with the missing cells filled. Binary ones get probabilities.
        """
        rows, mapped = self._check_input(X, ensure_all_finite="allow-nan"), self._mapped_rbm()
        posterior_mean = self._distribution().posterior_mean(np.zeros(rows.shape[1]), Stream.IMPUTE)

        def fill(chunk: np.ndarray) -> np.ndarray:
            missing = np.isnan(chunk)
            filled = np.where(missing, np.nan, mapped.data_map.clean(chunk))
            if (incomplete := missing.any(axis=1)).any():
                filled[missing] = posterior_mean(filled[incomplete])[missing[incomplete]]
            return filled

        return map_rows(fill, rows)
