"""Finding an installed MPI, fetching one, and compiling the timing program against it."""

import os
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .build import SOURCE, Build
from .commands import RaceError, output_of, say

BACKEND = SOURCE / "perf/race_rank/backend_mpi.c"


@dataclass(frozen=True)
class Flavour:
    folder: str
    packages: tuple[str, ...]
    """From conda-forge."""
    version_pattern: str
    """What `mpiexec --version` prints, with the version as its group."""
    version_program: str = ""
    """A program beside mpiexec to ask instead, if mpiexec is another MPI's."""


OPEN_MPI = Flavour("openmpi", ("openmpi", "ucx"), r"\((?:Open MPI|OpenRTE)\) (\S+)")
MPICH = Flavour("mpich", ("mpich",), r"HYDRA build details:\s+Version:\s+(\S+)")
MVAPICH = Flavour("mvapich", ("mvapich",), r"MVAPICH Version:\s+(\S+)", "mpichversion")
INTEL_MPI = Flavour("impi", ("impi_rt",), r"Intel\(R\) MPI Library.*Version (\S+)")


@dataclass(frozen=True)
class Installation:
    flavour: Flavour
    launcher: Path
    version: str

    @property
    def prefix(self) -> Path:
        return self.launcher.parent.parent


def default_home() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(cache, "meshcomms", "peers")


def find(flavour: Flavour, home: Path) -> Installation | None:
    """Looks in `home`, and then on PATH."""
    folders = [home / flavour.folder / "bin", *map(Path, os.get_exec_path())]
    # Debian installs MPIs side by side, each with a suffix.
    names = [f"mpiexec.{flavour.folder}", "mpiexec", "mpirun"]
    for launcher in (folder / name for folder in folders for name in names):
        command: list[str | Path] = [launcher, "--version"]
        if flavour.version_program:
            command = [launcher.with_name(flavour.version_program)]
        if os.access(launcher, os.X_OK) and os.access(command[0], os.X_OK):
            try:
                match = re.search(flavour.version_pattern, output_of(command))
            except RaceError as error:
                say(f"ignoring {launcher}: {error}")
                continue
            if match:
                return Installation(flavour, launcher, match[1])
    return None


def install_command(flavour: Flavour, home: Path, tool: str = "micromamba") -> list[str]:
    place = ["-p", str(home / flavour.folder)]
    channel = ["--override-channels", "-c", "conda-forge"]
    return [tool, "create", "-y", "-q", *place, *channel, *flavour.packages]


def install(flavour: Flavour, home: Path) -> None:
    if (home / flavour.folder / "bin" / "mpiexec").exists():
        return
    tool = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
    if not tool:
        raise RaceError("--install needs micromamba, mamba or conda on PATH")
    command = install_command(flavour, home, tool)
    say(shlex.join(command))
    if subprocess.run(command, check=False).returncode != 0:
        raise RaceError(f"{tool} could not install {' '.join(flavour.packages)}")


def _compiler_flags(mpi: Installation, home: Path) -> list[str]:
    wrapper = mpi.launcher.with_name("mpicc" + mpi.launcher.suffix)
    if wrapper.exists():
        # Only its flags: the compiler that a conda wrapper names is seldom installed.
        return shlex.split(output_of([wrapper, "-show"]))[1:]
    # Intel's runtime package has no header, but shares MPICH's ABI.
    mpich = find(MPICH, home) if mpi.flavour is INTEL_MPI else None
    if not mpich:
        remedy = "MPICH, for its header" if mpi.flavour is INTEL_MPI else "its development files"
        raise RaceError(f"there is no {wrapper}: install {remedy}")
    headers = [flag for flag in _compiler_flags(mpich, home) if flag.startswith("-I")]
    return [*headers, f"-L{mpi.prefix / 'lib'}", "-lmpi"]


def _build_flags(mpi: Installation, home: Path) -> list[str]:
    flags = _compiler_flags(mpi, home)
    return flags + [f"-Wl,-rpath,{flag[2:]}" for flag in flags if flag.startswith("-L")]


def compile_rank(mpi: Installation, home: Path, build: Build) -> Path:
    """Links the MPI backend with the very object code that times meshcomms."""
    program = build.races / f"race_rank_{mpi.flavour.folder}"
    flags = _build_flags(mpi, home)
    inputs = [BACKEND, build.races / "librace_loop.a"]
    compiler = build.cached("CMAKE_C_COMPILER") or "cc"
    output_of([compiler, "-std=c11", "-O2", "-fno-plt", "-o", program, *inputs, *flags])
    return program


def compile_over(
    mpi: Installation, home: Path, build: Build, name: str, library: list[str | Path]
) -> Path:
    """The same with a C++ library, given by its sources and flags, that takes over some calls."""
    program = build.races / f"race_rank_{name}"
    flags = _build_flags(mpi, home)
    compiler = build.cached("CMAKE_CXX_COMPILER") or "c++"
    command = [compiler, "-std=c++17", "-O2", "-fno-plt", "-DRACE_OVER_MPI", f"-I{BACKEND.parent}"]
    inputs: list[str | Path] = ["-xc", BACKEND, "-xnone", *library, build.races / "librace_loop.a"]
    newest = max(file.stat().st_mtime for file in inputs if isinstance(file, Path))
    if not program.exists() or program.stat().st_mtime < newest:  # it takes seconds
        output_of([*command, "-o", program, *inputs, *flags])
    return program
