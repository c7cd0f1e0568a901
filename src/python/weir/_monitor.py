"""The monitor, and what its watchdog finds."""

from __future__ import annotations

import dataclasses
import os
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

from . import _core, _stacks, _waiting
from ._arguments import StrPath, decode, encode, nanoseconds
from ._closing import Closing
from ._log import logger
from ._stream import Stream

if TYPE_CHECKING:
    from ._device import Device
    from ._runtime import Runtime

Kind = Literal["stall", "no_step", "fault", "device_lost"]
KINDS: tuple[Kind, ...] = ("stall", "no_step", "fault", "device_lost")


@dataclasses.dataclass(frozen=True)
class Finding:
    """One piece of trouble. What does not apply is None."""

    kind: Kind
    message: str
    seconds: float
    """How long the trouble has lasted."""
    step: int | None
    """The step that the host is in."""
    device: Device | None
    stream: Stream | None
    """The stream that holds the others up, to abort or recover. It stays its holder's."""
    work: str | None
    """That stream's oldest work that is not known to be done."""
    passed_mark: str | None
    next_mark: str | None
    evidence: str | None
    """The file with the streams' histories and every thread's stack."""

    def __str__(self) -> str:
        return self.message


def _limit(name: str, seconds: float | None) -> int:
    try:
        return 0 if seconds is None else nanoseconds(seconds)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name}: {error}") from None


def _next_finding(watch: _core.Watch, runtime: weakref.ref[Runtime]) -> Finding | None:
    if (taken := watch.next_finding()) is None or (owner := runtime()) is None or not owner._state.is_open:
        return None
    kind, index, handle, step, duration, texts = taken
    message, _, name, work, passed, following = map(decode, texts)
    device = owner.device(index) if index >= 0 else None
    stream = Stream(device, handle, None, name) if device is not None and handle != 0 else None
    details = (work or None, passed or None, following or None, os.fsdecode(texts[1]) or None)
    return Finding(KINDS[kind], message, duration / 1e9, step if step >= 0 else None, device, stream, *details)


def _handle_findings(watch: _core.Watch, runtime: weakref.ref[Runtime], handler: Callable[[Finding], object]) -> None:
    while (finding := _next_finding(watch, runtime)) is not None:
        try:
            handler(finding)
        except BaseException:  # sys.exit() would end only this thread, and later findings would be lost
            logger.exception("on_stall has raised")
        del finding


class Idle:
    """What `Monitor.idle` gives. The end of a `with` block ends the idle time."""

    def __init__(self, handle: int) -> None:
        self._id = handle

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        _core.monitor_set_idle(self._id, False)


class Monitor(Closing):
    """What `Runtime.monitor` starts."""

    EXIT_STATUS: int = _core.EXIT_STATUS
    """Of a process that `exit_after` ends."""

    def __init__(
        self,
        runtime: Runtime,
        directory: StrPath | None,
        stall_timeout: float | None,
        step_timeout: float | None,
        on_stall: Callable[[Finding], object] | None,
        exit_after: float | None,
    ) -> None:
        if on_stall is not None and not callable(on_stall):
            raise TypeError(f"on_stall must be callable, not {on_stall!r}")
        limits = _limit("stall_timeout", stall_timeout), _limit("step_timeout", step_timeout)
        exit_limit = 0 if exit_after is None else max(_limit("exit_after", exit_after), 1)
        folders = _stacks.folders()
        session = runtime._state.session
        self._runtime = runtime
        self._watch = _core.Watch(session, *_stacks.without_gil(os.getpid()), *folders, on_stall is not None)
        runtime._state.monitors.add(self._watch)  # first, so that no KeyboardInterrupt can lose it
        try:
            self._id = self._watch.start(encode(directory), *limits, exit_limit)
        except Exception:
            runtime._state.monitors.discard(self._watch)
            raise
        threading.Thread(target=self._watch.serve_stacks, name="weir-stacks", daemon=True).start()
        if on_stall is not None:
            arguments = (self._watch, weakref.ref(runtime), on_stall)
            threading.Thread(target=_handle_findings, args=arguments, name="weir-on-stall", daemon=True).start()

    def step(self) -> None:
        """Count a step of the job. `step_timeout` runs from here, and `weir profile` starts and stops here."""
        self._watch.step()
        for reference in self._runtime._replaceable:
            if (stream := reference()) is not None:
                stream._follow()

    def idle(self) -> Idle:
        """Say that the job has nothing to do, until its next step or the end of a `with` block."""
        _core.monitor_set_idle(self._id, True)
        return Idle(self._id)

    def close(self) -> None:
        """Stop the watchdog and the profiler."""
        running = self._runtime._state.monitors
        if self._watch in running and self._runtime._state.is_open:
            running.discard(self._watch)
            _waiting.interruptibly(self._watch.stop)
