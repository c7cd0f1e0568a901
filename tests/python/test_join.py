"""A second runtime plays the framework, and the stream objects are stand-ins for those that need a card."""

import asyncio
import ctypes
import json
import logging
import queue
import subprocess
import sys
import weakref
from logging.handlers import QueueHandler
from pathlib import Path
from types import SimpleNamespace

import pytest
import weir
from waiting import eventually


@pytest.fixture
def theirs():
    with weir.open("sim") as framework:
        yield framework.device(0).acquire()


@pytest.fixture
def errors():
    records = queue.SimpleQueue()
    handler = QueueHandler(records)
    handler.setLevel(logging.ERROR)
    logging.getLogger("weir").addHandler(handler)
    yield records
    logging.getLogger("weir").removeHandler(handler)


STAND_INS = {
    "integer": int,
    "ctypes": ctypes.c_void_p,
    "torch": lambda native: SimpleNamespace(native_handle=native, device_index=0),
    "torch.cuda": lambda native: SimpleNamespace(cuda_stream=native, device_index=0),
    "paddle": lambda native: SimpleNamespace(stream_base=SimpleNamespace(raw_stream=native)),
    "paddle.xpu": lambda native: SimpleNamespace(stream_base=SimpleNamespace(xpu_stream=native)),
    "old protocol": lambda native: SimpleNamespace(__cuda_stream__=(0, native)),
}


@pytest.mark.parametrize("kind", STAND_INS)
def test_a_frameworks_stream_gets_a_timeout(device, theirs, kind):
    with device.join(STAND_INS[kind](theirs.native_handle)) as joined:
        with weir.sim.gate(theirs), pytest.raises(TimeoutError):
            joined.synchronize(0.01)
        joined.synchronize(30)


def test_a_joined_stream_can_be_awaited_on_any_driver(backend, any_device):
    with weir.open(*backend) as framework:
        stream, back = framework.device(0).acquire(), bytearray(1 << 20)
        there = framework.device(0).allocate(len(back))
        with any_device.join(stream) as joined, framework.device(0).pin(back):
            there.fill(9, stream=stream)
            there.copy_to(back, stream=stream)
            asyncio.run(asyncio.wait_for(joined, 30))
            assert back.count(9) == len(back)


class Protocol:
    def __init__(self, native):
        self.__cuda_stream__ = (0, native)


def test_the_frameworks_object_lives_until_its_work_has_ended(device, theirs):
    device.join(Protocol(theirs.native_handle)).close()
    stream = Protocol(theirs.native_handle)
    alive, joined = weakref.ref(stream), device.join(stream)
    del stream
    with weir.sim.gate(theirs):
        joined.close()
        device.synchronize()
        assert alive() is not None
    eventually(lambda: device.synchronize() or alive() is None)


def test_what_is_no_stream_of_this_device_is_refused(device, theirs):
    for wrong, kind, cause in (
        (None, TypeError, "cannot join a NoneType"),
        (True, TypeError, "integer"),
        (-1, ValueError, "range"),
        (SimpleNamespace(__cuda_stream__=lambda: (1, 0)), ValueError, "version 1"),
        (SimpleNamespace(cuda_stream=theirs.native_handle, device_index=1), ValueError, "on device 1"),
    ):
        with pytest.raises(kind, match=cause):
            device.join(wrong)


def test_one_event_a_step_lets_the_watchdog_report_a_hang(device, theirs, errors, tmp_path):
    joined = device.join(theirs)
    with device.runtime.monitor(stall_timeout=0.05, directory=tmp_path) as monitor, weir.sim.gate(theirs):
        monitor.step()
        joined.record_event()
        assert "has made no progress" in errors.get(timeout=30).getMessage()
        assert [stream["kind"] for stream in device.runtime.dump()["devices"][0]["streams"]].count("imported") == 1
        program = Path(sys.executable).with_name("weir")
        status = subprocess.run([program, "status", tmp_path, "--json"], capture_output=True, check=False)
        assert len(json.loads(status.stdout)["processes"]) == 1


def test_a_trace_has_the_streams_work(device, tmp_path):
    stream = device.acquire("kv")
    with device.runtime.trace(tmp_path / "轨迹.json") as trace:
        trace.step(1)
        device.allocate(8).fill(0, stream=stream)
        stream.synchronize()
    names = {event.get("name") for event in json.loads((tmp_path / "轨迹.json").read_bytes())["traceEvents"]}
    assert "fill" in names and trace.dropped == 0
