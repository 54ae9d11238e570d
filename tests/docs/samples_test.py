"""Runs the code samples of the manual.

A sample in C or Python that is no whole program goes into a frame, from frames/, which defines what
it uses and checks what it did. A frame's first line holds "sample: TEXT", where TEXT is a part of
the samples that it takes, and its line @SAMPLE@ is their place; the shortest TEXT wins. A program
runs on 2 ranks, unless it speaks of "N ranks" in a comment. A longer excerpt of a file in examples/
runs with that file's test.
"""

import contextlib
import multiprocessing
import os
import re
import socket
import subprocess
import sys
import tempfile
import textwrap
import unittest
from pathlib import Path

from manual import BUILD, SOURCE, samples

FRAMES = Path(__file__).parent / "frames"
TIMEOUT_SECONDS = 300
LOOPBACK = {"MESHCOMMS_SOCKET_IFNAME": "lo", "UCX_NET_DEVICES": "lo", "MESHCOMMS_TIMEOUT": "120"}

# Commands that would take minutes run in a shorter form.
SHORTER = {
    r"-e 64M": "-e 1M",
    r"-n 1000": "-n 10",
    r"-max_total_time=\d+": "-runs=100",
    r"^(MC_TEST_FULL=1 )?ctest --test-dir build (.*)": r"ctest \2 -N | grep -q 'Tests: [1-9]'",
    r"^(perf/compare|scripts/[\w-]+)(.*)": r"\1\2 --help",  # which checks the flags before it
    r"^ssh other-host ": "",
    r"^cmake --install build$": "cmake --install build --prefix prefix",
    r"^mpirun -n 4": "mpirun -n 4 --oversubscribe",
}
# Those that need other hosts, or a build or a Python of their own, have tests that provide that.
TESTED_ELSEWHERE = {
    r"build-transport|^sudo apt-get install libibverbs-dev libucx-dev$": "tests/package",
    r"node1|^srun ": "tests/launch and tests/bindings/examples",
    r"\bpip install\b|^python |(^| )torchrun | python |^pkill ": "tests/bindings",
}
# A sample that uses an optional part needs that to be there.
OPTIONAL = re.compile(r"\bbuild/(?:tests/fuzz|examples)/\w+")


def frames(suffix):
    texts = [file.read_text() for file in sorted(FRAMES.glob(f"*.{suffix}.in"))]
    return {re.search(r"sample: (.*?)(?: \*/)?$", text, re.MULTILINE)[1]: text for text in texts}


def framed(sample, frame):
    return re.sub(r"( *)@SAMPLE@\n", lambda at: textwrap.indent(sample.text, at[1]), frame)


def is_excerpt(sample):
    def lines(text):
        return [line.strip() for line in text.splitlines() if line.strip()]

    def holds(file):
        rest = iter(lines(file.read_text()))
        return all(line in rest for line in lines(sample.text))

    files = (SOURCE / "examples").rglob("*")
    return any(holds(file) for file in files if file.suffix in (".c", ".py"))


def ranks_of(program):
    said = re.search(r"(?:#|/\*).*?\b(\d+) ranks", program)
    return int(said[1]) if said else 2


def run(command, **options):
    done = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=TIMEOUT_SECONDS,
        **options,
    )
    assert done.returncode == 0, f"{command} exited with {done.returncode}:\n{done.stdout}"


class Samples(unittest.TestCase):
    def setUp(self):
        self.stack = contextlib.ExitStack()
        self.addCleanup(self.stack.close)
        os.environ.update(LOOPBACK)

    def new_folder(self):
        return Path(self.stack.enter_context(tempfile.TemporaryDirectory()))

    def programs(self, language, suffix):
        known, used = frames(suffix), set()
        for sample in samples():
            if sample.language == language:
                key = min((key for key in known if key in sample.text), key=len, default=None)
                if is_excerpt(sample) and sample.text.count("\n") > 3:
                    continue
                used.add(key)
                yield sample.place, framed(sample, known[key]) if key else sample.text
        self.assertEqual(known.keys() - used, set(), "these frames fit no sample")


