"""One rank under torchrun, whose data loader hangs on rank 2: gloo_rank.py DIRECTORY."""

import sys
import threading

import torch
import torch.distributed
import weir


def loader():
    yield from (torch.ones(4) for _ in range(3))
    if torch.distributed.get_rank() == 2:
        threading.Event().wait()
    yield torch.ones(4)


torch.distributed.init_process_group("gloo")
runtime = weir.open("sim")
compute = runtime.device(0).acquire("compute")
torch.distributed.barrier()
monitor = runtime.monitor(directory=sys.argv[1], stall_timeout=2, step_timeout=4, exit_after=1)
for batch in loader():
    monitor.step()
    compute.mark("allreduce")
    torch.distributed.all_reduce(batch)
