"""Where an array's bytes are, whoever owns it."""

from __future__ import annotations

import array
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _core, _frameworks

if TYPE_CHECKING:
    from ._stream import Stream

Array = Any  # a Buffer, or anything with the buffer protocol or DLPack

TO_DEVICE, TO_HOST, ON_DEVICE = range(3)

# DLPack's kinds of device. The simulator's memory is the host's.
CPU, CUDA, CUDA_HOST, EXTENSION, CUDA_MANAGED = 1, 2, 3, 12, 13
EXPORTED_AS = {"sim": CPU, "cuda": CUDA, "acl": EXTENSION}

BACKEND_OF = {"npu": "acl", "xpu": "xpu"}  # by the frameworks' names

NOT_DENSE = "the array is not contiguous"


class Region(NamedTuple):
    address: int
    size: int
    on_device: bool
    owner: object  # keeps it there
    order: Callable[[], list[tuple[int, int]]] = list  # of its axes in memory, which only a copy asks for


def _capsule_of(tensor: Any, **stream: int) -> _core.View:
    if _frameworks.tracks_gradients(tensor):
        tensor = tensor.detach()
    try:
        return _core.View(tensor.__dlpack__(max_version=(1, 0), **stream))
    except TypeError:  # a producer from before DLPack 1.0
        return _core.View(tensor.__dlpack__(**stream))


def _kind_of(thing: Any) -> int:
    if not hasattr(thing, "__dlpack__"):
        raise TypeError(
            f"expected a weir.Buffer, or an array with the buffer protocol or DLPack, not {type(thing).__name__}"
        )
    return int(thing.__dlpack_device__()[0])


def host_view(thing: Any) -> _core.View:
    if _core.has_buffer(thing):
        return _core.View(thing)
    if _frameworks.device_tensor(thing) is not None or _kind_of(thing) not in (CPU, CUDA_HOST):
        raise ValueError("the array must be on the host")
    return _capsule_of(thing)


def checked(view: _core.View, writes: bool) -> _core.View:
    if not view.dense:
        raise ValueError(NOT_DENSE)
    if writes and view.has_objects:
        raise ValueError("the array holds Python objects, which cannot be written as bytes")
    if writes and not view.writable:
        raise ValueError("the array is read-only")
    return view


def _check_device(index: int, stream: Stream) -> None:
    if index != stream.device.index:
        raise ValueError(f"the tensor is on device {index}, and the stream on device {stream.device.index}")


def _of_framework(tensor: Any, found: _frameworks.DeviceTensor, stream: Stream) -> Region:
    """These frameworks pass over DLPack's `stream` on any device but CUDA, so Weir orders the streams itself."""
    _check_device(found.device, stream)
    shape = list(tensor.shape)
    if not _core.is_dense(shape, found.strides, 1):
        raise ValueError(NOT_DENSE)
    if BACKEND_OF.get(found.kind, backend := stream.device.runtime.backend) != backend:
        raise ValueError(f"the tensor is on a device of {found.kind}, and the stream on one of {backend}")
    with stream.device.join(found.stream, watch=False) as theirs:
        stream.wait_stream(theirs)
    return Region(found.address, found.size, True, tensor.detach(), lambda: _core.axis_order(shape, found.strides))


def _of_producer(tensor: Any, kind: int, stream: Stream, writes: bool) -> Region:
    backend = stream.device.runtime.backend
    if (CUDA if kind == CUDA_MANAGED else kind) != EXPORTED_AS.get(backend):
        raise ValueError(f"the tensor is on a device of DLPack's kind {kind}, and the stream on one of {backend}")
    view = checked(_capsule_of(tensor, stream=stream.native_handle or 1), writes)
    _check_device(view.device_index, stream)
    return Region(view.address, view.size, True, view, view.order)


def find(thing: Array, stream: Stream, *, writes: bool) -> Region:
    """A device's tensor is then safe to use on the stream."""
    if (own := getattr(thing, "_region_on", None)) is not None:
        region: Region = own(stream)
        return region
    if _core.has_buffer(thing):
        view = _core.View(thing)
    elif (found := _frameworks.device_tensor(thing)) is not None:
        return _of_framework(thing, found, stream)
    elif (kind := _kind_of(thing)) in (CPU, CUDA_HOST):
        view = _capsule_of(thing)
    else:
        return _of_producer(thing, kind, stream, writes)
    runtime, address = stream.device.runtime, checked(view, writes).address
    on_device = runtime.backend == "sim" and _core.is_device_memory(runtime._state.session, address)
    return Region(address, view.size, on_device, view, view.order)


def check_alike(dst: Region, src: Region) -> None:
    """An array of one dimension is only bytes, and takes any order."""
    if dst.size != src.size:
        raise ValueError(f"the destination has {dst.size} bytes, and the source has {src.size}")
    to, of = dst.order(), src.order()
    if to != of and len(to) > 1 and len(of) > 1 and (to != sorted(to) or of != sorted(of)):
        raise ValueError("the two arrays have their axes in different orders in memory; make both contiguous")


def direction(dst: Region, src: Region) -> int:
    if not dst.on_device and not src.on_device:
        raise ValueError("both sides are on the host")
    return TO_HOST if not dst.on_device else ON_DEVICE if src.on_device else TO_DEVICE


def integers(name: str, values: Any) -> _core.View:
    try:
        is_array = _core.has_buffer(values) or hasattr(values, "__dlpack__")
        view = host_view(values if is_array else array.array("q", values))
    except (TypeError, ValueError, OverflowError) as error:
        raise type(error)(f"{name}: {error}") from None
    if view.count < 0:
        raise TypeError(f"{name} must be a list of integers, with one dimension and this machine's byte order")
    return view
