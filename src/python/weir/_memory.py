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
EXPORT_TIMEOUT = 600.0  # as `enqueue_timeout` is by default


class Memory:
    """What a buffer and its slices share: the owner, and the streams that a consumer has to wait for."""

    def __init__(self, owner: object) -> None:
        self.owner = owner
        self.users: dict[int, weakref.ref[Stream]] = {}
        self.has_former_users = False

    def note(self, stream: Stream) -> None:
        if len(self.users) >= MOST_REMEMBERED and stream._key not in self.users:
            self.open_users()
        self.users[stream._key] = weakref.ref(stream)

    def open_users(self) -> list[Stream]:
        for key, user in list(self.users.items()):
            if (stream := user()) is None or not stream._is_open():
                self.has_former_users = True
                self.users.pop(key, None)
        return [stream for user in list(self.users.values()) if (stream := user()) is not None]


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
        address, size, _, memory = self._region_on(expect(Stream, stream))
        _core.fill(*stream._target(), address, value, size, (memory,))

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
        if stream != -1:
            self._order(memory, stream or 1 if kind == CUDA else stream)
        tensor: Any = _core.lend_tensor(self.device._id, self.address, self.size, memory, kind, index)
        return tensor.__dlpack__(**options)

    def _order(self, memory: Memory, consumer: int | None) -> None:
        """1 is CUDA's default stream, and 2 its thread's, which cannot be joined."""
        users = memory.open_users()
        if memory.has_former_users:
            self.device.synchronize(EXPORT_TIMEOUT)
            memory.has_former_users = False
        for user in users:
            if consumer is None or consumer == 2:
                user.synchronize(EXPORT_TIMEOUT)
                continue
            with self.device.join(0 if consumer == 1 else consumer, watch=False) as theirs:
                theirs.wait_stream(user)

    def _memory(self) -> Memory:
        if (memory := self._shared) is None:
            raise ValueError("the buffer is closed")
        return memory

    def _region_on(self, stream: Stream) -> Region:
        memory = self._memory()
        if stream.device.runtime is not self.device.runtime:
            raise ValueError("the buffer is of another runtime than the stream, whose close would free it")
        memory.note(stream)
        return self.address, self.size, True, memory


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
