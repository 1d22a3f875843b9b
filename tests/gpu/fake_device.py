"""A fake torch device that imposes a GPU's restrictions on a machine without one.

Its tensors store their values on the CPU, but cannot be mixed with CPU tensors or converted to
NumPy. Every operation that would synchronize a GPU with the host is appended to `host_syncs`.
A fake CUDA graph records torch operations, and replays them on the same memory without running the
caller's Python code.
"""

import contextlib
from types import SimpleNamespace

import torch
from torch.utils import backend_registration
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    return_and_correct_aliasing,
)

aten = torch.ops.aten
DEVICE_TYPE = "fakegpu"
INDEXING_OPS = (aten.index.Tensor, aten.index_put_.default, aten.index_put.default)
COPY_OPS = (aten._to_copy.default, aten.copy_.default)
host_syncs = []
host_to_device_copies = []
capturing_graphs = []


class FakeDeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, cpu_tensor):
        layout = {"strides": cpu_tensor.stride(), "storage_offset": cpu_tensor.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, cpu_tensor.shape, **layout, dtype=cpu_tensor.dtype, device=DEVICE
        )
        tensor.cpu_tensor = cpu_tensor
        return tensor

    def __repr__(self):
        return f"FakeDeviceTensor({self.cpu_tensor})"

    def __deepcopy__(self, memo):
        clone = self.detach().clone()
        is_parameter = isinstance(self, torch.nn.Parameter)
        return torch.nn.Parameter(clone, self.requires_grad) if is_parameter else clone

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return dispatch_op(op, args, kwargs or {})


def unwrap_tensor(value):
    return value.cpu_tensor if isinstance(value, FakeDeviceTensor) else value


def _is_data_dependent(op, args):
    """Return whether the host must read tensor values to get the result or its shape."""
    if op not in INDEXING_OPS:
        return bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*op.tags})
    is_masked_fill = op is not aten.index.Tensor and args[2].numel() == 1
    has_mask = any(index is not None and index.dtype == torch.bool for index in args[1])
    return has_mask and not is_masked_fill


def _map_tensors(function, value):
    """Like torch's `tree_map_only`, which would take most of the tests' time."""
    if isinstance(value, list | tuple):
        return type(value)([_map_tensors(function, item) for item in value])
    if isinstance(value, dict):
        return {name: _map_tensors(function, item) for name, item in value.items()}
    return function(value) if isinstance(value, torch.Tensor) else value


def _list_tensors(value):
    tensors = []
    _map_tensors(tensors.append, value)
    return tensors


def dispatch_op(op, args, kwargs):
    tensors = _list_tensors((args, kwargs))
    has_device_input = any(isinstance(tensor, FakeDeviceTensor) for tensor in tensors)
    target_device = kwargs.get("device")
    if op is aten.copy_.default:
        has_device_output = isinstance(args[0], FakeDeviceTensor)
    elif target_device is not None:
        has_device_output = target_device.type == DEVICE_TYPE
    else:
        has_device_output = has_device_input
    if not has_device_input and not has_device_output:
        return op(*args, **kwargs)

    if any(not isinstance(tensor, FakeDeviceTensor) and tensor.ndim for tensor in tensors):
        indexes_device_tensor = op in INDEXING_OPS and isinstance(args[0], FakeDeviceTensor)
        if op not in COPY_OPS and not indexes_device_tensor:
            raise RuntimeError(f"{op} expected all tensors to be on the same device")
        if has_device_output:
            host_to_device_copies.append(op)
    if not has_device_output or _is_data_dependent(op, args):
        host_syncs.append(op)

    cpu_args, cpu_kwargs = _map_tensors(unwrap_tensor, (args, kwargs))
    if target_device:
        cpu_kwargs["device"] = "cpu"
    if op is aten.to.dtype_layout:
        cpu_kwargs["copy"] = True
    result = op(*cpu_args, **cpu_kwargs)
    if not has_device_output:
        return result
    if not op.is_view:
        record_operation(lambda: op(*cpu_args, **cpu_kwargs), result)
    wrapped = _map_tensors(FakeDeviceTensor, result)
    return return_and_correct_aliasing(op, args, kwargs, wrapped) if has_device_input else wrapped


def record_operation(operation, result=None):
    if capturing_graphs:
        capturing_graphs[0].operations.append((operation, result))


class FakeDeviceMode(TorchDispatchMode):
    """Routes factory functions such as `torch.zeros(device=...)` to the fake device."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return dispatch_op(op, args, kwargs or {})


class FakeCudaGraph:
    """Unlike a real capture, a fake one executes its operations, so the first replay is skipped."""

    def __init__(self):
        self.operations = []
        self._skip_next_replay = True

    @torch.no_grad()
    @_disable_current_modes()
    def replay(self):
        if self._skip_next_replay:
            self._skip_next_replay = False
            return
        for operation, result in self.operations:
            outputs = _list_tensors(operation())
            for captured_output, output in zip(_list_tensors(result), outputs, strict=True):
                if captured_output is not output:
                    captured_output.data.copy_(output)


@contextlib.contextmanager
def capture_graph(graph, stream):
    sync_count, copy_count = len(host_syncs), len(host_to_device_copies)
    capturing_graphs.append(graph)
    yield
    capturing_graphs.clear()
    assert not host_syncs[sync_count:], "a CUDA graph cannot synchronize with the host"
    assert not host_to_device_copies[copy_count:], "a CUDA graph cannot copy from the host"


def create_stream(device=None):
    return SimpleNamespace(device=device, wait_stream=lambda other: None)


CUDA_MODULE = SimpleNamespace(
    Stream=create_stream,
    current_stream=create_stream,
    stream=contextlib.nullcontext,
    CUDAGraph=FakeCudaGraph,
    graph=capture_graph,
)


class FakeBackend(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16]


def _empty_strided(size, stride, dtype=None, **_):
    return FakeDeviceTensor(torch.empty_strided(size, stride, dtype=dtype))


def _copy_from(source, target, non_blocking=False):
    host_to_device_copies.append("torch.tensor")
    target.cpu_tensor.copy_(source)
    return target


def _gru_cell(inputs, hidden, weight_ih, weight_hh, bias_ih, bias_hh):
    linear = torch.nn.functional.linear
    input_reset, input_update, input_new = linear(inputs, weight_ih, bias_ih).chunk(3, 1)
    hidden_reset, hidden_update, hidden_new = linear(hidden, weight_hh, bias_hh).chunk(3, 1)
    candidate = (input_new + (input_reset + hidden_reset).sigmoid() * hidden_new).tanh()
    return candidate + (input_update + hidden_update).sigmoid() * (hidden - candidate)


backend_registration._setup_privateuseone_for_python_backend(DEVICE_TYPE, FakeBackend())
DEVICE = torch.device(DEVICE_TYPE, 0)
# torch.tensor bypasses Python dispatch, and the GRU cell would require a fused kernel.
_library = torch.library.Library("aten", "IMPL")
_library.impl("empty_strided", _empty_strided, "PrivateUse1")
_library.impl("_copy_from", _copy_from, "PrivateUse1")
_library.impl("gru_cell", _gru_cell, "AutogradPrivateUse1")
