"""The epoch loop, and the plan of a whole fit."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from tqdm.auto import tqdm

from .._backends import serial_blas
from .feed import Feed
from .model import Parameters
from .problem import Problem
from .rows import Rows
from .stopping import Monitor
from .trainer import State, Trainer

SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda progress: 1.0,
    "cooldown": lambda progress: min(1.0, 2 * (1 - progress)),
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
}

History = dict[str, list[float]]

_UPDATES_PER_STABILITY_CHECK = 256


@dataclass(frozen=True)
class Plan:
    n_epochs: int
    schedule: str = "constant"
    patience: int = 0
    finish_on_all_rows: bool = False
    """Whether the held-out rows join in for the second half of the schedule."""
    streaming: bool = False
    verbose: bool = False


class Outcome(NamedTuple):
    parameters: Parameters
    state: State
    history: History
    collapsed: bool = False
    """Whether early stopping had to fall back to nearly the start."""


def empty_history() -> History:
    return {"learning_rate": [], "reconstruction_error": [], "validation_score": []}


def _train(
    problem: Problem,
    trainer: Trainer,
    plan: Plan,
    span: tuple[float, float],
    history: History,
    monitor: Monitor | None = None,
) -> None:
    """Run the plan's epochs while its schedule goes from one end of ``span`` to the other."""
    rows, settings, backend = problem.rows, problem.settings, problem.backend
    size, n_batches = len(trainer.principle.batch), problem.n_batches()
    schedule, n_steps = SCHEDULES[plan.schedule], plan.n_epochs * n_batches
    rng = np.random.default_rng([trainer.seed, trainer.n_updates])
    probe = rows.read(np.linspace(0, len(rows) - 1, min(size, 32)).astype(int))
    feed = Feed(backend, rows, trainer.principle.batch)
    step, checked, rate = 0, 0, settings.learning_rate
    bar = tqdm(total=n_steps, unit="update", disable=not plan.verbose)
    threads = nullcontext() if problem.kind.has_sigma else serial_blas()  # Bits need no BLAS.
    with bar, threads, np.errstate(all="ignore"):  # check_stable reports what overflow leads to.
        for epoch in range(1, plan.n_epochs + 1):
            order = rng.permutation(len(rows)) if settings.shuffle else np.arange(len(rows))
            order = np.append(order, order[: n_batches * size - len(rows)])
            for _ in feed.batches(order):
                progress = span[0] + (span[1] - span[0]) * step / n_steps
                rate = settings.learning_rate * schedule(progress)
                trainer.step(rate)
                step += 1
                bar.update()
                is_due = step - checked >= _UPDATES_PER_STABILITY_CHECK or step == n_steps
                if is_due and (backend.is_host or step % n_batches == 0):  # A check waits.
                    trainer.check_stable()
                    checked = step
            score = math.nan
            if monitor is not None and (step == n_steps or monitor.is_due(trainer)):
                trainer.check_stable()
                score = monitor.check(trainer, epoch)
                bar.set_postfix(validation_score=score)
            error = trainer.reconstruction_error(probe)
            for column, value in zip(history.values(), (rate, error, score), strict=True):
                column.append(value)
            if monitor is not None and monitor.should_stop:
                break


def fit(problem: Problem, state: State, plan: Plan, split: tuple[Rows, Rows] | None) -> Outcome:
    """Train from ``state``; given training and held-out rows, stop early."""
    history = empty_history()
    if split is None:
        trainer = problem.trainer(state, streaming=plan.streaming)
        _train(problem, trainer, plan, (0.0, 1.0), history)
        return Outcome(trainer.result(), trainer.snapshot(), history)

    part = replace(problem, rows=split[0])
    trainer = part.trainer(state)
    monitor = Monitor(part, split[1], plan.patience, trainer)
    if plan.finish_on_all_rows:
        search = replace(plan, n_epochs=math.ceil(plan.n_epochs * 2 / 3))
        _train(part, trainer, search, (0.0, 0.5), history, monitor)
        collapsed = monitor.has_collapsed(trainer)
        # From here the held-out rows flatter the model, but they still show a collapse.
        finish = replace(plan, n_epochs=max(math.ceil(monitor.kept_epochs / 2), 1))
        trainer = problem.trainer(monitor.rewind())
        _train(problem, trainer, finish, (0.5, 1.0), history, monitor)
    else:
        _train(part, trainer, plan, (0.0, 1.0), history, monitor)
        collapsed = monitor.has_collapsed(trainer)
    trainer.restore(monitor.kept_state)
    return Outcome(trainer.result(), monitor.kept_state, history, collapsed)
