"""What comes back has the type that was saved, and a cast gives torch's or NumPy's value."""

import argparse
import array
import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import itertools
import json
import math
import pathlib
import struct
import subprocess
import types
import warnings

import ml_dtypes
import numpy as np
import pytest
import torch
from meshcomms import InvalidArgumentError, MismatchError, NotFoundError, checkpoint
from meshcomms.weight_sync import Publisher, Subscriber
from states import assert_same, bits_of

Pair = collections.namedtuple("Pair", "first second")
Colour = enum.Enum("Colour", "RED GREEN")


@dataclasses.dataclass(frozen=True)
class Progress:
    first: object
    second: object


ALL_TORCH = {each for each in vars(torch).values() if isinstance(each, torch.dtype)}
TORCH = sorted((each for each in ALL_TORCH if "torch.q" not in str(each)), key=str)
NUMPY = [*"?bBhHiIlLefdgFDG", ">f4", ">i2", ">c8", "U3", "S5", "V3", "M8[ns]", "m8[D]", "i1,>f8"]
NUMPY += [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3, ml_dtypes.float6_e2m3fn, ml_dtypes.int4]
FLOATS = [each for each in TORCH if each.is_floating_point and "x2" not in str(each)]


def patterned(dtype, start):
    itemsize = dtype.itemsize if isinstance(dtype, torch.dtype) else np.dtype(dtype).itemsize
    data = (np.arange(start, start + 6 * itemsize) % 5 % 2).astype(np.uint8).reshape(2, -1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # some types are experimental
        return (torch.from_numpy(data) if isinstance(dtype, torch.dtype) else data).view(dtype)


def by_checkpoint(source, target, folder, **options):
    checkpoint.save(source, folder)
    return checkpoint.load(target, folder, **options)


def by_pull(source, target, folder, **options):
    with Publisher(source) as publisher:
        publisher.publish(1)
        with Subscriber(publisher.address, target, **options) as subscriber:
            subscriber.pull()
    return target


either_way = pytest.mark.parametrize("carry", [by_checkpoint, by_pull])


@either_way
@pytest.mark.filterwarnings("ignore:.*experimental")
def test_every_type_of_element_comes_back(tmp_path, carry):
    def make(start):
        return {f"{n} {each}": patterned(each, start) for n, each in enumerate(TORCH + NUMPY)}

    assert_same(carry(make(1), make(2), tmp_path), make(1))
    if carry is by_checkpoint:
        assert_same(checkpoint.read(tmp_path), make(1))


@either_way
@pytest.mark.parametrize(
    "source, target",
    [
        (torch.float8_e4m3fnuz, torch.float8_e5m2fnuz),
        (torch.float8_e8m0fnu, torch.uint8),
        (torch.complex64, torch.float64),
        (">f4", ">i4"),
        (">f4", "<f4"),
        ("M8[s]", "M8[ns]"),
        ("i2,i2", "f4"),
    ],
)
def test_another_type_of_the_same_size_is_refused(tmp_path, carry, source, target):
    state = {"w": patterned(target, 2)}
    with pytest.raises(MismatchError, match='"w"'):
        carry({"w": patterned(source, 1)}, state, tmp_path)
    assert_same(state["w"], patterned(target, 2))


@either_way
def test_every_floating_type_casts_to_every_other_as_in_torch(tmp_path, carry):
    # All that a byte can hold, and values between those, within the range of every type.
    codes = torch.arange(256, dtype=torch.uint8)
    wide = torch.cat([torch.linspace(0.02, 200, 999), 1 + torch.arange(65) / 64])
    sources, targets = {}, {}
    for source, target in itertools.permutations(FLOATS, 2):
        values = codes.view(source) if source.itemsize == 1 else wide.to(source)
        as_float = values.float()
        is_kept = (as_float.abs() <= 200) & (as_float > 0.01 if "e8m0" in str(target) else True)
        sources[f"{source} {target}"] = as_float[is_kept].to(source)
        targets[f"{source} {target}"] = torch.ones(int(is_kept.sum())).to(target)
    for name, got in carry(sources, targets, tmp_path, cast=True).items():
        assert bits_of(got) == bits_of(sources[name].float().to(got.dtype)), name


@either_way
def test_numpys_own_floats_and_complex_numbers_cast_too(tmp_path, carry):
    pairs = [(">f4", "f2"), ("f2", ">f8"), (">f2", ">f4"), ("g", "f4"), ("f8", "g"), ("F", "D")]
    pairs += [(">c8", "D"), (ml_dtypes.bfloat16, "f4"), (">f4", ml_dtypes.float8_e4m3)]
    for source, target in pairs:
        got = carry(
            {"w": np.array([1, 2, 3], source)}, {"w": np.zeros(3, target)}, tmp_path, cast=True
        )
        assert got["w"].tolist() == [1, 2, 3], (source, target)
    for target in ">i4", "F":
        with pytest.raises(MismatchError):
            carry({"w": np.ones(3, ">f4")}, {"w": np.zeros(3, target)}, tmp_path, cast=True)


@pytest.mark.parametrize(
    "name",
    [
        "8_e4m3b11fnuz",
        "8_e4m3",
        "8_e3m4",
        "6_e2m3fn",
        "6_e3m2fn",
        "4_e2m1fn",
        "8_e4m3fnuz",
        "8_e5m2fnuz",
    ],
)
def test_small_floats_cast_as_in_ml_dtypes(tmp_path, name):
    def cast(values, dtype):
        template = {"w": np.zeros(len(values), dtype)}
        return by_checkpoint({"w": values}, template, tmp_path, cast=True)["w"]

    kind = getattr(ml_dtypes, f"float{name}")
    codes = np.arange(2 ** int(name[0]), dtype=np.uint8).view(kind)
    wide = cast(codes, "f4")
    assert repr(wide.tolist()) == repr(codes.astype("f4").tolist())
    finite = np.sort(wide[np.isfinite(wide)])
    ties = (finite[1:] + finite[:-1]) / 2
    between = np.concatenate([finite, ties, np.nextafter(ties, 99), np.nextafter(ties, -99)])
    assert_same(cast(between, kind), between.astype(kind))
    largest = max(wide[~np.isnan(wide)])
    assert cast(np.array([1e9, -np.inf]), kind).tolist() == [largest, -largest]


CONTAINERS = [
    lambda a, b: [a, b],
    lambda a, b: (a, b),
    Pair,
    Progress,
    lambda a, b: {3: a, "x.y": b},
    lambda a, b: collections.OrderedDict(z=a, a=b),
    lambda a, b: collections.defaultdict(list, z=a, a=b),
    lambda a, b: collections.Counter({"z": a, "a": b}),
    lambda a, b: collections.deque([a, b], 5),
    lambda a, b: collections.UserDict(z=a, a=b),
    lambda a, b: collections.UserList([a, b]),
    lambda a, b: types.SimpleNamespace(z=a, a=b),
]
VALUES = [None, True, 2**100, -0.0, math.nan, "\0\udc80é", b"\xff\0", bytearray(b"a"), 1j]
VALUES += [{1, "a"}, frozenset({(1, 2)}), range(1, 9, 2), array.array("h", [1, -1]), Colour.GREEN]
VALUES += [decimal.Decimal("1.10"), fractions.Fraction(1, 3), pathlib.Path("/a"), {"$set": []}]
VALUES += [datetime.datetime(2020, 1, 2, tzinfo=datetime.timezone.utc), datetime.timedelta(1, 2)]
VALUES += [np.int8(3), np.float32(0.1), np.bool_(True), np.str_("a"), np.dtype(">f2"), {(1, 2): 3}]
VALUES += [torch.bfloat16, torch.device("cpu"), torch.Size([2]), argparse.Namespace(a=(1,)), [], {}]
VALUES += [collections.ChainMap({"a": 1}, {"a": 2})]


def test_containers_and_values_keep_their_types(tmp_path):
    def make(number):
        return {
            "with arrays": [each(np.full(2, number), number) for each in CONTAINERS],
            "without": [each((number,), b"") for each in CONTAINERS],
        }

    values = dict(enumerate(VALUES))
    checkpoint.save(make(1) | values, tmp_path)
    assert_same(checkpoint.read(tmp_path), make(1) | values)
    assert_same(checkpoint.load(make(2) | dict.fromkeys(values), tmp_path), make(1) | values)


class Tagged(dict):
    pass


@pytest.mark.parametrize(
    "value",
    [object(), len, Tagged(a=1), collections.defaultdict(lambda: 1), type("S", (str,), {})()],
)
def test_a_value_that_would_not_come_back_is_refused(tmp_path, value):
    with pytest.raises(TypeError, match='"odd".*would not come back'):
        checkpoint.save({"odd": value}, tmp_path)
    with pytest.raises(InvalidArgumentError, match='"odd".*Python objects'):
        checkpoint.save({"odd": np.array([None, value][:1])}, tmp_path)


@pytest.mark.parametrize(
    "dtype, nbytes, name",
    [
        ("C64", 32, "complex64"),
        ("F8_E8M0", 4, "float8_e8m0fnu"),
        ("F8_E4M3FNUZ", 4, "float8_e4m3fnuz"),
        ("F8_E5M2FNUZ", 4, "float8_e5m2fnuz"),
        ("F4", 2, "float4_e2m1fn_x2"),
        ("F6_E2M3", 3, "uint8"),
        ("F6_E3M2", 3, "uint8"),
    ],
)
def test_a_safetensors_file_opens_whatever_its_types_and_its_metadata_stays_text(
    tmp_path, dtype, nbytes, name
):
    metadata = {"version": "1.10", "flag": "true", "list": "[1, 2]"}
    header = {
        "__metadata__": metadata,
        "plain": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]},
        "odd": {"dtype": dtype, "shape": [4], "data_offsets": [4, 4 + nbytes]},
    }
    text, data = json.dumps(header).encode(), bytes(range(nbytes))
    file = tmp_path / "model.safetensors"
    file.write_bytes(struct.pack("<Q", len(text)) + text + struct.pack("<f", 2.5) + data)
    assert "odd" in subprocess.check_output(["meshcomms-checkpoint", "ls", file], text=True)
    assert checkpoint.describe(file).values == metadata
    state = checkpoint.read(file)
    assert (state["plain"].item(), state["version"]) == (2.5, "1.10")
    assert (state["odd"].dtype, bits_of(state["odd"])) == (getattr(torch, name), data)
    assert checkpoint.load({"version": None}, file) == {"version": "1.10"}


def test_controls_in_a_name_reach_no_message(tmp_path):
    name = "w\x1b[2J\x9b"
    checkpoint.save({name: np.zeros(2)}, tmp_path)
    for error, state in (MismatchError, {name: np.zeros(3)}), (NotFoundError, {"w": np.zeros(2)}):
        with pytest.raises(error, match=r"w\\x1b\[2J") as caught:
            checkpoint.load(state, tmp_path)
        assert str(caught.value).isprintable()
