"""Puts a watchdog and a timeout on a framework's stream. A second runtime plays the framework, and hangs."""

import asyncio
import queue

import weir


async def serve(joined: weir.Stream) -> None:
    await joined  # the loop runs other tasks meanwhile
    print("the step is done")


def run(framework_stream: weir.Stream) -> None:
    findings: queue.Queue[weir.Finding] = queue.Queue()

    with weir.open("sim") as runtime:
        joined = runtime.device(0).join(framework_stream, name="compute", watch=True)
        runtime.monitor(stall_timeout=0.1, on_stall=findings.put)  # seconds; take a minute or more in a real job

        with weir.sim.gate(framework_stream):  # a kernel that hangs until this block ends
            findings.get()
            try:
                joined.synchronize(timeout=0.1)
            except TimeoutError as error:
                print(error)

        asyncio.run(serve(joined))


with weir.open("sim") as framework:
    run(framework.device(0).acquire())
