"""The real torch_npu, on the second card of the ACL fake."""

import asyncio
import logging
import queue
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from logging.handlers import QueueHandler
from pathlib import Path

import numpy
import pytest
import torch
import torch_npu
import weir
from fake_driver import Gate, peek

LONG, SHORT, CARD = 60, 0.05, 1


@pytest.fixture(scope="module")
def device():
    with weir.open("acl") as runtime:
        torch.npu.set_device(CARD)
        torch.npu.set_compile_mode(jit_compile=False)  # as it is by default after 2.5
        yield runtime.device(CARD)


@pytest.fixture
def x(device):
    yield torch.zeros(16, device="npu")
    torch.npu.synchronize()


@pytest.fixture(params=["npu", "generic", "external"])
def joined(request, device, x):
    """The stream that is current for the test."""
    if request.param == "npu":
        theirs = current = torch.npu.current_stream()
    elif request.param == "generic":
        current = torch.npu.Stream()
        ids = {name: getattr(current, name) for name in ("stream_id", "device_index", "device_type")}
        theirs = torch.Stream(**ids)
    else:
        if not hasattr(torch.npu, "ExternalStream"):
            pytest.skip("this torch_npu has no ExternalStream")
        owner = device.acquire()
        theirs = current = torch.npu.ExternalStream(owner.native_handle)
    torch.npu.synchronize()
    with torch.npu.stream(current), device.join(theirs, "step") as stream:
        yield stream
        stream.synchronize(LONG)


def on_a_new_thread(call):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call).result(LONG)


async def times_out_while_the_loop_runs(stream):
    wait = asyncio.ensure_future(stream)
    await asyncio.sleep(SHORT)
    return wait.cancel()


def launch(tensor, count, stream):
    torch.npu.set_device(CARD)
    with torch.npu.stream(stream):
        for _ in range(count):
            tensor.add_(1)


# The native queue is full at about 2,000 operators, and torch_npu's at about 6,100.
@pytest.mark.parametrize("count", [100, 3000, 7000])
def test_every_call_ends_behind_a_hang(device, joined, x, count):
    mine, y = device.acquire(), torch.zeros(1, device="npu")
    with ThreadPoolExecutor(1) as pool, Gate().hold_kernel(y) as gate:
        launch(x, min(count, 6000), torch.npu.current_stream())
        rest = pool.submit(launch, x, max(count - 6000, 0), torch.npu.current_stream())
        for call in (lambda: joined.synchronize(SHORT), lambda: on_a_new_thread(lambda: joined.synchronize(SHORT))):
            with pytest.raises(weir.TimeoutError, match='"step"'):
                call()
        assert not joined.query()
        assert asyncio.run(times_out_while_the_loop_runs(joined))
        if count > 100:
            with pytest.raises(weir.TimeoutError, match="nothing was enqueued"):
                mine.wait_stream(joined, timeout=SHORT)
            mine.synchronize(LONG)
        gate.open()
        rest.result(LONG)
    asyncio.run(asyncio.wait_for(joined, LONG))
    assert peek(x) == count


@pytest.mark.parametrize("call", ["synchronize", "record_event"])
def test_ctrl_c_ends_a_wait_for_the_launch_queue(joined, x, call):
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    with Gate().hold_launches(x), pytest.raises(KeyboardInterrupt):
        signal.setitimer(signal.ITIMER_REAL, 0.15)
        getattr(joined, call)()
    signal.signal(signal.SIGALRM, handler)


def test_no_wait_ends_ahead_of_the_launch_queue(joined, x):
    with Gate().hold_launches(x):
        x.fill_(7)
        assert not on_a_new_thread(joined.query)
        with pytest.raises(weir.TimeoutError), torch.npu.device(0):
            joined.synchronize(SHORT)
        assert asyncio.run(times_out_while_the_loop_runs(joined))
    on_a_new_thread(joined.synchronize)
    assert peek(x) == 7


def test_waits_from_many_threads_are_never_early(joined, x):
    stream = torch.npu.current_stream()

    def count_up(tensor):
        for step in range(1, 200):
            launch(tensor, 1, stream)
            (joined if step % 2 else joined.record_event()).synchronize(LONG)
            assert peek(tensor) == step

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(count_up, [torch.zeros(1, device="npu") for _ in range(3)]))


def test_weirs_stream_waits_for_torchs_without_its_caller(device, joined, x):
    mine, out = device.acquire(), numpy.zeros(16, numpy.float32)
    with Gate().hold_kernel(x):
        x.fill_(7)
        mine.wait_stream(joined)
        device.wrap(x.data_ptr(), 64, x).copy_to(out, stream=mine)
        assert not mine.query()
    mine.synchronize(LONG)
    assert (out == 7).all()