class CSamples(Samples):
    def test_each_compiles_and_runs(self):
        flags = ["-std=c11", "-Wall", "-Werror", f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib"]
        flags += [f"-I{SOURCE}/{name}/include" for name in ("comms", "transport")]
        flags += ["-include", FRAMES / "checked.h", "-lmeshcomms", "-lrdma-transport"]
        for place, program in self.programs("c", "c"):
            with self.subTest(place):
                folder = self.new_folder()
                (folder / "sample.c").write_text(program)
                run([os.environ["CC"], "sample.c", *flags], cwd=folder)
                ranks = str(ranks_of(program))
                run([BUILD / "bin/meshcomms-run", "-n", ranks, "./a.out"], cwd=folder)


def be_a_rank(place, program, folder, variables):
    os.environ.update(variables)
    os.chdir(folder)
    exec(compile(program, place, "exec"), {"__name__": "__main__"})


class PythonSamples(Samples):
    def test_each_runs(self):
        # Once, for all the ranks that are forked below.
        import meshcomms.torch  # noqa: F401
        import torch.distributed.tensor  # noqa: F401

        fork = multiprocessing.get_context("fork")
        for place, program in self.programs("python", "py"):
            with self.subTest(place), socket.socket() as reservation:
                # Bound but not listening, it keeps the port from everyone except rank 0's store.
                reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                reservation.bind(("127.0.0.1", 0))
                size, folder = ranks_of(program), self.new_folder()
                job = {"WORLD_SIZE": str(size), "MASTER_ADDR": "127.0.0.1"}
                job["MASTER_PORT"] = str(reservation.getsockname()[1])
                ranks = [
                    fork.Process(
                        target=be_a_rank, args=(place, program, folder, job | {"RANK": str(rank)})
                    )
                    for rank in range(size)
                ]
                for rank in ranks:
                    rank.start()
                    self.stack.callback(rank.kill)
                for rank in ranks:
                    rank.join(TIMEOUT_SECONDS)
                self.assertEqual([rank.exitcode for rank in ranks], [0] * size)


def commands(sample):
    for line in sample.text.replace("\\\n", "").splitlines():
        command = re.sub(r"(^|\s+)#.*", "", line)
        other = next((v for k, v in TESTED_ELSEWHERE.items() if re.search(k, command)), None)
        missing = [p for p in OPTIONAL.findall(command) if not (BUILD / p[6:]).exists()]
        if other or missing:
            reason = f"see {other}" if other else f"{missing[0]} was not built"
            print(f"{sample.place}: skipped `{command}`: {reason}", file=sys.stderr)
            continue
        for pattern, replacement in SHORTER.items():
            command = re.sub(pattern, replacement, command)
        yield command


class ShellSamples(Samples):
    def test_each_runs_at_the_top_of_a_checkout(self):
        top = self.new_folder()
        for name in ("comms", "examples", "perf", "scripts", "tests", "transport"):
            (top / name).symlink_to(SOURCE / name)
        (top / "build").symlink_to(BUILD)
        (top / "program").symlink_to(BUILD / "examples/all_reduce")
        # Its ranks disagree, and so leave dumps.
        (top / "train").write_text("#!/bin/sh\nall_reduce_perf -b 1${RANK}K -e 1${RANK}K || true\n")
        (top / "train").chmod(0o755)
        # Not in the build folder, whose ctest is running this test and writing its log there.
        (top / "CTestTestfile.cmake").write_text(f'subdirs("{BUILD}")\n')
        (top / "program.c").symlink_to(SOURCE / "examples/one_sided.c")
        libraries = top / "prefix" / os.environ["LIBDIR"]
        env = os.environ | {
            "PATH": f"{BUILD}/bin:{os.environ['PATH']}",
            "PKG_CONFIG_PATH": f"{libraries}/pkgconfig",
            "LD_LIBRARY_PATH": str(libraries),
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            "OMPI_MCA_btl": "self,vader",
            "OMPI_MCA_oob_tcp_if_include": "lo",
        }
        for sample in samples():
            if sample.language == "sh":
                with self.subTest(sample.place):
                    run(["bash", "-ec", "\n".join(commands(sample))], cwd=top, env=env)


if __name__ == "__main__":
    unittest.main()
