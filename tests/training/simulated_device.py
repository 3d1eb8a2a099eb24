"""A simulated non-CPU device.

Its tensors compute on the CPU, but like CUDA's they raise when mixed with a CPU tensor or converted to an
array. `install_device` cannot be undone, so it needs a separate process.
"""

import torch
from torch.overrides import handle_torch_function, has_torch_function
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing

DEVICE_TYPE = "simulated"
aten = torch.ops.aten
_COPIES = (aten.copy_.default, aten._copy_from.default)
_INDEXING = (
    aten.index.Tensor,
    aten.index_put.default,
    aten.index_put_.default,
    aten._index_put_impl_.default,
)
_library = torch.library.Library("aten", "IMPL")


class SimulatedTensor(torch.Tensor):
    """A tensor on the simulated device. `host` holds its values.

    To torch's core it looks dense even if those are sparse.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host):
        dense = {"strides": host.stride(), "storage_offset": host.storage_offset()} if _is_dense(host) else {}
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, host.shape, dtype=host.dtype, device=f"{DEVICE_TYPE}:0", **dense
        )
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _dispatch(func, args, kwargs or {})

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, other):
        torch.Tensor.data.__set__(self, other)
        self.host = other.host

    @property
    def is_sparse(self):
        return self.host.is_sparse

    def coalesce(self):
        return self if self.host.is_coalesced() else aten._coalesce(self)

    def tolist(self):
        return self.host.tolist()

    def __repr__(self):
        return f"SimulatedTensor({self.host})"


# torch's pytree functions would take most of the simulation's time.
def _map_tensors(function, value):
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, dict):
        return {key: _map_tensors(function, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)([_map_tensors(function, item) for item in value])
    return value


def _list_tensors(value):
    tensors = []
    _map_tensors(tensors.append, value)
    return tensors


def _is_dense(tensor):
    return tensor.layout == torch.strided


def _require_one_device(func, args, kwargs):
    """As on CUDA, a copy may cross devices, and a scalar or an index may come from the CPU."""
    if func in _COPIES:
        return
    if func in _INDEXING and isinstance(args[0], SimulatedTensor):
        args = (args[0], *args[2:])
    mutated = args[0] if func._schema.is_mutable and args else None
    for tensor in _list_tensors((args, kwargs)):
        if not isinstance(tensor, SimulatedTensor) and (tensor.dim() or tensor is mutated):
            raise RuntimeError(
                f"{func} expected all tensors to be on the same device, but one is on the CPU."
            )


def _dispatch(func, args, kwargs):
    inputs = {
        id(value.host): value for value in _list_tensors((args, kwargs)) if isinstance(value, SimulatedTensor)
    }
    if inputs:
        _require_one_device(func, args, kwargs)
    if (generator := kwargs.get("generator")) is not None and generator.device.type != DEVICE_TYPE:
        raise RuntimeError(f"{func} got a generator of the CPU.")
    host_args, host_kwargs = _map_tensors(
        lambda value: value.host if isinstance(value, SimulatedTensor) else value, (args, kwargs)
    )
    device = kwargs.get("device")
    if device is not None:
        host_kwargs["device"] = torch.device("cpu")
    if func is aten._to_copy.default:
        host_kwargs.pop("layout", None)
    result = func(*host_args, **host_kwargs)
    if (device is not None and device.type == "cpu") or (
        func in _COPIES and not isinstance(args[0], SimulatedTensor)
    ):
        return result

    def wrap_tensor(value):
        return (
            inputs[id(value)] if func._schema.is_mutable and id(value) in inputs else SimulatedTensor(value)
        )

    if torch.Tag.inplace_view in func.tags:
        return return_and_correct_aliasing(func, args, kwargs, SimulatedTensor(result))
    return _map_tensors(wrap_tensor, result)


class _FactoryMode(TorchDispatchMode):
    """Intercepts operations that have no argument on the device, such as `torch.zeros(device=...)`."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        device = kwargs.get("device")
        if SimulatedTensor in types or (device is not None and device.type == DEVICE_TYPE):
            return _dispatch(func, args, kwargs)
        return func(*args, **kwargs)


def install_device():
    """Register the device and return it."""
    torch.utils.backend_registration._setup_privateuseone_for_python_backend(DEVICE_TYPE)
    torch.autograd.set_multithreading_enabled(False)
    # `torch.tensor(..., device=...)` bypasses both the mode and the subclass.
    for func in (aten.empty.memory_format, aten.empty_strided.default):
        _library.impl(func, lambda *args, func=func, **kwargs: _dispatch(func, args, kwargs), "PrivateUse1")
    _library.impl(
        "_copy_from", lambda source, target, non_blocking=False: _copy_tensor(source, target), "PrivateUse1"
    )
    torch.sparse.mm = _sparse_mm
    _FactoryMode().__enter__()
    return torch.device(DEVICE_TYPE, 0)


def _copy_tensor(source, target):
    getattr(target, "host", target).copy_(getattr(source, "host", source))
    return target


def _sparse_mm(left, right, upstream=torch.sparse.mm):
    """Use `torch.mm`, since the upstream function checks the layout that a `SimulatedTensor` hides."""
    if has_torch_function((left, right)):
        return handle_torch_function(_sparse_mm, (left, right), left, right)
    return (torch.mm if isinstance(left, SimulatedTensor) else upstream)(left, right)
