"""The fitting contract that both estimators share."""

import copy
from abc import abstractmethod
from contextlib import nullcontext
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.parallel import Parallel, delayed

from . import _defaults
from ._backends import serial_blas
from ._core import fitting
from ._core.annealing import Anchor
from ._core.fitting import SCHEDULES, Outcome, Plan
from ._core.model import Parameters
from ._core.optimizers import OPTIMIZERS
from ._core.problem import N_SUMMARY_ROWS, Problem
from ._core.rows import Matrix, Rows
from ._core.settings import Settings
from ._core.trainer import DivergenceError, State, initial_state
from ._fitted import LIKELIHOOD_RULES, draw_seed
from ._generative import GenerativeRBM
from ._limits import check_size, explains_memory_errors
from ._validation import BOOLEAN, COUNT, POSITIVE, Number, Rule, check_parameters, check_rows
from ._warnings import warn

SHARED_RULES: dict[str, Rule] = {
    "n_components": (COUNT,),
    "n_gibbs_steps": (COUNT,),
    "n_chains": ("auto", COUNT),
    "n_temperatures": (Number(2, kind=Integral),),
    "learning_rate": ("auto", POSITIVE),
    "learning_rate_schedule": tuple(SCHEDULES),
    "optimizer": tuple(OPTIMIZERS),
    "momentum": (Number(0, 1),),
    "weight_decay": ("auto", Number(0)),
    "batch_size": (COUNT,),
    "max_iter": ("auto", COUNT),
    "shuffle": BOOLEAN,
    "centering": BOOLEAN,
    "averaging": BOOLEAN,
    "max_update_norm": (None, POSITIVE),
    "n_init": (COUNT,),
    "early_stopping": ("auto", *BOOLEAN),
    "validation_fraction": (Number(0, 1, "()"),),
    "n_iter_no_change": (COUNT,),
    "warm_start": BOOLEAN,
    "verbose": (*BOOLEAN, Number(0, kind=Integral)),
    **LIKELIHOOD_RULES,
}

_MOST_HELD_OUT_ROWS = 5000


