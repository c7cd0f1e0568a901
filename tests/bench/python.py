"""The Python package's cost, beside its peers in the same run: python.py NULL-DRIVER."""

import asyncio
import statistics
import sys
import threading
import time

import numpy
import pyopencl
import weir

ROUNDS, CALLS = 21, 200


def show(name, ours, theirs=None, limit=None, unit="us"):
    peer = "" if theirs is None else f"{theirs:9.2f} {unit} {ours / theirs:6.2f} x"
    verdict = (
        ""
        if limit is None
        else f"  limit {limit:g}{'' if (ours / theirs if theirs else ours) <= limit else '  MISSED'}"
    )
    print(f"{name:42} {ours:9.2f} {unit} {peer}{verdict}")


def per_call(call, drain):
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    elapsed = time.perf_counter() - start
    drain()
    return elapsed / CALLS * 1e6


def compare_calls():
    queue = pyopencl.CommandQueue(pyopencl.Context(pyopencl.get_platforms()[0].get_devices()[:1]))
    theirs, host = pyopencl.Buffer(queue.context, pyopencl.mem_flags.READ_WRITE, 256), numpy.zeros(256, "u1")
    with weir.open("opencl", {"opencl.device_type": "all"}) as runtime:
        device = runtime.device(0)
        stream, ours, zero = device.acquire(), device.allocate(256), numpy.uint8(0)
        pinned = numpy.frombuffer(device.allocate_pinned(256), "u1")
        print(f"{'on ' + device.name[:30]:42} {'Weir':>9}    {'PyOpenCL':>9}")
        kept = []  # PyOpenCL waits for a copy whose event is dropped
        for name, call, peer in (
            ("record an event", stream.record_event, lambda: pyopencl.enqueue_marker(queue)),
            ("synchronize an idle stream", stream.synchronize, queue.finish),
            (
                "fill",
                lambda: ours.fill(0, stream=stream),
                lambda: pyopencl.enqueue_fill_buffer(queue, theirs, zero, 0, 256),
            ),
            (
                "copy from pinned memory",
                lambda: stream.copy(ours, pinned),
                lambda: kept.append(pyopencl.enqueue_copy(queue, theirs, host, is_blocking=False)),
            ),
        ):
            rounds = [(per_call(call, stream.synchronize), per_call(peer, kept.clear)) for _ in range(ROUNDS)]
            show(name, *map(statistics.median, zip(*rounds, strict=True)))
            queue.finish()


def time_over_nothing(library):
    with weir.open("cuda", {"cuda.library": library}) as runtime:
        device, blocks = runtime.device(0), 10_240
        stream, cache, swap = device.acquire(), device.allocate(64 * blocks), device.allocate_pinned(64 * blocks)
        offsets, shuffled = numpy.arange(blocks) * 64, numpy.random.default_rng(1).permutation(blocks) * 64
        print("over the driver that does nothing")
        for name, call, limit in (
            ("submit", lambda: stream.submit(lambda native: None), None),
            ("copy", lambda: stream.copy(cache, swap), None),
            ("copy_batch of 10,240 blocks", lambda: stream.copy_batch(cache, offsets, swap, shuffled, 64), 2000),
        ):
            show(name, statistics.median(per_call(call, stream.synchronize) for _ in range(5)), limit=limit)


async def compare_wake_ups():
    """From the end of the work until the task runs again. The executor's thread waits in the driver."""
    context = pyopencl.Context(pyopencl.get_platforms()[0].get_devices()[:1])
    queue, loop = pyopencl.CommandQueue(context), asyncio.get_running_loop()

    async def lateness(wait):
        gate, opened = pyopencl.UserEvent(context), []
        pyopencl.enqueue_marker(queue, wait_for=[gate])
        opener = threading.Timer(0.002, lambda: (opened.append(time.perf_counter()), gate.set_status(0)))
        waiting = asyncio.ensure_future(wait())
        opener.start()
        await waiting
        late = time.perf_counter() - opened[0]
        opener.join()
        return late * 1e6

    with weir.open("opencl", {"opencl.device_type": "all"}) as runtime, runtime.device(0).join(queue) as joined:
        waits = joined.synchronize_async, lambda: loop.run_in_executor(None, queue.finish)
        rounds = [[await lateness(wait) for wait in waits] for _ in range(301)]
    show("await, beside run_in_executor", *map(statistics.median, zip(*rounds, strict=True)), limit=1)


compare_calls()
asyncio.run(compare_wake_ups())
time_over_nothing(sys.argv[1])
