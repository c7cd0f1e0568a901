"""A training loop on torch_npu that reports its own hangs, and ends if one lasts."""

from collections.abc import Callable, Iterable

import torch
import torch_npu  # noqa: F401
import weir


def handler(finding: weir.Finding) -> None:
    print(finding.kind, "in step", finding.step, "after the mark", finding.passed_mark, flush=True)


def train(
    directory: str, loader: Iterable[object], backward: Callable[[object], None], allreduce: Callable[[], None]
) -> None:
    runtime = weir.open()
    device = runtime.device(torch.npu.current_device())
    compute = device.join(torch.npu.current_stream(), name="compute")
    monitor = runtime.monitor(directory=directory, stall_timeout=60, step_timeout=300, on_stall=handler, exit_after=120)
    for batch in loader:
        monitor.step()
        backward(batch)
        compute.mark("allreduce")  # optional: put one ahead of each collective
        allreduce()
