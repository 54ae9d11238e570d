"""The JAX adapter, with real jobs of stock JAX."""

import ast
import ctypes
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import meshcomms
import numpy as np
import pytest
from support import IS_FULL

HERE = Path(__file__).parent
TOP = HERE.parents[2]
RANKS = HERE / "jax_ranks.py"
CHECKS = [
    each.name for each in ast.parse(RANKS.read_text()).body if getattr(each, "decorator_list", 0)
]
only_in_full = pytest.mark.skipif(not IS_FULL, reason="another job of JAX's: set MC_TEST_FULL=1")

os.environ |= {"JAX_PLATFORMS": "cpu"}

import meshcomms.jax  # noqa: E402
from meshcomms.jax import _hlo  # noqa: E402


def launch(ranks, *arguments, tolerate=0, **variables):
    command = ["meshcomms-run", "-n", ranks, "--tolerate", tolerate, sys.executable, *arguments]
    environment = os.environ | {"MESHCOMMS_SOCKET_IFNAME": "lo"} | variables
    return subprocess.run(
        list(map(str, command)), env=environment, capture_output=True, text=True, timeout=400
    )


@pytest.fixture(scope="module", params=["shm", pytest.param("tcp", marks=only_in_full)])
def job(request, tmp_path_factory):
    """One job makes all the checks, since starting JAX takes longer than they do."""
    return launch(
        4, RANKS, tmp_path_factory.mktemp("jax") / "saved", MESHCOMMS_TRANSPORT=request.param
    )


@pytest.mark.parametrize("check", CHECKS)
def test_on_four_processes(job, check):
    assert job.stdout.split().count(check) == 4, job.stderr


def test_that_job_ends_cleanly(job):
    assert job.returncode == 0 and "coordination" not in job.stderr, job.stderr


# Processes 1 and 2 share a group, and so do 0 and 1. The victim leaves once both are in use, and
# the process that shares no group with it must learn of that too.
FAILING = """
import meshcomms.jax, atexit, jax, numpy, os, sys
# It runs between our handler and JAX's, and so shows that JAX has nothing left to wait for.
def report():
    if how != "os.kill(os.getpid(), 9)" or not jax.distributed.is_initialized():
        os.write(2, f"ended {rank}\\n".encode())
atexit.register(report)
victim, how = int(sys.argv[1]), sys.argv[2]
rank = meshcomms.jax.initialize().get_rank()
def total(*members):
    if rank in members:
        mesh = jax.sharding.Mesh(numpy.array(jax.devices())[list(members)], "x")
        by_rank = jax.NamedSharding(mesh, jax.P("x"))
        int(jax.make_array_from_callback((2,), by_rank, lambda _: numpy.ones(1, "int32")).sum())
groups = sorted([(0, 1), (1, 2)], key=lambda members: victim in members)
for round in range(2):
    if round and rank == victim:
        exec(how)
    try:
        for members in groups[::-1] if round else groups:
            total(*members)
    except Exception as error:
        os.write(1, f"{rank}: {error}\\n".encode())
        raise
"""


@pytest.mark.parametrize(
    "victim, how, cause",
    [
        (2, "os.kill(os.getpid(), 9)", r"rank 1 died.*\[its rank 1 is process 2\]"),
        pytest.param(0, "os.kill(os.getpid(), 9)", r"rank 0 died", marks=only_in_full),
        pytest.param(
            2,
            "1 / 0",
            r"ZeroDivisionError.*is process 2\]|rank 2: ZeroDivisionError",
            marks=only_in_full,
        ),
        pytest.param(2, "sys.exit(1)", r"\[its rank 1 is process 2\]", marks=only_in_full),
    ],
)
def test_a_lost_process_is_named_and_the_others_end(victim, how, cause):
    if victim == 0 and sys.modules["jax"].__version_info__ < (0, 12):
        pytest.skip("this JAX aborts every process at once when its coordinator's dies")
    done = launch(3, "-c", FAILING, victim, how, tolerate=2)
    errors = dict(line.split(": ", 1) for line in done.stdout.splitlines())
    assert errors.keys() == set("012") - {str(victim)}, done.stderr
    assert all(re.search(cause, error) for error in errors.values()), errors
    # An older JAX may abort the others once process 0 has gone, so only the first must report.
    assert f"ended {min(errors)}" in done.stderr, done.stderr


