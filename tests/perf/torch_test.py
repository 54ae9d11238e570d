"""perf/compare's PyTorch races, on a tiny model. Nothing here depends on a speed."""

import importlib.util
import json
import os
import tempfile
import unittest
from pathlib import Path

from compare_test import compare

BLOCKS, WIDTH = 2, 16
# The backend is compiled on first use, into the cache.
TOOLS = {name: os.environ.get(name, "") for name in ("PATH", "XDG_CACHE_HOME")}


def save_tiny_model(folder):
    """Its words are the 256 bytes and an end mark, which two ranks cannot share evenly."""
    import torch
    from tokenizers.pre_tokenizers import ByteLevel
    from transformers import GPT2Config, GPT2LMHeadModel

    words = [*sorted(ByteLevel.alphabet()), "<|endoftext|>"]
    Path(folder, "vocab.json").write_text(json.dumps({word: i for i, word in enumerate(words)}))
    Path(folder, "merges.txt").write_text("#version: 0.2\n")
    marks = {"bos_token_id": 256, "eos_token_id": 256}
    config = GPT2Config(vocab_size=len(words), n_embd=WIDTH, n_layer=BLOCKS, n_head=4, **marks)
    model = GPT2LMHeadModel(config)
    torch.manual_seed(0)
    for parameter in model.parameters():  # or the biases would be zero, and the tokens all alike
        torch.nn.init.normal_(parameter)
    model.save_pretrained(folder)
    return sum(parameter.nbytes for parameter in model.parameters())


@unittest.skipUnless(os.environ.get("MC_TEST_FULL") == "1", "slow: set MC_TEST_FULL=1")
class Races(unittest.TestCase):
    def test_all_reduce_races_gloo_with_its_caveat(self):
        done, record = compare("torch_all_reduce -s 64,100K", **TOOLS)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn("Gloo runs extra threads", done.stdout)
        times, shim = record["races"]["torch_all_reduce"]
        rows = [(row["size"], row["target"], list(row["samples"])) for row in times["rows"]]
        both = ["meshcomms", "Gloo"]
        self.assertEqual(rows, [(64, 100, both), (102_400, None, both)])
        self.assertEqual([len(samples) for samples in shim["samples"].values()], [2] * 5)

    def test_a_wrong_sum_ends_the_race(self):
        fault = {"LD_PRELOAD": os.environ["PERF_TEST_FAULTS"], "PERF_TEST_FAULT": "last"}
        done, _ = compare("torch_all_reduce -s 1K -p none", **TOOLS, **fault)
        self.assertEqual(done.returncode, 1)
        self.assertIn('gave wrong values in "all_reduce meshcomms ', done.stderr)

    def test_jaxs_psum_races_gloo_in_both_ways(self):
        done, record = compare("jax_psum -s 64", **TOOLS)
        self.assertEqual(done.returncode, 0, done.stderr)
        names = [list(table["rows"][0]["samples"]) for table in record["races"]["jax_psum"]]
        self.assertEqual(names, [["meshcomms", "Gloo"]] * 2 + [["XLA alone", "Gloo"]])

    def test_reshard_and_weight_sync_race_gloo(self):
        done, record = compare("reshard weight_sync -s 10000", **TOOLS)
        self.assertEqual(done.returncode, 0, done.stderr)
        (reshard,), (sync,) = record["races"].values()
        rows = [(row["collective"], row["size"], *row["samples"]) for row in reshard["rows"]]
        names = ("rows to columns", "rows to replicated")
        self.assertEqual(rows, [(name, 10_000, "meshcomms", "Gloo") for name in names])
        self.assertEqual(sync["server_bytes"], 81 * 2**20)
        self.assertEqual([len(row["samples"]) for row in sync["rows"]], [2] * 5)

    def test_checkpoints_race_dcp_and_measure_their_costs(self):
        done, record = compare("checkpoint -s 48K", **TOOLS)
        self.assertEqual(done.returncode, 0, done.stderr)
        main, others, costs = record["races"]["checkpoint"]
        for row in main["rows"] + others["rows"]:
            self.assertEqual((row["size"], *row["samples"]), (48 * 48 * 1024, "meshcomms", "DCP"))
        self.assertEqual([len(table["rows"]) for table in (main, others, costs)], [2, 4, 12])

    def test_a_wrong_shard_ends_the_race(self):
        fault = {"LD_PRELOAD": os.environ["PERF_TEST_FAULTS"], "PERF_TEST_FAULT": "shard"}
        done, _ = compare("reshard -s 1K -p none", **TOOLS, **fault)
        self.assertEqual(done.returncode, 1)
        self.assertIn('gave wrong values in "reshard meshcomms columns 16 ', done.stderr)

    @unittest.skipUnless(importlib.util.find_spec("transformers"), "needs transformers")
    def test_larger_steps_of_adamw_change_more_and_arrive(self):
        with tempfile.TemporaryDirectory() as folder:
            save_tiny_model(folder)
            done, record = compare(f"adamw --model {folder}", **TOOLS)
        self.assertEqual(done.returncode, 0, done.stderr)
        if "are left out" in done.stderr:
            self.skipTest(done.stderr)
        small, large = (table["figures"][0]["value"] for table in record["races"]["adamw"])
        self.assertLess(small, large)

    @unittest.skipUnless(importlib.util.find_spec("transformers"), "needs transformers")
    def test_the_meter_sees_every_call_and_outputs_are_gloos(self):
        with tempfile.TemporaryDirectory() as folder:
            model_bytes = save_tiny_model(folder)
            workloads = "ddp,fsdp2,decoding"
            done, record = compare(f"torch_models -w {workloads} --model {folder}", **TOOLS)
        self.assertEqual(done.returncode, 0, done.stderr)
        ddp, fsdp2, decoding = (table["runs"] for table in record["races"]["torch_models"])
        for backend in ("meshcomms", "Gloo"):
            self.assertEqual(ddp[backend]["bytes"], model_bytes)
            # A block is gathered twice and reduced once. The rest stays gathered for the backward.
            self.assertEqual(fsdp2[backend]["calls"], 3 * BLOCKS + 2)
            self.assertEqual(decoding[backend]["calls"], 32 * (2 * BLOCKS + 1))
        self.assertEqual(ddp["meshcomms"]["outputs"], ddp["Gloo"]["outputs"])
        self.assertEqual(fsdp2["meshcomms"]["outputs"], fsdp2["Gloo"]["outputs"])
        self.assertGreater(len(set(decoding["meshcomms"]["outputs"][0])), 3)


if __name__ == "__main__":
    unittest.main(verbosity=2)
