"""Device memory, and pinned memory of the host's."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

from . import _core, _regions
from ._arguments import integer, nanoseconds
from ._closing import Closing
from ._errors import Error
from ._regions import CPU, CUDA, EXPORTED_AS, Array, Region
from ._stream import Stream, expect

if TYPE_CHECKING:
    from ._device import Device

MOST_REMEMBERED = 64  # streams, before the closed ones are forgotten
LEGACY_STREAM, PER_THREAD_STREAM = 1, 2  # CUDA's, in DLPack; the second cannot be joined
EXPORT_TIMEOUT = 600.0  # as `enqueue_timeout` is by default


class Memory:
    """What a buffer and its slices share: the owner, and the streams that a consumer has to wait for."""

    def __init__(self, owner: object) -> None:
        self.owner = owner
        self.users: dict[int, weakref.ref[Stream]] = {}  # by handle

    def note(self, stream: Stream) -> None:
        if stream._id not in self.users and len(self.users) % MOST_REMEMBERED == MOST_REMEMBERED - 1:
            known = list(self.users)
            for handle in set(known) - set(_core.streams_compact(stream.device._id, known)):
                self.users.pop(handle, None)
        self.users[stream._id] = weakref.ref(stream)


class Buffer(Closing):
    """Bytes of device memory. A slice shares them. Both sides of a copy stay alive until it has ended.

    `torch.from_dlpack(buffer)` and its like give a tensor of the bytes, which keeps them even after a close.
    """

    def __init__(self, device: Device, address: int, size: int, memory: Memory) -> None:
        self._shared: Memory | None = memory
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

    def copy_from(self, src: Array, *, stream: Stream) -> None:
        """Queue a copy from anything that `Stream.copy` takes."""
        expect(Stream, stream).copy(self, src)

    def copy_to(self, dst: Array, *, stream: Stream) -> None:
        """Queue a copy the other way. Wait for the stream before you read `dst`."""
        expect(Stream, stream).copy(dst, self)

    def fill(self, value: int, *, stream: Stream) -> None:
        """Queue the setting of every byte to `value`."""
        value = integer("the value", value, 8)
        region = self._region_on(expect(Stream, stream))
        _core.fill(*stream._target(), region.address, value, region.size, (region.owner,))

    def close(self) -> None:
        """Let go of the memory. It is freed once its slices and tensors are gone too, and its copies have ended."""
        self._shared = None

    def __dlpack_device__(self) -> tuple[int, int]:
        if (kind := EXPORTED_AS.get(self.device.runtime.backend)) is None:
            raise BufferError(f"DLPack has no kind of device for the memory of {self.device.runtime.backend}")
        return kind, 0 if kind == CPU else self.device.index

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        """The consumer's stream waits for the streams that have used the buffer; without one, the caller does."""
        memory, (kind, index) = self._memory(), self.__dlpack_device__()
        if (stream is None and kind != CUDA) or stream == PER_THREAD_STREAM:
            self._order(None)
        elif stream != -1:
            with self.device.join(0 if stream in (None, LEGACY_STREAM) else stream, watch=False) as theirs:
                self._order(theirs)
        tensor: Any = _core.lend_tensor(self.device._id, self.address, self.size, memory, kind, index)
        return tensor.__dlpack__(**options)

    def _order(self, consumer: Stream | None) -> None:
        """Put the consumer, or else the caller, behind the streams that have used it. Closed ones block the caller."""
        closed = []
        for handle, reference in list(self._memory().users.items()):
            if (user := reference()) is None or not user._is_open():
                closed.append(handle)
            elif consumer is None:
                user.synchronize(EXPORT_TIMEOUT)
            else:
                consumer.wait_stream(user)
        if closed and not _core.await_streams(self.device._id, closed, nanoseconds(EXPORT_TIMEOUT)):
            raise BufferError("a stream that used the buffer has failed, or the end of its work cannot be seen")

    def _memory(self) -> Memory:
        if (memory := self._shared) is None:
            raise ValueError("the buffer is closed")
        return memory

    def _region_on(self, stream: Stream) -> Region:
        memory = self._memory()
        if stream.device.runtime is not self.device.runtime:
            raise ValueError("the buffer is of another runtime than the stream, whose close would free it")
        memory.note(stream)
        return Region(self.address, self.size, True, memory)


class Pinned(Closing):
    """What `Device.pin` gives. The array stays pinned, and alive, until this or the runtime is closed."""

    def __init__(self, device: Device, array: Array, already_pinned: bool) -> None:
        view = _regions.checked(_regions.host_view(array), writes=True)
        self._device = device
        self._address = view.address
        self._key = object()
        device._state.pinned[self._key] = view
        try:
            _core.memory_register(device._id, view.address, view.size, int(already_pinned))
        except Error as error:
            if not isinstance(error, TimeoutError):  # after which the driver may yet pin it
                device._state.pinned.pop(self._key, None)
            raise

    def close(self, timeout: float | None = 60.0) -> None:
        """Wait for the array's copies, and unpin it. After an error it is still pinned."""
        state, limit = self._device._state, nanoseconds(timeout)
        if self._key in state.pinned and state.is_open:
            _core.memory_unregister(self._device._id, self._address, limit)
            state.pinned.pop(self._key, None)
            self._device._collect()
