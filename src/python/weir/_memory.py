"""Device memory, and copies to and from Python's buffers."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

from . import _core, _waiting
from ._arguments import integer, nanoseconds
from ._closing import Closing
from ._stream import Stream, expect

if TYPE_CHECKING:
    from ._device import Device

HostBuffer = Any  # anything with the buffer protocol, which has no type before Python 3.12

TO_DEVICE, TO_HOST, ON_DEVICE = range(3)


def _view(buffer: HostBuffer, *, writable: bool) -> memoryview:
    view = memoryview(buffer)
    if not view.c_contiguous:
        raise ValueError("the host buffer is not contiguous")
    if writable and (view.readonly or view.format == "O"):
        raise ValueError("the host buffer is read-only")
    return view


class Allocation:
    """Frees device memory once no buffer and no pending copy refers to it."""

    def __init__(self, device: int, address: int) -> None:
        weakref.finalize(self, _core.memory_free, device, address).atexit = False


class Buffer(Closing):
    """Bytes of device memory. A slice shares them. Both sides of a copy stay alive until it has ended."""

    def __init__(self, device: Device, address: int, size: int, owner: object) -> None:
        self._owner = owner
        self.device = device
        self.address = address
        self.size = size

    def __repr__(self) -> str:
        return f"<weir.Buffer of {self.size} bytes at {self.address:#x} on device {self.device.index}>"

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, part: slice) -> Buffer:
        if not isinstance(part, slice) or part.step not in (None, 1):
            raise TypeError("a buffer takes only slices, without a step")
        chosen = range(self.size)[part]
        return Buffer(self.device, self.address + chosen.start, len(chosen), self._memory())

    def copy_from(self, src: Buffer | HostBuffer, *, stream: Stream) -> None:
        """Queue a copy from device memory, or from bytes, a NumPy array or any other buffer of the same size."""
        if isinstance(src, Buffer):
            self._copy(stream, self.address, src.address, src.size, ON_DEVICE, src._memory())
        else:
            view = _view(src, writable=False)
            self._copy(stream, self.address, _core.address_of(view), view.nbytes, TO_DEVICE, view)

    def copy_to(self, dst: Buffer | HostBuffer, *, stream: Stream) -> None:
        """Queue a copy the other way. Wait for the stream before you read `dst`."""
        if isinstance(dst, Buffer):
            dst.copy_from(self, stream=stream)
        else:
            view = _view(dst, writable=True)
            self._copy(stream, _core.address_of(view), self.address, view.nbytes, TO_HOST, view)

    def fill(self, value: int, *, stream: Stream) -> None:
        """Queue the setting of every byte to `value`."""
        device, value = expect(Stream, stream).device, integer("the value", value, 8)
        device._collect()
        arguments = (device._id, stream._handle(), self.address, value, self.size, self._memory())
        _waiting.interruptibly_if(stream._has_queue, lambda: device._dispatcher.session.fill(*arguments))

    def close(self) -> None:
        """Let go of the memory. It is freed once its slices are gone too, and its copies have ended."""
        self._owner = None

    def _memory(self) -> object:
        if (owner := self._owner) is None:
            raise ValueError("the buffer is closed")
        return owner

    def _copy(self, stream: Stream, dst: int, src: int, size: int, direction: int, other: object) -> None:
        device, owners = expect(Stream, stream).device, (self._memory(), other)
        if size != self.size:
            raise ValueError(f"this buffer has {self.size} bytes, and the other has {size}")
        device._collect()
        arguments = (device._id, stream._handle(), dst, src, size, direction, owners)
        _waiting.interruptibly_if(stream._has_queue, lambda: device._dispatcher.session.copy(*arguments))


class Pinned(Closing):
    """What `Device.pin` gives. The buffer stays pinned, and alive, until this or the runtime is closed."""

    def __init__(self, device: Device, buffer: HostBuffer) -> None:
        view = _view(buffer, writable=True)
        self._device = device
        self._address = _core.address_of(view)
        self._key = object()
        _core.memory_register(device._id, self._address, view.nbytes, 0)
        device._dispatcher.kept[self._key] = view

    def close(self, timeout: float | None = 60.0) -> None:
        """Wait for the buffer's copies, and unpin it. After an error it is still pinned."""
        dispatcher, limit = self._device._dispatcher, nanoseconds(timeout)

        def unpin() -> None:
            _core.memory_unregister(self._device._id, self._address, limit)
            dispatcher.kept.pop(self._key, None)
            self._device._collect()

        if self._key in dispatcher.kept and dispatcher.is_open:
            _waiting.interruptibly(unpin)
