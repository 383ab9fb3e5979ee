"""Getting batches of rows onto the device."""

from collections.abc import Iterator

import numpy as np

from .._backends import Array, Backend
from .rows import Rows

_CELLS_PER_READ = 2**14  # Small batches are read together; more would push the model out of cache.


class Feed:
    """Fills ``batch`` from rows that stay on the device if they fit, and are streamed if not."""

    def __init__(self, backend: Backend, rows: Rows, batch: Array) -> None:
        self.backend, self.rows, self.batch = backend, rows, batch
        self._kept, self._index = None, rows.index
        if backend.is_host and rows.prepare is None:
            self._kept = rows.matrix
        elif len(rows) * batch.shape[1] < backend.spare_cells():
            self._kept, start = backend.zeros(len(rows), batch.shape[1]), 0
            self._index = np.arange(len(rows))
            for chunk in rows.chunks():
                self._kept[start : start + len(chunk)] = backend.upload(chunk)
                start += len(chunk)

    def _blocks(self, order: np.ndarray) -> Iterator[tuple[Array, Array]]:
        """Yield matrices on the device, each with the positions of the rows to take from it."""
        upload, size = self.backend.upload, len(self.batch)
        if self._kept is not None:
            yield self._kept, upload(self._index[order])
            return
        cells = size * self.rows.matrix.shape[1] + 1
        per_read = size * int(np.clip(_CELLS_PER_READ // cells, 1, 32))
        positions = upload(np.arange(per_read))
        for first in range(0, len(order), per_read):
            block = self.rows.read(order[first : first + per_read])
            yield upload(block), positions[: len(block)]

    def batches(self, order: np.ndarray) -> Iterator[None]:
        """Yield each time that ``batch`` holds the next rows of ``order``, which it must divide."""
        size = len(self.batch)
        for matrix, positions in self._blocks(order):
            for start in range(0, len(positions), size):
                self.backend.take_rows(matrix, positions[start : start + size], self.batch)
                yield
