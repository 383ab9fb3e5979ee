"""Replaying a step as a CUDA graph: one launch from the host instead of some dozens."""

import threading
from collections import defaultdict
from collections.abc import Callable

import torch

EAGER_CALLS = 128
"""Calls before a graph is recorded. They compile the kernels, and spare short runs the cost."""

# PyTorch records one graph at a time, and older releases cannot replay another meanwhile.
_LOCK = threading.Lock()

# A graph holds the address of the cuBLAS workspace of the stream that recorded it, and PyTorch
# frees that workspace with any graph from the same stream. So no two live graphs share a stream,
# and nothing runs eagerly on one, which would put its workspace outside the graph's own memory.
_IDLE_STREAMS: dict[torch.device, list[torch.cuda.Stream]] = defaultdict(list)


class Replayer:
    """Runs a step that is the same on every call, and soon replays a record of it instead."""

    def __init__(self, device: torch.device) -> None:
        self.device, self._n_calls, self._idle = device, 0, _IDLE_STREAMS[device]
        self._graph: torch.cuda.CUDAGraph | None = None
        self._stream: torch.cuda.Stream | None = None

    def __call__(self, step: Callable[[], None]) -> None:
        self._n_calls += 1
        if self._n_calls <= EAGER_CALLS:
            step()
            return
        with _LOCK:
            if self._graph is None:
                self._graph = self._record(step)
            self._graph.replay()

    def _record(self, step: Callable[[], None]) -> torch.cuda.CUDAGraph:
        with torch.cuda.device(self.device):
            stream = self._idle.pop() if self._idle else torch.cuda.Stream(self.device)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                step()
        self._stream = stream
        return graph

    def __del__(self) -> None:
        self._graph = None  # It must be gone before its stream records again.
        if self._stream is not None:
            self._idle.append(self._stream)
