"""Sizes that are refused before anything large is allocated or computed."""

import os

from .._inference.exact import MAX_ENUMERATION, cost_per_state, enumeration_cost, n_enumerated
from .._model.layer import Layer
from .._training.plan import Plan
from .._training.samplers import SAMPLERS

_MAX_SIZE = 2**28  # Numbers in any one matrix that training holds: 1 GiB of float32.
_MAX_EXACT_SAMPLER_UNITS = 20  # A million states in every update.
_ASSUMED_MEMORY = 2**38  # In bytes, where the system does not tell: more than most machines have.


def check_fits_memory(name: str, count: int, bytes_each: int) -> None:
    """Refuse a count of rows or chains that the machine's whole memory could not hold."""
    try:
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError):  # Windows has no sysconf.
        memory = _ASSUMED_MEMORY
    if count > (limit := memory // bytes_each):
        raise ValueError(
            f"{name}={count:,} would not fit in memory: at this size, the limit for "
            f"{memory / 1e9:.0f} GB is {limit:,}. Lower {name}."
        )


def check_sample_size(n_samples: int, n_columns: int, n_hidden: int) -> None:
    """A drawn row takes float64 cells, a few copies of its hidden bits, and some indices."""
    check_fits_memory("n_samples", n_samples, 8 * n_columns + 2 * n_hidden + 24)


def _check_size(what: str, size: int, remedy: str) -> None:
    if size > _MAX_SIZE:
        raise ValueError(f"{what} would exceed the limit of {_MAX_SIZE:,} numbers. {remedy}")


def check_weights_size(n_columns: int, n_hidden: int) -> None:
    what = f"The weights of {n_columns:,} columns by n_components={n_hidden:,}"
    _check_size(what, n_columns * n_hidden, "Lower n_components, or use fewer columns.")


def check_sampler_size(plan: Plan, layer: Layer) -> None:
    width = len(layer.bias) + plan.n_components
    if plan.sampler == "exact":
        limit = min(_MAX_EXACT_SAMPLER_UNITS, (_MAX_SIZE // width).bit_length() - 1)
        if (n_units := n_enumerated(layer, plan.n_components)) > limit:
            raise ValueError(
                f"sampler='exact' would enumerate {n_units} units, and the limit at this width "
                f"is {limit}. Lower n_components, or use sampler='auto'."
            )
    elif plan.sampler and SAMPLERS[plan.sampler].persistent:
        n_chains = plan.n_chains * (plan.n_temperatures if plan.sampler == "pt" else 1)
        _check_size(f"{n_chains:,} chains", n_chains * width, "Lower n_chains or n_temperatures.")


def check_enumerable(layer: Layer, n_hidden: int) -> None:
    if enumeration_cost(layer, n_hidden) > MAX_ENUMERATION:
        limit = (MAX_ENUMERATION // cost_per_state(layer, n_hidden)).bit_length() - 1
        raise ValueError(
            f"An exact log Z is out of reach for {len(layer.bias)} visible and {n_hidden} hidden "
            f"units: the limit is {limit} units in the enumerated layer. Use partition='ais'."
        )
