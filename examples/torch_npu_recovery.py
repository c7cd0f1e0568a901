"""A torch_npu job that goes on after a kernel has faulted or hung. It needs an Ascend card."""

import time
from collections.abc import Callable
from typing import Any

import torch
import torch_npu
import weir

Tensor = Any


def recover(device: weir.Device, joined: weir.Stream) -> None:
    device.stop()
    torch_npu.npu.stop_device(device.index)
    time.sleep(0.1)  # if torch's launch thread sees the stop only after the restart, it never launches again
    torch_npu.npu.restart_device(device.index)
    device.recover(whole_device=True, events=True)
    joined.recover(events=True)


def train(step: Callable[[Tensor], Tensor], steps: int, timeout: float) -> Tensor:
    with weir.open("acl") as runtime:
        device = runtime.device(torch.npu.current_device())
        joined = device.join(torch.npu.current_stream(), "train")
        checkpoint, done = torch.zeros(4), 0
        while done < steps:
            try:
                state = step(checkpoint.npu())
                joined.synchronize(timeout)
            except (weir.FaultError, weir.TimeoutError) as error:
                print(f"step {done}: {error}")
                recover(device, joined)
                continue
            checkpoint, done = state.cpu(), done + 1
        return checkpoint


if __name__ == "__main__":
    print(train(lambda state: state + 1, steps=5, timeout=60.0))
