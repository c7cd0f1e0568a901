"""A torch_npu step that cannot hang in silence. It needs an Ascend card."""

import torch
import torch_npu  # noqa: F401
import weir

with weir.open() as runtime:
    compute = runtime.device(torch.npu.current_device()).join(torch.npu.current_stream(), name="compute")
    runtime.monitor(directory="run", stall_timeout=60)  # `weir status run` names the rank and the line of a hang
    result = torch.ones(4).npu() + 1
    compute.synchronize(timeout=30)  # raises TimeoutError or the device's fault; `await compute` works too
    print(result.cpu().tolist())
