"""Steering of the fake drivers, and the fills that make the ACL fake's operators misbehave."""

import ctypes
import itertools

FAULTS, IS_REFUSED, HANGS, LAUNCH_HANGS = -1, -2, -1000, -2000

_numbers = itertools.count(1)


class _Controls(ctypes.Structure):
    _fields_ = (
        ("launch", ctypes.c_void_p),
        ("gate", ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t)),
        ("open", ctypes.CFUNCTYPE(None, ctypes.c_size_t)),
    )


class Gate:
    """It is open at the end of `with`."""

    def __init__(self, library="libascendcl.so"):
        self._controls = _Controls.in_dll(ctypes.CDLL(library), "fake_controls")
        self._number = next(_numbers)

    def hold_native(self, native):
        assert self._controls.gate(native, self._number) == 0
        return self

    def hold_kernel(self, tensor):
        tensor.fill_(HANGS - self._number)
        return self

    def hold_launches(self, tensor):
        tensor.fill_(LAUNCH_HANGS - self._number)
        return self

    def open(self):
        self._controls.open(self._number)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.open()


def peek(tensor):
    """The first element, past every queue."""
    return ctypes.c_float.from_address(tensor.data_ptr()).value