def test_torchs_stream_waits_for_weirs_and_its_earlier_work_does_not(device, joined, x):
    mine, y = device.acquire(), torch.zeros(1, device="npu")
    with Gate().hold_native(mine.native_handle):
        device.wrap(x.data_ptr(), 64, x).copy_from(numpy.full(16, 9, numpy.float32), stream=mine)
        y.fill_(3)
        earlier = joined.record_event()
        joined.wait_stream(mine)
        x.add_(1)
        earlier.synchronize(LONG)
        assert peek(y) == 3 and not joined.query()
    joined.synchronize(LONG)
    assert peek(x) == 10


def test_a_tensor_is_copied_behind_what_torch_has_queued_and_a_buffer_becomes_one(device, x):
    mine, out, buffer = device.acquire(), torch.zeros(16), device.allocate(64)
    with Gate().hold_kernel(x):
        x.fill_(7)
        mine.copy(buffer, x)
        mine.copy(out, buffer)
        assert not mine.query()
    tensor = torch.from_dlpack(buffer)
    assert (out == 7).all() and (tensor.device, tensor.data_ptr()) == (x.device, buffer.address)
    mine.copy(x[1:], torch.full((15,), 3.0))
    mine.synchronize(LONG)
    assert x.cpu().tolist() == [7] + [3] * 15
    for wrong, cause in ((x[::2], "contiguous"), (torch.empty(8, device="npu:0"), "on device 0")):
        with pytest.raises(ValueError, match=cause):
            mine.copy(buffer[:32], wrong)


def test_the_watchdog_names_a_hang_behind_a_full_queue(device, x):
    records = queue.SimpleQueue()
    handler = QueueHandler(records)
    logging.getLogger("weir").addHandler(handler)
    joined = device.join(torch.npu.current_stream(), "step")
    with device.runtime.monitor(stall_timeout=SHORT), Gate().hold_kernel(x):
        launch(x, 3000, torch.npu.current_stream())
        with pytest.raises(weir.TimeoutError):
            joined.synchronize(0)
        while '"step"' not in (message := records.get(timeout=LONG).getMessage()):
            pass
    logging.getLogger("weir").removeHandler(handler)
    assert "has made no progress" in message
    joined.synchronize(LONG)


def test_another_cards_stream_is_refused(device):
    with pytest.raises(ValueError, match="on device 1"):
        device.runtime.device(0).join(torch.npu.current_stream())


def test_a_torch_npu_without_the_functions_is_refused(device, monkeypatch):
    monkeypatch.setattr(torch_npu, "__path__", ["/nowhere"])
    with pytest.raises(weir.Error, match="lacks the functions"):
        device.join(torch.npu.current_stream())


def await_launch_threads():
    """A launch thread that sees a stop only after the restart never launches again."""
    tasks = [task for task in Path("/proc/self/task").iterdir() if thread_status(task).startswith("acl_thread")]
    assert tasks
    asleep = 0
    while asleep < 200:  # since it also sleeps for a lock
        asleep = asleep + 1 if all(thread_status(task).split()[1] == "S" for task in tasks) else 0


def thread_status(task):
    try:
        return (task / "stat").read_text().partition("(")[2]
    except OSError:
        return ""


@pytest.mark.parametrize("rebuild", [False, True])
def test_stop_device_wakes_a_waiter_and_the_stream_follows_the_restart(device, x, rebuild):
    joined = device.join(torch.npu.current_stream())
    before = joined.native_handle
    with ThreadPoolExecutor(1) as pool, Gate().hold_kernel(x):
        launch(x, 3000, torch.npu.current_stream())
        entered = threading.Event()
        waiter = pool.submit(lambda: entered.set() or joined.synchronize(LONG))
        entered.wait()
        torch_npu.npu.stop_device(CARD)
        assert isinstance(waiter.exception(LONG), weir.FaultError)
    await_launch_threads()
    torch_npu.npu.restart_device(CARD, rebuild_all_resources=rebuild)
    device.recover(LONG)
    joined.recover(LONG)
    assert (joined.native_handle != before) == rebuild
    y = torch.zeros(1, device="npu")
    with Gate().hold_kernel(y):
        y.fill_(7)
        with pytest.raises(weir.TimeoutError):
            joined.synchronize(SHORT)
    joined.synchronize(LONG)
    assert peek(y) == 7
