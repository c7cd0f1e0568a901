"""Importing this gives PyTorch a device named "weir", and makes this module `torch.weir`."""

import os
import sys
from pathlib import Path

import torch

_importing_process = os.getpid()


def recover(device: torch.device | str | int | None = None, timeout: float = 60.0) -> None:
    """Mend a device after a fault. Its streams, events and tensors stay; the work that was lost must be redone."""
    index = torch.device(device).index if isinstance(device, torch.device | str) else device
    torch.ops.weir.recover(-1 if index is None else index, timeout)


# PyTorch looks the rest up by name.


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return True


def device_count() -> int:
    return int(torch.ops.weir.device_count())


def current_device() -> int:
    return torch.accelerator.current_device_index()


def manual_seed_all(seed: int) -> None:
    """Do nothing: random numbers come from the CPU's generator."""


def _is_in_bad_fork() -> bool:
    return os.getpid() != _importing_process


torch.ops.load_library(str(Path(__file__).with_name("libweir_torch.so")))  # type: ignore[no-untyped-call]
torch.ops.weir.start()
torch.utils.backend_registration.rename_privateuse1_backend("weir")
torch._register_device_module("weir", sys.modules[__name__])
