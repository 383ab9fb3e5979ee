"""Finding the rules that all training rows keep, with too many rows behind them for chance."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from operator import itemgetter

import numpy as np

from .._data.discrete import MAX_DISCRETE_VALUES
from .._data.rows import MIN_SAMPLED_ROWS, N_SAMPLED_ROWS, row_hashes
from .categories import UNSEEN_MASS
from .codec import Codec
from .dates import PARTS, DateCodec
from .numbers import MAX_DECIMALS, NumberCodec, grid, on_grid
from .rules import Linear, Lookup, Rule

_MIN_ROWS = MAX_DISCRETE_VALUES  # Of a child, besides those with its commonest value.
_MAX_ROWS = _MIN_ROWS * N_SAMPLED_ROWS  # The other rows only confirm what these show.
_MAX_COLUMNS = 32  # In a sum, and among which pairs are tried as keys.
_MAX_LONE_SHARE = 0.1  # Of rows that are alone with their key, or of intervals with one key.
_MAX_ROUNDING = 0.02  # What rounding may leave unexplained of a sum, in its deviations.
_PRECISION = 1e-5  # A column with less of its own, beside others, is their sum.


def _copies(values: np.ndarray) -> np.ndarray:
    """Return how often each of the values occurs."""
    _, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[index]


def _lookup(
    rule: Lookup, codecs: Sequence[Codec], rows: np.ndarray, min_nats: float
) -> Lookup | None:
    """Return the rule with its intervals, if the rows keep it and bear it out."""
    keys, values = rule.keys(rows), rows[:, rule.child]
    order = np.flatnonzero(~np.isnan(keys) & np.isfinite(values))
    keys, values = keys[order := order[np.argsort(keys[order])]], values[order]
    is_new_key, is_new_value = keys[1:] != keys[:-1], values[1:] != values[:-1]
    if not is_new_value.any() or (is_new_value & ~is_new_key).any():
        return None
    key_index = np.append(0, np.cumsum(is_new_key))
    # Levels name things, and so may whole numbers that repeat. Other numbers only measure them.
    parents = [] if rule.part else [codecs[at] for at in rule.parents]
    numbers = [codec for codec in parents if isinstance(codec, NumberCodec)]
    repeats = np.sum(np.bincount(key_index) == 1) <= _MAX_LONE_SHARE * len(keys)
    is_closed = repeats or (len(rule.parents) == 1 and not numbers)
    is_closed &= all(codec.step >= 1 for codec in numbers)
    is_ordered = len(parents) == 1 and parents[0].has_numbers
    keys_by_interval = np.bincount(np.append(0, np.cumsum(is_new_value[is_new_key])))
    joins = is_ordered and np.mean(keys_by_interval == 1) <= _MAX_LONE_SHARE
    if joins and not is_closed:  # A threshold cuts through rows. A wide gap only parts clusters.
        widest = min(_MIN_ROWS / len(keys), 1 / MIN_SAMPLED_ROWS) * np.ptp(keys)
        joins = np.median(np.diff(keys)[is_new_value]) <= widest
    # Each row that follows another of its key or interval might have had another value. A pair
    # must explain more than either parent does, or one would only excuse the other's exceptions.
    follows = np.append(False, ~(is_new_value if joins else is_new_key))
    groups = [keys.real, keys.imag] if len(rule.parents) > 1 else [np.zeros(len(keys))]
    nats = min(np.log(_copies(each) / _copies(each + 1j * values)) @ follows for each in groups)
    nats += joins * is_new_value.sum() * np.log(is_new_value.mean())
    if nats < min_nats or not (is_closed or joins):
        return None
    rule = replace(rule, joins_keys=bool(joins)).updated(rows)
    slopes = np.unique(np.diff(rule.values) / np.diff(rule.lows))
    is_line = rule.part and len(slopes) == 1 and codecs[rule.child].has_numbers
    return replace(rule, slope=float(slopes[0])) if is_line else rule


def _may_follow(rule: Lookup, rows: np.ndarray, children: np.ndarray) -> np.ndarray:
    """Return the children that pass a quick test, on rows that are neighbours by their keys."""
    for sample in rows[: MIN_SAMPLED_ROWS * 2], rows:
        if not len(children):
            break
        keys = rule.keys(sample)
        order = np.argsort(keys)[: np.sum(~np.isnan(keys))]
        pairs = np.arange(1, len(order), len(order) // N_SAMPLED_ROWS + 1)
        first, second = (sample[np.ix_(order[at], children)] for at in (pairs - 1, pairs))
        differs = np.abs(first - second) > 0
        passes = ~differs[keys[order[pairs - 1]] == keys[order[pairs]]].any(axis=0)
        if sample is rows:  # Rows far apart in that order show how often values differ by chance.
            by_chance = np.abs(first - second[np.random.default_rng(0).permutation(len(pairs))]) > 0
            passes &= 2 * differs.sum(axis=0) < by_chance.sum(axis=0)
        children = children[passes]
    return children


def _lookups(
    codecs: Sequence[Codec], rows: np.ndarray, distinct: np.ndarray, children: list[int]
) -> Iterator[Lookup]:
    """Yield them with the simplest keys first. Copies of a row count only for a single level."""
    sizes = np.array([len(np.unique(column[~np.isnan(column)])) for column in rows.T])
    repeats = (sizes > 1) & (2 * sizes <= np.sum(~np.isnan(rows), axis=0))
    # Of two columns that determine each other, text is the parent, and otherwise the first.
    is_number = np.array([codec.has_numbers for codec in codecs])
    parents = [at for at in np.lexsort([is_number, sizes]).tolist() if sizes[at] > 1]
    dates = [at for at in parents if isinstance(c := codecs[at], DateCodec) and c.has_days]
    keys = [([at], part) for at in dates for part in PARTS] + [([at], "") for at in parents]
    if len(discrete := [at for at in parents if repeats[at]]) <= _MAX_COLUMNS:
        keys += [(list(pair), "") for pair in combinations(discrete, 2)]
    min_nats, nothing = np.log(len(keys) * len(codecs) / UNSEEN_MASS + 1), np.empty(0)
    for own, part in keys:
        blank = Lookup(-1, own, part, False, nothing, nothing, nothing)
        others = np.array([at for at in children if (repeats[at] or part) and at not in own], int)
        counted = distinct if len(own) > 1 or isinstance(codecs[own[0]], NumberCodec) else rows
        for child in _may_follow(blank, counted, others).tolist():
            if rule := _lookup(replace(blank, child=child), codecs, counted, min_nats):
                yield rule


def _terms(values: np.ndarray, ranked: np.ndarray, child: int) -> tuple[np.ndarray, np.ndarray]:
    """Return those of the ``ranked`` columns whose sum nearly is the child, and their factors."""
    is_complete = np.logical_and.accumulate(~np.isnan(values[:, [child, *ranked]]), axis=1)
    n_taken = np.sum(is_complete.sum(axis=0)[1:] > 2 * (np.arange(len(ranked)) + _MIN_ROWS))
    parents, factors, own = ranked[:n_taken], np.empty(0), values[is_complete[:, n_taken]]
    own = own - own.mean(axis=0)
    lengths = np.linalg.norm(own, axis=0)
    # A column that is a sum of closer ones would take a share of their factors.
    novelty = np.abs(np.diag(np.linalg.qr(own[:, parents], "r")))
    parents = parents[novelty > _PRECISION * lengths[parents]]
    while len(parents) != len(factors):
        inverse = np.linalg.pinv(scaled := own[:, parents] / lengths[parents])
        spreads = inverse @ own[:, child]
        error = np.linalg.norm(own[:, child] - scaled @ spreads)
        if not error < _MAX_ROUNDING * lengths[child]:
            return parents[:0], factors[:0]
        # A term stays if the error would be much larger without it.
        losses = np.abs(spreads) / np.linalg.norm(inverse, axis=1)
        order = np.argsort(np.abs(spreads))
        factors = (spreads / lengths[parents])[order]
        parents = parents[order[losses[order] > error + _PRECISION**2 * lengths[child]]]
    return parents, factors


def _linear(
    rows: np.ndarray, values: np.ndarray, columns: list[int], factors: np.ndarray, is_product: bool
) -> Linear | None:
    """Return the rule with the roundest factors of those that give the last column best."""
    *parents, child = columns
    rows = rows[~np.isnan(rows[:, columns]).any(axis=1)]
    grids = [list(grid(rows[:, at], np.ones(len(rows)))) for at in columns]
    own, (step, n_decimals) = rows[:, child], grids[-1]
    is_single = n_decimals and (own.astype(np.float32).astype(str).astype(float) == own).all()
    rounding = np.finfo(np.float32).eps if is_single else np.finfo(float).eps * _MAX_COLUMNS
    tolerance, found = float(step / 2 + len(columns) * rounding * np.abs(own).max()), []
    for decimals in range(MAX_DECIMALS + 1):
        rounded = factors.round(decimals)
        rest = values[:, child] - values[:, parents] @ rounded
        offset = np.round((np.nanmin(rest) + np.nanmax(rest)) / 2, decimals)
        offset = np.log(np.exp(np.nanmedian(rest)).round(decimals)) if is_product else offset
        rule = Linear(child, parents, rounded, float(offset), is_product, tolerance, grids)
        if rounded.all() and (np.abs((predicted := rule.predict(rows)) - own) <= tolerance).all():
            found.append((np.sum(np.abs(on_grid(predicted, *grids[-1]) - own) > tolerance), rule))
    return min(found, key=itemgetter(0))[1] if found else None


def _sums(
    codecs: Sequence[Codec], rows: np.ndarray, children: list[int], is_product: bool
) -> Iterator[Linear]:
    values = rows[:N_SAMPLED_ROWS]
    values = np.log(np.where(values == 0, np.nan, np.abs(values))) if is_product else values
    # The codes of two levels are numbers too, so one-hot columns add up to 1.
    is_binary = np.nanmax(rows, axis=0, initial=0) == 1
    terms = [at for at, codec in enumerate(codecs) if codec.has_numbers or is_binary[at]]
    terms = [x for x in terms if _varies(values[:, x]) and 0 < np.nanstd(values[:, x]) < np.inf]
    if not 1 < len(terms) < len(values):
        return
    own = values[:, terms]
    standard = np.nan_to_num((own - np.nanmean(own, axis=0)) / np.nanstd(own, axis=0))
    products = standard.T @ standard + np.eye(len(terms))
    closeness = np.abs(precision := np.linalg.inv(products)) / np.sqrt(precision.diagonal())
    for child, others in zip(terms, np.array(terms)[np.argsort(-closeness)], strict=True):
        ranked = others[others != child][: _MAX_COLUMNS * (child in children)]
        for tried in ranked[:1], ranked[1:2], ranked:  # One parent may do, where two do better.
            parents, factors = _terms(values, tried, child)
            if is_product:  # Few values make a coarse grid, on which a quotient seldom lies.
                order = np.argsort([len(np.unique(rows[:, at])) for at in parents], kind="stable")
                parents, factors = parents[order], factors[order]
            columns = [*parents.tolist(), child]
            if len(parents) and (rule := _linear(rows, values, columns, factors, is_product)):
                yield rule


def _varies(column: np.ndarray) -> bool:
    counts = np.unique(column[~np.isnan(column)], return_counts=True)[1]
    return bool(counts.sum() - counts.max(initial=0) >= _MIN_ROWS)


def found_rules(codecs: Sequence[Codec], rows: np.ndarray, named: Collection[int]) -> list[Rule]:
    """Return those of a sample, parents first and with no cycle. No ``named`` one is a child."""
    rows = rows[np.random.default_rng(0).permutation(len(rows))[:_MAX_ROWS]]
    rows[np.isinf(rows)] = np.nan
    hashes = row_hashes(rows, np.random.default_rng(0))
    distinct = rows[np.sort(np.unique(hashes, return_index=True)[1])]
    children = [at for at, column in enumerate(rows.T) if at not in named and _varies(column)]
    with np.errstate(all="ignore"):
        sums = [*_sums(codecs, distinct, children, False), *_sums(codecs, distinct, children, True)]
    # The total is the best child: it is valid whenever its terms are.
    sums.sort(key=lambda rule: ((rule.coefficients < 0).any(), len(rule.parents), -rule.child))
    rules: list[Rule] = []
    ancestors: list[set[int]] = [{at} for at in range(len(codecs))]  # Each column is its own.
    candidates: list[Rule] = [*sums, *_lookups(codecs, rows, distinct, children)]
    for rule in sorted(candidates, key=lambda rule: len(rule.parents) > 1):
        above = set().union(*(ancestors[parent] for parent in rule.parents))
        is_direct = len(rule.parents) == 1 and rule.parents[0] not in ancestors[rule.child]
        if rule.child not in above and (is_direct or len(ancestors[rule.child]) == 1):
            rules.append(rule)
            ancestors = [own | above if rule.child in own else own for own in ancestors]
    return sorted(rules, key=lambda rule: len(ancestors[rule.child]))
