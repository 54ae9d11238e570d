"""torchcomms' way to make a DeviceMesh, and torch's default group, out of communicators.

Each process group runs on the PyTorch backend, with a split of its communicator. It is aborted and
ended together with that communicator.
"""

import math
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import HashStore, _register_process_group
from torch.distributed import distributed_c10d as c10d
from torch.distributed.device_mesh import DeviceMesh

from ._arguments import read_device
from ._comm import Comm
from ._groups import storeless
from .errors import InvalidArgumentError
from .torch import NAME, _build

__all__ = ["init_device_mesh"]

_MAX_TIMEOUT = timedelta(days=3650)  # torch has no value for none


class _Dependent:
    """A process group, as its communicator sees it."""

    def __init__(self, group: dist.ProcessGroup) -> None:
        self.group = group
        storeless[group] = None

    def abort(self) -> None:
        self.group.abort()

    def close(self) -> None:
        groups, replaced = c10d._world.pg_map, storeless.pop(self.group)
        if self.group is dist.GroupMember.WORLD and replaced in groups:
            c10d._update_default_pg(replaced)
        if self.group in groups:
            dist.destroy_process_group(self.group)


def _check_names(names: Sequence[str]) -> None:
    taken: list[str] = list(c10d._world.pg_names.values())
    for name in names:
        if name in taken:
            raise InvalidArgumentError(
                f'init_device_mesh: a process group is named "{name}" already'
            )
        taken.append(name)


def _create_torchcomm_process_group(
    comm: Comm,
    group_name: str,
    backend_str: str = NAME,
    global_ranks_mapping: Mapping[int, int] | None = None,
) -> dist.ProcessGroup:
    """A blocking collective. The mapping gives the rank in `comm` of each global rank."""
    _check_names([group_name])
    rank, size = comm.get_rank(), comm.get_size()
    mapping = dict(global_ranks_mapping or {each: each for each in range(size)})
    if sorted(mapping.values()) != list(range(size)):
        raise InvalidArgumentError(f'the global ranks of "{group_name}" are not one for each rank')
    global_ranks = sorted(mapping, key=mapping.__getitem__)
    module, timeout = _build.load(), comm.get_options().timeout
    short_name = group_name.encode()[:63].decode(errors="ignore")
    child = comm._handle.split(0, rank, short_name, None)
    backend = module.adopt(child.release(), min(timeout, _MAX_TIMEOUT), global_ranks)

    # The backend needs no store, but torch's records have one for each group.
    store, custom = HashStore(), dist.ProcessGroup.BackendType.CUSTOM
    group = dist.ProcessGroup(store, rank, size)
    for kind in dist.Backend.backend_capability[NAME]:
        group._register_backend(torch.device(kind), custom, backend)
    group._set_default_backend(custom)
    name: Any = group_name
    group._set_group_name(name)
    world, tag = c10d._world, f"ptd:{group_name}"
    _register_process_group(name, group)
    world.pg_map[group] = NAME, store
    world.pg_names[group] = name
    world.pg_group_ranks[group] = {member: mapping[member] for member in global_ranks}
    world.pg_backend_config[group] = str(c10d.BackendConfig(dist.Backend(NAME)))
    world.pg_to_tag[group] = tag
    world.tags_to_pg.setdefault(tag, []).append(group)
    comm._dependents.append(_Dependent(group))
    return group


def _gather(comm: Comm, value: int) -> list[int]:
    values = torch.empty(comm.get_size(), dtype=torch.int64, device="cpu")
    comm.all_gather_single(values, torch.tensor([int(value)], device="cpu"))
    return values.tolist()


