"""With a store of the caller's, new_comm reads the launchers' variables as the C library does."""

import meshcomms
import pytest
from support import DictStore


@pytest.mark.parametrize(
    "variables",
    [
        {"FLUX_TASK_RANK": "0", "FLUX_JOB_SIZE": "3"},
        {"PALS_RANKID": "0", "WORLD_SIZE": "3"},
        {"JOB_COMPLETION_INDEX": "0", "WORLD_SIZE": "3"},
        {"TORCHCOMM_RANK": "0", "TORCHCOMM_SIZE": "3"},
    ],
    ids=" ".join,
)
def test_a_launchers_rank_waits_for_its_peers(variables, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(meshcomms.TimeoutError) as caught:
        meshcomms.new_comm(store=DictStore(), timeout=0.01)
    assert caught.value.culprits == [1, 2]


@pytest.mark.parametrize("store", [None, DictStore()], ids=["built_in", "own"])
def test_a_rank_with_no_size_is_refused_with_the_cure(store, monkeypatch):
    monkeypatch.setenv("PMIX_RANK", "1")
    with pytest.raises(meshcomms.InvalidArgumentError, match="set WORLD_SIZE"):
        meshcomms.new_comm(store=store)
