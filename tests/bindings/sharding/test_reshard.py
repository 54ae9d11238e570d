"""Comm.reshard, with ranks as threads."""

import functools
import os
from random import Random

import meshcomms
import numpy as np
import pytest
from ctrl_c import interrupted
from meshcomms import InvalidArgumentError, MismatchError, NotSupportedError
from meshcomms.sharding import (
    BoxSharding,
    Mesh,
    NamedSharding,
    Partial,
    PlacementSharding,
    PmapSharding,
    Replicate,
    Shard,
    ShardedArray,
    SingleDeviceSharding,
)
from meshcomms.sharding import PartitionSpec as P
from numpy import s_
from random_shardings import random_shape, random_sharding
from slicing import assert_same, local_of, numbered, scattered, sharded
from support import OnlyDLPack, on_each, on_ranks

LINE = Mesh([0, 1, 2], "x")
ROWS, COLUMNS = NamedSharding(LINE, P("x")), NamedSharding(LINE, P(None, "x"))
WHOLE = numbered((5, 4))
CASES = 3000 if os.environ.get("MC_TEST_FULL") == "1" else 120
FOLDS = {"sum": np.add, "max": np.maximum, "product": np.multiply}


def random_case(random, size):
    shape, op = random_shape(random), random.choice(list(FOLDS))
    source = random_sharding(random, size, shape, op)
    dtypes = [np.float32, np.int64, np.uint8] + [np.complex64, "S3"] * (not source.reduce_op)
    whole = numbered(shape, random.choice(dtypes))
    count = 1 + max(piece.term for piece in source.pieces(shape))
    terms = [whole, *((whole % (5 + term) + term).astype(whole.dtype) for term in range(1, count))]
    return source, random_sharding(random, size, shape), terms, functools.reduce(FOLDS[op], terms)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("size", [4, 6])
def test_random_pairs_of_shardings_match_numpy_slicing(path, size):
    random = Random(f"{path} {size}")
    cases = [random_case(random, size) for _ in range(CASES)]

    def run(comm):
        rank = comm.get_rank()
        own = Random(rank)
        for source, target, terms, whole in cases:
            local = scattered(own, local_of(source, rank, *terms))
            blank = local_of(target, rank, np.zeros_like(whole))
            out = scattered(own, blank) if own.random() < 0.5 else None
            result = comm.reshard(ShardedArray(local, whole.shape, source), target, out=out)
            assert (result.shape, result.sharding) == (whole.shape, target)
            assert out is None or result.local is out
            assert_same(result.local, local_of(target, rank, whole), (source, target, whole.shape))

    on_ranks(size, run)


def test_a_large_array_of_eight_dimensions_arrives(path):
    whole = numbered((3, 5, 2, 7, 4, 11, 9, 31), np.int32)
    last = PlacementSharding(LINE, [Shard(7)])

    def run(comm):
        result = comm.reshard(sharded(whole, ROWS, comm.get_rank()), last)
        assert_same(result.local, local_of(last, comm.get_rank(), whole))

    on_ranks(3, run)


@pytest.mark.parametrize("op", ["sum", "avg", "min"])
def test_a_value_survives_a_trip_through_a_pending_reduction(op):
    def run(comm):
        pending = comm.reshard(sharded(WHOLE, ROWS, comm.get_rank()), [Partial(op)])
        assert pending.sharding.reduce_op == op
        assert_same(comm.reshard(pending, [Replicate()]).local, WHOLE)

    on_ranks(3, run)


def test_a_rank_outside_the_source_needs_only_a_dtype():
    def run(comm):
        local = WHOLE if comm.get_rank() == 1 else None
        array = ShardedArray(local, WHOLE.shape, SingleDeviceSharding(1), np.float32)
        there = comm.reshard(array, PmapSharding([2, 0]))
        assert_same(there.local, [WHOLE[3:], np.empty(0, np.float32), WHOLE[:3]][comm.get_rank()])
        assert_same(comm.reshard(there, PmapSharding(range(3), None)).local, WHOLE)

    on_ranks(3, run)


