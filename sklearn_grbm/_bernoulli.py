"""The estimator for binary data: its parameters and its input rules."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import logit

from ._base import SHARED_RULES, BaseRBM
from ._core.bernoulli import BinaryRBM
from ._core.model import Parameters
from ._core.posterior import binary_posterior_mean
from ._core.problem import Problem
from ._core.rows import Matrix, RowMap, Rows, chunks
from ._core.settings import Settings
from ._core.trainer import initial_state
from ._docs import with_shared_docs
from ._validation import Number, Rule, check_finite, check_noise
from ._warnings import warn

_ROUNDING_ERROR = 1e-6


@with_shared_docs
class BernoulliRBMInductive(BaseRBM):
    """A binary RBM, trained by any of the inductive principles of Marlin et al. (2010).

    Values in [0, 1] are probabilities: ``fit`` draws bits from them, ``transform`` takes them as
    they are, and scores count those of 0.5 or more as 1. Values outside are clipped, with a
    warning.

    Parameters
    ----------
    n_components : int, default=256
        The number of hidden units.
    principle : {"ml", "sml", "cd", "pl", "rm", "gsm", "mpf"}, default="ml"
        Maximum likelihood, which ``"sml"`` and ``"cd"`` also name; pseudo-likelihood; ratio
        matching; generalized score matching; or minimum probability flow. The last four draw no
        samples, and ignore ``sampler``.
    sampler : {"auto", "cd", "pcd", "pt", "exact"}, default="auto"
        Contrastive divergence, persistent chains, parallel tempering, or enumeration of the
        smaller layer. ``"auto"`` is ``"cd"`` for the principle ``"cd"`` and ``"pcd"`` for
        ``"sml"``; for ``"ml"``, it is ``"exact"`` up to 8 units and ``"pcd"`` beyond.
    binarize : float or None, default=None
        If given, values above this threshold count as 1 and the rest as 0, in every method.
    smoothing : float, default=0.05
        The chance that ``"gsm"`` flips a bit of a training row. 0 selects the published
        objective, which is unbounded unless the data contain every neighbour of every row.
    {parameters}

    Attributes
    ----------
    {attributes}

    References
    ----------
    B. Marlin, K. Swersky, B. Chen and N. de Freitas (2010). Inductive principles for restricted
    Boltzmann machine learning. AISTATS.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn_grbm import BernoulliRBMInductive
    >>> X = load_digits().data > 7
    >>> rbm = BernoulliRBMInductive(12, principle="pl", random_state=0).fit(X[:1300])
    >>> rbm.transform(X[1300:]).shape
    (497, 12)
    >>> rbm.score(X[1300:]) > -20  # Independent bits score -25.
    True
    """

    _kind = BinaryRBM
    _least_rows = 1
    _rules: ClassVar[dict[str, Rule]] = {
        "principle": ("ml", "sml", "cd", "pl", "rm", "gsm", "mpf"),
        "sampler": ("auto", "cd", "pcd", "pt", "exact"),
        "binarize": (None, Number(-np.inf, ends="()")),
        "smoothing": (Number(0, 0.5),),
        **SHARED_RULES,
    }

    _n_ones: Any

    def __init__(
        self,
        n_components: int = 256,
        *,
        principle: str = "ml",
        sampler: str = "auto",
        binarize: float | None = None,
        smoothing: float = 0.05,
        n_gibbs_steps: int = 1,
        n_chains: int | str = "auto",
        n_temperatures: int = 10,
        learning_rate: float | str = "auto",
        learning_rate_schedule: str = "cooldown",
        optimizer: str = "adam",
        momentum: float = 0.0,
        weight_decay: float | str = "auto",
        batch_size: int = 100,
        max_iter: int | str = "auto",
        shuffle: bool = True,
        centering: bool = True,
        averaging: bool = True,
        max_update_norm: float | None = None,
        n_init: int = 1,
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.15,
        n_iter_no_change: int = 3,
        warm_start: bool = False,
        partition: str = "auto",
        ais_chains: int = 100,
        ais_steps: int | str = "auto",
        device: str = "cpu",
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.principle = principle
        self.sampler = sampler
        self.binarize = binarize
        self.smoothing = smoothing
        self.n_gibbs_steps = n_gibbs_steps
        self.n_chains = n_chains
        self.n_temperatures = n_temperatures
        self.learning_rate = learning_rate
        self.learning_rate_schedule = learning_rate_schedule
        self.optimizer = optimizer
        self.momentum = momentum
        self.weight_decay = weight_decay
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.shuffle = shuffle
        self.centering = centering
        self.averaging = averaging
        self.max_update_norm = max_update_norm
        self.n_init = n_init
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.warm_start = warm_start
        self.partition = partition
        self.ais_chains = ais_chains
        self.ais_steps = ais_steps
        self.device = device
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    @classmethod
    def from_parameters(
        cls,
        components: ArrayLike,
        intercept_hidden: ArrayLike,
        intercept_visible: ArrayLike,
        **params: Any,
    ) -> Self:
        """Make a fitted estimator from known parameters, such as those of a ``BernoulliRBM``.

        Parameters
        ----------
        components : array-like of shape (n_components, n_features)
            The weights.
        intercept_hidden : array-like of shape (n_components,)
            The hidden bias.
        intercept_visible : array-like of shape (n_features,)
            The visible bias.
        **params
            Other parameters of the estimator.

        Returns
        -------
        BernoulliRBMInductive
            The fitted estimator.
        """
        filters = check_finite("components", components, None)
        parameters = Parameters(
            filters.T,
            check_finite("intercept_visible", intercept_visible, filters.shape[1:]),
            check_finite("intercept_hidden", intercept_hidden, filters.shape[:1]),
            np.empty(0),
        )
        self = cls._blank(filters, params)
        self._n_ones = np.zeros(filters.shape[1])
        self._adopt(parameters, initial_state(parameters, self._seed), None)
        return self

    def _review(self, X: Matrix) -> None:
        values = X.data if sparse.issparse(X) else X
        if not values.size:
            return
        low, high = (
            float(end.reduce(values, axis=None)) for end in (np.fmin, np.fmax)
        )  # Skips NaN.
        if self.binarize is not None:
            if low >= 0 and high == 1 and not 0 <= self.binarize < 1:
                warn(
                    f"X lies in [0, 1], so binarize={self.binarize:g} makes every value the same. "
                    "Methods return bits; set binarize=None to pass those back in."
                )
        elif low < -_ROUNDING_ERROR or high > 1 + _ROUNDING_ERROR:
            if values.size < X.shape[0] * X.shape[1]:
                low, high = min(low, 0), max(high, 0)
            warn(
                f"X ranges from {low:g} to {high:g}, and values outside "
                "[0, 1] are clipped. Scale X to [0, 1], set binarize to a threshold, or use "
                "GaussianBinaryRBM."
            )

    def _review_scored(self, X: Matrix) -> None:
        rows = self._clean(next(chunks(X)))
        n_counted, n_drawn = np.count_nonzero(rows >= 0.5), rows.sum()
        if n_drawn > 20 and n_counted < n_drawn / 2:
            warn(
                f"Scores count only values of 0.5 or more as 1, which gives {n_counted} ones in "
                f"the first rows of X, where fit would draw about {n_drawn:.0f}. So they judge "
                "other rows than the model learned. Choose a threshold with binarize; 0 suits "
                "weights such as TF-IDF."
            )

    def _clean(self, rows: np.ndarray) -> np.ndarray:
        if self.binarize is None:
            return np.clip(rows, 0, 1)
        return (rows > self.binarize).astype(np.float64)

    def _observe(self, X: Matrix, *, first: bool, streaming: bool) -> tuple[Rows, np.ndarray]:
        is_plain = self.binarize is None and isinstance(X, np.ndarray) and X.flags.c_contiguous
        if is_plain and X.flags.aligned and X.min() >= 0 and X.max() <= 1:  # It needs no copy.
            rows, n_ones = Rows(X, np.arange(len(X)), None), X.sum(axis=0, dtype=np.float64)
        else:
            rows = Rows.of(X, self._clean)
            n_ones = sum(self._clean(chunk).sum(axis=0) for chunk in chunks(X))
        self._n_ones = n_ones + (self._n_ones if streaming and not first else 0.0)
        # Half a count on each side keeps the log-odds of a constant column finite.
        return rows, (self._n_ones + 0.5) / (self._n_rows_seen + 1)

    def _own_settings(self, settings: Settings, rows: Rows) -> Settings:
        fractional = rows.matrix.dtype.kind == "f" and any(
            (chunk * (1 - chunk)).any() for chunk in rows.chunks()
        )
        return replace(settings, smoothing=float(self.smoothing), fractional_rows=fractional)

    def _initial_parameters(self, problem: Problem, seed: int, *, streaming: bool) -> Parameters:
        mean = problem.data_mean
        if self.principle == "gsm":  # Else the first flips of rare bits give enormous gradients.
            mean = mean + self.smoothing * (1 - 2 * mean)
        weights = np.random.default_rng(seed).normal(0, 0.01, (len(mean), self.n_components))
        hidden_bias = -mean @ weights
        return Parameters(weights, logit(mean) - weights.sum(axis=1) / 2, hidden_bias, np.empty(0))

    def _independent_model(self, problem: Problem) -> tuple[Parameters, float]:
        bias, nothing = logit(problem.data_mean), np.empty(0)
        parameters = Parameters(np.empty((len(bias), 0)), bias, nothing, nothing)
        return parameters, float(np.logaddexp(0, bias).sum())

    def _publish(self, parameters: Parameters) -> None:
        self.components_ = parameters.weights.T.copy()
        self.intercept_visible_ = parameters.visible_bias.copy()
        self.intercept_hidden_ = parameters.hidden_bias.copy()

    def _parameters(self) -> Parameters:
        return Parameters(
            self.components_.T, self.intercept_visible_, self.intercept_hidden_, np.empty(0)
        )

    def _free_energy(self, parameters: Parameters, rows: np.ndarray) -> np.ndarray:
        return self._kind.free_energy(parameters, (rows >= 0.5).astype(np.float64))

    def _denoiser(self, noise: Any, rng: np.random.Generator) -> RowMap:
        flip = check_noise(noise, self.n_features_in_, 0.5)
        backend, parameters = self._backend(), self._parameters()
        return lambda rows: binary_posterior_mean(
            backend, parameters, flip + rows * (1 - 2 * flip), rng
        )

    def _imputer(self, rng: np.random.Generator) -> RowMap:
        exact = self._denoiser(0.0, rng)
        return lambda rows: exact(np.nan_to_num(rows, nan=0.5))
