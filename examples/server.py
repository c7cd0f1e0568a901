"""A small asyncio server on the simulator. One kernel hangs, one faults, one client leaves, and the rest are served."""

import asyncio
import collections
import logging

import weir

BLOCK, BLOCKS_PER_REQUEST, REQUESTS = 256, 4, 24
HANGS, FAULTS, LEAVES = 3, 7, 11


def attend(cache: weir.Buffer, request: int) -> None:
    """The kernel, which adds one to each byte."""
    if request == FAULTS:
        raise IndexError("an illegal address")
    view = weir.sim.view(cache)
    view[:] = bytes(byte + 1 for byte in view)


class Server:
    def __init__(self, device: weir.Device) -> None:
        self.device = device
        self.swap = device.allocate_pinned(REQUESTS * BLOCKS_PER_REQUEST * BLOCK)
        self.swap[:] = bytes(len(self.swap))
        self.launched = [asyncio.Event() for _ in range(REQUESTS)]

    def enqueue(self, stream: weir.Stream, request: int) -> None:
        """A request's blocks lie scattered over the swap space."""
        cache = self.device.allocate(BLOCKS_PER_REQUEST * BLOCK)
        on_device = range(0, cache.size, BLOCK)
        on_host = range(request * BLOCK, len(self.swap), REQUESTS * BLOCK)
        stream.copy_batch(cache, on_device, self.swap, on_host, BLOCK)
        if request in (HANGS, LEAVES):
            weir.sim.gate(stream)
        stream.submit(lambda native: weir.sim.launch(native, attend, cache, request), name="attention", writes=cache)
        stream.copy_batch(self.swap, on_host, cache, on_device, BLOCK)
        self.launched[request].set()

    async def handle(self, request: int, deadline: float) -> str:
        with await self.device.acquire_async(f"request {request}", timeout=60) as stream:
            try:
                self.enqueue(stream, request)
                await stream.synchronize_async(deadline)
            except weir.FaultError:
                return "faulted"  # the pool replaces the stream
            except weir.TimeoutError:
                await stream.recover_async(0, force=True)
                return "timed out"
            except asyncio.CancelledError:
                stream.abort()
                return "cancelled"
        return "served" if self.swap[request * BLOCK] == 1 else "wrong"


async def main() -> None:
    with weir.open("sim", {"check": "races"}, pool_streams=4) as runtime:
        server = Server(runtime.device(0))
        tasks = [asyncio.create_task(server.handle(i, 0.2 if i == HANGS else 60)) for i in range(REQUESTS)]
        await server.launched[LEAVES].wait()
        tasks[LEAVES].cancel()
        outcomes = collections.Counter(await asyncio.gather(*tasks))
        print(", ".join(f"{count} {outcome}" for outcome, count in sorted(outcomes.items())))
        print(f"{runtime.race_count} races, {server.device.pool_info().held} streams held")


logging.getLogger("weir").setLevel(logging.CRITICAL)  # the trouble here is planned
asyncio.run(main())
