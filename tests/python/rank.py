"""rank.py DIRECTORY TROUBLE CULPRIT [BACKEND FAKE] is a rank that hangs in its third step.

A second runtime is its framework.
"""

import ctypes
import os
import signal
import sys
import threading

import weir

directory, trouble, culprit, *fake = sys.argv[1:]
trouble = trouble if culprit == os.environ["RANK"] else None
backend = (fake[0], {f"{fake[0]}.library": fake[1]}) if fake else ("sim",)
framework = weir.open(*backend).device(0).acquire()
runtime = weir.open(*backend)
compute = runtime.device(0).join(framework, name="compute", watch=True)
monitor = runtime.monitor(directory=directory, stall_timeout=0.4, step_timeout=60)


def launch_hanging_kernel():
    if not fake:
        weir.sim.gate(framework)
        return
    controls = (ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t) * 2).in_dll(
        ctypes.CDLL(fake[1]), "fake_controls"
    )
    framework.submit(lambda native: controls[1](native, 0))  # its `gate`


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
        launch_hanging_kernel()
    if trouble in ("fault", "device_lost") and batch == 3:
        weir.sim.fault(compute, weir.StreamFaultError if trouble == "fault" else weir.DeviceLostError)
        threading.Event().wait()
    compute.mark("allreduce")
    if batch == 3:
        launch_hanging_kernel()  # a collective that lacks a rank
    framework.synchronize()  # kernel
