"""new_comm in a process that has torch's process groups."""

import json
import os
import signal
from pathlib import Path

import jobs
import meshcomms
import pytest
import torch
import torch.distributed as dist
from meshcomms import InvalidArgumentError


def members(comm, own):
    """What each rank of `comm` passed, by rank."""
    with comm:
        gathered = torch.empty(comm.get_size(), dtype=torch.int64)
        comm.all_gather_single(gathered, torch.tensor([own]))
        comm.barrier()
        return gathered.tolist()


@pytest.fixture(autouse=True)
def gloo_on_loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


@pytest.mark.parametrize("backend", ["gloo", "meshcomms"])
@jobs.job(4, joins=False)
def test_it_follows_the_default_group_or_any_other(rank, size, backend):
    jobs.join(rank, size, backend)
    for _ in range(2):
        assert members(meshcomms.new_comm(), rank) == [0, 1, 2, 3]
    assert members(meshcomms.new_comm(store=jobs.file_store("own")), rank) == [0, 1, 2, 3]

    halves = [dist.new_group([0, 2]), dist.new_group([1, 3])]
    assert members(meshcomms.new_comm(group=halves[rank % 2]), rank) == [rank % 2, rank % 2 + 2]
    with pytest.raises(InvalidArgumentError, match="no member"):
        meshcomms.new_comm(group=halves[1 - rank % 2])
    dist.destroy_process_group(halves[rank % 2])
    with pytest.raises(InvalidArgumentError, match="destroyed"):
        meshcomms.new_comm(group=halves[rank % 2])

    mesh = dist.device_mesh.init_device_mesh("cpu", (2, 2))
    row = [rank // 2 * 2, rank // 2 * 2 + 1]
    assert members(meshcomms.new_comm(group=mesh.get_group(1)), rank) == row


@jobs.job(3)
def test_its_dumps_give_the_groups_global_ranks(rank, size, tmp_path):
    group = dist.new_group([1, 2])
    if rank > 0:
        with meshcomms.new_comm(group=group) as comm:
            comm.dump(tmp_path / str(rank))
        (dump,) = (tmp_path / str(rank)).iterdir()
        assert json.loads(dump.read_text()).get("global_ranks") == [1, 2]


@pytest.mark.parametrize("size, lost", [(3, 0), (2, 1)])
def test_it_follows_a_shrunk_group_and_not_the_launchers_old_variables(size, lost):
    def body(rank, size):
        os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), MESHCOMMS_JOB_ID=str(os.getppid()))
        if rank == lost:
            os.kill(os.getpid(), signal.SIGKILL)
        dist.shrink_group([lost])
        survivors = [each for each in range(size) if each != lost]
        assert members(meshcomms.new_comm(timeout=10), rank) == survivors

    jobs.run(body, size, killed=[lost])


@jobs.job(2, joins=False)
def test_a_group_of_one_does_not_make_a_launchers_process_run_alone(rank, size):
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    os.environ.update(RANK=str(rank), WORLD_SIZE="2", MESHCOMMS_JOB_ID=str(os.getppid()))
    assert members(meshcomms.new_comm(), rank) == [0, 1]
    assert members(meshcomms.new_comm(group=dist.group.WORLD), rank) == [rank]


@jobs.job(2)
def test_torchcomms_variables_place_a_rank_in_a_store(rank, size):
    os.environ.update(TORCHCOMM_RANK=str(1 - rank), TORCHCOMM_SIZE="2", RANK="0", WORLD_SIZE="8")
    assert members(meshcomms.new_comm(store=jobs.file_store("own")), rank) == [1, 0]


@jobs.job(2)
def test_a_forked_child_neither_uses_its_parents_group_nor_runs_alone(rank, size):
    child = os.fork()
    if child == 0:
        try:
            meshcomms.new_comm(timeout=1)
        except InvalidArgumentError as error:
            os._exit(0 if "inherited through fork" in str(error) else 1)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("secret", ["", "swordfish"])
def test_a_secret_keeps_addresses_out_of_torchs_store(secret, monkeypatch):
    monkeypatch.setenv("MESHCOMMS_JOB_SECRET", secret)
    monkeypatch.setenv("MESHCOMMS_TRANSPORT", "tcp")

    def body(rank, size):
        assert members(meshcomms.new_comm(), rank) == [0, 1]
        assert (b"127.0.0.1" in Path(jobs.file_store().path).read_bytes()) == (not secret)

    jobs.run(body, 2)


def test_a_bad_group_is_refused():
    with pytest.raises(TypeError, match="must be a ProcessGroup"):
        meshcomms.new_comm(group=[0, 1])
    with pytest.raises(InvalidArgumentError, match="not both"):
        meshcomms.new_comm(group=object(), store=dist.HashStore())
