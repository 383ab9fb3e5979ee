"""The estimator for real-valued data: its parameters, and its map to whitened coordinates."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from . import _defaults, _starts
from ._base import SHARED_RULES, BaseRBM
from ._columns import mostly_constant, survey, two_valued
from ._core.frame import VARIANCE_FLOOR, Frame, Moments, standardizing_frame, whitening_frame
from ._core.gaussian import GaussianRBM
from ._core.model import Parameters
from ._core.posterior import GaussianPosterior
from ._core.problem import Problem
from ._core.rows import Matrix, RowMap, Rows, chunks
from ._core.settings import Settings
from ._core.trainer import SIGMA_FLOOR, initial_state
from ._docs import with_shared_docs
from ._validation import BOOLEAN, POSITIVE, Rule, check_finite, check_noise
from ._warnings import warn
from ._whitening import Whitener


@with_shared_docs
class GaussianBinaryRBM(BaseRBM):
    """An RBM with Gaussian visible units and learned variances (Melchior et al. 2017).

    Whitening happens inside: everything goes in and comes out in the user's units, and scores
    are densities over all columns, so that any two settings compare. Directions in which the
    training rows do not vary get no weights, and a Gaussian with a standard deviation of 0.001
    times the columns' own.

    Parameters
    ----------
    n_components : int, default=64
        The number of hidden units.
    principle : {"ml", "sml", "cd", "sm"}, default="ml"
        Maximum likelihood, which ``"sml"`` and ``"cd"`` also name, or score matching, which
        draws no samples and ignores ``sampler``.
    sampler : {"auto", "cd", "pcd", "pt", "collapsed", "exact"}, default="auto"
        Contrastive divergence, persistent block Gibbs chains, parallel tempering, persistent
        chains on the hidden units alone, or their enumeration. ``"auto"`` is ``"cd"`` for the
        principle ``"cd"`` and ``"pcd"`` for ``"sml"``; for ``"ml"``, it is ``"exact"`` up to 8
        hidden units, ``"collapsed"`` up to 4,096 and ``"pcd"`` beyond.
    whiten : {"auto", "zca", "standardize"} or None, default="auto"
        The coordinates in which the visible units are independent given the hiddens. ``"auto"``
        is ``"zca"`` if ``fit`` has at least 50 rows a column, at most 1,024 columns and no
        two-valued one, and ``"standardize"`` otherwise.
        None keeps the columns as they are.
    variance : {"diag", "spherical", "fixed"}, default="diag"
        Learn a standard deviation for each visible unit, learn one for all, or keep them at 1.
        A learned one stops at 0.05 times the data's own.
    init : {"auto", "ica", "random", "melchior", "normal"}, default="auto"
        ``"ica"`` puts opposite pairs of units on FastICA's sources. ``"random"`` takes Glorot
        weights with a fifth of the units on, ``"melchior"`` the same weights with the paper's
        Eq. 37, and ``"normal"`` small weights and zero biases. ``"auto"`` is ``"ica"`` if ``fit``
        has many white rows and at least two units a column, and ``"random"`` otherwise. A model
        started from ICA says nothing about whether a GRBM finds the sources.
    tau : float, default=0.01
        For ``init="melchior"``: the weight of each one-unit mixture component beside the all-off
        one.
    sigma_rate : float, default=0.3
        The learning rate of the standard deviations, as a share of ``learning_rate``.
    learn_visible_bias : bool, default=True
        If False, the visible bias stays at the data's mean, and ``centering`` has no effect.
    scaled_weights : bool, default=True
        Whether the optimizer moves W / sigma and log sigma. If False it moves the paper's W and
        sigma (Eqs. 11 to 14), which needs a small ``sigma_rate``, and ``centering`` has no effect.
    {parameters}

    Attributes
    ----------
    whitener_ : Whitener or None
        The fitted map to whitened coordinates.
    sigma_ : ndarray of shape (whitener_.rank_,), or (n_features,) without a whitener
        The standard deviation of each visible unit, in whitened coordinates. Without a whitener,
        the paper's W is ``components_.T * sigma_[:, None] ** 2``.
    {attributes}

    References
    ----------
    J. Melchior, N. Wang and L. Wiskott (2017). Gaussian-binary restricted Boltzmann machines for
    modeling natural image statistics. PLoS ONE 12(2), e0171015.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_grbm import GaussianBinaryRBM
    >>> X = np.random.default_rng(0).laplace(scale=0.5**0.5, size=(10_000, 2))
    >>> rbm = GaussianBinaryRBM(4, random_state=0).fit(X)
    >>> rbm.score(X) > -2.8  # One Gaussian scores -2.84.
    True
    """

    _kind = GaussianRBM
    _least_rows = 2
    _rules: ClassVar[dict[str, Rule]] = {
        "principle": ("ml", "sml", "cd", "sm"),
        "sampler": ("auto", "cd", "pcd", "pt", "collapsed", "exact"),
        "whiten": ("auto", "zca", "standardize", None),
        "variance": ("diag", "spherical", "fixed"),
        "init": ("auto", "ica", "random", "melchior", "normal"),
        "tau": (POSITIVE,),
        "sigma_rate": (POSITIVE,),
        "learn_visible_bias": BOOLEAN,
        "scaled_weights": BOOLEAN,
        **SHARED_RULES,
    }

    _frame: tuple[Any, ...]
    _moments: tuple[Any, ...] | None
    _whitening: str | None
    _has_switches: bool
    _discrete: np.ndarray

    def __init__(
        self,
        n_components: int = 64,
        *,
        principle: str = "ml",
        sampler: str = "auto",
        whiten: str | None = "auto",
        variance: str = "diag",
        init: str = "auto",
        tau: float = 0.01,
        sigma_rate: float = 0.3,
        learn_visible_bias: bool = True,
        scaled_weights: bool = True,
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
        self.whiten = whiten
        self.variance = variance
        self.init = init
        self.tau = tau
        self.sigma_rate = sigma_rate
        self.learn_visible_bias = learn_visible_bias
        self.scaled_weights = scaled_weights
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
        sigma: ArrayLike = 1.0,
        **params: Any,
    ) -> Self:
        """Make a fitted estimator, with ``whiten=None``, from known parameters.

        Parameters
        ----------
        components : array-like of shape (n_components, n_features)
            The filters: ``(W / sigma[:, None] ** 2).T`` for the paper's W.
        intercept_hidden : array-like of shape (n_components,)
            The paper's c.
        intercept_visible : array-like of shape (n_features,)
            The paper's b.
        sigma : float or array-like of shape (n_features,), default=1.0
            The standard deviation of each visible unit.
        **params
            Other parameters of the estimator.

        Returns
        -------
        GaussianBinaryRBM
            The fitted estimator.
        """
        filters = check_finite("components", components, None)
        n_hidden, n_visible = filters.shape
        hidden_bias = check_finite("intercept_hidden", intercept_hidden, (n_hidden,))
        mean = check_finite("intercept_visible", intercept_visible, (n_visible,))
        scale = check_finite("sigma", sigma, (n_visible,) if np.ndim(sigma) else ())
        if (scale <= 0).any():
            raise ValueError(f"sigma must be positive; got {scale.min():g}.")
        if params.setdefault("whiten", None) is not None:
            raise ValueError("Known parameters are in the user's units, so whiten must be None.")
        self, zeros = cls._blank(filters, params), np.zeros(n_visible)
        self._frame = tuple(Frame(mean, scale + zeros, np.arange(n_visible)))
        self._moments = self._whitening = None
        self._has_switches, self._discrete = False, np.empty(0, int)
        parameters = Parameters((filters * scale).T, zeros, hidden_bias + filters @ mean, zeros)
        self._adopt(parameters, initial_state(parameters, self._seed), None)
        return self

    def _observe(self, X: Matrix, *, first: bool, streaming: bool) -> tuple[Rows, np.ndarray]:
        if first:
            sample = survey(X)
            switches = two_valued(sample)
            self._has_switches = bool(switches.any())
            self._discrete = np.flatnonzero(switches | mostly_constant(sample))
            rotates = not (streaming or self._has_switches)
            self._whitening = _defaults.whitening(self.whiten, *X.shape, may_rotate=rotates)
            self._moments = tuple(Moments.empty(X.shape[1], full=self._whitening == "zca"))
        elif self.whiten not in ("auto", self._whitening):
            raise ValueError(
                f"whiten is {self.whiten!r}, but the model to go on from has {self._whitening!r}. "
                "Call fit with warm_start=False to start again."
            )
        if self._moments is not None and (first or streaming):
            moments = Moments(*self._moments).extended(chunks(X))
            before = None if first else Frame(*self._frame).columns
            frame = self._frame_for(moments, before)
            self._moments, self._frame = tuple(moments), tuple(frame)
            if before is not None and not np.array_equal(before, frame.columns):
                self._state = _starts.carried_over(self._state, before, frame.columns)
        frame = Frame(*self._frame)
        return Rows.of(X, frame.forward), np.zeros(len(frame.columns))

    def _frame_for(self, moments: Moments, before: np.ndarray | None) -> Frame:
        if self._whitening == "zca":
            return whitening_frame(moments, "zca", before)
        if self._whitening or self.variance == "diag":
            # With a sigma for each column, standardising changes the arithmetic, not the model.
            return standardizing_frame(moments)
        spread = np.sqrt(np.mean(moments.deviation**2)) if self.variance == "spherical" else 0
        n_columns = len(moments.mean)
        return Frame(moments.mean, np.full(n_columns, spread or 1.0), np.arange(n_columns))

    def _own_settings(self, settings: Settings, rows: Rows) -> Settings:
        coordinates = "centered_gaussian" if self.centering and self.learn_visible_bias else "plain"
        return replace(
            settings,
            coordinates=coordinates if self.scaled_weights else "unscaled",
            visible_bias_rate=float(self.learn_visible_bias),
            sigma_rate=0.0 if self.variance == "fixed" else float(self.sigma_rate),
            shared_sigma=self.variance == "spherical",
        )

    def _initial_parameters(self, problem: Problem, seed: int, *, streaming: bool) -> Parameters:
        rng, shape = np.random.default_rng(seed), (len(problem.data_mean), int(self.n_components))
        if self.init == "normal":
            return _starts.small_normal(shape, rng)
        if self.init == "melchior":
            return _starts.melchior(shape, self.tau, rng)
        automatic = self.init == "auto" and not streaming
        switched = automatic and self._has_switches and self._whitening != "zca"
        if switched and self.variance == "diag":
            return _starts.with_switches(_starts.active(shape, rng), problem.rows)
        if self.init == "ica" or (automatic and _starts.ica_helps(problem.rows, shape)):
            start = _starts.from_ica(shape, problem, rng)
        else:
            start = _starts.active(shape, rng)
        return start._replace(log_sigma=np.zeros(shape[0])) if self.variance == "fixed" else start

    def _independent_model(self, problem: Problem) -> tuple[Parameters, float]:
        moments = Moments.empty(len(problem.data_mean), full=False).extended(
            chunk.astype(np.float64) for chunk in problem.rows.chunks()
        )
        sigma = np.maximum(moments.deviation, SIGMA_FLOOR)
        no_weights = np.empty((len(sigma), 0))
        parameters = Parameters(no_weights, moments.mean / sigma, np.empty(0), np.log(sigma))
        return parameters, float(np.log(np.sqrt(2 * np.pi) * sigma).sum())

    def _review_fit(self, problem: Problem, parameters: Parameters) -> None:
        floored = Frame(*self._frame).columns[parameters.log_sigma < np.log(SIGMA_FLOOR * 1.05)]
        if self.variance == "diag":
            floored = np.union1d(floored, self._discrete)
        if len(floored):
            names = getattr(self, "feature_names_in_", np.arange(self.n_features_in_))[floored]
            warn(
                f"sigma stopped at, or heads for, its floor ({SIGMA_FLOOR} of the data's spread) "
                "for column(s) "
                f"{', '.join(map(str, names[:10]))}{' and more' if len(names) > 10 else ''}. They "
                "look discrete or mostly constant, so the floor decides their share of the score. "
                "Add noise at their resolution, or leave them out."
            )

    def _publish(self, parameters: Parameters) -> None:
        frame, sigma = Frame(*self._frame), np.exp(parameters.log_sigma)
        self.components_ = np.ascontiguousarray(
            frame.filters_backward(parameters.weights.T / sigma)
        )
        self.intercept_hidden_ = parameters.hidden_bias - self.components_ @ frame.mean
        self.intercept_visible_ = frame.backward(parameters.visible_bias[None] * sigma)[0]
        if self._whitening is None:
            self.whitener_, self.sigma_ = None, frame.scale * np.sqrt(VARIANCE_FLOOR)
            self.sigma_[frame.columns] = frame.scale[frame.columns] * sigma
            return
        self.whitener_, self.sigma_ = Whitener(self._whitening)._adopt(frame), sigma
        if hasattr(self, "feature_names_in_"):
            self.whitener_.feature_names_in_ = self.feature_names_in_

    def _parameters(self) -> Parameters:
        frame = Frame(*self._frame)
        sigma = self.sigma_ if self._whitening else (self.sigma_ / frame.scale)[frame.columns]
        return Parameters(
            (frame.filters_forward(self.components_) * sigma).T,
            frame.forward(self.intercept_visible_[None])[0] / sigma,
            self.intercept_hidden_ + self.components_ @ frame.mean,
            np.log(sigma),
        )

    def _free_energy(self, parameters: Parameters, rows: np.ndarray) -> np.ndarray:
        frame = Frame(*self._frame)
        white = frame.forward(rows)
        return self._kind.free_energy(parameters, white) + frame.empty_energy(rows, white)

    def _to_user_units(self, rows: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        frame = Frame(*self._frame)
        return frame.backward(rows) + (0.0 if rng is None else frame.empty_noise(len(rows), rng))

    def _log_volume(self) -> float:
        return Frame(*self._frame).log_volume

    def _posterior(self, rng: np.random.Generator) -> GaussianPosterior:
        return GaussianPosterior(self._backend(), self._parameters(), Frame(*self._frame), rng)

    def _denoiser(self, noise: Any, rng: np.random.Generator) -> RowMap:
        deviation = check_noise(noise, self.n_features_in_, np.inf)
        return partial(self._posterior(rng).mean, deviation=deviation)

    def _imputer(self, rng: np.random.Generator) -> RowMap:
        return self._posterior(rng).fill
