"""Checkpoints that each format's release has written, which must open for ever."""

import collections
from pathlib import Path

import numpy as np
import pytest
import torch
from meshcomms import MismatchError, checkpoint
from states import Holder, assert_same
from support import on_ranks
from torch import nn

KEPT = Path(__file__).parents[2] / "checkpoint"
FIRST = KEPT / "version1-python"


def attention(order):
    rows = {"q": 3, "k": 4}
    return nn.ModuleDict({name: nn.Linear(2, rows[name], bias=False) for name in order})


def odd_arrays(values):
    tensor = torch.tensor(values, dtype=torch.float32)
    return {
        "complex64": tensor * 1j,
        "float8_e4m3fnuz": tensor.to(torch.float8_e4m3fnuz),
        "float8_e8m0fnu": tensor.to(torch.float8_e8m0fnu),
        "big_endian": np.array(values, ">f4"),
        "record": np.array([tuple(values[:2])], "i2,f4"),
    }


def test_format_1_gives_its_odd_types_and_values():
    odd = odd_arrays([8, 8, 8]) | {"text": np.zeros(3, "U2")}
    state = {"odd": odd, "grown": Holder({"items": [torch.zeros(2)]}), "note": None, "best": 0}
    state["embedding"] = state["head"] = torch.zeros(4)
    checkpoint.load(state, FIRST)
    assert_same(odd, odd_arrays([1, 2, 4]) | {"text": np.array(["a", "bc", "é"])})
    assert_same(state["grown"].state, {"items": [torch.full((2,), float(n)) for n in range(6)]})
    assert (state["note"], state["best"], state["head"].tolist()) == ("1.10", 1.5, [0, 1, 2, 3])
    arrays, values = checkpoint.describe(FIRST)
    assert checkpoint.read(FIRST).keys() == arrays.keys() | values.keys()


@pytest.mark.parametrize("name, rate", [("named", 0.25), ("tensor_lr", torch.tensor(0.75))])
@pytest.mark.parametrize("order", ["qk", "kq"])
def test_format_1_gives_named_parameters_their_own_moments(order, name, rate):
    model = attention(order)
    optimizer = torch.optim.Adam(model.named_parameters(), lr=rate * 2)
    checkpoint.load({name: optimizer}, FIRST)
    assert_same(optimizer.param_groups[0]["lr"], rate)
    for key, moment in ("q", 0.1), ("k", 0.2):
        weight = model[key].weight
        assert_same(optimizer.state[weight]["exp_avg"], torch.full(weight.shape, moment))


def test_format_1_gives_other_optimizers_their_state_by_position_and_shape():
    model, weight = attention("qk"), nn.Parameter(torch.zeros(2, dtype=torch.complex64))
    state = {
        "unnamed": torch.optim.SGD(model.parameters()),
        "unused": torch.optim.Adam(model.parameters()),
        "complex_adam": torch.optim.Adam([weight]),
    }
    unnamed, unused, complex_adam = checkpoint.load(state, FIRST).values()
    assert_same(unnamed.state[model["k"].weight], {"momentum_buffer": torch.full((4, 2), 2.0)})
    assert (unused.state, unused.param_groups[0]["lr"]) == ({}, 0.125)
    assert_same(complex_adam.state[weight]["exp_avg"], torch.tensor([0.1 + 0.2j, 0.3j]))
    with pytest.raises(MismatchError, match="order of the save"):
        checkpoint.load({"unnamed": torch.optim.SGD(attention("kq").parameters())}, FIRST)


def test_format_2_gives_each_rank_its_state():
    def body(comm):
        rank, state = comm.get_rank(), checkpoint.read(KEPT / "version2", comm=comm)
        assert state["embedding"] is state["head"]
        assert_same(state["head"], np.arange(30, dtype=np.float32).reshape(5, 6) / 4)
        assert_same(state["fnuz"], torch.tensor([1, 2, 3]).to(torch.float8_e4m3fnuz))
        assert (state["own"].tolist(), state["seed"]) == ([rank, rank + 1], 10 + rank)
        queue = collections.deque([np.float16(1.5)], 3)
        assert_same(state["values"], [collections.Counter(a=2), {1, 2}, b"\0", queue])

    on_ranks(2, body)
    model = nn.Linear(2, 1, bias=False)
    optimizer = torch.optim.SGD(model.parameters())
    checkpoint.load({"model": model, "optimizer": optimizer}, KEPT / "version2")
    assert model.weight.tolist() == [[0.5, 0]]
    assert optimizer.state[model.weight]["momentum_buffer"].tolist() == [[1, 2]]
