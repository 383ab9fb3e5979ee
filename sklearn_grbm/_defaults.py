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
    return min(0.02, 0.06 / math.sqrt(max(n_visible, 1)))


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
        momentum=float(_unless_auto(rbm.momentum, 0.9 if rbm.optimizer == "adam" else 0.0)),
        weight_decay=float(_unless_auto(rbm.weight_decay, 1 / max(rbm._n_rows_seen, 100))),
        coordinates="centered" if rbm.centering else "plain",
        averaging=bool(rbm.averaging),
        batch_size=int(rbm.batch_size),
        shuffle=bool(rbm.shuffle),
        max_update_norm=float(cap * rbm._longest_row) if cap and rbm._longest_row else None,
    )
    check_sampler(resolved, n_visible, n_hidden, n_listed)
    return resolved


def n_epochs(problem: Problem, n_hidden: int) -> int:
    n_updates = min(max(30 * problem.n_batches(), 4000), 20000)
    return math.ceil(n_updates / problem.n_batches())


def whitening(whiten: str | None, n_rows: int, n_columns: int, *, streaming: bool) -> str | None:
    tall = not streaming and n_rows >= 50 * n_columns and n_columns <= 1024
    return _unless_auto(whiten, "zca" if tall else "standardize")
