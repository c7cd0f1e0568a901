"""Devices."""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from . import _core, _frameworks, _regions, _waiting
from ._arguments import decode, encode, integer, nanoseconds, recovery_flags
from ._errors import OutOfMemoryError
from ._loop import Listener, Notify
from ._memory import Buffer, Memory, Pinned
from ._regions import Array
from ._stream import Event, Stream, expect
from ._torch_npu import TorchNpuStream

if TYPE_CHECKING:
    from ._runtime import Runtime

MOMENT = 1_000_000  # nanoseconds


class PoolInfo(NamedTuple):
    """A device's streams to lease."""

    capacity: int
    idle: int
    held: int
    draining: int
    """Given back with work pending."""


class Device:
    """A device of a runtime."""

    def __init__(self, runtime: Runtime, handle: int, index: int) -> None:
        self._id = handle
        self._state = runtime._state
        self.runtime = runtime
        self.index = index
        self.name = decode(_core.device_name(handle))

    def __repr__(self) -> str:
        return f"<weir.Device {self.runtime.backend}:{self.index} {self.name!r}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and other._id == self._id

    def __hash__(self) -> int:
        return hash(self._id)

    @property
    def default_stream(self) -> Stream:
        """Weir's own standing stream. It is not the framework's, and is ordered with no other."""
        return Stream(self, _core.default_stream(self._id), None)

    def acquire(self, name: str | None = None, *, priority: int = 0, timeout: float | None = 5.0) -> Stream:
        """Lease a stream that nobody else has. As in torch, a negative priority is high.

        Raises ExhaustedError, which names the holders, if none comes free in time.
        """
        owner = self._acquisition(name, priority)(nanoseconds(timeout), None)
        return Stream(self, owner.value, owner)

    async def acquire_async(self, name: str | None = None, *, priority: int = 0, timeout: float | None = 5.0) -> Stream:
        """The same, while the event loop runs. Its tasks are served in order."""
        call = self._acquisition(name, priority)
        owner = await Listener.of(self._state).acquire(self._id, nanoseconds(timeout), call)
        return Stream(self, owner.value, owner)

    def _acquisition(self, name: str | None, priority: int) -> Callable[[int, _core.Cancellation | None], _core.Owner]:
        high = integer("priority", priority, signed=True) < 0
        return functools.partial(_core.stream_acquire, self._id, encode(name), high)

    def pool_info(self) -> PoolInfo:
        """Count the pool's streams."""
        return PoolInfo(*_core.pool_info(self._id))

    def join(self, stream: object, name: str | None = None, *, watch: bool | None = None) -> Stream:
        """Wrap a stream that somebody else owns, to wait for it, watch it or order Weir's streams with it.

        It takes a native handle as an integer, a stream of torch, torch_npu or Paddle, a PyOpenCL queue, or an object
        with `__cuda_stream__`. An object is kept alive while Weir needs it; behind an integer, you keep it alive.

        With `watch`, a monitor probes it for hangs. That is the default where no probe can harm a graph capture: on
        torch's default stream, and on devices without captures.
        """
        if (index := _frameworks.device_index(stream)) not in (None, self.index):
            raise ValueError(f"the stream is on device {index}, and this is device {self.index}")
        self._collect()
        if _frameworks.is_torch_npus(stream):
            joined: Stream = TorchNpuStream(self, stream, encode(name))
        else:
            native, kept = _frameworks.native_handle(stream), None if isinstance(stream, int) else stream
            owner = _core.stream_import(self._state.session, self._id, native, encode(name), kept, None)
            joined = Stream(self, owner.value, owner)
        if watch is not None or _frameworks.is_torchs_default(stream):
            joined.watch(watch is None or watch)
        self._state.close_first_at_exit(type(stream))
        return joined

    def create_event(self, *, enable_timing: bool = False) -> Event:
        """Make an event, which counts as done until it is recorded."""
        return Event(self, _core.event_create(self._id, int(bool(enable_timing))))

    def allocate(self, size: int) -> Buffer:
        """Allocate `size` bytes of uninitialised device memory."""
        size = integer("the size", size)
        owner = self._allocate(size, pinned=False)
        return Buffer(self, owner.value, size, Memory(owner))

    def allocate_pinned(self, size: int) -> memoryview:
        """Allocate uninitialised host memory that copies use directly. `numpy.frombuffer` gives an array of it.

        It is freed once nothing refers to it, and stays valid until then, even after a close.
        """
        size = integer("the size", size)
        owner = self._allocate(max(size, 1), pinned=True)
        return _core.lend_view(self._id, owner.value, size, owner)

    def _allocate(self, size: int, *, pinned: bool) -> _core.Owner:
        self._collect()
        try:
            return _core.memory_alloc(self._state.session, self._id, pinned, size)
        except OutOfMemoryError:
            gc.collect()  # buffers may lie in cycles
            self._has_waited()
        return _core.memory_alloc(self._state.session, self._id, pinned, size)

    def wrap(self, address: int, size: int, owner: object = None) -> Buffer:
        """Wrap device memory from elsewhere, by its address. `owner` stays alive under any copy."""
        return Buffer(self, integer("the address", address), integer("the size", size), Memory(owner))

    def from_dlpack(self, tensor: Array, *, stream: Stream) -> Buffer:
        """Wrap a contiguous tensor of this device. The stream waits for the work that its framework has queued."""
        if isinstance(tensor, Buffer) and tensor.device == expect(Stream, stream).device == self:
            tensor._order(stream)
            return tensor[:]
        region = _regions.find(tensor, expect(Stream, stream), writes=True)
        if not region.on_device or stream.device != self or isinstance(tensor, Buffer):
            raise ValueError(f"the tensor and the stream must be on device {self.index}")
        return Buffer(self, region.address, region.size, Memory(region.owner))

    def pin(self, buffer: Array, *, already_pinned: bool = False) -> Pinned:
        """Pin a writable array of the host's, so that copies use it directly. On Ascend it must start at a page.

        With `already_pinned`, as for a tensor from `pin_memory()`, Weir only takes note of it.
        """
        return Pinned(self, buffer, bool(already_pinned))

    def synchronize(self, timeout: float | None = None) -> None:
        """Wait for the work now on every stream that Weir made. Joined streams are left out."""
        _core.device_synchronize(self._id, nanoseconds(timeout))
        self._has_waited()

    async def synchronize_async(self, timeout: float | None = None) -> None:
        """The same, while the event loop runs."""
        cancellation, limit = _core.Cancellation(), nanoseconds(timeout)
        try:
            await _waiting.in_thread(lambda: _core.device_synchronize_until(self._id, limit, cancellation))
        finally:
            cancellation.set()
        self._has_waited()

    def stop(self, *, whole_device: bool = False) -> None:
        """Abort every stream that Weir made, and refuse work until `recover`.

        With `whole_device`, the vendor's device-wide abort also drops the framework's work.
        """
        _core.device_stop(self._id, recovery_flags(whole_device=whole_device))

    def recover(
        self,
        timeout: float | None = 60.0,
        *,
        force: bool = False,
        whole_device: bool = False,
        leases: bool = False,
        events: bool = False,
        reason: str | None = None,
    ) -> None:
        """Mend the device and its streams, as `Stream.recover` does for one.

        `whole_device` allows the vendor's device-wide abort, which also drops the framework's work; beside torch_npu, a
        kernel's fault needs it. A leased stream that lost work keeps its fault until its holder recovers or closes it;
        with `leases`, you speak for all holders, and none does. With `events`, the device's failed events then count
        as never recorded.
        """
        flags = recovery_flags(force=force, whole_device=whole_device, leases=leases, events=events)
        _waiting.interruptibly(self._recovery(timeout, flags, reason))
        self._has_waited()

    async def recover_async(
        self,
        timeout: float | None = 60.0,
        *,
        force: bool = False,
        whole_device: bool = False,
        leases: bool = False,
        events: bool = False,
        reason: str | None = None,
    ) -> None:
        """The same, while the event loop runs. It goes on if the task is cancelled."""
        flags = recovery_flags(force=force, whole_device=whole_device, leases=leases, events=events)
        await _waiting.in_thread(self._recovery(timeout, flags, reason))
        self._has_waited()

    def _recovery(self, timeout: float | None, flags: int, reason: str | None) -> Callable[[], None]:
        return functools.partial(_core.device_recover, self._id, encode(reason), flags, nanoseconds(timeout))

    def take_lost_memory(self) -> list[tuple[int, int]]:
        """The address and size of each range whose data a repair has lost. Each is given once."""
        return _core.device_take_lost_memory(self._id)

    def _has_waited(self, handle: int = 0) -> None:
        """For the stream or event of that handle, or for the device."""
        if handle != 0:
            self._state.session.note_wait(handle)
        else:
            self._state.session.note_wait_for_all(self._id)
        self._collect()

    def _collect(self, done: bool = True) -> bool:
        """Let go of the buffers of finished copies, if a query or a wait has just seen work end."""
        if done:
            self._state.session.collect(self._id)
        return done

    async def _wait_in_loop(self, what: Stream | Event, notify: Notify, handle: int, timeout: float | None) -> None:
        if (limit := nanoseconds(timeout)) < MOMENT:  # a notification takes that, even of work that is done
            await _waiting.in_thread(lambda: what.synchronize(timeout))
            return
        await Listener.of(self._state).wait(notify, handle, limit, what)
        self._has_waited(handle)
