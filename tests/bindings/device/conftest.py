"""These tests run on ncclx's stand-in for NCCL and CUDA, or with MC_TEST_GPU=1 on real GPUs."""

import os
import subprocess
import sys

import pytest


def pytest_sessionstart():
    if os.environ.get("MC_TEST_GPU") == "1":
        # In another process, since CUDA does not survive the fork of a rank.
        ask = "import meshcomms; i = meshcomms.ncclx.info(); print(i.problem or '')"
        if problem := subprocess.check_output([sys.executable, "-c", ask], text=True).strip():
            pytest.exit(f"skipped: {problem}", 77)
