"""Replaying a step as a CUDA graph: one launch from the host instead of some dozens."""

import threading
from collections.abc import Callable
from functools import cache

import torch

EAGER_CALLS = 16
"""Calls before a graph is recorded. They compile the kernels, and spare short runs the cost."""

_RECORDING = threading.Lock()  # PyTorch records one graph at a time in a process.


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """The default stream cannot record; and cuBLAS keeps a workspace for each stream it sees."""
    return torch.cuda.Stream(device)


class Replayer:
    """Runs a step that is the same on every call, and soon replays a record of it instead."""

    def __init__(self, device: torch.device) -> None:
        self.device, self._n_calls = device, 0
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, step: Callable[[], None]) -> None:
        self._n_calls += 1
        if self._graph is not None:
            self._graph.replay()
        elif self._n_calls <= EAGER_CALLS:
            step()
        else:
            self._graph = self._run_and_record(step)

    def _run_and_record(self, step: Callable[[], None]) -> torch.cuda.CUDAGraph:
        with _RECORDING, torch.cuda.device(self.device):
            main, side = torch.cuda.current_stream(), _side_stream(self.device)
            side.wait_stream(main)
            with torch.cuda.stream(side):
                step()  # This call's own work, as recording does none. It also warms the stream.
            main.wait_stream(side)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                step()
        return graph
