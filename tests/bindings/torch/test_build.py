"""Compiling on first use. A script stands in for the compiler, which takes half a minute."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig

import meshcomms
import pytest
import torch
from jobs import run
from meshcomms.torch import BuildError, __main__, _build
from support import eventually


class Compiler:
    """Notes each run, runs `commands`, and writes the output."""

    def __init__(self, folder, monkeypatch):
        self.script, self.log = folder / "c++", folder / "runs"
        self.log.touch()
        monkeypatch.setenv("CXX", f"'{self.script}'")
        self.does("true")

    def does(self, commands):
        self.script.write_text(
            f'#!/bin/sh\nwhile [ "$1" != -o ]; do shift; done\necho $$ >>"{self.log}"\n'
            f'{commands}\necho whole >"$2"\n'
        )
        self.script.chmod(0o755)

    def runs(self):
        return [int(pid) for pid in self.log.read_text().split()]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "a cache, with $igns"))
    return _build.cache_folder()


@pytest.fixture
def compiler(tmp_path, monkeypatch, cache):
    return Compiler(tmp_path, monkeypatch)


def contents(cache):
    return sorted(path.suffix for path in cache.iterdir())


def test_it_compiles_once_says_so_and_then_needs_no_compiler(compiler, cache, capsys):
    path = _build.build()
    assert f"compiling the PyTorch backend for torch {torch.__version__}" in capsys.readouterr().err
    compiler.script.unlink()
    assert _build.build() == path and path.parent == cache
    assert (len(compiler.runs()), capsys.readouterr().err) == (1, "")


def test_ranks_that_start_together_share_one_compilation(compiler):
    def rank_builds(rank, size):
        assert _build.build().read_text() == "whole\n"

    compiler.does('echo half >"$2"; sleep 0.3')
    run(rank_builds, joins=False)
    assert len(compiler.runs()) == 1


def test_a_killed_build_leaves_no_lock_and_no_half_file_though_its_compiler_lives(compiler, cache):
    compiler.does('echo half >"$2"; exec sleep 60')
    if (builder := os.fork()) == 0:
        try:
            _build.build()
        finally:
            os._exit(1)
    eventually(lambda: list(cache.glob("*/*.so")))
    os.kill(builder, signal.SIGKILL)
    os.waitpid(builder, 0)
    try:
        compiler.script.unlink()
        compiler.does("true")
        assert _build.build().read_text() == "whole\n"
        assert contents(cache) == [".lock", ".so"]
    finally:
        os.kill(compiler.runs()[0], signal.SIGKILL)


def test_a_failed_build_shows_the_compilers_words_and_caches_nothing(compiler, cache):
    compiler.does('echo half >"$2"; echo "error: out of cheese" >&2; exit 3')
    with pytest.raises(BuildError, match="status 3:\nerror: out of cheese"):
        _build.build()
    assert contents(cache) == [".lock"]


def test_a_damaged_binary_is_named_with_the_cure(compiler):
    with pytest.raises(BuildError, match="cannot load .*; delete it"):
        _build.load.__wrapped__()


def test_whatever_the_binary_depends_on_changes_its_name(tmp_path, monkeypatch):
    sources = shutil.copytree(_build.SOURCES, tmp_path / "csrc")
    monkeypatch.setattr(_build, "SOURCES", sources)
    shared = shutil.copytree(_build.SHARED_SOURCES, tmp_path / "shared")
    monkeypatch.setattr(_build, "SHARED_SOURCES", shared)
    paths = [_build.module_path()]
    for change in (
        lambda: monkeypatch.setattr(torch, "__version__", "9.9.9"),
        lambda: monkeypatch.setattr(torch.version, "git_version", "another"),
        lambda: monkeypatch.setitem(sysconfig.get_config_vars(), "SOABI", "cpython-399"),
        lambda: monkeypatch.setattr(meshcomms, "get_library_dir", lambda: "/elsewhere"),
        lambda: (sources / "work.hpp").write_text("changed"),
        lambda: (shared / "signals.hpp").write_text("changed"),
    ):
        change()
        paths.append(_build.module_path())
    assert len(set(paths)) == len(paths)


def test_what_is_missing_is_named_with_the_cure(compiler, tmp_path, monkeypatch):
    def fails(words):
        with pytest.raises(BuildError, match=words):
            meshcomms.torch.register()

    monkeypatch.setattr(_build, "load", _build.load.__wrapped__)
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(compiler.log / "below a file"))
    fails("cannot write .*below a file.*set TORCH_EXTENSIONS_DIR")
    monkeypatch.setattr(sysconfig, "get_path", lambda name: str(tmp_path))
    fails("no Python.h: install .*python3-dev")
    monkeypatch.setenv("CXX", "no-such-compiler -O2")
    fails("'no-such-compiler', which cannot be found")
    monkeypatch.setenv("CXX", "'unclosed")
    fails("CXX")
    monkeypatch.delenv("CXX")
    monkeypatch.setenv("PATH", str(tmp_path / "empty"))
    fails(r"no C\+\+ compiler: install g\+\+")
    monkeypatch.setattr(torch, "__version__", "2.9.1+cpu")
    fails(r"needs torch 2.11 or later, not 2.9.1\+cpu")


def run_python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=600)


def test_the_command_prints_the_binarys_path(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["meshcomms.torch"])
    __main__.main()
    assert capsys.readouterr().out == f"{_build.module_path()}\n"


def test_the_command_fails_without_a_traceback(compiler):
    compiler.does("exit 1")
    result = run_python("-m", "meshcomms.torch")
    assert result.returncode == 1
    assert "meshcomms: cannot compile" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.skipif(
    not hasattr(torch.distributed.Backend, "_ensure_backend_registered"),
    reason="this torch does not look for entry points",
)
def test_torch_finds_the_backend_with_no_import():
    result = run_python(
        "-c",
        "import torch.distributed as d;"
        "d.init_process_group('meshcomms', store=d.HashStore(), rank=0, world_size=1);"
        "d.barrier(); print(d.get_backend())",
    )
    assert (result.returncode, result.stdout) == (0, "meshcomms\n"), result.stderr
