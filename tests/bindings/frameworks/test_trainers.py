"""The examples for Ray Train and DeepSpeed, and verl's engine, in environments in build/."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support import IS_FULL

TOP = Path(__file__).parents[3]
sys.path.append(str(TOP / "tests/bindings/examples"))

from test_recipes import EXAMPLES, losses_of_one_process  # noqa: E402

pytestmark = pytest.mark.skipif(not IS_FULL, reason="it installs frameworks: set MC_TEST_FULL=1")

# Ray listens on every address, so each job has a network of its own, with only loopback.
ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-ec", 'ip link set lo up; exec "$@"', "-"]


def environment_with(name, *packages):
    import torch

    if subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("cannot make network namespaces here")
    folder = TOP / "build" / name
    if not folder.exists():  # with this Python, which the package was built for
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    install = ["bash", "-c", 'source scripts/common.sh && pip_install "$@"', "scripts/test", folder]
    same_torch = f"torch=={torch.__version__.partition('+')[0]}"
    subprocess.run([*install, *packages, same_torch], cwd=TOP, check=True)
    return folder / "bin"


@pytest.fixture(scope="module")
def programs():
    return environment_with("trainers", "deepspeed", "ray[train]")


def output_of(programs, *command):
    # Not pytest's folder, whose path is too long for Ray's sockets.
    with tempfile.TemporaryDirectory() as home:
        # Without this file Ray asks clouds' metadata servers, even with its usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        variables = {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback, with no search for a route
            "DS_ACCELERATOR": "cpu",
            "OMP_NUM_THREADS": "1",
            "PATH": f"{programs}:{os.environ['PATH']}:/usr/sbin:/sbin",
        }
        done = subprocess.run(
            [*ISOLATED, *command],
            cwd=EXAMPLES,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=800,
        )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def assert_losses(programs, *command):
    losses = re.findall(r"step \d+ on meshcomms: loss ([\d.]+)", output_of(programs, *command))
    assert list(map(float, losses)) == pytest.approx(losses_of_one_process(), abs=2e-6)


def test_ray_train_has_the_losses_of_one_process(programs):
    assert_losses(programs, "env", "RAY_DEDUP_LOGS=0", "python", "ray_train.py")


@pytest.mark.parametrize("stage", "23")
def test_deepspeed_has_the_losses_of_one_process(programs, stage):
    launcher = ["torchrun", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    assert_losses(programs, *launcher, "deepspeed_zero.py", stage)


def test_verl_updates_its_rollout_workers():
    job = Path(__file__).with_name("verl_job.py")
    settings = ["MESHCOMMS_TRANSPORT=tcp", "MESHCOMMS_DELTAS=on", "GLOO_SOCKET_IFNAME=lo"]
    programs = environment_with("verl", "verl[verl-core]")
    output = output_of(programs, "env", *settings, "python", job)
    assert "all updates are right" in output
