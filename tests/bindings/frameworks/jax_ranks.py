"""The program of a job of 4 processes. Each check prints its name once it has passed."""

import meshcomms.jax

# isort: split

import collections
import functools
import os
import sys
import types

import jax
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from meshcomms import checkpoint, weight_sync
from meshcomms import sharding as ours

FOLDER = sys.argv[1]
jax.config.update("jax_enable_x64", True)
comm = meshcomms.jax.initialize()
RANK, DEVICES = comm.get_rank(), np.array(jax.devices())
LINE = Mesh(DEVICES, "x")
SQUARE = Mesh(DEVICES.reshape(2, 2), ("x", "y"))
SHUFFLED = Mesh(DEVICES[[2, 0, 3, 1]].reshape(2, 2), ("x", "y"))
CHECKS = []
check = CHECKS.append


def numbers(*shape, dtype="float32", seed=0):
    """Small whole numbers, so that every order of summing gives the same."""
    random = np.random.default_rng(seed)
    whole = random.integers(0, 8, shape)
    return (whole + 1j * random.integers(0, 8, shape) if "complex" in dtype else whole).astype(
        dtype
    )


def place(whole, mesh, *spec):
    sharding = NamedSharding(mesh, P(*spec))
    return jax.make_array_from_callback(whole.shape, sharding, whole.__getitem__, whole.dtype)


def assert_holds(array, whole):
    assert (array.shape, array.dtype) == (whole.shape, whole.dtype)
    held = [shard.index for shard in array.addressable_shards]
    assert len(held) == sum(each.process_index == RANK for each in array.sharding.device_set)
    for shard in array.addressable_shards:
        np.testing.assert_array_equal(np.asarray(shard.data), whole[shard.index])


