"""Features and likelihoods from a fitted RBM."""

import zlib
from abc import ABC, abstractmethod
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from ._backends import DEVICE_NAMES, Backend, get_backend
from ._core.annealing import Anchor, Annealer, LogPartition, pilot_anchor
from ._core.model import RBM, Parameters
from ._core.partition import (
    CHEAP_ENUMERATION,
    LARGEST_ENUMERATION,
    Verdict,
    anneal,
    connected_shape,
    exact_log_partition,
)
from ._core.problem import N_ANCHOR_STATES
from ._core.rows import Matrix, RowMap, map_rows
from ._limits import explains_memory_errors
from ._persistence import VersionedEstimator
from ._validation import (
    Number,
    Pattern,
    Rule,
    check_parameters,
    check_rows,
    check_value,
    output_dtype,
)
from ._warnings import LikelihoodWarning, warn

LIKELIHOOD_RULES: dict[str, Rule] = {
    "partition": ("auto", "exact", "ais"),
    "ais_chains": (Number(2, kind=Integral),),
    "ais_steps": ("auto", Number(2, kind=Integral)),
    "device": (Pattern(DEVICE_NAMES, "'cpu', 'cuda', 'cuda:N' or 'torch:cpu'"),),
    "n_jobs": (None, Number(1, kind=Integral), Number(-np.inf, -1, "(]", Integral)),
}

# Scores are computed on blocks of exactly this many rows, padded if need be. BLAS rounds the
# edges of a matrix differently, and a row's score must not depend on its company.
_SCORE_BLOCK = 192


def draw_seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31 - 1))
    try:
        return int(check_random_state(random_state).randint(2**31 - 1))
    except ValueError as error:
        raise ValueError(f"random_state is not valid: {error}") from None


