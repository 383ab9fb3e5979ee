"""Products of a matrix of bits with a real one, at one addition for each bit that is set.

The real matrix is visited in squares of 64 x 64, which fit the first-level cache. The 64 bits of a
row that multiply a square are packed into one word. The kernel adds up the rows of the square whose
bits are set; if most are set, it subtracts the other rows from the square's total instead.
"""

import numpy as np
from numpy import ndarray, uint64

from . import vectors
from .jit import ONE, ZERO, aligned_scratch, inlined, kernel, prefer_wide_vectors
from .vectors import LANES, copy_run, load, lowest_one, splat, store

SIDE = 4 * LANES
"""The bits in a word, and the columns in a strip of the result."""

# After its square, a table has a row of zeros and a row with minus the square's column sums.
_ZERO_ROW, _TOTAL_ROW = SIDE * SIDE, SIDE * (SIDE + 1)
_ROWS_PER_PASS = 1024  # Bounds the buffer of sums at 256 kB, so that it stays in cache.


@kernel
def pack_rows(bits: ndarray) -> ndarray:
    """Return ``words``, where bit j of ``words[i, n]`` is ``bits[n, 64 i + j]``."""
    n_rows, n_bits = bits.shape
    words = np.empty((-(-n_bits // SIDE), n_rows), uint64)
    for n in range(n_rows):
        for i in range(len(words)):
            word, j, size = uint64(0), 0, min(SIDE, n_bits - i * SIDE)
            while j + LANES <= size:
                values = load(bits, n * n_bits + i * SIDE + j)
                word |= vectors.greater_lanes(values, splat(ZERO)) << uint64(j)
                j += LANES
            while j < size:
                word |= uint64(bits[n, i * SIDE + j] != 0) << uint64(j)
                j += 1
            words[i, n] = word
    return words


@kernel
def pack_columns(bits: ndarray) -> ndarray:
    """The same for ``bits.T``."""
    prefer_wide_vectors()
    n_bits, n_rows = bits.shape
    words = np.zeros((-(-n_bits // SIDE), n_rows), uint64)
    for j in range(n_bits):
        i, flag = j // SIDE, uint64(1) << uint64(j % SIDE)
        for n in range(n_rows):
            words[i, n] |= flag if bits[j, n] != 0 else uint64(0)
    return words


@inlined
def _copy_square(
    matrix: ndarray, transposed: bool, top: int, height: int, left: int, width: int, table: ndarray
) -> None:
    """Copy one square of ``matrix``, or of its transpose, to the start of ``table``."""
    stride = matrix.shape[1]
    if not transposed:
        for j in range(height):
            copy_run(matrix, (top + j) * stride + left, table, j * SIDE, width)
    else:
        vectors.copy_transposed(matrix, left * stride + top, stride, table, 0, SIDE, width, height)


@inlined
def _add_rows(words: ndarray, height: int, width: int, table: ndarray, sums: ndarray) -> None:
    """Add to each row of ``sums`` the rows of ``table`` whose bits are set in its word."""
    s0 = s1 = s2 = s3 = splat(ZERO)
    for a in range(0, height * SIDE, SIDE):
        s0, s1 = s0 - load(table, a), s1 - load(table, a + LANES)
        s2, s3 = s2 - load(table, a + 2 * LANES), s3 - load(table, a + 3 * LANES)
    store(table, _TOTAL_ROW, s0)
    store(table, _TOTAL_ROW + LANES, s1)
    store(table, _TOTAL_ROW + 2 * LANES, s2)
    store(table, _TOTAL_ROW + 3 * LANES, s3)
    all_rows = ~uint64(0) >> uint64(SIDE - height)
    for n in range(len(words)):
        word = words[n]
        if not word:
            continue
        most = 2 * vectors.count_ones(word) > height
        word ^= all_rows * uint64(most)
        a, at, sign = _ZERO_ROW + SIDE * most, n * SIDE, splat(-ONE if most else ONE)
        s0 = load(table, a)
        if width > LANES:
            s1, s2 = load(table, a + LANES), load(table, a + 2 * LANES)
            s3 = load(table, a + 3 * LANES)
            while word:  # Two rows at a time; an odd one is paired with the row of zeros.
                rest = word & (word - uint64(1))
                a, b = lowest_one(word) * SIDE, lowest_one(rest) * SIDE
                word = rest & (rest - uint64(1))
                s0 += load(table, a) + load(table, b)
                s1 += load(table, a + LANES) + load(table, b + LANES)
                s2 += load(table, a + 2 * LANES) + load(table, b + 2 * LANES)
                s3 += load(table, a + 3 * LANES) + load(table, b + 3 * LANES)
            store(sums, at + LANES, load(sums, at + LANES) + sign * s1)
            store(sums, at + 2 * LANES, load(sums, at + 2 * LANES) + sign * s2)
            store(sums, at + 3 * LANES, load(sums, at + 3 * LANES) + sign * s3)
        else:
            while word:
                rest = word & (word - uint64(1))
                s0 += load(table, lowest_one(word) * SIDE) + load(table, lowest_one(rest) * SIDE)
                word = rest & (rest - uint64(1))
        store(sums, at, load(sums, at) + sign * s0)


@kernel
def multiply(
    words: ndarray, matrix: ndarray, transposed: bool, out: ndarray, first: int, last: int
) -> None:
    """Fill the strips from ``first`` to ``last`` of ``out = bits @ matrix``.

    If ``transposed``, it is ``bits @ matrix.T``.
    """
    prefer_wide_vectors()
    (n_rows, n_columns), n_bits = out.shape, matrix.shape[1] if transposed else len(matrix)
    table = aligned_scratch(SIDE * (SIDE + 2))
    sums = aligned_scratch(SIDE * min(n_rows, _ROWS_PER_PASS))
    for left in range(first * SIDE, last * SIDE, SIDE):
        width = min(SIDE, n_columns - left)
        for start in range(0, n_rows, _ROWS_PER_PASS):
            stop = min(start + _ROWS_PER_PASS, n_rows)
            for i in range(len(words)):
                height = min(SIDE, n_bits - i * SIDE)
                _copy_square(matrix, transposed, i * SIDE, height, left, width, table)
                _add_rows(words[i, start:stop], height, width, table, sums)
            for n in range(start, stop):
                at = (n - start) * SIDE
                copy_run(sums, at, out, n * n_columns + left, width)
                for k in range(0, SIDE, LANES):
                    store(sums, at + k, splat(ZERO))
