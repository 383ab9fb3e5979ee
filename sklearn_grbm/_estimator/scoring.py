"""Scores of rows, and the normalised distribution behind them: log Z and samples."""

from dataclasses import dataclass

import numpy as np

from .._core.data.rows import Matrix, RowFunction, map_rows
from .._core.partition import log_z
from .._core.partition.annealing import Annealer, LogPartition
from .._core.partition.modes import summary_from_chains
from .._core.partition.sampling import annealed_states
from .._core.rbm import MappedRBM
from .._warnings import LikelihoodWarning, warn
from .diagnostics import warn_if_useless
from .limits import check_enumerable
from .parameters import SHARED_RULES, Hyperparameters
from .state import FitState
from .validation import check_value

# BLAS rounds the edge of a matrix differently from its middle. So that a row's score does not
# depend on the other rows, blocks can be padded to this size, a multiple of common tile sizes.
_SCORE_BLOCK = 192


def score_rows(function: RowFunction, X: Matrix, *, pad: bool) -> np.ndarray:
    """Return a float64 score (n_rows,) for each row, or name a row whose score is not finite."""

    def on_padded(chunk: np.ndarray) -> np.ndarray:
        return function(chunk[np.arange(_SCORE_BLOCK) % len(chunk)])[: len(chunk)]

    on_chunk, n_rows = (on_padded, _SCORE_BLOCK) if pad else (function, None)
    with np.errstate(over="ignore", invalid="ignore"):
        scores = map_rows(on_chunk, X, np.float64, n_rows)
    if not np.isfinite(scores).all():
        raise ValueError(
            f"The score of row {np.isfinite(scores).argmin()} overflows float64. Check that X is "
            "in the units of the training data."
        )
    return scores


@dataclass(frozen=True)
class Distribution:
    """A fitted model's normalised distribution, found by enumeration or by AIS as ``params`` say.

    Each log Z is cached in ``state``, under the ``checksum`` of the model's current parameters.
    """

    params: Hyperparameters
    state: FitState
    mapped: MappedRBM
    checksum: str

    def __post_init__(self) -> None:
        """Check the parameters used here, as they may have been set after ``fit``."""
        for name in ("partition", "ais_chains", "ais_steps", "device", "n_jobs"):
            check_value(name, getattr(self.params, name), SHARED_RULES[name])

    def log_partition(self, method: str | None) -> LogPartition:
        """Return log Z in the user's units, as the estimator's method of this name describes."""
        n_connected = int(self.mapped.rbm.weights.any(axis=0).sum())
        if method == "exact" or (method is None and self._should_enumerate(n_connected)):
            check_enumerable(self.mapped.rbm.visible, n_connected)
            if self.checksum not in self.state.exact_cache:
                self.state.exact_cache[self.checksum] = log_z.exact_log_z(self.mapped.rbm)
            estimate = self.state.exact_cache[self.checksum]
        else:
            result = self._ais_result()
            by_method = {None: result.best, "ais": result.forward, "reverse_ais": result.reverse}
            estimate = by_method[method]
            if result.doubts:
                remedy = "raise ais_steps or ais_chains"
                if result.best.method == "lower_bound":  # Longer annealing rarely finds that mode.
                    remedy = "train with a lower learning_rate or more n_gibbs_steps"
                warn(
                    f"log Z is in doubt: {'; '.join(result.doubts)}. Scores use the largest "
                    f"estimate, which flatters the model least. For a better one, {remedy}.",
                    LikelihoodWarning,
                )
        if method is None:
            warn_if_useless(estimate.value, self.state.max_useful_log_z)
        return estimate._replace(value=estimate.value + self.mapped.data_map.log_volume())

    def sample(self, n_samples: int, rng: np.random.Generator) -> np.ndarray:
        """Draw rows (n_samples, n_features) in the user's units."""
        rbm = self.mapped.rbm
        if self._should_enumerate(rbm.n_hidden):
            check_enumerable(rbm.visible, rbm.n_hidden)
            enumeration = rbm.visible.enumeration(rbm)
            states = enumeration.draw(n_samples, rng)
            if not enumeration.is_hidden:
                return self.mapped.data_map.backward(states)
        else:
            result = self._ais_result()
            if result.doubts:
                warn(
                    f"Samples may give modes the wrong shares: {'; '.join(result.doubts)}. "
                    "For better ones, raise ais_steps.",
                    LikelihoodWarning,
                )
            states = annealed_states(self.annealer(), result.betas, n_samples, rng)
        return map_rows(lambda hidden: self.mapped.draw_rows(hidden, rng), states, np.float64)

    def annealer(self) -> Annealer:
        backend, rbm, seed = self.params._backend(), self.mapped.rbm, self.state.seed
        summary = self.state.summary or summary_from_chains(backend, rbm, seed)
        n_chains = int(self.params.ais_chains)
        return Annealer(backend, rbm, summary, n_chains, seed, self.params.n_jobs)

    def _should_enumerate(self, n_hidden: int) -> bool:
        if self.params.partition == "auto":
            cost = log_z.enumeration_cost(self.mapped.rbm.visible, n_hidden)
            return cost <= log_z.CHEAP_ENUMERATION
        return self.params.partition == "exact"

    def _ais_result(self) -> log_z.AISResult:
        n_betas = None if self.params.ais_steps == "auto" else int(self.params.ais_steps)
        key = f"{self.checksum} {self.params.ais_chains} {self.params.ais_steps}"
        if key not in self.state.ais_cache:
            self.state.ais_cache[key] = log_z.annealed_log_z(self.annealer(), n_betas)
        return self.state.ais_cache[key]
