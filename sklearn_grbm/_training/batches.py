"""Getting batches of rows onto the device."""

from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np

from .._backends import Array, Backend
from .._data.rows import Matrix, Rows, SparseRows

# Small batches are read together, within these limits; more would push the model out of cache.
_NUMBERS_PER_READ, _MAX_BATCHES_PER_READ = 2**14, 32


class Batch(NamedTuple):
    """All that an update knows of the data: buffers that the loader fills and a principle reads."""

    values: Array
    """The rows, of shape (batch_size, n_visible)."""
    weight: Array
    """Each row's weight (batch_size,) in the batch's mean. They sum to 1, and start out equal."""


class SparseBatch:
    """A batch of very sparse rows on the host, which are never made dense."""

    matrix: Matrix
    """The rows, as a CSR matrix that the loader replaces."""

    def __init__(self, weight: np.ndarray) -> None:
        self.weight = weight

    @property
    def values(self) -> np.ndarray:
        """The stored cells (1, n_stored), for what acts on each cell alone."""
        return self.matrix.data[None]


class BatchLoader:
    """Fills one ``Batch`` again and again. The rows stay on the device if they fit there."""

    def __init__(self, backend: Backend, rows: Rows, batch: Batch | SparseBatch) -> None:
        self.backend, self.rows, self.batch = backend, rows, batch
        self._on_device, self._index = None, rows.index
        if rows.vary or isinstance(batch, SparseBatch):
            return
        n_visible = batch.values.shape[1]
        if backend.is_host and rows.preprocess is None:
            self._on_device = rows.matrix
        elif len(rows) * n_visible < backend.spare_capacity():
            self._on_device, start = backend.zeros(len(rows), n_visible), 0
            self._index = np.arange(len(rows))
            for chunk in rows.chunks():
                self._on_device[start : start + len(chunk)] = backend.upload(chunk)
                start += len(chunk)

    def _blocks(self, order: np.ndarray) -> Iterator[tuple[Array, Array]]:
        """Yield matrices on the device, each with the indices of the rows to take from it."""
        upload, size = self.backend.upload, len(self.batch.values)
        if self._on_device is not None:
            yield self._on_device, upload(self._index[order])
            return
        n_batches = _NUMBERS_PER_READ // (size * self.rows.matrix.shape[1] + 1)
        n_rows = size * int(np.clip(n_batches, 1, _MAX_BATCHES_PER_READ))
        indices = upload(np.arange(n_rows))
        for first in range(0, len(order), n_rows):
            block = self.rows.read(order[first : first + n_rows])
            yield upload(block), indices[: len(block)]

    def fill_each(self, order: np.ndarray) -> Iterator[None]:
        """Fill the batch with each run of positions in ``order``, and yield each time.

        The length of ``order`` must be a multiple of the batch's.
        """
        size = len(self.batch.weight)
        if isinstance(self.batch, SparseBatch):
            for positions in order.reshape(-1, size):
                self.batch.matrix = cast(SparseRows, self.rows).read_sparse(positions)
                yield
            return
        for matrix, indices in self._blocks(order):
            for start in range(0, len(indices), size):
                self.backend.take_rows(matrix, indices[start : start + size], self.batch.values)
                yield
