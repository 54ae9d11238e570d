"""The peers, each with the flags under which it is fastest on its path."""

import dataclasses
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from . import libraries, mpi
from .commands import RaceError
from .job import Call, Contestant, Job, Launch
from .mpi import Installation

Cores = tuple[int, ...]


def _mca(**parameters: str) -> list[str]:
    return [word for name, value in parameters.items() for word in ("--mca", name, value)]


def _open_mpi_launcher(found: Installation, ranks: int, cores: Cores) -> list[str]:
    command = [str(found.launcher), "-n", str(ranks), "--host", f"localhost:{ranks}"]
    if os.geteuid() == 0:
        command.append("--allow-run-as-root")
    if ranks > len(cores):
        command += ["--oversubscribe", *_mca(mpi_yield_when_idle="1")]
    # Each rank binds itself before MPI_Init; the launcher would count from the first core.
    return [*command, "--bind-to", "none"]


def _open_mpi(found: Installation, ranks: int, cores: Cores) -> Launch:
    base = _open_mpi_launcher(found, ranks, cores)
    shared_memory = "sm" if int(found.version.split(".")[0]) >= 5 else "vader"
    return Launch(base + _mca(pml="ob1", btl=f"self,{shared_memory}"))


def _open_mpi_tcp(found: Installation, ranks: int, cores: Cores) -> Launch:
    base = _open_mpi_launcher(found, ranks, cores)
    return Launch(base + _mca(pml="ob1", btl="self,tcp", btl_tcp_if_include="lo"))


def _ucc(found: Installation, ranks: int, cores: Cores) -> Launch:
    base = _open_mpi_launcher(found, ranks, cores)
    flags = _mca(pml="ucx", pml_ucx_tls="any", pml_ucx_devices="any", btl="self")
    flags += _mca(coll_ucc_enable="1", coll_ucc_priority="100")
    return Launch(base + flags, {"UCX_TLS": "sm,self"})


def _hydra(found: Installation, ranks: int) -> list[str]:
    loopback = ["-hosts", "127.0.0.1", "-localhost", "127.0.0.1"]
    return [str(found.launcher), *loopback, "-n", str(ranks)]


def _mpich(found: Installation, ranks: int, cores: Cores) -> Launch:
    bind = ["-bind-to", "user:" + ",".join(map(str, cores))] if ranks <= len(cores) else []
    return Launch(_hydra(found, ranks) + bind, {"UCX_TLS": "sm,self"})


def _intel_mpi(found: Installation, ranks: int, cores: Cores) -> Launch:
    env = {"I_MPI_ROOT": str(found.prefix), "I_MPI_FABRICS": "shm"}
    if ranks <= len(cores):
        env["I_MPI_PIN_PROCESSOR_LIST"] = ",".join(map(str, cores))
    else:
        env |= {"I_MPI_PIN": "off", "I_MPI_THREAD_YIELD": "1", "I_MPI_SPIN_COUNT": "1"}
    return Launch(_hydra(found, ranks), env)


def _oneccl(found: Installation, ranks: int, cores: Cores) -> Launch:
    launch = _intel_mpi(found, ranks, cores)
    # With one core for each rank, a worker thread would have to take turns with its caller.
    env = {"CCL_ATL_TRANSPORT": "mpi", "CCL_WORKER_OFFLOAD": "0", "CCL_ATL_SYNC_COLL": "1"}
    env |= {"CCL_KVS_MODE": "mpi", "CCL_KVS_IFACE": "lo", "CCL_LOG_LEVEL": "error"}
    return Launch(launch.command, launch.env | env)


def _require_ucc(contestant: Contestant, cores: Cores) -> None:
    """Open MPI falls back silently when UCC is missing, so a separate job logs its choices."""

    def verbose(ranks: int, cores: Cores) -> Launch:
        launch = contestant.launch(ranks, cores)
        return Launch(launch.command + _mca(coll_ucc_verbose="3"), launch.env)

    logged_as = {
        "all_reduce": "allreduce",
        "all_gather": "allgather",
        "reduce_scatter": "reduce scatter block",
        "all_to_all": "alltoall",
    }
    job = Job(dataclasses.replace(contestant, launch=verbose), 2, cores)
    try:
        for collective in logged_as:
            job.time(Call(collective, 1024), 1)
    finally:
        log = job.stop().replace("_", " ")
    for collective, name in logged_as.items():
        if f"running ucc {name}" not in log or f"running fallback {name}" in log:
            raise RaceError(f"this Open MPI does not hand {collective} to UCC")


@dataclass(frozen=True)
class Peer:
    name: str
    flavour: mpi.Flavour
    launch: Callable[[Installation, int, Cores], Launch]
    verify: Callable[[Contestant, Cores], None] | None = None
    library: libraries.Library | None = None
    """If the MPI only starts the job, the library that makes the calls."""
    yields: bool = True
    """Whether it gives up a core that it shares. If not, one long call takes it seconds there."""

    def launcher(self, found: Installation) -> Callable[[int, Cores], Launch]:
        return partial(self.launch, found)


PEERS = {
    "openmpi": Peer("Open MPI", mpi.OPEN_MPI, _open_mpi),
    "ucc": Peer("Open MPI with UCC", mpi.OPEN_MPI, _ucc, _require_ucc),
    "mpich": Peer("MPICH", mpi.MPICH, _mpich, yields=False),
    "mvapich": Peer("MVAPICH", mpi.MVAPICH, _mpich, yields=False),
    "impi": Peer("Intel MPI", mpi.INTEL_MPI, _intel_mpi),
    "oneccl": Peer("oneCCL", mpi.INTEL_MPI, _oneccl, library=libraries.ONECCL, yields=False),
    "deepspeed": Peer("DeepSpeed", mpi.MPICH, _mpich, library=libraries.DEEPSPEED, yields=False),
    "openmpi_tcp": Peer("Open MPI over TCP", mpi.OPEN_MPI, _open_mpi_tcp),
}
