"""Hugging Face's models: a whole job, tied heads, and exports that from_pretrained opens."""

import os
import signal

import jobs
import meshcomms
import pipeline_job
import pytest
import torch
import torch.distributed.checkpoint as dcp
import transformers
from meshcomms import NotSupportedError, checkpoint
from states import assert_same
from support import downloads
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, LlamaForCausalLM

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
transformers.logging.disable_progress_bar()


@pytest.fixture(params=["tiny", pytest.param(SMOL, marks=downloads)])
def llama(request, tmp_path):
    if request.param != "tiny":
        return request.param
    sizes = {"vocab_size": 256, "hidden_size": 24, "intermediate_size": 37}
    config = transformers.LlamaConfig(
        num_hidden_layers=3, num_attention_heads=2, tie_word_embeddings=True, **sizes
    )
    LlamaForCausalLM(config).save_pretrained(tmp_path / "tiny")
    return str(tmp_path / "tiny")


def test_a_killed_job_resumes_bit_for_bit_and_its_weights_reach_a_server(llama, tmp_path):
    def die_after_saving(saver, state, path, *, step, keep):
        if step == 4:
            saver.wait()
        save(saver, state, path, step=step, keep=keep)
        if step == 4:
            jobs.meet("saving", torch.distributed.get_rank(), range(4))
            os.kill(os.getpid(), signal.SIGKILL)

    def train(folder, hands_over=False):
        def body(rank, size):
            if rank == 4:
                served = pipeline_job.serve(llama, folder, 7)
                torch.save(served.state_dict(), tmp_path / "served")
                return
            jobs.join(rank, 4)
            with meshcomms.new_comm() as comm:
                model = pipeline_job.train(comm, llama, folder, 7)
                if hands_over:
                    pipeline_job.hand_over(comm, model, folder, 7)

        return body

    straight, killed, save = tmp_path / "straight", tmp_path / "killed", checkpoint.Saver.save
    jobs.run(train(straight), 4, joins=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checkpoint.Saver, "save", die_after_saving)
        jobs.run(train(killed), 4, killed=range(4), joins=False)
    assert checkpoint.latest(killed / "steps") in (2, 4)
    with pytest.MonkeyPatch.context() as patch:
        # So that only the checkpoint can bring the generators to where they were.
        patch.setattr(torch, "manual_seed", lambda _: torch.default_generator.manual_seed(99))
        jobs.run(train(killed, hands_over=True), 5, joins=False)

    assert checkpoint.steps(killed / "steps") == [6, 7]
    for rank in range(4):
        for name in "generator", "loader", "scheduler", "optimizer", "model":
            ends = (checkpoint.read(each / "steps", name, rank=rank) for each in (killed, straight))
            assert_same(*ends)
    exported, report = AutoModelForCausalLM.from_pretrained(
        killed / "export", output_loading_info=True
    )
    assert not any(report.values())
    weights = checkpoint.read(straight / "steps", "model")
    assert not torch.equal(weights["lm_head.weight"], weights["model.embed_tokens.weight"])
    for got in exported.state_dict(), torch.load(tmp_path / "served"):
        assert_same(sorted(got.items()), sorted(weights.items()))


def check_tied(kind, name, folder):
    want = kind.from_pretrained(name, dtype=torch.float32)
    model = kind.from_config(AutoConfig.from_pretrained(name), dtype=torch.float32)
    source = transformers.utils.cached_file(name, "model.safetensors")
    assert_same(checkpoint.load(model, os.path.dirname(source), cast=True), want)
    checkpoint.save({"model": model, "step": 3}, folder / "run")
    checkpoint.export(folder / "run", "model", folder / "export")
    exported, report = kind.from_pretrained(folder / "export", output_loading_info=True)
    assert not any(report.values())
    assert_same(exported, want)
    assert exported.lm_head.weight is exported.get_input_embeddings().weight


def test_a_model_with_a_tied_head_loads_and_exports(llama, tmp_path):
    check_tied(AutoModelForCausalLM, llama, tmp_path)


@downloads
def test_t5_loads_and_exports(tmp_path):
    check_tied(AutoModelForSeq2SeqLM, "google-t5/t5-small", tmp_path)


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_folder_of_torchs_own_checkpoints_is_named(tmp_path):
    dcp.save({"w": torch.ones(2)}, checkpoint_id=tmp_path)
    with pytest.raises(NotSupportedError, match="torch.distributed.checkpoint"):
        checkpoint.exists(tmp_path)


def test_an_export_is_of_one_model_with_its_own_names(tmp_path):
    def make(**options):
        sizes = {"vocab_size": 16, "hidden_size": 8, "intermediate_size": 8}
        config = transformers.LlamaConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)
        config.update(options)
        return LlamaForCausalLM(config)

    normed, odd = make(), make(callback=object())
    torch.nn.utils.parametrizations.weight_norm(normed.lm_head)
    pair = torch.nn.ModuleDict({"teacher": make(), "student": make(rms_norm_eps=0.5)})
    average = torch.optim.swa_utils.AveragedModel(make())
    checkpoint.save(
        {"pair": pair, "average": average, "normed": normed, "odd": odd}, tmp_path / "a"
    )
    for part, model in ("pair.student", pair["student"]), ("average.module", average.module):
        checkpoint.export(tmp_path / "a", part, tmp_path / part)
        assert_same(exported := AutoModelForCausalLM.from_pretrained(tmp_path / part), model)
        assert exported.config.rms_norm_eps == model.config.rms_norm_eps
    for part, words in [
        ("average", 'export the part "average.module"'),
        ("normed", "its class does not name"),
        ("odd", "not JSON"),
    ]:
        with pytest.raises(meshcomms.Error, match=words):
            checkpoint.export(tmp_path / "a", part, tmp_path / "refused")
    assert not (tmp_path / "refused").exists()