def on_each(mesh, function, blocks):
    """This process's results, where each has the block of its index."""
    order = [device.process_index for device in mesh.devices.flat]
    spec = P(mesh.axis_names)

    def body(own):
        return [result[None] for result in function(own[0])]

    mapped = jax.shard_map(body, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
    results = jax.jit(mapped)(place(blocks[order], mesh, mesh.axis_names))
    return [np.asarray(result.addressable_data(0))[0] for result in results]


def assert_collectives(mesh, axis, groups, by_index=False, dtype="float32", width=3):
    """`groups` lists processes. With `by_index`, JAX is given them as axis_index_groups."""
    (group,) = (each for each in groups if RANK in each)
    size, own = len(group), group.index(RANK)
    blocks = numbers(4, size, width, dtype=dtype)
    chosen = {"axis_name": axis, "axis_index_groups": groups if by_index else None}
    chain = [
        (a, a + 1) for a in range(size - 1)
    ]  # the first gets zeros, and the last only receives
    chain = [(each[a], each[b]) for each in groups for a, b in chain] if by_index else chain

    def all_of(block):
        return [
            lax.psum(block, **chosen),
            lax.all_gather(block, **chosen),
            lax.psum_scatter(block, **chosen),
            lax.all_to_all(block, split_axis=0, concat_axis=0, **chosen),
            lax.ppermute(block, axis, chain),
            lax.pmax(block.real, **chosen),
            lax.pmin(block.real, **chosen),
        ]

    terms = blocks[group]
    total, shifted = terms.sum(0, dtype=terms.dtype), terms[own - 1] * (own > 0)
    wanted = [
        total,
        terms,
        total[own],
        terms[:, own],
        shifted,
        terms.real.max(0),
        terms.real.min(0),
    ]
    for got, want in zip(on_each(mesh, all_of, blocks), wanted, strict=True):
        assert got.dtype == want.dtype
        np.testing.assert_array_equal(got, want)


@check
def collectives_on_a_line():
    assert_collectives(LINE, "x", [[0, 1, 2, 3]], width=70_001)


@check
def collectives_along_each_axis_of_a_square():
    assert_collectives(SQUARE, "x", [[0, 2], [1, 3]], dtype="int8")
    assert_collectives(SQUARE, "y", [[0, 1], [2, 3]], dtype="bfloat16")
    assert_collectives(SHUFFLED, "x", [[2, 3], [0, 1]], dtype="complex64")


@check
def collectives_on_groups_of_which_only_some_are_new():
    assert_collectives(LINE, "x", [[0, 1], [3, 2]], by_index=True, dtype="float64")
    blocks = numbers(4, 5, dtype="uint32")
    groups = [[1], [3, 0, 2]]
    (got,) = on_each(LINE, lambda own: [lax.psum(own, "x", axis_index_groups=groups)], blocks)
    np.testing.assert_array_equal(got, blocks[groups[RANK != 1]].sum(0))


@check
def collectives_on_a_mesh_of_some_processes():
    if RANK != 0:
        assert_collectives(Mesh(DEVICES[[3, 1, 2]], "x"), "x", [[3, 1, 2]], dtype="int64")


@check
def a_gather_over_two_axes_in_reverse():
    blocks = numbers(4, 3)
    (got,) = on_each(SQUARE, lambda own: [lax.all_gather(own, ("y", "x"))], blocks)
    np.testing.assert_array_equal(got, blocks[[0, 2, 1, 3]])


@check
def sharded_jit_programs():
    left, right = numbers(8, 12), numbers(12, 16, seed=1)

    def program(a, b):
        return a @ b, a.T, b.max(0), (a > 6).any(1), a.sum()

    for mesh, specs in (
        (LINE, [P(None, "x"), P("x"), P("x"), P("x"), P(), P(), P()]),
        (SHUFFLED, [P("x", "y"), P("y", "x"), P(("y", "x")), P("x", "y"), P("y"), P(), P()]),
    ):
        wanted = [NamedSharding(mesh, spec) for spec in specs[2:]]
        run = jax.jit(program, out_shardings=tuple(wanted))
        results = run(place(left, mesh, *specs[0]), place(right, mesh, *specs[1]))
        for got, want in zip(results, program(left, right), strict=True):
            assert_holds(got, np.asarray(want))


@check
def a_count_that_xla_would_cut_short_is_refused():
    def shift():
        huge = jax.numpy.full(2**30 + 1, lax.axis_index("x"), "float32")
        return lax.ppermute(huge, "x", [(0, 1)])

    with pytest.raises(meshcomms.NotSupportedError, match="4294967300 bytes .* collective-permute"):
        jax.jit(jax.shard_map(shift, mesh=LINE, in_specs=(), out_specs=P("x")))()


@check
def reshard_gives_jax_arrays():
    whole = numbers(8, 12, dtype="bfloat16")
    array = place(whole, SQUARE, "x", "y")
    for target in (
        NamedSharding(SHUFFLED, P(None, ("y", "x"))),
        NamedSharding(Mesh(DEVICES[[3, 1]], "x"), P("x")),
        NamedSharding(Mesh(DEVICES[[2]], "x"), P()),
    ):
        moved = comm.reshard(array, target)
        assert moved.sharding == target
        assert_holds(moved, whole)
        assert_holds(comm.reshard(moved, array.sharding), whole)
    state = comm.reshard({"a": array, "b": [array], "step": 3}, {"a": P("y"), "b": [P()]})
    assert (state["a"].sharding, state["step"]) == (NamedSharding(SQUARE, P("y")), 3)
    assert_holds(state["a"], whole)
    assert_holds(state["b"][0], whole)

    # JAX's processes keep their shards in a communicator that numbers them otherwise.
    with comm.split([3, 2, 1, 0]) as reverse:
        rows = reverse.reshard(array, ours.PmapSharding(range(4), None))
        np.testing.assert_array_equal(rows.local, whole)
        rows = reverse.reshard(
            array, ours.NamedSharding(ours.make_mesh([4], "x"), ours.PartitionSpec("x"))
        )
        np.testing.assert_array_equal(rows.local, whole[6 - 2 * RANK : 8 - 2 * RANK])
        assert_holds(reverse.reshard(rows, array.sharding), whole)
    with pytest.raises(meshcomms.InvalidArgumentError, match="cannot be written"):
        comm.reshard(array, out=array)
    with pytest.raises(meshcomms.InvalidArgumentError, match="JAX cannot shard it so"):
        comm.reshard(place(numbers(6), LINE), P("x"))


Moments = collections.namedtuple("Moments", "count mean")


@check
def a_checkpoint_loads_into_new_arrays_on_another_mesh():
    weight, mean = numbers(8, 12), numbers(4, 6, dtype="float8_e4m3fn")
    key = jax.random.wrap_key_data(place(np.array([5, 7], "uint32"), LINE))
    state = {
        "weight": place(weight, SQUARE, "x", "y"),
        "moments": Moments(place(np.array(9), LINE), place(mean, Mesh(DEVICES[2:], "x"), "x")),
        "key": key,
        "own": jax.numpy.arange(3) + RANK,
    }
    checkpoint.save(state, FOLDER, comm)

    for reader in (comm, None):
        old = place(weight * 0, SHUFFLED, None, "x")
        abstract = functools.partial(jax.ShapeDtypeStruct, sharding=NamedSharding(LINE, P()))
        loaded = {
            "weight": old,
            "moments": Moments(abstract((), "int64"), place(mean * 0, LINE, "x")),
            "key": abstract((), key.dtype),
            "own": jax.numpy.zeros(3, "int64"),
        }
        checkpoint.load(loaded, FOLDER, reader)
        assert loaded["weight"].sharding == old.sharding
        assert_holds(loaded["weight"], weight)
        assert_holds(old, weight * 0)
        assert_holds(loaded["moments"].count, np.array(9))
        assert_holds(loaded["moments"].mean, mean)
        assert loaded["key"].dtype == key.dtype
        assert_holds(jax.random.key_data(loaded["key"]), np.array([5, 7], "uint32"))
        assert loaded["own"].tolist() == [RANK, RANK + 1, RANK + 2] and not loaded["own"].committed
    np.testing.assert_array_equal(checkpoint.read(FOLDER, "weight"), weight)
    with pytest.raises(TypeError, match="cannot be given new values"):
        checkpoint.load(types.MappingProxyType({"weight": old}), FOLDER, comm)


@check
def weights_go_from_two_processes_to_the_other_two():
    versions = [numbers(8, 6, seed=seed) for seed in range(3)]
    ranks = [0, 1] if RANK < 2 else [3, 2]
    mesh, address = Mesh(DEVICES[sorted(ranks)], "x"), bytearray(4096)
    with comm.split(ranks) as half:
        if RANK < 2:
            # One array at first, but they must not stay tied.
            state = dict.fromkeys(["weight", "average"], place(versions[0], mesh, "x"))
            party = weight_sync.Publisher(state, half)
            address[:] = party.address.encode().ljust(len(address))
        comm.broadcast(address, 0)
        if RANK >= 2:
            state = {
                "weight": place(versions[0], mesh, None, "x"),
                "average": place(versions[0], mesh),
            }
            party = weight_sync.Subscriber(address.decode().strip(), state, half)
        with party:
            for version in (1, 2):
                new = {"weight": versions[version], "average": versions[version - 1]}
                if RANK < 2:
                    state.update({name: place(whole, mesh, "x") for name, whole in new.items()})
                    party.publish(version)
                comm.barrier()
                if RANK >= 2:
                    old = state["weight"]
                    pulled = party.prefetch(version).result() if version == 2 else party.pull()
                    assert (party.switch() if version == 2 else pulled).version == version
                    assert_holds(old, versions[version - 1])
                    for name, whole in new.items():
                        assert_holds(state[name], whole)
                comm.barrier()


@check
def processes_that_end_first_do_their_part_and_let_the_others_go_on():
    def late(own):
        return lax.fori_loop(0, 30, lambda _, x: lax.psum(x, "x") // 4, own)

    whole = np.ones((4, 100_000), "int32")
    mapped = jax.shard_map(late, mesh=LINE, in_specs=P("x"), out_specs=P("x"), check_vma=False)
    result = jax.jit(mapped)(place(whole, LINE, "x"))
    if RANK < 2:
        assert_holds(result, whole)
        assert_collectives(Mesh(DEVICES[[1, 0]], "x"), "x", [[1, 0]])


for each in CHECKS:
    if each.__name__ in sys.argv[2:] or not sys.argv[2:]:
        each()
        os.write(1, f"{each.__name__}\n".encode())
