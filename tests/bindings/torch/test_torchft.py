"""torchft's process group and checkpoint transport."""

import os
import subprocess
import sys
from pathlib import Path

import meshcomms
import pytest
import torch
import torch.distributed as dist
from faults import SOON, die, fails
from jobs import TIMEOUT, announce, assert_equal, await_event, file_store, job, meet, sample
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

pytest.importorskip("torchft")
from meshcomms.torch import ft

servers = []


def configured(rank, size, group=None, quorum=1):
    """Rank 0 serves the store, as its replica does for torchft."""
    if rank == 0:
        servers.append(dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False))
        file_store("ports").set(str(quorum), str(servers[-1].port))
    port = int(file_store("ports").get(str(quorum)))
    group = group or ft.ProcessGroupMeshcomms(TIMEOUT)
    group.configure(f"127.0.0.1:{port}/{quorum}", str(rank), rank, size, quorum)
    meet(f"quorum {quorum}", rank, range(size))
    return group


def assert_sums(group, rank, size):
    work = group.allreduce([got := sample(rank, 9)], dist.AllreduceOptions())
    work.get_future().wait()
    assert_equal((group.size(), got), (size, sum(sample(peer, 9) for peer in range(size))))


@job(3, killed=[2], joins=False)
def test_the_group_names_a_lost_replica_and_goes_on_without_it(rank, size):
    assert_sums(group := configured(rank, size), rank, size)
    meet("summed", rank, range(size))
    if rank == 2:
        die()
    with fails(meshcomms.PeerFailedError, [2], "quorum 1"):
        assert_sums(group, rank, size)
    assert_sums(configured(rank, 2, group, quorum=2), rank, 2)
    group.shutdown()


@job()
def test_a_state_arrives_whole_with_its_ties_and_types(rank, size):
    weight = sample(1, 300, 70)
    mesh = init_device_mesh("cpu", (size, 1), mesh_dim_names=("replica", "shard"))["shard"]
    state = {
        "tied": [weight, weight.detach()],
        "views": (weight.t(), weight[5, ::2], weight[:0], weight[0, 0].expand(3)),
        "types": [sample(2, 5, dtype=dtype) for dtype in (torch.bfloat16, torch.complex64)],
        "parameter": torch.nn.Parameter(sample(3, 4)),
        "sparse": sample(4, 3, 3).to_sparse(),
        "dtensor": distribute_tensor(sample(5, 4, 2), mesh, [Shard(0)]),
        "plain": {"lr": 0.5, "name": "x"},
    }
    transport = ft.MeshcommsTransport(group := configured(rank, size))
    for step, receivers in ((1, [0, 2]), (2, [2])):
        if rank == 1:
            transport.send_checkpoint(receivers, step, state, TIMEOUT)
        elif rank in receivers:
            got = transport.recv_checkpoint(1, transport.metadata(), step, TIMEOUT)
            assert got["tied"][0] is got["tied"][1] and got["plain"] == state["plain"]
            for key in ("tied", "views", "types", "parameter"):
                assert_equal(got[key], state[key])
            assert isinstance(got["parameter"], torch.nn.Parameter)
            assert_equal(got["sparse"].to_dense(), sample(4, 3, 3))
            assert got["dtensor"].placements == (Shard(0),)
            assert_equal(got["dtensor"].to_local(), sample(5, 4, 2))
    assert_sums(group, rank, size)


@pytest.mark.parametrize("fault", ["silence", "another step", "no pickle"])
@job(2, joins=False)
def test_a_failed_transfer_ends_on_both_sides_and_the_next_quorum_works(rank, size, fault):
    transport = ft.MeshcommsTransport(group := configured(rank, size))
    state = {"weight": sample(1, 1 << 20)}
    if rank == 0:
        if fault == "silence":
            await_event("timed out")
        with pytest.raises(Exception, match="local" if fault == "no pickle" else "aborted"):
            transport.send_checkpoint(
                [1], 3, (lambda: 0) if fault == "no pickle" else state, TIMEOUT
            )
    else:
        kinds = {"silence": meshcomms.TimeoutError, "another step": meshcomms.MismatchError}
        with pytest.raises(kinds.get(fault, meshcomms.AbortedError)):
            transport.recv_checkpoint(0, "", 4, SOON if fault == "silence" else TIMEOUT)
        announce("timed out")
    configured(rank, size, group, quorum=2)
    if rank == 0:
        transport.send_checkpoint([1], 5, state, TIMEOUT)
    else:
        assert_equal(transport.recv_checkpoint(0, "", 5, TIMEOUT)["weight"], state["weight"])


@pytest.mark.skipif(os.environ.get("MC_TEST_FULL") != "1", reason="slow: set MC_TEST_FULL=1")
def test_the_example_gets_its_replica_back_with_equal_weights():
    example = Path(__file__).parents[3] / "examples" / "pytorch" / "replicas.py"
    # torchft's manager listens on every interface, so it gets a network of its own.
    alone = [
        "unshare",
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        'ip link set lo up && exec "$@"',
        "-",
    ]
    env = os.environ | {
        "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin",
        "TORCHFT_USE_OTEL": "false",
    }
    if subprocess.run([*alone, "true"], env=env, capture_output=True).returncode != 0:
        pytest.skip("this machine makes no network namespace")
    command = [*alone, sys.executable, example]
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    for line in ("goes on with 2 replicas", "replica 2 is healed", "3 replicas have equal weights"):
        assert line in result.stdout
