"""As much of an array library as the tests need, on the CUDA runtime that ncclx uses."""

import contextlib
import ctypes
import functools
import os
from ctypes import byref, c_int32, c_size_t, c_void_p
from pathlib import Path

import meshcomms
import numpy as np

STAND_IN = os.environ.get("MESHCOMMS_CUDA_LIBRARY", "")  # as under scripts/test --gpu --stand-in
IS_REAL = os.environ.get("MC_TEST_GPU") == "1" and "libstandin" not in STAND_IN
if "libstandin" not in STAND_IN:
    STAND_IN = str(
        Path(meshcomms.get_library_dir()).resolve().parent / "tests/libstandin_newest.so"
    )
if not IS_REAL:
    os.environ["MESHCOMMS_NCCL_LIBRARY"] = os.environ["MESHCOMMS_CUDA_LIBRARY"] = STAND_IN

ANY_DIRECTION, NON_BLOCKING, NO_TIMING = 4, 1, 2
LIBC = ctypes.CDLL(None)
capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@functools.cache
def library(name):
    meshcomms.ncclx.info()
    with open("/proc/self/maps") as maps:
        loaded = [line.split()[-1] for line in maps if f"/{name}.so" in line]
    return ctypes.CDLL(loaded[0] if IS_REAL else STAND_IN)


def cuda(name, *arguments):
    """Integers are passed as words."""
    words = [c_size_t(each) if isinstance(each, int) else each for each in arguments]
    error = getattr(library("libcudart"), "cuda" + name)(*words)
    assert error == 0, f"cuda{name} gave {error}"


def made_by(name, *arguments):
    cuda(name, byref(handle := c_void_p()), *arguments)
    return handle.value


def nccl(name, *arguments):
    assert getattr(library("libnccl"), "nccl" + name)(*arguments) == 0


def new_nccl_comm():
    """Of one rank, on the current device."""

    class UniqueId(ctypes.Structure):
        _fields_ = [("bytes", ctypes.c_char * 128)]

    unique_id = UniqueId.from_buffer_copy(meshcomms.ncclx.get_unique_id())
    nccl("CommInitRankConfig", byref(handle := c_void_p()), 1, unique_id, 0, None)
    return handle


def new_stream():
    return made_by("StreamCreateWithFlags", NON_BLOCKING)


@contextlib.contextmanager
def held_back(stream):
    """Nothing that is put on the stream in this block runs before its end."""
    semaphore = ctypes.create_string_buffer(64)
    LIBC.sem_init(semaphore, 0, 0)
    _semaphores.append(semaphore)
    cuda("LaunchHostFunc", stream, LIBC.sem_wait, semaphore)
    try:
        yield
    finally:
        LIBC.sem_post(semaphore)


_semaphores = []  # a stream may look at one long after its block


def capsule_at(address, device, like):
    """A DLPack capsule with the layout of a NumPy array, which it keeps, for other memory."""
    capsule = like.__dlpack__()
    tensor = capsule_pointer(capsule, b"dltensor")
    c_void_p.from_address(tensor).value = address
    (c_int32 * 2).from_address(tensor + 8)[:] = 2, device  # CUDA
    return capsule


def address_of(array):
    capsule = array.__dlpack__()
    return c_void_p.from_address(capsule_pointer(capsule, b"dltensor")).value


def fetch(array, dtype=None):
    """Any contiguous array on the current device as it is now, whatever streams still hold."""
    values = np.empty(array.shape, dtype or array.dtype)
    if values.size:
        stream = new_stream()
        cuda(
            "MemcpyAsync",
            values.ctypes.data,
            address_of(array),
            values.nbytes,
            ANY_DIRECTION,
            stream,
        )
        cuda("StreamSynchronize", stream)
        cuda("StreamDestroy", stream)
    return values


class OnDevice:
    """A copy of an array on the current device, which lends itself by the rules of DLPack."""

    def __init__(self, values, dtype=None):
        self._like = np.array(values, dtype, order="C")
        self.shape, self.dtype, self.stream = self._like.shape, self._like.dtype, None
        cuda("GetDevice", byref(device := c_int32()))
        self.device = device.value
        self.address = made_by("Malloc", max(1, self._like.nbytes))
        cuda("Memcpy", self.address, self._like.ctypes.data, self._like.nbytes, ANY_DIRECTION)
        cuda("StreamSynchronize", 0)

    def copy_on(self, stream, source):
        """Plays a kernel of the array's library."""
        self.stream = stream
        cuda("MemcpyAsync", self.address, source.address, self._like.nbytes, ANY_DIRECTION, stream)

    def __dlpack_device__(self):
        return 2, self.device

    def __dlpack__(self, *, stream=None):
        assert stream != 0
        if self.stream is not None and stream not in (None, self.stream):
            event = made_by("EventCreateWithFlags", NO_TIMING)
            cuda("EventRecord", event, self.stream)
            cuda("StreamWaitEvent", 0 if stream == 1 else stream, event, 0)
            cuda("EventDestroy", event)
        return capsule_at(self.address, self.device, self._like.view())
