"""The fixtures of every folder here. All may import the helpers in python/ and torch/."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

sys.path += [str(Path(__file__).parent / name) for name in ("python", "torch")]

import hosts  # noqa: E402

LAUNCHERS = ("RANK", "WORLD_SIZE", "TORCHCOMM_", "JOB_COMPLETION_INDEX")
LAUNCHERS += ("OMPI_COMM_", "MV2_COMM_", "PMI_", "PMIX_", "PALS_", "FLUX_", "SLURM_")


@pytest.fixture(params=["shm", "tcp"])
def path(request, monkeypatch):
    """Runs a test within a host, and again as if each rank had a host of its own."""
    monkeypatch.setenv("MESHCOMMS_TRANSPORT", request.param)
    return request.param


@pytest.fixture
def on_two_hosts(tmp_path):
    """Starts a rank of a Python program on each host of a placement, and gives the processes."""
    with contextlib.ExitStack() as stack:
        try:
            both = stack.enter_context(hosts.two_hosts(tmp_path))
        except hosts.Refused as refusal:
            pytest.skip(f"cannot make network namespaces here: {refusal}")

        def start(placement, program):
            env = {name: value for name, value in os.environ.items() if "SOCKET_IFNAME" not in name}
            env |= {"MASTER_ADDR": "node1", "MASTER_PORT": "29500"}
            ranks = []
            for rank, host in enumerate(placement):
                place = {"RANK": str(rank), "WORLD_SIZE": str(len(placement))}
                command = [*both[host], sys.executable, "-c", program]
                process = subprocess.Popen(command, env=env | place, stdout=subprocess.PIPE)
                ranks.append(stack.enter_context(process))
                stack.callback(process.kill)
            return ranks

        yield start


@pytest.fixture(autouse=True)
def only_loopback_and_no_launcher(monkeypatch):
    monkeypatch.setenv("MESHCOMMS_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("MESHCOMMS_TIMEOUT", "60")
    for name in [name for name in os.environ if name.startswith(LAUNCHERS)]:
        monkeypatch.delenv(name)
