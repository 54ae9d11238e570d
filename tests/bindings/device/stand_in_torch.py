"""CUDA tensors on the stand-in: streams, events, an allocator, and no kernel but copies."""

import collections
import contextlib
import ctypes
import subprocess
import warnings
import weakref
from pathlib import Path

import numpy as np
import torch
from devices import ANY_DIRECTION, capsule_at, cuda, library, made_by
from meshcomms import ncclx
from meshcomms.torch import _build

_spare = collections.defaultdict(list)  # addresses, by stream and size
_recorded = set()
_installed = []
count_urgent_streams = None  # once installed


class _Allocator:
    def __init__(self, allocate, release):
        size, number, address = ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p
        self.allocate = ctypes.CFUNCTYPE(address, size, number, address)(allocate)
        self.release = ctypes.CFUNCTYPE(None, address, size, number, address)(release)


class _MemPool:
    """Each tensor has a segment of its own, which goes with the pool."""

    in_use = None

    def __init__(self, allocator=None):
        self.id, self._allocator, self._segments = (0, id(self)), allocator, {}

    def __del__(self):
        for address, size in self._segments.items() if self._allocator else ():
            self._allocator.release(address, size, 0, None)

    def new_segment(self, size, device):
        size = -(-max(1, size) // 4096) * 4096
        own = self._allocator
        address = own.allocate(size, device, None) if own else made_by("Malloc", size)
        self._segments[address] = size
        return address

    def snapshot(self):
        # Addresses need not be in the same order on every rank.
        ordered = sorted(self._segments.items(), reverse=bool(torch.distributed.get_rank()))
        return [{"address": address, "total_size": size} for address, size in ordered]


@contextlib.contextmanager
def _use_mem_pool(pool, device=None):
    _MemPool.in_use = pool
    try:
        yield
    finally:
        _MemPool.in_use = None


def compile_guard(folder):
    source, output = Path(__file__).with_name("stand_in_guard.cpp"), folder / "guard.so"
    flags = [*_build.compile_flags(), "-O0", "-fvisibility=default", *_build.link_flags()]
    subprocess.run([*_build.find_compiler(), source, "-o", output, *flags], check=True)
    return ctypes.CDLL(output)


def install(guard):
    """For good, so only in a rank's process."""
    guard.install(ctypes.c_void_p(library("libcudart")._handle))
    global count_urgent_streams
    count_urgent_streams = guard.count_urgent_streams
    torch.cuda._initialized = True
    torch.cuda.device_count = torch.accelerator.device_count = lambda: ncclx.info().devices
    torch.cuda.get_device_capability = lambda device: (9, 0)
    torch.cuda.is_current_stream_capturing = lambda: False
    torch.cuda.MemPool, torch.cuda.use_mem_pool = _MemPool, _use_mem_pool
    torch._C._cuda_customAllocator = _Allocator

    def release(spare, address):
        # Like torch's own, it goes to the next tensor of its stream, with no wait.
        if address not in _recorded and not guard.is_used_elsewhere(ctypes.c_void_p(address)):
            spare.append(address)

    def empty_strided(size, stride, dtype=None, **_):
        dtype, stream = dtype or torch.float32, torch.accelerator.current_stream()
        nbytes = torch.empty_strided(size, stride, dtype=dtype).untyped_storage().nbytes()
        spare, like = _spare[stream.stream_id, nbytes], np.empty(nbytes, np.uint8)
        if _MemPool.in_use:
            address = _MemPool.in_use.new_segment(nbytes, stream.device_index)
        else:
            address = spare.pop() if spare else made_by("Malloc", max(1, nbytes))
            weakref.finalize(like, release, spare, address)
        raw = torch.from_dlpack(capsule_at(address, stream.device_index, like))
        return raw.view(dtype).as_strided(size, stride) if nbytes else raw.view(dtype).view(size)

    def empty(size, dtype=None, **_):
        return empty_strided(size, torch.empty(size).stride(), dtype)

    kernels = torch.library.Library("aten", "IMPL")
    _installed.append(kernels)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that kernels are replaced
        kernels.impl("empty.memory_format", empty, "CUDA")
        kernels.impl("empty_strided", empty_strided, "CUDA")
        kernels.impl("copy_", _copy, "CUDA")
        kernels.impl(
            "record_stream",
            lambda self, _: _recorded.add(self.untyped_storage().data_ptr()),
            "CUDA",
        )


def _addresses(tensor):
    steps = np.indices(tensor.shape).reshape(tensor.dim(), -1).T @ tensor.stride()
    return (tensor.data_ptr() + steps * tensor.itemsize).tolist()


def _copy(target, source, non_blocking=False):
    assert (target.shape, target.dtype) == (source.shape, source.dtype)
    stream = torch.accelerator.current_stream().native_handle
    for to, start in zip(_addresses(target), _addresses(source), strict=True):
        cuda("MemcpyAsync", to, start, target.itemsize, ANY_DIRECTION, stream)
    if target.is_cpu or source.is_cpu:
        cuda("StreamSynchronize", stream)
    return target
