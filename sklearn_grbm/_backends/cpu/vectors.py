"""Sixteen float32 lanes as a numba type, for kernels that must keep sums in registers.

LLVM maps them onto whatever registers the processor has. Positions count elements from the
start of a C-contiguous array, and nothing checks them.
"""

import operator
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from .jit import FLOAT_BYTES, in_place, inlined

LANES = 16
_TILE = 8  # The side of the square that `_transpose_tile` copies.

_PLACE = types.Array, types.intp  # Two parameters: an array, and a position in it.
_INDEX = ir.IntType(32)
_LANES = ir.VectorType(ir.FloatType(), LANES)


class _VectorType(types.Type):
    """numba finds a type's data model by its class."""


_VECTOR = _VectorType("sklearn_grbm.Vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _LANES)


def _lowered(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """Return the address of an array's first element, and any other value as it is."""
    if not isinstance(kind, types.Array):
        return value
    if kind.layout != "C" or kind.dtype != types.float32:
        raise TypeError(f"Vectors need a C-contiguous float32 array; got {kind}.")
    return context.make_array(kind)(context, builder, value).data


def _instruction(result: Any, *parameters: Any) -> Callable[..., Any]:
    """Turn ``emit(builder, *values)``, which writes LLVM code, into an intrinsic of these types.

    Kernels call it without the builder. ``types.Array`` stands for whichever array they give.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return emit(builder, *map(partial(_lowered, context, builder), signature.args, values))

        @wraps(emit)  # numba reads the parameters, and takes the first for its typing context.
        def typed(typing_context: Any, *given: Any) -> Any:
            pairs = zip(parameters, given, strict=True)
            return result(*(kind if own is types.Array else own for own, kind in pairs)), generate

        return intrinsic(typed)

    return decorate


def _address(builder: Any, array: Any, position: Any, lanes: Any = _LANES) -> Any:
    first = builder.gep(array, [position], source_etype=_LANES.element)
    return builder.bitcast(first, lanes.as_pointer())


def _shuffle(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(_INDEX, len(picks)), picks)
    return builder.shuffle_vector(first, second, mask)


@_instruction(_VECTOR, *_PLACE)
def load(builder: Any, array: Any, position: Any) -> Any:
    return builder.load(_address(builder, array, position), align=FLOAT_BYTES)


@_instruction(types.none, *_PLACE, _VECTOR)
def store(builder: Any, array: Any, position: Any, vector: Any) -> None:
    builder.store(vector, _address(builder, array, position), align=FLOAT_BYTES)


@_instruction(types.none, *_PLACE, *_PLACE)
def _copy_one(builder: Any, source: Any, start: Any, target: Any, at: Any) -> None:
    number = builder.load(_address(builder, source, start, _LANES.element))
    builder.store(number, _address(builder, target, at, _LANES.element))


@_instruction(_VECTOR, types.float32)
def splat(builder: Any, number: Any) -> Any:
    """The same number in every lane."""
    one = builder.insert_element(_LANES(ir.Undefined), number, _INDEX(0))
    return _shuffle(builder, one, one, [0] * LANES)


@_instruction(types.float32, _VECTOR)
def lane_product(builder: Any, vector: Any) -> Any:
    size = LANES
    while size := size // 2:
        halves = [_shuffle(builder, vector, vector, [*range(i, i + size)]) for i in (0, size)]
        vector = builder.fmul(*halves)
    return builder.extract_element(vector, _INDEX(0))


@_instruction(types.uint64, _VECTOR, _VECTOR)
def greater_lanes(builder: Any, left: Any, right: Any) -> Any:
    """An integer whose bit i says whether lane i is greater on the left."""
    flags = builder.fcmp_ordered(">", left, right)
    return builder.zext(builder.bitcast(flags, ir.IntType(LANES)), ir.IntType(64))


@_instruction(_VECTOR, _VECTOR, _VECTOR)
def is_greater(builder: Any, left: Any, right: Any) -> Any:
    """1 in the lanes that are greater on the left, and 0 in the others."""
    return builder.uitofp(builder.fcmp_ordered(">", left, right), _LANES)


@_instruction(types.int64, types.uint64)
def count_ones(builder: Any, word: Any) -> Any:
    return builder.ctpop(word)


@_instruction(types.int64, types.uint64)
def lowest_one(builder: Any, word: Any) -> Any:
    """The position of the lowest set bit, or 64 if there is none."""
    return builder.cttz(word, ir.IntType(1)(0))


@_instruction(types.none, *_PLACE, types.intp, *_PLACE, types.intp)
def _transpose_tile(
    builder: Any, source: Any, start: Any, stride: Any, target: Any, at: Any, step: Any
) -> None:
    """Copy a square, transposed. ``stride`` and ``step`` are the two arrays' row lengths."""

    def addresses(array: Any, first: Any, length: Any) -> list[Any]:
        starts = (builder.add(first, builder.mul(length, length.type(i))) for i in range(_TILE))
        return [_address(builder, array, x, ir.VectorType(ir.FloatType(), _TILE)) for x in starts]

    rows = [builder.load(row, align=FLOAT_BYTES) for row in addresses(source, start, stride)]
    for size in 1, 2, 4:  # Swap the off-diagonal blocks of this size.
        low = [k + _TILE - size if k & size else k for k in range(_TILE)]
        for i in (i for i in range(_TILE) if not i & size):
            pair = rows[i], rows[i + size]
            rows[i] = _shuffle(builder, *pair, low)
            rows[i + size] = _shuffle(builder, *pair, [k + size for k in low])
    for values, row in zip(rows, addresses(target, at, step), strict=True):
        builder.store(values, row, align=FLOAT_BYTES)


def _define(operators: tuple[Callable[..., Any], ...], instruction: str) -> None:
    @_instruction(_VECTOR, _VECTOR, _VECTOR)
    def apply(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, instruction)(left, right, flags=["contract"])

    def select(left: Any, right: Any) -> Any:
        return (lambda left, right: apply(left, right)) if left == right == _VECTOR else None

    for function in operators:
        overload(function, strict=False)(select)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub,), "fsub")
_define((operator.mul, operator.imul), "fmul")
_define((operator.truediv,), "fdiv")


@inlined
def copy_run(source: Any, start: int, target: Any, at: int, size: int) -> None:
    """Copy a few vectors' worth of numbers, for which a plain loop would be mostly set-up."""
    if size < LANES:
        for i in range(size):
            _copy_one(source, start + i, target, at + i)
        return
    for i in range(0, size - LANES, LANES):
        store(target, at + i, load(source, start + i))
    store(target, at + size - LANES, load(source, start + size - LANES))


@in_place
def copy_transposed(
    source: Any, start: int, stride: int, target: Any, at: int, step: int, height: int, width: int
) -> None:
    """Copy ``height`` rows of ``width`` numbers to as many columns. See ``_transpose_tile``."""
    if min(height, width) < _TILE:
        for i in range(height):
            for j in range(width):
                _copy_one(source, start + i * stride + j, target, at + j * step + i)
        return
    for top in range(0, height, _TILE):
        for left in range(0, width, _TILE):
            i, j = min(top, height - _TILE), min(left, width - _TILE)  # The last tiles overlap.
            _transpose_tile(source, start + i * stride + j, stride, target, at + j * step + i, step)
