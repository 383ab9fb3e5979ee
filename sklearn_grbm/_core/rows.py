"""Reading a data set a few batches at a time, whatever its storage."""

import mmap
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

Matrix = Any
"""A two-dimensional NumPy array of any real type, or a CSR matrix."""

RowMap = Callable[[np.ndarray], np.ndarray]

_CHUNK_CELLS = 2**18
_LARGEST_CACHE_CELLS = 2**26


def dense(block: Matrix) -> np.ndarray:
    """Return a block of rows as C-ordered float64. It may be the input: do not write to it."""
    block = block.toarray() if sparse.issparse(block) else block
    return np.ascontiguousarray(block, dtype=np.float64)


def chunk_rows(width: int) -> int:
    return int(np.clip(_CHUNK_CELLS // max(width, 1), 64, 1024))


def chunks(X: Matrix, size: int | None = None) -> Iterator[np.ndarray]:
    size = size or chunk_rows(X.shape[1])
    for start in range(0, X.shape[0], size):
        yield dense(X[start : start + size])


def map_rows(function: RowMap, X: Matrix, dtype: type, size: int | None = None) -> np.ndarray:
    """Apply a function of float64 rows to all of X, a chunk at a time."""
    out, start = np.empty(0), 0
    for chunk in chunks(X, size):
        result = function(chunk)
        if not start:
            out = np.empty((X.shape[0], *result.shape[1:]), dtype)
        out[start : start + len(chunk)] = result
        start += len(chunk)
    return out


def _is_in_memory(X: Matrix) -> bool:
    while isinstance(X, np.ndarray):
        X = X.base
    return not (sparse.issparse(X) or isinstance(X, mmap.mmap))


@dataclass(frozen=True)
class Rows:
    """Some rows of a matrix, in the coordinates that the model is trained in."""

    matrix: Matrix
    index: np.ndarray
    prepare: RowMap | None
    """Maps float64 rows to those coordinates; None for a C-ordered array that is in them."""

    @classmethod
    def of(cls, X: Matrix, prepare: RowMap) -> "Rows":
        """Prepare a moderate dense array once, and anything else each time it is read."""
        index = np.arange(X.shape[0])
        if _is_in_memory(X) and X.size <= _LARGEST_CACHE_CELLS:
            return cls(map_rows(prepare, X, np.float32), index, None)
        return cls(X, index, prepare)

    def __len__(self) -> int:
        return len(self.index)

    def subset(self, positions: np.ndarray) -> "Rows":
        return replace(self, index=self.index[positions])

    def read(self, positions: np.ndarray | slice) -> np.ndarray:
        """Return a float32 copy of the rows at these positions."""
        if self.prepare is None:
            return self.matrix.take(self.index[positions], axis=0).astype(np.float32, copy=False)
        return self.prepare(dense(self.matrix[self.index[positions]])).astype(np.float32, order="C")

    def sample(self, n_rows: int, rng: np.random.Generator) -> "Rows":
        """Choose at most ``n_rows`` rows, in random order."""
        return self.subset(rng.choice(len(self), min(n_rows, len(self)), replace=False))

    def chunks(self) -> Iterator[np.ndarray]:
        size = chunk_rows(self.matrix.shape[1])
        for start in range(0, len(self), size):
            yield self.read(slice(start, start + size))