def test_one_element_broadcast_to_a_shape_is_not_read_as_dense():
    def run(comm):
        local = np.broadcast_to(np.int16(comm.get_rank()), (1, 3000))
        result = comm.reshard(ShardedArray(local, (3, 3000), ROWS), COLUMNS)
        assert_same(result.local, np.arange(3, dtype=np.int16).repeat(1000).reshape(3, 1000))

    on_ranks(3, run)


def test_any_dlpack_object_will_do():
    def run(comm):
        local = OnlyDLPack(np.asfortranarray(local_of(ROWS, comm.get_rank(), WHOLE)))
        result = comm.reshard(ShardedArray(local, WHOLE.shape, ROWS), COLUMNS)
        assert isinstance(result.local, meshcomms.Array)
        assert_same(np.from_dlpack(result.local), local_of(COLUMNS, comm.get_rank(), WHOLE))

    on_ranks(3, run)


def test_a_nested_state_dict_is_one_batch_in_any_order(path):
    def run(comm):
        rank = comm.get_rank()
        state = {
            "model": {"w": sharded(WHOLE, ROWS, rank), "plain": WHOLE.astype(np.int8)},
            "moments": [sharded(2 * WHOLE, COLUMNS, rank), "text"],
            "kept": WHOLE,
            "step": 7,
        }
        if rank == 1:
            state = dict(reversed(state.items()))
        result = comm.reshard(state, {"model": COLUMNS, "moments": [P("x")], "kept": None})
        assert list(result) == list(state)
        assert (result["step"], result["moments"][1]) == (7, "text") and result["kept"] is WHOLE
        assert_same(result["model"]["w"].local, local_of(COLUMNS, rank, WHOLE))
        assert_same(result["model"]["plain"].local, local_of(COLUMNS, rank, WHOLE.astype(np.int8)))
        assert_same(result["moments"][0].local, local_of(ROWS, rank, 2 * WHOLE))

        out = {"w": np.zeros_like(WHOLE), "plain": sharded(np.zeros((5, 4), np.int8), ROWS, rank)}
        assert comm.reshard(result["model"], out=out)["w"] is out["w"]
        assert_same(out["w"], WHOLE)
        assert_same(out["plain"].local, state["model"]["plain"][s_[2 * rank : 2 * rank + 2]])

    on_ranks(3, run)


def test_plans_are_reused_and_old_ones_dropped():
    (comm,) = meshcomms.new_local_comms(1)
    for length in *range(300), 299, 299:
        comm.reshard(sharded(numbered([length]), SingleDeviceSharding(0), 0), PmapSharding([0]))
    cache = comm._plan_for.cache_info()
    assert (cache.hits, cache.misses, cache.currsize) == (2, 300, 128)


def with_local(local, sharding=ROWS):
    return {"array": {"w": ShardedArray(local, WHOLE.shape, sharding)}}


def read_only(array):
    array.flags.writeable = False
    return array


OWN = WHOLE[2:4]  # rank 1's
GAP = BoxSharding({0: s_[:2, :], 2: s_[3:, :]})


