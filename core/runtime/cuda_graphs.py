"""CUDA graph capture. A small network's step time is mostly the launch overhead of its kernels."""

import gc
import warnings
from collections.abc import Callable

import torch
from torch import nn

from egoview.core.runtime.logging_setup import get_logger
from egoview.core.runtime.torch_compat import has_forward_hooks

logger = get_logger(__name__)

WARMUP_CALL_COUNT = 3
"""Eager calls before the capture, in which kernels load and optimizers allocate their state."""


def supports_cuda_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


def is_capturable(module: nn.Module) -> bool:
    """Return whether `module` consists only of egoview's and torch's code.

    A replay runs no Python, and user code may depend on running. That includes forward hooks and
    the `function` of an encoder made by `from_function`.
    """
    packages = {type(layer).__module__.partition(".")[0] for layer in module.modules()}
    wraps_function = any(hasattr(layer, "function") for layer in module.modules())
    return packages <= {"egoview", "torch"} and not (wraps_function or has_forward_hooks(module))


class CudaGraphRunner[Result]:
    """Calls `function` eagerly `WARMUP_CALL_COUNT` times, then captures it and replays the graph.

    `function` must read all varying inputs from tensors at fixed addresses. Each replay overwrites
    the tensors that the previous call returned. If the capture fails, calls remain eager.
    """

    def __init__(self, function: Callable[[], Result], device: torch.device) -> None:
        self._function = function
        self._stream = torch.cuda.Stream(device)
        self.call_count = 0
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> Result:
        self.call_count += 1
        if self.call_count <= WARMUP_CALL_COUNT:
            return self._run_warmup()
        if self.call_count == WARMUP_CALL_COUNT + 1:
            self._capture_graph()
        if self.graph is None:
            return self._function()
        self.graph.replay()
        return self._static_result

    def _run_warmup(self) -> Result:
        current_stream = torch.cuda.current_stream(self._stream.device)
        self._stream.wait_stream(current_stream)
        with torch.cuda.stream(self._stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*capturable=True")
            result = self._function()
        current_stream.wait_stream(self._stream)
        return result

    def _capture_graph(self) -> None:
        gc.collect()  # Freeing an earlier graph during the capture would abort it.
        graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.stream(self._stream), torch.cuda.graph(graph, stream=self._stream):
                self._static_result = self._function()
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            cause = str(error.__context__ or error).splitlines()[0]
            logger.warning("Continuing without a CUDA graph: %s", cause)
        else:
            self.graph = graph
