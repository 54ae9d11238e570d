"""The files: the format as documented, plain models, bad input, and meshcomms-checkpoint."""

import json
import os
import pty
import resource
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
from meshcomms import (
    DamagedError,
    InvalidArgumentError,
    MismatchError,
    NotFoundError,
    NotSupportedError,
    checkpoint,
)
from meshcomms.sharding import PmapSharding, ShardedArray
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from support import downloads, on_ranks, output_of
from xxhash import xxh3_64_intdigest as xxh3

KEPT = Path(__file__).parents[2] / "checkpoint/version1"
INDEX = "meshcomms.index.json"
RANDOM = np.random.default_rng(8)
# As in GPT-2.
MODEL = {
    "wte.weight": RANDOM.random((101, 24), np.float32),
    "h.0.attn.bias": RANDOM.random((1, 1, 7, 7)) > 0.5,
    "h.0.attn.c_attn.weight": RANDOM.random((24, 72)).astype(np.float16),
    "h.0.ln_1.bias": RANDOM.random(24),
    "an odd/名前 😀\t": np.arange(5, dtype=np.int16),
    "scalar": np.array(3, np.uint32),
    "empty": np.zeros((0, 3), np.int8),
}


def sharded(arrays, rank, size, split, fill=None):
    def shard(whole):
        if not whole.ndim:
            return whole if fill is None else np.full_like(whole, fill)
        sharding = PmapSharding(range(size), split % whole.ndim)
        local = whole[sharding.devices_indices_map(whole.shape)[rank]]
        local = local if fill is None else np.full_like(local, fill)
        return ShardedArray(local, whole.shape, sharding)

    return {name: shard(whole) for name, whole in arrays.items()}


def assert_same(got, want):
    assert got.keys() == want.keys()
    for name in want:
        x, y = (getattr(each[name], "local", each[name]) for each in (got, want))
        np.testing.assert_array_equal(x, y, err_msg=name, strict=True)


def assert_loads(path, arrays=MODEL, size=3, split=-1):
    def load(comm):
        state = sharded(arrays, comm.get_rank(), size, split, fill=1)
        assert_same(
            checkpoint.load(state, path, comm), sharded(arrays, comm.get_rank(), size, split)
        )

    on_ranks(size, load)


@pytest.fixture
def saved(tmp_path):
    folder = tmp_path / "my run/步骤 1"
    on_ranks(
        2,
        lambda comm: checkpoint.save(
            sharded(MODEL, comm.get_rank(), 2, 0) | {"step": 7}, folder, comm
        ),
    )
    return folder


@pytest.fixture
def plain(tmp_path):
    """Two files and their index, which as in Hugging Face's cache are links out of the folder."""
    folder, places = tmp_path / "snapshot", {}
    folder.mkdir()
    for number in 1, 2:
        name = f"model-0000{number}-of-00002.safetensors"
        own = dict(list(MODEL.items())[number - 1 :: 2])
        save_file(own, tmp_path / f"blob{number}", {"format": "pt"})
        (folder / name).symlink_to(f"../blob{number}")
        places |= dict.fromkeys(own, name)
    index = {"metadata": {"total_size": 1}, "weight_map": places}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2))
    return folder


def index_in(folder):
    (file,) = folder.glob("*.json")
    return file


