"""The examples and the package under real torchrun, whose own store holds MASTER_PORT."""

import contextlib
import functools
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import hosts
import pytest

torch = pytest.importorskip("torch")

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[2] / "examples" / "pytorch"
TRAINERS = ["ddp", "dtensor", "lightning_trainer"]
TASK = runpy.run_path(str(EXAMPLES / "regression.py"))
TIMEOUT_SECONDS = 400
SHAPES = {"one_host": (1, 2), "two_hosts": (2, 1)}  # hosts, and ranks on each
IS_FULL = os.environ.get("MC_TEST_FULL") == "1"
if IS_FULL:
    SHAPES |= {"one_host_of_three": (1, 3), "two_hosts_of_two": (2, 2)}
ON_TWO_HOSTS = [name for name, (host_count, _) in SHAPES.items() if host_count == 2]


@dataclass
class Job:
    folder: Path
    ranks: int
    codes: list[int]

    def log(self):
        return "".join(file.read_text() for file in sorted(self.folder.glob("*.log")))

    def records(self, program):
        """Each rank's. A job that failed later still has those of its earlier programs."""
        files = [self.folder / f"{program}.{rank}.json" for rank in range(self.ranks)]
        assert all(file.exists() for file in files), f"{program} did not end:\n{self.log()}"
        return [json.loads(file.read_text()) for file in files]


def c_example():
    launcher = shutil.which("meshcomms-run")
    assert launcher, "the build folder's bin/ is not on PATH"
    return Path(launcher).parents[1] / "examples" / "all_reduce"


def trainers_in(shape):
    """Importing Lightning takes longer than all the rest, and it does the same on one host."""
    return TRAINERS if IS_FULL or shape in ON_TWO_HOSTS else TRAINERS[:-1]


def run_agents(folder, trainers, launches):
    """Starts a torchrun for each pair of a host and its options, and returns their exit codes."""
    programs = [c_example(), HERE / "new_comm.py", *(EXAMPLES / f"{n}.py" for n in trainers)]
    # No setting helps meshcomms, and Gloo cannot start, so that it cannot stand in unnoticed.
    env = {name: value for name, value in os.environ.items() if "SOCKET_IFNAME" not in name}
    env |= {"GLOO_SOCKET_IFNAME": "absent", "MESHCOMMS_TIMEOUT": str(TIMEOUT_SECONDS // 2)}
    with contextlib.ExitStack() as stack:
        agents = []
        for number, (host, options) in enumerate(launches):
            log = stack.enter_context((folder / f"{number}.log").open("w"))
            command = [*host, sys.executable, "-m", "torch.distributed.run", *options]
            command += [HERE / "worker.py", folder, *programs]
            agent = subprocess.Popen(command, env=env, cwd=folder, stdout=log, stderr=log)
            agents.append(stack.enter_context(agent))
            stack.callback(agent.terminate)  # and it ends its ranks
        return [agent.wait(TIMEOUT_SECONDS) for agent in agents]


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """Runs each shape of job once, when a test first asks for it."""

    @functools.cache
    def run(shape):
        host_count, ranks_per_host = SHAPES[shape]
        folder, trainers = tmp_path_factory.mktemp(shape), trainers_in(shape)
        options = [f"--nproc-per-node={ranks_per_host}"]
        if host_count == 1:
            options += ["--standalone", "--local-addr=127.0.0.1"]
            codes = run_agents(folder, trainers, [([], options)])
        else:
            options += ["--nnodes=2", "--rdzv-backend=c10d", "--rdzv-endpoint=node1"]
            try:
                with hosts.two_hosts(folder) as both:
                    codes = run_agents(folder, trainers, [(host, options) for host in both])
            except hosts.Refused as refusal:
                pytest.skip(f"cannot make network namespaces here: {refusal}")
        return Job(folder, host_count * ranks_per_host, codes)

    return run


@pytest.fixture(params=SHAPES)
def job(request, jobs):
    return jobs(request.param)


@pytest.fixture(scope="module")
def losses_of_one_process():
    model, losses = TASK["make_model"](), []
    for inputs, targets in map(TASK["make_batch"], range(TASK["STEPS"])):
        loss = (model(inputs) - targets).square().mean()
        gradients = torch.autograd.grad(loss, list(model.parameters()))
        for parameter, gradient in zip(model.parameters(), gradients, strict=True):
            parameter.data -= TASK["LEARNING_RATE"] * gradient
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 2, "unless the model learns, wrong gradients would not show"
    return losses


def test_every_agent_succeeds(job):
    assert not any(job.codes), job.log()


def test_a_c_program_finds_its_peers(job):
    total = job.ranks * (job.ranks + 1) // 2
    for rank, record in enumerate(job.records("all_reduce")):
        assert record["output"] == f"rank {rank} of {job.ranks}: {total} {2 * total} {3 * total}\n"


def test_new_comm_finds_its_peers(job):
    total = sum(range(100_000)) * sum(range(job.ranks + 1))
    for rank, record in enumerate(job.records("new_comm")):
        assert record["output"] == f"rank {rank} of {job.ranks}: {total}\n"


@pytest.mark.parametrize("shape, example", [(s, name) for s in SHAPES for name in trainers_in(s)])
def test_losses_are_those_of_one_process(jobs, shape, example, losses_of_one_process):
    first, *others = (record["output"] for record in jobs(shape).records(example))
    losses = [float(loss) for loss in re.findall(r"^step \d+: loss (.*)$", first, re.MULTILINE)]
    assert losses == pytest.approx(losses_of_one_process, abs=2e-6)
    assert not any(others)


def test_distribute_module_leaves_a_rank_its_rows(job):
    output = job.records("dtensor")[0]["output"]
    assert f"0.weight: [{-(-512 // job.ranks)}, 32] of [512, 32]" in output
    assert f"2.bias: [{-(-32 // job.ranks)}] of [32]" in output


@pytest.mark.parametrize("shape", ON_TWO_HOSTS)
def test_data_crosses_the_cable(jobs, shape):
    """The stores and the connections' greetings send a few kilobytes, far less than these."""
    gradients = sum(parameter.nbytes for parameter in TASK["make_model"]().parameters())
    least = {
        "new_comm": 100_000 * 8,
        "ddp": TASK["STEPS"] * gradients,
        "dtensor": TASK["STEPS"] * 48 * 512 * 4 // 2,  # half of the hidden layer's outputs
        "lightning_trainer": TASK["STEPS"] * gradients,
    }
    for program, least_sent in least.items():
        sent = [record["sent"] for record in jobs(shape).records(program)]
        assert min(sent) > least_sent * 0.9, program
