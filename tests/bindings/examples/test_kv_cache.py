"""examples/python/kv_cache.py, which itself compares its tokens with those of one process."""

import os
import subprocess
import sys
from pathlib import Path

from support import downloads

EXAMPLE = Path(__file__).parents[3] / "examples/python/kv_cache.py"
MATCH = "all 72 tokens match those of one process"

# In the example's process, since importing transformers takes most of the time. The weights are
# large, so that each token depends on the whole cache.
WITH_A_TINY_MODEL = """
import runpy, sys, tokenizers, torch, transformers
example, folder = sys.argv[1:]
torch.manual_seed(0)
config = transformers.GPT2Config(
    vocab_size=128, n_embd=32, n_layer=3, n_head=4, initializer_range=0.5,
    bos_token_id=0, eos_token_id=0
)
transformers.GPT2LMHeadModel(config).double().save_pretrained(folder)
letters = tokenizers.Tokenizer(tokenizers.models.BPE({chr(i): i for i in range(128)}, []))
transformers.PreTrainedTokenizerFast(tokenizer_object=letters).save_pretrained(folder)
runpy.run_path(example)["main"](folder)
"""


def lines_of(*arguments, **variables):
    env = os.environ | {"OMP_NUM_THREADS": "1", "HF_HUB_DISABLE_TELEMETRY": "1"} | variables
    command = [sys.executable, *arguments]
    return subprocess.check_output(command, env=env, text=True, timeout=600).splitlines()


def test_a_tiny_models_tokens_match(tmp_path):
    *answers, verdict = lines_of("-c", WITH_A_TINY_MODEL, EXAMPLE, tmp_path, HF_HUB_OFFLINE="1")
    assert verdict == MATCH
    assert len({answer.partition(" -> ")[2] for answer in answers}) == 3


@downloads
def test_a_real_models_tokens_match(path):
    assert lines_of(EXAMPLE)[-1] == MATCH
