"""These tests run on ncclx's stand-in for NCCL and CUDA, or with MC_TEST_GPU=1 on real GPUs."""

import os
import subprocess
import sys

import pytest

ON_GPU = os.environ.get("MC_TEST_GPU") == "1"
outcomes = set()


def pytest_runtest_logreport(report):
    if report.when == "call":
        outcomes.add(report.outcome)
    if ON_GPU and report.failed:  # now, since a later hang may use up the time
        print(f"\n{report.nodeid} failed:\n{report.longreprtext}", flush=True)


def pytest_sessionfinish(session, exitstatus):
    if ON_GPU and exitstatus == 0 and "passed" not in outcomes:
        session.exitstatus = 77


def pytest_sessionstart():
    if ON_GPU:
        # In another process, since CUDA does not survive the fork of a rank.
        ask = "import meshcomms; i = meshcomms.ncclx.info(); print(i.problem or '')"
        if problem := subprocess.check_output([sys.executable, "-c", ask], text=True).strip():
            pytest.exit(f"skipped: {problem}", 77)
