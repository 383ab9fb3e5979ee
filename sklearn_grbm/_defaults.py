"""What each "auto" means. ``docs/training.md`` gives the reasons."""

import math
from typing import TYPE_CHECKING, Any

from ._core.chains import LARGEST_COUPLED_LAYER
from ._core.problem import Problem
from ._core.samplers import Exact
from ._core.settings import Settings
from ._limits import check_sampler

if TYPE_CHECKING:
    from ._base import BaseRBM

_SAMPLER_OF_PRINCIPLE = {"ml": "auto", "cd": "cd", "sml": "pcd"}
_LARGEST_EXACT_LAYER = 8
_MOST_AUTO_CHAINS = 1000


def _unless_auto(value: Any, automatic: Any) -> Any:
    return automatic if value == "auto" else value


def _sampler(rbm: "BaseRBM", n_listed: int) -> str | None:
    if rbm.principle not in _SAMPLER_OF_PRINCIPLE:
        return None
    if n_listed <= _LARGEST_EXACT_LAYER:
        by_size = "exact"
    elif rbm._kind.has_sigma and rbm.n_components <= LARGEST_COUPLED_LAYER:
        by_size = "collapsed"
    else:
        by_size = "pcd"
    return _unless_auto(rbm.sampler, _unless_auto(_SAMPLER_OF_PRINCIPLE[rbm.principle], by_size))


def _learning_rate(rbm: "BaseRBM", n_visible: int) -> float:
    if rbm.optimizer == "sgd":
        return 0.01 if rbm._kind.has_sigma else 0.05
    n_hidden = int(rbm.n_components)
    return min(0.02, 0.8 / math.sqrt(n_hidden * max(n_visible, n_hidden)))


def _weight_decay(n_rows: int, n_visible: int) -> float:
    n_rows = max(n_rows, 10)
    return min(4, 20 * n_visible / n_rows) / n_rows


def settings(rbm: "BaseRBM", n_visible: int) -> Settings:
    n_hidden, cap = int(rbm.n_components), rbm.max_update_norm
    n_listed = Exact.layer_size(rbm._kind, n_visible, n_hidden)
    sampler = _sampler(rbm, n_listed)
    resolved = Settings(
        principle="ml" if sampler else rbm.principle,
        sampler=sampler,
        n_gibbs_steps=int(rbm.n_gibbs_steps),
        n_chains=int(_unless_auto(rbm.n_chains, min(rbm.batch_size, _MOST_AUTO_CHAINS))),
        n_temperatures=int(rbm.n_temperatures),
        optimizer=rbm.optimizer,
        learning_rate=float(_unless_auto(rbm.learning_rate, _learning_rate(rbm, n_visible))),
        momentum=float(rbm.momentum),
        weight_decay=float(
            _unless_auto(rbm.weight_decay, _weight_decay(rbm._n_rows_seen, n_visible))
        ),
        coordinates="centered" if rbm.centering else "plain",
        averaging=bool(rbm.averaging),
        batch_size=int(rbm.batch_size),
        shuffle=bool(rbm.shuffle),
        max_update_norm=float(cap * rbm._longest_row) if cap and rbm._longest_row else None,
    )
    check_sampler(resolved, n_visible, n_hidden, n_listed)
    return resolved


def n_epochs(problem: Problem, n_hidden: int) -> int:
    # A narrow Gaussian model cannot start from ICA, and takes long to find the sources itself.
    narrow = problem.kind.has_sigma and n_hidden < 2 * len(problem.data_mean)
    n_passes, n_batches = 150 if narrow else 40, problem.n_batches()
    n_updates = min(max(n_passes * n_batches, 8000), 750 * n_passes)
    return min(math.ceil(n_updates / n_batches), 2000)


def whitening(whiten: str | None, n_rows: int, n_columns: int, *, may_rotate: bool) -> str | None:
    tall = may_rotate and n_rows >= 50 * n_columns and n_columns <= 1024
    return _unless_auto(whiten, "zca" if tall else "standardize")
