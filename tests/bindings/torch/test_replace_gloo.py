"""Groups that ask for Gloo, once meshcomms has its name."""

import os
import subprocess
import sys
from pathlib import Path

import meshcomms.torch
import pytest
import torch
import torch.distributed as dist
from faults import assert_group_works
from jobs import assert_equal, backend_of, job, join, needs_torch, sample
from torch.testing import assert_close

replaces = needs_torch("2.14", "no backend can take Gloo's name")


def assert_ours(group=None):
    assert isinstance(backend_of(group), meshcomms.torch.Backend)
    # Torch casts the backend of a group of any built-in type, such as "gloo".
    assert (group or dist.group.WORLD)._get_backend_name() == "custom"


@job(1, joins=False)
def test_gloo_is_left_alone_by_default(rank, size):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    join(rank, size, "gloo")
    assert isinstance(backend_of(), dist.ProcessGroupGloo)


@replaces
@pytest.mark.parametrize("asked", ["gloo", "cpu:gloo", None])
@job(2, joins=False)
def test_every_way_to_get_gloo_gives_ours_under_its_name(rank, size, asked):
    if asked is None and torch.accelerator.is_available():
        asked = "gloo"
    meshcomms.torch.replace_gloo()
    join(rank, size, asked)
    child = dist.new_group(backend="gloo")
    assert dist.get_backend(child) == "gloo"
    groups = [None, child, dist.group.WORLD.split_group([0, 1])]
    for group in groups:
        assert_ours(group)
    dist.monitored_barrier(child)
    dist.all_gather_object(got := [None] * size, {"rank": rank}, child)
    assert got == [{"rank": 0}, {"rank": 1}]
    with torch.autograd.profiler.profile() as profile:
        for group in groups:
            dist.all_reduce(sample(rank, 3), group=group)
    assert [event.name for event in profile.function_events].count("gloo:all_reduce") == 3


@replaces
@job(3, joins=False)
def test_a_group_that_asked_for_gloo_can_shrink(rank, size):
    meshcomms.torch.replace_gloo()
    join(rank, size, "gloo")
    if rank == 2:
        return
    dist.distributed_c10d.shrink_group([2])
    assert_ours()
    assert_group_works()


@replaces
@job(1, joins=False)
def test_gloos_interfaces_count_unless_ours_are_named(rank, size):
    meshcomms.torch.replace_gloo()
    os.environ.pop("MESHCOMMS_SOCKET_IFNAME", None)
    for interfaces in ("lo", "absent"):
        os.environ["GLOO_SOCKET_IFNAME"] = interfaces
        join(rank, size, "gloo")
        assert os.environ["MESHCOMMS_SOCKET_IFNAME"] == "=lo"
        dist.destroy_process_group()


@replaces
@job(1, joins=False)
def test_it_does_not_take_the_tensors_of_another_backend_that_is_not_built_in(rank, size):
    meshcomms.torch.replace_gloo()
    dist.Backend.register_backend("vendor", lambda *_: None, devices=["cuda"])
    with pytest.raises(RuntimeError, match='give "vendor" a group of its own'):
        join(rank, size, "cpu:gloo,cuda:vendor")


@job(1, joins=False)
def test_an_old_torch_and_a_malformed_setting_are_named(rank, size):
    vars(dist.distributed_c10d).pop("_create_gloo_process_group", None)
    with pytest.raises(RuntimeError, match="lets no backend take Gloo's name"):
        meshcomms.torch.replace_gloo()
    os.environ["MESHCOMMS_REPLACE_GLOO"] = "yes"
    with pytest.raises(ValueError, match='MESHCOMMS_REPLACE_GLOO is "yes"'):
        meshcomms.torch.register()


@replaces
def test_the_setting_needs_no_import_and_fsdp_may_be_imported_last():
    program = """if True:
        import sys, torch, torch.distributed as dist
        assert "meshcomms" not in sys.modules
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        assert "torch.distributed.fsdp" not in sys.modules
        from torch.distributed.fsdp._fully_shard._fsdp_param_group import FSDPParamGroup
        backend = dist.group.WORLD._get_backend(torch.device("cpu"))
        print(backend.name(), hasattr(FSDPParamGroup.__init__, "__wrapped__"))
    """
    env = os.environ | {"MESHCOMMS_REPLACE_GLOO": "1"}
    result = subprocess.run(
        [sys.executable, "-c", program], env=env, capture_output=True, text=True
    )
    assert (result.returncode, result.stdout) == (0, "meshcomms True\n"), result.stderr
    assert "MESHCOMMS_REPLACE_GLOO" not in result.stderr


@replaces
@pytest.mark.skipif(os.environ.get("MC_TEST_FULL") != "1", reason="slow: set MC_TEST_FULL=1")
def test_hugging_faces_trainer_learns_what_it_does_on_gloo(tmp_path):
    pytest.importorskip("accelerate")

    def train(setting):
        env = os.environ | {"MESHCOMMS_REPLACE_GLOO": setting, "GLOO_SOCKET_IFNAME": "lo"}
        env |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
        command += ["--standalone", "--local-addr=127.0.0.1"]
        command += [Path(__file__).with_name("hf_trainer.py"), folder := tmp_path / setting]
        subprocess.run(command, env=env, check=True, timeout=600)
        return [torch.load(folder / f"{rank}.pt") for rank in (0, 1)]

    ours, gloos = train("1"), train("0")
    assert [each["backend"] for each in ours + gloos] == ["meshcomms"] * 2 + ["gloo"] * 2
    assert not torch.equal(ours[0]["weights"], ours[0]["first"])
    assert_equal(ours[1]["weights"], ours[0]["weights"])
    assert_close(ours[0]["weights"], gloos[0]["weights"])