def _lay_out(whole: Comm, dimensions: Sequence[Comm]) -> tuple[torch.Tensor, list[list[int]]]:
    """The global rank at each place of the mesh, and this rank's line along each dimension."""
    shape = [comm.get_size() for comm in dimensions]
    place = [comm.get_rank() for comm in dimensions]
    indices = _gather(whole, sum(at * math.prod(shape[d + 1 :]) for d, at in enumerate(place)))
    lines = [_gather(comm, whole.get_rank()) for comm in dimensions]
    mesh = torch.tensor(indices, device="cpu").argsort().int()
    fits = sorted(indices) == list(range(math.prod(shape)))
    for d, line in enumerate(lines):
        along: Any = (*place[:d], slice(None), *place[d + 1 :])
        fits = fits and mesh.view(shape)[along].tolist() == line
    if not all(_gather(whole, fits)):
        raise InvalidArgumentError(
            f"init_device_mesh: the communicators are not the lines of a grid of {len(indices)} "
            f"ranks; here their global ranks are {lines}"
        )
    return mesh.view(shape), lines


def init_device_mesh(
    mesh_dim_comms: Sequence[Comm],
    mesh_dim_names: Sequence[str],
    _global_comm: Comm | None = None,
) -> DeviceMesh:
    """A blocking collective that gives a mesh with one communicator for each dimension.

    `_global_comm` has all ranks, and becomes torch's default group. A mesh of one dimension needs
    none. The groups are named after the dimensions, and after `_global_comm`.
    """
    if not mesh_dim_comms or len(mesh_dim_comms) != len(mesh_dim_names):
        raise InvalidArgumentError("init_device_mesh: pass communicators, and a name for each")
    if _global_comm is None and len(mesh_dim_comms) > 1:
        raise InvalidArgumentError("init_device_mesh: several dimensions need a _global_comm")
    whole = _global_comm or mesh_dim_comms[0]
    # An earlier mesh may have made the default group of this communicator.
    default = dist.GroupMember.WORLD
    is_default = any(getattr(each, "group", whole) is default for each in whole._dependents)
    needs_default = _global_comm is not None and not is_default
    _check_names([*mesh_dim_names, *([whole.get_name()] if needs_default else [])])
    mesh, lines = _lay_out(whole, mesh_dim_comms)
    groups = [_create_torchcomm_process_group(whole, whole.get_name())] if needs_default else []
    for comm, name, line in zip(mesh_dim_comms, mesh_dim_names, lines, strict=True):
        mapping = {member: rank for rank, member in enumerate(line)}
        groups.append(_create_torchcomm_process_group(comm, name, NAME, mapping))
    if not is_default:
        storeless[groups[0]] = default
        c10d._update_default_pg(groups[0])
    kind, _ = read_device("init_device_mesh", mesh_dim_comms[0].get_device())
    return DeviceMesh.from_group(
        groups[needs_default:], kind, mesh, mesh_dim_names=tuple(mesh_dim_names)
    )


def _flatten_with_comm(
    mesh: DeviceMesh, mesh_dim_name: str, comm: Comm, global_ranks: Sequence[int], layout: Any
) -> DeviceMesh:
    """Adds `mesh[mesh_dim_name]`, which joins the dimensions in `layout` and runs on `comm`."""
    mapping = {member: rank for rank, member in enumerate(global_ranks)}
    group = _create_torchcomm_process_group(comm, mesh_dim_name, NAME, mapping)
    root = mesh._get_root_mesh()
    # Torch 2.13 gave a layout an entry for each dimension, of which a flat mesh has one.
    flat = type(layout)([layout.collapse()]) if hasattr(layout, "collapse") else layout.coalesce()
    joined = DeviceMesh(
        root.device_type,
        mesh_dim_names=(mesh_dim_name,),
        _init_backend=False,
        _rank=dist.get_rank(),
        _layout=flat if len(flat) == 1 else flat.nest(),
        _rank_map=root._rank_map,
        _root_mesh=root,
    )
    joined._dim_group_names = [group.group_name]
    getattr(root, "_pg_registry", {})[group.group_name] = group
    root._flatten_mapping[mesh_dim_name] = joined
    return joined
