"""The real PyOpenCL on PoCL, with a context of its own."""

import asyncio
import contextlib
import threading

import numpy
import pyopencl
import pytest
import weir


@pytest.fixture
def theirs():
    return pyopencl.CommandQueue(pyopencl.create_some_context(interactive=False))


@pytest.fixture
def device():
    with weir.open("opencl") as runtime:
        yield runtime.device(0)


@contextlib.contextmanager
def held(queue):
    gate = pyopencl.UserEvent(queue.context)
    pyopencl.enqueue_barrier(queue, wait_for=[gate])
    try:
        yield
    finally:
        gate.set_status(pyopencl.command_execution_status.COMPLETE)


def test_its_queue_gets_a_timeout_and_can_be_awaited(theirs, device):
    joined, out = device.join(theirs), numpy.zeros(4, numpy.float32)
    data = pyopencl.Buffer(theirs.context, pyopencl.mem_flags.READ_WRITE, out.nbytes)
    with held(theirs):
        pyopencl.enqueue_fill_buffer(theirs, data, numpy.float32(5), 0, out.nbytes)
        copy = pyopencl.enqueue_copy(theirs, out, data, is_blocking=False)
        with pytest.raises(weir.TimeoutError):
            joined.synchronize(0.05)
    asyncio.run(asyncio.wait_for(joined, 60))
    assert (out == 5).all()
    copy.wait()


def test_the_watchdog_reports_it(theirs, device, caplog):
    reported = threading.Event()
    caplog.handler.addFilter(lambda record: '"solver"' in record.getMessage() and reported.set())
    joined = device.join(theirs, "solver")
    with device.runtime.monitor(stall_timeout=0.05), held(theirs):
        joined.record_event()
        assert reported.wait(60)
    joined.synchronize(60)


def test_what_needs_weirs_context_waits_on_the_host(theirs, device):
    joined, mine, buffer, back = device.join(theirs), device.acquire(), device.allocate(4), bytearray(4)
    with held(theirs), pytest.raises(weir.TimeoutError, match="nothing was enqueued"):
        mine.wait_stream(joined, timeout=0.05)
    buffer.fill(7, stream=joined)
    mine.wait_stream(joined)
    buffer.copy_to(back, stream=mine)
    joined.wait_stream(mine)
    joined.synchronize(60)
    assert back == b"\7" * 4
