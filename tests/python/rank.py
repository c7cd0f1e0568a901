"""rank.py DIRECTORY TROUBLE CULPRIT is a rank that hangs in its third step. A second runtime is its framework."""

import ctypes
import os
import signal
import sys
import threading

import weir

directory, trouble, culprit = sys.argv[1:]
trouble = trouble if culprit == os.environ["RANK"] else None
framework = weir.open("sim").device(0).acquire()
runtime = weir.open("sim")
compute = runtime.device(0).join(framework, name="compute", watch=True)
monitor = runtime.monitor(directory=directory, stall_timeout=0.4, step_timeout=60)


def loader():
    yield from (1, 2)
    print(flush=True)
    input()  # so that all ranks begin the step together
    if trouble == "host":
        threading.Event().wait()  # host
    if trouble == "gil":
        ctypes.PyDLL(None).pause()  # gil
    if trouble in ("frozen", "dead"):
        os.kill(os.getpid(), signal.SIGSTOP if trouble == "frozen" else signal.SIGKILL)
    if trouble == "ended":
        raise SystemExit(1)
    yield 3


for batch in loader():
    monitor.step()
    compute.mark("forward")
    if trouble == "kernel" and batch == 3:
        weir.sim.gate(framework)
    if trouble in ("fault", "device_lost") and batch == 3:
        weir.sim.fault(compute, weir.StreamFaultError if trouble == "fault" else weir.DeviceLostError)
        threading.Event().wait()
    compute.mark("allreduce")
    if batch == 3:
        weir.sim.gate(framework)  # a collective that lacks a rank
    framework.synchronize()  # kernel