class FittedRBM(ClassNamePrefixFeaturesOutMixin, TransformerMixin, VersionedEstimator, ABC):
    """The methods that only read the model. The public attributes are the model."""

    _kind: ClassVar[type[RBM]]

    partition: str
    ais_chains: int
    ais_steps: int | str
    device: str
    n_jobs: int | None
    components_: np.ndarray
    intercept_hidden_: np.ndarray
    intercept_visible_: np.ndarray
    _seed: int
    _anchor: tuple[np.ndarray, ...] | None
    _useful_below: float
    """The log Z above which the model fits its training rows worse than independent columns."""
    _memo: dict[Any, Any]
    """What the methods remember: estimates of log Z, and the count of Gibbs steps."""

    @abstractmethod
    def _parameters(self) -> Parameters:
        """The public attributes, in the coordinates of training."""

    @abstractmethod
    def _free_energy(self, parameters: Parameters, rows: np.ndarray) -> np.ndarray:
        """The free energy of cleaned rows."""

    def _review(self, X: Matrix) -> None:
        """Warn of doubtful values in validated input."""

    def _review_scored(self, X: Matrix) -> None:
        """Warn of values that are doubtful only in rows to be scored."""

    def _clean(self, rows: np.ndarray) -> np.ndarray:
        """Apply the input rules to float64 rows, leaving them in the user's units."""
        return rows

    def _log_volume(self) -> float:
        """What log Z gains on the way to the user's units."""
        return 0.0

    def _fingerprint(self) -> tuple[int, ...]:
        """Changes when someone assigns to, or edits, the public attributes."""
        names = "components_", "intercept_hidden_", "intercept_visible_", "sigma_"
        arrays = (getattr(self, name) for name in names if hasattr(self, name))
        return tuple(zlib.crc32(np.ascontiguousarray(array, "<f8").data) for array in arrays)

    def _check_input(self, X: ArrayLike, **options: Any) -> Matrix:
        check_is_fitted(self)
        rows = check_rows(self, X, reset=False, **options)
        self._review(rows)
        return rows

    def _backend(self) -> Backend:
        check_value("device", self.device, LIKELIHOOD_RULES["device"])
        return get_backend(str(self.device))

    def _encoder(self) -> RowMap:
        """Return the map from float64 rows to their hidden probabilities."""
        probability = self._backend().logistic_map(self.components_, self.intercept_hidden_)
        return lambda rows: probability(self._clean(rows))

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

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
            ``expit(X @ components_.T + intercept_hidden_)``; float32 for float32 input.
        """
        rows = self._check_input(X)
        return map_rows(self._encoder(), rows, output_dtype(rows))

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
        rows, parameters = self._check_input(X), self._parameters()
        self._review_scored(rows)

        def on_block(chunk: np.ndarray) -> np.ndarray:
            block = self._clean(chunk)[np.arange(_SCORE_BLOCK) % len(chunk)]
            return self._free_energy(parameters, block)[: len(chunk)]

        with np.errstate(over="ignore", invalid="ignore"):
            energy = map_rows(on_block, rows, np.float64, _SCORE_BLOCK)
        if not np.isfinite(energy).all():
            raise ValueError(
                f"The free energy of row {np.isfinite(energy).argmin()} overflows float64. "
                "Check that X is in the units of the training data."
            )
        return energy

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
        """Compute log Z on first use, and remember it.

        Parameters
        ----------
        method : {"exact", "ais", "reverse_ais"} or None, default=None
            None gives the figure that ``score`` uses. That is exact or from AIS, as the
            ``partition`` parameter says. If AIS is in doubt, it is the largest figure found,
            which is the least flattering one.

        Returns
        -------
        LogPartition
            A named tuple of ``value``, its ``stderr``, the effective sample size ``ess``, and
            the ``method`` that gave it: one of the three above or, if AIS fell short of a
            certain lower bound, ``"lower_bound"``.

        Warns
        -----
        LikelihoodWarning
            If forward and reverse AIS disagree, if the effective sample size is low, or if the
            model has a spurious mode.
        """
        check_is_fitted(self)
        check_parameters(self, LIKELIHOOD_RULES)
        check_value("method", method, (None, "exact", "ais", "reverse_ais"))
        parameters = self._parameters()
        if method == "exact" or (not method and self._enumerates(*connected_shape(parameters))):
            estimate = self._enumerate(parameters)
        else:
            estimate = self._anneal(parameters, method)
        if method is None:
            self._warn_if_useless(estimate.value)
        return estimate._replace(value=estimate.value + self._log_volume())

    def _enumerates(self, n_visible: int, n_hidden: int) -> bool:
        if self.partition == "exact":
            self._check_enumerable(n_visible, n_hidden)
        cheap = self._kind.enumeration_cost(n_visible, n_hidden) <= CHEAP_ENUMERATION
        return self.partition == "exact" or (self.partition == "auto" and cheap)

    def _check_enumerable(self, n_visible: int, n_hidden: int) -> None:
        cost = self._kind.enumeration_cost
        if cost(n_visible, n_hidden) > LARGEST_ENUMERATION:
            other = max(n_visible, n_hidden)
            limit = max(size for size in range(64) if cost(other, size) <= LARGEST_ENUMERATION)
            raise ValueError(
                f"An exact log Z is out of reach for {n_visible} visible and {n_hidden} hidden "
                f"units: the limit is {limit} units in the enumerated layer. Use partition='ais'."
            )

    def _enumerate(self, parameters: Parameters) -> LogPartition:
        self._check_enumerable(*connected_shape(parameters))
        key = self._fingerprint(), "exact"
        if key not in self._memo:
            self._memo[key] = tuple(exact_log_partition(self._kind, parameters))
        return LogPartition(*self._memo[key])

    def _annealer(self, parameters: Parameters) -> Annealer:
        backend = self._backend()
        if self._anchor is None:
            anchor = pilot_anchor(backend, self._kind, parameters, N_ANCHOR_STATES, self._seed)
        else:
            anchor = Anchor(*self._anchor)
        return Annealer(
            backend, self._kind, parameters, anchor, int(self.ais_chains), self._seed, self.n_jobs
        )

    def _verdict(self, parameters: Parameters) -> Verdict:
        n_steps = None if self.ais_steps == "auto" else int(self.ais_steps)
        key = self._fingerprint(), int(self.ais_chains), n_steps
        if key not in self._memo:
            verdict = anneal(self._annealer(parameters), n_steps)
            self._memo[key] = tuple(map(tuple, verdict[:3])), verdict.doubts, verdict.betas
        estimates, doubts, betas = self._memo[key]
        chosen, forward, reverse = (LogPartition(*estimate) for estimate in estimates)
        return Verdict(chosen, forward, reverse, doubts, betas)

    def _anneal(self, parameters: Parameters, method: str | None) -> LogPartition:
        chosen, forward, reverse, doubts, _ = self._verdict(parameters)
        if doubts:
            remedy = "raise ais_steps or ais_chains"
            if chosen.method == "lower_bound":  # Longer annealing rarely reaches such a mode.
                remedy = "train with a lower learning_rate or more n_gibbs_steps"
            warn(
                f"log Z is in doubt: {'; '.join(doubts)}. Scores use the least flattering figure. "
                f"For a better one, {remedy}.",
                LikelihoodWarning,
            )
        return {None: chosen, "ais": forward, "reverse_ais": reverse}[method]

    def _warn_if_useless(self, log_partition: float) -> None:
        if log_partition > self._useful_below:
            warn(
                "The model fits its training rows worse than independent columns would. Try a "
                "lower learning_rate, more epochs, or another sampler or principle.",
                ConvergenceWarning,
            )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