def tool(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run(["meshcomms-checkpoint", *arguments], text=True, timeout=120, **options)


def flip(file, offset):
    data = bytearray(file.read_bytes())
    data[offset] ^= 4
    file.write_bytes(data)


# ---- The format, from docs/formats.md alone ----


def pair(a, b):
    return xxh3(struct.pack("<QQ", a, b % 2**64))


def digest(value):
    if isinstance(value, str):
        return pair(1, xxh3(value.encode()))
    if isinstance(value, int):
        return pair(2, value)
    if isinstance(value, dict):
        return pair(4, sum(pair(xxh3(key.encode()), digest(each)) for key, each in value.items()))
    result = 3
    for item in value:
        result = pair(result, digest(item))
    return result


def checksum_of(index):
    return f"{digest({key: value for key, value in index.items() if key != 'checksum'}):016x}"


def boxes_in(index, file):
    """In the order of their data: each one's array, its spans, and the bytes of a block."""

    def order(name):
        return -np.dtype(layout_of(index, name)["type"]).itemsize, name.encode()

    return [
        (name, [(at, at + n) for at, n in zip(box[2::2], box[3::2], strict=True)], box[1])
        for name in sorted(index["arrays"], key=order)
        for box in layout_of(index, name)["boxes"]
        if box[0] == file
    ]


def layout_of(index, name):
    return index["layouts"][index["arrays"][name]]


def test_the_safetensors_package_and_the_documented_format_give_every_array(saved):
    index = json.loads((saved / INDEX).read_text())
    assert (index["checksum"], index["values"]["step"]) == (checksum_of(index), "7")
    layouts = {name: layout_of(index, name) for name in index["arrays"]}
    arrays = {name: np.zeros(layout["shape"], layout["type"]) for name, layout in layouts.items()}
    for number, file in enumerate(index["files"]):
        tensors, content = load_file(saved / file["name"]), (saved / file["name"]).read_bytes()
        assert file["bytes"] == len(content)
        assert file["header_checksum"] == f"{xxh3(content[: file['header_bytes']]):016x}"
        joined = sums = b""
        for name, spans, step in boxes_in(index, number):
            tensor = tensors.pop(f"{name}[{','.join(f'{a}:{b}' for a, b in spans)}]")
            arrays[name][tuple(slice(*span) for span in spans)] = tensor
            joined += (data := tensor.tobytes())
            for at in range(0, len(data), step):
                sums += struct.pack("<Q", xxh3(data[at : at + step]))
        assert content[file["header_bytes"] :] == joined + sums and file["header_bytes"] % 8 == 0
        assert {name: each.tobytes() for name, each in tensors.items()} == {"checksums": sums}
    assert_same(arrays, MODEL)


def test_the_kept_checkpoint_of_format_1_has_its_values():
    arrays, values = checkpoint.describe(KEPT)
    trainer = {"betas": (0.9, 0.999), "best": float("inf"), "seen": {3: "é"}}
    assert values == {"step": 1200, "trainer": trainer}
    assert (arrays["empty"], arrays["layer 0.bias"]) == (((0, 4), "float16"), ((3,), "bfloat16"))
    assert_loads(KEPT, {"embedding/词": np.arange(30, dtype=np.float32).reshape(5, 6) / 4})


@pytest.mark.parametrize("kind", ["saved", "plain"])
@pytest.mark.parametrize("encoding", ["ascii", "utf-8", "utf-8-sig", "utf-16"])
def test_an_index_that_was_saved_again_still_loads(request, kind, encoding):
    folder = request.getfixturevalue(kind)
    index = json.loads(index_in(folder).read_text())
    text = json.dumps(index, indent="\t", sort_keys=True, ensure_ascii=encoding == "ascii")
    index_in(folder).write_text(f" {text}\n\n", encoding, newline="\r\n")
    assert_loads(folder)


def change_box(index, place, value):
    layout_of(index, "wte.weight")["boxes"][1][place] = value


def copies(*each):
    return lambda index: index["arrays"].update(scalar={"copies": list(each), "use_first": 0})


@pytest.mark.parametrize(
    "change, error, words",
    [
        (lambda i: i.update(version=3, arrays=7), NotSupportedError, "version 3.* up to 2"),
        (lambda i: i["files"][1].update(name="../x"), DamagedError, '"../x" lies outside'),
        (lambda i: i["files"][1].update(name="a//../../x"), DamagedError, "lies outside"),
        (lambda i: i["files"][1].update(name=str(KEPT / INDEX)), DamagedError, "lies outside"),
        (lambda i: i["files"][1].update(name="."), DamagedError, "not a regular file"),
        (lambda i: i["files"][1].update(bytes=2**40, header_bytes=2**30), DamagedError, "header"),
        (lambda i: i.pop("values"), DamagedError, '"values" is missing'),
        (lambda i: change_box(i, 0, 2), DamagedError, "layout .*file 2 of 2"),
        (lambda i: change_box(i, 1, 0), DamagedError, "layout .*block of 0"),
        (lambda i: change_box(i, 2, -4), DamagedError, "layout .*6 whole numbers"),
        (lambda i: change_box(i, 2, 52), DamagedError, "layout .*outside the shape"),
        (lambda i: change_box(i, 2, 50), DamagedError, "wte.weight.*each element once"),
        (lambda i: change_box(i, 3, 49), DamagedError, "do not just fill"),
        (lambda i: layout_of(i, "empty").update(shape=[2**40] * 2), DamagedError, "too large"),
        (lambda i: layout_of(i, "empty").update(type="int4"), DamagedError, 'layout .*"int4"'),
        (lambda i: layout_of(i, "scalar").update(type="int32"), MismatchError, "scalar.*int32"),
        (lambda i: i["arrays"].update(empty=99), DamagedError, "empty.*none of the 7 layouts"),
        (lambda i: i["arrays"].update(empty="empty"), DamagedError, "empty.*not stored"),
        (lambda i: i["arrays"].pop("empty"), NotFoundError, '"empty".*among the 6'),
        (copies(), DamagedError, 'scalar.*no "copies"'),
        (copies([0, 1, 0]), DamagedError, "scalar.*rising ranks below 2"),
        (copies([0, 0], [0, 0]), DamagedError, "scalar.*listed twice"),
    ],
)
def test_a_flaw_in_an_index_is_named_even_under_a_right_checksum(saved, change, error, words):
    index = json.loads((saved / INDEX).read_text())
    change(index)
    (saved / INDEX).write_text(json.dumps(index | {"checksum": checksum_of(index)}))
    with pytest.raises(error, match=words) as caught:
        assert_loads(saved, size=1)
    assert str(saved) in str(caught.value)


@pytest.mark.parametrize(
    "change, words",
    [
        ({"offset": 2**62}, "past the end"),
        ({"offset": -4}, '"offset"'),
        ({"checksums": ""}, "lacks checksums"),
        ({"start": [0]}, "its 2 dimensions"),
    ],
)
def test_a_flaw_in_a_box_of_format_1_is_named(tmp_path, change, words):
    index = json.loads((KEPT / INDEX).read_text())
    index["arrays"]["embedding/词"]["boxes"][0] |= change
    (tmp_path / INDEX).write_text(json.dumps(index | {"checksum": checksum_of(index)}))
    with pytest.raises(DamagedError, match=f"embedding.*{words}"):
        checkpoint.describe(tmp_path)


# ---- Plain models ----


def test_a_plain_model_loads_from_its_folder_its_index_or_its_only_file(plain, tmp_path):
    for path in plain, index_in(plain):
        assert_loads(path, split=0)
    assert checkpoint.describe(plain).values == {"format": "pt"}
    single = tmp_path / "single"
    single.mkdir()
    save_file(MODEL, single / "adapter_model.safetensors")
    assert_loads(single)
    save_file({"other": np.zeros(1)}, single / "other.safetensors")
    with pytest.raises(InvalidArgumentError, match="holds 2 things to load"):
        assert_loads(single)
    assert_loads(single / "adapter_model.safetensors")
    half = {"wte.weight": np.zeros((101, 24), np.float16)}
    checkpoint.load(half, plain, cast=True)
    assert_same(half, {"wte.weight": MODEL["wte.weight"].astype(np.float16)})


@downloads
def test_gpt2_loads_into_any_sharding_from_one_file_and_from_several(tmp_path):
    from huggingface_hub import hf_hub_download
    from transformers import GPT2Model

    file = Path(hf_hub_download("openai-community/gpt2", "model.safetensors"))
    weights = load_file(file)
    assert len(weights) == 160
    for split in 0, -1:
        assert_loads(file.parent, weights, split=split)
    model = GPT2Model.from_pretrained("openai-community/gpt2")
    model.save_pretrained(tmp_path / "several", max_shard_size="160MB")
    assert len(list(tmp_path.glob("several/*.safetensors"))) > 2
    parameters = {name: weights[name] for name in model.state_dict()}
    assert_loads(tmp_path / "several", parameters, size=2)

    def save(comm):
        checkpoint.save(sharded(parameters, comm.get_rank(), 3, -1), tmp_path / "ours", comm)

    on_ranks(3, save)
    model.config.save_pretrained(tmp_path / "merged")
    assert tool("merge", tmp_path / "ours", tmp_path / "merged/model.safetensors").returncode == 0
    merged = GPT2Model.from_pretrained(tmp_path / "merged").state_dict()
    assert_same({name: tensor.numpy() for name, tensor in merged.items()}, parameters)


def test_flaws_in_a_plain_model_name_the_file_and_the_array(plain):
    index, first = json.loads(index_in(plain).read_text()), "model-00001-of-00002.safetensors"
    for place, words in [
        ("../blob1", r'"wte.weight".*index.json.*"../blob1" lies outside'),
        ("lost.safetensors", r'"wte.weight".*snapshot/lost.safetensors" is missing'),
        (first.replace("01-", "02-"), r'"wte.weight".*not in .*model-00002-of'),
    ]:
        changed = {"weight_map": index["weight_map"] | {"wte.weight": place}}
        index_in(plain).write_text(json.dumps(changed))
        with pytest.raises(DamagedError, match=words):
            checkpoint.describe(plain)
    os.truncate(plain / first, (plain / first).stat().st_size - 1)
    with pytest.raises(DamagedError, match=rf'{first}": array ".*truncated'):
        checkpoint.describe(plain / first)


def header(tensor=None, text=None):
    text = text or json.dumps({"w": {"dtype": "U8", "shape": [2], "data_offsets": [0, 2]} | tensor})
    return struct.pack("<Q", len(text)) + text.encode() + b"12"


@pytest.mark.parametrize(
    "name, content, length, error, words",
    [
        (INDEX, b"{}", 2**28 + 1, DamagedError, "268435457 bytes, and an index may have 268435456"),
        (INDEX, b"[" * 10**6, 0, DamagedError, "nested more than 32 deep"),
        (INDEX, b'{"a":\n1,}', 0, DamagedError, "line 2"),
        (INDEX, b"", 0, DamagedError, "malformed"),
        ("config.json", b"{}", 0, DamagedError, "weight_map"),
        ("f", struct.pack("<Q", 10**8 + 1), 2 * 10**8, DamagedError, "longer than 100000000"),
        ("f", header(text='{"w":' * 33), 0, DamagedError, "nested more than 32 deep"),
        ("f", header(text='{"w":1,"w":2}'), 0, DamagedError, "duplicate"),
        ("f", header({"shape": [3]}), 0, DamagedError, '"w".*do not span the 3 bytes'),
        ("f", header({"shape": [1] * 9}), 0, DamagedError, '"w".*9 numbers, more than 8'),
        ("f", header({"dtype": "F4"}), 0, DamagedError, '"w".*do not span the 1 bytes'),
        ("f", header({})[:20], 0, DamagedError, "truncated"),
        ("f", b"version https://git-lfs.example/spec/v1\n", 0, DamagedError, "LFS pointer"),
        ("f", b"", 0, DamagedError, "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_past_a_limit_or_malformed_is_refused(tmp_path, name, content, length, error, words):
    file = tmp_path / name
    file.write_bytes(content)
    os.truncate(file, length or len(content))
    with pytest.raises(error, match=words) as caught:
        checkpoint.describe(file)
    assert str(file) in str(caught.value)


def test_files_without_their_index_are_no_checkpoint(tmp_path, plain):
    checkpoint.save(MODEL, tmp_path / "run")
    assert checkpoint.exists(tmp_path / "run")
    for folder in tmp_path / "run", plain:
        index_in(folder).unlink()
    with pytest.raises(DamagedError, match="but not their index"):
        checkpoint.exists(plain)
    for path in tmp_path / "run", tmp_path / "nowhere":
        assert not checkpoint.exists(path)
        with pytest.raises(FileNotFoundError, match=f"no checkpoint .*{path}"):
            checkpoint.load({}, path)
    os.mkfifo(plain / INDEX)
    with pytest.raises(DamagedError, match="not a regular file"):
        checkpoint.exists(plain)


def test_without_jansson_only_checkpoints_fail_and_say_why(tmp_path, monkeypatch):
    (tmp_path / "libjansson.so.4").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    (line,) = output_of(f"""
        import meshcomms
        meshcomms.new_comm().barrier()
        try:
            meshcomms.checkpoint.describe({str(KEPT)!r})
        except meshcomms.NotSupportedError as error:
            print(error)
    """)
    assert "need jansson (Debian's libjansson4)" in line


# ---- The tool ----


def test_ls_lists_arrays_and_values_and_escapes_controls(saved):
    done = tool("ls", saved)
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert (done.returncode, lines[0]) == (
        0,
        "checkpoint of format 2: 7 arrays, 13.1 KiB in 2 files",
    )
    assert "float32 (101, 24) 9.5 KiB 2 wte.weight" in lines
    assert "int16 (5) 10 B 2 an odd/名前 😀\\x09" in lines
    assert lines[-1] == "step = 7"


def test_verify_names_every_damaged_array_and_merge_leaves_nothing(saved, plain, tmp_path):
    done = tool("verify", saved)
    assert (done.returncode, done.stderr) == (0, "") and "every checksum matches" in done.stdout
    assert "no checksums" in tool("verify", plain).stdout
    index = json.loads((saved / INDEX).read_text())
    file = saved / index["files"][1]["name"]
    for name in "wte.weight", "h.0.ln_1.bias":
        flip(file, file.read_bytes().index(MODEL[name][-1].tobytes()))
    done = tool("verify", saved)
    first, second, last = done.stderr.splitlines()
    assert f'"h.0.ln_1.bias": "{file}" is damaged' in first and '"wte.weight"' in second
    assert (done.returncode, last) == (1, "meshcomms-checkpoint: 2 of 7 arrays cannot be loaded")

    earlier = tmp_path / "out/model.safetensors"
    earlier.parent.mkdir()
    earlier.write_text("kept")
    assert tool("merge", saved, earlier).returncode == 1
    assert (list(earlier.parent.iterdir()), earlier.read_text()) == ([earlier], "kept")


def test_merge_writes_an_ordinary_file_and_never_over_its_input(saved, plain, tmp_path):
    for folder in plain, saved:
        done = tool("merge", folder, "whole.safetensors", cwd=tmp_path)
        assert (done.returncode, done.stderr) == (0, "")
        assert_same(load_file(tmp_path / "whole.safetensors"), MODEL)
        for file in *folder.iterdir(), folder:
            assert "will not be replaced" in tool("merge", folder, file).stderr
    with safe_open(tmp_path / "whole.safetensors", "np") as merged:
        assert merged.metadata().items() >= {"step": "7", "format": "pt"}.items()


def test_merge_needs_less_memory_than_one_array_and_shows_a_bar_on_a_terminal(tmp_path):
    arrays = {"w": np.arange(20 << 20, dtype=np.uint32).reshape(-1, 1024)}
    folder, file = tmp_path / "run", tmp_path / "whole"
    on_ranks(2, lambda comm: checkpoint.save(sharded(arrays, comm.get_rank(), 2, 1), folder, comm))
    screen, terminal = pty.openpty()

    def confine():
        resource.setrlimit(resource.RLIMIT_AS, (48 << 20, 48 << 20))

    with subprocess.Popen(
        ["meshcomms-checkpoint", "merge", folder, file], stderr=terminal, preexec_fn=confine
    ) as merge:
        os.close(terminal)
        shown = b""
        with pytest.raises(OSError):
            while True:
                shown += os.read(screen, 4096)
    os.close(screen)
    assert merge.returncode == 0
    assert b"merging [" + b"#" * 24 + b"] 100% of 80.0 MiB" in shown and shown.endswith(b"\r\033[K")
    assert_same(load_file(file), arrays)
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("arguments", ["", "ls", "merge a", "ls a b", "mend a", "ls --long a"])
def test_the_tool_explains_a_wrong_use(arguments):
    done = tool(*arguments.split())
    assert (done.returncode, done.stdout) == (2, "") and "usage:" in done.stderr
