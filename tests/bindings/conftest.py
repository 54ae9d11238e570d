"""The fixtures of every folder here. All may import the helpers in python/ and torch/."""

import os
import sys
from pathlib import Path

import pytest

sys.path += [str(Path(__file__).parent / name) for name in ("python", "torch")]

LAUNCHERS = ("RANK", "WORLD_SIZE", "TORCHCOMM_", "JOB_COMPLETION_INDEX")
LAUNCHERS += ("OMPI_COMM_", "MV2_COMM_", "PMI_", "PMIX_", "PALS_", "FLUX_", "SLURM_")


@pytest.fixture(params=["shm", "tcp"])
def path(request, monkeypatch):
    """Runs a test within a host, and again as if each rank had a host of its own."""
    monkeypatch.setenv("MESHCOMMS_TRANSPORT", request.param)
    return request.param


@pytest.fixture(autouse=True)
def only_loopback_and_no_launcher(monkeypatch):
    monkeypatch.setenv("MESHCOMMS_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("MESHCOMMS_TIMEOUT", "60")
    for name in [name for name in os.environ if name.startswith(LAUNCHERS)]:
        monkeypatch.delenv(name)