@pytest.mark.parametrize(
    ("change", "kind", "text"),
    [
        (with_local(WHOLE[:3]), InvalidArgumentError, r'"w".*\b3\b.*\b2\b|"w".*\b2\b.*\b3\b'),
        (with_local(OWN.ravel()), InvalidArgumentError, '"w"'),
        (with_local([OWN, OWN]), InvalidArgumentError, '"w"'),
        (with_local(None), InvalidArgumentError, '"w": a rank that has no local array'),
        (with_local("text"), TypeError, '"w": the local array must be an array'),
        (with_local(OWN.astype(object)), InvalidArgumentError, '"w": it holds Python'),
        (with_local(OWN.astype(np.int32)) | {"out": None}, MismatchError, '"w"'),
        (with_local(OWN, GAP), InvalidArgumentError, '"w": .*(gap|no rank|no shard)'),
        ({"target": ROWS, "out": None}, MismatchError, '"w"'),
        ({"target": P("z")}, InvalidArgumentError, "\"w\": .*no axis 'z'"),
        ({"target": P("x", "x")}, InvalidArgumentError, "\"w\": .*'x' is repeated"),
        ({"target": P(None, None, "x")}, InvalidArgumentError, '"w": .*longer than the shape'),
        ({"target": [Shard(2)]}, InvalidArgumentError, '"w": .*does not fit'),
        ({"target": [Partial("bor")]}, NotSupportedError, '"w": .*reduction is none of'),
        ({"target": SingleDeviceSharding(3)}, InvalidArgumentError, '"w".*rank 3'),
        ({"target": {}}, InvalidArgumentError, '"w": there is no target'),
        ({"target": {"w": COLUMNS, "v": ROWS}}, InvalidArgumentError, '"v" has no array'),
        ({"target": "columns"}, TypeError, "a str cannot be the target"),
        ({"array": OWN}, TypeError, "needs a ShardedArray"),
        ({"array": {}, "out": None}, MismatchError, 'arrays|"w"'),
        (
            {"array": {"a.b": OWN, "a": {"b": OWN}}, "out": None},
            InvalidArgumentError,
            "two entries",
        ),
        ({"out": {"w": np.zeros((5, 3), np.float32)}}, InvalidArgumentError, '"w"'),
        ({"out": {"w": np.zeros((5, 2))}}, InvalidArgumentError, '"w": the output is float64'),
        ({"out": {"w": read_only(numbered((5, 2)))}}, InvalidArgumentError, '"w": .*read-only'),
        ({"out": {"w": sharded(WHOLE, ROWS, 1)}}, InvalidArgumentError, "is not the target"),
        (
            with_local(WHOLE[:2]) | {"out": {"w": WHOLE[:, :2]}},
            InvalidArgumentError,
            '"w".*overlap',
        ),
        ({"timeout": -1}, InvalidArgumentError, "timeout is negative"),
    ],
)
def test_one_ranks_mistake_is_every_ranks_error_and_harms_nothing(change, kind, text):
    def run(comm):
        rank = comm.get_rank()
        out = local_of(COLUMNS, rank, 0 * WHOLE)
        right = {"array": {"w": sharded(WHOLE, ROWS, rank)}, "target": COLUMNS, "out": {"w": out}}
        expected = InvalidArgumentError if rank != 1 and kind is TypeError else kind
        with pytest.raises(expected, match=text) as caught:
            comm.reshard(**right | (change if rank == 1 else {}))
        assert rank == 1 or caught.value.culprits == [1]
        assert not out.any()
        comm.reshard(**right)
        assert_same(out, local_of(COLUMNS, rank, WHOLE))

    on_ranks(3, run)


def test_ctrl_c_ends_a_wait_for_a_late_rank():
    comms = meshcomms.new_local_comms(3)
    with interrupted():
        comms[0].reshard(sharded(WHOLE, ROWS, 0), COLUMNS)
    with pytest.raises(meshcomms.AbortedError, match="KeyboardInterrupt"):
        comms[1].reshard(sharded(WHOLE, ROWS, 1), COLUMNS)


def test_each_axis_of_a_mesh_has_its_communicators():
    mesh = Mesh([[4, 1], [0, 3]], ("x", "y"))

    def members(comm):
        children = mesh.split(comm, "x"), mesh.split(comm, "y")
        with pytest.raises(InvalidArgumentError, match="no axis 'z'"):
            mesh.split(comm, "z" if comm.get_rank() == 2 else "x")
        return [child and child.get_parent_ranks() for child in children]

    assert on_each(meshcomms.new_local_comms(5), members) == [
        [[4, 0], [0, 3]],
        [[1, 3], [4, 1]],
        [None, None],
        [[1, 3], [0, 3]],
        [[4, 0], [4, 1]],
    ]
