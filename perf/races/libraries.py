"""The peers that are no MPI, but are started by one: fetching them, and their build flags."""

import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .build import SOURCE
from .commands import RaceError, output_of, say

GLUE = SOURCE / "tests" / "perf" / "peers"


@dataclass(frozen=True)
class Library:
    folder: str
    packages: tuple[str, ...]
    """From PyPI, in this order and without their dependencies. The last gives the version."""
    collectives: tuple[str, ...]
    flags: Callable[[Path], list[str | Path]]
    """For the C++ compiler, from its prefix."""

    def _records(self, home: Path) -> list[Path]:
        name = self.packages[-1].replace("-", "_")
        return sorted((home / self.folder).glob(f"lib*/**/{name}-*.dist-info"))

    def version(self, home: Path) -> str:
        if records := self._records(home):
            return records[-1].stem.partition("-")[2]
        raise RaceError(f"{self.packages[-1]} is not in {home / self.folder}")

    def install(self, home: Path) -> None:
        if self._records(home):
            return
        command = [sys.executable, "-m", "pip", "install", "--no-deps", "--ignore-installed"]
        command += ["--prefix", str(home / self.folder)]
        for package in self.packages:
            say(shlex.join([*command, package]))
            output_of([*command, package])


def _only(prefix: Path, pattern: str) -> Path:
    if found := next(prefix.glob(pattern), None):
        return found
    raise RaceError(f"there is no {pattern} in {prefix}")


def _oneccl(prefix: Path) -> list[str | Path]:
    # It uses the runtime of Intel's compiler without naming it.
    needed = [_only(prefix, "lib/libccl.so.1"), _only(prefix, "lib/libintlc.so.5")]
    return [GLUE / "oneccl.cpp", f"-I{prefix / 'include'}", *needed, f"-Wl,-rpath,{prefix / 'lib'}"]


def _deepspeed(prefix: Path) -> list[str | Path]:
    if " avx512bw" not in Path("/proc/cpuinfo").read_text():
        raise RaceError("it needs AVX-512, which this processor lacks")
    source = _only(prefix, "**/csrc/cpu/comm/shm.cpp")
    # Without OpenMP, whose regions would only slow a rank that has one core.
    return [GLUE / "deepspeed.cpp", source, f"-I{GLUE / 'stand_in'}", f"-I{source.parent}", "-w"]


ALL_REDUCE = ("all_reduce", "all_reduce_in_place")
ONECCL = Library(
    "oneccl",
    # oneccl-cpu replaces the library for GPUs, but needs another from the same package.
    ("intel-cmplr-lib-rt", "oneccl", "oneccl-cpu-devel", "oneccl-cpu"),
    (
        *ALL_REDUCE,
        "all_reduce_async",
        "all_gather",
        "reduce_scatter",
        "all_to_all",
        "broadcast",
        "reduce",
    ),
    _oneccl,
)
DEEPSPEED = Library("deepspeed", ("deepspeed",), ALL_REDUCE, _deepspeed)
