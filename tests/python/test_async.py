"""Waits beside an event loop. A gate that the loop itself opens shows that the loop runs."""

import asyncio
import gc
import logging
import os
import threading

import pytest
import weir

LONG = 30


def test_await_leaves_the_loop_running_and_can_be_cancelled(device):
    async def main():
        stream = device.acquire()
        with weir.sim.gate(stream):
            waits = asyncio.gather(stream, stream.record_event(), device.synchronize_async())
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(stream, 0.02)
            assert not waits.done()
        await waits
        weir.sim.fault(stream, vendor_code=77)
        with pytest.raises(weir.StreamFaultError) as caught:
            await stream
        assert caught.value.vendor_code == 77
        await stream.recover_async()

    for _ in range(2):
        asyncio.run(main())


@pytest.mark.parametrize("timeout", [0, 0.01])
def test_a_timed_wait_raises_weirs_error(device, timeout):
    async def main():
        stream = device.acquire("kv")
        with weir.sim.gate(stream):
            for waited in (stream, stream.record_event(), device):
                with pytest.raises(weir.TimeoutError, match="not done yet"):
                    await waited.synchronize_async(timeout)
        await stream.synchronize_async(LONG)
        await stream.synchronize_async(0)

    asyncio.run(main())


def test_tasks_get_streams_in_order_and_a_cancelled_one_takes_none():
    async def use(device, served, number):
        with await device.acquire_async(timeout=None):
            served.append(number)

    async def main(device):
        served = []
        with await device.acquire_async("first"):
            tasks = [asyncio.create_task(use(device, served, number)) for number in range(50)]
            with pytest.raises(weir.ExhaustedError, match='"first"'):
                await device.acquire_async(timeout=0.05)
            assert sum(thread.name == "weir-wait" for thread in threading.enumerate()) < 10
            for task in tasks[::2]:
                task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        assert served == list(range(1, 50, 2))
        await device.acquire_async(timeout=LONG)

    with weir.open("sim", pool_streams=1) as runtime:
        asyncio.run(main(runtime.device(0)))


def test_a_recovery_leaves_the_loop_running(device):
    async def main():
        stream = device.acquire()
        for recovered in (stream, device):
            asyncio.get_running_loop().call_later(0.01, weir.sim.gate(stream).open)
            await recovered.recover_async(LONG)
        weir.sim.gate(stream)
        await stream.recover_async(0, force=True)
        await stream

    asyncio.run(main())


def test_a_close_ends_an_await_and_leaves_the_loop_nothing():
    async def serve():
        runtime = weir.open("sim")
        stream = runtime.device(0).acquire()
        weir.sim.gate(stream)
        wait = asyncio.ensure_future(stream)
        await asyncio.sleep(0)
        with pytest.raises(TimeoutError):
            runtime.close(0)
        with pytest.raises(weir.AbortedError):
            await wait

    async def main():
        before = len(os.listdir("/proc/self/fd"))
        for _ in range(20):
            await serve()
        gc.collect()
        assert len(os.listdir("/proc/self/fd")) < before + 10

    asyncio.run(main())


def test_a_log_handler_that_blocks_or_exits_holds_up_nothing_else(device):
    entered, may_leave, heard = threading.Event(), threading.Event(), threading.Semaphore(0)

    def handle(record):
        entered.set()
        may_leave.wait()
        heard.release()
        raise SystemExit

    async def main(stream):
        for _ in range(2):
            weir.sim.fault(stream)
            with pytest.raises(weir.StreamFaultError):
                await stream
            assert entered.wait(LONG)
            await stream.recover_async()

    logging.getLogger("weir").addFilter(handle)
    try:
        asyncio.run(main(device.acquire()))
        device.runtime.close()
    finally:
        may_leave.set()
        assert heard.acquire(timeout=LONG) and heard.acquire(timeout=LONG)
        logging.getLogger("weir").removeFilter(handle)