class BaseRBM(GenerativeRBM):
    """Fits on a shallow copy and adopts it at the end, so a failed fit changes nothing.

    Hooks may therefore set attributes freely, but must not write into arrays that they hold.
    """

    _rules: ClassVar[dict[str, Rule]]
    _least_rows: ClassVar[int]

    n_components: int
    principle: str
    sampler: str
    n_gibbs_steps: int
    n_chains: int | str
    n_temperatures: int
    learning_rate: float | str
    learning_rate_schedule: str
    optimizer: str
    momentum: float
    weight_decay: float | str
    batch_size: int
    max_iter: int | str
    shuffle: bool
    centering: bool
    averaging: bool
    max_update_norm: float | None
    n_init: int
    early_stopping: bool | str
    validation_fraction: float
    n_iter_no_change: int
    warm_start: bool
    verbose: int
    random_state: Any
    sampler_: str | None
    learning_rate_: float | None
    _state: State
    _n_rows_seen: int
    _longest_row: float
    _published: tuple[int, ...]

    @abstractmethod
    def _observe(self, X: Matrix, *, first: bool, streaming: bool) -> tuple[Rows, np.ndarray]:
        """Take in the data's moments; return its rows and running mean as training sees them."""

    @abstractmethod
    def _own_settings(self, settings: Settings, rows: Rows) -> Settings:
        """Add what only this estimator has."""

    @abstractmethod
    def _initial_parameters(self, problem: Problem, seed: int, *, streaming: bool) -> Parameters:
        """Choose where training starts."""

    @abstractmethod
    def _publish(self, parameters: Parameters) -> None:
        """Set the public attributes; the inverse of ``_parameters``."""

    @abstractmethod
    def _independent_model(self, problem: Problem) -> tuple[Parameters, float]:
        """The best model of the rows with no hidden units, and its log Z."""

    def _review_fit(self, problem: Problem, parameters: Parameters) -> None:
        """Warn of what only this estimator can get wrong."""

    @explains_memory_errors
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
        check_parameters(self, self._rules)
        work = copy.copy(self)
        first = not (self.warm_start and hasattr(self, "components_"))
        problem = work._pose(X, first=first, streaming=False)
        outcome = work._best_run(problem, first=first)
        if outcome.collapsed and self.learning_rate == "auto":
            slower = replace(problem.settings, learning_rate=problem.settings.learning_rate / 8)
            problem = replace(problem, settings=slower)
            outcome = work._best_run(problem, first=first)
        if outcome.collapsed:
            warn(
                f"Training collapsed early at learning_rate={problem.settings.learning_rate:g}, so "
                "the model is hardly trained. Lower learning_rate.",
                ConvergenceWarning,
            )
        work._conclude(problem, outcome, fitting.empty_history())
        work._assess(problem, outcome.parameters)
        self.__dict__ = work.__dict__
        return self

    @explains_memory_errors
    def partial_fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Make one pass over more rows, at a constant learning rate. No row is kept.

        A chunk smaller than ``batch_size`` takes a step that is smaller to match.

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
        check_parameters(self, self._rules)
        work, first = copy.copy(self), not hasattr(self, "components_")
        problem = work._pose(X, first=first, streaming=True)
        if first:
            start = work._initial_parameters(problem, work._seed, streaming=True)
            work._state = initial_state(start, work._seed)
        plan = Plan(1, streaming=True, verbose=bool(self.verbose))
        outcome = fitting.fit(problem, work._state, plan, None)
        work._conclude(problem, outcome, fitting.empty_history() if first else self.history_)
        if len(problem.rows) >= 20:
            rows = problem.rows.sample(64, np.random.default_rng(work._seed))
            work._compare_with_independence(problem, outcome.parameters, rows)
        self.__dict__ = work.__dict__
        return self

    def _pose(self, X: ArrayLike, *, first: bool, streaming: bool) -> Problem:
        """Validate and observe the data, and resolve every "auto" that training reads."""
        backend = self._backend()
        least_rows = self._least_rows if first and not streaming else 1
        matrix = check_rows(self, X, reset=first, ensure_min_samples=least_rows)
        n_rows, n_columns = matrix.shape
        if first:
            self._seed, self._anchor = draw_seed(self.random_state), None
            self._n_rows_seen, self._longest_row = 0, 0.0
        elif self.n_components != len(self.components_):
            raise ValueError(
                f"n_components is {self.n_components}, but the model to go on from has "
                f"{len(self.components_)}. Call fit with warm_start=False to start again."
            )
        elif self._published != self._fingerprint():
            self._state = initial_state(self._parameters(), self._seed)
        check_size(n_columns, self.n_components)
        if self.partition == "exact":
            self._check_enumerable(n_columns, int(self.n_components))
        self._review(matrix)
        self._n_rows_seen = n_rows + (self._n_rows_seen if streaming else 0)
        rows, mean = self._observe(matrix, first=first, streaming=streaming)
        if self.max_update_norm is not None:
            longest = max(np.linalg.norm(chunk, axis=1).max() for chunk in rows.chunks())
            self._longest_row = max(self._longest_row, float(longest))
        settings = self._own_settings(_defaults.settings(self, len(mean)), rows)
        return Problem(backend, self._kind, settings, rows, mean)

    def _split(self, rows: Rows) -> tuple[Rows, Rows] | None:
        """Set rows aside for early stopping, if it is on."""
        n_held_out = min(int(np.ceil(self.validation_fraction * len(rows))), _MOST_HELD_OUT_ROWS)
        if self.early_stopping == "auto":
            if self.max_iter != "auto" or n_held_out >= len(rows):
                return None
        elif not self.early_stopping:
            return None
        elif n_held_out >= len(rows):
            raise ValueError(
                f"early_stopping would hold out all {len(rows)} sample(s) of X. Give more rows, "
                "or lower validation_fraction."
            )
        order = np.random.default_rng(self._seed).permutation(len(rows))
        return rows.subset(np.sort(order[n_held_out:])), rows.subset(np.sort(order[:n_held_out]))

    def _run(
        self, problem: Problem, plan: Plan, split: tuple[Rows, Rows] | None, seed: int
    ) -> Outcome | DivergenceError:
        visible = problem if split is None else replace(problem, rows=split[0])
        with serial_blas() if self.n_init > 1 else nullcontext():
            state = initial_state(self._initial_parameters(visible, seed, streaming=False), seed)
            try:
                return fitting.fit(problem, state, plan, split)
            except DivergenceError as error:
                return error

    def _best_run(self, problem: Problem, *, first: bool) -> Outcome:
        split, automatic = self._split(problem.rows), self.max_iter == "auto"
        plan = Plan(
            _defaults.n_epochs(problem, self.n_components) if automatic else int(self.max_iter),
            self.learning_rate_schedule,
            self.n_iter_no_change,
            finish_on_all_rows=automatic,
            verbose=bool(self.verbose),
        )
        if not first:
            return fitting.fit(problem, self._state, plan, split)
        seeds = np.random.SeedSequence(self._seed).generate_state(self.n_init).tolist()
        runs = Parallel(self.n_jobs if self.n_init > 1 else 1)(
            delayed(self._run)(problem, plan, split, seed) for seed in seeds
        )
        outcomes = [run for run in runs if isinstance(run, Outcome)]
        if not outcomes:
            raise ValueError(str(runs[0]))
        if len(outcomes) == 1:
            return outcomes[0]
        rng = np.random.default_rng(self._seed)
        judges = split[1] if split and not automatic else problem.rows.sample(50_000, rng)

        def merit(outcome: Outcome) -> float:
            scores, error = problem.rough_scores(outcome.parameters, judges, 1000, self._seed)
            return float(scores.mean()) - error

        return max(outcomes, key=merit)

    def _conclude(self, problem: Problem, outcome: Outcome, earlier: fitting.History) -> None:
        anchor = problem.anchor(outcome.parameters, self._seed + outcome.state["n_updates"])
        if self._anchor is not None and len(problem.rows) < self._n_rows_seen:
            share = len(problem.rows) / min(self._n_rows_seen, N_SUMMARY_ROWS)
            anchor = Anchor(*self._anchor).blended(anchor, share, self._n_rows_seen)
        self._adopt(outcome.parameters, outcome.state, anchor)
        self.history_ = {name: earlier[name] + new for name, new in outcome.history.items()}
        self.n_iter_ = len(self.history_["learning_rate"])
        self.sampler_ = problem.settings.sampler
        self.learning_rate_ = problem.settings.learning_rate

    def _adopt(self, parameters: Parameters, state: State, anchor: Anchor | None) -> None:
        self._publish(parameters)
        self._state, self._anchor = state, None if anchor is None else tuple(anchor)
        self._published, self._memo, self._useful_below = self._fingerprint(), {}, np.inf

    def _compare_with_independence(
        self, problem: Problem, parameters: Parameters, rows: Rows
    ) -> None:
        """Note the log Z at which the model would clearly lose to independent columns."""
        baseline, baseline_log_partition = self._independent_model(problem)
        gain = problem.free_energy(baseline, rows, 0) - problem.free_energy(parameters, rows, 0)
        per_column = 0.01 + 1 / len(problem.rows)  # The baseline overfits by about the second.
        margin = 0.1 + per_column * len(parameters.weights) + 3 * gain.std() / np.sqrt(len(gain))
        self._useful_below = float(gain.mean() + baseline_log_partition + margin)

    def _assess(self, problem: Problem, parameters: Parameters) -> None:
        """Warn of a useless fit, as far as that can be seen without the cost of log Z."""
        rows = problem.rows.sample(N_SUMMARY_ROWS, np.random.default_rng(self._seed))
        self._compare_with_independence(problem, parameters, rows)
        self._warn_if_useless(self._annealer(parameters).lower_bound(n_starts=32, n_steps=8)[0])

        logits = self._kind.hidden_logits(parameters, rows.read(slice(256)))
        if len(logits) > 1 and np.ptp(np.tanh(logits / 2), axis=0).max() < 1e-6:
            warn(
                "The features are all constant on the training rows. Check that the rows differ, "
                "or try a lower learning_rate or weight_decay.",
                ConvergenceWarning,
            )
        self._review_fit(problem, parameters)

    @classmethod
    def _blank(cls, components: np.ndarray, parameters: dict[str, Any]) -> Self:
        """Make the estimator that ``from_parameters`` fills in."""
        n_hidden, n_visible = components.shape
        self = cls(**{"n_components": n_hidden, **parameters})
        check_parameters(self, self._rules)
        if self.n_components != n_hidden:
            raise ValueError(
                f"n_components is {self.n_components}; components has {n_hidden} rows."
            )
        self._seed = draw_seed(self.random_state)
        self._n_rows_seen, self._longest_row = 0, 0.0
        self.n_features_in_, self.n_iter_ = n_visible, 0
        self.history_ = fitting.empty_history()
        self.sampler_ = self.learning_rate_ = None
        return self
