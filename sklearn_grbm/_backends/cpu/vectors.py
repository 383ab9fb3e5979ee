"""Sixteen float32 lanes as a numba type, for kernels that must keep sums in registers.

LLVM maps them onto whatever registers the processor has. Positions count elements from the
start of a C-contiguous array, and nothing checks them.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from .jit import FLOAT_BYTES, inlined

LANES = 16
TILE = 8
"""The side of the square that ``transpose_tile`` copies."""

_INDEX = ir.IntType(32)
_LANES = ir.VectorType(ir.FloatType(), LANES)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("sklearn_grbm.Vector")


_VECTOR = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _LANES)


def _address(context: Any, builder: Any, kind: Any, array: Any, position: Any, lanes: Any) -> Any:
    if kind.layout != "C" or kind.dtype != types.float32:
        raise TypeError(f"Vectors need a C-contiguous float32 array; got {kind}.")
    data = context.make_array(kind)(context, builder, array).data
    first = builder.gep(data, [position], source_etype=_LANES.element)
    return builder.bitcast(first, lanes.as_pointer())


def _shuffle(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(_INDEX, len(picks)), picks)
    return builder.shuffle_vector(first, second, mask)


@intrinsic
def load(typing_context: Any, array: Any, position: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, array, arguments[0], arguments[1], _LANES)
        return builder.load(address, align=FLOAT_BYTES)

    return _VECTOR(array, types.intp), generate


@intrinsic
def store(typing_context: Any, array: Any, position: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, array, arguments[0], arguments[1], _LANES)
        builder.store(arguments[2], address, align=FLOAT_BYTES)

    return types.none(array, types.intp, _VECTOR), generate


@intrinsic
def _copy_one(typing_context: Any, source: Any, start: Any, target: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        read, write = (
            _address(context, builder, kind, arguments[i], arguments[i + 1], _LANES.element)
            for kind, i in ((source, 0), (target, 2))
        )
        builder.store(builder.load(read), write)

    return types.none(source, types.intp, target, types.intp), generate


@intrinsic
def splat(typing_context: Any, number: Any) -> Any:
    """The same number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        one = builder.insert_element(_LANES(ir.Undefined), arguments[0], _INDEX(0))
        return _shuffle(builder, one, one, [0] * LANES)

    return _VECTOR(types.float32), generate


@intrinsic
def lane_product(typing_context: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value, size = arguments[0], LANES
        while size := size // 2:
            halves = [_shuffle(builder, value, value, [*range(i, i + size)]) for i in (0, size)]
            value = builder.fmul(*halves)
        return builder.extract_element(value, _INDEX(0))

    return types.float32(_VECTOR), generate


@intrinsic
def greater_lanes(typing_context: Any, left: Any, right: Any) -> Any:
    """An integer whose bit i says whether lane i is greater on the left."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flags = builder.fcmp_ordered(">", *arguments)
        return builder.zext(builder.bitcast(flags, ir.IntType(LANES)), ir.IntType(64))

    return types.uint64(_VECTOR, _VECTOR), generate


@intrinsic
def count_ones(typing_context: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.uint64), generate


@intrinsic
def lowest_one(typing_context: Any, word: Any) -> Any:
    """The position of the lowest set bit, or 64 if there is none."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.uint64), generate


@intrinsic
def transpose_tile(
    typing_context: Any, source: Any, start: Any, stride: Any, target: Any, at: Any, step: Any
) -> Any:
    """Copy a square, transposed. ``stride`` and ``step`` are the two arrays' row lengths."""
    row = ir.VectorType(ir.FloatType(), TILE)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def addresses(kind: Any, place: list[Any]) -> list[Any]:
            array, first, length = place
            starts = (builder.add(first, builder.mul(length, length.type(i))) for i in range(TILE))
            return [_address(context, builder, kind, array, start, row) for start in starts]

        rows = [builder.load(at, align=FLOAT_BYTES) for at in addresses(source, arguments[:3])]
        for size in 1, 2, 4:  # Swap the off-diagonal blocks of this size.
            low = [k + TILE - size if k & size else k for k in range(TILE)]
            for i in (i for i in range(TILE) if not i & size):
                pair = rows[i], rows[i + size]
                rows[i] = _shuffle(builder, *pair, low)
                rows[i + size] = _shuffle(builder, *pair, [k + size for k in low])
        for values, at in zip(rows, addresses(target, arguments[3:]), strict=True):
            builder.store(values, at, align=FLOAT_BYTES)

    return types.none(source, types.intp, types.intp, target, types.intp, types.intp), generate


def _define(operators: tuple[Callable[..., Any], ...], instruction: str) -> None:
    @intrinsic
    def apply(typing_context: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, flags=["contract"])

        return _VECTOR(_VECTOR, _VECTOR), generate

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
