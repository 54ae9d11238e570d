"""The recipes for recovery and tracing, under the launchers that the manual names."""

import json
import os
import re
import runpy
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import eventually

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[2] / "examples" / "pytorch"
TIMEOUT_SECONDS = 400
SHRINKS = [("ddp", 3, [0])]  # the wrapper, the ranks and the victims
IS_FULL = os.environ.get("MC_TEST_FULL") == "1"
if IS_FULL:
    SHRINKS += [("fsdp", 4, [0, 2])]

WITHOUT_RANK_0 = """
import os, meshcomms.torch, torch, torch.distributed as dist
dist.init_process_group("meshcomms")
rank = dist.get_rank()
try:
    dist.barrier()
    if rank == 0:
        os._exit(0)
    dist.barrier()
except meshcomms.PeerFailedError as error:
    dist.distributed_c10d.shrink_group(error.culprits)
dist.all_reduce(total := torch.tensor([rank]), group=dist.new_group())
with meshcomms.new_comm() as comm:
    comm.all_reduce(total)
print(total.item())
"""


def losses_of_one_process():
    torch, task = pytest.importorskip("torch"), runpy.run_path(str(EXAMPLES / "regression.py"))
    model, losses = task["make_model"](), []
    for inputs, targets in map(task["make_batch"], range(task["STEPS"])):
        loss = (model(inputs) - targets).square().mean()
        gradients = torch.autograd.grad(loss, list(model.parameters()))
        for parameter, gradient in zip(model.parameters(), gradients, strict=True):
            parameter.data -= task["LEARNING_RATE"] * gradient
        losses.append(loss.item())
    return losses


@pytest.mark.parametrize("wrapper, ranks, victims", SHRINKS)
def test_survivors_train_on_with_the_losses_of_one_process(wrapper, ranks, victims):
    want = losses_of_one_process()
    command = ["meshcomms-run", "-n", ranks, "--tolerate", len(victims), sys.executable]
    command += [EXAMPLES / "survivor.py", wrapper, *victims]
    # Bound, so that nobody else is given the port. Torch's server may share it, by SO_REUSEADDR.
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(reserved.getsockname()[1])}
        done = subprocess.run(
            list(map(str, command)),
            env=os.environ | place | {"OMP_NUM_THREADS": "1"},
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
        )
    assert done.returncode == 0, done.stderr
    steps = re.findall(r"^step (\d+) on (\d+) ranks: loss (.*)$", done.stdout, re.MULTILINE)
    assert {int(step) for step, _, _ in steps} == set(range(len(want)))
    assert (steps[0][1], steps[-1][1]) == (str(ranks), str(ranks - len(victims)))
    for step, _, loss in steps:
        assert float(loss) == pytest.approx(want[int(step)], abs=2e-6)


@pytest.mark.skipif(not IS_FULL, reason="it imports torch six times: set MC_TEST_FULL=1")
@pytest.mark.parametrize("placement", [(0, 0, 1), (0, 1, 1)])
def test_survivors_find_the_new_rank_0s_store_on_either_host(placement, on_two_hosts):
    ranks = on_two_hosts(placement, WITHOUT_RANK_0)
    outputs = [process.communicate(timeout=TIMEOUT_SECONDS)[0] for process in ranks]
    assert outputs == [b"", b"6\n", b"6\n"]


def test_torchruns_workers_dump_on_a_signal_and_all_restart_when_one_dies(tmp_path):
    pytest.importorskip("torch")
    dumps = tmp_path / "dumps"
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    command += ["--local-addr=127.0.0.1", "--nproc-per-node=2", "--max-restarts=1"]
    command += [HERE / "stuck.py", tmp_path]

    def pid_of(attempt, rank):
        eventually((tmp_path / f"try{attempt}-rank{rank}").exists)
        return int((tmp_path / f"try{attempt}-rank{rank}").read_text())

    with subprocess.Popen(command, env=os.environ | {"MESHCOMMS_TRACE_DIR": str(dumps)}) as agent:
        try:
            first = [pid_of(0, rank) for rank in range(2)]
            time.sleep(0.15)  # a call that has waited less is not stuck
            subprocess.run(["pkill", "-USR1", "-P", str(agent.pid)], check=True)
            eventually(lambda: len(list(dumps.glob("meshcomms-*.json"))) == 2)
            assert {json.loads(dump.read_text())["reason"] for dump in dumps.iterdir()} == {
                "signal"
            }
            verdict = subprocess.check_output(["meshcomms-trace", dumps], text=True)
            assert re.match(rf'Rank 1 of "\w+" \(.*pid {first[1]}\) was late for barrier', verdict)

            os.kill(first[1], signal.SIGKILL)
            assert agent.wait(TIMEOUT_SECONDS) == 0
            assert pid_of(1, 0) != first[0]
        finally:
            agent.terminate()  # and it ends its workers
