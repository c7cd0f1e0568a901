"""Devices."""

from __future__ import annotations

from typing import TYPE_CHECKING

from . import _core, _frameworks, _waiting
from ._arguments import decode, encode, integer, nanoseconds, recovery_flags
from ._memory import Allocation, Buffer, Pinned
from ._stream import Event, Stream
from ._torch_npu import TorchNpuStream

if TYPE_CHECKING:
    from ._memory import HostBuffer
    from ._runtime import Runtime


class Device:
    """A device of a runtime."""

    def __init__(self, runtime: Runtime, handle: int, index: int) -> None:
        self._id = handle
        self._dispatcher = runtime._dispatcher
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
        return Stream(self, _core.default_stream(self._id))

    def acquire(self, name: str | None = None, *, priority: int = 0, timeout: float | None = 5.0) -> Stream:
        """Lease a stream that nobody else has. As in torch, a negative priority is high.

        Raises ExhaustedError, which names the holders, if none comes free in time.
        """
        text, high = encode(name), integer("priority", priority, signed=True) < 0
        return _waiting.acquire(lambda ns: Stream(self, _core.stream_acquire(self._id, text, high, ns)), timeout)

    def join(self, stream: object, name: str | None = None, *, watch: bool | None = None) -> Stream:
        """Wrap a stream that somebody else owns, to wait for it, watch it or order Weir's streams with it.

        It takes a native handle as an integer, a stream of torch, torch_npu or Paddle, a PyOpenCL queue, or an object
        with `__cuda_stream__`. An object is kept alive until the runtime closes; behind an integer, you keep it alive.

        With `watch`, a monitor probes it for hangs. That is the default where no probe can harm a graph capture: on
        torch's default stream, and on devices without captures.
        """
        if (index := _frameworks.device_index(stream)) not in (None, self.index):
            raise ValueError(f"the stream is on device {index}, and this is device {self.index}")
        if _frameworks.is_torch_npus(stream):
            theirs = _frameworks.torch_npu_stream(stream)
            joined: Stream = TorchNpuStream(self, theirs, encode(name))
            native = theirs.native()
        else:
            native = _frameworks.native_handle(stream)
            joined = Stream(self, _core.stream_import(self._id, native, encode(name)))
        if watch is not None or _frameworks.is_torchs_default(stream):
            joined.watch(watch is None or watch)
        if not isinstance(stream, int):
            self._dispatcher.kept.setdefault(("stream", native), stream)
        self._dispatcher.close_first_at_exit(type(stream))
        return joined

    def create_event(self, *, enable_timing: bool = False) -> Event:
        """Make an event, which counts as done until it is recorded."""
        return Event(self, _core.event_create(self._id, int(bool(enable_timing))))

    def allocate(self, size: int) -> Buffer:
        """Allocate `size` bytes of uninitialised device memory."""
        size = integer("the size", size)
        self._collect()
        address = _core.memory_alloc(self._id, size)
        return Buffer(self, address, size, Allocation(self._id, address))

    def wrap(self, address: int, size: int, owner: object = None) -> Buffer:
        """Wrap device memory from elsewhere, such as a tensor's `data_ptr()`. `owner` stays alive under any copy."""
        return Buffer(self, integer("the address", address), integer("the size", size), (owner,))

    def pin(self, buffer: HostBuffer) -> Pinned:
        """Pin a writable host buffer, so that copies use it directly. On Ascend it must start at a page."""
        return Pinned(self, buffer)

    def synchronize(self, timeout: float | None = None) -> None:
        """Wait for the work now on every stream that Weir made. Joined streams are left out."""
        _waiting.synchronize(lambda ns: _core.device_synchronize(self._id, ns), timeout)
        self._collect()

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
        leases: bool = True,
        events: bool = False,
        reason: str | None = None,
    ) -> None:
        """Mend the device and its streams, as `Stream.recover` does for one.

        `whole_device` allows the vendor's device-wide abort, which also drops the framework's work; beside torch_npu, a
        kernel's fault needs it. With `leases=False`, a leased stream that lost work keeps its fault until its holder
        recovers it. With `events`, the device's failed events then count as never recorded.
        """
        flags = recovery_flags(force=force, whole_device=whole_device, leases=leases, events=events)
        arguments = (self._id, encode(reason), flags, nanoseconds(timeout))
        _waiting.interruptibly(lambda: _core.device_recover(*arguments))
        self._collect()

    def take_lost_memory(self) -> list[tuple[int, int]]:
        """The address and size of each range whose data a repair has lost. Each is given once."""
        return _core.device_take_lost_memory(self._id)

    def _collect(self, done: bool = True) -> bool:
        """Let go of the buffers of finished copies, if a query or a wait has just seen work end."""
        if done:
            self._dispatcher.session.collect(self._id)
        return done