def test_the_example_has_the_losses_of_one_process_and_resumes_on_another_mesh(tmp_path):
    example = TOP / "examples/jax/on_a_mesh.py"
    task = runpy.run_path(str(example))
    weights, train, want = task["make_weights"](), task["jax"].jit(task["train"]), []
    for step in range(2 * task["STEPS"]):
        weights, loss = train(weights, task["make_batch"](step))
        want.append(float(loss))
    got = []
    for ranks in (2, 3 if IS_FULL else 1):
        done = launch(ranks, example, tmp_path / "saved")
        assert done.returncode == 0, done.stderr
        got += map(float, re.findall(r"loss (\S+)", done.stdout))
    assert got == pytest.approx(want, abs=1e-5)
    with pytest.raises(meshcomms.InvalidArgumentError, match="before JAX's first computation"):
        meshcomms.jax.initialize()


SUM = """
import meshcomms.jax, jax, numpy
from jax.experimental.multihost_utils import process_allgather
rank = meshcomms.jax.initialize().get_rank()
assert process_allgather(numpy.array(rank + 5)).tolist() == [5, 6]
"""


@only_in_full
def test_two_hosts(on_two_hosts):
    ranks = on_two_hosts((0, 1), SUM)
    assert [process.wait(400) for process in ranks] == [0, 0]


@only_in_full
def test_two_devices_in_a_process_are_refused():
    done = launch(2, "-c", SUM, JAX_NUM_CPU_DEVICES="2")
    assert done.returncode and "one CPU device in each process, not 2" in done.stderr


def test_importing_it_after_jax_says_what_to_do():
    done = launch(1, "-c", "import jaxlib._jax, meshcomms.jax")
    assert "ImportError: import meshcomms.jax before jax" in done.stderr
    assert "MPITRAMPOLINE_LIB" not in os.environ


def test_the_rest_of_the_abi_refuses_by_name():
    library = ctypes.CDLL(f"{meshcomms.get_library_dir()}/libmeshcomms-jax.so")
    text, length = ctypes.create_string_buffer(1024), ctypes.c_int()
    success = ctypes.c_int.in_dll(library, "MPIABI_SUCCESS").value
    for name in ("Bcast", "File_read_at_all", "Comm_dup"):
        assert (code := library[f"MPIABI_{name}"]()) != success
        assert library.MPIABI_Error_string(code, text, ctypes.byref(length)) == success
        assert f"MPI_{name} is not supported" in text.raw[: length.value].decode()


@pytest.mark.parametrize(
    "text, groups",
    [
        ("{{0,3},{2},{1,4,5}}, to_apply={6}", [[0, 3], [2], [1, 4, 5]]),
        ("[2,3]<=[6]", [[0, 1, 2], [3, 4, 5]]),
        ("[4,2]<=[2,2,2]T(0,2,1), dimensions={0}", [[0, 2], [1, 3], [4, 6], [5, 7]]),
        ("mesh['x'=3,'y'=2] {'x'}, a={'y'}", [[0, 2, 4], [1, 3, 5]]),
        ("mesh['x'=3,'y'=2] {'y','x'}", [[0, 2, 4, 1, 3, 5]]),
        ("mesh['x'=4,'y'=2] {'x':(2)2}", [[0, 2], [1, 3], [4, 6], [5, 7]]),
        ("mesh['x'=4,'y'=2] {'x':(1)2,'y'}", [[0, 1, 4, 5], [2, 3, 6, 7]]),
        ("mesh['x'=2,'y'=2], device_ids=(3,1,0,2) {'y'}", [[3, 1], [0, 2]]),
        (
            "mesh['x'=2,'y'=4], device_ids=([2,2,2]T(0,2,1)) {'y':(2)2}",
            [[0, 2], [1, 3], [4, 6], [5, 7]],
        ),
    ],
)
def test_each_way_to_write_groups_is_read(text, groups):
    for group in groups:
        assert [_hlo.own_group(text, own) for own in group] == [group] * len(group)


def test_an_unknown_way_to_write_groups_is_refused():
    with pytest.raises(meshcomms.NotSupportedError, match="in a new way: torus"):
        _hlo.own_group("torus[4]", 0)


def test_arrays_of_one_process_are_replaced_and_not_written(tmp_path):
    jax = sys.modules["jax"]
    meshcomms.checkpoint.save({"a": jax.numpy.arange(6), "key": jax.random.key(3)}, tmp_path)
    state = {"a": (old := jax.numpy.zeros(6, "int32")), "key": jax.random.key(0)}
    meshcomms.checkpoint.load(state, tmp_path)
    assert (state["a"].tolist(), old.tolist()) == (list(range(6)), [0] * 6)
    assert state["key"] == jax.random.key(3)
    wide = meshcomms.sharding.ShardedArray(
        np.ones(2), [2], meshcomms.sharding.SingleDeviceSharding(0)
    )
    with meshcomms.new_comm() as comm, pytest.raises(meshcomms.NotSupportedError, match="float64"):
        comm.reshard(wide, old.sharding)
