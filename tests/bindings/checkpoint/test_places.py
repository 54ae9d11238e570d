"""Paths, numbered steps, and saves that a process leaves behind as it ends."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from meshcomms import InvalidArgumentError, NotFoundError, NotSupportedError, checkpoint

STATE = {"w": np.arange(3), "step": 1}


@pytest.mark.parametrize(
    "path, words",
    [
        ("s3://bucket/run", "is a URL"),
        ("gs://bucket/run", "is a URL"),
        ("simplecache::s3://bucket/run", "is a URL"),
        ("file://host/run", "names a host"),
        ("$SCRATCH/run", "not expanded"),
        ("C:\\run", "drive letter"),
        ("run\n", "white space"),
    ],
)
def test_a_path_that_is_no_folder_here_is_refused_by_every_call(tmp_path, monkeypatch, path, words):
    monkeypatch.chdir(tmp_path)
    calls = (
        checkpoint.exists,
        checkpoint.read,
        checkpoint.latest,
        lambda p: checkpoint.save(STATE, p),
    )
    for call in calls:
        with pytest.raises(InvalidArgumentError, match=words):
            call(path)
    assert not list(tmp_path.iterdir())


def test_the_home_folder_and_a_file_url_are_the_places_meant(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for path, meant in ("~/run", "home/run"), ((tmp_path / "my run").as_uri(), "my run"):
        checkpoint.save(STATE, path)
        assert checkpoint.exists(path) and checkpoint.exists(tmp_path / meant)
    assert sorted(os.listdir()) == ["home", "my run"]


def test_steps_give_the_latest_and_keep_the_last(tmp_path):
    assert checkpoint.latest(tmp_path / "run") is None
    with checkpoint.Saver() as saver:
        for step in 9, 10, 200:
            saver.save({"step": step}, tmp_path / "run", step=step, keep=2)
    assert (checkpoint.steps(tmp_path / "run"), checkpoint.latest(tmp_path / "run")) == (
        [10, 200],
        200,
    )
    assert checkpoint.read(tmp_path / "run") == {"step": 200}
    assert checkpoint.load({"step": 0}, tmp_path / "run", step=10) == {"step": 10}
    with pytest.raises(NotFoundError, match="no step 9 .the latest is 200"):
        checkpoint.read(tmp_path / "run", step=9)
    for options in {"step": 11, "keep": 1}, {}:
        with pytest.raises(InvalidArgumentError, match="step"):
            checkpoint.save(STATE, tmp_path / "run", **options)
    assert checkpoint.steps(tmp_path / "run") == [10, 200]
    checkpoint.save(STATE, tmp_path / "plain")
    with pytest.raises(InvalidArgumentError, match="without a number"):
        checkpoint.latest(tmp_path / "plain")


@pytest.mark.parametrize(
    "file, tool", [("__0_0.distcp", "torch.distributed.checkpoint"), ("last.ckpt", "torch.save")]
)
def test_another_tools_checkpoint_is_named(tmp_path, file, tool):
    (tmp_path / file).touch()
    for call in checkpoint.exists, checkpoint.read, checkpoint.latest:
        with pytest.raises(NotSupportedError, match=f"a checkpoint of {tool}"):
            call(tmp_path)


ENDINGS = {
    "main": "work()",
    "exit": "work(); sys.exit(0)",
    "thread": "threading.Thread(target=work).start()",
    "fork": "sys.exit(child('fork'))",
    "forkserver": "sys.exit(child('forkserver'))",
    "spawn": "sys.exit(child('spawn'))",
}


@pytest.mark.parametrize("room", [1 << 30, 1 << 20])
@pytest.mark.parametrize("ending", ENDINGS)
def test_a_last_save_reaches_the_disk_or_fails_the_process(tmp_path, ending, room):
    (tmp_path / "job.py").write_text(
        textwrap.dedent(f"""
        import multiprocessing, resource, sys, threading, meshcomms, numpy

        def work():
            global saver
            saver = meshcomms.checkpoint.Saver()
            resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))  # as if the disk filled up
            saver.save({{"w": numpy.ones(1 << 20), "step": 9}}, "run")

        def child(method):
            process = multiprocessing.get_context(method).Process(target=work)
            process.start()
            process.join()
            return process.exitcode

        if __name__ == "__main__":
            {ENDINGS[ending]}
        """)
    )
    done = subprocess.run([sys.executable, "job.py"], cwd=tmp_path, capture_output=True, text=True)
    if room > 16 << 20:
        assert (done.returncode, done.stderr) == (0, "")
        assert checkpoint.read(tmp_path / "run", "step") == 9
    else:
        assert done.returncode == 1 and "File too large" in done.stderr
        assert not checkpoint.exists(tmp_path / "run")
