"""Finding the native handle of somebody else's stream, and the memory of a tensor, without importing the framework."""

import ctypes
import math
import os
import sys
from typing import Any, NamedTuple

from . import _core
from ._arguments import integer


def is_torch_npus(stream: object) -> bool:
    """It is told without reading the native handle, which would empty torch_npu's launch queue with the GIL held."""
    return "torch_npu" in sys.modules and getattr(_place_of(stream), "type", None) == "npu"


def is_torchs_default(stream: object) -> bool:
    """torch begins no capture on it."""
    torch: Any = sys.modules.get("torch")
    theirs: Any = stream
    return torch is not None and isinstance(stream, torch.Stream) and theirs.stream_id == 0


def torch_npu_stream(stream: Any) -> _core.TorchNpuStream:
    library = os.path.join(sys.modules["torch_npu"].__path__[0], "lib", "libtorch_npu.so")
    return _core.TorchNpuStream(os.fsencode(library), stream.device_type, stream.device_index, stream.stream_id)


def start_torch_npu(backends: str) -> None:
    """It must be the first to initialise ACL, and cannot start afterwards."""
    torch_npu: Any = sys.modules.get("torch_npu")
    names = {name.strip() for name in backends.lower().split(",")}
    if names & {"", "auto"}:
        names = {name.strip() for name in (os.environ.get("WEIR_BACKEND") or "auto").lower().split(",")}
    if torch_npu is not None and names & {"auto", "acl"} and torch_npu.npu.is_available():
        torch_npu.npu.init()


def _place_of(stream: Any) -> Any:
    try:
        return stream.device
    except Exception:  # cuda.core asks the driver, which refuses a thread without a context
        return None


def device_index(stream: Any) -> int | None:
    """The device that the stream says it is on, if it says so."""
    place = _place_of(stream)
    if hasattr(place, "get_device_id"):
        index = place.get_device_id()
    else:
        index = getattr(stream, "device_index", getattr(place, "device_id", None))
    return index if isinstance(index, int) and index >= 0 else None


def native_handle(stream: Any) -> int:
    if isinstance(stream, ctypes.c_void_p):
        return stream.value or 0
    if getattr(_place_of(stream), "type", None) == "cpu":
        raise ValueError("this stream is the CPU's")
    if hasattr(stream, "stream_base"):
        return _of_paddle(stream)
    for name in ("cuda_stream", "int_ptr"):
        if (handle := getattr(stream, name, None)) is not None:
            return integer(name, handle)
    if (protocol := getattr(stream, "__cuda_stream__", None)) is not None:
        version, handle = protocol() if callable(protocol) else protocol  # it began as a property
        if version != 0:
            raise ValueError(f"version {version} of __cuda_stream__ is unknown")
        return integer("the handle", handle)
    if (handle := getattr(stream, "native_handle", None)) is not None:
        return integer("native_handle", handle)
    if hasattr(stream, "__index__"):
        return integer("a native stream", stream)
    raise TypeError(
        f"cannot join a {type(stream).__name__}: give a native handle as an integer, a stream of torch, torch_npu or "
        "Paddle, a PyOpenCL queue, or an object with __cuda_stream__"
    )


def _of_paddle(stream: Any) -> int:
    base = stream.stream_base
    name = next((name for name in ("raw_stream", "xpu_stream") if hasattr(base, name)), "cuda_stream")
    handle = integer(name, getattr(base, name))
    place: Any = getattr(stream, "device", None)
    is_weirs = hasattr(place, "get_device_type") and place.get_device_type() == "weir"
    return _core.stream_native(handle) if is_weirs else handle  # Weir's plug-in gives Paddle its own handles


class DeviceTensor(NamedTuple):
    kind: str
    device: int
    address: int
    size: int
    strides: list[int]
    stream: object
    """The framework's current one."""


ASCEND_PLAIN_FORMATS = (0, 1, 2, 30)  # NCHW, NHWC, ND and NCDHW


def tracks_gradients(tensor: Any) -> bool:
    return getattr(tensor, "requires_grad", False) is True or getattr(tensor, "stop_gradient", True) is False


def device_tensor(tensor: Any) -> DeviceTensor | None:
    """A tensor of torch's or Paddle's on a plug-in's device. Neither can tell DLPack where those are."""
    torch: Any = sys.modules.get("torch")
    paddle: Any = sys.modules.get("paddle")
    if torch is not None and isinstance(tensor, torch.Tensor) and tensor.device.type not in ("cpu", "cuda", "meta"):
        kind, index, strides = tensor.device.type, tensor.device.index, tensor.stride()
        if kind == "npu" and int(sys.modules["torch_npu"].get_npu_format(tensor)) not in ASCEND_PLAIN_FORMATS:
            raise ValueError("the tensor has a private format; cast it to ND with torch_npu.npu_format_cast")
        if tensor.is_conj() or tensor.is_neg():
            raise ValueError("the tensor is a lazy conjugate or negation; resolve it first")
        stream = getattr(torch, kind).current_stream(index)
    elif paddle is not None and isinstance(tensor, paddle.Tensor) and tensor.place.is_custom_place():
        kind, index, strides = tensor.place.custom_device_type(), tensor.place.custom_device_id(), tensor.strides
        stream = paddle.device.current_stream(f"{kind}:{index}")
    elif paddle is not None and isinstance(tensor, paddle.Tensor) and tensor.place.is_xpu_place():
        kind, index, strides = "xpu", tensor.place.xpu_device_id(), tensor.strides
        stream = paddle.device.current_stream(f"xpu:{index}")
    else:
        return None
    size = math.prod(tensor.shape) * tensor.element_size()
    return DeviceTensor(kind, index, tensor.data_ptr(), size, list(strides), stream)
