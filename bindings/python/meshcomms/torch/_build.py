"""Compiles the backend against the installed torch, once, into a cache.

Torch has no stable C++ interface for backends, so no binary that we could ship would outlast an
upgrade.
"""

import contextlib
import fcntl
import functools
import hashlib
import importlib.util
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import torch

import meshcomms

OLDEST_TORCH = (2, 11)
MODULE = "_meshcomms_torch"
SOURCES = Path(__file__).parent / "csrc"
SHARED_SOURCES = Path(__file__).parent.parent / "csrc"  # which the extension includes too
TORCH = Path(torch.__file__).parent


class BuildError(ImportError):
    """The backend cannot be compiled here."""


def check_torch() -> None:
    version = tuple(int(number) for number in re.findall(r"\d+", torch.__version__)[:2])
    if version < OLDEST_TORCH:
        oldest = ".".join(map(str, OLDEST_TORCH))
        raise BuildError(f"meshcomms needs torch {oldest} or later, not {torch.__version__}")
    if not torch.distributed.is_available():
        raise BuildError(f"torch {torch.__version__} was built without torch.distributed")


def cache_folder() -> Path:
    if chosen := os.environ.get("TORCH_EXTENSIONS_DIR"):
        return Path(chosen).absolute() / "meshcomms"
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home).absolute() / "meshcomms" / "torch"


def compile_flags() -> list[str]:
    folders = [TORCH / "include", Path(sysconfig.get_path("include"))]
    # Conda installs torch's libraries and most of its headers under the environment's prefix.
    prefix = (TORCH / "lib/libtorch_cpu.so").resolve().parent.parent
    if prefix not in (TORCH.resolve(), Path("/usr")):
        folders.append(prefix / "include")
    return [
        "-std=c++20",
        "-O1",
        "-fPIC",
        "-fvisibility=hidden",
        "-pthread",
        "-DNDEBUG",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        f"-I{meshcomms.get_include()}",
        *(f"-isystem{folder}" for folder in folders),
    ]


def link_flags() -> list[str]:
    flags = ["-shared"]
    for folder in (meshcomms.get_library_dir(), TORCH / "lib"):
        flags += [f"-L{folder}", "-Xlinker", f"-rpath={folder}"]
    return [*flags, "-lmeshcomms", "-lc10", "-lshm", "-ltorch_cpu", "-ltorch_python"]


def module_path() -> Path:
    """Where the binary is cached. Its name changes with all that went into it but the compiler."""
    inputs = [
        torch.__version__,
        torch.version.git_version,
        # Local builds of torch may share both.
        [library.stat().st_size for library in sorted(TORCH.glob("lib/libtorch_*.so"))],
        sysconfig.get_config_var("SOABI"),
        platform.machine(),
        os.confstr("CS_GNU_LIBC_VERSION") if "CS_GNU_LIBC_VERSION" in os.confstr_names else None,
        compile_flags(),
        link_flags(),
    ]
    digest = hashlib.sha256(repr(inputs).encode())
    names = ("comms.h", "extend.h", "trace.h")
    headers = [Path(meshcomms.get_include(), "meshcomms", name) for name in names]
    for source in [*headers, *sorted(SHARED_SOURCES.glob("*.hpp")), *sorted(SOURCES.glob("*.?pp"))]:
        digest.update(source.read_bytes())
    release = re.sub(r"[^\w.]", "_", torch.__version__)
    return cache_folder() / f"torch-{release}-{digest.hexdigest()[:20]}.so"


def report(message: str) -> None:
    if sys.stderr:
        print(f"meshcomms: {message}", file=sys.stderr, flush=True)


def find_compiler() -> list[str]:
    try:
        chosen = shlex.split(os.environ.get("CXX", ""))
    except ValueError as error:
        raise BuildError(f"CXX is not a command: {error}") from None
    if chosen:
        if not shutil.which(chosen[0]):
            raise BuildError(f"CXX names the compiler {chosen[0]!r}, which cannot be found")
        return chosen
    for name in ("c++", "g++", "clang++"):
        if shutil.which(name):
            return [name]
    raise BuildError(
        "the PyTorch backend of meshcomms is compiled on first use, but there is no C++ compiler: "
        "install g++ (11 or later), or name one in CXX"
    )


def check_python_headers() -> None:
    folder = Path(sysconfig.get_path("include"))
    if not (folder / "Python.h").is_file():
        raise BuildError(
            f"the PyTorch backend of meshcomms is compiled on first use, but {folder} has no "
            "Python.h: install Python's headers (python3-dev or python3-devel)"
        )


@contextlib.contextmanager
def build_lock(target: Path) -> Iterator[None]:
    """The lock ends with this process however that ends, and the compiler does not inherit it."""
    with open(target.with_suffix(".lock"), "a") as lock:
        try:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                report("waiting for another process to compile the PyTorch backend")
                fcntl.flock(lock, fcntl.LOCK_EX)
        except OSError:
            pass  # A file system without locks: each process compiles for itself.
        else:
            for leftover in target.parent.glob(f"{target.stem}.building-*"):
                shutil.rmtree(leftover, ignore_errors=True)
        yield


def run_compiler(compiler: list[str], output: Path) -> None:
    source = SOURCES / "module.cpp"
    command = [*compiler, *compile_flags(), str(source), "-o", str(output), *link_flags()]
    try:
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise BuildError(f"cannot run the compiler {compiler[0]!r}: {error.strerror}") from None
    if result.returncode != 0 or not output.is_file():
        raise BuildError(
            f"cannot compile the PyTorch backend of meshcomms for torch {torch.__version__}. It "
            f"needs C++20 and over 1 GiB of memory; CXX chooses the compiler.\n"
            f"{shlex.join(command)}\nended with status {result.returncode}:\n{result.stdout[:4000]}"
        )


def compile_into(target: Path, compiler: list[str]) -> None:
    report(
        f"compiling the PyTorch backend for torch {torch.__version__}, once (about half a minute)"
    )
    start = time.monotonic()
    with tempfile.TemporaryDirectory(
        prefix=f"{target.stem}.building-", dir=target.parent
    ) as folder:
        output = Path(folder) / target.name
        run_compiler(compiler, output)
        with open(output, "rb") as written:
            os.fsync(written.fileno())
        output.replace(target)
    report(f"compiled {target} in {time.monotonic() - start:.0f} s")


def build() -> Path:
    """Returns the binary's path, after compiling it if the cache lacks it."""
    target = module_path()
    if os.path.isfile(target):
        return target
    compiler = find_compiler()
    check_python_headers()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with build_lock(target):
            if not target.is_file():
                compile_into(target, compiler)
    except OSError as error:
        raise BuildError(
            f"cannot write the PyTorch backend of meshcomms into {target.parent} "
            f"({error.strerror}): set TORCH_EXTENSIONS_DIR to a folder that you may write to"
        ) from None
    return target


@functools.cache
def load() -> ModuleType:
    path = build()
    spec = importlib.util.spec_from_file_location(MODULE, path)
    assert spec and spec.loader
    try:
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except ImportError as error:
        raise BuildError(
            f"cannot load {path} ({error}); delete it to have it compiled anew"
        ) from None
    return module
